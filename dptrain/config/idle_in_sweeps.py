"""Settings that act in only some jobs of a sweep.

In `-m compress=none,topk compress.percentile=0.1`, a job with compress=none would refuse the percentile. So
before the sweep, such a setting is marked with Hydra's ++, which any job accepts. Each job then leaves out
the marked settings that do nothing in it.
"""

from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, open_dict

from dptrain.config import idle_settings
from dptrain.config.composition import unresolved
from dptrain.config.known_keys import KEYS, owning_key
from dptrain.config.overrides import by_key
from dptrain.findings.about_settings import IdleInJob, NotOfThisOption


def marked(overrides: list[str], loader: ConfigLoader, config_name: str) -> list[str]:
    """The overrides of a sweep, with ++ before each setting that acts in one job and not in another.

    One that acts in no job is left as it is, to be refused. Only the options and the few values that
    decide this are composed, so most of a large sweep's jobs are not.
    """
    parser = OverridesParser.create(loader)
    parsed = parser.parse_overrides(overrides)
    hydras_overrides = [override.input_line or "" for override in parsed if override.is_hydra_override()]

    def load(words: Iterable[str], mode: RunMode) -> DictConfig:
        return loader.load_configuration(config_name, [*hydras_overrides, *words], mode)

    # Hydra composes the sweep itself too, with the default option of each group that is swept.
    options = [override.input_line or "" for override in parsed if _is_option(override)]
    sweep_config = load(options, RunMode.MULTIRUN)
    swept_in_files = sweep_config.hydra.sweeper.get("params") or {}
    parsed_in_files = parser.parse_overrides([f"{key}={value}" for key, value in swept_in_files.items()])
    deciding = [override for override in (*parsed_in_files, *parsed) if _decides(override)]
    if not any(override.is_discrete_sweep() for override in deciding):
        return overrides
    jobs = _settings_of_jobs(deciding, lambda words: load(words, RunMode.RUN))
    sweep_settings = unresolved(sweep_config)

    def needs_mark(override: Override) -> bool:
        key = override.key_or_group
        if override.is_delete() or owning_key(key) not in KEYS:
            return False
        acts = [idle_settings.why_refused(key, flat) is None for flat in jobs]
        if all(acts):  # Hydra would still refuse it if the sweep's own config lacked it
            return owning_key(key) not in sweep_settings
        return any(acts)

    return [
        f"++{word.lstrip('+')}" if needs_mark(override) else word
        for word, override in zip(overrides, parsed, strict=True)
    ]


def leave_out_idle(config: DictConfig, overrides: list[str]) -> list[IdleInJob | NotOfThisOption]:
    """Take out of a job's config each marked setting that does nothing in it. Returns a finding for each."""
    flat = unresolved(config)
    left_out = []
    for key in by_key(word for word in overrides if word.startswith("++")):
        if owning_key(key) not in KEYS:
            continue
        finding = idle_settings.why_refused(key, flat)
        if finding is None:
            continue
        left_out.append(finding)
        group, name = owning_key(key).split(".")
        with open_dict(config):
            if isinstance(finding, NotOfThisOption):
                config[group].pop(name, None)
            else:
                config[group][name] = idle_settings.default(key, flat)
    return left_out


def _settings_of_jobs(
    overrides: list[Override], load: Callable[[Iterable[str]], DictConfig]
) -> list[dict[str, Any]]:
    """The flat settings for each combination of the options, and of the values that make others idle."""
    choices: dict[str, list[str]] = {}
    for override in overrides:
        key = override.key_or_group
        name = override.get_key_element() if _is_option(override) else f"++{key}"
        if override.is_discrete_sweep():
            choices[key] = [f"{name}={value}" for value in override.sweep_string_iterator()]
        elif override.is_delete():
            choices[key] = [override.input_line or ""]
        elif not override.is_sweep_override():
            choices[key] = [f"{name}={override.get_value_element_as_str()}"]
    return [unresolved(load(words)) for words in product(*choices.values())]


def _decides(override: Override) -> bool:
    """Whether it bears on which other settings act."""
    return _is_option(override) or (
        override.key_or_group in idle_settings.CAUSES and not override.is_delete()
    )


def _is_option(override: Override) -> bool:
    """Whether it chooses a file of a group, of ours or of the user's."""
    return not override.is_hydra_override() and owning_key(override.key_or_group) not in KEYS
