"""Findings about objectives: losses, targets and tasks."""

from dataclasses import dataclass
from enum import Enum, auto

from dptrain.findings import Fault, Finding, Objection, PublicRemark, Remark


class Expected(Enum):
    """What a loss takes the model's outputs to be."""

    LOGITS = auto()
    SCALED_TARGETS = auto()
    LOG_HAZARD_RATIO = auto()


@dataclass(frozen=True)
class FinalActivation(PublicRemark):
    """The model ends in an activation that its loss does not expect."""

    activation: str
    expected: Expected


@dataclass(frozen=True)
class UnusedInputs(PublicRemark):
    """The items have fields that the model's forward does not take."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class TakesPersonsId(PublicRemark):
    """The model gets the id of dataset.user as an input."""


@dataclass(frozen=True)
class LossMixesRows(PublicRemark):
    """A user's loss lets the rows of a batch affect each other, and so gets them one at a time."""


@dataclass(frozen=True)
class ZeroGradients(Remark):
    """Every real unit that was tried has a gradient of zero."""


@dataclass(frozen=True)
class UnitsFail(Objection):
    """No real unit that was tried adds anything, and some raised an error."""

    fault = Fault.LOSS
    failures: Finding  # how many failed, and why


@dataclass(frozen=True)
class ExtrapolatedRisks(PublicRemark):
    """Some of objective.times lie past the end of the follow-up."""

    times: tuple[float, ...]
    end: float  # from the encoding, which is saved already: it is declared, or it has its noise


@dataclass(frozen=True)
class HeadStartsAtZero(PublicRemark):
    """In meta-learning, the last layer is not trained, and each task adapts it from zero."""


@dataclass(frozen=True)
class TasksNotVectorised(PublicRemark):
    """The model fails under vmap on synthetic tasks."""

    error: str


@dataclass(frozen=True)
class RandomTestTasks(PublicRemark):
    """The training tasks are people, and the test rows have no ids."""


@dataclass(frozen=True)
class ClassesTooSmall(Remark):
    """Some classes have too few rows to be a way of a task."""

    count: int
    side: str  # training or test
    rows_needed: int


@dataclass(frozen=True)
class TasksCut(Remark):
    """How the training rows were cut into tasks."""

    tasks: int
    ways: int
    shots: int
    classes: int
    held_out: tuple[str, ...]  # the names of the test classes
