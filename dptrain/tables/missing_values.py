"""What marks a missing value in a column: the usual words, the user's own, and codes such as -999."""

import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dptrain.config.typed_settings import EVERY_COLUMN
from dptrain.formats.column_settings import as_list
from dptrain.formats.grid import name_key
from dptrain.tables.descriptions import Description

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
MISSING = {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", *_SPREADSHEET_ERRORS}
# These mean "missing" only among numbers and dates. Elsewhere they can be categories or classes, such as the
# sign of a blood group.
DASHES = {"-", "--", "\u2013", "\u2014"}
LETTERED_DOTS = {"._", *(f".{letter}" for letter in string.ascii_lowercase)}  # of SAS and Stata
DOTS = {".", *LETTERED_DOTS}
MISSING_QUANTITY = {*DASHES, *DOTS, "none", "missing", "unknown"}

# Registries and instruments write these for a missing number, and hardly anything measures exactly one.
USUAL_CODES = (-999.0, -999.9, -999.99, -9999.0, -9999.9, -99999.0, -999999.0)
_OTHER_CODES = (-99.0, 999.0, 999.9, 9999.0, 99999.0, 999999.0)


def declared_words(setting: Any, column: str) -> set[str]:
    """The lower-case spellings of what dataset.missing lists for the column of that name.

    The setting is a list for every column, or a list by column, in which * stands for all of them.
    """
    listed = as_list(setting)
    if isinstance(setting, Mapping):
        keys = (EVERY_COLUMN, name_key(column), name_key(column.removeprefix("column ")))
        listed = [word for name in setting if name_key(str(name)) in keys for word in as_list(setting[name])]
    words = {str(word).strip().lower() for word in listed}
    return {word + ending for word in words for ending in ("", ".0", ",0")}


def declared_codes(setting: Any, column: str) -> list[float]:
    """The numbers among `declared_words`, which mark a missing value however a cell spells them."""
    words = declared_words(setting, column)
    return sorted({float(word) for word in words if re.fullmatch(r"-?\d+(\.\d+)?", word)})


def are_codes(numbers: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    """bool [values], for numbers [2 spellings, values]. A decimal comma counts only where no point can."""
    point, comma = numbers
    if not len(codes):
        return np.zeros(len(point), bool)
    are_near: np.ndarray = np.asarray(((numbers >= min(codes)) & (numbers <= max(codes))).any(axis=0))
    near = np.flatnonzero(are_near)
    if len(near):
        are_near[near] = np.isin(np.where(np.isnan(point[near]), comma[near], point[near]), codes)
    return are_near


def usual_codes(column: Description) -> list[float]:
    """The USUAL_CODES that mark a missing value in a column of numbers: those outside its range."""
    if "scale" not in column:
        return list(USUAL_CODES)
    reach = column["limit"] * column["scale"]
    return [code for code in USUAL_CODES if abs(code - column["centre"]) > reach]


def doubtful_codes(column: Description) -> list[float]:
    """The codes that are no believable value in a column of numbers, such as 999 for an age.

    Only a column whose values keep close to their centre has any. Another may have a long tail.
    """
    if "scale" not in column or not column.get("clear", True):
        return []
    centre = column["centre"]
    scale = column["scale"]
    if not abs(centre) / 50 < scale < abs(centre) / 2:
        return []
    return [code for code in _OTHER_CODES if abs(code - centre) > 2 * column["limit"] * scale]
