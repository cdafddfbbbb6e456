"""How runs of earlier releases held rows out. No new run uses any of this.

A run saves no list of its test rows: it finds them again by hashing each row's key. If a resumed run used
another key, test rows would move into training, and rows that it had trained on would be tested. So a run
keeps the rule that it began with, whose version is `Encoding.split`, and no byte that is hashed here may
change.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dptrain.data.encoding import SPLIT
from dptrain.data.source import Request
from dptrain.user_text import fold

# The earlier values of `Encoding.split`.
FIRST = 1  # the first release: a row's key is its parsed inputs and its label
SECOND = 2  # privacy.scope=training: a table's row has its raw cells as its key, and other data is as before
THIRD = 3  # privacy.scope=folder: a text's key is its raw cells too, and an item's key leaves out its label

_BLOCK = 4096  # rows that are hashed at once


def is_first(request: Request) -> bool:
    """Whether it is a run of the first release, which read no AVIF, merged cells or respelled ids."""
    return request.split == FIRST


def by_parsed_values(request: Request) -> bool:
    """Whether texts are held out by their parsed values, and a JSON file has only the saved keys."""
    return request.split <= SECOND


def leaves_classes_out(request: Request) -> bool:
    """Whether a row's class is left out of its key, so that rows with equal inputs fall on one side."""
    return request.split < SPLIT


def copies_together(request: Request, few_distinct: bool) -> int | None:
    """How many copies of a row fell on one side; None for a run with today's split."""
    if request.split == SPLIT:
        return None
    if request.split == FIRST:
        return 1
    return 8 if few_distinct else 40


def parsed_contents(columns: Sequence[np.ndarray]) -> Iterator[bytes]:
    """A digest of each row of a table's parsed inputs."""
    for start in range(0, len(columns[0]), _BLOCK):
        words = [_as_words(column[start : start + _BLOCK]) for column in columns]
        for row in np.stack(words, axis=1).astype("<u8"):
            yield hashlib.blake2b(row.tobytes(), digest_size=16).digest()


def _as_words(column: np.ndarray) -> np.ndarray:
    """uint64 [rows]: the digests of a column of categories as they are, and the bits of any other."""
    if column.dtype.kind != "f":
        return column
    return np.nan_to_num(column, nan=np.inf).view(np.uint64)  # NaN itself has many bit patterns


def with_labels(contents: Iterable[bytes], targets: np.ndarray, classes: Iterable[str]) -> Iterator[bytes]:
    """Each row's content, followed by its `targets` if those are [rows, numbers], or else by its class."""
    if targets.ndim == 2:
        labels: Iterable[bytes] = (row.tobytes() for row in targets.astype("<f8"))
    else:
        labels = (fold(name, typography=False).encode() for name in classes)
    return (content + label for content, label in zip(contents, labels, strict=False))
