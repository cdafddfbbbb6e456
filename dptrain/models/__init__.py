"""One file for each model family.

A family is a module with one function:

    build(config: ModelConfig, encoding: Encoding, training: bool) -> Model

With `training` false the caller is about to load a run's saved weights into `Model.module`.
"""

import importlib

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.errors import SettingError
from dptrain.models.model import Model

FAMILIES = {
    "linear": "dense",
    "mlp": "dense",
    "tabular": "tabular",
    "cnn": "cnn",
    "norm_cnn": "norm_cnn",
    "lenet5": "lenet",
    "resnet18": "resnet",
    "wrn": "wide_resnet",
    "vit": "vit",
    "conv4": "conv4",
    "scatter_linear": "scatter_classifiers",
    "scatter_cnn": "scatter_classifiers",
    "timm": "timm_backbone",
    "hf_text": "hf_text",
    "hf_lm": "hf_lm",
    "custom": "custom",
}


def build_model(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The model that `model=config.kind` names, sized for the encoding."""
    if not encoding.outputs and config.kind not in ("custom", "hf_lm"):
        raise SettingError(
            f"model={config.kind} takes its number of outputs from the labels, and these give none: "
            "use model=custom, or name the outputs in dataset.classes"
        )
    return importlib.import_module(f"dptrain.models.{FAMILIES[config.kind]}").build(
        config, encoding, training
    )
