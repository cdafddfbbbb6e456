"""The words for findings. Each module here words the findings of the module of its name in `findings/`.

A finding gets its words from one function, and a caveat from a second one too, for `saved_words`:

    @words.register
    def _empty_column(found: EmptyColumn) -> str:
        return f"{found.title} is empty"
"""

from collections.abc import Iterator
from contextlib import contextmanager

from dptrain.errors import DptrainError
from dptrain.findings import Objected
from dptrain.reports.wording import (  # noqa: F401 (importing them registers their words)
    about_cells,
    about_files,
    about_gradients,
    about_models,
    about_objectives,
    about_rows,
    about_runs,
    about_scoring,
    about_settings,
)
from dptrain.reports.wording.registry import saved_words, words

__all__ = ["objections_worded", "saved_words", "words"]


@contextmanager
def objections_worded() -> Iterator[None]:
    """Within this, an objection that stops the work becomes a DptrainError that has its words."""
    try:
        yield
    except Objected as stop:
        raise DptrainError(words(stop.objection)) from None
