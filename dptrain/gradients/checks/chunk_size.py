"""Memory order and chunk size, chosen from shapes on synthetic rows. Neither changes a result."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from dptrain.deferred import Deferred, is_sharded
from dptrain.gradients.engine import Batch, Engine, UnitLoss, any_tensor, copied, indexed
from dptrain.gradients.precision import Precision
from dptrain.gradients.stacked import address

# Set with scripts/bench.py: smaller chunks are slower, and larger ones only take more memory.
_CPU_BYTES, _LARGE_CPU_BYTES = 64 << 20, 112 << 20
_MOST_BYTES_FOR_FROZEN = 1 << 30
_CPU_BYTES_A_TENSOR, _MOST_BYTES_FOR_DEPTH = 2 << 20, 512 << 20
_MOST_CPU_ROWS, _MOST_ROWS = 1536, 4096


@torch.no_grad()
def prefer_channels_last(module: nn.Module, run: Callable[[], object]) -> None:
    """Convolutions are faster so, but a model that calls `view` on their output cannot run that way.

    `run` tries the module on synthetic rows.
    """
    if is_sharded(module):  # shards are cut from the weights in their usual order
        return
    weights = [layer.weight for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    weights = [weight for weight in weights if isinstance(weight, nn.Parameter)]
    for weight in weights:
        weight.data = torch.empty_like(weight, memory_format=torch.channels_last).copy_(weight)
    try:
        run()
    except RuntimeError:
        for weight in weights:
            weight.data = torch.empty_like(weight, memory_format=torch.contiguous_format).copy_(weight)


def chunk_rows(loss: UnitLoss, engine: Engine, unit: Batch, written_out: bool) -> int:
    """How many rows like `unit`, which is one unit of one row, the engine should take at once.

    `written_out` says that the clipping needs each gradient in full.
    """
    inputs = any_tensor(unit)
    weights = sum(parameter.nbytes for parameter in loss.trainable().values())
    activations = _activation_bytes(loss, indexed(unit, 0))
    gradients = 2 * weights if written_out else sum(gradient.nbytes for gradient in engine(copied(unit)))
    row = activations + gradients
    if inputs.is_cuda:
        budget = torch.cuda.mem_get_info(inputs.device)[0] // 6
    else:
        # Each chunk reads all the weights and adds to all their sums, so a large model wants large chunks.
        budget = max(_CPU_BYTES, min(24 * weights, _LARGE_CPU_BYTES), 3 * weights)
        # Each chunk also takes a fixed time for each layer.
        budget = max(budget, min(len(loss.trainable()) * _CPU_BYTES_A_TENSOR, _MOST_BYTES_FOR_DEPTH))
        frozen = sum(parameter.nbytes for parameter in loss.module.parameters()) - weights
        budget = max(budget, min(2 * frozen, _MOST_BYTES_FOR_FROZEN))
        budget *= 1 if inputs.is_cpu else 8
    return max(1, min(budget // row, _MOST_CPU_ROWS if inputs.is_cpu else _MOST_ROWS))


def _activation_bytes(loss: UnitLoss, row: Batch) -> int:
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Deferred):
            saved[address(tensor)] = tensor.untyped_storage().nbytes()
        return tensor.detach()  # or else the graph would hold itself, and never be freed

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        # In float32, since autocast would save a copy of each weight, which does not grow with the rows.
        replace(loss, precision=Precision())({}, copied(row))
    shared = set(map(address, loss.module.parameters()))
    given = sum(tensor.nbytes for tensor in row.values())
    return given + sum(size for start, size in saved.items() if start not in shared)
