"""Most runs in the tests are so short that reading the same settings again would be half their time.

Every process that runs many of them calls `take_shortcuts`. Each shortcut remembers a pure function.
"""

import gc
import pickle
import re
from functools import cache

from hydra._internal.config_repository import ConfigRepository
from hydra._internal.hydra import Hydra
from omegaconf import OmegaConf, base

from dptrain.config import loading


def remembered(function, key=lambda *arguments: repr(arguments)):
    """The `function`, computed once for each key. Each caller gets a copy, and a key of None is not kept."""
    results = {}

    def call(*arguments, **options):
        name = None if options else key(*arguments)
        if name is None:
            return function(*arguments, **options)
        if name not in results:
            results[name] = pickle.dumps(function(*arguments))
        return pickle.loads(results[name])

    return call


def take_shortcuts():
    # Hydra makes many small objects, and each full collection walks all that torch and transformers loaded.
    gc.set_threshold(100_000)
    loading._typed = remembered(loading._typed, lambda schema, *rest: (schema, repr(rest)))
    base.parse = cache(base.parse)  # of interpolations
    OmegaConf.structured = remembered(OmegaConf.structured, _class_of_ours)
    OmegaConf.create = remembered(OmegaConf.create, _flat_choices)

    load = remembered(ConfigRepository.load_config, _packaged_file)
    ConfigRepository.load_config = lambda repository, config_path: load(repository, config_path)
    mode = remembered(Hydra.get_mode, _what_sets_the_mode)
    Hydra.get_mode = lambda hydra, config_name, overrides: mode(hydra, config_name, overrides)


def _class_of_ours(schema, *_):
    return schema if isinstance(schema, type) and schema.__module__.startswith("dptrain.") else None


def _flat_choices(values=None, *_):
    """For each group, Hydra makes a config of the options that have been chosen so far."""
    if type(values) is dict and all(type(value) in (str, type(None)) for value in values.values()):
        return repr(values)
    return None


def _packaged_file(repository, path):
    """A user's own files are read anew each time."""
    sources = repository.get_sources()
    if any(source.scheme() == "file" for source in sources):
        return None
    return repr(sources), path


def _what_sets_the_mode(hydra, name, overrides):
    """Hydra composes all the settings a second time, only to read hydra.mode."""
    if any(source.scheme() == "file" for source in hydra.config_loader.get_sources()):
        return None
    return name, *(word for word in overrides if re.search("hydra.mode|searchpath|experiment", word))
