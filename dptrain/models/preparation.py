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
from dptrain.findings import PublicRemark
from dptrain.findings.about_models import (
    BatchNormReplaced,
    FrozenStatisticsUntrained,
    RunningStatisticsDropped,
    RunningStatisticsFrozen,
    WeightsWidened,
    abridged,
)
from dptrain.gradients.checks.batchnorm import has_seen_data, repair_batchnorm, replace_batchnorm
from dptrain.gradients.checks.id_inputs import table_sizes
from dptrain.gradients.checks.inspection import run_or_refuse
from dptrain.gradients.training_mode import set_training
from dptrain.models import build_model
from dptrain.models.lending import HALF_TYPES
from dptrain.models.model import Model
from dptrain.models.network import Network
from dptrain.models.pretrained.grouped_experts import use_grouped_products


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
    # The BatchNorm layers that are now GroupNorm, and the InstanceNorm layers that lost their statistics.
    replaced_layers: list[str]
    findings: list[PublicRemark]  # about these changes; the family's own are in `model.findings`


def prepare_model(
    config: ModelConfig,
    encoding: Encoding,
    seed: int = 0,
    given: nn.Module | None = None,
    weights: Weights | None = None,
    checkpoint: Collection[str] = (),
) -> Prepared:
    """The model that a run trains: in float32 on the CPU, with no BatchNorm that would mix the examples.

    Args:
        config: the `model.*` settings, which also say what is frozen and what becomes of BatchNorm.
        encoding: gives the shapes of the inputs and the outputs. No row is read here.
        seed: for the initial weights.
        given: the caller's own module, which is changed in place. Without it, `config` names the family.
        weights: those of an earlier run, to start from.
        checkpoint: the tensors' names in the checkpoint of a run that is resumed. The running statistics
            that it froze stay frozen.
    """
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would also seed the caller's GPUs
    model = build_model(config, encoding, training=True) if given is None else Model(given)
    module = model.module
    widened = given is not None and any(parameter.dtype in HALF_TYPES for parameter in given.parameters())
    _materialise(model, encoding)
    replaced_earlier: list[str] = []
    if weights is not None:
        _load(model, weights)
        replaced_earlier = weights.replaced_layers
    replaced_now, frozen = repair_batchnorm(module, config.batchnorm, _with_statistics_in(checkpoint, module))
    replaced = replaced_earlier + replaced_now
    _freeze(module, config.freeze or [])
    _refuse_odd_tensors(module)
    use_grouped_products(module)
    set_training(model.forward or module)
    findings = _normalisation_findings(module, replaced, frozen)
    if widened:
        findings.append(WeightsWidened())
    return Prepared(model, replaced, findings)


def restore_model(
    config: ModelConfig, encoding: Encoding, weights: Weights, given: nn.Module | None = None
) -> Model:
    """A finished run's model, in eval mode. A `given` module takes the place of the one the run names."""
    model = build_model(config, encoding, training=False) if given is None else Model(given)
    _materialise(model, encoding)
    for name, tensor in model.module.state_dict(keep_vars=True).items():
        # An earlier release made complex tensors real, so a run that saved one as real also trained so.
        if name in weights.tensors and tensor.is_complex() and not weights.tensors[name].is_complex():
            tensor.data = tensor.data.real.clone()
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
        outputs = network.outputs(probe.accepted_by(network.outputs, rows=2).batch(rows=2))
    except Exception:  # this ran the user's own code, and the checks before training will name its fault
        return None
    return outputs.shape[1] if outputs.ndim == 2 else None


def _with_statistics_in(checkpoint: Collection[str], module: nn.Module) -> list[str]:
    """The names of the layers whose running statistics are among a checkpoint's tensors."""
    prefixes = ("model/", "model/network.")  # the second is that of objective=meta
    return [
        name
        for name, _ in module.named_modules()
        if any(f"{prefix}{name}.running_mean" in checkpoint for prefix in prefixes)
    ]


def _normalisation_findings(module: nn.Module, replaced: list[str], frozen: list[str]) -> list[PublicRemark]:
    grouped = tuple(name for name in replaced if isinstance(module.get_submodule(name), nn.GroupNorm))
    dropped = tuple(name for name in replaced if name not in grouped)
    untrained = tuple(name for name in frozen if not has_seen_data(module.get_submodule(name)))
    findings: list[PublicRemark] = []
    if grouped:
        findings.append(BatchNormReplaced(grouped))
    if dropped:
        findings.append(RunningStatisticsDropped(dropped))
    if frozen:
        findings.append(RunningStatisticsFrozen(tuple(frozen)))
    if untrained:
        findings.append(FrozenStatisticsUntrained(untrained))
    return findings


def _materialise(model: Model, encoding: Encoding) -> None:
    """Put the module on the CPU in single precision, and give any lazy layers their shapes."""
    module = model.module
    if any(isinstance(layer, getattr(torch.jit, "ScriptModule", ())) for layer in module.modules()):
        raise DptrainError("TorchScript hides a model's layers from the checks: give the plain nn.Module")
    _refuse_sharded(module)
    module.cpu().float()  # `to` would make complex tensors real
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.dtype == torch.complex128:
            tensor.data = tensor.data.to(torch.complex64)
    if _lazy_tensors(module):
        network = Network((model.forward or module).eval(), encoding, fitted=True)
        probe = Probe.of(encoding, table_sizes(module), torch.device("cpu"))
        network.settle_bytes(probe)
        with torch.no_grad():
            run_or_refuse(network.module, network, probe.narrowest().batch(2))
    if names := _lazy_tensors(module):
        raise DptrainError(
            f"the model's forward does not reach {abridged(names)}: give these layers their sizes"
        )


def _lazy_tensors(module: nn.Module) -> list[str]:
    return [name for name, tensor in module.state_dict().items() if nn.parameter.is_lazy(tensor)]


def _refuse_sharded(module: nn.Module) -> None:
    """FSDP's hooks would replace the engines' stand-ins for the parameters, and every gradient would be 0."""
    # The classes are recognised by name, since importing them takes a second.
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


def _load(model: Model, weights: Weights) -> None:
    """Put the weights into the model, after replacing the layers that their run had replaced."""
    mismatch = f"{weights.source} is of another model than the one now built"
    try:
        replace_batchnorm(model.module, weights.replaced_layers)
    except AttributeError as error:
        raise DptrainError(f"{mismatch} ({error})") from error
    if model.published and model.load is not None:
        try:
            model.load(weights.tensors)
        except ValueError as error:
            raise DptrainError(f"{mismatch}: {error}") from error
        return
    built = {name: value for name, value in model.saved_weights().items() if isinstance(value, Tensor)}
    for name in sorted(built.keys() | weights.tensors.keys()):
        saved_shape = _shape_or_missing(weights.tensors, name)
        built_shape = _shape_or_missing(built, name)
        if saved_shape != built_shape:
            raise DptrainError(f"{mismatch}: {name} is {saved_shape} there, and {built_shape} here")
    if model.load is None:
        model.module.load_state_dict(weights.tensors)
    else:
        model.load(weights.tensors)


def _shape_or_missing(tensors: dict[str, Tensor], name: str) -> list[int] | str:
    return list(tensors[name].shape) if name in tensors else "missing"


def _freeze(module: nn.Module, patterns: list[str]) -> None:
    """Freeze the parameters that a pattern names, or whose layer it names, and those that are empty."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for pattern in patterns:
        names = [
            name for name in parameters if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
        ]
        if not names:
            known = abridged(list(parameters))
            raise DptrainError(f"model.freeze: {pattern!r} matches no parameter; their names are {known}")
        for name in names:
            parameters[name].requires_grad_(False)
    for parameter in parameters.values():
        if parameter.numel() == 0:
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        cause = " after model.freeze" if patterns else ""
        raise DptrainError(f"the model has no parameter left to train{cause}")
