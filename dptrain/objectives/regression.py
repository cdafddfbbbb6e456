"""objective=regression: one or more numbers a row, by squared error."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.labels import Labels, Outputs
from dptrain.data.rows import Batch
from dptrain.findings import Finding
from dptrain.findings.about_objectives import Expected
from dptrain.metrics.calibration.curves import Calibration
from dptrain.metrics.calibration.quantities import fit_quantities
from dptrain.metrics.common import Metrics, finite
from dptrain.metrics.estimates import Estimates
from dptrain.metrics.exact.means import mean_metrics
from dptrain.metrics.noised.noised_errors import regression_estimates, regression_look
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network
from dptrain.objectives.objective import Prediction
from dptrain.objectives.shared.activations import activation_findings
from dptrain.objectives.shared.class_names import in_output_order
from dptrain.objectives.shared.recalibrated import Recalibrated
from dptrain.privacy.tally import Tally


@dataclass
class Regression(Recalibrated):
    """A table's targets are scaled for training. Metrics and predictions are in their own units."""

    usual_share = 0.4  # a long tail makes a mean harder to find than a share

    @property
    def reads_quantities(self) -> bool:
        """True: a table's label columns are numbers."""
        return True

    def name_outputs(self, labels: Labels) -> Outputs:
        """One output for each of a row's numbers."""
        return Outputs(labels.vector_names())

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """The numbers [rows, outputs]."""
        vectors = labels.vectors_for(outputs)
        if labels.columns is None:
            return vectors
        return in_output_order(labels, vectors, outputs)

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """A row's labels are all numbers."""
        return "is missing or not a number. Correct it, or add it to dataset.missing if it is a code"

    def check(self, network: Network, batch: Batch) -> list[Finding]:
        """Refuse outputs that are not [rows, targets], and note an activation that limits their range."""
        findings = super().check(network, batch)
        if network.encoding.target_scale is not None:
            findings += activation_findings(network, batch, Expected.SCALED_TARGETS)
        return findings

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's mean squared error."""
        return (outputs.reshape(targets.shape) - targets).square().mean(1)

    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """RMSE and MAE over all the targets, the mean of their R squared, and the means."""
        from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score

        truth = _in_own_units(targets, encoding)
        predicted = _in_own_units(outputs, encoding)
        if not (np.isfinite(truth).all() and np.isfinite(predicted).all()):
            names = ("rmse", "mae", "r2", *mean_metrics(truth, truth, final=False))
            return dict.fromkeys(names, None)
        varies = len(truth) > 1 and bool(np.ptp(truth, axis=0).all())
        return {
            "rmse": finite(float(mean_squared_error(truth, predicted)) ** 0.5),
            "mae": finite(float(mean_absolute_error(truth, predicted))),
            "r2": finite(float(r2_score(truth, predicted))) if varies else None,
            **mean_metrics(predicted, truth, final),
        }

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The same metrics, from noised moments of the errors and of the targets, each cut down to a cap."""
        return regression_estimates(results, encoding, tally)

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The RMSE, with each row's error cut down to a cap."""
        return regression_look(results, encoding, tally)

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> Calibration:
        """For each target, a curve to its mean."""
        return fit_quantities(results["outputs"], results["targets"], tally)

    def columns(self, network: Network) -> list[str]:
        """One column for each target."""
        names = network.encoding.outputs
        return ["prediction"] if len(names) == 1 else [f"prediction_{name}" for name in names]

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The outputs, in the targets' own units."""
        if encoding.target_scale is None:
            return outputs
        return outputs * outputs.new_tensor(encoding.target_scale) + outputs.new_tensor(encoding.target_shift)

    def predictions(self, outputs: Tensor, encoding: Encoding) -> list[Prediction]:
        """The outputs, in the targets' own units."""
        return _in_own_units(outputs, encoding).tolist()


def _in_own_units(values: Tensor, encoding: Encoding) -> np.ndarray:
    scales = np.array(encoding.target_scale or 1)
    shifts = np.array(encoding.target_shift or 0)
    return values.double().numpy() * scales + shifts


OBJECTIVE = Regression
