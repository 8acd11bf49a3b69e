"""The other files' kernels for sm_100, where they keep their accumulators in tensor memory."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import playground as pg
from tests.ptx.triton import test_attention as attention
from tests.ptx.triton import test_descriptors as descriptors
from tests.ptx.triton import test_matmul as pointers
from tests.ptx.triton.launcher import IS_OLD, Descriptor, Launcher, assert_close, normal, tl, triton


@pytest.mark.parametrize(
    ("dtype", "tolerance", "kind", "options"),
    [
        pytest.param(np.float16, 1e-4, "f16", {}, id="64 rows"),
        pytest.param(np.float16, 0.1, "f16", dict(total=tl.float16), id="f16 sums"),
        pytest.param(
            bfloat16, 1e-4, "f16", dict(tile=(128, 64, 64), transposed=True, num_warps=8), id="bf16"
        ),
        pytest.param(np.float32, 0.06, "tf32", dict(mode="tf32", transposed=True), id="tf32"),
        pytest.param(float8_e4m3fn, 1e-3, "f8f6f4", dict(tile=(128, 32, 64)), id="e4m3"),
        pytest.param(float8_e5m2, 1e-3, "f8f6f4", dict(transposed=True), id="e5m2"),
        pytest.param(
            *(np.int8, 0, "i8", dict(total=tl.int32, tile=(64, 64, 64))),
            id="i8",
            marks=pytest.mark.skipif(IS_OLD, reason="this Triton has no tcgen05 for integers"),
        ),
    ],
)
def test_matmul_through_pointers(blackwell, dtype, tolerance, kind, options):
    ptx = pointers.check_matmul(blackwell, dtype, tolerance, **options)
    assert f"tcgen05.mma.cta_group::1.kind::{kind}" in ptx


@pytest.mark.parametrize(("rows", "depth", "specialize"), [(64, 16, False), (128, 64, True)])
def test_matmul_through_descriptors(blackwell, rows, depth, specialize):
    a, b = normal(200, 272, dtype=np.float16), normal(144, 272, dtype=np.float16)
    c = np.zeros((200, 144), np.float16)
    given = map(Descriptor, (a, b, c), [(rows, depth), (64, depth), (rows, 64)])
    grid = triton.cdiv(200, rows), 3
    ptx = blackwell(descriptors.matmul, grid, *given, 272, SPECIALIZE=specialize)
    descriptors.check_product(a, b, c)
    assert "tcgen05.mma" in ptx and ("setmaxnreg" in ptx) == specialize


def test_persistent_matmul(blackwell):
    a, b = normal(200, 272, dtype=np.float16), normal(144, 272, dtype=np.float16)
    c = np.zeros((200, 144), np.float16)
    given = map(Descriptor, (a, b, c), [(128, 64), (64, 64), (128, 32)])
    ptx = blackwell(descriptors.persistent_matmul, 2, *given, 200, 144, 272, SPECIALIZE=False)
    descriptors.check_product(a, b, c)
    assert "tcgen05.mma" in ptx


@pytest.mark.parametrize(("block", "causal"), [(64, False), (128, True)])
def test_attention(blackwell, block, causal):
    q, k, v = normal(3, 2, 150, 64, dtype=np.float16)
    out, log_mass = np.zeros_like(q), np.zeros((2, 150), np.float32)
    grid, sizes = (triton.cdiv(150, block), 2), dict(D=64, BLOCK=block, CAUSAL=causal)
    ptx = blackwell(attention.attention, grid, q, k, v, out, log_mass, 150, **sizes)
    assert_close(out, attention.expected_weights(q, k, causal) @ v, 2e-3)
    assert "tcgen05.mma" in ptx


@pytest.mark.parametrize("specialize", [False, True])
def test_attention_through_descriptors(blackwell, specialize):
    q, k, v = normal(3, 1, 256, 64, dtype=np.float16)
    out = np.zeros_like(q)
    given = map(Descriptor, (q[0], k[0], v[0], out[0]), [(128, 64), (64, 64), (64, 64), (128, 64)])
    ptx = blackwell(attention.attention_by_descriptors, (2, 1), *given, 256, SPECIALIZE=specialize)
    assert_close(out, attention.expected_weights(q, k, False) @ v, 2e-3)
    assert "tcgen05.mma" in ptx and ("setmaxnreg" in ptx) == specialize


def test_estimates_with_and_without_specialized_warps():
    """Both keep a ring of loads ahead of the products, so each takes about its largest limit."""
    a, b, c = np.zeros((3, 4096, 4096), np.float16)
    options = dict(num_stages=4, ptx_version=87)  # Triton's newest may be too new to assemble.
    for specialize in (False, True):
        given = map(Descriptor, (a, b, c), [(128, 64), (256, 64), (128, 256)])
        _, launch, values = Launcher(100, "ptx").prepare(
            descriptors.matmul, (32, 16), *given, 4096, SPECIALIZE=specialize, **options
        )
        estimate = pg.estimate(launch, *values, gpu="B200")
        assert estimate.work.flops == pytest.approx(2 * 4096**3, rel=1e-3)
        assert estimate.seconds < 1.25 * max(estimate.limits.values())
