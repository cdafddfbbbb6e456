"""Overrides as people type them, rewritten as Hydra's grammar needs them."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from dptrain.config.loading import GROUPS, KEYS, takes_list, unknown_key
from dptrain.config.words import split_items, split_words
from dptrain.errors import SettingError

# Overrides as Python callers give them: words, a mapping of keys to values, or one string of words.
Overrides = Iterable[str] | Mapping[str, Any] | str

_FOLDERS = ("hydra.run.dir", "hydra.sweep.dir")
_COLUMN_LISTS = ("dataset.drop", "dataset.categorical")
_OVERRIDE = re.compile(r"(\+{0,2})([\w./@-]+)=(.*)", re.DOTALL)


def as_words(overrides: Overrides) -> list[str]:
    """The overrides as the KEY=VALUE words of a command line."""
    if isinstance(overrides, Mapping):
        return [
            f"{key}={value if isinstance(value, str | Path) else _literal(value)}"
            for key, value in overrides.items()
        ]
    return split_words(overrides) if isinstance(overrides, str) else list(overrides)


def for_hydra(overrides: list[str], sweep: bool = False) -> list[str]:
    """The overrides in Hydra's grammar. Unknown keys are refused here: Hydra would accept them after a +."""
    return [_rewritten(override, sweep) for override in overrides]


def by_key(overrides: Iterable[str]) -> dict[str, str]:
    """The value of each KEY=VALUE as it was typed, by its key without any +."""
    return {match[2]: match[3] for match in map(_OVERRIDE.fullmatch, overrides) if match}


def quoted(text: str) -> str:
    """The text as one string in Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def _rewritten(argument: str, sweep: bool) -> str:
    match = _OVERRIDE.fullmatch(argument)
    if argument.startswith("-") or match is None:
        return argument
    plus, key, value = match.groups()
    if key in GROUPS:
        return f"{key}={value}"
    if key.startswith(("hydra.", "hydra/")) and key not in _FOLDERS:
        return argument
    owner = ".".join(key.split(".")[:2])  # clip.bounds.x is an entry of clip.bounds
    if owner.endswith(".kind"):
        raise SettingError(f"{key} only names the option: write {key.removesuffix('.kind')}={value}")
    if owner not in KEYS and key not in _FOLDERS:
        raise unknown_key(key, [*KEYS, *GROUPS])
    if key in _FOLDERS or KEYS[owner].metadata.get("path"):
        return f"{plus}{key}={_path(value, sweep and key not in _FOLDERS)}"
    return f"{plus}{key}={_value(owner, value, sweep)}"


def _path(value: str, sweep: bool) -> str:
    if value in ("null", "") or (value[0] in "'\"" and _parses(value, sweep)):
        return value or "null"
    several = sweep and not Path(value).expanduser().exists()
    paths = [
        str(Path(part).expanduser()) if part.startswith("~/") else part
        for part in (value.split(",") if several else [value])
    ]
    return ",".join(
        quoted(path.replace("${", r"\${") if "${" in path and Path(path).exists() else path) for path in paths
    )


def _value(key: str, value: str, sweep: bool) -> str:
    # A separator's own character, and a Windows share, whose two backslashes Hydra would read as one.
    if value == "," or value.isspace() or (value.startswith("\\\\") and "," not in value):
        return quoted(value)
    if _parses(value, sweep):
        return value
    listed = value.startswith("[") and value.endswith("]")
    may_be_list = takes_list(key) or key in _COLUMN_LISTS or KEYS[key].metadata.get("untyped")
    if listed or (may_be_list and not sweep):
        return f"[{','.join(_item(key, item) for item in split_items(value[1:-1] if listed else value))}]"
    if "," in value and not value.startswith("{"):
        if sweep:
            return ",".join(_item(key, item) for item in split_items(value))
        if KEYS[key].metadata:
            raise SettingError(f"{key}={value} lists several values: add -m to sweep over them")
    return quoted(value)


def _item(key: str, item: str) -> str:
    """One item of a list. In a column's name, such as "Dose, 1.50", a number keeps its spelling."""
    respelled = key in _COLUMN_LISTS and re.fullmatch(r"[-+]?\d*\.\d*0", item)
    return item if item and _parses(item, False) and not respelled else quoted(item)


def _parses(value: str, sweep: bool) -> bool:
    try:
        override = OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return False
    return sweep or not override.is_sweep_override()


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return quoted(json.dumps(dict(value)))
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_literal, value))}]"
    return quoted(value) if isinstance(value, str) else "null" if value is None else str(value)
