"""Which settings exist: the groups and options in conf/, and the keys that the schema declares."""

import difflib
from dataclasses import Field, field, fields, is_dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import yaml

from dptrain.config.fields import path
from dptrain.config.schema import Config
from dptrain.errors import SettingError


def _option_files() -> dict[str, dict[str, Traversable]]:
    """The file conf/GROUP/OPTION.yaml, by group and then by option."""
    by_group = {}
    for group in files("dptrain.conf").iterdir():
        if group.is_dir() and not group.name.startswith("_"):
            by_group[group.name] = {option.name.removesuffix(".yaml"): option for option in group.iterdir()}
    return by_group


_OPTION_FILES = _option_files()
# The options of each group: GROUPS["clip"] has "adaptive", "automatic" and so on.
GROUPS = {group: sorted(options) for group, options in _OPTION_FILES.items()}


@cache
def option_defaults(group: str, option: str) -> dict[str, Any]:
    """The contents of conf/GROUP/OPTION.yaml. They are cached, so the caller must not change them."""
    if option not in GROUPS[group]:
        raise SettingError(f"{group}.kind={option} is not one of {', '.join(GROUPS[group])}")
    return yaml.safe_load(_OPTION_FILES[group][option].read_bytes())


def option_keys(group: str, option: str) -> frozenset[str]:
    """The keys in conf/GROUP/OPTION.yaml."""
    return frozenset(option_defaults(group, option))


def is_benchmark(dataset_kind: str) -> bool:
    """Whether it is one of the built-in datasets, which are public."""
    return option_defaults("dataset", dataset_kind)["suggests"].get("scope") == "training"


def _declared_fields() -> dict[str, Field[Any]]:
    by_key: dict[str, Field[Any]] = {}
    for group in fields(Config):
        if is_dataclass(group.type):
            for setting in fields(group.type):
                by_key[f"{group.name}.{setting.name}"] = setting
        elif group.name not in GROUPS:
            by_key[group.name] = group
    # An objective's keys are known here from its file alone. It checks their values, with `parse_part`.
    objective_keys = {key for option in GROUPS["objective"] for key in option_keys("objective", option)}
    for name in sorted(objective_keys):
        if name in ("target", "path"):
            by_key[f"objective.{name}"] = path()
        else:
            by_key[f"objective.{name}"] = field(metadata={"untyped": True})
    return by_key


# The schema's field for each dotted key, such as "clip.norm".
KEYS = _declared_fields()


def owning_key(key: str) -> str:
    """The setting that a dotted key belongs to: clip.bounds.x is an entry of clip.bounds."""
    return ".".join(key.split(".")[:2])


def takes_list(key: str) -> bool:
    """Whether the schema declares a list for this key."""
    return str(KEYS[key].type).startswith("list")


def unknown_key(key: str, known: list[str]) -> SettingError:
    """The error for a key that does not exist, with the nearest one that does."""
    name = key.rpartition(".")[2]
    same_name = [other for other in known if other.rpartition(".")[2] == name]
    nearest = same_name or difflib.get_close_matches(key, known, n=1)
    if nearest:
        return SettingError(f"{key} is not a setting; did you mean {nearest[0]}?")
    return SettingError(f"{key} is not a setting; --help lists them")
