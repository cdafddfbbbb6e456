"""objective=custom: a loss that the user wrote, as loss(model, batch) with one value a row."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dptrain.data.encoding import Encoding
from dptrain.data.estimates import classes
from dptrain.data.labels import Labels, Outputs, declared_classes
from dptrain.data.rows import TARGET, Batch
from dptrain.data.structure import dtype_of
from dptrain.data.survey import CLASSES
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError, SettingError, brief
from dptrain.findings import Finding
from dptrain.gradients.engine import any_tensor, copied, indexed
from dptrain.gradients.isolation import isolated
from dptrain.metrics.common import Metrics, finite
from dptrain.metrics.estimates import Estimates
from dptrain.metrics.noised.noised_losses import loss_estimates, loss_look, own_loss_estimates
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network, with_row_axis
from dptrain.objectives import build_objective
from dptrain.objectives.classification import Classification
from dptrain.objectives.objective import Prediction, UserLoss
from dptrain.objectives.shared.class_names import refuse_other_names
from dptrain.objectives.shared.thresholds import Decision, decision_of
from dptrain.objectives.supervised import Supervised
from dptrain.privacy.tally import Tally
from dptrain.usercode import find_target

_MOST_OUTPUT_COLUMNS = 10_000
_OWN_LOSS = "own loss"  # among a row's results, beside the `loss` of the objective that scores the outputs


@dataclass
class Custom(Supervised):
    """The loss gets the items as they are. With `like`, another objective reads, scores and predicts them."""

    target: str | None = None
    like: str | None = None
    has_own_loss = True

    def __post_init__(self) -> None:
        self.scorer: Supervised | None = None  # the objective that scores the outputs; `prepare` settles it
        self._class_count: int | None = None  # for kept labels that turn out to be the model's classes
        self._widths: set[int] = set()  # of the outputs of synthetic rows, once a prediction has needed them

    @cached_property
    def function(self) -> UserLoss:
        """The user's loss. Unless a Python caller handed it over, objective.target names it."""
        return find_target("objective.target", self.target)

    @property
    def users_loss(self) -> UserLoss:
        """The same function."""
        return self.function

    def use_loss(self, loss: UserLoss) -> None:
        """Take this loss, in place of objective.target."""
        self.function = loss

    @cached_property
    def _like(self) -> Supervised | None:
        """The objective that `like` names."""
        if self.like is None:
            return None
        objective = build_objective({"kind": self.like})
        if not isinstance(objective, Supervised) or objective.has_own_loss:
            raise SettingError(f"objective.like={self.like} cannot score the rows of another loss")
        return objective

    @property
    def reads_quantities(self) -> bool:
        """As for `like`."""
        return self._like is not None and self._like.reads_quantities

    @property
    def keeps_labels(self) -> bool:
        """As for `like`; without it, the loss gets each label as it is."""
        return self._like is None or self._like.keeps_labels

    def selects_classes(self, labels: Labels) -> bool:
        """As for `like`. Without it, also for tensors of whole numbers that size a model to be built."""
        if reader := self._label_reader(labels):
            return reader.selects_classes(labels)
        are_whole_numbers = labels.kept is not None and labels.numbers is not None
        return are_whole_numbers and labels.sizes_model and labels.declared is None

    def select_classes(self, labels: Labels, tally: Tally) -> dict[str, Any] | None:
        """As for `like`. Without it, whole numbers are classes only if those selected go up from about 0."""
        if reader := self._label_reader(labels):
            return reader.select_classes(labels, tally)
        selected = classes.select_numbered_classes(labels, tally)
        has_few_gaps = len(selected["names"]) <= 2 * selected["found"] + 8
        return selected if has_few_gaps else None

    def name_outputs(self, labels: Labels) -> Outputs:
        """As for `like`. Without it, the declared outputs, or one for each number of a label."""
        if reader := self._label_reader(labels):
            return reader.name_outputs(labels)
        declared = labels.declared
        if declared is not None:
            is_count = len(declared) == 1 and declared[0].isdecimal() and int(declared[0]) > 1
            return Outputs(declared_classes(declared) if is_count else list(declared))
        if labels.kept is None or not labels.sizes_model:
            return Outputs([])
        width = 1
        if len(labels.kept.shape) == 1 and labels.kept.shape[0]:  # a vector of a fixed length
            width = labels.kept.shape[0]
        return Outputs([str(number) for number in range(width)])

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray | None:
        """As for `like`. Without it, a name becomes its class's number, and any other label is kept."""
        if reader := self._label_reader(labels):
            return reader.targets(labels, outputs)
        refuse_other_names(labels, outputs)
        return None

    def kept_labels_fit(self, labels: Labels, outputs: list[str]) -> np.ndarray | None:
        """As for `like`. Without it, every label fits, unless it is past the selected classes."""
        if reader := self._label_reader(labels):
            return reader.kept_labels_fit(labels, outputs)
        return classes.below(labels, len(outputs)) if labels.selected else None

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """As for `like`. Without it, only a class that was not selected is at fault."""
        if reader := self._label_reader(labels):
            return reader.label_rule(labels, outputs)
        return classes.class_rule(outputs)

    def _label_reader(self, labels: Labels) -> Supervised | None:
        """The objective that reads the labels: `like`, or Classification where they are names."""
        if self._like is None and labels.texts is not None:
            return Classification()
        return self._like

    def prepare(self, network: Network, probe: Probe) -> None:
        """Settle who scores the outputs: `like`, or Classification where labels and outputs are classes."""
        encoding = network.encoding
        self._probe = probe
        self.scorer = self._like
        labels_are_kept = any(spec.name == TARGET for spec in encoding.structure.specs)
        # Labels that were kept may be any numbers. Only those that were read as classes are scored as such.
        if self.scorer is None and not labels_are_kept and encoding.structure.label and encoding.outputs:
            self.scorer = _as_classifier(network, probe)
        if self.scorer is not None:
            self.scorer.prepare(network, probe)
        elif labels_are_kept and encoding.survey.get(CLASSES):
            # Labels that count up need not be classes. They are if the model has an output for each.
            with suppress(DptrainError), isolated(network.module, {}):
                if _first_output(network, probe.narrowest().batch(2)).shape[1] % len(encoding.outputs) == 0:
                    self._class_count = len(encoding.outputs)

    def check(self, network: Network, batch: Batch) -> list[Finding]:
        """Refuse a loss that is not one value a row, or whose gradient would not reach the model."""
        held = self.function.parameters() if isinstance(self.function, nn.Module) else []
        if {id(p) for p in held if p.requires_grad} - set(map(id, network.module.parameters())):
            raise DptrainError(
                "the loss has parameters of its own, which would not train: move them into the model"
            )
        trainable = {name: p for name, p in network.module.named_parameters() if p.requires_grad}
        for rows in (3, 1):  # two sizes, since a mean over the rows could have as many values as one of them
            stand_ins = {name: p.detach().clone().requires_grad_() for name, p in trainable.items()}
            with isolated(network.module, stand_ins, self.function):
                losses = self.row_losses(network, copied(indexed(batch, slice(rows))))
        if not losses.requires_grad:
            raise DptrainError("the loss has no gradient: it does not use the model, or detaches its outputs")
        # The model ran on the stand-ins, so a gradient reaches a real parameter only if the loss holds that.
        bypassed = torch.autograd.grad(
            losses, list(trainable.values()), torch.ones_like(losses), allow_unused=True
        )
        for name, gradient in zip(trainable, bypassed, strict=True):
            if gradient is not None:
                raise DptrainError(
                    f"the loss holds the parameter {name} itself, and that use would not train it: "
                    "take it from the model that the loss is given"
                )
        return [] if self._like is None else self._like.check(network, batch)

    def run(self, network: Network, batch: Batch) -> Tensor:
        """The losses, since the user wrote all that leads to them."""
        if self._class_count is not None:
            highest = int(batch[TARGET].max())
            if highest >= self._class_count:
                raise DptrainError(
                    f"the label {highest} is not one of the model's classes, which are 0 to "
                    f"{self._class_count - 1}"
                )
        # Only the loss is isolated here: the checks must see what the model writes to itself.
        with isolated(nn.Module(), {}, self.function):
            return self.row_losses(network, batch).detach()

    def row_losses(self, network: Network, batch: Batch) -> Tensor:
        """The user's loss, checked to be one value a row."""
        rows = len(any_tensor(batch))
        with torch.enable_grad():  # it may differentiate the model itself
            losses = self.function(network.module, network.item(batch))
            if _is_one_float_a_row(losses, rows):
                return losses.reshape(rows)
        if isinstance(losses, Tensor):
            returned = f"{dtype_of(losses)} {list(losses.shape)}"
        else:
            returned = f"a {type(losses).__name__}"
        raise DptrainError(
            f"the loss must return one value a row, as floats [{rows}] for {rows} rows, and it "
            f"returned {returned}.\n"
            'Use reduction="none", and take the mean or the sum over every axis but the first.'
        )

    def evaluate(self, network: Network, batches: Iterable[Batch], final: bool) -> Metrics:
        """The mean of the user's loss, and the metrics of the objective that scores the outputs, if any."""
        losses = []

        def with_loss(batch: Batch) -> Batch:
            """Takes the user's loss as a batch goes by, so that the rows are fetched only once."""
            losses.append(self.run(network, copied(batch)).cpu())
            return batch

        if self.scorer is not None:
            metrics = self.scorer.evaluate(network, map(with_loss, batches), final)
        else:
            metrics = {}
            for batch in batches:
                with_loss(batch)
        return metrics | {"loss": finite(float(torch.cat(losses).double().mean()))}

    def row_results(self, network: Network, batch: Batch) -> Batch:
        """The user's loss, beside what the objective that scores the outputs needs."""
        scored = {} if self.scorer is None else self.scorer.row_results(network, copied(batch))
        return scored | {_OWN_LOSS: self.row_losses(network, batch)}

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The mean of the user's loss, and the metrics of the objective that scores the outputs, if any."""
        if self.scorer is None:
            return loss_estimates(results[_OWN_LOSS], results, encoding, tally)
        other_metrics = partial(self.scorer.noised_metrics, results, encoding)
        return own_loss_estimates(results[_OWN_LOSS], other_metrics, tally)

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """That of the objective that scores the outputs, or else the mean of the user's loss."""
        if self.scorer is None:
            return loss_look(results[_OWN_LOSS], tally)
        return self.scorer.noised_look(results, encoding, tally)

    def decision(self, encoding: Encoding) -> Decision | None:
        """That of the objective that scores the outputs, if any."""
        return decision_of(self.scorer, encoding)

    def columns(self, network: Network) -> list[str]:
        """As for `like`; or else one column for each of a row's outputs, or one for all if they are many."""
        if self.scorer is not None:
            return self.scorer.columns(network)
        width = self._width(network)
        if width is None or width == 1:
            return ["prediction"]
        return [f"prediction_{at}" for at in range(width)]

    def predict(self, network: Network, batch: Batch) -> Sequence[Prediction]:
        """As for `like`; or else the numbers that the model returns for each row."""
        if self.scorer is not None:
            return self.scorer.predict(network, batch)
        rows = _first_output(network, batch).cpu().tolist()
        if self._width(network) is not None:
            return rows
        return [[" ".join(f"{value:.7g}" for value in row)] for row in rows]

    def _width(self, network: Network) -> int | None:
        """The number of outputs of every row; None if it follows the row's length, or is very large."""
        if not self._widths:
            probe = self._probe.accepted_by(lambda batch: _first_output(network, batch), 2)
            self._widths = {_first_output(network, probe.batch(2)).shape[1]}
            if probe.length is not None:
                with suppress(DptrainError):
                    longer = replace(probe, lengths=[2 * probe.length]).batch(2)
                    self._widths.add(_first_output(network, longer).shape[1])
        width = max(self._widths)
        if len(self._widths) > 1 or width > _MOST_OUTPUT_COLUMNS:
            return None
        return width


def _as_classifier(network: Network, probe: Probe) -> Classification | None:
    """Classification, if the model gives one output a class."""
    scorer = Classification()
    try:
        with isolated(network.module, {}):
            scorer.check(network, probe.batch(3))
    except Exception:  # the user's own model, which perhaps only their loss can call
        return None
    return scorer


def _is_one_float_a_row(losses: object, rows: int) -> bool:
    if not isinstance(losses, Tensor) or not losses.is_floating_point():
        return False
    return losses.shape in ((rows,), (rows, 1)) or (rows == 1 and losses.ndim == 0)


def _first_output(network: Network, batch: Batch) -> Tensor:
    """The model's logits, or else the first tensor that it returns, as float32 [rows, values]."""
    rows = len(any_tensor(batch))
    try:
        result = network(batch)
        if isinstance(result, Mapping):
            result = result.get("logits", next(iter(result.values())))
        result = getattr(result, "logits", result)
        if isinstance(result, tuple | list):
            result = result[0]
        outputs = with_row_axis(result, rows)
        if len(outputs) != rows:
            raise ValueError(f"it returns {list(outputs.shape)} for {rows} rows")
        return outputs.float().reshape(rows, -1)
    except Exception as error:  # the user's own model
        raise DptrainError(
            f"only your loss knows how to call this model ({brief(error)}).\n"
            "Name the target in dataset.label when training, or use dptrain.load(RUN).model from Python."
        ) from error


OBJECTIVE = Custom
