"""A job in its caller's own process: run whole, or handed over one step at a time."""

import weakref
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from torch import nn

from dptrain.config.parsed import ParsedSettings
from dptrain.data.readers.custom import ForModel
from dptrain.errors import DptrainError
from dptrain.models.lending import lent
from dptrain.models.preparation import output_count
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import generators_restored
from dptrain.reports.python_warnings import WarningObserver
from dptrain.runs.folder import RunFolder
from dptrain.runs.new_run import new_run
from dptrain.training.job import Job, opened_job, run_job
from dptrain.training.stages.specify_run import UserParts


@dataclass(frozen=True)
class Step:
    """One private step, which has been charged for."""

    number: int  # from 1
    _plan: Plan = field(repr=False)

    @property
    def epoch(self) -> float:
        """The expected passes over the data so far."""
        return self.number * self._plan.sample_rate

    @cached_property
    def epsilon(self) -> float:
        """What the run has spent, this step included; infinite without noise. Computed on demand."""
        return self._plan.epsilon(self._plan.charges_before_training() + self._plan.charges(0, self.number))


class Steps:
    """The steps of one run, to be iterated once. The run is finished when the iteration ends or is left.

    `model` is the module being trained, and `run_dir` its folder. `summary` is empty until the run is
    finished, and stays so on the ranks that do not lead.
    """

    def __init__(self, settings: ParsedSettings, place: str, parts: UserParts) -> None:
        self.summary: dict[str, Any] = {}
        self.run_dir = str(Path(place).absolute())
        # The generator holds no reference to this object, so that dropping it finishes the run at once.
        self._steps = _handed_over(settings, RunFolder(self.run_dir), parts, self.summary)
        job = next(self._steps)
        assert isinstance(job, Job)
        self.model: nn.Module = job.model.module
        self._count = job.loop.trainer.private_step.stop
        self._finalizer = weakref.finalize(self, self._steps.close)  # at the latest, before Python exits

    def __len__(self) -> int:
        """The number of steps that the budget allows."""
        return self._count

    def __iter__(self) -> Iterator[Step]:
        if not self._finalizer.alive:
            raise DptrainError("these steps have ended, and their run is finished: call dptrain.steps again")
        return self._until_left()

    def __next__(self) -> Step:
        step = next(self._steps)
        assert isinstance(step, Step)
        return step

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the run after the steps taken so far. Leaving a `for` loop does this too."""
        self._finalizer()

    def _until_left(self) -> Iterator[Step]:
        with closing(self):
            yield from iter(self.__next__, None)


def run_from_python(settings: ParsedSettings, place: str, parts: UserParts) -> dict[str, Any]:
    """Train to the end, and return the summary with `run_dir`. The caller's generators are restored."""
    run_dir = Path(place).absolute()
    with (
        _model_returned(parts.model),
        new_run(settings.plain, RunFolder(run_dir), resumable=True) as folder,
        generators_restored(),
    ):
        summary = run_job(settings, folder, WarningObserver(), with_output_count(settings, parts))
    if folder is None:  # This rank does not lead.
        return {}
    return summary | {"run_dir": str(run_dir)}


def _handed_over(
    settings: ParsedSettings, folder: RunFolder, parts: UserParts, summary: dict[str, Any]
) -> Generator[Job | Step, None, None]:
    """Yields the job, and then its steps. Once those end or it is closed, it fills in `summary`."""
    with (
        _model_returned(parts.model),
        new_run(settings.plain, folder) as locked,
        opened_job(settings, locked, WarningObserver(), with_output_count(settings, parts)) as job,
    ):
        interrupt = None
        try:
            with suppress(GeneratorExit), closing(job.loop.steps()) as numbers:
                yield job
                for number in numbers:
                    yield Step(number, job.loop.trainer.plan)
        except KeyboardInterrupt as error:  # the caller keeps the model, so it gets a statement too
            interrupt = error
        finished = job.loop.recorder.finish()  # It is empty on a rank that does not lead.
        if finished:
            summary.update(finished, run_dir=str(folder.path))
        if interrupt is not None:
            raise interrupt


def with_output_count(settings: ParsedSettings, parts: UserParts) -> UserParts:
    """The parts, with the caller's Dataset able to learn how many outputs the caller's model has."""
    if parts.model is None or parts.dataset is None:
        return parts
    count = partial(output_count, parts.model, lengths=settings.config.dataset.lengths)
    return replace(parts, dataset=ForModel(parts.dataset, count))


def _model_returned(model: nn.Module | None) -> AbstractContextManager[None]:
    return nullcontext() if model is None else lent(model)
