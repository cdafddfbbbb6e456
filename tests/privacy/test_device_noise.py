"""The kernel that makes noise on a GPU. A test that takes `device` runs interpreted and on CUDA."""

import itertools
import re
import struct
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from privacy import test_contract as contract
from privacy.oracles import next_noise, noise_of
from privacy.without_gpu import compiling, interpreting, loaded
from scipy import stats
from test_layering import importers

from dptrain.config.schema import CompressConfig
from dptrain.findings.about_settings import KernelFault, NoiseKernelUnused
from dptrain.privacy import device_noise, inverse_cdf, noise
from dptrain.privacy.compression import ScoreMask
from dptrain.privacy.inverse_cdf import GAUSSIAN, LAPLACE
from dptrain.privacy.layout import Layout
from dptrain.privacy.randomness import Keystream, chacha_words, new_key
from dptrain.reports.wording import words as worded
from dptrain.training.masks import make_compression

KERNEL = Path(device_noise.__file__).with_name("noise_kernel.py")
CPU = torch.device("cpu")
KINDS = {GAUSSIAN: noise.Gaussian(), LAPLACE: noise.Laplace()}
# Triton types an integer by its size, and treats 1 and the multiples of 16 specially.
AWKWARD_KEYS = [struct.pack("<4q", 0, 1, 16, 2**31), struct.pack("<4q", -1, -(2**63), 2**63 - 1, 2**32 - 1)]
each_shape = pytest.mark.parametrize("shape", KINDS, ids=lambda shape: shape.name)
files = contract.files


@pytest.fixture
def unchecked(monkeypatch):
    """The check at start-up has not run yet, and what it finds is forgotten afterwards."""
    monkeypatch.setattr(device_noise, "why_unavailable", cache(device_noise.why_unavailable.__wrapped__))


@pytest.fixture
def interpreted(monkeypatch):
    """The check at start-up is slow in the interpreter, so it is left to the tests that are about it."""
    monkeypatch.setattr(device_noise, "why_unavailable", lambda device: None)
    with interpreting(KERNEL) as module:
        yield module


@pytest.fixture(params=["interpreter", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    if request.param == "interpreter":
        request.getfixturevalue("interpreted")
        return CPU
    pytest.importorskip("triton")
    gpu = torch.device("cuda", torch.cuda.device_count() - 1)  # with several, not the current one
    assert noise.device_notes(gpu) == []
    return gpu


def stream(purpose="test"):
    return Keystream(new_key(0), purpose)


def library_words(key, first_block, count):
    """The `cryptography` package's stream, a block at a time."""
    nonces = (struct.pack("<2Q", first_block + block, 0) for block in range(count // 8 + 1))
    blocks = (Cipher(algorithms.ChaCha20(key, nonce), None).encryptor().update(bytes(64)) for nonce in nonces)
    return torch.frombuffer(bytearray().join(blocks), dtype=torch.int64)[:count]


def reference_noise(source, count, shape):
    return noise_of(library_words(*source.claim_chacha(count), count), shape).float()


def drawn(source, count, device):
    total = torch.zeros(count, device=device)
    source.add_to(total, total.new_ones(()))
    return total.cpu()


# The cipher


@pytest.mark.parametrize(
    ("key", "first_block"),
    [(new_key(1), 0), (new_key(2), 2**32 - 3), (AWKWARD_KEYS[0], 2**31 - 3), (AWKWARD_KEYS[1], 2**62 + 1)],
    ids=["start", "carry", "small-key", "large-key"],
)
def test_the_kernels_stream_and_the_hosts_are_the_librarys(device, key, first_block):
    expected = library_words(key, first_block, 203)
    assert torch.equal(device_noise._kernel_words(key, first_block, 203, device).cpu(), expected)
    assert torch.equal(chacha_words(key, first_block, 203), expected)


def test_the_hosts_stream_goes_on_from_one_piece_to_the_next():
    given = new_key(1), 2**32 - 9000, 150_001
    assert torch.equal(chacha_words(*given), library_words(*given))


def test_no_key_serves_two_ciphers_or_two_purposes():
    streams = stream("a"), stream("b"), Keystream(new_key(), "a")
    keys = [claim(0)[0] for each in streams for claim in (each.claim, each.claim_chacha)]
    assert len({new_key(0), *keys}) == 7


def test_no_block_is_used_twice_even_after_an_interrupt(device, monkeypatch):
    source, launch, lost = stream(), device_noise._launch, []

    def interrupted(out, *rest):
        launch(out, *rest)
        lost.append(out)
        raise KeyboardInterrupt

    words = [device_noise.words(source, count, device) for count in (1, 0, 9, 1025)]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(device_noise, "_launch", interrupted)
        device_noise.words(source, 20, device)
    words = torch.cat([*words, *lost, device_noise.words(source, 20, device)])
    assert len(words.unique()) == len(words) == 1075


def test_the_last_of_more_than_2_to_the_32_coordinates_get_their_own_words(interpreted, monkeypatch):
    """Only the last program runs, on a pointer that is moved back by as far as its part lies ahead."""
    from triton.runtime import interpreter

    skipped, out, key = 2**35, torch.zeros(1024, dtype=torch.int64), new_key(1)
    builder, convert = interpreter.interpreter_builder, interpreter._implicit_cvt
    set_program = builder.set_grid_idx

    def moved(argument):
        converted = convert(argument)
        if isinstance(argument, torch.Tensor):
            converted.handle.data -= np.uint64(8 * skipped)
        return converted

    monkeypatch.setattr(interpreter, "_implicit_cvt", moved)
    monkeypatch.setattr(builder, "set_grid_idx", lambda *_: set_program(0, 0, 0))
    last = interpreter.TensorHandle(np.array([skipped // 1024], np.int32), interpreted.tl.int32)
    monkeypatch.setattr(builder, "create_get_program_id", lambda axis: last)
    interpreted.draw[(1,)](out, out, skipped + 1001, 5, *struct.unpack("<4q", key), "words", 128)
    assert torch.equal(out[:1001], library_words(key, 5 + skipped // 8, 1001))
    assert not out[1001:].any()


# The noise


@each_shape
def test_a_slice_gets_the_references_noise_and_its_neighbours_none(device, shape):
    source, twin = KINDS[shape].source(stream(), device), stream()
    for count in (1, 0, 1029, 8):
        expected = torch.linspace(-1, 1, count + 2)
        total = expected.to(device, copy=True)
        source.add_to(total[1:-1], torch.tensor(0.5, device=device))
        expected[1:-1] += 0.5 * reference_noise(twin, count, shape)
        assert torch.equal(total.cpu(), expected)


def test_what_the_kernel_cannot_take_gets_the_hosts_noise(device):
    strided, double = torch.zeros(20, device=device), torch.zeros(10, dtype=torch.float64, device=device)
    for total in (strided[::2], double):
        noise.Gaussian().source(stream(), device).add_to(total, total.new_ones(()))
        torch.testing.assert_close(total.cpu().float(), next_noise(stream(), 10, GAUSSIAN))
    assert not strided[1::2].any()


TRANSFORM = """
import triton
import triton.language as tl

@triton.jit
def transform(words, out, kind: tl.constexpr, count: tl.constexpr):
    index = tl.arange(0, count)
    tl.store(out + index, noise_of(tl.load(words + index), kind))
"""


@each_shape
def test_the_tails_and_the_resolution_are_the_cpus(device, shape, tmp_path):
    (tmp_path / "transform.py").write_text(TRANSFORM)
    module = loaded(tmp_path / "transform.py", interpret=device == CPU)
    module.noise_of = device_noise._kernel().noise_of
    # Every power of two from the end and from 0, in steps of the lowest of the 53 bits.
    steps = torch.tensor([0, *(2**power for power in range(11, 63))])
    positive = torch.cat([2**63 - 1 - steps, steps, stream().integers(512 - 2 * len(steps), 2**63 - 1)])
    words = torch.cat([positive, ~positive])
    out = torch.empty(len(words), dtype=torch.float64, device=device)
    with torch.cuda.device(out.get_device()):
        module.transform[(1,)](words.to(device), out, shape.name, len(words))
    torch.testing.assert_close(out.cpu(), noise_of(words, shape), rtol=1e-12, atol=0)
    assert torch.equal(out[:512], -out[512:])
    assert out[0].item() == pytest.approx(8.292 if shape is GAUSSIAN else 36.737, abs=1e-3)


@pytest.mark.parametrize(("shape", "name"), [(GAUSSIAN, "norm"), (LAPLACE, "laplace")])
def test_the_noise_has_its_shape_and_is_independent(device, shape, name, monkeypatch):
    count = 2**16
    if device == CPU:  # The interpreter's time goes by the number of programs.
        monkeypatch.setattr(device_noise, "_BLOCKS", count // 16)
    first, other_rank = (KINDS[shape].source(Keystream(new_key(seed), "noise"), device) for seed in (0, 1))
    draws = torch.stack([drawn(source, count, device) for source in (first, first, other_rank)]).double()
    assert stats.kstest(draws.flatten().numpy(), name).pvalue > 0.001
    assert draws.var().item() == pytest.approx(KINDS[shape].variance, rel=0.02)
    # Neither values nor sizes are correlated, at any lag, within a step or across steps and ranks.
    for values in (draws, draws.abs()):
        spectra = torch.fft.rfft((values - values.mean()) / values.std())
        correlations = torch.fft.irfft(spectra[:, None] * spectra.conj()) / count
        correlations[..., 0] -= torch.eye(3)
        assert correlations.abs().max() < 0.035


def test_the_noise_is_what_the_accountant_was_told(interpreted, files, monkeypatch):
    monkeypatch.setattr(device_noise, "_launch", launch := Mock(wraps=device_noise._launch))
    monkeypatch.setattr(device_noise, "_BLOCKS", 256)  # one program a step, for speed
    contract.check_noise(contract.PLAIN, files)
    assert launch.call_count == contract.STEPS


@each_shape
def test_a_device_without_the_kernel_is_sent_the_cpus_noise(shape, monkeypatch):
    monkeypatch.setattr(noise, "send", send := Mock(wraps=noise.send))
    monkeypatch.setattr(noise, "_SENT_AT_ONCE", 600)
    noise.Independent(stream(), shape).add_to(torch.zeros(1000, device="meta"), torch.ones((), device="meta"))
    sent = torch.cat([call.args[0] for call in send.call_args_list])
    assert torch.equal(sent, next_noise(stream(), 1000, shape))


# Masks


def masks(device, steps=2):
    layout = Layout([("weight", torch.zeros(30, 20, device=device)), ("bias", torch.zeros(7, device=device))])
    compression = make_compression(
        CompressConfig(kind="random", percentile=0.25, refresh=1), layout, new_key(0)
    )
    return [compression.coordinates(step).tolist() for step in range(steps)]


def test_a_rank_without_the_kernel_draws_the_same_masks(device, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(device_noise, "chacha_words", lambda *_: pytest.fail("the host made the words"))
        by_kernel = masks(device)
    monkeypatch.setattr(
        device_noise, "why_unavailable", lambda device: NoiseKernelUnused(KernelFault.NO_TRITON)
    )
    monkeypatch.setattr(device_noise, "_launch", lambda *_: pytest.fail("the kernel was used"))
    assert masks(device) == by_kernel
    assert len(by_kernel[0]) == 152 and set(by_kernel[0]) != set(by_kernel[1])


class AsIfOnCuda(torch.Tensor):
    is_cuda = True


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_on_cuda_the_scores_alone_decide_a_masks_ties_and_order(where):
    scores = (torch.arange(3000) % 3).to(where)
    scores = scores if scores.is_cuda else scores.as_subclass(AsIfOnCuda)
    mask = ScoreMask(Layout([("weight", torch.zeros(3000))]), 0.5, lambda: scores, 1)
    assert mask.coordinates(0).tolist() == [*range(2, 3000, 3), *range(1, 1500, 3)]


# The check at start-up


def assert_the_host_takes_over(reason):
    (note,) = map(worded, noise.device_notes(CPU))
    assert "made on the host" in note and reason in note and "\n" not in note
    added = drawn(noise.Gaussian().source(stream(), CPU), 100, CPU)
    torch.testing.assert_close(added, next_noise(stream(), 100, GAUSSIAN))


def test_the_sound_kernel_passes_the_check(unchecked):
    with interpreting(KERNEL):
        assert noise.device_notes(CPU) == []


@pytest.mark.parametrize(
    ("sound", "faulty", "reason"),
    [
        ("range(10)", "range(4)", "cipher differs"),
        ("_halves(counters)", "_halves(counters & 0xFFFFFFFF)", "cipher differs"),
        ("first_block + start", "first_block", "cipher differs"),
        (".to(tl.float64)", ".to(tl.float32).to(tl.float64)", "Gaussian noise differs"),
        ("gaussian_tail(u)\n", "gaussian_centre(u)\n", "Gaussian noise differs"),
        ("noise, tl.load(scale),", "noise, 0 * tl.load(scale) + 1,", "Gaussian noise differs"),
        ("= laplace_tail(u)", "= gaussian_tail(u)", "Laplace noise differs"),
        ("tl.reshape", "tl.no_such_function", "cannot run the kernel"),
    ],
)
def test_a_faulty_kernel_is_not_used(unchecked, monkeypatch, tmp_path, sound, faulty, reason):
    path = tmp_path / "faulty.py"
    path.write_text(KERNEL.read_text().replace(sound, faulty))
    monkeypatch.setattr(device_noise, "_BLOCKS", 256)  # fewer programs, for speed
    with interpreting(path):
        assert_the_host_takes_over(reason)


def test_without_triton_the_host_makes_the_noise(unchecked, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "dptrain.privacy.noise_kernel", raising=False)
    monkeypatch.setattr(device_noise, "_kernel", device_noise._kernel.__wrapped__)
    monkeypatch.setattr(device_noise, "DEVICE_TYPE", "cpu")
    assert_the_host_takes_over("Triton is missing")


def test_other_devices_get_no_note_and_never_load_the_kernel(unchecked, monkeypatch):
    monkeypatch.setattr(device_noise, "_kernel", lambda: pytest.fail("the kernel was loaded"))
    assert [noise.device_notes(torch.device(kind)) for kind in ("cpu", "mps", "meta")] == [[]] * 3
    assert drawn(noise.Gaussian().source(stream(), CPU), 10, CPU).all() and masks(CPU)


def test_only_the_kernels_own_file_imports_triton():
    assert importers("triton") == {"dptrain.privacy.noise_kernel"}
    assert not importers("dptrain.privacy.noise_kernel")  # device_noise.py loads it only for a GPU


# Compiling


@pytest.mark.parametrize("capability", [75, 90])
def test_each_kind_compiles_to_one_binary_whatever_the_key_and_the_sizes(capability, tmp_path):
    secret = new_key(1)
    launches = list(itertools.product([secret, *AWKWARD_KEYS], [0, 1, 16, 2**40], [0, 1], [1, 16, 17]))
    for kind, dtype in {"words": torch.int64, "gaussian": torch.float32, "laplace": torch.float32}.items():
        buffer = torch.zeros(20, dtype=dtype)
        with compiling(KERNEL, capability, tmp_path) as binaries:
            for key, first_block, offset, count in launches:
                device_noise._launch(buffer[offset:][:count], buffer[offset], kind, key, first_block)
                assert binaries[-1] is binaries[0]
        ptx = binaries[0].asm["ptx"]
        assert binaries[0].asm["cubin"] and f".target sm_{capability}" in ptx
        assert ptx.count("shf.l.wrap") in (32, 320)  # one block's rotations, for a thread's eight values
        # float32 serves only the last multiply-add. The logarithm refines its first guess at a reciprocal.
        rough = set(re.findall(r"^\s+([a-z][\w.]*(?:f32|approx)[\w.]*)", ptx, re.MULTILINE))
        assert rough <= {"cvt.rn.f32.f64", "fma.rn.f32", "rcp.approx.ftz.f64"}
        if kind != "words":
            centre = [getattr(inverse_cdf, f"_{kind}_ratio")]
            tail = [inverse_cdf._gaussian_tail_ratio] if kind == "gaussian" else []
            constants = [c for ratio in centre + tail for c in ratio.__code__.co_consts if type(c) is float]
            for constant in constants:  # Each keeps all its digits, with either sign.
                assert struct.pack(">d", constant).hex().upper()[1:] in ptx
            # The centre and the tail lie on different branches, so that a value pays for only one of them.
            stretches = re.split(r"\bbra\b|^\$L__BB", ptx, flags=re.MULTILINE)
            in_centre = struct.pack(">d", constants[1]).hex().upper()[1:]
            centres = [stretch for stretch in stretches if in_centre in stretch]
            assert len(centres) == 8
            assert all(len(re.findall(r"\b(?:fma|mul|add|sub|div)[.\w]*f64", each)) < 32 for each in centres)


# On a real GPU only


@contextmanager
def host_never_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
@pytest.mark.parametrize("reason", [None, NoiseKernelUnused(KernelFault.NO_TRITON)], ids=["kernel", "host"])
def test_noise_and_masks_never_make_the_host_wait_for_the_gpu(reason, monkeypatch):
    total, scale = torch.zeros(100_000, device="cuda"), torch.ones((), device="cuda")
    if reason:
        monkeypatch.setattr(device_noise, "why_unavailable", lambda device: reason)
    sources = [
        kind.source(stream(kind.name), total.device) for kind in (*KINDS.values(), noise.Correlated(1))
    ]
    settings = CompressConfig(kind="random", percentile=0.25, refresh=1)
    compression = make_compression(settings, Layout([("weight", total)]), new_key(0))
    with host_never_waits():
        for source in sources:
            source.add_to(total, scale)
        kept = compression.coordinates(0)
    assert total.var().item() == pytest.approx(4, rel=0.03)
    assert len(kept.unique()) == 25_000


@pytest.mark.cuda
def test_a_gpu_noises_more_than_2_to_the_31_coordinates():
    pytest.importorskip("triton")
    if torch.cuda.mem_get_info()[0] < 9 * 2**30:
        pytest.skip("this needs 9 GiB of the GPU's memory")
    total, twin = torch.zeros(2**31 + 1001, device="cuda"), stream()
    noise.Gaussian().source(stream(), total.device).add_to(total, total.new_ones(()))
    twin.claim_chacha(2**31)
    last = total[2**31 :].cpu()
    del total
    torch.cuda.empty_cache()
    assert torch.equal(last, reference_noise(twin, 1001, GAUSSIAN))
