"""Splitting what was typed: one string into overrides, and one value into the items of a list."""

import re
import shlex

from dptrain.errors import SettingError

# A word as a shell reads it, in which a backslash escapes the next character.
_SHELL_WORD = re.compile(r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\s'"\\])+(?!\S)""", re.DOTALL)
# A word in which backslashes are ordinary characters, and a quote opens only where a value can begin.
_LITERAL_WORD = re.compile(r"""(?:(?<![^\s=\[,:{])(?:'[^']*'|"[^"]*")|\S)+""")
_QUOTED = re.compile(r"""(?<![^=\[,:{])(?:'[^']*'|"[^"]*")""")
# A backslash that escapes nothing: before a letter, a digit or a dot, or after a drive.
_PLAIN_BACKSLASH = re.compile(r"""\\[\w.]|\b[A-Za-z]:\\""")
# One item of a list, quoted or bare, and the comma or the end of the text that follows it.
_ITEM = re.compile(r"""\s*('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^,]*?)\s*(,|\Z)""", re.DOTALL)


def split_words(text: str) -> list[str]:
    r"""The words as a shell splits them, except that a Windows path or a regex keeps its backslashes.

    `C:\data\a.csv` and `(\d+)\.png` stay as they are, while `my\ file.csv` and `C:\\data` are unescaped.
    """
    words = []
    rest = text.strip()
    while rest:
        word, end = _first_word(rest)
        words.append(word)
        rest = rest[end:].lstrip()
    return words


def _first_word(text: str) -> tuple[str, int]:
    """The first word without its quotes, and the position in `text` where it ends."""
    literal = _LITERAL_WORD.match(text)
    if literal and _PLAIN_BACKSLASH.search(literal[0].replace("\\\\", "")):
        return _QUOTED.sub(lambda quoted: quoted[0][1:-1], literal[0]), literal.end()
    escaped = _SHELL_WORD.match(text)
    if escaped:
        return "".join(shlex.split(escaped[0])), escaped.end()
    if literal and literal[0].endswith("\\"):  # a Windows folder at the very end
        return literal[0], literal.end()
    raise SettingError(f"a quote is not closed in {text}: close it, or give the overrides as a list")


def split_items(text: str) -> list[str]:
    """The items between commas, without the spaces around them. A quoted item stays whole, and quoted."""
    items = []
    for match in _ITEM.finditer(text):
        item, comma = match.groups()
        items.append(item)
        if not comma:
            break
    return items
