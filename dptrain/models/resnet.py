"""torchvision's ResNet-18, with GroupNorm in place of BatchNorm."""

from torch import nn
from torchvision.models import resnet18

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.models.model import Model
from dptrain.models.shared.shapes import image_shape


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """An untrained ResNet-18 whose first convolution takes the dataset's number of channels."""
    channels, _, _ = image_shape(config, encoding)
    module = resnet18(num_classes=len(encoding.outputs), norm_layer=lambda width: nn.GroupNorm(32, width))
    if channels != 3:
        module.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    return Model(module)
