"""Noticing that the paths of images show people who have several images each."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from dptrain.tables.id_names import has_first_name

# What the two named settings mean. Like any other, they are matched against the path in the class folder.
_NAMED = {"folder": r"^([^/]+)/", "prefix": r"(?:^|/)([^/_]+)_[^/]*$"}
# Words that mark the number after them as a person's, with the surest first.
_MARKS = (
    "patient|subject|person|participant|user|subj|sub|pat|pt|pid",
    "case|donor|client|customer|student|child|id",
    "p",
)
# The first, second, third or fourth part of a path, as in OAS1_0042_MR1.png. The last part numbers the image.
_PARTS = [rf"^(?:[^/_-]+[/_-]){{{before}}}([^/_-]+)[/_-]" for before in range(4)]
_DATE = re.compile(r"(?<![\da-z])(19|20)\d\d([-_.]?[01]\d|$)", re.IGNORECASE)
_NO_PERSON = re.compile(
    r"(?:^|/)(img|image|pic|photo|dsc|frame|tile|patch|page|aug|batch|part|chunk|shard|fold|split|set|run|day"
    r"|week|site|hospital|scanner|cam|camera|class|subclass|character|category|type|grade|n(?=\d{8}))"
    r"[-_ ]?\d",
    re.IGNORECASE,
)
_FEWEST_PEOPLE = 5
_MOST_SUBCLASSES = 5  # in a class
_MOST_IMAGES_A_WORD = 50  # above which a plain word is taken for a sub-class


def person_pattern(setting: str) -> re.Pattern[str]:
    """The regular expression that a value of dataset.user stands for. Its group is the person's id."""
    return re.compile(_NAMED.get(setting, setting))


def person_setting(names: Sequence[str]) -> str | None:
    """The value of dataset.user that groups these paths by person, or None if no person seems to repeat.

    Each path starts with its class folder, as in CLASS/sub/file.png.
    """
    classes = [name.partition("/")[0] for name in names]
    paths = [name.partition("/")[2] for name in names]
    for marks in _MARKS:
        setting = _marked_setting(marks, paths)
        ids = _ids(setting, paths)
        people = set(ids) - {None}
        fewest = _FEWEST_PEOPLE if marks == _MARKS[-1] else 2
        if len(people) < fewest:
            continue
        images_with_ids = len(ids) - ids.count(None)
        if len(people) < images_with_ids:
            return _plainest(setting, ids, paths)
        if marks == _MARKS[0]:
            return None  # The paths name people, and each has one image.
    for setting in (*_NAMED, *_PARTS):
        ids = _ids(setting, paths)
        if ids and _are_people(ids, classes) and not _explained_otherwise(setting, paths):
            return setting
    return None


def _marked_setting(marks: str, paths: list[str]) -> str:
    """The pattern for a number that follows the commonest of `marks`, such as patient12 or sub-01."""
    pattern = re.compile(rf"(?<![a-z])({marks})[-_ ]?\d", re.IGNORECASE)
    counts = Counter(match[1].lower() for match in map(pattern.search, paths) if match)
    mark = max(counts, key=counts.__getitem__, default=marks.partition("|")[0])
    return rf"(?i)(?<![a-z])({mark}[-_ ]?\d+)"


def _ids(setting: str, paths: list[str]) -> list[str | None]:
    """The id that the setting finds in each path. The list is empty if over a tenth of the paths lack one."""
    pattern = person_pattern(setting)
    ids = [match[1] if match else None for match in map(pattern.search, paths)]
    return ids if ids.count(None) <= len(ids) / 10 else []


def _plainest(setting: str, ids: list[str | None], paths: list[str]) -> str:
    """The setting, or `folder` or `prefix` instead where that forms the same groups as its `ids`."""
    for named in _NAMED:
        others = _ids(named, paths)
        if others and len(set(zip(ids, others, strict=True))) == len(set(ids)) == len(set(others)):
            return named
    return setting


def _mostly(test: Callable[[str], object], texts: Sequence[str]) -> bool:
    """Whether more than half of the texts pass the test."""
    return sum(bool(test(text)) for text in texts) > len(texts) / 2


def _are_people(ids: list[str | None], classes: list[str]) -> bool:
    """Whether ids that no word marks as people's still look like them, and not like sub-classes."""
    sizes = Counter((folder, person) for folder, person in zip(classes, ids, strict=True) if person)
    people = sorted({person for _, person in sizes})
    class_count = len(set(classes))
    # Numbers that start again in each class do not make a repeat.
    repeats = sum(sizes.values()) - len(sizes)
    if repeats < 0.02 * len(ids) or len(people) < _FEWEST_PEOPLE or len(sizes) <= class_count:
        return False
    if sum(map(has_first_name, people)) > 0.3 * len(people):
        return True
    if _mostly(re.compile(r"\d\d").search, people):
        return len(sizes) >= 2 * class_count
    small = len(ids) <= _MOST_IMAGES_A_WORD * len(sizes)
    return small and len(people) >= 2 * _FEWEST_PEOPLE and len(sizes) > _MOST_SUBCLASSES * class_count


def _explained_otherwise(setting: str, paths: list[str]) -> bool:
    """Whether the paths up to the ids show them to be dates or batches, or to count within something else."""
    matches = [match for match in map(person_pattern(setting).search, paths) if match]
    starts = list({match.string[: match.end(1)] for match in matches})
    counted_within = setting in _PARTS and len(starts) > 2 * len({match[1] for match in matches})
    return counted_within or _mostly(_DATE.search, starts) or _mostly(_NO_PERSON.search, starts)
