"""Fine-tuning a pre-trained model: what trains, and how the result goes back into the plain module."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.errors import DptrainError
from dptrain.extras import require
from dptrain.models.changes import is_transposed
from dptrain.models.model import Model

DEFAULT_RANK = 8
# The typical norm of the head's centred inputs. It is well above the bias's constant input of 1, so that the
# weights' gradient gets most of the clip bound.
FEATURE_NORM = 4.0


class CentredLinear(nn.Linear):
    """A linear layer, starting at zero, on inputs that are shifted and scaled by fixed amounts.

    A backbone's features share a large mean, which would use up each example's clip bound without
    telling the classes apart. The mean is taken from `samples` [rows, in_features], which are the features of
    made-up inputs, so it costs no budget. `layer` is the one that this replaces.
    """

    centre: Tensor

    def __init__(self, layer: nn.Linear, samples: Tensor) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=layer.bias is not None)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        centre = samples.mean(0)
        if layer.bias is None:  # the plain layer would have no bias to fold a shift into
            centre = torch.zeros_like(centre)
        self.register_buffer("centre", centre, persistent=False)
        self.gain = FEATURE_NORM / max(float((samples - centre).norm(dim=1).mean()), 1e-6)

    def forward(self, inputs: Tensor) -> Tensor:
        """[..., out_features] from [..., in_features], which are centred and scaled first."""
        return F.linear((inputs - self.centre) * self.gain, self.weight, self.bias)

    def plain(self) -> dict[str, Tensor]:
        """The weights of the ordinary linear layer that computes the same function, on the CPU."""
        weight = _precise(self.weight) * self.gain
        if self.bias is None:
            return {"weight": weight.float()}
        bias = _precise(self.bias) - weight @ _precise(self.centre)
        return {"weight": weight.float(), "bias": bias.float()}

    @torch.no_grad()
    def load_plain(self, weight: Tensor, bias: Tensor | None) -> None:
        """Set the parameters to compute the same function as an ordinary layer with these weights."""
        self.weight.copy_(weight / self.gain)
        if bias is not None:
            self.bias.copy_((_precise(bias) + _precise(weight) @ _precise(self.centre)).float())


def _precise(tensor: Tensor) -> Tensor:
    """The values in float64, and so on the CPU, since Apple's MPS has no such type."""
    return tensor.detach().cpu().double()


def input_of(layer: nn.Module, run: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """The input of `layer` in its last call during `run(inputs)`, computed without gradients."""
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])), torch.no_grad():
        run(inputs)
    return seen[-1]


def check_settings(config: ModelConfig) -> None:
    """Refuse model.rank unless model.tune=lora."""
    if config.rank is not None and config.tune != "lora":
        raise DptrainError("model.rank acts only with model.tune=lora")


def fine_tune(
    config: ModelConfig,
    module: nn.Module,
    forward: nn.Module,
    head_name: str,
    features: Callable[[Tensor], Tensor],
    probes: Tensor,
    extra: str,
) -> Model:
    """The Model in which only the head and the parameters that model.tune names are trainable.

    Args:
        module: the library's own module. It is changed in place: its dropout is turned off, and its head
            becomes a CentredLinear if it is linear.
        forward: the wrapper that maps a tensor of rows to the module's outputs [rows, outputs].
        head_name: the name of the module's last layer.
        features: gives that layer's input for a tensor of rows.
        probes: made-up rows, from which the features' mean and size are taken.
        extra: the optional install to suggest if peft is missing.
    """
    module.eval()
    for layer in module.modules():  # dropout is turned off, since the privacy noise already regularises
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
    head = module.get_submodule(head_name)
    separable = False  # whether forward(x) is head(features(x)), so that the features can be stored
    if isinstance(head, nn.Linear):
        with torch.no_grad():
            samples = features(probes)
            if samples.ndim == 2:
                separable = torch.allclose(head(samples[:2]), forward(probes[:2]), atol=1e-3)
        head = CentredLinear(head, samples.flatten(0, -2))
        module.set_submodule(head_name, head)
    module.requires_grad_(config.tune == "all")
    if config.tune == "bias":
        for name, parameter in module.named_parameters():
            parameter.requires_grad_(name.rpartition(".")[2] == "bias")
    elif config.tune == "lora":
        add_adapters(module, set(head.modules()), config.rank or DEFAULT_RANK, extra)
    head.requires_grad_(True)
    model = Model(
        module,
        forward=forward,
        export=partial(plain_weights, module),
        load=partial(load_plain_weights, module),
    )
    if config.tune == "head" and separable:
        return replace(model, features=features, head=head)
    return model


def add_adapters(module: nn.Module, excluded: set[nn.Module], rank: int, extra: str, scale: int = 1) -> None:
    """Give LoRA adapters to the linear and convolution layers that are not `excluded`, and freeze the rest.

    `scale` is LoRA's alpha over its rank.
    """
    peft = require("peft", extra, "model.tune=lora")
    targets = [name for name, layer in module.named_modules() if layer not in excluded and _can_adapt(layer)]
    if not targets:
        raise DptrainError("model.tune=lora finds no linear or convolution layer to adapt in this model")
    transposed = any(map(is_transposed, module.modules()))
    settings = peft.LoraConfig(
        r=rank, lora_alpha=scale * rank, target_modules=targets, fan_in_fan_out=transposed
    )
    peft.inject_adapter_in_model(settings, module)


def _can_adapt(layer: nn.Module) -> bool:
    if type(layer) is nn.Conv2d:  # peft's adapters copy only the kernel size, the stride and the padding
        return layer.groups == 1 and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
    return isinstance(layer, nn.Linear) or is_transposed(layer)


@torch.no_grad()
def plain_weights(module: nn.Module) -> dict[str, Tensor]:
    """The state_dict of the library's own module: adapters merged, the head's centring folded in."""
    weights = {
        key.replace(".base_layer.", "."): value
        for key, value in module.state_dict().items()
        if ".lora_" not in key
    }
    for name, layer in module.named_modules():
        if isinstance(layer, CentredLinear):
            weights |= {f"{name}.{key}": value for key, value in layer.plain().items()}
        elif hasattr(layer, "lora_A"):
            merged = weights[f"{name}.weight"] + layer.get_delta_weight("default")
            weights[f"{name}.weight"] = merged.cpu()  # a sharded model's would not all fit on one device
    return weights


@torch.no_grad()
def load_plain_weights(module: nn.Module, weights: dict[str, Tensor]) -> None:
    """The inverse of `plain_weights`, for a module whose adapters are still at zero."""
    for key, value in module.state_dict().items():
        if ".lora_" not in key:
            value.copy_(weights[key.replace(".base_layer.", ".")])
    for name, layer in module.named_modules():
        if isinstance(layer, CentredLinear):
            layer.load_plain(weights[f"{name}.weight"], weights.get(f"{name}.bias"))
