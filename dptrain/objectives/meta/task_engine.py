"""Each task's meta-gradient, and checks of the model on synthetic tasks. Noise comes later, on the sum."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT, TARGET, Batch
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError, brief
from dptrain.findings import Finding
from dptrain.findings.about_objectives import TasksNotVectorised
from dptrain.gradients.checks.id_inputs import table_sizes
from dptrain.gradients.checks.inspection import describe, refuse_leaks
from dptrain.gradients.checks.random_draws import shared_draws
from dptrain.gradients.isolation import isolated
from dptrain.objectives.meta.implicit import inner_loop, meta_gradient
from dptrain.objectives.meta.learner import Learner
from dptrain.objectives.meta.task_settings import MetaSettings, Tasks, TaskShape
from dptrain.privacy.contribution import Dense, UnitGradients

# The number of values that the tasks vectorised together may hold. Beyond its cache, a CPU is faster on one
# task at a time.
CPU_VALUES = 2**22
DEVICE_VALUES = 2**27
MOST_AT_ONCE = 64
ACTIVATIONS = 8  # activations per input value; a rough estimate that affects only speed


@dataclass
class TaskEngine:
    """The Engine whose units are tasks. Each adapts its own copy of the weights, which is then discarded."""

    learner: Learner
    shape: TaskShape
    settings: MetaSettings
    features: Callable[[Tensor], Tensor] | None = None  # the model's frozen first part
    at_once: int = 1  # tasks that are vectorised together

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each task's meta-gradient, written out."""
        chunks = zip(units[INPUT].split(self.at_once), units[TARGET].split(self.at_once), strict=True)
        gradients = self.learner.unflatten(torch.cat([self._meta_gradients(*chunk) for chunk in chunks]))
        return [Dense(gradients[name]) for name, value in self.learner.adapted.items() if value.requires_grad]

    @torch.no_grad()
    def accuracies(self, start: Tensor, inputs: Tensor, targets: Tensor) -> Tensor:
        """[tasks]: the share of each task's queries that are right after adapting from `start` [1, n]."""
        support, (queries, answers) = self._divide(inputs, targets)
        weights = inner_loop(self.learner.loss(*support), start.expand(len(inputs), -1), self.settings)
        outputs = self.learner.outputs(weights, queries)
        return ((outputs.argmax(dim=2) == answers) & outputs.isfinite().all(dim=2)).float().mean(dim=1)

    def _meta_gradients(self, inputs: Tensor, targets: Tensor) -> Tensor:
        start = self.learner.start(len(inputs))
        if targets.shape[1] == 1:  # a person with one row has no query
            return torch.zeros_like(start)
        support, query = self._divide(inputs, targets)
        with isolated(self.learner.module, {}):  # for the backward passes, which may have hooks
            return meta_gradient(self.learner.loss(*support), self.learner.loss(*query), start, self.settings)

    @torch.no_grad()
    def _divide(self, inputs: Tensor, targets: Tensor) -> tuple[Tasks, Tasks]:
        self.learner.module.eval()  # the solve needs one fixed loss, so dropout is off
        if self.features:
            inputs = self.features(inputs.flatten(0, 1)).unflatten(0, targets.shape)
        return self.shape.divide(inputs, targets)


def tasks_at_once(engine: TaskEngine, encoding: Encoding, device: torch.device) -> tuple[int, list[Finding]]:
    """Refuse a model that cannot be meta-trained. Returns how many tasks to vectorise, and any fallback."""
    module = engine.learner.module

    def run(batch: Batch) -> Tensor:
        return module(batch[INPUT])

    @torch.no_grad()
    def run_isolated(batch: Batch) -> Tensor:
        with isolated(module, {}):
            return run(batch)

    # Two synthetic tasks, each with two ways of one shot and one query.
    probe = Probe.of(encoding, table_sizes(module), device)
    if not engine.features:
        probe = probe.accepted_by(run_isolated, 8)
    inputs = probe.batch(8)[INPUT].unflatten(0, (2, 4))
    tasks = {INPUT: inputs, TARGET: torch.tensor([[0, 0, 1, 1], [0, 0, 1, 1]], device=device)}
    first, second = ({INPUT: engine.features(task) if engine.features else task} for task in inputs)
    if refuse_leaks(module, run, first, second):
        raise DptrainError(f"{describe(module, '')} lets one row's output depend on other rows")
    small = replace(engine, shape=replace(engine.shape, ways=2, shots=1, queries=1), at_once=1)
    try:
        small(tasks)
    except (RuntimeError, IndexError) as error:
        message = f"objective=meta cannot differentiate this model: {brief(error)}"
        if not engine.settings.first_order:
            message += "\nobjective.first_order=true needs no second derivative."
        raise DptrainError(message) from error

    weights = engine.learner.start(1).numel()
    values_per_task = weights + ACTIVATIONS * engine.shape.rows * math.prod(encoding.input_shape)
    most_values = CPU_VALUES if device.type == "cpu" else DEVICE_VALUES
    count = min(most_values // values_per_task, MOST_AT_ONCE)
    if count < 2 or shared_draws(lambda: run_isolated(first), device):
        return 1, []
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*performance drop.*")  # vmap would loop anyway
            replace(small, at_once=2)(tasks)
    except Exception as error:  # the loop has just worked, so any error here comes from vmap
        return 1, [TasksNotVectorised(brief(error))]
    return count, []
