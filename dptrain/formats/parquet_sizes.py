"""Holding a Parquet file against the limits of size_limits.py, before its values are spelled out."""

import io
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dptrain.formats.size_limits import MOST_BYTES, Allowance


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
                for size in _text_sizes(source, metadata, group, chunk):
                    allowance.add(size=size)


def _text_sizes(
    source: Path | io.BytesIO, metadata: pq.FileMetaData, group: int, chunk: pq.ColumnChunkMetaData
) -> Iterator[int]:
    """The bytes of one column's texts in one row group, a batch at a time."""
    name = chunk.path_in_schema
    if "DELTA_BYTE_ARRAY" in chunk.encodings:  # No text is longer than the chunk, so a batch stays small.
        as_dictionary = None
        batch_size = max(1, MOST_BYTES // max(1, chunk.total_uncompressed_size))
    elif chunk.has_dictionary_page:
        as_dictionary = [name]
        batch_size = max(1, chunk.num_values)
    else:
        yield chunk.total_uncompressed_size
        return
    file = pq.ParquetFile(source, metadata=metadata, read_dictionary=as_dictionary)
    for batch in file.iter_batches(batch_size, row_groups=[group], columns=[name]):
        yield sum(map(_bytes_in, batch.columns))


def _bytes_in(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        lengths = pc.binary_length(array.dictionary.cast(pa.large_binary()))
        return pc.sum(lengths.take(array.indices)).as_py() or 0
    if isinstance(array, pa.ExtensionArray):
        return _bytes_in(array.storage)
    if pa.types.is_struct(array.type):
        return sum(map(_bytes_in, array.flatten()))
    if pa.types.is_nested(array.type):
        return _bytes_in(array.values)
    return array.nbytes
