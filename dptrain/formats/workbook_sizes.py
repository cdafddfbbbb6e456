"""Holding a workbook against the limits of size_limits.py, before its XML is parsed."""

import io
import zipfile
from pathlib import Path
from typing import IO

from dptrain.errors import DptrainError
from dptrain.formats.grid import MAX_CELL
from dptrain.formats.size_limits import Allowance

MAX_ROW_NUMBER = 1_048_576  # the last row of a sheet in Excel
_BLOCK = 1 << 20  # bytes. A whole block without a tag lies within a text of more than MAX_CELL characters.
_MOST_BLOCKS_IN_A_ROW = 8


def check(path: Path, content: bytes) -> None:
    """Refuse a workbook that is too large. zipfile unpacks no more of a part than the archive lists."""
    allowance = Allowance.of(path)
    archive = zipfile.ZipFile(io.BytesIO(content))
    allowance.add(size=sum(part.file_size for part in archive.infolist()))
    for part in archive.infolist():
        if part.file_size > _BLOCK and part.filename.endswith((".xml", ".rels")):
            with archive.open(part) as stream:
                _check_xml(path, stream, allowance)


def _check_xml(path: Path, stream: IO[bytes], allowance: Allowance) -> None:
    blocks_in_this_row = 0
    while block := stream.read(_BLOCK):
        tags = block.count(b"<")
        allowance.add(tags=tags)
        if not tags and len(block) == _BLOCK:
            raise DptrainError(f"{path}: a cell is past the limit of {MAX_CELL:,} characters")
        if b"row>" in block:
            blocks_in_this_row = 0
        elif b"<c " in block or b"<c>" in block or b"<c/" in block:
            blocks_in_this_row += 1
        if blocks_in_this_row == _MOST_BLOCKS_IN_A_ROW:
            raise DptrainError(f"{path}: a row is past the limit of {_MOST_BLOCKS_IN_A_ROW} MB")
