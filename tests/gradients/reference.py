"""The definition that engines are held to: one ordinary backward pass a unit."""

import torch
import torch.nn.functional as F
from torch import nn

from dptrain.gradients.checks.engine_choice import ENGINES
from dptrain.gradients.engine import UnitLoss


class Model(nn.Module):
    """A module from a function of itself and its input, and its parts by name."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def losses(outputs, targets):
    return F.cross_entropy(outputs, targets, reduction="none")


def unit_loss(module):
    """The cross-entropy of batches with the names x and y."""
    return UnitLoss(module, lambda batch: losses(module(batch["x"]), batch["y"]))


def reference(module, inputs, targets):
    """For each trainable parameter, [units, *shape]."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    each = [
        torch.autograd.grad(losses(module(x.clone()), y).mean(), parameters, materialize_grads=True)
        for x, y in zip(inputs, targets, strict=True)
    ]
    return [
        torch.stack([gradient.to_dense() for gradient in gradients]) for gradients in zip(*each, strict=True)
    ]


def assert_matches(engine, module, inputs, tolerance=2e-4):
    """Norms, masked norms, weighted sums and written-out gradients, for inputs [units, rows, ...]."""
    targets = (torch.arange(inputs.shape[0] * inputs.shape[1]) % 3).view(inputs.shape[:2]).to(inputs.device)
    expected, weights = reference(module, inputs, targets), torch.rand(len(inputs), device=inputs.device)
    scale = max(float(true.reshape(len(true), -1).norm(dim=1).max()) for true in expected)
    compute = ENGINES[engine](unit_loss(module))

    def close(found, true):
        torch.testing.assert_close(found, true, rtol=tolerance, atol=tolerance * scale / 10)

    for gradient, true in zip(compute({"x": inputs.clone(), "y": targets}), expected, strict=True):
        # The allowance for rounding shows where the true norm is 0.
        torch.testing.assert_close(
            gradient.squared_norms(),
            true.reshape(len(true), -1).square().sum(1),
            rtol=2 * tolerance,
            atol=tolerance * scale**2 / 10,
        )
        total = torch.ones_like(true[0]) * scale / 10
        gradient.add_to(total, weights)
        close(total - scale / 10, torch.tensordot(weights, true, 1))
    for gradient, true in zip(compute({"x": inputs.clone(), "y": targets}), expected, strict=True):
        mask = (torch.rand_like(true[0]) < 0.5).float()
        close(gradient.squared_norms(mask).sqrt(), (true * mask).reshape(len(true), -1).norm(dim=1))
        close(gradient.dense(), true)


def assert_isolated(module, inputs, rounding=0.0):
    """On the fast engine, a second unit of NaN has no finite norm, and at weight 0 it changes no sum."""
    targets, weights = torch.zeros(inputs.shape[:2]).long(), torch.arange(len(inputs)).ne(1).float()
    results = []
    for second in (inputs[1], torch.nan):
        units = {"x": inputs.clone(), "y": targets}
        units["x"][1] = second
        gradients = ENGINES["fast"](unit_loss(module))(units)
        norms = sum(gradient.squared_norms() for gradient in gradients)
        totals = [torch.zeros_like(parameter) for parameter in unit_loss(module).trainable().values()]
        for gradient, total in zip(gradients, totals, strict=True):
            gradient.add_to(total, weights)
        results.append((norms[weights > 0], totals))
    assert norms[1].isnan()
    torch.testing.assert_close(*results, rtol=rounding, atol=rounding)
