"""`pg.from_ptx`: arguments, options, memory, and where its errors point."""

import ml_dtypes
import numpy as np
import pytest

import playground as pg
from tests.kit import CUDA
from tests.ptx.handwritten import line_with, module, require_sm_90, run


@pytest.fixture(params=["ptx", CUDA])
def machine(request, simulated_gpu):
    with pg.use(request.param):
        yield request.param


def echo(declaration, nbytes):
    """A kernel that copies the bytes of its second parameter to its first."""
    body = "".join(f"ld.param.u8 %h0, [x + {k}]; st.u8 [%out + {k}], %h0;\n" for k in range(nbytes))
    return pg.from_ptx(module(body, parameters=f".param .u64 out, .param {declaration}"))


PAIR = np.array((3, 2.5), [("a", "i4"), ("b", "f4")])[()]


@pytest.mark.parametrize(
    ("declaration", "given", "expected"),
    [
        (".u32 x", -2, np.int32(-2)),
        (".u32 x", 2**32 - 1, np.int32(-1)),
        (".u64 x", np.int8(-2), np.int64(-2)),
        (".u8 x", True, np.uint8(1)),
        (".f32 x", 2, np.float32(2)),
        (".f32 x", 0.1, np.float32(0.1)),
        (".f32 x", -1e60, np.float32("-inf")),
        (".f64 x", np.float32(0.5), np.float64(0.5)),
        (".b32 x", 0.1, np.float32(0.1)),
        (".b32 x", 7, np.int32(7)),
        (".b16 x", ml_dtypes.bfloat16(3), ml_dtypes.bfloat16(3)),
        (".align 2 .b8 x[2]", np.float16(3), np.float16(3)),
        (".u64 x", None, np.int64(0)),
        (".align 4 .b8 x[8]", PAIR, PAIR),
        (".align 4 .b8 x[8]", PAIR.tobytes(), PAIR),
    ],
)
def test_a_value_is_passed_as_its_parameters_type(machine, declaration, given, expected):
    out = np.zeros(expected.nbytes, np.uint8)
    echo(declaration, len(out))[1, 1](out, given)
    assert out.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("declaration", "given", "words"),
    [
        (".u32 x", (), "takes 2 argument(s), and got 1"),
        (".u32 x", (1, 2), "and got 3"),
        (".u32 x", (1.5,), "is the float 1.5, but the parameter is .u32"),
        (".u32 x", (2**32,), "4294967296"),
        (".s32 x", (2**31,), "2147483648"),
        (".u32 x", (np.zeros(2),), "is an array"),
        (".f64 x", (None,), "is None"),
        (".f32 x", (1j,), "complex"),
        (".f32 x", (2**1100,), "an int of 1,101 bits"),
        (".u64 x", (np.timedelta64("NaT"),), "timedelta64"),
        (".u64 x", ([1, 2],), "is a list"),
        (".u64 x", ("text",), "is a str"),
        (".u64 x", (np.array([None]),), "dtype object"),
        (".u32 x", (pg.tensor_map(np.zeros(16), 2),), "is a tensor map"),
        (".b8 x[128]", (np.zeros(16),), "pg.tensor_map"),
        (".b8 x[8]", (b"abc",), "is 3 bytes"),
    ],
)
def test_wrong_arguments_list_the_parameters(declaration, given, words):
    with pytest.raises(pg.LaunchError) as caught:
        echo(declaration, 0).on("ptx")[1, 1](np.zeros(1), *given)
    assert words in str(caught.value)
    assert "the parameters are out (.u64), x (" in caught.value.fix


@pytest.mark.parametrize("dtype", ["i4", "c8", "i2,i2", "i4,i4,i4", ml_dtypes.float8_e5m2])
def test_an_array_of_any_plain_dtype_is_its_address(machine, dtype):
    whole = np.zeros(32, dtype)
    pg.from_ptx(module("st.global.u32 [%own], -1;"))[1, 1](whole[4:])
    assert np.flatnonzero(whole.view(np.uint8)).tolist() == [
        4 * whole.itemsize + k for k in range(4)
    ]


def test_device_arrays_and_variables_last_from_one_launch_to_the_next(machine):
    body = "atom.global.add.u32 %r0, [calls], 1; red.global.add.u32 [%out], %r0;"
    kernel = pg.from_ptx(module(body, before=".global .u32 calls = 10;"))
    total = pg.to_device(np.zeros(1, np.int32))
    for launch in (kernel[1, 1], kernel[0, 1], kernel.options(shared_bytes=16)[1, 1]):
        launch(total)
    assert total.numpy().tolist() == [21]


def test_every_state_space_through_a_generic_pointer(machine):
    before = ".const .u32 c[2] = {1, 2}; .global .u32 g = 30; .global .u64 p = generic(c) + 4;"
    body = """.shared .u32 s; .local .u32 l; st.shared.u32 [s], 400; st.local.u32 [l], 5000;
    ld.global.u64 %d0, [p]; cvta.global.u64 %d1, g; cvta.shared.u64 %d2, s; cvta.local.u64 %d3, l;
    mov.u32 %r0, 0;"""
    for number, space in enumerate(("const", "global", "shared", "local")):
        body += f"ld.u32 %r1, [%d{number}]; isspacep.{space} %p0, %d{number};"
        body += "@%p0 add.u32 %r0, %r0, %r1;\n"
    assert run(body + "st.u32 [%out], %r0;", 1, machine, before=before) == [5432]


def test_dynamic_shared_memory_follows_the_static(machine):
    body = """.shared .u32 fixed; st.shared.u32 [fixed], 1; st.shared.u32 [rest + 60000], 20;
    st.shared.u32 [rest], 300; ld.shared.u32 %r0, [fixed]; ld.shared.u32 %r1, [rest + 60000];
    add.u32 %r0, %r0, %r1; mov.u32 %r1, %dynamic_smem_size; st.v2.u32 [%out], {%r0, %r1};"""
    text, out = module(body, before=".extern .shared .align 16 .b8 rest[];"), np.zeros(2, np.int32)
    pg.from_ptx(text, shared_bytes=60004)[1, 1](out)
    assert out.tolist() == [21, 60004]
    with pytest.raises(pg.KernelError, match="shared_bytes"):
        pg.from_ptx(text, target="ptx")[1, 1](out)
    with pytest.raises(pg.LaunchError, match="at most 166,912 on sm_80"):
        pg.from_ptx(text, target="ptx", shared_bytes=166_912)[1, 1](out)


def test_a_tensor_map_is_passed_by_value(machine):
    if machine == "cuda":
        require_sm_90()
    body = """.shared .align 1024 .b8 tile[1024]; .shared .b64 full;
    mbarrier.init.shared.b64 [full], 1; fence.proxy.async; cvta.param.u64 %d0, map;
    mbarrier.arrive.expect_tx.shared.b64 _, [full], 1024; mov.u32 %r0, 32; mov.u32 %r1, 2;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [tile], [%d0, {%r0, %r1}], [full];
    WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; @!%p0 bra WAIT;
    ld.shared.u32 %r0, [tile]; ld.shared.u32 %r1, [tile + 128]; st.v2.u32 [%out], {%r0, %r1};"""
    parameters = ".param .u64 out, .param .align 64 .b8 map[128]"
    kernel = pg.from_ptx(module(body, parameters=parameters, chip="sm_90"))
    x, out = np.arange(16 * 64, dtype=np.int32).reshape(16, 64), np.zeros(2, np.int32)
    for source, swizzle, column in ((x, None, 32), (pg.to_device(x), 128, 36)):
        kernel[1, 1](out, pg.tensor_map(source, (8, 32), swizzle))
        assert out.tolist() == [x[2, 32], x[3, column]]


@pytest.mark.parametrize(
    ("array", "box", "swizzle", "words"),
    [
        (np.zeros((8, 8)), (8,), None, "the array's shape is"),
        (np.zeros((8, 8)), (8, 2.0), None, "an int for each axis"),
        (np.zeros((8, 8)), (8, 8), 48, "32, 64, 128"),
        (np.zeros((8, 8)), (8, 8), 32, "no longer than the swizzle"),
        (np.zeros((8, 8)), (300, 8), None, "from 1 to 256"),
        (np.zeros((8, 7)), (8, 2), None, "multiple of 16 bytes"),
        (np.zeros((8, 8)).T, (8, 8), None, "side by side"),
        ([1, 2], (2,), None, "is a list"),
    ],
)
def test_a_bad_tensor_map(array, box, swizzle, words):
    with pytest.raises(pg.LaunchError, match=words):
        pg.tensor_map(array, box, swizzle)


def test_bad_options_and_launches():
    text, out = module("", directives=".reqntid 64"), np.zeros(1)
    for options in ({"shared": 1}, {"shared_bytes": -1}, {"shared_bytes": 1.5}, {"entry": 3}):
        with pytest.raises(pg.CompileError, match=next(iter(options))):
            pg.from_ptx(text, **options)
    kernel = pg.from_ptx(text, target="cpu")
    for words, launch in {
        "exactly 64 threads": lambda: kernel[1, 32](out),
        "at most 16 threads": lambda: run("", directives=".maxntid 8, 2"),
        "needs a grid": lambda: kernel(out),
        "not timed": lambda: pg.bench(kernel[1, 64], out),
        "by position": lambda: kernel[1, 64](out=out),
        "at most 8": lambda: kernel.options(cluster=(4, 4))[(4, 4), 64](out),
        "whole clusters": lambda: kernel.options(cluster=2)[3, 64](out),
    }.items():
        with pytest.raises(pg.LaunchError, match=words):
            launch()


@pytest.mark.gpu
def test_clusters_on_the_chip():
    require_sm_90()
    body = """mov.u32 %r0, %ctaid.x; mad.wide.u32 %own, %r0, 4, %out;
    mov.u32 %r0, %cluster_ctarank; st.u32 [%own], %r0;"""
    out = np.zeros(4, np.int32)
    pg.from_ptx(module(body, chip="sm_90"), cluster=2, target="cuda")[4, 1](out)
    assert out.tolist() == [0, 1, 0, 1]


def error_of(text, threads=32, out=None):
    with pytest.raises(pg.KernelError) as caught:
        pg.from_ptx(text, target="ptx")[1, threads](np.zeros(32, np.int32) if out is None else out)
    return caught.value


@pytest.mark.parametrize(
    ("statement", "kind", "words"),
    [
        ("st.global.u32 [%own + 4], %t;", "bounds", "byte 128 of args[0]"),
        ("ld.global.u64 %d0, [%out + 4];", "bounds", "misaligned"),
        ("ld.global.u32 %r0, [0];", "bounds", "in no array"),
        ("ld.shared.u32 %r0, [0];", "bounds", "byte -1024 of shared memory"),
        ("cvta.shared.u64 %d0, s; ld.global.u32 %r0, [%d0];", "bounds", "in no array"),
        (
            "mov.u32 %r0, s; cvta.to.shared.u64 %d0, %out; st.shared.u32 [%d0], 1;",
            "bounds",
            "shared",
        ),
        ("cvta.const.u64 %d0, c; st.u32 [%d0], 1;", "bounds", "read-only"),
        ("st.global.u32 [%out], %t;", "race", "args[0][0]"),
        ("st.shared.u32 [s + 4], %t;", "race", "byte 4 of s"),
        ("ld.shared.u32 %r0, [s]; st.u32 [%own], %r0;", "uninitialized", "__syncthreads()"),
        ("trap;", "assert", "trap"),
    ],
)
def test_an_error_is_on_its_ptx_line(statement, kind, words):
    text = module(statement, before=".shared .u32 s[2]; .const .u32 c;")
    error = error_of(text)
    assert error.kind == kind and words in str(error)
    assert error.quotes[0].line == line_with(text, statement)


def test_an_error_is_on_its_source_line_and_names_the_calls(tmp_path):
    path = tmp_path / "größe.cu"
    body = ".loc 1 3 5\n.loc 1 1 17, function_name f, inlined_at 1 3 5\nst.u32 [%own + 4], 1;"
    text = module(body) + f'.file 1 "{tmp_path}/gr\\303\\266\\303\\237e.cu"'
    error = error_of(text)
    assert [quote.line for quote in error.quotes] == [1, 3]
    assert "größe.cu (line 1):\n    st.u32 [%own + 4], 1;" in str(error)
    path.write_text("void f(int *p) {p[1] = 1;}\nvoid k(int *p) {\n    f(p);\n}\n")
    assert "void f(int *p) {p[1] = 1;}" in str(error_of(text))
    assert "called from k (größe.cu, line 3): f(p);" in str(error_of(text))


JUNK = """.shared .u32 s[2]; st.shared.u32 [s], 7; bar.sync 0;
ld.shared.u32 %r0, [s + 4]; // spare
ld.shared.u32 %r1, [s + 4]; // used
ld.shared.u32 %r2, [s];
"""


@pytest.mark.parametrize(
    "use",
    [
        "st.u32 [%own], %r1;",
        "setp.gt.f32 %p0, %r1, 0f00000000; @%p0 st.u32 [%own], 1;",
        "mul.f32 %r1, %r1, 0f00000000; st.u32 [%own], %r1;",
        "mad.wide.u32 %d0, %r1, 4, %out; ld.u32 %r1, [%d0];",
        "AGAIN: setp.ne.u32 %p0, %r1, 0; sub.u32 %r1, %r1, 1; @%p0 bra AGAIN;",
    ],
)
def test_the_uninitialised_read_that_matters_is_the_one_blamed(use):
    error = error_of(text := module(JUNK + use))
    assert error.kind == "uninitialized" and error.quotes[0].line == line_with(text, "// used")


def test_an_uninitialised_read_that_does_not_matter_leaves_one_runs_results():
    body = JUNK + "setp.lt.u32 %p0, %t, 99; selp.b32 %r2, %r2, %r1, %p0; red.add.u32 [%out], %r2;"
    assert run(body, 32, words=1) == [7 * 32]
    kernel = pg.from_ptx(module(body), target="ptx")
    assert pg.profile(kernel[1, 32], np.zeros(1, np.int32)).atomics == 32


def test_a_read_only_array_is_not_written():
    out = np.zeros(32, np.int32)
    out.flags.writeable = False
    assert "read-only" in error_of(module("st.u32 [%own], 1;"), out=out).message


def test_a_profile_counts_each_instruction_once():
    body = (
        "mad.wide.u32 %d0, %t, 8, %out; ld.global.f32 %r0, [%d0 + 4]; fma.rn.f32 %r0,%r0,%r0,%r0;"
    )
    profile = pg.profile(pg.from_ptx(module(body))[2, 32], np.zeros(64, np.float32))
    assert (profile.global_load_sectors, profile.fewest_sectors, profile.flops) == (16, 8, 128)
    assert profile.warp_instructions == 2 * 7 and profile.active_lanes == 32


def test_another_kernels_grid_barrier_does_not_make_a_launch_cooperative(machine):
    other = ".entry other() { .reg .b32 %r; mov.u32 %r, %envreg1; ret; }"
    kernel = pg.from_ptx(module("red.global.add.u32 [%out], 1;", before=other), "k")
    out = np.zeros(1, np.int32)
    kernel[10_000, 1](out)  # These are more blocks than a GPU holds at once.
    assert out[0] == 10_000


def test_a_profile_shows_only_the_ptx_that_ran():
    kernel = pg.from_ptx(module("st.u32 [%own], 1;", before=".entry other() { exit; }"), "k")
    shown, idle = (repr(pg.profile(kernel[n, 32], np.zeros(32, np.int32))) for n in (1, 0))
    assert "st.u32" in shown and "other" not in shown and "st.u32" not in idle


def test_printf_with_a_negative_width_and_precision(capsys):
    before = f""".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
    .global .b8 format[] = {{{", ".join(map(str, b"%*.*f|"))}, 0}};
    .global .align 8 .b32 values[] = {{-9, -1, 0, 0x3FF80000}};"""
    body = """{ .param .b64 a, b; .param .b32 r; cvta.global.u64 %d0, format;
    cvta.global.u64 %d1, values; st.param.b64 [a], %d0; st.param.b64 [b], %d1;
    call (r), vprintf, (a, b); }"""
    run(body, 1, before=before)
    assert capsys.readouterr().out == "1.500000 |"


def test_only_the_lanes_that_pass_a_guard_count_flops():
    kernel = pg.from_ptx(module("setp.lt.u32 %p0, %t, 5; @%p0 add.f32 %r0, %r0, %r0;"))
    assert pg.profile(kernel[1, 32], None).flops == 5
