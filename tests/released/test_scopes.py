"""A run whose epsilon did not cover its folder never comes to say that it does, and the others still do."""

import shutil
from pathlib import Path

import pytest
import torch
from recorded import (
    EXPECTED,
    FIXTURES,
    answers_yes,
    assert_not_called_covered,
    copy_here,
    folders,
    for_folders,
    shows,
    succeeded,
    was_covered,
)
from support import summary_of


def uncovered_runs(folder):
    runs = [run for run in EXPECTED[folder]["finished"] if run != "export"]
    return [Path(run) for run in runs if not was_covered(summary_of(folder / run))]


@pytest.fixture
def without_onnx(monkeypatch):
    """The graph says nothing about scope, and takes most of an export's time."""
    pytest.importorskip("onnxscript", reason="needs the export extra")

    def fail(*arguments, **options):
        raise RuntimeError("not converted")

    monkeypatch.setattr(torch.onnx, "export", fail)


def assert_export_not_called_covered(cli, run, moved):
    place = Path("exports", run)
    code = [word for word in moved if word.startswith("model.target=")]
    succeeded(cli("export", run, *code, "-o", place))
    assert_not_called_covered(place)


@folders("run")
def test_a_report_that_is_written_again_gives_the_same_answer(cli, folder):
    for name in copy_here(folder)["finished"]:
        run, then = Path(name), summary_of(folder / name)
        if name != "export":
            succeeded(cli("report", run))
            page = run / "report.html"
            assert summary_of(run) == then
            assert answers_yes(page) == was_covered(then)
            if not then["private"]:
                assert "NOT private" in page.read_text("utf-8")
            elif then.get("ended_early"):
                assert shows(page, then["planned_epsilon"])
            else:
                assert shows(page, then["epsilon"])
        if not was_covered(then):
            assert_not_called_covered(run)


@for_folders([folder for folder in EXPECTED if uncovered_runs(folder)])
def test_a_new_export_of_a_run_that_was_not_covered_says_so(cli, without_onnx, folder):
    expected = copy_here(folder)
    for run in uncovered_runs(folder):
        assert_export_not_called_covered(cli, run, expected["moved"])


@pytest.mark.parametrize("name", ["finished", "stopped"])
def test_the_first_releases_table_is_not_called_covered(cli, without_onnx, name):
    run = shutil.copytree(FIXTURES / "format1" / name, Path(name))
    succeeded(cli("resume", run, f"dataset.path={FIXTURES / 'format1/rows.csv'}"))
    succeeded(cli("report", run))
    assert_not_called_covered(run)
    assert_export_not_called_covered(cli, run, [])
