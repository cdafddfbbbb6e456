"""The noised metrics of the objectives that predict classes: classification, multilabel, tokens and meta."""

import math

import numpy as np

from dptrain.metrics.common import MOST_CLASSES_IN_MATRIX
from dptrain.metrics.estimates import NORMAL_95, Estimate, Estimates, first_share, mean_rate, of_share
from dptrain.metrics.noised.noised_losses import mean_loss
from dptrain.metrics.noised.noised_risks import class_risks, label_risks
from dptrain.metrics.row_results import RowResults
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Noised, Tally, one_hot


def classification_estimates(
    results: RowResults, names: list[str], class_weights: list[float] | None, tally: Tally
) -> Estimates:
    """From each row's `loss`, its `outputs` [classes] and its `targets`: a class number or probabilities."""
    outputs = np.nan_to_num(results["outputs"])
    classes = outputs.shape[1]
    truth = _true_classes(results["targets"])
    chosen = outputs.argmax(1)
    wrong = chosen != truth
    accuracy, units = _accuracy(~wrong, wrong, tally.part(0.26))
    # A row adds 1 to one count: that of the right or of the wrong rows of its class.
    recalls, deviation = tally.part(0.1).sums(one_hot(2 * truth + wrong, 2 * classes))
    estimates = {
        "loss": _cross_entropy(results["loss"], classes, class_weights, tally.part(0.05), units),
        "accuracy": accuracy,
        "balanced_accuracy": mean_rate(Noised(recalls.reshape(classes, 2), deviation)),
        **class_risks(outputs, truth, names, tally.part(0.55), units),
    }
    if classes <= MOST_CLASSES_IN_MATRIX:
        estimates["confusion_matrix"] = _confusion_matrix(truth, chosen, classes, tally.part(0.04), units)
    return estimates


def classification_look(results: RowResults, tally: Tally) -> Estimates:
    """The accuracy."""
    wrong = np.nan_to_num(results["outputs"]).argmax(1) != _true_classes(results["targets"])
    accuracy, _ = _accuracy(~wrong, wrong, tally)
    return {"accuracy": accuracy}


def multilabel_estimates(results: RowResults, class_weights: list[float] | None, tally: Tally) -> Estimates:
    """From each row's `loss`, and its `outputs` and `targets` [labels]. Each is a mean over the labels."""
    outputs = np.nan_to_num(results["outputs"])
    labels = outputs.shape[1]
    positive = results["targets"] > 0.5
    wrong = (outputs > 0) != positive
    accuracy, units = _accuracy(1 - wrong.mean(1), wrong.mean(1), tally.part(0.22))
    # A label has four counts: negative or positive, and right or wrong. A row adds to one count of each
    # label, so adding 1 / sqrt(labels) gives it a norm of 1.
    places = 4 * np.arange(labels) + 2 * positive + wrong
    recalls, deviation = tally.part(0.2).sums(one_hot(places, 4 * labels, labels**-0.5))
    return {
        "loss": _cross_entropy(results["loss"], 2, class_weights, tally.part(0.06), units),
        "accuracy": accuracy,
        "balanced_accuracy": mean_rate(Noised(recalls.reshape(-1, 2), deviation)),
        **label_risks(outputs, positive, tally.part(0.52), units),
    }


def multilabel_look(results: RowResults, tally: Tally) -> Estimates:
    """The accuracy, as the mean over the labels."""
    wrong = (np.nan_to_num(results["outputs"]) > 0) != (results["targets"] > 0.5)
    accuracy, _ = _accuracy(1 - wrong.mean(1), wrong.mean(1), tally)
    return {"accuracy": accuracy}


def token_estimates(
    results: RowResults, classes: int, class_weights: list[float] | None, tally: Tally
) -> Estimates:
    """From each row's `loss` and its `shares` [classes, 3], so that a unit's positions count as one together.

    A class's shares are those of the row's positions that are its true positives, its false negatives and its
    false positives.
    """
    shares = results["shares"]
    accuracy, units = _accuracy(shares[..., 0].sum(1), shares[..., 1].sum(1), tally.part(0.3))
    # A wrong position counts twice, for its own class and for the chosen one. So a norm is at most sqrt(2).
    counts, deviation = tally.part(0.6).sums(shares.reshape(-1, 3 * classes) / 2**0.5)
    counts = counts.reshape(classes, 3)
    return {
        "loss": _cross_entropy(results["loss"], classes, class_weights, tally.part(0.1), units),
        "accuracy": accuracy,
        "balanced_accuracy": mean_rate(Noised(counts[:, :2], deviation)),
        "mean_iou": mean_rate(Noised(counts, deviation)),
    }


def token_look(results: RowResults, tally: Tally) -> Estimates:
    """The accuracy, in which a unit's positions count as one together."""
    shares = results["shares"]
    accuracy, _ = _accuracy(shares[..., 0].sum(1), shares[..., 1].sum(1), tally)
    return {"accuracy": accuracy}


def task_estimates(trained: np.ndarray, untrained: np.ndarray, statistics: Statistics) -> Estimates:
    """From the accuracies [tasks] after adapting from each set of weights. The tasks must share no row."""
    return {
        "test_accuracy": _task_accuracy(trained, statistics, share=0.7),
        "baseline_accuracy": _task_accuracy(untrained, statistics, share=0.3),
    }


def task_look(trained: np.ndarray, statistics: Statistics) -> Estimates:
    """The accuracy after adapting from the trained weights."""
    return {"test_accuracy": _task_accuracy(trained, statistics, share=1.0)}


def _task_accuracy(accuracies: np.ndarray, statistics: Statistics, share: float) -> Estimate:
    tally = Tally.of(statistics, len(accuracies), users=None).part(share)  # each task is a unit
    accuracy, _ = _accuracy(accuracies, 1 - accuracies, tally)
    return accuracy


def _true_classes(targets: np.ndarray) -> np.ndarray:
    """Each row's class. A soft label counts as its likeliest class."""
    return targets.argmax(1) if targets.ndim == 2 else targets.astype(np.int64)


def _accuracy(right: np.ndarray, wrong: np.ndarray, tally: Tally) -> tuple[Estimate, Noised]:
    """The share that is right, and the number of units, from the shares [rows] of each row that are both.

    A row's two shares sum to 1 at most, so their norm is at most 1.
    """
    sums = tally.sums(np.stack([right, wrong], axis=1))
    units = Noised(np.asarray(sums.values.sum()), sums.deviation * math.sqrt(2))
    return of_share(first_share, sums), units


def _cross_entropy(
    losses: np.ndarray, classes: int, class_weights: list[float] | None, tally: Tally, units: Noised
) -> Estimate:
    """The mean loss. The less the noise matters, the higher is the cap on a row's loss."""
    cap = math.log(classes) + 1.5 * math.log(max(float(units.values) / tally.deviation, 10))
    if class_weights:
        cap *= max(class_weights)
    return mean_loss(losses, tally, units, cap)


def _confusion_matrix(
    truth: np.ndarray, chosen: np.ndarray, classes: int, tally: Tally, units: Noised
) -> Estimate:
    """Whole counts [true class][predicted class], to one of which a row adds 1. All have the one interval."""
    counts, deviation = tally.sums(one_hot(truth * classes + chosen, classes**2))
    rounded = counts.reshape(classes, classes).round().clip(min=0).astype(int).tolist()
    interval = NORMAL_95 * deviation
    return Estimate(rounded, interval, drowned=bool(interval > units.values / classes / 2))
