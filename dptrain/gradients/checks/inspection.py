"""Checks, on synthetic rows, that a model and its loss can be made private at all."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dptrain.errors import DptrainError, brief
from dptrain.gradients.engine import Batch, any_tensor, copied
from dptrain.privacy.randomness import GeneratorStates, forked_generators, generators_restored

# Runs the module on a batch, and returns its outputs or the losses.
Run = Callable[[Batch], Any]


class _Call(NamedTuple):
    """One call of a layer. The layer None is the whole Run."""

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

    with _hooks() as hooks:
        for name, layer in module.named_modules():
            hooks.append(layer.register_forward_pre_hook(lambda *_, name=name: running.append(name)))
            hooks.append(layer.register_forward_hook(leave))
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
    stored = dict(module.named_parameters()) | dict(module.named_buffers())
    before = {name: tensor.clone() for name, tensor in stored.items()}
    # A write counts even if it changes nothing yet, as with an embedding whose rows are still under max_norm.
    versions = {name: parameter._version for name, parameter in module.named_parameters()}
    among_others = {name: torch.cat([others[name][:1], batch[name][1:2], others[name][2:]]) for name in batch}
    with _RunningStatistics() as statistics:
        first, mixed, again = (_trace(module, run, rows) for rows in (batch, among_others, batch))

    for name, tensor in (dict(module.named_parameters()) | dict(module.named_buffers())).items():
        written = tensor._version != versions.get(name, tensor._version)
        written |= name in versions and any(map(tensor.is_set_to, statistics.updated))
        if written or name not in before or not _same(tensor, before[name], 0):
            layer, _, own = name.rpartition(".")
            raise DptrainError(
                f"{describe(module, layer)} changes its {own} when it runs, which would store raw data"
            )
    for call, repeated in zip(first, again, strict=False):
        if (
            call.output is not None
            and repeated.output is not None
            and not _same(call.output, repeated.output)
        ):
            where = "the loss" if call.layer is None else describe(module, call.layer)
            raise DptrainError(f"{where} gives two answers for one input, so it may keep raw data")

    rows = len(any_tensor(batch))
    if not _has_rows(first[-1].output, rows) or _same_row(first[-1].output, mixed[-1].output, rows):
        return False
    for call, other in zip(first, mixed, strict=False):
        given = [(a, b) for a, b in zip(call.inputs, other.inputs, strict=False) if _has_rows(a, rows)]
        same_inputs = bool(given) and all(_same_row(a, b, rows) for a, b in given)
        changed = _has_rows(call.output, rows) and not _same_row(call.output, other.output, rows)
        if call.layer is not None and same_inputs and changed:
            raise DptrainError(f"{describe(module, call.layer)} lets one row's output depend on other rows")
    return True


def shared_draws(run: Callable[[], object], device: torch.device) -> str | None:
    """How `run` draws random numbers, if it is in a way that is unsound for several units at once.

    torch.vmap gives each unit its own draw from torch's global generators, by its position in the chunk. That
    is sound only while those are secret. A draw from any other library would be shared by the whole chunk.
    """
    with forked_generators(device), _OwnSeeds() as seeds:
        before = GeneratorStates()
        run()
        others = [name for name in before.moved() if name != "torch"]
    if others:
        return f"draws from {others[0]}'s random generator, where torch's would give each unit its own draw"
    return "seeds a random generator, or has one of its own" if seeds.seen else None


class _OwnSeeds(TorchFunctionMode):
    """Notices a torch function that is called with a generator, or after the global one was seeded."""

    def __enter__(self) -> "_OwnSeeds":
        self.seen, self._seed = False, torch.initial_seed()
        return super().__enter__()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        self.seen |= kwargs.get("generator") is not None or torch.initial_seed() != self._seed
        return func(*args, **kwargs)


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
                pair = given.get("running_mean"), given.get("running_var")
                self.updated += [each for each in pair if each is not None]
        return func(*args, **kwargs)


def _trace(module: nn.Module, run: Run, batch: Batch) -> list[_Call]:
    """Each layer's call, in the order in which they finish, and then the run's. Dropout repeats itself."""
    given: list[list[Tensor]] = []
    calls: list[_Call] = []

    def entered(layer: nn.Module, arguments: Any, keywords: Any) -> None:
        given.append(list(_tensors((arguments, keywords))))

    def left(name: str) -> Callable[..., None]:
        return lambda _, __, output: calls.append(_Call(name, given.pop(), next(_tensors(output), None)))

    with _hooks() as hooks, generators_restored(any_tensor(batch).device):
        for name, layer in module.named_modules():
            hooks.append(layer.register_forward_pre_hook(entered, with_kwargs=True))
            hooks.append(layer.register_forward_hook(left(name)))
        result = run_or_refuse(module, run, batch)
    return [*calls, _Call(None, [], next(_tensors(result), None))]


def _tensors(value: Any) -> Iterator[Tensor]:
    """Copies of the tensors in a value, however they are nested."""
    if isinstance(value, Tensor):
        yield value.detach().clone()
    elif isinstance(value, tuple | list | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(part)


def _has_rows(tensor: Tensor | None, rows: int) -> bool:
    return tensor is not None and tensor.shape[:1] == (rows,)


def _same_row(a: Tensor | None, b: Tensor | None, rows: int) -> bool:
    """Row 1 is the one that both batches have; it has a neighbour on each side."""
    return a is not None and b is not None and _has_rows(a, rows) and _has_rows(b, rows) and _same(a[1], b[1])


def _same(a: Tensor, b: Tensor, tolerance: float = 1e-4) -> bool:
    a, b = (torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in (a, b))
    if a.layout != torch.strided and a.layout == b.layout:
        a, b = (t.to_sparse().coalesce().values() for t in (a, b))
    if a.shape != b.shape or not a.is_floating_point() or a.numel() == 0:
        return torch.equal(a, b)
    scale = float(a.nan_to_num(0.0, 0.0, 0.0).abs().max())
    return torch.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)


@contextmanager
def _hooks() -> Iterator[list[Any]]:
    hooks: list[Any] = []
    try:
        yield hooks
    finally:
        for hook in hooks:
            hook.remove()
