"""No sheet of a workbook is left out silently, and none is read twice."""

import openpyxl
import pytest
from own_data import encoded, read, settings, told
from table_grids import grid_of, scored, texts

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.findings import Objected
from dptrain.findings.about_files import FirstSheetRead
from dptrain.formats.header import Expected
from dptrain.formats.opening import read_grid

HEADER = ["age", "ward", "y"]
NOTES = [["variable", "meaning"], ["age", "in years"], ["y", "whether they died"]]


def table(start, count):
    return [HEADER, *([age, "ab"[age % 3 % 2], "pq"[age % 2]] for age in range(start, start + count))]


def book(path, sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def source(path, **keys):
    return read(settings("table", path, label="y", test_share=0, **keys))


@pytest.mark.parametrize(
    ("others", "offer"),
    [
        ({}, "all"),
        ({"Sheet3": []}, "all"),
        ({"Notes": NOTES}, ["2023", "2024"]),
        ({"All": []}, ["2023", "2024"]),
    ],
)
def test_sheets_with_the_same_columns_stop_the_run_and_the_offer_reads_them(others, offer, tmp_path):
    later = [["Ward list"], [], *(row[::-1] for row in table(40, 30))]
    path = book(tmp_path / "a.xlsx", {"2023": table(20, 20), "2024": later} | others)
    with pytest.raises(Objected, match="'2023', '2024' have the same columns") as stop:
        source(path)
    assert stop.value.objection.remedy() == ("dataset.sheet", offer)
    assert source(path, sheet=offer).units == 50
    grid = grid_of(path, sheet=offer)
    assert texts(grid)["age"] == [str(age) for age in range(20, 70)]
    assert grid.where(20).endswith("row 4 of sheet '2024'")


def test_one_persons_sheet_does_not_decide_how_a_column_is_spelled(tmp_path):
    path = book(tmp_path / "a.xlsx", {"new": [["AGE", "ward", "y"], [19, "a", "p"]], "all": table(20, 20)})
    config = settings("table", path, label="y", sheet=["new", "all"])
    config.privacy.scope = "folder"
    with pytest.raises(Objected, match="'AGE' and 'age'"):
        read(config)


def test_a_named_sheet_is_read_alone_and_the_others_are_named(tmp_path):
    path = book(tmp_path / "a.xlsx", {"2023": table(20, 20), "2024": table(40, 30)})
    for setting in (2024, "2024", [2024]):
        chosen = source(path, sheet=setting)
        assert chosen.units == 30 and "the same columns are in '2023'" in told(chosen)
    with pytest.raises(DptrainError, match="are 2023, 2024"):
        source(path, sheet=[2023, 2025])


def test_a_sheet_of_notes_stops_nothing_unless_it_is_asked_for(tmp_path):
    path = book(tmp_path / "a.xlsx", {"Data": table(20, 20), "Notes": NOTES})
    assert source(path).units == 20
    with pytest.raises(DptrainError, match="'Notes'"):
        source(path, sheet="all")


def test_a_column_that_one_sheet_lacks_is_named(tmp_path):
    wider = [[*row, "bmi" if row is HEADER else 25] for row in table(40, 30)]
    path = book(tmp_path / "a.xlsx", {"A": table(20, 20), "B": wider})
    with pytest.raises(DptrainError, match="have the same columns"):
        source(path)
    with pytest.raises(DptrainError, match="only one has 'bmi'"):
        source(path, sheet="all")


def test_an_extract_of_another_sheet_is_not_read_as_more_people(tmp_path):
    path = book(tmp_path / "a.xlsx", {"Everyone": table(20, 60), "Young": table(20, 15)})
    with pytest.raises(DptrainError, match="15 rows are in both"):
        source(path, sheet="all")
    few_values = [HEADER, *([1, "a", "pq"[row % 2]] for row in range(30))]
    assert source(book(path, {"A": few_values, "B": few_values}), sheet="all").units == 60


def test_scoring_takes_no_single_sheet_of_several_unasked(tmp_path):
    one = book(tmp_path / "a.xlsx", {"Data": table(20, 40)})
    two = book(tmp_path / "b.xlsx", {"May": table(20, 5), "June": table(30, 7)})
    config = settings("table", one, label="y")
    encoding, _, _ = encoded(config)
    with pytest.raises(DptrainError, match=r"dataset\.sheet=all"):
        scored(config, encoding, two)
    config.dataset.sheet = "all"
    assert len(scored(config, encoding, two).rows) == 12
    config.dataset.sheet = ["May", "June"]  # as training may have had it
    assert len(scored(config, encoding, one).rows) == 40


def test_a_run_of_the_first_reading_keeps_its_first_sheet(tmp_path):
    path = book(tmp_path / "a.xlsx", {"A": table(20, 20), "B": table(40, 30)})
    grid = read_grid(path, DatasetConfig(), Expected(True, ["y"], first_reading=True))
    assert len(grid) == 20 and grid.findings == (FirstSheetRead(path, "A", 2),)
