"""The privacy.md of an export: the run's guarantee, said of the files that are handed over."""

from dataclasses import replace
from typing import Any

from dptrain.reports.facts import RunFacts, unprotected_line
from dptrain.reports.formatting import shown
from dptrain.reports.statement import as_text, public_data_lines, sections

_METHOD, _PROTECTED, _PUBLIC = "How it was trained", "What is protected", "Treated as public"
_UNSTATED_SIZE = (
    "The exact number of training units. This export writes at most its first digit, but the sampling, "
    "the noise, the bins and the model's form followed from it, so they can give it away. Against an "
    "attacker who knows it, what holds is the guarantee for replacing one unit by another."
)


def verdict(facts: RunFacts) -> str:
    """The guarantee of an export in a sentence, or the reasons why it has none."""
    summary = facts.summary
    if not summary["private"]:
        reasons = "; ".join(facts.scope.why_not_private(summary["epsilon"]))
        return f"This model is NOT private: {reasons}. Treat it as you would the training data."
    return (
        f"The weights and the preprocessing are differentially private with epsilon "
        f"{shown(summary['epsilon'])} at delta {summary['delta']:g} for one {summary['unit']}."
    )


def limits(facts: RunFacts) -> list[str]:
    """What a private export's verdict leaves out, in short."""
    summary, lines = facts.summary, public_data_lines(facts)
    if not facts.covers_folder and not facts.on_public_data:
        lines.append(f"Not protected: {unprotected_line(summary | {'held_out_share': None})}.")
    return [*lines, *earlier_training(summary)] if summary["private"] else []


def earlier_training(summary: dict[str, Any]) -> list[str]:
    """A sentence on the runs that the starting weights came from, if there were any."""
    earlier = summary["earlier_runs"]
    kind = "whose epsilon is not counted here" if all(run["private"] for run in earlier) else "NOT private"
    return [f"It started from the weights of earlier training, {kind}."] if earlier else []


def export_statement(facts: RunFacts, size_shared: bool, names_base: bool = False) -> str:
    """The statement as Markdown. Without `size_shared`, it gives no figure that shows the number of units.

    `names_base` says that the export is an adapter whose base model is a local folder.
    """
    summary = facts.summary
    # The run's own method can quote notes, paths and the size, so its section is left out.
    found = sections(replace(facts, summary=summary | {"notes": []}))
    del found[_METHOD]
    if summary["private"]:
        found[_PROTECTED] = found[_PROTECTED][1:]  # the verdict says that of the files here
        if not size_shared and not facts.on_public_data:
            others = [line for line in found[_PUBLIC] if not line.startswith("The number of training")]
            found[_PUBLIC] = [_UNSTATED_SIZE, *others]
    noised = "drowned_metrics" in summary
    found["What this export holds"] = [
        "The weights and the preprocessing, with any calibration. Any model.onnx is made from those alone.",
        "The settings that scoring needs, as they were typed: column names, declared classes, categories, "
        "bounds and words for a missing value among them.",
        "The test metrics, which have noise and are within epsilon."
        if noised
        else "No test metric, since the run has none that epsilon covers.",
        *["The path to the folder of the base model, which the adapter needs."] * names_base,
        f"No row, {'other ' * names_base}path, checkpoint, ledger, seed, training metric or note. The run "
        "folder, which its owner keeps, has the ledger from which epsilon can be computed again.",
    ]
    parts = ["# Privacy statement", f"**{as_text(verdict(facts))}**", *map(as_text, limits(facts))]
    for heading, lines in found.items():
        parts += [f"## {heading}", "\n".join(f"- {as_text(line)}" for line in lines)]
    return "\n\n".join(parts) + "\n"
