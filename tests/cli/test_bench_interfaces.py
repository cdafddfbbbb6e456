"""scripts/bench_interfaces.py, on cells whose readings are made up."""

import sys

import bench_interfaces
import interfaces
import pytest

CELLS = """
from interfaces import Cell, Reading

def absent(scale, folder):
    import no_such_peer

CELLS = [
    Cell("near", "5 rows", "plain", 3, lambda scale, folder: Reading(0.002 * scale, 0.001), 1.8),
    Cell("far", "5 rows", "plain", 1.2, lambda scale, folder: Reading(3000, 2000, "MB"), 1.8),
    Cell("absent", "5 rows", "a peer", None, absent),
    Cell("broken", "5 rows", "plain", 1, lambda scale, folder: 1 / 0),
]
"""


@pytest.fixture
def table(tmp_path, monkeypatch, capsys):
    (tmp_path / "invented.py").write_text(CELLS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(interfaces, "__path__", [str(tmp_path)])
    monkeypatch.setattr(
        bench_interfaces, "measure", lambda *cell: bench_interfaces.measure_here(*cell, tmp_path)
    )

    def run(*arguments):
        status = bench_interfaces.main(list(arguments))
        return status, [line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines()[3:]]

    yield run
    sys.modules.pop("interfaces.invented", None)


def test_the_worst_gap_comes_first_and_only_an_error_fails(table):
    status, rows = table("--size", "usual")
    assert status == 1
    assert [(row[0], row[2], row[5], row[6]) for row in rows] == [
        ("invented.broken", "fails", "-", "-"),
        ("invented.far", "3,000 MB", "1.50", "1.2, MISSED"),
        ("invented, median", "1.75 x", "1.75", "1.8, met"),
        ("invented.near", "2 ms", "2.00", "3, met"),
        ("invented.absent", "skipped", "-", "-"),
    ]


def test_chosen_cells_run_at_both_sizes(table):
    status, rows = table("invented.n*", "*.absent")
    assert status == 0
    assert [(row[1], row[5]) for row in rows if row[0] == "invented.near"] == [
        ("10 x 5 rows", "20.00"),
        ("5 rows", "2.00"),
    ]
    with pytest.raises(SystemExit):
        table("invented.mistyped")
