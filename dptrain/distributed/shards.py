"""A model's weights, divided over the ranks by FSDP2 and gathered whenever an operation needs them.

FSDP2 is not put on the model itself. Its hooks would replace the engines' stand-ins for the parameters, and
need every rank to run the same layers equally often. It holds the weights in modules of their own instead,
and the model's parameters become deferred tensors that ask those for their values. A rank asks for a
bucket at a roll call (see ranks.py), and all gather it. So ranks may differ in their number of units, in the
lengths of their rows, and in the branches that the model takes.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, distributed, nn  # a build of torch may have nearly nothing in `distributed`

from dptrain import torch_private
from dptrain.allocator import return_freed_memory
from dptrain.deferred import OWN_ATTRIBUTES, Deferred, deferred
from dptrain.distributed.ranks import Distributed, RankLostError
from dptrain.errors import DptrainError
from dptrain.privacy.sharded import buckets, unpadded

_BUCKETS_HELD = 2  # since a layer's weights may lie on both sides of a bucket's edge


class Shards:
    """One rank's share of a module's weights. Every rank must make its `Shards` at the same time.

    The module must be on the CPU. Afterwards it has the leader's weights on every rank, as deferred tensors
    on `device`, until `hand_back`. The weights are gathered a bucket of parameters at a time.
    """

    def __init__(self, module: nn.Module, ranks: Distributed, device: torch.device) -> None:
        self._module = module
        self._ranks = ranks
        self._device = device
        self._parameters = [p for p in module.parameters() if p.is_floating_point() and p.numel()]
        self._holders: list[Any] = []  # FSDP2's modules, one for each bucket
        self._held: dict[int, list[Tensor]] = {}  # the gathered buckets, in the order of their last use
        self.own: dict[Tensor, Tensor] = {}  # this rank's flat shard of each parameter, to change in place
        self._originals: list[Deferred] = []  # what each parameter is until something writes to it
        self._ask_for_bucket = ranks.offer(self._gather_bucket)
        _refuse_held_parameters(module)
        for tensor in module.state_dict().values():
            if isinstance(tensor, Tensor):
                tensor.copy_(ranks.tensor_from_leader(tensor, tensor.detach))
        mesh = distributed.DeviceMesh.from_group(ranks.devices, device.type)
        with _parameters_swappable(module):
            for bucket in buckets([parameter.numel() for parameter in self._parameters]):
                self._shard(self._parameters[bucket], mesh)

    def cut(self, whole: Tensor) -> Tensor:
        """This rank's shard of a tensor that has a parameter's shape."""
        return self._padded(whole).view(self._ranks.count, -1)[self._ranks.rank]

    def joined(self, shard: Tensor) -> Tensor:
        """The inverse of `cut`, flat and with its padding. It is for an operation that the ranks offer."""
        whole = shard.new_empty(self._ranks.count, len(shard))
        distributed.all_gather(list(whole), shard, group=self._ranks.devices)
        return whole.view(-1)

    def changed(self) -> None:
        """Forget the weights that were gathered, as the shards have changed."""
        self._held.clear()
        self._tidy()

    def refuse_writes(self) -> None:
        """Raise an error if a parameter was written to. That reached only a passing copy, and is lost."""
        for parameter, original in zip(self._parameters, self._originals, strict=True):
            if original.memory.written is not None or vars(parameter)["memory"] is not original.memory:
                name = next(name for name, other in self._module.named_parameters() if other is parameter)
                raise DptrainError(
                    f"the model or a callback changed the parameter {name}, which under train.shard=true "
                    "only the optimizer can do. Compute a changed copy instead"
                )

    def hand_back(self) -> None:
        """Make the module an ordinary one on the CPU again. Weights that a lost rank held become NaN."""
        with _parameters_swappable(self._module):
            for parameter in self._parameters:
                values = torch.full(parameter.shape, torch.nan, dtype=parameter.dtype, device="cpu")
                with suppress(RankLostError):
                    values.copy_(parameter.detach())
                if not _swapped(parameter, values):
                    _register_anew(self._module, parameter, values)
        with suppress(RankLostError):
            self._ranks.leave()

    def _shard(self, parameters: list[nn.Parameter], mesh: "distributed.DeviceMesh") -> None:
        from torch.distributed.fsdp import fully_shard  # which takes a second, and most runs do not need

        holder = nn.Module()
        for at, parameter in enumerate(parameters):
            holder.register_parameter(str(at), nn.Parameter(self._padded(parameter), requires_grad=False))
        self._holders.append(fully_shard(holder, mesh=mesh))
        for at, parameter in enumerate(parameters):
            fetch = partial(self._whole, len(self._holders) - 1, at, parameter.shape)
            self._originals.append(deferred(parameter, fetch, self._device))
            self.own[parameter] = getattr(holder, str(at)).to_local().detach()
            if not _swapped(parameter, self._originals[-1]):
                raise RuntimeError("a parameter that could be swapped a moment ago no longer can")
        return_freed_memory()

    def _padded(self, whole: Tensor) -> Tensor:
        flat = whole.detach().reshape(-1)
        missing = -whole.numel() % self._ranks.count
        return F.pad(flat, (0, missing)) if missing else flat

    def _whole(self, bucket: int, at: int, shape: torch.Size) -> Tensor:
        """The values of the parameter at that position in a bucket, which is gathered unless it is held."""
        tensors = self._held.pop(bucket, None)
        if tensors is None:
            while len(self._held) >= _BUCKETS_HELD:
                del self._held[next(iter(self._held))]
            # The engine that needs the weights may be watching every call of a torch function.
            with torch_private.without_function_modes():
                tensors = self._ask_for_bucket(bucket)
        self._held[bucket] = tensors
        return unpadded(tensors[at], shape)

    def _gather_bucket(self, bucket: int, wanted: bool) -> list[Tensor]:
        holder = self._holders[bucket]
        holder.unshard()
        # Copied, because FSDP2 frees its memory under any tensor that still uses it.
        tensors = [parameter.detach().clone() for parameter in holder.parameters()] if wanted else []
        holder.reshard()
        self._tidy()
        return tensors

    def _tidy(self) -> None:
        if self._device.type == "cpu":
            return_freed_memory()


def _refuse_held_parameters(module: nn.Module) -> None:
    """Each parameter must stay the same object. Whatever else refers to it would escape the engines."""
    for layer in module.modules():
        _detach_results(layer)
    with _parameters_swappable(module):
        for name, parameter in module.named_parameters():
            if not _swapped(parameter, parameter.data):
                raise DptrainError(
                    f"train.shard=true cannot take over the parameter {name} while a view of it, or an "
                    "output of the model with its graph, is still held: delete those, or use torch.no_grad()"
                )


def _detach_results(layer: nn.Module) -> None:
    """weight_norm and its like keep their last result, whose graph holds the parameters."""
    attributes = vars(layer)
    for name, value in attributes.items():
        if getattr(value, "grad_fn", None):
            attributes[name] = value.detach()


def _swapped(parameter: nn.Parameter, values: Tensor) -> bool:
    """Give that very object these values, of any class. torch refuses while a view or a graph holds it."""
    new = nn.Parameter(values, parameter.requires_grad)
    vars(new).update({name: value for name, value in vars(parameter).items() if name not in OWN_ATTRIBUTES})
    for _ in range(2):
        with suppress(RuntimeError):
            torch.utils.swap_tensors(parameter, new)
            return True
        gc.collect()  # what holds it may be garbage
    return False


def _register_anew(module: nn.Module, parameter: nn.Parameter, values: Tensor) -> None:
    """Put a new parameter with these values wherever the module has one that cannot be swapped."""
    new = nn.Parameter(values, parameter.requires_grad)
    for layer in module.modules():
        for name, held in list(torch_private.own_parameters(layer).items()):
            if held is parameter:
                setattr(layer, name, new)


@contextmanager
def _parameters_swappable(module: nn.Module) -> Iterator[None]:
    """A recurrent layer keeps weak references to its weights, which would stop a swap."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.RNNBase)]
    for layer in layers:
        torch_private.list_recurrent_weights(layer)
        torch_private.drop_weak_references(layer)
    try:
        yield
    finally:
        for layer in layers:
            torch_private.list_recurrent_weights(layer)
