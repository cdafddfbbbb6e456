"""Noised life tables, and the baseline hazard that a run saves. Intervals of time include their upper end."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dptrain.privacy.tally import Noised, Tally, one_hot
from dptrain.privacy.transfer import send

BASELINE = "baseline"  # the key of a Baseline's fields in an encoding's details, and in its calibration


@dataclass(frozen=True)
class Baseline:
    """A hazard that is constant within each interval. That of the last interval goes on past its end."""

    edges: list[float]  # [intervals + 1], from 0 to about the longest follow-up
    hazards: list[float]  # [intervals]: the cumulative hazard that each interval adds

    def cumulative(self, times: Tensor) -> Tensor:
        """The cumulative hazard [...] at the times [...]."""
        edges = _like(times, self.edges)
        passed = ((times[..., None] - edges[:-1]) / (edges[1:] - edges[:-1])).clamp(min=0)
        passed = torch.cat([passed[..., :-1].clamp(max=1), passed[..., -1:]], -1)
        return (passed * _like(times, self.hazards)).sum(-1)

    def log_rate(self, times: Tensor) -> Tensor:
        """The log of the hazard [...] at the times [...], with the last edge as the unit of time."""
        logs = np.log(np.array(self.hazards) / np.diff(self.edges) * self.edges[-1])
        reached = times[..., None] > _like(times, self.edges[1:-1])
        return float(logs[0]) + (reached * _like(times, np.diff(logs).tolist())).sum(-1)


def _like(times: Tensor, values: list[float]) -> Tensor:
    """As `times.new_tensor`, which in a step would make the host wait for a GPU."""
    return send(torch.as_tensor(values, dtype=times.dtype, device="cpu"), times.device)


class LifeTable(NamedTuple):
    """Numbers of units [..., groups, intervals]."""

    events: np.ndarray
    at_risk: np.ndarray  # at the interval's start; one who is censored within it counts in proportion

    @staticmethod
    def of(counts: np.ndarray) -> "LifeTable":
        """From the counts [..., groups, 2, intervals] of `noised_counts`."""
        at_risk = np.flip(np.flip(counts.sum(-2), -1).cumsum(-1), -1)
        return LifeTable(counts[..., 0, :], at_risk)


def noised_counts(
    targets: np.ndarray, edges: np.ndarray, tally: Tally, groups: np.ndarray | int = 0, width: int = 1
) -> Noised:
    """The counts [width, 2, intervals] of the events in each interval, and of the exits at its end.

    `targets` are each row's event and time [rows, 2], and `groups` its group's number, below `width`. An exit
    without the event is shared between the two edges around it, and follow-up is cut at the last edge. A row
    adds at most 1 to the counts in all.
    """
    events, times = targets.T
    intervals = len(edges) - 1
    interval = np.searchsorted(edges[1:-1], times)
    passed = ((times - edges[interval]) / np.diff(edges)[interval]).clip(0, 1)
    happened, first = (events > 0) & (times <= edges[-1]), 2 * intervals * groups + interval
    places = np.stack([first, first + intervals, first + intervals - 1], axis=1)
    shares = np.stack([happened, ~happened * passed, ~happened * (1 - passed) * (interval > 0)], axis=1)
    counts, deviation = tally.sums(one_hot(places, width * 2 * intervals, shares))
    return Noised(counts.reshape(width, 2, intervals), deviation)


def noised_baseline(targets: np.ndarray, edges: np.ndarray, tally: Tally) -> Baseline:
    """The hazard of all the rows together. An interval with few events leans on the mean rate."""
    counts, deviation = noised_counts(targets, edges, tally)
    (events,), (at_risk,) = LifeTable.of(counts)
    noise, widths = max(deviation, 1.0), np.diff(edges)
    at_risk = at_risk.clip(min=2 * noise)
    expected = max(events.sum(), noise) * at_risk * widths / (at_risk * widths).sum()
    # The weights of a noised count, and of a guess that is off by about as much as either is large.
    doubt = np.maximum(expected, events - noise) ** 2
    events = (expected + (events - expected) * doubt / (doubt + noise**2)).clip(min=expected / 20)
    return Baseline(edges.tolist(), (-np.log1p(-(events / at_risk).clip(max=0.95))).tolist())
