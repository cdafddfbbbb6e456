"""A finished run, adapted to a new task in the way that its test tasks were."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dptrain.data.estimates import classes
from dptrain.data.labels import Labels, Texts
from dptrain.errors import DptrainError
from dptrain.models.network import logits
from dptrain.objectives.classification import Classification
from dptrain.objectives.meta.gates import Gated
from dptrain.objectives.meta.implicit import inner_loop
from dptrain.objectives.meta.learner import Learner
from dptrain.objectives.meta.task_settings import MetaSettings
from dptrain.user_text import fold


@dataclass
class SupportLabels(Classification):
    """Classification on a support set's own classes, which replace the run's ways and are matched by name."""

    ways: int = 2

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """Each row's position in `outputs`. If those are empty, the labels give them: see `classes`."""
        spellings, codes = _as_text(labels)
        if not outputs:
            present = [spellings[code] for code in np.unique(codes)]
            ordered = sorted(present) if labels.columns else present
            self.classes = list({fold(name): name for name in ordered}.values())
            outputs = self.classes
            if not 2 <= len(outputs) <= self.ways:
                taken = "2" if self.ways == 2 else f"2 to {self.ways}"
                raise DptrainError(
                    f"--support: {labels.source} has {len(outputs)} class(es); this run takes {taken}"
                )
        return classes.class_targets(Labels(labels.source, labels.where, [(spellings, codes)]), outputs)


def _as_text(labels: Labels) -> Texts:
    if labels.texts is not None and not isinstance(labels.numbers, np.ndarray):
        return labels.texts[0]
    numbers = labels.numbers if isinstance(labels.numbers, np.ndarray) else labels.vectors()
    if numbers.size != len(numbers):
        raise DptrainError(f"{labels.source} has {numbers[0].size} labels a row, and a task needs one")
    values, codes = np.unique(numbers.ravel(), return_inverse=True)
    if numbers is labels.numbers:
        return [str(value) for value in values], codes
    names = dict(enumerate(labels.class_names or []))  # a Dataset's labels are numbers of its classes
    return [names.get(value, f"{value:.15g}") for value in values.tolist()], codes


class _FirstOutputs(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, outputs: Tensor) -> Tensor:
        return torch.atleast_2d(logits(outputs))[:, : self.count]


@torch.no_grad()
def adapted(
    settings: MetaSettings, module: nn.Module, inputs: Tensor, targets: Tensor, personal: bool = False
) -> nn.Module:
    """A copy of `module` after the inner steps on a support set, with one output for each class of that set.

    Parameters that do not require grad stay as they are. The result has no privacy guarantee for the support
    set.
    """
    network = copy.deepcopy(module).eval()
    ways = logits(network(inputs[:1].clone())).shape[-1]
    class_count = int(targets.max()) + 1
    if class_count > ways:
        raise DptrainError(
            f"the support set has {class_count} classes, and this run adapts to {ways} at most"
        )
    if personal:
        # A person's classes are the dataset's own, so all are kept even if the support set lacks some.
        class_count = ways

    gated = Gated(network, settings)
    if gated.kernels:
        gated.kept = torch.cat([norms.flatten() > 0 for norms in gated.kernel_norms()])
    learner = Learner(gated)
    weights = inner_loop(learner.loss(inputs[None], targets[None]), learner.start(1), settings)
    if not weights.isfinite().all():
        raise DptrainError(
            "adaptation diverged: check that the support rows are scaled like the training rows"
        )
    for name, values in learner.unflatten(weights[0]).items():
        learner.adapted[name].copy_(values)
    return nn.Sequential(network, _FirstOutputs(class_count)).eval()
