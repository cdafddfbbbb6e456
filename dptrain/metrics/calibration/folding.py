"""Putting a straight calibration into a model's last layer, so that its weights need nothing else."""

import torch
from torch import Tensor, nn

from dptrain.data.rows import Batch
from dptrain.gradients.engine import any_tensor, copied
from dptrain.metrics.calibration.curves import Calibration, along_curves
from dptrain.models.finetune import CentredLinear
from dptrain.models.network import Network
from dptrain.torch_private import version_of

# Any other subclass of nn.Linear may do more than a linear map.
_LINEAR_FORWARDS = (nn.Linear.forward, CentredLinear.forward)


@torch.no_grad()
def fold_into_last_layer(network: Network, calibration: Calibration, batch: Batch) -> bool:
    """Scale and shift the last linear layer, if that calibrates the outputs of a made-up `batch`.

    Returns whether it did. The network must be in eval mode.
    """
    if calibration.keys() != {"knots", "values"} or len(calibration["knots"][0]) > 2:
        return False
    calls: list[tuple[nn.Linear, Tensor, int]] = []

    def record(layer: nn.Linear, _inputs: object, output: Tensor) -> None:
        calls.append((layer, output, version_of(output)))

    hooks = [
        layer.register_forward_hook(record)
        for layer in network.module.modules()
        if isinstance(layer, nn.Linear) and type(layer).forward in _LINEAR_FORWARDS
    ]
    before = network.outputs(copied(batch)).reshape(len(any_tensor(batch)), -1)
    for hook in hooks:
        hook.remove()
    if not calls:
        return False
    # The outputs must be that layer's very tensor, since made-up rows may not reach a clamp that follows it.
    last, output, version = calls[-1]
    if output.data_ptr() != before.data_ptr() or version_of(output) != version:
        return False
    if last.out_features != before.shape[1] or last.bias is None:
        return False
    if not (last.weight.requires_grad and last.bias.requires_grad):  # frozen, or computed from others
        return False

    shifts, at_one = along_curves(before.new_tensor([[0.0], [1.0]]), calibration)
    slopes = at_one - shifts
    weight = last.weight.clone()
    bias = last.bias.clone()
    last.weight.mul_(slopes[:, None])
    last.bias.mul_(slopes).add_(shifts)
    after = network.outputs(copied(batch)).reshape(before.shape)
    if torch.allclose(after, along_curves(before, calibration), rtol=1e-4, atol=1e-4):
        return True
    last.weight.copy_(weight)
    last.bias.copy_(bias)
    return False
