"""A user's own module, with the weights that it came with."""

from torch import nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.errors import DptrainError
from dptrain.models.model import Model
from dptrain.usercode import call_target


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The module that model.target returns when called with the input shape and the number of outputs."""
    module = call_target("model.target", config.target, tuple(encoding.input_shape), len(encoding.outputs))
    if not isinstance(module, nn.Module):
        raise DptrainError(f"model.target={config.target} returned {type(module).__name__}, not an nn.Module")
    return Model(module)
