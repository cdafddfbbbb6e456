"""What a reader is asked for, and what it hands back. readers/__init__.py says how to write one."""

from dataclasses import dataclass, field
from typing import Protocol

from dptrain.config.schema import DatasetConfig, ModelConfig
from dptrain.data.encoding import READING, SPLIT, Encoding
from dptrain.data.labels import Targets
from dptrain.data.rows import Rows
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.formats.grid import Grid
from dptrain.observer import Progress, no_progress
from dptrain.privacy.statistics import Statistics


@dataclass(frozen=True)
class Request:
    """All that a reader is told."""

    dataset: DatasetConfig
    model: ModelConfig  # some models bring their own tokens or image size
    objective: Targets  # gives the labels their meaning
    progress: Progress = no_progress
    # The encoding of a run that is resumed or evaluated. What it says is read back, and never derived again.
    saved: Encoding | None = None
    earlier: Encoding | None = None  # the encoding of the run whose weights a new one starts from

    @property
    def split(self) -> int:
        """The version of the split that the run uses."""
        return SPLIT if self.saved is None else self.saved.split

    @property
    def reading(self) -> int:
        """The version of the reading rules that the run uses."""
        encoding = self.saved or self.earlier
        return READING if encoding is None else encoding.reading


class Source(Protocol):
    """A dataset that has been split and surveyed, and whose scales have not been estimated yet.

    A new run calls `fit`, or `reuse` if it starts from another run's weights, and saves the Encoding. A
    resumed run reads that back. Every run then calls `encode`, and after it `findings_under`.

    A reader that estimates nothing need not implement this: it returns an EncodedSource.
    """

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
    def findings(self) -> list[Finding]:
        """All that was found in reading: the findings of the Unsurveyed, and then those since the survey."""

    def fit(self, statistics: Statistics | None) -> Encoding:
        """Choose the encoding. This runs once, on one rank.

        The Encoding is saved, so it may learn from the training rows only through `statistics`, which adds
        noise. That is None if no budget was set aside, as where `needs_statistics` is false.
        """

    def reuse(self, earlier: Encoding) -> Encoding:
        """In place of `fit`: the encoding with the estimates of the run whose weights this one takes."""

    def encode(self, encoding: Encoding) -> tuple[Rows, Rows | None]:
        """The training rows, and the test rows if there are any.

        A row's tensors may depend on that row and on `encoding` alone. Its input has the shape
        `encoding.input_shape`, and `Rows.users` numbers the people if there is a dataset.user.
        """

    def findings_under(self, encoding: Encoding) -> list[Finding]:
        """Remarks beyond `findings` that depend on the encoding, such as columns that got no scale."""


@dataclass(frozen=True)
class EncodedSource:
    """A Source whose rows are tensors already, because their encoding needs no estimate."""

    train: Rows
    test: Rows | None
    encoding: Encoding
    findings: list[Finding] = field(default_factory=list)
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
        shape = self.encoding.input_shape
        if not _shapes_agree(shape, encoding.input_shape):
            raise DptrainError(
                f"the inputs are now shaped {shape}, and this run started with {encoding.input_shape}"
            )
        return self.train, self.test

    def findings_under(self, encoding: Encoding) -> list[Finding]:
        """None, since the rows were encoded as they were read."""
        return []


@dataclass(frozen=True)
class NewRows:
    """Rows given to `evaluate` or `predict`, in their own order. They have targets only if asked for.

    A row that could not be read keeps its place in `rows`, with any tensors, and is listed in `unread`.
    """

    rows: Rows
    names: list[str] | None = None  # where rows have no order of their own, such as image files
    findings: list[Finding] = field(default_factory=list)
    grid: Grid | None = None  # all the cells of a table or a text file, for `predict --keep`
    unread: dict[int, list[Finding]] = field(default_factory=dict)  # by row: why it must get no score


def _shapes_agree(first: list[int], second: list[int]) -> bool:
    """A size of -1 varies, and so agrees with any other."""
    if len(first) != len(second):
        return False
    return all(one == other or -1 in (one, other) for one, other in zip(first, second, strict=True))
