"""The tiny pre-trained models, with fixed weights: a few steps learn more from some than from others."""

import pytest
import torch
from tiny_pretrained import write_bert, write_timm
from vocabulary import WORDS


@pytest.fixture(scope="module")
def timm_folder(tmp_path_factory):
    pytest.importorskip("timm", reason="needs the timm extra")
    torch.manual_seed(0)
    write_timm(folder := tmp_path_factory.mktemp("timm"))
    return str(folder)


@pytest.fixture(scope="module")
def bert_folder(tmp_path_factory):
    pytest.importorskip("transformers", reason="needs the text extra")
    torch.manual_seed(0)
    write_bert(folder := tmp_path_factory.mktemp("bert"), WORDS)
    return str(folder)
