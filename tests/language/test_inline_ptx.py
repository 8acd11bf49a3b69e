"""`pg.inline_ptx`."""

import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia.passes.check_inline_ptx import CheckInlinePtx
from playground.ir.pass_manager import Refusal
from tests.kit import CUDA, line_of, type_of

SIMULATORS = ["sim", "ptx:sm_80"]
everywhere = pytest.mark.parametrize("name", [*SIMULATORS, CUDA])


def launch(kernel, name, block, *args):
    kernel.on(name)[1, block](*args)
    if name.startswith("ptx"):
        assert kernel.compile(*args, target="sm_80").resources.registers > 0


@everywhere
def test_typed_operands_and_results(name):
    @pg.kernel
    def compute(x, out):
        t = pg.thread_id()
        word = pg.u32(t) * 0x9E3779B9
        out[0, t] = pg.inline_ptx("bfe.u32 %0, %1, %2, %3;", word, 4, pg.u32(9), result=pg.u32)
        out[1, t] = pg.inline_ptx("fma.rn.f32 $0, $1, $2, $1;", x[t], -0.25, result=pg.f32)
        out[2, t] = pg.inline_ptx("add.f16 %0, %1, %1;", pg.f16(x[t]), result=pg.f16)
        low, high = pg.inline_ptx("mov.b64 {%0, %1}, %2;", t << 32 | 7, result=(pg.i32, pg.i32))
        out[3, t] = low - high
        out[4, t] = pg.inline_ptx(
            "setp.gt.and.f64 %0, %1, 3.0, %2;", pg.f64(x[t]), t % 2 == 1, result=pg.bool_
        )
        out[5, t] = pg.inline_ptx("mov.u32 %0, %%laneid;", result=pg.u32)

    t = np.arange(40)
    out = np.zeros((6, 40))
    launch(compute, name, 40, t.astype(np.float32), out)
    field = t * 0x9E3779B9 >> 4 & 511
    np.testing.assert_array_equal(out, [field, 0.75 * t, 2 * t, 7 - t, (t > 3) & t, t % 32])


@everywhere
def test_own_registers_guards_and_shuffles_in_a_loop(name):
    @pg.kernel
    def scan(x):
        value = x[pg.thread_id()]
        for step in range(5):
            value = pg.inline_ptx(
                """
                .reg .s32 below;
                .reg .pred inside;
                shfl.sync.up.b32 below|inside, %1, %2, 0, -1;
                mov.s32 %0, %1;
                @inside add.s32 %0, %1, below;  // The first lanes keep their own.
                """,
                value,
                pg.i32(1 << step),
                result=pg.i32,
            )
        x[pg.thread_id()] = value

    x = np.arange(64, dtype=np.int32)
    expected = x.reshape(2, 32).cumsum(axis=1).ravel()
    launch(scan, name, 64, x)
    np.testing.assert_array_equal(x, expected)


@everywhere
def test_global_and_shared_memory(name):
    @pg.kernel
    def reverse(x, out):
        staged, t = pg.shared(8), pg.thread_id()
        value = pg.inline_ptx("ld.global.nc.f32 %0, [%1];", x[t:], result=pg.f32)
        pg.inline_ptx("st.shared.f32 [%0], %1; bar.sync 0;", staged[t:], value)
        pg.inline_ptx("@%2 st.global.f32 [%0], %1;", out.get_phy_addr(t), staged[7 - t], t < 6)

    x, out = np.arange(8, dtype=np.float32), np.zeros(6, np.float32)
    x.flags.writeable = False
    launch(reverse, name, 8, x, out)
    assert out.tolist() == [7, 6, 5, 4, 3, 2]


@everywhere
def test_a_matrix_product_and_a_carry(name):
    @pg.kernel
    def compute(out):
        text = """mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
                  {%0, %1, %2, %3}, {%4, %4}, {%4}, {%5, %5, %5, %5};"""
        two_ones = pg.u32(0x3C003C00)
        sums = pg.inline_ptx(text, two_ones, pg.f32(0.5), result=(pg.f32,) * 4)
        text = "add.cc.u32 %0, %2, %2; addc.u32 %1, 0, 0;"
        low, high = pg.inline_ptx(text, pg.u32(2**31 + 1), result=(pg.u32, pg.u32))
        out[pg.thread_id()] = sum(sums) + low + 100 * high

    out = np.zeros(32)
    launch(compute, name, 32, out)
    assert (out == 4 * 8.5 + 2 + 100).all()


@pytest.mark.parametrize("name", SIMULATORS)
def test_a_loop_can_wait_for_another_warp(name):
    @pg.kernel
    def hand_over(flag, x):
        if pg.thread_id() == 0:
            while not pg.inline_ptx("ld.acquire.gpu.u32 %0, [%1];", flag, result=pg.u32):
                pass
            x[1] = x[0]
        elif pg.thread_id() == 32:
            x[0] = 5
            pg.inline_ptx("st.release.gpu.u32 [%0], 1;", flag)

    x = np.zeros(2)
    launch(hand_over, name, 64, np.zeros(1, np.uint32), x)
    assert x[1] == 5


@pytest.mark.parametrize("name", SIMULATORS)
@pytest.mark.parametrize(("stride", "kind"), [(0, "race"), (1, "bounds")])
def test_the_simulator_checks_its_accesses(name, stride, kind):
    @pg.kernel(target=name)
    def store(x, stride):
        t = pg.thread_id()
        pg.inline_ptx("st.global.s64 [%0], %1;", x.get_phy_addr(t * stride), t)

    with pytest.raises(pg.KernelError) as error:
        store[1, 8](np.zeros(4, np.int64), stride)
    assert (error.value.kind, error.value.quotes[0].line) == (kind, line_of(store, "inline_ptx"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ad.s32 %0, %1, 1;", "no instruction `ad`\n  in the PTX: ad.s32 %0, %1, 1;"),
        ("add.s32 %0, %1, 1", "does not end with `;`"),
        ("add.s32 %0, %1;", "takes 3 operands"),
        ("add.s32 %0, %1, %2;", r"`%2` is .s64, where it needs .s32(.|\n)*pg.i32\(i\)"),
        ("add.f32 %0, %1, %1;", "`%1` is .s32, where it needs .f32"),
        ("add.s32 %0, %1, %3;", "uses %3, but"),
        ("add.s32 %0, %1, t;", "`t` has not been declared"),
        ("add.s32 %0, %0, %1;", "reads `%0` before anything writes it"),
        ("addc.s32 %0, %1, %1;", "reads `carry`"),
        ("add.s32 %1, %1, 1;", "writes to `%1`, which is an input"),
        ("", "never writes its result `%0`"),
        (".reg .b32 %r1; mov.b32 %0, %1;", "the compiler's registers"),
        ("again: bra again;", "cannot have labels"),
        (".shared .b32 s; mov.u32 %0, s;", "only registers"),
        ("mov.b32 %0, %1; }", "has '}' where"),
        (None, "needs ASCII text"),
    ],
)
def test_mistakes_in_the_text(text, message):
    def instruction(a, b):
        return pg.inline_ptx(text, a, b, result=pg.i32)

    with pytest.raises(pg.CompileError, match=message) as error:
        type_of(instruction, pg.i32, pg.i64)
    assert error.value.quotes[0].line == line_of(instruction, "inline_ptx")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: pg.inline_ptx("", x), "no registers of 8 bits"),
        (lambda x: pg.inline_ptx("", pg.registers(2)), "registers have no addresses"),
        (lambda x: pg.inline_ptx("", (x, x)), "needs a number"),
        (lambda x: pg.inline_ptx("", result="=r"), "dtype"),
    ],
)
def test_mistakes_in_the_operands(function, message):
    with pytest.raises(pg.CompileError, match=message):
        type_of(function, pg.u8)


@pg.kernel
def warp_sum(x):
    t = pg.thread_id()
    x[t] = pg.inline_ptx("redux.sync.add.s32 %0, %1, -1;", x[t], result=pg.i32)


@pytest.mark.parametrize(
    ("name", "message"),
    [("cpu", "cannot run inline PTX"), ("sim:sm_75", "came with sm_80"), ("sm_75", "with sm_80")],
)
def test_targets_that_cannot_run_it(name, message):
    with pytest.raises(pg.CompileError, match=message) as error:
        warp_sum.compile(np.ones(32, np.int32), target=name)
    assert error.value.quotes[0].line == line_of(warp_sum, "inline_ptx")


@pytest.mark.parametrize("name", SIMULATORS)
def test_it_is_profiled(name):
    @pg.kernel(target=name)
    def square(x):
        t = pg.thread_id()
        text = "ld.global.f32 %0, [%1]; mul.f32 %0, %0, %0;"
        x[t] = pg.inline_ptx(text, x.get_phy_addr(t), result=pg.f32)

    profile = pg.profile(square[1, 32], np.ones(32, np.float32))
    assert (profile.flops, profile.global_load_bytes) == (32, 128)
    assert "inline_ptx" in str(profile) and profile._repr_html_()


def test_check_inline_ptx(check_pass):
    source = """
        gpu.func @k(%x: i32) kernel {
          // CHECK: llvm.inline_asm
          %y = llvm.inline_asm {pg.checked_ptx} "redux.sync.or.b32 $0, $1, -1;", "=r,r" %x
              : (i32) -> i32
          gpu.return
        }
    """
    assert check_pass(CheckInlinePtx("sm_80"), source).facts.target["ptx_version"] == 81
    with pytest.raises(Refusal, match="came with sm_80"):
        check_pass(CheckInlinePtx("sm_75"), source)
