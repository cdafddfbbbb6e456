"""A small table of patients with known effects, and short runs on it."""

import csv

import numpy as np
import pandas as pd

import dptrain

WARD_EFFECTS = {"north": -1.5, "south": 0.0, "=1+1<b>east</b>": 1.5}


def patients(count=1200):
    """Age matters most, then the ward. The other inputs are idle."""
    random = np.random.default_rng(0)
    age, ward = random.integers(20, 90, count), random.choice(list(WARD_EFFECTS), count)
    odds = (age - 55) / 8 + np.vectorize(WARD_EFFECTS.get)(ward) + random.logistic(size=count)
    days = pd.to_timedelta(random.integers(0, 700, count), "D")
    return pd.DataFrame(
        {
            "id": [f"{row:05d}" for row in range(count)],
            "age": age,
            "weight": [f"{value:.1f} kg" for value in random.normal(75, 10, count)],
            "ward": ward,
            "code": random.choice([7, 12, 250], count),
            "smoker": random.random(count) < 0.3,
            "visit": pd.Timestamp("2022-01-01") + days,
            "outcome": np.where(odds > 0, "ill", "well"),
            "grade": np.select([odds < -1.5, odds < 1.5], ["low", "mid"], "high"),
            "cost": [f"${1000 + 100 * value:.2f}" for value in odds],
        }
    )


def train(folder, frame, *overrides, **layout):
    """A short run on the frame as a CSV file."""
    frame.to_csv(folder / "train.csv", index=False, **layout)
    kind = [] if "dataset=text" in overrides else ["dataset=table"]
    settings = ["privacy.epsilon=8", "train.steps=40", "optimizer.lr=0.1", f"hydra.run.dir={folder / 'run'}"]
    dptrain.run([*kind, f"dataset.path={folder / 'train.csv'}", *settings, *overrides])
    return folder / "run"


def train_on_patients(folder, label, *overrides):
    frame = patients()
    frame = frame.drop(columns=[name for name in ("outcome", "grade", "cost") if name != label])
    return train(
        folder, frame, f"dataset.label={label}", "dataset.drop=id", "dataset.categorical=code", *overrides
    )


def written(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def ward_patients(count=1500):
    """Texts, as in a CSV file. Every column matters a little, so that a misread cell moves the score."""
    random = np.random.default_rng(1)
    age = random.integers(20, 85, count)
    height = random.normal(170, 9, count)
    weight = random.normal(75, 10, count)
    days = random.integers(0, 700, count)
    is_male, is_positive = random.random((2, count)) < 0.5
    odds = (age - 55) / 20 + (weight - 75) / 20 + (days - 350) / 300 + is_male - is_positive
    return pd.DataFrame(
        {
            "age": age.astype(str),
            "height  (cm)": [f"{value:.1f}" for value in height],
            "weight": [f"{value:.1f} kg" for value in weight],
            "visit": (np.datetime64("2022-01-01") + days).astype(str),
            "sex": np.where(is_male, "M", "F"),
            "test": np.where(is_positive, "positive", "negative"),
            "outcome": np.where(odds + random.logistic(size=count) > 0, "yes", "no"),
        }
    )


def ward_run(folder):
    return train(folder, ward_patients(), "dataset.label=outcome")
