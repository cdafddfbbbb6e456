"""objective=meta: meta-learning, with tasks as the units.

A task is a few labelled rows. The model adapts to its support rows, and is scored on its query rows. What is
trained is the weights that every task starts from, and what is clipped is each task's meta-gradient.

    task_settings.py     the settings, and the shape of a task
    tasks.py, draws.py   from a dataset to a fixed collection of tasks
    learner.py           the model as a function of one vector of weights per task
    implicit.py          adaptation and the meta-gradient
    task_engine.py       the engine, and the checks of the model
    gates.py             pruning a convolution's kernels
    task_problem.py      all of these as a Problem for the loop
    evaluation.py        the test tasks
    adapt.py             a finished run on a new task
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from dptrain.config.schema import EACH_ROW, DatasetConfig
from dptrain.data.estimates import classes
from dptrain.data.labels import Labels, Outputs, declared_classes
from dptrain.data.rows import INPUT, TARGET
from dptrain.data.survey import Unsurveyed
from dptrain.errors import DptrainError, SettingError
from dptrain.models.network import Network
from dptrain.objectives.classification import Classification
from dptrain.objectives.meta.adapt import SupportLabels, adapted
from dptrain.objectives.meta.task_problem import MetaProblem
from dptrain.objectives.meta.task_settings import MetaSettings
from dptrain.objectives.meta.tasks import as_tasks
from dptrain.objectives.objective import Conflict, Objective, Predictor, Setup, Support
from dptrain.privacy.tally import Tally

# The settings that say how rows are cut into tasks, and so do nothing where a task is a person.
_CUTTING = ("ways", "queries", "train_classes", "test_classes", "rotate")


@dataclass
class Meta(MetaSettings, Objective):
    """Learns a starting model that adapts to a new task from a few labelled rows."""

    tests_on_new_classes = True

    def check_settings(self) -> None:
        """Refuse values that do not fit each other."""
        if self.inner_lr * self.proximal >= 2:
            raise SettingError(
                "objective.inner_lr x objective.proximal must be below 2, or adaptation diverges"
            )
        if self.prune_start >= self.prune_end:
            raise SettingError("objective.prune_start must be below objective.prune_end")

    def selects_classes(self, labels: Labels) -> bool:
        """True unless the classes are declared."""
        return labels.declared is None

    def select_classes(self, labels: Labels, tally: Tally) -> dict[str, Any]:
        """The dataset's classes. `as_units` replaces them by the ways of a task, unless tasks are people."""
        return classes.select_classes(labels, tally)

    def name_outputs(self, labels: Labels) -> Outputs:
        """The declared classes."""
        return Outputs(declared_classes(labels.declared or [], labels.most_classes))

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """Class numbers [rows]. Unless tasks are people, a test Dataset may number classes of its own."""
        if labels.users is None and not set(labels.class_names or []) & set(outputs):
            labels = replace(labels, class_names=None, selected=False)
        return classes.class_targets(labels, outputs)

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """A label is one of the classes."""
        return classes.class_rule(outputs)

    def conflicts(self) -> list[Conflict]:
        """What cannot work when a unit is a task."""

        def only(key: str, value: object, reason: str) -> Conflict:
            return Conflict(
                key, lambda given: given == value, f"{key} does not work with objective=meta: {reason}"
            )

        conflicts = [
            only("train.microbatches", None, "each task is clipped alone"),
            only("train.augmentations", None, "objective.rotate turns images"),
            only("train.engine", "auto", "it has an engine of its own"),
            only("device.precision", "fp32", "the conjugate-gradient solve needs fp32"),
            Conflict(
                "compress.kind",
                lambda kind: kind != "public",
                "compress=public does not work with objective=meta: the public rows are not tasks",
            ),
            Conflict(
                "noise.kind",
                lambda kind: self.episodes is None or kind == "none",
                "objective.episodes redraws tasks from a shared pool, which protects no record: "
                "set objective.episodes=null for disjoint tasks, or noise=none",
            ),
        ]
        for key in (*_CUTTING, "episodes"):
            if getattr(self, key) not in (None, False):
                message = f"objective.{key} has no effect with dataset.user: a task is a person's rows"
                conflicts.append(Conflict("dataset.user", lambda user: user in (None, EACH_ROW), message))
        return conflicts

    def unit(self, dataset: DatasetConfig) -> str:
        """A task."""
        return "task"

    def unit_identity(self, dataset: DatasetConfig) -> object:
        """Tasks are the same units only if they are the same people, or were cut in the same way."""
        if dataset.ids:
            return "task", dataset.ids
        cutting = [dataset, self.shots, *(getattr(self, key) for key in _CUTTING)]
        return "task", repr(cutting)

    def as_units(self, source: Unsurveyed, dataset: DatasetConfig) -> Unsurveyed:
        """The dataset as a fixed collection of tasks."""
        return as_tasks(source, self, dataset)

    def problem(self, setup: Setup) -> MetaProblem:
        """Check the model on synthetic tasks, and make it ready for the loop."""
        return MetaProblem(self, setup)

    def predictor(
        self, network: Network, device: torch.device, dataset: DatasetConfig, support: Support | None
    ) -> Predictor:
        """A classifier: a copy of the model, adapted to the support rows."""
        if support is None:
            raise DptrainError(
                "a run with objective=meta, and no other, needs --support: labelled rows to adapt to"
            )
        personal = dataset.ids is not None
        if personal:  # every person has the same classes
            scorer = Classification()
            names = network.encoding.outputs
            rows = support(scorer, names)
        else:  # the support rows bring classes of their own
            scorer = SupportLabels(ways=len(network.encoding.outputs))
            rows = support(scorer, [])
            names = scorer.classes
        batch = rows.to(device).take(torch.arange(len(rows)))
        module = adapted(self, network.module, batch[INPUT], batch[TARGET], personal)
        classifier = Network(module, replace(network.encoding, outputs=names))
        return replace(scorer.predictor(classifier, device, dataset, None), has_test_rows=False)


OBJECTIVE = Meta
