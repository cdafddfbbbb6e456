"""What every model family hands to training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class Model:
    """`module` is the plain module: its state_dict is what a run saves, and what `predict` loads.

    Where the first part of it never trains, `features` and `head` say so, with
    forward(x) == head(features(x)) and `head` holding every trainable parameter of `module`.
    Features are then computed once, in eval mode; each row's must depend on that row alone.
    """

    module: nn.Module
    features: Callable[[Tensor], Tensor] | None = None
    head: nn.Module | None = None
    # A thin wrapper around `module`, if that does not itself map a tensor of rows to a tensor of outputs.
    forward: nn.Module | None = None
    # The weights to save, where they are not module.state_dict(): merged adapters, pruned kernels.
    export: Callable[[], dict[str, Tensor]] | None = None
    # The inverse of `export`, for model.weights.
    load: Callable[[dict[str, Tensor]], None] | None = None
    # Whether `module` gets its weights by name each time, so that only what differs from them is saved.
    # `load` then checks the weights itself, and raises ValueError for those of another model.
    published: bool = False
    findings: Sequence[str] = ()  # what the user should hear about it; public

    def saved_weights(self) -> dict[str, Tensor]:
        """The contents of model.safetensors."""
        return self.export() if self.export else self.module.state_dict()
