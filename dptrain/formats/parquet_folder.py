"""A folder of Parquet parts as one grid, as Spark, Dask, DuckDB and Arrow write it.

pyarrow.dataset cannot read it for us. It takes the columns from the first part and infers the type of a
folder's value from all the others, so one person's part could decide how everybody is read. It also passes
over hidden parts without a word, and follows links, which can give a row twice.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import ColumnEmptyInParts, NonPartsLeftOut, PartsDisagree
from dptrain.formats import parquet, unpacking
from dptrain.formats.column_settings import as_list
from dptrain.formats.grid import TEXT, Cells, Grid, check_width, name_key, seldom_read
from dptrain.formats.header import Expected
from dptrain.formats.size_limits import Allowance
from dptrain.formats.typed_columns import declared_by

# What writers and file managers leave beside the parts. These hold no rows.
_MARKERS = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_.*|.*\.crc|\.DS_Store|\._.*")
# Such a folder keeps old versions of its rows, and only its log says which parts are current.
_VERSIONED = ("_delta_log", ".hoodie", "metadata/*.metadata.json")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class _Part:
    """One file of the folder. It has a column for each folder above it that is named like year=2024."""

    file: Path
    rows: int
    columns: dict[str, parquet.Piece]
    stored: set[str]  # the names of the columns that the file itself holds


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The rows of all the parts, in the order of their names, with the columns matched by name."""
    files, findings = _part_files(path)
    allowance = Allowance(path, stored=sum(file.stat().st_size for file in files))
    parts = [_as_part(path, file, *parquet.load(file, allowance, expected.first_reading)) for file in files]
    names = list(dict.fromkeys(name for part in parts for name in part.columns))
    check_width(path, len(names))
    allowance.check(cells=allowance.rows * len(names))
    spellings = Counter(map(name_key, names))
    columns = []
    for name in names:
        cells, about_column = _joined_column(path, name, parts, expected.first_reading)
        columns.append(cells)
        findings += about_column
        if parquet.column_name(name):
            lacking = [part.file for part in parts if name not in part.columns]
            if lacking:
                findings.append(ColumnEmptyInParts(lacking[0], name, len(lacking)))
            findings += _objections(
                path, name, parts, spellings[name_key(name)], config, expected.first_reading
            )
    lines = seldom_read(np.arange(1, sum(part.rows for part in parts) + 1))
    names = list(map(parquet.column_name, names))
    return Grid(path, names, columns, lines, findings=tuple(findings), has_schema=True)


def _joined_column(
    folder: Path, name: str, parts: list[_Part], first_reading: bool
) -> tuple[Cells, list[Finding]]:
    pieces = [part.columns.get(name, parquet.Piece.of(pa.nulls(part.rows))) for part in parts]
    cells, findings = parquet.column_cells(folder, name, pieces, first_reading)
    if not any(name in part.stored for part in parts):
        cells = cells.declared_as(None)  # A folder's name has no type.
    elif all(pa.types.is_null(piece.type) for piece in pieces):
        cells = cells.declared_as(TEXT)  # So it would be if one part had a text in it.
    return cells, findings


def _objections(
    folder: Path, name: str, parts: list[_Part], spellings: int, config: DatasetConfig, first_reading: bool
) -> list[Finding]:
    """The parts must agree on a column, or else one person's part could decide its name or its type.

    A name that the settings give is public, so some parts may lack it. That does not hold if the parts have
    several `spellings` of it, since one part could then decide which of them the setting means.
    """

    def is_named_in(*settings: Any) -> bool:
        keys = {name_key(str(wanted)) for setting in settings for wanted in as_list(setting)}
        return spellings == 1 and name_key(name) in keys

    groups = list(config.groups) if isinstance(config.groups, Mapping) else config.groups
    if is_named_in(config.drop) and not is_named_in(groups):
        return []
    roles = [groups, config.label, config.time, config.user, config.text, config.prompt, config.messages]
    declarations = [config.categorical, list(config.bounds or {}), list(config.categories or {})]
    lacking_part = None
    if not is_named_in(*roles, *declarations):
        lacking_part = next((part.file for part in parts if name not in part.columns), None)
    types_differ = _types_differ(name, parts, config, first_reading)
    if lacking_part or types_differ:
        return [PartsDisagree(folder, name, lacking_part, types_differ)]
    return []


def _types_differ(name: str, parts: list[_Part], config: DatasetConfig, first_reading: bool) -> bool:
    """Whether some parts would have the column read in another way than others."""
    having = [part for part in parts if name in part.columns]
    storing = [part for part in having if name in part.stored]
    if 0 < len(storing) < len(having):  # The others take it from a folder's name, which has no type.
        return True
    # pandas gives the null type to a column that is empty in a part. If all parts do, it is read as text.
    typed = [part for part in having if not pa.types.is_null(part.columns[name].type)]
    readings = {_reading(part.columns[name].type, first_reading) for part in typed}
    if len(typed) < len(parts) and _may_be_one_unit(typed, config):
        readings.add(TEXT)
    return len(readings) > 1


def _reading(stored: pa.DataType, first_reading: bool) -> str | None:
    """Types with the same result here are read alike."""
    if pa.types.is_duration(stored):
        return str(stored) if first_reading else "duration"
    return declared_by(stored)


def _may_be_one_unit(parts: list[_Part], config: DatasetConfig) -> bool:
    """Whether these parts have fewer than two rows between them, or under dataset.user fewer than two ids."""
    if config.ids is None:
        return sum(part.rows for part in parts) < 2
    ids = set()
    for part in parts:
        for name, column in part.columns.items():
            if name_key(name) == name_key(str(config.ids)):
                for chunk in column:
                    ids.update(chunk.drop_null().unique()[:2].to_pylist())
    return len(ids) < 2


def _as_part(folder: Path, file: Path, rows: int, pieces: list[tuple[str, parquet.Piece]]) -> _Part:
    names = [name for name, _ in pieces]
    for name, count in Counter(names).items():
        if count > 1:
            raise DptrainError(f"{file} has {count} columns named {name!r}: rename or delete one")
    columns = dict(pieces)
    for folder_name in file.relative_to(folder).parent.parts:
        name, equals, value = map(unquote, folder_name.partition("="))
        if equals and name not in columns:
            text = "" if value == _NO_VALUE else value
            columns[name] = parquet.Piece.of(pa.repeat(text, rows))
    return _Part(file, rows, columns, stored=set(names))


def _part_files(folder: Path) -> tuple[list[Path], list[Finding]]:
    if any(any(folder.glob(pattern)) for pattern in _VERSIONED):
        raise DptrainError(
            f"{folder} is a Delta, Hudi or Iceberg table, whose parts can hold old copies of rows: "
            "export its current rows as Parquet"
        )
    files = []
    others = []
    try:
        for entry in _entries(folder):
            if _is_part(entry):
                files.append(entry)
            else:
                others.append(entry)
    except OSError as error:
        raise DptrainError(f"cannot read {error.filename or folder}: {error.strerror}") from error
    if not files:
        raise DptrainError(
            f"{folder} is a folder without Parquet parts, and any other table is one file; "
            "for images use dataset=image_folder"
        )
    if others:
        return files, [NonPartsLeftOut(others[0], len(others))]
    return files, []


def _entries(folder: Path) -> Iterator[Path]:
    """The files under the folder. A hidden or linked folder is given itself, and is not entered."""
    for entry in sorted(folder.iterdir(), key=_natural_order):
        if entry.is_dir() and not _is_hidden(entry) and not entry.is_symlink():
            yield from _entries(entry)
        elif not _MARKERS.fullmatch(entry.name):
            yield entry


def _natural_order(entry: Path) -> tuple[list[str | int], Path]:
    """A key that puts part-2 before part-10."""
    pieces = re.split(r"(\d+)", entry.name)
    return [int(piece) if piece.isdecimal() else piece for piece in pieces], entry


def _is_hidden(entry: Path) -> bool:
    return entry.name.startswith(("_", ".")) and "=" not in entry.name


def _is_part(entry: Path) -> bool:
    """A file named as Parquet is a part even if it is damaged, so that it is refused and not skipped."""
    if _is_hidden(entry) or entry.is_dir():
        return False
    if {".parquet", ".pq"}.intersection(entry.suffixes):
        return True
    with entry.open("rb") as stream:
        return parquet.recognises(unpacking.peek(stream))
