"""What the objectives whose labels are quantities share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.labels import Labels, Outputs
from dptrain.data.rows import Batch
from dptrain.findings import Finding
from dptrain.findings.about_objectives import Expected
from dptrain.models.network import Network
from dptrain.objectives.objective import Prediction
from dptrain.objectives.shared.activations import activation_findings
from dptrain.objectives.shared.class_names import in_output_order
from dptrain.objectives.shared.prediction_columns import PredictionColumns
from dptrain.objectives.supervised import OutputVector


@dataclass
class NumericTargets(OutputVector):
    """One output for each of a row's numbers. A subclass writes only `losses` and `metrics`.

    A table's targets are shifted and scaled for training, by declared or noised amounts, and those two
    methods get them so. Predictions are in the labels' own units. For metrics in those units, call
    `in_own_units`.
    """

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

    def columns(self, network: Network) -> list[str]:
        """One column for each target."""
        names = network.encoding.outputs
        return ["prediction"] if len(names) == 1 else [f"prediction_{name}" for name in names]

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The outputs, in the targets' own units."""
        if encoding.target_scale is None:
            return outputs
        return outputs * outputs.new_tensor(encoding.target_scale) + outputs.new_tensor(encoding.target_shift)

    def predictions(self, outputs: Tensor, encoding: Encoding) -> Sequence[Prediction]:
        """The outputs, in the targets' own units."""
        return PredictionColumns(*in_own_units(outputs, encoding).T)


def in_own_units(values: Tensor, encoding: Encoding) -> np.ndarray:
    """Outputs or targets [rows, targets] on the CPU, without the scaling that training uses."""
    scales = np.array(encoding.target_scale or 1)
    shifts = np.array(encoding.target_shift or 0)
    return values.double().numpy() * scales + shifts
