"""The rules that find no value in a cell, though it is not empty."""

from collections.abc import Sequence

import numpy as np

from dptrain.formats.grid import DATE, NUMBER
from dptrain.tables import missing_values
from dptrain.tables.rules.reading_rule import CellType, Certainty, Column, Recognised, Rule

# "Not detected" and "ND" are not among these, since they can be a result.
NO_VALUE = (
    r"^(not (done|measured|recorded|available|applicable|known|tested|assessed|asked|stated|reported"
    r"|collected|documented|performed|given|specified)|refused|declined|don.?t know|do not know|dk|unk"
    r"|no (data|answer|response|result|sample)|pending|n/?k|n/r|unavailable|unrecorded|0000-00-00( 00:00:00)?"
    r"|unbekannt|k\. ?a|keine angabe|inconnue?|desconocid[oa]|onbekend)\.?$"
)


def _usual_codes(column: Column) -> Recognised:
    if column.described is None:
        return _equal_to(column, missing_values.USUAL_CODES)
    return _equal_to(column, missing_values.usual_codes(column.described))


def _doubtful_codes(column: Column) -> Recognised:
    return _equal_to(column, missing_values.doubtful_codes(column.described) if column.described else [])


def _equal_to(column: Column, codes: Sequence[float]) -> Recognised:
    return Recognised(np.flatnonzero(missing_values.are_codes(column.values, codes)))


def _words(column: Column) -> Recognised:
    places, _ = column.unread_matching(NO_VALUE)
    return Recognised(places)


_MISSING = "counts as missing"
USUAL_CODES = Rule("codes for missing", NUMBER, _usual_codes, Certainty.LIKELY, _MISSING, rereads=True)
DOUBTFUL_CODES = Rule(
    "doubtful codes",
    NUMBER,
    _doubtful_codes,
    Certainty.DOUBTFUL,
    "is far outside the column's range, and may be a code for a missing value",
    rereads=True,
)
WORDS_AMONG_NUMBERS = Rule("words for missing", NUMBER, _words, Certainty.LIKELY, _MISSING, CellType.MISSING)
WORDS_AMONG_DATES = Rule("words for missing", DATE, _words, Certainty.LIKELY, _MISSING, CellType.MISSING)
