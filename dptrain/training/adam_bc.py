"""optimizer=adam_bc: Adam, corrected for the bias that the noise gives it (Tang et al. 2024)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer


class AdamBC(Optimizer):
    """Its second moment estimates the square of the gradient without that of the noise.

    Args:
        weight_decay: It shrinks the weights directly, as in AdamW.
        floor: A coordinate's second moment is held above this many times the noise's variance.
        noise_variance: Gives the variance of the noise in one coordinate of the latest gradient.
    """

    def __init__(
        self,
        parameters: list[nn.Parameter],
        lr: float,
        betas: tuple[float, float],
        weight_decay: float,
        floor: float,
        noise_variance: Callable[[], Tensor],
    ) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas, "weight_decay": weight_decay, "floor": floor})
        self._noise_variance = noise_variance

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Apply the parameters' `.grad`. Every parameter has one."""
        (group,) = self.param_groups
        beta1, beta2 = group["betas"]
        variance = self._noise_variance()
        floor = group["floor"] * variance + 1e-16
        for weight in group["params"]:
            state = self.state[weight]
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")  # No device is waited for.
                state["exp_avg"] = torch.zeros_like(weight)
                state["exp_avg_sq"] = torch.zeros_like(weight)
            step = float(state["step"].add_(1))
            got_noise = weight.grad != 0  # A coordinate that compression left out is exactly 0.
            mean = state["exp_avg"].lerp_(weight.grad, 1 - beta1)
            mean_square = state["exp_avg_sq"].lerp_(weight.grad.square() - variance * got_noise, 1 - beta2)
            scale = torch.maximum(mean_square / (1 - beta2**step), floor).sqrt_()
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.addcdiv_(mean, scale, value=-group["lr"] / (1 - beta1**step))
