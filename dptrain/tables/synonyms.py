"""Spellings that stand for one category, such as Y, yes, TRUE and 1.

What is merged follows from the categories that were declared or selected with noise, and never from the
cells. Saved runs depend on these rules. All names here are in the form that `fold` gives.
"""

from collections.abc import Sequence

# Of the spellings that a column is known to have, the earliest names the category.
_YES = ("yes", "true", "y", "t", "1", "1.0")
_NO = ("no", "false", "n", "0", "0.0")
_MALE = ("male", "m")
_FEMALE = ("female",)
# Beside any other single letter, as in N, S, E and W, a letter is one of a series and means only itself.
_LETTERS_OF_ANSWERS = set("yntfmuxo")  # the last three stand for unknown or other
_NUMBERS_OF_ANSWERS = {"0", "1", "9", "99", "999"}  # likewise; nines stand for no answer


def aliases(known: Sequence[str]) -> dict[str, str]:
    """By each spelling that stands for another, that other one, in a column with these known categories."""
    has_letter_series = any(_is_letter(name) and name not in _LETTERS_OF_ANSWERS for name in known)
    has_number_series = any(name.isdecimal() and name not in _NUMBERS_OF_ANSWERS for name in known)

    def is_of_a_series(spelling: str) -> bool:
        if spelling[0].isdecimal():
            return has_number_series
        return has_letter_series and _is_letter(spelling)

    found = {}
    for group in _groups(known):
        spellings = [spelling for spelling in group if not is_of_a_series(spelling)]
        name = next((spelling for spelling in spellings if spelling in known), spellings[0])
        found |= {spelling: name for spelling in spellings if spelling != name}
    return found


def merged(known: Sequence[str]) -> list[str]:
    """The known categories, less those that only spell one of the others another way."""
    others = aliases(known)
    return [name for name in known if name not in others]


def _groups(known: Sequence[str]) -> list[tuple[str, ...]]:
    """The spellings of each category. F means female or false, as the other known categories suggest."""
    if set(known) & {*_MALE, *_FEMALE}:
        return [_YES, _NO, _MALE, (*_FEMALE, "f")]
    if set(known) & {*_YES, *_NO}:
        return [_YES, (*_NO, "f"), _MALE, _FEMALE]
    # Nothing tells which it means here. A column hardly has both, so they can share an input.
    return [_YES, (*_NO, *_FEMALE, "f"), _MALE]


def _is_letter(name: str) -> bool:
    return len(name) == 1 and name.isalpha()
