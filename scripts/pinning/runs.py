"""Run folders, exports and an account, each with what the release made of it. Every run names its scope."""

import json
import shutil
import signal
from pathlib import Path

from pinning.commands import dptrain, end_early, write_json
from pinning.invented import (
    OWN_CODE,
    follow_ups,
    pictures,
    repeat_lines,
    vectors,
    visits,
    with_copies,
    without_ids,
    write_images,
    write_language_model,
    write_records,
    write_rows,
    write_table,
    write_texts,
    write_training_rows,
)

TRAINING, FOLDER = "privacy.scope=training", "privacy.scope=folder"
BUDGET = "train.epochs=2 privacy.epsilon=8"
LONGER = "train.epochs=4 privacy.epsilon=8"  # for a run that is stopped on the way
TABLE = "dataset=table dataset.label=outcome dataset.bins=4"
TEXT = "dataset=text dataset.label=kind dataset.features=64"
META = (
    "dataset=arrays objective=meta model=conv4 model.width=4 objective.ways=2 objective.shots=2 "
    "objective.test_tasks=8 objective.kernel_budget=0.5 train.batch_size=4 optimizer.lr=0.05"
)
DECLARED = (
    "dataset.user=row dataset.drop=[person,visit] dataset.bounds={age:[18,90],dose:[0,12]} "
    "dataset.categories={site:[north,south,east]}"
)


def metrics(*arguments: str) -> dict:
    """What `evaluate` prints, without the long tables behind the report's plots."""
    printed = json.loads(dptrain("evaluate", *arguments))
    return {name: value for name, value in printed.items() if name != "test_evidence"}


def record_use(runs: list[str], rows: str, moved: list[str], support: str | None = None) -> None:
    """`moved` are the overrides that point a run at the files beside it."""
    flags, recorded = ["--support", support] if support else [], {}
    for run in runs:
        name = f"{run.replace('/', '_')}.csv"
        dptrain("predict", run, rows, *flags, "-o", name)
        recorded[run] = {
            "predictions": name,
            "evaluate": metrics(run, rows, *flags),
            "evaluate_held_out": None,
        }
        if not support and run != "export":
            recorded[run]["evaluate_held_out"] = metrics(run)
    write_json("expected.json", {"input": rows, "flags": flags, "moved": moved, "finished": recorded})


def finished(moved: list[str], overrides: str, rows: str, support: str | None = None) -> None:
    dptrain(*moved, *overrides.split(), "hydra.run.dir=run")
    record_use(["run"], rows, moved, support)


def interrupted(moved: list[str], overrides: str, rows: str, stop_with: signal.Signals) -> None:
    """`run` is left as the signal found it, and `resumed` is a copy that went on to the end."""
    dptrain(*moved, *overrides.split(), "hydra.run.dir=run", stop_with=stop_with)
    shutil.copytree("run", "resumed")
    dptrain("resume", "resumed")
    record_use(["resumed"], rows, moved)


def write_rows_without_ids() -> list[str]:
    write_records("rows.csv", with_copies(without_ids(visits(400, 0))))
    write_records("new.csv", without_ids(visits(12, 1)))
    return ["dataset.path=rows.csv"]


def write_rows_with_ids(suffix: str = "csv") -> list[str]:
    write_records(f"rows.{suffix}", visits(500, 0))
    write_records(f"new.{suffix}", visits(12, 1))
    return [f"dataset.path=rows.{suffix}"]


def write_repeated_texts() -> list[str]:
    write_texts("rows.csv", 240, 0)
    repeat_lines("rows.csv")
    write_texts("new.csv", 12, 1)
    return ["dataset.path=rows.csv"]


def write_arrays() -> list[str]:
    write_training_rows("rows.npz", vectors(300, 0))
    write_rows("new.npz", vectors(12, 1))
    return ["dataset.path=rows.npz"]


# Under each scope


def table(scope: str) -> None:
    moved = write_rows_without_ids()
    dptrain(*moved, *f"{TABLE} {BUDGET}".split(), scope, "hydra.run.dir=run")
    dptrain("export", "run", "-o", "export")
    record_use(["run", "export"], "new.csv", moved)


def people(scope: str) -> None:
    finished(write_rows_with_ids(), f"{TABLE} dataset.user=patient_id {BUDGET} {scope}", "new.csv")


def json_lines(scope: str) -> None:
    overrides = f"{TABLE} dataset.user=row dataset.drop=[patient_id] {BUDGET} {scope}"
    finished(write_rows_with_ids("jsonl"), overrides, "new.jsonl")


def text(scope: str) -> None:
    finished(write_repeated_texts(), f"{TEXT} {BUDGET} {scope}", "new.csv")


def images(scope: str) -> None:
    write_images("scans", 30, 0)
    write_images("new", 3, 1)
    overrides = (
        "dataset=image_folder dataset.image_size=8 model=vit model.width=8 model.depth=1 model.heads=2"
    )
    overrides += " train.batch_size=16 train.epochs=2 optimizer.lr=0.02 privacy.epsilon=30"
    finished(["dataset.path=scans"], f"{overrides} {scope}", "new")


def survival(scope: str) -> None:
    write_records("rows.csv", follow_ups(500, 0))
    write_records("new.csv", follow_ups(12, 1))
    overrides = "dataset=table objective=survival dataset.label=died dataset.time=days dataset.bins=4"
    finished(["dataset.path=rows.csv"], f"{overrides} {BUDGET} {scope}", "new.csv")


def language(scope: str) -> None:
    write_language_model("base")
    write_texts("rows.csv", 60, 0)
    write_texts("new.csv", 6, 1)
    overrides = "dataset=text dataset.prompt=kind dataset.text=body objective=causal_lm"
    overrides += " model=hf_lm model.name=base model.rank=2"
    finished(["dataset.path=rows.csv"], f"{overrides} {BUDGET} {scope}", "new.csv")


def items(scope: str) -> None:
    Path("own.py").write_text(OWN_CODE)
    finished(
        ["dataset.target=own.py:repeated"], f"dataset=custom model=linear {BUDGET} {scope}", "own.py:new"
    )


def padded(scope: str) -> None:
    Path("own.py").write_text(OWN_CODE)
    moved = ["dataset.target=own.py:padded", "model.target=own.py:MeanOfTokens"]
    finished(moved, f"dataset=custom model=custom {BUDGET} {scope}", "own.py:new_padded")


def arrays(scope: str) -> None:
    finished(write_arrays(), f"dataset=arrays model.hidden=[4] {BUDGET} {scope}", "new.npz")


def ended_early(scope: str) -> None:
    moved, runs = write_rows_with_ids(), ["run"]
    overrides = f"{TABLE} dataset.user=patient_id train.epochs=6 privacy.epsilon=8 {scope}"
    end_early([*moved, *overrides.split(), "hydra.run.dir=run"], step=10)
    if scope == FOLDER:
        dptrain("export", "run", "-o", "export")
        runs.append("export")
    record_use(runs, "new.csv", moved)


def killed_table(scope: str) -> None:
    interrupted(write_rows_without_ids(), f"{TABLE} {LONGER} {scope}", "new.csv", signal.SIGKILL)


def killed_text(scope: str) -> None:
    interrupted(write_repeated_texts(), f"{TEXT} {LONGER} {scope}", "new.csv", signal.SIGKILL)


def killed_pair(scope: str) -> None:
    Path("own.py").write_text(OWN_CODE)
    overrides = f"dataset=custom model=linear {LONGER} {scope}"
    interrupted(["dataset.target=own.py:pair"], overrides, "own.py:new", signal.SIGKILL)


# Under one scope


def search() -> None:
    moved = write_rows_with_ids()
    overrides = f"{TABLE} dataset.user=patient_id optimizer.lr=0.01,0.05 {BUDGET} {FOLDER}"
    dptrain("tune", *moved, *overrides.split(), "hydra.run.dir=run")
    record_use(["run"], "new.csv", moved)


def no_noise() -> None:
    """Its settings name the scope of the folder, which does nothing without noise."""
    finished(write_rows_without_ids(), f"{TABLE} noise=none train.epochs=2 {FOLDER}", "new.csv")


def killed_shuffle() -> None:
    overrides = f"dataset=arrays model=linear sampler=shuffle {LONGER} {TRAINING}"
    interrupted(write_arrays(), overrides, "new.npz", signal.SIGKILL)


def account() -> None:
    """`first` and `second` are finished, and `run` was killed. There is room for one more like them."""
    moved = [*write_rows_with_ids(), "privacy.account=account.json"]
    overrides = f"{TABLE} dataset.user=patient_id train.epochs=4 privacy.epsilon=6 privacy.total=20".split()
    dptrain(*moved, *overrides, TRAINING, "hydra.run.dir=first")
    dptrain(*moved, *overrides, FOLDER, "hydra.run.dir=second")
    dptrain(*moved, *overrides, FOLDER, "hydra.run.dir=run", stop_with=signal.SIGKILL)
    balance = json.loads(dptrain("budget", "account.json", "--json"))
    write_json("balance.json", {"moved": moved, "overrides": overrides, "balance": balance})
    record_use(["first", "second"], "new.csv", moved)


def meta() -> None:
    write_training_rows("rows.npz", pictures(range(7), 16, 0))
    write_rows("support.npz", pictures(range(7, 9), 3, 1))
    write_rows("new.npz", pictures(range(7, 9), 5, 2))
    overrides = f"{META} {TRAINING} dataset.test_share=0 train.steps=4 privacy.epsilon=8"
    finished(["dataset.path=rows.npz"], overrides, "new.npz", "support.npz")


def regression() -> None:
    write_table("rows.csv", 300, 0, ["days"])
    write_table("new.csv", 12, 1, ["days"])
    overrides = "dataset=table dataset.label=days dataset.user=person objective=regression dataset.bins=4"
    finished(
        ["dataset.path=rows.csv"], f"{overrides} {TRAINING} train.epochs=2 privacy.epsilon=20", "new.csv"
    )


def multilabel() -> None:
    write_table("rows.csv", 100, 0, ["cough", "fever"])
    write_table("new.csv", 12, 1, ["cough", "fever"])
    overrides = f"dataset=table dataset.label=[cough,fever] objective=multilabel {DECLARED}"
    finished(["dataset.path=rows.csv"], f"{overrides} {TRAINING} train.epochs=2 privacy.epsilon=8", "new.csv")


def sweep() -> None:
    write_training_rows("rows.npz", vectors(120, 0))
    write_rows("new.npz", vectors(12, 1))
    moved, overrides = ["dataset.path=rows.npz"], f"dataset=arrays model=linear train.epochs=2 {TRAINING}"
    dptrain("-m", *moved, *overrides.split(), "privacy.epsilon=1,2", "hydra.sweep.dir=run")
    record_use(["run/0", "run/1"], "new.npz", moved)


def killed() -> None:
    write_training_rows("rows.npz", vectors(120, 0))
    write_rows("new.npz", vectors(12, 1))
    overrides = (
        f"dataset=arrays model.hidden=[4] noise.decay=exp train.batch_size=24 train.epochs=4 {TRAINING}"
    )
    interrupted(["dataset.path=rows.npz"], f"{overrides} privacy.epsilon=1", "new.npz", signal.SIGKILL)


def dataset() -> None:
    Path("own.py").write_text(OWN_CODE)
    moved = ["dataset.target=own.py:numbered", "model.target=own.py:with_batchnorm"]
    overrides = "dataset=custom model=custom train.epochs=4 optimizer.lr=0.03 privacy.epsilon=3"
    interrupted(moved, f"{overrides} {TRAINING}", "own.py:new", signal.SIGTERM)


def seeded() -> None:
    """Its checkpoint holds every kind of state, and its seed makes the rest of the run repeatable."""
    write_training_rows("rows.npz", vectors(120, 0))
    write_rows("new.npz", vectors(12, 1))
    overrides = "dataset=arrays model=linear clip=adaptive sampler=fixed average=ema compress.percentile=0.5"
    overrides += " compress.error_feedback=true train.epochs=5 privacy.epsilon=3 privacy.insecure_seed=1"
    interrupted(["dataset.path=rows.npz"], f"{overrides} {TRAINING}", "new.npz", signal.SIGINT)


UNDER_EACH_SCOPE = (
    table,
    people,
    json_lines,
    text,
    images,
    survival,
    language,
    items,
    padded,
    arrays,
    ended_early,
    killed_table,
    killed_text,
    killed_pair,
)
UNDER_ONE_SCOPE = (
    search,
    no_noise,
    killed_shuffle,
    account,
    meta,
    regression,
    multilabel,
    sweep,
    killed,
    dataset,
    seeded,
)
