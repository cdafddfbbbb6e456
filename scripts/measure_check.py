"""How well `dptrain check` does its job.

    pip install ".[compare]"
    python scripts/measure_check.py stops --data FOLDER   the public tables that it stops, and why
    python scripts/measure_check.py speed                 its time on a million rows, and pandas' own
    python scripts/measure_check.py outlook               its forecasts, against runs on parts of the tables

UCI Adult is left out unless FOLDER has adult/adult.data.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from compare_tables import measure, with_linear
from public_tables import HELD_OUT, TUNING, split

import dptrain
from dptrain.reports.formatting import label


def settings_for(table, path):
    settings = ["dataset=table", f"dataset.path={path}", f"dataset.label={table.label}", "privacy.epsilon=1"]
    settings += ["dataset.user=row", "dataset.header=true"]
    if table.regression:
        settings.append("objective=regression")
    return settings


def stops(folder, options):
    tables = [table for table in TUNING + HELD_OUT if options.data or "adult" not in table.name]
    stopped = 0
    for table in tables:
        train, _ = split(table, 0, options.data)
        train.to_csv(folder / "train.csv", index=False)
        found = dptrain.check([*settings_for(table, folder / "train.csv"), "dataset.test_share=0"])
        stopped += not found["passed"]
        for stop in found["stops"]:
            print(f"{table.name}: {stop}")
    print(f"{stopped} of {len(tables)} tables are stopped")


def visits(rows, decimals):
    """A table like a hospital's, whose measurements are rounded to that many decimals."""
    random = np.random.default_rng(0)
    columns = {
        "patient": random.permutation(rows) // 2,
        "seen": np.datetime64("2015-01-01") + random.integers(0, 3650, rows),
        "age": random.integers(18, 90, rows),
        "sex": random.choice(["female", "male"], rows),
        "ward": random.choice([f"ward {number}" for number in range(30)], rows),
        "diagnosis": random.choice([f"I{number}" for number in range(400)], rows),
    }
    for number in range(8):
        measured = random.lognormal(number / 2, 0.4, rows).round(decimals)
        columns[f"lab{number}"] = np.where(random.random(rows) < 0.1, np.nan, measured)
    return pd.DataFrame(columns | {"outcome": random.choice(["no", "yes"], rows, p=[0.9, 0.1])})


def seconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def speed(folder, options):
    """Start-up is the time of the same command on 2,000 rows."""
    for title, decimals in (("2 decimals", 2), ("all digits", 15)):
        table = visits(1_000_000, decimals)
        table.to_csv(folder / "large.csv", index=False)
        table[:2000].to_csv(folder / "small.csv", index=False)
        for people in (["dataset.user=patient"], ["dataset.user=row", "dataset.drop=patient"]):

            def check(name, people=people):
                settings = ["dataset=table", "dataset.label=outcome", "privacy.epsilon=1", *people]
                command = [
                    sys.executable,
                    "-m",
                    "dptrain",
                    "check",
                    *settings,
                    f"dataset.path={folder / name}",
                ]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

            rounds = [
                (
                    seconds(check, "large.csv"),
                    seconds(check, "small.csv"),
                    seconds(pd.read_csv, folder / "large.csv"),
                    seconds(pyarrow.csv.read_csv, folder / "large.csv"),
                )
                for _ in range(options.runs)
            ]
            whole, start_up, by_pandas, by_pyarrow = map(statistics.median, zip(*rounds, strict=True))
            ours = whole - start_up
            print(
                f"{title}, {people[0]}: {start_up:.1f} s to start and {ours:.2f} s more, which is "
                f"{ours / by_pandas:.1f} times pandas ({by_pandas:.2f} s) and {ours / by_pyarrow:.1f} times "
                f"pyarrow ({by_pyarrow:.2f} s)"
            )


def forecast_and_result(table, train, test, folder):
    """None if the run is stopped, or if a linear model learns next to nothing from these rows."""
    train.to_csv(folder / "train.csv", index=False)
    settings = [*settings_for(table, folder / "train.csv"), f"hydra.run.dir={folder / 'run'}"]
    found = dptrain.check(settings)
    constant = 0.0 if table.regression else 0.5
    linear_gain = measure(table, train, test, with_linear(table, train, test, None))["score"] - constant
    if linear_gain < 0.1 or not found["passes_with_them"]:
        return None
    summary = dptrain.run([*settings, *found["settings_to_add"]])
    predicted = dptrain.load(folder / "run").predict(test)
    if table.regression:
        scores = predicted["prediction"].fillna(train[table.label].mean()).to_numpy()
    else:
        names = [f"p_{name}".lower() for name in np.unique(train[table.label])]
        scores = predicted.rename(columns=str.lower).reindex(columns=names).fillna(0.5).to_numpy()
    forecast = found["facts"]["Drowned by the noise"].split(", ")
    metrics = [name.removesuffix("_interval") for name in summary if name.endswith("_interval")]
    right = [
        (label(name.removeprefix("test_")) in forecast) == (name in summary["drowned_metrics"])
        for name in metrics
    ]
    return {
        "table": table.name,
        "rows": len(train),
        "regression": table.regression,
        "worth it": not found["facts"]["Worth its budget"].startswith("probably not"),
        "classes": found["facts"].get("Classes"),
        "share of the gain": (measure(table, train, test, scores)["score"] - constant) / linear_gain,
        "drowned foreseen": np.mean(right),
    }


def outlook(folder, options):
    """The gain is that of a linear model without privacy over a constant, in AUROC or R squared."""
    for title, half in (("Tuning tables", TUNING), ("Held-out tables", HELD_OUT)):
        lines = []
        for table in [each for each in half if "adult" not in each.name]:
            train, test = split(table, 0, None)
            for rows in [rows for rows in (150, 400, 1000, 2500) if rows <= len(train)]:
                if (
                    not table.regression
                    and train[:rows][table.label].nunique() < train[table.label].nunique()
                ):
                    continue
                place = Path(tempfile.mkdtemp(dir=folder))
                if line := forecast_and_result(table, train[:rows], test, place):
                    lines.append(line)
                    if options.log:
                        with options.log.open("a") as log:
                            print(json.dumps(line), file=log)
        results = pd.DataFrame(lines)
        results["keeps half"] = results["share of the gain"] >= 0.5
        groups = results.groupby("worth it")
        print(f"\n{title}: drowned metrics foreseen, {results['drowned foreseen'].mean():.0%}")
        print(
            groups.agg(
                runs=("rows", "size"), median=("share of the gain", "median"), half=("keeps half", "mean")
            )
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = {"stops": stops, "speed": speed, "outlook": outlook}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, help="a folder with adult/")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--log", type=Path, help="a file to which each run's figures are added as JSON")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](Path(folder), options)


if __name__ == "__main__":
    main()
