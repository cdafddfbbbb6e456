"""The two functions that reports/wording/ registers each finding's words with. No words are here."""

from functools import singledispatch


@singledispatch
def words(finding: object) -> str:
    """What the user is told of a finding, on the console or in a Python warning. It has one or two lines."""
    raise NotImplementedError(f"reports/wording/ has no words for {type(finding).__name__}")


@singledispatch
def saved_words(caveat: object) -> str:
    """What a run saves of a caveat, without a last full stop. It must quote no cell and count no rows."""
    raise NotImplementedError(f"reports/wording/ has no saved words for {type(caveat).__name__}")
