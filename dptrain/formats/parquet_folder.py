"""A folder of Parquet parts as one grid, as Spark, Dask, DuckDB and Arrow write it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from dptrain.config.schema import DatasetConfig
from dptrain.data.caveats import Objection
from dptrain.errors import DptrainError
from dptrain.findings import Fault
from dptrain.formats import parquet, unpacking
from dptrain.formats.column_settings import as_list
from dptrain.formats.grid import TEXT, Grid, check_width, name_key
from dptrain.formats.header import Expected
from dptrain.formats.typed_columns import declared_by

# What writers and file managers leave beside the parts. These hold no rows.
_MARKERS = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_.*|.*\.crc|\.DS_Store|\._.*")
# Such a folder keeps old versions of its rows, and only its log says which parts are current.
_VERSIONED = ("_delta_log", ".hoodie", "metadata/*.metadata.json")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

Part = dict[str, pa.ChunkedArray]  # one file's columns by name


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The rows of all the parts, in the order of their names, with the columns matched by name."""
    findings: list[str] = []
    files = _parts(path, findings)
    tables = [parquet.load(file) for file in files]
    parts = [_columns(path, file, table) for file, table in zip(files, tables, strict=True)]
    names = list(dict.fromkeys(name for part in parts for name in part))
    check_width(path, len(names))
    columns = []
    for name in names:
        pieces = [
            part.get(name, pa.chunked_array([pa.nulls(len(table))]))
            for part, table in zip(parts, tables, strict=True)
        ]
        cells = parquet.column_cells(path, name, pieces, findings)
        if all(pa.types.is_null(piece.type) for piece in pieces):
            cells = replace(cells, declared=TEXT)  # as it would be if one part had a text in it
        stored = any(name in table.column_names for table in tables)  # a folder's name has no type
        columns.append(cells if stored else replace(cells, declared=None))
        lacking = [file for file, part in zip(files, parts, strict=True) if name not in part]
        if lacking and parquet.column_name(name):
            findings.append(
                f"{lacking[0]} has no column {name!r}, so it is empty there ({len(lacking)} part(s))"
            )
        if parquet.column_name(name):
            by_file = dict(zip(files, parts, strict=True))
            from_a_folder = any(
                name in part and name not in table.column_names
                for part, table in zip(parts, tables, strict=True)
            )
            findings.extend(_objections(path, name, by_file, stored and from_a_folder, config))
    lines = np.arange(1, sum(map(len, tables)) + 1)
    return Grid(
        path, list(map(parquet.column_name, names)), columns, lines, findings=findings, has_schema=True
    )


def _objections(
    folder: Path, name: str, parts: dict[Path, Part], partly_stored: bool, config: DatasetConfig
) -> list[Objection]:
    """The parts must agree on a column, or else one person's part could decide its name or its type.

    A name that the settings give is public. A type says how every cell is read, so it must not vary.
    A column is `partly_stored` if some parts hold it, and others take it from a folder's name.
    """
    lacking = [file for file, part in parts.items() if name not in part]
    # pandas gives the null type to a column that is empty in a part. If all do, it is read as text.
    typed = [part for part in parts.values() if name in part and not pa.types.is_null(part[name].type)]
    types = {_reading(part[name].type) for part in typed}
    if len(typed) < len(parts) and _may_be_one_unit(typed, config):
        types.add(TEXT)
    # With two spellings of a name, one part could decide which of them a setting means.
    twins = {other for part in parts.values() for other in part if name_key(other) == name_key(name)}
    named = [config.categorical, config.label, config.time, config.user, config.text, config.prompt]
    named += [list(config.bounds or {}), list(config.categories or {}), config.messages]

    def is_in(settings: list[Any]) -> bool:
        keys = {name_key(str(each)) for setting in settings for each in as_list(setting)}
        return len(twins) == 1 and name_key(name) in keys

    if is_in([config.drop]):
        return []
    types_differ = len(types) > 1 or partly_stored
    if lacking and not is_in(named):
        cause = f"{lacking[0]} lacks"
    elif types_differ:
        cause = f"the parts of {folder} give different types to"
    else:
        return []
    advice = "dataset.drop" if types_differ else "dataset.drop, dataset.categorical or dataset.bounds"
    message = (
        f"{cause} the column {name!r}, so a few people could decide what is saved of it.\n"
        f"Write the parts with one schema, or name it in {advice}."
    )
    return [Objection(Fault.LEAK, message)]


def _reading(stored: pa.DataType) -> str | None:
    """Types with the same result here are read alike."""
    return str(stored) if pa.types.is_duration(stored) else declared_by(stored)


def _may_be_one_unit(parts: list[Part], config: DatasetConfig) -> bool:
    """Whether these parts have fewer than two rows between them, or under dataset.user fewer than two ids."""
    if config.ids is None:
        return sum(len(next(iter(part.values()))) for part in parts) < 2
    columns = [part[name] for part in parts for name in part if name_key(name) == name_key(str(config.ids))]
    return len({each for column in columns for each in column.drop_null().unique()[:2].to_pylist()}) < 2


def _parts(folder: Path, findings: list[str]) -> list[Path]:
    if any(any(folder.glob(pattern)) for pattern in _VERSIONED):
        raise DptrainError(
            f"{folder} is a Delta, Hudi or Iceberg table, whose parts can hold old copies of rows: "
            "export its current rows as Parquet"
        )
    parts: list[Path] = []
    others: list[Path] = []
    for entry in _entries(folder):
        (parts if _is_part(entry) else others).append(entry)
    if not parts:
        raise DptrainError(
            f"{folder} is a folder without Parquet parts, and any other table is one file; "
            "for images use dataset=image_folder"
        )
    if others:
        findings.append(
            f"left out {others[0]}, which is hidden or not a Parquet part ({len(others):,} in all)"
        )
    return parts


def _entries(folder: Path) -> Iterator[Path]:
    """The files under the folder, with part-2 before part-10. Hidden and linked folders are not entered."""

    def order(entry: Path) -> list[str | int]:
        return [int(text) if at % 2 else text for at, text in enumerate(re.split(r"(\d+)", entry.name))]

    try:
        entries = sorted(sorted(folder.iterdir()), key=order)
    except OSError as error:
        raise DptrainError(f"cannot read {folder}: {error.strerror}") from error
    for entry in entries:
        if entry.is_dir() and not _hidden(entry) and not entry.is_symlink():
            yield from _entries(entry)
        elif not _MARKERS.fullmatch(entry.name):
            yield entry


def _hidden(entry: Path) -> bool:
    return entry.name.startswith(("_", ".")) and "=" not in entry.name


def _is_part(entry: Path) -> bool:
    """A file named as Parquet is a part even if it is damaged, so that it is refused and not skipped."""
    if _hidden(entry) or entry.is_dir():
        return False
    if {".parquet", ".pq"}.intersection(entry.suffixes):
        return True
    try:
        with entry.open("rb") as stream:
            return parquet.recognises(unpacking.peek(stream))
    except OSError as error:
        raise DptrainError(f"cannot read {entry}: {error.strerror}") from error


def _columns(folder: Path, file: Path, table: pa.Table) -> Part:
    """A part's columns by name, and one more for each folder above it that is named like year=2024."""
    for name, count in Counter(table.column_names).items():
        if count > 1:
            raise DptrainError(f"{file} has {count} columns named {name!r}: rename or delete one")
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for step in file.relative_to(folder).parent.parts:
        name, equals, value = map(unquote, step.partition("="))
        if equals and name not in columns:
            columns[name] = pa.chunked_array([pa.repeat("" if value == _NO_VALUE else value, len(table))])
    return columns
