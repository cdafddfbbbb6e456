"""Units on which a model, a loss or a Dataset raises an error. Each adds zero, and the run goes on.

A run that stopped there would show the steps in which that unit was sampled.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from dptrain.errors import DptrainError, RunError, brief

Result = TypeVar("Result")
_MOST_IN_EXCESS = 16  # failures beyond the number of successes, which no one unit can bring about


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
    except (RunError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        attempt.error = error


class Failures:
    """The failures of a run so far. They are for the console alone, and are never saved."""

    def __init__(self) -> None:
        self._count = 0
        self._excess = 0
        self._first = ""
        self._latest: Exception | None = None

    def add(self, error: Exception) -> None:
        """Count a unit or a row that failed on its own."""
        self._count += 1
        self._excess += 2
        self._first = self._first or _described(error)
        self._latest = error

    def tried(self, units: int) -> None:
        """Count units that a step has tried, and stop the run if most of the latest ones failed."""
        self._excess = max(0, self._excess - units)
        error, self._latest = self._latest, None  # its traceback holds a chunk's tensors
        if error is not None and self._excess >= _MOST_IN_EXCESS:
            raise RunError(f"most units now fail, so the run stops: {_described(error)}") from error

    def notes(self) -> list[str]:
        """A note on the failures, if there were any."""
        if not self._count:
            return []
        return [
            f"a unit failed {self._count:,} time(s), and added nothing there. The first error: {self._first}"
        ]

    def surviving(self, work: Callable[[Tensor], Result], items: Tensor) -> Iterator[Result]:
        """`work` on all the `items` at once, or else on parts of them. One that fails alone is left out."""
        with attempted() as attempt:
            result = work(items)
        if attempt.error is None:
            yield result
        elif len(items) == 1:
            self._count += 1
            self._first = self._first or _described(attempt.error)
        else:
            for half in items.tensor_split(2):
                yield from self.surviving(work, half)


def _described(error: Exception) -> str:
    return str(error).splitlines()[0] if isinstance(error, DptrainError) else brief(error)
