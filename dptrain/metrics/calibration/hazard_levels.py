"""The last step of a survival run's calibration: as many events are expected in each interval as happened.

Privacy: a row's vector follows from its own score and follow-up, and from a baseline that is released
already. The Tally cuts it to a norm of 1, which few rows reach.
"""

from collections.abc import Iterator

import numpy as np

from dptrain.data.baseline import Baseline
from dptrain.data.outcomes import CAUSES, Outcomes, rounded
from dptrain.privacy.tally import Tally

_LONGEST = 1.15  # the norm past which a row's vector is cut
_EXPECTED = 0.5  # the weight of the expected events in it, where the surplus has 1
_ROWS_AT_ONCE = 20_000
_UNITS_FOR_A_ROUND = 400  # in deviations of the noise; with more, a second round corrects the first
# The prior's standard deviations for the surplus of events in an interval.
_OWN_ERROR = 0.12  # as a part of the expected events
_COMMON_ERROR = 0.1  # the same, shared by all intervals
_DELAYED_ERRORS = 2.0  # multiplies both, since late entries make the numbers at risk less certain
_EARLIER_NOISE = 0.4  # in deviations of the noise, for that in the table from which the baseline came


def levelled(
    log_ratios: np.ndarray, outcomes: Outcomes, baseline: Baseline, tally: Tally, units: float
) -> Baseline:
    """The baseline with each interval's hazard corrected.

    Args:
        log_ratios: the rows' calibrated outputs [rows, causes].
        baseline: the hazards at a ratio of 1, so far.
        units: the noised number of units.
    """
    rounds = 2 if units > _UNITS_FOR_A_ROUND * tally.deviation else 1
    doubt = _DELAYED_ERRORS if baseline.delayed else 1.0
    for _ in range(rounds):
        hazards = np.array([cause.hazards for cause in baseline.causes])
        sums, deviation = tally.part(1 / rounds).streamed_sums(_vectors(log_ratios, outcomes, baseline))
        surplus, expected = _LONGEST * sums.reshape(2, *hazards.shape)
        noise = max(_LONGEST * deviation, 0.5)
        factors = [_factors(*each, noise, doubt) for each in zip(surplus, expected / _EXPECTED, strict=True)]
        baseline = baseline.with_hazards(hazards * np.array(factors))
    return baseline


def _vectors(log_ratios: np.ndarray, outcomes: Outcomes, baseline: Baseline) -> Iterator[np.ndarray]:
    """Blocks [rows, 2 x causes x intervals]: each row's events less its expected ones, and those expected.

    An interval consists of some occasions for an event: its steps, or one if it is a sliver, or else very
    many. A row expects the chance of an event on one occasion, times the occasions on which it was at risk.
    """
    edges = rounded(baseline.edges)
    widths = np.diff(edges)
    occasions = np.where(baseline.slivers, 1.0, widths / (baseline.step or 1e-9 * edges[-1])).clip(min=1)
    hazards = np.array([cause.hazards for cause in baseline.causes])
    causes = np.array(CAUSES[: len(hazards)])
    ratios = np.exp(np.nan_to_num(log_ratios).clip(-30, 30))

    def passed(times: np.ndarray) -> np.ndarray:
        return ((times[:, None] - edges[:-1]) / widths).clip(0, 1)

    for first in range(0, max(len(ratios), 1), _ROWS_AT_ONCE):
        block = slice(first, first + _ROWS_AT_ONCE)
        times = outcomes.times[block].clip(min=rounded(baseline.instant))
        ends_in = ((times[:, None] > edges[:-1]) | (edges[:-1] == 0)) & (times[:, None] <= edges[1:])
        happened = (outcomes.events[block, None] == causes)[:, :, None] & ends_in[:, None]
        entries = outcomes.entries[block]
        if baseline.step:
            times = np.maximum(times - times % baseline.step, rounded(baseline.instant))
            entries = entries - entries % baseline.step
        at_risk = occasions * (passed(times) - passed(entries)).clip(min=0)
        own_hazards = ratios[block, :, None] * hazards
        of_any_cause = own_hazards.sum(1, keepdims=True)
        chances = -np.expm1(-of_any_cause / occasions) * own_hazards / of_any_cause
        expected = at_risk[:, None] * chances
        vectors = np.stack([happened - expected, _EXPECTED * expected], axis=1)
        yield vectors.reshape(len(times), 2 * hazards.size) / _LONGEST


def _factors(surplus: np.ndarray, expected: np.ndarray, noise: float, doubt: float) -> np.ndarray:
    """By how much the expected events [intervals] are most likely off, given their noised surplus."""
    expected = expected.clip(min=1.5 * noise)
    own = (doubt * _OWN_ERROR * expected) ** 2 + (_EARLIER_NOISE * noise) ** 2
    prior = np.diag(own) + (doubt * _COMMON_ERROR) ** 2 * np.outer(expected, expected)
    likeliest = prior @ np.linalg.solve(prior + noise**2 * np.eye(len(own)), surplus)
    return (1 + likeliest / expected).clip(0.1, 10)
