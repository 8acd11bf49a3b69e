"""Gluon, Triton's lower-level language, reaches the forms of tcgen05 that Triton seldom picks."""

import numpy as np
import pytest

from tests.ptx.triton.launcher import IS_OLD, integers

gluon = pytest.importorskip("triton.experimental.gluon")
gl = pytest.importorskip("triton.experimental.gluon.language")
nv = pytest.importorskip("triton.experimental.gluon.language.nvidia.blackwell")


@gluon.constexpr_function
def registers_for(cells, shape):
    """The layout in which this `shape` of tcgen05.ld has a tile of tensor memory of this type."""
    if IS_OLD:
        return nv.get_tmem_reg_layout(cells.element_ty, cells.shape, cells.layout, 4, shape)
    return cells.get_reg_layout(4, shape)


@gluon.jit
def offsets(M: gl.constexpr, N: gl.constexpr, layout: gl.constexpr):
    rows = gl.arange(0, M, gl.SliceLayout(1, layout))
    return rows[:, None] * N + gl.arange(0, N, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def reload(x, out, STRIDE: gl.constexpr, FIRST: gl.constexpr, SECOND: gl.constexpr):
    """It stores in one shape and loads in another."""
    cells: gl.constexpr = nv.TensorMemoryLayout((128, 64), STRIDE)
    held = nv.allocate_tensor_memory(x.dtype.element_ty, (128, 64), cells)
    first: gl.constexpr = registers_for(held.type, FIRST)
    second: gl.constexpr = registers_for(held.type, SECOND)
    held.store(gl.load(x + offsets(128, 64, first)))
    gl.store(out + offsets(128, 64, second), held.load(second))


@pytest.mark.parametrize(
    ("dtype", "first", "second"),
    [
        (np.float32, "32x32b", "16x64b"),
        (np.float32, "16x128b", "32x32b"),
        (np.float32, "32x32b", "16x256b"),
        (np.float16, "16x256b", "32x32b"),
    ],
)
def test_shapes(blackwell, dtype, first, second):
    x, out = integers(0, 2048, 128, 64, dtype=dtype), np.zeros((128, 64), dtype)
    ptx = blackwell(reload, 1, x, out, STRIDE=4 // x.itemsize, FIRST=first, SECOND=second)
    np.testing.assert_array_equal(out, x)
    assert f"st.sync.aligned.{first}" in ptx and f"ld.sync.aligned.{second}" in ptx
    assert ("unpack::16b" in ptx) == (dtype == np.float16)


@gluon.jit
def in_shared(x, M: gl.constexpr, N: gl.constexpr, SWIZZLE: gl.constexpr):
    dtype: gl.constexpr = x.dtype.element_ty
    values = gl.load(x + offsets(M, N, gl.BlockedLayout([1, 4], [8, 4], [4, 1], [1, 0])))
    layout: gl.constexpr = gl.NVMMASharedLayout(SWIZZLE, dtype.primitive_bitwidth, rank=2)
    return gl.allocate_shared_memory(dtype, [M, N], layout, values)


@gluon.jit
def copy_and_multiply(a, b, c, SWIZZLE: gl.constexpr):
    """C gets into tensor memory by a copy, which the product then queues up behind."""
    dtype: gl.constexpr = c.dtype.element_ty
    left, right = in_shared(a, 128, 128, SWIZZLE), in_shared(b, 64, 128, SWIZZLE)
    start = in_shared(c, 128, 64, SWIZZLE)
    done = gl.allocate_shared_memory(gl.int64, [1], nv.mbarrier.MBarrierLayout())
    nv.mbarrier.init(done, 1)
    nv.fence_async_shared()
    cells: gl.constexpr = nv.TensorMemoryLayout((128, 64), 1)
    total = nv.allocate_tensor_memory(dtype, (128, 64), cells)
    nv.tcgen05_copy(start, total)
    nv.tcgen05_mma(left, right.permute((1, 0)), total)
    nv.tcgen05_commit(done)
    nv.mbarrier.wait(done, 0)
    layout: gl.constexpr = registers_for(total.type, "32x32b")
    gl.store(c + offsets(128, 64, layout), total.load(layout))


@pytest.mark.parametrize("swizzle", [32, 128])
def test_a_copy_and_then_a_product(blackwell, swizzle):
    a, b = integers(-9, 9, 128, 128, dtype=np.float16), integers(-9, 9, 64, 128, dtype=np.float16)
    c = integers(-9, 9, 128, 64, dtype=np.float32)
    expected = c + a.astype(np.float32) @ b.T
    ptx = blackwell(copy_and_multiply, 1, a, b, c, SWIZZLE=swizzle)
    np.testing.assert_array_equal(c, expected)
    assert "tcgen05.cp" in ptx and "tcgen05.mma" in ptx
