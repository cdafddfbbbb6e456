"""The models: one file for each family, and what it takes to make any module fit for private training.

A family is a module with one function:

    build(config: ModelConfig, encoding: Encoding, training: bool) -> Model

`config` holds the `model.*` settings. `encoding` gives the shape of one row's input, and the names of the
outputs; it is public or noised, and a family never sees a row. The module maps inputs [rows, ...] to outputs
[rows, len(encoding.outputs)]. With `training` false, the caller is about to load a run's saved weights, so
the family may skip a download or a costly initialisation.

To add a family, write its module, name it in FAMILIES, and give it a file in conf/model/. Training and
inference do not call a family themselves: they go through `prepare_model` and `restore_model`.
"""

import importlib

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.errors import SettingError
from dptrain.models.model import Model

# The module of each `model=` option. It is imported on demand, since some bring large libraries.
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
    family = importlib.import_module(f"dptrain.models.{FAMILIES[config.kind]}")
    return family.build(config, encoding, training)
