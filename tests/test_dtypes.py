"""The facts in the table of dtypes, against NumPy's, MLIR's and Python's own."""

import copy
import math
import pickle
import struct

import ml_dtypes
import numpy as np
import pytest
from mlir import ir

import playground as pg
from playground import dtypes
from playground.backends import compiler
from playground.backends.sim.target import SimPipeline
from playground.ir import edit
from playground.ir.context import new_context
from playground.ir.pass_manager import Refusal
from playground.language import scope
from playground.language.casts import cast
from playground.language.values import Scalar


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_a_row_is_exported_and_found_by_each_of_its_names(dtype):
    assert getattr(pg, dtype.name) is dtypes.find_dtype(dtype.numpy) is dtype
    assert dtypes.BY_DLPACK[dtype.dlpack_code, 8 * dtype.itemsize] is dtype
    with new_context():
        assert dtype.ir_type() == ir.Type.parse(dtype.mlir_name)
        assert dtypes.from_ir(dtype.ir_type(), dtype.kind == "unsigned") is dtype
    if dtype.struct_code:
        assert struct.pack(f"<{dtype.struct_code}", 3) == np.array(3, dtype.numpy).tobytes()


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_a_dtype_compares_and_hashes_as_numpys_does(dtype):
    real = dtype.numpy
    others = [int, float, bool, str, "nonsense", ">f4", 3, ()]
    for each in dtypes.BY_NUMPY:
        others += [each, each.type, each.name, each.str, each.char]
    for other in others:
        expected = real == other
        assert (dtype == other, other == dtype, dtype in [other]) == (expected,) * 3, other
        assert (dtype != other, other != dtype) == (not expected,) * 2, other
    assert [each for each in dtypes.ALL if each == dtype] == [dtype]
    assert {real: 1}[dtype] == {dtype: 1}[real] == 1
    assert dtype not in [None]
    assert copy.deepcopy(dtype) is pickle.loads(pickle.dumps(dtype)) is dtype


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_numpy_takes_a_dtype_as_its_own(dtype):
    questions = [
        np.dtype,
        lambda d: np.ones(2, d).dtype,
        lambda d: np.ones(2).astype(d).dtype,
        lambda d: [np.issubdtype(d, each) for each in (np.floating, np.integer, np.number)],
        lambda d: (np.result_type(d, np.int8), np.promote_types(d, "?")),
        lambda d: (np.can_cast(d, np.float32), np.can_cast(np.int16, d)),
        lambda d: (d.kind, d.itemsize, d.type, d.char, d.str, d.name, str(d), d.isnative),
        lambda d: (d.kind in "iu", {d.kind}, isinstance(d, np.dtype)),
        lambda d: ("float" in str(d), d.name.startswith("uint"), d.name != "int8"),
    ]
    if dtype is not pg.bool_:
        questions.append(lambda d: (ml_dtypes.finfo if dtype.is_float else np.iinfo)(d).max)
    assert [ask(dtype) for ask in questions] == [ask(dtype.numpy) for ask in questions]


def test_a_dtype_keeps_our_words_beside_numpys():
    assert f"{pg.f32} {pg.u8.name} {pg.bf16!r}" == "f32 u8 bf16"
    assert (pg.f32.name, pg.f32.kind, pg.u8.kind) == ("f32", "float", "unsigned")
    assert pickle.loads(pickle.dumps(pg.f32.name)) == "float32"


def test_a_string_names_a_dtype_unless_it_could_mean_two():
    assert dtypes.require_dtype("float32") is dtypes.require_dtype("f4") is pg.f32
    with pytest.raises(pg.CompileError, match="'i8' is not a dtype"):
        dtypes.require_dtype("i8")


@pytest.mark.parametrize("dtype", dtypes.NARROW_FLOATS, ids=str)
def test_a_row_is_enough_to_round_a_narrow_float(dtype):
    assert dtype.is_narrow_float
    bits = np.random.default_rng(0).integers(0, 2**32, 2000, np.uint32)
    edges = np.array([dtype.largest, 2.0 ** (dtype.exponents[0] - dtype.precision)], np.float32)
    numbers = np.concatenate([bits.view(np.float32), edges, edges * np.float32(1.001)])
    numbers = numbers[np.isfinite(numbers)]
    limit = dtype.largest if dtype.is_fp8 else math.inf
    with np.errstate(over="ignore"):
        expected = numbers.clip(-limit, limit).astype(dtype.numpy).astype(float)
    assert [dtype.round(float(number)) for number in numbers] == expected.tolist()
    assert dtype.round(-1.5 * dtype.largest) == -limit


@pytest.mark.parametrize(("source", "to"), [(pg.f8e5m2, pg.f16), (pg.bf16, pg.f8e4m3)], ids=str)
def test_a_cast_between_narrow_floats_goes_through_f32(source, to):
    """`widen-halves` expects no op to convert one narrow float straight to another."""
    with new_context(), ir.Location.unknown() as location:
        module = ir.Module.create()
        with ir.InsertionPoint(module.body), scope.in_pass(module.body):
            cast(Scalar(module.body.add_argument(source.ir_type(), location), source), to)
        made = [(edit.name(op), str(op.result.type)) for op in module.body]
    assert made == [("arith.extf", "f32"), ("arith.truncf", to.mlir_name)]


def test_the_error_for_a_type_that_llvm_lacks_names_the_pass():
    text = """gpu.module @kernels {
      gpu.func @k(%x: memref<f6E3M2FN, 1>) kernel {
        %v = memref.load %x[] : memref<f6E3M2FN, 1>
        gpu.return
      }
    }"""
    with pytest.raises(Refusal, match="must be LLVM type") as caught:
        compiler.build(compiler.Request(text, SimPipeline("sm_80", True, None)))
    assert "the pass `lower-tensors`" in caught.value.fix
