"""The stock models of scripts/bench.py's second table, with random weights, at a batch of 64.

Images are 3 x 32 x 32. Texts are 32 tokens of a vocabulary of 5,000, and most of them end in padding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import contenders
import torch
from torch import Tensor, nn

from dptrain.data.encoding import Encoding

BATCH, CLASSES, IMAGE, TOKENS, VOCABULARY, PAD = 64, 10, [3, 32, 32], [32], 5000, 1
TRANSFORMER = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 512}
DECODER = TRANSFORMER | {"num_key_value_heads": 2, "head_dim": 32}


@dataclass(frozen=True)
class Case(contenders.Case):
    build: Callable[[], nn.Module] | None = None

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.shape, list("0123456789"), tokens=VOCABULARY if self.shape == TOKENS else None)

    def given(self) -> nn.Module:
        torch.manual_seed(0)
        return self.build()

    def data(self, rows: int, device: torch.device) -> tuple[Tensor, Tensor]:
        inputs, targets = super().data(rows, device)
        if self.shape == TOKENS:
            lengths = torch.randint(8, 40, (rows, 1), device=device)
            ids = torch.randint(3, VOCABULARY, inputs.shape, device=device)
            inputs = ids.masked_fill(torch.arange(TOKENS[0], device=device) >= lengths, PAD)
        return inputs, targets


class Masked(nn.Module):
    """Calls a model of transformers as its tokenizer's output would: with ids and an attention mask."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.row_positions = False  # Opacus cannot follow position ids that all the rows share

    def forward(self, ids: Tensor) -> Tensor:
        inputs = {"input_ids": ids, "attention_mask": (ids != PAD).long()}
        if self.model.config.is_encoder_decoder:  # the class is the first token that it writes
            return self.model(**inputs, decoder_input_ids=ids[:, :8]).logits[:, 0, :CLASSES]
        if self.row_positions:
            inputs["position_ids"] = torch.arange(ids.shape[1], device=ids.device).repeat(len(ids), 1)
        return self.model(**inputs).logits


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase], bidirectional: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(VOCABULARY, 64)
        self.layer = kind(64, 128, batch_first=True, bidirectional=bidirectional)
        self.head = nn.Linear(256 if bidirectional else 128, CLASSES)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.layer(self.table(ids))[0].mean(1))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.head = nn.Embedding(VOCABULARY, 128), nn.Linear(128, CLASSES)
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.layers(self.table(ids), src_key_padding_mask=ids == PAD)[:, 0])


class Variational(nn.Module):
    """A VAE's encoder, sample and decoder. A classifier on the result gives it the loss of the others."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(784, 400), nn.ReLU(), nn.Linear(400, 40))
        self.decoder = nn.Sequential(nn.Linear(20, 400), nn.ReLU(), nn.Linear(400, 784), nn.Sigmoid())
        self.head = nn.Linear(784, CLASSES)

    def forward(self, pixels: Tensor) -> Tensor:
        mean, log_variance = self.encoder(pixels).chunk(2, 1)
        noise = torch.randn_like(mean) if self.training else torch.ones_like(mean)
        return self.head(self.decoder(mean + noise * (log_variance / 2).exp()))


def from_torchvision(name: str) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name, num_classes=CLASSES)


def from_timm(name: str, **options: object) -> nn.Module:
    import timm

    return timm.create_model(name, num_classes=CLASSES, **options)


def from_transformers(kind: str, lora: bool = False, **sizes: object) -> nn.Module:
    import transformers

    tokens = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, num_labels=CLASSES, **tokens, **sizes)
    task = "Seq2SeqLM" if config.is_encoder_decoder else "SequenceClassification"
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config)
    if lora:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS"))
    return Masked(model)


def bag_of_words() -> nn.Module:
    return nn.Sequential(nn.EmbeddingBag(20_000, 64), nn.Linear(64, CLASSES))


def autoencoder() -> nn.Module:
    down = [nn.Conv2d(3, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, 64, 4, 2, 1), nn.ReLU()]
    up = [nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(32, 3, 4, 2, 1)]
    return nn.Sequential(*down, *up, nn.Flatten(), nn.Linear(3 * 32 * 32, CLASSES))


def discriminator() -> nn.Module:
    normed, layers = nn.utils.parametrizations.spectral_norm, []
    for before, after in [(3, 32), (32, 64), (64, 128)]:
        layers += [normed(nn.Conv2d(before, after, 4, 2, 1)), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Flatten(), normed(nn.Linear(128 * 4 * 4, CLASSES)))


_TORCHVISION = "mobilenet_v3_small efficientnet_b0 convnext_tiny densenet121 swin_t regnet_y_400mf"
_BUILDERS = {
    **{name: (IMAGE, partial(from_torchvision, name)) for name in _TORCHVISION.split()},
    "timm_mobilenetv2": (IMAGE, partial(from_timm, "mobilenetv2_100")),
    "timm_resnet26": (IMAGE, partial(from_timm, "resnet26")),
    "timm_vit_tiny": (IMAGE, partial(from_timm, "vit_tiny_patch16_224", img_size=32, patch_size=8)),
    "timm_convnext_atto": (IMAGE, partial(from_timm, "convnext_atto", drop_path_rate=0.1)),
    "bert": (TOKENS, partial(from_transformers, "bert", **TRANSFORMER)),
    "roberta": (TOKENS, partial(from_transformers, "roberta", **TRANSFORMER)),
    "modernbert": (
        TOKENS,
        partial(from_transformers, "modernbert", **TRANSFORMER, cls_token_id=0, sep_token_id=2),
    ),
    "t5": (
        TOKENS,
        partial(from_transformers, "t5", d_model=128, d_kv=32, d_ff=512, num_layers=2, num_heads=4),
    ),
    "gpt2": (TOKENS, partial(from_transformers, "gpt2", n_embd=128, n_layer=2, n_head=4)),
    "llama": (TOKENS, partial(from_transformers, "llama", **DECODER)),
    "llama_lora": (TOKENS, partial(from_transformers, "llama", lora=True, **DECODER)),
    "qwen3": (TOKENS, partial(from_transformers, "qwen3", **DECODER)),
    "mixtral": (TOKENS, partial(from_transformers, "mixtral", **DECODER, num_local_experts=4)),
    "transformer_encoder": (TOKENS, Encoder),
    "bilstm": (TOKENS, partial(Recurrent, nn.LSTM, bidirectional=True)),
    "gru": (TOKENS, partial(Recurrent, nn.GRU, bidirectional=False)),
    "embedding_bag": (TOKENS, bag_of_words),
    "vae": ([784], Variational),
    "transposed_conv": (IMAGE, autoencoder),
    "spectral_norm": (IMAGE, discriminator),
}
CASES = {name: Case(["model=custom"], shape, BATCH, build) for name, (shape, build) in _BUILDERS.items()}
