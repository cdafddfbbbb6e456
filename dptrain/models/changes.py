"""Saving a fine-tuned model as what differs from the published one, which is loaded again by its name."""

from typing import Any

import torch
from torch import Tensor, nn

from dptrain.errors import DptrainError
from dptrain.models.checksums import checksum

BASE_CHECKSUM = "base_crc32"  # the name of the saved tensor that holds the published weights' checksum
# An adapter's two matrices, as peft's files name them. It adds a multiple of up @ down to its layer's weight.
_DOWN = ".lora_A.weight"
_UP = ".lora_B.weight"
_FACTORS = (_DOWN, _UP)


class Changes:
    """Saves and loads what fine-tuning changes in `module`, which is the model published as `name`.

    Make it before anything is changed, since it takes the checksum of the published weights.
    """

    ADAPTER_SCALE = 4  # LoRA's alpha over its rank. Saved adapters depend on it.

    def __init__(self, module: nn.Module, name: str) -> None:
        self._module = module
        self._name = name
        self._checksum = int(checksum(dict(module.named_parameters())))
        self._loaded: set[int] = set()  # the ids of the parameters that `load` has changed

    def saved(self) -> dict[str, Tensor]:
        """The adapters and the weights that train or were loaded, and the checksum of the published ones."""
        changed: dict[str, Tensor] = {}
        for name, parameter in self._module.named_parameters():
            is_adapter = _plain_name(name).endswith(_FACTORS)
            if is_adapter or parameter.requires_grad or id(parameter) in self._loaded:
                changed[_plain_name(name)] = parameter
        return changed | {BASE_CHECKSUM: torch.tensor(self._checksum)}

    @torch.no_grad()
    def load(self, weights: dict[str, Tensor]) -> None:
        """The inverse of `saved`, which also takes a whole state_dict. Raises ValueError for another model's.

        A saved adapter is merged into its layer, unless that layer has an adapter of the same rank.
        """
        weights = dict(weights)
        state = self._module.state_dict(keep_vars=True)
        current = {_plain_name(name): tensor for name, tensor in state.items()}
        if int(weights.pop(BASE_CHECKSUM, self._checksum)) != self._checksum:
            raise ValueError(f"it was trained from other weights than model.name={self._name} now has")
        to_merge = []
        for layer in adapted_layers(weights):
            if f"{layer}.weight" not in current or layer + _UP not in weights:
                raise ValueError(f"its adapter for {layer} does not fit; name the run's or export's folder")
            down_name = layer + _DOWN
            if down_name not in current or current[down_name].shape != weights[down_name].shape:
                to_merge.append((layer, weights.pop(layer + _UP), weights.pop(down_name)))
        for name, tensor in weights.items():
            self._to_change(current, name, tensor.shape).copy_(tensor)
        for layer, up, down in to_merge:
            update = self.ADAPTER_SCALE * up @ down
            if is_transposed(self._module.get_submodule(layer)):
                update = update.T
            self._to_change(current, f"{layer}.weight", update.shape).add_(update)

    def _to_change(self, current: dict[str, Tensor], name: str, shape: torch.Size) -> Tensor:
        """The module's tensor of that name, which must have this shape. From now on it is saved too."""
        if name not in current or current[name].shape != shape:
            current_shape = list(current[name].shape) if name in current else "missing"
            raise ValueError(f"{name} is {list(shape)} there, and {current_shape} here")
        self._loaded.add(id(current[name]))
        return current[name]


def adapted_layers(weights: dict[str, Tensor]) -> list[str]:
    """The names of the layers for which saved weights hold an adapter."""
    return [name.removesuffix(_DOWN) for name in weights if name.endswith(_DOWN)]


def adapter_alone(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The saved adapters, named as in peft's own files. Weights that hold anything else are refused."""
    factors = {name: tensor for name, tensor in weights.items() if name.endswith(_FACTORS)}
    other_names = weights.keys() - factors.keys() - {BASE_CHECKSUM}
    if not factors or other_names:
        raise DptrainError(
            "--adapter needs a run with model.tune=lora that changed no other weight: export this one merged"
        )
    return {f"base_model.model.{name}": tensor for name, tensor in factors.items()}


def is_transposed(layer: Any) -> bool:
    """Whether this is GPT-2's linear layer, whose weight is [in, out], with or without an adapter."""
    return type(getattr(layer, "base_layer", layer)).__name__ == "Conv1D"


def _plain_name(name: str) -> str:
    """A parameter's name without the parts that peft adds in a module."""
    return name.replace(".base_layer.", ".").replace(".default.weight", ".weight")
