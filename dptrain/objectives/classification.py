"""objective=classification: one class a row, or a probability for each class, by cross-entropy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.estimates import classes
from dptrain.data.labels import Labels, Outputs, declared_classes
from dptrain.data.rows import Batch
from dptrain.data.survey import CLASSES
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_objectives import Expected
from dptrain.gradients.engine import any_tensor
from dptrain.metrics.calibration.curves import Calibration
from dptrain.metrics.calibration.probabilities import fit_classes
from dptrain.metrics.common import MOST_CLASSES_IN_MATRIX, Metrics
from dptrain.metrics.estimates import Estimates
from dptrain.metrics.exact.risks import class_metrics
from dptrain.metrics.noised.noised_answers import Answers
from dptrain.metrics.noised.noised_classes import class_estimates, class_look
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network
from dptrain.objectives.objective import Prediction
from dptrain.objectives.shared.activations import activation_findings
from dptrain.objectives.shared.class_names import in_output_order
from dptrain.objectives.shared.label_cells import probability
from dptrain.objectives.shared.prediction_columns import PredictionColumns
from dptrain.objectives.shared.recalibrated import Recalibrated
from dptrain.objectives.shared.thresholds import Decision
from dptrain.objectives.shared.weighted import Weighted
from dptrain.privacy.tally import Tally


@dataclass
class Classification(Weighted, Recalibrated):
    """A label is a class's name or number. A soft label is a row of probabilities that sum to 1."""

    def selects_classes(self, labels: Labels) -> bool:
        """True for undeclared classes, unless the labels are soft."""
        if labels.declared is not None or _soft_labels(labels) is not None:
            return False
        classes.refuse_unless_classes(labels)
        return True

    def select_classes(self, labels: Labels, tally: Tally) -> dict[str, Any]:
        """The classes that many units have."""
        return classes.select_classes(labels, tally)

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
            return classes.class_targets(labels, outputs)
        if soft.shape[1] != len(outputs):
            raise DptrainError(
                f"{labels.source} has {soft.shape[1]} probabilities a row, for {len(outputs)} classes"
            )
        soft = np.where(_sum_to_one(soft)[:, None], soft, np.nan)
        return in_output_order(labels, soft / soft.sum(1, keepdims=True), outputs)

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """A label is one of the classes, or is probabilities."""
        if _soft_labels(labels) is None:
            return classes.class_rule(outputs)
        return (
            "is not probabilities that sum to 1. Other labels, several a row in dataset.label, need "
            "objective=multilabel, regression or tokens"
        )

    def check(self, network: Network, batch: Batch) -> list[Finding]:
        """Refuse outputs that are not [rows, classes], and note a final activation."""
        outputs = network.outputs(batch)
        class_count = len(network.encoding.outputs)
        try:
            super().check(network, batch)
        except DptrainError as error:
            if network.encoding.survey.get(CLASSES) and outputs.shape[-1] > class_count:
                advice = (
                    "A class that few units have is not selected: declare all of them in dataset.classes."
                )
            elif class_count == 2 and outputs.numel() == len(any_tensor(batch)):
                advice = "Give it an output for each class, or keep one under objective=multilabel."
            else:
                raise
            raise DptrainError(f"{error}\n{advice}") from error
        return activation_findings(network, batch, Expected.LOGITS, harmless=["log-softmax"])

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's cross-entropy."""
        return self.cross_entropy(outputs, targets)

    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """Accuracy, mean recall, and the metrics of risk. A soft label counts as its likeliest class."""
        class_count = outputs.shape[1]
        truth = targets.argmax(1) if targets.is_floating_point() else targets
        positive = truth[:, None] == torch.arange(class_count)
        chosen = outputs.argmax(1).numpy()
        right = chosen == truth.numpy()
        _, present_class = np.unique(truth.numpy(), return_inverse=True)
        recalls = np.bincount(present_class, right) / np.bincount(present_class)
        metrics: Metrics = {
            "accuracy": float(right.mean()),
            "constant_accuracy": float(np.bincount(present_class).max() / len(right)),
            "balanced_accuracy": float(recalls.mean()),
            **class_metrics(outputs.double().log_softmax(1), positive, encoding.outputs, final),
        }
        if final and class_count <= MOST_CLASSES_IN_MATRIX:
            matrix = np.zeros((class_count, class_count), np.int64)  # [true class][predicted class]
            np.add.at(matrix, (truth.numpy(), chosen), 1)
            metrics["confusion_matrix"] = matrix.tolist()
        return metrics

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The same metrics, or as many of them as the noise allows."""
        return class_estimates(Answers.of_classes(results), results, encoding, self.class_weights, tally)

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The accuracy."""
        return class_look(Answers.of_classes(results), tally)

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> Calibration:
        """Curves to the classes' true shares, tilted by any class weights."""
        return fit_classes(results["outputs"], results["targets"], self.class_weights, tally)

    def columns(self, network: Network) -> list[str]:
        """The likeliest class, then each class's probability."""
        return ["prediction", *(f"p_{name}" for name in network.encoding.outputs)]

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """Each class's probability."""
        return outputs.softmax(1)

    def decision(self, encoding: Encoding) -> Decision:
        """A row has one of the classes."""
        return Decision(encoding.outputs, exclusive=True)

    def predictions(self, outputs: Tensor, encoding: Encoding) -> Sequence[Prediction]:
        """A row whose outputs are not numbers gets no class."""
        chances = self.scores(outputs.double(), encoding).detach().numpy()
        names = np.array(encoding.outputs, object)[chances.argmax(1)]
        names[np.isnan(chances[:, 0])] = ""  # A softmax is NaN in all of a row or in none of it.
        return PredictionColumns(names, *chances.T)


def _soft_labels(labels: Labels) -> np.ndarray | None:
    """The numbers [rows, classes] if each row has several; else None."""
    if labels.texts is not None and len(labels.texts) == 1:
        return None
    soft = labels.vectors() if labels.texts is None else labels.parsed(probability)
    return None if soft.shape[1] == 1 else soft


def _sum_to_one(soft: np.ndarray) -> np.ndarray:
    """bool [rows]. Probabilities are often rounded to two places when they are saved."""
    tolerance = min(0.005 * soft.shape[1], 0.05) + 1e-9
    return (soft >= 0).all(1) & (np.abs(soft.sum(1) - 1) <= tolerance)


OBJECTIVE = Classification
