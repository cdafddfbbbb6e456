"""objective=multilabel: any number of labels a row, by binary cross-entropy."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.labels import Labels, Outputs
from dptrain.data.rows import Batch
from dptrain.metrics import noised_estimates, noised_risks, risks
from dptrain.metrics.calibration import curves, probabilities
from dptrain.metrics.common import Metrics, finite
from dptrain.metrics.noised_estimates import Estimates
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network
from dptrain.objectives.classification import Weighted, probability
from dptrain.objectives.objective import Prediction
from dptrain.objectives.shared.activations import logit_notes
from dptrain.objectives.shared.class_names import in_output_order
from dptrain.objectives.shared.recalibrated import Recalibrated
from dptrain.objectives.shared.thresholds import Decision
from dptrain.privacy.tally import Noised, Tally, one_hot
from dptrain.user_text import fold

_TRUTHS = dict.fromkeys(("true", "yes", "y", "t"), 1.0) | dict.fromkeys(("false", "no", "n", "f"), 0.0)


@dataclass
class Multilabel(Weighted, Recalibrated):
    """Each label is 0 or 1, or a probability between them. A class weight acts on a label's positives."""

    def name_outputs(self, labels: Labels) -> Outputs:
        """One output for each label. A Dataset's own names may come from its rows, and are not used."""
        return Outputs(labels.vector_names())

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """The labels [rows, outputs], from 0 to 1. A row's may all be -1 or 1, or in a table yes and no."""
        targets = _numbers(labels, outputs)
        signed = np.isin(targets, (-1, 1)).all(1, keepdims=True)  # beside a 0, a -1 would mean unknown
        targets = np.where(signed, targets.clip(min=0), targets)
        targets = np.where((targets >= 0) & (targets <= 1), targets, np.nan)
        return in_output_order(labels, targets, outputs)

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """The spellings of a label."""
        return (
            "does not suit objective=multilabel, which needs 0 or 1, or else -1 or 1 throughout, yes or no, "
            "true or false, or a probability"
        )

    def check(self, network: Network, batch: Batch) -> list[str]:
        """Refuse outputs that are not [rows, labels], and note a final activation."""
        return super().check(network, batch) + logit_notes(network, batch)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's mean binary cross-entropy. Smoothing moves each label towards one half."""
        outputs = outputs.reshape(targets.shape)
        if self.label_smoothing:
            targets = targets + self.label_smoothing * (0.5 - targets)
        positives = targets if self._weights is None else targets * self._weights
        return (positives * F.softplus(-outputs) + (1 - targets) * F.softplus(outputs)).mean(1)

    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """Accuracy, mean recall of both sides, and those of risks.py, each as the mean over the labels."""
        positive = targets > 0.5
        right = (outputs > 0) == positive
        recalls = torch.stack([(right & side).sum(0) / side.sum(0) for side in (positive, ~positive)])
        return {
            "accuracy": float(right.double().mean()),
            "balanced_accuracy": finite(float(recalls.nanmean())),
            **risks.label_metrics(outputs, positive, final),
        }

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The same metrics, from noised counts of right and wrong, and a histogram of each label's scores."""
        outputs, positive = np.nan_to_num(results["outputs"]), results["targets"] > 0.5
        wrong, width = (outputs > 0) != positive, outputs.shape[1]
        accuracy, units = noised_estimates.accuracy(1 - wrong.mean(1), wrong.mean(1), tally.part(0.22))
        places = 4 * np.arange(width) + 2 * positive + wrong
        recalls, deviation = tally.part(0.2).sums(one_hot(places, 4 * width, width**-0.5))
        return {
            "loss": self.noised_loss(results["loss"], 2, tally.part(0.06), units),
            "accuracy": accuracy,
            "balanced_accuracy": noised_estimates.mean_rate(Noised(recalls.reshape(-1, 2), deviation)),
            **noised_risks.label_estimates(outputs, positive, tally.part(0.52), units),
        }

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The accuracy, as the mean over the labels."""
        wrong = ((np.nan_to_num(results["outputs"]) > 0) != (results["targets"] > 0.5)).mean(1)
        return {"accuracy": noised_estimates.accuracy(1 - wrong, wrong, tally)[0]}

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> curves.Calibration:
        """Curves to the labels' true shares, tilted by any class weights."""
        return probabilities.fit_labels(results["outputs"], results["targets"], self.class_weights, tally)

    def columns(self, network: Network) -> list[str]:
        """The labels that are likelier than not, then each label's probability."""
        return ["prediction", *(f"p_{name}" for name in network.encoding.outputs)]

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """Each label's probability."""
        return outputs.sigmoid()

    def decision(self, encoding: Encoding) -> Decision:
        """A row has any number of the labels."""
        return Decision(encoding.outputs, exclusive=False)

    def predictions(self, outputs: Tensor, encoding: Encoding) -> list[Prediction]:
        """The chosen labels are joined by semicolons. A row whose outputs are not finite gets none."""
        names = encoding.outputs
        outputs = outputs.where(outputs.isfinite().all(1, keepdim=True), torch.nan)
        return [
            [";".join(name for name, chance in zip(names, row, strict=True) if chance > 0.5), *row]
            for row in self.scores(outputs.double(), encoding).tolist()
        ]


def _numbers(labels: Labels, outputs: list[str]) -> np.ndarray:
    """The labels [rows, outputs] as they are written, with NaN for a cell that is no number, yes or no."""
    if labels.columns is None:
        return labels.vectors_for(outputs)
    return labels.parsed(lambda text: _TRUTHS.get(fold(text), probability(fold(text))))


OBJECTIVE = Multilabel
