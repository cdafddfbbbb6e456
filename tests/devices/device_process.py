"""What the process that holds a device does: once at its start, and around each test's function."""

import atexit
import contextlib
import faulthandler
import gc
import importlib.util
import tempfile
from pathlib import Path

import pytest
import standin
import torch


def start(device):
    faulthandler.enable()
    atexit.register(gc.freeze)  # collecting all that the libraries loaded would take seconds
    # For its settings of threads and caches, which make tiny runs faster.
    spec = importlib.util.spec_from_file_location(
        "shared_conftest", Path(__file__).parents[1] / "conftest.py"
    )
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
    if device == standin.NAME:
        standin.register()


def call(data, function, *arguments):
    standin.reset(float64=False)  # what runs without float64 also runs with it
    torch.manual_seed(0)
    with contextlib.chdir(tempfile.mkdtemp(dir=data)):
        try:
            return function(*arguments)
        except pytest.fail.Exception as failure:  # which cannot be pickled
            raise AssertionError(str(failure)) from failure
