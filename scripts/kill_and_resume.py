"""Kill real runs with SIGKILL at seeded random moments, resume them, and check what they leave behind.

Checkpoints are written at every step, so that many kills land inside a write. Such a kill leaves a
staging folder, which the next resume must remove.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

import yaml
from safetensors.numpy import load_file

from dptrain.files import write_whole
from dptrain.privacy.accounting import spent
from dptrain.privacy.ledger import Ledger

TARGET = 2.0
COMMON = [
    "model=mlp",
    "train.batch_size=128",
    "train.epochs=8",
    "train.checkpoint_minutes=1e-9",
    f"privacy.epsilon={TARGET}",
]
VARIANTS = [
    [
        "clip=adaptive",
        "optimizer=adam",
        "average=ema",
        "compress.percentile=0.5",
        "compress.error_feedback=true",
    ],
    ["noise=correlated"],
    ["sampler=shuffle", "noise.decay=exp"],
    ["sampler=fixed", "train.microbatches=16"],
]


def command(arguments: list[str], log: Path) -> None:
    from dptrain.cli.main import main

    sys.stdout = sys.stderr = log.open("a", buffering=1)
    sys.argv = ["dptrain", *arguments]
    main()


def die_in_a_write(run: Path) -> None:
    """Be killed at the moment when a file is staged, and not yet in its place."""
    os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
    write_whole(run / "never_finished.json", "{}")


def staging_folders(run: Path) -> set[Path]:
    return set(run.glob(".dptrain-partial-*"))


def ledger_size(run: Path) -> int:
    ledger = run / "ledger.jsonl"
    return ledger.stat().st_size if ledger.exists() else 0


def check(run: Path, log: Path) -> None:
    """Every file parses, the ledger covers every step that shows anywhere, and it is within the target."""
    from dptrain.runs.tensor_files import read_tensors

    shown = [int(step) for step in re.findall(r"  step (\d+)", log.read_text())]
    for staged in (file for staging in staging_folders(run) for file in staging.iterdir()):
        # It may be cut short anywhere, so a checkpoint's header and lines of metrics are only searched for.
        shown += map(int, re.findall(rb'(?:"steps":"|"step": )(\d+)', staged.read_bytes()))
    for file in run.iterdir():
        kind = file.suffix
        if kind == ".safetensors":
            load_file(file)
            shown.append(int(read_tensors(file)[1].get("steps", 0)))
        elif kind in (".json", ".jsonl"):
            records = [
                json.loads(text)
                for text in (file.read_text().splitlines() if kind == ".jsonl" else [file.read_text()])
            ]
            if "metrics" in file.name or "summary" in file.name:
                shown += [record.get("step", record.get("steps")) for record in records]
        elif kind == ".yaml":
            yaml.safe_load(file.read_text())
    ledger = Ledger(run / "ledger.jsonl")
    assert ledger.steps >= max(shown, default=0), (
        f"{run}: the ledger has {ledger.steps} steps, an output {max(shown)}"
    )
    assert spent(ledger.charges, 1e-5).epsilon <= TARGET, f"{run} is over its budget"


def torture(folder: Path, kills: int, seed: int) -> tuple[int, int, int]:
    """Returns the number of runs, of kills between a charge and its checkpoint, and of folders removed."""
    context, dice = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload(
        ["dptrain.cli.main", "dptrain.training.job", "dptrain.data.readers.digits", "torch._dynamo"]
    )
    runs = in_a_write = removed = 0
    while kills:
        run, log = folder / f"run{runs}", folder / f"run{runs}.log"
        arguments = [*COMMON, *VARIANTS[runs % len(VARIANTS)], f"hydra.run.dir={run}"]
        while not (run / "summary.json").exists():
            left_behind, charged = staging_folders(run), ledger_size(run)
            watched = run / dice.choice(["config.yaml", *["ledger.jsonl"] * 5])
            before = charged if watched.suffix == ".jsonl" else 0
            process = context.Process(target=command, args=(arguments, log))
            process.start()
            while kills and process.is_alive() and not (watched.exists() and watched.stat().st_size > before):
                time.sleep(0.0005)
            process.join(dice.choice([dice.uniform(0, 0.003), dice.uniform(0, 0.5)]) if kills else 300)
            process.kill()
            process.join()
            assert process.exitcode in (0, -9) and (kills or process.exitcode == 0), log.read_text()
            kills -= process.exitcode == -9
            check(run, log)
            # A resume that has charged a step, or ended, is past its tidying.
            if process.exitcode == 0 or ledger_size(run) > charged:
                assert not left_behind & staging_folders(run), f"{run}: a resume left a staging folder"
                removed += len(left_behind)
            if not (run / "summary.json").exists() and not staging_folders(run):  # the kill missed the writes
                writer = context.Process(target=die_in_a_write, args=(run,))
                writer.start()
                writer.join()
                assert staging_folders(run), f"{run}: a killed write left nothing to look for"
            arguments = ["resume", str(run)]
        assert json.loads((run / "summary.json").read_text())["epsilon"] <= TARGET
        in_a_write += log.read_text().count("in no checkpoint")
        runs += 1
    return runs, in_a_write, removed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        runs, in_a_write, removed = torture(Path(folder), options.kills, options.seed)
    print(
        f"{options.kills} kills, at least {in_a_write} of them inside a write; "
        f"resumes removed {removed} staging folders; "
        f"all {runs} runs finished within their budget"
    )


if __name__ == "__main__":
    main()
