"""The ptx targets: our own kernels, from the text that the driver would get."""

import numpy as np
import pytest

import playground as pg
from tests.kit import CHIPS, line_of

N = pg.Dim("N")


@pg.kernel
def saxpy(a: pg.f32, x: pg.GlobalTensor[pg.f32, N], y: pg.GlobalTensor[pg.f32, N]):
    i = pg.global_id()
    if i < N:
        y[i] = a * x[i] + y[i]


@pytest.mark.parametrize("chip", CHIPS)
def test_it_compiles_as_cuda_does(chip):
    simulated, real = saxpy.compile(target=f"ptx:{chip}"), saxpy.compile(target=chip)
    assert simulated.target == f"ptx:{chip}" and simulated.ptx == real.ptx
    assert [stage.name for stage in simulated.stages] == [stage.name for stage in real.stages]


def test_a_multiply_add_rounds_once_as_it_does_on_the_chip():
    near_one, results = np.float32(1 + 2**-12), {}
    for target in ("sim", "ptx"):
        y = np.array([-(near_one * near_one)])
        saxpy.on(target)[1, 1](near_one, np.array([near_one]), y)
        results[target] = y[0]
    assert results == {"sim": 0, "ptx": 2**-24}


def edited(old, new):
    compiled = saxpy.compile(target="ptx:sm_80")
    assert old in compiled.ptx
    return compiled.edit("ptx", compiled.ptx.replace(old, new)).kernel


def test_an_edited_stage_runs_as_edited():
    x, y = np.ones((2, 40), np.float32)
    edited("fma.rn.f32", "fma.rn.sat.f32")[2, 32](2.0, x, y)
    assert y.tolist() == [1] * 40
    with pytest.raises(pg.KernelError, match="out of bounds") as caught:
        edited("ld.global.b32", "ld.shared.b32")[2, 32](2.0, x, y)
    assert caught.value.quotes[0].line == line_of(saxpy, "y[i] =")
    with pytest.raises(pg.CompileError, match=r"(?s)`\.up`.*the PTX \(line \d+\)"):
        edited("fma.rn.f32", "fma.rn.up.f32")[2, 32](2.0, x, y)


def test_a_profile_counts_the_shipped_code_only_on_ptx():
    @pg.kernel(checked=False)
    def square(x, out):
        s = pg.shared(64)
        s[2 * pg.thread_id()] = x[pg.thread_id()] * x[pg.thread_id()]
        pg.barrier()
        out[pg.global_id()] = s[0]

    x, out = np.ones(32, np.float32), np.zeros(32 * 100_000, np.float32)
    written, shipped = (pg.profile(square.on(t)[100_000, 32], x, out) for t in ("cpu", "ptx"))
    assert (written.global_load_requests, shipped.global_load_requests) == (200_000, 100_000)
    assert shipped.sampled and not out.any()
    assert shipped.lines[line_of(square, "s[2 *")].bank_conflicts == 100_000
    assert len(set(shipped.lanes("s", "store").banks.values())) == 16


def test_an_error_in_a_helper_names_the_call():
    def poke(x, k):
        x[k] = pg.thread_id()

    @pg.kernel(target="ptx", checked=False)
    def caller(x):
        poke(x, pg.thread_id() + 1)

    with pytest.raises(pg.KernelError, match="thread 3 of block 0 writes") as caught:
        caller[1, 4](np.zeros(4, np.int32))
    lines = [quote.line for quote in caught.value.quotes]
    assert lines == [line_of(poke, "x[k]"), line_of(caller, "poke(")]


def test_a_bytes_atomic_does_not_race_with_its_neighbours():
    @pg.kernel(target="ptx")
    def mixed(x):
        if pg.thread_id() == 0:
            x[1] = 9
        else:
            pg.atomic_add(x, 0, 1)
            pg.atomic_or(x, 2, 4)

    x = np.zeros(3, np.uint8)
    mixed[1, 8](x)
    assert x.tolist() == [7, 9, 4]


def test_it_is_not_timed():
    with pytest.raises(pg.LaunchError, match="not timed"):
        pg.bench(saxpy.on("ptx")[1, 1], 2.0, *np.ones((2, 1), np.float32))
