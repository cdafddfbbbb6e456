"""Which units of a user's own data are held out as test rows."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import scipy

from dptrain.config.schema import DatasetConfig
from dptrain.data import earlier_splits
from dptrain.data.caveats import Caveat
from dptrain.data.source import Request
from dptrain.errors import DptrainError

DEFAULT_TEST_SHARE = 0.2
# The first copies of a row fall on one side, so that a record that was saved twice does not test itself.
# Further ones each draw their own side, so that data of few distinct rows is still divided as was asked.
_COPIES_TOGETHER = 4
# What a row's side is drawn from, and what its copies have in common: often the same bytes.
RowKey = tuple[bytes, bytes]


def held_out(keys: Iterable[bytes], share: float) -> np.ndarray:
    """bool [rows]: True for the test rows, each of which is held out with probability `share`.

    A row's key is its person's id if there is one, else its own content or name, and a hash of the key
    decides. A draw by position would let one inserted row move every later row across the split, and a secret
    draw could not be repeated by a resumed run.
    """
    digests = b"".join(hashlib.blake2b(key, digest_size=8, person=b"dptrain split").digest() for key in keys)
    test = np.frombuffer(digests, dtype="<u8") / 2.0**64 < share
    if test.all():
        raise DptrainError(f"dataset.test_share={share:g} leaves no training rows: lower it, or add data")
    return test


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


def split_rows(
    request: Request,
    share: float,
    rows: Iterable[RowKey],
    people: Sequence[str] | None,
    findings: list[str],
    few_distinct: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The training and the test row numbers. `rows` is read only if there are no `people`.

    `few_distinct` is for earlier_splits.py alone.
    """
    together = earlier_splits.copies_together(request, few_distinct) or _COPIES_TOGETHER
    if people is None:
        keys = _numbered_copies(rows, together)
    else:
        keys = (person.encode(errors="backslashreplace") for person in people)
    test = held_out(keys, share)
    if share and not test.any():
        findings.append(f"dataset.test_share={share:g} held out no row, so there are no test metrics")
    return np.flatnonzero(~test), np.flatnonzero(test)


def _numbered_copies(rows: Iterable[RowKey], together: int) -> Iterator[bytes]:
    """One more copy of a row adds one key, and changes no other. Copies are alike, so order is no matter."""
    copies: Counter[bytes] = Counter()
    for coin, content in rows:
        copies[content] += 1
        number = 1 if copies[content] <= together else copies[content]
        yield coin + number.to_bytes(8, "little")


def note_shared_rows(train: Iterable[bytes], test: Iterable[bytes], findings: list[str]) -> None:
    """Add a caveat if a separate test set has records of the training set, judging by the rows' contents.

    Different people can have equal rows. So only more matches than each side has within itself count.
    """
    train, test = list(train), list(test)
    ours, theirs = Counter(train), Counter(test)
    copied = _same_counts(ours, theirs) or _same_start(train, test)
    excess = 1.0 if copied else max(_excess(ours, theirs), _excess(theirs, ours))
    if excess > 0.5:
        reason = "the test set is the training data, or much of it is, and test metrics have no noise"
        findings.append(Caveat(reason, voids=True))
    elif excess:
        findings.append(
            Caveat(
                "more test rows equal a training row than chance explains, so the test metrics are too good. "
                "Exact ones also give away a record that is on both sides",
                f"{sum(count for row, count in theirs.items() if row in ours):,} matches",
            )
        )


def _same_counts(ours: Counter[bytes], theirs: Counter[bytes]) -> bool:
    """Whether each row occurs about as often on both sides, far more closely than in two samples."""
    rows = ours.keys() | theirs.keys()
    chi_square = sum((ours[row] - theirs[row]) ** 2 / (ours[row] + theirs[row]) for row in rows)
    return not chi_square or (
        chi_square < len(rows) / 10 and scipy.special.chdtr(len(rows) - 1, chi_square) < 1e-9
    )


def _same_start(train: list[bytes], test: list[bytes]) -> bool:
    """Whether one side is the start of the other, with too many distinct rows for that to be chance."""
    length = min(len(train), len(test))
    return train[:length] == test[:length] and len(set(train[:length])) >= 30


def _excess(known: Counter[bytes], others: Counter[bytes]) -> float:
    """The share of `others` that were copied from `known`, or 0 if chance explains the matches."""
    # A new row matches about as often as one of the known rows matches the rest (Good and Turing).
    chance = (sum(count for count in known.values() if count > 1) + 1) / (known.total() + 2)
    matches = sum(count for row, count in others.items() if row in known)
    # The chance is an estimate too, so this is the tail of a wider law than the binomial: that of fewer rows.
    scale = known.total() / (known.total() + 2 * others.total())
    if (
        not matches
        or scipy.special.betainc(matches * scale, (others.total() - matches) * scale + 1, chance) > 1e-3
    ):
        return 0.0
    return (matches / others.total() - chance) / (1 - chance)


def note_not_finite(source: object, findings: list[str], *values: np.ndarray) -> None:
    """Add a note about `source` if any of the arrays holds NaN or an infinity."""
    if any(each.dtype.kind == "f" and not np.isfinite(each).all() for each in values):
        findings.append(f"{source} has NaN or infinite numbers; a unit that has any adds nothing to training")
