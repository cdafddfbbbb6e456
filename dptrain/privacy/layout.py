"""All trainable coordinates as one flat vector."""

from collections.abc import Iterable
from itertools import accumulate

import torch
from torch import Tensor


class Layout:
    """Where each named parameter lies in a flat vector of `size` coordinates."""

    def __init__(self, named: Iterable[tuple[str, Tensor]]) -> None:
        parameters = dict(named)
        self.names = list(parameters)
        self.sizes = [parameter.numel() for parameter in parameters.values()]
        self.shapes = [parameter.shape for parameter in parameters.values()]
        self.size = sum(self.sizes)
        self.device = next(iter(parameters.values())).device
        # Views keep each parameter's memory order, such as channels-last, so that no step transposes.
        strides = [torch.empty_like(parameter, device="meta").stride() for parameter in parameters.values()]
        self._places = list(zip(map(tuple, self.shapes), strides, accumulate([0, *self.sizes]), strict=False))

    def zeros(self, extra: int = 0) -> Tensor:
        """A new float32 vector [size + extra] of zeros, on the parameters' device."""
        return torch.zeros(self.size + extra, dtype=torch.float32, device=self.device)

    def views(self, flat: Tensor) -> list[Tensor]:
        """A view of `flat` for each parameter, in that parameter's shape. Entries past `size` are ignored."""
        if flat.numel() < self.size or not flat.is_contiguous():
            raise ValueError(f"a contiguous vector of {self.size} coordinates is needed")
        first = flat.storage_offset()
        return [flat.as_strided(shape, stride, first + start) for shape, stride, start in self._places]

    def flatten(self, tensors: Iterable[Tensor]) -> Tensor:
        """A new float32 vector [size] that holds one tensor for each parameter: the inverse of `views`."""
        flat = self.zeros()
        for view, tensor in zip(self.views(flat), tensors, strict=True):
            view.copy_(tensor)
        return flat
