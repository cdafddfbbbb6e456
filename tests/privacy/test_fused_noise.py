"""The C extension makes the noise of the reference path, and gives way to that path where it must."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
import torch
from compiler import CAN_BUILD_EXTENSIONS
from scipy import stats

from dptrain.privacy import fused, noise
from dptrain.privacy.randomness import Keystream, gaussian, laplace, new_key, signed_uniform

ROOT = Path(__file__).parents[2]
SCALE = torch.tensor(1.37)
# The masks of _fused.c. Each chooses a cipher and a width of vector.
INSTRUCTIONS = {"aesni-avx2": 1, "vaes-avx2": 3, "aesni-avx512": 5, "vaes-avx512": 7}
shapes = pytest.mark.parametrize("shape", [gaussian, laplace])


@pytest.fixture
def extension():
    """The extension. Where it could have been built, its absence is a failure."""
    reason = fused.why_unavailable()
    if reason and (not CAN_BUILD_EXTENSIONS or "processor lacks" in reason):
        pytest.skip(reason)
    assert reason is None, "install again with `pip install --verbose --editable .` to see the compiler"
    return fused._extension()


@pytest.fixture(params=INSTRUCTIONS)
def features(request, extension, monkeypatch):
    """Each set of instructions that this processor has, in turn."""
    mask = INSTRUCTIONS[request.param]
    if mask & ~extension.FEATURES:
        pytest.skip(f"this processor cannot run {request.param}")
    monkeypatch.setattr(extension, "FEATURES", mask)
    return mask


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def checked_again():
    """The check of the extension is repeated in this test, and after it."""
    fused.why_unavailable.cache_clear()
    yield
    fused.why_unavailable.cache_clear()


def stream():
    return Keystream(new_key(0), "test")


def added(source, count, shape=gaussian):
    total = torch.zeros(count)
    noise.Independent(source, shape).add_to(total, torch.tensor(1.0))
    return total


def assert_same_noise(ours, reference):
    """About three values in a million lie so near a tie that they round to the next float32."""
    assert ((ours.view(torch.int32) - reference.view(torch.int32)).abs() <= 1).all()
    assert (ours != reference).sum() <= len(ours) // 50_000


def transformed(extension, words, shape, features):
    made = (extension.transform(w.numpy().tobytes(), shape is laplace, features) for w in words.split(512))
    return torch.frombuffer(bytearray().join(made), dtype=torch.float64)


def hard_words(each):
    """Both ends, both sides of 0 and of the tails' edges, and `each` words at every distance from those."""
    offsets = torch.cat([stream().integers(each, 2**62) >> shift for shift in range(54)])
    edges = [int((1 - 2**-8) ** power * 2**63) for power in (0.5, 1)]
    positive = torch.cat(
        [torch.tensor([2**63 - 1, 0]), 2**63 - 1 - offsets, offsets]
        + [edge + sign * (offsets >> 9) for edge in edges for sign in (1, -1)]
    )
    return torch.cat([positive, ~positive])


def test_the_fused_noise_is_in_use_where_it_can_be_built(extension, monkeypatch):
    monkeypatch.setattr(Keystream, "words", lambda *_: pytest.fail("the reference path was taken"))
    for kind in (noise.Gaussian(), noise.Laplace(), noise.Correlated(bands=2)):
        total = torch.zeros(101)
        kind.source(stream(), total.device).add_to(total[:-1], SCALE)
        assert total[:-1].all()


@shapes
def test_successive_calls_add_the_reference_noise_and_write_nowhere_else(features, shape):
    ours, reference = stream(), stream()
    for count in (0, 1, 1, 2, 3, 505, 512, 513, 1, 8193, 100_003):
        padded = torch.zeros(count + 2)
        fused.add(padded[1:-1], torch.tensor(1.0), shape, ours)
        assert_same_noise(padded[1:-1], reference.noise(count, shape).float())
        assert padded[0] == padded[-1] == 0


def test_the_noise_is_rounded_to_float32_and_then_scaled_and_added_with_one_rounding(extension):
    total = torch.randn(5000)
    wanted = (total.double() + added(stream(), 5000).double() * SCALE.double()).float()
    version = total._version
    fused.add(total, SCALE, gaussian, stream())
    assert torch.equal(total, wanted)
    assert total._version > version


def test_the_noise_does_not_depend_on_the_threads(extension, threads):
    totals = []
    for count in (1, 2, 3, 8):
        threads(count)
        totals.append(added(stream(), 200_001))
    assert all(torch.equal(total, totals[0]) for total in totals)


@pytest.mark.parametrize("start", [2**9 - 301, 2**17 - 301, 2**33 - 301, 2**49 - 301, 2**62])
def test_the_counter_carries(features, start):
    ours, reference = stream(), stream()
    for source in (ours, reference):
        source.claim(start)
    assert_same_noise(added(ours, 1500), reference.noise(1500, gaussian).float())


@shapes
def test_the_error_is_far_below_that_of_float32_everywhere(extension, features, shape):
    words = torch.cat([hard_words(200), stream().words(100_000)])
    ours = transformed(extension, words, shape, features)
    assert (ours / shape(signed_uniform(words)) - 1).abs().max() < 1e-12


def test_the_error_is_as_small_against_exact_arithmetic(extension):
    words = hard_words(1)[::5]
    ours = transformed(extension, words, gaussian, extension.FEATURES)
    with mpmath.workdps(40):
        for word, value in zip(words.tolist(), ours.tolist(), strict=True):
            exact = mpmath.sqrt(2) * mpmath.erfinv(mpmath.ldexp(word >> 10 | 1, -53))
            assert abs(value / exact - 1) < 1e-12


@pytest.mark.parametrize(("shape", "end"), [(gaussian, 8.2923611), (laplace, 36.7368006)])
def test_the_tails_are_symmetric_and_reach_as_far_as_the_reference(extension, features, shape, end):
    positive, negative = transformed(extension, hard_words(20), shape, features).chunk(2)
    assert torch.equal(positive, -negative)
    assert positive.max() == positive[0] == pytest.approx(end)
    assert positive.min() == positive[1] > 0


@pytest.mark.parametrize(("shape", "distribution"), [(gaussian, stats.norm), (laplace, stats.laplace)])
def test_the_noise_and_its_tails_have_their_distribution(extension, shape, distribution):
    values = added(stream(), 2_000_000, shape).double().numpy()
    assert stats.kstest(values[:200_000], distribution.cdf).pvalue > 0.01
    tail = np.abs(values[np.abs(values) > distribution.isf(0.001)])
    assert stats.binomtest(len(tail), len(values), 0.002).pvalue > 0.01
    assert stats.kstest(distribution.sf(tail) / 0.001, "uniform").pvalue > 0.01


def test_words_and_noise_take_turns_along_one_stream():
    mixed, parts = stream(), []
    for count in (1, 2, 3, 511, 7):
        parts += [added(mixed, count), mixed.noise(count + 1, gaussian).float(), added(mixed, 1)]
    assert_same_noise(torch.cat(parts), stream().noise(sum(map(len, parts)), gaussian).float())


def test_an_interrupted_draw_is_never_repeated(extension, monkeypatch):
    def interrupted(*arguments):
        extension.add(*arguments)
        raise KeyboardInterrupt

    source = stream()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fused, "_extension", lambda: SimpleNamespace(add=interrupted, FEATURES=1))
        added(source, 101)
    assert torch.equal(source.words(9), stream().words(110)[101:])


def test_a_stream_cannot_be_wound_back_copied_or_saved():
    with pytest.raises(ValueError, match="cannot draw"):
        stream().claim(-1)
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError, match="repeat"):
            duplicate(stream())


@pytest.mark.parametrize(
    ("total", "scale", "shape"),
    [
        (torch.zeros(200)[::2], SCALE, gaussian),
        (torch.zeros(100, dtype=torch.float64), SCALE, gaussian),
        (torch.zeros(100, dtype=torch.bfloat16), SCALE, gaussian),
        (torch.zeros(100), torch.linspace(1, 2, 100), gaussian),
        (torch.zeros(100), SCALE, lambda uniform: 2 * uniform),
    ],
    ids=["strided", "float64", "bfloat16", "many scales", "another distribution"],
)
def test_other_arguments_take_the_reference_path(total, scale, shape):
    wanted = total.clone().addcmul_(stream().noise(100, shape).float(), scale)
    noise.Independent(stream(), shape).add_to(total, scale)
    assert torch.equal(total, wanted)


def test_other_devices_subclasses_and_tensors_with_gradients_do_not_suit():
    subclass = torch.zeros(4).as_subclass(type("Wrapper", (torch.Tensor,), {}))
    for total in (torch.zeros(4, device="meta"), subclass, torch.zeros(4, requires_grad=True)):
        assert not fused.suits(total, SCALE, gaussian)


@pytest.mark.parametrize(
    "wrong",
    [
        {"total": np.zeros(8)},
        {"total": np.zeros(8, np.int32)},
        {"total": np.zeros(8, ">f4")},
        {"total": np.zeros(8, np.float32)[::2]},
        {"total": np.frombuffer(bytes(32), np.float32)},
        {"total": np.frombuffer(bytearray(33), np.float32, offset=1)},
        {"key": bytes(16)},
        {"start": -1},
        {"start": 2**62 + 1},
        {"threads": 0},
        {"features": 0},
        {"features": 9},
    ],
)
def test_the_extension_refuses_bad_arguments(extension, wrong):
    sound = {"total": np.zeros(8, np.float32), "scale": 1.0, "key": bytes(32), "start": 0}
    arguments = sound | {"laplace": False, "threads": 1, "features": 1} | wrong
    with pytest.raises(ValueError):
        extension.add(*arguments.values())
    assert not arguments["total"].any()


@pytest.mark.parametrize("fault", ["was not built", "processor lacks", "differs from the reference"])
def test_an_absent_or_wrong_extension_gives_way_to_the_reference(fault, checked_again, monkeypatch):
    def faulty():
        if fault == "was not built":
            raise ImportError("no such module")
        return SimpleNamespace(FEATURES=int(fault != "processor lacks"), add=lambda total, *_: total.fill(1))

    monkeypatch.setattr(fused, "_extension", faulty)
    assert torch.equal(added(stream(), 1001), stream().noise(1001, gaussian).float())
    assert fault in fused.why_unavailable()


def test_the_extension_runs_on_the_threads_of_torch(extension):
    program = """
import os, torch
from dptrain.privacy import fused, randomness

def in_use():
    with open("/proc/self/maps") as maps:
        return {line.split()[-1] for line in maps if "libgomp" in line}, set(os.listdir("/proc/self/task"))

torch.set_num_threads(3)
total = torch.zeros(500_000).add_(1)
before = in_use()
fused.add(total, torch.ones(()), randomness.gaussian, randomness.Keystream(bytes(32), "test"))
assert in_use() == before, (before, in_use())
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_coefficients_are_those_that_the_script_derives():
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/noise_coefficients.py"], text=True)
    assert printed == (ROOT / "dptrain/privacy/_fused_coefficients.h").read_text()
