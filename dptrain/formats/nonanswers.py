"""What people and survey programs write where there is no value.

These words only raise a doubt about a header, or explain a value label. tables/values.py has the shorter list
of those that make a cell missing.
"""

import re

_NONANSWER = re.compile(
    r"\W*|#.*[!?]|\.[a-z]|\\n|\W*("
    r"n\W?[adkr]|nan|nat|null|nil|none|-?inf(inity)?|dk|unk|tb[acd]|blank|empty|pending|error|invalid|skipped"
    r"|(unknown|missing|refused|refusal|declined|withheld|redacted|suppressed|inapplicable|undisclosed)\b.*"
    r"|un(available|specified|recorded|sure|defined|answered)|iap|niu"
    r"|(not|don\W?t|do not|does not|did not|prefer not|prefers not) .*"
    r"|no (answer|response|data|value|record|opinion|information)"
    r"|unbekannt|k\W* ?a|keine angabe|inconnue?|desconocid[oa]|onbekend"
    r")\W*"
)


def is_nonanswer(text: str) -> bool:
    """Whether the lower-case text says that a value is absent, as "n/a", "refused" or "not asked" do."""
    return _NONANSWER.fullmatch(text) is not None
