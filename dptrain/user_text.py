"""A text from a user's file: the form in which it is compared, and the form in which it is shown."""

import re
import unicodedata

_WHOLE = re.compile(r"(-?\d+)[.,](?!000$)0+")  # 1,000 may be a thousand

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u201e\u2010\u2013\u2014\u2212", "'''" + '"""----')


def fold(text: str, typography: bool = True) -> str:
    """One form for the spellings of a value: any case, spacing or Unicode form, a final stop, 1 or 1.0.

    With `typography`, curly quotes and dashes are plain ones. Hashes that saved runs depend on lack that.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = text.translate(_TYPOGRAPHY) if typography else text
    text = " ".join(text.casefold().split())
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text.rstrip(".") or text


def quoted(text: str) -> str:
    """A value from a file, short and printable, for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")
