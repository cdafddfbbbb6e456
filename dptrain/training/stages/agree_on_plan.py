"""Stage 3: the leader makes the plan, or reads it back, and tells the other ranks."""

from dataclasses import dataclass, field, replace

from torch import Tensor

from dptrain.data.survey import Unsurveyed
from dptrain.distributed.ranks import Ranks
from dptrain.privacy.randomness import new_key
from dptrain.releases.committing import commit, last_affordable_step
from dptrain.releases.spending import Spending
from dptrain.runs.checkpoint import Checkpoint, load_checkpoint
from dptrain.runs.commitment import Commitment
from dptrain.training.masks import refuse_private_rows
from dptrain.training.stages.specify_run import RunSpec


@dataclass(frozen=True)
class AgreedPlan:
    """What all the ranks know before they build the model. They will take the steps [start, stop)."""

    commitment: Commitment
    start: int  # the steps charged so far, which stay charged even if no checkpoint holds them
    stop: int
    sampling_key: bytes = field(repr=False)
    checkpoint_steps: int
    checkpoint_names: list[str]  # of its tensors; empty if there is no checkpoint
    checkpoint_state: dict[str, Tensor] = field(default_factory=dict, repr=False)  # the leader alone has this


def agree_on_plan(spec: RunSpec, data: Unsurveyed, spending: Spending | None, ranks: Ranks) -> AgreedPlan:
    """Survey the data and calibrate the plan, unless the folder has one. Only the leader has `spending`."""
    checkpoint = Checkpoint(state={}, steps=0)
    if spending is not None:
        checkpoint = load_checkpoint(spending.folder, spending.ledger.steps, lazily=ranks.count > 1)
    agreed = ranks.from_leader(lambda: _leaders_plan(spec, data, spending, checkpoint))
    return replace(agreed, checkpoint_state=checkpoint.state)


def _leaders_plan(
    spec: RunSpec, data: Unsurveyed, spending: Spending | None, checkpoint: Checkpoint
) -> AgreedPlan:
    assert spending is not None
    refuse_private_rows(spec.config.compress, spec.config.dataset)
    commitment = commit(spec.settings, spec.objective, data, spec.start, spending)
    start = spending.ledger.steps
    return AgreedPlan(
        commitment,
        start,
        stop=last_affordable_step(commitment, spending),
        sampling_key=new_key(spec.config.privacy.insecure_seed, f"sampling from {start}"),
        checkpoint_steps=checkpoint.steps,
        checkpoint_names=list(checkpoint.state),
    )
