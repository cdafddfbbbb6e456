"""The optimizers of the `optimizer` group: each turns the noised gradients into a change of the weights.

SGD and Adam are torch's functions. Its Optimizer class is not used, since making one imports torch's
compiler, which takes a second and 100 MB.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from dptrain.config.schema import OptimizerConfig


class UpdateRule:
    """It holds its settings and its state as a torch optimizer does, so checkpoints treat both alike."""

    _may_fuse = True

    def __init__(
        self, config: OptimizerConfig, parameters: list[nn.Parameter], noise_variance: Callable[[], Tensor]
    ) -> None:
        self._config, self._parameters, self._noise_variance = config, parameters, noise_variance
        self._fused = (self._may_fuse and parameters[0].device.type in ("cpu", "cuda")) or None
        self.defaults: dict[str, Any] = {"fused": self._fused}
        self.param_groups: list[dict[str, Any]] = [{"lr": config.lr, "weight_decay": config.weight_decay}]
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)

    @torch.no_grad()
    def step(self) -> None:
        """Apply the parameters' `.grad`. Every parameter has one."""
        gradients: list[Any] = [parameter.grad for parameter in self._parameters]
        self._update(list(self._parameters), gradients, **self.param_groups[0])

    def _update(self, weights: list[Tensor], gradients: list[Tensor], lr: float, weight_decay: float) -> None:
        raise NotImplementedError

    def _moments(self, weights: list[Tensor]) -> list[list[Tensor]]:
        """Adam's state, as three lists: the steps taken, the means, and the mean squares."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(
                    step=torch.zeros((), dtype=torch.float32, device=weight.device if self._fused else "cpu"),
                    exp_avg=torch.zeros_like(weight),
                    exp_avg_sq=torch.zeros_like(weight),
                )
        return [[self.state[weight][key] for weight in weights] for key in ("step", "exp_avg", "exp_avg_sq")]


class SGD(UpdateRule):
    """With momentum, unless that is 0."""

    def _update(self, weights: list[Tensor], gradients: list[Tensor], lr: float, weight_decay: float) -> None:
        # The fused kernel would transpose each channels-last gradient, which costs more than it saves.
        fused = None if any(each.is_cpu and not each.is_contiguous() for each in weights) else self._fused
        momentum = self._config.momentum
        buffers = [self.state[weight].get("momentum_buffer") for weight in weights]
        settings: dict[str, Any] = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum}
        sgd(weights, gradients, buffers, fused=fused, dampening=0, nesterov=False, maximize=False, **settings)
        if momentum:  # the first step makes the buffers
            for weight, buffer in zip(weights, buffers, strict=True):
                self.state[weight]["momentum_buffer"] = buffer


class Adam(UpdateRule):
    """Its weight decay is a penalty that joins the gradient."""

    _decoupled = False

    def _update(self, weights: list[Tensor], gradients: list[Tensor], lr: float, weight_decay: float) -> None:
        steps, means, squares = self._moments(weights)
        adam(
            *(weights, gradients, means, squares, [], steps),
            fused=self._fused,
            decoupled_weight_decay=self._decoupled,
            amsgrad=False,
            beta1=self._config.momentum,
            beta2=self._config.beta2,
            lr=lr,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )


class AdamW(Adam):
    """Its weight decay shrinks the weights directly."""

    _decoupled = True


class AdamBC(UpdateRule):
    """Adam whose second moment estimates the gradient's square without the noise's (Tang et al. 2024).

    A coordinate's second moment is held above `floor` times the noise's variance.
    """

    _may_fuse = False  # so the count of steps is on the CPU, and no device is waited for

    def _update(self, weights: list[Tensor], gradients: list[Tensor], lr: float, weight_decay: float) -> None:
        beta1, beta2, variance = self._config.momentum, self._config.beta2, self._noise_variance()
        floor = self._config.floor * variance + 1e-16
        for weight, gradient, count, mean, square in zip(
            weights, gradients, *self._moments(weights), strict=True
        ):
            step = float(count.add_(1))
            mean.lerp_(gradient, 1 - beta1)
            # A coordinate that compression left out is exactly 0, and got no noise.
            square.lerp_(gradient.square() - variance * (gradient != 0), 1 - beta2)
            scale = torch.maximum(square / (1 - beta2**step), floor).sqrt_()
            weight.mul_(1 - lr * weight_decay)
            weight.addcdiv_(mean, scale, value=-lr / (1 - beta1**step))


UPDATE_RULES: dict[str, type[UpdateRule]] = {"sgd": SGD, "adam": Adam, "adamw": AdamW, "adam_bc": AdamBC}
