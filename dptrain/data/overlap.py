"""The owner's check of whether a separate test set has records of the training set."""

from collections import Counter
from collections.abc import Iterable

import scipy

from dptrain.findings import Caveat
from dptrain.findings.about_rows import SharedRows, TestsOnTrainingData


def shared_rows(train: Iterable[bytes], test: Iterable[bytes]) -> list[Caveat]:
    """A caveat if the two sides share records, judging by each row's contents.

    Different people can have equal rows. So only more matches than each side has within itself count.
    """
    train = list(train)
    test = list(test)
    train_counts = Counter(train)
    test_counts = Counter(test)
    if _same_counts(train_counts, test_counts) or _same_start(train, test):
        return [TestsOnTrainingData()]
    copied = max(_share_copied(train_counts, test_counts), _share_copied(test_counts, train_counts))
    if copied > 0.5:
        return [TestsOnTrainingData()]
    if copied:
        return [SharedRows(_matches(train_counts, test_counts))]
    return []


def _same_counts(train: Counter[bytes], test: Counter[bytes]) -> bool:
    """Whether each row occurs about as often on both sides, far more closely than in two samples."""
    rows = train.keys() | test.keys()
    chi_square = sum((train[row] - test[row]) ** 2 / (train[row] + test[row]) for row in rows)
    if chi_square == 0:
        return True
    return chi_square < len(rows) / 10 and scipy.special.chdtr(len(rows) - 1, chi_square) < 1e-9


def _same_start(train: list[bytes], test: list[bytes]) -> bool:
    """Whether one side is the start of the other, with too many distinct rows for that to be chance."""
    length = min(len(train), len(test))
    return train[:length] == test[:length] and len(set(train[:length])) >= 30


def _matches(known: Counter[bytes], others: Counter[bytes]) -> int:
    return sum(count for row, count in others.items() if row in known)


def _share_copied(known: Counter[bytes], others: Counter[bytes]) -> float:
    """The share of `others` that were copied from `known`, or 0 if chance explains the matches."""
    matches = _matches(known, others)
    if not matches:
        return 0.0
    # A new row matches about as often as one of the known rows matches the rest (Good and Turing).
    chance = (sum(count for count in known.values() if count > 1) + 1) / (known.total() + 2)
    # The chance is an estimate too, which widens the binomial law. So that of fewer rows is used.
    scale = known.total() / (known.total() + 2 * others.total())
    p_value = scipy.special.betainc(matches * scale, (others.total() - matches) * scale + 1, chance)
    if p_value > 1e-3:
        return 0.0
    return (matches / others.total() - chance) / (1 - chance)
