"""A step has no TF32, whichever of torch's settings the caller has used, and leaves them as they were."""

from contextlib import suppress
from itertools import combinations_with_replacement

import pytest
import torch
from torch import backends

from dptrain.gradients.precision import exact_gradients

cudnn, mkldnn = backends.cudnn, backends.mkldnn
OPERATIONS = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
OLDER = [
    lambda: cudnn.allow_tf32,
    lambda: backends.cuda.matmul.allow_tf32,
    torch.get_float32_matmul_precision,
]
CHOICES = [
    (cudnn, "allow_tf32", True),
    (cudnn, "allow_tf32", False),
    (backends.cuda.matmul, "allow_tf32", True),
    *((owner, "fp32_precision", "ieee") for owner in (backends, cudnn, cudnn.conv, cudnn.rnn)),
    *((owner, "fp32_precision", "tf32") for owner in (backends, cudnn, cudnn.conv, backends.cuda.matmul)),
    *((owner, "fp32_precision", "bf16") for owner in (backends, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)),
]


def answer(read):
    try:
        return read()
    except RuntimeError:
        return "raises"


def shown():
    return [owner.fp32_precision for owner in (backends, cudnn, *OPERATIONS)], list(map(answer, OLDER))


def choose(*choices):
    torch.set_float32_matmul_precision("highest")
    for owner in (backends, cudnn, *OPERATIONS):
        owner.fp32_precision = "none"
    cudnn.allow_tf32 = True
    for choice in choices:
        setattr(*choice)


@pytest.fixture(params=[False, True], ids=["ends", "fails"])
def step(request):
    def take():
        with suppress(KeyError), exact_gradients():
            inside = shown()
            if request.param:
                raise KeyError
        return inside

    yield take
    choose()


def test_no_operation_rounds_and_no_older_flag_starts_to_raise(step):
    for choices in combinations_with_replacement(CHOICES, 2):
        choose(*choices)
        before, (newer, older) = shown(), step()
        assert set(newer) <= {"ieee", "none"}, choices
        for was, now, off in zip(before[1], older, (False, False, "highest"), strict=True):
            assert now == off or now == was == "raises", choices
        assert shown() == before, choices


@pytest.mark.parametrize("later", ["none", "ieee", "tf32"])
def test_a_setting_still_follows_the_one_above_it_only_if_it_did(step, later):
    for choices in combinations_with_replacement(CHOICES, 2):
        found = []
        for between in (lambda: None, step):
            choose(*choices)
            between()
            backends.fp32_precision = later
            found.append(shown())
        assert found[0] == found[1], choices


def test_a_model_may_use_cudnns_flags():
    try:
        for choice in CHOICES:
            choose(choice)
            before = shown()
            with exact_gradients():
                for _ in range(2):
                    with cudnn.flags(enabled=False):
                        assert not cudnn.enabled
                assert set(shown()[0]) <= {"ieee", "none"}, choice
            assert shown() == before, choice
    finally:
        choose()


def test_no_operation_of_the_cpu_rounds_in_work_that_uses_no_gpu():
    try:
        for choices in combinations_with_replacement(CHOICES, 2):
            choose(*choices)
            before = shown()
            with exact_gradients(cpu_only=True):
                inside = {owner.fp32_precision for owner in (mkldnn.matmul, mkldnn.conv, mkldnn.rnn)}
            assert inside <= {"ieee", "none"}, choices
            assert shown() == before, choices
    finally:
        choose()
