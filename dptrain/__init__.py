"""Train PyTorch models with differential privacy. docs/python.md describes the names exported here."""

from dptrain.api import load, run, steps
from dptrain.errors import DptrainError, DptrainWarning

__all__ = ["DptrainError", "DptrainWarning", "load", "run", "steps"]
