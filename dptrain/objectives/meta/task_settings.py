"""The settings of meta-learning, and the shape of a task that follows from them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dptrain.config import fields
from dptrain.privacy.transfer import send

DEFAULT_WAYS = 5
# Inputs [tasks, rows, ...] and their targets [tasks, rows].
Tasks = tuple[Tensor, Tensor]


@dataclass
class MetaSettings:
    """The settings of objective=meta. Each is explained in conf/objective/meta.yaml."""

    # The tasks
    ways: int | None = fields.number(None, at_least=2, at_most=10**4)
    shots: int = fields.number(1, at_least=1, at_most=10**4)
    queries: int | None = fields.number(None, at_least=1, at_most=10**4)
    train_classes: list[str] | None = None
    test_classes: list[str] | None = None
    episodes: int | None = fields.number(None, at_least=1, at_most=10**6)
    rotate: bool = False
    test_tasks: int = fields.number(2, at_least=2, at_most=10**5)
    # Adaptation and the meta-gradient
    inner_steps: int = fields.number(1, at_least=1, at_most=10**5)
    inner_lr: float = fields.number(0.1, above=0)
    proximal: float = fields.number(1.0, above=0)
    head: str = fields.choice("auto", "zero", "learned")
    first_order: bool = False
    cg_steps: int = fields.number(1, at_least=1, at_most=10**4)
    cg_damping: float = fields.number(0.0, at_least=0)
    cg_tolerance: float = fields.number(0.0, at_least=0, below=1)
    # Kernel selection
    kernel_budget: float = fields.number(1.0, above=0, at_most=1)
    prune_start: float = fields.number(0.0, at_least=0, below=1)
    prune_end: float = fields.number(1.0, above=0, at_most=1)
    budget_penalty: float = fields.number(0.0, at_least=0)
    gate_l1: float = fields.number(0.0, at_least=0)
    gate_scale: float = fields.number(1.0, above=0)


@dataclass(frozen=True)
class TaskShape:
    """How a task's rows divide into the support set, which it adapts on, and the queries, which score it."""

    ways: int
    shots: int
    queries: int  # the query rows of each way
    personal: bool  # a task is one person's rows, however many, with the dataset's own classes as ways

    @classmethod
    def of(cls, settings: MetaSettings, personal: bool, classes: int) -> "TaskShape":
        """The shape of the tasks on a dataset with that many classes."""
        queries = settings.queries or settings.shots
        if personal:
            return cls(classes, settings.shots, queries, personal=True)
        return cls(settings.ways or DEFAULT_WAYS, settings.shots, queries, personal=False)

    @property
    def group(self) -> int:
        """The number of rows of one way: its shots and its queries."""
        return self.shots + self.queries

    @property
    def rows(self) -> int:
        """The number of rows in an N-way task."""
        return self.ways * self.group

    def divide(self, inputs: Tensor, targets: Tensor) -> tuple[Tasks, Tasks]:
        """The support set and the query set of each task, both as (inputs, targets).

        `inputs` are [tasks, rows, ...] and `targets` [tasks, rows]. The support rows are evenly spaced among
        the task's rows sorted by class, so each class has its share of them.
        """
        rows = targets.shape[1]
        count = self.ways * self.shots
        if self.personal:
            count = min(count, (rows + 1) // 2)
        support = torch.zeros(rows, dtype=torch.bool)
        support.index_fill_(0, torch.arange(count) * rows // count, value=True)
        support_first = send((~support).argsort(stable=True), targets.device)
        order = targets.argsort(dim=1, stable=True)[:, support_first]
        task = torch.arange(len(targets), device=targets.device)[:, None]
        inputs = inputs[task, order]
        targets = targets[task, order]
        return (inputs[:, :count], targets[:, :count]), (inputs[:, count:], targets[:, count:])
