"""Each unit's gradient of a convolution's kernel."""

import random

import pytest
import torch
from reference import assert_isolated, assert_matches
from torch import nn

from dptrain.gradients.rules import kernel_gradients


def random_layer(choose):
    """A convolution or a transposed one, and the shape of its input. Wide padding leaves some taps idle."""
    axes, groups = choose([1, 2, 2, 3]), choose([1, 1, 2, 12])
    width_in, width_out = choose([(1, 1), (1, 2), (3, 8), (2, 16), (5, 24), (8, 56), (8, 3), (16, 32)])
    kernel = [choose([1, 2, 3, 5] if axes < 3 else [1, 2]) for _ in range(axes)]
    stride, dilation = [choose([1, 1, 2, 3]) for _ in kernel], choose([1, 1, 2])
    sizes = [choose([1, 2, 3, 4, 14 if axes == 2 else 7]) for _ in kernel]
    channels = groups * width_in, groups * width_out
    if choose([True, False, False]):
        kind = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)[axes - 1]
        padding = [choose([0, (size - 1) // 2]) for size in kernel]
        extra = [choose(range(max(step, dilation))) for step in stride]
        return kind(*channels, kernel, stride, padding, extra, groups, True, dilation), (channels[0], *sizes)
    padding = [dilation * (size // 2) + choose([0, 0, 1]) for size in kernel]
    kind = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[axes - 1]
    return kind(*channels, kernel, stride, padding, dilation, groups), (channels[0], *sizes)


@pytest.mark.parametrize("method", ["convolved", "factors", "groups", "products"])
@pytest.mark.parametrize("seed", range(80))
def test_random_convolutions(seed, method, monkeypatch):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    layer, shape = random_layer(choose)
    is_convolved = method == "convolved" and layer.groups == 1
    monkeypatch.setattr(kernel_gradients, "_convolved_is_cheaper", lambda *_: is_convolved)
    monkeypatch.setattr(kernel_gradients, "gram_is_cheaper", lambda *_: method == "factors")
    monkeypatch.setattr(kernel_gradients, "has_fast_convolutions", lambda: method == "groups")
    monkeypatch.setattr(kernel_gradients, "_FEWEST_POSITIONS_FOR_GROUPS", 0)
    monkeypatch.setattr(kernel_gradients, "_PIECE_BYTES", choose([1, 1 << 20]))
    module = nn.Sequential(layer, nn.Tanh(), nn.Flatten(), nn.LazyLinear(3))
    inputs = torch.randn(3, choose([1, 2]), *shape)
    module(inputs[0])
    assert_matches("fast", module, inputs, tolerance=1e-3)
    if module(torch.full_like(inputs[0], torch.nan)).isnan().all():  # or else it sees only padding
        assert_isolated(module, inputs)
