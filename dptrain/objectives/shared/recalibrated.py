"""What the objectives whose outputs can be recalibrated share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from dptrain.config import fields
from dptrain.data.encoding import Encoding
from dptrain.metrics.calibration.curves import Calibration, along_curves
from dptrain.metrics.row_results import RowResults
from dptrain.objectives.supervised import OutputVector
from dptrain.privacy.tally import Tally

_LARGE = 10_000  # units, past which a smaller share does as well


@dataclass
class Recalibrated(OutputVector):
    """An OutputVector whose outputs are corrected for clipping after training; see metrics/calibration/.

    A subclass writes `fit_calibration`, and has the key `calibration_share` in its YAML file. That is the
    share of epsilon that the calibration alone costs.
    """

    calibration_share: float | None = fields.number(None, at_least=0, below=1)
    usual_share: ClassVar[float] = 0.3

    def share_for_calibration(self, size: int, suggested: bool) -> float:
        """The share that was set. Else, if `suggested`, the usual one, or as little as a third of it."""
        if self.calibration_share is not None:
            return self.calibration_share
        if not suggested:
            return 0.0
        return self.usual_share * min(max((_LARGE / size) ** 0.5, 1 / 3), 1)

    @abstractmethod
    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> Calibration:
        """The calibration, which may learn of the training rows' `results` through `tally` alone."""

    def calibrated(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The outputs along their curves, which keep the rows' order."""
        return along_curves(outputs, encoding.calibration)
