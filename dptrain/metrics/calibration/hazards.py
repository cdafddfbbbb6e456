"""Fitting a survival run's calibration: a rising curve on each score, and the baseline hazard once more.

The rows go into noised life tables, and the fit is post-processing of those. Priors keep the noise from
taking it far.
"""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import scipy
import torch

from dptrain.data.baseline import BASELINE, Baseline
from dptrain.data.estimates.life_table import LifeTable
from dptrain.data.outcomes import CAUSES, Outcomes
from dptrain.metrics.calibration.curves import Calibration, along_curves
from dptrain.metrics.calibration.hazard_levels import levelled
from dptrain.metrics.noised.noised_sums import unit_count
from dptrain.metrics.noised.noised_survival import ScoreGroups, score_groups
from dptrain.privacy.tally import Tally

_FOR_CURVES = 0.5  # of the budget. The count of the units takes 0.03, and the levels get the rest.
_CAUSE_PORTIONS = np.array([2.0, 1.0])
_KNOTS = np.array([-2.0, -0.7, 0.7, 2.0])  # in spreads of the score; the curve goes on straight past them
_WITHIN = (np.arange(8) + 0.5) / 8  # the quantiles of a group that stand for its rows
_LOG_HAZARDS = np.linspace(-20, 20, 161)  # among which a cumulative hazard is looked up
_NOT_NORMAL = 0.01  # by about this share of the units, a group's size is off that under normal scores
# The priors' standard deviations, all on a log scale.
_SLOPE = 0.8  # of the curve's slope, about that of the raw score
_BEND = 0.3  # of each piece's slope, about the curve's
_OFF_CENTRE = 0.25  # of the scores' spread about the noised one; and of their centre, in spreads
_LEVEL = 0.2  # of the hazard's level, about that of the life table from before training
_DRIFT = 0.2  # of its change between periods


class _Model(NamedTuple):
    """What follows from one choice of the unknowns."""

    slopes: np.ndarray  # of the curve [pieces]
    hazards: np.ndarray  # of the baseline [intervals]
    chances: np.ndarray  # of an event [groups, periods]


def fit_hazards(scores: np.ndarray, targets: np.ndarray, baseline: Baseline, tally: Tally) -> Calibration:
    """The curves, as curves.py applies them, with the new baseline under BASELINE.

    They are fitted to the log hazard ratios [rows, causes], and the targets of data/outcomes.py. `baseline`
    is the hazard of all the rows together.
    """
    outcomes = Outcomes.of(targets)
    units = unit_count(tally.part(0.03))
    portions = _CAUSE_PORTIONS[: len(baseline.causes)]
    curves: Calibration = {"knots": [], "values": []}
    hazards = []
    for at, overall in enumerate(baseline.causes):
        for_curve = tally.part(_FOR_CURVES * portions[at] / portions.sum())
        groups = score_groups(scores[:, at], outcomes.of_cause(CAUSES[at]), baseline, for_curve, units)
        fit = _fitted_to(groups, overall)
        curves["knots"].append((groups.centre + groups.spread * _KNOTS).tolist())
        curves["values"].append(_curve(_KNOTS, fit.slopes).tolist())
        hazards.append(fit.hazards)

    log_ratios = along_curves(torch.from_numpy(scores), curves).numpy()
    fitted = baseline.with_hazards(np.array(hazards))
    for_levels = tally.part(0.97 - _FOR_CURVES)
    final = levelled(log_ratios, outcomes, fitted, for_levels, float(units.values))
    return curves | {BASELINE: asdict(final)}


def _fitted_to(groups: ScoreGroups, baseline: Baseline) -> _Model:
    events, at_risk, _ = LifeTable.of(groups.counts.values, groups.shape)
    pieces = len(_KNOTS) - 1
    periods = events.shape[1]
    noise = groups.counts.deviation
    priors = np.repeat([_SLOPE, _BEND, _LEVEL, _DRIFT], [1, pieces, 1, periods - 1])
    # The scores are taken to be normal, within a group and for the groups' shares.
    mean, deviation = _normal_scores(groups)
    levels = _levels(groups, mean, deviation).clip(1e-9, 1 - 1e-9)
    within = levels[:-1, None] + np.diff(levels)[:, None] * _WITHIN  # [groups, within]
    points = mean + deviation * scipy.special.ndtri(within)

    def model(standardised: np.ndarray) -> _Model:
        """The unknowns are given in standard deviations of their priors."""
        slope, bends, changes = np.split(standardised * priors, [1, 1 + pieces])
        slopes = groups.spread * np.exp(slope + bends)
        ratios = np.exp(_curve(points, slopes).clip(-15, 15))
        hazards = _hazards_at_ratio_one(baseline, ratios, np.diff(levels))
        hazards *= np.repeat(np.exp(changes.cumsum()), np.diff(groups.periods))
        by_period = np.add.reduceat(hazards, groups.periods[:-1])
        return _Model(slopes, hazards, chances=-np.expm1(-ratios[..., None] * by_period).mean(1))

    def misfit(standardised: np.ndarray, sampling: np.ndarray) -> np.ndarray:
        # A number at risk is a sum of noised counts, the events among them. Unless the variance follows the
        # chance that is being tried, that shared noise pulls the chances of small groups upwards.
        chances = model(standardised).chances
        other_counts = groups.shape.at_risk_variance(periods) - 1
        variances = sampling + noise**2 * ((1 - chances) ** 2 + other_counts * chances**2)
        return np.append((events - at_risk * chances) / np.sqrt(variances), standardised)

    fit = np.zeros(len(priors))
    for _ in range(3):  # a count's variance from sampling follows from the last fit
        chances = model(fit).chances
        sampling = 1 + at_risk.clip(min=0) * chances * (1 - chances)
        fit = scipy.optimize.least_squares(misfit, fit, bounds=(-8, 8), args=(sampling,)).x
    return model(fit)


def _normal_scores(groups: ScoreGroups) -> tuple[float, float]:
    """The mean and the standard deviation, in spreads from the centre, that suit the groups' sizes best."""
    leaving = groups.counts.values[:, : groups.shape.causes + 1]
    sizes = leaving.sum((1, 2))
    total = max(sizes.sum(), 1.0)
    error = np.sqrt(groups.counts.deviation**2 * leaving[0].size + (_NOT_NORMAL * total) ** 2)

    def misfit(unknowns: np.ndarray) -> np.ndarray:
        shares = np.diff(_levels(groups, unknowns[0], np.exp(unknowns[1])))
        return np.append((sizes - total * shares) / error, unknowns / _OFF_CENTRE)

    mean, log_deviation = scipy.optimize.least_squares(misfit, np.zeros(2)).x
    return float(mean), float(np.exp(log_deviation))


def _levels(groups: ScoreGroups, mean: float, deviation: float) -> np.ndarray:
    """[groups + 1]: the share of such normal scores below each edge."""
    return scipy.special.ndtr((np.array([-np.inf, *groups.edges[1:-1], np.inf]) - mean) / deviation)


def _curve(at: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The values [...] of the curve that is 0 at 0, and has these slopes between _KNOTS."""
    starts = np.array([-np.inf, *_KNOTS[1:-1]])
    ends = np.array([*_KNOTS[1:-1], np.inf])
    return (at[..., None].clip(starts, ends) - np.clip(0, starts, ends)) @ slopes


def _hazards_at_ratio_one(overall: Baseline, ratios: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The baseline's hazards [intervals] under which groups with these ratios have `overall` between them.

    Those at high risk leave first, so this is more than a division by the mean ratio.
    """
    risks = -np.expm1(-np.exp(_LOG_HAZARDS)[:, None, None] * ratios).mean(2) @ shares
    logs = np.log(-np.log1p(-risks.clip(max=1 - 1e-12)))
    cumulative = np.exp(np.interp(np.log(np.cumsum(overall.hazards)), logs, _LOG_HAZARDS))
    return np.diff(cumulative, prepend=0).clip(min=1e-12)
