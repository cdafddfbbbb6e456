"""Objectives with one loss a row, under which a unit's gradient is that of its rows' mean loss."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dptrain.config.schema import DatasetConfig
from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT, TARGET, Batch, Rows, Stored
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError, brief
from dptrain.gradients.checks import chunk_size, inspection
from dptrain.gradients.checks.batchnorm import TrainingMode, set_training
from dptrain.gradients.checks.engine_choice import ENGINES, choose_engine
from dptrain.gradients.checks.trials import trial
from dptrain.gradients.engine import Loss, UnitLoss, any_tensor, copied, indexed
from dptrain.gradients.failures import Failures
from dptrain.gradients.isolation import isolated
from dptrain.gradients.lookups import table_sizes
from dptrain.gradients.loop_engine import LoopEngine
from dptrain.metrics import noised_estimates
from dptrain.metrics.calibration.curves import Calibration
from dptrain.metrics.calibration.folding import fold
from dptrain.metrics.common import Metrics, finite
from dptrain.metrics.noised_estimates import Estimates
from dptrain.metrics.row_results import Measure, RowResults
from dptrain.models.network import Network
from dptrain.objectives.objective import Objective, Prediction, Predictor, Problem, Scorer, Setup, Support
from dptrain.objectives.shared.learning_check import check_idle_run
from dptrain.objectives.shared.passes import batches_of, features_of, refuse_failing_rows
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

_PROBE_ROWS = 4
_TRAINING_ROWS_LOGGED = 10_000  # under privacy.insecure_logs
_MOST_OUTPUTS_HELD = 20_000_000  # of all the units together, for a calibration
_ROWS_MIX = "The loss lets the rows of a batch affect each other, so it is given one row at a time."


@dataclass
class Supervised(Objective):
    """A model whose rows are scored one by one. A subclass reads labels and has these four methods."""

    def zero_cause(self) -> str | None:
        """A mistake in the labels or the settings that could make every gradient zero, if there is one."""
        return None

    @abstractmethod
    def row_losses(self, network: Network, batch: Batch) -> Tensor:
        """Run the model, and return one loss a row [rows]. This runs under torch.vmap."""

    @abstractmethod
    def evaluate(self, network: Network, batches: Iterable[Batch], final: bool) -> Metrics:
        """The mean `loss` of labelled rows, then their metrics. The first is the one a run is judged by."""

    @abstractmethod
    def columns(self, network: Network) -> list[str]:
        """The names of a prediction's columns."""

    @abstractmethod
    def predict(self, network: Network, batch: Batch) -> list[Prediction]:
        """One prediction for each row of the batch."""

    def row_results(self, network: Network, batch: Batch) -> Batch:
        """What `noised_metrics` needs of each row, as tensors [rows, ...] of one shape for any row."""
        return {"loss": self.row_losses(network, batch)}

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The noised metrics, which may learn of `results` through `tally` alone."""
        return {
            "loss": noised_estimates.mean_loss(
                results["loss"], tally.part(0.8), noised_estimates.unit_count(tally.part(0.2))
            )
        }

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """As `noised_metrics`, but only the metric that a run is judged by."""
        return Supervised.noised_metrics(self, results, encoding, tally)

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> Calibration:
        """For an objective that has a share for it; see calibration/recalibrated.py."""
        raise NotImplementedError

    @property
    def users_loss(self) -> object:
        """A function of the user's that `row_losses` calls, which must be isolated like the model."""
        return None

    def prepare(self, network: Network, probe: Probe) -> None:
        """Get ready for this model and device, before any loss or prediction. `probe` makes up batches."""

    def check(self, network: Network, batch: Batch) -> list[str]:
        """Refuse a model whose outputs on a made-up batch the loss cannot take. Returns any notes on them."""
        return []

    def run(self, network: Network, batch: Batch) -> Tensor:
        """What the checks before training watch: the part of the computation that the user wrote."""
        return network.outputs(batch)

    def problem(self, setup: Setup) -> "SupervisedProblem":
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
    """A model with a fixed number of outputs a row. A subclass sees only those outputs and the targets."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss a row [rows], from float32 outputs [rows, outputs]. This runs under torch.vmap."""

    @abstractmethod
    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """The metrics of all the rows, on the CPU. The first is the one that a run is judged by."""

    @abstractmethod
    def predictions(self, outputs: Tensor, encoding: Encoding) -> list[Prediction]:
        """One prediction for each row of the outputs [rows, outputs], which are on the CPU."""

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The numbers among a prediction's columns, as [rows, numbers], by torch operations alone.

        They are the last of `columns`. Explanations and ONNX files are made of them.
        """
        return outputs

    def final_outputs(self, network: Network, batch: Batch) -> Tensor:
        """The model's outputs [rows, outputs] after the run's calibration, which training never sees."""
        outputs = network.outputs(batch).reshape(len(any_tensor(batch)), -1)
        return self.calibrated(outputs, network.encoding)

    def calibrated(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The outputs [rows, outputs] after the run's calibration, by torch operations alone."""
        return outputs

    def check(self, network: Network, batch: Batch) -> list[str]:
        """Refuse outputs that are not [rows, outputs]. A single output may come as [rows]."""
        outputs, width = network.outputs(batch), len(network.encoding.outputs)
        rows = len(any_tensor(batch))
        if outputs.shape[:1] != (rows,):
            raise DptrainError(
                f"the model must return a tensor with a row for each of {rows} inputs, "
                f"not {list(outputs.shape)}"
            )
        if outputs.shape != (rows, width) and (outputs.ndim, width) != (1, 1):
            raise DptrainError(
                f"for {rows} rows the model must return a tensor [{rows}, {width}], not {list(outputs.shape)}"
            )
        try:  # each unit runs alone
            alone = network.outputs(copied(indexed(batch, slice(1))))
        except Exception:  # the choice of an engine names the layer
            return []
        if alone.numel() != width:
            raise DptrainError(
                f"for one row the model must return a tensor [1, {width}], not {list(alone.shape)}"
            )
        return []

    def row_losses(self, network: Network, batch: Batch) -> Tensor:
        """Run the model, and return one loss a row [rows]."""
        return self.losses(network.outputs(batch).reshape(len(batch[TARGET]), -1), batch[TARGET])

    def evaluate(self, network: Network, batches: Iterable[Batch], final: bool) -> Metrics:
        """The mean loss and the metrics of labelled rows."""
        parts = []
        for batch in batches:
            found = self.row_results(network, batch)
            parts.append([found[name].cpu() for name in ("loss", "outputs", "targets")])
        losses, outputs, targets = map(torch.cat, zip(*parts, strict=True))
        loss = finite(float(losses.double().mean()))
        return {"loss": loss, **self.metrics(outputs, targets, network.encoding, final)}

    def row_results(self, network: Network, batch: Batch) -> Batch:
        """Each row's loss, outputs and target."""
        outputs, targets = self.final_outputs(network, batch), batch[TARGET]
        return {"loss": self.losses(outputs, targets), "outputs": outputs, "targets": targets}

    def predict(self, network: Network, batch: Batch) -> list[Prediction]:
        """One prediction for each row of the batch."""
        return self.predictions(self.final_outputs(network, batch).cpu(), network.encoding)


class SupervisedProblem(Problem):
    """A model under a Supervised objective. Real rows can only refuse it: synthetic ones make each choice."""

    def __init__(self, objective: Supervised, setup: Setup) -> None:
        model, device, encoding = setup.model, setup.device, setup.encoding
        self._objective, self._setup = objective, setup
        self.module = model.module.to(device)
        whole = (model.forward or model.module).to(device)
        self._whole = self.network = Network(whole, encoding, fitted=objective.has_own_loss)
        # Random views and a user's loss work on the inputs, so features cannot be computed ahead of them.
        self._features = None if setup.random_views or objective.has_own_loss else model.features
        if self._features is not None and model.head is not None:
            self.network = Network(model.head.to(device), replace(encoding, items=None))
        self.loss = UnitLoss(
            self.network.module,
            partial(objective.row_losses, self.network),
            setup.precision,
            objective.users_loss,
        )
        trainable = [id(parameter) for parameter in self.module.parameters() if parameter.requires_grad]
        if list(map(id, self.loss.trainable().values())) != trainable:
            raise DptrainError("the model's head does not hold every trainable parameter")

        self.findings, self.published = list(model.findings), model.published
        with trial(device):
            self._made_up = self._checked_batch()
        units = indexed(self._made_up, (slice(3), None))  # three units of one row each
        self.engine_name, faults = choose_engine(setup.engine, self.loss, units)
        self.findings += faults
        self.engine = ENGINES[self.engine_name](self.loss)
        self.chunk_rows = chunk_size.chunk_rows(
            self.loss, self.engine, indexed(units, slice(1)), setup.writes_out
        )
        self.failures = Failures()
        if isinstance(self.engine, LoopEngine):
            self.engine.failures = self.failures
        self.rows = self.ready(setup.train, "training")
        self._test = self.ready(setup.test, "test") if setup.test else None
        self.console_findings = check_idle_run(self, setup.precision, objective.zero_cause())
        self._mode = TrainingMode(self.network.module)

    def ready(self, rows: Rows, side: str) -> Rows:
        """The rows as the network takes them, on its device."""
        device = self._setup.device
        refuse_failing_rows(self._whole, partial(self._objective.run, self._whole), rows, side, device)
        if self._features is not None:
            self.module.eval()
            features = features_of(
                self._features, rows.inputs, device, self._setup.progress, f"{side} features"
            )
            set_training(self.module)
            rows = Rows.of(Stored(features), rows.targets, rows.users)
        return rows.to(device)

    def begin_step(self, step: int, steps: int) -> None:
        """Return to training mode, which a caller's code may have left between steps."""
        self._mode.begin_step()

    def evaluate(self, final: bool) -> Metrics:
        """The exact test metrics."""
        return {} if self._test is None else self._measure(self._test, None, "test", final)

    def other_metrics(self) -> Metrics:
        """Under privacy.insecure_logs, the metrics of the first training rows."""
        if not self._setup.training_metrics:
            return {}
        return self._measure(self.rows, _TRAINING_ROWS_LOGGED, "train", False)

    def noised_metrics(self, statistics: Statistics) -> Estimates:
        """The test metrics from noised sums. Without test rows, those are sums of nothing but noise."""
        results, tally = self._tallied(self._test, statistics)
        return _of_the_test_side(self._objective.noised_metrics(results, self.network.encoding, tally))

    def noised_look(self, statistics: Statistics) -> Estimates:
        """The metric that a run is judged by, likewise."""
        results, tally = self._tallied(self._test, statistics)
        return _of_the_test_side(self._objective.noised_look(results, self.network.encoding, tally))

    def fit_calibration(self, statistics: Statistics, size: int) -> Calibration:
        """From noised sums over the training rows, or over a random part if their outputs are very many."""
        rate = _MOST_OUTPUTS_HELD / (size * len(self.network.encoding.outputs))
        results, tally = self._tallied(self.rows, statistics, rate)
        return self._objective.fit_calibration(results, self.network.encoding, tally)

    def use_calibration(self, calibration: Calibration | None) -> None:
        """Calibrate the outputs in every evaluation from now on."""
        for network in (self.network, self._whole):
            network.encoding = replace(network.encoding, calibration=calibration)

    def fold_calibration(self) -> Calibration | None:
        """Put the calibration into the last layer if it can be. Returns it if it must be saved apart."""
        calibration = self.network.encoding.calibration
        with self._evaluating():
            if calibration is not None and fold(self.network, calibration, self._made_up):
                self.use_calibration(None)
        return self.network.encoding.calibration

    def explainable(self) -> tuple[Scorer, Network]:
        """The objective and the whole network, from which a table's column effects are computed."""
        return self._objective, self._whole

    def _tallied(
        self, rows: Rows | None, statistics: Statistics, rate: float = 1.0
    ) -> tuple[RowResults, Tally]:
        """Each row's results, kept independently at that `rate`, and the Tally that alone may see them."""
        objective = self._objective
        measure = Measure(
            partial(objective.row_results, self.network),
            self.network.module,
            objective.users_loss,
            self._setup.own_model or objective.has_own_loss,
            self._made_up,
            self.failures,
        )
        with self._evaluating(), _failure_named("test"):
            results, users = measure.of(rows, max(self.chunk_rows, 16), self.chunk_length, rate)
        return results, Tally.of(statistics, len(next(iter(results.values()))), users)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self.network.module.eval()
        with trial(self._setup.device):
            yield
        set_training(self.network.module)

    def export(self) -> dict[str, Tensor]:
        """The contents of model.safetensors."""
        return self._setup.model.saved_weights()

    @torch.no_grad()
    def _measure(self, rows: Rows, most: int | None, side: str, final: bool) -> Metrics:
        with self._evaluating(), _failure_named(side):
            found = self._objective.evaluate(self.network, self.test_batches(rows, most, final), final)
        return {f"{side}_{name}": value for name, value in found.items()}

    @property
    def test_chunk_rows(self) -> int:
        """How many rows an evaluation takes at once."""
        return 1 if _ROWS_MIX in self.findings else max(self.chunk_rows, 16)

    def test_batches(self, rows: Rows, most: int | None, final: bool) -> Iterable[Batch]:
        """The batches that an evaluation measures: all the rows, or about `most` of them."""
        return batches_of(rows, self.test_chunk_rows, self.chunk_length, most)

    def _checked_batch(self) -> Batch:
        """Synthetic rows, once the network and the loss have passed their checks on them."""
        objective, network, setup = self._objective, self.network, self._setup
        made_from_labels = TARGET in setup.train.columns and all(
            spec.name != TARGET for spec in setup.encoding.structure.specs
        )
        targets = setup.train.targets if made_from_labels else None
        probe = Probe.of(setup.encoding, table_sizes(self.module), setup.device, targets, setup.lengths)
        run = partial(objective.run, network)

        @torch.no_grad()
        def without_a_trace(batch: Batch) -> Tensor:
            with isolated(network.module, {}):
                return run(batch)

        if self._features is None:
            network.settle_bytes(probe, run)
            probe = probe.accepted_by(without_a_trace, 2 * _PROBE_ROWS)
        both, self.chunk_length = probe.batch(2 * _PROBE_ROWS), probe.length
        if self._features is not None:
            self.module.eval()
            both[INPUT] = features_of(self._features, Stored(both[INPUT]), setup.device).to(setup.device)
        batch, others = indexed(both, slice(_PROBE_ROWS)), indexed(both, slice(_PROBE_ROWS, None))

        set_training(network.module)
        try:
            mixes_rows = inspection.refuse_leaks(network.module, run, batch, others)
        except DptrainError as error:
            if error.__cause__ is None:
                raise
            raise DptrainError(f"{error}\n{self._what_was_passed(batch)}".strip()) from error
        if mixes_rows and not objective.has_own_loss:
            culprit = inspection.describe(network.module, "")
            raise DptrainError(f"{culprit} lets one row's output depend on other rows")
        with torch.no_grad():
            objective.prepare(network, probe)
            self.findings += inspection.run_or_refuse(
                network.module, partial(objective.check, network), batch
            )
        if network.unused and not objective.has_own_loss:
            self.findings.append(
                f"Left out, as the model's forward does not take them: {', '.join(network.unused)}."
            )
        if network.takes_person:
            self.findings.append(
                "The model takes the id of dataset.user as an input. What it learns of one id comes from one "
                "person, so the noise hides it, and held-out people have ids that it has never seen."
            )
        if mixes_rows:
            self.findings.append(_ROWS_MIX)
            self.loss = replace(self.loss, loss=partial(_row_by_row, self.loss.loss))
        chunk_size.prefer_channels_last(network.module, lambda: run(copied(batch)))
        return batch

    def _what_was_passed(self, batch: Batch) -> str:
        """For the message on a model or a loss that fails on this batch."""
        hints = []
        if self._objective.has_own_loss:
            shapes: Any = {name: list(tensor.shape) for name, tensor in batch.items()}
            hints.append(f"The call is loss(model, batch), with batch shaped {self.network.item(shapes)}.")
        if self.chunk_length is not None:
            hints.append(
                "The items differ in length along their first axis, so any length must do; or pad them to "
                "one with dataset.pad and dataset.lengths."
            )
        return " ".join(hints)


def _of_the_test_side(estimates: Estimates) -> Estimates:
    return {f"test_{name}": estimate for name, estimate in estimates.items()}


@contextmanager
def _failure_named(side: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, IndexError) as error:
        raise DptrainError(f"the model fails on the {side} rows ({brief(error)})") from error


def _row_by_row(loss: Loss, batch: Batch) -> Tensor:
    """A unit's loss is then the same however its rows are divided into chunks."""
    rows = range(len(any_tensor(batch)))
    return torch.cat([loss(indexed(batch, slice(row, row + 1))) for row in rows])
