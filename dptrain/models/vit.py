"""A vision transformer (Dosovitskiy et al. 2021) that pools by the mean of its tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.errors import SettingError
from dptrain.models.model import Model
from dptrain.models.shared.shapes import image_shape


class Block(nn.Module):
    """A pre-norm transformer block: self-attention, then an MLP, each with a residual connection."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        """The tokens [rows, tokens, width] after this block, in the same shape."""
        projected = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1))
        # Each is [rows, heads, tokens, width of a head].
        query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
        attended = F.scaled_dot_product_attention(query, key, value)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class VisionTransformer(nn.Module):
    """Patch embeddings with learned positions, model.depth blocks, and a linear head on the mean token."""

    def __init__(self, config: ModelConfig, channels: int, tokens: int, outputs: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(channels, config.width, config.patch, stride=config.patch)
        self.positions = nn.Parameter(0.02 * torch.randn(1, tokens, config.width))
        self.blocks = nn.Sequential(*(Block(config.width, config.heads) for _ in range(config.depth)))
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, outputs)

    def forward(self, images: Tensor) -> Tensor:
        """[rows, outputs] for images [rows, channels, height, width]."""
        tokens = self.patches(images).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.norm(self.blocks(tokens)).mean(1))


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """An untrained vision transformer. model.patch must divide the image, and model.heads the width."""
    channels, height, width = image_shape(config, encoding)
    if height % config.patch or width % config.patch:
        raise SettingError(f"model.patch={config.patch} does not divide images of {height}x{width}")
    if config.width % config.heads:
        raise SettingError(f"model.heads={config.heads} does not divide model.width={config.width}")
    tokens = height * width // config.patch**2
    return Model(VisionTransformer(config, channels, tokens, len(encoding.outputs)))
