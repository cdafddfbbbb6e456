"""Finding what in a model's code made torch.vmap fail, so that its author can be told what to change."""

import re
import traceback
from pathlib import Path

import torch

from dptrain.errors import brief
from dptrain.findings.about_gradients import CodeLine, Obstacle, Obstructed, Raises
from dptrain.gradients.batchable import WRITE_TO_SHARED

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[2])  # torch and dptrain
# The first pattern that matches decides. These are looked for first, in the code that led to the error.
_IN_CODE = {
    Obstacle.PACKED_SEQUENCES: r"pack_padded_sequence|pack_sequence|batch_sizes",
    Obstacle.OWN_ROUTING: r"expert.*(nonzero|torch\.where)",
    Obstacle.CHECKPOINTING: r"\bcheckpoint\(|recompute_fn",
}
# These are looked for next, in the error's message.
_IN_MESSAGE = {
    Obstacle.BRANCH_ON_VALUES: r"data-dependent control flow|is_nonzero|aten::equal|aten::allclose",
    Obstacle.VALUES_READ: r"\.item\(\)|doesn't have storage",
    Obstacle.SHAPE_FROM_VALUES: r"dynamic shape|data-dependent|explicit positive num_classes",
    Obstacle.AUTOGRAD_FUNCTION: r"setup_context|generate_vmap_rule",
    Obstacle.WRITE_IN_PLACE: WRITE_TO_SHARED + "|out=|in.?place",
    Obstacle.MISSING_OPERATION: r"vmap|[Bb]atching rule",
}


def diagnose(error: Exception, place: str) -> Obstructed | Raises:
    """The obstacle behind an error that arose under vmap in `place`, or else the error as it is."""
    frames = traceback.extract_tb(error.__traceback__)
    models_frames = [frame for frame in frames if not _is_in_library(frame.filename)]
    line = None
    if models_frames:
        innermost = models_frames[-1]
        line = CodeLine(Path(innermost.filename).name, innermost.lineno)
        del frames[: frames.index(innermost)]
    code = "\n".join(frame.line or "" for frame in frames)
    for patterns, text in ((_IN_CODE, code), (_IN_MESSAGE, str(error))):
        for obstacle, pattern in patterns.items():
            if re.search(pattern, text):
                return Obstructed(place, obstacle, line)
    return Raises(place, brief(error))


def _is_in_library(filename: str) -> bool:
    return any(Path(filename).is_relative_to(library) for library in _LIBRARIES)
