"""Gradients that still have the loss scale of float16 in them."""

from dataclasses import dataclass

from torch import Tensor

from dptrain.privacy.contribution import UnitGradients


@dataclass
class Scaled:
    """The gradients `inside`, divided by `scale`. Its factors stay as they are, so they fit in 16 bits."""

    inside: UnitGradients
    scale: float

    @property
    def nbytes(self) -> int:
        """The bytes of the gradients inside."""
        return self.inside.nbytes

    def dense(self) -> Tensor:
        """[units, *parameter shape]."""
        return self.inside.dense() / self.scale

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]."""
        return self.inside.squared_norms(mask) / self.scale**2

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum over the units to `total`."""
        self.inside.add_to(total, weights / self.scale)
