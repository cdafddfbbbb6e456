"""Tiny stand-ins for pre-trained models, with random weights, saved so that nothing is downloaded."""

import json

import torch
from safetensors.torch import save_file


def write_timm(folder):
    import timm

    module = timm.create_model("test_resnet")
    with torch.no_grad():  # BatchNorm is kept only if it has seen data
        module.train()(torch.randn(8, 3, 32, 32))
    save_file(module.state_dict(), folder / "model.safetensors")
    settings = {"input_size": [3, 32, 32], "mean": [0.4, 0.5, 0.6], "std": [0.2] * 3, "classifier": "fc"}
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))


def write_bert(folder, words):
    import transformers

    sizes = {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2, "initializer_range": 0.5}
    config = transformers.DistilBertConfig(vocab_size=len(words), **sizes)
    transformers.DistilBertModel(config).save_pretrained(folder)
    transformers.DistilBertTokenizer(vocab={w: at for at, w in enumerate(words)}).save_pretrained(folder)
