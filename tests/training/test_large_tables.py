"""A large table: its default batch and steps, and the part of it that is measured after training."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import config_of, summary_of

import dptrain
from dptrain.data.encoding import Encoding, TableInputs
from dptrain.data.rows import Rows, Stored
from dptrain.gradients.failures import Failures
from dptrain.metrics import sampled_units
from dptrain.metrics.row_results import Measure
from dptrain.privacy.randomness import Keystream
from dptrain.privacy.statistics import Statistics
from dptrain.releases.run_length import batch_size_and_steps


@pytest.mark.parametrize(
    ("size", "settings", "expected"),
    [
        (1000, [], (125, 240)),
        (16_384, [], (2048, 240)),
        (245_760, [], (2048, 240)),
        (1_000_000, [], (4132, 485)),
        (16_000_000, [], (16_525, 1937)),
        (1_024_000, ["train.epochs=30"], (1024, 30_000)),  # as every run of the first release has saved
        (1_024_000, ["train.batch_size=512"], (512, 60_000)),
        (1_024_000, ["train.steps=7"], (1024, 7)),
        (1_024_000, ["model=mlp"], (1024, 30_000)),
        (1_024_000, ["noise=correlated"], (1024, 30_000)),
    ],
)
def test_a_large_table_takes_fewer_epochs_unless_anything_is_set(size, settings, expected):
    assert batch_size_and_steps(config_of("dataset=table", *settings), size) == expected


def test_a_person_is_measured_with_all_their_rows_or_with_none():
    torch.manual_seed(0)
    users = torch.arange(4000).repeat(3)
    taken = sampled_units.sampled_rows(Rows.of(Stored(users), users=users), rate=0.25)
    rows_of_each = users[taken].bincount()
    assert rows_of_each.unique().tolist() == [0, 3]
    assert len(taken) / len(users) == pytest.approx(0.25, abs=0.03)


def test_the_rate_follows_a_noised_count_of_people_that_is_paid_for(monkeypatch):
    monkeypatch.setattr(sampled_units, "_MOST_UNITS", 100)
    users = torch.arange(5000).repeat(2)
    rows = Rows.of(Stored(users), users=users)
    encoding = Encoding([1], ["a", "b"], table=TableInputs([], [], 20_000))
    counts = []
    for draw in range(200):
        statistics = Statistics(3.0, Keystream(bytes(32), f"draw {draw}"))
        rate, share_left = sampled_units.rate_for_test_side(rows, encoding, statistics)
        counts.append(100 / rate)
    assert np.mean(counts) == pytest.approx(5000, abs=10)
    assert (3.0 / np.std(counts)) ** 2 == pytest.approx(1 - share_left, rel=0.3)
    with pytest.raises(RuntimeError, match="budget left"):
        statistics.release(np.zeros(1), 1.0, share_left + 1e-6)


def test_the_report_says_what_share_of_the_test_rows_was_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(sampled_units, "_MOST_UNITS", 500)
    x = np.random.default_rng(0).normal(size=10_000).round(2)
    pd.DataFrame({"x": x, "y": np.where(x > 0, "yes", "no")}).to_csv(tmp_path / "t.csv", index=False)
    settings = ["dataset=table", f"dataset.path={tmp_path}/t.csv", "dataset.label=y", "dataset.user=row"]
    settings += ["train.steps=20", "privacy.epsilon=8", "privacy.insecure_seed=0"]
    dptrain.run([*settings, f"hydra.run.dir={tmp_path}/run"])
    summary = summary_of(tmp_path / "run")
    assert summary["test_measured_share"] == pytest.approx(0.25, abs=0.03)
    assert np.sum(summary["test_confusion_matrix"]) == pytest.approx(500, abs=80)
    assert summary["test_accuracy"] > 0.9
    assert "Test measured share" in (tmp_path / "run" / "report.html").read_text()


def test_a_model_that_seeds_the_generators_has_no_say_in_the_sample():
    rows = Rows.of(Stored(torch.arange(300.0)[:, None]))

    def results(batch):
        torch.manual_seed(0)
        return {"row": batch["input"][:, 0]}

    def sample():
        measure = Measure(results, torch.nn.Identity(), None, True, rows.take(torch.arange(2)), Failures())
        return measure.tallied(
            rows, Statistics(1.0, Keystream(bytes(32), "test"), 1e-9), 100, None, rate=0.5
        )[0]["row"].tolist()

    assert sample() != sample()
