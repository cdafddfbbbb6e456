"""Starts many runs on one account at once, kills some, resumes those, and checks the total.

    python scripts/crowded_account.py

Each run takes about 0.5 GB of memory.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dptrain.privacy.ledger import Ledger
from dptrain.privacy.renyi import fixed_runs_epsilon
from dptrain.releases.account_file import read_account

TOTAL = 4.0


def started(*arguments: str) -> subprocess.Popen:
    command = [sys.executable, "-m", "dptrain", *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def has_trained(folder: Path) -> bool:
    return (folder / "checkpoint.safetensors").exists()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    count = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as name:
        account, folders = Path(name, "account"), [Path(name, f"run{number}") for number in range(count)]
        shared = [
            "privacy.scope=folder",
            "privacy.epsilon=1",
            f"privacy.account={account}",
            f"privacy.total={TOTAL}",
        ]
        runs = {folder: started(*shared, f"hydra.run.dir={folder}") for folder in folders}
        # A third is killed in training, and some more as soon as they have their count.
        doomed = dict.fromkeys(folders[::3], has_trained)
        doomed |= dict.fromkeys(folders[1::6], lambda folder: (folder / "ledger.jsonl").exists())
        while any(run.poll() is None for run in runs.values()):
            for folder, due in doomed.items():
                if due(folder):
                    runs[folder].kill()
            time.sleep(0.02)

        killed = [folder for folder, run in runs.items() if run.returncode < 0]
        paid = {run["folder"]: run["share"] for run in read_account(account).balance()["runs"]}
        reserved = [folder for folder in killed if has_trained(folder)]
        ended = [run for run in runs.values() if run.returncode >= 0]
        ended += [started("resume", str(folder)) for folder in killed]
        errors = [run.communicate()[1] for run in ended if run.wait()]
        balance = read_account(account).balance()
        finished = sum((folder / "summary.json").exists() for folder in folders)
        spent = fixed_runs_epsilon(
            [Ledger(folder / "ledger.jsonl").charges for folder in folders if has_trained(folder)],
            balance["delta"],
        )
        print(
            f"{count} runs: {len(killed)} killed and resumed, {finished} finished, {len(errors)} refused. "
            f"The account has used {balance['share_spent']:.1%} of {TOTAL:g}; the ledgers give {spent:.3f}."
        )
        now = {run["folder"]: run["share"] for run in balance["runs"]}
        assert all("past its privacy.total" in error for error in errors), errors
        assert all(now[str(folder.resolve())] == paid[str(folder.resolve())] for folder in reserved), (
            "paid twice"
        )
        assert balance["share_spent"] <= 1 and spent <= TOTAL


if __name__ == "__main__":
    main()
