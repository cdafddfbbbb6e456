"""From the labels of arrays, images or a Dataset to outputs and targets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.labels import Labels, Outputs, as_tensor
from dptrain.data.outputs import class_question, fitting_rows, require_rows, surveyed_outputs
from dptrain.data.people import as_users, person_numbers
from dptrain.data.source import EncodedSource, Request
from dptrain.data.survey import Answers, Question, Unsurveyed, test_side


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


# Makes the Source from the outputs, the two sides with their targets, and the survey's answers.
Encoder = Callable[[Outputs, Labelled, Labelled, Answers], EncodedSource]


def labelled_source(
    request: Request,
    train: Labelled,
    test: Labelled,
    held_out: float,
    findings: list[str],
    encoder: Encoder,
    questions: Mapping[str, Question] | None = None,
) -> Unsurveyed:
    """The two sides, of which `encoder` makes a Source once the survey has answered.

    Held-out rows have the same `labels` as the training rows. `questions` are asked beside the classes.
    """
    separate = test.labels is not train.labels

    def with_targets(side: Labelled, outputs: Outputs, answers: Answers) -> tuple[np.ndarray | None, Any]:
        labels = replace(side.labels, users=person_numbers(side.people))
        fits, targets = fitting_rows(request.objective, labels, outputs.names, answers, findings)
        return fits, as_tensor(targets)

    def settled(answers: Answers) -> EncodedSource:
        outputs = surveyed_outputs(request, train.labels, answers)
        fits, targets = with_targets(train, outputs, answers)
        ours = replace(train, targets=targets).only(fits)
        if separate:
            fits, targets = with_targets(test, outputs, answers)
        theirs = replace(test, targets=targets).only(fits)
        require_rows(ours.rows, ours.labels, findings)
        return encoder(outputs, ours, theirs, answers)

    users = person_numbers(train.people, train.rows)
    asked = class_question(request, train.labels.take(train.rows, users), findings) | dict(questions or {})
    side = test_side(held_out, separate, has_ids=train.people is not None)
    return Unsurveyed(len(train.rows), users, side, asked, settled, findings)


def new_labelled(
    request: Request, encoding: Encoding, labels: Labels, rows: int, findings: list[str]
) -> Labelled:
    """The rows that are given to `evaluate`, less those that the run has no class for."""
    fits, targets = fitting_rows(request.objective, labels, encoding.outputs, encoding.survey, findings)
    side = Labelled(labels, np.arange(rows), targets=as_tensor(targets)).only(fits)
    require_rows(side.rows, labels, findings)
    return side
