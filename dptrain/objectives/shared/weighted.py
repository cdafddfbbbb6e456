"""What the objectives with a weight for each class, and with label smoothing, share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dptrain.config import fields
from dptrain.data.rows import Batch
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.models.network import Network
from dptrain.objectives.supervised import Supervised


@dataclass
class Weighted(Supervised):
    """Adds objective.class_weights and objective.label_smoothing, and a cross-entropy that uses them."""

    class_weights: list[float] | None = fields.number(None, at_least=0)
    label_smoothing: float = fields.number(0.0, at_least=0, below=1)

    def zero_cause(self) -> str | None:
        """A class weight of 0."""
        if self.class_weights is not None and 0 in self.class_weights:
            return "every row may be in a class whose weight is 0"
        return None

    @property
    def needs_calibration(self) -> bool:
        """True with class weights, which clipping would undo if they acted on the loss alone."""
        return self.class_weights is not None

    def prepare(self, network: Network, probe: Probe) -> None:
        """Check the number of class weights, and put them on the device."""
        self._weights: Tensor | None = None
        if self.class_weights is None:
            return
        names = network.encoding.outputs
        if len(self.class_weights) != len(names):
            raise DptrainError(
                f"objective.class_weights has {len(self.class_weights)} weights for {len(names)} classes: "
                + ", ".join(names[:10])
            )
        self._weights = torch.tensor(self.class_weights, device=probe.device)

    def check(self, network: Network, batch: Batch) -> list[Finding]:
        """Refuse class weights that leave nothing to learn."""
        if self.class_weights is not None and not any(self.class_weights):
            raise DptrainError("objective.class_weights are all 0, so no class would be learnt")
        return super().check(network, batch)

    def cross_entropy(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """F.cross_entropy's losses [...], for outputs [..., classes], and class numbers or probabilities."""
        by_class = -outputs.log_softmax(-1)
        if self._weights is not None:
            by_class = by_class * self._weights
        if targets.is_floating_point():
            losses = (by_class * targets).sum(-1)
        else:
            losses = by_class.gather(-1, targets[..., None])[..., 0]
        if self.label_smoothing:
            return losses.lerp(by_class.mean(-1), self.label_smoothing)
        return losses
