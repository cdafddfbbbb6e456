"""One run, from its settings to its summary, as a list of stages.

A new run is a resumed run whose folder holds nothing yet, so both take this one way through.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from dptrain.allocator import return_freed_memory
from dptrain.config.parsed import ParsedSettings
from dptrain.data.workers import workers_stopped_afterwards
from dptrain.distributed.ranks import Ranks, joined
from dptrain.gradients.out_of_memory import lack_of_memory_named
from dptrain.gradients.precision import exact_gradients
from dptrain.models.model import Model
from dptrain.observer import Observer
from dptrain.privacy.randomness import generators_restored
from dptrain.releases.committing import pay_for_run
from dptrain.releases.spending import Spending, spending_named
from dptrain.runs.folder import RunFolder
from dptrain.training.loop import Loop
from dptrain.training.recorder import Recorder
from dptrain.training.stages.agree_on_plan import agree_on_plan
from dptrain.training.stages.begin_record import begin_record
from dptrain.training.stages.build_trainer import build_model, build_trainer
from dptrain.training.stages.read_data import encode_rows, read_data
from dptrain.training.stages.specify_run import RunSpec, UserParts, specify_run


@dataclass(frozen=True)
class Job:
    """A run that has passed every check, is paid for, and is ready for its next step."""

    model: Model
    loop: Loop


def run_job(
    settings: ParsedSettings, folder: RunFolder | None, observer: Observer, parts: UserParts | None = None
) -> dict[str, Any]:
    """Train to the end, and return the summary. The arguments are those of `opened_job`."""
    with opened_job(settings, folder, observer, parts or UserParts()) as job:
        job.loop.run()
        return job.loop.recorder.finish()


@contextmanager
def opened_job(
    settings: ParsedSettings, folder: RunFolder | None, observer: Observer, parts: UserParts
) -> Iterator[Job]:
    """Join the other ranks, and take the run through its stages.

    Args:
        settings: The run's settings.
        folder: The run's folder, which the caller has locked. Ranks that do not lead pass None.
        observer: Hears of the findings, the plan, the progress and the metrics.
        parts: What a Python caller gave in place of settings, such as a model.
    """
    spec = specify_run(settings, parts, folder)
    with (
        lack_of_memory_named(spec.device, spec.config.train.shard),
        joined(spec.device) as ranks,
        workers_stopped_afterwards(),
        ExitStack() as afterwards,
    ):
        with spending_named(folder), generators_restored(spec.device), exact_gradients():
            job = _through_the_stages(spec, folder, ranks, observer, afterwards)
        yield job
        if spec.config.train.shard:
            ranks.highest()  # The leader needs the other ranks' shards until it has written the model.


def _through_the_stages(
    spec: RunSpec, folder: RunFolder | None, ranks: Ranks, observer: Observer, afterwards: ExitStack
) -> Job:
    # Only the leader has a folder, and so only the leader spends budget and writes.
    spending = None
    if folder is not None:
        spending = afterwards.enter_context(Spending.opened(spec.config, spec.objective, folder))

    data = read_data(spec, folder, ranks, observer.progress)
    agreed = agree_on_plan(spec, data, spending, ranks)  # This rehearses the survey first.
    rows = encode_rows(data, agreed.commitment.encoding, ranks)
    del data  # which holds several numbers for each row
    built = build_model(spec, agreed, ranks, afterwards)
    trainer = build_trainer(spec, agreed, rows, built, spending, ranks, observer.progress)

    # Every check has passed, and nothing has been spent or written.
    recorder = Recorder(trainer)
    if spending is not None:
        charges = pay_for_run(spec.settings, agreed.commitment, agreed.start, agreed.stop, spending)
        recorder = begin_record(spec, agreed, rows, built, trainer, spending, charges, observer)
    return_freed_memory()  # The steps could use little of what a large table has left in the heap.
    loop = Loop(trainer, recorder, ranks, spec.config.train.checkpoint_minutes, observer.progress)
    return Job(built.prepared.model, loop)
