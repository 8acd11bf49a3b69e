"""Two matmuls that were written without the compiler, as they are and with mistakes put in."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import playground as pg
from playground.backends.abi import TensorMap
from playground.ir.pass_manager import Refusal
from tests.backends.sim.helpers import error_of
from tests.backends.sim.raw import mutated, program_of, run

AMPERE = Path(__file__).with_name("ampere_matmul.mlir").read_text()
HOPPER = Path(__file__).with_name("hopper_matmul.mlir").read_text()


def problem(m, n, k, dtype, out_dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((m, k), (k, n)))
    return a, b, np.full((m, n), np.nan, out_dtype)


def relative_error(a, b, c):
    want = a.astype(np.float64) @ b.astype(np.float64)
    return np.linalg.norm(c.astype(np.float64) - want) / np.linalg.norm(want)


def ampere(text=AMPERE, m=48, n=32, k=80, **options):
    a, b, c = problem(m, n, k, np.float16, np.float32)
    profile = run(text, (n // 16, m // 16), 32, a, b, c, n, k, shared=1024, chip="sm_80", **options)
    return profile or relative_error(a, b, c)


def hopper(text=HOPPER, m=128, n=256, k=392, blocks=1, swizzles=(128, 128, 128), **options):
    arrays = problem(m, n, k, bfloat16, bfloat16)
    maps = [
        TensorMap(3 + slot, x.shape[::-1], x.strides[:1], (64, rows), swizzle)
        for slot, (x, rows, swizzle) in enumerate(zip(arrays, (128, 64, 64), swizzles, strict=True))
    ]
    options |= {"shared": 229440, "maps": maps, "chip": "sm_90a"}
    return run(text, blocks, 384, m, n, k, *arrays, **options) or relative_error(*arrays)


@pytest.mark.parametrize(("m", "n", "k"), [(48, 32, 80), (16, 16, 16)])
def test_the_ampere_kernel_multiplies(m, n, k):
    assert ampere(AMPERE, m, n, k) < 1e-6


@pytest.mark.parametrize(
    ("m", "n", "k", "blocks"),
    [(200, 328, 392, 3), (1, 8, 8, 1), (300, 72, 136, 1), (129, 264, 64, 5)],
    ids=["ragged", "one short turn", "tiles shorter than the ring", "idle blocks"],
)
def test_the_hopper_kernel_multiplies(m, n, k, blocks):
    assert hopper(HOPPER, m, n, k, blocks) < 4e-3


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("nvvm.barrier0", "", "a wait tells only the thread that runs it"),
        ("nvvm.cp.async.wait.group 0", "", "cp.async.wait_group"),
        ("nvvm.cp.async.wait.group 0", "nvvm.cp.async.wait.group 1", "cp.async.wait_group"),
        ("nvvm.cp.async.commit.group", "", "cp.async.commit_group"),
    ],
)
def test_a_mistake_in_the_ampere_kernel_is_a_race(old, new, words):
    error = error_of("race", ampere, mutated(AMPERE, old, new))
    assert words in str(error)
    assert "nvvm.cp.async.shared.global" in str(error) and "nvvm.ldmatrix" in str(error)


FULL = "nvvm.mbarrier.try_wait.parity %p88, %v90, %c10000000_i32 : !llvm.ptr<3>, i32, i32"
EMPTY = "nvvm.mbarrier.try_wait.parity %p41, %v42, %c10000000_i32 : !llvm.ptr<3>, i32, i32"
MEET = "nvvm.barrier id = %warpgroup22 number_of_threads = %c128_i32"
FENCE = "nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}"
WAIT = "nvvm.wgmma.wait.group.sync.aligned"
STORES_READ = "nvvm.cp.async.bulk.wait_group 0 {read}"
MISTAKES = {
    "no barrier after init": ("nvvm.barrier0", "", 0, "race", "which thread 0 initialises"),
    "no barrier before the store": (MEET, "", 1, "race", "TMA store .* reads it; nothing orders"),
    "no barrier before reuse": (MEET, "", 2, "race", "TMA store .* reads it and thread .* writes"),
    "one barrier for two warpgroups": ("id = %warpgroup22", "id = %c1_i32", 0, "race", "round"),
    "barrier counts too many": (MEET, MEET.replace("128", "256"), 0, "barrier", "128 of its 256"),
    "no wait for the load": (FULL, "", 0, "race", "TMA load .* writes it and a wgmma"),
    "no wait for the slot": (EMPTY, "", 0, "race", "before any thread has waited"),
    "no wait for the sum": (f"{WAIT} 0", "", 0, "race", "race on an accumulator"),
    "no wait for the store": (STORES_READ, "", 1, "race", "earlier TMA store has finished"),
    "no wait at the end": ("nvvm.cp.async.bulk.wait_group 0\n", "\n", 0, "race", "has ended"),
    "no proxy fence": (FENCE, "", 0, "race", "no fence.proxy.async"),
    "no wgmma fence": ("nvvm.wgmma.fence.aligned", "", 0, "race", "no wgmma.fence"),
    "slot freed early": (f"{WAIT} 1", f"{WAIT} 2", 0, "race", "wgmma .* reads it and a TMA load"),
    "slot freed by one of two": ("%p7, %c2_i32", "%p7, %c1_i32", 0, "race", "arriv"),
    "slot awaits three": ("%p7, %c2_i32", "%p7, %c4_i32", 0, "barrier", "2 of its 4 arrivals"),
    "producer's phase flipped": ("%p41, %v42", "%p41, %v38", 0, "barrier", "deadlock.*parity 0"),
    "consumer's phase flipped": ("%p88, %v90", "%p88, %c1_i32", 0, "barrier", "deadlock.*parity 1"),
    "consumer's phase stuck": ("%p88, %v90", "%p88, %c0_i32", 0, "race", "phase"),
    "too few bytes": ("%p45, %c49152_i32", "%p45, %c40960_i32", 0, "race", "expect_tx"),
    "too many bytes": ("%p45, %c49152_i32", "%p45, %c196608_i32", 0, "barrier", "bytes too few"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_in_the_hopper_kernel_is_reported(name):
    old, new, which, kind, words = MISTAKES[name]
    with pytest.raises(pg.KernelError, match=words) as caught:
        hopper(mutated(HOPPER, old, new, which))
    assert caught.value.kind == kind
    assert caught.value.fix and caught.value.quotes


@pytest.mark.parametrize("swizzles", [(0, 128, 128), (128, 0, 128), (128, 128, 0)])
def test_a_wrong_swizzle_in_a_map_gives_a_wrong_product(swizzles):
    assert hopper(k=64, swizzles=swizzles) > 0.5


def test_a_wrong_swizzle_in_a_descriptor_gives_a_wrong_product():
    right = 4611686293305360384
    wrong = right ^ 0b11 << 62  # 64 bytes in place of 128.
    assert hopper(mutated(HOPPER, f"constant {right}", f"constant {wrong}"), k=64) > 0.5


def test_counts_of_the_ampere_kernel():
    profile = ampere(m=16, n=16, k=32, profile=True)
    assert profile.flops == 2 * 16 * 16 * 32
    assert (profile.global_load_bytes, profile.global_load_sectors) == (2048, 64)
    assert (profile.shared_store_bytes, profile.shared_load_bytes) == (2048, 2048)
    # Eight rows, 32 bytes apart, cover half of the banks twice: in each phase of 8 requests.
    assert (profile.shared_wavefronts, profile.bank_conflicts) == (64, 32)
    assert any("2-way bank conflict" in each for each in profile.findings)
    assert "8 wavefronts where 4 would do" in str(profile.lanes(kind="load"))
    assert profile.lanes()._pictures()


def test_counts_of_the_hopper_kernel():
    profile = hopper(m=100, n=256, k=128, profile=True)
    assert profile.flops == 2 * 128 * 256 * 128
    assert (
        profile.global_load_bytes == 2 * (100 * 128 + 128 * 256) == 32 * profile.global_load_sectors
    )
    assert profile.global_store_bytes == 2 * 100 * 256 == 32 * profile.global_store_sectors
    assert profile.shared_store_bytes == 2 * 49152 + 2 * 128 * 256
    assert profile.bank_conflicts == 0
    assert profile.barriers == 1 + 2 * 4


@pytest.mark.parametrize(
    ("text", "chip", "words"),
    [
        (AMPERE, "sm_75", "sm_75 cannot run this nvvm.cp.async.shared.global: it came with sm_80"),
        (HOPPER, "sm_80", "it came with sm_90"),
        (HOPPER, "sm_120", "wgmma.*only sm_90 has it"),
    ],
    ids=["sm_75", "sm_80", "sm_120"],
)
def test_a_chip_refuses_what_it_lacks(text, chip, words):
    with pytest.raises(Refusal, match=words):
        program_of(text, chip)
