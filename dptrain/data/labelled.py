"""From the labels of arrays, images or a Dataset to outputs and targets."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.labels import Labels, Outputs, as_tensor
from dptrain.data.outputs import RowTargets, class_question, require_rows, row_targets, surveyed_outputs
from dptrain.data.people import as_users, person_numbers
from dptrain.data.source import Request, Source
from dptrain.data.survey import Answers, Question, Unsurveyed, test_side
from dptrain.findings import Finding


@dataclass(frozen=True)
class Labelled:
    """The labels of a whole file, and the `rows` of it that are on one side of the split."""

    labels: Labels
    rows: np.ndarray
    people: list[str] | None = None  # of all the file's rows
    targets: Tensor | None = None  # of all its rows, once the outputs are known; None if labels are kept

    @property
    def users(self) -> Tensor | None:
        """Whose each of `rows` is, as `Rows.users` holds it."""
        return as_users(person_numbers(self.people, self.rows))

    def only(self, kept: np.ndarray | None) -> "Labelled":
        """The side without the rows at which `kept`, which is bool [all the file's rows], is false."""
        return self if kept is None else replace(self, rows=self.rows[kept[self.rows]])

    def with_targets(self, targets: RowTargets) -> "Labelled":
        """The side with these targets of the whole file, and without the rows whose labels do not fit."""
        return replace(self, targets=as_tensor(targets.targets)).only(targets.fits)


# A reader's function that makes the Source. It gets the outputs, the training and the test side with their
# targets, and the survey's answers. The Source is a dataclass, with this function's own findings alone.
Encoder = Callable[[Outputs, Labelled, Labelled, Answers], Source]


def labelled_source(
    request: Request,
    train: Labelled,
    test: Labelled,
    held_out: float,
    findings: Iterable[Finding],
    encoder: Encoder,
    questions: Mapping[str, Question] | None = None,
) -> Unsurveyed:
    """What `read` returns, for a reader that asks the survey only for classes. This takes care of labels.

    Args:
        train: the training side.
        test: the test side, which may have no rows. If it was held out, its `labels` are `train.labels`.
        held_out: the share of the units that the split was to take.
        findings: what the reader has found so far.
        encoder: makes the Source once the survey has answered.
        questions: any that are to be asked after that of the classes.
    """
    separate = test.labels is not train.labels
    users = person_numbers(train.people, train.rows)
    asked, about_classes = class_question(request, train.labels.take(train.rows, users))
    before_survey = [*findings, *about_classes]

    def targets_of(side: Labelled, outputs: Outputs, answers: Answers) -> RowTargets:
        labels = replace(side.labels, users=person_numbers(side.people))
        return row_targets(request.objective, labels, outputs.names, answers)

    def settled(answers: Answers) -> Source:
        outputs = surveyed_outputs(request, train.labels, answers)
        train_targets = targets_of(train, outputs, answers)
        so_far = [*before_survey, *train_targets.findings]
        test_targets = train_targets
        if separate:
            test_targets = targets_of(test, outputs, answers)
            so_far += test_targets.findings
        fitting = train.with_targets(train_targets)
        require_rows(fitting.rows, fitting.labels, so_far)
        source = encoder(outputs, fitting, test.with_targets(test_targets), answers)
        return replace(source, findings=[*so_far, *source.findings])  # type: ignore[type-var]

    return Unsurveyed(
        rows=len(train.rows),
        users=users,
        test_side=test_side(held_out, separate, has_ids=train.people is not None),
        questions={**asked, **(questions or {})},
        settled=settled,
        findings=before_survey,
    )


def new_labelled(
    request: Request, encoding: Encoding, labels: Labels, rows: int
) -> tuple[Labelled, list[Finding]]:
    """The rows that are given to `evaluate`, less those that the run has no class for."""
    targets = row_targets(request.objective, labels, encoding.outputs, encoding.survey)
    side = Labelled(labels, np.arange(rows)).with_targets(targets)
    require_rows(side.rows, labels, targets.findings)
    return side, targets.findings
