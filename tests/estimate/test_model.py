"""Each part of the model, on a kernel where that part decides the time."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import playground as pg
from playground.sim.estimate.gpus import GPUS, LAUNCH_SECONDS
from playground.sim.estimate.model import queueing
from tests.estimate import kernels
from tests.estimate.kernels import N, ptx, zeros
from tests.ptx import hardware_kit

H100 = GPUS["H100"]
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def cycles(seconds):
    return seconds * H100.boost_mhz * 1e6


def strided(stride, count=N, threads=256):
    arguments = zeros(count * stride), zeros(count), stride
    return pg.estimate(kernels.strided[count // threads, threads], *arguments)


@pytest.mark.parametrize(("stride", "bytes_read"), [(1, 4), (4, 16), (16, 64), (64, 64)])
def test_dram_moves_whole_pairs_of_sectors(stride, bytes_read):
    estimate = strided(stride, 2**22)
    assert estimate.launches[0].dram_bytes == approx(2**22 * (bytes_read + 4))
    assert estimate.limits["DRAM"] == approx(2**22 * (bytes_read + 4) / (0.9 * 3352e9))
    assert estimate.work.nbytes == 2**22 * 8


def test_the_dearest_line_and_the_next_limit_are_named():
    estimate = strided(16)
    assert estimate.bound == "DRAM" and estimate.lines[0].text == "y[i] = x[i * stride]"
    assert estimate.lines[0].seconds == approx(estimate.seconds, rel=0.05)
    assert "The next limit is L2, at 3" in repr(estimate)


def test_small_launches_and_small_blocks():
    assert strided(1, 256).bound == "launch"
    assert strided(1, threads=32).bound == "block starts"


def test_few_warps_cannot_hide_latency():
    one, many = (pg.estimate(kernels.copy_in_a_loop[n, 256], zeros(N), zeros(N)) for n in (1, 1056))
    assert one.bound == "latency" and one.lines[0].text == "y[i] = x[i]"
    assert cycles(one.seconds) / (N / 256) == approx(H100.dram_latency, rel=0.15)
    assert many.seconds < 1.3 * many.limits["DRAM"]
    assert one.work.nbytes == many.work.nbytes == approx(8 * N, rel=1e-3)


def test_skipped_iterations_are_counted_even_if_they_differ():
    estimate = pg.estimate(kernels.triangle[1, 1], zeros(1), 20_000)
    assert estimate.work.flops == approx(20_000**2, rel=0.01)
    # Each multiply-add waits four cycles for the last.
    assert 4 <= cycles(estimate.seconds) / (20_000**2 / 2) < 12


@pytest.mark.parametrize(("stride", "wavefronts"), [(2, 2), (32, 32), (33, 1)])
def test_bank_conflicts(stride, wavefronts):
    estimate = pg.estimate(kernels.read_shared[132 * 8, 256], zeros(N), stride)
    assert cycles(estimate.limits["shared memory"]) == approx(64 * 1000 * wavefronts, rel=0.01)


def test_one_more_block_takes_one_more_turn():
    def seconds(blocks):
        return pg.estimate(kernels.read_shared[blocks, 1024], zeros(N), 32).seconds - LAUNCH_SECONDS

    full = seconds(264)  # Two blocks on each of 132 SMs.
    assert seconds(133) == approx(full, rel=0.01)
    assert seconds(265) == approx(1.5 * full, rel=0.01)


def test_atomics_queue_at_one_address():
    same, apart = (pg.estimate(kernels.add_into[2**14, 256], zeros(N), m) for m in (0, N - 1))
    assert same.bound == "atomics" and same.lines[0].bound == "atomics"
    assert same.seconds == approx(7.37e-3, rel=0.1)  # As measured on an H100.
    assert apart.seconds < same.seconds / 100


def test_l2_keeps_what_the_last_few_waves_have_written():
    @pg.kernel(checked=False)
    def transpose(x, y):
        y[pg.global_id(0), pg.global_id(1)] = x[pg.global_id(1), pg.global_id(0)]

    # One wave of a T4 is about a row of blocks, which fills half of each pair of sectors.
    x, y = zeros(2, 4096, 4096)
    (launch,) = pg.estimate(transpose[(128, 512), (32, 8)], x, y, gpu="T4").launches
    assert launch.dram_bytes == approx(2 * x.nbytes, rel=0.1)


def test_l2_keeps_a_small_table_and_not_a_large_one():
    def dram_bytes(size):
        indices = np.random.default_rng(0).integers(0, size, 2**22, np.int32)
        launch = kernels.gather[2**14, 256]
        return pg.estimate(launch, zeros(size), indices, zeros(2**22)).launches[0].dram_bytes

    assert dram_bytes(2**18) == approx(8 * 2**22 + 4 * 2**18, rel=0.02)
    assert dram_bytes(2**28) == approx(72 * 2**22, rel=0.03)


@pytest.fixture(scope="module")
def matrices():
    return [zeros(4096, 4096, dtype=pg.bf16.numpy) for _ in "abc"]


def test_a_wave_of_blocks_shares_its_tiles(matrices):
    estimate = pg.estimate(kernels.matmul[32, 32], *matrices)
    (launch,) = estimate.launches
    assert estimate.work.flops == 2 * 4096**3 and estimate.work.arithmetic == "bf16 dot"
    assert launch.l2_bytes == approx(1024 * 2 * 128 * 4096 * 2 + 2 * 4096**2, rel=0.01)
    assert 3 * matrices[0].nbytes <= launch.dram_bytes < launch.l2_bytes / 8
    assert launch.mhz < H100.boost_mhz
    assert estimate.seconds == approx(213e-6, rel=0.25)  # As measured on an H100.


@pytest.mark.parametrize(("gpu", "gain"), [("H100", 2), ("A100", 1.3)])
def test_loading_ahead_hides_latency(matrices, gpu, gain):
    def latency(stages):
        launch = kernels.matmul.options(num_stages=stages)[8, 8]
        return pg.estimate(launch, *matrices, gpu=gpu).limits["latency"]

    assert latency(1) > gain * latency(3)


@pytest.mark.parametrize(
    ("gpu", "peak_tflops"),  # The makers' figures for f16, added to f32.
    [("T4", 65), ("A6000", 154.8), ("RTX 4090", 165.2), ("RTX 5090", 209.5), ("B200", 2382)],
)
def test_each_chips_tensor_cores(gpu, peak_tflops):
    a = zeros(4096, 4096, dtype=np.float16)
    estimate = pg.estimate(kernels.matmul[GPUS[gpu].processors // 2, 2], a, a, a.copy(), gpu=gpu)
    at_boost = estimate.limits["tensor cores"] * estimate.launches[0].mhz / GPUS[gpu].boost_mhz
    assert estimate.work.flops / at_boost == approx(peak_tflops * 1e12, rel=0.01)


def test_mma_sync_gets_a_quarter_of_the_b200s_peak():
    @pg.tile_kernel
    def square(a):
        pg.store(a, (1, 0), pg.load(a, (0, 0), (32, 32)) @ pg.load(a, (0, 0), (32, 32)))

    gpu, a = GPUS["B200"], zeros(64, 32, dtype=np.float16)
    estimate = pg.estimate(square.options(num_warps=4)[gpu.processors], a, gpu="B200")
    at_boost = estimate.limits["tensor cores"] * estimate.launches[0].mhz / gpu.boost_mhz
    assert estimate.work.flops / at_boost == approx(2382e12 / 4, rel=0.01)


def test_the_ladder_is_near_what_an_h100_measured(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    ladder = runpy.run_path(BENCHMARKS / "gpu_ladder.py")["read_ladder"](tmp_path)
    measured = {"naive": 74.3, "coalesced": 17.3, "shared": 16.9, "registers": 5.01}
    launches, arrays = ladder(4096, 4096, checked=False), [zeros(4096, 4096) for _ in "abc"]
    estimated = {name: 1e3 * pg.estimate(launches[name], *arrays).seconds for name in measured}
    assert estimated == approx(measured, rel=0.25)


def test_queueing_lies_between_no_overlap_and_all():
    assert queueing(1, 10, 2) == 10
    assert 10 < queueing(2, 10, 2) < queueing(2.5, 10, 2) < queueing(3, 10, 2) < 12
    assert queueing(64, 10, 2) == approx(128)


@pytest.mark.parametrize(
    ("before", "after", "overlaps"),
    [
        ("", "cp.async.wait_group 3;", True),
        ("", "cp.async.wait_group 0;", True),
        ("cp.async.wait_group 0;", "", False),
    ],
)
def test_a_pipeline_copies_while_it_computes(before, after, overlaps):
    copies = "cp.async.cg.shared.global [%r2], [%d0], 16; add.u64 %d0, %d0, 4096;" * 4
    sums = "".join(f"fma.rn.f32 %f{k % 8}, %f{k % 8}, %f8, %f8;" for k in range(640))
    body = f"""
        .shared .align 16 .b8 stage[4096]; .reg .f32 %f<9>;
        mov.u32 %r2, stage; mad.lo.u32 %r2, %r0, 16, %r2; mov.u32 %r1, %ctaid.x;
        mad.wide.u32 %d0, %r0, 16, %d0; mad.wide.u32 %d0, %r1, 0x400000, %d0;
        {"".join(f"ld.volatile.shared.f32 %f{k}, [%r2];" for k in range(8))}
        mov.u32 %r1, 0;
        again: .pragma "nounroll"; {copies} cp.async.commit_group; {before} bar.sync 0;
        ld.volatile.shared.f32 %f8, [%r2]; {sums}
        {"".join(f"st.volatile.shared.f32 [%r2], %f{k};" for k in range(8))}
        {after} bar.sync 0;
        add.s32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 256; @%p bra again;
    """
    estimate = pg.estimate(pg.from_ptx(ptx(body))[132, 256], zeros(133 * 2**20), gpu="H100")
    copying, computing = estimate.limits["DRAM"], estimate.limits["issue"]
    assert estimate.seconds > max(copying, computing)
    assert (estimate.seconds < 0.9 * (copying + computing)) == overlaps


def test_blocks_share_what_a_producer_loads_however_long_the_consumers_run():
    q, k, v, out = (zeros(16, 4096, 128, dtype=pg.bf16.numpy) for _ in range(4))
    estimate = pg.estimate(pg.ops.attention, q, k, v, out=out, gpu="H100")
    assert estimate.launches[0].dram_bytes < 2 * 4 * q.nbytes


@pytest.mark.parametrize(("dtype", "peak_tflops"), [(pg.f8e4m3, 838), (pg.u8, 1676)])
def test_the_ceiling_of_block_scaled_products_is_the_rate_of_the_model(dtype, peak_tflops):
    @pg.tile_kernel
    def product(a, c):
        left = pg.load(a, (0, 0), (16, 32))
        pg.store(c, (0, 0), pg.dot_scaled(left, None, left.T, None))

    gpu, a = GPUS["RTX 5090"], zeros(16, 32, dtype=dtype.numpy)
    estimate = pg.estimate(product.options(num_warps=1)[170], a, zeros(16, 16), gpu=gpu.name)
    ceiling = pg.roofline(estimate).ceilings[estimate.work.arithmetic].flops_per_second
    assert ceiling == approx(peak_tflops * 1e12, rel=0.01)
    assert estimate.work.flops / estimate.limits["tensor cores"] == approx(ceiling, rel=0.02)


def test_warps_that_meet_from_two_long_loops():
    def loop(name):
        step = "barrier.sync 0;\n st.shared.b32 [%x], %r0;\n add.u32 %r0, %r0, 1;"
        return f"mov.b32 %r0, 0; {name}:\n {step}\n setp.lt.u32 %p, %r0, 1000000; @%p bra {name};"

    start = "shl.b32 %x, %t, 2; add.u32 %x, %x, %s; setp.lt.u32 %q, %t, 64; @%q bra other;"
    text = hardware_kit.kernel(
        [start, loop("one"), "bra end; other:", loop("two"), "end:"], "sm_90"
    )
    estimate = pg.estimate(pg.from_ptx(text, target="ptx")[1, 128])
    assert cycles(estimate.limits["shared memory"]) == approx(4 * 1_000_000, rel=0.01)
