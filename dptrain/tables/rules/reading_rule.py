"""What a reading rule is told, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from dptrain.config.schema import DatasetConfig
from dptrain.formats.cells import Cells, flags
from dptrain.tables.descriptions import Description


class Certainty(Enum):
    """How sure a rule is of the cells that it recognises."""

    SURE = auto()  # they are read without a word
    LIKELY = auto()  # they are read, and the user is told how
    DOUBTFUL = auto()  # they get no score, and a material part of them stops a run


class CellType(IntEnum):
    """What a cell says of its column's type, whatever the other cells are."""

    NUMBER = 0
    DATE = 1
    WORD = 2
    CODE = 3  # a number with a leading zero, in a file that could only have kept that as text
    MISSING = 4
    LIMIT = 5  # such as <65, which is a lab value among numbers and a category among other ranges
    RANGE = 6  # such as 13-15, which shows that the numbers beside it are bands too


class Column(NamedTuple):
    """A block of a column's distinct values, as the rules before this one have left it."""

    name: str
    cells: Cells
    values: np.ndarray  # float64 [2 spellings, distinct values], with NaN where there is none yet
    unread: np.ndarray  # the places among `cells.values` that are not missing and that no rule has recognised
    dataset: DatasetConfig
    described: Description | None  # its range, if that was declared or if a finished run saved it

    def unread_matching(self, pattern: str) -> tuple[np.ndarray, Cells]:
        """The places of the unread values whose lower-case text matches, and those texts as a column."""
        texts = self.cells.plain_texts(self.unread)
        matches = flags(pc.match_substring_regex(texts, pattern))
        places = self.unread[matches]
        return places, Cells(texts.filter(matches))


class Recognised(NamedTuple):
    """Some of a column's distinct values, and what they mean."""

    places: np.ndarray  # among `cells.values`
    values: np.ndarray | float = np.nan  # [2 spellings, places] or [places]; NaN makes them missing
    units: np.ndarray | str = ""  # of measurement, [places] or one for all


@dataclass(frozen=True)
class Rule:
    """One way in which cells stand for numbers or dates. The docstring of this package has an example.

    Attributes:
        name: What such cells are, as `dptrain check` lists them.
        kind: The columns that it applies to: NUMBER or DATE.
        recognise: Finds the cells. It must judge each value alone, whatever else the column holds.
        certainty: How sure it is of them.
        meaning: Ends a sentence that begins with such a cell, unless the rule is sure.
        votes_as: What such a cell says of its column's type. None leaves that as the rules before had it.
        rereads: Whether it looks at cells that are read already. If not, it is skipped once all of them are.
    """

    name: str
    kind: str
    recognise: Callable[[Column], Recognised]
    certainty: Certainty
    meaning: str = ""
    votes_as: CellType | None = None
    rereads: bool = False
