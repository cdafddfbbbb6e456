"""objective=tokens: one class for each position or pixel, as in tagging and segmentation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.config import fields
from dptrain.data.encoding import Encoding
from dptrain.data.estimates import classes as selection
from dptrain.data.labels import Labels, Outputs, declared_classes
from dptrain.data.rows import LENGTH, TARGET, Batch
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError
from dptrain.gradients.checks.inspection import run_or_refuse
from dptrain.metrics import noised_estimates
from dptrain.metrics.common import Metrics, finite
from dptrain.metrics.noised_estimates import Estimates
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network
from dptrain.objectives.classification import Weighted
from dptrain.objectives.objective import Conflict, Prediction
from dptrain.objectives.shared.activations import logit_notes
from dptrain.objectives.shared.class_names import refuse_other_names
from dptrain.privacy.tally import Noised, Tally

IGNORED = -100  # the label of a position that has no loss, as in torch and transformers


@dataclass
class Tokens(Weighted):
    """A row's loss is the mean over its own labelled positions, so no row's length weighs on another."""

    class_axis: str = fields.choice("auto", "first", "last")

    def zero_cause(self) -> str:
        """Labels that do not count."""
        return f"every label may be {IGNORED}, or in a class whose weight is 0"

    @property
    def keeps_labels(self) -> bool:
        """True: a label is cropped, fetched and padded together with its input."""
        return True

    def conflicts(self) -> list[Conflict]:
        """Random views, which would move an image and not its labels."""
        reason = "it would move the image and not its labels, so let your Dataset make the random views"
        message = f"train.augmentations does not work with objective=tokens: {reason}"
        return [Conflict("train.augmentations", lambda views: views is None, message)]

    def selects_classes(self, labels: Labels) -> bool:
        """True unless the classes are declared. Labels that leave nothing to learn are refused."""
        _require_class_numbers(labels)
        assert labels.numbers is not None
        if all((np.asarray(label, np.int64) == IGNORED).all() for label in labels.numbers):
            raise DptrainError(f"{labels.source}: every label is {IGNORED}, so there is nothing to learn")
        return labels.declared is None

    def select_classes(self, labels: Labels, tally: Tally) -> dict[str, Any]:
        """The classes up to the highest label that many units have."""
        return selection.select_numbered_classes(labels, tally)

    def name_outputs(self, labels: Labels) -> Outputs:
        """The declared classes."""
        return Outputs(declared_classes(labels.declared or []))

    def targets(self, labels: Labels, outputs: list[str]) -> None:
        """None: the labels are kept."""
        refuse_other_names(labels, outputs)

    def kept_labels_fit(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """A row fits if every label in it is a class or -100."""
        _require_class_numbers(labels)
        return selection.within_classes(labels, len(outputs), IGNORED)

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """Every position has a class, or none."""
        return (
            f"must be a class from 0 to {len(outputs) - 1:,} at each position, or {IGNORED} where there is "
            "none; dataset.classes sets the classes"
        )

    def prepare(self, network: Network, probe: Probe) -> None:
        """Find the outputs' class axis once, since a row may happen to be as long as there are classes."""
        super().prepare(network, probe)
        probe = probe.accepted_by(network.outputs, 2)
        axes = self._fitting_axes(network, probe.batch(2))
        if len(axes) > 1 and probe.length is not None:
            axes = self._fitting_axes(network, replace(probe, lengths=[probe.length + 1]).batch(2))
        if len(axes) > 1:
            raise DptrainError(
                "the model's outputs have as many positions as classes: set objective.class_axis=first for "
                "[rows, classes, positions], or objective.class_axis=last for [rows, positions, classes]"
            )
        (self._axis,) = axes

    def check(self, network: Network, batch: Batch) -> list[str]:
        """Note a final activation."""
        return super().check(network, batch) + logit_notes(network, batch, harmless=["log-softmax"])

    def run(self, network: Network, batch: Batch) -> Tensor:
        """The outputs. Once the class axis is known, they must have a position for each label."""
        outputs = network.outputs(batch)
        if hasattr(self, "_axis") and (
            outputs.ndim < 3 or outputs.movedim(self._axis, -1).shape[:-1] != batch[TARGET].shape
        ):
            raise ValueError(
                f"its labels are {list(batch[TARGET].shape)} and the outputs {list(outputs.shape)}"
            )
        return outputs

    def row_losses(self, network: Network, batch: Batch) -> Tensor:
        """Each row's mean cross-entropy over its labelled positions; 0 for a row that has none."""
        return self._losses(network.outputs(batch), batch[TARGET].long())

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        labelled = (targets != IGNORED).flatten(1)
        each = self.cross_entropy(outputs.movedim(self._axis, -1), targets.clamp(min=0)).flatten(1)
        return torch.where(labelled, each, 0.0).sum(1) / labelled.sum(1).clamp(min=1)

    def evaluate(self, network: Network, batches: Iterable[Batch], final: bool) -> Metrics:
        """Accuracy, mean recall and mean intersection over union, over all the labelled positions."""
        losses, counts = [], torch.zeros(())
        for batch in batches:
            outputs, targets = network.outputs(batch), batch[TARGET].long()
            losses.append(self._losses(outputs, targets).cpu())
            labelled = targets != IGNORED
            truth, chosen = targets[labelled].cpu(), outputs.argmax(self._axis)[labelled].cpu()
            sets = truth[truth == chosen], truth, chosen
            counts = (
                counts
                + torch.stack([each.bincount(minlength=outputs.shape[self._axis]) for each in sets]).double()
            )
        right, true, predicted = counts
        return {
            "loss": finite(float(torch.cat(losses).double().mean())),
            "accuracy": finite(float(right.sum() / true.sum())),
            "balanced_accuracy": finite(float((right / true).nanmean())),
            "mean_iou": finite(float((right / (true + predicted - right)).nanmean())),
        }

    def row_results(self, network: Network, batch: Batch) -> Batch:
        """Each row's loss, and the shares [rows, classes, 3] of its labels: found, missed and misplaced."""
        outputs, targets = network.outputs(batch), batch[TARGET].long()
        truth, chosen = targets.flatten(1), outputs.argmax(self._axis).flatten(1)
        weights = (truth != IGNORED) / (truth != IGNORED).sum(1, keepdim=True).clamp(min=1)
        shares = [
            weights.new_zeros(len(truth), outputs.shape[self._axis]).scatter_add(
                1, places.clamp(min=0), weights * counted
            )
            for places, counted in (
                (truth, truth == chosen),
                (truth, truth != chosen),
                (chosen, truth != chosen),
            )
        ]
        known = torch.stack(shares, dim=2)[:, : len(network.encoding.outputs)]
        return {"loss": self._losses(outputs, targets), "shares": known}

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The same metrics, in which each unit's positions together count as one."""
        shares, classes = results["shares"], len(encoding.outputs)
        accuracy, units = noised_estimates.accuracy(
            shares[..., 0].sum(1), shares[..., 1].sum(1), tally.part(0.3)
        )
        counts, deviation = tally.part(0.6).sums(shares.reshape(-1, 3 * classes) / 2**0.5)
        counts = counts.reshape(classes, 3)
        return {
            "loss": self.noised_loss(results["loss"], classes, tally.part(0.1), units),
            "accuracy": accuracy,
            "balanced_accuracy": noised_estimates.mean_rate(Noised(counts[:, :2], deviation)),
            "mean_iou": noised_estimates.mean_rate(Noised(counts, deviation)),
        }

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The accuracy, in which each unit's positions together count as one."""
        found, missed = results["shares"][..., 0].sum(1), results["shares"][..., 1].sum(1)
        return {"accuracy": noised_estimates.accuracy(found, missed, tally)[0]}

    def columns(self, network: Network) -> list[str]:
        """One column, with the class of every position."""
        return ["prediction"]

    def predict(self, network: Network, batch: Batch) -> list[Prediction]:
        """The classes of a row's own positions, apart by spaces. A semicolon ends each line of an image."""
        outputs = network.outputs(batch).movedim(self._axis, -1).cpu()
        known = [name.replace(" ", "_") for name in network.encoding.outputs]
        names = np.array([*known, *map(str, range(len(known), outputs.shape[-1]))])
        lengths = batch[LENGTH].tolist() if LENGTH in batch else [None] * len(outputs)
        rows = []
        for row, length in zip(outputs, lengths, strict=True):
            lines = names[row[:length].argmax(-1).numpy()].reshape(-1, row[:length].shape[-2])
            rows.append("" if row[:length].isnan().any() else ";".join(map(" ".join, lines)))
        return [[row] for row in rows]

    def _fitting_axes(self, network: Network, batch: Batch) -> list[int]:
        """Those of the first and the last axis after the rows that could be the classes."""
        outputs, targets = run_or_refuse(network.module, network.outputs, batch), batch[TARGET]
        classes = len(network.encoding.outputs)
        candidates = (
            {"auto": (1, -1), "first": (1,), "last": (-1,)}[self.class_axis] if outputs.ndim > 2 else ()
        )
        # The model may know classes that the labels happen to lack, unless each class has a weight.
        axes = [
            axis
            for axis in candidates
            if outputs.movedim(axis, -1).shape[:-1] == targets.shape
            and (outputs.shape[axis] == classes or (outputs.shape[axis] > classes and not self.class_weights))
        ]
        if not axes:
            rows, *positions = targets.shape
            raise DptrainError(
                f"for labels shaped {[rows, *positions]} in {classes} classes, objective=tokens needs "
                f"outputs {[rows, *positions, classes]} or {[rows, classes, *positions]}, "
                f"not {list(outputs.shape)}"
            )
        return axes


def _require_class_numbers(labels: Labels) -> None:
    if labels.kept is None or not labels.kept.shape or labels.numbers is None:
        raise DptrainError(
            "objective=tokens needs a tensor of whole class numbers as each row's label, which "
            f"{labels.source} does not have; dataset=custom and dataset=arrays can give one"
        )


OBJECTIVE = Tokens
