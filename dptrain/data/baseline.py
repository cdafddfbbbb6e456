"""The baseline hazard that a survival run saves. Intervals of time include their upper end."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dptrain.privacy.transfer import send

BASELINE = "baseline"  # the key of a Baseline's fields in a run's calibration
INSTANT = 1e-6  # the width of an interval for the events at time 0, as a part of the follow-up
SLIVER = 1e-5  # that of an interval for the events that are tied at another time, as a part of that time
_NO_HAZARD = 1e-9  # of an interval in which nothing happens; its logarithm must be finite
_LARGEST_LOG_RATIO = 40.0  # keeps a product of hazards finite in float32


@dataclass(frozen=True)
class Baseline:
    """A hazard that is constant within each interval. That of the last interval goes on past its end."""

    edges: list[float]  # [intervals + 1], from where the risk is counted to about the longest follow-up
    hazards: list[float]  # [intervals]: the cumulative hazard that each interval adds
    competing: list[float] | None = None  # the same for a competing event, if the run has one
    delayed: bool = False  # whether follow-up may begin after the first edge
    step: float = 0.0  # if it is not 0, events happen only at its multiples, such as whole years

    @property
    def causes(self) -> list["Baseline"]:
        """The baseline of the event alone, and then that of the competing event."""
        if self.competing is None:
            return [self]
        return [replace(self, hazards=hazards, competing=None) for hazards in (self.hazards, self.competing)]

    @property
    def instant(self) -> float:
        """The end of the interval that holds the events at time 0, or 0 if there is none."""
        return self.edges[1] if self.edges[1] <= INSTANT * self.edges[-1] else 0.0

    @property
    def slivers(self) -> np.ndarray:
        """bool [intervals]: those that hold events which are tied at one time."""
        ends = np.array(self.edges[1:])
        return (np.diff(self.edges) < 2 * SLIVER * ends) | (ends <= self.instant)

    def with_hazards(self, hazards: np.ndarray) -> "Baseline":
        """The same intervals with the hazards [causes, intervals]."""
        first, *others = hazards.clip(min=_NO_HAZARD).tolist()
        return replace(self, hazards=first, competing=others[0] if others else None)

    def last_change(self, time: float) -> float:
        """The earliest time that has the same risk as this one."""
        return max(self.step * math.floor(time / self.step) if self.step else time, self.instant)

    def cumulative(self, times: Tensor) -> Tensor:
        """The event's cumulative hazard [...] at the times [...]."""
        return self._passed_hazards(times).sum(-1)

    def log_rate(self, times: Tensor) -> Tensor:
        """The log of the hazard [...] at the times [...], with the last edge as the unit of time."""
        log_rates = np.log(np.array(self.hazards) / np.diff(self.edges) * self.edges[-1])
        # The first interval's rate, plus the change at each edge that has been passed.
        passed_edges = times[..., None] > _beside(times, self.edges[1:-1])
        changes = _beside(times, np.diff(log_rates).tolist())
        return float(log_rates[0]) + (passed_edges * changes).sum(-1)

    def risks(self, log_ratios: Tensor, times: Tensor) -> Tensor:
        """The chance of the event [rows, times] by the times, for log hazard ratios [rows, causes].

        With a competing event it is the cumulative incidence. That adds up, over the intervals, the chance of
        reaching one without either event, times that of having one in it, times the event's share of those.
        """
        if self.competing is None:
            return 1 - (-log_ratios.exp() * self.cumulative(times)).exp()
        ratios = log_ratios.clamp(max=_LARGEST_LOG_RATIO).exp()[:, :, None, None]
        passed = torch.stack([cause._passed_hazards(times) for cause in self.causes])  # [2, times, intervals]
        within = (ratios * passed).sum(1)
        before = (ratios * (passed.cumsum(-1) - passed).clamp(min=0)).sum(1)
        log_odds = _beside(times, np.log(np.divide(self.hazards, self.competing)).tolist())
        share = (log_ratios[:, :1] - log_ratios[:, 1:] + log_odds).sigmoid()
        return ((-before).exp() * (1 - (-within).exp()) * share[:, None]).sum(-1)

    def _passed_hazards(self, times: Tensor) -> Tensor:
        """[..., intervals]: what each interval has added by the times [...]."""
        edges = _beside(times, self.edges)
        # The share of each interval that has passed. Only that of the last one may exceed 1.
        passed = ((times[..., None] - edges[:-1]) / (edges[1:] - edges[:-1])).clamp(min=0)
        passed = torch.cat([passed[..., :-1].clamp(max=1), passed[..., -1:]], -1)
        return passed * _beside(times, self.hazards)


def _beside(times: Tensor, values: list[float]) -> Tensor:
    """The values, in the type and on the device of `times`. `new_tensor` would make a step wait for a GPU."""
    return send(torch.as_tensor(values, dtype=times.dtype, device="cpu"), times.device)
