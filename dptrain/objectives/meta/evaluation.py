"""The test tasks, and accuracy on them."""

import json
import math
import random
from itertools import groupby
from pathlib import Path

import torch
from scipy.special import stdtrit
from torch import Tensor

from dptrain.data.rows import INPUT, TARGET, Rows
from dptrain.errors import DptrainError, brief
from dptrain.files import write_whole
from dptrain.objectives.meta import draws
from dptrain.objectives.meta.task_engine import TaskEngine
from dptrain.objectives.meta.task_settings import TaskShape

FILE = "test_tasks.json"

# Row numbers in the pool of test rows. An N-way task lists one way after another.
Task = list[int]


def stored_tasks(test: Rows, shape: TaskShape, count: int, folder: Path | None) -> list[Task]:
    """The test tasks saved in the run folder. If there are none yet, they are drawn and saved."""
    if folder is not None and (folder / FILE).exists():
        return _read(folder / FILE, len(test), shape)
    tasks = _draw(test, shape, count)
    if folder is not None:
        stored = {"test_rows": len(test), "tasks": tasks}
        write_whole(folder / FILE, json.dumps(stored, separators=(",", ":")))
    return tasks


def accuracy(engine: TaskEngine, start: Tensor, test: Rows, tasks: list[Task]) -> tuple[float, float | None]:
    """The mean accuracy of the tasks after adapting from the weights `start` [1, n], and its uncertainty.

    The second value is the half-width of the 95% Student's t interval, or None for a single task.
    """
    per_task = accuracies(engine, start, test, tasks)
    if len(per_task) == 1:
        return float(per_task), None
    interval = stdtrit(len(per_task) - 1, 0.975) * per_task.std() / math.sqrt(len(per_task))
    return float(per_task.mean()), float(interval)


def accuracies(engine: TaskEngine, start: Tensor, test: Rows, tasks: list[Task]) -> Tensor:
    """float64 [tasks], in no set order: each one's accuracy after adapting from the weights `start`."""
    shape = engine.shape
    scores = [torch.zeros(0)]
    for _, same_length in groupby(sorted(tasks, key=len), key=len):
        for rows in torch.tensor(list(same_length)).split(engine.at_once):
            batch = test.take(rows.flatten())
            inputs = batch[INPUT].unflatten(0, rows.shape)
            targets = batch[TARGET].unflatten(0, rows.shape)
            if not shape.personal:  # a row's target is the number of its way, and not of its class
                targets = (torch.arange(shape.rows, device=targets.device) // shape.group).expand_as(targets)
            scores.append(engine.accuracies(start, inputs, targets).cpu())
    return torch.cat(scores).double()


def disjoint_tasks(test: Rows, shape: TaskShape) -> list[Task]:
    """Test tasks of which no two share a row, so that each is one unit of the noised metrics."""
    if shape.personal:
        return personal_tasks(test)
    return draws.partition(draws.rows_by_class(test.targets.cpu().numpy()), shape).tolist()


def personal_tasks(test: Rows) -> list[Task]:
    """The rows of each person who has more than one."""
    assert test.users is not None
    return [rows.tolist() for rows in draws.rows_by_class(test.users.numpy()) if len(rows) > 1]


def _draw(test: Rows, shape: TaskShape, count: int) -> list[Task]:
    if not shape.personal:
        return draws.episodes(draws.rows_by_class(test.targets.cpu().numpy()), shape, count).tolist()
    state = random.Random(0)
    if test.users is None:  # without ids, random sets of rows stand in for people
        tasks = [state.sample(range(len(test)), min(shape.rows, len(test))) for _ in range(count)]
    else:
        tasks = personal_tasks(test)
    tasks = [task for task in tasks if len(task) > 1]
    return state.sample(tasks, min(count, len(tasks)))


def _read(path: Path, rows: int, shape: TaskShape) -> list[Task]:
    def is_task(task: Task) -> bool:
        has_its_size = len(task) > 1 if shape.personal else len(task) == shape.rows
        return has_its_size and all(type(row) is int and 0 <= row < rows for row in task)

    try:
        stored = json.loads(path.read_text())
        fits = stored["test_rows"] == rows and all(map(is_task, stored["tasks"]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DptrainError(f"{path} cannot be read ({brief(error)}): delete it to draw it again") from error
    if not fits:
        raise DptrainError(
            f"{path} does not fit these test rows: restore them, or delete it to draw it again"
        )
    return stored["tasks"]
