"""Which units of a user's own data are held out as test rows."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.data import earlier_splits
from dptrain.data.people import RowIds
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_rows import NoRowHeldOut

DEFAULT_TEST_SHARE = 0.2
# The first copies of a row fall on one side, so that a record that was saved twice does not test itself.
# Further ones each draw their own side, so that data of few distinct rows is still divided as was asked.
_COPIES_TOGETHER = 4
_KEYS_AT_ONCE = 1 << 16  # that are Python objects
# Two strings of bytes for a row, which are often the same. A hash of the first decides the row's side, and
# rows that agree in the second are copies.
RowKey = tuple[bytes, bytes]


class KeyArrays(NamedTuple):
    """The RowKeys of all the rows, where both parts are 64-bit numbers."""

    keys: np.ndarray  # <u8 [rows]
    copies: np.ndarray  # uint64 [rows]


def held_out(keys: Iterable[bytes], share: float) -> np.ndarray:
    """bool [keys]: True for the test units, each of which is held out with probability `share`.

    A row's key is its person's id if there is one, else its own content or name, and a hash of the key
    decides. A draw by position would let one inserted row move every later row across the split, and a secret
    draw could not be repeated by a resumed run.
    """
    test = digests(keys, person=b"dptrain split") / 2.0**64 < share
    if test.all():
        raise DptrainError(f"dataset.test_share={share:g} leaves no training rows: lower it, or add data")
    return test


def digests(keys: Iterable[bytes], person: bytes = b"") -> np.ndarray:
    """uint64 [keys]: the BLAKE2b hash of each, under that personalisation."""
    fresh = hashlib.blake2b(digest_size=8, person=person).copy  # A copy is quicker than a new one.
    joined = bytearray()
    keys = iter(keys)
    while block := list(islice(keys, _KEYS_AT_ONCE)):
        hashes = []
        for key in block:
            state = fresh()
            state.update(key)
            hashes.append(state.digest())
        joined += b"".join(hashes)
    return np.frombuffer(joined, "<u8")


def share_held_out(config: DatasetConfig, has_test_set: bool) -> float:
    """The share of the rows to hold out: dataset.test_share or its default, or 0 if there is a test set."""
    if not has_test_set:
        return DEFAULT_TEST_SHARE if config.test_share is None else config.test_share
    if config.test_share is not None:
        raise DptrainError(
            "dataset.test_share has no effect beside a separate test set: leave one of them out"
        )
    return 0.0


def by_content(contents: Iterable[bytes]) -> Iterator[RowKey]:
    """The keys of rows that are each known by one string of bytes."""
    return ((content, content) for content in contents)


class RowNumbers(NamedTuple):
    """The rows that fell on each side."""

    train: np.ndarray
    test: np.ndarray
    findings: list[Finding]


def split_rows(
    request: Request,
    share: float,
    rows: Iterable[RowKey] | Callable[[], KeyArrays],
    people: Sequence[str] | None,
    few_distinct: bool = False,
) -> RowNumbers:
    """Hold out about `share` of the units.

    Args:
        rows: each row's key, or what works out all of them. This is used only if there are no `people`.
        people: each row's person, all of whose rows then fall on one side.
        few_distinct: for earlier_splits.py alone.
    """
    together = earlier_splits.copies_together(request, few_distinct) or _COPIES_TOGETHER
    if people is not None:
        ids = RowIds.of(people)
        test = ids.cells.rows(
            held_out((each.encode(errors="backslashreplace") for each in ids.distinct()), share)
        )
    elif callable(rows):
        test = held_out(_numbered_arrays(rows(), together), share)
    else:
        test = held_out(_numbered_copies(rows, together), share)
    findings: list[Finding] = []
    if share and not test.any():
        findings.append(NoRowHeldOut(share))
    return RowNumbers(np.flatnonzero(~test), np.flatnonzero(test), findings)


def _numbered_copies(rows: Iterable[RowKey], together: int) -> Iterator[bytes]:
    """A key for each row, which the first `together` copies of a row share.

    One more copy of a row adds one key, and changes no other. Since copies are alike in all that the run
    reads, it does not matter which of them gets which number.
    """
    copies: Counter[bytes] = Counter()
    for key, content in rows:
        copies[content] += 1
        number = 1 if copies[content] <= together else copies[content]
        yield key + number.to_bytes(8, "little")


def _numbered_arrays(rows: KeyArrays, together: int) -> Iterator[bytes]:
    """The keys of `_numbered_copies`, worked out for many rows at once."""
    numbers = _copy_numbers(rows.copies, together)
    for start in range(0, len(numbers), _KEYS_AT_ONCE):
        block = slice(start, start + _KEYS_AT_ONCE)
        numbered = np.empty((len(numbers[block]), 2), "<u8")
        numbered[:, 0] = rows.keys[block]
        numbered[:, 1] = numbers[block]
        yield from numbered.view("V16").ravel().tolist()


def _copy_numbers(copies: np.ndarray, together: int) -> np.ndarray:
    """[rows]: which copy each row is, from 1, with 1 for all of the first `together`."""
    numbers = np.ones(len(copies), np.int32)
    in_order = np.sort(copies)
    if (in_order[together:] == in_order[:-together]).any():  # Some row has more copies than stay together.
        ranks = np.arange(1, len(in_order) + 1, dtype=np.int32)
        ranks -= np.searchsorted(in_order, in_order)
        ranks[ranks <= together] = 1
        numbers[np.argsort(copies, kind="stable")] = ranks
    return numbers
