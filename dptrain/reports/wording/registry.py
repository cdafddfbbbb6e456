"""The functions that each finding registers its words with."""

from functools import singledispatch

from dptrain.findings import Caveat, Finding


@singledispatch
def words(finding: Finding) -> str:
    """What the user is told of a finding, on the console or in a Python warning. It has one or two lines."""
    raise NotImplementedError(f"reports/wording/ has no words for {type(finding).__name__}")


@singledispatch
def saved_words(caveat: Caveat) -> str:
    """What a run saves of a caveat, without a last full stop. It must quote no cell and count no rows."""
    raise NotImplementedError(f"reports/wording/ has no saved words for {type(caveat).__name__}")


words.register(str, str.__str__)  # TRANSITION
saved_words.register(str, lambda caveat: caveat.saved)  # TRANSITION
