"""Holding a Parquet file against the limits of size_limits.py, before its values are spelled out."""

import io
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dptrain.errors import DptrainError
from dptrain.formats.grid import MAX_CELL
from dptrain.formats.size_limits import MOST_BYTES, Allowance

_MOST_BYTES_IN_A_CELL = 4 * MAX_CELL  # as UTF-8 has up to 4 for a character


def count(source: Path | io.BytesIO, metadata: pq.FileMetaData, allowance: Allowance) -> None:
    """Add the file's rows, cells and bytes to the allowance. Each item of a list counts as a cell."""
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    chunks = [[group.column(leaf) for leaf in range(group.num_columns)] for group in groups]
    allowance.add(rows=metadata.num_rows)
    for chunks_of_group in chunks:
        for chunk in chunks_of_group:
            allowance.add(size=chunk.total_uncompressed_size, cells=chunk.num_values)

    # Texts that repeat, or that start alike, are stored once. Only reading them shows what they come to.
    for group, chunks_of_group in enumerate(chunks):
        for leaf, chunk in enumerate(chunks_of_group):
            if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
                spelled_out = chunk.num_values * metadata.schema.column(leaf).length
                allowance.add(size=max(0, spelled_out - chunk.total_uncompressed_size))
            elif chunk.physical_type == "BYTE_ARRAY":
                allowance.add(size=-chunk.total_uncompressed_size)
                is_text = metadata.schema.column(leaf).converted_type == "UTF8"
                for size, longest in _text_sizes(source, metadata, group, chunk):
                    allowance.add(size=size)
                    if is_text and longest > _MOST_BYTES_IN_A_CELL:
                        raise DptrainError(
                            f"{allowance.path}: a cell of column {chunk.path_in_schema!r} is past the limit "
                            f"of {MAX_CELL:,} characters"
                        )


def _text_sizes(
    source: Path | io.BytesIO, metadata: pq.FileMetaData, group: int, chunk: pq.ColumnChunkMetaData
) -> Iterator[tuple[int, int]]:
    """A column's texts in one row group, a batch at a time: their bytes in all, and in a long one."""
    name = chunk.path_in_schema
    if "DELTA_BYTE_ARRAY" in chunk.encodings:  # No text is longer than the chunk, so a batch stays small.
        as_dictionary = None
        batch_size = max(1, MOST_BYTES // max(1, chunk.total_uncompressed_size))
    elif chunk.has_dictionary_page:
        as_dictionary = [name]
        batch_size = max(1, chunk.num_values)
    else:
        yield chunk.total_uncompressed_size, chunk.total_uncompressed_size // max(1, chunk.num_values)
        return
    file = pq.ParquetFile(source, metadata=metadata, read_dictionary=as_dictionary, pre_buffer=False)
    for batch in file.iter_batches(batch_size, row_groups=[group], columns=[name], use_threads=False):
        for column in batch.columns:
            for lengths in _lengths(column):
                yield pc.sum(lengths).as_py() or 0, pc.max(lengths).as_py() or 0


def _lengths(array: pa.Array) -> Iterator[pa.Array]:
    """The number of bytes in each text of the array, however deeply it is nested."""
    if pa.types.is_dictionary(array.type):
        yield from (lengths.take(array.indices) for lengths in _lengths(array.dictionary))
    elif isinstance(array, pa.ExtensionArray):
        yield from _lengths(array.storage)
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _lengths(field)
    elif pa.types.is_nested(array.type):
        yield from _lengths(array.values)
    elif not pa.types.is_primitive(array.type) and not pa.types.is_decimal(array.type):
        yield pc.binary_length(array.cast(pa.large_binary()))
