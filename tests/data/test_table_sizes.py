"""A small file that stands for a huge table is refused at a limit. The limits are made small here."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_grids import grid_of, texts
from test_table_formats import saved, tarred, zipped

from dptrain.errors import DptrainError
from dptrain.formats import json_values, size_limits, text_lines


@pytest.fixture
def small_limits(monkeypatch):
    for name in ("STEP", "MOST_BYTES", "MOST_ROWS", "MOST_CELLS", "MOST_TAGS"):
        monkeypatch.setattr(size_limits, name, getattr(size_limits, name) // 100)


def refused(path, what):
    with pytest.raises(DptrainError, match=f"limit of [0-9,]+ ?{what}"):
        grid_of(path)


PACKINGS = {
    "gzip": gzip.compress,
    "twice": lambda content: gzip.compress(gzip.compress(content)),
    "bzip2": lambda content: bz2.compress(content, 1),
    "xz": lambda content: lzma.compress(content, preset=0),
    "zip": zipped,
    "tar": tarred,
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_packed_file_may_not_unpack_to_too_many_bytes(packing, small_limits, tmp_path):
    refused(saved(tmp_path, PACKINGS[packing](b'{"y": "' + b"a" * 3_000_000 + b'"}')), "bytes")


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"x,y\n" + b"1,a\n" * 110_000, "rows"),
        (b"x,y\r" + b"1,a\r" * 110_000, "rows"),
        (b'[{"y": 1}' + b",{}" * 110_000 + b"]", "rows"),
        (b"a,b,c,d,e,f,g,h,i,y\n" + b"1,,,,,,,,,a\n" * 60_000, "cells"),
        (json.dumps({str(key): 1 for key in range(1000)}).encode() + b"\n{}" * 2000, "cells"),
    ],
    ids=["lines", "old line breaks", "array", "wide", "keys"],
)
def test_a_packed_file_may_not_have_too_many_rows_or_cells(content, what, small_limits, tmp_path):
    refused(saved(tmp_path, gzip.compress(content)), what)


def test_the_limits_grow_with_the_file(small_limits, tmp_path):
    numbers = np.random.default_rng(0).integers(10**9, size=250_000)
    frame = pd.DataFrame({"x": numbers, "z": "same", "y": numbers % 2})
    frame.to_csv(tmp_path / "a.gz", index=False, compression={"method": "gzip", "compresslevel": 1})
    frame.to_parquet(tmp_path / "a.parquet")
    assert len(grid_of(tmp_path / "a.gz")) == len(grid_of(tmp_path / "a.parquet")) == 250_000


@pytest.mark.parametrize("start", ['{"y": "', '[{"y": "', '{\n"y": "', '[{"y": [1'])
def test_a_json_record_is_never_held_past_its_limit(start, monkeypatch, tmp_path):
    for module in (json_values, text_lines):
        monkeypatch.setattr(module, "MAX_LINE", 100)
    refused(saved(tmp_path, start + ",1" * 1000), "characters")
    rows = [{"x": row / 8, "y": "é" * (row % 9)} for row in range(300)]
    for indent in (None, 1):
        grid = grid_of(saved(tmp_path, json.dumps(rows, indent=indent)))
        assert texts(grid) == {name: [str(row[name]) for row in rows] for name in "xy"}
    text = json.dumps(rows).replace('"x": 20.0', '"x": oops')
    with pytest.raises(
        DptrainError, match=f"line 1 is not valid JSON at character {text.index('oops') + 1}:"
    ):
        grid_of(saved(tmp_path, text))


LONG = pa.array(["a" * 10_000] * 300)
PARQUETS = {
    "one cell": (pa.array(["a" * 3_000_000]), {}, "bytes"),
    "a long cell": (pa.array(["b", "a" * 500_000]), {}, "characters"),
    "dictionary": (LONG, {}, "bytes"),
    "plain": (LONG, {"use_dictionary": False}, "bytes"),
    "prefixes": (LONG, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}, "bytes"),
    "fixed": (LONG.cast(pa.binary()).cast(pa.binary(10_000)), {}, "bytes"),
    "in a structure": (pa.StructArray.from_arrays([LONG], ["text"]), {}, "bytes"),
    "in a list": (pa.ListArray.from_arrays([0, 300], LONG), {}, "bytes"),
    "rows": (pa.nulls(110_000, pa.int8()), {}, "rows"),
    "items": (pa.ListArray.from_arrays([0, 600_000], pa.nulls(600_000, pa.int8())), {}, "cells"),
}


@pytest.mark.parametrize("name", PARQUETS)
def test_parquet_is_measured_before_it_is_read(name, small_limits, monkeypatch, tmp_path):
    column, options, what = PARQUETS[name]
    pq.write_table(pa.table({"y": column}), tmp_path / "a", compression="zstd", **options)
    monkeypatch.delattr(pq.ParquetFile, "read")
    refused(tmp_path / "a", what)


def test_the_parts_of_a_folder_share_their_limits(small_limits, tmp_path):
    for part in range(3):
        pq.write_table(pa.table({"y": np.ones(40_000)}), tmp_path / f"{part}.parquet")
    refused(tmp_path, "rows")


def text_cell(text):
    return f'<c t="inlineStr"><is><t>{text}</t></is></c>'


def workbook(tmp_path, rows):
    """A workbook whose sheet has the header x, y and then the XML in `rows`."""
    openpyxl.Workbook().save(empty := io.BytesIO())
    header = f"<row>{text_cell('x')}{text_cell('y')}</row>"
    with (
        zipfile.ZipFile(empty) as source,
        zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name in source.namelist():
            content = source.read(name).decode().replace("<sheetData/>", "<sheetData></sheetData>")
            content = content.replace("<sheetData />", "<sheetData></sheetData>")
            archive.writestr(name, content.replace("<sheetData>", f"<sheetData>{header}{rows}"))
    return tmp_path / "a.xlsx"


@pytest.mark.parametrize(
    ("rows", "what"),
    [
        (f"<row>{text_cell('a' * 3_000_000)}</row>", "bytes"),
        (f"<row>{text_cell('a' * 2_200_000)}</row>", "characters"),
        ('<row r="2000000000"><c><v>1</v></c></row>', ""),
        ('<row><c r="XFD2"/></row>' * 100, "cells"),
        ("<row><c/></row>" * 100_000, "XML tags"),
    ],
    ids=["size", "cell", "far row", "far column", "tags"],
)
def test_a_workbook_is_held_to_the_limits(rows, what, small_limits, tmp_path):
    refused(workbook(tmp_path, rows), what)


def test_a_formatted_corner_of_a_sheet_is_no_fault(tmp_path):
    rows = '<row><c><v>1</v></c><c><v>2</v></c></row><row r="1048576"><c r="XFD1048576"/></row>'
    assert texts(grid_of(workbook(tmp_path, rows))) == {"x": ["1"], "y": ["2"]}


def test_a_compressed_spss_file_is_measured_by_its_header(small_limits, tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    pyreadstat.write_sav(pd.DataFrame({"y": ["a" * 200] * 15_000}), str(tmp_path / "a"), compress=True)
    refused(tmp_path / "a", "bytes")
