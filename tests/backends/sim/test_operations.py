"""Raw ops from pg.dialects, against Python's own arithmetic."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from mlir import ir

import playground as pg
from playground.language.dialects import arith, llvm, nvvm, vector
from playground.language.dialects import math as math_ops
from playground.sim import floats, operations
from playground.sim.program import Instruction
from playground.sim.values import DTYPES
from tests.kit import apply, array

pytestmark = pytest.mark.filterwarnings("error")


def truncated(a, b):
    return math.trunc(Fraction(a, b))


def zeros_at(end, u, bits):
    return bits - len(end(format(u, f"0{bits}b"), "0"))


# Each takes the operands as signed, then as unsigned, then the width. None is "undefined".
INTEGER_OPS = {
    "arith.addi": lambda a, b, u, v, n: a + b,
    "arith.subi": lambda a, b, u, v, n: a - b,
    "arith.muli": lambda a, b, u, v, n: a * b,
    "arith.xori": lambda a, b, u, v, n: a ^ b,
    "arith.shli": lambda a, b, u, v, n: a << v if v < n else None,
    "arith.shrsi": lambda a, b, u, v, n: a >> v if v < n else None,
    "arith.shrui": lambda a, b, u, v, n: u >> v if v < n else None,
    "arith.divsi": lambda a, b, u, v, n: truncated(a, b) if b else None,
    "arith.remsi": lambda a, b, u, v, n: a - b * truncated(a, b) if b else None,
    "arith.divui": lambda a, b, u, v, n: u // v if b else None,
    "arith.remui": lambda a, b, u, v, n: u % v if b else None,
    "arith.floordivsi": lambda a, b, u, v, n: a // b if b else None,
    "arith.ceildivsi": lambda a, b, u, v, n: -(-a // b) if b else None,
    "arith.ceildivui": lambda a, b, u, v, n: -(-u // v) if b else None,
    "arith.minsi": lambda a, b, u, v, n: min(a, b),
    "arith.maxui": lambda a, b, u, v, n: max(u, v),
    "arith.addui_extended": lambda a, b, u, v, n: (u + v) >> n,
    "arith.mulsi_extended": lambda a, b, u, v, n: a * b >> n,
    "arith.mului_extended": lambda a, b, u, v, n: u * v >> n,
    "math.ipowi": lambda a, b, u, v, n: pow(a, b, 2**n) if b >= 0 else None,
    "math.absi": lambda a, u, n: abs(a),
    "math.ctpop": lambda a, u, n: u.bit_count(),
    "math.ctlz": lambda a, u, n: zeros_at(str.lstrip, u, n),
    "math.cttz": lambda a, u, n: zeros_at(str.rstrip, u, n),
    "llvm.intr.bitreverse": lambda a, u, n: int(format(u, f"0{n}b")[::-1], 2),
    "llvm.intr.bswap": lambda a, u, n: (
        int.from_bytes(u.to_bytes(n // 8), "little") if n > 8 else None
    ),
    "llvm.intr.uadd.sat": lambda a, b, u, v, n: min(u + v, 2**n - 1) if n > 1 else None,
    "llvm.intr.ssub.sat": lambda a, b, u, v, n: (
        max(min(a - b, 2 ** (n - 1) - 1), -(2 ** (n - 1))) if n > 1 else None
    ),
    "llvm.intr.umul.with.overflow": lambda a, b, u, v, n: u * v >= 2**n if n > 1 else None,
}


@pytest.mark.parametrize("op", INTEGER_OPS)
@pytest.mark.parametrize("bits", [1, 8, 16, 32, 64])
def test_integer_ops_in_lanes_and_as_scalars(op, bits):
    reference, dtype, half = INTEGER_OPS[op], DTYPES[f"i{bits}"], 2 ** (bits - 1)
    edges = {(n + half) % 2**bits - half for n in (0, 1, -1, 2, 7, -7, 100, half, half - 1)}
    rows = list(itertools.product(edges, repeat=reference.__code__.co_argcount // 2))
    columns = [np.array(column).astype(dtype) for column in zip(*rows, strict=True)]
    function = operations.find(Instruction(op, types=[f"i{bits}"]))

    def last_result(*operands):
        with np.errstate(all="ignore"):
            result = function(*operands)
        result = result[-1] if isinstance(result, tuple) else result
        assert result.dtype == (bool if op.endswith(("addui_extended", "overflow")) else dtype)
        return result

    in_lanes = last_result(*columns)
    for k, row in enumerate(rows):
        expected = reference(*row, *(n % 2**bits for n in row), bits)
        alone = last_result(*(column[k] for column in columns))
        if expected is not None:
            assert int(in_lanes[k]) % 2**bits == int(alone) % 2**bits == expected % 2**bits, row


@pytest.mark.parametrize("op", floats.OPERATIONS)
@pytest.mark.parametrize("type_", ["f16", "bf16", "f32", "f64"])
def test_float_ops_keep_their_type_and_agree_with_f64(op, type_):
    binary = op.startswith("arith") and op != "arith.negf"
    binary = binary or op[5:] in ("copysign", "atan2", "powf", "fpowi")
    count = 3 if op in ("math.fma", "math.clampf") else 1 + binary
    values = np.array([[0.25, 1.5, -2.5, np.nan], [2, 3, 1, 1], [4, 4, 4, 4]])[:count]
    function = floats.OPERATIONS[op]
    with np.errstate(all="ignore"):
        expected = np.array(function(*values))
        narrow = values.astype(DTYPES[type_])
        lanes, alone = np.array(function(*narrow)), np.array(function(*narrow[:, 1]))
    assert lanes.dtype == alone.dtype == (bool if op.startswith("math.is") else DTYPES[type_])
    np.testing.assert_allclose(lanes.astype(float), expected.astype(float), rtol=2**-7)
    assert alone.tobytes() == lanes[..., 1].tobytes()


@pytest.mark.parametrize("dtype", [pg.f32, pg.f64])
def test_fma_rounds_once(dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype.numpy)
    a, b = random.normal(size=(2, 500)).astype(dtype.numpy)
    c = -a * b * random.choice([1, 1 + info.eps, info.eps, 1 / info.eps], 500).astype(dtype.numpy)
    a[:3], b[:3], c[:3] = (info.max, info.tiny, 0), (2, 0.3, 5), (-info.max, info.tiny, 1)
    for result, *row in zip(apply(pg.fma, a, b, c, out=dtype), a, b, c, strict=True):
        exact = operator.mul(*map(Fraction, map(float, row[:2]))) + Fraction(float(row[2]))
        rivals = np.nextafter(result, np.array([-info.max, info.max]))
        assert all(
            abs(Fraction(float(result)) - exact) <= abs(Fraction(float(x)) - exact) for x in rivals
        )


def test_minimum_and_maximum_order_zeros_and_treat_nan_as_named():
    a, b = array([0.0, -0.0, np.nan, 1], pg.f32), array([-0.0, 0.0, 2, np.nan], pg.f32)
    for op, expected in [
        (arith.maximumf, "[0.0, 0.0, nan, nan]"),
        (arith.minimumf, "[-0.0, -0.0, nan, nan]"),
        (arith.maxnumf, "[0.0, 0.0, 2.0, 1.0]"),
    ]:
        assert str(apply(op, a, b, out=pg.f32).tolist()) == expected


def test_every_float_comparison():
    a, b = array([1, 2, 3, np.nan], pg.f32), array([2, 2, 2, 2], pg.f32)
    ordered = {"EQ": "010", "GT": "001", "GE": "011", "LT": "100", "LE": "110", "NE": "101"}
    table = {"ORD": "1110", "UNO": "0001", "AlwaysTrue": "1111", "AlwaysFalse": "0000"}
    table |= {p + name: row + nan for name, row in ordered.items() for p, nan in ("O0", "U1")}
    for name, row in table.items():
        compare = floats.comparison(name.lower())
        assert "".join(str(int(each)) for each in compare(a, b)) == row, name
    predicate = arith.CmpFPredicate.ULT
    assert apply(lambda x, y: arith.cmpf(predicate, x, y), a, b).tolist() == [1, 0, 0, 1]


def test_rounding_modes():
    x = np.array([1 + 2**-11, -1 - 2**-11, 1 + 2**-12, 2, 1e9], np.float32)
    up = 1 + 2**-10
    for mode, expected in {
        "to_nearest_even": [1, -1, 1, 2, np.inf],
        "to_nearest_away": [up, -up, 1, 2, np.inf],
        "toward_zero": [1, -1, 1, 2, 65504],
        "upward": [up, -1, up, 2, np.inf],
        "downward": [1, -up, 1, 2, 65504],
    }.items():
        with np.errstate(all="ignore"):
            assert floats.convert(x, DTYPES["f16"], mode).tolist() == expected, mode


def test_the_llvm_dialect():
    def mixed(x):
        wide = llvm.zext(pg.i64, llvm.intr_bswap(x))
        return llvm.lshr(wide, pg.i64(24)) + llvm.sext(pg.i64, llvm.intr_smin(x, pg.i32(0)))

    def rotate(x):
        return llvm.intr_fshl(x, x, pg.i32(4))

    assert apply(mixed, array([5, -2], pg.i32)).tolist() == [5, 254 - 2]
    assert apply(rotate, array([0x12345678], pg.i32)).tolist() == [0x23456781]


def test_an_intrinsic_called_by_name():
    def leading_zeros(x):
        return llvm.call_intrinsic(pg.i32, "llvm.ctlz.i32", [x, pg.bool_(False)], [], [])

    assert apply(leading_zeros, array([1, 255, 0], pg.i32)).tolist() == [31, 24, 32]


def vector_of(count, dtype):
    return ir.VectorType.get([count], dtype.ir_type())


vector_of.__module__ = "playground"  # Runs while tracing.


@pytest.mark.parametrize("dtype", [pg.f16, pg.bf16, pg.f32])
def test_vectors(dtype):
    def norm(x, y):
        pair = vector.from_elements(vector_of(2, dtype), [x, y])
        ones = vector.broadcast(vector_of(2, dtype), dtype(1))
        squares = math_ops.fma(pair, pair, ones)
        swapped = vector.shuffle(squares, pair, [1, 2])
        return vector.reduction(dtype, vector.CombiningKind.ADD, swapped)

    assert apply(norm, array([1, 2], dtype), array([3, 4], dtype), out=dtype).tolist() == [11, 19]


def test_a_bitcast_between_a_vector_and_a_word():
    def high_half(x):
        return vector.extract(llvm.bitcast(vector_of(2, pg.i16), x), [], [1])

    assert apply(high_half, array([0x10002, 0x30004], pg.i32)).tolist() == [1, 3]


def test_special_registers_and_votes():
    @pg.kernel
    def look(out):
        t = pg.thread_id() + 8 * pg.thread_id(1)
        out[0, t] = nvvm.read_ptx_sreg_laneid(pg.i32)
        out[1, t] = nvvm.read_ptx_sreg_warpsize(pg.i32)
        out[2, t] = nvvm.read_ptx_sreg_lanemask_lt(pg.i32)
        out[3, t] = nvvm.read_ptx_sreg_lanemask_gt(pg.i32)
        nvvm.memory_barrier(nvvm.MemScopeKind.GPU)
        out[4, t] = nvvm.vote_sync(pg.bool_, pg.i32(-1), t < 5, nvvm.VoteSyncKind.any)
        out[5, t] = nvvm.vote_sync(pg.bool_, pg.i32(-1), t > 5, nvvm.VoteSyncKind.all)
        out[6, t] = nvvm.vote_sync(pg.bool_, pg.i32(-1), t < 5, nvvm.VoteSyncKind.uni)
        # Segments of 8 lanes, as in CUDA's __shfl_down_sync(mask, t, 2, 8).
        out[7, t] = nvvm.shfl_sync(pg.i32, pg.i32(-1), pg.i32(t), 2, 0x181F, nvvm.ShflKind.down)

    out = np.zeros((8, 40), np.int32)
    look[1, (8, 5)](out)
    assert out[:, 3].tolist() == [3, 32, 7, -16, 1, 0, 0, 5]
    assert out[:, 38].tolist() == [6, 32, 63, -128, 0, 1, 1, 38]


def test_an_op_that_cannot_be_simulated_names_a_target_that_runs_it():
    with pytest.raises(pg.CompileError, match=r'(?s)sreg\.clock.*read_ptx_sreg_clock.*"cuda"'):
        apply(lambda x: nvvm.read_ptx_sreg_clock(pg.i32), array([1]))
