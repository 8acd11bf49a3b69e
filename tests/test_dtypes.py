"""The facts in the table of dtypes, against NumPy's, MLIR's and Python's own."""

import math
import struct

import ml_dtypes
import numpy as np
import pytest
from mlir import ir

import playground as pg
from playground import dtypes
from playground.ir.context import new_context

FP8 = dtypes.DType("f8", "float", np.dtype(ml_dtypes.float8_e5m2), "f8E5M2", 12)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_a_row_is_exported_and_found_by_each_of_its_names(dtype):
    assert getattr(pg, dtype.name) is dtypes.find_dtype(dtype.numpy) is dtype
    assert dtypes.BY_DLPACK[dtype.dlpack_code, 8 * dtype.itemsize] is dtype
    with new_context():
        assert dtype.ir_type() == ir.Type.parse(dtype.mlir_name)
        assert dtypes.from_ir(dtype.ir_type(), dtype.kind == "unsigned") is dtype
    if dtype.struct_code:
        assert struct.pack(f"<{dtype.struct_code}", 3) == np.array(3, dtype.numpy).tobytes()


@pytest.mark.parametrize("dtype", [*dtypes.NARROW_FLOATS, FP8], ids=str)
def test_a_row_is_enough_to_round_a_narrow_float(dtype):
    assert dtype.is_narrow_float
    bits = np.random.default_rng(0).integers(0, 2**32, 2000, np.uint32)
    edges = np.array([dtype.largest, 2.0 ** (dtype.exponents[0] - dtype.precision)], np.float32)
    numbers = np.concatenate([bits.view(np.float32), edges, edges * np.float32(1.001)])
    numbers = numbers[np.isfinite(numbers)]
    with np.errstate(over="ignore"):
        expected = numbers.astype(dtype.numpy).astype(float)
    assert [dtype.round(float(number)) for number in numbers] == expected.tolist()
    assert dtype.round(-1.5 * dtype.largest) == -math.inf
