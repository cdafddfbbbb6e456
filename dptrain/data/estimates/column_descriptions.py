"""The Description of each input column of a table: as it is declared, or else estimated with noise."""

from dataclasses import dataclass, field

import numpy as np

from dptrain.data.estimates import categories, scales, synonyms
from dptrain.data.estimates.target_scales import TargetScales, centre_and_scale
from dptrain.formats.grid import CATEGORY, Cells
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally
from dptrain.tables.category_names import Reading, category_name, name_digests
from dptrain.tables.descriptions import Description

# The statistics budget is divided in portions, and an undeclared number or date column gets one.
CATEGORY_PORTION = 0.25  # a category that is missed still has a shared input
TARGET_PORTION = 4.0  # a target with a wrong scale spoils the run
LIMIT = 3.0  # a scaled value is clipped at this many estimated standard deviations


@dataclass(frozen=True)
class InputColumn:
    """An input column's name and type, with the bounds or the categories that the user declared for it."""

    name: str
    kind: str
    bounds: tuple[float, float] | None = None
    categories: list[str] | None = None
    reading: Reading | None = None  # of categories
    text: bool | None = False  # whether it holds free text; None leaves that to a vote

    @property
    def description(self) -> Description:
        """The part of its saved description that needs no estimate."""
        description = Description(name=self.name, kind=self.kind)
        if self.reading is not None:
            description["exact"] = self.reading.exact
            description["present"] = list(self.reading.present)
            description["typography"] = self.reading.typography
            description["murmur"] = self.reading.murmur
        if self.categories:
            description["categories"], description["synonyms"] = synonyms.merged(self.categories)
        return description

    @property
    def portion(self) -> float:
        """The column's portion of the statistics budget: 0 if it is declared in full."""
        if self.bounds or self.categories or self.text:
            return 0.0
        return CATEGORY_PORTION if self.kind == CATEGORY else 1.0

    def describe(
        self, values: np.ndarray, weights: np.ndarray, statistics: Statistics | None, share: float, bins: int
    ) -> Description:
        """The description to save for this column.

        Args:
            values: [training rows]. They are private: they go to a noised estimator and nowhere else.
            weights: [training rows]. Those of each unit's rows sum to 1.
            statistics: adds the noise. Without it, nothing is estimated.
            share: of the budget of `statistics`, which this column may spend.
            bins: how many a column of numbers or dates is to have.
        """
        described = self.description
        if self.categories:
            return described
        if self.text:
            return described | {"names": []}
        if self.bounds:
            low, high = self.bounds
            centre, scale = centre_and_scale(self.bounds)
            edges = np.linspace(low, high, bins + 1)[1:-1].tolist()
            return described | {"centre": centre, "scale": scale, "limit": 2, "edges": edges}
        spread = scales.estimate(values, weights, statistics, share) if statistics else None
        if spread is None:
            return described | {"edges": []}
        centre, scale = spread.centre_and_scale()
        edges = spread.edges(bins) if bins > 1 else []
        return described | {
            "centre": centre,
            "scale": scale,
            "limit": LIMIT,
            "edges": edges,
            "clear": spread.clear,
            "ends": spread.ends(),
            "whole": spread.may_be_whole(),
        }


@dataclass(frozen=True)
class NamedColumn(InputColumn):
    """A column of undeclared categories, which are selected by their names."""

    cells: Cells | None = field(default=None, repr=False, compare=False)  # of the whole file
    users: np.ndarray | None = field(default=None, repr=False)  # whose each training row is

    def describe(
        self, values: np.ndarray, weights: np.ndarray, statistics: Statistics | None, share: float, bins: int
    ) -> Description:
        """The description, with the names that pass the selection."""
        if self.text:
            return super().describe(values, weights, statistics, share, bins)
        kept = []
        if statistics:
            owners = np.arange(len(values), dtype=np.int32) if self.users is None else self.users
            tally = Tally(statistics, weights, owners).part(share)
            kept = categories.common_names(values, self._names(), tally, by_person=self.users is not None)
        names, aliases = synonyms.merged(kept)
        return self.description | {"names": names, "synonyms": aliases, "clear": bool(kept)}

    def _names(self) -> dict[int, str]:
        """The names of all its values, by digest."""
        assert self.cells is not None and self.reading is not None
        names = [category_name(text, self.reading) for text in self.cells.values.to_pylist()]
        return dict(zip(name_digests(names, self.reading).tolist(), names, strict=True))


def bin_count(size: int) -> int:
    """The default number of bins for a numeric column, in a table of `size` units.

    Each bin adds weights that get noise, which a small table cannot afford, so it gets none.
    """
    return min(12, size // 750) if size >= 3000 else 0


def total_portions(columns: list[InputColumn], targets: TargetScales) -> float:
    """The portions that a table divides the statistics budget into; 0 if all of it is declared."""
    return sum(column.portion for column in columns) + TARGET_PORTION * targets.unknown
