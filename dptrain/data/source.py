"""What a reader is asked for, and what it hands back."""

from dataclasses import dataclass, field
from typing import Protocol

from dptrain.config.schema import DatasetConfig, ModelConfig
from dptrain.data.encoding import SPLIT, Encoding
from dptrain.data.labels import Targets
from dptrain.data.rows import Rows
from dptrain.errors import DptrainError
from dptrain.formats.grid import Grid
from dptrain.observer import Progress, no_progress
from dptrain.privacy.statistics import Statistics


@dataclass(frozen=True)
class Request:
    """All that a reader is told."""

    dataset: DatasetConfig
    model: ModelConfig  # some models bring their own tokens or image size
    objective: Targets
    progress: Progress = no_progress
    # That of the run which is resumed or evaluated. What it says is read back, and never derived again.
    saved: Encoding | None = None
    earlier: Encoding | None = None  # that of the run whose weights a new one starts from

    @property
    def split(self) -> int:
        """The version of the split that the run uses."""
        return SPLIT if self.saved is None else self.saved.split


class Source(Protocol):
    """A dataset that has been split and surveyed, and whose scales have not been estimated yet."""

    @property
    def units(self) -> int:
        """The number of training rows, or of people under dataset.user."""

    @property
    def held_out(self) -> float:
        """The share of the units that the split was to take as test rows; 0 beside a separate test set."""

    @property
    def needs_statistics(self) -> bool:
        """Whether `fit` spends budget. This depends on settings and public facts only."""

    @property
    def findings(self) -> list[str]:
        """What the user should hear about the files, such as ignored ones. See caveats.py."""

    def fit(self, statistics: Statistics | None) -> Encoding:
        """Choose the encoding. Runs once, on one rank; `statistics` is None if none were asked for."""

    def reuse(self, earlier: Encoding) -> Encoding:
        """In place of `fit`: the encoding with the estimates of the run whose weights this one takes."""

    def encode(self, encoding: Encoding) -> tuple[Rows, Rows | None]:
        """The training and test rows. A resumed run calls this with the saved encoding, and never `fit`."""


@dataclass(frozen=True)
class EncodedSource:
    """A Source whose rows are tensors already, because their encoding needs no estimate."""

    train: Rows
    test: Rows | None
    encoding: Encoding
    findings: list[str] = field(default_factory=list)
    held_out: float = 0.0
    needs_statistics = False

    @property
    def units(self) -> int:
        """The number of training rows, or of people under dataset.user."""
        return self.train.units

    def fit(self, statistics: Statistics | None) -> Encoding:
        """The encoding, at no cost."""
        return self.encoding

    def reuse(self, earlier: Encoding) -> Encoding:
        """The encoding, which has no estimate to take over."""
        return self.encoding

    def encode(self, encoding: Encoding) -> tuple[Rows, Rows | None]:
        """The training and test rows, whose inputs must have the shape that `encoding` gives."""
        now, then = self.encoding.input_shape, encoding.input_shape
        if len(now) != len(then) or any(a != b and -1 not in (a, b) for a, b in zip(now, then, strict=True)):
            raise DptrainError(f"the inputs are now shaped {now}, and this run started with {then}")
        return self.train, self.test


@dataclass(frozen=True)
class NewRows:
    """Rows given to `evaluate` or `predict`, in their own order. They have targets only if asked for."""

    rows: Rows
    names: list[str] | None = None  # where rows have no order of their own, such as image files
    findings: list[str] = field(default_factory=list)
    grid: Grid | None = None  # all the cells of a table or a text file, for `predict --keep`
