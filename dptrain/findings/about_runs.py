"""Findings about a run: its size, its start, its resuming and its end."""

from dataclasses import dataclass

from dptrain.findings import Caveat, PublicRemark, Remark


@dataclass(frozen=True)
class SavedCaveat(Caveat):
    """A caveat that is read back from plan.json, which holds its words alone."""

    text: str


@dataclass(frozen=True)
class SavedVoidingCaveat(SavedCaveat):
    """One that marked the run as not private."""

    voids = True


@dataclass(frozen=True)
class StartsFromEarlierRun(Caveat):
    """The starting weights were trained on someone's data, which this run's epsilon leaves out."""

    setting: str  # model.weights or model.name
    epsilon: float | None  # None if that run was not private


@dataclass(frozen=True)
class StartsFromOtherOutputs(Remark):
    """The starting weights were trained on other classes or targets."""


@dataclass(frozen=True)
class RestartedInNewFolder(Remark):
    """SLURM has started the job again, and the job does not find the run that it began."""


@dataclass(frozen=True)
class Resuming(Remark):
    """The run goes on after steps that were charged earlier."""

    after_step: int


@dataclass(frozen=True)
class ChargedStepsLost(Remark):
    """Some steps were charged after the last checkpoint."""

    steps: int


@dataclass(frozen=True)
class StepsCutByBudget(Remark):
    """The budget ends before the plan does."""

    allowed: int
    planned: int


@dataclass(frozen=True)
class SizeNotChecked(Remark):
    """A resumed run has no exact count by which to tell that its data is still the same."""

    counted: int
    unit: str
    declared: int | None  # dataset.size


@dataclass(frozen=True)
class SizeFarFromDeclared(Remark):
    """The data has less than half of dataset.size, or more than twice that."""

    counted: int
    unit: str
    declared: int


@dataclass(frozen=True)
class ShardingOneRank(Remark):
    """train.shard is set, and there is only one rank."""


@dataclass(frozen=True)
class ShardingSavesLess(Remark):
    """Each unit's gradient is held whole, although the weights are sharded."""

    engine: str | None  # the engine that needs this, or None if the mechanism does


@dataclass(frozen=True)
class Diverged(PublicRemark):
    """Some of the final weights are not finite."""
