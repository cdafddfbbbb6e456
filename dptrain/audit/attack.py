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
from dptrain.config.parsed import ParsedSettings
from dptrain.config.schema import AverageConfig, CompressConfig
from dptrain.devices import choose_device
from dptrain.distributed.ranks import Ranks
from dptrain.findings.about_settings import AuditChange, AuditDiffers, CurveObstacle, WeakerAuditBound
from dptrain.gradients.precision import Precision
from dptrain.observer import Observer
from dptrain.privacy.clipping import PerLayer, Value
from dptrain.privacy.noise import Laplace
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.sampling import ZERO_OUT, Fixed, SecretPlaces
from dptrain.reports.facts import guarantee
from dptrain.training.forecast import forecast
from dptrain.training.trainer import Segment, Trainer

MOST_CANARIES = 2**16
SECONDS = 25.0  # how long all the runs are meant to take on one core, by the estimate of `_seconds`
_SIDES = (16, 32, 64, 128, 256)  # the widths of the square layers that an audit chooses among
_MOST_WRITTEN_OUT = 2**21  # coordinates of the gradients of one chunk, where they are written out
# Canaries that shared a microbatch would be clipped together. Among this many, in effect none ever do.
_MICROBATCHES = 2**56


def run_audit(settings: ParsedSettings, observer: Observer) -> dict[str, Any]:
    """Audit the mechanism that these settings describe, and return the fields of the audit's summary.json."""
    config = settings.config
    plan, scope = forecast(settings, observer.progress)
    changes = _changes_needed(plan, config)
    for change in changes:
        observer.note(AuditDiffers(change))
    plan = _plan_for_canaries(plan)
    config = _config_for_canaries(config, changes)
    charges = plan.charges(0, plan.steps)
    obstacle = _obstacle_to_curve(plan, config)
    if obstacle:
        observer.note(WeakerAuditBound(obstacle))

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


def _changes_needed(plan: Plan, config: Config) -> list[AuditChange]:
    """What the audit must leave out or replace, because only the user's own model and data could give it."""
    is_needed = {
        AuditChange.RANDOM_MASK: config.compress.kind in ("public", "mask"),
        AuditChange.EVEN_BOUNDS: bool(config.clip.bounds),
        AuditChange.FP32: plan.adaptive is not None and config.device.precision == "fp16",
        AuditChange.OWN_MICROBATCHES: plan.microbatches is not None,
        AuditChange.ONE_PROCESS: config.train.shard,
        AuditChange.NO_VIEWS: config.train.augmentations is not None,
        AuditChange.NO_PREPROCESSING: bool(plan.statistics_multiplier),
        AuditChange.NO_RECALIBRATION: bool(plan.calibration_multiplier),
        AuditChange.STEPS_ONLY: plan.covers_folder,
    }
    return [change for change, needed in is_needed.items() if needed]


def _plan_for_canaries(plan: Plan) -> Plan:
    """The plan of the training steps alone, without the releases before and after them."""
    rule = replace(plan.rule, bounds=None) if isinstance(plan.rule, PerLayer) else plan.rule
    sampler = plan.sampler.of_places if isinstance(plan.sampler, SecretPlaces) else plan.sampler
    return replace(
        plan,
        rule=rule,
        sampler=sampler,
        covers_folder=False,
        survey=(),
        statistics_multiplier=None,
        calibration_multiplier=None,
        test_multiplier=None,
        looks=(),
    )


def _config_for_canaries(config: Config, changes: list[AuditChange]) -> Config:
    if AuditChange.RANDOM_MASK in changes:
        config = replace(config, compress=CompressConfig("random", config.compress.percentile))
    if AuditChange.FP32 in changes:
        config = replace(config, device=replace(config.device, precision="fp32"))
    return config


def _obstacle_to_curve(plan: Plan, config: Config) -> CurveObstacle | None:
    """Why the trade-off curve cannot be tested, or None if it can.

    That test needs the updates of a sound run to follow from independent observations, one for each canary.
    """
    sign_patterns = isinstance(plan.rule, Value)
    sparse = config.compress.percentile < 1
    if not has_curve(plan.charges(0, plan.steps), plan.delta):
        return CurveObstacle.NO_CURVE
    if sign_patterns and isinstance(plan.noise, Laplace):
        return CurveObstacle.LAPLACE_ON_SIGN_PATTERNS
    if sign_patterns and sparse and config.compress.kind == "random":
        return CurveObstacle.MASK_ON_SIGN_PATTERNS
    if plan.adaptive and sparse and config.compress.error_feedback:
        return CurveObstacle.ADAPTIVE_ERROR_FEEDBACK
    return None


def _attack(plan: Plan, config: Config, observer: Observer) -> tuple[list[np.ndarray], np.ndarray]:
    """Each attack's score for every canary of every run, and which of the canaries were included."""
    design, runs = _affordable(plan, config)
    plan = _resized(plan, design.canaries)
    scores = []
    included = []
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
        seed = config.privacy.insecure_seed
        coins_key = new_key(seed, f"audit coins {number}")
        sampling_key = new_key(seed, f"audit sampling {number}")
        noise_key = new_key(seed, f"audit noise {number}")
        self.included = Keystream(coins_key, "canaries").integers(design.canaries, below=2) == 1
        self.attacker = Attacker(plan, design.canaries)
        self._canaries = Canaries(
            design,
            self.included,
            plan.sampler.adjacency,
            _engine(config),
            Precision.of(config.device.precision, config.device.loss_scale),
            choose_device(config.device.kind, config.device.precision),
        )
        segment = Segment(0, plan.steps, sampling_key, noise_key)  # with no ledger, since no real row is used
        chunk = _chunk_rows(plan, config, design)
        self._trainer = Trainer(
            plan, self._canaries, segment, Ranks(), None, config.compress, AverageConfig(), chunk
        )

    def take(self, step: int) -> None:
        """Take one private step, and show the attacker what it released."""
        plan = self._trainer.plan
        canaries = self._canaries
        clip_bound = self._trainer.mechanism.bound
        # The bound is read before the step, which moves an adaptive one. It is the attacker's unit of length,
        # and without clipping any unit will do.
        bound = float(clip_bound) if clip_bound.isfinite() else 1.0
        noise = float(plan.noise_scale(step, clip_bound))
        canaries.prepare(bound)
        self._trainer.set_gradients()
        noised_sum = canaries.released() * (plan.divisor / bound)
        self.attacker.watch(step, noised_sum, noise / bound, canaries.sampled)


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
    sign_patterns = isinstance(plan.rule, Value)  # only a corner of its box reaches that rule's sensitivity
    if isinstance(plan.noise, Laplace):
        layers = 1  # Laplace noise hides a gradient less well the fewer coordinates it has
    elif sign_patterns:
        layers = 2  # sign patterns are costly
    else:
        layers = 4  # several layers expose a rule that gives each of them the whole bound
    designs = [Design(side, layers, sign_patterns) for side in _SIDES]
    # In a very long run, the steps alone take all the time however few canaries there are.
    seconds = max(SECONDS, 1.5 * _seconds(plan, config, designs[0]))

    def runs(design: Design) -> int:
        return min(int(seconds / _seconds(plan, config, design)), MOST_CANARIES // design.canaries)

    def most_canaries_then_least_time(design: Design) -> tuple[int, float]:
        return runs(design) * design.canaries, -runs(design) * _seconds(plan, config, design)

    best = max(designs, key=most_canaries_then_least_time)
    return best, runs(best)


def _seconds(plan: Plan, config: Config, design: Design) -> float:
    """A rough estimate of one run's time on one core, from costs that were measured with this model."""
    rows = _rows_a_step(plan, design.canaries)
    weights = design.layers * design.canaries
    chunks = 1 + rows // _chunk_rows(plan, config, design)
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
    if config.train.chunk_size:
        return config.train.chunk_size
    if _writes_out(plan, config):
        return max(1, _MOST_WRITTEN_OUT // (design.layers * design.canaries))
    return 1024


def _writes_out(plan: Plan, config: Config) -> bool:
    """Whether each canary's gradient is built in full, which costs far more than its two factors."""
    return (
        plan.rule.writes_out
        or isinstance(plan.noise, Laplace)
        or config.compress.kind == "sample_topk"
        or _engine(config) != "fast"
    )


def _engine(config: Config) -> str:
    return "fast" if config.train.engine == "auto" else config.train.engine
