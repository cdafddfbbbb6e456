"""model_card.md: what an exported model is, and how to score with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dptrain.data.texts.sequences import CHAT, PLAIN, PROMPTED
from dptrain.formats.column_settings import as_list
from dptrain.formats.grid import CATEGORY, DATE, NUMBER
from dptrain.reports.formatting import results
from dptrain.reports.hand_over import limits, verdict
from dptrain.reports.markdown import as_text, bullets, document
from dptrain.reports.run_facts import RunFacts

# The kinds of input beside those of a table's columns.
DIGEST = "digest"
PIXELS = "pixels"
ARRAY = "array"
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
    """The card as Markdown.

    `facts` and `settings`, which are by dotted key, are the export's own. `usage` says how the model is
    called without dptrain. For a model that has no ONNX file, it is the reason.
    """
    blocks = [
        "# Model card",
        f"**{as_text(verdict(facts))}**",
        *map(as_text, limits(facts)),
        *(as_text(f"Warning: {warning}.") for warning in facts.saved_warnings),
        "[privacy.md](privacy.md) says what is protected, what is public and what is not covered.",
        "## The model",
        bullets(_description(facts, settings)),
        "## Test results",
        _test_results(facts),
    ]
    if isinstance(usage, TextUsage):
        blocks += _generating(usage)
    else:
        blocks += ["## Scoring with dptrain", _with_dptrain(settings), "## Scoring without dptrain"]
        if isinstance(usage, Signature):
            blocks += _with_onnx(usage)
        else:
            blocks.append(f"There is no model.onnx: {usage}.")
    return document(blocks)


def _description(facts: RunFacts, settings: dict[str, Any]) -> list[str]:
    lines = [f"{group}: {settings[f'{group}.kind']}" for group in ("model", "objective", "dataset")]
    published = [name for name in as_list(settings.get("model.name")) if not _is_folder(name)]
    objective_settings = [
        f"{key.removeprefix('objective.')}={value}"
        for key, value in settings.items()
        if key.startswith("objective.") and key != "objective.kind" and value is not None
    ]
    for title, names in (
        ("settings of the objective", objective_settings),
        ("starts from", published),
        ("predicts", as_list(settings.get("dataset.label"))),
        ("outputs", facts.preprocessing.outputs),
    ):
        if names:
            lines.append(f"{title}: {', '.join(map(str, names))}")
    return lines


def _is_folder(name: str) -> bool:
    return name == "." or Path(name).is_absolute()


def _test_results(facts: RunFacts) -> str:
    lines = [f"{title}: {value}" for title, value in results(facts.summary).items()]
    if lines:
        return f"These are within epsilon. Each interval allows for their noise.\n\n{bullets(lines)}"
    return (
        "None are given, since the run has none that epsilon covers. `dptrain evaluate THIS_FOLDER "
        "LABELLED_ROWS` measures the model on rows of your own."
    )


def _generating(usage: TextUsage) -> list[str]:
    if usage.adapter:
        # transformers opens an adapter too, but its version 5.0 then leaves the weights as they were.
        package = "peft"
        loader = "AutoPeftModelForCausalLM"
        contents = "a LoRA adapter. peft opens it, with the base model that adapter_config.json names"
    else:
        package = "transformers"
        loader = "AutoModelForCausalLM"
        contents = "the whole model and its tokenizer"
    example = _TEXT_EXAMPLE.format(package=package, loader=loader, inputs=_TEXT_INPUTS[usage.form])
    return [
        "## Generating with dptrain",
        "    dptrain generate THIS_FOLDER PROMPTS -o texts.csv",
        "## Generating without dptrain",
        f"This folder holds {contents}.",
        _code_block(example),
    ]


def _with_dptrain(settings: dict[str, Any]) -> str:
    command = "    dptrain predict THIS_FOLDER ROWS -o scores.csv"
    from_python = "From Python, `dptrain.load` opens the folder."
    if "model.target" in settings:
        command += " model.target=FILE.py:NAME"
        from_python += " The model's code is not in this folder: its owner has it."
    return f"{command}\n\n{from_python}"


def _with_onnx(onnx: Signature) -> list[str]:
    blocks = [
        "model.onnx holds the preprocessing, the model and any calibration. It runs in onnxruntime, with "
        "which it gave the model's own scores for made-up rows.",
        _table_of_inputs(onnx.inputs),
    ]
    first = onnx.inputs[0]
    if first.shape:
        example = _ARRAY_EXAMPLE.format(dtype=first.dtype, shape=first.full_shape, name=first.name)
        if first.kind == PIXELS:
            blocks.append(_IMAGE_RULES)
    else:  # each input is one column of a table
        example = _table_example(onnx)
        blocks.append(_TABLE_RULES)

    output = as_text(f"The one output is {onnx.output.name}, {onnx.output.dtype} {onnx.output.full_shape}.")
    if onnx.scores:
        blocks.append(f"{output} Its columns are those of `dptrain predict`:")
        blocks.append(bullets(f"column {number}: {name}" for number, name in enumerate(onnx.scores)))
    else:
        blocks.append(f"{output} It holds the model's plain outputs.")
    return [*blocks, _code_block(example)]


def _table_of_inputs(inputs: list[Port]) -> str:
    rows = [["Input", "Type", "Shape", "Holds"], ["---", "---", "---", "---"]]
    for port in inputs:
        meaning = _MEANINGS[port.kind]
        if port.unit:
            meaning += f" ({port.unit})"
        rows.append([port.name, port.dtype, port.full_shape, meaning])
    return "\n".join(f"| {' | '.join(map(as_text, row))} |" for row in rows)


def _table_example(onnx: Signature) -> str:
    definitions = ""
    branches = ""
    if dates := [port.name for port in onnx.inputs if port.kind == DATE]:
        branches += _DATE_BRANCH.format(names=ascii(dates))
    if any(port.kind == DIGEST for port in onnx.inputs):
        definitions = _DIGEST_DEFINITION.format(missing=ascii(onnx.missing_words))
        branches += _DIGEST_BRANCH
    return _TABLE_EXAMPLE.format(definitions=definitions, branches=branches)


def _code_block(code: str) -> str:
    return f"```python\n{code}\n```"
