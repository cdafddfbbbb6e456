"""Applying a saved calibration, by torch operations that ONNX has too.

A calibration is a JSON object whose `knots` and `values` are [outputs][points]. Each output's curve is
straight between its points, and goes on straight past the first and the last.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Calibration = dict[str, Any]


def straight(slopes: Any, shifts: np.ndarray) -> Calibration:
    """The calibration that multiplies by `slopes`, one or [outputs], and then adds `shifts` [outputs]."""
    return {"knots": [[0.0, 1.0]] * len(shifts), "values": np.stack([shifts, shifts + slopes], 1).tolist()}


def along_curves(outputs: Tensor, calibration: Calibration | None) -> Tensor:
    """The calibrated outputs [rows, outputs]."""
    if calibration is None:
        return outputs
    knots, values = (np.array(calibration[key]) for key in ("knots", "values"))
    slopes = np.diff(values) / np.diff(knots)
    found, last = outputs.new_tensor(values[:, 0].tolist()), slopes.shape[1] - 1
    for piece in range(last + 1):
        low, high = (outputs.new_tensor(knots[:, at].tolist()) for at in (piece, piece + 1))
        part = torch.maximum(outputs, low) if piece > 0 else outputs
        part = torch.minimum(part, high) if piece < last else part
        found = found + outputs.new_tensor(slopes[:, piece].tolist()) * (part - low)
    return found
