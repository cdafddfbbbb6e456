"""The owner's check of whether a separate test set has records of the training set."""

from collections.abc import Iterable

import numpy as np
import scipy

from dptrain.findings import Caveat
from dptrain.findings.about_rows import SharedRows, TestsOnTrainingData

Contents = Iterable[bytes] | np.ndarray  # of each row; or a number that stands for them


def shared_rows(train: Contents, test: Contents) -> list[Caveat]:
    """A caveat if the two sides share records, judging by each row's contents.

    Different people can have equal rows. So only more matches than each side has within itself count.
    """
    train_rows, test_rows, distinct = _numbered(train, test)
    train_counts = np.bincount(train_rows, minlength=distinct)
    test_counts = np.bincount(test_rows, minlength=distinct)
    if _same_counts(train_counts, test_counts) or _same_start(train_rows, test_rows):
        return [TestsOnTrainingData()]
    copied = max(_share_copied(train_counts, test_counts), _share_copied(test_counts, train_counts))
    if copied > 0.5:
        return [TestsOnTrainingData()]
    if copied:
        return [SharedRows(_matches(train_counts, test_counts))]
    return []


def _numbered(train: Contents, test: Contents) -> tuple[np.ndarray, np.ndarray, int]:
    """For each side, a number for each row that only equal rows share; and how many numbers there are."""
    if isinstance(train, np.ndarray) and isinstance(test, np.ndarray):
        distinct, rows = np.unique(np.concatenate([train, test]), return_inverse=True)
        return rows[: len(train)], rows[len(train) :], len(distinct)
    numbers: dict[bytes, int] = {}
    train_rows = np.array([numbers.setdefault(row, len(numbers)) for row in train], np.int64)
    test_rows = np.array([numbers.setdefault(row, len(numbers)) for row in test], np.int64)
    return train_rows, test_rows, len(numbers)


def _same_counts(train: np.ndarray, test: np.ndarray) -> bool:
    """Whether each row occurs about as often on both sides, far more closely than in two samples."""
    chi_square = ((train - test) ** 2 / (train + test)).sum()
    if chi_square == 0:
        return True
    return chi_square < len(train) / 10 and scipy.special.chdtr(len(train) - 1, chi_square) < 1e-9


def _same_start(train: np.ndarray, test: np.ndarray) -> bool:
    """Whether one side is the start of the other, with too many distinct rows for that to be chance."""
    length = min(len(train), len(test))
    return np.array_equal(train[:length], test[:length]) and len(np.unique(train[:length])) >= 30


def _matches(known: np.ndarray, others: np.ndarray) -> int:
    return int(others[known > 0].sum())


def _share_copied(known: np.ndarray, others: np.ndarray) -> float:
    """The share of `others` that were copied from `known`, or 0 if chance explains the matches.

    Both count how often each distinct row occurs.
    """
    matches = _matches(known, others)
    if not matches:
        return 0.0
    # A new row matches about as often as one of the known rows matches the rest (Good and Turing).
    chance = (known[known > 1].sum() + 1) / (known.sum() + 2)
    # The chance is an estimate too, which widens the binomial law. So that of fewer rows is used.
    scale = known.sum() / (known.sum() + 2 * others.sum())
    p_value = scipy.special.betainc(matches * scale, (others.sum() - matches) * scale + 1, chance)
    if p_value > 1e-3:
        return 0.0
    return (matches / others.sum() - chance) / (1 - chance)
