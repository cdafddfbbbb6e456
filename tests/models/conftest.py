"""Tiny stand-ins for pre-trained models, saved to folders so that nothing is downloaded.

Their weights are fixed, since a few steps learn more from some random features than from others.
"""

import json

import pytest
import torch
from safetensors.torch import save_file
from vocabulary import WORDS


@pytest.fixture(scope="module")
def timm_folder(tmp_path_factory):
    timm = pytest.importorskip("timm", reason="needs the timm extra")
    torch.manual_seed(0)
    folder, module = tmp_path_factory.mktemp("timm"), timm.create_model("test_resnet")
    with torch.no_grad():  # BatchNorm is kept only if it has seen data
        module.train()(torch.randn(8, 3, 32, 32))
    save_file(module.state_dict(), folder / "model.safetensors")
    settings = {"input_size": [3, 32, 32], "mean": [0.4, 0.5, 0.6], "std": [0.2] * 3, "classifier": "fc"}
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture(scope="module")
def bert_folder(tmp_path_factory):
    transformers = pytest.importorskip("transformers", reason="needs the text extra")
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("bert")
    config = transformers.DistilBertConfig(
        vocab_size=len(WORDS), dim=16, hidden_dim=16, n_layers=1, n_heads=2, initializer_range=0.5
    )
    transformers.DistilBertModel(config).save_pretrained(folder)
    transformers.DistilBertTokenizer(vocab={word: at for at, word in enumerate(WORDS)}).save_pretrained(
        folder
    )
    return str(folder)
