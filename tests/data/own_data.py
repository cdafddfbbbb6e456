"""Shared by the tests of the readers of a user's own data."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from dptrain.config import Config
from dptrain.data.readers import reader
from dptrain.data.source import Request
from dptrain.data.survey import SIZE
from dptrain.objectives import build_objective
from dptrain.observer import no_progress
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import Statistics
from dptrain.reports.wording import words
from dptrain.runs.starting_point import StartingPoint
from dptrain.training.stages.read_data import read_source


def settings(kind, path=None, objective="classification", **keys):
    config = Config(objective={"kind": objective})
    for key, value in ({"kind": kind, "path": path and str(path), "statistics_share": 0.3} | keys).items():
        assert hasattr(config.dataset, key)
        setattr(config.dataset, key, str(value) if isinstance(value, Path) else value)
    return config


def request(config):
    return Request(config.dataset, config.model, build_objective(config.objective))


def unsurveyed(config, dataset=None):
    """The rows as a run reads them, under the owner's check. `dataset` is one that is given from Python."""
    return read_source(config, build_objective(config.objective), no_progress, StartingPoint(), None, dataset)


def surveyed(config, dataset=None, multiplier=0.01):
    """The Source and the answers of a noised survey. By default, two units are enough to carry a vote."""
    found = unsurveyed(config, dataset)
    answers = found.answers(statistics(multiplier, int(os.environ.get("DPTRAIN_TEST_SEED", "0"))))
    answers = json.loads(json.dumps(answers))
    return found.under({SIZE: found.units} | answers), answers


def read(config, dataset=None, multiplier=0.01):
    return surveyed(config, dataset, multiplier)[0]


def read_new(config, encoding, path, labelled=False):
    return reader(config.dataset.kind).read_new(request(config), encoding, path, labelled)


def findings_of(kind, source):
    return [finding for finding in source.findings if isinstance(finding, kind)]


def told(source):
    """The words of all the findings about a source or a grid."""
    return "\n".join(map(words, source.findings))


def statistics(multiplier=0.0, seed=0):
    return Statistics(multiplier, Keystream(new_key(seed), "statistics"), 5e-9)


def encoded(config):
    """The encoding, and the training and test rows, with no noise on the scales."""
    source, answers = surveyed(config)
    encoding = replace(source.fit(statistics()), survey=answers)
    return encoding, *source.encode(encoding)


def dense(inputs):
    return inputs.take(torch.arange(len(inputs)))


def write(path, rows, separator=",", encoding="utf-8"):
    lines = (row if isinstance(row, str) else separator.join(map(str, row)) for row in rows)
    path.write_bytes("".join(line + "\n" for line in lines).encode(encoding))
    return path


def real_data(name):
    path = Path(os.environ.get("DPTRAIN_TEST_DATA", "")) / name
    if "DPTRAIN_TEST_DATA" not in os.environ or not path.exists():
        pytest.skip(f"needs {name} in the folder that DPTRAIN_TEST_DATA names")
    return path
