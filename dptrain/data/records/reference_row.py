"""Made-up values of a table's columns, which explanations compare with.

Without a `sample`, all of them follow from the saved descriptions (see features.py), so they show nothing
that those do not.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.formats.grid import CATEGORY, DATE
from dptrain.tables import features
from dptrain.tables.descriptions import Description
from dptrain.tables.values import Reading, name_digests

# For a column whose scale is unknown: the values to try, the first of which is the reference.
_NUMBERS = [0.0, 1.0, 10.0, 100.0, 1000.0, 10_000.0]
_DATES = [43831.0, 36526.0, 47484.0]  # the first days of 2020, 2000 and 2030


@dataclass(frozen=True)
class ReferenceColumn:
    """One column. Its methods give its own model inputs, as [values, len(positions)]."""

    description: Description
    positions: Tensor  # of its inputs among all the model's
    sample: Tensor | None = None  # its inputs in some real rows, which then say what is usual. Not private.

    @property
    def is_category(self) -> bool:
        """False for numbers and dates."""
        return self.description["kind"] == CATEGORY

    @property
    def names(self) -> list[str]:
        """The categories that were declared or privately selected."""
        return self.description.get("categories") or self.description.get("names") or []

    @property
    def trial_values(self) -> list[float]:
        """Values of many sizes, for a number or a date whose scale is not known."""
        return _DATES if self.description["kind"] == DATE else _NUMBERS

    @property
    def centre(self) -> float:
        """The reference value of a number or a date."""
        if self._quantiles:
            return self._quantiles[1]
        return self.description.get("centre", self.trial_values[0])

    @cached_property
    def _quantiles(self) -> list[float]:
        """The low end, the median and the high end of the sample, as the model clips them; or none."""
        if self.sample is None or "scale" not in self.description:
            return []
        present = self.sample[(self.sample != self.missing()).any(1), 0].double().numpy()
        if not len(present):
            return []
        scaled = np.quantile(present, [0.01, 0.5, 0.99], method="nearest")
        values = self.description["centre"] + self.description["scale"] * scaled
        # This undoes float32's rounding, which could move a common value such as 0 into another bin.
        return values.round(5 - int(np.ceil(np.log10(self.description["scale"])))).tolist()

    def usual_range(self) -> tuple[float, float] | None:
        """The declared bounds, or two noised deviations to each side of the centre; None without a scale."""
        if "scale" not in self.description:
            return None
        if self._quantiles and self._quantiles[0] < self._quantiles[2]:
            return self._quantiles[0], self._quantiles[2]
        scale, edges = self.description["scale"], self.description["edges"]
        low, high = self.centre - 2 * scale, self.centre + 2 * scale
        # A skewed column, such as a cost, would otherwise get negative values that it cannot have.
        never_negative = edges[0] > -1e-299 if edges else self.centre > scale / 2
        declared = self.description["limit"] == 2
        return max(low, 0.0) if never_negative and not declared else low, high

    def inputs(self, values: np.ndarray) -> Tensor:
        """Those of parsed values: numbers, or the digests of categories."""
        rows = np.arange(len(values))
        return features.encode([self.description], [values], rows).take(torch.from_numpy(rows))

    def missing(self) -> Tensor:
        """Those of a missing value."""
        return self.inputs(np.zeros(1, np.uint64) if self.is_category else np.full(1, np.nan))

    def common(self) -> Tensor:
        """Those of each category with an input of its own: `names`, or a first-release run's buckets."""
        if "buckets" in self.description:
            return self.inputs(np.array(self.description["buckets"], np.uint64) + np.uint64(2**16))
        return self.inputs(name_digests(self.names, Reading.of(self.description)))

    def shared(self) -> Tensor:
        """Those that all the other categories share."""
        buckets = self.description.get("buckets", [])
        unused = min(set(range(1, len(buckets) + 2)) - set(buckets))
        count = 1 if "categories" in self.description else features.SHARED_SLOTS
        return self.inputs((np.arange(count, dtype=np.uint64) << np.uint64(32)) + np.uint64(unused))

    def reference(self) -> Tensor:
        """[len(positions)]: the centre; or an even mix of the common categories, or else of the rest."""
        if not self.is_category:
            return self.inputs(np.array([self.centre]))[0]
        common = self.common() if self.sample is None else self.sample
        return (common if len(common) else self.shared()).mean(0)


@dataclass(frozen=True)
class ReferenceRow:
    """A row with each column at its reference value."""

    columns: list[ReferenceColumn]

    @classmethod
    def of(cls, encoding: Encoding) -> "ReferenceRow | None":
        """That of a table's encoding, and None for any other kind of data."""
        described = encoding.table.columns if encoding.table else None
        if not described:
            return None
        # The scaled quantities come first, and then each column's one-hot slots.
        columns, scaled, start = [], 0, sum(each["kind"] != CATEGORY for each in described)
        for each in described:
            own = [] if each["kind"] == CATEGORY else [scaled]
            slots = features.input_width([each]) - len(own)
            columns.append(ReferenceColumn(each, torch.tensor([*own, *range(start, start + slots)])))
            scaled, start = scaled + len(own), start + slots
        return cls(columns)

    def like(self, sample: Tensor) -> "ReferenceRow":
        """The row at the medians and the mix of categories of real rows [rows, model inputs]."""
        return ReferenceRow([replace(each, sample=sample[:, each.positions]) for each in self.columns])

    @cached_property
    def owners(self) -> Tensor:
        """int64 [model inputs]: the column that each input belongs to."""
        return self._laid_out([torch.full_like(each.positions, at) for at, each in enumerate(self.columns)])

    @cached_property
    def inputs(self) -> Tensor:
        """float32 [model inputs]: the row, as the model takes it."""
        return self._laid_out([column.reference() for column in self.columns])

    def _laid_out(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts)[torch.cat([column.positions for column in self.columns]).argsort()]
