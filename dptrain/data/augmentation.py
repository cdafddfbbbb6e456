"""Random views of images, made on their device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dptrain.config.schema import TrainConfig
from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT, Batch
from dptrain.errors import SettingError


@dataclass(frozen=True)
class Augmentation:
    """Shifts an image by up to `crop` pixels, reflecting it at the edges, and may mirror it."""

    views: int
    crop: int
    flip: bool

    @staticmethod
    def of(config: TrainConfig, encoding: Encoding) -> "Augmentation | None":
        """What the settings ask for, or None if they ask for no views."""
        if config.augmentations is None:
            return None
        shape = encoding.input_shape
        image_like = [spec for spec in encoding.structure.specs if len(spec.shape) > 1]
        if not encoding.structure.has_one_fixed_input or len(image_like) > 1:
            raise SettingError(
                "train.augmentations moves one image an item, and would leave the item's other tensors "
                "behind: let your Dataset make the random views"
            )
        if len(shape) != 3:
            raise SettingError(
                f"train.augmentations needs images [channels, height, width], not rows shaped {shape}"
            )
        crop = min(shape[1:]) // 8 if config.crop is None else config.crop
        if crop >= min(shape[1:]):
            raise SettingError(f"train.crop={crop} would shift images of {shape[1]}x{shape[2]} out of view")
        return Augmentation(config.augmentations, crop, config.flip)

    def __call__(self, batch: Batch, seeds: Tensor) -> Batch:
        """The batch with one view of each image [rows, channels, height, width].

        `seeds` is int64 [rows]. An image's view depends on its own seed alone.
        """
        return batch | {INPUT: self._views(batch[INPUT], seeds)}

    def _views(self, images: Tensor, seeds: Tensor) -> Tensor:
        _, channels, height, width = images.shape
        # A seed's last three digits, in base `shifts`, `shifts` and 2, choose the view.
        shifts = 2 * self.crop + 1
        down = seeds % shifts - self.crop
        across = seeds // shifts % shifts - self.crop
        mirror = seeds // shifts**2 % 2
        ys = _shifted(height, down)
        xs = _shifted(width, across)
        if self.flip:
            xs = torch.where(mirror[:, None] == 1, xs.flip(1), xs)
        places = (ys[:, :, None] * width + xs[:, None, :]).flatten(1)
        return images.flatten(2).gather(2, places[:, None].expand(-1, channels, -1)).view(images.shape)


def _shifted(size: int, shifts: Tensor) -> Tensor:
    """[rows, size] pixel positions, reflected at the edges."""
    positions = (torch.arange(size, device=shifts.device) + shifts[:, None]).abs()
    return size - 1 - (size - 1 - positions).abs()
