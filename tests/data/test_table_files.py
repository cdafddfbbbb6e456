"""A table gives the same values however it was saved, or a message that names the cause."""

import datetime
import gzip
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from own_data import dense, encoded, read, real_data, settings, statistics, told, unsurveyed, write
from table_grids import scored

from dptrain.data.rows import TARGET
from dptrain.errors import DptrainError
from dptrain.findings import Detail

HEADER = ["age", "cost", "visit", "city", "outcome"]
ROWS = [
    [
        20 + i,
        "" if i == 3 else 1000.25 + 7 * i,
        datetime.date(2024, 1 + i % 12, 1 + i % 28),
        ["Köln", "Paris", "Oslo"][i % 3],
        ["ill", "well"][i % 2],
    ]
    for i in range(40)
]


def changed(column, change):
    return [HEADER, *([change(c) if at == column and c != "" else c for at, c in enumerate(r)] for r in ROWS)]


def result(path, **keys):
    _, train, test = encoded(settings("table", path, **{"label": "outcome", "bins": 4} | keys))
    return [dense(train.inputs), train.targets, dense(test.inputs), test.targets]


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return result(write(tmp_path_factory.mktemp("clean") / "a.csv", [HEADER, *ROWS]))


SAVED = {
    "decimal commas": (changed(1, lambda c: str(c).replace(".", ",")), ";", "utf-8"),
    "thousands points": (changed(1, lambda c: f"{c:,}".translate({44: 46, 46: 44})), ";", "utf-8"),
    "currency": (changed(1, lambda c: f'"${c:,}"'), ",", "utf-8"),
    "units": (changed(0, lambda c: f"{c} years"), "|", "utf-8"),
    "mark": ([HEADER, *ROWS], ",", "utf-8-sig"),
    "windows": ([HEADER, *ROWS], ",", "cp1252"),
    "utf-16": ([HEADER, *ROWS], "\t", "utf-16"),
    "title": (["Ward 7", "Exported,2024-05-01", "", HEADER, *ROWS], ",", "utf-8"),
    "blank rows": ([HEADER, *ROWS[:5], "", ",,,,", "  ", *ROWS[5:], ",,,,"], ",", "utf-8"),
    "NA": ([HEADER, *([c if c != "" else "NA" for c in r] for r in ROWS)], ",", "utf-8"),
    "?": ([HEADER, *([c if c != "" else "?" for c in r] for r in ROWS)], " , ", "utf-8"),
    "label case": ([HEADER, [*ROWS[0][:4], "ILL."], *ROWS[1:]], ",", "utf-8"),
    "day first": (changed(2, lambda c: f"{c:%d/%m/%Y}"), ",", "utf-8"),
    "month first": (changed(2, lambda c: f"{c.month}/{c.day}/{c:%y} 12:00 AM"), ",", "utf-8"),
    "month name": (changed(2, lambda c: f'"{c:%B} {c.day}, 2024"'), ",", "utf-8"),
    "time zone": (changed(2, lambda c: f"{c}T02:00:00+02:00"), ",", "utf-8"),
    "column order": ([row[::-1] for row in [HEADER, *ROWS]], ",", "utf-8"),
    "trailing separator": ([[*row, ""] for row in [HEADER, *ROWS]], ",", "utf-8"),
    "row index": ([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))], ",", "utf-8"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_variant_gives_the_clean_result(name, clean, tmp_path):
    assert same(result(write(tmp_path / "a.csv", *SAVED[name])), clean)


def test_other_formats_give_the_clean_result(clean, tmp_path):
    frame = pd.DataFrame([[c if c != "" else None for c in row] for row in ROWS], columns=HEADER)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    (tmp_path / "a.gz").write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    for name in ("a.parquet", "a.xlsx", "a.gz"):
        assert same(result(tmp_path / name), clean), name


def with_cell(row, column, value, times=1):
    rows = [list(each) for each in ROWS]
    for each in rows[row : row + times]:
        each[column] = value
    return [HEADER, *rows]


REFUSED = {
    r"line 7 has 6 cell": with_cell(5, 3, "Paris, 5e"),
    r"line 7 has 2 cell": [HEADER, *ROWS[:5], "1,2", *ROWS[5:]],
    r"line 7: a quote is not closed": with_cell(5, 3, '"Oslo'),
    r"line 7: .* limit": with_cell(5, 3, "x" * 100_001),
    r"line 7: .*100,000 characters": with_cell(5, 3, "x" * 200_000),
    r"dataset.day_first": changed(2, lambda c: f"{c.month}/3/2024"),
    r"dataset.decimal": [HEADER, *([f'"1,{row[0]}0"', 5, *row[2:]] for row in ROWS)],
    r"ids, not classes": [HEADER, *([*row[:4], f"p{i}"] for i, row in enumerate(ROWS))],
    r"more than 1,000 classes.*objective=regression": [["a", "outcome"], *([i, i // 3] for i in range(3300))],
    r"line 42 is a row of totals": [HEADER, *ROWS, "Total,99,,,"],
    r"line 7 repeats the header": [HEADER, *ROWS[:5], HEADER, *ROWS[5:]],
    r"2 columns named 'age'": [["age", "age", *HEADER[2:]], *ROWS],
    r"did you mean 'outcomes'": [[*HEADER[:4], "outcomes"], *ROWS],
    r"5,001 columns": [[*(f"c{i}" for i in range(5000)), "outcome"]],
    r"no rows": [HEADER],
    r"is empty": [],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_fault_is_named(message, tmp_path):
    with pytest.raises(DptrainError, match=message):
        result(write(tmp_path / "a.csv", REFUSED[message]))


MISFITS = {
    "a word": (0, "about 30", "line 7: 'about 30' in column 'age' is not a number"),
    "a unit among bare numbers": (0, "6 months", "line 7: '6 months' in column 'age' has another unit"),
    "no such day": (2, "2024-02-30", "line 7: '2024-02-30' in column 'visit' is not a date"),
    "no label": (4, "?", r"line 7.* its label.*column 'outcome' has '\?'"),
}


@pytest.mark.parametrize("name", MISFITS)
def test_one_misfit_is_noted_and_several_are_refused(name, tmp_path):
    column, value, message = MISFITS[name]
    config = settings("table", write(tmp_path / "a.csv", with_cell(5, column, value)), label="outcome")
    source = read(config)
    assert re.search(message, told(source))
    if column != 4:  # that row alone gets no score
        unread = scored(config, source.fit(None), tmp_path / "a.csv").unread
        assert {row: [cell.text for cell in cells] for row, cells in unread.items()} == {5: [value]}
    write(tmp_path / "a.csv", with_cell(5, column, value, times=3))
    with pytest.raises(DptrainError, match=message):
        read(config)


def test_a_class_of_one_row_is_left_out(tmp_path):
    path = write(tmp_path / "a.csv", with_cell(5, 4, "wel"))
    source = read(settings("table", path, label="outcome", test_share=0))
    assert (source.units, source.outputs.names) == (39, ["ill", "well"])
    assert re.search("line 7 is left out.*'wel'", told(source))


def test_a_number_in_another_unit_is_missing_and_several_are_refused(tmp_path):
    def source(*others):
        cells = ["0", *others, *(f"{60 + i} kg" for i in range(30))]
        path = write(tmp_path / "a.csv", [["w", "y"], *([cell, i % 2] for i, cell in enumerate(cells))])
        return read(settings("table", path, label="y", test_share=0))

    assert all(isinstance(finding, Detail) for finding in source("0", "0").findings)
    np.testing.assert_array_equal(source("150 lb").sides.train.inputs[0][:3], [0, np.nan, 60])
    with pytest.raises(DptrainError, match="'150 lb' in column 'w' is not a number in kg"):
        source("150 lb", "160 lb", "170 lb")


def test_declared_spellings_settle_ambiguous_cells(tmp_path):
    path = write(tmp_path / "a.csv", ["a;b;y", "1,234;01/02/2024;p", "2,500;03/02/2024;q"])
    for decimal, day_first, number, day in (("comma", True, 1.234, 45323), ("point", False, 1234, 45293)):
        config = settings(
            "table", path, label="y", classes=["p", "q"], decimal=decimal, day_first=day_first, test_share=0
        )
        assert [column[0] for column in read(config).sides.train.inputs] == [number, day]


def test_the_files_decimal_commas_make_a_point_a_thousands_mark(tmp_path):
    path = write(tmp_path / "a.csv", ["a;b;y", "1.234;0,5;p", "-12.500;2;q", "7;1;q", "NA;1;p"])
    values = read(settings("table", path, label="y", test_share=0)).sides.train.inputs[0]
    np.testing.assert_array_equal(values, [1234, -12500, 7, np.nan])


def test_signs_and_missing_codes(tmp_path):
    cells = ["(3.5)", "3.5-", "\u22123.5", "+3.5", "35e-1", "-999", "#DIV/0!"]
    path = write(tmp_path / "a.csv", [["a", "y"], *([c, i % 2] for i, c in enumerate(cells))])
    (values,) = read(settings("table", path, label="y", missing=[-999], test_share=0)).sides.train.inputs
    np.testing.assert_array_equal(values, [-3.5, -3.5, -3.5, 3.5, 3.5, np.nan, np.nan])


def test_what_is_left_out_is_noted(tmp_path):
    path = write(tmp_path / "a.csv", ["Ward 7", *with_cell(5, 4, "")[:9], ",,,,", *ROWS[8:]])
    notes = told(read(settings("table", path, label="outcome", skip_unlabelled=True)))
    assert "of title" in notes and "line 11: skipped an empty row" in notes
    assert "line 8 is left out, as it lacks its label" in notes


def test_a_formula_without_a_result_is_named(tmp_path):
    book = openpyxl.Workbook()
    for row in with_cell(5, 0, "=1+1"):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DptrainError, match="cell A7"):
        result(tmp_path / "a.xlsx")


@pytest.mark.parametrize("label", [4, -1, "4"])
def test_a_first_row_of_data_never_becomes_names(label, tmp_path):
    encoding, train, _ = encoded(
        settings("table", write(tmp_path / "a.csv", ROWS), label=label, test_share=0)
    )
    assert len(train) == 40
    assert [column["name"] for column in encoding.table.columns] == [f"column {i}" for i in range(4)]


def test_a_header_must_be_confirmed_when_the_label_is_a_position(clean, tmp_path):
    path = write(tmp_path / "a.csv", [HEADER, *ROWS])
    with pytest.raises(DptrainError, match=r"line 1 looks like column names.*dataset\.header=true"):
        result(path, label=-1)
    assert same(result(path, label=-1, header=True), clean)


@pytest.mark.parametrize(("first", "label"), [(ROWS[0], "ill"), ([*ROWS[0][:4], "typo"], -1)])
def test_a_doubtful_first_row_is_asked_about(first, label, tmp_path):
    with pytest.raises(DptrainError, match=r"dataset\.header"):
        result(write(tmp_path / "a.csv", [first, *ROWS[1:]]), label=label)


def test_new_rows_match_training_rows_in_any_column_order(tmp_path):
    config = settings("table", write(tmp_path / "a.csv", [HEADER, *ROWS]), label="outcome", test_share=0)
    encoding, train, _ = encoded(config)
    shuffled = [["CITY", "Visit", "note", "cost", "age"], *([r[3], r[2], "x", r[1], r[0]] for r in ROWS)]
    path = write(tmp_path / "b.csv", [*shuffled, ";;;;", "Lima;;;1e30;"], ";")
    rows = scored(config, encoding, path).rows
    assert len(rows.inputs) == 42 and TARGET not in rows.columns
    assert torch.equal(dense(rows.inputs)[:40], dense(train.inputs)) and dense(rows.inputs).abs().max() <= 3
    assert torch.equal(scored(config, encoding, tmp_path / "a.csv", True).rows.targets, train.targets)
    with pytest.raises(DptrainError, match="no column 'age'"):
        scored(config, encoding, write(tmp_path / "c.csv", [row[:4] for row in shuffled]))


def test_new_rows_without_a_header_may_lack_the_label(tmp_path):
    config = settings("table", write(tmp_path / "a.csv", [r[::-1] for r in ROWS]), label=0, test_share=0)
    encoding, train, _ = encoded(config)
    for path in (tmp_path / "a.csv", write(tmp_path / "b.csv", [r[3::-1] for r in ROWS])):
        assert torch.equal(dense(scored(config, encoding, path).rows.inputs), dense(train.inputs))


@pytest.mark.parametrize(
    "keys",
    [{"sheet": "a"}, {"bounds": {"outcome": [0, 1]}}, {"bounds": {"age": [9, 1]}}, {"drop": "outcome"}],
)
def test_a_setting_that_cannot_act_is_refused(keys, tmp_path):
    with pytest.raises(DptrainError, match=f"dataset.{next(iter(keys))}"):
        result(write(tmp_path / "a.csv", [HEADER, *ROWS]), **keys)


def test_adult_is_read_as_published():
    folder = real_data("adult")
    encoding, train, test = encoded(
        settings("table", folder / "adult.data", test_path=folder / "adult.test", label=14)
    )
    assert (len(train), len(test), encoding.outputs) == (32561, 16281, ["<=50K", ">50K"])
    assert (int(train.targets.sum()), int(test.targets.sum())) == (7841, 3846)


@pytest.mark.parametrize(
    ("header", "label"),
    [([*HEADER[:4], ""], -1), (["age", "", "", "", ""], -1), (["ill", "b", "c", "d", ""], "ill")],
)
def test_a_short_header_never_makes_names_of_the_row_below(header, label, tmp_path):
    with pytest.raises(DptrainError, match="line 2 holds column names or data"):
        result(write(tmp_path / "a.csv", [header, *ROWS]), label=label, header=True)


def test_a_title_is_skipped_when_the_header_is_declared(clean, tmp_path):
    path = write(tmp_path / "a.csv", ["Ward 7", "Exported,2024-05-01", HEADER, *ROWS])
    assert same(result(path, label=-1, header=True), clean)


@pytest.mark.parametrize(
    ("separator", "usual", "added", "key"),
    [
        (",", ["1.025", "70"], ["1.025", '"71,5"'], "decimal"),
        ("\t", ["1.025", "70"], ["1,5", "70"], "decimal"),
        (";", ["1.025", "70.5"], ["1,5", "70"], "decimal"),
        (",", ["01/02/2024", "31/01/2024"], ["01/31/2024", "31/01/2024"], "day_first"),
    ],
)
def test_one_added_row_never_changes_how_the_others_are_read(separator, usual, added, key, tmp_path):
    def inputs(times):
        rows = [["a", "b", "outcome"], *([*usual, i % 2] for i in range(20)), *[[*added, 0]] * times]
        path = write(tmp_path / "a.csv", rows, separator)
        config = settings("table", path, label="outcome", classes=["0", "1"], test_share=0)
        return np.array(read(config, multiplier=1.0).sides.train.inputs)

    np.testing.assert_array_equal(inputs(1)[:, :20], inputs(0))
    with pytest.raises(DptrainError, match=f"dataset.{key}"):
        inputs(30)


def test_other_columns_commas_never_make_thousands_of_a_columns_fractions(tmp_path):
    rows = [["a", "b", "c", "y"], *([["1.025", "1.5"][i % 2], "70,5", "3,5", i % 2] for i in range(20))]
    for separator in "\t;":
        path = write(tmp_path / "a.csv", rows, separator)
        with pytest.raises(DptrainError, match=r"'1\.025' in column 'a'.*dataset\.decimal"):
            read(settings("table", path, label="y"))
        source = read(settings("table", path, label="y", decimal="point"))
        assert [column[0] for column in source.sides.train.inputs] == [1.025, 70.5, 3.5]


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("spellings", [{}, {"number": 1}])
def test_thousands_points_beside_decimal_commas_are_not_taken_for_fractions(form, spellings, tmp_path):
    frame = pd.DataFrame({"a": [f"12.{100 + i} €" for i in range(20)], "b": "1.036,2", "y": [0, 1] * 10})
    path = tmp_path / f"a.{form}"
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[form](path, index=False)
    found = unsurveyed(settings("table", path, label="y"))
    with pytest.raises(DptrainError, match=r"'12\.100 €' in column 'a' could have a decimal or a thousands"):
        found.under(found.answers(statistics()) | {"spellings": spellings})


def test_a_spelling_that_the_noise_alone_chose_is_asked_about(tmp_path):
    path = write(tmp_path / "a.csv", changed(2, lambda c: f"{c.month}/3/2024"))
    found = unsurveyed(settings("table", path, label="outcome"))
    with pytest.raises(DptrainError, match=r"dataset\.day_first"):
        found.under(found.answers(statistics()) | {"spellings": {"date": 1}})


def test_a_setting_that_the_cells_contradict_is_not_asked_for_again(tmp_path):
    path = write(tmp_path / "a.csv", changed(2, lambda c: f"{c:%m/%d/%Y}"))
    with pytest.raises(DptrainError, match=r"'01/13/2024' in column 'visit' does not fit dataset\.day_first"):
        result(path, day_first=True)


def test_new_rows_are_not_read_against_the_training_files_spelling(tmp_path):
    path = write(
        tmp_path / "a.tsv", [["a", "b", "y"], *([80000 + i, "70,5", i % 2] for i in range(20))], "\t"
    )
    config = settings("table", path, label="y")
    with pytest.raises(DptrainError, match=r"dataset\.decimal"):
        scored(config, encoded(config)[0], write(tmp_path / "b.tsv", ["a\tb", "80.000\t70"]))


def test_a_missing_code_is_known_in_any_spelling(tmp_path):
    path = write(tmp_path / "a.csv", ["a,y", "-999.00,0", "-9.99e2,1", "999,0", "2.5,1"])
    (values,) = read(settings("table", path, label="y", missing=[-999], test_share=0)).sides.train.inputs
    np.testing.assert_array_equal(values, [np.nan, np.nan, 999, 2.5])


def test_ids_are_never_merged_silently(tmp_path):
    def source(*ids):
        rows = [["id", "a", "y"], *([each, 1, y] for each in ids for y in "pq")]
        return read(
            settings(
                "table",
                write(tmp_path / "a.csv", rows, ";"),
                label="y",
                user="id",
                missing=[-9],
                test_share=0,
            )
        )

    assert source("1", "1,000", "1.000").units == 2
    assert "count as one person" in told(source("1aB", "1Ab", "2"))
    for placeholder in ("unknown", "-9"):
        with pytest.raises(DptrainError, match=r"line 4: its dataset\.user is missing"):
            source("1", placeholder, placeholder, "2")


def test_quotes_that_join_lines_are_noted(tmp_path):
    path = write(tmp_path / "a.csv", ["a,y", '"open', "and", 'shut",p', *["c,p", "d,q"] * 2])
    assert "quotes join lines 2 to 4" in told(read(settings("table", path, label="y", test_share=0)))
