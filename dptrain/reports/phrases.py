"""What the plan, the statement and the page all say of a guarantee, so that they say it in the same words."""

import math

from dptrain.reports.guarantee_record import PERSON, AttackBounds


def plural(unit: str) -> str:
    """Several of a unit of protection."""
    return "people" if unit == PERSON else f"{unit}s"


def delta_warnings(delta: float, size: int) -> list[str]:
    """A warning if delta is so large that it promises little."""
    if delta * size < 1:
        return []
    return ["privacy.delta is not below 1 / size, which would allow whole records to be published"]


def benchmark_line(dataset: str) -> str:
    """What is said of a built-in dataset's scope."""
    return (
        f"{dataset} is a public benchmark, so its size, classes and test rows are public and its test "
        "metrics are exact (privacy.scope=training)"
    )


def public_test_rows(held_out_share: float | None, unit: str) -> str:
    """Who is in the test rows of a run that declares them public."""
    if held_out_share is None:
        return "there are no test rows, so nobody is left unprotected as one"
    if held_out_share == 0:
        return "the test rows are NOT protected, even if trained on too, since their metrics have no noise"
    return (
        f"about {_share_of(held_out_share, unit)} are held out as test rows and are NOT protected, since "
        "test metrics have no noise; dataset.test_share=0 holds out none"
    )


def left_unprotected(held_out_share: float | None, unit: str) -> str:
    """Whom a private run under privacy.scope=training leaves out, and the setting that covers them."""
    given_away = "anyone whom a count, a class list or a column type without noise gives away"
    if held_out_share is None:
        who = given_away
    elif held_out_share == 0:
        who = f"any test rows, and {given_away}"
    else:
        who = f"the {_share_of(held_out_share, unit)} that were held out for testing, and {given_away}"
    return f"{who}. privacy.scope=folder covers these too"


def attack_sentence(attack: AttackBounds) -> str:
    """What the guarantee means for a membership attack."""
    return (
        f"no membership test finds more than {_percent_rounded_up(attack.at_1_percent)} of members at 1% "
        f"false positives, or {_percent_rounded_up(attack.at_0_1_percent)} at 0.1%"
    )


def _share_of(share: float, unit: str) -> str:
    whole = "people" if unit == PERSON else "rows"
    return f"{100 * share:g}% of the {whole}"


def _percent_rounded_up(share: float) -> str:
    return f"{math.ceil(1000 * share) / 10:g}%"
