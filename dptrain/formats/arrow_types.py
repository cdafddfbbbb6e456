"""Columns of Arrow's special types, rewritten in ordinary ones whose text says what they mean."""

import json
import uuid
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MILLISECONDS_A_DAY = 86_400_000
_DAYS_A_MONTH = 365.25 / 12
_LONGEST_ID = 64  # bytes, as in the longest usual hash
_UUID_BYTES = 16


def plain_table(table: pa.Table, spans: Collection[str] = ()) -> pa.Table:
    """The table in ordinary types. A structure gives a column for each field, such as bp.systolic.

    `spans` names the columns of Parquet's type INTERVAL, which Arrow takes for bytes.
    """
    pairs = [
        pair
        for field, column in zip(table.schema, table.columns, strict=True)
        for pair in _plain_columns(field, column, spans)
    ]
    return pa.table([column for _, column in pairs], names=[name for name, _ in pairs])


def _plain_columns(
    field: pa.Field, column: pa.ChunkedArray, spans: Collection[str]
) -> Iterator[tuple[str, pa.ChunkedArray]]:
    extension, details = _extension(field)
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    if extension == "pandas.period":
        yield field.name, _period_starts(column, json.loads(details)["freq"])
    elif extension == "pandas.interval":
        yield field.name, _ranges(column, json.loads(details)["closed"])
    elif extension == "arrow.uuid":
        texts = [None if cell is None else str(uuid.UUID(bytes=cell)) for cell in column.to_pylist()]
        yield field.name, pa.chunked_array([texts], pa.large_string())
    elif extension == "arrow.bool8":
        yield field.name, pc.not_equal(column, 0)
    elif field.name in spans:
        yield field.name, _spans(column)
    elif pa.types.is_struct(column.type):
        for inner, values in zip(column.type, column.flatten(), strict=True):
            yield from _plain_columns(inner.with_name(f"{field.name}.{inner.name}"), values, spans)
    else:
        yield field.name, column


def _extension(field: pa.Field) -> tuple[str, bytes]:
    """The name and details of the field's special type, whether or not a library has told Arrow of it."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name, field.type.__arrow_ext_serialize__()
    if isinstance(field.type, pa.BaseExtensionType):
        return field.type.extension_name, b""
    metadata = field.metadata or {}
    return metadata.get(b"ARROW:extension:name", b"").decode(), metadata.get(b"ARROW:extension:metadata", b"")


def _period_starts(ordinals: pa.ChunkedArray, frequency: str) -> pa.ChunkedArray:
    """The moment at which each month, quarter or other period starts."""
    import pandas  # slow to import, and few tables have periods

    periods = pandas.PeriodIndex.from_ordinals(ordinals.fill_null(0).to_numpy(), freq=frequency)
    absent = ordinals.is_null().to_numpy()
    return pa.chunked_array([pa.array(periods.to_timestamp().to_numpy(), mask=absent)])


def _ranges(ends: pa.ChunkedArray, closed: str) -> pa.ChunkedArray:
    """Each range as a category, spelled as pandas writes it to CSV: (18, 40]."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    lefts, rights = (end.to_pylist() for end in ends.flatten())
    texts = [
        None if left is None else f"{opening}{left}, {right}{closing}"
        for left, right in zip(lefts, rights, strict=True)
    ]
    return pa.chunked_array([texts], pa.large_string()).dictionary_encode()


def _spans(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Durations, from twelve bytes each that count months, days and milliseconds."""
    packed = b"".join(cell or bytes(12) for cell in column.to_pylist())
    months, days, milliseconds = np.frombuffer(packed, "<i4").reshape(-1, 3).T
    lengths = ((months * _DAYS_A_MONTH + days) * _MILLISECONDS_A_DAY + milliseconds).astype(np.int64)
    return pa.chunked_array([pa.array(lengths, pa.duration("ms"), mask=column.is_null().to_numpy())])


def bytes_text(cell: bytes) -> str | None:
    """Bytes as the text that they spell, or else as an id in hexadecimal. None if too long for an id."""
    try:
        text = cell.decode()
    except UnicodeDecodeError:
        text = None
    if text is not None and not text.isspace() and "".join(text.split()).isprintable():
        return text
    if len(cell) > _LONGEST_ID:
        return text
    if len(cell) == _UUID_BYTES:
        return str(uuid.UUID(bytes=cell))
    return f"0x{cell.hex()}"
