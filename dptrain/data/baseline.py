"""The baseline hazard that a survival run saves. Intervals of time include their upper end."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dptrain.privacy.transfer import send

BASELINE = "baseline"  # the key of a Baseline's fields in a run's calibration


@dataclass(frozen=True)
class Baseline:
    """A hazard that is constant within each interval. That of the last interval goes on past its end."""

    edges: list[float]  # [intervals + 1], from 0 to about the longest follow-up
    hazards: list[float]  # [intervals]: the cumulative hazard that each interval adds

    def cumulative(self, times: Tensor) -> Tensor:
        """The cumulative hazard [...] at the times [...]."""
        edges = _beside(times, self.edges)
        # The share of each interval that has passed. Only that of the last one may exceed 1.
        passed = ((times[..., None] - edges[:-1]) / (edges[1:] - edges[:-1])).clamp(min=0)
        passed = torch.cat([passed[..., :-1].clamp(max=1), passed[..., -1:]], -1)
        return (passed * _beside(times, self.hazards)).sum(-1)

    def log_rate(self, times: Tensor) -> Tensor:
        """The log of the hazard [...] at the times [...], with the last edge as the unit of time."""
        log_rates = np.log(np.array(self.hazards) / np.diff(self.edges) * self.edges[-1])
        # The first interval's rate, plus the change at each edge that has been passed.
        passed_edges = times[..., None] > _beside(times, self.edges[1:-1])
        changes = _beside(times, np.diff(log_rates).tolist())
        return float(log_rates[0]) + (passed_edges * changes).sum(-1)


def _beside(times: Tensor, values: list[float]) -> Tensor:
    """The values, in the type and on the device of `times`. `new_tensor` would make a step wait for a GPU."""
    return send(torch.as_tensor(values, dtype=times.dtype, device="cpu"), times.device)
