"""model_card.md: what an exported model is, and how to score with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dptrain.data.texts.sequences import CHAT, PLAIN, PROMPTED
from dptrain.formats.column_settings import as_list
from dptrain.formats.grid import CATEGORY, DATE, NUMBER
from dptrain.reports.facts import RunFacts
from dptrain.reports.formatting import results
from dptrain.reports.hand_over import limits, verdict
from dptrain.reports.statement import as_text

DIGEST, PIXELS, ARRAY = "digest", "pixels", "array"  # the kinds of input beside those of a table's columns
_MEANINGS = {
    NUMBER: "a number",
    DATE: "days since 1970-01-01, UTC",
    CATEGORY: "a category, as text",
    DIGEST: "a category's digest",
    PIXELS: "an image with its channels first",
    ARRAY: "an array, as in training",
}
_TABLE_RULES = (
    "A missing number or date is NaN, and a missing category is the empty string. Words such as NA among "
    "categories, and the codes in dataset.missing, count as missing too. Categories may be in any case and "
    "spacing, and may be new. A row's scores are NaN if it has an infinite number, or a category with "
    "stacked accents whose Unicode form the file cannot settle."
)
_IMAGE_RULES = (
    "The file normalises the pixels itself. Give image files this size as dptrain does: turned upright by "
    "their EXIF tag, laid over white if transparent, and stretched with Pillow's bicubic filter."
)
_TABLE_EXAMPLE = """\
import csv

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
with open("rows.csv", newline="", encoding="utf-8-sig") as file:
    rows = list(csv.DictReader(file, skipinitialspace=True))
{definitions}
feed = {{}}
for column in session.get_inputs():
    cells = [row[column.name] for row in rows]
    if column.type == "tensor(string)":
        feed[column.name] = np.array(cells, object)
{branches}    else:
        feed[column.name] = np.array(["nan" if cell in ("", "NA", "?") else cell for cell in cells], float)
(scores,) = session.run(None, feed)
print(scores)"""
_DATE_BRANCH = """\
    elif column.name in {names}:
        days = np.array(["NaT" if cell in ("", "NA", "?") else cell for cell in cells], "datetime64[s]")
        feed[column.name] = (days - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
"""
_DIGEST_BRANCH = """\
    elif column.type == "tensor(uint64)":
        feed[column.name] = np.array([digest(cell) for cell in cells], np.uint64)
"""
_DIGEST_DEFINITION = r'''

def digest(cell):
    """0 for a missing category; otherwise BLAKE2b of its one spelling."""
    import hashlib, re, unicodedata

    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    if text in {missing}:
        return 0
    whole = re.fullmatch(r"(-?\d+)[.,](?!000$)0+", text)
    text = whole[1] if whole else text.rstrip(".") or text
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")

'''
_ARRAY_EXAMPLE = """\
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
rows = np.load("rows.npy").astype(np.{dtype})  # shaped {shape}
(scores,) = session.run(None, {{"{name}": rows}})
print(scores)"""
_TEXT_EXAMPLE = """\
from {package} import {loader}
from transformers import AutoTokenizer

model, tokenizer = {loader}.from_pretrained("."), AutoTokenizer.from_pretrained(".")
prompt = "Your prompt"
inputs = {inputs}
tokens = model.generate(**inputs, max_new_tokens=40, do_sample=False)
print(tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))"""
_TEXT_INPUTS = {
    PLAIN: "tokenizer(\n    (tokenizer.bos_token or tokenizer.eos_token) + prompt, add_special_tokens=False, "
    'return_tensors="pt"\n)',
    PROMPTED: 'tokenizer(prompt + "\\n", return_tensors="pt")  # in training, a line break ended each prompt',
    CHAT: 'tokenizer.apply_chat_template(\n    [{"role": "user", "content": prompt}], '
    'add_generation_prompt=True, return_tensors="pt"\n)',
}


@dataclass(frozen=True)
class Port:
    """An input or the output of an ONNX file."""

    name: str
    kind: str  # of an input: a column's kind, DIGEST, PIXELS or ARRAY
    dtype: str  # a name in NumPy, or "string"
    shape: list[int]  # of one row
    unit: str = ""  # of a number; for pixels, their range

    @property
    def full_shape(self) -> str:
        """The shape with its axis of rows, as text."""
        return f"[{', '.join(['rows', *map(str, self.shape)])}]"


@dataclass(frozen=True)
class Signature:
    """What an ONNX file takes and gives."""

    inputs: list[Port]
    output: Port
    scores: list[str]  # the output's columns, as `predict` names them; none for the model's plain outputs
    missing_words: list[str]  # in lower case


@dataclass(frozen=True)
class TextUsage:
    """How a language model is called."""

    form: str  # of its rows: PLAIN, PROMPTED or CHAT
    adapter: bool  # whether the folder holds an adapter, and not the whole model


def model_card(facts: RunFacts, settings: dict[str, Any], usage: Signature | TextUsage | str) -> str:
    """The card as Markdown. `settings` are the export's own, and `usage` may be why there is no ONNX file."""
    summary = facts.summary
    described = [
        f"{key.removesuffix('.kind')}: {settings[key]}"
        for key in ("model.kind", "objective.kind", "dataset.kind")
    ]
    named = {
        "starts from": [name for name in as_list(settings.get("model.name")) if not _is_place(name)],
        "predicts": as_list(settings.get("dataset.label")),
        "outputs": facts.outputs,
    }
    described += [f"{what}: {', '.join(map(str, names))}" for what, names in named.items() if names]
    measured = [f"{name}: {value}" for name, value in results(summary).items()]
    parts = [
        "# Model card",
        f"**{as_text(verdict(facts))}**",
        *map(as_text, limits(facts)),
        *(as_text(f"Warning: {warning}.") for warning in summary.get("warnings", [])),
        "[privacy.md](privacy.md) says what is protected, what is public and what is not covered.",
        "## The model",
        _listed(described),
        "## Test results",
        f"These are within epsilon. Each interval allows for their noise.\n\n{_listed(measured)}"
        if measured
        else "None are given, since the run has none that epsilon covers. `dptrain evaluate THIS_FOLDER "
        "LABELLED_ROWS` measures the model on rows of your own.",
        *(_generating(usage) if isinstance(usage, TextUsage) else _scoring(settings, usage)),
    ]
    return "\n\n".join(parts) + "\n"


def _is_place(name: str) -> bool:
    return name == "." or Path(name).is_absolute()


def _generating(usage: TextUsage) -> list[str]:
    # transformers opens an adapter too, but its version 5.0 then leaves the weights as they were.
    package, loader = (
        ("peft", "AutoPeftModelForCausalLM") if usage.adapter else ("transformers", "AutoModelForCausalLM")
    )
    example = _TEXT_EXAMPLE.format(package=package, loader=loader, inputs=_TEXT_INPUTS[usage.form])
    return [
        "## Generating with dptrain",
        "    dptrain generate THIS_FOLDER PROMPTS -o texts.csv",
        "## Generating without dptrain",
        "This folder holds a LoRA adapter. peft opens it, with the base model that adapter_config.json names."
        if usage.adapter
        else "This folder holds the whole model and its tokenizer.",
        f"```python\n{example}\n```",
    ]


def _scoring(settings: dict[str, Any], onnx: Signature | str) -> list[str]:
    return [
        "## Scoring with dptrain",
        _with_dptrain(settings),
        "## Scoring without dptrain",
        *([f"There is no model.onnx: {onnx}."] if isinstance(onnx, str) else _with_onnx(onnx)),
    ]


def _with_dptrain(settings: dict[str, Any]) -> str:
    own_code = "model.target" in settings
    command = f"    dptrain predict THIS_FOLDER ROWS -o scores.csv{' model.target=FILE.py:NAME' * own_code}"
    code = " The model's code is not in this folder: its owner has it." * own_code
    return f"{command}\n\nFrom Python, `dptrain.load` opens the folder.{code}"


def _with_onnx(onnx: Signature) -> list[str]:
    output, first = onnx.output, onnx.inputs[0]
    rows = [
        [
            port.name,
            port.dtype,
            port.full_shape,
            _MEANINGS[port.kind] + f" ({port.unit})" * bool(port.unit),
        ]
        for port in onnx.inputs
    ]
    table = [
        f"| {' | '.join(map(as_text, row))} |"
        for row in (["Input", "Type", "Shape", "Holds"], ["---"] * 4, *rows)
    ]
    if first.shape:
        example = _ARRAY_EXAMPLE.format(dtype=first.dtype, shape=first.full_shape, name=first.name)
        rules = [_IMAGE_RULES] * (first.kind == PIXELS)
    else:
        dates = [port.name for port in onnx.inputs if port.kind == DATE]
        digests = any(port.kind == DIGEST for port in onnx.inputs)
        example = _TABLE_EXAMPLE.format(
            definitions=_DIGEST_DEFINITION.format(missing=ascii(onnx.missing_words)) * digests,
            branches=_DATE_BRANCH.format(names=ascii(dates)) * bool(dates) + _DIGEST_BRANCH * digests,
        )
        rules = [_TABLE_RULES]
    holds = (
        "Its columns are those of `dptrain predict`:"
        if onnx.scores
        else "It holds the model's plain outputs."
    )
    return [
        "model.onnx holds the preprocessing, the model and any calibration. It runs in onnxruntime, with "
        "which it gave the model's own scores for made-up rows.",
        "\n".join(table),
        *rules,
        f"{as_text(f'The one output is {output.name}, {output.dtype} {output.full_shape}.')} {holds}",
        *([_listed([f"column {at}: {name}" for at, name in enumerate(onnx.scores)])] if onnx.scores else []),
        f"```python\n{example}\n```",
    ]


def _listed(lines: list[str]) -> str:
    return "\n".join(f"- {as_text(line)}" for line in lines)
