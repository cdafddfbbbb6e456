"""Findings about settings, sweeps, audits and the noise."""

from dataclasses import dataclass
from enum import Enum, auto

from dptrain.findings import Remark


class WhyIdle(Enum):
    """The choice that leaves another setting without any effect."""

    ALL_COORDINATES_KEPT = auto()
    NOISE_IS_NONE = auto()
    MULTIPLIER_IS_ZERO = auto()
    DECAY_IS_NONE = auto()
    DECAY_RATE_IS_ZERO = auto()
    ONE_STEP = auto()
    STEPS_GIVEN = auto()
    LEARNING_RATE_IS_ZERO = auto()
    WARMUP_THROUGHOUT = auto()
    FIRST_ORDER = auto()
    ONE_INNER_STEP = auto()
    NOTHING_PRUNED = auto()
    TASKS_ARE_PEOPLE = auto()
    NO_AUGMENTATIONS = auto()
    IDENTICAL_VIEWS = auto()
    NOT_FP16 = auto()
    NO_PADDING = auto()
    MODEL_HAS_TOKENS = auto()
    TEST_PATH_GIVEN = auto()
    NOT_LORA = auto()
    TEXTS_NEED_NO_STATISTICS = auto()


@dataclass(frozen=True)
class IdleSettings(Remark):
    """Settings that the user chose, and that do nothing in this run."""

    settings: tuple[str, ...]  # each is a key, or an option such as "compress=random"
    reason: WhyIdle


@dataclass(frozen=True)
class IdleInJob(Remark):
    """A setting that acts in some jobs of a sweep, and is left out of this one because of another's value."""

    key: str
    reason: WhyIdle


@dataclass(frozen=True)
class NotOfThisOption(Remark):
    """A setting that acts in some jobs of a sweep, and is left out of this one, whose option lacks it."""

    key: str
    group: str
    option: str


@dataclass(frozen=True)
class SweepSettingInSingleRun(Remark):
    """A setting of Hydra's sweeper or launcher was given without -m."""

    key: str


@dataclass(frozen=True)
class RunFolderInSweep(Remark):
    """hydra.run.dir was given to a sweep, which does not read it."""


@dataclass(frozen=True)
class OutsideTheScope(Remark):
    """Under privacy.scope=training, the test rows and the facts that get no noise are not protected."""

    unit: str  # as in summary.json
    held_out_share: float | None  # 0 where the test rows were given apart, and None where there are none


class AuditChange(Enum):
    """A way in which an audit's run must differ from the user's, since canaries replace the data."""

    RANDOM_MASK = auto()
    EVEN_BOUNDS = auto()
    FP32 = auto()
    OWN_MICROBATCHES = auto()
    ONE_PROCESS = auto()
    NO_VIEWS = auto()
    NO_PREPROCESSING = auto()
    NO_RECALIBRATION = auto()
    STEPS_ONLY = auto()


@dataclass(frozen=True)
class AuditDiffers(Remark):
    """The audit attacks a run that is not quite the one that the settings describe."""

    change: AuditChange


class CurveObstacle(Enum):
    """Why an audit cannot test the trade-off curve."""

    NO_CURVE = auto()
    LAPLACE_ON_SIGN_PATTERNS = auto()
    MASK_ON_SIGN_PATTERNS = auto()
    ADAPTIVE_ERROR_FEEDBACK = auto()


@dataclass(frozen=True)
class WeakerAuditBound(Remark):
    """The audit falls back on the bound that assumes nothing about the canaries."""

    obstacle: CurveObstacle


class KernelFault(Enum):
    """How the GPU's noise kernel failed its check."""

    NO_TRITON = auto()
    CANNOT_RUN = auto()
    WRONG_CIPHER = auto()
    WRONG_NOISE = auto()


@dataclass(frozen=True)
class NoiseKernelUnused(Remark):
    """The noise is made on the host, because the kernel failed its check on this GPU."""

    fault: KernelFault
    detail: str = ""  # Triton's own error, or the name of the distribution that came out wrong
