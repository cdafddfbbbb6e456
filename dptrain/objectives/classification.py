"""objective=classification: one class a row, or a probability for each class, by cross-entropy."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.config import fields
from dptrain.data.labels import Labels, Outputs, RowTargets, declared_classes
from dptrain.data.rows import Batch
from dptrain.data.source import Encoding
from dptrain.data.survey import CLASSES
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError
from dptrain.gradients.engine import any_tensor
from dptrain.models.network import Network
from dptrain.objectives import noised, noised_risks, risks, selection
from dptrain.objectives.activations import logit_notes
from dptrain.objectives.calibration import curves, probabilities
from dptrain.objectives.calibration.recalibrated import Recalibrated
from dptrain.objectives.classes import class_targets, in_output_order, name_classes
from dptrain.objectives.noised import Estimate, Estimates
from dptrain.objectives.objective import Metrics, Prediction
from dptrain.objectives.supervised import RowResults, Supervised
from dptrain.objectives.thresholds import Decision
from dptrain.privacy.tally import Noised, Tally, one_hot

MOST_CLASSES_IN_MATRIX = 100


@dataclass
class Weighted(Supervised):
    """What the objectives with a weight for each class, and with label smoothing, share."""

    class_weights: list[float] | None = fields.number(None, at_least=0)
    label_smoothing: float = fields.number(0.0, at_least=0, below=1)

    def zero_cause(self) -> str | None:
        """A class weight of 0."""
        return "every row may be in a class whose weight is 0" if 0 in (self.class_weights or []) else None

    @property
    def needs_calibration(self) -> bool:
        """True with class weights, which clipping would undo if they acted on the loss alone."""
        return self.class_weights is not None

    def prepare(self, network: Network, probe: Probe) -> None:
        """Check the number of class weights, and put them on the device."""
        names, given = network.encoding.outputs, self.class_weights
        if given is not None and len(given) != len(names):
            raise DptrainError(
                f"objective.class_weights has {len(given)} weights for {len(names)} classes: "
                + ", ".join(names[:10])
            )
        self._weights = None if given is None else torch.tensor(given, device=probe.device)

    def check(self, network: Network, batch: Batch) -> list[str]:
        """Refuse class weights that leave nothing to learn."""
        if self.class_weights is not None and not any(self.class_weights):
            raise DptrainError("objective.class_weights are all 0, so no class would be learnt")
        return super().check(network, batch)

    def noised_loss(self, losses: np.ndarray, classes: int, tally: Tally, units: Noised) -> Estimate:
        """The mean cross-entropy, with a cap on each row's that is the higher the less the noise matters."""
        cap = math.log(classes) + 1.5 * math.log(max(float(units.values) / tally.deviation, 10))
        return noised.mean_loss(losses, tally, units, cap * max(self.class_weights or [1.0]))

    def cross_entropy(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """F.cross_entropy's losses [...], for outputs [..., classes], and class numbers or probabilities."""
        surprise = -outputs.log_softmax(-1)
        if self._weights is not None:
            surprise = surprise * self._weights
        if targets.is_floating_point():
            losses = (surprise * targets).sum(-1)
        else:
            losses = surprise.gather(-1, targets[..., None])[..., 0]
        return losses.lerp(surprise.mean(-1), self.label_smoothing) if self.label_smoothing else losses


@dataclass
class Classification(Weighted, Recalibrated):
    """A label is a class's name or number. A soft label is a row of probabilities that sum to 1."""

    def name_outputs(self, labels: Labels) -> Outputs:
        """The declared classes, or else those of the labels."""
        if (soft := _soft_labels(labels)) is None:
            return name_classes(labels)
        _refuse_odd(labels, soft)
        return self._soft_outputs(labels, soft)

    def _soft_outputs(self, labels: Labels, soft: np.ndarray) -> Outputs:
        names = list(
            labels.columns or labels.declared or labels.class_names or map(str, range(soft.shape[1]))
        )
        if labels.columns and labels.declared:
            raise DptrainError(
                "dataset.classes has no effect beside several label columns, which name the classes"
            )
        return Outputs(declared_classes(names))

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """Class numbers [rows], or probabilities [rows, classes]."""
        if (soft := _soft_labels(labels)) is None:
            return class_targets(labels, outputs)
        _refuse_odd(labels, soft)
        return _soft_targets(labels, soft, outputs)

    def selects_classes(self, labels: Labels) -> bool:
        """True for undeclared classes, unless the labels are soft."""
        return labels.declared is None and _soft_labels(labels, lenient=True) is None

    def select_classes(self, labels: Labels, tally: Tally) -> dict[str, Any]:
        """The classes that many units have."""
        return selection.select_classes(labels, tally)

    def public_outputs(self, labels: Labels) -> list[str]:
        """The declared classes, or one for each of a soft label's probabilities."""
        if (soft := _soft_labels(labels, lenient=True)) is None:
            return name_classes(labels).names
        return self._soft_outputs(replace(labels, class_names=None), soft).names

    def targets_by_row(self, labels: Labels, outputs: list[str]) -> RowTargets:
        """A row fits if its label is one of the classes, or is probabilities that sum to 1."""
        if (soft := _soft_labels(labels, lenient=True)) is None:
            return selection.class_targets_by_row(labels, outputs)
        fits = _sum_to_one(soft)
        return RowTargets(
            fits, _soft_targets(replace(labels, class_names=None), np.where(fits[:, None], soft, 1), outputs)
        )

    def check(self, network: Network, batch: Batch) -> list[str]:
        """Refuse outputs that are not [rows, classes], and note a final activation."""
        outputs = network.outputs(batch)
        try:
            super().check(network, batch)
        except DptrainError as error:
            if (network.encoding.survey or {}).get(CLASSES) and outputs.shape[-1] > len(
                network.encoding.outputs
            ):
                advice = (
                    "A class that few units have is not selected: declare all of them in dataset.classes."
                )
                raise DptrainError(f"{error}\n{advice}") from error
            if len(network.encoding.outputs) != 2 or outputs.numel() != len(any_tensor(batch)):
                raise
            advice = "Give it an output for each class, or keep one under objective=multilabel."
            raise DptrainError(f"{error}\n{advice}") from error
        return logit_notes(network, batch, harmless=["log-softmax"])

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's cross-entropy."""
        return self.cross_entropy(outputs, targets)

    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """Accuracy, mean recall, and those of risks.py. A soft label counts as its likeliest class."""
        truth = targets.argmax(1) if targets.is_floating_point() else targets
        chosen, classes = outputs.argmax(1).numpy(), torch.arange(outputs.shape[1])
        right, (_, groups) = chosen == truth.numpy(), np.unique(truth.numpy(), return_inverse=True)
        found: Metrics = {
            "accuracy": float(right.mean()),
            "balanced_accuracy": float((np.bincount(groups, right) / np.bincount(groups)).mean()),
            **risks.class_metrics(
                outputs.double().log_softmax(1), truth[:, None] == classes, encoding.outputs, final
            ),
        }
        if final and len(classes) <= MOST_CLASSES_IN_MATRIX:  # [true class][predicted class]
            matrix = np.zeros((len(classes), len(classes)), np.int64)
            np.add.at(matrix, (truth.numpy(), chosen), 1)
            found["confusion_matrix"] = matrix.tolist()
        return found

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The same metrics, from noised counts of right and wrong, and a histogram of the scores."""
        outputs, targets = np.nan_to_num(results["outputs"]), results["targets"]
        truth = targets.argmax(1) if targets.ndim == 2 else targets.astype(np.int64)
        chosen, classes = outputs.argmax(1), outputs.shape[1]
        accuracy, units = noised.accuracy(chosen == truth, chosen != truth, tally.part(0.26))
        recalls, deviation = tally.part(0.1).sums(one_hot(2 * truth + (chosen != truth), 2 * classes))
        found = {
            "loss": self.noised_loss(results["loss"], classes, tally.part(0.05), units),
            "accuracy": accuracy,
            "balanced_accuracy": noised.mean_rate(Noised(recalls.reshape(classes, 2), deviation)),
            **noised_risks.class_estimates(outputs, truth, encoding.outputs, tally.part(0.55), units),
        }
        if classes <= MOST_CLASSES_IN_MATRIX:
            found["confusion_matrix"] = noised.confusion_matrix(
                truth, chosen, classes, tally.part(0.04), units
            )
        return found

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> curves.Calibration:
        """Curves to the classes' true shares, tilted by any class weights."""
        return probabilities.fit_classes(results["outputs"], results["targets"], self.class_weights, tally)

    def columns(self, network: Network) -> list[str]:
        """The likeliest class, then each class's probability."""
        return ["prediction", *(f"p_{name}" for name in network.encoding.outputs)]

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """Each class's probability."""
        return outputs.softmax(1)

    def decision(self, encoding: Encoding) -> Decision:
        """A row has one of the classes."""
        return Decision(encoding.outputs, exclusive=True)

    def predictions(self, outputs: Tensor, encoding: Encoding) -> list[Prediction]:
        """A row whose outputs are not numbers gets no class."""
        chances = self.scores(outputs.double(), encoding)
        chosen = zip(
            chances.argmax(1).tolist(), chances.isnan().any(1).tolist(), chances.tolist(), strict=True
        )
        return [["" if broken else encoding.outputs[best], *row] for best, broken, row in chosen]


def _soft_labels(labels: Labels, lenient: bool = False) -> np.ndarray | None:
    """The numbers [rows, classes] if each row has several; else None. `lenient` is as for `vectors`."""
    if labels.texts is not None and len(labels.texts) == 1:
        return None
    soft = labels.vectors(lenient) if labels.texts is None else labels.parsed(probability)
    return None if soft.shape[1] == 1 else soft


def _sum_to_one(soft: np.ndarray) -> np.ndarray:
    """bool [rows]. Probabilities are often rounded to two places when they are saved."""
    return (soft >= 0).all(1) & (np.abs(soft.sum(1) - 1) <= min(0.005 * soft.shape[1], 0.05) + 1e-9)


def _refuse_odd(labels: Labels, soft: np.ndarray) -> None:
    if not (fits := _sum_to_one(soft)).all():
        raise DptrainError(
            f"{labels.where(int(fits.argmin()))}: its {soft.shape[1]} labels are not probabilities that "
            "sum to 1.\n"
            f"Other labels, several a row{' in dataset.label' * bool(labels.columns)}, need "
            "objective=multilabel, regression or tokens."
        )


def _soft_targets(labels: Labels, soft: np.ndarray, outputs: list[str]) -> np.ndarray:
    if soft.shape[1] != len(outputs):
        raise DptrainError(
            f"{labels.source} has {soft.shape[1]} probabilities a row, for {len(outputs)} classes"
        )
    return in_output_order(labels, soft / soft.sum(1, keepdims=True), outputs)


def probability(text: str) -> float:
    """The number in a table's cell, or NaN if it holds none."""
    try:
        return float(text.replace(",", "."))  # a probability has no thousands to separate
    except ValueError:
        return np.nan


OBJECTIVE = Classification
