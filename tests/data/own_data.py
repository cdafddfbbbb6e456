"""Shared by the tests of the readers of a user's own data."""

import os
from pathlib import Path

import pytest
import torch

from dptrain.config import Config
from dptrain.data.readers import reader
from dptrain.data.source import Request
from dptrain.objectives import build_objective
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import Statistics


def settings(kind, path=None, objective="classification", **keys):
    config = Config(objective={"kind": objective})
    for key, value in ({"kind": kind, "path": path and str(path), "statistics_share": 0.3} | keys).items():
        assert hasattr(config.dataset, key)
        setattr(config.dataset, key, str(value) if isinstance(value, Path) else value)
    return config


def request(config):
    return Request(config.dataset, config.model, build_objective(config.objective))


def read(config):
    return reader(config.dataset.kind).read(request(config))


def read_new(config, encoding, path, labelled=False):
    return reader(config.dataset.kind).read_new(request(config), encoding, path, labelled)


def statistics(multiplier=0.0, seed=0):
    return Statistics(multiplier, Keystream(new_key(seed), "statistics"), 5e-9)


def encoded(config):
    """The encoding, and the training and test rows, without noise."""
    source = read(config)
    encoding = source.fit(statistics())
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
