"""Classes that are known to come in pairs, such as no and yes. This is public knowledge, and costs nothing.

All names here are in the form that `fold` gives.
"""

import re
from collections.abc import Sequence

# These say nothing else, so they are one category among the inputs too.
PLAIN_NO_AND_YES = (("0", "1"), ("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"))
# In each of these the second says that something is so. Any of them can stand for any other.
NO_AND_YES = (*PLAIN_NO_AND_YES, ("negative", "positive"), ("neg", "pos"), ("absent", "present"))
# These say no and yes too, but stand for no other pair, and are too rare to be voted on.
_RARER_NO_AND_YES = (
    *(("-1", "1"), ("-1", "+1"), ("-", "+"), ("nein", "ja"), ("nee", "ja"), ("nej", "ja")),
    *(("non", "oui"), ("no", "si"), ("no", "sí"), ("não", "sim")),
)
_OTHER_PAIRS = (
    ("alive", "dead"),
    ("died", "survived"),
    ("benign", "malignant"),
    ("abnormal", "normal"),
    ("case", "control"),
    ("bad", "good"),
    ("ham", "spam"),
    ("female", "male"),
)
_OPPOSITE_SIGNS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MEANINGS = {name: says_yes for pair in NO_AND_YES for says_yes, name in enumerate(pair)}


def are_no_and_yes(first: str, second: str) -> bool:
    """Whether the second class says that something is so, and the first that it is not."""
    return (_MEANINGS.get(first), _MEANINGS.get(second)) == (0, 1) or (first, second) in _RARER_NO_AND_YES


def with_partner(names: list[str]) -> list[str]:
    """The names, or a well-known pair if they are just one half of it."""
    if len(names) == 1 and names != ["f"]:  # which may be female
        for pair in (*NO_AND_YES, *_OTHER_PAIRS):
            if names[0] in pair:
                return list(pair)
        if opposite := _opposite(names[0]):
            return [*names, opposite]
    return names


def _opposite(name: str) -> str | None:
    """What a name such as "not cured" or "<=50" sets itself against."""
    if denial := re.fullmatch(r"(?:not|non|no)[ _-](.+)", name):
        return denial[1]
    if comparison := re.fullmatch(r"([<>]=?)( ?\d.*)", name):
        return _OPPOSITE_SIGNS[comparison[1]] + comparison[2]
    return None


def same_classes(classes: Sequence[str]) -> dict[str, str]:
    """By each way to say no or yes, the one of the `classes` that says it. Those are in order of preference.

    That is empty unless they have both, since N beside S or 1 beside 2 says neither.
    """
    meanings = _MEANINGS
    if not all(name in meanings for name in classes):  # then only whole words and their initials count
        meanings = {name: _MEANINGS[name] for name in ("no", "yes", "n", "y", "false", "true")}
    if "f" in classes and "n" in classes:  # such as true, false and neither
        return {}
    chosen: dict[int, str] = {}
    for name in classes:
        if name in meanings:
            chosen.setdefault(meanings[name], name)
    if len(chosen) < 2:
        return {}
    return {name: chosen[meaning] for name, meaning in meanings.items()}


def merged(classes: Sequence[str]) -> list[str]:
    """The classes, in order of preference, less those that only spell an earlier one another way."""
    if len({_MEANINGS.get(name, name) for name in classes}) == 1:
        return list(classes[:1])
    same = same_classes(classes)
    return [name for name in classes if same.get(name, name) == name]
