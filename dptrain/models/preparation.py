"""From the model that was asked for to one that can be trained privately."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.source import Encoding
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError
from dptrain.gradients.batchnorm import repair_batchnorm, replace_batchnorm, set_training
from dptrain.gradients.inspection import run_or_refuse
from dptrain.gradients.lookups import table_sizes
from dptrain.models import build_model
from dptrain.models.model import Model
from dptrain.models.network import Network


@dataclass(frozen=True)
class Weights:
    """A plain module's state_dict, as a run saves it."""

    tensors: dict[str, Tensor]
    replaced_layers: list[str]  # BatchNorm layers that were GroupNorm when it was saved
    source: str  # for messages


@dataclass(frozen=True)
class Prepared:
    """A model that is ready for private training, and what was changed in it."""

    model: Model
    replaced_layers: list[str]  # BatchNorm layers that are now GroupNorm
    notes: list[str]


def prepare_model(
    config: ModelConfig,
    encoding: Encoding,
    seed: int = 0,
    given: nn.Module | None = None,
    weights: Weights | None = None,
) -> Prepared:
    """Build the model or take the `given` one, load any `weights`, and deal with BatchNorm and freezing."""
    torch.manual_seed(seed)
    model = build_model(config, encoding, training=True) if given is None else Model(given)
    module = model.module
    _materialise(model, encoding)
    earlier = [] if weights is None else _load(model, weights)
    replaced, frozen = repair_batchnorm(module, config.batchnorm)
    _freeze(module, config.freeze or [])
    set_training(model.forward or module)
    changes = {
        "Replaced BatchNorm by GroupNorm in": earlier + replaced,
        "Froze the running statistics of": frozen,
    }
    notes = [f"{change} {_some(names)}." for change, names in changes.items() if names]
    return Prepared(model, earlier + replaced, notes)


def restore_model(
    config: ModelConfig, encoding: Encoding, weights: Weights, given: nn.Module | None = None
) -> Model:
    """A finished run's model, in eval mode. A `given` module takes the place of the one the run names."""
    model = build_model(config, encoding, training=False) if given is None else Model(given)
    _materialise(model, encoding)
    _load(model, weights)
    (model.forward or model.module).eval()
    return model


def _materialise(model: Model, encoding: Encoding) -> None:
    """Float32 on the CPU, with any lazy layers given their shapes."""
    module = model.module
    if any(isinstance(layer, getattr(torch.jit, "ScriptModule", ())) for layer in module.modules()):
        raise DptrainError("TorchScript hides a model's layers from the checks: give the plain nn.Module")
    module.to("cpu", torch.float32)

    def lazy() -> list[str]:
        return [name for name, tensor in module.state_dict().items() if nn.parameter.is_lazy(tensor)]

    if lazy():
        network = Network((model.forward or module).eval(), encoding, fitted=True)
        probe = Probe.of(encoding, table_sizes(module), torch.device("cpu"))
        with torch.no_grad():
            run_or_refuse(network.module, network, probe.narrowest().batch(2))
    if names := lazy():
        raise DptrainError(
            f"the model's forward does not reach {_some(names)}: give these layers their sizes"
        )


def _load(model: Model, weights: Weights) -> list[str]:
    """Put the weights into the model, and return the layers that became GroupNorm to take them."""
    try:
        replace_batchnorm(model.module, weights.replaced_layers)
    except AttributeError as error:
        raise DptrainError(
            f"{weights.source} is of another model than the one now built ({error})"
        ) from error
    own = {name: value for name, value in model.saved_weights().items() if isinstance(value, Tensor)}
    for name in sorted(own.keys() | weights.tensors.keys()):
        theirs, ours = (
            list(each[name].shape) if name in each else "missing" for each in (weights.tensors, own)
        )
        if theirs != ours:
            raise DptrainError(
                f"{weights.source} is of another model than the one now built: {name} is {theirs} there, "
                f"and {ours} here"
            )
    (model.load or model.module.load_state_dict)(weights.tensors)
    return weights.replaced_layers


def _freeze(module: nn.Module, patterns: list[str]) -> None:
    named = dict(module.named_parameters(remove_duplicate=False))
    for pattern in patterns:
        matches = [
            p for name, p in named.items() if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
        ]
        if not matches:
            raise DptrainError(
                f"model.freeze: {pattern!r} matches no parameter; their names are {_some(list(named))}"
            )
        for parameter in matches:
            parameter.requires_grad_(False)
    for parameter in named.values():
        if parameter.numel() == 0:
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in named.values()):
        raise DptrainError(
            "the model has no parameter left to train" + (" after model.freeze" if patterns else "")
        )


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
