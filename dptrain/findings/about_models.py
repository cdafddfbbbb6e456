"""Findings about models, and what was changed in them. All follow from the settings and the model alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from dptrain.findings import PublicRemark

_MOST_NAMES_SHOWN = 6


@dataclass(frozen=True)
class BatchNormReplaced(PublicRemark):
    """These BatchNorm layers would mix the examples of a batch, so they became GroupNorm."""

    layers: tuple[str, ...]


@dataclass(frozen=True)
class RunningStatisticsDropped(PublicRemark):
    """These InstanceNorm layers lost their running statistics, which would be saved without noise."""

    layers: tuple[str, ...]


@dataclass(frozen=True)
class RunningStatisticsFrozen(PublicRemark):
    """These layers keep the running statistics that they came with, and training does not update them."""

    layers: tuple[str, ...]


@dataclass(frozen=True)
class FrozenStatisticsUntrained(PublicRemark):
    """The frozen statistics of these layers still have their initial values, and so normalise nothing."""

    layers: tuple[str, ...]


@dataclass(frozen=True)
class WeightsWidened(PublicRemark):
    """The caller's module had 16-bit weights, which are now float32."""


@dataclass(frozen=True)
class WholeLogitsNeeded(PublicRemark):
    """A language model's loss cannot be fused with its output layer, so all its logits are held at once."""


@dataclass(frozen=True)
class GainsTrainedForBiases(PublicRemark):
    """Under model.tune=bias, a model without biases trains the gains of its normalisations."""


def abridged(names: Sequence[str]) -> str:
    """The first few of a model's layers or parameters, and the number of the rest. Errors use this too."""
    listed = ", ".join(names[:_MOST_NAMES_SHOWN])
    if len(names) <= _MOST_NAMES_SHOWN:
        return listed
    return f"{listed} and {len(names) - _MOST_NAMES_SHOWN} more"
