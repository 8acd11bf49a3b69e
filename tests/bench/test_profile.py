"""The expected counts follow from NVIDIA's rules for sectors and banks: see docs/simulator.md."""

import importlib.util
import sys
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest

import playground as pg
from playground.runtime import arrays, foreign
from tests.kit import line_of

LANES = np.arange(32)


def floats(*shape):
    return np.ones(shape, np.float32)


def gather(index, dtype=np.float32, width=1, x=None):
    """One warp reads x[index[lane]] on. A lane with a negative index is idle."""

    @pg.kernel
    def read(x, index: pg.Const[tuple], WIDTH: pg.Const[int]):
        at = index[pg.thread_id()]
        if at >= 0:
            pg.load_vector(x, at, WIDTH)

    x = np.zeros(4096, dtype) if x is None else x
    return pg.profile(read[1, 32], x, tuple(index.tolist()), width)


@pytest.mark.parametrize(
    ("index", "dtype", "width", "sectors", "fewest"),
    [
        (LANES, "f4", 1, 4, 4),
        (LANES[::-1], "f4", 1, 4, 4),  # The order within a warp does not matter.
        (LANES + 1, "f4", 1, 5, 4),
        (LANES + 8, "f4", 1, 4, 4),
        (LANES * 2, "f4", 1, 8, 4),
        (LANES * 32, "f4", 1, 32, 4),
        (LANES * 0, "f4", 1, 1, 1),
        (np.where(LANES < 8, LANES, -1), "f4", 1, 1, 1),
        (np.where(LANES % 4, -1, LANES), "f4", 1, 4, 1),
        (LANES, "u1", 1, 1, 1),
        (LANES, "f8", 1, 8, 8),
        (LANES * 4, "f4", 4, 16, 16),
    ],
)
def test_sectors(index, dtype, width, sectors, fewest):
    found = gather(index, dtype, width)
    assert (found.global_load_sectors, found.fewest_load_sectors) == (sectors, fewest)
    assert found.global_load_requests == 1
    assert found.global_load_bytes == (index >= 0).sum() * width * np.dtype(dtype).itemsize


def test_sectors_depend_on_where_a_view_starts_and_not_on_malloc():
    for x in [floats(64 + k) for k in range(0, 32, 4)]:
        assert [gather(LANES, x=x[k:]).global_load_sectors for k in (0, 1, 4, 8)] == [4, 5, 5, 4]


@pytest.mark.parametrize(
    ("index", "dtype", "width", "loads", "stores"),
    [
        # (wavefronts, conflicts)
        (LANES, pg.f32, 1, (1, 0), (1, 0)),
        (LANES * 2, pg.f32, 1, (2, 1), (2, 1)),
        (LANES * 3, pg.f32, 1, (1, 0), (1, 0)),
        (LANES * 32, pg.f32, 1, (32, 31), (32, 31)),
        (LANES * 33, pg.f32, 1, (1, 0), (1, 0)),
        (LANES * 0, pg.f32, 1, (1, 0), (1, 0)),
        (LANES % 2 * 32, pg.f32, 1, (2, 1), (2, 1)),
        (LANES, pg.u8, 1, (1, 0), (1, 0)),  # Four lanes share each word.
        (LANES * 64, pg.f16, 1, (32, 31), (32, 31)),
        (LANES, pg.f64, 1, (2, 0), (2, 0)),
        (LANES * 2, pg.f64, 1, (4, 2), (4, 2)),
        (LANES % 16, pg.f64, 1, (2, 0), (2, 0)),
        (LANES // 2, pg.f64, 1, (1, 0), (2, 0)),  # Lanes n and n ^ 1 pair up.
        (LANES * 4, pg.f32, 4, (4, 0), (4, 0)),
        (LANES * 8, pg.f32, 4, (8, 4), (8, 4)),
        (LANES * 0, pg.f32, 4, (2, 0), (4, 0)),
        (LANES // 4 * 8 + LANES % 2 * 4, pg.f32, 4, (2, 0), (4, 0)),  # Lanes n and n ^ 2 do.
        (LANES % 8 * 4 + LANES // 8 * 64, pg.f32, 4, (4, 0), (4, 0)),  # Quarters never clash.
    ],
)
def test_banks(index, dtype, width, loads, stores):
    @pg.kernel
    def both(index, DTYPE: pg.Const[pg.DType], WIDTH: pg.Const[int]):
        s, at = pg.shared(2048, DTYPE), index[pg.thread_id()]
        pg.store_vector(s, at, (1,) * WIDTH)
        pg.barrier()
        pg.load_vector(s, at, WIDTH)

    found = pg.profile(both[1, 32], index, dtype, width)
    for kind, expected in (("store", stores), ("load", loads)):
        line = found.lines[line_of(both, f"pg.{kind}_vector")]
        assert (line.shared_wavefronts, line.bank_conflicts) == expected
        words = found.lanes("s", kind)._words()
        assert 1 + max(word.wavefront for word in words) == expected[0]


@pg.kernel
def transpose(a, out, PAD: pg.Const[int]):
    tile = pg.shared((32, 32 + PAD))
    x, y = pg.thread_id(0), pg.thread_id(1)
    i, j = 32 * pg.block_id(1), 32 * pg.block_id(0)
    tile[y, x] = a[i + y, j + x]
    pg.barrier()
    out[j + y, i + x] = tile[x, y]  # <i>


def test_padding_mends_a_transpose():
    launch, out = transpose[(2, 2), (32, 32)], np.zeros((64, 64), np.float32)
    plain, padded = (pg.profile(launch, floats(64, 64), out, pad) for pad in (0, 1))
    assert not out.any()
    assert (plain.bank_conflicts, padded.bank_conflicts) == (128 * 31, 0)
    assert plain.global_load_sectors == plain.global_store_sectors == 64 * 64 * 4 // 32
    assert (plain.barriers, plain.sampled, padded.findings) == (4, False, [])
    (finding,) = plain.lines[line_of(transpose, "out[j")].findings
    assert "32-way bank conflict" in finding and "pad each row by 1 element" in finding
    assert set(plain.lanes().banks.values()) == {0}
    assert padded.lanes("tile", "load", warp=3).banks == {k: (k + 3) % 32 for k in range(32)}


def test_pictures_are_well_formed_and_keep_source_as_text():
    found = pg.profile(transpose[1, (32, 32)], floats(32, 32), floats(32, 32), 0)
    for picture in (found, found.lanes(), found.lanes("out")):
        text = "".join(ElementTree.fromstring(picture._repr_html_()).itertext())
        assert "tile[x, y]  # <i>" in text and "tile[x, y]  # <i>" in repr(picture)
    assert "32 wavefronts where 1 would do" in found._repr_html_()
    assert "32 wavefronts where 1 would do" in repr(found)


def test_asking_for_lanes_that_are_not_there():
    found = pg.profile(transpose[1, (32, 32)], floats(32, 32), floats(32, 32), 0)
    with pytest.raises(pg.LaunchError, match='"tile", "load", line='):
        found.lanes("tiles")
    with pytest.raises(pg.LaunchError, match="warp 32 never"):
        found.lanes(warp=32)


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (LANES * 128, "each warp touches 32 sectors where 4 would do: the stride is 512 bytes"),
        (LANES + 1, "it starts 4 bytes into a sector"),
        (LANES % 4 + LANES // 4 * 64, "8 separate runs"),
        (LANES**2, "scattered"),
    ],
)
def test_findings_name_the_cause(index, words):
    (finding,) = gather(index).findings
    assert words in finding


def test_flops_and_helpers():
    def square(v):
        return v * v

    @pg.kernel
    def sums(x):
        i = pg.global_id()
        if i < len(x):
            v = square(x[i]) + square(x[i])
            x[i] = pg.fma(v, v, 1.0) + abs(-v)

    found = pg.profile(sums[2, 64], floats(100))
    assert found.flops == 600 == sum(line.flops for line in found.lines.values())
    assert found.lines[line_of(sums, "v = ")].flops == 300
    assert found.helpers["square"][line_of(square, "return")].flops == 200
    assert found.lines[line_of(sums, "v = ")].global_load_requests == 8  # As written: twice.


def test_divergence_and_active_lanes():
    @pg.kernel
    def branchy(x):
        t = pg.thread_id()
        if t % 4 == 0:
            x[t] = 1.0
        if t < 32:
            x[t] = 2.0
        for _ in range(t % 2):
            x[t] = 3.0

    lines = pg.profile(branchy[1, 64], floats(64)).lines
    tests = [lines[line_of(branchy, text)] for text in ("t % 4", "t < 32", "for _")]
    assert [(line.branches, line.divergent_branches) for line in tests] == [(2, 2), (2, 0), (4, 2)]
    assert [lines[line.number + 1].active_lanes for line in tests] == [8, 32, 16]
    assert [bool(line.findings) for line in tests] == [True, False, True]


def test_atomics():
    @pg.kernel
    def histogram(bins):
        pg.atomic_add(bins, pg.thread_id() % 4, 1.0)

    found = pg.profile(histogram[2, 32], floats(4))
    assert (found.atomics, found.atomic_collisions, found.flops) == (64, 56, 64)
    assert (found.global_atomic_sectors, found.global_store_sectors) == (2, 0)


@pg.kernel
def double(x):
    i = pg.global_id()
    if i < len(x):
        x[i] *= 2


def test_a_large_grid_is_sampled_and_says_so():
    n = 5000 * 1024 + 8
    found = pg.profile(double[5001, 1024], np.zeros(n, np.float32))
    assert found.sampled and found.blocks == 5001 and found.blocks_simulated < 1100
    assert (found.flops, found.global_load_sectors) == (n, n // 8)
    assert "sample" in repr(found) and "sample" in found._repr_html_()
    assert not pg.profile(double[1100, 1024], floats(8), sample=False).sampled
    assert pg.profile(double[0, 32], floats(8)).flops == 0


def test_errors_are_raised_at_once_and_the_arrays_are_left_alone():
    @pg.kernel
    def wrong(x, count):
        while count != 0:
            count -= 1
        x[pg.thread_id()] = 5.0

    x = pg.to_device(floats(4))
    with pytest.raises(pg.KernelError, match="index 4 is out of bounds"):
        pg.profile(wrong[1, 5], x, 0)
    with pytest.raises(pg.KernelError, match="budget of 500 steps"):
        pg.profile(wrong[1, 4], x, count=-1, max_steps=500)
    assert x.numpy().tolist() == [1] * 4


def test_bad_input():
    with pytest.raises(pg.LaunchError, match=r"pg.profile\(double\[blocks, threads\], x\)"):
        pg.profile(double, floats(1))
    with pytest.raises(pg.LaunchError, match="not a value of type NoneType"):
        pg.profile(None)
    with pytest.raises(pg.LaunchError, match="max_steps is 0"):
        pg.profile(double[1, 1], floats(1), max_steps=0)


def test_a_gpu_array_is_copied_with_its_strides_and_alignment(monkeypatch):
    class Pair(NamedTuple):
        x: pg.GlobalTensor

    @pg.kernel(target="cuda")
    def read(pair):
        assert pair.x[pg.thread_id()] == pg.thread_id()

    on_gpu = foreign.describe(0x7000 + 16, pg.f32, (32,), (8,), False, None, True)
    monkeypatch.setattr(foreign, "adopt", lambda value: on_gpu if value is Ellipsis else None)
    monkeypatch.setattr(arrays.device, "read", lambda array: LANES.astype(np.float32))
    assert pg.profile(read[1, 32], Pair(...)).global_load_sectors == 9


def test_the_benchmark_kernels_are_right_and_raise_no_alarm(monkeypatch):
    path = Path(__file__).parents[2] / "benchmarks" / "simulator.py"
    monkeypatch.syspath_prepend(path.parent)
    spec = importlib.util.spec_from_file_location("simulator_benchmark", path)
    benchmark = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, benchmark)
    spec.loader.exec_module(benchmark)
    for kernel, _, make in benchmark.CASES.values():
        problem = make(0.1)
        out = np.zeros_like(problem.expected)
        kernel[problem.configuration](*problem.inputs, out)
        np.testing.assert_allclose(out, problem.expected, rtol=1e-4)
