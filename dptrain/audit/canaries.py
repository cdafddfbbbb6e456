"""The audit's stand-in for a model and its data, and the attacker who watches it train.

The model is a sum of square linear layers, and its loss is linear. Given an orthonormal basis u, canary
(i, j) has the gradient u_i u_j' in every layer, scaled to far above the clip bound. These directions are
orthogonal, so the attacker reads each canary's part of an update without seeing any other canary.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from dptrain.data.rows import INPUT, TARGET, Batch, Rows, Stored
from dptrain.gradients.checks.engine_choice import ENGINES
from dptrain.gradients.engine import UnitLoss
from dptrain.gradients.failures import Failures
from dptrain.gradients.precision import Precision
from dptrain.objectives.objective import Problem
from dptrain.privacy.noise import Correlated, Laplace, banded_coefficients
from dptrain.privacy.plan import Plan
from dptrain.privacy.sampling import ZERO_OUT, Cyclic

# A canary's gradient in each layer is this many clip bounds long. Much more would overflow in fp16.
_OVERSHOOT = 32.0
# The attacker assumes at least this much noise, relative to the bound, so that its scores stay finite.
_LEAST_NOISE = 1e-3


@dataclass(frozen=True)
class Design:
    """The shape of the canaries of one run."""

    side: int  # of each square layer; a power of two
    layers: int
    fills_coordinates: bool  # whether a canary is a sign pattern on all coordinates, or has one in each layer

    @property
    def canaries(self) -> int:
        """The number of canaries in a run, which is one for each weight of a layer."""
        return self.side**2

    def basis(self) -> Tensor:
        """[side, side] with orthonormal rows: a scaled Hadamard matrix, or else the identity."""
        if self.fills_coordinates:
            return torch.from_numpy(hadamard(self.side)).float() / math.sqrt(self.side)
        return torch.eye(self.side)


class _Layers(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([layer(x) for layer in self]).sum(0)


class Canaries(Problem):
    """A Problem whose rows are the canaries at which `included`, bool [canaries], is true.

    Under zero-out adjacency a canary that is left out keeps its place, as a row without a gradient.
    """

    def __init__(
        self,
        design: Design,
        included: Tensor,
        adjacency: str,
        engine: str,
        precision: Precision,
        device: torch.device,
    ) -> None:
        self.design = design
        self._included = included.to(device)
        self._basis = design.basis().to(device)
        self.module = _Layers(nn.Linear(design.side, design.side, bias=False) for _ in range(design.layers))
        self.module.to(device)
        has_row = torch.ones_like(included) if adjacency == ZERO_OUT else included
        numbers = has_row.nonzero()[:, 0].to(device)
        inputs = Stored(numbers, self._inputs)
        targets = Stored(numbers, self._targets)
        self.rows = Rows({INPUT: inputs, TARGET: targets}, device=device)
        self.engine_name = engine
        self.engine = ENGINES[engine](UnitLoss(self.module, self._loss, precision))
        self.chunk_rows = 1024
        self.findings = []
        self.failures = Failures()
        self._length = _OVERSHOOT
        self.sampled = torch.zeros_like(self._included)  # which canaries the latest step took

    def prepare(self, bound: float) -> None:
        """Get ready for a step at this clip bound, which is public even where it adapts."""
        self._length = _OVERSHOOT * max(bound, 1.0)  # a tiny bound must not leave them near clip.stability
        self.sampled.zero_()

    def released(self) -> Tensor:
        """float64 [canaries] on the CPU: the length of the update in `.grad` along each canary's direction.

        A canary with coordinates of its own is read from those that compression has kept.
        """
        layers = torch.stack([p.grad for p in self.module.parameters() if p.grad is not None])
        if self.design.fills_coordinates:
            along = self._basis @ layers.sum(0) @ self._basis.T / math.sqrt(len(layers))
        else:
            along = layers.sum(0) / layers.sign().abs_().sum(0).clamp_(min=1).sqrt_()
        return along.flatten().cpu().double()

    def begin_step(self, step: int, steps: int) -> None:
        """Nothing follows a schedule."""

    def evaluate(self, final: bool) -> dict[str, Any]:
        """There are no test rows."""
        return {}

    def export(self) -> dict[str, Tensor]:
        """The weights, which never move."""
        return self.module.state_dict()

    def _inputs(self, numbers: Tensor) -> Tensor:
        self.sampled[numbers] = True
        return self._basis[numbers % self.design.side] * (self._length * self._included[numbers, None])

    def _targets(self, numbers: Tensor) -> Tensor:
        return self._basis[numbers // self.design.side]

    def _loss(self, batch: Batch) -> Tensor:
        return (self.module(batch[INPUT]).float() * batch[TARGET]).sum(1)


class Attacker:
    """Scores each canary from the released updates and the plan. It never sees the coins.

    It is also told each batch where the guarantee does not rely on the batches being secret.
    """

    def __init__(self, plan: Plan, canaries: int) -> None:
        self._plan = plan
        bands = plan.noise.bands if isinstance(plan.noise, Correlated) else 1
        self._rate = plan.sampler.rate if isinstance(plan.sampler, Cyclic) else plan.sample_rate
        self._coefficients = banded_coefficients(bands)
        self._updates: deque[Tensor] = deque(maxlen=bands)  # the latest first
        self._whitened: deque[Tensor] = deque(maxlen=bands)  # the latest first
        self._log_ratios = torch.zeros(bands, canaries, dtype=torch.float64)  # for each group it may be in
        self._jumps = torch.zeros(canaries, dtype=torch.float64)  # the summed changes from step to step
        self._previous = torch.zeros(canaries, dtype=torch.float64)

    def watch(self, step: int, update: Tensor, noise: float, sampled: Tensor) -> None:
        """Take in one step.

        `update` is float64 [canaries], the noised sum along each canary, and `noise` is the noise's scale.
        Both are divided by the clip bound. `sampled` is bool [canaries], true for those in the batch.
        """
        noise = max(noise, _LEAST_NOISE)
        bands = len(self._coefficients)
        if bands > 1:
            update = self._without_correlation(update)
        if step > 0:
            self._jumps += (update / noise - self._previous).abs_()
        self._previous = update / noise
        if step < bands - 1:
            return

        # The log-likelihood ratio of "this step took the canary, which added 1" to "it added nothing".
        if isinstance(self._plan.noise, Laplace):
            taken = (update.abs() - (update - 1).abs()) / noise
        else:
            taken = (update - 0.5) / noise**2
        if self._plan.sampler.adjacency == ZERO_OUT:
            self._log_ratios[0] += taken * sampled.cpu()
        else:
            not_taken = taken.new_tensor(1 - self._rate).log()
            self._log_ratios[step % bands] += torch.logaddexp(taken + math.log(self._rate), not_taken)

    def scores(self) -> np.ndarray:
        """[2, canaries], higher for likelier members.

        The first row is the log-likelihood ratio, which is the best score if the mechanism is as planned. The
        second is how much the updates changed between steps, which finds members if the noise repeats itself.
        """
        log_ratios = self._log_ratios.logsumexp(0) - math.log(len(self._log_ratios))
        return torch.stack([log_ratios, self._jumps]).numpy()

    def _without_correlation(self, update: Tensor) -> Tensor:
        """An estimate of the clipped sum of `bands` - 1 steps ago, with noise of the plan's scale.

        Convolving the updates with the coefficients makes their noise independent again, and spreads each
        contribution over `bands` steps. Weighting those by the same coefficients gathers it.
        """
        self._updates.appendleft(update)
        self._whitened.appendleft(_weighted_sum(self._coefficients, self._updates))
        gathered = _weighted_sum(self._coefficients[::-1], self._whitened)
        return gathered / sum(c**2 for c in self._coefficients)


def _weighted_sum(weights: list[float], terms: deque[Tensor]) -> Tensor:
    total = torch.zeros_like(terms[0])
    for weight, term in zip(weights, terms, strict=False):
        total.add_(term, alpha=weight)
    return total
