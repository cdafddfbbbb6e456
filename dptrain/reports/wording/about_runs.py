"""The words for findings about a run: its size, its start, its resuming and its end."""

from dptrain.findings.about_runs import SavedCaveat
from dptrain.reports.wording.registry import saved_words, words


@words.register
@saved_words.register
def _saved_caveat(found: SavedCaveat) -> str:
    return found.text
