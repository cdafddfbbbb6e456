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
    knots = np.array(calibration["knots"])
    values = np.array(calibration["values"])
    slopes = np.diff(values) / np.diff(knots)
    pieces = slopes.shape[1]
    calibrated = outputs.new_tensor(values[:, 0].tolist())
    for piece in range(pieces):
        low = outputs.new_tensor(knots[:, piece].tolist())
        high = outputs.new_tensor(knots[:, piece + 1].tolist())
        within = outputs
        if piece > 0:
            within = torch.maximum(within, low)
        if piece < pieces - 1:
            within = torch.minimum(within, high)
        calibrated = calibrated + outputs.new_tensor(slopes[:, piece].tolist()) * (within - low)
    return calibrated
