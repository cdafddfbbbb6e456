"""From the model that was asked for to one that can be trained privately."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError
from dptrain.gradients.checks.batchnorm import (
    has_seen_data,
    repair_batchnorm,
    replace_batchnorm,
    set_training,
)
from dptrain.gradients.checks.inspection import run_or_refuse
from dptrain.gradients.lookups import table_sizes
from dptrain.models import build_model
from dptrain.models.lending import HALF_TYPES
from dptrain.models.model import Model
from dptrain.models.network import Network


@dataclass(frozen=True)
class Weights:
    """A plain module's state_dict, as a run saves it."""

    tensors: dict[str, Tensor]
    replaced_layers: list[str]  # the normalisations that had lost their running statistics when it was saved
    source: str  # for messages


@dataclass(frozen=True)
class Prepared:
    """A model that is ready for private training, and what was changed in it."""

    model: Model
    replaced_layers: list[
        str
    ]  # BatchNorm layers that are now GroupNorm, and InstanceNorm without its statistics
    findings: list[str]


def prepare_model(
    config: ModelConfig,
    encoding: Encoding,
    seed: int = 0,
    given: nn.Module | None = None,
    weights: Weights | None = None,
    checkpoint: Collection[str] = (),
) -> Prepared:
    """Build the model or take the `given` one, load any `weights`, and deal with BatchNorm and freezing.

    `checkpoint` has the names in the checkpoint of a run that is resumed. What it froze stays frozen.
    """
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would also seed the caller's GPUs
    model = build_model(config, encoding, training=True) if given is None else Model(given)
    module = model.module
    widened = given is not None and any(parameter.dtype in HALF_TYPES for parameter in given.parameters())
    _materialise(model, encoding)
    earlier = [] if weights is None else _load(model, weights)
    # Under objective=meta, a checkpoint has the module as `network`.
    held = [
        name
        for name, _ in module.named_modules()
        if f"model/{name}.running_mean" in checkpoint or f"model/network.{name}.running_mean" in checkpoint
    ]
    replaced, frozen = repair_batchnorm(module, config.batchnorm, held)
    replaced = earlier + replaced
    _freeze(module, config.freeze or [])
    _refuse_odd_tensors(module)
    set_training(model.forward or module)
    grouped = [name for name in replaced if isinstance(module.get_submodule(name), nn.GroupNorm)]
    changes = {
        "Replaced BatchNorm by GroupNorm in {}.": grouped,
        "Dropped the running statistics of {}: each example is normalised by its own.": [
            name for name in replaced if name not in grouped
        ],
        "Froze the running statistics of {}.": frozen,
        "Those of {} have seen no data, so nothing is normalised there.": [
            name for name in frozen if not has_seen_data(module.get_submodule(name))
        ],
    }
    findings = [change.format(_some(names)) for change, names in changes.items() if names]
    if widened:
        findings.append(
            "The model's 16-bit weights are now float32, since rounding would undo small updates."
        )
    return Prepared(model, replaced, findings)


def restore_model(
    config: ModelConfig, encoding: Encoding, weights: Weights, given: nn.Module | None = None
) -> Model:
    """A finished run's model, in eval mode. A `given` module takes the place of the one the run names."""
    model = build_model(config, encoding, training=False) if given is None else Model(given)
    _materialise(model, encoding)
    for name, tensor in model.module.state_dict(keep_vars=True).items():
        if name in weights.tensors and tensor.is_complex() and not weights.tensors[name].is_complex():
            tensor.data = tensor.data.real.clone()  # as the run trained with it
    _load(model, weights)
    (model.forward or model.module).eval()
    return model


@torch.no_grad()
def output_count(module: nn.Module, encoding: Encoding, lengths: Sequence[int] | None = None) -> int | None:
    """The number of outputs that a caller's module gives a made-up row; None if it gives no such vector.

    A copy is run, since the module has not been checked or prepared yet. `lengths` is dataset.lengths.
    """
    try:
        model = Model(copy.deepcopy(module))
        _materialise(model, encoding)
        network = Network(model.module.eval(), encoding)
        probe = Probe.of(encoding, table_sizes(model.module), torch.device("cpu"), lengths=lengths)
        network.settle_bytes(probe)
        outputs = network.outputs(probe.accepted_by(network.outputs, 2).batch(2))
    except Exception:  # the user's own code, whose faults the checks before training name
        return None
    return outputs.shape[1] if outputs.ndim == 2 else None


def _materialise(model: Model, encoding: Encoding) -> None:
    """In single precision on the CPU, with any lazy layers given their shapes."""
    module = model.module
    if any(isinstance(layer, getattr(torch.jit, "ScriptModule", ())) for layer in module.modules()):
        raise DptrainError("TorchScript hides a model's layers from the checks: give the plain nn.Module")
    _refuse_sharded(module)
    module.cpu().float()  # `to` would make complex tensors real
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.dtype == torch.complex128:
            tensor.data = tensor.data.to(torch.complex64)

    def lazy() -> list[str]:
        return [name for name, tensor in module.state_dict().items() if nn.parameter.is_lazy(tensor)]

    if lazy():
        network = Network((model.forward or module).eval(), encoding, fitted=True)
        probe = Probe.of(encoding, table_sizes(module), torch.device("cpu"))
        network.settle_bytes(probe)
        with torch.no_grad():
            run_or_refuse(network.module, network, probe.narrowest().batch(2))
    if names := lazy():
        raise DptrainError(
            f"the model's forward does not reach {_some(names)}: give these layers their sizes"
        )


def _refuse_sharded(module: nn.Module) -> None:
    """FSDP's hooks would put its parameters in place of the engines' stand-ins, and all gradients be zero."""
    # By name, since importing these classes takes a second.
    kinds = {kind.__name__ for part in (*module.modules(), *module.parameters()) for kind in type(part).mro()}
    if kinds & {"FSDPModule", "FullyShardedDataParallel", "DTensor"}:
        raise DptrainError(
            "the model is already sharded, which hides each unit's gradient: give the plain module, and set "
            "train.shard=true"
        )


def _refuse_odd_tensors(module: nn.Module) -> None:
    for name, tensor in module.state_dict(keep_vars=True).items():
        if isinstance(tensor, Tensor) and tensor.layout != torch.strided:
            raise DptrainError(
                f"the model's {name} is sparse, and cannot be saved: make it dense, or a buffer with "
                "persistent=False"
            )
        if isinstance(tensor, Tensor) and tensor.is_complex() and tensor.requires_grad:
            raise DptrainError(
                f"the model's {name} is complex, and the noise is real: freeze it, or keep it as "
                "torch.view_as_real gives it and call torch.view_as_complex in forward"
            )


def _load(model: Model, weights: Weights) -> list[str]:
    """Put the weights into the model, and return the layers that were replaced to take them."""
    try:
        replace_batchnorm(model.module, weights.replaced_layers)
    except AttributeError as error:
        raise DptrainError(
            f"{weights.source} is of another model than the one now built ({error})"
        ) from error
    if model.published and model.load is not None:
        try:
            model.load(weights.tensors)
        except ValueError as error:
            raise DptrainError(
                f"{weights.source} is of another model than the one now built: {error}"
            ) from error
        return weights.replaced_layers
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
