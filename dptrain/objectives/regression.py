"""objective=regression: one or more numbers a row, by squared error."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.labels import Labels, Outputs
from dptrain.data.rows import Batch
from dptrain.metrics import noised_estimates
from dptrain.metrics.calibration import curves, quantities
from dptrain.metrics.common import Metrics, finite
from dptrain.metrics.means import NoisedMeans, mean_metrics
from dptrain.metrics.noised_estimates import Estimate, Estimates, ratio
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network
from dptrain.objectives.objective import Prediction
from dptrain.objectives.shared.activations import final_activation
from dptrain.objectives.shared.class_names import in_output_order
from dptrain.objectives.shared.recalibrated import Recalibrated
from dptrain.privacy.tally import Noised, Tally

_WIDEST_FOR_R2 = 0.25  # the interval past which a noised R squared would mislead
_LARGEST_ERROR_IN_A_LOOK = 2.0  # for scaled targets, in standard deviations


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
        return _in_order(labels, labels.vectors_for(outputs), outputs)

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """A row's labels are all numbers."""
        return "is missing or not a number. Correct it, or add it to dataset.missing if it is a code"

    def check(self, network: Network, batch: Batch) -> list[str]:
        """Refuse outputs that are not [rows, targets], and note an activation that limits their range."""
        findings = super().check(network, batch)
        if network.encoding.target_scale is not None and (name := final_activation(network, batch)):
            findings.append(
                f"The targets are centred on 0 and scaled, so leave out the model's final {name}."
            )
        return findings

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's mean squared error."""
        return (outputs.reshape(targets.shape) - targets).square().mean(1)

    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """RMSE and MAE over all the targets, the mean of their R squared, and those of means.py."""
        from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score

        truth, found = _in_own_units(targets, encoding), _in_own_units(outputs, encoding)
        if not (np.isfinite(truth).all() and np.isfinite(found).all()):
            return dict.fromkeys(("rmse", "mae", "r2", *mean_metrics(truth, truth, final=False)))
        varies = len(truth) > 1 and bool(np.ptp(truth, axis=0).all())
        return {
            "rmse": finite(float(mean_squared_error(truth, found)) ** 0.5),
            "mae": finite(float(mean_absolute_error(truth, found))),
            "r2": finite(float(r2_score(truth, found))) if varies else None,
            **mean_metrics(found, truth, final),
        }

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The same metrics, from noised moments of the errors and of the targets, each cut down to a cap."""
        targets, scales = results["targets"], np.array(encoding.target_scale or 1.0)
        errors = np.nan_to_num(np.abs(results["outputs"] - targets), nan=np.inf)
        units = noised_estimates.unit_count(tally.part(0.04))
        cap = noised_estimates.noised_cap(errors.max(1), tally.part(0.14))
        absolute, squares = _moments(errors, cap, tally.part(0.1), tally.part(0.33))
        spread = noised_estimates.noised_cap(np.abs(targets).max(1), tally.part(0.1))
        first, second = _moments(targets, spread, tally.part(0.02), tally.part(0.1))
        variances = ratio(second.values, units.values) - ratio(first.values, units.values) ** 2
        means = NoisedMeans(results["outputs"], targets, (spread, cap), units)

        def r2(squares: np.ndarray, first: np.ndarray, second: np.ndarray, count: np.ndarray) -> np.ndarray:
            return (1 - ratio(squares, second - ratio(first**2, count[:, None]))).mean(1)

        def mean(sums: np.ndarray, count: np.ndarray) -> np.ndarray:
            return ratio(sums.mean(1), count)

        explained, interval = noised_estimates.simulated(r2, squares, first, second, units)
        own_cap = cap * float(scales.max())
        return {
            "loss": noised_estimates.of_size(mean, squares, units, cap=cap**2),
            "rmse": noised_estimates.of_size(
                lambda sums, n: mean(sums * scales**2, n) ** 0.5, squares, units, cap=own_cap
            ),
            "mae": noised_estimates.of_size(
                lambda sums, n: mean(sums * scales, n), absolute, units, cap=own_cap
            ),
            "r2": Estimate(min(explained, 1.0), interval, not interval <= _WIDEST_FOR_R2, cap=own_cap),
            **means.estimates(np.sqrt(variances.clip(min=0)), encoding, tally.part(0.17)),
        }

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The RMSE, with each row's error cut down to a cap."""
        scales = np.array(encoding.target_scale or 1.0)
        errors = np.sqrt((((results["outputs"] - results["targets"]) * scales) ** 2).mean(1))
        if encoding.target_scale is None:
            cap, tally = noised_estimates.noised_cap(errors, tally.part(0.4)), tally.part(0.6)
        else:
            cap = _LARGEST_ERROR_IN_A_LOOK * float(np.sqrt((scales**2).mean()))
        squares = noised_estimates.two_sided_sums((errors / cap) ** 2, tally)
        return {
            "rmse": noised_estimates.of_size(
                lambda sums: cap * noised_estimates.share(sums).clip(min=0) ** 0.5, squares, cap=cap
            )
        }

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> curves.Calibration:
        """For each target, a curve to its mean."""
        return quantities.fit_quantities(results["outputs"], results["targets"], tally)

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


def _in_order(labels: Labels, vectors: np.ndarray, outputs: list[str]) -> np.ndarray:
    return vectors if labels.columns is None else in_output_order(labels, vectors, outputs)


def _moments(values: np.ndarray, cap: float, *tallies: Tally) -> list[Noised]:
    """The sums [targets] of the values [rows, targets] and of their squares, once cut down to +-`cap`."""
    root, scaled = values.shape[1] ** 0.5, (values / cap).clip(-1, 1)
    releases = (tally.sums(scaled**power / root) for power, tally in enumerate(tallies, 1))
    return [
        Noised(sums * root * cap**power, deviation * root * cap**power)
        for power, (sums, deviation) in enumerate(releases, 1)
    ]


def _in_own_units(values: Tensor, encoding: Encoding) -> np.ndarray:
    return values.double().numpy() * np.array(encoding.target_scale or 1) + np.array(
        encoding.target_shift or 0
    )


OBJECTIVE = Regression
