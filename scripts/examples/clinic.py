"""Invent the tutorial's table: a clinic's patients, with one to five visits each.

    python scripts/examples/clinic.py FOLDER

It writes visits.csv, to train on, and new_visits.csv, which has ten more patients and no outcome.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

KNOWN_PATIENTS = 10_000
NEW_PATIENTS = 10


def invent_visits(patients):
    """One row a visit. Age, smoking and blood pressure raise the risk of readmission; the ward does not."""
    random = np.random.default_rng(0)
    patient = np.repeat(np.arange(patients), random.integers(1, 6, patients))
    age = random.integers(20, 90, patients)[patient]
    smoker = (random.random(patients) < 0.3)[patient]
    pressure = random.normal(130, 18, len(patient)).astype(int)
    log_odds = -1.8 + 0.06 * (age - 55) + 1.2 * smoker + 0.03 * (pressure - 130)
    readmitted = random.logistic(size=len(patient)) < log_odds
    return pd.DataFrame(
        {
            "patient_id": patient + 1,
            "age": age,
            "smoker": np.where(smoker, "yes", "no"),
            "pressure": pressure,
            "ward": random.choice(["north", "south", "east"], len(patient)),
            "readmitted": np.where(readmitted, "yes", "no"),
        }
    )


def main(folder="."):
    visits = invent_visits(KNOWN_PATIENTS + NEW_PATIENTS)
    is_known = visits["patient_id"] <= KNOWN_PATIENTS
    new_visits = visits[~is_known].drop_duplicates("patient_id").drop(columns="readmitted")
    Path(folder).mkdir(parents=True, exist_ok=True)
    visits[is_known].to_csv(Path(folder, "visits.csv"), index=False)
    new_visits.to_csv(Path(folder, "new_visits.csv"), index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
