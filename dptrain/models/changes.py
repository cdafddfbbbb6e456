"""Saving a fine-tuned model as what differs from the published one, which is loaded again by its name."""

from typing import Any

import torch
from torch import Tensor, nn

from dptrain.errors import DptrainError
from dptrain.models.checksums import checksum

BASE_CHECKSUM = "base_crc32"  # among the saved tensors: that of the published weights
_FACTORS = (".lora_A.weight", ".lora_B.weight")  # an adapter's two matrices, as peft's files name them


class Changes:
    """Made while the module still holds the published weights alone."""

    ADAPTER_SCALE = 4  # LoRA's alpha over its rank. Saved adapters depend on it.

    def __init__(self, module: nn.Module, name: str) -> None:
        self._module, self._name = module, name
        self._checksum = int(checksum(dict(module.named_parameters())))
        self._loaded: set[int] = set()  # the ids of the parameters that `load` has changed

    def saved(self) -> dict[str, Tensor]:
        """The adapters and the weights that train or were loaded, and the checksum of the published ones."""
        own = {
            _plain_name(name): parameter
            for name, parameter in self._module.named_parameters()
            if parameter.requires_grad
            or id(parameter) in self._loaded
            or _plain_name(name).endswith(_FACTORS)
        }
        return own | {BASE_CHECKSUM: torch.tensor(self._checksum)}

    @torch.no_grad()
    def load(self, weights: dict[str, Tensor]) -> None:
        """The inverse of `saved`, which also takes a whole state_dict. Raises ValueError for another model's.

        An adapter for which the module has none of the same rank is merged into its layer.
        """
        weights, stored = dict(weights), self._module.state_dict(keep_vars=True)
        own = {_plain_name(name): tensor for name, tensor in stored.items()}
        if int(weights.pop(BASE_CHECKSUM, self._checksum)) != self._checksum:
            raise ValueError(f"it was trained from other weights than model.name={self._name} now has")
        merged = []
        for layer in adapted_layers(weights):
            first, second = (layer + factor for factor in _FACTORS)
            if f"{layer}.weight" not in own or second not in weights:
                raise ValueError(f"its adapter for {layer} does not fit; name the run's or export's folder")
            if first not in own or own[first].shape != weights[first].shape:
                merged.append((layer, weights.pop(second), weights.pop(first)))
        for name, tensor in weights.items():
            self._changing(own, name, tensor).copy_(tensor)
        for layer, up, down in merged:
            update = self.ADAPTER_SCALE * up @ down
            update = update.T if is_transposed(self._module.get_submodule(layer)) else update
            self._changing(own, f"{layer}.weight", update).add_(update)

    def _changing(self, own: dict[str, Tensor], name: str, like: Tensor) -> Tensor:
        if name not in own or own[name].shape != like.shape:
            ours = list(own[name].shape) if name in own else "missing"
            raise ValueError(f"{name} is {list(like.shape)} there, and {ours} here")
        self._loaded.add(id(own[name]))
        return own[name]


def adapted_layers(weights: dict[str, Tensor]) -> list[str]:
    """The names of the layers for which saved weights hold an adapter."""
    return [name.removesuffix(_FACTORS[0]) for name in weights if name.endswith(_FACTORS[0])]


def adapter_alone(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The adapters among saved weights, which must hold nothing else, by the names in a file of peft's."""
    factors = {name: tensor for name, tensor in weights.items() if name.endswith(_FACTORS)}
    if not factors or weights.keys() - factors.keys() - {BASE_CHECKSUM}:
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
