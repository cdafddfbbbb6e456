"""Noticing that a model ends in an activation which its loss does not expect."""

from collections.abc import Collection

import torch

from dptrain.data.rows import Batch
from dptrain.gradients.engine import copied
from dptrain.gradients.isolation import isolated
from dptrain.models.network import Network

# By the name of the node in autograd's graph, which is the same for a layer, a function and a method.
_ACTIVATIONS = {
    "Softmax": "softmax",
    "LogSoftmax": "log-softmax",
    "Sigmoid": "sigmoid",
    "LogSigmoid": "log-sigmoid",
    "Hardsigmoid": "hard sigmoid",
    "Hardtanh": "hard tanh",
    "Tanh": "tanh",
    "Relu": "ReLU",
    "Softplus": "softplus",
}
# These leave the values as they are, or nearly all of them.
_PASSED_THROUGH = (
    *("View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Transpose", "Permute", "T"),
    *("Select", "Slice", "Clone", "ToCopy", "Alias", "Clamp", "Cat", "Stack", "Mean"),
)


def final_activation(network: Network, batch: Batch) -> str | None:
    """The activation that makes the model's outputs on a made-up batch, if one does."""
    with torch.enable_grad(), isolated(network.module, {}):
        outputs = network.outputs(copied(batch))
    node = outputs.grad_fn
    while node is not None and node.name().partition("Backward")[0] in _PASSED_THROUGH:
        node = node.next_functions[0][0]
    if node is not None and (name := _ACTIVATIONS.get(node.name().partition("Backward")[0])):
        return name
    sum_to_one = outputs.ndim == 2 and (outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-5).all()
    return "softmax" if sum_to_one else None  # one that was written out by hand


def logit_notes(network: Network, batch: Batch, harmless: Collection[str] = ()) -> list[str]:
    """A note if the model ends in an activation, for a loss that takes logits."""
    name = final_activation(network, batch)
    if name is None or name in harmless:
        return []
    returned = "probabilities" if name in ("softmax", "sigmoid") else "bounded values"
    return [f"The model returns {returned}. The loss takes logits, so leave out its final {name}."]
