"""How far the predicted risks are from Kaplan-Meier's, for each layout and shape of invented follow-up.

    python scripts/follow_up_shapes.py [--shapes early ties] [--people 2000] [--runs 5] [KEY=VALUE ...]

The mean risk that is predicted for the population is compared with the whole file's Kaplan-Meier estimate, or
Aalen-Johansen's where events compete. The times go from the first events to where a twentieth are still
followed. The table has the mean and the largest gap over those times, in points, each averaged over the runs.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas

import dptrain
from dptrain.data.outcomes import Outcomes
from dptrain.metrics.exact.survival_metrics import observed_risk

SHAPES = [
    *("plain", "early", "administrative", "ties", "visits", "zeros", "tail", "rare"),
    *("competing", "periods", "dates", "delayed", "ages"),
]


class Registry(NamedTuple):
    """An invented file, and what its risks are judged by."""

    rows: pandas.DataFrame
    settings: list[str]
    population: pandas.DataFrame  # everybody's inputs, with those who had the event before they could enter
    outcomes: Outcomes
    origin: float = 0.0


def event_times(shape: str, ratios: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The times of the events, whether or not anybody saw them."""
    count = len(ratios)
    unit = random.exponential(size=count) / ratios
    match shape:
        case "early":  # as after surgery
            return np.where(unit < 0.25, 40 * unit, 10 + 6000 * (unit - 0.25))
        case "ties":  # in whole years
            return np.ceil(6 * unit)
        case "visits":  # found at a visit every half year
            return 182.5 * np.ceil(8 * unit)
        case "zeros":
            return 3000 * (unit - 0.15).clip(min=0)
        case "tail":
            return 300 * unit**3
        case "rare":
            return 25_000 * unit
        case "ages":
            return 50 + 32 * unit**0.35
    return 1800 * unit**0.8


def registry(shape: str, people: int, seed: int) -> Registry:
    """People with a marker and a sex, on which their hazard depends."""
    random = np.random.default_rng(seed)
    marker = random.normal(size=people)
    male = random.random(people) < 0.5
    population = pandas.DataFrame({"marker": (60 + 10 * marker).round(1), "sex": np.where(male, "m", "f")})
    times = event_times(shape, np.exp(0.7 * marker + 0.4 * male - 0.2), random)
    entries = np.zeros(people)
    ends = random.uniform(0, 3650, people)
    if shape == "administrative":
        ends = np.full(people, 1825.0)
    elif shape == "ties":
        ends = random.integers(1, 11, people).astype(float)
    elif shape == "tail":
        ends = random.lognormal(7, 1.5, people)
    elif shape == "delayed":
        entries = random.uniform(-400, 1000, people).clip(min=0).round()
        ends += entries + 1
    elif shape == "ages":
        entries = random.uniform(50, 75, people).round(1)
        ends = entries + random.uniform(5, 20, people)
    events = (times <= ends).astype(int)
    times = np.minimum(times, ends)
    settings = []
    if shape == "competing":
        others = 2000 * random.exponential(size=people) * np.exp(0.4 * marker - 0.5 * male)
        events = np.where(others < times, 2, events)
        times = np.minimum(others, times)
        settings = ["objective.event=1"]
    if shape in ("plain", "periods", "dates", "competing", "administrative", "delayed"):
        times = np.ceil(times)

    rows = population.assign(id=np.arange(people), status=events, time=times)
    if shape in ("delayed", "ages"):
        rows = rows.assign(start=entries)[times > entries]
    outcomes = Outcomes.of(np.column_stack([events, times, entries])[rows.index])
    if shape == "periods":
        rows = rows.loc[rows.index.repeat(np.ceil(times / 365).astype(int))]
        rows["start"] = 365 * rows.groupby("id").cumcount()
        rows["status"] *= rows.time <= rows.start + 365
        rows["time"] = np.minimum(rows.time, rows.start + 365)
    elif shape == "dates":
        rows["start"] = np.datetime64("2005-01-01") + random.integers(3000, size=people)
        rows["time"] = rows.start + pandas.to_timedelta(rows.time, "D")
    if "start" in rows:
        settings.append("dataset.start=start")
    return Registry(rows, settings, population, outcomes, origin=50.0 if shape == "ages" else 0.0)


def gaps(data: Registry, overrides: list[str], work: Path) -> np.ndarray:
    """The predicted risk less the observed one, at each of some times."""
    events, followed, _ = data.outcomes
    latest = np.quantile(followed, 0.95)
    among_events = np.quantile(followed[events == 1], np.linspace(0.02, 0.98, 12))
    times = np.unique(np.append(among_events, np.linspace(data.origin, latest, 13)[1:]).round(2))
    times = times[(times > data.origin + 0.1 * data.origin) & (times <= latest)].tolist()
    data.rows.to_csv(work / "rows.csv", index=False)
    columns = ["dataset.label=status", "dataset.time=time", "dataset.user=id", *data.settings]
    places = [f"dataset.path={work}/rows.csv", f"hydra.run.dir={work}/run"]
    dptrain.run(
        ["dataset=table", "objective=survival", f"objective.times={times}", *columns, *places, *overrides]
    )
    predicted = dptrain.load(work / "run").predict(data.population).mean().to_numpy()
    return predicted - [observed_risk(data.outcomes, time) for time in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="further settings for dptrain")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--people", type=int, default=2000)
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0, help="of the first run's invented people")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # notes on the rows
    overrides = [f"privacy.epsilon={options.epsilon}", *options.overrides]
    print(f"{'shape':15} mean gap  largest gap")
    for shape in options.shapes:
        found = []
        for seed in range(options.seed, options.seed + options.runs):
            with tempfile.TemporaryDirectory() as work:
                points = 100 * np.abs(gaps(registry(shape, options.people, seed), overrides, Path(work)))
            found.append((points.mean(), points.max()))
        mean, largest = np.mean(found, axis=0)
        print(f"{shape:15} {mean:8.1f} {largest:12.1f}", flush=True)


if __name__ == "__main__":
    main()
