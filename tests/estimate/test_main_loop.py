"""The counts by which benchmarks/against_triton.py compares two kernels."""

from pytest import approx

import playground as pg
from playground.bench.estimate.launches import parts_of
from playground.sim.estimate.gpus import GPUS
from tests.estimate import kernels
from tests.estimate.kernels import zeros


def part_of(launch, *args):
    (part,), _ = parts_of("a test", launch, args, {}, GPUS["A100"])
    return part


def test_conflicts_are_the_wavefronts_beyond_the_fewest():
    loads = 4 * 2 * 1000  # Blocks, warps and iterations.
    for stride, conflicts in [(1, 0), (4, 3 * loads)]:
        loop = part_of(kernels.read_shared[4, 64], zeros(256), stride).main_loop
        assert loop.conflicts == approx(conflicts, rel=0.02) and loop.spills == 0


def test_it_has_the_loop_of_every_warp_and_nothing_else():
    @pg.kernel(checked=False)
    def roles(x, first: int, second: int):
        value, table = x[pg.thread_id()], pg.registers(64, pg.f32)
        if pg.thread_id() < 32:
            for k in range(first):
                table[k * k % 61] = value
            value = table[second % 64]
        else:
            for _ in range(second):
                value = value * value + 1
        x[pg.thread_id()] = value

    both, one = (part_of(roles[1, 64], zeros(64), 1024, second) for second in (4096, 0))
    assert both.main_loop.spills == approx(1024, rel=0.1)
    assert both.main_loop.instructions > one.main_loop.instructions + 4096
    assert 0 < both.launch.instructions - both.main_loop.instructions < 300
