"""What a cell means: declared types and values, missing labels, codes and units, and what a run saved."""

from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from own_data import dense, encoded, findings_of, read, settings, statistics, told, unsurveyed, write
from table_grids import resumed, scored

from dptrain.data import earlier_splits
from dptrain.data.encoding import SPLIT
from dptrain.errors import DptrainError
from dptrain.findings.about_cells import (
    CodesReadAsNumbers,
    EmptyNewColumn,
    NumbersReadAsCategories,
    RestoredCode,
    RowsWithoutInputs,
    TwinCodes,
)


def config_of(path, **keys):
    return settings("table", path, **{"label": "y", "test_share": 0} | keys)


def column(values, times=30):
    return [["c", "y"], *([value, n % 2] for n in range(times) for value in values)]


def distinct_inputs(config):
    return len(dense(encoded(config)[1].inputs).unique(dim=0))


def saved_as(kind, tmp_path, values):
    frame = pd.DataFrame(column(values)[1:], columns=["c", "y"])
    path = tmp_path / f"a.{kind}"
    if kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif kind == "parquet":
        frame.to_parquet(path)
    else:
        book = openpyxl.Workbook()
        for row in column(values):
            book.active.append(row)
        book.save(path)
    return path


@pytest.mark.parametrize("mark", [".", ".a", "._", "-"])
def test_a_mark_of_a_missing_label_is_no_class(tmp_path, mark):
    path = write(tmp_path / "a.csv", [["x", "y"], *([n, [0, 1, mark][n % 3]] for n in range(30))])
    with pytest.raises(DptrainError, match=r"(?s)line 4: .*missing.*dataset\.skip_unlabelled"):
        unsurveyed(config_of(path))
    # A dash alone could be the class that goes with a plus.
    for keys in [{"missing": ["-"]}, {"classes": ["0", "1"]}] if mark == "-" else [{}]:
        encoding, train, _ = encoded(config_of(path, skip_unlabelled=True, **keys))
        assert (encoding.outputs, len(train)) == (["0", "1"], 20)
    assert len(encoded(config_of(path, classes=["0", "1", mark]))[1]) == 30


@pytest.mark.parametrize("classes", [["+", "-"], ["1", "2", "unknown"]])
def test_a_sign_or_a_word_may_be_a_class(tmp_path, classes):
    path = write(tmp_path / "a.csv", [["x", "y"], *enumerate(classes * 5)])
    assert encoded(config_of(path))[0].outputs == classes


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "xlsx"])
@pytest.mark.parametrize("codes", [["042", "0042"], ["345.1", "345.10"]])
def test_codes_stored_as_text_stay_apart(tmp_path, kind, codes):
    config = config_of(saved_as(kind, tmp_path, codes))
    if kind == "parquet" or "042" in codes:
        assert findings_of(NumbersReadAsCategories, read(config))
    else:  # no cell shows alone that it is a code
        with pytest.raises(DptrainError, match=r"would be one number.*dataset\.categorical"):
            unsurveyed(config)
        config.dataset.categorical = "c"
    assert distinct_inputs(config) == 2


@pytest.mark.parametrize("codes", [["250", "250.0", "250.00"], ["NA", None, "EU"], ["345", "401", "V30"]])
def test_a_schemas_text_is_taken_at_its_word(tmp_path, codes):
    assert distinct_inputs(config_of(saved_as("parquet", tmp_path, codes))) == 3


def test_which_typed_columns_are_numbers(tmp_path):
    def kind(path, **keys):
        return read(config_of(path, **keys)).columns[0].kind

    assert kind(saved_as("parquet", tmp_path, ["10001", "94110"])) == "category"
    assert kind(tmp_path / "a.parquet", bounds={"c": [0, 99999]}) == "number"
    assert kind(saved_as("parquet", tmp_path, ["71 kg", "80 kg"])) == "number"
    assert kind(saved_as("xlsx", tmp_path, ["71", "80.5"])) == "number"
    pd.DataFrame({"c": [np.nan] * 4, "y": [0, 1] * 2}).to_parquet(tmp_path / "a.parquet")
    assert kind(tmp_path / "a.parquet") == "number"


@pytest.mark.parametrize("word", ["NA", "?", "null", "n.a."])
def test_a_declared_category_is_not_missing(tmp_path, word):
    config = config_of(write(tmp_path / "a.csv", column([word, "", "EU"])), categories={"c": [word, "EU"]})
    encoding, train, _ = encoded(config)
    assert distinct_inputs(config) == 3
    assert torch.equal(dense(scored(config, encoding, config.dataset.path).rows.inputs), dense(train.inputs))
    del encoding.table.columns[0]["present"]  # as the first release saved it
    train, _ = resumed(config, encoding).encode(encoding)
    assert len(dense(train.inputs).unique(dim=0)) == 2


@pytest.mark.parametrize(("trained", "given"), [("02139", "2139"), ("2139", "02139"), ("345.10", "345.1")])
def test_a_code_that_lost_or_gained_zeros_is_known_again(tmp_path, trained, given):
    config = config_of(write(tmp_path / "a.csv", column([trained, "10001"])), categorical="c")
    new = scored(config, encoded(config)[0], write(tmp_path / "b.csv", ["c", trained, given, "10001"]))
    first, second, other = dense(new.rows.inputs)
    assert torch.equal(first, second) and not torch.equal(first, other)
    assert new.findings[0] == RestoredCode("column 'c'", given, trained)


def test_codes_that_differ_by_zeros_in_training_are_noted(tmp_path):
    path, test = write(tmp_path / "a.csv", column(["02139", "10001"])), tmp_path / "b.csv"
    assert CodesReadAsNumbers("column 'c'", "c") in read(config_of(path)).findings
    write(test, column(["2139"]))
    notes = read(config_of(path, categorical="c", test_path=test, test_share=None)).findings
    assert TwinCodes("column 'c'", "02139", "2139") in notes


def test_new_rows_are_held_to_the_saved_unit(tmp_path):
    def notes(trained, given):
        config = config_of(write(tmp_path / "a.csv", column([trained.format(n) for n in range(10, 20)])))
        return scored(config, encoded(config)[0], write(tmp_path / "b.csv", ["c", given.format(15)])).findings

    for trained, given in (("{} kg", "{} lb"), ("${}", "€{}")):
        with pytest.raises(DptrainError, match="convert it"):
            notes(trained, given)
    assert notes("{}%", "{}")[0].trained_unit == "%"
    assert not notes("{} kg", "{}") and not notes("{}.5 kg", "-{}KG")[1:]


@pytest.mark.parametrize("row", [["", "a"], [3, "NA"]])
def test_an_empty_column_of_new_rows_is_noted(tmp_path, row):
    rows = [["n", "c", "y"], *([n % 9, "ab"[n % 2], n % 2] for n in range(60))]
    config = config_of(write(tmp_path / "a.csv", rows))
    (note,) = scored(config, encoded(config)[0], write(tmp_path / "b.csv", [["n", "c"], row, row])).findings
    assert note == EmptyNewColumn(str(tmp_path / "b.csv"), "c" if row[0] else "n")


def test_a_new_row_without_any_value_is_noted(tmp_path):
    rows = [["x", "kind", "y"], *([n, "ab"[n % 2], n % 2] for n in range(30))]
    config = config_of(write(tmp_path / "a.csv", rows))
    new = write(tmp_path / "b.csv", [["x", "kind"], [1, ""], ["-", ""], ["", "a"]])
    (note,) = scored(config, encoded(config)[0], new).findings
    assert note == RowsWithoutInputs(f"{new}, line 3", count=1)


def test_a_small_training_file_raises_no_alarm_about_itself(tmp_path):
    rows = [["n", "c", "y"], *([50 + n % 9, "abc"[n % 3], n % 2] for n in range(60))]
    config = config_of(write(tmp_path / "a.csv", rows))
    source = read(config)
    for seed in range(40):
        assert not scored(config, source.fit(statistics(20.0, seed)), config.dataset.path).findings


def test_a_saved_run_reads_its_data_by_the_saved_types_and_spellings(tmp_path):
    def rows(days, code):
        return [["seen", "c", "y"], *([f"{day}/02/2024", code, day % 2] for day in days)]

    config = config_of(write(tmp_path / "a.csv", rows(range(1, 29), "k")))
    encoding, before, _ = encoded(config)
    write(tmp_path / "a.csv", rows(range(1, 9), "7"))
    after, _ = resumed(config, encoding).encode(encoding)
    assert torch.equal(dense(after.inputs)[:, 0], dense(before.inputs)[:8, 0])


def test_curly_quotes_and_dashes_are_plain_ones_except_in_a_released_run(tmp_path):
    rows = [
        ["c", "y"],
        *([f"O{mark}Hare", f"can{mark}t" if n % 2 else "can"] for n in range(20) for mark in "'\u2019"),
    ]
    config = config_of(write(tmp_path / "a.csv", rows))
    encoding = encoded(config)[0]
    assert distinct_inputs(config) == 1 and len(encoding.outputs) == 2
    del encoding.table.columns[0]["typography"]
    released = replace(encoding, outputs=["can", "can't", "can\u2019t"])
    new = scored(config, released, config.dataset.path, labelled=True).rows
    assert len(dense(new.inputs).unique(dim=0)) == 2 and new.targets[:4].tolist() == [0, 0, 1, 2]


def test_a_zone_name_with_several_meanings_is_noted(tmp_path):
    path = write(tmp_path / "a.csv", column(["2024-03-01 10:00:00 CST"]))
    assert "names several time zones" in told(read(config_of(path)))


def test_a_saved_run_is_not_asked_about_its_header_and_keeps_its_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    for row in [["q", "r"], *([None if n else "north", "ab"[n % 2]] for n in range(20))]:
        book.active.append(row)
    book.active.merge_cells("A2:A21")
    book.save(tmp_path / "a.xlsx")
    config = config_of(tmp_path / "a.xlsx", label=-1)
    with pytest.raises(DptrainError, match=r"dataset\.header"):
        read(config)
    encoding = encoded(config_of(tmp_path / "a.xlsx", label=-1, header=True))[0]
    for split, filled in ((SPLIT, 20), (earlier_splits.FIRST, 1)):
        source = resumed(config, replace(encoding, split=split))
        assert np.count_nonzero(source.sides.train.inputs[0]) == filled


def test_a_name_that_a_list_cut_at_its_comma_is_found(tmp_path):
    path = write(tmp_path / "a.csv", ['x,"Cost, EUR",z,y', *(f"{n},5,6,{n % 2}" for n in range(9))])
    assert [each.name for each in read(config_of(path, drop=["Cost", "EUR", "z"])).columns] == ["x"]


def test_numbered_answers_are_categories_and_not_numbers_with_a_unit(tmp_path):
    rows = [[("1. Yes", "2. No", "1. Yes")[i % 3], f"{i}.5 kg", i % 2] for i in range(30)]
    source = read(
        settings("table", write(tmp_path / "a.csv", [["insured", "weight", "y"], *rows]), label="y")
    )
    assert [column.kind for column in source.columns] == ["category", "number"]
