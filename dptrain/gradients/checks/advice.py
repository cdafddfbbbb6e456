"""torch.vmap's errors, said in terms of the model's code and of what its author can change."""

import re
import traceback
from pathlib import Path

import torch

from dptrain.errors import brief
from dptrain.gradients.batchable import WRITE_TO_SHARED

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[2])
# The first pattern that matches gives the advice: of these, in the lines of code that led to the error,
_BY_CODE = {
    r"pack_padded_sequence|pack_sequence|batch_sizes": (
        "it packs sequences by their lengths{at}. Run the layer on the padded sequence and mask its outputs, "
        "or give items of different lengths, which need no padding"
    ),
    r"expert.*(nonzero|torch\.where)": (
        "it picks each expert's tokens itself{at}. In transformers, set experts_implementation='grouped_mm'"
    ),
    r"\bcheckpoint\(|recompute_fn": (
        "it uses activation checkpointing{at}. Turn that off, since train.chunk_size bounds the memory"
    ),
}
# and then of these, in its message.
_BY_MESSAGE = {
    r"data-dependent control flow|is_nonzero|aten::equal|aten::allclose": (
        "it branches on a tensor's values{at}. Compute both sides and choose with torch.where, or skip a "
        "mere check while torch.compiler.is_compiling()"
    ),
    r"\.item\(\)|doesn't have storage": (
        "it reads a tensor's values into Python or NumPy{at}. Keep them as tensors"
    ),
    r"dynamic shape|data-dependent|explicit positive num_classes": (
        "it makes a tensor whose shape depends on the values{at}. Keep the shape fixed: multiply by a mask "
        "in place of indexing with it, and give one_hot its num_classes"
    ),
    r"setup_context|generate_vmap_rule": (
        "it calls an autograd.Function that torch.vmap cannot follow{at}. Give that a setup_context method "
        "and generate_vmap_rule = True, or write it with torch's operations"
    ),
    WRITE_TO_SHARED + "|out=|in.?place": (
        "it changes a tensor in place{at}. Make a new one, as `x = x + y` does and `x += y` does not"
    ),
    r"vmap|[Bb]atching rule": "torch.vmap lacks an operation that it uses{at}. Write that step another way",
}


def explained(error: Exception) -> str:
    """Why a model fails under vmap, where, and what to change; for any other error, its own message."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))]
    code = "\n".join(frame.line or "" for frame in frames[frames.index(own[-1]) if own else 0 :])
    at = f", in line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
    for table, text in ((_BY_CODE, code), (_BY_MESSAGE, str(error))):
        for pattern, advice in table.items():
            if re.search(pattern, text):
                return advice.format(at=at)
    return brief(error)
