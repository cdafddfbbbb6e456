"""A text from a user's file: the form in which it is compared, and the form in which it is shown."""

import re
import unicodedata
from collections.abc import Sequence

# A whole number with zeros after its point, such as 1.0. Three zeros are left alone: 1,000 may be a thousand.
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,](?!000$)0+")
# Curly quotes and long dashes, and the plain characters that stand for them.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u201e\u2010\u2013\u2014\u2212", "'''" + '"""----')
_UNSEEN = re.compile("[\0\ufeff\u200b]")


def fold(text: str, typography: bool = True) -> str:
    """One form for the spellings of a value: any case, spacing or Unicode form, a final stop, 1 or 1.0.

    With `typography`, curly quotes and dashes become plain ones. It is turned off for the hashes that saved
    runs depend on, which were made without it.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        if typography:
            text = text.translate(_TYPOGRAPHY)
    text = " ".join(text.casefold().split())
    whole_number = _WHOLE_NUMBER.fullmatch(text)
    if whole_number:
        return whole_number[1]
    return text.rstrip(".") or text  # a text of nothing but stops keeps them


def plain_prose(text: str) -> str:
    """A free text in one Unicode form, with plain quotes and dashes, and spaces for what cannot be seen."""
    if text.isascii():
        return text.replace("\0", " ")
    return unicodedata.normalize("NFKC", _UNSEEN.sub(" ", text)).translate(_TYPOGRAPHY)


def quoted(text: str) -> str:
    """A value from a file, short and printable, for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def quoted_list(texts: Sequence[str], most: int = 5) -> str:
    """The first few of some values from a file, for a message."""
    listed = ", ".join(map(quoted, texts[:most]))
    return f"{listed}, ..." if len(texts) > most else listed
