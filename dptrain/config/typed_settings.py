"""Settings that a message suggests, written as they are typed in a shell."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dptrain.config.overrides import quoted

# What Hydra reads as it is written. It would make 2.5 of 2.50, and None of null.
_PLAIN = re.compile(r"(?!(null|true|false|inf|nan)\Z)[a-z][\w-]*|0|-?[1-9]\d*", re.ASCII | re.IGNORECASE)


class Setting(NamedTuple):
    """A key with a value: a text, a number or a truth value, or a list or a mapping of those."""

    key: str
    value: Any

    @staticmethod
    def for_column(key: str, column: str, value: Any = None) -> "Setting":
        """A list of that one column, or with a `value` a mapping from the column to it."""
        return Setting(key, [column] if value is None else {column: value})


def as_override(setting: Setting) -> str:
    """The setting as one word of Hydra's grammar."""
    if isinstance(setting.value, Mapping) and not all(_PLAIN.fullmatch(str(key)) for key in setting.value):
        return f"{setting.key}={json.dumps(dict(setting.value), ensure_ascii=False)}"  # Hydra quotes no key
    return f"{setting.key}={_literal(setting.value)}"


def as_typed(setting: Setting) -> str:
    """That word, quoted for a shell."""
    word = as_override(setting)
    if "'" in word and not re.search(r'["$`\\!]', word):
        return f'"{word}"'
    return shlex.quote(word)


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return value if _PLAIN.fullmatch(value) else quoted(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Sequence):
        return f"[{','.join(map(_literal, value))}]"
    return json.dumps(value)
