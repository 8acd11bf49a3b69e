import copy
import inspect
import types
from typing import NamedTuple

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import arith as upstream

import playground as pg
from playground.ir.context import new_context
from tests.kit import apply, array, line_of, type_of

arith, math, memref = pg.dialects.arith, pg.dialects.math, pg.dialects.memref
nvvm, scf, vector = pg.dialects.nvvm, pg.dialects.scf, pg.dialects.vector


class Wrapper:
    def __init__(self, value):
        self.value, self.seen = value, None

    def ir_value(self, loc=None, ip=None):
        self.seen = loc, ip
        return self.value


class Pair(NamedTuple):
    first: object
    second: object


def proxy_of(**members):
    module = types.ModuleType("fake")
    vars(module).update(members)
    return pg.DialectProxy(module)


@pytest.fixture
def block():
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            yield module.body


def test_values_are_unwrapped_wherever_they_stand():
    proxy = proxy_of(echo=lambda *args, **kwargs: (args, kwargs))
    w = Wrapper("v")
    args, kwargs = proxy.echo(w, [w, (w, 1)], Pair(w, 2.5), key={"k": w, "flag": True})
    assert args == ("v", ["v", ("v", 1)], Pair("v", 2.5)) and type(args[2]) is Pair
    assert kwargs == {"key": {"k": "v", "flag": True}}


def test_loc_and_ip_reach_the_conversion_and_the_op(block):
    one = upstream.constant(ir.F32Type.get(), 1.0)
    wrapper, place, point = Wrapper(one), ir.Location.name("here"), ir.InsertionPoint(block)
    result = arith.addf(wrapper, 2.0, loc=place, ip=point)
    assert wrapper.seen == (place, point)
    assert result.location == result.owner.operands[1].location == place
    assert proxy_of(plain=lambda x: x).plain(wrapper, loc=place) == one


def test_a_type_error_is_not_retried():
    calls = []

    def broken(x, loc=None):
        calls.append(x)
        raise TypeError("real")

    with pytest.raises(TypeError, match="real"):
        proxy_of(broken=broken).broken(1)
    assert calls == [1]


def test_it_looks_like_the_module(block):
    assert arith.addf is arith.addf and copy.copy(arith).addf is arith.addf
    assert (arith.addf.__name__, arith.AddFOp.__doc__) == ("addf", upstream.AddFOp.__doc__)
    assert inspect.signature(arith.addf) == inspect.signature(upstream.addf)
    assert inspect.signature(arith.AddFOp) == inspect.signature(upstream.AddFOp)
    assert arith.CmpIPredicate is upstream.CmpIPredicate and "AddFOp" in dir(arith)
    assert arith.AddFOp.OPERATION_NAME == "arith.addf"
    op = arith.AddFOp(arith.constant(pg.f32, 1.0), 2.0)
    assert isinstance(op, arith.AddFOp) and not isinstance(op, arith.MulFOp)
    assert not hasattr(arith, "no_such_op")


def test_results_are_language_values(target):
    def raw(v):
        return math.ctpop(v) + arith.AddIOp(v, 1).result + arith.extui(pg.i64, rhs(v))

    def rhs(v):
        return arith.select(v > 3, 10, pg.u8(20))

    assert apply(raw, array([255, 3], pg.u8)).tolist() == [8 + 0 + 10, 2 + 4 + 20]


def test_an_integer_power_and_no_kernel(target):
    assert apply(math.fpowi, array([1.5], pg.f32), array([-2], pg.i32), out=pg.f32) == np.float32(
        1 / 2.25
    )
    with pytest.raises(pg.CompileError, match=r"arith\.addf needs a kernel"):
        arith.addf(1.0, 2.0)


def test_results_are_unsigned_when_the_operands_were():
    assert type_of(math.ctpop, pg.u16) is pg.u16
    assert type_of(lambda a, b: arith.addi(a, b), pg.u16, pg.i16) is pg.i16
    assert type_of(lambda a: arith.trunci(pg.u8, a), pg.i32) is pg.u8


def test_memory_vectors_and_regions(target):
    @pg.kernel
    def raw(x, out):
        t = pg.thread_id()
        four = vector.load(ir.VectorType.get([4], pg.f32.ir_type()), x, [t * 4])
        total = vector.reduction(pg.f32, vector.CombiningKind.ADD, arith.mulf(four, 2.0))
        branch = scf.IfOp(t != 1)
        with ir.InsertionPoint(branch.then_block):
            memref.store(total + memref.load(x, [0]), out, [t])
            scf.yield_([])

    out = np.zeros(3, np.float32)
    raw[1, 3](np.arange(1, 13, dtype=np.float32), out)
    assert out.tolist() == [21, 0, 85]


def test_the_nvvm_ops_that_every_target_runs(target):
    def raw(v):
        lane = nvvm.read_ptx_sreg_laneid(pg.i32)
        below = math.ctpop(nvvm.read_ptx_sreg_lanemask_lt(pg.u32))
        nvvm.bar_warp_sync(-1)
        moved = nvvm.shfl_sync(pg.i32, -1, lane, 1, 0x181F, nvvm.ShflKind.down)
        return moved + 100 * below + nvvm.vote_sync(pg.bool_, -1, v == 3, nvvm.VoteSyncKind.any)

    expected = [k % 32 + (k % 8 < 7) + 100 * (k % 32) + (k < 32) for k in range(64)]
    assert apply(raw, np.arange(64), block=64).tolist() == expected


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda v: arith.addf(v, "one"), "`rhs` must be a value, but is 'one'"),
        (lambda v: arith.addf(v), "missing a required argument: 'rhs'"),
        (lambda v: arith.addi(v, v), "`lhs` is a run-time f32"),
        (lambda v: arith.cmpf("sideways", v, v), "`predicate` is 'sideways'"),
        (lambda v: memref.load(v, [0]), "`memref` is a run-time f32"),
        (lambda v: arith.addff(v, v), "did you mean `addf`"),
    ],
)
def test_misuse_names_the_argument(misuse, words):
    with pytest.raises(pg.CompileError) as caught:
        type_of(misuse, pg.f32)
    assert words in str(caught.value) and caught.value.quotes[0].function == "<lambda>"


@pytest.mark.parametrize("name", ["cpu", "sim"])
def test_an_op_that_a_target_lacks_names_one_that_has_it(name):
    @pg.kernel
    def clock(out):
        out[0] = nvvm.read_ptx_sreg_smid(pg.i32)

    with pytest.raises(pg.CompileError, match=r"(?s)smid.*cuda") as caught:
        clock.on(name)[1, 1](array([0]))
    assert caught.value.quotes[0].line == line_of(clock, "smid")
    assert "%smid" in clock.compile(array([0]), target="sm_80").ptx


def test_narrowing_a_float_keeps_its_rounding_mode(target):
    kinds = arith.RoundingMode
    # For each mode, which of the first seven numbers below it rounds away from zero.
    outwards = {
        kinds.toward_zero: [0, 0, 0, 0, 0, 0, 0],
        kinds.upward: [1, 1, 1, 0, 0, 0, 0],
        kinds.downward: [0, 0, 0, 1, 1, 1, 0],
        kinds.to_nearest_even: [0, 0, 1, 0, 0, 1, 0],
        kinds.to_nearest_away: [0, 1, 1, 0, 1, 1, 0],
    }
    modes, casts = tuple(outwards), ((pg.f64, pg.f32), (pg.f64, pg.f16), (pg.f32, pg.bf16))

    @pg.kernel
    def narrow(x, out):
        i = pg.thread_id()
        for j, (wide, dtype) in enumerate(casts):
            for k, mode in enumerate(modes):
                out[j, k, i] = arith.truncf(dtype, wide(x[j, i]), roundingmode=mode)

    ulps = np.array([[2.0 ** (1 - dtype.precision)] for _, dtype in casts])
    signs, parts = np.array([1, 1, 1, -1, -1, -1, 1]), [0.25, 0.5, 0.75, 0.25, 0.5, 0.75, 0]
    x = np.hstack([signs * (1 + ulps * parts), [[np.inf, np.nan, 0]] * 3])
    narrow[1, 10](x, out := np.zeros((3, 5, 10)))
    for k, steps in enumerate(outwards.values()):
        np.testing.assert_array_equal(out[:, k], np.hstack([signs * (1 + ulps * steps), x[:, 7:]]))
