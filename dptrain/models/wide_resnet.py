"""Wide ResNets (Zagoruyko and Komodakis 2016) with GroupNorm, as De et al. 2022 train them privately."""

from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.source import Encoding
from dptrain.errors import SettingError
from dptrain.models.model import Model
from dptrain.models.shapes import image_shape


def _activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(16, channels), nn.ReLU())


class Block(nn.Module):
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
        entered = self.entry(x)
        return self.branch(entered) + (x if self.shortcut is None else self.shortcut(entered))


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    channels, _, _ = image_shape(config, encoding, smallest=8)
    if config.depth < 10 or config.depth % 6 != 4:
        raise SettingError(
            f"model.depth={config.depth}: a wide ResNet has 6n + 4 layers, such as 10, 16 or 40"
        )
    layers: list[nn.Module] = [nn.Conv2d(channels, 16, 3, padding=1)]
    width = 16
    for stage in range(3):
        for block in range(config.depth // 6):
            wider = 16 * 2**stage * config.width
            layers.append(Block(width, wider, stride=2 if stage and not block else 1))
            width = wider
    head = [
        _activation(width),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(width, len(encoding.outputs)),
    ]
    return Model(nn.Sequential(*layers, *head))
