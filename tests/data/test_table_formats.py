"""Each format of table file gives the cells that it holds, and the types that it declares."""

import bz2
import datetime
import gzip
import inspect
import io
import json
import lzma
import re
import sys
import tarfile
import textwrap
import types
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from own_data import encoded, read, read_new, settings, told, write
from table_grids import declared, grid_of, new_grid, noted, texts

from dptrain import formats
from dptrain.errors import DptrainError
from dptrain.findings.about_files import ReadAsWindows1252
from dptrain.formats import opening, statistical_dates
from dptrain.formats.opening import refuse_unused_settings

CSV, JSONL = b"x,y\n1.5,a\n2,b\n", b'{"x": 1.5, "y": "a"}\n{"x": 2, "y": "b"}\n'
CELLS = {"x": ["1.5", "2"], "y": ["a", "b"]}


def saved(tmp_path, content):
    (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "table"


def zipped(content, names=("data/a.csv", "__MACOSX/data/._a.csv")):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("a.csv")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


PACKINGS = {
    "gzip": gzip.compress,
    "bzip2 1": lambda content: bz2.compress(content, 1),
    "bzip2 6": lambda content: bz2.compress(content, 6),
    "xz": lambda content: lzma.compress(content, preset=0),
    "lzma": lambda content: lzma.compress(content, lzma.FORMAT_ALONE, preset=0),
    "zip": zipped,
    "tar.gz": tarred,
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_any_format_may_be_packed(packing, tmp_path):
    pq.write_table(pa.table({"x": [1.5, 2], "y": ["a", "b"]}), parquet := io.BytesIO())
    for content in (CSV, JSONL, parquet.getvalue()):
        assert texts(grid_of(saved(tmp_path, PACKINGS[packing](content)))) == CELLS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(CSV, ["a.csv", "b.csv"]), "zip archive of 2 files"),
        (bz2.compress(CSV, 6)[:30], "cannot read"),
        (b"\x28\xb5\x2f\xfd\0\0", "zstd"),
        (gzip.compress(b"X\n\0\0\0\3\0\4"), "R's own format"),
    ],
    ids=["two files", "cut short", "zstd", "rds"],
)
def test_what_cannot_be_opened_is_named(content, message, tmp_path):
    with pytest.raises(DptrainError, match=message):
        grid_of(saved(tmp_path, content))


def test_the_packages_example_adds_a_format(monkeypatch, tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2] * 10, "y": ["a", "b"] * 10})
    frame.to_feather(path := tmp_path / "a.feather")
    with pytest.raises(DptrainError, match="Feather file: save it as Parquet"):
        grid_of(path)

    module_source, entry_source = re.findall(r":\n\n((?: {4}.*\n|\n)+)", inspect.getdoc(formats))[:2]
    feather = types.ModuleType("feather")
    exec(textwrap.dedent(module_source), vars(feather))
    added = eval(entry_source.strip(), vars(opening) | {"feather": feather})
    monkeypatch.setattr(opening, "FORMATS", opening.FORMATS + added)

    grid = grid_of(saved(tmp_path, gzip.compress(path.read_bytes())))
    assert texts(grid) == {name: cells * 10 for name, cells in CELLS.items()}
    assert declared(grid) == {"x": "number", "y": "text"}
    source = read(settings("table", path, label="y", test_share=0))
    assert (source.units, source.outputs.names) == (20, ["a", "b"])
    with pytest.raises(DptrainError, match=r"cannot read .*table"):
        grid_of(saved(tmp_path, path.read_bytes()[:100]))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-16", "utf-32", "utf-8-sig"])
@pytest.mark.parametrize("name", ["x", "возраст", "一级", "उम्र", "ઉંમર", "ਉਮਰ", "上海", "x上"])
def test_unicode_is_read_whichever_script_it_starts_in(name, encoding, tmp_path):
    content = CSV.decode().replace("x", name).encode(encoding)
    assert texts(grid_of(saved(tmp_path, content))) == {name: CELLS["x"], "y": CELLS["y"]}


def test_one_rows_bytes_do_not_change_the_encoding_of_the_others(tmp_path):
    utf_8 = "x,y\nKöln,a\n".encode()
    grid = grid_of(path := saved(tmp_path, utf_8 + "Zürich,b\n".encode("cp1252")))
    assert texts(grid)["x"] == ["Köln", "Zürich"] and grid.findings == (ReadAsWindows1252(path),)
    with pytest.raises(DptrainError, match="is not a text table"):
        grid_of(saved(tmp_path, utf_8 + "Zürich,b\n".encode("utf-16-le")))


@pytest.mark.parametrize("first_line", ["x,y\n", "text\n", "Größe;y\n"])
def test_rows_in_utf_16_do_not_overrule_a_first_line_in_single_bytes(first_line, tmp_path):
    content = first_line.encode("cp1252") + ("Zürich,b\n" * 20).encode("utf-16-le")
    with pytest.raises(DptrainError, match="is not a text table"):
        grid_of(saved(tmp_path, content))


def test_sql_servers_zero_bytes_are_empty_cells(tmp_path):
    grid = grid_of(saved(tmp_path, "a,b,c,d,y\n" + "1,\0,\0,\0,p\n" * 20))
    assert [cells[0] for cells in texts(grid).values()] == ["1", "", "", "", "p"]


@pytest.mark.parametrize("name", ["PAR1", "BZh9"])
def test_a_column_name_is_not_taken_for_a_formats_mark(name, tmp_path):
    assert grid_of(saved(tmp_path, f"{name},y\n1,a\n")).names == [name, "y"]


@pytest.mark.parametrize(("setting", "character"), [(";", ";"), ("\\t", "\t"), (":", ":"), (" ", " ")])
def test_a_separator_may_be_given_as_its_character(setting, character, tmp_path):
    assert texts(grid_of(saved(tmp_path, CSV.decode().replace(",", character)), separator=setting)) == CELLS
    with pytest.raises(DptrainError, match=r"dataset\.separator=semi is not one of"):
        grid_of(tmp_path / "table", separator="semi")


@pytest.mark.parametrize("separator", ["\t", " ", ","])
@pytest.mark.parametrize("quote", ['"', ""])
def test_rs_row_names_are_a_column_without_a_name(separator, quote, tmp_path):
    rows = [['"x"', '"y"'], *([f'"{i + 1}"', i / 4, f'"{"ab"[i % 2]}"'] for i in range(20))]
    path = saved(tmp_path, write(tmp_path / "a", rows, separator).read_text().replace('"', quote))
    for label in ("y", -1) if quote or separator != " " else ("y",):
        grid = grid_of(path, label)
        assert grid.names == ["", "x", "y"] and texts(grid)["x"][:2] == ["0.0", "0.25"]
        assert "row names" in noted(grid)


def test_r_escapes_quotes_with_a_backslash(tmp_path):
    path = saved(tmp_path, '"x" "y"\n"1" "say \\"hi\\", Jo" "a"\n"2" "no" "b"\n')
    assert texts(grid_of(path))["x"] == ['say "hi", Jo', "no"]


def test_decimal_commas_without_quotes_are_not_row_names(tmp_path):
    with pytest.raises(DptrainError, match="line 2 has 3 cell"):
        grid_of(saved(tmp_path, "x,y\n1,5,a\n1,7,b\n2,1,a\n"))


def sheet(tmp_path, rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def test_a_side_note_is_left_out_and_named(tmp_path):
    rows = [["x", "y", ""], [1.5, "a", ""], [2, "b", "checked"]]
    for path in (sheet(tmp_path, rows), write(tmp_path / "a.csv", rows)):
        grid = grid_of(path)
        assert texts(grid) == CELLS and "3: 'checked' is under no column name" in noted(grid)
    with pytest.raises(DptrainError, match="'checked' is beyond the last column"):
        grid_of(saved(tmp_path, CSV + b"3,a,checked\n"))


def test_a_merged_value_holds_for_its_range(tmp_path):
    rows = [["Visits"], [], ["site", "a", "b", "y"], ["A", 1, 2, "p"], [None, 3], [], [None, 4, 5, "q"]]
    rows += [["B", 6, None, "p"], [None, None, None, "q"], [None, 8, 9, "q"]]
    grid = grid_of(sheet(tmp_path, rows, "A1:D2", "A4:A7", "D4:D5", "B5:C5", "B8:C9", "A8:A9"))
    assert texts(grid) == {
        "site": ["A", "A", "A", "B", "B", ""],
        "a": list("134668"),
        "b": list("235669"),
        "y": list("ppqpqq"),
    }
    assert "merged" in noted(grid)


def test_a_header_of_two_merged_rows_is_one_header(tmp_path):
    rows = [["id", "before", None, "after", None, "y"], [None, "sys", "dia", "sys", "pulse"]]
    rows += [[i, 120, 80, 130, 60, "ab"[i % 2]] for i in range(9)]
    grid = grid_of(sheet(tmp_path, rows, "A1:A2", "B1:C1", "D1:E1", "F1:F2"))
    assert grid.names == ["id", "before sys", "dia", "after sys", "pulse", "y"] and len(grid) == 9
    with pytest.raises(DptrainError, match="row 2, which could be data"):
        grid_of(sheet(tmp_path, [["x", "y"], *([i, "ab"[i % 2]] for i in range(9))], "B1:B2"))


def test_a_range_that_starts_above_the_table_holds_in_its_first_row(tmp_path):
    rows = [["A"], [None, None, 1], ["B", "C", 2]]
    grid = grid_of(sheet(tmp_path, rows, "A1:B2"), -1, header=False)
    assert list(texts(grid).values()) == [["A", "B"], ["A", "C"], ["1", "2"]]


def test_a_name_merged_over_two_columns_names_the_first(tmp_path):
    assert grid_of(sheet(tmp_path, [["x", None, "y"], [1, 2, "a"]], "A1:B1")).names == ["x", "", "y"]


def test_cells_with_types_declare_their_column_by_majority(tmp_path):
    rows = [["code", "n", "flag", "y"], ["042", "NA", True, 1], ["0042", "NA", False, 1], [7, 3, True, "a"]]
    lines = "".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:])
    for path in (sheet(tmp_path, rows), saved(tmp_path, lines)):
        assert declared(grid_of(path)) == {"code": "text", "n": "number", "flag": None, "y": "number"}


def test_parquet_declares_types_and_keeps_values_exact(tmp_path):
    moment = datetime.datetime(2022, 1, 1, 9, 30, tzinfo=datetime.UTC)
    columns = {
        "y": (pa.array(["0042"]), "0042", "text"),
        "factor": (pa.array(["1"]).dictionary_encode(), "1", "category"),
        "flag": (pa.array([True]), "true", "category"),
        "single": (pa.array([0.1], pa.float32()), "0.1", "number"),
        "money": (pa.array([Decimal("345.10")]), "345.10", "number"),
        "id": (pa.array([2**63 + 1], pa.uint64()), str(2**63 + 1), "number"),
        "stay": (pa.array([129_600], pa.duration("s")), "1.5 days", "number"),
        "at": (pa.array([moment], pa.timestamp("ms", "+01:00")), "2022-01-01 10:30:00.000+0100", None),
    }
    pq.write_table(pa.table({name: each[0] for name, each in columns.items()}), tmp_path / "a")
    grid = grid_of(tmp_path / "a")
    assert texts(grid) == {name: [each[1]] for name, each in columns.items()} and grid.has_schema
    assert declared(grid) == {name: each[2] for name, each in columns.items()}


def part(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_parts_are_joined_by_name_with_their_partitions(tmp_path):
    part(
        tmp_path / "site=New%20York/part-10.parquet", y=["b"], x=[2.5], t=pa.array([86400], pa.duration("s"))
    )
    part(tmp_path / "site=New%20York/part-2.parquet", x=[1], y=["a"], t=pa.array([0], pa.duration("ms")))
    part(tmp_path / "site=__HIVE_DEFAULT_PARTITION__/000000_0", y=["c"], t=pa.nulls(1))
    for name in ("_SUCCESS", "._SUCCESS.crc", "site=New%20York/.part-2.parquet.crc"):
        (tmp_path / name).touch()
    grid = grid_of(tmp_path)
    assert texts(grid) == {
        "x": ["1", "2.5", ""],
        "y": ["a", "b", "c"],
        "t": ["0 days", "1 days", ""],
        "site": ["New York", "New York", ""],
    }
    assert declared(grid) == {"x": "number", "y": "text", "t": "number", "site": None}
    assert "000000_0 has no column 'x'" in noted(grid) and "left out" not in noted(grid)


def test_nothing_in_a_folder_is_dropped_silently(tmp_path):
    with pytest.raises(DptrainError, match="image_folder"):
        grid_of(tmp_path)
    part(tmp_path / "a.parquet", x=[1], y=["a"])
    part(tmp_path / "_temporary/b.parquet", x=[1], y=["a"])
    (tmp_path / "c.csv").write_bytes(CSV)
    assert len(grid := grid_of(tmp_path)) == 1 and "(2 in all)" in noted(grid)
    (tmp_path / "d.parquet").touch()
    with pytest.raises(DptrainError, match=r"d\.parquet"):
        grid_of(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(DptrainError, match="old copies of rows"):
        grid_of(tmp_path)


def test_json_lines_keep_their_values(tmp_path):
    lines = [
        '\ufeff{"id": 12345678901234567891, "bp": {"sys": 120.50}, "y": true, "tags": ["a"]}',
        "",
        '{"y": false, "bp": null, "id": null, "text": "caf\\u00e9 \\ud83d"}',
    ]
    grid = grid_of(saved(tmp_path, "\r\n".join(lines)))
    assert texts(grid) == {
        "id": ["12345678901234567891", ""],
        "bp.sys": ["120.50", ""],
        "y": ["true", "false"],
        "tags": ['["a"]', ""],
        "text": ["", "café ?"],
    }
    assert grid.where(1).endswith("line 3") and "holds lists" in noted(grid)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_json_array_is_a_table(indent, encoding, tmp_path):
    text = json.dumps([json.loads(line) for line in JSONL.splitlines()], indent=indent)
    assert texts(grid_of(saved(tmp_path, text.encode(encoding)))) == CELLS


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        (JSONL + b'\n{"x": 3, "y\n', "y", "line 4 is not valid JSON"),
        (JSONL + b"[3, 4]\n", "y", "line 3 is not a JSON object"),
        (b"// export\n" + JSONL, "y", "line 1 is not valid JSON"),
        (b"[1, 2]\n[3, 4]\n", -1, "line 1 is not a JSON object"),
        (JSONL + b'{"x": 1, "x": 2}\n', "y", "line 3 has the key 'x' twice"),
        (JSONL + b'{"x": 1, "y": "a", "z": 2}\n', -1, "by its name"),
        (b'{"x": {"0": 1, "1": 2}, "y": {"0": "a", "1": "b"}}', "y", "one JSON object"),
    ],
)
def test_a_fault_in_json_is_named(content, label, message, tmp_path):
    with pytest.raises(DptrainError, match=message):
        grid_of(saved(tmp_path, content), label)


def test_a_key_of_one_row_is_not_saved_unless_a_setting_names_it(tmp_path):
    path = saved(tmp_path, JSONL * 9 + b'{"x": 1, "y": "a", "tests": {"HIV": 1}}\n')
    source = read(settings("table", path, label="y", test_share=0))
    assert "HIV" not in repr(source.fit(None)) and "left out the key 'tests.HIV'" in told(source)
    source = read(settings("table", path, label="y", test_share=0, categorical="tests.HIV"))
    assert [column.name for column in source.columns] == ["tests.HIV", "x"]


@pytest.mark.parametrize(
    ("odd", "cause"),
    [({"x": [1.5], "hiv": [1]}, "lacks the column 'hiv'"), ({"x": ["b"]}, "different types")],
)
def test_one_part_cannot_decide_a_column(odd, cause, tmp_path):
    part(tmp_path / "a.parquet", x=np.arange(20.0), z=np.arange(20.0), y=[0, 1] * 10)
    part(tmp_path / "b.parquet", z=[1.0], y=[0], **odd)
    with pytest.raises(DptrainError, match=cause):
        read(settings("table", tmp_path, label="y"))
    assert read(settings("table", tmp_path, label="y", test_share=0, drop=list(odd))).units == 21


def test_new_json_rows_may_omit_a_key(tmp_path):
    grid = new_grid(saved(tmp_path, '{"x": 1}\n{}\n{"x": 2}'), "x", "age")
    assert texts(grid) == {"x": ["1", "", "2"], "age": ["", "", ""]} and "'age'" in noted(grid)
    assert "line 2: kept an empty row" in noted(grid)


def test_texts_train_and_predict_from_json_lines(tmp_path):
    rows = [json.dumps({"body": f'a, "b" {i}', "y": "pq"[i % 2]}) for i in range(6)]
    config = settings("text", write(tmp_path / "a.jsonl", rows), label="y", test_share=0, features=64)
    new = write(tmp_path / "b.jsonl", ['{"body": "a, b"}', "", '{"body": "c"}'])
    assert len(read_new(config, encoded(config)[0], new).rows.inputs) == 2
    config.dataset.header = True
    with pytest.raises(DptrainError, match="header has no effect on a JSON file"):
        refuse_unused_settings(config.dataset, [new])


@pytest.fixture
def pyreadstat():
    return pytest.importorskip("pyreadstat")


@pytest.mark.parametrize(
    ("writer", "options"),
    [("dta", {}), ("dta", {"version": 8}), ("sav", {}), ("sav", {"compress": True}), ("xport", {})],
)
def test_a_statistics_file_is_read(writer, options, pyreadstat, tmp_path):
    frame = pd.DataFrame({"x": [1.5, None], "id": [123456789012.0, 0], "y": ["042", ""]})
    frame["day"] = [datetime.date(2022, 1, 31), None]
    frame["at"] = [datetime.datetime(1950, 1, 31, 10, 30), None]
    getattr(pyreadstat, f"write_{writer}")(frame, str(tmp_path / "a"), **options)
    grid = grid_of(tmp_path / "a")
    assert texts(grid) == {
        "x": ["1.5", ""],
        "id": ["123456789012", "0"],
        "y": ["042", ""],
        "day": ["2022-01-31", ""],
        "at": ["1950-01-31 10:30:00", ""],
    }
    assert list(declared(grid).values()) == ["number", "number", "text", None, None] and grid.has_schema
    with pytest.raises(DptrainError, match="cannot read"):
        grid_of(saved(tmp_path, (tmp_path / "a").read_bytes()[:300]))


LABELLED = {
    "y": ([1, 2, 3], {1: "yes", 2: "no", 9: "refused"}, ["yes", "no", "3"], "category"),
    "age": ([34, 99, 90], {99: "Refused", 90: "90 or older"}, ["34", "", "90"], "number"),
    "pay": ([-1, -2, 0], {-1: "don't know", -2: "not asked", 0: "None"}, ["", "", "0"], "number"),
    "scale": ([1, 4, 7], {1: "not at all", 7: "very much"}, ["1", "4", "7"], "number"),
    "twice": ([1, 2, 3], {1: "other", 2: "other", 3: "a"}, ["other (1)", "other (2)", "a"], "category"),
}


@pytest.mark.parametrize("writer", ["dta", "sav"])
def test_value_labels_make_categories_and_spare_quantities(writer, pyreadstat, tmp_path):
    frame = pd.DataFrame({name: each[0] for name, each in LABELLED.items()})
    labels = {name: each[1] for name, each in LABELLED.items()}
    for rows in (3, 1):
        getattr(pyreadstat, f"write_{writer}")(
            frame[:rows], str(tmp_path / "a"), variable_value_labels=labels
        )
        grid = grid_of(tmp_path / "a")
        assert texts(grid) == {name: each[2][:rows] for name, each in LABELLED.items()}
        assert declared(grid) == {name: each[3] for name, each in LABELLED.items()}
        assert rows == 1 or "99 ('Refused') is read as missing" in noted(grid)


def test_declared_and_extended_missing_values_are_empty(pyreadstat, tmp_path):
    frame = pd.DataFrame({"x": [1.0, 97, 98], "y": ["a", "zz", "b"], "n": [1, 2, 3]})
    options = {"missing_ranges": {"x": [{"lo": 97, "hi": 99}], "y": ["zz"]}}
    labels = {"x": {97: "weiß nicht", 98: "verweigert"}}
    measure = {"x": "nominal"}
    pyreadstat.write_sav(
        frame, str(tmp_path / "a"), variable_value_labels=labels, variable_measure=measure, **options
    )
    grid = grid_of(tmp_path / "a")
    assert (texts(grid)["x"], texts(grid)["y"], declared(grid)["x"]) == (
        ["1", "", ""],
        ["a", "", "b"],
        "number",
    )
    frame = pd.DataFrame({"x": [1.5, "a"], "y": [1, 2]})
    pyreadstat.write_dta(frame, str(tmp_path / "b"), missing_user_values={"x": ["a"]})
    assert texts(grid_of(tmp_path / "b"))["x"] == ["1.5", ""]


def test_statas_single_precision_keeps_its_short_spelling(pyreadstat, tmp_path):
    pd.DataFrame({"y": np.float32([0.1])}).to_stata(tmp_path / "a", write_index=False)
    assert texts(grid_of(tmp_path / "a")) == {"y": ["0.1"]}


@pytest.mark.parametrize(
    ("package", "display", "number", "date"),
    [
        (statistical_dates.stata, "%tdDD/NN/CCYY", 22676, "2022-01-31"),
        (statistical_dates.stata, "%tm", 745, "2022-02-01"),
        (statistical_dates.stata, "%tq", -1, "1959-10-01"),
        (statistical_dates.stata, "%tw", 53, "1961-01-08"),
        (statistical_dates.spss, "MOYR8", 86400 * 18, "1582-11-01"),
        (statistical_dates.sas, "MONYY7.", 31, "1960-02-01"),
        (statistical_dates.sas, "DTDATE9", 86400, "1960-01-02"),
    ],
)
def test_a_display_format_marks_a_date(package, display, number, date):
    assert package(display, np.array([float(number)]))[0] == np.datetime64(date)


def test_the_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(DptrainError, match=r"\[stats\]"):
        grid_of(saved(tmp_path, "<stata_dta><header>"))
