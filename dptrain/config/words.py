"""Splitting what was typed: one string into overrides, and one value into the items of a list."""

import re
import shlex

from dptrain.errors import SettingError

_SHELL_WORD = re.compile(r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\s'"\\])+(?!\S)""", re.DOTALL)
_LITERAL_WORD = re.compile(r"""(?:(?<![^\s=\[,:{])(?:'[^']*'|"[^"]*")|\S)+""")
_QUOTED = re.compile(r"""(?<![^=\[,:{])(?:'([^']*)'|"([^"]*)")""")
# A backslash that escapes nothing: before a letter, a digit or a dot, or after a drive.
_PLAIN_BACKSLASH = re.compile(r"""\\[\w.]|\b[A-Za-z]:\\""")
_ITEM = re.compile(r"""\s*('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^,]*?)\s*(,|\Z)""", re.DOTALL)


def split_words(text: str) -> list[str]:
    r"""The words as a shell splits them, except that a Windows path or a regex keeps its backslashes.

    `C:\data\a.csv` and `(\d+)\.png` stay as they are, while `my\ file.csv` and `C:\\data` are unescaped.
    """
    words, rest = [], text.strip()
    while rest:
        literal = _LITERAL_WORD.match(rest)
        if literal and _PLAIN_BACKSLASH.search(literal[0].replace("\\\\", "")):
            word, end = _QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or "", literal[0]), literal.end()
        elif escaped := _SHELL_WORD.match(rest):
            word, end = "".join(shlex.split(escaped[0])), escaped.end()
        elif literal and literal[0].endswith("\\"):
            word, end = literal[0], literal.end()
        else:
            raise SettingError(f"a quote is not closed in {rest}: close it, or give the overrides as a list")
        words.append(word)
        rest = rest[end:].lstrip()
    return words


def split_items(text: str) -> list[str]:
    """The items between commas, without the spaces around them. A quoted item stays whole, and quoted."""
    items = []
    for match in _ITEM.finditer(text):
        items.append(match[1])
        if not match[2]:
            break
    return items
