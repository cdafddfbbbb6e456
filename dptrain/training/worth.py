"""Whether a run is likely to be worth its budget. This reads exact counts, and nothing here is saved."""

import math

import torch

from dptrain.data.encoding import Encoding
from dptrain.data.rows import TARGET, Rows, Stored
from dptrain.findings import Finding
from dptrain.findings.about_check import TooFewUnitsToLearn
from dptrain.privacy.plan import Plan
from dptrain.training.stages.specify_run import RunSpec

# Both are units times epsilon. Below the first, most tables' models kept less than half of what a linear
# model without privacy gains over a constant. Most regressions did better from 320, and few smaller ones can
# find their target's scale. docs/figures.md has the measurement.
_FEWEST_OF_THE_RARER_CLASS = 60
_FEWEST_WITHOUT_CLASSES = 200


def class_sizes(encoding: Encoding, train: Rows) -> dict[str, float]:
    """The training units of each class, where a row has one class. A person's rows count as one in all."""
    targets = train.columns.get(TARGET)
    if not isinstance(targets, Stored) or targets.values.dim() != 1 or targets.values.is_floating_point():
        return {}
    weights = None
    if train.users is not None:
        weights = (1 / torch.bincount(train.users).double())[train.users]
    counts = torch.bincount(targets.values.cpu(), weights, minlength=len(encoding.outputs))
    if len(counts) != len(encoding.outputs):  # the targets are numbers of another meaning
        return {}
    return dict(zip(encoding.outputs, counts.tolist(), strict=True))


def worth_findings(spec: RunSpec, encoding: Encoding, train: Rows, plan: Plan) -> list[Finding]:
    """A remark if the units are too few for the noise. With classes, the second commonest one decides."""
    if not spec.config.adds_noise or not math.isfinite(plan.budget):
        return []
    sizes = class_sizes(encoding, train)
    rarer_class: str | None
    if len(sizes) > 1:
        rarer_class = sorted(sizes, key=sizes.__getitem__)[-2]
        units = round(sizes[rarer_class])
        fewest = _FEWEST_OF_THE_RARER_CLASS
    else:
        rarer_class = None
        units = train.units
        fewest = _FEWEST_WITHOUT_CLASSES
    if units * plan.budget >= fewest:
        return []
    unit = spec.objective.unit(spec.config.dataset)
    epsilon_needed = math.ceil(10 * fewest / max(units, 1)) / 10
    return [TooFewUnitsToLearn(units, unit, rarer_class, plan.budget, epsilon_needed)]
