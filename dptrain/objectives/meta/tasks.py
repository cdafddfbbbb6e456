"""A dataset as a fixed collection of tasks, each of them one unit."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from dptrain.config.schema import DatasetConfig
from dptrain.data.encoding import Encoding
from dptrain.data.rows import Rows
from dptrain.data.source import EncodedSource, Source
from dptrain.data.survey import Unsurveyed
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_objectives import ClassesTooSmall, TasksCut
from dptrain.objectives.meta import draws
from dptrain.objectives.meta.draws import SelectedRows, choose_classes, pool
from dptrain.objectives.meta.task_settings import MetaSettings, TaskShape
from dptrain.privacy.statistics import PublicFacts, Statistics

# What a run's privacy statement lists among the facts that it takes to be public.
PERSONAL = "that each task is one person's rows; the guarantee is for adding or removing one whole task"
PARTITIONED = (
    "how the rows were read and cut into tasks, with each row in one task at most; the guarantee is for "
    "adding or removing one task of that fixed collection, not one row of the file, which would cut all anew"
)
REDRAWN = "everything: episodes are redrawn from a shared pool, which protects no record"
TEST_ROWS_FROM_TRAINING_FILE = (
    "that the test tasks are made of the training file's rows of the held-out classes"
)


def as_tasks(source: Unsurveyed, settings: MetaSettings, dataset: DatasetConfig) -> Unsurveyed:
    """The data with its training rows grouped into tasks, which `Rows.users` numbers.

    Its test rows are the pool that the test tasks are drawn from.
    """
    if dataset.ids is not None:
        return replace(source, settled=lambda answers: PersonalTasks(source.settled(answers)))
    if source.needs_statistics:
        raise DptrainError(f"objective=meta on dataset={dataset.kind} needs dataset.user: one task a person")
    # The guarantee is for the collection of tasks as it is cut here, so the cutting sees the exact classes.
    settled = source.under(source.answers(PublicFacts()))
    encoding = settled.fit(None)
    train, test = settled.encode(encoding)
    tasks = _class_tasks(settings, encoding, train, test)
    findings = [*settled.findings, *settled.findings_under(encoding), *tasks.findings]
    return Unsurveyed.without_questions(replace(tasks, findings=findings, held_out=settled.held_out))


@dataclass(frozen=True)
class PersonalTasks:
    """A Source in which each person's rows are one task. It wraps the Source of those people."""

    people: Source

    @property
    def units(self) -> int:
        """The number of tasks, which is the number of people."""
        return self.people.units

    @property
    def held_out(self) -> float:
        """The share of the people that the split was to take as test tasks."""
        return self.people.held_out

    @property
    def needs_statistics(self) -> bool:
        """Whether the wrapped source spends budget in `fit`. Making the tasks spends none."""
        return self.people.needs_statistics

    @property
    def findings(self) -> list[Finding]:
        """What the wrapped source found in its files."""
        return self.people.findings

    def fit(self, statistics: Statistics | None) -> Encoding:
        """The wrapped source's encoding, whose public facts also say that a task is one person."""
        encoding = self.people.fit(statistics)
        return replace(encoding, public=[*encoding.public, PERSONAL])

    def reuse(self, earlier: Encoding) -> Encoding:
        """The people's encoding, with the estimates of an earlier run."""
        encoding = self.people.reuse(earlier)
        return replace(encoding, public=[*encoding.public, PERSONAL])

    def encode(self, encoding: Encoding) -> tuple[Rows, Rows | None]:
        """The wrapped source's training and test rows, which must have one input of one shape."""
        _require_one_input(encoding)
        return self.people.encode(encoding)

    def findings_under(self, encoding: Encoding) -> list[Finding]:
        """What the wrapped source finds under that encoding."""
        return self.people.findings_under(encoding)


def _class_tasks(settings: MetaSettings, encoding: Encoding, train: Rows, test: Rows | None) -> EncodedSource:
    """N-way tasks from the training classes, and the rows of the held-out classes as the test rows."""
    _require_one_input(encoding)
    shape = TaskShape.of(settings, personal=False, classes=len(encoding.outputs))
    if settings.rotate and (len(encoding.input_shape) != 3 or len(set(encoding.input_shape[1:])) > 1):
        raise DptrainError(
            f"objective.rotate needs square images, and these are shaped {encoding.input_shape}"
        )
    training_classes, test_classes = choose_classes(settings, shape.ways, encoding.outputs, train, test)
    public = [*encoding.public, PARTITIONED if settings.episodes is None else REDRAWN]

    training_pool = pool(train, training_classes, shape)
    findings = _check_classes(training_pool, training_classes, "training", shape)
    test_pool = None
    if test_classes:
        if test is not None:
            test_pool = pool(test, test_classes, shape)
        if test_pool is None or len(test_pool.targets.unique()) < shape.ways:
            test_pool = pool(train, test_classes, shape)
            public.append(TEST_ROWS_FROM_TRAINING_FILE)
        findings += _check_classes(test_pool, test_classes, "test", shape)

    by_class = draws.rows_by_class(training_pool.targets.numpy())
    if settings.episodes is None:
        tasks = draws.partition(by_class, shape)
    else:
        tasks = draws.episodes(by_class, shape, settings.episodes)
    held_out = tuple(encoding.outputs[number] for number in test_classes)
    findings.append(TasksCut(len(tasks), shape.ways, shape.shots, len(by_class), held_out))
    ways = [f"way{number}" for number in range(shape.ways)]
    units = _as_units(training_pool, tasks, shape, settings.rotate)
    return EncodedSource(units, test_pool, replace(encoding, outputs=ways, public=public), findings)


def _as_units(rows: Rows, tasks: np.ndarray, shape: TaskShape, rotate: bool) -> Rows:
    turns = None
    # Each way of each task gets one rotation. Adding rotated copies to the pool instead would put a record in
    # four tasks.
    if rotate:
        each_way = np.random.RandomState(1).randint(4, size=len(tasks) * shape.ways, dtype=np.int64)
        turns = torch.from_numpy(each_way).repeat_interleave(shape.group)
    return Rows.of(
        SelectedRows(rows.inputs, torch.from_numpy(tasks).flatten(), turns),
        targets=torch.arange(shape.ways).repeat_interleave(shape.group).repeat(len(tasks)),
        users=torch.arange(len(tasks)).repeat_interleave(shape.rows),
    )


def _require_one_input(encoding: Encoding) -> None:
    if not encoding.structure.has_one_fixed_input:
        raise DptrainError("objective=meta needs items with one input of one shape, and a class")


def _check_classes(rows: Rows, classes: list[int], side: str, shape: TaskShape) -> list[Finding]:
    """Refuse a pool of rows that has too few classes for a task. Note any of `classes` that it lacks."""
    usable = len(rows.targets.unique())
    if usable < shape.ways:
        raise DptrainError(
            f"objective.ways={shape.ways} needs as many {side} classes of {shape.group} rows "
            f"(shots + queries), and there are {usable}.\nLower these, or choose objective.test_classes."
        )
    if usable < len(classes):
        return [ClassesTooSmall(len(classes) - usable, side, rows_needed=shape.group)]
    return []
