"""A one-run audit: gradient canaries go through the real sampler, engine, clipping and noise.

Each canary is in the data by a fair coin, and has a huge gradient on coordinates of its own. An attacker
who sees every update then guesses the coins. No real row is used, so an audit spends no privacy.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dptrain.config import Config
from dptrain.config.loading import Settings, parse
from dptrain.config.schema import AverageConfig, CompressConfig
from dptrain.data.rows import INPUT, TARGET, Batch, Rows, Stored
from dptrain.devices import choose_device
from dptrain.gradients.engine import UnitLoss
from dptrain.gradients.precision import Precision
from dptrain.gradients.selection import ENGINES
from dptrain.objectives.objective import Problem
from dptrain.observer import Observer
from dptrain.privacy.audit import CONFIDENCE, best_lower_bound
from dptrain.privacy.clipping import PerLayer
from dptrain.privacy.noise import banded_coefficients
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.sampling import ZERO_OUT
from dptrain.reports.facts import guarantee
from dptrain.training.planning import forecast
from dptrain.training.ranks import Ranks
from dptrain.training.trainer import Segment, Trainer

SIDE, LAYERS = 64, 4  # canary (i, j) owns weight (i, j) of each layer
CANARIES = SIDE * SIDE


class _Layers(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([layer(x) for layer in self]).sum(0)


class _Canaries(Problem):
    """A Problem whose loss is linear, so that a canary's gradient is the same at every step."""

    def __init__(self, config: Config, adjacency: str, included: Tensor) -> None:
        device = choose_device(config.device.kind, config.device.precision)
        self.module = _Layers(nn.Linear(SIDE, SIDE, bias=False) for _ in range(LAYERS)).to(device)
        # Under zero-out adjacency a canary that is left out keeps its place, as a blank.
        numbers = (included | (adjacency == ZERO_OUT)).nonzero()[:, 0]
        size = 1000 * (config.clip.value or config.clip.norm) * included[numbers, None]
        self.rows = Rows.of(Stored(size * torch.eye(SIDE)[numbers % SIDE]), numbers // SIDE).to(device)
        self.engine_name = "fast" if config.train.engine == "auto" else config.train.engine
        precision = Precision.of(config.device.precision, config.device.loss_scale)
        self.engine = ENGINES[self.engine_name](UnitLoss(self.module, self._own_output, precision))
        self.chunk_rows, self.notes = 1024, []

    def _own_output(self, batch: Batch) -> Tensor:
        return self.module(batch[INPUT]).float().gather(1, batch[TARGET][:, None])[:, 0]

    def released(self) -> np.ndarray:
        """What the attacker sees: the update in `.grad`, as one number for each canary."""
        gradients = [parameter.grad for parameter in self.module.parameters() if parameter.grad is not None]
        return torch.stack(gradients).sum(0).flatten().cpu().double().numpy() / LAYERS**0.5

    def begin_step(self, step: int, steps: int) -> None:
        """Nothing follows a schedule."""

    def evaluate(self, final: bool) -> dict[str, Any]:
        """There are no test rows."""
        return {}

    def export(self) -> dict[str, Tensor]:
        """The weights, which never move."""
        return self.module.state_dict()


def run_audit(settings: Settings, observer: Observer) -> dict[str, Any]:
    """The fields of the audit's summary.json."""
    config, (plan, scope) = parse(settings), forecast(settings, observer.progress)
    plan, compress = _for_canaries(plan, config, observer)
    coins, sampling, noise = (
        new_key(config.privacy.insecure_seed, f"audit {purpose}")
        for purpose in ("coins", "sampling", "noise")
    )
    included = Keystream(coins, "canaries").integers(CANARIES, 2) == 1
    canaries = _Canaries(config, plan.sampler.adjacency, included)
    segment = Segment(0, plan.steps, sampling, noise)  # with no ledger, since no real row is used
    trainer = Trainer(
        plan, canaries, segment, Ranks(), None, compress, AverageConfig(), config.train.chunk_size
    )

    coefficients = np.array(banded_coefficients(config.noise.bands))
    recent, previous = np.zeros((len(coefficients), CANARIES)), np.zeros(CANARIES)
    total, jumps = np.zeros(CANARIES), np.zeros(CANARIES)
    for step in observer.progress(range(plan.steps), "auditing", plan.steps):
        scale = float(plan.noise_scale(step, trainer.mechanism.bound)) or 1.0
        trainer.set_gradients()
        recent = np.vstack([canaries.released() * plan.divisor / scale, recent[:-1]])
        seen = coefficients @ recent  # with banded noise made independent again
        total += seen / (plan.schedule.at(step) or 1.0)  # a step with less noise says more
        jumps += np.abs(seen - previous) if step else 0  # finds members where noise repeats itself
        previous = seen

    claim = guarantee(plan, plan.charges(0, plan.steps), plan.steps, scope)
    bound = best_lower_bound([total, jumps], included.numpy(), config.privacy.delta)
    passed = claim["epsilon"] is None or bound <= claim["epsilon"]
    return claim | {
        "epsilon_lower_bound": bound,
        "confidence": CONFIDENCE,
        "canaries": CANARIES,
        "audit_passed": passed,
    }


def _for_canaries(plan: Plan, config: Config, observer: Observer) -> tuple[Plan, CompressConfig]:
    """The same plan and compression, less what only the user's own model and data can give."""
    public = config.compress.kind in ("public", "mask")
    changes = {
        "a random mask stands in for the public one": public,
        "even bounds stand in for clip.bounds": config.clip.bounds,
        "canaries have no augmented views": config.train.augmentations,
        "preprocessing is left out, and so is its share of epsilon": plan.statistics_multiplier,
    }
    for change in filter(changes.get, changes):
        observer.note(f"In this audit, {change}.")
    rule = replace(plan.rule, bounds=None) if isinstance(plan.rule, PerLayer) else plan.rule
    compress = CompressConfig("random", config.compress.percentile) if public else config.compress
    return replace(plan, rule=rule, statistics_multiplier=None), compress
