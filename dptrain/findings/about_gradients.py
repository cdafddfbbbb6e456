"""Findings about engines, and about units that fail in a step."""

from dataclasses import dataclass
from enum import Enum, auto

from dptrain.findings import Objection, PublicRemark, Remark


class Obstacle(Enum):
    """Something that a model does, and that torch.vmap cannot follow."""

    PACKED_SEQUENCES = auto()
    OWN_ROUTING = auto()  # a mixture of experts that lists each expert's tokens
    CHECKPOINTING = auto()
    BRANCH_ON_VALUES = auto()
    VALUES_READ = auto()  # into Python or NumPy
    SHAPE_FROM_VALUES = auto()
    AUTOGRAD_FUNCTION = auto()
    WRITE_IN_PLACE = auto()
    MISSING_OPERATION = auto()


@dataclass(frozen=True)
class CodeLine:
    """A line of the model's own code. The file is given by its name, without its folder."""

    file: str
    number: int | None


@dataclass(frozen=True)
class Obstructed:
    """The engine fails on something that the model's author can change."""

    place: str  # such as "layer 1 (Linear)" or "the loss"
    obstacle: Obstacle
    line: CodeLine | None


@dataclass(frozen=True)
class Raises:
    """The engine fails with an error that there is no advice for."""

    place: str
    error: str  # its type and first line. It arose on synthetic rows, so it quotes no real one.


@dataclass(frozen=True)
class ForeignDraws:
    """The model or the loss draws from another library's generator, so a whole chunk would share one draw."""

    library: str


@dataclass(frozen=True)
class SeededDraws:
    """The model or the loss draws from a generator that it has seeded or made, which is no secret."""


@dataclass(frozen=True)
class WrongGradients:
    """The engine's gradients differ from those of the loop engine."""

    place: str


@dataclass(frozen=True)
class SlowerThanLoop:
    """The engine is right, but clearly slower than the loop engine."""

    unit_by_unit: tuple[str, ...]  # the operations that vmap repeats for each unit


EngineFault = Obstructed | Raises | ForeignDraws | SeededDraws | WrongGradients | SlowerThanLoop


@dataclass(frozen=True)
class EnginePassedOver(PublicRemark):
    """An engine is not used. It is saved, so its fault must have been found on synthetic rows alone."""

    engine: str
    fault: EngineFault
    repeats: bool = False  # whether the engine before it had the same fault, which was explained there


@dataclass(frozen=True)
class NoEngineWorks(Objection):
    """Every engine that the settings allow was passed over. This is raised at once, and stops any run."""

    last: EnginePassedOver
    auto_tries_more: bool  # whether train.engine=auto would go on to another engine


@dataclass(frozen=True)
class UnitsFailed(Remark):
    """The model, the loss or the Dataset raised errors on real rows, which those errors may quote."""

    count: int
    first_error: str
