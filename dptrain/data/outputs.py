"""From labels to a model's outputs and each row's target, by way of the survey."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dptrain.data.estimates.classes import class_targets
from dptrain.data.found_classes import FoundClasses
from dptrain.data.labels import Labels, Outputs, Targets, as_tensor, shown_label
from dptrain.data.source import Request
from dptrain.data.survey import CLASSES, Answers, Question
from dptrain.errors import DptrainError
from dptrain.findings import Fault, Finding, Objected, Objection, raise_objections
from dptrain.findings.about_check import TooFewUnitsForClasses
from dptrain.findings.about_rows import (
    ExactOutputs,
    ManyUnfitLabels,
    UnfitLabels,
    UnnamedLabelNumbers,
    UnselectedClass,
)
from dptrain.tables.material_loss import is_material

_TO_BE_SURE = 1.5  # a class passes the rehearsal with this many times the units that give it an even chance


class RowTargets(NamedTuple):
    """What an objective makes of labels, with each row judged alone."""

    fits: np.ndarray | None  # bool [rows]: whose label fits the outputs; None if all do
    targets: np.ndarray | None  # of all the rows, those that do not fit too; None if labels are kept
    findings: list[Finding]


def class_question(request: Request, training: Labels) -> tuple[dict[str, Question], list[Finding]]:
    """The question of which classes the training labels have, unless the settings answer it.

    If they do, the labels are checked against them now, so that a mistake is refused at no cost.
    """
    objective = request.objective
    # A saved run has its classes, and its rows may now have fewer. The classes of tasks are not saved.
    if request.saved is not None and not objective.tests_on_new_classes:
        return {}, []
    if objective.selects_classes(training):
        question = Question(portion=1.0, ask=lambda tally, _: objective.select_classes(training, tally))
        return {CLASSES: question}, []
    outputs = objective.name_outputs(training)
    findings = list(outputs.findings)
    if outputs.public:
        findings.append(ExactOutputs(outputs.public[0]))
    if training.declared is not None and not objective.reads_quantities:
        # The remarks can wait, since they come again when the whole file is parsed.
        trial = row_targets(objective, training, outputs.names, answers={})
        findings += [finding for finding in trial.findings if isinstance(finding, Objection)]
    return {}, findings


def surveyed_outputs(request: Request, labels: Labels, answers: Answers) -> Outputs:
    """The model's outputs: the selected classes, or else those that the settings and the shapes give."""
    selected = answers.get(CLASSES)
    if selected is None:
        return request.objective.name_outputs(labels)
    if request.saved is None and _classes_with_rows(labels, selected["names"]) < 2:
        needed = math.ceil(_TO_BE_SURE * selected["threshold"])
        raise Objected(TooFewUnitsForClasses(labels.source, needed, FoundClasses(labels).declaration()))
    if len(selected["names"]) > labels.most_classes:
        raise DptrainError(
            f"{labels.source} has more than {labels.most_classes:,} classes, which is the limit. To predict "
            "a quantity, set objective=regression."
        )
    return Outputs(selected["names"])


def _classes_with_rows(labels: Labels, selected: list[str]) -> int:
    """How many of the selected classes some row has. A pair may be selected by one half, or by none."""
    if len(selected) != 2 or labels.kept is not None:
        return len(selected)
    targets = class_targets(replace(labels, selected=True), selected)
    return int(np.count_nonzero(np.bincount(targets[targets >= 0])))


def row_targets(objective: Targets, labels: Labels, outputs: list[str], answers: Answers) -> RowTargets:
    """Each row's target. Rows that have none are left out with a remark, and an objection if they matter."""
    classes = answers.get(CLASSES)
    # Selected classes may lack some, or be in another order, so they are not matched by position.
    labels = replace(labels, selected=classes is not None and not classes.get("whole list"))
    targets = objective.targets(labels, outputs)
    fits = objective.kept_labels_fit(labels, outputs) if targets is None else _are_targets(targets)
    if fits is None or fits.all():
        return RowTargets(fits, targets, [])

    row = int(fits.argmin())
    remark = UnfitLabels(
        place=labels.where(row),
        count=int(np.count_nonzero(~fits)),
        label=shown_label(labels, row),
        rule=objective.label_rule(labels, outputs),
    )
    findings: list[Finding] = [remark]
    if objection := _object_to_selected_classes(labels, outputs, lost=~fits):
        findings.append(objection)
    elif is_material(~fits, labels.users):
        findings.append(ManyUnfitLabels(remark))
    return RowTargets(fits, targets, findings)


def _object_to_selected_classes(labels: Labels, outputs: list[str], lost: np.ndarray) -> Objection | None:
    """An objection if the `lost` rows do not fit because of how the survey selected the classes."""
    if not labels.selected:
        return None
    exact = FoundClasses(labels)
    has_named_classes = not any(name.lstrip("+-").isdecimal() for name in outputs)
    if has_named_classes and _are_unnamed_numbers(labels):
        return UnnamedLabelNumbers(labels.source, tuple(outputs))
    row = exact.row_of_a_lost_class(lost, outputs)
    if row is None:
        return None
    return UnselectedClass(
        place=labels.where(row),
        name=exact.name_of(row),
        count=int(np.count_nonzero(lost)),
        classes=tuple(outputs),
        declaration=exact.declaration(outputs),
    )


def _are_unnamed_numbers(labels: Labels) -> bool:
    """Whether the labels are a Dataset's or an array's class numbers, with nothing to say what they mean."""
    has_names = labels.texts is not None or labels.class_names or any(labels.words or [])
    return labels.numbers_are_positions and not has_names


def required_targets(objective: Targets, labels: Labels, outputs: list[str]) -> Tensor:
    """The targets, int64 or float32, of plain labels that must all fit, such as a benchmark's."""
    fits, values, findings = row_targets(objective, labels, outputs, answers={})
    raise_objections(findings, [Fault.LOSS])
    if fits is not None and not fits.all():
        row = int(fits.argmin())
        raise DptrainError(
            f"{labels.where(row)}: {shown_label(labels, row)} {objective.label_rule(labels, outputs)}"
        )
    targets = as_tensor(values)
    assert targets is not None
    return targets


def require_rows(rows: np.ndarray, labels: Labels, findings: Iterable[Finding]) -> None:
    """Stop if no row is left. An objection among the `findings` so far may give the reason."""
    if not len(rows):
        raise_objections(findings, [Fault.LOSS])
        raise DptrainError(f"{labels.source}: no row has a label that fits the objective and dataset.classes")


def _are_targets(targets: np.ndarray) -> np.ndarray:
    """bool [rows]: false where a class number is negative, or where a row's numbers are not all finite."""
    if targets.ndim == 1 and targets.dtype.kind == "i":
        return targets >= 0
    return np.isfinite(targets).reshape(len(targets), -1).all(1)
