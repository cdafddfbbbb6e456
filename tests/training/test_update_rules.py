import pytest
import torch
from torch import nn

from dptrain.config.schema import OptimizerConfig
from dptrain.training.update_rules import UPDATE_RULES

TORCHS = {
    "sgd": lambda weights, momentum: torch.optim.SGD(weights, 0.1, momentum, weight_decay=0.2),
    "adam": lambda weights, momentum: torch.optim.Adam(weights, 0.1, (momentum, 0.95), weight_decay=0.2),
    "adamw": lambda weights, momentum: torch.optim.AdamW(weights, 0.1, (momentum, 0.95), weight_decay=0.2),
}


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("momentum", [0.0, 0.8])
@pytest.mark.parametrize("kind", TORCHS)
def test_the_weights_and_the_state_are_those_of_torchs_optimizer(kind, momentum, order):
    start = [torch.randn(3), torch.randn(4, 3, 2, 2).to(memory_format=order)]
    ours, theirs = ([nn.Parameter(each.clone()) for each in start] for _ in range(2))
    config = OptimizerConfig(kind=kind, lr=0.1, momentum=momentum, beta2=0.95, weight_decay=0.2)
    rule, optimizer = UPDATE_RULES[kind](config, ours, None), TORCHS[kind](theirs, momentum)
    for _ in range(3):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        rule.step()
        optimizer.step()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close([rule.state[own] for own in ours], [optimizer.state[each] for each in theirs])
