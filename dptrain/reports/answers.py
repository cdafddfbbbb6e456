"""The two questions that the statement and the page answer first, each with a yes or a no."""

from typing import NamedTuple

from dptrain.reports.facts import RunFacts, delta_warnings, guaranteed_epsilon, unprotected_line
from dptrain.reports.formatting import shown

HAND_OVER, EVERYONE = "May this folder be handed over?", "Is every person protected?"
_WEAK_EPSILON = 10.0


class Answer(NamedTuple):
    """A question, its answer, and the reason in a sentence or two."""

    question: str
    yes: bool
    reason: str

    @property
    def word(self) -> str:
        """Yes or No."""
        return "Yes" if self.yes else "No"


def answers(facts: RunFacts) -> list[Answer]:
    """Whether the folder may be handed over, and whether everyone in the data is protected."""
    summary = facts.summary
    if not summary["private"]:
        return _no("The run is not private.", "Nobody is.")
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
    if any(run.get("scope") != "folder" or not run["private"] for run in earlier):
        return _no(
            "It holds the weights of an earlier run that was not private under privacy.scope=folder. It is "
            "safe only if that run's data is public.",
            "Whoever that run left unprotected is unprotected here too.",
        )

    epsilon = guaranteed_epsilon(summary) or 0.0
    budget = f"epsilon {shown(epsilon)} at delta {summary['delta']:g}"
    hand_over = f"Every file in it is differentially private, with {budget}"
    hand_over += ", beside what the run that it started from has spent." if earlier else "."
    if epsilon > _WEAK_EPSILON:
        hand_over += " An epsilon that large promises little."
    everyone = "That holds for each person with all their rows, in the training and in the test data."
    if summary["unit"] == "example":
        everyone = (
            "That holds for each row, in the training and in the test data, and so for each person who has "
            "one row. If people have several, set dataset.user."
        )
    return [Answer(HAND_OVER, True, hand_over), Answer(EVERYONE, True, everyone)]


def _no(hand_over: str, everyone: str) -> list[Answer]:
    return [Answer(HAND_OVER, False, hand_over), Answer(EVERYONE, False, everyone)]
