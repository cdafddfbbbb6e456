"""Rows that come from no data, for every check and choice made before training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT, TARGET, Batch
from dptrain.data.structure import Spec, dtype_of

# Tried in turn for tensors whose length varies. A real row's length is private, so none is used.
_LENGTHS = (12, 33, 5, 128, 2, 512)


class Range(Enum):
    """The values that a probe holds. A model or a loss may need narrow ones, as ids, counts or shares."""

    ANY = auto()
    BELOW_TWO = auto()  # floats in [0, 2), and whole numbers of 0 or 1
    NARROWEST = auto()  # floats in [0, 1), and whole numbers of 1

    def narrowed(self, values: Tensor) -> Tensor:
        """The values, brought into this range."""
        if self is Range.ANY:
            return values
        if self is Range.BELOW_TWO:
            return values.abs() % 2
        return values.abs() % 1 if values.is_floating_point() else torch.ones_like(values)


@dataclass(frozen=True)
class Probe:
    """Makes batches of random numbers in the structure of the real rows.

    It is made from the Encoding and the model, and reads no row. So a choice that is made on its batches,
    such as the engine or the chunk size, reveals nothing about the data.
    """

    specs: list[Spec]
    ids_below: int  # bounds a model's only input, if that holds whole numbers; other such tensors hold 0 or 1
    device: torch.device
    lengths: Sequence[int] = _LENGTHS  # the first is the one in use
    value_range: Range = Range.ANY

    @staticmethod
    def of(
        encoding: Encoding,
        table_sizes: list[int],
        device: torch.device,
        targets: Tensor | None = None,
        lengths: Sequence[int] | None = None,
    ) -> "Probe":
        """A probe for the rows that `encoding` describes.

        `table_sizes` are those of the model's embedding tables, which ids must fit. `targets` are those that
        the objective made from labels; only their type and one row's shape are read. `lengths` is
        dataset.lengths.
        """
        specs = list(encoding.structure.specs)
        if targets is not None:
            specs.append(Spec(TARGET, "", list(targets.shape[1:]), dtype_of(targets)))
        ids_below = encoding.tokens or min(table_sizes, default=2)
        return Probe(specs, ids_below, device, lengths or _LENGTHS)

    @property
    def length(self) -> int | None:
        """The length of the tensors whose length varies, if there are any."""
        return self.lengths[0] if any(None in spec.shape for spec in self.specs) else None

    def batch(self, rows: int) -> Batch:
        """A batch of that many rows, which is the same at every call."""
        generator = torch.Generator().manual_seed(rows)
        return {
            spec.name: self._values(spec, rows, generator).to(self.device, getattr(torch, spec.dtype))
            for spec in self.specs
        }

    def _values(self, spec: Spec, rows: int, generator: torch.Generator) -> Tensor:
        shape = (rows, *(self.lengths[0] if size is None else size for size in spec.shape))
        if spec.byte_scale and self.value_range is not Range.ANY:  # the model may take these bytes as ids
            return torch.randint(min(self.ids_below, 256), shape, generator=generator) / spec.byte_scale
        dtype = getattr(torch, spec.dtype)
        if not (dtype.is_floating_point or dtype.is_complex):
            below = self.ids_below if spec.name == INPUT else 2
            values = torch.randint(below, shape, generator=generator)
        elif spec.name == TARGET:
            values = torch.rand(shape, generator=generator)
        else:
            values = torch.randn(shape, generator=generator)
        return self.value_range.narrowed(values)

    def at(self, lengths: Sequence[int]) -> "Probe":
        """The probe whose tensors of varying length have these lengths, in their order."""
        remaining = iter(lengths)
        specs = []
        for spec in self.specs:
            length = next(remaining, self.lengths[0]) if None in spec.shape else None
            specs.append(replace(spec, shape=[length if size is None else size for size in spec.shape]))
        return replace(self, specs=specs)

    def variants(self) -> Iterator["Probe"]:
        """This probe, then others with narrower ranges of numbers and with other lengths."""
        lengths_to_try = len(self.lengths) if self.length else 1
        for first in range(lengths_to_try):
            for value_range in Range:
                yield replace(self, lengths=self.lengths[first:], value_range=value_range)

    def narrowest(self) -> "Probe":
        """The variant whose numbers the most models take."""
        return replace(self, value_range=Range.NARROWEST)

    def accepted_by(self, run: Callable[[Batch], Any], rows: int) -> "Probe":
        """The first variant on which `run` gives finite numbers, since NaN would pass every check.

        Failing that, it is the first on which `run` raises no error, or else this probe.
        """
        without_error = []
        for probe in self.variants():
            try:
                result = run(probe.batch(rows))
                if not isinstance(result, Tensor) or result.isfinite().all():
                    return probe
                without_error.append(probe)
            except Exception:  # this ran the user's own code; the checks report a fault that no variant mends
                continue
        return without_error[0] if without_error else self
