"""Which century a two-digit year is in."""

import datetime
import re

import numpy as np
import pyarrow.compute as pc

from dptrain.config.schema import DatasetConfig
from dptrain.formats.cells import Cells, flags
from dptrain.formats.column_settings import as_list
from dptrain.formats.grid import name_key
from dptrain.tables.dates import DAY_ZERO
from dptrain.user_text import fold

# How a header says "birth" in English and in some other languages. A birth that is expected lies ahead.
_BIRTH = re.compile(
    r"birth|brth|geburt|geboort|naiss|nacim|nascim|nascit|f[oöø]dsel|f[oöø]delse|urodz"
    r"|\b(d ?o ?b|born|bday|bdate|bdt|ddn|geb|gebdat|gebdatum|nac|nasc)\b"
)
_EXPECTED = re.compile(r"expect|estimat|planned|\bdue\b")


def is_past(name: str, dataset: DatasetConfig) -> bool:
    """Whether the dates in the column of that name cannot be in the future: births, or dataset.past."""
    declared = {name_key(str(column)) for column in as_list(dataset.past)}
    if name_key(name.removeprefix("column ")) in declared or name_key(name) in declared:
        return True
    with_camel_case_parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = re.sub(r"[\W\d_]+", " ", fold(with_camel_case_parted))
    return _BIRTH.search(words) is not None and _EXPECTED.search(words) is None


def has_short_year(cells: Cells) -> np.ndarray:
    """For each distinct value that is a date, whether it leaves out the century."""
    return cells.each(_lack_four_digits)


def _lack_four_digits(cells: Cells) -> np.ndarray:
    without_clock = pc.replace_substring_regex(cells.plain, r":\d\d([.,]\d+)?( ?[ap]m)?( ?[-+]\d{4})?", "")
    return ~flags(pc.match_substring_regex(without_clock, r"\d{4}"))


def tomorrow() -> float:
    """The serial number from which a date is in the future in every time zone."""
    return float((np.datetime64(datetime.date.today()) - DAY_ZERO).astype(float)) + 2


def a_century_earlier(days: np.ndarray) -> np.ndarray:
    """The serial numbers of the same dates and times, a hundred years before. NaN stays NaN."""
    dates = DAY_ZERO + np.nan_to_num(days).astype("timedelta64[D]")
    months = dates.astype("datetime64[M]")
    earlier_months = months - np.timedelta64(1200, "M")
    return days - (months.astype("datetime64[D]") - earlier_months.astype("datetime64[D]")).astype(float)
