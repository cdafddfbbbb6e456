"""The baseline hazard that a survival run saves. Intervals of time include their upper end."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dptrain.privacy.transfer import send

BASELINE = "baseline"  # the key of a Baseline's fields in a run's calibration
NO_HAZARD = 1e-9  # of an interval in which nothing happens; its logarithm must be finite
_LARGEST_LOG_RATIO = 40.0  # keeps a product of hazards finite in float32


@dataclass(frozen=True)
class Baseline:
    """A hazard that is constant within each interval. That of the last interval goes on past its end."""

    edges: list[float]  # [intervals + 1], from 0 to about the longest follow-up
    hazards: list[float]  # [intervals]: the cumulative hazard that each interval adds
    competing: list[float] | None = None  # the same for a competing event, if the run has one
    delayed: bool = False  # whether follow-up may begin after time 0
    origin: float = 0.0  # the edge before which hardly anybody was followed, and so no risk is counted

    @property
    def causes(self) -> list["Baseline"]:
        """The baseline of the event alone, and then that of the competing event."""
        if self.competing is None:
            return [self]
        return [replace(self, hazards=hazards, competing=None) for hazards in (self.hazards, self.competing)]

    def with_hazards(self, hazards: np.ndarray) -> "Baseline":
        """The same intervals with the hazards [causes, intervals]. Those before the origin have none."""
        hazards = np.where(np.array(self.edges[1:]) > self.origin, hazards, 0.0).clip(min=NO_HAZARD)
        competing = hazards[1].tolist() if len(hazards) > 1 else None
        return replace(self, hazards=hazards[0].tolist(), competing=competing)

    def cut_at(self, edges: list[float]) -> "Baseline":
        """The same hazards over other intervals."""
        hazards = [np.diff(cause.clock(np.array(edges))) for cause in self.causes]
        return replace(self, edges=edges).with_hazards(np.array(hazards))

    def clock(self, times: np.ndarray) -> np.ndarray:
        """`cumulative`, for an array."""
        past_end = (times - self.edges[-1]).clip(min=0) / (self.edges[-1] - self.edges[-2])
        return np.interp(times, self.edges, np.cumsum([0.0, *self.hazards])) + past_end * self.hazards[-1]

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
