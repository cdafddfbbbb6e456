"""Images kept as bytes, and turned into normalised floats one batch at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dptrain.data.rows import Stored
from dptrain.privacy.transfer import send

_CHANNEL_COUNTS = (1, 3, 4)  # grey, colour, and colour with transparency


def channels_first(images: np.ndarray) -> np.ndarray:
    """The images as [rows, channels, height, width].

    [rows, height, width] gains a channel axis, and a last axis of 1, 3 or 4 channels is moved forward. Four
    axes without a channel axis are taken as volumes, and become [rows, 1, depth, height, width].
    """
    if images.ndim == 3:
        return images[:, None]
    if images.ndim != 4 or images.shape[1] in _CHANNEL_COUNTS:
        return images
    if images.shape[3] in _CHANNEL_COUNTS:
        return images.transpose(0, 3, 1, 2)
    return images[:, None]


def stored_pixels(images: np.ndarray, white: float, mean: Sequence[float], std: Sequence[float]) -> Stored:
    """A Column that hands out (pixel / white - mean) / std. The per-channel constants must be public."""
    per_channel = (-1, *[1] * (images.ndim - 2))
    shift = (torch.tensor(mean) * white).view(per_channel)
    scale = (torch.tensor(std) * white).view(per_channel)

    def expand(pixels: Tensor) -> Tensor:
        return pixels.float().sub_(send(shift, pixels.device)).div_(send(scale, pixels.device))

    return Stored(torch.from_numpy(np.require(images, requirements=["C", "W"])), expand)
