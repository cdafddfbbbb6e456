"""The folder that a Hugging Face Dataset's `save_to_disk` writes, as a grid. Its parts are Arrow streams."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError, brief
from dptrain.formats import arrow_types, parquet
from dptrain.formats.grid import Grid, check_width
from dptrain.formats.header import Expected
from dptrain.formats.size_limits import Allowance

_STATE = "state.json"  # lists the parts
_OF_SEVERAL_SPLITS = "dataset_dict.json"


def is_one(folder: Path) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    is_one_split = (folder / _STATE).is_file() and any(folder.glob("*.arrow"))
    return is_one_split or (folder / _OF_SEVERAL_SPLITS).is_file()


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The rows of all the parts, with the types that a Parquet file of them would have."""
    if (path / _OF_SEVERAL_SPLITS).is_file():
        raise DptrainError(
            f"{path} holds a DatasetDict: name the folder of one split, such as {path / 'train'}"
        )
    try:
        rows, pieces = parquet.pieces_of(map(arrow_types.plain_table, _tables(path)))
    except (OSError, ValueError, pa.ArrowException) as error:
        raise DptrainError(f"cannot read {path} as a saved Dataset: {brief(error)}") from error
    return parquet.as_grid(path, rows, pieces, first_reading=False)


def _tables(folder: Path) -> Iterator[pa.Table]:
    """The rows, a batch at a time. Mapping a part would keep all of it in memory once it had been read."""
    files = _parts(folder)
    allowance = Allowance(folder, stored=sum(file.stat().st_size for file in files))
    schema = None
    for file in files:
        with pa.OSFile(str(file)) as source, pa.ipc.open_stream(source) as stream:
            if schema is None:
                schema = stream.schema
                check_width(folder, len(schema))
            if stream.schema != schema:
                raise DptrainError(f"{file} has other columns or types than {files[0]}")
            for batch in stream:
                allowance.add(size=batch.nbytes, rows=len(batch), cells=len(batch) * len(schema))
                batch.validate(full=True)  # Arrow trusts a stream's offsets, and a damaged one would crash it
                yield pa.Table.from_batches([batch])


def _parts(folder: Path) -> list[Path]:
    """Only the listed files hold the rows. Others may be what `map` has cached, which has them again."""
    try:
        names = [part["filename"] for part in json.loads((folder / _STATE).read_bytes())["_data_files"]]
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"its {_STATE} does not list the parts") from error
    files = {file.name: file for file in folder.iterdir() if file.is_file()}
    for name in names:
        if not isinstance(name, str) or name not in files:
            raise ValueError(f"it lacks the part {name}")
    if len(set(names)) < len(names):
        raise ValueError(f"its {_STATE} lists a part twice")
    return [files[name] for name in names]
