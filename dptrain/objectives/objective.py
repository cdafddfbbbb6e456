"""What every objective is, and what it makes of a model and a dataset for the loop."""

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
from dptrain.data.rows import Batch, Rows
from dptrain.data.survey import Unsurveyed
from dptrain.errors import SettingError
from dptrain.gradients.engine import Engine
from dptrain.gradients.failures import Failures
from dptrain.gradients.precision import Precision
from dptrain.metrics.common import Metrics
from dptrain.metrics.noised_estimates import Estimates
from dptrain.models.model import Model
from dptrain.models.network import Network
from dptrain.observer import Progress, no_progress
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

Prediction = list[str | float]  # one row of the predictions file
# A user's loss(model, batch), which returns one value a row.
UserLoss = Callable[[nn.Module, Any], Tensor]
# Reads the rows of --support, with the given objective's labels and the given outputs.
Support = Callable[[Targets, list[str]], Rows]


class Conflict(NamedTuple):
    """A setting of another group that an objective cannot work with."""

    key: str
    allowed: Callable[[Any], bool]
    message: str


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
    by_person: bool = False  # whether the rows have people's ids
    writes_out: bool = False  # whether the clipping needs each unit's gradient in full
    random_views: bool = False  # whether train.augmentations is set
    training_metrics: bool = False  # whether to measure the training rows too, which is not private
    own_model: bool = False  # whether the user wrote the model
    lengths: list[int] | None = None  # dataset.lengths
    folder: Path | None = None  # the run's, on the rank that writes it
    progress: Progress = no_progress


class Problem(ABC):
    """A model, its rows and its gradients: all that the loop knows about any of them."""

    module: nn.Module  # its parameters that require grad are trained; its state_dict is checkpointed
    rows: Rows  # the training rows, on the device; `users` groups them into units
    engine: Engine
    engine_name: str
    failures: Failures  # of the units on which the model, the loss or the Dataset raised an error
    chunk_rows: int  # how many rows the engine takes at once, unless train.chunk_size says otherwise
    chunk_length: int | None = None  # the length of those rows, if lengths vary
    divisible: bool = True  # whether a unit's gradient is the mean of its rows' gradients
    published: bool = False  # whether its frozen weights are loaded by name, and so need not be saved
    findings: list[str]  # changes made to the model, and fallbacks; public, shown and saved
    console_findings: Sequence[str] = ()  # found from the rows without noise, and so never saved

    @abstractmethod
    def begin_step(self, step: int, steps: int) -> None:
        """Follow a public schedule. Called before the gradients of each step, counted from 0."""

    def regularize(self) -> None:  # noqa: B027
        """Add to each `.grad`, which now holds the noised gradient, terms that depend on no data."""

    @abstractmethod
    def evaluate(self, final: bool) -> Metrics:
        """Exact test metrics, such as `test_accuracy`, for test rows that are public. Changes nothing.

        With `final` they go into summary.json, and may be more or more costly.
        """

    def other_metrics(self) -> Metrics:
        """The figures that do not come from the test rows. Changes nothing."""
        return {}

    def noised_metrics(self, statistics: Statistics) -> Estimates:
        """Test metrics, from all the budget of `statistics`. Changes nothing.

        Their names, and how the budget is divided, are the same whatever test rows there are, or if none.
        """
        return {}

    def noised_look(self, statistics: Statistics) -> Estimates:
        """As `noised_metrics`, but only the metric that a run is judged by."""
        return {}

    def fit_calibration(self, statistics: Statistics, size: int) -> dict[str, Any]:
        """The calibration of the current weights, from all the budget of `statistics`. Changes nothing.

        `size` is the public or noised number of units. Only an objective with a share for it is asked.
        """
        raise NotImplementedError

    def use_calibration(self, calibration: dict[str, Any]) -> None:
        """Calibrate the outputs in every evaluation from now on."""
        raise NotImplementedError

    def fold_calibration(self) -> dict[str, Any] | None:
        """Put the calibration into the final weights if it can be. Returns it if it must be saved apart."""
        return None

    def explainable(self) -> "tuple[Scorer, Network] | None":
        """The objective and the whole network, if a table's column effects can be computed from them."""
        return None

    @abstractmethod
    def export(self) -> dict[str, Tensor]:
        """The contents of model.safetensors."""


@dataclass(frozen=True)
class Predictor:
    """A finished model, with the objective that scores it."""

    objective: "Scorer"
    network: Network
    has_test_rows: bool = True  # false if the run's own test rows do not suit it, as after adaptation


class Scorer(Targets, Protocol):
    """An objective that can score and predict single rows. supervised.py says what each method does."""

    def evaluate(self, network: Network, batches: Iterable[Batch], final: bool) -> Metrics:
        """The loss and the metrics of labelled rows."""

    def predict(self, network: Network, batch: Batch) -> list[Prediction]:
        """One prediction for each row of the batch."""

    def columns(self, network: Network) -> list[str]:
        """The names of a prediction's columns."""


@dataclass
class Objective(ABC):
    """Its fields are the keys of its YAML file. Most extend a class of supervised.py, which does more."""

    kind: str = ""

    @property
    def reads_quantities(self) -> bool:
        """Whether a table's label columns are parsed as numbers, and scaled by declared or noised amounts."""
        return False

    @property
    def reads_times(self) -> bool:
        """Whether a table's dataset.time is part of the label. Any other objective refuses that setting."""
        return False

    @property
    def predicts_text(self) -> bool:
        """Whether a text is its own label, so that its file needs no other."""
        return False

    @property
    def keeps_labels(self) -> bool:
        """Whether a label that is a tensor is its own target, stored, fetched and padded with the inputs."""
        return False

    @property
    def needs_calibration(self) -> bool:
        """Whether its settings call for a calibration, whatever the dataset suggests."""
        return False

    def share_for_calibration(self, size: int, suggested: bool) -> float:
        """What recalibrating a run on `size` units would cost alone, as a share of epsilon; 0 for none."""
        return 0.0

    has_own_loss: ClassVar[bool] = False  # whether the items go to a loss that the user wrote
    tests_on_new_classes: ClassVar[bool] = False  # whether test rows may have classes that training lacks

    def selects_classes(self, labels: Labels) -> bool:
        """Whether a survey must select the outputs. No label's value decides, but it may refuse the run."""
        return False

    def select_classes(self, labels: Labels, tally: Tally) -> dict[str, Any] | None:
        """The answer of that survey, as in selection.py; or None, to take `name_outputs` after all."""
        return None

    @abstractmethod
    def name_outputs(self, labels: Labels) -> Outputs:
        """The outputs that the settings, column names and shapes give. Their number sizes the last layer."""

    @abstractmethod
    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray | None:
        """Each row's target [rows, ...], or None if the labels are kept. No row may change another's.

        A row whose label does not fit is left out. Its target is -1 among class numbers, and else has a NaN.
        """

    def kept_labels_fit(self, labels: Labels, outputs: list[str]) -> np.ndarray | None:
        """For labels that are kept: bool [rows], whether each fits the outputs; None if all do."""
        return None

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """What is wrong with a label that does not fit. It ends a sentence that begins with the label."""
        return f"does not suit objective={self.kind}"

    def prediction_findings(self, encoding: Encoding) -> list[str]:
        """What the user should hear about the predictions of a run with this encoding."""
        return []

    def use_loss(self, loss: UserLoss) -> None:
        """Take a loss that a Python caller hands over."""
        raise SettingError(f"objective={self.kind} has a loss of its own")

    def check_settings(self) -> None:  # noqa: B027
        """Refuse values of this objective's keys that do not fit each other. Each is within its range."""

    def conflicts(self) -> list[Conflict]:
        """The settings of other groups that must be refused."""
        return []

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
    def problem(self, setup: Setup) -> Problem:
        """Check the model on synthetic rows, and make it ready for the loop."""

    @abstractmethod
    def predictor(
        self, network: Network, device: torch.device, dataset: DatasetConfig, support: Support | None
    ) -> Predictor:
        """Make a finished model ready for new rows. `support` is given if the user named rows to adapt to."""
