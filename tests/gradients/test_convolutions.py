"""Each unit's gradient of a convolution's kernel, from the compiled code and from torch's operations."""

import random

import numpy as np
import pytest
import torch
from compiler import CAN_BUILD_EXTENSIONS
from reference import assert_isolated, assert_matches
from torch import nn

from dptrain.gradients.rules import windows

needs_kernel = pytest.mark.skipif(windows.compiled is None, reason="the C extension is not in use")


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


@pytest.mark.parametrize("compiled", [pytest.param(True, marks=needs_kernel), False])
@pytest.mark.parametrize("seed", range(120))
def test_random_convolutions(seed, compiled, monkeypatch):
    if not compiled:
        monkeypatch.setattr(windows, "compiled", None)
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    layer, shape = random_layer(choose)
    if choose([True, True, False]):
        monkeypatch.setattr(windows, "gram_is_cheaper", lambda *_: False)
    module = nn.Sequential(layer, nn.Tanh(), nn.Flatten(), nn.LazyLinear(3))
    inputs = torch.randn(3, choose([1, 2]), *shape)
    module(inputs[0])
    assert_matches("fast", module, inputs, tolerance=1e-3)
    if module(torch.full_like(inputs[0], torch.nan)).isnan().all():  # or else it sees only padding
        assert_isolated(module, inputs)


@pytest.mark.skipif(not CAN_BUILD_EXTENSIONS, reason="no compiler for the C extension")
def test_the_kernel_is_built_where_it_can_be():
    assert windows.compiled is not None or torch.backends.cpu.get_cpu_capability() == "DEFAULT"


def products(positions=(0, 4), taps=(0, 1, 5), outs=2 * 3 * 8, gradients=2 * 2 * 8, group_out=8):
    """Two units of ten inputs. The defaults reach the last input of each."""
    out, inputs = np.empty(outs, np.float32), np.arange(20, dtype=np.float32)
    offsets = np.array(positions, np.int64), np.array(taps, np.int64)
    windows.compiled.products(out, inputs, np.ones(gradients, np.float32), *offsets, 2, 8, 1, group_out, 2)
    return out.reshape(2, 3, 8)[:, :, 0].tolist()


@needs_kernel
@pytest.mark.parametrize(
    "wrong",
    [
        {"positions": (0, 5)},
        {"taps": (0, 1, 6)},
        {"taps": (-1, 0, 1)},
        {"positions": (2**63 - 1, 0)},
        {"group_out": 1},
        {"group_out": 4},
        {"outs": 47},
        {"gradients": 31},
    ],
)
def test_the_kernel_refuses_to_read_or_write_past_a_unit(wrong):
    assert products() == [[4, 6, 14], [24, 26, 34]]
    with pytest.raises(ValueError, match="do not fit"):
        products(**wrong)
