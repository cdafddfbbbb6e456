"""The words for findings about models, and what was changed in them."""

from dptrain.findings.about_models import (
    BatchNormReplaced,
    FrozenStatisticsUntrained,
    GainsTrainedForBiases,
    RunningStatisticsDropped,
    RunningStatisticsFrozen,
    WeightsWidened,
    WholeLogitsNeeded,
    abridged,
)
from dptrain.findings.registry import words


@words.register
def _batchnorm_replaced(finding: BatchNormReplaced) -> str:
    return f"Replaced BatchNorm by GroupNorm in {abridged(finding.layers)}."


@words.register
def _running_statistics_dropped(finding: RunningStatisticsDropped) -> str:
    layers = abridged(finding.layers)
    return f"Dropped the running statistics of {layers}: each example is normalised by its own."


@words.register
def _running_statistics_frozen(finding: RunningStatisticsFrozen) -> str:
    return f"Froze the running statistics of {abridged(finding.layers)}."


@words.register
def _frozen_statistics_untrained(finding: FrozenStatisticsUntrained) -> str:
    # This always follows the words of RunningStatisticsFrozen.
    return f"Those of {abridged(finding.layers)} have seen no data, so nothing is normalised there."


@words.register
def _weights_widened(finding: WeightsWidened) -> str:
    return "The model's 16-bit weights are now float32, since rounding would undo small updates."


@words.register
def _whole_logits_needed(finding: WholeLogitsNeeded) -> str:
    return "This model's logits are not those of one linear layer, so they take more memory."


@words.register
def _gains_trained_for_biases(finding: GainsTrainedForBiases) -> str:
    return "This model has no biases, so model.tune=bias trains the gains of its normalisations."
