"""Units on which a model, a loss or a Dataset raises an error. Each adds zero, and the run goes on.

A run that stopped there would show the steps in which that unit was sampled.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from dptrain.errors import DptrainError, RunError, brief
from dptrain.findings.about_gradients import UnitsFailed

Result = TypeVar("Result")
# A run stops once failures outnumber successes by this many, which no one unit can bring about.
_MOST_IN_EXCESS = 16
# What the CPU, a Mac's GPU, CUDA itself, cuBLAS and cuDNN say, in errors of no class of their own.
_NO_MEMORY = re.compile("can't allocate memory|not enough memory|out of memory|ALLOC(ATION)?_FAILED")


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether torch found no memory, in this error or in one that it was raised from."""
    if error is None:
        return False
    if isinstance(error, torch.OutOfMemoryError):
        return True
    if isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error)):
        return True
    return is_out_of_memory(error.__cause__)


@dataclass
class Attempt:
    """What came of the block inside `attempted`."""

    error: Exception | None = None


@contextmanager
def attempted() -> Iterator[Attempt]:
    """Catches an error that one unit's rows may have caused. A lack of memory is not one."""
    attempt = Attempt()
    try:
        yield attempt
    except Exception as error:
        if isinstance(error, RunError | MemoryError) or is_out_of_memory(error):
            raise
        attempt.error = error


class Failures:
    """The failures of a run so far. They are for the console alone, and are never saved."""

    def __init__(self) -> None:
        self.count = 0
        self._excess = 0.0
        self._first_error = ""
        self._latest_error = ""

    def add(self, error: Exception) -> None:
        """Note that a unit or a row failed on its own."""
        self.count += 1
        self._latest_error = str(error).splitlines()[0] if isinstance(error, DptrainError) else brief(error)
        if not self._first_error:
            self._first_error = self._latest_error

    def weigh(self, tried: int, failed: float) -> None:
        """Stop the run if most of the latest units failed. Both numbers count units, and not rows."""
        succeeded = tried - failed
        self._excess = max(0.0, self._excess + failed - succeeded)
        if self._excess >= _MOST_IN_EXCESS:
            raise RunError(f"most units now fail, so the run stops: {self._latest_error}")

    def findings(self) -> list[UnitsFailed]:
        """A remark on the failures, if there were any."""
        if not self.count:
            return []
        return [UnitsFailed(self.count, self._first_error)]

    def surviving(self, work: Callable[[Tensor], Result], items: Tensor) -> Iterator[Result]:
        """Yields `work` of all the `items`, or after an error of each alone, without those that fail."""
        with attempted() as attempt:
            result = work(items)
        if attempt.error is None:
            yield result
        elif len(items) == 1:
            self.add(attempt.error)
        else:
            for item in items.split(1):
                yield from self.surviving(work, item)
