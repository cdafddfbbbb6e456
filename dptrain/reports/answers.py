"""The two questions that the statement and the page answer first."""

from typing import NamedTuple

from dptrain.config.schema import EACH_ROW
from dptrain.reports.facts import RunFacts, delta_warnings, unprotected_line
from dptrain.reports.formatting import shown

HAND_OVER, EVERYONE = "May this folder be handed over?", "Is every person protected?"
_WEAK_EPSILON = 10.0
YES, NO, NOT_KNOWN = "Yes", "No", "Not known"


class Answer(NamedTuple):
    """A question, its answer, and the reason in a sentence or two."""

    question: str
    word: str
    reason: str


def answers(facts: RunFacts) -> list[Answer]:
    """Whether the folder may be handed over, and whether everyone is protected. Public data needs neither."""
    summary = facts.summary
    if not summary["private"]:
        return _no("The run is not private.", "Nobody is.")
    if facts.on_public_data:
        return []
    if not facts.covers_folder:
        return _no(
            "It holds figures that were taken from the data without noise, and are outside epsilon. "
            "To share the model, use dptrain export.",
            f"Not protected: {unprotected_line(summary)}.",
        )
    if delta_warnings(summary["delta"], summary["dataset_size"]):
        return _no(
            "Its delta is so large that it promises little.",
            "That delta allows whole records to be published.",
        )
    earlier = summary["earlier_runs"]
    # Another path may hold the same people, so it makes no difference which data that run named.
    if any(run["scope"] != "folder" or not run["private"] for run in earlier):
        return _no(
            "It holds the weights of an earlier run that was not private under privacy.scope=folder. It is "
            "safe only if that run's data is public.",
            "Whoever that run left unprotected is unprotected here too.",
        )
    if summary["unit"] == "task" and facts.settings.get("dataset.user") in (None, EACH_ROW):
        return _no(
            "Its guarantee is for whole tasks, as they were cut from the rows, and one more row would cut "
            "them all anew.",
            "Tasks are protected, and rows are not. With dataset.user, each task is one person.",
        )

    budget = f"epsilon {shown(summary['epsilon'])} at delta {summary['delta']:g}"
    hand_over = f"Every file in it is differentially private, with {budget}"
    hand_over += " for each row" if summary["unit"] == "example" else ""
    hand_over += ", beside what the run that it started from has spent." if earlier else "."
    if summary["epsilon"] > _WEAK_EPSILON:
        hand_over += " An epsilon that large promises little."
    return [Answer(HAND_OVER, YES, hand_over), _everyone(facts)]


def _everyone(facts: RunFacts) -> Answer:
    """People are protected only if the settings say who they are, in this run and in those before it."""
    if facts.summary["unit"] == "example":
        reason = (
            "Each row is protected, in the training and in the test data, but the settings do not say whose "
            "rows they are. Set dataset.user to the ids, or to row if each row is a different person."
        )
        return Answer(EVERYONE, NOT_KNOWN, reason)
    if any(run["unit"] == "example" for run in facts.summary["earlier_runs"]):
        return Answer(EVERYONE, NOT_KNOWN, "The run that it started from protected single rows only.")
    if facts.settings.get("dataset.user") == EACH_ROW:
        reason = (
            "That holds for each row, in the training and in the test data, and dataset.user=row declares "
            "that each row is a different person."
        )
        return Answer(EVERYONE, YES, reason)
    reason = "That holds for each person with all their rows, in the training and in the test data."
    return Answer(EVERYONE, YES, reason)


def _no(hand_over: str, everyone: str) -> list[Answer]:
    return [Answer(HAND_OVER, NO, hand_over), Answer(EVERYONE, NO, everyone)]
