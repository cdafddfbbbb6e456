"""What a run does when its device runs out of memory: it takes smaller chunks, and at last it stops.

Whether memory runs out depends on the batch: on its size, and on the lengths of its rows. So no unit is
dropped for it, no other batch is drawn, and the chunk size is never saved. The sum so far is thrown away,
since a chunk may be in it in part, and the same units are summed again. No noise has been drawn by then, and
the chunk size changes no gradient. The step therefore releases what it would have with more memory.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from dptrain.errors import RunError
from dptrain.gradients.chunks import Chunks
from dptrain.gradients.failures import is_out_of_memory
from dptrain.privacy.contribution import UnitGradients

Result = TypeVar("Result")


def free_memory() -> None:
    """Give back what a failed attempt held. Call it after the `except` block, which holds its tensors."""
    gc.collect()
    torch.cuda.empty_cache()


@dataclass
class ShrinkingChunks:
    """`Chunks` whose size is halved, for the rest of the run, whenever it proves too large."""

    chunks: Chunks
    on_shrinking: Callable[[int], None] = lambda size: None

    def __call__(self, units: list[Tensor], seeds: list[Tensor] | None) -> Iterator[list[UnitGradients]]:
        """As `Chunks` does, at the present size."""
        return self.chunks(units, seeds)

    def retrying(self, work: Callable[[], Result]) -> Result:
        """The result of `work`, which uses these chunks. It must start from nothing at each call."""
        while True:
            try:
                return work()
            except Exception as error:
                if not is_out_of_memory(error) or self.chunks.cutter.size == 1:
                    raise
            cutter = replace(self.chunks.cutter, size=self.chunks.cutter.size // 2)
            self.chunks = replace(self.chunks, cutter=cutter)
            self.on_shrinking(cutter.size)
            free_memory()


@contextmanager
def lack_of_memory_named(device: torch.device, sharded: bool) -> Iterator[None]:
    """However the code inside reports that memory ran out, it becomes one message."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        if sharded:  # The ranks add to each other's sums chunk by chunk, so none can begin again.
            remedies = "Lower train.chunk_size, or use more ranks"
        else:
            remedies = (
                "Try a smaller model, shorter rows, device.precision=bf16, fewer trained weights (model.tune "
                "or model.freeze), model.checkpointing=true for a language model, a low train.chunk_size for "
                "people with many rows, or train.shard=true"
            )
        raise RunError(f"{device} ran out of memory. {remedies}") from error
