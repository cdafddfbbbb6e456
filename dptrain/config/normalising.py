"""Giving each value one form, however it was typed: absolute paths, real lists and real mappings."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from dptrain.config.known_keys import KEYS, takes_list, unknown_key
from dptrain.config.loading import Settings, flattened, nested
from dptrain.errors import SettingError

# In a mapping: a quoted text, which stays as it is, or a bare key, which may hold commas.
_QUOTED_OR_KEY = re.compile(
    r"""(?<=[{\[,:])\s*(?:'[^']*'|"(?:\\.|[^"\\])*")"""
    r"""|(?<=[{,])\s*(?P<key>[^\s'"{}\[\],:](?:[^{}\[\],:]|,(?!\s*['"]))*?)\s*:"""
)


def normalised(settings: Settings, typed_in: Path | None = None) -> Settings:
    """Make paths absolute, take one value for a list of one, and read a mapping that was given as text.

    `typed_in` is the folder where the command was typed, if the process has since left it.
    """
    flat = flattened(settings)
    if typed_in and flat.get("model.name"):
        model_folder = typed_in / str(flat["model.name"])
        if model_folder.is_dir():  # otherwise it is the name of a model on the hub
            flat["model.name"] = str(model_folder)
    for key, value in flat.items():
        if key not in KEYS:
            raise unknown_key(key, list(KEYS))
        if KEYS[key].metadata.get("path") and value is not None:
            make_absolute = _absolute_target if key.endswith(".target") else _absolute_path
            flat[key] = make_absolute(str(value), typed_in)
        elif takes_list(key) and isinstance(value, str | int | float):
            flat[key] = [value]
        elif isinstance(value, str) and value.startswith("{") and value.endswith("}"):
            flat[key] = _read_mapping(key, value)
        if takes_list(key) and isinstance(flat[key], dict):
            raise SettingError(f"{key} takes a list such as [a,b], not a mapping")
    return nested(flat)


def _absolute_target(target: str, typed_in: Path | None) -> str:
    """FILE.py:NAME with an absolute path. package.module:NAME stays as it is."""
    place, _, name = target.rpartition(":")
    if not place.endswith(".py"):
        return target
    return f"{_absolute_path(place, typed_in)}:{name}"


def _absolute_path(text: str, typed_in: Path | None) -> str:
    path = Path(text).expanduser()
    if typed_in and ((typed_in / path).exists() or not path.exists()):
        path = typed_in / path
    return str(path.absolute())


def _read_mapping(key: str, text: str) -> Any:
    """Read a text such as {a b:[1,2],*.c:3}, whose keys Hydra's grammar would not take."""
    try:
        return yaml.safe_load(_QUOTED_OR_KEY.sub(_with_key_quoted, text))
    except yaml.YAMLError as error:
        raise SettingError(
            f"{key}: cannot read {text} as a mapping such as {{name:value,other:value}}"
        ) from error


def _with_key_quoted(match: re.Match[str]) -> str:
    if not match["key"]:
        return match[0]
    return f"{json.dumps(match['key'], ensure_ascii=False)}: "
