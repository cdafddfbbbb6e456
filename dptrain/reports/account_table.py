"""What an account has spent and has left, for people."""

from typing import Any

from dptrain.reports.formatting import shown, shown_below


def runs_table(balance: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header, and a row for each run that has paid into the account."""
    rows = [[run["folder"], run["scope"], f"{run['share']:.1%}"] for run in balance["runs"]]
    return ["run", "scope", "share of the budget"], rows


def balance_facts(balance: dict[str, Any]) -> dict[str, str]:
    """The total, and what is spent and left, as labelled lines for the console."""
    left = f"enough for one more run at about epsilon {shown_below(balance['left'])}"
    facts = {
        "Total": f"epsilon {shown(balance['total'])} at delta {balance['delta']:g} for one {balance['unit']} "
        f"({balance['adjacency']} adjacency), however each run's settings are chosen",
        "Spent": f"{balance['share_spent']:.1%} of the budget, which is epsilon {shown(balance['spent'])} if "
        "the runs were all settled beforehand",
        "Left": f"{1 - balance['share_spent']:.1%}, {left}" if balance["left"] else "nothing",
    }
    if open_runs := sum(run["scope"] != "folder" for run in balance["runs"]):
        facts["Not covered"] = (
            f"the test rows, the count and the classes of {open_runs} run(s) without privacy.scope=folder"
        )
    return facts
