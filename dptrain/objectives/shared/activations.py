"""Noticing that a model ends in an activation which its loss does not expect."""

from collections.abc import Collection

import torch

from dptrain.data.rows import Batch
from dptrain.findings import Finding
from dptrain.findings.about_objectives import Expected, FinalActivation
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


def activation_findings(
    network: Network, batch: Batch, expected: Expected, harmless: Collection[str] = ()
) -> list[Finding]:
    """A finding if an activation that is not `harmless` makes the model's outputs on a made-up batch."""
    activation = _final_activation(network, batch)
    if activation is None or activation in harmless:
        return []
    return [FinalActivation(activation, expected)]


def _final_activation(network: Network, batch: Batch) -> str | None:
    with torch.enable_grad(), isolated(network.module, {}):
        outputs = network.outputs(copied(batch))
    node = outputs.grad_fn
    while node is not None:
        operation = node.name().partition("Backward")[0]
        if operation in _ACTIVATIONS:
            return _ACTIVATIONS[operation]
        if operation not in _PASSED_THROUGH:
            break
        node = node.next_functions[0][0]
    if outputs.ndim == 2 and (outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-5).all():
        return "softmax"  # one that was written out by hand
    return None
