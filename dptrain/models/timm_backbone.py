"""model=timm: a pre-trained image model."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding, Pixels
from dptrain.errors import DptrainError, brief
from dptrain.extras import pretrained, require
from dptrain.models import finetune
from dptrain.models.model import Model

EXAMPLE = "resnet18.a1_in1k"
_BATCH_PIXELS = 2**17  # the total pixels of the images that a frozen backbone takes at once
_PROBES = 32  # made-up images


class Resized(nn.Module):
    """Gives `model` the dataset's images at the size, and with the normalisation, that it was trained on."""

    gain: Tensor
    offset: Tensor

    def __init__(self, model: Any, encoding: Encoding, size: tuple[int, int]) -> None:
        super().__init__()
        self.model = model
        self.size = size
        model_mean = _per_channel(model.pretrained_cfg["mean"])
        model_std = _per_channel(model.pretrained_cfg["std"])
        mean, std = _mean_and_std(encoding)
        # These have three channels, so they also spread a grey image over three.
        self.register_buffer("gain", std / model_std, persistent=False)
        self.register_buffer("offset", (mean - model_mean) / model_std, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """The model's outputs [rows, outputs] for images [rows, 1 or 3, height, width]."""
        images = images * self.gain + self.offset
        if tuple(images.shape[-2:]) != self.size:
            shrinks = images.shape[-1] > self.size[1]
            images = F.interpolate(images, self.size, mode="bilinear", antialias=shrinks)
        return self.model(images)


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The timm model model.name, set up for fine-tuning; without `training`, only its architecture."""
    finetune.check_settings(config)
    shape = encoding.input_shape
    if len(shape) != 3 or shape[0] not in (1, 3) or encoding.tokens is not None:
        raise DptrainError(f"model=timm needs images of 1 or 3 channels, and this dataset's rows are {shape}")
    module = _create(config, len(encoding.outputs), training).eval()
    if config.image_size:
        size = (config.image_size, config.image_size)
    else:
        size = tuple(module.pretrained_cfg["input_size"][1:])
    forward = Resized(module, encoding, size)
    if not training:
        return Model(module, forward=forward)
    classifier = module.get_classifier()
    if isinstance(classifier, tuple):  # distilled models have two
        classifier = classifier[0]
    head_name = next(name for name, layer in module.named_modules() if layer is classifier)

    def features(images: Tensor) -> Tensor:
        head = module.get_submodule(head_name)  # looked up each time, since `fine_tune` replaces it
        images_at_once = max(1, _BATCH_PIXELS // (size[0] * size[1]))
        parts = images.contiguous(memory_format=torch.channels_last).split(images_at_once)
        return torch.cat([finetune.input_of(head, forward, part) for part in parts])

    probes = _probes(encoding)
    try:
        features(probes[:1])
    except (RuntimeError, AssertionError) as error:
        raise DptrainError(f"{config.name} cannot take model.image_size={size[0]}: {brief(error)}") from error
    return finetune.fine_tune(config, module, forward, head_name, features, probes, extra="timm")


def _create(config: ModelConfig, outputs: int, training: bool) -> Any:
    timm = require("timm", "timm", "model=timm")
    with pretrained(config.name, EXAMPLE):
        name = str(config.name)
        if Path(name).is_dir():
            name = f"local-dir:{name}"
        elif timm.is_model(name.removeprefix("timm/")):
            name = name.removeprefix("timm/")
        elif "/" in name and ":" not in name:
            name = f"hf-hub:{name}"
        # Built without weights first, to learn whether it has to be told its input size.
        with torch.device("meta"):
            fixed = timm.create_model(name).pretrained_cfg.get("fixed_input_size")
        sized = {"img_size": config.image_size} if fixed and config.image_size else {}
        return timm.create_model(name, pretrained=training, num_classes=outputs, **sized)


def _mean_and_std(encoding: Encoding) -> tuple[Tensor, Tensor]:
    """What the dataset's pixels were normalised by. Inputs that were not are taken to lie in [0, 1]."""
    pixels = encoding.pixels or Pixels(mean=[0.0], std=[1.0])
    return _per_channel(pixels.mean), _per_channel(pixels.std)


def _per_channel(values: Any) -> Tensor:
    return torch.tensor(list(values), dtype=torch.float32).view(-1, 1, 1)


def _probes(encoding: Encoding) -> Tensor:
    """Made-up images: overlapping discs of all sizes, whose statistics resemble those of photographs."""
    channels, height, width = encoding.input_shape
    generator = torch.Generator().manual_seed(0)
    down = torch.linspace(0, 1, height).view(-1, 1)
    across = torch.linspace(0, 1, width)
    images = torch.full((_PROBES, channels, height, width), 0.5)
    for disc in range(1, 49):
        y, x, grey = torch.rand(3, _PROBES, 1, 1, 1, generator=generator)
        colour = 0.7 * grey + 0.3 * torch.rand(_PROBES, channels, 1, 1, generator=generator)
        inside = (down - y) ** 2 + (across - x) ** 2 < 0.5 / disc**1.3
        images = torch.where(inside, colour, images)
    mean, std = _mean_and_std(encoding)
    return (images - mean) / std
