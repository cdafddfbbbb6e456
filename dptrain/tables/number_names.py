"""What a column's name suggests about its whole numbers. Names are public, so this costs no budget."""

from dptrain.tables.id_names import words

_CODE = "code codigo cod cd id"  # at the end of a name, these outweigh any other word, as in `cost_code`
_ALWAYS_CODES = "code codigo icd dx diagnosis drg cpt zip zipcode postcode plz fips"
_KINDS_OF_CODES = """
    diag diagnose procedure proc atc postal
    ward unit site centre center clinic hospital hosp facility provider department dept specialty
    region district county state country area zone branch store type category group occupation industry
"""
_QUANTITIES = """
    age count total n num number years months weeks days hours minutes duration length weight height bmi pulse
    temperature pressure amount price cost income salary wage distance percent pct rate
"""


def suggests_quantity(name: str) -> bool:
    """Whether the name is that of a count or a measurement, such as `age_at_diagnosis`."""
    parts = words(name)
    return _has_any(parts, _QUANTITIES) and not _has_any(parts[-1:], _CODE)


def states_codes(name: str) -> bool:
    """Whether the name ends in a word that only codes have, as `icd9` and `main_diagnosis` do."""
    return _has_any(words(name)[-1:], _ALWAYS_CODES) and not suggests_quantity(name)


def suggests_codes(name: str) -> bool:
    """Whether the name is often that of a code, such as `ward`."""
    return _has_any(words(name), f"{_CODE} {_ALWAYS_CODES} {_KINDS_OF_CODES}") and not suggests_quantity(name)


def _has_any(parts: list[str], listed: str) -> bool:
    return not set(parts).isdisjoint(listed.split())
