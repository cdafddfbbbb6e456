"""Using a finished run: generate, evaluate and export."""

import itertools
import json
from pathlib import Path

import language_contenders as language
import numpy as np
import torch
import torch.nn.functional as F

import dptrain
from dptrain.config.overrides import quoted
from interfaces import Cell, Reading, in_turns, python
from interfaces.language import SMALL

BRIEFLY = ["train.steps=1", "train.batch_size=8", "privacy.scope=training", "device=cpu", "hydra.run.dir=run"]
PROMPTS, NEW_TOKENS, PROMPTS_AT_ONCE, IMAGES, HIDDEN = 16, 32, 16, 10_000, 128
EXPORT_SCRIPT = """
import sys, onnxruntime, torch
width = int(sys.argv[1])
model = torch.nn.Sequential(torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10)).eval()
rows = torch.randn(2, 64)
torch.onnx.export(model, (rows,), "model.onnx", input_names=["x"], dynamic_shapes=({0: "rows"},), dynamo=True)
onnxruntime.InferenceSession("model.onnx").run(None, {"x": rows.numpy()})
"""


def generate(scale: int, folder: Path) -> Reading:
    """Of a model that was tuned with LoRA. Both write all their tokens, or nearly: the weights are random."""
    import transformers

    language.write_model(folder / "model", SMALL)
    draw = np.random.default_rng(0)
    texts = [
        "".join(draw.choice(list("123456789"), draw.integers(8, 40))) for _ in range(40 + PROMPTS * scale)
    ]
    lines = (json.dumps({"prompt": text, "text": text}) for text in texts[:40])
    (folder / "texts.jsonl").write_text("\n".join(lines))
    data = ["dataset.path=texts.jsonl", "dataset.prompt=prompt", "dataset.text=text", "dataset.user=row"]
    dptrain.run([*language.SETTINGS, f"model.name={quoted(str(folder / 'model'))}", *data, *BRIEFLY])
    trained, prompts = dptrain.load("run"), texts[40:]
    model = language.published(lora=False, source=str(folder / "model")).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model", padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token

    def plain() -> None:
        by_length = sorted(prompts, key=len)
        for start in range(0, len(prompts), PROMPTS_AT_ONCE):
            batch = tokenizer(by_length[start : start + PROMPTS_AT_ONCE], padding=True, return_tensors="pt")
            tokenizer.batch_decode(model.generate(**batch, max_new_tokens=NEW_TOKENS, pad_token_id=0))

    return in_turns(lambda: trained.generate(prompts, max_new_tokens=NEW_TOKENS), plain)


def evaluate(scale: int, folder: Path) -> Reading:
    draw = np.random.default_rng(0)
    for name, count in (("train", 200), ("test", IMAGES * scale)):
        np.savez(name, x=draw.integers(256, size=(count, 1, 28, 28), dtype=np.uint8), y=np.arange(count) % 10)
    dptrain.run(["dataset=arrays", "dataset.path=train.npz", "model=cnn", *BRIEFLY])
    trained = dptrain.load("run")

    @torch.no_grad()
    def plain() -> tuple[float, float]:
        with np.load("test.npz") as file:
            images, labels = torch.from_numpy(file["x"]), torch.from_numpy(file["y"])
        logits = torch.cat([trained.model(part / 255) for part in images.split(256)])
        return float(F.cross_entropy(logits, labels)), float((logits.argmax(1) == labels).float().mean())

    return in_turns(lambda: trained.evaluate("test.npz"), plain)


def export(scale: int, folder: Path) -> Reading:
    """Each has a new process, and tries its file in ONNX Runtime."""
    import onnxscript  # noqa: F401

    dptrain.run(["model=mlp", f"model.hidden=[{HIDDEN * scale}]", *BRIEFLY])
    numbers = itertools.count()
    return in_turns(
        lambda: python("-m", "dptrain", "export", "run", "-o", f"export{next(numbers)}"),
        lambda: python("-c", EXPORT_SCRIPT, HIDDEN * scale),
        warm_up=0,
    )


CELLS = [
    Cell("generate", f"{PROMPTS} prompts, {NEW_TOKENS} new tokens", "transformers' generate", None, generate),
    Cell("evaluate", f"{IMAGES:,} images", "a read and a forward pass", None, evaluate),
    Cell("export", f"{HIDDEN} hidden units", "a script with torch.onnx", None, export),
]
