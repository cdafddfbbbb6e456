"""The guarantee of a finished run or of an export, as a typed record of what summary.json says."""

from dataclasses import dataclass
from typing import Any

from dptrain.findings.about_scoring import EarlierTraining
from dptrain.reports.formatting import shown_budget

# The units of protection that the reports tell apart. An objective may name another.
EXAMPLE = "example"
PERSON = "person"
TASK = "task"


@dataclass(frozen=True)
class Budget:
    """An epsilon with its delta. `str` writes them for people."""

    epsilon: float | None  # None if nothing bounds it
    delta: float

    def __str__(self) -> str:
        return shown_budget(self.epsilon, self.delta)


@dataclass(frozen=True)
class AttackBounds:
    """The largest share of members that any membership test finds, at two rates of false positives."""

    at_1_percent: float
    at_0_1_percent: float

    @staticmethod
    def of(summary: dict[str, Any]) -> "AttackBounds":
        """From the fields of summary.json."""
        return AttackBounds(summary["attack_tpr_at_1_percent_fpr"], summary["attack_tpr_at_0_1_percent_fpr"])


@dataclass(frozen=True)
class EarlierRun:
    """The guarantee of a run whose weights a later one started from."""

    folder: str
    private: bool
    covers_folder: bool
    budget: Budget
    unit: str
    adjacency: str
    same_units: bool  # whether its units were those of the later run

    @staticmethod
    def of(entry: dict[str, Any]) -> "EarlierRun":
        """From an entry of `earlier_runs` in summary.json."""
        return EarlierRun(
            folder=entry["folder"],
            private=entry["private"],
            covers_folder=entry["scope"] == "folder",
            budget=Budget(entry["epsilon"], entry["delta"]),
            unit=entry["unit"],
            adjacency=entry["adjacency"],
            same_units=entry["same_units"],
        )


@dataclass(frozen=True)
class Guarantee:
    """What a finished run promises. It holds neither the number of units nor any metric."""

    private: bool
    covers_folder: bool  # whether the run had privacy.scope=folder
    budget: Budget
    unit: str
    adjacency: str
    replacement_epsilon: float | None  # for replacing one unit by another
    attack: AttackBounds
    ended_early: bool  # by its caller, in which case the figures are those of the whole plan
    account: Budget | None  # the total of the account that the run was charged to
    earlier_runs: list[EarlierRun]  # the latest first

    @staticmethod
    def of(summary: dict[str, Any]) -> "Guarantee":
        """From the summary.json of a run or of an export."""
        account = summary["account"]
        return Guarantee(
            private=summary["private"],
            covers_folder=summary["scope"] == "folder",
            budget=Budget(summary["epsilon"], summary["delta"]),
            unit=summary["unit"],
            adjacency=summary["adjacency"],
            replacement_epsilon=summary.get("replacement_epsilon"),  # the first release did not save it
            attack=AttackBounds.of(summary),
            ended_early=summary["ended_early"],
            account=Budget(account["total"], account["delta"]) if account else None,
            earlier_runs=[EarlierRun.of(entry) for entry in summary["earlier_runs"]],
        )

    def earlier_training(self) -> list[EarlierTraining]:
        """A finding on the runs that the starting weights came from, if there were any."""
        if not self.earlier_runs:
            return []
        return [EarlierTraining(private=all(run.private for run in self.earlier_runs))]
