"""Wall time of the digits run, and of scoring three rows with a table run and with a digits run.

    python scripts/startup.py [--against OTHER/bin/dptrain] [--rounds 5]

It times the `dptrain` that is installed beside this Python, and takes turns with any other. Install both with
`pip install .`, which compiles their bytecode. The first round warms the caches and is not counted.
"""

import argparse
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# The scope is named because the other dptrain may have another default.
TABLE_RUN = "dataset=table dataset.path=rows.csv dataset.label=outcome privacy.scope=folder privacy.epsilon=1"
COMMANDS = {
    "digits": "",
    "predict_table": "predict table three_rows.csv -o out.csv",
    "predict_digits": "predict digits three_rows.npz -o out.csv",
}


def write_inputs(folder: Path) -> None:
    draw = random.Random(0)
    lines = ["age,bmi,ward,outcome"] + [
        f"{draw.randint(20, 90)},{draw.gauss(26, 4):.1f},{draw.choice(['north', 'south', 'east'])},"
        f"{draw.choice(['good', 'bad'])}"
        for _ in range(2000)
    ]
    (folder / "rows.csv").write_text("\n".join(lines) + "\n")
    (folder / "three_rows.csv").write_text("\n".join(lines[:4]) + "\n")
    np.savez(folder / "three_rows.npz", x=np.zeros((3, 1, 8, 8), np.uint8))


def seconds(program: str, arguments: str, folder: Path) -> float:
    began = time.perf_counter()
    done = subprocess.run([program, *arguments.split()], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{program} {arguments} failed:\n{done.stderr}")
    return time.perf_counter() - began


def comparison(times: dict[str, list[float]]) -> str:
    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    parts = [
        f"{name} {medians[name]:.2f} s ({min(rounds):.2f} to {max(rounds):.2f})"
        for name, rounds in times.items()
    ]
    if "other" in medians:
        parts.append(f"ratio {medians['this'] / medians['other']:.2f}")
    return ", ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commands", nargs="*", help=f"of {', '.join(COMMANDS)}; all by default")
    parser.add_argument("--against", metavar="DPTRAIN", help="another installed dptrain executable")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.rounds < 1 or set(options.commands) - set(COMMANDS):
        parser.error(f"give at least one round, and commands among {', '.join(COMMANDS)}")
    named = {"this": str(Path(sys.executable).with_name("dptrain")), "other": options.against}
    programs = {}
    for name, program in named.items():
        if program is not None:
            executable = shutil.which(program)
            if executable is None:
                parser.error(f"{program} is not an executable")
            programs[name] = str(Path(executable).absolute())

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        commands = options.commands or list(COMMANDS)
        write_inputs(folder)
        trainer = programs.get("other", programs["this"])  # a later release reads an earlier one's runs
        if "predict_table" in commands:
            seconds(trainer, f"{TABLE_RUN} hydra.run.dir=table", folder)
        if "predict_digits" in commands:
            seconds(trainer, "hydra.run.dir=digits", folder)
        for command in commands:
            times: dict[str, list[float]] = {name: [] for name in programs}
            for _ in range(options.rounds + 1):
                for name, program in programs.items():
                    times[name].append(seconds(program, COMMANDS[command], folder))
            counted = {name: rounds[1:] for name, rounds in times.items()}
            print(f"{command}: {comparison(counted)}", flush=True)


if __name__ == "__main__":
    main()
