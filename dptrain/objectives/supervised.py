"""The base classes of objectives with one loss a row. A unit's gradient is that of its rows' mean loss.

Extend `OutputVector` if the model gives a fixed number of outputs a row, and `Supervised` if its outputs have
any other shape. In both cases write `name_outputs` and `targets` too, which objective.py explains. End the
module objectives/NAME.py with `OBJECTIVE = YourClass`, and add conf/objective/NAME.yaml, which has
`kind: NAME` and a key for each of the class's fields.

The methods get these:

    batch     a dict of tensors [rows, ...]. `batch[TARGET]` has what `targets` returned for those rows.
    network   the model. `network.outputs(batch)` runs it, and `network.encoding` is its encoding.
    encoding  how the data became tensors. `encoding.outputs` are the names that `name_outputs` gave.
    final     whether this is the evaluation for summary.json, which may have more or costlier metrics.

A loss runs under torch.vmap. So it must be made of torch operations, with no `.item()` and no `if` on a
tensor's values; `torch.where` makes a choice.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from dptrain.config.schema import DatasetConfig
from dptrain.data.encoding import Encoding
from dptrain.data.rows import TARGET, Batch
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.gradients.checks.id_inputs import table_sizes
from dptrain.gradients.engine import any_tensor, copied, indexed
from dptrain.metrics.calibration.curves import Calibration
from dptrain.metrics.common import Metrics, finite
from dptrain.metrics.estimates import Estimates
from dptrain.metrics.noised.noised_losses import loss_estimates, loss_look
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network
from dptrain.objectives.objective import Objective, Prediction, Predictor, Setup, Support
from dptrain.objectives.shared.supervised_problem import SupervisedProblem
from dptrain.privacy.tally import Tally


@dataclass
class Supervised(Objective):
    """A model whose rows are scored one by one. A subclass must write the first four methods."""

    @abstractmethod
    def row_losses(self, network: Network, batch: Batch) -> Tensor:
        """Run the model, and return one loss a row [rows]. No row may affect another's."""

    @abstractmethod
    def evaluate(self, network: Network, batches: Iterable[Batch], final: bool) -> Metrics:
        """The exact mean `loss` of labelled rows, then their metrics. A run is judged by the first."""

    @abstractmethod
    def columns(self, network: Network) -> list[str]:
        """The names of the columns that `dptrain predict` writes."""

    @abstractmethod
    def predict(self, network: Network, batch: Batch) -> Sequence[Prediction]:
        """For each row of the batch, a list with a text or a number for each of `columns`."""

    # Protected test rows get noised metrics in place of `evaluate`. By default that is the capped loss alone.

    def row_results(self, network: Network, batch: Batch) -> Batch:
        """What `noised_metrics` needs of each row, as tensors [rows, ...] of one shape for any row."""
        return {"loss": self.row_losses(network, batch)}

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The noised metrics by name, from the `row_results` of all the test rows, as arrays [rows, ...].

        The results are exact, so they may go nowhere but to `tally`. The code that does this belongs in
        metrics/noised/, which has the rules and the usual releases, such as a count or a capped mean.
        """
        return loss_estimates(results["loss"], results, encoding, tally)

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """As `noised_metrics`, but only the metric that a run is judged by. It gets all of `tally`."""
        return loss_look(results["loss"], tally)

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> Calibration:
        """For an objective that has a share of epsilon for it; see shared/recalibrated.py."""
        raise NotImplementedError

    # The checks before training. The defaults suit most objectives.

    def prepare(self, network: Network, probe: Probe) -> None:
        """Get ready for this model and device, before any loss or prediction. `probe` makes up batches."""

    def check(self, network: Network, batch: Batch) -> list[Finding]:
        """Refuse a model whose outputs on a made-up batch the loss cannot take. Returns any PublicRemarks."""
        return []

    def run(self, network: Network, batch: Batch) -> Tensor:
        """The part of the computation that the user wrote, which the checks watch for leaks between rows."""
        return network.outputs(batch)

    @property
    def users_loss(self) -> object:
        """A function of the user's that `row_losses` calls, which must be isolated like the model."""
        return None

    def zero_cause(self) -> str | None:
        """A mistake in the labels or the settings that could make every gradient zero, for the refusal."""
        return None

    def problem(self, setup: Setup) -> SupervisedProblem:
        """Check the model on synthetic rows, and choose its engine."""
        return SupervisedProblem(self, setup)

    def predictor(
        self, network: Network, device: torch.device, dataset: DatasetConfig, support: Support | None
    ) -> Predictor:
        """The model as it is: there is nothing to adapt."""
        if support is not None:
            raise DptrainError(
                "a run with objective=meta, and no other, needs --support: labelled rows to adapt to"
            )
        probe = Probe.of(network.encoding, table_sizes(network.module), device, None, dataset.lengths)
        network.settle_bytes(probe, partial(self.run, network))
        self.prepare(network, probe)
        return Predictor(self, network)


@dataclass
class OutputVector(Supervised):
    """A model with a fixed number of outputs a row. This class runs it, and a subclass sees only tensors.

    A subclass writes `losses`, `metrics`, `predictions` and `columns`. In these, `outputs` are floats
    [rows, outputs], with a column for each name in `encoding.outputs`. `targets` are the rows' part of what
    the method `targets` returned: int64 class numbers [rows], or else float32 [rows, ...].
    """

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss a row [rows]. Take a mean over a row's outputs, and never over the rows."""

    @abstractmethod
    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """Exact metrics by name, as Python floats, from the tensors of all the rows, which are on the CPU.

        The mean loss is added to them. A run is judged by the first.
        """

    @abstractmethod
    def predictions(self, outputs: Tensor, encoding: Encoding) -> Sequence[Prediction]:
        """For each row of the outputs, which are on the CPU, a list with a value for each of `columns`.

        A list of such lists will do. shared/prediction_columns.py has a faster form for many rows.
        """

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The numbers among a prediction's columns, as [rows, numbers], by torch operations alone.

        They are the last of `columns`. Explanations and ONNX files are made of them, so override this if
        `predictions` transforms the outputs, as a softmax does.
        """
        return outputs

    def calibrated(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The outputs [rows, outputs] after the run's calibration, by torch operations alone."""
        return outputs

    # The methods of Supervised, in terms of those above.

    def row_losses(self, network: Network, batch: Batch) -> Tensor:
        """Run the model, and return one loss a row [rows]."""
        targets = batch[TARGET]
        return self.losses(network.outputs(batch).reshape(len(targets), -1), targets)

    def final_outputs(self, network: Network, batch: Batch) -> Tensor:
        """The model's outputs [rows, outputs] after the run's calibration, which training never sees."""
        outputs = network.outputs(batch).reshape(len(any_tensor(batch)), -1)
        return self.calibrated(outputs, network.encoding)

    def row_results(self, network: Network, batch: Batch) -> Batch:
        """Each row's `loss`, `outputs` and `targets`."""
        outputs = self.final_outputs(network, batch)
        targets = batch[TARGET]
        return {"loss": self.losses(outputs, targets), "outputs": outputs, "targets": targets}

    def evaluate(self, network: Network, batches: Iterable[Batch], final: bool) -> Metrics:
        """The mean loss and the metrics of labelled rows."""
        parts = []
        for batch in batches:
            results = self.row_results(network, batch)
            parts.append([results[name].cpu() for name in ("loss", "outputs", "targets")])
        losses, outputs, targets = map(torch.cat, zip(*parts, strict=True))
        loss = finite(float(losses.double().mean()))
        return {"loss": loss, **self.metrics(outputs, targets, network.encoding, final)}

    def predict(self, network: Network, batch: Batch) -> Sequence[Prediction]:
        """One prediction for each row of the batch."""
        return self.predictions(self.final_outputs(network, batch).cpu(), network.encoding)

    def check(self, network: Network, batch: Batch) -> list[Finding]:
        """Refuse outputs that are not [rows, outputs]. A single output may come as [rows]."""
        outputs = network.outputs(batch)
        rows = len(any_tensor(batch))
        width = len(network.encoding.outputs)
        if outputs.shape[:1] != (rows,):
            raise DptrainError(
                f"the model must return a tensor with a row for each of {rows} inputs, "
                f"not {list(outputs.shape)}"
            )
        is_single_output = outputs.ndim == 1 and width == 1
        if outputs.shape != (rows, width) and not is_single_output:
            raise DptrainError(
                f"for {rows} rows the model must return a tensor [{rows}, {width}], not {list(outputs.shape)}"
            )
        try:  # in training each unit runs alone, so one row must work too
            alone = network.outputs(copied(indexed(batch, slice(1))))
        except Exception:  # choosing the engine meets the same error, and can name the layer
            return []
        if alone.numel() != width:
            raise DptrainError(
                f"for one row the model must return a tensor [1, {width}], not {list(alone.shape)}"
            )
        return []
