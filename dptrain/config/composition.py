"""From overrides to plain settings, for a new run and for a saved one, with short messages for mistakes."""

import difflib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError, OmegaConfBaseException

from dptrain.config.loading import (
    GROUPS,
    KEYS,
    Settings,
    flattened,
    nested,
    normalised,
    option_keys,
    parse,
    refuse_changes,
    unknown_key,
)
from dptrain.config.overrides import for_hydra
from dptrain.errors import SettingError

# How a file is read, and the times that risks are given for. These may differ for `evaluate` and `predict`.
_OF_THE_FILE = ("header", "separator", "multiline", "encoding", "sheet", "decimal", "day_first", "missing")
_READING = (*(f"dataset.{key}" for key in _OF_THE_FILE), "objective.times")
_MOST_CANDIDATES = 256
_LAUNCHER_EXTRAS = {"joblib": "joblib", "submitit_local": "slurm", "submitit_slurm": "slurm"}


def _suggested(key: str, otherwise: Any = None, *, _root_: DictConfig) -> Any:
    """${suggested:KEY,OTHERWISE}: the model's suggestion, else the dataset's, else any second argument."""
    for group in ("model", "dataset"):
        if key in _root_[group].get("suggests", {}):
            return _root_[group].suggests[key]
    if otherwise is None:
        raise SettingError(f"neither the model nor the dataset suggests {key}")
    return otherwise


OmegaConf.register_new_resolver("suggested", _suggested, replace=True)
OmegaConf.register_new_resolver(
    "default_delta", lambda scope: None if scope == "folder" else 1e-5, replace=True
)


def composed(overrides: list[str]) -> tuple[Settings, str]:
    """The settings and the run folder. A caller's own Hydra application is left as it was."""
    theirs, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with short_errors(), initialize_config_module("dptrain.conf", job_name="dptrain", version_base="1.3"):
            config = compose("config", for_hydra(overrides), return_hydra_config=True)
            return settings_of(config), config.hydra.run.dir
    finally:
        GlobalHydra.instance().hydra = theirs


class Candidate(NamedTuple):
    """One combination of the values that `dptrain tune` searches."""

    choices: dict[str, str]  # of the settings that have several values
    settings: Settings


def composed_candidates(overrides: list[str]) -> tuple[list[Candidate], str]:
    """A candidate for each combination of the values in KEY=a,b,c or KEY=range(...), and the run folder."""
    with short_errors():
        parsed = OverridesParser.create().parse_overrides(for_hydra(overrides, sweep=True))
        swept = [each for each in parsed if each.is_sweep_override()]
        if not swept or not all(each.is_discrete_sweep() for each in swept):
            raise SettingError(
                "dptrain tune needs a list of values to search, such as optimizer.lr=0.01,0.1,1"
            )
        values = [list(islice(each.sweep_string_iterator(), _MOST_CANDIDATES + 1)) for each in swept]
    combinations = list(islice(product(*values), _MOST_CANDIDATES + 1))
    if len(combinations) > _MOST_CANDIDATES:
        raise SettingError(f"dptrain tune takes at most {_MOST_CANDIDATES} combinations of values")
    fixed = [word for word, each in zip(overrides, parsed, strict=True) if not each.is_sweep_override()]
    candidates = []
    for combination in combinations:
        choices = dict(zip((each.get_key_element() for each in swept), combination, strict=True))
        settings, place = composed([*fixed, *map("=".join, choices.items())])
        parse(settings)
        candidates.append(Candidate(choices, settings))
    return candidates, place


def unresolved(config: DictConfig) -> dict[str, Any]:
    """The values of a config that Hydra composed, by dotted key, with each ${...} as it is written."""
    plain: Any = OmegaConf.to_container(_without_hydra(config))
    return flattened(plain)


def settings_of(config: DictConfig, typed_in: Path | None = None) -> Settings:
    """The plain settings of a config that Hydra composed. A key that the chosen option lacks is refused.

    `typed_in` is the folder where the command was typed, if Hydra has since left it.
    """
    with short_errors(lambda: unresolved(config)):
        plain: Any = OmegaConf.to_container(_without_hydra(config), resolve=True)
    flat = {key: value for key, value in flattened(plain).items() if not key.endswith(".suggests")}
    settings = normalised(nested(flat), typed_in)
    for key in flat:
        group, _, name = key.partition(".")
        if group in GROUPS and name not in option_keys(group, str(settings[group].get("kind"))):
            raise _unused_setting(key)
    return settings


def saved_settings(saved: Settings, overrides: list[str], reading: bool = False) -> Settings:
    """A saved run's settings, with the few changes that a later command may make.

    `reading` says that the run will read new rows, for `evaluate` or `predict`, and not train.
    """
    for word in overrides:
        if "=" not in word:
            raise SettingError(f"{word} is not KEY=VALUE" + "; give one INPUT, a file or a folder" * reading)
    with short_errors():
        parsed = OverridesParser.create().parse_overrides(for_hydra(overrides))
    changes = {
        f"{o.key_or_group}.kind" if o.key_or_group in GROUPS else o.key_or_group: o.value() for o in parsed
    }
    if reading:  # a model trained on a GPU is often used where there is none
        changes = {"device.kind": "auto"} | changes
    settings = normalised(nested(flattened(saved) | changes))
    refuse_changes(saved, settings, _READING if reading else ())
    parse(settings)
    return settings


@contextmanager
def short_errors(given: Callable[[], dict[str, Any]] = dict) -> Iterator[None]:
    """Turns Hydra's and OmegaConf's errors into SettingErrors of a line or two.

    Defaults are looked up by some choices, such as model.tune, so a failed lookup is first blamed on a
    choice among the `given` values that does not exist.
    """
    try:
        yield
    except MissingConfigException as error:
        raise _unknown_option(error) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        for key, value in given().items() if isinstance(error, InterpolationResolutionError) else ():
            options = KEYS[key].metadata.get("options") if key in KEYS else None
            if options and value not in options and "${" not in str(value):
                raise SettingError(f"{key}={value} is not one of {', '.join(options)}") from error
        if match := re.search(r"Could not override '([\w./]+)'", str(error)):
            raise (
                _unused_setting(match[1]) if match[1] in KEYS else unknown_key(match[1], list(KEYS))
            ) from error
        if match := re.search(r"Error parsing override '(.*)'\nmissing EQUAL", str(error)):
            raise SettingError(
                f"{match[1]} is neither a command nor KEY=VALUE: see dptrain --help"
            ) from error
        raise SettingError(" ".join(str(error).strip().splitlines()[:2])) from error


def _without_hydra(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def _unused_setting(key: str) -> SettingError:
    group, _, name = key.partition(".")
    owners = [option for option in GROUPS.get(group, []) if name in option_keys(group, option)]
    return SettingError(
        f"{key} does nothing with the {group} chosen; it belongs to {group}={' or '.join(owners)}"
    )


def _unknown_option(error: MissingConfigException) -> SettingError:
    group, _, option = str(error.missing_cfg_file).rpartition("/")
    if group == "hydra/launcher" and option in _LAUNCHER_EXTRAS:
        extra = _LAUNCHER_EXTRAS[option]
        return SettingError(
            f'{group}={option} is an extra. In your clone of dptrain, run: pip install ".[{extra}]"'
        )
    options = list(error.options or [])
    close = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(option, options, 1))
    return SettingError(
        f"{group}={option} is not one of {', '.join(options)}.{close}"
        if options
        else str(error).splitlines()[0]
    )
