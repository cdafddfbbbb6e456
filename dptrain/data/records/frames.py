"""A pandas DataFrame as a grid. Its values pass through text, so they are read as those of a file are."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dptrain.data.encoding import FIRST_READING, Encoding, required
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.formats import arrow_types, parquet
from dptrain.formats.grid import CATEGORY, DATE, NUMBER, TEXT, Cells, Grid, find_name
from dptrain.formats.typed_columns import datetime_text, float_texts
from dptrain.tables.column_places import by_position
from dptrain.tables.descriptions import Layout
from dptrain.user_text import quoted

if TYPE_CHECKING:
    import pandas

_PLACE = Path("the DataFrame")  # in messages
_COULD_BE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def as_frame(rows: Any) -> "pandas.DataFrame | None":
    """The rows if they are a DataFrame, a DataFrame of them if they are a list of dicts, and else None."""
    import pandas

    if isinstance(rows, list) and rows and all(isinstance(row, Mapping) for row in rows):
        return pandas.DataFrame(rows, dtype=object)
    return rows if isinstance(rows, pandas.DataFrame) else None


def column_name(label: Any) -> str:
    """A column's label as a header would give it."""
    return " ".join(str(label).split())


def header_of(frame: "pandas.DataFrame") -> Grid:
    """A grid with the frame's column labels as names, and with empty cells. Messages name rows by index."""
    names = list(map(column_name, frame.columns))
    empty = Cells(pa.array([""], pa.large_string()), np.zeros(len(frame), np.int32))
    return Grid(_PLACE, names, [empty] * len(names), frame.index.to_numpy(), has_schema=True)


def as_grid(
    frame: "pandas.DataFrame",
    encoding: Encoding,
    labelled: bool,
    decimal_comma: bool,
    also: Sequence[int] = (),
) -> Grid:
    """The frame, laid out for the run. Columns that the run does not read are left empty, whatever they hold.

    `decimal_comma` says that the run could take 1.234 for 1234, so such a float is written as 1.2340.
    `also` are the positions of more of the frame's columns to read, such as those of groups.
    """
    if not len(frame):
        raise DptrainError(f"{_PLACE} has no rows")
    layout = required(encoding.layout)
    needed = list(layout["inputs"])
    if labelled:
        needed += layout["labels"]
    first_reading = encoding.reading == FIRST_READING
    if layout["header"]:
        frame = _with_fields(frame, needed)
    blank = header_of(frame)
    if layout["header"]:
        names = blank.names
        places = _by_name(names or [], needed)
        columns = list(blank.columns)
    else:
        names = None
        places = _by_number(frame, layout, needed)
        columns = blank.columns[:1] * layout["width"]
    if not places:
        raise DptrainError(f"{_PLACE} has none of the run's columns, such as {quoted(str(needed[0]))}")
    for at in set(also).difference(places.values()):
        places[names[at] if names else at] = at
    quantities = _quantities(encoding, layout)
    findings: list[Finding] = []
    for column, at in places.items():
        series = frame.iloc[:, at]
        if not first_reading:
            series = _in_plain_types(series, is_date=quantities.get(column) == DATE)
        if series.dtype.kind == "m":  # Durations are read as those of a Parquet file are.
            pieces = [parquet.Piece.of(pa.array(series))]
            cells, about_column = parquet.column_cells(_PLACE, str(series.name), pieces, first_reading)
            findings += about_column
        else:
            cells = _cells(series, column in quantities, decimal_comma)
        columns[at if layout["header"] else column] = cells
    return replace(blank, names=names, columns=columns, findings=tuple(findings))


def _quantities(encoding: Encoding, layout: Layout) -> dict[Any, str]:
    """The kind of each column that is not one of categories, by its name or position in `layout`."""
    quantities: dict[Any, str] = {}
    if encoding.table:
        described = zip(layout["inputs"], encoding.table.columns, strict=False)
        quantities = {column: each["kind"] for column, each in described if each["kind"] != CATEGORY}
    if encoding.target_scale:
        quantities |= dict.fromkeys(layout["labels"], NUMBER)
    return quantities


def _with_fields(frame: "pandas.DataFrame", needed: list[str]) -> "pandas.DataFrame":
    """The frame with a column for each needed name, such as bp.systolic, that is a key of its dicts."""
    labels = list(frame.columns)
    fields = {}
    for name in needed:
        outer, *keys = name.split(".")
        if not keys or name in labels or labels.count(outer) != 1:
            continue
        values = list(frame[outer])
        if any(isinstance(value, Mapping) for value in values):
            for key in keys:
                values = [value.get(key) if isinstance(value, Mapping) else None for value in values]
            fields[name] = np.fromiter(values, object, len(values))
    return frame.assign(**fields) if fields else frame


def _in_plain_types(series: "pandas.Series", is_date: bool) -> "pandas.Series":
    """The column with periods, bytes, lists and NumPy's durations as the readers of files would give them."""
    import pandas

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return arrow_types.bytes_text(value)
        if isinstance(value, list):
            return json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, np.timedelta64):
            return pandas.Timedelta(value)
        if isinstance(value, pandas.Period) and is_date:
            return value.start_time
        return value

    if isinstance(series.dtype, pandas.PeriodDtype) and is_date:
        return series.dt.start_time
    if series.dtype.kind not in "OS" or isinstance(series.dtype, pandas.StringDtype):
        return series
    return pandas.Series([plain(value) for value in series], series.index, object, series.name)


def _by_name(names: list[str], needed: list[str]) -> dict[Any, int]:
    """The position of each needed column that is there. The reader reports the others."""
    places = {}
    for name in needed:
        at = find_name(names, name)
        if at is None:
            continue
        if names.count(names[at]) > 1:
            raise DptrainError(f"{_PLACE} has several columns named {quoted(names[at])}: rename or drop one")
        places[name] = at
    return places


def _by_number(frame: "pandas.DataFrame", layout: Layout, needed: list[int]) -> dict[Any, int]:
    """For a run without a header: labels that are integers name the training file's columns.

    Other labels, and the 0, 1, 2 that pandas gives by default, leave the columns to be taken in their order.
    """
    labels = list(frame.columns)
    numbered = {int(label): at for at, label in enumerate(labels) if isinstance(label, Integral)}
    places = numbered
    if not numbered or labels == list(range(len(labels))):
        places = by_position(layout, len(labels)) or numbered
    absent = [column for column in needed if column not in places]
    if absent:
        raise DptrainError(
            f"{_PLACE} lacks column {absent[0]}. The training file had no header, so label the columns by "
            f"their positions in it, from 0 to {layout['width'] - 1}"
        )
    return {column: places[column] for column in needed}


def _cells(series: "pandas.Series", quantity: bool, decimal_comma: bool) -> Cells:
    """The column as text. Every kind of null is an empty cell."""
    import pandas

    # Row i holds values[codes[i]], or a null if its code is -1.
    if series.dtype == object:  # factorize would take True for 1, and fails on lists
        codes = np.where(series.isna(), -1, np.arange(len(series)))
        values = series.to_numpy()
    else:
        codes, index = pandas.factorize(series)
        values = np.asarray(index) if index.dtype.kind in "fiub" else np.asarray(index, object)
    if values.dtype.kind == "f" and values.dtype != np.float16 and not decimal_comma:
        texts = float_texts(values)
    else:
        texts = pa.array([value_text(value, quantity, decimal_comma) for value in values], pa.large_string())
    declared = None
    if values.dtype.kind in "fiu":
        declared = NUMBER
    elif pandas.api.types.infer_dtype(values[np.unique(codes[codes >= 0])]) == "string":
        declared = TEXT
    return Cells.of(pa.chunked_array([texts.take(pa.array(codes, mask=codes < 0))]), declared)


def value_text(value: Any, quantity: bool, decimal_comma: bool) -> bytes:
    """A value as a file would spell it, in UTF-8."""
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
    elif isinstance(value, bool | np.bool_):
        text = str(int(value) if quantity else value)
    elif isinstance(value, float | np.floating):
        # A missing value makes pandas hold whole numbers, such as codes, as floats.
        is_whole = float(value).is_integer() and abs(float(value)) < 2**63
        text = str(int(value) if is_whole else value)
        if quantity and decimal_comma and _COULD_BE_THOUSANDS.fullmatch(text):
            text += "0"
    elif isinstance(value, datetime.datetime):
        text = datetime_text(value)
    else:
        text = str(value)
    return text.encode(errors="replace")  # half an emoji has no UTF-8
