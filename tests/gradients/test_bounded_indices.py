"""What BoundedLookups does off the CPU must change nothing for indices that are in range."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from dptrain.gradients.forms.combining import combine
from dptrain.gradients.forms.outer import Outer, Rewritten
from dptrain.gradients.lookups import BoundedLookups

IDS, MASK = torch.tensor([0, 299]), np.array([[True, False], [False, True]])


def write_through_a_view(x):
    copy = x.clone()
    copy[torch.tensor(1)][:1] = 0
    return copy


@pytest.mark.parametrize(
    "function",
    [
        write_through_a_view,
        lambda x: checkpoint(lambda x: x[..., IDS].sin(), x, use_reentrant=False),
        lambda x: x[MASK, IDS],
        lambda x: F.cross_entropy(x[0], torch.tensor([3, 255], dtype=torch.uint8)),
    ],
    ids=["view", "checkpoint", "NumPy mask", "byte labels"],
)
def test_results_and_gradients_are_the_cpus(function, monkeypatch):
    x = torch.randn(2, 2, 300, requires_grad=True)
    expected = function(x)
    with monkeypatch.context() as patch, BoundedLookups():
        patch.setattr(torch.Tensor, "is_cpu", False)
        found = function(x)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (found, expected)))


@pytest.mark.parametrize(("positions", "form"), [(200, Outer), (600, Rewritten)])
def test_off_the_cpu_very_long_rows_do_not_take_the_gram_norms_allowance(positions, form):
    factors = (torch.empty(1, 1, positions, width, device="meta") for width in (768, 3072))
    assert type(combine([Outer(*factors, torch.Size([3072, 768]))])) is form
