"""torch.vmap's errors, said in terms of the model's code and of what its author can change."""

import re
import traceback
from pathlib import Path

import torch

from dptrain.errors import brief

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])
# The first pattern that the error's message or its functions' names match gives the advice.
_ADVICE = {
    r"pack_padded_sequence|pack_sequence": (
        "it packs sequences by their lengths{at}. Run the layer on the padded sequence and mask its outputs, "
        "or give items of different lengths, which need no padding"
    ),
    r"data-dependent control flow|is_nonzero|aten::equal|aten::allclose": (
        "it branches on a tensor's values{at}. Compute both sides and choose with torch.where, or skip a mere "
        "check while torch.compiler.is_compiling()"
    ),
    r"\.item\(\)|doesn't have storage": (
        "it reads a tensor's values into Python or NumPy{at}. Keep them as tensors"
    ),
    r"dynamic shape|data-dependent|explicit positive num_classes": (
        "it makes a tensor whose shape depends on the values{at}. Keep the shape fixed: multiply by a mask in "
        "place of indexing with it, and give one_hot its num_classes"
    ),
    r"setup_context|generate_vmap_rule": (
        "it calls an autograd.Function that torch.vmap cannot follow{at}. Give that a setup_context method and "
        "generate_vmap_rule = True, or write it with torch's operations"
    ),
    r"saved tensor hooks|torch/utils/checkpoint": (
        "it uses activation checkpointing{at}. Turn that off, since train.chunk_size bounds the memory"
    ),
    r"vmap: .*in-?place|out=|in-place|in place": (
        "it changes a tensor in place{at}. Make a new one, as `x = x + y` does and `x += y` does not"
    ),
    r"vmap|[Bb]atching rule": "torch.vmap lacks an operation that it uses{at}. Write that step in another way",
}


def explained(error: Exception) -> str:
    """Why a model fails under vmap, where, and what to change; for any other error, its own message."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))]
    if not own or not any("vmap" in frame.name for frame in frames):
        return brief(error)
    inner = frames[frames.index(own[-1]) :]
    text = " ".join([str(error), *(f"{frame.name} {Path(frame.filename).as_posix()}" for frame in inner[1:])])
    at = f", in line {own[-1].lineno} of {Path(own[-1].filename).name}"
    advice = (said for pattern, said in _ADVICE.items() if re.search(pattern, text))
    return next(advice, "").format(at=at) or brief(error)
