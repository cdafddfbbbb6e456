"""Fine-tuning, on tiny models that conftest.py saves to a folder."""

import pytest
import tiny_lm
import torch
from vocabulary import WORDS

from dptrain.config.schema import DatasetConfig, ModelConfig
from dptrain.data.encoding import Encoding, LanguageInputs, Pixels, TokenInputs
from dptrain.data.readers import text
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.findings.about_models import GainsTrainedForBiases
from dptrain.models import build_model
from dptrain.objectives.classification import Classification
from dptrain.privacy.statistics import PublicFacts
from dptrain.reports.wording import words

MODES = ["head", "bias", "lora", "all"]
IDS = torch.tensor([[2, 5, 6, 3, 0, 0], [2, 7, 8, 9, 6, 3], [2, 3, 0, 0, 0, 0], [2, 9, 6, 3, 0, 0]])
TOKENS = Encoding([6], ["a", "b", "c"], tokens=len(WORDS), token_inputs=TokenInputs(pad=0))
IMAGES = Encoding([1, 20, 20], ["a", "b", "c"], pixels=Pixels([0.1], [0.3]))


def trained(config, encoding):
    """The model, with every trainable weight moved."""
    if config.tune == "lora":
        pytest.importorskip("peft", reason="needs the timm or the text extra")
    model = build_model(config, encoding, training=True)
    names = [name for name, p in model.module.named_parameters() if p.requires_grad]
    body = names[:-2]
    if config.tune == "head":
        assert not body
    elif config.tune == "bias":
        assert body and all(name.endswith(".bias") for name in body)
    elif config.tune == "lora":
        assert body and all(".lora_" in name for name in body)
    else:
        assert len(names) == len(list(model.module.parameters()))
    for parameter in model.module.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("tune", MODES)
def test_timm_weights_load_into_the_plain_module(timm_folder, tune):
    import timm

    config = ModelConfig(kind="timm", name=timm_folder, tune=tune)
    model = trained(config, IMAGES)
    pixels = torch.rand(3, 1, 20, 20)
    plain = timm.create_model("test_resnet", num_classes=3).eval()
    plain.load_state_dict(model.export())
    large = torch.nn.functional.interpolate(pixels, 32, mode="bilinear")
    expected = plain((large - torch.tensor([0.4, 0.5, 0.6]).view(3, 1, 1)) / 0.2)
    images = (pixels - 0.1) / 0.3
    torch.testing.assert_close(model.forward(images), expected, atol=1e-3, rtol=1e-3)
    if tune == "head":
        torch.testing.assert_close(model.head(model.features(images)), expected, atol=1e-3, rtol=1e-3)
    again = build_model(config, IMAGES, training=False)
    again.module.load_state_dict(model.export())
    torch.testing.assert_close(again.forward(images), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("tune", MODES)
def test_transformer_weights_load_into_the_plain_module(bert_folder, tune):
    import transformers

    model = trained(ModelConfig(kind="hf_text", name=bert_folder, tune=tune), TOKENS)
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(bert_folder, num_labels=3)
    plain.load_state_dict(model.export())
    expected = plain(IDS, attention_mask=IDS != 0).logits
    assert expected.std(0).min() > 1e-3
    one_by_one = torch.func.vmap(model.forward)(IDS[:, None])[:, 0]
    torch.testing.assert_close(one_by_one, expected, atol=1e-4, rtol=1e-3)
    if tune == "head":
        torch.testing.assert_close(model.head(model.features(IDS)), expected, atol=1e-4, rtol=1e-3)


def test_texts_are_cut_or_padded_to_the_declared_length(bert_folder, tmp_path):
    (tmp_path / "a.csv").write_text("text,y\nA good,1\nthe not very good it was,0\n")
    dataset = DatasetConfig("text", str(tmp_path / "a.csv"), label="y", classes=["0", "1"], test_share=0)
    model = ModelConfig(kind="hf_text", name=bert_folder, max_tokens=6)
    found = text.read(Request(dataset, model, Classification()))
    source = found.under(found.answers(PublicFacts()))
    encoding = source.fit(None)
    train, _ = source.encode(encoding)
    assert torch.equal(train.inputs.take(torch.arange(2)), IDS[:2])
    assert "1 text(s) reach" in words(source.findings_under(encoding)[0])


@pytest.mark.parametrize(("family", "findings"), [("gpt2", []), ("llama", [GainsTrainedForBiases()])])
def test_a_language_model_without_biases_says_what_trains_in_their_place(family, findings):
    config = ModelConfig(kind="hf_lm", name=tiny_lm.folder(family), tune="bias")
    model = build_model(config, Encoding([-1], [], 100, language=LanguageInputs("plain", 8)), training=True)
    assert model.findings == findings
    assert {parameter.ndim for parameter in model.module.parameters() if parameter.requires_grad} == {1}


def test_bad_settings_are_named(timm_folder, bert_folder, tmp_path):
    for config, encoding, message in (
        (ModelConfig(kind="timm", name="no_such_net"), IMAGES, "model.name=no_such_net cannot be loaded"),
        (ModelConfig(kind="hf_text", name=str(tmp_path)), TOKENS, "cannot be loaded"),
        (ModelConfig(kind="timm", name=timm_folder, rank=4), IMAGES, "model.rank acts only"),
        (ModelConfig(kind="timm", name=timm_folder), TOKENS, "needs images"),
        (ModelConfig(kind="hf_text", name=bert_folder), IMAGES, "needs dataset=text"),
    ):
        with pytest.raises(DptrainError, match=message):
            build_model(config, encoding, training=True)
