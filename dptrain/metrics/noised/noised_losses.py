"""Noised mean losses: that of any objective, that of a user's own loss, and a language model's."""

import math
from collections.abc import Callable

import numpy as np

from dptrain.metrics.estimates import Estimate, Estimates, first_share, is_drowned, of_size, ratio
from dptrain.metrics.noised.noised_sums import noised_cap, two_sided_sums, unit_count
from dptrain.privacy.tally import Noised, Tally


def mean_loss(losses: np.ndarray, tally: Tally, units: Noised, cap: float | None = None) -> Estimate:
    """The mean of the losses [rows], each cut down to `cap`, or to one that is chosen with noise.

    A row adds its loss as a part of the cap, which is from -1 to 1. A NaN counts as the cap.
    """
    if cap is None:
        cap = noised_cap(np.abs(losses), tally.part(0.3))
        tally = tally.part(0.7)
    total = tally.sums(np.nan_to_num(losses / cap, nan=1.0).clip(-1, 1)[:, None])
    return of_size(lambda sums, count: cap * ratio(sums[:, 0], count), total, units, cap=cap)


def loss_estimates(losses: np.ndarray, tally: Tally) -> Estimates:
    """The mean of the losses [rows] alone, for an objective that has no other noised metric."""
    units = unit_count(tally.part(0.2))
    return {"loss": mean_loss(losses, tally.part(0.8), units)}


def own_loss_estimates(
    losses: np.ndarray, other_metrics: Callable[[Tally], Estimates], tally: Tally
) -> Estimates:
    """What `other_metrics` releases, with the mean of a user's losses [rows] in place of its own loss."""
    own = loss_estimates(losses, tally.part(0.25))
    return other_metrics(tally.part(0.75)) | own


def language_estimates(losses: np.ndarray, untrained_losses: np.ndarray, tally: Tally) -> Estimates:
    """The loss and the perplexities, from each row's mean loss a token [rows] now and before training."""
    units = unit_count(tally.part(0.2))
    cap = noised_cap(np.fmax(losses, untrained_losses), tally.part(0.2))
    now = mean_loss(losses, tally.part(0.4), units, cap)
    before = mean_loss(untrained_losses, tally.part(0.2), units, cap)
    return {"loss": now, "perplexity": _perplexity(now), "untrained_perplexity": _perplexity(before)}


def language_look(losses: np.ndarray, vocabulary: int, tally: Tally) -> Estimates:
    """The loss and its perplexity, from one release. No row counts as worse than a blind guess."""
    cap = math.log(vocabulary)
    sums = two_sided_sums(losses / cap, tally)
    loss = of_size(lambda draws: cap * first_share(draws).clip(0, 1), sums, cap=cap)
    return {"loss": loss, "perplexity": _perplexity(loss)}


def _perplexity(loss: Estimate) -> Estimate:
    """The estimate of exp(loss), whose interval is the longer side of the true one."""
    with np.errstate(over="ignore", invalid="ignore"):
        value = float(np.exp(max(loss.value, 0.0)))
        interval = float(value * np.expm1(loss.interval))
    return Estimate(value, interval, loss.drowned or is_drowned(interval, value), higher_is_better=False)
