"""Checks, on synthetic rows, that a model and its loss can be made private at all."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dptrain.deferred import fetched
from dptrain.errors import DptrainError, brief
from dptrain.gradients.engine import Batch, any_tensor, copied
from dptrain.privacy.randomness import generators_restored
from dptrain.torch_private import version_of

# Runs the module on a batch, and returns its outputs or the losses.
Run = Callable[[Batch], Any]
_WORDS_SUMMED = 1 << 22  # at once, as torch widens them to 64 bits first


class _Call(NamedTuple):
    """One call of a layer, with copies of its tensors. A `layer` of None stands for the whole `Run`."""

    layer: str | None
    inputs: list[Tensor]
    output: Tensor | None


def describe(module: nn.Module, name: str) -> str:
    """The layer of that name, for a message."""
    kind = type(module.get_submodule(name)).__name__
    return f"layer {name} ({kind})" if name else f"the model's own forward ({kind})"


@contextmanager
def open_layers(module: nn.Module) -> Iterator[list[str]]:
    """The names of the layers now running, outermost first. After an error, the last is where it arose."""
    running: list[str] = []

    def leave(*_: Any) -> None:
        running.pop()

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_, name=name: running.append(name)))
            hooks.enter_context(layer.register_forward_hook(leave))
        yield running


def run_or_refuse(module: nn.Module, run: Run, batch: Batch) -> Any:
    """What `run` returns. An error becomes a message that names the layer in which it arose."""
    with open_layers(module) as running:
        try:
            return run(copied(batch))
        except DptrainError:
            raise
        except Exception as error:
            where = describe(module, running[-1]) if running else "the loss, or the call of the model,"
            shapes = " and ".join(str(list(tensor.shape)) for tensor in batch.values())
            raise DptrainError(
                f"{where} fails on inputs shaped {shapes}, made up for a check: {brief(error)}"
            ) from error


@torch.no_grad()
def refuse_leaks(module: nn.Module, run: Run, batch: Batch, others: Batch) -> bool:
    """Refuse code that remembers its inputs, and a layer whose output for a row depends on the other rows.

    `batch` and `others` are different rows, at least three of each. Returns whether a row's result depends
    on the other rows through something that is no layer, such as a loss that averages over the batch.
    """
    before = _contents(module)
    versions = {name: version_of(parameter) for name, parameter in module.named_parameters()}
    # Row 1 of `batch`, with other rows on each side of it.
    among_others = {name: torch.cat([others[name][:1], batch[name][1:2], others[name][2:]]) for name in batch}
    with _RunningStatistics() as statistics:
        first = _trace(module, run, batch)
        mixed = _trace(module, run, among_others)
        again = _trace(module, run, batch)
    _refuse_writes(module, before, versions, statistics.updated)
    _refuse_two_answers(module, first, again)

    rows = len(any_tensor(batch))
    if not _row_changed(first[-1].output, mixed[-1].output, rows):
        return False
    _refuse_mixing_layers(module, first, mixed, rows)
    return True


def _stored(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _contents(module: nn.Module) -> dict[str, Tensor]:
    """A copy of each buffer, and a checksum of each parameter, since a second model may not fit."""
    checksums = {name: _checksum(parameter) for name, parameter in module.named_parameters()}
    return checksums | {name: buffer.clone() for name, buffer in module.named_buffers()}


def _checksum(parameter: Tensor) -> Tensor:
    """Sums of the words of its memory, a stretch at a time, made where it lies."""
    values = fetched(parameter).detach()
    if values.layout != torch.strided or type(values) is not Tensor:  # it has no one stretch of memory
        return values.clone()
    octets = values.resolve_conj().contiguous().as_strided([values.numel()], [1]).view(torch.uint8)
    is_aligned = len(octets) % 4 == 0 and octets.storage_offset() % 4 == 0
    words = octets.view(torch.int32) if is_aligned and len(octets) else octets
    return torch.stack([stretch.sum() for stretch in words.split(_WORDS_SUMMED)])


def _refuse_writes(
    module: nn.Module, before: dict[str, Tensor], versions: dict[str, int], statistics: list[Tensor]
) -> None:
    """`versions` are those that the parameters had, and `statistics` are the tensors that were updated."""
    after = _contents(module)
    for name, tensor in _stored(module).items():
        # A write to a parameter counts even if it changes nothing yet, as with an embedding whose rows are
        # still under max_norm.
        written = name in versions and (
            version_of(tensor) != versions[name] or any(map(tensor.is_set_to, statistics))
        )
        if written or name not in before or not _same(after[name], before[name], tolerance=0):
            layer, _, own_name = name.rpartition(".")
            raise DptrainError(
                f"{describe(module, layer)} changes its {own_name} when it runs, which would store raw data"
            )


def _refuse_two_answers(module: nn.Module, first: list[_Call], again: list[_Call]) -> None:
    for call, repeated in zip(first, again, strict=False):
        if call.output is None or repeated.output is None:
            continue
        if not _same(call.output, repeated.output):
            where = "the loss" if call.layer is None else describe(module, call.layer)
            raise DptrainError(f"{where} gives two answers for one input, so it may keep raw data")


def _refuse_mixing_layers(module: nn.Module, first: list[_Call], mixed: list[_Call], rows: int) -> None:
    """Refuse a layer that gets the same input for the shared row in both runs, and gives another output."""
    for call, other in zip(first, mixed, strict=False):
        inputs = [(a, b) for a, b in zip(call.inputs, other.inputs, strict=False) if _has_rows(a, rows)]
        same_inputs = bool(inputs) and all(_same_row(a, b, rows) for a, b in inputs)
        if call.layer is not None and same_inputs and _row_changed(call.output, other.output, rows):
            raise DptrainError(f"{describe(module, call.layer)} lets one row's output depend on other rows")


class _RunningStatistics(TorchFunctionMode):
    """Collects the running statistics that are updated, since torch counts no write to them."""

    def __init__(self) -> None:
        super().__init__()
        self.updated: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (F.batch_norm, F.instance_norm):
            given = inspect.signature(func).bind(*args, **kwargs).arguments
            if given.get("training") or given.get("use_input_stats"):
                for name in ("running_mean", "running_var"):
                    if given.get(name) is not None:
                        self.updated.append(given[name])
        return func(*args, **kwargs)


def _trace(module: nn.Module, run: Run, batch: Batch) -> list[_Call]:
    """Each layer's call, in the order in which they finish, and then that of the whole run.

    The random generators are put back afterwards, so every trace has the same dropout.
    """
    open_inputs: list[list[Tensor]] = []  # of the layers that are running
    calls: list[_Call] = []

    def entered(layer: nn.Module, arguments: Any, keywords: Any) -> None:
        open_inputs.append(list(_tensors((arguments, keywords))))

    def left(name: str, layer: nn.Module, arguments: Any, output: Any) -> None:
        calls.append(_Call(name, open_inputs.pop(), next(_tensors(output), None)))

    with ExitStack() as hooks, generators_restored(any_tensor(batch).device):
        for name, layer in module.named_modules():
            hooks.enter_context(layer.register_forward_pre_hook(entered, with_kwargs=True))
            hooks.enter_context(layer.register_forward_hook(partial(left, name)))
        result = run_or_refuse(module, run, batch)
    return [*calls, _Call(None, [], next(_tensors(result), None))]


def _tensors(value: Any) -> Iterator[Tensor]:
    """Copies of the tensors in a value, however they are nested."""
    if isinstance(value, nn.Parameter):  # which `_refuse_writes` watches
        yield value
    elif isinstance(value, Tensor):
        yield value.detach().clone()
    elif isinstance(value, tuple | list | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(part)


def _has_rows(tensor: Tensor | None, rows: int) -> bool:
    return tensor is not None and tensor.shape[:1] == (rows,)


def _row_changed(a: Tensor | None, b: Tensor | None, rows: int) -> bool:
    return _has_rows(a, rows) and not _same_row(a, b, rows)


def _same_row(a: Tensor | None, b: Tensor | None, rows: int) -> bool:
    """Whether both have rows, and agree in row 1, which is the one that both batches share."""
    return a is not None and b is not None and _has_rows(a, rows) and _has_rows(b, rows) and _same(a[1], b[1])


def _same(a: Tensor, b: Tensor, tolerance: float = 1e-4) -> bool:
    """Whether they are equal, to within `tolerance` times the largest finite value of `a`."""
    a = _as_real(a)
    b = _as_real(b)
    if a.layout != torch.strided and a.layout == b.layout:
        a = a.to_sparse().coalesce().values()
        b = b.to_sparse().coalesce().values()
    if a.shape != b.shape or not a.is_floating_point() or a.numel() == 0:
        return torch.equal(a, b)
    scale = float(a.nan_to_num(0.0, 0.0, 0.0).abs().max())
    return torch.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
