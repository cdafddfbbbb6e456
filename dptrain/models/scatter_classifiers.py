"""A linear layer or a small CNN on fixed scattering features, after Tramer and Boneh (2021).

A row's features depend on its own image and on constants. The whitening of `scatter_linear` is
estimated from random shapes drawn here, never from the data, so it costs no privacy.
"""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.errors import DptrainError
from dptrain.models.model import Model
from dptrain.models.shared.wavelet_transform import ANGLES, MAPS, STRIDE, Scattering

GROUPS = 27  # Tramer and Boneh's choice for GroupNorm

# These were chosen on rows held out from Fashion-MNIST's training set.
ORDER_WEIGHTS = (1.5, 1.4, 1.0)
CONTRAST_FLOOR = 0.05  # the share of an image's mean energy under which a position is not amplified
DIRECTIONS = 512  # the principal directions that are damped
FEATURE_NORM = 30.0  # at clip.norm=1, a row is clipped until its error's norm is under 1/30

SYNTHETIC_SEED = 0
SYNTHETIC_IMAGES = 4096
MOST_PIXELS = 96 * 96  # the synthetic images' features then take 0.8 GB


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """Fixed scattering `features` followed by a trainable `head`, which is linear or a small CNN."""
    shape = encoding.input_shape
    if len(shape) != 3 or encoding.tokens is not None:
        raise DptrainError(
            f"model={config.kind} needs images as floats [channels, height, width], "
            f"and these inputs have shape {shape}. Try model=mlp."
        )
    channels, height, width = shape
    if config.kind == "scatter_linear":
        features, head = _linear(channels, height, width, len(encoding.outputs), training)
    else:
        features, head = _cnn(channels, height, width, len(encoding.outputs), config.width)
    return Model(nn.Sequential(OrderedDict(features=features, head=head)), features=features, head=head)


def _linear(
    channels: int, height: int, width: int, outputs: int, training: bool
) -> tuple[nn.Module, nn.Module]:
    if height * width > MOST_PIXELS:
        raise DptrainError(
            f"model=scatter_linear takes images of at most {MOST_PIXELS} pixels (96x96), and these are "
            f"{height}x{width}. Shrink them, or use model=scatter_cnn."
        )
    describe = nn.Sequential(Scattering(height, width), LocalContrast())
    size = MAPS * (height // STRIDE) * (width // STRIDE)
    whiten = Whitening(size)
    if training:
        generator = torch.Generator().manual_seed(SYNTHETIC_SEED)
        samples = describe(synthetic_images(height, width, generator))[:, 0]
        whiten.estimate(samples, generator)
    head = nn.Linear(channels * size, outputs, bias=False)
    # The loss is convex, so a random start would only be more noise to train away.
    nn.init.zeros_(head.weight)
    return nn.Sequential(OrderedDict(describe=describe, whiten=whiten)), head


def _cnn(channels: int, height: int, width: int, outputs: int, filters: int) -> tuple[nn.Module, nn.Module]:
    features = nn.Sequential(
        Scattering(height, width), nn.Flatten(1, 2), nn.GroupNorm(GROUPS, channels * MAPS, affine=False)
    )
    head = nn.Sequential(
        nn.Conv2d(channels * MAPS, filters, 3, padding=1),
        nn.Tanh(),
        nn.MaxPool2d(2),
        nn.Conv2d(filters, filters, 3, padding=1),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(filters * (height // STRIDE // 2) * (width // STRIDE // 2), outputs),
    )
    return features, head


class LocalContrast(nn.Module):
    """Brings the three orders, and strong and faint parts of an image, to one scale.

    [rows, channels, 81, height, width] -> [rows, channels, size]. The result does not change when all
    of an image's pixels are shifted or scaled alike, so it needs no statistics of the dataset.
    """

    def forward(self, maps: Tensor) -> Tensor:
        """The three orders, each normalised and then weighted, as [rows, channels, size]."""
        blurred, first, second = maps.split([1, 2 * ANGLES, ANGLES**2], dim=2)
        orders = (
            functional.layer_norm(blurred, blurred.shape[1:]),
            self._normalise_moduli(first),
            self._normalise_moduli(second),
        )
        weighted = [weight * order for weight, order in zip(ORDER_WEIGHTS, orders, strict=True)]
        return torch.cat(weighted, dim=2).flatten(2)

    @staticmethod
    def _normalise_moduli(moduli: Tensor) -> Tensor:
        """The square root of each map's share of its position's total."""
        moduli = moduli.clamp_min(0) + 1e-5  # rounding in the low-pass leaves blank areas near zero
        local = moduli.mean((1, 2), keepdim=True)
        return (moduli / (local + CONTRAST_FLOOR * local.mean((3, 4), keepdim=True))).sqrt()


class Whitening(nn.Module):
    """Centres each channel's features, damps their strongest directions, and gives the row a fixed norm.

    Those directions would otherwise use up most of the clipping bound, while noise falls on all alike.
    The estimate is saved with the weights, since another torch may draw other synthetic images.
    """

    mean: Tensor
    directions: Tensor
    gains: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        count = min(DIRECTIONS, size // 4)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("directions", torch.zeros(size, count))
        self.register_buffer("gains", torch.ones(count))

    def estimate(self, samples: Tensor, generator: torch.Generator) -> None:
        """Fit to public `samples` [rows, size], by a randomised SVD (Halko, Martinsson and Tropp 2011)."""
        self.mean = samples.mean(0)
        centred = samples - self.mean
        basis = torch.randn(self.directions.shape, generator=generator)
        for _ in range(2):
            basis = torch.linalg.qr(centred.T @ torch.linalg.qr(centred @ basis).Q).Q
        _, deviations, rotation = torch.linalg.svd(centred @ basis, full_matrices=False)
        self.directions = basis @ rotation.T
        # The gains are (variance + median variance)^(-1/2). They are scaled so that the weakest damped
        # direction has a gain of 1, like all the directions that are not damped.
        gains = (deviations**2 + deviations.median() ** 2).rsqrt()
        self.gains = gains / gains[-1]

    def forward(self, features: Tensor) -> Tensor:
        """Whitened rows [rows, channels x size] of norm FEATURE_NORM, from [rows, channels, size]."""
        centred = features - self.mean  # [rows, channels, size]
        damped = centred + ((centred @ self.directions) * (self.gains - 1)) @ self.directions.T
        return FEATURE_NORM * functional.normalize(damped.flatten(1), dim=1)


def synthetic_images(height: int, width: int, generator: torch.Generator) -> Tensor:
    """Grey images [count, 1, height, width]: half show one object on black, half are filled with clutter."""
    count = SYNTHETIC_IMAGES // 2
    black = torch.zeros(count, height, width)
    grey = black + torch.rand(count, 1, 1, generator=generator)
    objects = _paint(black, shapes=4, spread=0.4, generator=generator)
    clutter = _paint(grey, shapes=12, spread=1.0, generator=generator)
    return torch.cat([objects, clutter])[:, None]


def _paint(images: Tensor, shapes: int, spread: float, generator: torch.Generator) -> Tensor:
    """Lay ever smaller grainy shapes over each other, centred within `spread` of the middle of [-1, 1]^2."""
    count, height, width = images.shape

    def uniform(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(count, 1, 1, generator=generator)

    for index in range(shapes):
        y = torch.linspace(-1, 1, height)[:, None] - uniform(-spread, spread)
        x = torch.linspace(-1, 1, width) - uniform(-spread, spread)
        angle = uniform(0, math.pi)
        shrink = 1 - 0.7 * index / shapes
        length = shrink * uniform(0.15, 0.8)
        breadth = shrink * uniform(0.15, 0.8)
        along = (x * angle.cos() + y * angle.sin()) / length
        across = (y * angle.cos() - x * angle.sin()) / breadth
        radius = (along.square().square() + across.square().square()).sqrt().sqrt()  # a rounded box
        pixels_inside = (1 - radius) * torch.minimum(length, breadth) * min(height, width) / 2
        grain = 0.2 * uniform(0, 1) ** 2 * torch.randn(images.shape, generator=generator)
        images = images.lerp(uniform(0.1, 1) * (1 + grain), (pixels_inside + 0.5).clamp(0, 1))
    return images.clamp(0, 1)
