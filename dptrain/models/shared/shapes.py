"""What the built-in families need of their inputs."""

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.errors import SettingError


def refuse_tokens(config: ModelConfig, encoding: Encoding) -> None:
    """Refuse inputs that are integer token ids, for a model that takes floats."""
    if encoding.tokens is not None:
        raise SettingError(
            f"model={config.kind} takes floats, and these inputs are integer tokens: "
            "save them as floats, or use model=custom with an embedding"
        )


def image_shape(config: ModelConfig, encoding: Encoding, smallest: int = 1) -> tuple[int, int, int]:
    """The inputs' (channels, height, width). They must be images with sides of at least `smallest`."""
    refuse_tokens(config, encoding)
    shape = encoding.input_shape
    if len(shape) != 3 or min(shape[1:]) < smallest:
        raise SettingError(
            f"model={config.kind} takes images [channels, height, width] of at least {smallest}x{smallest}, "
            f"and these inputs are shaped {shape}: try model=mlp"
        )
    return shape[0], shape[1], shape[2]
