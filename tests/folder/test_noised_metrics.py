"""A noised metric's interval holds the exact one, and a metric that would mislead is marked as drowned."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from dptrain.data.encoding import Encoding
from dptrain.metrics.risk_histogram import BIAS_LEFT
from dptrain.objectives import build_objective
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

TRIALS = 60
# These may be near 0, or rest on the few rows with the highest scores. Others are within 15% of their value.
WIDEST = {"calibration_error": 0.03, "brier": 0.02, "average_precision": 0.14}


def classes(rows, count, scale, shift=0.0):
    random = np.random.default_rng(0)
    truth = random.choice(count, rows, p=np.arange(count, 0, -1) / sum(range(count + 1)))
    outputs = scale * (random.normal(size=(rows, count)) + 1.5 * np.eye(count)[truth]) + shift * np.arange(
        count
    )
    return "classification", outputs, truth


def quantities(rows, scale):
    random = np.random.default_rng(0)
    targets = scale * random.normal(size=(rows, 2))
    return "regression", targets + scale * random.normal(0, 0.5, (rows, 2)), targets


def labels(rows):
    random = np.random.default_rng(0)
    targets = random.random((rows, 3)) < 0.3
    return "multilabel", 2 * targets + random.normal(-1, 1, (rows, 3)), targets * 1.0


def prepared(kind, outputs, targets):
    """The exact metrics, and a function from Statistics to the noised ones."""
    objective, encoding = (
        build_objective({"kind": kind}),
        Encoding([1], list(map(str, range(outputs.shape[1])))),
    )
    objective._weights = None
    tensors = torch.from_numpy(outputs), torch.from_numpy(targets)
    losses = objective.losses(*tensors)
    exact = {"loss": float(losses.mean())} | objective.metrics(*tensors, encoding, True)
    exact.pop("confusion_matrix", None)
    results = {"loss": losses.numpy(), "outputs": outputs, "targets": targets * 1.0}
    return exact, lambda statistics: objective.noised_metrics(
        results, encoding, Tally.of(statistics, len(outputs), None)
    )


def trials(kind, outputs, targets, multiplier=3.73, count=TRIALS):
    """The exact metrics, their evidence, and that many noised releases."""
    exact, release = prepared(kind, outputs, targets)
    found = [release(Statistics(multiplier, Keystream(new_key(), "test"))) for _ in range(count)]
    return exact, exact.pop("evidence"), found


def table_figures(exact, noised):
    """(exact figure, noised one, its interval) for each rate and mean of the evidence that is given."""
    shown = {each["output"]: each for each in exact.get("classes") or exact["targets"]}
    for each in noised.get("classes") or noised["targets"]:
        true = shown[each["output"]]
        for row, found in [
            (true, each),
            *zip(true.get("thresholds", []), each.get("thresholds", []), strict=True),
        ]:
            for name, value in row.items():
                if found.get(f"{name}_interval") is not None and value is not None:
                    yield value, found[name], found[f"{name}_interval"]


@pytest.mark.parametrize(
    "case",
    [
        classes(6000, 2, 1.0),
        classes(6000, 2, 2.0),
        classes(6000, 2, 0.05, shift=-3),
        classes(6000, 5, 1.0),
        quantities(6000, 1.0),
        quantities(6000, 1e5),
        labels(6000),
    ],
    ids=["two", "confident", "timid", "five", "regression", "salaries", "multilabel"],
)
def test_the_interval_holds_the_exact_metric(case):
    exact, evidence, found = trials(*case)
    for name, value in exact.items():
        estimates = [each[name] for each in found]
        assert sum(each.drowned for each in estimates) <= 1, name  # noise sets 1 cap in 5,000 far too high
        assert np.mean([abs(each.value - value) <= each.interval for each in estimates]) >= 0.8, name
        assert np.median([each.interval for each in estimates]) < max(
            0.15 * abs(value), WIDEST.get(name, 0)
        ), name
    figures = [figure for each in found for figure in table_figures(evidence, each["evidence"].value)]
    assert len(figures) >= 3 * TRIALS
    assert np.mean([abs(noised - value) <= interval for value, noised, interval in figures]) >= 0.88


@pytest.mark.parametrize(
    "case", [classes(25, 2, 1.0), classes(150, 50, 1.0), quantities(25, 1.0), labels(25)]
)
def test_a_figure_that_is_given_from_few_rows_is_still_within_its_interval(case):
    exact, _, found = trials(*case)
    given = [(each[name], value) for each in found for name, value in exact.items() if not each[name].drowned]
    assert len(given) < 0.6 * len(exact) * TRIALS
    assert (
        sum(abs(estimate.value - value) > estimate.interval for estimate, value in given)
        <= 0.1 * len(exact) * TRIALS
    )


def test_one_huge_salary_cannot_be_read_back_from_the_errors():
    kind, outputs, targets = quantities(6000, 1.0)
    targets[0] = 1e9
    exact, _, found = trials(kind, outputs, targets)
    assert exact["rmse"] ** 2 / exact["mae"] == pytest.approx(1e9, rel=0.01)
    assert all(each[name].cap < 10 for each in found for name in ("rmse", "mae", "r2"))
    assert all(each["rmse"].value ** 2 / each["mae"].value < 1 for each in found)


def one_quantity(rows):
    kind, outputs, targets = quantities(rows, 1.0)
    return kind, outputs[:, :1] + 0.3, targets[:, :1]


EACH_KIND = pytest.mark.parametrize(
    "case",
    [classes(1500, 2, 1.0), classes(1500, 4, 1.0), labels(1500), one_quantity(1500), quantities(1500, 1.0)],
    ids=["two", "four", "multilabel", "one target", "two targets"],
)


@EACH_KIND
def test_with_little_noise_every_figure_is_the_exact_one(case):
    exact, evidence, (found,) = trials(*case, multiplier=1e-4, count=1)
    for name, value in exact.items():
        binned = name in ("auroc", "average_precision")
        assert found[name].value == pytest.approx(value, abs=0.004 if binned else 1e-4), name
    tables = found["evidence"].value
    figures = np.array(list(table_figures(evidence, tables)))
    assert len(figures) >= (100 if "classes" in tables else 2)
    np.testing.assert_allclose(figures[:, 1], figures[:, 0], atol=0.002)
    for true, noised in zip(evidence.get("classes", []), tables.get("classes", []), strict=True):
        for name in ("predicted", "observed"):  # a band of exactly 20 rows may join its neighbour
            means = [
                sum(group["rows"] * group[name] for group in each["reliability"]) for each in (true, noised)
            ]
            assert means[0] == pytest.approx(means[1], abs=0.05)
        curve = np.array([[point["sensitivity"], point["precision"]] for point in noised["precision_recall"]])
        gaps = [
            np.interp(p["sensitivity"], *curve.T) - p["precision"] for p in true["precision_recall"][4:-1]
        ]
        assert np.abs(gaps).mean() < 0.02
    for target in tables.get("targets", []):
        mean = sum(group["rows"] * group["observed"] for group in target["groups"]) / 1500
        assert len(target["groups"]) == 10 and mean == pytest.approx(target["true_mean"], abs=1e-3)


class Taped(Statistics):
    """Keeps each exact query and its answer, or gives the answers of an earlier tape."""

    def __init__(self, earlier=None):
        super().__init__(0.5, Keystream(new_key(), "test"))
        self.earlier, self.queries, self.shares, self.answers = earlier, [], [], []

    def release(self, values, sensitivity, share):
        answer = super().release(values, sensitivity, share)
        self.queries.append(values / sensitivity)
        self.shares.append(share)
        self.answers.append(self.earlier.answers[len(self.answers)] if self.earlier else answer)
        return self.answers[-1]


@EACH_KIND
def test_one_more_row_changes_nothing_but_the_charged_releases(case):
    kind, outputs, targets = case
    found = prepared(*case)[1](tape := Taped())
    assert 0.99 < sum(tape.shares) <= 1
    for odd in (40.0, -40.0, 0.0, np.nan):
        row = odd * np.eye(outputs.shape[1])[-1:]
        release = prepared(kind, np.vstack([outputs, row]), np.concatenate([targets, targets[:1]]))[1]
        other = Taped(tape)
        assert repr(release(other)) == repr(found)
        assert other.shares == tape.shares
        moved = [np.linalg.norm(a - b) for a, b in zip(tape.queries, other.queries, strict=True)]
        assert 0.9 < max(moved) <= 1 + 1e-9


def test_noise_does_not_make_a_calibrated_model_look_miscalibrated():
    risks = np.repeat(np.arange(10) / 10 + 0.05, 200)
    happened = np.tile(np.arange(200), 10) < (200 * risks).round()
    logits = np.log(np.stack([1 - risks, risks], axis=1))
    exact, _, found = trials("classification", logits, happened * 1)
    errors = [each["calibration_error"] for each in found]
    assert exact["calibration_error"] == pytest.approx(0, abs=1e-9)
    assert np.mean([each.value for each in errors]) < 0.015  # the plain gaps would give 0.027
    assert np.mean([each.value <= each.interval for each in errors]) >= 0.95


def test_the_bias_that_the_calibration_errors_interval_allows_for_is_the_largest():
    def mean(gap):
        def weighed(x):
            return math.sqrt(x**2 - 1) * stats.norm.pdf([x - gap, x + gap]).sum()

        return integrate.quad(weighed, 1, 20)[0]

    assert 0.9 < max(abs(mean(gap) - gap) for gap in np.arange(0, 5, 0.25)) / BIAS_LEFT <= 1


def test_tables_from_few_rows_hold_no_figure():
    _, evidence, found = trials(*classes(25, 2, 1.0), count=10)
    for tables in (each["evidence"].value for each in found):
        assert not list(table_figures(evidence, tables))
        assert not any(each["reliability"] or each["precision_recall"] for each in tables["classes"])
