"""Settings that act in only some jobs of a sweep. They get Hydra's ++, and the other jobs leave them out."""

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
from dptrain.config.loading import GROUPS, KEYS, option_keys
from dptrain.config.overrides import by_key


def marked(overrides: list[str], loader: ConfigLoader, config_name: str) -> list[str]:
    """The overrides of a sweep, with ++ before each setting that acts in one job and not in another.

    One that acts in no job is left as it is, to be refused. Only the options and the few values that
    decide this are composed, so most of a large sweep's jobs are not.
    """
    parser = OverridesParser.create(loader)
    parsed = parser.parse_overrides(overrides)
    own = [override.input_line or "" for override in parsed if override.is_hydra_override()]

    def load(words: Iterable[str], mode: RunMode) -> DictConfig:
        return loader.load_configuration(config_name, [*own, *words], mode)

    # Hydra composes the sweep itself too, with the default option of each group that is swept.
    whole = load((each.input_line or "" for each in parsed if _is_option(each)), RunMode.MULTIRUN)
    in_files = (whole.hydra.sweeper.get("params") or {}).items()
    parsed_in_files = parser.parse_overrides([f"{key}={value}" for key, value in in_files])
    deciding = [each for each in (*parsed_in_files, *parsed) if _decides(each)]
    if not any(each.is_discrete_sweep() for each in deciding):
        return overrides
    jobs = _jobs(deciding, lambda words: load(words, RunMode.RUN))
    in_whole = unresolved(whole)

    def needs_mark(override: Override) -> bool:
        key = override.key_or_group
        if override.is_delete() or _owner(key) not in KEYS:
            return False
        acts = [idle_settings.why_refused(key, flat) is None for flat in jobs]
        return any(acts) and not (all(acts) and _owner(key) in in_whole)

    return [
        f"++{word.lstrip('+')}" if needs_mark(override) else word
        for word, override in zip(overrides, parsed, strict=True)
    ]


def leave_out_idle(config: DictConfig, overrides: list[str]) -> dict[str, str]:
    """Take out of a job's config each marked setting that does nothing in it. Returns why, by key."""
    flat, reasons = unresolved(config), {}
    for key in by_key(word for word in overrides if word.startswith("++")):
        if _owner(key) in KEYS and (reason := idle_settings.why_refused(key, flat)):
            reasons[key] = reason
            group, name = _owner(key).split(".")
            with open_dict(config):
                if group in GROUPS and name not in option_keys(group, flat[f"{group}.kind"]):
                    config[group].pop(name, None)
                else:
                    config[group][name] = idle_settings.default(key, flat)
    return reasons


def _jobs(overrides: list[Override], load: Callable[[Iterable[str]], DictConfig]) -> list[dict[str, Any]]:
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
    return not override.is_hydra_override() and _owner(override.key_or_group) not in KEYS


def _owner(key: str) -> str:
    return ".".join(key.split(".")[:2])  # clip.bounds.x is an entry of clip.bounds
