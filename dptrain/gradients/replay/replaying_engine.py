"""The fast engine, with a program in its place wherever one is known to do the same."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import torch
from torch import Tensor

from dptrain.errors import RunError
from dptrain.gradients.engine import Batch, Engine, UnitLoss, any_tensor, copied
from dptrain.gradients.failures import attempted
from dptrain.gradients.replay.program import FEWER, MORE, Program
from dptrain.gradients.replay.recording import NotReplayableError, Step, record
from dptrain.gradients.replay.watching import Watch
from dptrain.privacy.contribution import UnitGradients
from dptrain.privacy.randomness import GeneratorStates, generators_restored

# A shape is recorded at this call. Recording costs several calls, and the first call of a shape is unlike the
# later ones, as it fills caches.
_CALLS_BEFORE_RECORDING = 6
_MOST_PROGRAMS = 256
# On a CPU, operations with larger results than this gain nothing, and the rules may divide them differently.
_LARGEST_CPU_STEP = 1 << 20
# The share by which the norms of a program and of the engine may differ. They mostly agree to the last bit.
_TOLERANCE = 0.01


@dataclass
class _Known:
    """A program, and the most units on which it has been compared with the engine."""

    program: Program
    compared_on: int = 0


class ReplayingEngine:
    """An Engine that gives the results of `engine`, which differentiates `loss`, with less work in Python.

    `room` is the size of a batch, in bytes, on which the engine is known to have enough memory.
    """

    def __init__(self, engine: Engine, loss: UnitLoss, room: int = 0) -> None:
        self._room = room
        self._engine = engine
        self._loss = loss
        self._calls: Counter[Hashable] = Counter()  # by shape, of those that were large enough to record
        self._calls_before_recording = _CALLS_BEFORE_RECORDING
        self._known: dict[Hashable, _Known | None] = {}  # by shape; None where replay is not possible
        self._watch: Watch | None = None
        self.replays = 0
        self.obstacle: Exception | None = None  # the latest reason for not replaying a shape

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each unit's gradient."""
        shape = tuple((name, part.shape[1:], part.stride(), part.dtype) for name, part in units.items())
        known = self._program_for(shape, units)
        first = any_tensor(units)
        if known is None or (first.is_cpu and len(first) * known.program.bytes_a_step > _LARGEST_CPU_STEP):
            return self._engine(units)
        if len(first) > known.compared_on:
            return self._compared(shape, known, units)
        self.replays += 1
        return known.program(units)

    def _program_for(self, shape: Hashable, units: Batch) -> _Known | None:
        known = self._known.get(shape)
        if known is not None and not (self._is_unchanged() and known.program.is_current):
            self._start_again()
        if shape not in self._known and len(self._known) < _MOST_PROGRAMS and self._has_room(units):
            self._calls[shape] += 1
            if self._calls[shape] >= self._calls_before_recording:
                self._learn(shape, units)
        return self._known.get(shape)

    def _has_room(self, units: Batch) -> bool:
        """Whether a recording of units like these fits in memory."""
        count = len(any_tensor(units))
        return count >= MORE or MORE * sum(part.nbytes for part in units.values()) <= count * self._room

    def _is_unchanged(self) -> bool:
        return self._watch is None or self._watch.is_unchanged

    def _start_again(self) -> None:
        """Forget all programs, and wait longer each time, since some users change a model at every step."""
        self._known.clear()
        self._calls.clear()
        self._watch = None
        self._calls_before_recording *= 2

    def _learn(self, shape: Hashable, units: Batch) -> None:
        if not self._is_unchanged():
            self._start_again()
            return
        self._known[shape] = None
        try:
            with generators_restored(any_tensor(units).device):
                self._known[shape] = _Known(self._program(units))
        except RunError:
            raise
        except Exception as error:  # The model may fail on zeros, or three units may not fit in memory.
            self.obstacle = error.with_traceback(None)

    def _program(self, units: Batch) -> Program:
        if self._watch is None:
            self._watch = Watch(self._loss.module, self._loss.loss, self._loss.users_loss)
        generators = GeneratorStates()
        program = Program(self._recorded(units, FEWER), self._recorded(units, MORE))
        unseen_draws = set(generators.moved()) - {"torch"}  # A recording sees only torch's.
        if not self._watch.is_unchanged or unseen_draws:
            raise NotReplayableError("the model changes something that is not a tensor as it runs")
        return program

    def _recorded(self, units: Batch, count: int) -> list[Step]:
        """The steps for `count` units of zeros, so that no program can hold anything of a real row."""
        zeros = {
            name: torch.zeros_like(part[:1].expand(count, *part.shape[1:])) for name, part in units.items()
        }
        return record(self._engine, zeros)

    def _compared(self, shape: Hashable, known: _Known, units: Batch) -> list[UnitGradients]:
        """The engine's own result. The program is dropped unless it gives the same norms.

        That catches what a recording of few units cannot show, such as a slice that only more would outgrow.
        """
        with attempted() as attempt, generators_restored(any_tensor(units).device):
            replayed = _norms(known.program(copied(units)))
        gradients = self._engine(units)
        if attempt.error is None and _agree(replayed, _norms(gradients)):
            known.compared_on = len(any_tensor(units))
        else:
            self._known[shape] = None
            self.obstacle = NotReplayableError("the program's gradients differ from the engine's")
        return gradients


def _norms(gradients: list[UnitGradients]) -> Tensor:
    """[parameters, units]."""
    return torch.stack([gradient.squared_norms() for gradient in gradients]).sqrt()


def _agree(found: Tensor, expected: Tensor) -> bool:
    if found.shape != expected.shape:
        return False
    # A gradient that is 0 in exact arithmetic is all rounding error, so it is judged by the unit's largest.
    allowed = _TOLERANCE * (expected + _TOLERANCE * expected.amax(0))
    both_dropped = ~found.isfinite().all(0) & ~expected.isfinite().all(0)
    return bool((((found - expected).abs() <= allowed) | both_dropped).all())
