"""Each fit undoes a known distortion, at the noise that it has at epsilon 1, and survives any noise."""

import inspect
import json
import re
import textwrap

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from dptrain.metrics import calibration
from dptrain.metrics.calibration.curves import along_curves
from dptrain.metrics.calibration.probabilities import fit_classes, fit_labels
from dptrain.metrics.calibration.quantities import fit_quantities
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

ROWS = 8000


def tally(rows=ROWS, multiplier=11.0, seed=0, users=None):
    return Tally.of(Statistics(multiplier, Keystream(new_key(seed), "test")), rows, users)


def applied(outputs, calibration):
    return along_curves(torch.from_numpy(outputs), calibration).numpy()


def test_the_packages_example_undoes_a_shift():
    (source,) = re.findall(r":\n\n((?: {4}.*\n|\n)+)", inspect.getdoc(calibration))
    exec(textwrap.dedent(source), example := {})
    targets = np.random.default_rng(0).normal(size=(ROWS, 2))
    outputs = targets + np.array([0.3, -0.2])
    assert applied(outputs, example["fit_shifts"](outputs, targets, tally())) == pytest.approx(
        targets, abs=0.02
    )


def classes(count, rows=ROWS):
    """Logits that are too sure and neglect the last class, the labels, and their true probabilities."""
    random = np.random.default_rng(0)
    logits = 1.2 * random.normal(size=(rows, count)) - 2 * (np.arange(count) == count - 1)
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    return 2.5 * logits - 1.5 * (np.arange(count) == count - 1), labels, softmax(logits, axis=1)


@pytest.mark.parametrize("count", [2, 3, 10])
@pytest.mark.parametrize("soft", [False, True])
def test_classes_get_their_true_probabilities(count, soft):
    logits, labels, truth = classes(count)
    found = softmax(applied(logits, fit_classes(logits, truth if soft else labels, None, tally())), axis=1)
    before, after = (np.abs(each - truth).sum(1).mean() / 2 for each in (softmax(logits, axis=1), found))
    assert after < 0.04 and after < before / 4


def test_a_rare_outcome_is_not_taken_to_be_overconfident():
    random = np.random.default_rng(0)
    odds = 1.5 * random.normal(size=(3000, 1)) - 4.5
    labels, outputs = random.random(odds.shape) < expit(odds), odds - 1.5
    fits = (fit_labels(outputs, labels * 1.0, None, tally(len(odds), seed=seed)) for seed in range(40))
    slopes = [np.diff(applied(np.array([[0.0], [1.0]]), fit)[:, 0]) for fit in fits]
    assert np.mean(slopes) == pytest.approx(1, abs=0.1)


def test_class_weights_multiply_the_odds():
    logits, labels, _ = classes(2)
    plain, weighted = (applied(logits, fit_classes(logits, labels, each, tally())) for each in (None, [1, 9]))
    assert np.exp(np.diff(weighted) - np.diff(plain)) == pytest.approx(9)
    assert not applied(logits, fit_classes(logits, labels, [1, 0], tally())).argmax(1).any()


def test_each_label_gets_its_own_rate():
    random = np.random.default_rng(0)
    logits = random.normal(size=(ROWS, 3)) + np.array([-3, 0, 1])
    labels, distorted = random.random(logits.shape) < expit(logits), 2 * logits + np.array([-1.5, 0, 1])
    found = expit(applied(distorted, fit_labels(distorted, labels * 1.0, None, tally())))
    assert np.abs(found - expit(logits)).mean() < 0.02
    assert found.mean(0) == pytest.approx(labels.mean(0), rel=0.15)


SKEWED = {
    "costs": lambda random, mean: mean * random.lognormal(-0.5, 1, len(mean)),
    "counts": lambda random, mean: random.poisson(mean * random.gamma(1, 1, len(mean))) * 1.0,
    "mostly zero": lambda random, mean: (
        mean * random.gamma(2, 2, len(mean)) * (random.random(len(mean)) < 0.25)
    ),
    "a tail below": lambda random, mean: -mean * random.lognormal(-0.5, 1, len(mean)),
}


@pytest.mark.parametrize("shape", SKEWED)
@pytest.mark.parametrize("unit", [1.0, 1e4])
def test_a_skewed_quantity_gets_its_mean(shape, unit):
    random = np.random.default_rng(0)
    mean = np.exp(0.4 * random.normal(size=ROWS))
    targets = unit * SKEWED[shape](random, mean)[:, None]
    medians = mean[:, None] * np.median(targets[:, 0] / mean)
    assert medians.mean() / targets.mean() < 0.8
    fits = (fit_quantities(medians, targets, tally(multiplier=8.6, seed=seed)) for seed in range(5))
    assert np.mean([applied(medians, fit).mean() for fit in fits]) == pytest.approx(targets.mean(), rel=0.04)


def test_a_curve_bends_where_there_are_rows_enough():
    outputs = np.random.default_rng(0).uniform(-1.5, 1.5, (40_000, 1))
    targets = np.exp(outputs) - 1.4
    found = applied(outputs, fit_quantities(outputs, targets, tally(len(outputs))))
    assert np.abs(found - targets).mean() < 0.12  # the best straight line has 0.3


FITS = {
    "two classes": lambda rows, tally: fit_classes(rows[:, :2], rows[:, 3] > 0, None, tally),
    "three classes": lambda rows, tally: fit_classes(rows[:, :3], (rows[:, 3] > 0) * 2, None, tally),
    "labels": lambda rows, tally: fit_labels(rows[:, :2], (rows[:, 2:] > 0) * 1.0, None, tally),
    "quantities": lambda rows, tally: fit_quantities(rows[:, :2], rows[:, 2:], tally),
}
ODD = np.array([[np.nan] * 4, [np.inf, -np.inf, 0, 1], [3e38, -3e38, 1e30, -1e18]])


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("multiplier", [0.0, 11.0, 1e4])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_any_rows_and_any_noise_give_a_rising_curve(fit, multiplier, count):
    rows = np.vstack([np.random.default_rng(0).normal(size=(count, 4)), ODD[: min(count, 3)]])
    for seed in range(3):
        found = FITS[fit](rows, tally(len(rows), multiplier, seed))
        json.dumps(found, allow_nan=False)
        assert (np.diff(found["knots"]) > 0).all() and (np.diff(found["values"]) > 0).all()


class Replay(Statistics):
    """Records exact queries, and gives the answers of an earlier tape if there is one."""

    def __init__(self, earlier=None):
        super().__init__(2.0, Keystream(new_key(0), "test"))
        self.earlier, self.calls = earlier, []

    def release(self, values, sensitivity, share):
        answer = super().release(values, sensitivity, share)
        answer = self.earlier.calls[len(self.calls)][2] if self.earlier else answer
        self.calls.append((values / sensitivity, share, answer))
        return answer


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("added", [ODD, np.full((40, 4), 9.0) * [1, -1, 1, 1]])
def test_one_person_reaches_the_curve_through_bounded_releases_alone(fit, added):
    rows, first = np.random.default_rng(0).normal(size=(2000, 4)), Replay()
    second, users = Replay(first), np.append(np.arange(2000), np.full(len(added), 2000))
    without = FITS[fit](rows, Tally.of(first, len(rows), None))
    assert FITS[fit](np.vstack([rows, added]), Tally.of(second, len(users), users)) == without
    moves = [np.linalg.norm(a[0] - b[0]) for a, b in zip(first.calls, second.calls, strict=True)]
    assert 0.5 < max(moves) <= 1 + 1e-9
    assert sum(share for _, share, _ in first.calls) == pytest.approx(1)
