"""Shared by the tests of export: a table with awkward cells, and scoring with an ONNX file alone."""

import csv
import json
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime

WARDS = [
    *("Very Good", " Private", "Île-de-France", "TRUE", "St.", "very  good", "1.0", "007", "2.50", "Straße"),
    *("NA", "", "Refused", "ΟΔΟΣ", "it\u2019s", "한국", "हिन्दी"),
]
COLUMNS = ["scores", "~0", "age", "visit", "ward", "sex", "tiny", "cost", "sick", "frail"]


def write_table(path, rows=400, wards=WARDS, seed=0):
    """Its first two columns are named like the output and a node of an ONNX file."""
    generator = np.random.default_rng(seed)
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for row in range(rows):
            age, ward = int(generator.integers(18, 90)), wards[row % len(wards)]
            writer.writerow(
                [
                    1e9 + row % 11 / 10,  # these differ in float64 alone, and lie on the edges of bins
                    round(generator.lognormal(), 3) * (row % 3 > 0),
                    {0: -999, 1: ""}.get(row % 13, age),
                    "" if row % 17 == 0 else np.datetime64("2021-01-01") + generator.integers(900),
                    ward,
                    ["F", "m", "NA", "other", "?"][row % 5],
                    "" if row % 200 else 3.5,  # too few to find a scale
                    round(age / 10 + generator.random(), 2),
                    "yes" if age + 5 * len(ward) > 80 else "no",
                    int(age > 70),
                ]
            )
    return path


def succeeded(result):
    assert result.status == 0, result.err
    return result


def predicted(cli, run, rows, export, *overrides):
    """What `predict` writes, in the columns that the ONNX file of `export` names."""
    succeeded(cli("predict", run, rows, *overrides, "-o", "predicted.csv"))
    names = json.loads(session_of(export).get_modelmeta().custom_metadata_map["scores"])
    with open("predicted.csv", encoding="utf-8") as file:
        return np.array([[float(row[name] or "nan") for name in names] for row in csv.DictReader(file)])


def session_of(export):
    return onnxruntime.InferenceSession(str(Path(export, "model.onnx")))


def scored_as_the_card_says(export, rows):
    """The scores that the card's own example gives for that file."""
    (code,) = re.findall(r"```python\n(.*?)```", Path(export, "model_card.md").read_text("utf-8"), re.DOTALL)
    code = code.replace('"model.onnx"', repr(str(Path(export, "model.onnx"))))
    names = {"print": lambda scores: None}
    with mock.patch.object(sys, "path", [*sys.path]), mock.patch.object(sys, "dont_write_bytecode", True):
        exec(re.sub(r'"rows\.\w+"', lambda _: repr(str(rows)), code), names)
    sys.modules.pop("score", None)
    return names["scores"]
