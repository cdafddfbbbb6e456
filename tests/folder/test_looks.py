"""The noised looks at the test side during training."""

import math

import clinic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import metrics_of, summary_of

import dptrain
from dptrain.privacy.accounting import spent
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.looks import look_steps, report_steps


def looks_of(run):
    return {
        name: release for name, release in Ledger(run / "ledger.jsonl").releases.items() if "look" in name
    }


def test_five_looks_show_learning_and_take_a_fifth_of_the_test_sides_budget(cli, tmp_path):
    result = cli(*clinic.table(tmp_path, people=2000), "train.epochs=6", "hydra.run.dir=run")
    run, ledger = tmp_path / "run", Ledger(tmp_path / "run/ledger.jsonl")
    looks, lines = looks_of(run), [line for line in metrics_of(run) if "test_accuracy" in line]
    assert len(looks) == 5 and len(lines) == 6 == result.out.count("test accuracy")
    for line, look in zip(lines, looks.values(), strict=False):
        assert look.value.keys() == {"test_accuracy", "test_accuracy_interval"}
        assert look.value.items() <= line.items()
    assert lines[4]["test_accuracy"] == pytest.approx(summary_of(run)["test_accuracy"], abs=0.1)
    assert lines[4]["test_accuracy"] > 0.75

    of_the_test_side = [charge for charge in ledger.charges if charge.side == "test"]
    precisions = [charge.multiplier**-2 for charge in of_the_test_side]
    assert [each / sum(precisions) for each in precisions] == pytest.approx([0.04] * 5 + [0.8])
    assert 2.98 < spent(of_the_test_side, 1e-5).epsilon <= summary_of(run)["epsilon"] <= 3
    assert sum(charge.count for charge in ledger.charges if charge.rate < 1) == summary_of(run)["steps"]


def test_too_few_units_get_no_looks_and_a_callback_still_reads_a_number(tmp_path):
    seen = []
    words = [*clinic.arrays(tmp_path), "privacy.epsilon=1", "dataset.classes=2", "train.epochs=2"]
    dptrain.run(
        [*words, f"hydra.run.dir={tmp_path}/run"], callback=lambda line: seen.append(line["test_accuracy"])
    )
    assert not looks_of(tmp_path / "run") and math.isnan(seen[0])


@given(st.integers(1, 3000), st.integers(1, 500), st.integers(1, 500))
def test_looks_are_distinct_steps_before_the_last(steps, batch_size, others):
    reports = report_steps(steps, batch_size + others, batch_size)
    looks = look_steps(steps, reports, 1.0, 1000)
    assert len(set(looks)) == min(5, steps - 1) and all(0 < step < steps for step in looks)
    assert list(looks) == sorted(looks)
