"""Time and peak memory of training on made-up tables of growing size.

python scripts/scale_table.py 10000 100000 1000000 [overrides]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

BLOCK = 50_000


def write_table(path: Path, rows: int) -> None:
    """Six numbers, a date, three categories, and a label that depends on some of them."""
    random = np.random.default_rng(0)
    for start in range(0, rows, BLOCK):
        count = min(BLOCK, rows - start)
        columns = {f"x{at}": random.normal(100, 15, count).round(2) for at in range(5)}
        columns["cost"] = random.lognormal(6, 1.5, count).round(2)
        columns["visit"] = np.datetime64("2020-01-01") + random.integers(0, 1500, count)
        for size in (2, 12, 200):
            columns[f"group{size}"] = np.char.add("g", random.integers(0, size, count).astype(str))
        risk = (columns["x0"] - columns["x1"]) / 10 + (columns["group2"] == "g0")
        columns["outcome"] = np.where(risk > random.logistic(size=count), "ill", "well")
        pd.DataFrame(columns).to_csv(path, mode="a", header=start == 0, index=False)


def measure(rows: int, overrides: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        table, run = Path(folder, "table.csv"), Path(folder, "run")
        write_table(table, rows)
        command = [str(Path(sys.executable).with_name("dptrain")), "dataset=table", f"dataset.path={table}"]
        command += ["dataset.label=outcome", "privacy.epsilon=1", f"hydra.run.dir={run}", *overrides]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"training on {rows:,} rows failed")
        scored = subprocess.check_output([command[0], "evaluate", run])  # the run's own figure has noise
        auroc = json.loads(scored)["test_auroc"]
    processor = usage.ru_utime + usage.ru_stime
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return f"{rows:,} rows: {seconds:.1f} s, {processor:.1f} s of CPU, {gigabytes:.2f} GB, AUROC {auroc:.3f}"


if __name__ == "__main__":
    settings = [word for word in sys.argv[1:] if "=" in word]
    for size in [int(word) for word in sys.argv[1:] if "=" not in word] or [10_000, 100_000, 1_000_000]:
        print(measure(size, settings), flush=True)
