"""The Problem of the objectives that extend supervised.py: its checks, engine and evaluations."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, Protocol

import torch
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT, TARGET, Batch, Rows, Stored
from dptrain.data.synthetic import Probe
from dptrain.deferred import is_sharded
from dptrain.errors import DptrainError, brief
from dptrain.findings import Finding
from dptrain.findings.about_objectives import LossMixesRows, TakesPersonsId, UnusedInputs
from dptrain.gradients.checks import chunk_size, inspection
from dptrain.gradients.checks.engine_choice import ENGINES, choose_engine
from dptrain.gradients.checks.id_inputs import table_sizes
from dptrain.gradients.checks.trials import trial
from dptrain.gradients.engine import Loss, UnitLoss, any_tensor, copied, indexed
from dptrain.gradients.failures import Failures, attempted
from dptrain.gradients.isolation import isolated
from dptrain.gradients.loop_engine import LoopEngine
from dptrain.gradients.replay.replaying_engine import ReplayingEngine
from dptrain.gradients.training_mode import TrainingMode, set_training
from dptrain.metrics.calibration.curves import Calibration
from dptrain.metrics.calibration.folding import fold_into_last_layer
from dptrain.metrics.common import GROUPS, MEASURED_SHARE, Metrics
from dptrain.metrics.estimates import Estimate, Estimates
from dptrain.metrics.row_results import Measure, RowResults
from dptrain.metrics.sampled_units import rate_for, rate_for_test_side
from dptrain.models.network import Network
from dptrain.objectives.objective import Problem, Scorer, Setup
from dptrain.objectives.shared.exact_groups import exact_groups
from dptrain.objectives.shared.learning_check import check_idle_run
from dptrain.objectives.shared.passes import batches_of, features_of, refuse_failing_rows
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

_PROBE_ROWS = 4
_FEWEST_TEST_ROWS_AT_ONCE = 16
_TRAINING_ROWS_LOGGED = 10_000  # under privacy.insecure_logs


class _Supervised(Scorer, Protocol):
    """What the problem needs of its objective. supervised.py imports this file, and explains these."""

    @property
    def users_loss(self) -> object: ...
    def zero_cause(self) -> str | None: ...
    def prepare(self, network: Network, probe: Probe) -> None: ...
    def check(self, network: Network, batch: Batch) -> list[Finding]: ...
    def run(self, network: Network, batch: Batch) -> Tensor: ...
    def row_losses(self, network: Network, batch: Batch) -> Tensor: ...
    def row_results(self, network: Network, batch: Batch) -> Batch: ...
    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates: ...
    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates: ...
    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> Calibration: ...


class SupervisedProblem(Problem):
    """A model under a Supervised objective.

    Synthetic rows choose the engine and the chunk size. Real rows only stop a run that would fail.

    `network` is the part of the model that runs in each step. If the model has a frozen first part, the
    features that it gives are computed once for all the rows, and `network` is then only the head.
    """

    def __init__(self, objective: _Supervised, setup: Setup) -> None:
        model = setup.model
        self._objective = objective
        self._setup = setup
        self.module = model.module.to(setup.device)
        self.published = model.published
        whole = (model.forward or model.module).to(setup.device)
        self._whole = Network(whole, setup.encoding, fitted=objective.has_own_loss)
        # Random views and a user's loss work on the inputs, so features cannot be computed ahead of them.
        self._features = None if setup.random_views or objective.has_own_loss else model.features
        if self._features is not None and model.head is not None:
            self.network = Network(model.head.to(setup.device), replace(setup.encoding, items=None))
        else:
            self.network = self._whole
        row_losses = partial(objective.row_losses, self.network)
        self.loss = UnitLoss(self.network.module, row_losses, setup.precision, objective.users_loss)
        trainable = [id(parameter) for parameter in self.module.parameters() if parameter.requires_grad]
        if list(map(id, self.loss.trainable().values())) != trainable:
            raise DptrainError("the model's head does not hold every trainable parameter")

        self.findings = list(model.findings)
        self.failures = Failures()
        with trial(setup.device):
            self._check_on_synthetic_rows()
        self._choose_engine()

        self.rows = self.ready(setup.train, "training")
        self._test = self.ready(setup.test, "test") if setup.test else None
        self.console_findings = check_idle_run(self, setup.precision, objective.zero_cause())
        self._mode = TrainingMode(self.network.module)

    def _check_on_synthetic_rows(self) -> None:
        """Refuse a model or a loss that leaks between rows or cannot train. Keeps the batch."""
        objective = self._objective
        network = self.network
        run = partial(objective.run, network)
        probe = self._probe()
        self._row_maker = probe
        self.chunk_length = probe.length
        both = probe.batch(2 * _PROBE_ROWS)
        if self._features is not None:
            self.module.eval()
            device = self._setup.device
            both[INPUT] = features_of(self._features, Stored(both[INPUT]), device).to(device)
        batch = indexed(both, slice(_PROBE_ROWS))
        others = indexed(both, slice(_PROBE_ROWS, None))

        set_training(network.module)
        try:
            self._mixes_rows = inspection.refuse_leaks(network.module, run, batch, others)
        except DptrainError as error:
            if error.__cause__ is None:  # a leak, and not an error in the user's code
                raise
            raise DptrainError(f"{error}\n{self._what_was_passed(batch)}".strip()) from error
        if self._mixes_rows and not objective.has_own_loss:
            culprit = inspection.describe(network.module, "")
            raise DptrainError(f"{culprit} lets one row's output depend on other rows")
        with torch.no_grad():
            objective.prepare(network, probe)
            self.findings += inspection.run_or_refuse(
                network.module, partial(objective.check, network), batch
            )
        if network.unused and not objective.has_own_loss:
            self.findings.append(UnusedInputs(tuple(network.unused)))
        if network.takes_person:
            self.findings.append(TakesPersonsId())
        if self._mixes_rows:
            self.findings.append(LossMixesRows())
            self.loss = replace(self.loss, loss=partial(_row_by_row, self.loss.loss))
        chunk_size.prefer_channels_last(network.module, lambda: run(copied(batch)))
        self._made_up = batch

    def _probe(self) -> Probe:
        """A maker of synthetic rows that the model accepts."""
        setup = self._setup
        network = self.network
        labels_are_kept = any(spec.name == TARGET for spec in setup.encoding.structure.specs)
        targets = None  # the probe takes their shape and type
        if TARGET in setup.train.columns and not labels_are_kept:
            targets = setup.train.targets
        probe = Probe.of(setup.encoding, table_sizes(self.module), setup.device, targets, setup.lengths)
        if self._features is not None:
            return probe
        run = partial(self._objective.run, network)

        @torch.no_grad()
        def run_isolated(batch: Batch) -> Tensor:
            with isolated(network.module, {}):
                return run(batch)

        network.settle_bytes(probe, run)
        return probe.accepted_by(run_isolated, 2 * _PROBE_ROWS)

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

    def _choose_engine(self) -> None:
        units = indexed(self._made_up, (slice(3), None))  # three units of one row each
        self.engine_name, fallbacks = choose_engine(self._setup.engine, self.loss, units)
        self.findings += fallbacks
        self.engine = ENGINES[self.engine_name](self.loss)
        one_unit = indexed(units, slice(1))
        self.row_bytes = chunk_size.bytes_a_row(self.loss, self.engine, one_unit, self._setup.writes_out)
        self._room = chunk_size.chunk_bytes(self.loss, self._setup.device)
        self.chunk_rows = chunk_size.chunk_rows(self._room, self.row_bytes, self._setup.device)
        if self._setup.own_model or self._objective.has_own_loss:
            self.users_limit = cache(self._rows_of_one_unit)
        if isinstance(self.engine, LoopEngine):
            self.engine.failures = self.failures
        elif not is_sharded(self.module):  # a shard's weights are gathered anew for each use
            rows = self._setup.chunk_size or self.chunk_rows
            batch_bytes = rows * sum(tensor.nbytes for tensor in one_unit.values())
            self.engine = ReplayingEngine(self.engine, self.loss, room=batch_bytes)

    def _rows_of_one_unit(self, lengths: tuple[int, ...]) -> int:
        """How many of a unit's rows run together, if its tensors whose length varies have these lengths."""
        if self._setup.chunk_size is not None:
            return self._setup.chunk_size
        with attempted(), trial(self._setup.device):
            return chunk_size.rows_of_one_unit(self._room, self.loss, self._row_maker.at(lengths).batch(1))
        return 1  # The model fails on a synthetic row of these lengths.

    def ready(self, rows: Rows, side: str) -> Rows:
        """The rows as the network takes them, on its device. `side` names them in messages."""
        device = self._setup.device
        refuse_failing_rows(self._whole, partial(self._objective.run, self._whole), rows, side, device)
        features_of_column = self._setup.model.features_of_column
        if self._features is not None and features_of_column is not None:
            rows = replace(rows, columns=rows.columns | {INPUT: features_of_column(rows.inputs)})
        elif self._features is not None:
            self.module.eval()
            features = features_of(
                self._features, rows.inputs, device, self._setup.progress, f"{side} features"
            )
            set_training(self.module)
            rows = replace(Rows.of(Stored(features), rows.targets, rows.users), groups=rows.groups)
        return rows.to(device)

    def begin_step(self, step: int, steps: int) -> None:
        """Return to training mode, which a caller's code may have left between steps."""
        self._mode.begin_step()

    # Exact metrics

    def evaluate(self, final: bool) -> Metrics:
        """The exact test metrics."""
        if self._test is None:
            return {}
        metrics = self._measure(self._test, most=None, side="test", final=final)
        if final and self._test.groups is not None:
            metrics |= _with_prefix("test", {GROUPS: self._measure_groups(self._test)})
        return metrics

    @torch.no_grad()
    def _measure_groups(self, rows: Rows) -> list[Metrics]:
        network = self.network
        with self._evaluating(), _failure_named("test"):
            return exact_groups(
                self._objective,
                network,
                rows,
                network.encoding.groups,
                self.test_chunk_rows,
                self.chunk_length,
            )

    def other_metrics(self) -> Metrics:
        """Under privacy.insecure_logs, the metrics of the first training rows."""
        if not self._setup.training_metrics:
            return {}
        return self._measure(self.rows, most=_TRAINING_ROWS_LOGGED, side="train", final=False)

    @torch.no_grad()
    def _measure(self, rows: Rows, most: int | None, side: str, final: bool) -> Metrics:
        with self._evaluating(), _failure_named(side):
            metrics = self._objective.evaluate(self.network, self.test_batches(rows, most, final), final)
        return _with_prefix(side, metrics)

    @property
    def test_chunk_rows(self) -> int:
        """How many rows an exact evaluation takes at once."""
        return 1 if self._mixes_rows else max(self.chunk_rows, _FEWEST_TEST_ROWS_AT_ONCE)

    def test_batches(self, rows: Rows, most: int | None, final: bool) -> Iterable[Batch]:
        """The batches that an evaluation measures: all the rows, or about `most` of them."""
        return batches_of(rows, self.test_chunk_rows, self.chunk_length, most)

    # Noised metrics and the calibration

    def noised_metrics(self, statistics: Statistics) -> Estimates:
        """The test metrics from noised sums. Without test rows, those are sums of nothing but noise."""
        rate, share_left = rate_for_test_side(self._test, self.network.encoding, statistics)
        results, tally = self._tallied(self._test, statistics, rate)
        estimates = self._objective.noised_metrics(results, self.network.encoding, tally.part(share_left))
        if rate < 1:
            estimates[MEASURED_SHARE] = Estimate(rate, interval=0.0, drowned=False)
        return _with_prefix("test", estimates)

    def noised_look(self, statistics: Statistics) -> Estimates:
        """The metric that a run is judged by, likewise."""
        rate, share_left = rate_for_test_side(self._test, self.network.encoding, statistics)
        results, tally = self._tallied(self._test, statistics, rate)
        estimates = self._objective.noised_look(results, self.network.encoding, tally.part(share_left))
        return _with_prefix("test", estimates)

    def fit_calibration(self, statistics: Statistics, size: int) -> Calibration:
        """From noised sums over the training rows, or over a random part if they are very many."""
        results, tally = self._tallied(self.rows, statistics, rate_for(size, self.network.encoding))
        return self._objective.fit_calibration(results, self.network.encoding, tally)

    def _tallied(self, rows: Rows | None, statistics: Statistics, rate: float) -> tuple[RowResults, Tally]:
        """The results of the units kept at that `rate`, and the Tally that alone may see them."""
        objective = self._objective
        measure = Measure(
            results=partial(objective.row_results, self.network),
            module=self.network.module,
            users_loss=objective.users_loss,
            is_users_code=self._setup.own_model or objective.has_own_loss,
            made_up=self._made_up,
            failures=self.failures,
        )
        at_once = max(self.chunk_rows, _FEWEST_TEST_ROWS_AT_ONCE)
        with self._evaluating(), _failure_named("test"):
            return measure.tallied(rows, statistics, at_once, self.chunk_length, rate)

    def use_calibration(self, calibration: Calibration | None) -> None:
        """Calibrate the outputs in every evaluation from now on."""
        for network in (self.network, self._whole):
            network.encoding = replace(network.encoding, calibration=calibration)

    def fold_calibration(self) -> Calibration | None:
        """Put the calibration into the last layer if it can be. Returns it if it must be saved apart."""
        calibration = self.network.encoding.calibration
        with self._evaluating():
            if calibration is not None and fold_into_last_layer(self.network, calibration, self._made_up):
                self.use_calibration(None)
        return self.network.encoding.calibration

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self.network.module.eval()
        with trial(self._setup.device):
            yield
        set_training(self.network.module)

    # The finished model

    def explainable(self) -> tuple[Scorer, Network]:
        """The objective and the whole network, from which a table's column effects are computed."""
        return self._objective, self._whole

    def export(self) -> dict[str, Tensor]:
        """The contents of model.safetensors."""
        return self._setup.model.saved_weights()


def _with_prefix(side: str, metrics: dict[str, Any]) -> dict[str, Any]:
    return {f"{side}_{name}": value for name, value in metrics.items()}


@contextmanager
def _failure_named(side: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, IndexError) as error:
        raise DptrainError(f"the model fails on the {side} rows ({brief(error)})") from error


def _row_by_row(loss: Loss, batch: Batch) -> Tensor:
    """Each row's loss alone, so that a unit's loss is the same however its rows are divided into chunks."""
    rows = range(len(any_tensor(batch)))
    return torch.cat([loss(indexed(batch, slice(row, row + 1))) for row in rows])
