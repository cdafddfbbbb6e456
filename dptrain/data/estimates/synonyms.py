"""Spellings that stand for one category, such as Y, yes, TRUE and 1.

What is merged follows from the categories that were declared or selected with noise, and never from the
cells. A run saves the result, so these rules can change. All names here are in the form that `fold` gives.
"""

from collections.abc import Sequence

from dptrain.data.class_pairs import PLAIN_NO_AND_YES

# Of the spellings that a column is known to have, the earliest names the category. So words come first.
_PAIRS = [*sorted(PLAIN_NO_AND_YES, key=lambda pair: pair[0].isdecimal()), ("0.0", "1.0")]
_NO = tuple(no for no, _ in _PAIRS if no != "f")
_YES = tuple(yes for _, yes in _PAIRS)
_MALE = ("male", "m")
_FEMALE = ("female",)
_RESULTS = [("negative", "neg"), ("positive", "pos")]
# Beside any other single letter, as in N, S, E and W, a letter is one of a series and means only itself.
_LETTERS_OF_ANSWERS = set("yntfmuxo")  # the last three stand for unknown or other
_NUMBERS_OF_ANSWERS = {"0", "1", "9", "99", "999"}  # likewise; nines stand for no answer
_FEWEST_TO_JUDGE = 3  # known categories, which show a column to hold something else if none is an answer


def merged(known: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The known categories, each in one spelling; and by every other spelling, the one that it stands for."""
    aliases = _aliases(known)
    return [name for name in known if name not in aliases], aliases


def _aliases(known: Sequence[str]) -> dict[str, str]:
    groups = _groups(known)
    if len(known) >= _FEWEST_TO_JUDGE and all(set(known).isdisjoint(group) for group in groups):
        return {}
    found: dict[str, str] = {}
    for group in groups:
        spellings = [spelling for spelling in group if not _is_of_a_series(spelling, known)]
        name = next((spelling for spelling in spellings if spelling in known), spellings[0])
        found |= {spelling: name for spelling in spellings if spelling != name}
    return found


def _groups(known: Sequence[str]) -> list[tuple[str, ...]]:
    """The spellings of each category. F means female or false, as the other known categories suggest."""
    if set(known) & {*_MALE, *_FEMALE}:
        return [_YES, _NO, _MALE, (*_FEMALE, "f"), *_RESULTS]
    if set(known) & {*_YES, *_NO}:
        return [_YES, (*_NO, "f"), _MALE, _FEMALE, *_RESULTS]
    # Nothing tells which it means here. A column hardly has both, so they can share an input.
    return [_YES, (*_NO, *_FEMALE, "f"), _MALE, *_RESULTS]


def _is_of_a_series(spelling: str, known: Sequence[str]) -> bool:
    """Whether a digit or a letter has such company that it answers no question."""
    if spelling[0].isdecimal():
        return any(name.isdecimal() and name not in _NUMBERS_OF_ANSWERS for name in known)
    if len(spelling) > 1:
        return False
    letters = {name for name in known if len(name) == 1 and name.isalpha()}
    # Without T or Y beside them, F and N are more likely "full" and "none" than two ways to say no.
    is_one_sided = letters & set("tyfn") in (set("fn"), set("ty"))
    return is_one_sided or not letters <= _LETTERS_OF_ANSWERS
