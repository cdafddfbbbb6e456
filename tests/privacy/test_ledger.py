import pytest

from dptrain.errors import DptrainError
from dptrain.privacy.charge import Charge
from dptrain.privacy.ledger import Ledger, Release


def steps(count):
    return [Charge("gaussian", 1.0, 0.1, count)]


def test_the_last_line_of_each_segment_counts(tmp_path):
    path = tmp_path / "ledger"
    ledger = Ledger(path)
    ledger.charge(3, steps(3))
    ledger.charge(5, steps(5))
    before = path.read_bytes()
    Ledger(path).charge(7, steps(2))
    assert path.read_bytes().startswith(before)
    assert (Ledger(path).steps, Ledger(path).charges) == (7, steps(5) + steps(2))


def test_an_unfinished_line_is_replaced_and_a_damaged_one_refused(tmp_path):
    path = tmp_path / "ledger"
    Ledger(path).charge(3, steps(3))
    path.write_bytes(path.read_bytes() + b'{"format_ver')
    Ledger(path).charge(4, steps(1))
    assert Ledger(path).charges == steps(3) + steps(1)
    path.write_bytes(path.read_bytes().replace(b"1.0", b"NaN", 1))
    with pytest.raises(DptrainError, match="line 1"):
        Ledger(path)


def test_a_look_between_steps_neither_repeats_nor_replaces_their_charge(tmp_path):
    ledger, look = Ledger(tmp_path / "ledger"), Charge("gaussian", 9.0, 1.0, 1, "test")
    ledger.charge(3, steps(3))
    ledger.release_between_steps("look", Release(0.5, [look]))
    ledger.charge(5, steps(5))
    assert Ledger(ledger.path).charges == [*steps(5), look]


def test_a_merged_ledger_has_the_same_cost_however_the_run_was_divided(tmp_path):
    naming = Charge("gaussian", 4.0, 1.0, 1, failure=1e-9)

    def merged(name, stops):
        path = tmp_path / name
        Ledger(path).release("survey", Release(["a"], [naming]))
        for _ in range(2):  # the preprocessing was lost once, and paid for again
            Ledger(path).charge(0, [naming])
        for start, stop in zip([0, *stops], stops, strict=False):
            Ledger(path).charge(stop, steps(stop - start))
        path.write_text(Ledger(path).merged_text())
        return path

    assert merged("whole", [9]).read_text() == merged("stopped", [2, 3, 9]).read_text()
    ledger = Ledger(tmp_path / "stopped")
    assert ledger.charges == [naming, Charge("gaussian", 4.0, 1.0, 2, failure=2e-9), *steps(9)]
    assert (ledger.steps, ledger.releases) == (9, {"survey": Release(["a"], [naming])})
