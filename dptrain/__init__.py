"""Train PyTorch models with differential privacy. docs/reference/python.md describes these names."""

from dptrain.api import check, load, run, steps
from dptrain.errors import DptrainError, DptrainWarning

__all__ = ["DptrainError", "DptrainWarning", "check", "load", "run", "steps"]
