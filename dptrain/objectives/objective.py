"""The interface of an objective: all that the rest of dptrain asks of it.

A run uses its Objective in this order:

1. The settings. `check_settings` and `conflicts` refuse what cannot work, before any data is read.
2. The labels. A reader hands over `Labels`. `name_outputs` says what the model's outputs are, and `targets`
   turns each row's label into the numbers that the loss gets.
3. Training. `problem` joins the model and the rows into a `Problem`, which is all that the loop sees.
4. A finished run. `predictor` makes the model ready for `evaluate`, `predict`, `explain` and `export`.

The base classes in supervised.py do steps 3 and 4, given a loss, the metrics and the form of a prediction.
Extend `Objective` itself only if a unit's gradient is not that of its rows' mean loss, as meta/ does.

Two rules keep a run private. A row's target and its loss may depend on that row alone. And whatever is saved,
such as the outputs' names, may depend on the rows only through a Tally, which adds the noise.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from dptrain.config.schema import DatasetConfig
from dptrain.data.encoding import Encoding
from dptrain.data.labels import Labels, Outputs, Targets
from dptrain.data.periods import FollowUpSettings
from dptrain.data.rows import Batch, Rows
from dptrain.data.survey import Unsurveyed
from dptrain.errors import SettingError
from dptrain.findings import Finding
from dptrain.gradients.cutting import Cutter
from dptrain.gradients.engine import Engine
from dptrain.gradients.failures import Failures
from dptrain.gradients.precision import Precision
from dptrain.metrics.calibration.curves import Calibration
from dptrain.metrics.common import Metrics
from dptrain.metrics.estimates import Estimates
from dptrain.models.model import Model
from dptrain.models.network import Network
from dptrain.observer import Progress, no_progress
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

_CHUNK_SLACK = 0.25  # of a chunk size that was chosen here, and not by the user

Prediction = list[str | float]  # one row of the predictions file
# A user's loss(model, batch), which returns one value a row.
UserLoss = Callable[[nn.Module, Any], Tensor]
# Reads the rows of --support, with the given objective's labels and the given outputs.
Support = Callable[[Targets, list[str]], Rows]


class Conflict(NamedTuple):
    """A setting of another group that an objective cannot work with."""

    key: str  # such as "dataset.kind"
    allowed: Callable[[Any], bool]  # whether a value of that key is fine
    message: str  # the refusal, if it is not


@dataclass
class Objective(ABC):
    """What a model is trained to do. A subclass is a dataclass, whose fields are the keys of its YAML file.

    Only the four abstract methods are required. The defaults suit labels that are a few numbers a row.
    """

    kind: str = ""  # the NAME of objective=NAME

    has_own_loss: ClassVar[bool] = False  # whether the items go to a loss that the user wrote
    tests_on_new_classes: ClassVar[bool] = False  # whether test rows may have classes that training lacks

    # 1. The settings

    def check_settings(self) -> None:  # noqa: B027
        """Raise SettingError for values of this objective's keys that do not fit each other.

        Each value is already within the range that its `config.fields.number` declares.
        """

    def conflicts(self) -> list[Conflict]:
        """The settings of other groups that must be refused."""
        return []

    def use_loss(self, loss: UserLoss) -> None:
        """Take a loss that a Python caller hands over."""
        raise SettingError(f"objective={self.kind} has a loss of its own")

    @property
    def needs_calibration(self) -> bool:
        """Whether its settings call for a calibration, whatever the dataset suggests."""
        return False

    def share_for_calibration(self, size: int, suggested: bool) -> float:
        """What recalibrating a run on `size` units would cost alone, as a share of epsilon; 0 for none."""
        return 0.0

    # 2. The labels

    @abstractmethod
    def name_outputs(self, labels: Labels) -> Outputs:
        """The names of the model's outputs. Their number sizes its last layer.

        They are saved without noise, so they may follow only from the settings, the columns' names and the
        labels' shapes. `Outputs(labels.vector_names())` gives one output for each number of a label. Outputs
        that follow from the labels' values need `selects_classes` and `select_classes`.
        """

    @abstractmethod
    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray | None:
        """Each row's target, as class numbers [rows] or as floats [rows, ...]; None if `keeps_labels`.

        `outputs` are the run's names, which a saved run brings with it. A table's labels are text, which
        `labels.parsed(function)` reads cell by cell. Others are numbers: see `labels.vectors_for(outputs)`.

        No row may change another's target, so do not scale by a mean or raise an error for one bad label.
        Give such a row -1 among class numbers, or else a NaN. It is left out, and `label_rule` says why.
        """

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """What is wrong with a label that does not fit. It ends a sentence that begins with the label."""
        return f"does not suit objective={self.kind}"

    def selects_classes(self, labels: Labels) -> bool:
        """Whether a survey must select the outputs, in place of `name_outputs`.

        The answer may not depend on any label's value, though this may refuse the run because of them.
        """
        return False

    def select_classes(self, labels: Labels, tally: Tally) -> dict[str, Any] | None:
        """That survey's answer, as in data/estimates/classes.py; or None, to ask `name_outputs`."""
        return None

    @property
    def reads_quantities(self) -> bool:
        """Whether a table's label columns are parsed as numbers, and scaled by declared or noised amounts."""
        return False

    @property
    def reads_times(self) -> bool:
        """Whether a table's dataset.time is part of the label. Any other objective refuses that setting."""
        return False

    @property
    def follow_up(self) -> FollowUpSettings:
        """Where it `reads_times`: how the events are coded, and how a person's rows are laid out."""
        return FollowUpSettings()

    @property
    def predicts_text(self) -> bool:
        """Whether a text is its own label, so that its file needs no other."""
        return False

    @property
    def keeps_labels(self) -> bool:
        """Whether a label that is a tensor is its own target, stored, fetched and padded with the inputs."""
        return False

    def kept_labels_fit(self, labels: Labels, outputs: list[str]) -> np.ndarray | None:
        """For labels that are kept: bool [rows], whether each fits the outputs; None if all do."""
        return None

    # 3. Training

    def unit(self, dataset: DatasetConfig) -> str:
        """What the guarantee protects, in a word."""
        return "example" if dataset.user is None else "person"

    def unit_identity(self, dataset: DatasetConfig) -> object:
        """A value that is equal for two runs on one dataset exactly if they have the same units."""
        if dataset.ids is None:  # a row is the same unit, whether or not it is declared to be a person
            return "example", None
        return "person", dataset.ids

    def as_units(self, source: Unsurveyed, dataset: DatasetConfig) -> Unsurveyed:
        """The dataset with its rows grouped into this objective's units."""
        return source

    @abstractmethod
    def problem(self, setup: "Setup") -> "Problem":
        """Check the model on synthetic rows, and make it ready for the loop."""

    # 4. A finished run

    @abstractmethod
    def predictor(
        self, network: Network, device: torch.device, dataset: DatasetConfig, support: Support | None
    ) -> "Predictor":
        """Make a finished model ready for new rows. `support` is given if the user named rows to adapt to."""

    def prediction_findings(self, encoding: Encoding) -> list[Finding]:
        """What the user should hear about the predictions of a run with this encoding."""
        return []


@dataclass(frozen=True)
class Setup:
    """What an objective is given to train."""

    model: Model
    encoding: Encoding
    train: Rows
    test: Rows | None
    device: torch.device
    engine: str = "auto"
    precision: Precision = field(default_factory=Precision)
    chunk_size: int | None = None  # train.chunk_size
    by_person: bool = False  # whether the rows have people's ids
    writes_out: bool = False  # whether the clipping needs each unit's gradient in full
    random_views: bool = False  # whether train.augmentations is set
    training_metrics: bool = False  # whether to measure the training rows too, which is not private
    own_model: bool = False  # whether the user wrote the model
    lengths: list[int] | None = None  # dataset.lengths
    folder: Path | None = None  # the run's, on the rank that writes it
    progress: Progress = no_progress


class Problem(ABC):
    """A model, its rows and its gradients: all that the loop knows about any of them.

    In each step the loop calls `begin_step`, samples units from `rows`, and gets their gradients from
    `engine`. It clips and sums those, adds the noise, and calls `regularize` before the optimizer's step. The
    methods that give metrics, and `fit_calibration`, change nothing.
    """

    module: nn.Module  # its parameters that require grad are trained; its state_dict is checkpointed
    rows: Rows  # the training rows, on the device; `users` groups them into units
    engine: Engine
    engine_name: str
    failures: Failures  # of the units on which the model, the loss or the Dataset raised an error
    chunk_rows: int  # how many rows the engine takes at once, unless train.chunk_size says otherwise
    chunk_length: int | None = None  # the length of those rows, if lengths vary
    row_bytes: int = 0  # the memory that one of those rows takes in the engine
    divisible: bool = True  # whether a unit's gradient is the mean of its rows' gradients
    users_limit: Callable[[tuple[int, ...]], int] | None = None  # as in Cutter, if the code is a user's
    published: bool = False  # whether its frozen weights are loaded by name, and so need not be saved
    findings: list[Finding]  # changes made to the model, and fallbacks; public, shown and saved
    console_findings: Sequence[Finding] = ()  # found from the rows without noise, and so never saved

    def cutter(self, chunk_size: int | None = None, microbatches: bool = False) -> Cutter:
        """What cuts a step into calls of the engine. `chunk_size` is the user's, which is kept to exactly."""
        trainable = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        return Cutter(
            size=chunk_size or self.chunk_rows,
            at_length=None if chunk_size else self.chunk_length,
            slack=0 if chunk_size else _CHUNK_SLACK,
            divisible=self.divisible,
            uneven=microbatches or self.rows.users is not None,
            users_limit=self.users_limit,
            row_bytes=self.row_bytes,
            gradient_bytes=sum(parameter.nbytes for parameter in trainable),
        )

    @abstractmethod
    def begin_step(self, step: int, steps: int) -> None:
        """Follow a public schedule. Called before the gradients of each step, counted from 0."""

    def limit_chunks(self, rows: int) -> None:
        """Memory has run out, so take no more rows at once than these, in evaluations too."""
        self.chunk_rows = min(self.chunk_rows, rows)

    def regularize(self) -> None:  # noqa: B027
        """Add to each `.grad`, which now holds the noised gradient, terms that depend on no data."""

    @abstractmethod
    def evaluate(self, final: bool) -> Metrics:
        """Exact test metrics, such as `test_accuracy`, for test rows that are public.

        With `final` they go into summary.json, and there may be more of them, or costlier ones.
        """

    def other_metrics(self) -> Metrics:
        """The figures that do not come from the test rows."""
        return {}

    def noised_metrics(self, statistics: Statistics) -> Estimates:
        """Test metrics, from all the budget of `statistics`.

        Their names, and how the budget is divided, are the same whatever test rows there are, or if none.
        """
        return {}

    def noised_look(self, statistics: Statistics) -> Estimates:
        """As `noised_metrics`, but only the metric that a run is judged by."""
        return {}

    def fit_calibration(self, statistics: Statistics, size: int) -> Calibration:
        """The calibration of the current weights, from all the budget of `statistics`.

        `size` is the public or noised number of units. Only an objective with a share for it is asked.
        """
        raise NotImplementedError

    def use_calibration(self, calibration: Calibration) -> None:
        """Calibrate the outputs in every evaluation from now on."""
        raise NotImplementedError

    def fold_calibration(self) -> Calibration | None:
        """Put the calibration into the final weights if it can be. Returns it if it must be saved apart."""
        return None

    def explainable(self) -> "tuple[Scorer, Network] | None":
        """The objective and the whole network, if a table's column effects can be computed from them."""
        return None

    @abstractmethod
    def export(self) -> dict[str, Tensor]:
        """The contents of model.safetensors."""


class Scorer(Targets, Protocol):
    """An objective that can score and predict single rows. supervised.py says what each method does."""

    def evaluate(self, network: Network, batches: Iterable[Batch], final: bool) -> Metrics:
        """The loss and the metrics of labelled rows."""

    def predict(self, network: Network, batch: Batch) -> Sequence[Prediction]:
        """One prediction for each row of the batch."""

    def columns(self, network: Network) -> list[str]:
        """The names of a prediction's columns."""


@dataclass(frozen=True)
class Predictor:
    """A finished model, with the objective that scores it."""

    objective: Scorer
    network: Network
    has_test_rows: bool = True  # false if the run's own test rows do not suit it, as after adaptation
