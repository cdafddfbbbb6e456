"""privacy.md: what a run protects, in plain words."""

import re
from typing import Any

from dptrain.config.schema import EACH_ROW
from dptrain.privacy.charge import BOTH
from dptrain.privacy.clipping import Adaptive
from dptrain.privacy.noise import KINDS, Gaussian
from dptrain.privacy.sampling import ADD_OR_REMOVE, SAMPLERS, ZERO_OUT
from dptrain.reports.answers import answers
from dptrain.reports.facts import (
    RunFacts,
    attack_sentence,
    benchmark_line,
    delta_warnings,
    plural,
    public_test_rows,
)
from dptrain.reports.formatting import label, shown

_UNITS = {
    "example": "one training example (one row or image). Whoever has several examples has a weaker guarantee",
    "person": "one person, with all the training rows that bear their id",
    "task": "one task of a fixed collection, with all its records",
}
_ADJACENCIES = {
    "add-or-remove": "one is the other with one {unit} added or removed",
    "zero-out": "one is the other with one {unit} replaced by a blank that keeps its place and "
    "contributes nothing",
}


def statement(facts: RunFacts) -> str:
    """The statement as Markdown."""
    parts = ["# Privacy statement"]
    parts += [f"**{each.question} {each.word}.** {as_text(each.reason)}" for each in answers(facts)]
    parts += map(as_text, public_data_lines(facts))
    for heading, lines in sections(facts).items():
        parts += [f"## {heading}", "\n".join(f"- {as_text(line)}" for line in lines)]
    return "\n\n".join(parts) + "\n"


def public_data_lines(facts: RunFacts) -> list[str]:
    """The line that takes the place of the two answers for a benchmark; none for any other run."""
    if not (facts.on_public_data and facts.summary["private"]):
        return []
    return [f"The dataset {benchmark_line(facts.settings['dataset.kind'])}."]


def sections(facts: RunFacts) -> dict[str, list[str]]:
    """The statement's headings and lines, as plain text."""
    summary = facts.summary
    warned = [*delta_warnings(summary["delta"], summary["dataset_size"]), *facts.scope.warnings]
    warnings = {"Warnings": list(map(_sentence, warned))} if warned else {}
    if reasons := facts.scope.why_not_private(summary["epsilon"]):
        bounded = summary["epsilon"] is not None
        otherwise = [f"Without that, these settings would give {_budget(summary)}."] * bounded
        return {
            "This run is NOT private": [*(f"Reason: {reason}." for reason in reasons), *otherwise],
            **warnings,
            "How it was trained": [*_method(facts), *_earlier_runs(summary)],
        }
    own_steps, whole = facts.settings["optimizer.kind"] == "custom", facts.covers_folder
    files = (
        "Every file in this folder is"
        if whole
        else "The weights, checkpoints and preprocessing in this folder are"
    )
    return {
        "What is protected": [
            f"{files} differentially private with {_budget(summary)}.",
            f"The unit of protection is {_unit(facts)}.",
            f"Adjacency is {summary['adjacency']}: two datasets are neighbours when "
            f"{_ADJACENCIES[summary['adjacency']].format(**summary)}.",
            f"In practice, {attack_sentence(summary)}. That is a bound on what training adds to the facts "
            'under "Treated as public", and does not cover what those give away by themselves.',
            *_replacement(summary),
            *early_stop(summary),
            *_earlier_runs(summary),
            *_account(summary),
        ],
        **warnings,
        **({"What has noise beside the weights": _noised(facts)} if whole else {}),
        "How it was trained": _method(facts),
        "Treated as public": [*_public_by_scope(facts), *map(_sentence, facts.public)],
        "What is not covered": [
            *_test_rows(facts),
            "That the run passed its checks of the data, which read exact values and save nothing. Like the "
            "cleaning that came before, they are the owner's own look at it.",
            f"Other runs on the same data{' outside its account' * bool(summary.get('account'))}, such "
            "as those that chose these settings. Their privacy losses add up.",
            "Whatever the starting weights, or a public mask or dataset, already reveal.",
            "Facts about the population, which the model is meant to learn.",
            "Anyone who can watch the training machines: their memory and their network.",
            "Notes and errors on the console or in a launcher's logs, which may quote or count rows.",
            "Running time. A finished run's files do not show it, but the disk that it ran on may. So may "
            "the number of steps, if a run without Poisson sampling was stopped and resumed.",
            "Code of your own that keeps data outside the model's and the loss's attributes, as in a global, "
            "a closure or a file, or that builds a row from other rows, as by numbering the labels found.",
            *(
                ["Any change that your own loop or optimizer made to the weights from the data itself."]
                * own_steps
            ),
            "Floating-point attacks on the noise. It comes from a stream cipher in float64: hardened, not "
            "proven.",
        ],
    }


def early_stop(summary: dict[str, Any]) -> list[str]:
    """What holds for a run that its caller ended early; no lines for any other."""
    if not summary["ended_early"]:
        return []
    return [
        "The caller ended this run early. Its epsilon is that of the whole plan, which holds even if results "
        "decided when to stop."
    ]


def _public_by_scope(facts: RunFacts) -> list[str]:
    if facts.covers_folder:
        return ["The settings."] if facts.scope.counted else [_size(facts), "The settings."]
    if facts.on_public_data:
        size = f"The number of training units, {facts.summary['dataset_size']:,}, and any test rows."
        return [size, "The settings."]
    return [
        _size(facts),
        "The settings, and which warnings apply.",
        "The classes, and the types, units and spellings of any columns, as privacy.scope=training declares.",
    ]


def _unit(facts: RunFacts) -> str:
    if facts.summary["unit"] == "task" and facts.settings.get("dataset.user") not in (None, EACH_ROW):
        return "one task, which is one person with all the rows that bear their id"
    if facts.summary["unit"] == "person" and facts.settings.get("dataset.user") == EACH_ROW:
        return "one row or image, which dataset.user=row declares to be one person"
    unit = _UNITS.get(facts.summary["unit"], f"one {facts.summary['unit']}")
    return unit.replace(" training ", " ") if facts.covers_folder else unit


def _account(summary: dict[str, Any]) -> list[str]:
    if not (account := summary.get("account")):
        return []
    return [
        f"The run is charged to an account, all of whose runs together stay within epsilon "
        f"{shown(account['total'])} at delta {account['delta']:g}, however their settings are chosen. "
        "For any of them without privacy.scope=folder, that leaves out test rows, count and classes."
    ]


def _test_rows(facts: RunFacts) -> list[str]:
    """What the guarantee leaves out of the test side."""
    summary = facts.summary
    if facts.on_public_data:
        return []
    if not facts.covers_folder:
        return [_sentence(public_test_rows(summary["held_out_share"], summary["unit"]))]
    if summary["held_out_share"] != 0:
        return []
    lines = [
        "How the separate test set was split off. The guarantee is for the two parts as they were given."
    ]
    if summary["unit"] == "example" and summary["payers_of_test_metrics"] != BOTH:
        lines.append("A record that is both in the training data and in the test set, which counts as two.")
    return lines


def _noised(facts: RunFacts) -> list[str]:
    """The releases beside the steps, all of which its epsilon includes."""
    summary, survey, lines = facts.summary, facts.survey or {}, []
    units = plural(summary["unit"])
    if facts.scope.counted:
        lines.append(
            f"The number of training {units}, {summary['dataset_size']:,}, has discrete Laplace noise. The "
            "sample rate and the steps follow from it, and so does delta unless it was set."
        )
    if survey.get("classes") and survey["classes"]["names"] == facts.outputs:  # or else the model gave them
        lines.append(
            f"The classes were selected with noise, and each needed about {survey['classes']['threshold']:,} "
            f"{units}. Rows with any other label were left out."
        )
    if "types" in survey or "spellings" in survey:
        lines.append(
            "Types, units, the spelling of numbers and dates, and any category names come from noised votes. "
            "A cell that does not fit its column counts as missing."
        )
    if summary["held_out_share"] is not None:
        payers = "The test side pays for them from its own budget."
        if summary["payers_of_test_metrics"] == BOTH:
            payers = "No ids tell the two sides apart, so the training rows are charged for them too."
        lines.append(
            f"The test metrics are means over the test {units}, released with Gaussian noise: at the end, "
            "and at any looks during training. Each interval holds the exact figure with about 95% "
            f"confidence; it allows for the noise, and not for the choice of test rows. {payers}"
        )
    if caps := summary.get("metric_caps"):
        listed = ", ".join(f"{cap:.3g} in the {label(name)}" for name, cap in caps.items())
        lines.append(
            f"One row's loss or error counts for at most {listed}. The figures and their intervals are for "
            "the capped values, and can be far better than the exact ones if a few rows are extreme."
        )
    if drowned := summary.get("drowned_metrics"):
        lines.append(
            f"The noise drowns the {', '.join(map(label, drowned))}, so no figure is given. More test "
            f"{units} or a larger epsilon would show them."
        )
    return lines


def _replacement(summary: dict[str, Any]) -> list[str]:
    if summary.get("replacement_epsilon") is None:
        return []
    return [
        f"Replacing one {summary['unit']} by another, which leaves their number as it is, has epsilon "
        f"{shown(summary['replacement_epsilon'])} at the same delta."
    ]


def _size(facts: RunFacts) -> str:
    summary = facts.summary
    number = f"The number of training units, {summary['dataset_size']:,}"
    if not facts.scope.counted:
        return f"{number}, as dataset.size declares it. The true count is not in this folder."
    return (
        f"{number}. It is the exact count, and the sample rate and the steps follow from it. So an attacker "
        f"who knows all the other {plural(summary['unit'])} can tell from it whether one more is there. "
        "Against such an attacker, what holds is the guarantee for replacing one by another. Declaring a "
        "round number in dataset.size keeps the count out of the folder."
    )


def _budget(run: dict[str, Any]) -> str:
    return f"epsilon {shown(run['epsilon'])} at delta {run['delta']:g}"


def _earlier_runs(summary: dict[str, Any]) -> list[str]:
    """The guarantees of the runs that this one's starting weights came from, and their total with its own."""
    earlier, lines = summary["earlier_runs"], []
    for number, run in enumerate(earlier):
        subject = "That run started from" if number else "It started from"
        had = f"had {_budget(run)} for one {run['unit']}" if run["private"] else "was NOT private"
        lines.append(f"{subject} the weights of the run {run['folder']}, which {had}.")
    runs: list[dict[str, Any]] = [summary, *earlier]
    if not earlier or not summary["private"]:
        return lines
    if not all(run["private"] for run in earlier):
        return [*lines, "The data of a run that was not private is not protected, wherever else it appears."]
    if not all(run["same_units"] and run["adjacency"] == summary["adjacency"] for run in earlier):
        return [
            *lines,
            "The epsilon above leaves that out. The guarantees are of different kinds, so they have "
            "no total.",
        ]
    # Plain addition, since this run's settings may have been chosen after seeing the earlier results.
    whole = all(run["scope"] == "folder" for run in runs)
    total = {key: sum(run[key] for run in runs) for key in ("epsilon", "delta")}
    return [
        *lines,
        f"The epsilon above leaves that out. For one {summary['unit']} in the data of every one of "
        f"these runs{'' if whole else ' and a test row of none'}, "
        f"the total is {_budget(total)}.",
    ]


def _method(facts: RunFacts) -> list[str]:
    summary, settings, sensitivity = facts.summary, facts.settings, facts.summary["sensitivity"]
    sampling = SAMPLERS[summary["sampler"]].description.format(**summary)
    if (SAMPLERS[summary["sampler"]].adjacency, summary["adjacency"]) == (ZERO_OUT, ADD_OR_REMOVE):
        sampling += f". Each {summary['unit']} drew its place in them independently and secretly"
    lines = [f"Sampling was {sampling}. {summary['steps']:,} steps were charged."]
    clip, noise = settings["clip.kind"], KINDS.get(settings["noise.kind"], Gaussian)
    if sensitivity is not None:
        lines.append(
            f"Clipping was {clip}, so one {summary['unit']} moved a step's sum by at most "
            f"{sensitivity:.6g} in "
            f"the L{noise.order} "
            f"norm{' at the end' if clip == Adaptive.name else ''}."
        )
    if summary["noise_multiplier"]:
        kind = settings.get("noise.decay", "none")
        decay = "" if kind == "none" else f", before its {kind} decay"
        accountant = (
            "privacy-loss distributions (PLD)"
            if summary["accountant"] == "pld"
            else "Renyi divergences (RDP)"
        )
        lines.append(
            f"Noise was {noise.name}, at {summary['noise_multiplier']:.6g} times that sensitivity{decay}."
        )
        lines.append(f"Epsilon is an upper bound from {accountant}, over all the charges in ledger.jsonl.")
    if summary["statistics_multiplier"]:
        lines.append(
            f"Preprocessing used statistics with Gaussian noise at multiplier "
            f"{summary['statistics_multiplier']:.4g}, which is included."
        )
    if summary.get("calibration_multiplier"):
        lines.append(
            "After the last step the outputs were recalibrated, from sums over the training rows with "
            f"Gaussian noise at multiplier {summary['calibration_multiplier']:.4g}, which is included."
        )
    if search := summary.get("search"):
        chosen = ", ".join(f"{key}={value}" for key, value in search["chosen"].items())
        lines.append(
            f"This had the best noised test score of a secret number of runs ({search['mean_runs']:g} "
            f"on average), each with one of {len(search['candidates'])} candidates; it had {chosen}. Epsilon "
            f"includes that search, and one such run alone would have {shown(search['run_epsilon'])}. Since "
            "the test metrics chose it, they are likely to be a little too good."
        )
    said_above = {*summary.get("warnings", []), *facts.scope.reasons}
    return [*lines, *(note for note in summary["notes"] if note not in said_above)]


def _sentence(text: str) -> str:
    first = text[:1] if re.match(r"\w+\.\w", text) else text[:1].upper()  # a setting keeps its case
    return f"{first}{text[1:].rstrip('.')}."


def as_text(line: str) -> str:
    """The line, escaped for Markdown. Column names and labels are the user's, and must not become markup."""
    return re.sub(r"([\\`*\[\]<>&|~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(line.split()))
