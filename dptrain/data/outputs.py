"""From labels to a model's outputs and each row's target, by way of the survey."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dptrain.data.caveats import Objection
from dptrain.data.found_classes import FoundClasses
from dptrain.data.labels import Labels, Outputs, Targets, as_tensor, shown_label
from dptrain.data.source import Request
from dptrain.data.survey import CLASSES, Answers, Question
from dptrain.errors import DptrainError
from dptrain.findings import Fault, raise_objections
from dptrain.tables.material_loss import is_material
from dptrain.user_text import quoted


class RowTargets(NamedTuple):
    """What an objective makes of labels, with each row judged alone."""

    fits: np.ndarray | None  # bool [rows]: whose label fits the outputs; None if all do
    targets: np.ndarray | None  # of all the rows, those that do not fit too; None if labels are kept


def class_question(request: Request, training: Labels, findings: list[str]) -> dict[str, Question]:
    """The question of which classes the training labels have, unless the settings answer it.

    Mistakes in the settings are refused here, at no cost.
    """
    objective = request.objective
    # A saved run has its classes, and its rows may now have fewer. Those of tasks are not saved.
    if request.saved is not None and not objective.tests_on_new_classes:
        return {}
    if objective.selects_classes(training):
        return {CLASSES: Question(1.0, lambda tally, _: objective.select_classes(training, tally))}
    outputs = objective.name_outputs(training)
    findings.extend(outputs.findings)
    if outputs.public:
        message = (
            f"this objective saves {outputs.public[0]} without noise: declare them in the settings, or set "
            "privacy.scope=training if they are public"
        )
        findings.append(Objection(Fault.LEAK, message))
    if training.declared is not None and not objective.reads_quantities:
        found: list[str] = []
        fitting_rows(objective, training, outputs.names, {}, found)
        findings.extend(note for note in found if isinstance(note, Objection))
    return {}


def surveyed_outputs(request: Request, labels: Labels, answers: Answers) -> Outputs:
    """The model's outputs: the selected classes, or else those that the settings and the shapes give."""
    selected = answers.get(CLASSES)
    if selected is None:
        return request.objective.name_outputs(labels)
    if len(selected["names"]) < 2:
        declaration = FoundClasses(labels).declaration()
        raise DptrainError(
            f"{labels.source} has too few units for its classes to be selected privately: at this epsilon a "
            f"class needs about {selected['threshold']:,}. Declare them, as in {declaration}; a "
            "quantity needs objective=regression."
        )
    if len(selected["names"]) > labels.most_classes:
        raise DptrainError(
            f"{labels.source} has more than {labels.most_classes:,} classes, which is the limit. To predict "
            "a quantity, set objective=regression."
        )
    return Outputs(selected["names"])


def fitting_rows(
    objective: Targets, labels: Labels, outputs: list[str], answers: Answers, findings: list[str]
) -> RowTargets:
    """Each row's target. Rows that have none are left out with a note, and an objection if they matter."""
    classes = answers.get(CLASSES)
    # Selected classes may lack some, or be in another order, so they are not matched by position.
    labels = replace(labels, selected=classes is not None and not classes.get("whole list"))
    targets = objective.targets(labels, outputs)
    fits = objective.kept_labels_fit(labels, outputs) if targets is None else _are_targets(targets)
    if fits is None or fits.all():
        return RowTargets(fits, targets)

    row = int(fits.argmin())
    count = f"{np.count_nonzero(~fits):,} such row(s) in all"
    cause = f"{shown_label(labels, row)} {objective.label_rule(labels, outputs)}"
    findings.append(f"{labels.where(row)} is left out ({count}), as {cause}")
    found = FoundClasses(labels) if labels.selected else None
    named = not any(name.lstrip("+-").isdecimal() for name in outputs)
    if found and named and _are_unnamed_numbers(labels):
        message = (
            f"{labels.source} has numbers as labels, and the run's classes are {', '.join(outputs[:10])}.\n"
            "Give the labels by name, or give the Dataset a list of `classes` that names its numbers."
        )
        findings.append(Objection(Fault.LOSS, message))
    elif found and (lost := found.row_of_a_lost_class(~fits, outputs)) is not None:
        message = (
            f"{labels.where(lost)}: too few training units have the label {quoted(found.name_of(lost))} "
            f"for it to be selected privately as a class, so it would be left out ({count}).\n"
            f"The run's classes are {', '.join(outputs[:10])}. Declare the classes of a new run, as in "
            f"{found.declaration(outputs)}."
        )
        findings.append(Objection(Fault.LOSS, message))
    elif is_material(~fits, labels.users):
        findings.append(Objection(Fault.LOSS, f"{labels.where(row)} ({count}): {cause}"))
    return RowTargets(fits, targets)


def _are_unnamed_numbers(labels: Labels) -> bool:
    """Whether the labels are a Dataset's or an array's class numbers, with nothing to say what they mean."""
    has_names = labels.texts is not None or labels.class_names or any(labels.words or [])
    return labels.numbers_are_positions and not has_names


def required_targets(objective: Targets, labels: Labels, outputs: list[str]) -> Tensor:
    """The targets, int64 or float32, of plain labels that must all fit, such as a benchmark's."""
    findings: list[str] = []
    fits, found = fitting_rows(objective, labels, outputs, {}, findings)
    raise_objections(findings, [Fault.LOSS])
    if fits is not None and not fits.all():
        row = int(fits.argmin())
        raise DptrainError(
            f"{labels.where(row)}: {shown_label(labels, row)} {objective.label_rule(labels, outputs)}"
        )
    targets = as_tensor(found)
    assert targets is not None
    return targets


def require_rows(rows: np.ndarray, labels: Labels, findings: list[str]) -> np.ndarray:
    """The row numbers, unless there are none. An objection among `notes` then says why."""
    if not len(rows):
        raise_objections(findings, [Fault.LOSS])
        raise DptrainError(f"{labels.source}: no row has a label that fits the objective and dataset.classes")
    return rows


def _are_targets(targets: np.ndarray) -> np.ndarray:
    """bool [rows]: false where a class number is negative, or where a row's numbers are not all finite."""
    if targets.ndim == 1 and targets.dtype.kind == "i":
        return targets >= 0
    return np.isfinite(targets).reshape(len(targets), -1).all(1)
