"""What an account has spent and has left, for people."""

from typing import Any

from dptrain.reports.formatting import shown, shown_below, shown_budget


def runs_table(balance: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header, and a row for each run that has paid into the account."""
    rows = [[run["folder"], run["scope"], f"{run['share']:.1%}"] for run in balance["runs"]]
    return ["run", "scope", "share of the budget"], rows


def balance_facts(balance: dict[str, Any]) -> dict[str, str]:
    """The total, and what is spent and left, as labelled lines for the console."""
    left = "nothing"
    if balance["left"]:
        left = (
            f"{1 - balance['share_spent']:.1%}, enough for one more run at about epsilon "
            f"{shown_below(balance['left'])}"
        )
    facts = {
        "Total": f"{shown_budget(balance['total'], balance['delta'])} for one {balance['unit']} "
        f"({balance['adjacency']} adjacency), however each run's settings are chosen",
        "Spent": f"{balance['share_spent']:.1%} of the budget, which is epsilon {shown(balance['spent'])} if "
        "the runs were all settled beforehand",
        "Left": left,
    }
    partly_covered = sum(run["scope"] != "folder" for run in balance["runs"])
    if partly_covered:
        facts["Not covered"] = (
            f"the test rows, the count and the classes of {partly_covered} run(s) without "
            "privacy.scope=folder"
        )
    return facts
