"""Record what the installed dptrain does, for tests/released to hold later versions to.

    python scripts/pin_release.py tests/fixtures/NAME

It writes small run folders with their predictions, the weights of seeded runs, and the list of settings and
commands. All the data is invented here. The tests find every such folder, so a release adds its own and
leaves the earlier ones alone.

The runs are made in a temporary folder, whose name is replaced by /data in their text files. Their
report.html is left out for its size. Nothing else in them is changed.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import runpy
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

PROCESSES = multiprocessing.get_context("forkserver")
PRELOADED = ["__main__", "torch._dynamo", "dp_accounting", "matplotlib.figure", "pandas", "sklearn.metrics"]
MOST_WEIGHTS = 160  # that are recorded of one run

OWN_CODE = '''"""A user's Datasets and models. The numbers are the same on every machine."""

import random

import torch
from torch import nn
from torch.utils.data import TensorDataset


def _inputs(count, seed):
    dice = random.Random(seed)
    return torch.tensor([[4 * dice.random() - 2 for _ in range(5)] for _ in range(count)])


def numbered(count=150, seed=0):
    x = _inputs(count, seed)
    return TensorDataset(x, x[:, :3].argmax(1))


def new():
    return numbered(12, seed=1)


def named():
    return [(x, "high" if x[0] > 0 else "low") for x in _inputs(150, 2)]


def tagged():
    x = _inputs(150, 3)
    return TensorDataset(x, (x[:, :2] > 0).float())


def with_batchnorm(input_shape, num_outputs):
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, num_outputs))


def with_dropout(input_shape, num_outputs):
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, num_outputs))
'''


# Invented data


def write_table(name: str, count: int, seed: int, labels: list[str]) -> None:
    dice, lines = random.Random(seed), [["person", "age", "dose", "visit", "site", *labels]]
    for row in range(count):
        age, dose = dice.randint(20, 89), round(dice.lognormvariate(1, 0.5), 2)
        site, visit = (
            dice.choice(["north", "south", "east"]),
            f"2024-{dice.randint(1, 12):02}-{row % 28 + 1:02}",
        )
        known = {
            "outcome": "yes" if age + dice.gauss(0, 10) > 55 else "no",
            "days": round(age / 5 + dose + dice.gauss(0, 1), 1),
            "cough": int(dose + dice.gauss(0, 0.5) > 3),
            "fever": int((site == "north") != (dice.random() < 0.1)),
        }
        cells = [f"p{seed}-{row * 2 // 3}", age, "" if row % 11 == 5 else dose, visit, site]
        lines.append([*cells, *(known[label] for label in labels)])
    Path(name).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


def write_texts(name: str, count: int, seed: int) -> None:
    dice = random.Random(seed)
    own = {"offer": ["FREE", "prize", "winner!", "£250", "0800-123"], "chat": ["lunch", "café", "I'm", "7pm"]}
    common = ["the", "your", "today", "call", "tomorrow", "please", "now"]
    kinds = dice.choices(list(own), k=count)
    lines = [f"{' '.join(dice.choices(own[kind] + common, k=dice.randint(3, 7)))},{kind}\n" for kind in kinds]
    Path(name).write_text("body,kind\n" + "".join(lines), encoding="utf-8")


def vectors(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.RandomState(seed).randn(count, 6).astype(np.float32)
    return x, x[:, :3].argmax(1).astype(np.uint8)


def pictures(classes: range, each: int, seed: int, shape: tuple[int, ...] = (8, 8)) -> tuple[np.ndarray, ...]:
    """A pattern for each class, under noise."""
    y = np.repeat(classes, each).astype(np.uint8)
    patterns = np.stack([np.random.RandomState(label).randint(0, 160, shape) for label in y])
    return (patterns + np.random.RandomState(seed).randint(0, 96, patterns.shape)).astype(np.uint8), y


def write_rows(name: str, rows: tuple[np.ndarray, ...]) -> None:
    np.savez_compressed(name, x=rows[0], y=rows[1])


def write_training_rows(name: str, rows: tuple[np.ndarray, ...], **others: np.ndarray) -> None:
    np.savez_compressed(name, x_train=rows[0], y_train=rows[1], **others)


def write_images(name: str, each: int, seed: int) -> None:
    for row, (pixels, label) in enumerate(zip(*pictures(range(2), each, seed, (10, 12, 3)), strict=True)):
        folder = Path(name, ["moss", "sand"][label])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert("RGB" if row % 3 else "L").save(folder / f"{row}.png")


# The command


def command(arguments: list[str], folder: str, log: str) -> None:
    os.chdir(folder)
    torch.set_num_threads(1)
    sys.stdout = Path(log, "out").open("w", buffering=1)  # noqa: SIM115
    sys.stderr = Path(log, "err").open("w", buffering=1)  # noqa: SIM115
    sys.argv, sys.dont_write_bytecode = ["dptrain", *arguments], True
    runpy.run_module("dptrain", run_name="__main__")


def dptrain(*arguments: str, status: int = 0, stop_with: signal.Signals | None = None) -> str:
    """What the command prints. `stop_with` is sent when the ledger is charged after the first epoch."""
    with tempfile.TemporaryDirectory() as log:
        process = PROCESSES.Process(target=command, args=(arguments, os.getcwd(), log))
        process.start()
        if stop_with:
            while process.is_alive() and not Path("run/metrics.jsonl").exists():
                time.sleep(0.0002)
            size = Path("run/ledger.jsonl").stat().st_size
            while process.is_alive() and Path("run/ledger.jsonl").stat().st_size == size:
                time.sleep(0.0002)
            os.kill(process.pid, stop_with)
            status = -stop_with if stop_with == signal.SIGKILL else 128 + stop_with
        process.join()
        out, err = (Path(log, name).read_text() for name in ("out", "err"))
    assert process.exitcode == status, f"dptrain {' '.join(arguments)} gave {process.exitcode}: {err}"
    return err if status else out


def write_json(name: str, record: dict) -> None:
    """One line for each list of plain values."""
    text = re.sub(
        r"\[\n[^\[\]{}]*\n *\]", lambda found: json.dumps(json.loads(found[0])), json.dumps(record, indent=1)
    )
    Path(name).write_text(text + "\n")


# Run folders


def record_use(runs: list[str], rows: str, moved: list[str], support: str | None = None) -> None:
    """`moved` are the overrides that point a run at the files beside it."""
    flags, recorded = ["--support", support] if support else [], {}
    for run in runs:
        name = f"{run.replace('/', '_')}.csv"
        dptrain("predict", run, rows, *flags, "-o", name)
        recorded[run] = {
            "predictions": name,
            "evaluate": json.loads(dptrain("evaluate", run, rows, *flags)),
            "evaluate_held_out": None if support else json.loads(dptrain("evaluate", run)),
        }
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


def text() -> None:
    write_texts("rows.csv", 120, 0)
    write_texts("new.csv", 12, 1)
    overrides = "dataset=text dataset.label=kind dataset.features=64 train.epochs=3 privacy.epsilon=8"
    finished(["dataset.path=rows.csv"], overrides, "new.csv")


def images() -> None:
    write_images("scans", 12, 0)
    write_images("new", 3, 1)
    overrides = (
        "dataset=image_folder dataset.image_size=8 model=vit model.width=8 model.depth=1 model.heads=2"
    )
    overrides += " train.batch_size=8 train.epochs=3 optimizer.lr=0.02 privacy.epsilon=8"
    finished(["dataset.path=scans"], overrides, "new")


def meta() -> None:
    write_training_rows("rows.npz", pictures(range(7), 16, 0))
    write_rows("support.npz", pictures(range(7, 9), 3, 1))
    write_rows("new.npz", pictures(range(7, 9), 5, 2))
    overrides = f"{META} dataset.test_share=0 train.steps=4 privacy.epsilon=8"
    finished(["dataset.path=rows.npz"], overrides, "new.npz", "support.npz")


def regression() -> None:
    write_table("rows.csv", 300, 0, ["days"])
    write_table("new.csv", 12, 1, ["days"])
    overrides = "dataset=table dataset.label=days dataset.user=person objective=regression dataset.bins=4"
    finished(["dataset.path=rows.csv"], f"{overrides} train.epochs=2 privacy.epsilon=20", "new.csv")


def multilabel() -> None:
    write_table("rows.csv", 100, 0, ["cough", "fever"])
    write_table("new.csv", 12, 1, ["cough", "fever"])
    overrides = f"dataset=table dataset.label=[cough,fever] objective=multilabel {DECLARED}"
    finished(["dataset.path=rows.csv"], f"{overrides} train.epochs=2 privacy.epsilon=8", "new.csv")


def sweep() -> None:
    write_training_rows("rows.npz", vectors(120, 0))
    write_rows("new.npz", vectors(12, 1))
    moved, overrides = ["dataset.path=rows.npz"], "dataset=arrays model=linear train.epochs=2"
    dptrain("-m", *moved, *overrides.split(), "privacy.epsilon=1,2", "hydra.sweep.dir=run")
    record_use(["run/0", "run/1"], "new.npz", moved)


def killed() -> None:
    write_training_rows("rows.npz", vectors(120, 0))
    write_rows("new.npz", vectors(12, 1))
    overrides = "dataset=arrays model.hidden=[4] noise.decay=exp train.batch_size=24 train.epochs=4"
    interrupted(["dataset.path=rows.npz"], f"{overrides} privacy.epsilon=1", "new.npz", signal.SIGKILL)


def dataset() -> None:
    Path("own.py").write_text(OWN_CODE)
    moved = ["dataset.target=own.py:numbered", "model.target=own.py:with_batchnorm"]
    overrides = "dataset=custom model=custom train.epochs=4 optimizer.lr=0.03 privacy.epsilon=3"
    interrupted(moved, overrides, "own.py:new", signal.SIGTERM)


def seeded() -> None:
    """Its checkpoint holds every kind of state, and its seed makes the rest of the run repeatable."""
    write_training_rows("rows.npz", vectors(120, 0))
    write_rows("new.npz", vectors(12, 1))
    overrides = "dataset=arrays model=linear clip=adaptive sampler=fixed average=ema compress.percentile=0.5"
    overrides += " compress.error_feedback=true train.epochs=5 privacy.epsilon=3 privacy.insecure_seed=1"
    interrupted(["dataset.path=rows.npz"], overrides, "new.npz", signal.SIGINT)


# Seeded runs

ARRAYS = "dataset=arrays dataset.path=vectors.npz model.hidden=[6] train.batch_size=24"
LINEAR = "dataset=arrays dataset.path=vectors.npz model=linear train.batch_size=24"
IMAGES = "dataset=arrays dataset.path=pictures.npz model=norm_cnn model.width=8 model.grid=2"
META = (
    "dataset=arrays objective=meta model=conv4 model.width=4 objective.ways=2 objective.shots=2 "
    "objective.test_tasks=8 objective.kernel_budget=0.5 train.batch_size=4 optimizer.lr=0.05"
)
DECLARED = (
    "dataset.drop=[person,visit] dataset.bounds={age:[18,90],dose:[0,12]} "
    "dataset.categories={site:[north,south,east]}"
)
GOLDEN = {
    "defaults": "privacy.epsilon=1",
    "per_layer": f"{ARRAYS} clip=per_layer clip.bounds={{*.bias:0.1}} sampler=shuffle compress=none "
    "optimizer=adamw optimizer.weight_decay=0.5 average=mean average.start=0.5 noise.multiplier=4",
    "automatic": f"{ARRAYS} clip=automatic noise.decay=exp compress.percentile=0.4 "
    "compress.error_feedback=true optimizer=sgd optimizer.schedule=cosine optimizer.warmup_steps=2 "
    "optimizer.weight_decay=0.01 noise.multiplier=4",
    "value": f"{LINEAR} clip=value noise=laplace sampler=fixed optimizer=sgd optimizer.schedule=linear "
    "noise.multiplier=2",
    "adaptive": f"{ARRAYS} clip=adaptive optimizer=adam_bc average=ema noise.decay=time noise.multiplier=3",
    "correlated": f"{ARRAYS} noise=correlated noise.bands=3 compress=random compress.percentile=0.5 "
    "compress.refresh=2 noise.multiplier=3",
    "microbatches": f"{LINEAR} train.microbatches=6 compress=sample_topk compress.percentile=0.5 "
    "noise.decay=step noise.multiplier=3",
    "people": f"{LINEAR} dataset.user=person compress=public compress.path=public.npz compress.rows=8 "
    "compress.percentile=0.5 compress.refresh=2 clip=adaptive clip.update=linear noise.multiplier=3",
    "class_weights": f"{LINEAR} objective.class_weights=[0.5,1,3] clip.norm=4 compress=mask "
    "compress.path=mask.npz noise.multiplier=3 privacy.insecure_logs=true",
    "not_private": f"{ARRAYS} clip=none noise=none model.freeze=['*.bias'] seed=5",
    "augmentations": f"{IMAGES} train.augmentations=2 train.batch_size=24 optimizer=sgd noise.multiplier=3",
    "table": "dataset=table dataset.path=outcomes.csv dataset.label=outcome dataset.user=person "
    "dataset.bins=4 privacy.epsilon=8",
    "regression": "dataset=table dataset.path=days.csv dataset.label=days objective=regression "
    "dataset.drop=[person,visit] dataset.bounds={age:[18,90],dose:[0,12],days:[0,30]} "
    "dataset.categories={site:[north,south,east]} noise.multiplier=2",
    "text": "dataset=text dataset.path=texts.csv dataset.label=kind dataset.features=64 noise.multiplier=2",
    "multilabel": "dataset=custom dataset.target=own.py:tagged model=linear objective=multilabel "
    "objective.class_weights=[2,0.5] clip.norm=2 noise.multiplier=2",
    "dropout": "dataset=custom dataset.target=own.py:named model=custom model.target=own.py:with_dropout "
    "train.chunk_size=64 noise.multiplier=2",
    "meta": f"{META} dataset.path=pictures.npz dataset.test_share=0 noise.multiplier=2",
}


def golden() -> None:
    write_training_rows("vectors.npz", vectors(150, 0), person=np.arange(150) * 2 // 5)
    write_training_rows("pictures.npz", pictures(range(7), 16, 0))
    write_rows("public.npz", vectors(24, 1))
    write_table("outcomes.csv", 300, 0, ["outcome"])
    write_table("days.csv", 100, 1, ["days"])
    write_texts("texts.csv", 120, 0)
    Path("own.py").write_text(OWN_CODE)
    dptrain(*LINEAR.split(), "train.steps=1", "hydra.run.dir=run")
    shapes = {name: tensor.shape for name, tensor in load_file("run/model.safetensors").items()}
    np.savez("mask.npz", **{name: np.arange(s.numel()).reshape(s) % 3 > 0 for name, s in shapes.items()})
    shutil.rmtree("run")

    cases = {}
    for name, words in GOLDEN.items():
        overrides = [*words.split(), "train.steps=6", "privacy.insecure_seed=7", "device=cpu"]
        dptrain(*overrides, "hydra.run.dir=run")
        tensors = dict(sorted(load_file("run/model.safetensors").items()))
        weights = torch.cat([tensor.float().flatten() for tensor in tensors.values()])
        stride = -(-len(weights) // MOST_WEIGHTS)
        lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
        cases[name] = {
            "overrides": " ".join(overrides),
            "summary": json.loads(Path("run/summary.json").read_text()),
            "metric_steps": [line["step"] for line in lines],
            "metric_fields": [list(line) for line in lines],
            "shapes": {key: list(tensor.shape) for key, tensor in tensors.items()},
            "stride": stride,
            "weights": [float(f"{weight:.6g}") for weight in weights[::stride].tolist()],
        }
        shutil.rmtree("run")
    # Builds of torch differ in how they draw dropout's masks; this tells whether another draws the same.
    torch.manual_seed(0)
    cases["dropout"]["mask_of_seed_0"] = torch.nn.functional.dropout(torch.ones(64)).int().tolist()
    write_json("golden.json", {"torch": torch.__version__, "cases": cases})


# Settings and commands

UNLISTED_WORDS = {"model.tune": ["head", "bias", "lora", "all"]}


def settings(*overrides: str) -> dict:
    return yaml.safe_load(dptrain(*overrides, "--cfg", "job", "--resolve"))


def keys_of(group: str, values: dict) -> dict:
    return {f"{group}.{key}": value for key, value in values.items() if key not in ("kind", "suggests")}


def interface() -> None:
    usage, defaults = dptrain("--help"), settings()
    listed = re.search(r"GROUP=OPTION:\s+(.*?)\n\n", usage, re.DOTALL)[1]
    options = {group: names.split(", ") for group, names in yaml.safe_load(listed).items()}
    experiments = options.pop("experiment")
    groups = {
        group: {name: keys_of(group, settings(f"{group}={name}")[group]) for name in names}
        for group, names in options.items()
    }
    common = {}
    for key in sorted(defaults.keys() - groups.keys()):
        common |= keys_of(key, defaults[key]) if isinstance(defaults[key], dict) else {key: defaults[key]}

    # A key that takes one of a few words lists them when it is given another.
    owners = {key: [] for key, value in common.items() if isinstance(value, str)}
    for group, choices in groups.items():
        for name, keys in choices.items():
            words = [key for key, value in keys.items() if isinstance(value, str) and key != "model.name"]
            owners = {key: [f"{group}={name}"] for key in words} | owners
    words = {}
    for key, owner in sorted(owners.items()):
        refusal = " ".join(dptrain("epsilon", *owner, f"{key}=other", status=1).split())
        values = UNLISTED_WORDS.get(key) or refusal.split(" is not one of ")[1].split(", ")
        words[key] = {"under": owner, "values": values}

    commands = {}
    for name in re.findall(r"^ +dptrain ([a-z]+) ", usage, re.MULTILINE):
        commands[name] = sorted(set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", dptrain(name, "--help"))))
    flags = re.findall(r"^(--[\w,-]+) :", dptrain("--hydra-help"), re.MULTILINE)
    record = {"commands": commands, "flags": ",".join(flags).split(","), "experiments": experiments}
    write_json("interface.json", record | {"common": common, "groups": groups, "words": words})


PARTS = {
    part.__name__: part
    for part in (
        text,
        images,
        meta,
        regression,
        multilabel,
        sweep,
        killed,
        dataset,
        seeded,
        golden,
        interface,
    )
}


def write_part(name: str, output: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        os.chdir(folder)
        PARTS[name]()
        os.chdir(output)
        for file in list(folder.rglob("*")):
            if file.name == "report.html":
                file.unlink()
            elif file.suffix in (".yaml", ".json", ".md"):
                file.write_bytes(file.read_bytes().replace(bytes(folder), b"/data"))
        for file in filter(Path.is_file, folder.rglob("*")):
            for place in (folder, Path(sys.prefix), output):
                assert bytes(place) not in file.read_bytes(), f"{file} names {place}"
        shutil.copytree(folder, output / name)
    (output / name).chmod(0o755)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path, help="gets a folder for each part; one that exists is kept")
    output = parser.parse_args().output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    os.environ["OMP_NUM_THREADS"] = "1"
    PROCESSES.set_forkserver_preload(PRELOADED)
    for name in PARTS:
        if (output / name).exists():
            print(f"Kept {output / name}")
        else:
            write_part(name, output)
            print(f"Wrote {output / name}", flush=True)


if __name__ == "__main__":
    main()
