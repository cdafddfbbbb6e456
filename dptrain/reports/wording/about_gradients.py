"""The words for findings about engines, and about units that fail in a step."""

from typing import assert_never

from dptrain.findings.about_gradients import (
    EngineFault,
    EnginePassedOver,
    ForeignDraws,
    NoEngineWorks,
    Obstacle,
    Obstructed,
    Raises,
    SeededDraws,
    SlowerThanLoop,
    UnitsFailed,
    WrongGradients,
)
from dptrain.findings.registry import words

# What the model does, the line where it does so, and what to change.
_ADVICE = {
    Obstacle.PACKED_SEQUENCES: (
        "it packs sequences by their lengths{at}. Run the layer on the padded sequence and mask its outputs, "
        "or give items of different lengths, which need no padding"
    ),
    Obstacle.OWN_ROUTING: (
        "it picks each expert's tokens itself{at}. In transformers, set experts_implementation='grouped_mm'"
    ),
    Obstacle.CHECKPOINTING: (
        "it uses activation checkpointing{at}. Turn that off, since train.chunk_size bounds the memory"
    ),
    Obstacle.BRANCH_ON_VALUES: (
        "it branches on a tensor's values{at}. Compute both sides and choose with torch.where, or skip a "
        "mere check while torch.compiler.is_compiling()"
    ),
    Obstacle.VALUES_READ: "it reads a tensor's values into Python or NumPy{at}. Keep them as tensors",
    Obstacle.SHAPE_FROM_VALUES: (
        "it makes a tensor whose shape depends on the values{at}. Keep the shape fixed: multiply by a mask "
        "in place of indexing with it, and give one_hot its num_classes"
    ),
    Obstacle.AUTOGRAD_FUNCTION: (
        "it calls an autograd.Function that torch.vmap cannot follow{at}. Give that a setup_context method "
        "and generate_vmap_rule = True, or write it with torch's operations"
    ),
    Obstacle.WRITE_IN_PLACE: (
        "it changes a tensor in place{at}. Make a new one, as `x = x + y` does and `x += y` does not"
    ),
    Obstacle.MISSING_OPERATION: "torch.vmap lacks an operation that it uses{at}. Write that step another way",
}


@words.register
def _engine_passed_over(found: EnginePassedOver) -> str:
    headline = f"The {found.engine} engine {_what_is_wrong(found.fault)}"
    if found.repeats:
        return f"{headline}, either"
    detail = _detail(found.fault)
    return f"{headline}: {detail}" if detail else headline


@words.register
def _no_engine_works(found: NoEngineWorks) -> str:
    if found.auto_tries_more:
        return f"{words(found.last)}\ntrain.engine=auto falls back."
    return words(found.last)


@words.register
def _units_failed(found: UnitsFailed) -> str:
    return (
        f"a unit failed {found.count:,} time(s), and added nothing there. "
        f"The first error: {found.first_error}"
    )


def _what_is_wrong(fault: EngineFault) -> str:
    match fault:
        case Obstructed() | Raises():
            return f"cannot run {fault.place} on a batch of one row"
        case ForeignDraws():
            return (
                f"cannot take a model or a loss that draws from {fault.library}'s random generator, "
                "where torch's would give each unit its own draw"
            )
        case SeededDraws():
            return "cannot take a model or a loss that seeds a random generator, or has one of its own"
        case WrongGradients():
            return f"differs from the reference in {fault.place}"
        case SlowerThanLoop():
            return "is slower than the loop engine on this model"
    assert_never(fault)


def _detail(fault: EngineFault) -> str | None:
    """The cause, or what to do about it, where either is known."""
    match fault:
        case Obstructed():
            at = f", in line {fault.line.number} of {fault.line.file}" if fault.line else ""
            return _ADVICE[fault.obstacle].format(at=at)
        case Raises():
            return fault.error
        case ForeignDraws() | SeededDraws():
            return "draw with torch's functions, unseeded"
        case SlowerThanLoop() if fault.unit_by_unit:
            operations = ", ".join(fault.unit_by_unit)
            return f"torch takes the units one by one in {operations}, so try another operation"
    return None
