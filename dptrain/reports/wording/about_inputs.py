"""The words for findings about how a table's columns enter the model."""

from dptrain.config.typed_settings import as_typed
from dptrain.findings.about_inputs import MissedCodes, ReadAsCodesToo, ReadAsText, UnknownTextEffects
from dptrain.findings.registry import words
from dptrain.user_text import quoted_list


@words.register
def _read_as_text(found: ReadAsText) -> str:
    return (
        f"free text enters as its hashed words: {quoted_list(found.names)}; dataset.text chooses such columns"
    )


@words.register
def _read_as_codes_too(found: ReadAsCodesToo) -> str:
    return f"these numbers seem to be codes, so they also enter as categories: {quoted_list(found.names)}"


@words.register
def _missed_codes(found: MissedCodes) -> str:
    return (
        f"the numbers in {quoted_list(found.names)} act as categories, which too few units may show "
        f"privately; if they are codes, add {as_typed(found.remedy())}"
    )


@words.register
def _unknown_text_effects(found: UnknownTextEffects) -> str:
    return (
        f"The run saved no word of the free text in {quoted_list(found.names)}, so its effect is unknown. "
        "`dptrain explain RUN INPUT` measures it on the texts of INPUT, and quotes none."
    )
