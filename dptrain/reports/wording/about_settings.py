"""The words for findings about settings, sweeps, audits and the noise."""

from dptrain.findings.about_settings import (
    AuditChange,
    AuditDiffers,
    CurveObstacle,
    IdleInJob,
    IdleSettings,
    KernelFault,
    NoiseKernelUnused,
    NotOfThisOption,
    OutsideTheScope,
    RunFolderInSweep,
    SweepSettingInSingleRun,
    WeakerAuditBound,
    WhyIdle,
)
from dptrain.findings.registry import words

_WHY_IDLE = {
    WhyIdle.ALL_COORDINATES_KEPT: "compress.percentile=1 keeps every coordinate",
    WhyIdle.NOISE_IS_NONE: "noise=none adds no noise",
    WhyIdle.MULTIPLIER_IS_ZERO: "noise.multiplier=0 adds no noise",
    WhyIdle.DECAY_IS_NONE: "noise.decay is none",
    WhyIdle.DECAY_RATE_IS_ZERO: "noise.decay_rate is 0",
    WhyIdle.ONE_STEP: "the run has one step",
    WhyIdle.STEPS_GIVEN: "train.steps gives the length of the run",
    WhyIdle.LEARNING_RATE_IS_ZERO: "optimizer.lr=0 moves no weight",
    WhyIdle.WARMUP_THROUGHOUT: "optimizer.warmup_steps lasts for the whole run",
    WhyIdle.FIRST_ORDER: "objective.first_order=true skips the solve",
    WhyIdle.ONE_INNER_STEP: "the pull back begins at the second inner step, and there is no solve",
    WhyIdle.NOTHING_PRUNED: "objective.kernel_budget=1 prunes nothing",
    WhyIdle.TASKS_ARE_PEOPLE: "with dataset.user a task is a person's rows",
    WhyIdle.NO_AUGMENTATIONS: "train.augmentations is not set",
    WhyIdle.IDENTICAL_VIEWS: "with train.crop=0 and train.flip=false all views are the same",
    WhyIdle.NOT_FP16: "device.precision is not fp16",
    WhyIdle.NO_PADDING: "dataset.pad is not set",
    WhyIdle.MODEL_HAS_TOKENS: "model=hf_text brings its own tokens",
    WhyIdle.TEST_PATH_GIVEN: "dataset.test_path gives the test rows",
    WhyIdle.NOT_LORA: "model.tune is not lora",
    WhyIdle.TEXTS_NEED_NO_STATISTICS: "texts need statistics only for a regression label",
}
_AUDIT_CHANGES = {
    AuditChange.RANDOM_MASK: "a random mask stands in for the public one",
    AuditChange.EVEN_BOUNDS: "even bounds stand in for clip.bounds",
    AuditChange.FP32: (
        "fp32 stands in for fp16, since the adaptive bound follows the canaries out of its range"
    ),
    AuditChange.OWN_MICROBATCHES: (
        "each canary has its own microbatch, and reaches only half of the sensitivity"
    ),
    AuditChange.ONE_PROCESS: "one process stands in for the ranks of train.shard",
    AuditChange.NO_VIEWS: "canaries have no augmented views",
    AuditChange.NO_PREPROCESSING: "preprocessing is left out, and so is its share of epsilon",
    AuditChange.NO_RECALIBRATION: "the recalibration is left out, and so is its share of epsilon",
    AuditChange.STEPS_ONLY: "the claim is that of the training steps, not of the whole folder",
}
_CURVE_OBSTACLES = {
    CurveObstacle.NO_CURVE: "the accountant has no trade-off curve for this run",
    CurveObstacle.LAPLACE_ON_SIGN_PATTERNS: (
        "under clip=value, Laplace noise is not independent from one canary to the next"
    ),
    CurveObstacle.MASK_ON_SIGN_PATTERNS: "under clip=value, a mask makes the canaries overlap",
    CurveObstacle.ADAPTIVE_ERROR_FEEDBACK: (
        "error feedback mixes steps whose adaptive bounds depend on all the canaries"
    ),
}
_KERNEL_FAULTS = {
    KernelFault.NO_TRITON: "Triton is missing, or cannot be loaded ({detail})",
    KernelFault.CANNOT_RUN: "Triton cannot run the kernel ({detail})",
    KernelFault.WRONG_CIPHER: "the kernel's cipher differs from the reference",
    KernelFault.WRONG_NOISE: "the kernel's {detail} noise differs from the reference",
}


@words.register
def _idle_settings(found: IdleSettings) -> str:
    verb = "does" if len(found.settings) == 1 else "do"
    return f"{' and '.join(found.settings)} {verb} nothing: {_WHY_IDLE[found.reason]}."


@words.register
def _idle_in_job(found: IdleInJob) -> str:
    return f"{found.key} is left out of this job: {_WHY_IDLE[found.reason]}."


@words.register
def _not_of_this_option(found: NotOfThisOption) -> str:
    return f"{found.key} is left out of this job: {found.group}={found.option} has no such setting."


@words.register
def _sweep_setting_in_single_run(found: SweepSettingInSingleRun) -> str:
    return f"{found.key} does nothing without -m."


@words.register
def _run_folder_in_sweep(found: RunFolderInSweep) -> str:
    return "hydra.run.dir does nothing in a sweep: hydra.sweep.dir chooses its folder."


@words.register
def _outside_the_scope(found: OutsideTheScope) -> str:
    who = "anyone whom a count, a class list or a column type without noise gives away"
    if found.held_out_share:
        units = "people" if found.unit == "person" else "rows"
        who = f"the {100 * found.held_out_share:g}% of the {units} that were held out for testing, and {who}"
    elif found.held_out_share is not None:
        who = f"any test rows, and {who}"
    return f"Not protected: {who}. privacy.scope=folder covers these too."


@words.register
def _audit_differs(found: AuditDiffers) -> str:
    return f"In this audit, {_AUDIT_CHANGES[found.change]}."


@words.register
def _weaker_audit_bound(found: WeakerAuditBound) -> str:
    return f"This audit uses a weaker bound than usual, because {_CURVE_OBSTACLES[found.obstacle]}."


@words.register
def _noise_kernel_unused(found: NoiseKernelUnused) -> str:
    reason = _KERNEL_FAULTS[found.fault].format(detail=found.detail)
    return f"The noise is made on the host and copied to the GPU, which is as private but slower: {reason}."
