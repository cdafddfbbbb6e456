"""Which columns of whole numbers also act as categories, as diagnosis codes and wards do.

A ward from 1 to 12 looks just like a count, so the values alone cannot tell. The labels can: in a column of
codes, each value has an outcome of its own, which no trend along the numbers explains. So the rows'
residuals are summed by their value, and a column is one of codes if those sums are too large for chance.

Privacy: there are up to four releases through the Tally, which bounds each unit's part. They are the mean
outcome, a first look at every column, the trend of those that look best, and a closer look at these. A row's
votes come from its own cells and label, from the columns' names, and from earlier noised answers.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dptrain.data.estimates.row_blocks import TrainingValues, row_blocks
from dptrain.privacy.tally import Tally, one_hot
from dptrain.tables import features
from dptrain.tables.descriptions import Description
from dptrain.tables.number_names import suggests_codes

# The shares of the budget. A single column needs no first look, and its closer one gets that share too.
_MEAN_SHARE = 0.1
_FIRST_SHARE = 0.3
_TREND_SHARE = 0.1
_CLOSER_SHARE = 0.5
_SLOTS = 23  # that a column's values are summed in, by their remainders
_MOST_OUTCOMES = 6
_MOST_FINALISTS = 6
# Evidence is measured in standard deviations of what chance would give.
_WORTH_A_CLOSER_LOOK = 2.5
_CONVINCING = 4.0
_FROM_A_NAME = 2.0  # what a name such as `ward` adds
# The least sum of squares, as a share of the squared size. A weaker effect would not repay its inputs' noise.
_LEAST_EFFECT = 0.001
_TREND_LIMIT = 1.5  # a scaled value is clipped to this for the trend
_TREND_VARIANCE = 0.78  # of a standard normal value that is clipped so
_LEAST_SCALE = 0.7  # a column that varies less has about two values, which a trend describes in full


class LabelAnswers(NamedTuple):
    """What happened in each row, as a few yes-or-no answers."""

    answers: np.ndarray  # bool [rows, answers]
    exclusive: bool  # whether each row has exactly one yes, as with classes

    @staticmethod
    def of(targets: np.ndarray, classes: int) -> "LabelAnswers":
        """From class numbers [rows], or from labels, events or centred quantities [rows, targets]."""
        if targets.ndim > 1:
            return LabelAnswers(targets[:, :_MOST_OUTCOMES] > 0, exclusive=False)
        if classes <= 2:
            return LabelAnswers(targets[:, None] > 0, exclusive=False)
        groups = min(classes, _MOST_OUTCOMES)
        return LabelAnswers(targets[:, None] % groups == np.arange(groups), exclusive=True)


class Candidate(NamedTuple):
    """A column of numbers, with its noised description and its private values."""

    description: Description
    values: TrainingValues


class _Residuals(NamedTuple):
    """The answers less their noised means, scaled so that no row's norm can pass 1."""

    answers: np.ndarray  # bool [rows, answers]
    means: np.ndarray
    largest: float

    def blocks(self, columns: int = 1) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block of rows with its residuals [rows, answers], for work on that many columns at once."""
        for block in row_blocks(len(self.answers), columns * len(self.means)):
            yield block, (self.answers[block] - self.means) / self.largest


def code_columns(
    candidates: dict[int, Candidate],
    outcomes: LabelAnswers,
    size: int,
    tally: Tally,
    least_effect: float = _LEAST_EFFECT,
) -> list[int]:
    """Those of the candidates that act as categories. `size` is the public or noised number of units."""
    varied = {
        at: column
        for at, column in candidates.items()
        if column.description.get("scale", math.inf) > _LEAST_SCALE or _head_start(column)
    }
    if not varied:
        return []
    residuals = _residuals(outcomes, tally.part(_MEAN_SHARE))
    closer_share = _CLOSER_SHARE
    if len(varied) == 1:
        finalists = varied
        closer_share += _FIRST_SHARE
    else:
        finalists = _first_look(varied, residuals, size, tally.part(_FIRST_SHARE))

    found = []
    for at, column in finalists.items():
        slopes = _trend(column, residuals, size, tally.part(_TREND_SHARE).part(1 / len(finalists)))
        votes = _unexplained(column, residuals, slopes)
        sums, deviation = tally.part(closer_share / len(finalists)).streamed_sums(votes)
        squares, evidence = _excess(sums, deviation, size)
        if evidence + _head_start(column) > _CONVINCING and squares > least_effect * size**2:
            found.append(at)
    return found


def _head_start(column: Candidate) -> float:
    return _FROM_A_NAME if suggests_codes(column.description["name"]) else 0.0


def _residuals(outcomes: LabelAnswers, tally: Tally) -> _Residuals:
    answers = outcomes.answers
    if outcomes.exclusive:
        counts = tally.sums(answers).values.clip(min=1)
        means = counts / counts.sum()
        largest = np.linalg.norm(np.eye(len(means)) - means, axis=1).max()
    else:
        yes, no = tally.sums(np.hstack([answers, ~answers])).values.clip(min=1).reshape(2, -1)
        means = yes / (yes + no)
        largest = np.linalg.norm(np.maximum(means, 1 - means))
    return _Residuals(answers, means, largest)


def _first_look(
    candidates: dict[int, Candidate], residuals: _Residuals, size: int, tally: Tally
) -> dict[int, Candidate]:
    """The column with the most evidence, and a few more if theirs is strong."""
    sums, deviation = tally.streamed_sums(_shared_votes(list(candidates.values()), residuals))
    evidence = {}
    for at, own_sums in zip(candidates, sums.reshape(len(candidates), -1), strict=True):
        evidence[at] = _excess(own_sums, deviation, size).evidence + _head_start(candidates[at])
    best, *others = sorted(evidence, key=lambda at: -evidence[at])[:_MOST_FINALISTS]
    chosen = [best, *(at for at in others if evidence[at] > _WORTH_A_CLOSER_LOOK)]
    return {at: candidates[at] for at in chosen}


def _shared_votes(columns: list[Candidate], residuals: _Residuals) -> Iterator[sparse.csr_matrix]:
    """Each row's residual, divided among its cells that could be codes, for some rows at a time.

    Fractions, 0 and 1 take no part, so measurements and flags cost the other columns nothing.
    """
    by_name = np.array([2.0 if _head_start(column) else 1.0 for column in columns])
    answers = len(residuals.means)
    for block, of_block in residuals.blocks(len(columns)):
        values = np.array([column.values.of(block) for column in columns]).T
        rows, places = np.nonzero(_is_whole(values) & (np.abs(values) > 1))
        weights = by_name[places] / np.sqrt(np.bincount(rows, by_name[places] ** 2))[rows]
        votes = of_block[rows] * weights[:, None]
        slots = _SLOTS * places + features.remainders(values[rows, places], _SLOTS)
        coordinates = answers * slots[:, None] + np.arange(answers)
        row_starts = answers * np.append(0, np.bincount(rows, minlength=len(values)).cumsum())
        shape = (len(values), len(columns) * _SLOTS * answers)
        yield sparse.csr_matrix((votes.ravel(), coordinates.ravel(), row_starts), shape)


def _trend(column: Candidate, residuals: _Residuals, size: int, tally: Tally) -> np.ndarray:
    """[answers]: the noised slopes of the residuals' straight line along the column."""
    sums, _ = tally.streamed_sums(
        of_block * _along(column, column.values.of(block)) / _TREND_LIMIT
        for block, of_block in residuals.blocks()
    )
    return sums * _TREND_LIMIT / (size * _TREND_VARIANCE)


def _unexplained(column: Candidate, residuals: _Residuals, slopes: np.ndarray) -> Iterator[sparse.csr_matrix]:
    """The residuals less that line, again with norms up to 1, in the slots of their whole values."""
    for block, of_block in residuals.blocks():
        values = column.values.of(block)
        rest = (of_block - _along(column, values) * slopes) / (1 + _TREND_LIMIT * np.linalg.norm(slopes))
        yield _by_value(values, rest * _is_whole(values)[:, None])


def _along(column: Candidate, values: np.ndarray) -> np.ndarray:
    """[rows, 1]: the values as the trend has them."""
    return features.scaled_values(column.description, values).clip(-_TREND_LIMIT, _TREND_LIMIT)[:, None]


def _is_whole(values: np.ndarray) -> np.ndarray:
    return values == np.floor(values)


def _by_value(values: np.ndarray, votes: np.ndarray) -> sparse.csr_matrix:
    """[rows, _SLOTS x answers]: each row's `votes` [rows, answers], in the slot of its value."""
    answers = votes.shape[1]
    places = answers * features.remainders(values, _SLOTS)[:, None] + np.arange(answers)
    return one_hot(places, _SLOTS * answers, votes)


class _Excess(NamedTuple):
    squares: float  # the sum of squares, less what the noise and the choice of rows would give alone
    evidence: float


def _excess(sums: np.ndarray, deviation: float, size: int) -> _Excess:
    """How far a column's noised sums stand out. By chance, each unit adds at most 1 to their squares."""
    squares = float(np.square(sums).sum()) - sums.size * deviation**2 - size
    return _Excess(squares, squares / (math.sqrt(2 * sums.size) * deviation**2 + size))
