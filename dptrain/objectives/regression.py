"""objective=regression: one or more numbers a row, by squared error."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dptrain.data.labels import Labels, Outputs
from dptrain.data.rows import Batch
from dptrain.data.source import Encoding
from dptrain.models.network import Network
from dptrain.objectives.activations import final_activation
from dptrain.objectives.classes import in_output_order
from dptrain.objectives.metrics import finite
from dptrain.objectives.objective import Metrics, Prediction
from dptrain.objectives.supervised import OutputVector


@dataclass
class Regression(OutputVector):
    """A table's targets are scaled for training. Metrics and predictions are in their own units."""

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
        return vectors if labels.columns is None else in_output_order(labels, vectors, outputs)

    def check(self, network: Network, batch: Batch) -> list[str]:
        """Refuse outputs that are not [rows, targets], and note an activation that limits their range."""
        notes = super().check(network, batch)
        if network.encoding.target_scale is not None and (name := final_activation(network, batch)):
            notes.append(f"The targets are centred on 0 and scaled, so leave out the model's final {name}.")
        return notes

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's mean squared error."""
        return (outputs.reshape(targets.shape) - targets).square().mean(1)

    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """RMSE and MAE over all the targets, and the mean of their R squared."""
        from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score

        truth, found = _in_own_units(targets, encoding), _in_own_units(outputs, encoding)
        if not (np.isfinite(truth).all() and np.isfinite(found).all()):
            return dict.fromkeys(("rmse", "mae", "r2"))
        varies = len(truth) > 1 and bool(np.ptp(truth, axis=0).all())
        return {
            "rmse": finite(float(mean_squared_error(truth, found)) ** 0.5),
            "mae": finite(float(mean_absolute_error(truth, found))),
            "r2": finite(float(r2_score(truth, found))) if varies else None,
        }

    def columns(self, network: Network) -> list[str]:
        """One column for each target."""
        names = network.encoding.outputs
        return ["prediction"] if len(names) == 1 else [f"prediction_{name}" for name in names]

    def predictions(self, outputs: Tensor, encoding: Encoding) -> list[Prediction]:
        """The outputs, in the targets' own units."""
        return _in_own_units(outputs, encoding).tolist()


def _in_own_units(values: Tensor, encoding: Encoding) -> np.ndarray:
    return values.double().numpy() * np.array(encoding.target_scale or 1) + np.array(
        encoding.target_shift or 0
    )


OBJECTIVE = Regression
