import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import playground as pg
from tests.ptx.nvrtc.programs import Program, integers, launched


@pytest.fixture(params=[80, 90])
def program(request):
    return Program("hardware.cu", "-lineinfo", capability=request.param)


@pytest.mark.parametrize(
    ("name", "threads"),
    [
        ("arrive_then_wait", 64),
        ("copy_on_a_barrier", 64),
        ("producers_and_consumers", 128),
        ("block_pipeline", 64),
        ("thread_pipeline", 64),
        ("pipeline_primitives", 64),
    ],
)
def test_barriers_and_pipelines(program, name, threads):
    x = integers((5, 64))
    assert_array_equal(launched(getattr(program, name)[1, threads], x.shape, x, 5), x[:, ::-1])


@pytest.mark.parametrize("name", ["turns_by_named_barrier", "turns_by_mbarrier"])
@pytest.mark.parametrize("threads", [64, 96])
def test_any_barrier_passes_on_a_handoff(program, name, threads):
    x = integers((3, 64))
    out = launched(getattr(program, name)[3, threads], 64, x, np.zeros(1, np.int32))
    assert_array_equal(out, x.sum(0))


@pytest.mark.parametrize(
    ("name", "inputs", "sums", "warps"),
    [
        ("f16", np.float16, np.float32, 4),
        ("f16_sums", np.float16, np.float16, 4),
        ("bf16", ml_dtypes.bfloat16, np.float32, 4),
        ("tf32", np.float32, np.float32, 4),
        ("s8", np.int8, np.int32, 4),
        ("f64", np.float64, np.float64, 16),
    ],
)
def test_wmma(program, name, inputs, sums, warps):
    a, b, c = integers((3, 32, 32), -5, 6)
    launch = getattr(program, f"wmma_{name}")[1, 32 * warps]
    launch(out := c.astype(sums), a.astype(inputs), b.astype(inputs))
    assert_array_equal(out, a @ b.T + 2 * c)


def test_tensor_maps_by_pointer_and_by_value():
    x, out = integers((7, 40)), np.zeros((7, 40), np.int32)
    kernel = Program("hardware.cu", "-lineinfo", capability=90).tensor_copies
    kernel[(3, 2), 64](pg.tensor_map(out, (4, 16)), pg.tensor_map(x, (4, 16)))
    assert_array_equal(out, 2 * x)


def test_atomics_of_128_bits():
    pairs, sums = np.array([[0, 0], [5, 6], [0, 0]]), np.zeros(4, np.float32)
    kernel = Program("hardware.cu", "-lineinfo", capability=90).wide_atomics
    kernel[1, 40](pairs, sums, np.zeros(32, np.int32))
    assert pairs.tolist() == [[40, 780], [7, -7], [5, 6]]
    assert sums.tolist() == [40, 80, 780, 0]
