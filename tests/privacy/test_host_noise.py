"""The CPU's compiled noise is that of the `cryptography` package and torch's erfinv."""

import copy
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import mpmath
import noise_coefficients
import numpy as np
import pytest
import torch
from privacy.oracles import next_noise, next_words, noise_of
from scipy import stats

from dptrain.privacy import host_noise, inverse_cdf, noise
from dptrain.privacy.inverse_cdf import GAUSSIAN, LAPLACE
from dptrain.privacy.randomness import BLOCK, Keystream, new_key

SCALE = torch.tensor(1.37)
shapes = pytest.mark.parametrize("shape", [GAUSSIAN, LAPLACE], ids=lambda shape: shape.name)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def stream():
    return Keystream(new_key(0), "test")


def added(source, count, shape=GAUSSIAN):
    total = torch.zeros(count)
    noise.Independent(source, shape).add_to(total, torch.tensor(1.0))
    return total


def assert_same_noise(ours, reference):
    """About three values in a million lie so near a tie that they round to the next float32."""
    assert ((ours.view(torch.int32) - reference.view(torch.int32)).abs() <= 1).all()
    assert (ours != reference).sum() <= len(ours) // 50_000


def transformed(words, shape):
    values = np.zeros(len(words))
    host_noise.add_words(values, 1.0, shape, words.contiguous().numpy())
    return torch.from_numpy(values)


def hard_words(each):
    """Both ends, both sides of 0 and of the tails' edges, and `each` words at every distance from those."""
    offsets = torch.cat([stream().integers(each, 2**62) >> shift for shift in range(54)])
    edges = [int((1 - 2**-8) ** power * 2**63) for power in (0.5, 1)]
    positive = torch.cat(
        [torch.tensor([2**63 - 1, 0]), 2**63 - 1 - offsets, offsets]
        + [edge + sign * (offsets >> 9) for edge in edges for sign in (1, -1)]
    )
    return torch.cat([positive, ~positive])


@shapes
def test_successive_calls_add_the_reference_noise_and_write_nowhere_else(shape):
    ours, reference = stream(), stream()
    for count in (0, 1, 1, 2, 3, 63, 64, 65, 1, BLOCK, BLOCK + 1, 100_003):
        padded = torch.zeros(count + 2)
        host_noise.add(padded[1:-1].numpy(), 1.0, shape, ours)
        assert_same_noise(padded[1:-1], next_noise(reference, count, shape))
        assert padded[0] == padded[-1] == 0


def test_the_noise_is_rounded_to_float32_and_then_scaled_and_added():
    before = torch.randn(5000, generator=torch.Generator().manual_seed(0))
    total = before.clone()
    noise.Independent(stream(), GAUSSIAN).add_to(total, SCALE)
    unit = added(stream(), 5000)
    rounded_once = (before.double() + unit.double() * SCALE.double()).float()
    # The second is for a processor without a multiply-add.
    assert torch.equal(total, rounded_once) or torch.equal(total, before + unit * SCALE)


def test_the_noise_does_not_depend_on_the_threads(threads, monkeypatch):
    monkeypatch.setattr(host_noise, "_LEAST_FOR_A_THREAD", 1000)
    totals = []
    for count in (1, 2, 3, 8):
        threads(count)
        totals.append(added(stream(), 600_001))
    assert_same_noise(totals[0], next_noise(stream(), 600_001))
    assert all(torch.equal(total, totals[0]) for total in totals)


@pytest.mark.parametrize("start", [2**9 - 301, 2**17 - 301, 2**33 - 301, 2**49 - 301, 2**62])
def test_the_counter_carries(start):
    ours, reference = stream(), stream()
    for source in (ours, reference):
        source.claim(start)
    assert_same_noise(added(ours, 1500), next_noise(reference, 1500, GAUSSIAN))


@shapes
def test_the_error_is_far_below_that_of_float32_everywhere(shape):
    words = torch.cat([hard_words(200), stream().words(100_000)])
    ours = transformed(words, shape)
    assert (ours / noise_of(words, shape) - 1).abs().max() < 1e-12


def test_the_error_is_as_small_against_exact_arithmetic():
    words = hard_words(1)[::5]
    ours = transformed(words, GAUSSIAN)
    with mpmath.workdps(40):
        for word, value in zip(words.tolist(), ours.tolist(), strict=True):
            exact = mpmath.sqrt(2) * mpmath.erfinv(mpmath.ldexp(word >> 10 | 1, -53))
            assert abs(value / exact - 1) < 1e-12


@pytest.mark.parametrize(("shape", "end"), [(GAUSSIAN, 8.2923611), (LAPLACE, 36.7368006)])
def test_the_tails_are_symmetric_and_reach_as_far_as_the_reference(shape, end):
    positive, negative = transformed(hard_words(20), shape).chunk(2)
    assert torch.equal(positive, -negative)
    assert positive.max() == positive[0] == pytest.approx(end)
    assert positive.min() == positive[1] > 0


@pytest.mark.parametrize(("shape", "distribution"), [(GAUSSIAN, stats.norm), (LAPLACE, stats.laplace)])
def test_the_noise_and_its_tails_have_their_distribution(shape, distribution):
    values = added(stream(), 2_000_000, shape).double().numpy()
    assert stats.kstest(values[:200_000], distribution.cdf).pvalue > 0.01
    tail = np.abs(values[np.abs(values) > distribution.isf(0.001)])
    assert stats.binomtest(len(tail), len(values), 0.002).pvalue > 0.01
    assert stats.kstest(distribution.sf(tail) / 0.001, "uniform").pvalue > 0.01


def test_words_and_noise_take_turns_along_one_stream():
    mixed, parts = stream(), []
    for count in (1, 2, 3, 511, 7):
        parts += [added(mixed, count), noise_of(mixed.words(count + 1), GAUSSIAN).float(), added(mixed, 1)]
    assert_same_noise(torch.cat(parts), next_noise(stream(), sum(map(len, parts)), GAUSSIAN))


@pytest.mark.parametrize("count", [101, BLOCK + 101])
def test_an_interrupted_draw_is_never_repeated(monkeypatch, count):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    source = stream()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(host_noise, "add_words", interrupted)
        added(source, count)
    assert torch.equal(source.words(9), next_words(stream(), count + 9)[count:])


def test_a_stream_cannot_be_wound_back_copied_or_saved():
    with pytest.raises(ValueError, match="cannot draw"):
        stream().claim(-1)
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError, match="repeat"):
            duplicate(stream())


@pytest.mark.parametrize(
    ("total", "scale"),
    [
        (torch.zeros(200)[::2], SCALE),
        (torch.zeros(100, dtype=torch.float64), SCALE),
        (torch.zeros(100, dtype=torch.bfloat16), SCALE),
        (torch.zeros(100).as_subclass(type("Wrapper", (torch.Tensor,), {})), SCALE),
        (torch.zeros(100), torch.linspace(1, 2, 100)),
    ],
    ids=["strided", "float64", "bfloat16", "subclass", "many scales"],
)
def test_what_is_no_bare_array_gets_the_same_noise(total, scale):
    wanted = total.clone().addcmul_(next_noise(stream(), 100), scale)
    noise.Independent(stream(), GAUSSIAN).add_to(total, scale)
    assert torch.equal(total, wanted)


def test_too_few_words_are_refused():
    with pytest.raises(ValueError, match="noise of 7 words"):
        host_noise.add_words(np.zeros(8), 1.0, GAUSSIAN, stream().array(7))


def test_the_coefficients_are_those_that_the_script_derives():
    assert Path(inverse_cdf.__file__).read_text().endswith(noise_coefficients.source())


INSTALLED_COPY = """
import importlib, multiprocessing, pathlib, shutil, sys
import numpy as np, torch
from dptrain.privacy import host_noise, inverse_cdf
from dptrain.privacy.randomness import Keystream

def after_a_start():
    importlib.reload(inverse_cdf)
    importlib.reload(host_noise)
    values = host_noise.draw(1000, inverse_cdf.GAUSSIAN, Keystream(bytes(32), "test"))
    return values, host_noise._compiled(inverse_cdf.GAUSSIAN, values.dtype).stats.cache_hits

first, hits = after_a_start()
assert not hits
second, hits = after_a_start()
assert hits and np.array_equal(first, second), "the second start compiled again"

source = pathlib.Path(inverse_cdf.__file__)
source.write_text(source.read_text().replace("u * _gaussian", "2 * u * _gaussian"))
assert np.array_equal(after_a_start()[0], 2 * first), "the cache outlived its source"

# A file in the place of each folder stops even root from writing there.
shutil.rmtree(source.with_name("__pycache__"))
source.with_name("__pycache__").touch()
pathlib.Path("home").touch()
assert np.array_equal(after_a_start()[0], 2 * first)

def on_threads():
    host_noise._LEAST_FOR_A_THREAD = 1000
    torch.set_num_threads(2)
    assert host_noise.draw(600_000, inverse_cdf.GAUSSIAN, Keystream(bytes(32), "test")).all()

on_threads()
child = multiprocessing.get_context("fork").Process(target=on_threads)
child.start()
child.join()
sys.exit(child.exitcode)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and knows Linux's folder for caches")
def test_the_code_is_cached_until_its_source_changes_and_works_without_a_cache_and_after_a_fork(tmp_path):
    package = Path(host_noise.__file__).parents[1]
    shutil.copytree(package, tmp_path / "dptrain", ignore=shutil.ignore_patterns("__pycache__"))
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "home"), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-B", "-c", INSTALLED_COPY]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
