"""What earlier releases stored, brought to today's form as it is read. No other module knows of it.

The files themselves are left as they are. Each step leaves a record of today as it is, so one that was
migrated and then written can be migrated again. Two things cannot be migrated, since neither rows nor names
were saved: how rows were held out (data/earlier_splits.py), and how categories and words were hashed.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dptrain.config.loading import Settings

Record = dict[str, Any]

_OWN_SPELLINGS = "own spellings"  # as in data/records/surveyed.py; only a migrated survey has this answer
_CLASS_LIST = "the list of classes"  # among a run's public facts, if it took that from the labels
# These are as in data/earlier_splits.py, which is not imported because it loads torch.
_FIRST_SPLIT = 1
_SECOND_SPLIT = 2
_THIRD_SPLIT = 3
_FIRST_READING = 1  # as in data/encoding.py


def settings(saved: Settings) -> Settings:
    """The contents of config.yaml. A run that names no scope never covered its folder."""
    privacy = {"scope": "training"} | saved.get("privacy", {})
    has_noise = saved.get("noise", {}).get("kind") != "none" and saved.get("noise", {}).get("multiplier") != 0
    if privacy.get("delta", 0) is None and (privacy["scope"] == "training" or not has_noise):
        privacy["delta"] = 1e-5  # which is what null stood for there
    if "epsilon" in privacy:  # an export has no budget among its settings
        privacy.setdefault("advantage", None)
    upgraded = saved | {"privacy": privacy}
    if "steps" in saved.get("train", {}):  # an export has only the settings that scoring needs
        upgraded["train"] = saved["train"] | {"shard": saved["train"].get("shard", False)}
    if (saved.get("dataset") or {}).get("kind") in ("custom", "image_folder"):
        upgraded["dataset"] = {"workers": None} | saved["dataset"]
    return upgraded


def record(path: Path, saved: Record, settings_of_run: Callable[[], Settings]) -> Record:
    """The contents of one of a run's JSON files."""
    match path.name:
        case "plan.json":
            return _plan(saved)
        case "preprocessing.json":
            return _with_defaults(_preprocessing(saved, settings_of_run), {"reading": _FIRST_READING})
        case "summary.json":
            return _summary(saved)
        case "job.json":
            return _job(path, saved)
    return saved


def with_replacement_epsilon(summary: Record, ledger: Path) -> Record:
    """For the report of a run whose summary lacks that figure. It is slow, so `record` leaves it out."""
    if "replacement_epsilon" in summary or not ledger.exists():
        return {"replacement_epsilon": None} | summary
    from dptrain.privacy.ledger import Ledger
    from dptrain.privacy.replacement import replacement_epsilon

    return summary | {"replacement_epsilon": replacement_epsilon(Ledger(ledger).charges, summary["delta"])}


def with_capped_names(summary: Record) -> Record:
    """For reports: a summary that has capped figures under the plain metrics' names, with them renamed."""
    caps = summary.get("metric_caps", {})
    new_names = {}
    for name in caps:
        if "capped" not in name:
            new_names[name] = name.replace("test_", "test_capped_", 1)
            new_names[f"{name}_interval"] = f"{new_names[name]}_interval"
    if not new_names:
        return summary
    renamed = {new_names.get(name, name): value for name, value in summary.items()}
    return renamed | {"metric_caps": {new_names[name]: cap for name, cap in caps.items()}}


def _with_defaults(saved: Record, defaults: Record) -> Record:
    return saved | {name: value for name, value in defaults.items() if name not in saved}


def _plan(saved: Record) -> Record:
    plan = _with_defaults(
        saved, {"calibration_multiplier": None, "test_multiplier": None, "test_payers": "test", "looks": []}
    )
    if "earlier_runs" in plan:
        plan["earlier_runs"] = _earlier_runs(plan["earlier_runs"])
    return plan | {"settings": settings(plan["settings"])}


def _earlier_runs(runs: list[Record]) -> list[Record]:
    return [_with_defaults(run, {"scope": "training"}) for run in runs]


def _summary(saved: Record) -> Record:
    tested = any(name.startswith("test_") for name in saved)
    defaults: Record = {
        "scope": "training",
        "warnings": [],
        "earlier_runs": [],
        "account": None,
        "ended_early": False,
        "held_out_share": 0.0 if tested else None,
        "payers_of_test_metrics": "test",
    }
    summary = _with_defaults(saved, defaults)
    summary["earlier_runs"] = _earlier_runs(summary["earlier_runs"])
    planned = summary.get("planned_epsilon")
    if summary["ended_early"] and planned is not None and summary["epsilon"] < planned:
        # Its figures were for the steps taken. They are replaced by what follows from the planned epsilon.
        summary |= {
            "epsilon": planned,
            "epsilon_of_steps_taken": summary["epsilon"],
            "replacement_epsilon": None,
        }
        for name, rate in (("1", 0.01), ("0_1", 0.001)):
            bound = math.exp(min(planned, 700)) * rate + summary["delta"]
            summary[f"attack_tpr_at_{name}_percent_fpr"] = min(bound, 1.0)
    return summary


def _preprocessing(saved: Record, settings_of_run: Callable[[], Settings]) -> Record:
    if "survey" in saved:
        if saved["split"] == _SECOND_SPLIT and _OWN_SPELLINGS not in saved["survey"]:
            return saved | {"split": _THIRD_SPLIT}  # both scopes wrote the same number for their splits
        return saved

    # The run took its classes, types and spellings from the rows as they were. Here they are answers.
    encoding = _with_defaults(saved, {"split": _FIRST_SPLIT, "details": {}})
    details = encoding["details"] = _details(encoding["details"])
    survey: Record = {_OWN_SPELLINGS: True, "spellings": details.get("spellings", {})}
    if "columns" in details:
        layout = details["layout"]
        names = [
            each if layout["header"] else f"column {each}" for each in layout["inputs"] + layout["labels"]
        ]
        survey["units"] = {name: unit for name, unit in zip(names, details["units"], strict=False) if unit}
    run = settings_of_run()
    objective = run["objective"].get("like") or run["objective"]["kind"]
    listed = _CLASS_LIST in encoding["public"]
    if objective == "multilabel" and listed:
        # Its predictions were named by number, whatever the Dataset called its labels.
        encoding["outputs"] = [str(number) for number in range(len(encoding["outputs"]))]
    elif listed or (objective in ("classification", "meta") and run["dataset"].get("classes") is None):
        survey["classes"] = {"names": encoding["outputs"], "whole list": True}
    return encoding | {"survey": survey}


def _details(saved: Record) -> Record:
    if "layout" not in saved:
        return saved
    details = _with_defaults(saved, {"spellings": {}})
    if "columns" not in details:
        return details
    # Of the first release's hash buckets, only many are more than the noise gives.
    details["columns"] = [
        _with_defaults(column, {"clear": len(column["buckets"]) > 8}) if "buckets" in column else column
        for column in details["columns"]
    ]
    return _with_defaults(details, {"units": [None] * len(details["columns"]), "size": None})


def _job(path: Path, saved: Record) -> Record:
    """The first release did not record whether a sweeper could use results, but Hydra did."""
    if "adaptive" in saved:
        return saved
    hydras = path.parent.parent / "multirun.yaml"
    is_grid = hydras.exists() and "basic_sweeper.BasicSweeper" in hydras.read_text(errors="replace")
    return saved | {"adaptive": not is_grid}
