"""What every model family hands to training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from dptrain.data.rows import Column
from dptrain.findings import PublicRemark


@dataclass(frozen=True)
class Model:
    """A module, and what a run must know to train and save it. Most families return just `Model(module)`.

    Attributes:
        module: the plain module. Its state_dict is what a run saves, and what `predict` loads.
        features: the first part of the model, if that never trains. It is then computed once, in eval mode.
            Each row's features must depend on that row alone, or clipping would not bound the row's effect.
        head: given with `features`, so that forward(x) == head(features(x)). It holds every trainable
            parameter of `module`.
        features_of_column: gives the rows' `features` as a column that makes them a batch at a time, where
            they are too large to keep and cheap to make. A finished model may give only this and `head`, to
            score a long table with.
        forward: a thin wrapper to call in place of `module`, if that does not itself map inputs [rows, ...]
            to outputs [rows, outputs].
        export: gives the weights to save, if they are not the state_dict, as when adapters are merged.
        load: the inverse of `export`.
        published: whether `module` gets its weights by name each time, so that only what differs from them
            is saved. `load` then checks the weights itself, and raises ValueError for another model's.
        findings: what the user should hear about the model. They are saved in the summary.
    """

    module: nn.Module
    features: Callable[[Tensor], Tensor] | None = None
    head: nn.Module | None = None
    features_of_column: Callable[[Column], Column] | None = None
    forward: nn.Module | None = None
    export: Callable[[], dict[str, Tensor]] | None = None
    load: Callable[[dict[str, Tensor]], None] | None = None
    published: bool = False
    findings: Sequence[PublicRemark] = ()

    def saved_weights(self) -> dict[str, Tensor]:
        """The contents of model.safetensors."""
        return self.export() if self.export else self.module.state_dict()
