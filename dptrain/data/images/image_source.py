"""The Source of a dataset of images."""

from dataclasses import dataclass, replace

import numpy as np

from dptrain.data.encoding import Encoding, required
from dptrain.data.estimates.target_scales import TargetScales, share_of_a_portion
from dptrain.data.images import windowing
from dptrain.data.images.pictures import Pictures
from dptrain.data.images.scans import Window
from dptrain.data.labelled import Labelled
from dptrain.data.records.label_columns import as_targets
from dptrain.data.rows import Origin, Rows
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.formats.grid import Grid
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally


@dataclass(frozen=True)
class ImageSide:
    """The pictures of one side, decoded before the survey, and its labels once that has answered."""

    pictures: Pictures
    split: Labelled  # its `rows` are those of `pictures`
    fitting: Labelled  # without the rows whose labels do not fit
    manifest: Grid | None = None

    def rows(self, encoding: Encoding, request: Request, in_memory: bool) -> Rows:
        """The side's tensors. Its scans are decoded again if they were first seen through another window."""
        view = replace(self.pictures.view, window=windowing.saved(encoding))
        pictures = replace(self.pictures, view=view)
        if in_memory and (pictures.pixels is None or view != self.pictures.view):
            pictures = Pictures.load(pictures.paths, view, progress=request.progress)
        inputs = pictures.column(np.searchsorted(self.split.rows, self.fitting.rows), request.dataset.workers)
        targets = self.fitting.targets
        if targets is not None:
            targets = as_targets(targets[self.fitting.rows].numpy(), encoding)
        origin = None if self.manifest is None else Origin(self.manifest, self.fitting.rows)
        return replace(Rows.of(inputs, targets, self.fitting.users), origin=origin)


@dataclass(frozen=True)
class Images:
    """Images whose window, and the scales of whose targets, may still have to be estimated."""

    request: Request
    encoding: Encoding  # all but those estimates
    train: ImageSide
    test: ImageSide
    estimates_window: bool
    target_scales: TargetScales
    in_memory: bool
    held_out: float
    findings: list[Finding]

    @property
    def units(self) -> int:
        """The number of training images, or of people under dataset.user."""
        users = self.train.fitting.users
        return len(self.train.fitting.rows) if users is None else int(users.max()) + 1

    @property
    def needs_statistics(self) -> bool:
        """Whether something is undeclared, and dataset.statistics_share allows estimating it."""
        is_undeclared = self.estimates_window or self.target_scales.unknown > 0
        return is_undeclared and self.request.dataset.statistics_share > 0

    def fit(self, statistics: Statistics | None) -> Encoding:
        """The encoding with its estimates, each of which gets an equal part of the budget."""
        share = share_of_a_portion(self.estimates_window + self.target_scales.unknown)
        encoding = self.encoding
        if self.estimates_window:
            pictures = self.train.pictures
            users = _numbers(self.train.split)
            tally = None
            if statistics is not None:
                tally = Tally.of(statistics, len(pictures.paths), users).part(share)
            encoding = with_window(encoding, windowing.estimated(pictures, users, tally))
        if not self.target_scales.bounds:
            return encoding
        side = self.train.fitting
        assert side.targets is not None
        users = _numbers(side)
        weights = np.ones(len(side.rows)) if users is None else 1 / np.bincount(users)[users]
        labels = side.targets[side.rows].double().numpy()
        return self.target_scales.fit(encoding, labels, weights, statistics, share)

    def reuse(self, earlier: Encoding) -> Encoding:
        """The encoding with an earlier run's scales of the targets. The reader has taken its window."""
        return self.target_scales.reuse(self.encoding, earlier)

    def encode(self, encoding: Encoding) -> tuple[Rows, Rows | None]:
        """The training and the test rows, seen through the encoding's window."""
        shape = self.encoding.input_shape
        if shape != encoding.input_shape:
            raise DptrainError(
                f"the inputs are now shaped {shape}, and this run started with {encoding.input_shape}"
            )
        train = self.train.rows(encoding, self.request, self.in_memory)
        if not len(self.test.fitting.rows):
            return train, None
        return train, self.test.rows(encoding, self.request, self.in_memory)

    def findings_under(self, encoding: Encoding) -> list[Finding]:
        """A remark for each side that has scans which the window does not suit."""
        window = windowing.saved(encoding)
        is_declared = self.request.dataset.window is not None
        return [
            finding
            for side in (self.train, self.test)
            for finding in windowing.about_scans(side.pictures, window, is_declared)
        ]


def with_window(encoding: Encoding, window: Window | str | None) -> Encoding:
    """The encoding of images that are seen through this window."""
    saved = list(window) if isinstance(window, Window) else window
    return replace(encoding, pixels=replace(required(encoding.pixels), window=saved))


def _numbers(side: Labelled) -> np.ndarray | None:
    return None if side.users is None else side.users.numpy()
