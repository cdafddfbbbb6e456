"""Every finding has words, whichever way it reaches the user."""

import pickle
from dataclasses import is_dataclass

import pytest

from dptrain.findings import Caveat, Finding, Objected
from dptrain.findings.about_gradients import UnitsFailed
from dptrain.findings.about_objectives import UnitsFail
from dptrain.reports.wording import saved_words, words

pytestmark = pytest.mark.quick


def kinds_of(base):
    for kind in base.__subclasses__():
        if is_dataclass(kind) and kind.__module__.startswith("dptrain.") and not kind.__subclasses__():
            yield kind
        yield from kinds_of(kind)


@pytest.mark.parametrize(("base", "wording"), [(Finding, words), (Caveat, saved_words)])
def test_every_finding_has_words(base, wording):
    kinds = list(kinds_of(base))
    assert kinds
    assert [kind for kind in kinds if wording.dispatch(kind) is wording.dispatch(object)] == []


def test_an_objection_is_in_words_wherever_it_is_raised_and_in_another_process_too():
    objection = UnitsFail(UnitsFailed(2, "ValueError: no such row"))
    error = pickle.loads(pickle.dumps(Objected(objection)))
    assert str(error) == words(objection)
    assert "no such row" in str(error) and "UnitsFail" not in str(error)
