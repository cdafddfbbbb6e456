"""Memory order and chunk size, chosen from shapes on synthetic rows. Neither changes a result."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from dptrain.deferred import Deferred, is_sharded
from dptrain.gradients.engine import Batch, Engine, UnitLoss, any_tensor, copied, indexed
from dptrain.gradients.failures import is_out_of_memory
from dptrain.gradients.precision import Precision
from dptrain.gradients.stacked import address

# Set with scripts/bench.py: smaller chunks are slower, and larger ones only take more memory.
_CPU_BYTES = 64 << 20
_LARGE_CPU_BYTES = 112 << 20
_MOST_BYTES_FOR_FROZEN = 1 << 30
_CPU_BYTES_A_TENSOR = 2 << 20
_MOST_BYTES_FOR_DEPTH = 512 << 20
_MOST_CPU_ROWS = 1536
_MOST_ROWS = 4096
_WEIGHTS_STILL_TO_COME = 4  # tensors of the trainable weights' size: the sum, two moments and an average


@torch.no_grad()
def prefer_channels_last(module: nn.Module, run: Callable[[], object]) -> None:
    """Put the weights of 2D convolutions in channels-last order, in which they run faster.

    A model that calls `view` on their output fails in that order, and gets the usual one back. `run` tries
    the module on synthetic rows.
    """
    if is_sharded(module):  # shards are cut from the weights in their usual order
        return
    weights = [layer.weight for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    weights = [weight for weight in weights if isinstance(weight, nn.Parameter)]
    has_group_norm = any(isinstance(layer, nn.GroupNorm | nn.InstanceNorm2d) for layer in module.modules())
    if has_group_norm and not all(weight.is_cpu for weight in weights):
        return  # on a GPU those layers have only the usual order, so each would copy its input and its output
    for weight in weights:
        weight.data = torch.empty_like(weight, memory_format=torch.channels_last).copy_(weight)
    try:
        run()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        for weight in weights:
            weight.data = torch.empty_like(weight, memory_format=torch.contiguous_format).copy_(weight)


def bytes_a_row(loss: UnitLoss, engine: Engine, unit: Batch, written_out: bool) -> int:
    """The memory that `unit`, which is one unit of one row, takes in a call of the engine.

    `written_out` says that the clipping needs each gradient in full.
    """
    activation_bytes = _activation_bytes(loss, indexed(unit, 0))
    if written_out:
        return activation_bytes + 2 * _weight_bytes(loss)
    return activation_bytes + sum(gradient.nbytes for gradient in engine(copied(unit)))


def chunk_rows(room: int, row_bytes: int, device: torch.device) -> int:
    """How many rows of that many bytes the engine should take at once, in that much memory."""
    most_rows = _MOST_CPU_ROWS if device.type == "cpu" else _MOST_ROWS
    return max(1, min(room // row_bytes, most_rows))


def rows_of_one_unit(room: int, loss: UnitLoss, row: Batch) -> int:
    """How many rows like this one [1, ...] fit as one unit. It depends on the row's shape, and no engine."""
    return chunk_rows(room, 2 * _activation_bytes(loss, row), any_tensor(row).device)


def _weight_bytes(loss: UnitLoss) -> int:
    return sum(parameter.nbytes for parameter in loss.trainable().values())


def chunk_bytes(loss: UnitLoss, device: torch.device) -> int:
    """The memory that a chunk may take."""
    weight_bytes = _weight_bytes(loss)
    if device.type == "cuda":
        torch.cuda.empty_cache()  # or what torch has kept from the checks would count as used
        free_bytes, _ = torch.cuda.mem_get_info(device)
        # Each call costs the host the same time whatever its size. A chunk that proves too large is halved.
        return (free_bytes - _WEIGHTS_STILL_TO_COME * weight_bytes) // 2
    # Each chunk reads all the weights and adds to all their sums, so a large model wants large chunks.
    for_weights = max(min(24 * weight_bytes, _LARGE_CPU_BYTES), 3 * weight_bytes)
    frozen_bytes = sum(parameter.nbytes for parameter in loss.module.parameters()) - weight_bytes
    for_frozen = min(2 * frozen_bytes, _MOST_BYTES_FOR_FROZEN)
    # Each chunk also takes a fixed time for each layer.
    for_depth = min(len(loss.trainable()) * _CPU_BYTES_A_TENSOR, _MOST_BYTES_FOR_DEPTH)
    on_cpu = max(_CPU_BYTES, for_weights, for_frozen, for_depth)
    return on_cpu if device.type == "cpu" else 8 * on_cpu


def _activation_bytes(loss: UnitLoss, row: Batch) -> int:
    """The bytes of the row, and of what autograd keeps for it, apart from the weights."""
    saved: dict[int, int] = {}  # the sizes of the saved tensors' memory, by its address

    def note(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Deferred):
            saved[address(tensor)] = tensor.untyped_storage().nbytes()
        return tensor.detach()  # or else the graph would hold itself, and never be freed

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        # In float32, since autocast would save a copy of each weight, which does not grow with the rows.
        replace(loss, precision=Precision())({}, copied(row))
    weights = set(map(address, loss.module.parameters()))
    input_bytes = sum(tensor.nbytes for tensor in row.values())
    return input_bytes + sum(size for start, size in saved.items() if start not in weights)
