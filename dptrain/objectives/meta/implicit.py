"""Implicit MAML (Rajeswaran, Finn, Kakade and Levine 2019), on one flat vector of weights per task."""

from collections.abc import Callable

import torch
from torch import Tensor

from dptrain.objectives.meta.task_settings import MetaSettings

# Maps weights [tasks, n] to losses [tasks]. Each loss depends on its own row of weights alone.
TaskLoss = Callable[[Tensor], Tensor]


def inner_loop(support: TaskLoss, start: Tensor, settings: MetaSettings) -> Tensor:
    """The weights w [tasks, n] after the inner gradient steps, starting from w = start.

    The steps minimise support(w) + proximal / 2 x |w - start|^2.
    """
    weights = start
    for _ in range(settings.inner_steps):
        gradient = _gradient(support, weights) + settings.proximal * (weights - start)
        weights = weights - settings.inner_lr * gradient
    return weights


def meta_gradient(support: TaskLoss, query: TaskLoss, start: Tensor, settings: MetaSettings) -> Tensor:
    """The gradient of query(inner_loop(start)) in `start`, if the descent has reached its minimum.

    There, w = start - support'(w) / proximal. Differentiating gives dw/dstart = (I + H / proximal)^-1 for
    the Hessian H of the support loss, whatever path led to w.
    """
    weights = inner_loop(support, start, settings)
    first_order = _gradient(query, weights)
    if settings.first_order:
        return first_order
    with torch.enable_grad():
        weights = weights.detach().requires_grad_()
        support_gradient = _derivative(support(weights).sum(), weights, create_graph=True)

    def product(vector: Tensor) -> Tensor:
        hessian_product = _derivative(support_gradient, weights, vector, retain_graph=True)
        return (1 + settings.cg_damping) * vector + hessian_product / settings.proximal

    return conjugate_gradient(product, first_order, settings.cg_steps, settings.cg_tolerance)


@torch.enable_grad()
def _gradient(loss: TaskLoss, weights: Tensor) -> Tensor:
    weights = weights.detach().requires_grad_()
    return _derivative(loss(weights).sum(), weights)


def _derivative(output: Tensor, weights: Tensor, vector: Tensor | None = None, **graph: bool) -> Tensor:
    if not output.requires_grad:  # it uses none of the weights
        return torch.zeros_like(weights)
    return torch.autograd.grad(output, weights, vector, materialize_grads=True, **graph)[0]


def conjugate_gradient(
    product: Callable[[Tensor], Tensor], b: Tensor, steps: int, tolerance: float
) -> Tensor:
    """x [tasks, n] with A x = b, where `product` multiplies each row by its own symmetric A.

    A row stops when its residual is at most `tolerance` x its b, in norm. It also stops at a direction of
    non-positive curvature, and keeps the iterate that it has, or b if it has none (the Newton-CG rule).
    Either way x . b >= 0, so x is never a direction of ascent. No row's result depends on another row.
    """
    x = torch.zeros_like(b)
    residual = b
    direction = b
    squared = _dot(b, b)
    threshold = tolerance**2 * squared
    active = ~(squared <= threshold)  # a row with NaN stays NaN, for clipping to drop
    for step in range(steps):
        if b.device.type == "cpu" and not active.any():  # on a GPU this check would force a sync
            break
        a_direction = product(direction)
        curvature = _dot(direction, a_direction)
        if step == 0:
            x = torch.where(active & ~(curvature > 0), b, x)
        active = active & (curvature > 0)
        step_size = squared / curvature
        x = torch.where(active, x + step_size * direction, x)
        residual = torch.where(active, residual - step_size * a_direction, residual)
        previous = squared
        squared = _dot(residual, residual)
        active = active & (squared > threshold)
        direction = torch.where(active, residual + squared / previous * direction, 0.0)
    return x


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(dim=1, keepdim=True)
