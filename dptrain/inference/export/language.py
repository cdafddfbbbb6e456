"""The export of a language model: the files that transformers' `from_pretrained` opens."""

import tempfile
from pathlib import Path
from typing import Any

from torch import Tensor

from dptrain.data.texts.tokenizing import quiet_transformers
from dptrain.extras import require
from dptrain.inference.export.allowed import without_places
from dptrain.inference.trained import Trained
from dptrain.models.changes import Changes, adapted_layers, adapter_alone, is_transposed
from dptrain.runs.tensor_files import tensor_bytes


def merged_files(trained: Trained) -> dict[str, bytes]:
    """The whole model with any adapters merged, and its tokenizer, by file name."""
    module: Any = trained.model
    module.generation_config.eos_token_id = trained.text_format.ends
    return _saved(trained.text_format.tokenizer) | _saved(module, max_shard_size="10000GB")


def adapter_files(trained: Trained, weights: dict[str, Tensor]) -> dict[str, bytes]:
    """The adapters alone in peft's format, and the tokenizer, by file name."""
    factors = adapter_alone(weights)
    layers = adapted_layers(weights)
    rank = len(weights[f"{layers[0]}.lora_A.weight"])
    settings = require("peft", "text", "dptrain export --adapter").LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=trained.config.model.name,
        r=rank,
        lora_alpha=Changes.ADAPTER_SCALE * rank,
        target_modules=layers,
        fan_in_fan_out=any(map(is_transposed, trained.model.modules())),
        inference_mode=True,
    )
    files = _saved(trained.text_format.tokenizer) | _saved(settings)
    return files | {"adapter_model.safetensors": tensor_bytes(factors)}


def _saved(part: Any, **options: Any) -> dict[str, bytes]:
    """What the part's `save_pretrained` writes. Only an adapter's configuration may name a folder."""
    with tempfile.TemporaryDirectory() as folder, quiet_transformers():
        part.save_pretrained(folder, **options)
        files = {}
        for file in Path(folder).rglob("*"):
            if file.is_file():
                may_name_folders = file.name in ("config.json", "tokenizer_config.json")
                contents = without_places(file) if may_name_folders else file.read_bytes()
                files[file.relative_to(folder).as_posix()] = contents
        return files
