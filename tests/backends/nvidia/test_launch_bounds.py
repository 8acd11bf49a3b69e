"""A launch's code fits its block, as NVIDIA's assembler counts registers."""

import dataclasses

import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia import assembler, occupancy
from playground.backends.nvidia.chips import CHIPS
from playground.backends.nvidia.launch_bounds import LaunchBound
from playground.runtime import observers
from tests.kit import example

KEPT = 90


def hoard(x):
    kept, own = pg.registers(KEPT), x[pg.thread_id(0) + pg.block_dim(0) * pg.thread_id(1)]
    for k in pg.static_range(KEPT):
        kept[k] = own[k]
    pg.barrier()
    for k in pg.static_range(KEPT):
        own[KEPT - 1 - k] = kept[k] + 1


hoard = pg.kernel(hoard, checked=False)
X = np.arange(1024 * KEPT, dtype=np.float32).reshape(1024, KEPT)


def test_the_budget_is_the_most_that_fits():
    for threads in range(257, 1025):
        bound = LaunchBound.for_block((threads, 1, 1)).threads
        most = occupancy.register_budget(bound)
        assert occupancy.occupancy(CHIPS["sm_80"], bound, most, 0).blocks == 1
        assert occupancy.occupancy(CHIPS["sm_80"], threads, most + 1, 0).blocks == 0
    assert LaunchBound.for_block((16, 4, 4)) is None


@pytest.mark.parametrize("max_registers", [None, 100])
def test_the_driver_gets_code_that_fits_the_block(fake, max_registers):
    kernel, x = hoard.options(max_registers=max_registers), pg.to_device(X)
    compiled = kernel.compile(x)
    assert compiled.resources.registers > KEPT
    for block in 32, (16, 16), (25, 32), 896, (32, 32), 1000:
        kernel[1, block](x)
    small, medium, large = fake.modules.values()
    assert small == compiled.ptx and large == kernel.last_compiled().ptx
    for text, most in (medium, 72), (large, 64):
        build = dataclasses.replace(compiled._build, code=text.encode())
        assert assembler.assemble(build, "sm_80").resources.registers <= most
    assert compiled.occupancy(1024).blocks == 1


def test_a_smaller_max_registers_is_kept():
    compiled = hoard.options(max_registers=40).compile(X, target="sm_80")
    assert compiled.for_block(512).resources.registers <= 40


def test_a_block_can_be_too_large_for_a_wgmma():
    compiled = example("wgmma_matmul")["matmul"].compile(target="sm_90")
    assert compiled.occupancy(288).blocks == 1
    too_large = compiled.occupancy(1024)
    assert (too_large.blocks, too_large.limit) == (0, "registers")
    with pytest.raises(pg.CompileError, match="registers at once, but a thread has only 64"):
        _ = compiled.for_block(1024).resources


def test_a_bound_needs_no_compile_and_no_assembler(monkeypatch):
    class Compiles(observers.Observer):
        def built(self, event):
            assert event.cached

    kernel, x = hoard.on("ptx"), X.copy()
    kernel.compile(x)
    monkeypatch.setattr(assembler, "_require", None)
    with observers.observing(Compiles()):
        kernel[1, 300](x)
    np.testing.assert_array_equal(x[:300], X[:300, ::-1] + 1)
    assert ".maxntid 384" in kernel.last_compiled().stage("ptx").text


@pytest.mark.parametrize("shown_for", [1, 512])
def test_edited_ptx_serves_every_block(shown_for):
    @pg.kernel
    def one(x):
        x[pg.thread_id()] = 1

    x = np.zeros(1024, np.float32)
    compiled = one.compile(x, target="ptx").for_block(shown_for)
    text = compiled.stage("ptx").text.replace("1065353216", "1073741824")
    edited = compiled.edit("ptx", text).kernel
    for threads in 4, 512, 1024:
        edited[1, threads](x)
        assert x.sum() == 2 * threads
    assert edited.last_compiled().stage("edit").grep("maxntid") == [".maxntid 1024"]


@pytest.mark.parametrize("warps", [16, 32])
def test_a_tile_kernel_fits_with_its_producer(warps):
    @pg.tile_kernel(num_warps=warps)
    def product(a, b, c):
        acc = pg.zeros((256, 128), pg.f32)
        for k in range(pg.cdiv(a.shape[1], 16)):
            acc = pg.dot(pg.load(a, (0, k), (256, 16)), pg.load(b, (k, 0), (16, 128)), acc)
        pg.store(c, (0, 0), acc)

    compiled = product.compile(*np.zeros((3, 256, 256), np.float16), target="sm_90")
    assert compiled.threads == {16: 640, 32: 1024}[warps]
    assert compiled.occupancy().blocks == 1
