"""Which classes make the training and the test tasks, and the drawing of N-way tasks from their rows.

A task is a list of row numbers, one way (one of its N classes) after another. The draws are public and
repeatable: every rank, and a resumed run, must find the same tasks.
"""

import random
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
import torch
from torch import Tensor

from dptrain.data.rows import Column, Rows
from dptrain.errors import DptrainError
from dptrain.objectives.meta.task_settings import MetaSettings, TaskShape
from dptrain.privacy.transfer import send

TEST_PERCENT = 30


@dataclass(frozen=True)
class SelectedRows:
    """A Column whose row i is row `rows[i]` of another Column, optionally rotated."""

    inputs: Column
    rows: Tensor
    turns: Tensor | None = None  # quarter turns of each row's image

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Tensor) -> Tensor:
        """The underlying column's rows [len(rows), ...], each rotated by its number of quarter turns."""
        taken = self.inputs.take(self.rows[rows])
        if self.turns is None:
            return taken
        turned = torch.stack([taken.rot90(turns, (2, 3)) for turns in range(4)])
        return turned[send(self.turns[rows], taken.device), torch.arange(len(rows), device=taken.device)]

    def to(self, device: torch.device) -> "SelectedRows":
        """The same selection, with the underlying column on `device` if it can be kept there."""
        return replace(self, inputs=self.inputs.to(device))


def choose_classes(
    settings: MetaSettings, ways: int, names: list[str], train: Rows, test: Rows | None
) -> tuple[list[int], list[int]]:
    """The numbers of the training classes and of the test classes. No class is in both."""
    present = train.targets.unique().tolist()
    training = _matching("train_classes", settings.train_classes, names)
    held_out = _matching("test_classes", settings.test_classes, names)
    if held_out is None:
        held_out = _default_test_classes(len(names), ways, present, training, test)
    if training is None:
        return sorted(set(present) - set(held_out)), held_out
    if both := set(training) & set(held_out):
        raise DptrainError(f"objective.train_classes names {names[min(both)]!r}, which is a test class")
    return training, held_out


def _default_test_classes(
    count: int, ways: int, present: list[int], training: list[int] | None, test: Rows | None
) -> list[int]:
    """Those that only the test rows have, if they fill a task; else all but `training`, or else the last."""
    if test is not None:
        only_in_test = set(test.targets.unique().tolist()) - set(present)
        if len(only_in_test) >= ways:
            return sorted(only_in_test)
    if training is not None:
        return sorted(set(range(count)) - set(training))
    last = max(ways, count * TEST_PERCENT // 100)
    return list(range(count))[-last:]


def pool(split: Rows, classes: list[int], shape: TaskShape) -> Rows:
    """The rows of those of `classes` that have at least shots + queries rows, enough for one way."""
    enough = torch.bincount(split.targets)[split.targets] >= shape.group
    rows = (enough & torch.isin(split.targets, torch.tensor(classes, dtype=torch.int64))).nonzero()[:, 0]
    return Rows.of(SelectedRows(split.inputs, rows), split.targets[rows])


def _matching(key: str, patterns: list[str] | None, names: list[str]) -> list[int] | None:
    if patterns is None:
        return None
    numbers: set[int] = set()
    for pattern in map(str, patterns):
        matches = {n for n, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)}
        if not matches:
            raise DptrainError(
                f"objective.{key}: {pattern!r} matches no class; their names are like {', '.join(names[:4])}"
            )
        numbers |= matches
    return sorted(numbers)


def rows_by_class(targets: np.ndarray) -> list[np.ndarray]:
    """The row numbers of each distinct value in `targets`, in ascending order of the value."""
    order = np.argsort(targets, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(targets[order])) + 1)


def partition(classes: list[np.ndarray], shape: TaskShape) -> np.ndarray:
    """Row numbers [tasks, rows] of as many disjoint tasks as the classes can fill."""
    state = np.random.RandomState(0)  # the one NumPy generator whose stream never changes between versions
    shuffled = [state.permutation(rows) for rows in classes]
    groups_left = np.array([len(rows) // shape.group for rows in classes])
    tasks = []
    while np.count_nonzero(groups_left) >= shape.ways:
        tie_breaks = state.random_sample(len(groups_left))
        fullest = np.argsort(groups_left + tie_breaks, kind="stable")[-shape.ways :]
        groups_left[fullest] -= 1
        groups = []
        for chosen in state.permutation(fullest):
            start = groups_left[chosen] * shape.group
            groups.append(shuffled[chosen][start : start + shape.group])
        tasks.append(np.concatenate(groups))
    return np.stack(tasks)


def episodes(classes: list[np.ndarray], shape: TaskShape, count: int) -> np.ndarray:
    """Row numbers [count, rows] of independently drawn tasks.

    A row may be in any number of them, so a guarantee for one task protects no record.
    """
    state = random.Random(0)
    pools = [rows.tolist() for rows in classes]
    tasks = np.empty((count, shape.rows), dtype=np.int64)
    for task in tasks:
        task[:] = [row for pool in state.sample(pools, shape.ways) for row in state.sample(pool, shape.group)]
    return tasks
