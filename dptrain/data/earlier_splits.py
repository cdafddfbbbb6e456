"""How runs of earlier releases held rows out. That cannot be migrated, since no row was saved.

Such a run keeps its rule, or resuming it would move test rows into training. No new run uses any of this.
"""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from dptrain.data.encoding import SPLIT
from dptrain.data.source import Request
from dptrain.user_text import fold

FIRST = 1  # the first release's, by each row's parsed inputs and its label
SECOND = 2  # of privacy.scope=training: a table's rows by their raw cells, and others as before
THIRD = 3  # of privacy.scope=folder: texts by their raw cells too, and a Dataset's items without their labels


def is_first(request: Request) -> bool:
    """Whether it is a run of the first release, which read no AVIF, merged cells or respelled ids."""
    return request.split == FIRST


def by_parsed_values(request: Request) -> bool:
    """Whether texts are held out by their parsed values, and a JSON file has only the saved keys."""
    return request.split <= SECOND


def leaves_classes_out(request: Request) -> bool:
    """Whether rows with equal inputs fall together whatever their classes."""
    return request.split < SPLIT


def copies_together(request: Request, few_distinct: bool) -> int | None:
    """How many copies of a row fell on one side; None for a run with today's split."""
    if request.split == SPLIT:
        return None
    if request.split == FIRST:
        return 1
    return 8 if few_distinct else 40


def parsed_contents(columns: list[np.ndarray]) -> Iterator[bytes]:
    """A digest of each row of a table's parsed inputs."""
    for start in range(0, len(columns[0]), 4096):
        block = [column[start : start + 4096] for column in columns]
        # NaN has many bit patterns, so it is replaced by infinity before hashing.
        words = [np.nan_to_num(c, nan=np.inf).view(np.uint64) if c.dtype.kind == "f" else c for c in block]
        for row in np.stack(words, axis=1).astype("<u8"):
            yield hashlib.blake2b(row.tobytes(), digest_size=16).digest()


def with_labels(contents: Iterable[bytes], targets: np.ndarray, classes: Iterable[str]) -> Iterator[bytes]:
    """Each row's content, followed by its `targets` if it has several numbers, or else by its class."""
    if targets.ndim == 2:
        labels: Iterable[bytes] = (row.tobytes() for row in targets.astype("<f8"))
    else:
        labels = (fold(name, typography=False).encode() for name in classes)
    return map(bytes.__add__, contents, labels)
