"""Rows that come from no data, for every check and choice made before training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT, TARGET, Batch
from dptrain.data.structure import Spec, dtype_of

# Tried in turn for tensors whose length varies. A real row's length is private, so none is used.
_LENGTHS = (12, 33, 5, 128, 2, 512)
# For a model or a loss that takes a number as an id, a count or a share, each of these is tried in turn.
_RANGES: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda values: values,
    lambda values: values.abs() % 2,
    lambda values: values.abs() % 1 if values.is_floating_point() else torch.ones_like(values),
)


@dataclass(frozen=True)
class Probe:
    """Makes batches of random numbers in the structure of the real rows."""

    specs: list[Spec]
    ids_below: int  # for an only input that is made of whole numbers; any others are 0 or 1
    device: torch.device
    lengths: Sequence[int] = _LENGTHS  # the first is the one in use
    narrowing: int = 0  # which of _RANGES

    @staticmethod
    def of(
        encoding: Encoding,
        table_sizes: list[int],
        device: torch.device,
        targets: Tensor | None = None,
        lengths: Sequence[int] | None = None,
    ) -> "Probe":
        """`targets` are those that the objective made from labels: only their shape and type are read."""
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
        generator, batch = torch.Generator().manual_seed(rows), {}
        for spec in self.specs:
            shape = (rows, *(self.lengths[0] if size is None else size for size in spec.shape))
            dtype = getattr(torch, spec.dtype)
            if spec.byte_scale and self.narrowing:  # the model may take them as ids
                values = torch.randint(min(self.ids_below, 256), shape, generator=generator) / spec.byte_scale
                batch[spec.name] = values.to(self.device, dtype)
                continue
            if dtype.is_floating_point or dtype.is_complex:
                values = (torch.rand if spec.name == TARGET else torch.randn)(shape, generator=generator)
            else:
                values = torch.randint(
                    self.ids_below if spec.name == INPUT else 2, shape, generator=generator
                )
            batch[spec.name] = _RANGES[self.narrowing](values).to(self.device, dtype)
        return batch

    def variants(self) -> Iterator["Probe"]:
        """This probe, then others with narrower ranges of numbers and with other lengths."""
        for first in range(len(self.lengths) if self.length else 1):
            for narrowing in range(len(_RANGES)):
                yield replace(self, lengths=self.lengths[first:], narrowing=narrowing)

    def narrowest(self) -> "Probe":
        """The variant whose numbers the most models take: floats in [0, 1), and whole numbers of 1."""
        return replace(self, narrowing=len(_RANGES) - 1)

    def accepted_by(self, run: Callable[[Batch], Any], rows: int) -> "Probe":
        """The first variant on which `run` gives finite numbers, since NaN would pass every check.

        Failing that, it is the first on which `run` raises no error, or else this probe.
        """
        running = []
        for probe in self.variants():
            try:
                result = run(probe.batch(rows))
                if not isinstance(result, Tensor) or result.isfinite().all():
                    return probe
                running.append(probe)
            except Exception:  # the user's own code; the checks report what no variant mends
                continue
        return next(iter(running), self)
