"""objective=classification: one class a row, or a probability for each class, by cross-entropy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.config import fields
from dptrain.data.encoding import Encoding
from dptrain.data.estimates import classes as selection
from dptrain.data.labels import Labels, Outputs, declared_classes
from dptrain.data.rows import Batch
from dptrain.data.survey import CLASSES
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError
from dptrain.gradients.engine import any_tensor
from dptrain.metrics import noised_estimates, noised_risks, risks
from dptrain.metrics.calibration import curves, probabilities
from dptrain.metrics.common import Metrics
from dptrain.metrics.noised_estimates import Estimate, Estimates
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network
from dptrain.objectives.objective import Prediction
from dptrain.objectives.shared.activations import logit_notes
from dptrain.objectives.shared.class_names import in_output_order
from dptrain.objectives.shared.recalibrated import Recalibrated
from dptrain.objectives.shared.thresholds import Decision
from dptrain.objectives.supervised import Supervised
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
        return noised_estimates.mean_loss(losses, tally, units, cap * max(self.class_weights or [1.0]))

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

    def selects_classes(self, labels: Labels) -> bool:
        """True for undeclared classes, unless the labels are soft."""
        if labels.declared is not None or _soft_labels(labels) is not None:
            return False
        selection.refuse_unless_classes(labels)
        return True

    def select_classes(self, labels: Labels, tally: Tally) -> dict[str, Any]:
        """The classes that many units have."""
        return selection.select_classes(labels, tally)

    def name_outputs(self, labels: Labels) -> Outputs:
        """The declared classes, or one for each of a soft label's probabilities."""
        if (soft := _soft_labels(labels)) is None:
            return Outputs(declared_classes(labels.declared or [], labels.most_classes))
        if labels.columns and labels.declared:
            raise DptrainError(
                "dataset.classes has no effect beside several label columns, which name the classes"
            )
        numbered = [str(number) for number in range(soft.shape[1])]
        return Outputs(declared_classes(labels.columns or labels.declared or numbered))

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """Class numbers [rows], or probabilities [rows, classes] that sum to 1."""
        if (soft := _soft_labels(labels)) is None:
            return selection.class_targets(labels, outputs)
        if soft.shape[1] != len(outputs):
            raise DptrainError(
                f"{labels.source} has {soft.shape[1]} probabilities a row, for {len(outputs)} classes"
            )
        soft = np.where(_sum_to_one(soft)[:, None], soft, np.nan)
        return in_output_order(labels, soft / soft.sum(1, keepdims=True), outputs)

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """A label is one of the classes, or is probabilities."""
        if _soft_labels(labels) is None:
            return selection.class_rule(labels, outputs)
        return (
            "is not probabilities that sum to 1. Other labels, several a row in dataset.label, need "
            "objective=multilabel, regression or tokens"
        )

    def check(self, network: Network, batch: Batch) -> list[str]:
        """Refuse outputs that are not [rows, classes], and note a final activation."""
        outputs = network.outputs(batch)
        try:
            super().check(network, batch)
        except DptrainError as error:
            if network.encoding.survey.get(CLASSES) and outputs.shape[-1] > len(network.encoding.outputs):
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
        outputs = np.nan_to_num(results["outputs"])
        truth, chosen = _true_and_chosen(results)
        classes = outputs.shape[1]
        accuracy, units = noised_estimates.accuracy(chosen == truth, chosen != truth, tally.part(0.26))
        recalls, deviation = tally.part(0.1).sums(one_hot(2 * truth + (chosen != truth), 2 * classes))
        found = {
            "loss": self.noised_loss(results["loss"], classes, tally.part(0.05), units),
            "accuracy": accuracy,
            "balanced_accuracy": noised_estimates.mean_rate(Noised(recalls.reshape(classes, 2), deviation)),
            **noised_risks.class_estimates(outputs, truth, encoding.outputs, tally.part(0.55), units),
        }
        if classes <= MOST_CLASSES_IN_MATRIX:
            found["confusion_matrix"] = noised_estimates.confusion_matrix(
                truth, chosen, classes, tally.part(0.04), units
            )
        return found

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The accuracy."""
        truth, chosen = _true_and_chosen(results)
        return {"accuracy": noised_estimates.accuracy(chosen == truth, chosen != truth, tally)[0]}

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


def _true_and_chosen(results: RowResults) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, and the one that the model chose. A soft label counts as its likeliest class."""
    targets = results["targets"]
    truth = targets.argmax(1) if targets.ndim == 2 else targets.astype(np.int64)
    return truth, np.nan_to_num(results["outputs"]).argmax(1)


def _soft_labels(labels: Labels) -> np.ndarray | None:
    """The numbers [rows, classes] if each row has several; else None."""
    if labels.texts is not None and len(labels.texts) == 1:
        return None
    soft = labels.vectors() if labels.texts is None else labels.parsed(probability)
    return None if soft.shape[1] == 1 else soft


def _sum_to_one(soft: np.ndarray) -> np.ndarray:
    """bool [rows]. Probabilities are often rounded to two places when they are saved."""
    return (soft >= 0).all(1) & (np.abs(soft.sum(1) - 1) <= min(0.005 * soft.shape[1], 0.05) + 1e-9)


def probability(text: str) -> float:
    """The number in a table's cell, or NaN if it holds none."""
    try:
        return float(text.replace(",", "."))  # a probability has no thousands to separate
    except ValueError:
        return np.nan


OBJECTIVE = Classification
