"""Wide ResNets (Zagoruyko and Komodakis 2016) with GroupNorm, as De et al. 2022 train them privately."""

from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.errors import SettingError
from dptrain.models.model import Model
from dptrain.models.shared.shapes import image_shape


def _activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(16, channels), nn.ReLU())


class Block(nn.Module):
    """A pre-activation residual block of two 3x3 convolutions, with a 1x1 shortcut if the width changes."""

    def __init__(self, width_in: int, width_out: int, stride: int) -> None:
        super().__init__()
        self.entry = _activation(width_in)
        self.branch = nn.Sequential(
            nn.Conv2d(width_in, width_out, 3, stride, padding=1),
            _activation(width_out),
            nn.Conv2d(width_out, width_out, 3, padding=1),
        )
        self.shortcut = nn.Conv2d(width_in, width_out, 1, stride) if width_in != width_out else None

    def forward(self, x: Tensor) -> Tensor:
        """[rows, width_out, height / stride, width / stride] from [rows, width_in, height, width]."""
        activated = self.entry(x)
        if self.shortcut is None:
            return self.branch(activated) + x
        return self.branch(activated) + self.shortcut(activated)


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """An untrained WRN with model.depth layers and the widening factor model.width."""
    channels, _, _ = image_shape(config, encoding, smallest=8)
    if config.depth < 10 or config.depth % 6 != 4:
        raise SettingError(
            f"model.depth={config.depth}: a wide ResNet has 6n + 4 layers, such as 10, 16 or 40"
        )
    layers: list[nn.Module] = [nn.Conv2d(channels, 16, 3, padding=1)]
    width = 16
    for stage in range(3):
        stage_width = 16 * 2**stage * config.width
        for block in range(config.depth // 6):
            halves_image = stage > 0 and block == 0
            layers.append(Block(width, stage_width, stride=2 if halves_image else 1))
            width = stage_width
    head = [
        _activation(width),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(width, len(encoding.outputs)),
    ]
    return Model(nn.Sequential(*layers, *head))
