"""objective=multilabel: any number of labels a row, by binary cross-entropy."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.data.labels import Labels, Outputs, RowTargets, fold, quoted
from dptrain.data.rows import Batch
from dptrain.data.source import Encoding
from dptrain.errors import DptrainError
from dptrain.models.network import Network
from dptrain.objectives import noised, noised_risks, risks
from dptrain.objectives.activations import logit_notes
from dptrain.objectives.calibration import curves, probabilities
from dptrain.objectives.calibration.recalibrated import Recalibrated
from dptrain.objectives.classes import CLASS_LIST, in_output_order
from dptrain.objectives.classification import Weighted, probability
from dptrain.objectives.metrics import finite
from dptrain.objectives.noised import Estimates
from dptrain.objectives.objective import Metrics, Prediction
from dptrain.objectives.supervised import RowResults
from dptrain.objectives.thresholds import Decision
from dptrain.privacy.tally import Noised, Tally, one_hot

_TRUTHS = dict.fromkeys(("true", "yes", "y", "t"), 1.0) | dict.fromkeys(("false", "no", "n", "f"), 0.0)


@dataclass
class Multilabel(Weighted, Recalibrated):
    """Each label is 0 or 1, or a probability between them. A class weight acts on a label's positives."""

    def name_outputs(self, labels: Labels) -> Outputs:
        """One output for each label, by the data's own names if it has one for each."""
        names, own = labels.vector_names(), labels.class_names or []
        if labels.declared is None and len(own) == len(names) == len(set(map(fold, own))) > 1:
            return Outputs(own, CLASS_LIST)
        return Outputs(names)

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """The labels [rows, outputs], from 0 to 1. They may be -1 and 1, or in a table yes and no."""
        targets = _numbers(labels, outputs)
        if np.isin(targets, (-1, 1)).all():  # beside a 0, a -1 would mean unknown
            targets = targets.clip(min=0)
        if len(odd := np.argwhere(~((targets >= 0) & (targets <= 1)))):
            row, column = odd[0].tolist()
            found, spellings = f"the label {targets[row, column]:g}", "0 or 1, or else -1 or 1 throughout"
            if labels.columns and labels.texts:
                cells, codes = labels.texts[column]
                found = f"{quoted(cells[codes[row]])} in column {quoted(labels.columns[column])}"
                spellings += ", yes or no, true or false"
            raise DptrainError(
                f"{labels.where(row)}: {found}: objective=multilabel needs {spellings}, or a probability"
            )
        return in_output_order(labels, targets, outputs)

    def public_outputs(self, labels: Labels) -> list[str]:
        """One output for each label. A Dataset's own names may come from its rows, and are not used."""
        return labels.vector_names()

    def targets_by_row(self, labels: Labels, outputs: list[str]) -> RowTargets:
        """A row fits if its labels are all from 0 to 1, or are all -1 or 1."""
        targets = _numbers(labels, outputs, lenient=True)
        targets = np.where(np.isin(targets, (-1, 1)).all(1, keepdims=True), targets.clip(min=0), targets)
        fits = np.all((targets >= 0) & (targets <= 1), axis=1)
        return RowTargets(fits, in_output_order(replace(labels, class_names=None), targets, outputs))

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
        accuracy, units = noised.accuracy(1 - wrong.mean(1), wrong.mean(1), tally.part(0.22))
        places = 4 * np.arange(width) + 2 * positive + wrong
        recalls, deviation = tally.part(0.2).sums(one_hot(places, 4 * width, width**-0.5))
        return {
            "loss": self.noised_loss(results["loss"], 2, tally.part(0.06), units),
            "accuracy": accuracy,
            "balanced_accuracy": noised.mean_rate(Noised(recalls.reshape(-1, 2), deviation)),
            **noised_risks.label_estimates(outputs, positive, tally.part(0.52), units),
        }

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> curves.Calibration:
        """Curves to the labels' true shares, tilted by any class weights."""
        return probabilities.fit_labels(results["outputs"], results["targets"], self.class_weights, tally)

    def columns(self, network: Network) -> list[str]:
        """The labels that are likelier than not, then each label's probability."""
        return ["prediction", *(f"p_{name}" for name in _column_names(network.encoding))]

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """Each label's probability."""
        return outputs.sigmoid()

    def decision(self, encoding: Encoding) -> Decision:
        """A row has any number of the labels."""
        return Decision(_column_names(encoding), exclusive=False)

    def predictions(self, outputs: Tensor, encoding: Encoding) -> list[Prediction]:
        """The chosen labels are joined by semicolons. A row whose outputs are not finite gets none."""
        names = _column_names(encoding)
        outputs = outputs.where(outputs.isfinite().all(1, keepdim=True), torch.nan)
        return [
            [";".join(name for name, chance in zip(names, row, strict=True) if chance > 0.5), *row]
            for row in self.scores(outputs.double(), encoding).tolist()
        ]


def _numbers(labels: Labels, outputs: list[str], lenient: bool = False) -> np.ndarray:
    """The labels [rows, outputs] as they are written, with NaN for a cell that is no number, yes or no."""
    if labels.columns is None:
        return labels.vectors_for(outputs, lenient)
    return labels.parsed(lambda text: _TRUTHS.get(fold(text), probability(fold(text))))


def _column_names(encoding: Encoding) -> list[str]:
    """A Dataset's own names serve to match later labels. Programs know its predictions by number."""
    from_dataset = CLASS_LIST[0] in encoding.public
    return [str(at) if from_dataset else name for at, name in enumerate(encoding.outputs)]


OBJECTIVE = Multilabel
