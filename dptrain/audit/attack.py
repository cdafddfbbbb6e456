"""The audit: gradient canaries go through the real sampler, engine, clipping, noise and compression.

Each canary is in the data by a fair coin, and an attacker who sees every update guesses the coins. The run is
repeated with new canaries and keys until there are enough. No real row is used, so no privacy is spent.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dptrain.audit.canaries import Attacker, Canaries, Design
from dptrain.audit.lower_bound import CONFIDENCE, best_lower_bound, curve_lower_bound, has_curve
from dptrain.config import Config
from dptrain.config.loading import Settings, parse
from dptrain.config.schema import AverageConfig, CompressConfig
from dptrain.devices import choose_device
from dptrain.distributed.ranks import Ranks
from dptrain.gradients.precision import Precision
from dptrain.observer import Observer
from dptrain.privacy.clipping import PerLayer, Value
from dptrain.privacy.noise import Laplace
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.sampling import ZERO_OUT, Fixed, SecretPlaces
from dptrain.reports.facts import guarantee
from dptrain.training.planning import forecast
from dptrain.training.trainer import Segment, Trainer

MOST_CANARIES = 2**16
SECONDS = 25.0  # that the runs are meant to take on one core, by the estimate of `_seconds`
_SIDES = (16, 32, 64, 128, 256)
_MOST_WRITTEN_OUT = 2**21  # coordinates of the gradients of one chunk, where they are written out
# Canaries that shared a microbatch would be clipped together. Among this many, in effect none ever do.
_MICROBATCHES = 2**56


def run_audit(settings: Settings, observer: Observer) -> dict[str, Any]:
    """The fields of the audit's summary.json."""
    config, (plan, scope) = parse(settings), forecast(settings, observer.progress)
    plan, config = _for_canaries(plan, config, observer)
    charges = plan.charges(0, plan.steps)
    obstacle = _obstacle_to_curve(plan, config)
    if obstacle:
        observer.note(f"This audit uses a weaker bound than usual, because {obstacle}.")

    attacks, included = _attack(plan, config, observer)
    if obstacle:
        bound = best_lower_bound(attacks, included, plan.delta)
    else:
        bound = curve_lower_bound(attacks, included, charges, plan.delta)
    claim = guarantee(plan, charges, plan.steps, scope)
    return claim | {
        "epsilon_lower_bound": bound,
        "lower_bound_method": "one-run" if obstacle else "trade-off curve",
        "confidence": CONFIDENCE,
        "canaries": len(included),
        "audit_passed": claim["epsilon"] is None or bound <= claim["epsilon"],
    }


def _for_canaries(plan: Plan, config: Config, observer: Observer) -> tuple[Plan, Config]:
    """The same plan and settings, less what only the user's own model and data can give."""
    public = config.compress.kind in ("public", "mask")
    overflows = plan.adaptive and config.device.precision == "fp16"
    changes = {
        "a random mask stands in for the public one": public,
        "even bounds stand in for clip.bounds": config.clip.bounds,
        "fp32 stands in for fp16, since the adaptive bound follows the canaries out of its range": overflows,
        "each canary has its own microbatch, and reaches only half of the sensitivity": plan.microbatches,
        "one process stands in for the ranks of train.shard": config.train.shard,
        "canaries have no augmented views": config.train.augmentations,
        "preprocessing is left out, and so is its share of epsilon": plan.statistics_multiplier,
        "the recalibration is left out, and so is its share of epsilon": plan.calibration_multiplier,
        "the claim is that of the training steps, not of the whole folder": plan.covers_folder,
    }
    for change in filter(changes.get, changes):
        observer.note(f"In this audit, {change}.")
    if public:
        config = replace(config, compress=CompressConfig("random", config.compress.percentile))
    if overflows:
        config = replace(config, device=replace(config.device, precision="fp32"))
    rule = replace(plan.rule, bounds=None) if isinstance(plan.rule, PerLayer) else plan.rule
    plan = replace(plan, statistics_multiplier=None, calibration_multiplier=None, survey=())
    sampler = plan.sampler.of_places if isinstance(plan.sampler, SecretPlaces) else plan.sampler
    return replace(
        plan, rule=rule, sampler=sampler, covers_folder=False, test_multiplier=None, looks=()
    ), config


def _obstacle_to_curve(plan: Plan, config: Config) -> str | None:
    """Why the trade-off curve cannot be tested, or None if it can.

    That test needs the updates of a sound run to follow from independent observations, one for each canary.
    """
    compress, patterns = config.compress, isinstance(plan.rule, Value)
    sparse = compress.percentile < 1
    obstacles = {
        "the accountant has no trade-off curve for this run": not has_curve(
            plan.charges(0, plan.steps), plan.delta
        ),
        "under clip=value, Laplace noise is not independent from one canary to the next": (
            patterns and isinstance(plan.noise, Laplace)
        ),
        "under clip=value, a mask makes the canaries overlap": (
            patterns and sparse and compress.kind == "random"
        ),
        "error feedback mixes steps whose adaptive bounds depend on all the canaries": (
            plan.adaptive and sparse and compress.error_feedback
        ),
    }
    return next(filter(obstacles.get, obstacles), None)


def _attack(plan: Plan, config: Config, observer: Observer) -> tuple[list[np.ndarray], np.ndarray]:
    """Each attack's score for every canary of every run, and which of the canaries were included."""
    design, runs = _affordable(plan, config)
    plan = _resized(plan, design.canaries)
    scores, included = [], []
    for done in observer.progress(range(runs * plan.steps), "auditing", runs * plan.steps):
        number, step = divmod(done, plan.steps)
        if step == 0:
            run = _Run(plan, config, design, number)
        run.take(step)
        if step == plan.steps - 1:
            scores.append(run.attacker.scores())
            included.append(run.included.numpy())
    return list(np.hstack(scores)), np.hstack(included)


class _Run:
    """One pass through all the steps of the plan, with canaries and keys of its own."""

    def __init__(self, plan: Plan, config: Config, design: Design, number: int) -> None:
        coins, sampling, noise = (
            new_key(config.privacy.insecure_seed, f"audit {purpose} {number}")
            for purpose in ("coins", "sampling", "noise")
        )
        self.included = Keystream(coins, "canaries").integers(design.canaries, 2) == 1
        self.attacker = Attacker(plan, design.canaries)
        self._canaries = Canaries(
            design,
            self.included,
            plan.sampler.adjacency,
            _engine(config),
            Precision.of(config.device.precision, config.device.loss_scale),
            choose_device(config.device.kind, config.device.precision),
        )
        segment = Segment(0, plan.steps, sampling, noise)  # with no ledger, since no real row is used
        chunk = config.train.chunk_size or _chunk_rows(plan, config, design)
        self._trainer = Trainer(
            plan, self._canaries, segment, Ranks(), None, config.compress, AverageConfig(), chunk
        )

    def take(self, step: int) -> None:
        """Take one private step, and show the attacker what it released."""
        plan, canaries, clip_bound = self._trainer.plan, self._canaries, self._trainer.mechanism.bound
        # Read before the step, which moves an adaptive bound. Without clipping any unit of length will do.
        bound = float(clip_bound) if clip_bound.isfinite() else 1.0
        noise = float(plan.noise_scale(step, clip_bound))
        canaries.prepare(bound)
        self._trainer.set_gradients()
        self.attacker.watch(
            step, canaries.released() * (plan.divisor / bound), noise / bound, canaries.sampled
        )


def _resized(plan: Plan, canaries: int) -> Plan:
    """The plan for this many units in place of the dataset's. Its charges and noise stay as they are."""
    if isinstance(plan.sampler, Fixed) and plan.size < canaries:
        # The list names only as many units as the dataset has, so it is repeated for the other canaries.
        shifts = torch.arange(0, canaries, plan.size)[:, None]
        stored = tuple((batch + shifts).flatten() for batch in plan.sampler.stored)
        plan = replace(plan, sampler=replace(plan.sampler, stored=stored))
    return replace(plan, microbatches=_MICROBATCHES) if plan.microbatches else plan


def _affordable(plan: Plan, config: Config) -> tuple[Design, int]:
    """The design and the number of runs that give the most canaries in the time, and at least one run.

    The time is estimated, not measured, so that a seeded audit gives the same result on every machine.
    """
    patterns = isinstance(plan.rule, Value)  # only a corner of its box reaches that rule's sensitivity
    # Several layers show a rule that gives each of them the whole bound. But Laplace noise hides a gradient
    # less well the fewer coordinates it has, and sign patterns are costly.
    layers = 1 if isinstance(plan.noise, Laplace) else 2 if patterns else 4
    designs = [Design(side, layers, patterns) for side in _SIDES]
    # In a very long run, the steps alone take all the time however few canaries there are.
    seconds = max(SECONDS, 1.5 * _seconds(plan, config, designs[0]))

    def runs(design: Design) -> int:
        return min(int(seconds / _seconds(plan, config, design)), MOST_CANARIES // design.canaries)

    best = max(designs, key=lambda d: (runs(d) * d.canaries, -runs(d) * _seconds(plan, config, d)))
    return best, runs(best)


def _seconds(plan: Plan, config: Config, design: Design) -> float:
    """A rough estimate of one run's time on one core, from costs that were measured with this model."""
    rows, weights = _rows_a_step(plan, design.canaries), design.layers * design.canaries
    chunks = 1 + rows // (config.train.chunk_size or _chunk_rows(plan, config, design))
    row_seconds = 2e-6 + weights * (2.5e-9 if _writes_out(plan, config) else 1e-10)
    if config.compress.kind == "sample_topk":
        row_seconds += weights * 1e-8
    if _engine(config) == "loop":
        row_seconds += 1e-3
    weight_seconds = 3e-8 + 1e-9 * config.noise.bands
    return plan.steps * (1.5e-3 + chunks * 2e-3 + rows * row_seconds + weights * weight_seconds)


def _rows_a_step(plan: Plan, canaries: int) -> float:
    """The expected size of a batch. Half of the canaries are absent, unless they stay as blanks."""
    return plan.sample_rate * canaries * (1 if plan.sampler.adjacency == ZERO_OUT else 0.5)


def _chunk_rows(plan: Plan, config: Config, design: Design) -> int:
    if _writes_out(plan, config):
        return max(1, _MOST_WRITTEN_OUT // (design.layers * design.canaries))
    return 1024


def _writes_out(plan: Plan, config: Config) -> bool:
    """Whether each canary's gradient is built in full, which costs far more than its two factors."""
    by_rule = plan.rule.writes_out or isinstance(plan.noise, Laplace) or config.compress.kind == "sample_topk"
    return by_rule or _engine(config) != "fast"


def _engine(config: Config) -> str:
    return "fast" if config.train.engine == "auto" else config.train.engine
