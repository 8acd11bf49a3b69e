"""Each misuse of pg.nv is an error on the user's line, which names the rule and gives a fix."""

import runpy

import numpy as np
import pytest

import playground as pg
from playground import nv
from tests.kit import EXAMPLES

H, F = (pg.f16(1),), (pg.f32(1),)


def tile(shape=(64, 64), dtype=pg.f16, *indices):
    return nv.pointer(pg.shared(shape, dtype), *indices)


def mbarrier():
    return tile(1, pg.u64)


def operand(*indices, shape=(64, 64), dtype=pg.f16, trans=False):
    return nv.matrix_descriptor(tile(shape, dtype, *indices), 128, trans)


def map_of(x, box=(64, 64), swizzle=128):
    return nv.tensor_map(x, box, swizzle)


def two_swizzles(x):
    place = tile()
    nv.tma_load(place, map_of(x, swizzle=None), (0, 0), mbarrier())
    nv.matrix_descriptor(place, 128)


def scaled_after_the_fence(x):
    nv.wgmma_fence()
    nv.wgmma(operand(), operand(), [pg.f32(x[0, 0]) * 2] * 4)


def one_of_two_memories(x):
    nv.ldmatrix(tile() if x[0, 0] > 0 else nv.pointer(x))


def one_of_two_maps(x):
    chosen = map_of(x) if x[0, 0] > 0 else map_of(x, (32, 64))
    nv.tma_store(chosen, (0, 0), tile())


# The body of a kernel whose argument is a matrix of f16, and words from the error.
AT_COMPILE_TIME = [
    (lambda x: nv.pointer(x[0, 0]), "needs a tensor with an axis.*run-time f16"),
    (lambda x: nv.pointer(pg.registers(4)), "in shared or global memory"),
    (lambda x: nv.pointer(x, 0, 0, 0), "3 indices, but x takes 2"),
    (lambda x: nv.pointer(x, 0.5), "must be an integer"),
    (lambda x: nv.ldmatrix(nv.pointer(x)), "pointer to shared memory.*f16 in global memory"),
    (lambda x: nv.ldmatrix(pg.shared(8)), "must be a pointer.*is a tensor"),
    (one_of_two_memories, "on one path"),
    (lambda x: nv.ldmatrix(tile(), 3), "`num` of nv.ldmatrix is 3"),
    (lambda x: nv.ldmatrix(tile(), pg.thread_id()), "is a run-time i64"),
    (lambda x: nv.ldmatrix(tile(), trans="yes"), "`trans` of nv.ldmatrix is 'yes'"),
    (lambda x: nv.ldmatrix(tile(64, pg.f32), trans=True), "only 16-bit numbers"),
    (lambda x: nv.ldmatrix(tile(64, pg.f64)), "cannot move f64"),
    (lambda x: nv.ldmatrix(tile() + 4), "multiple of 16 bytes.*misaligned by 8"),
    (lambda x: nv.ldmatrix(tile((8, 36), pg.f16, 1)), "misaligned by 8"),
    (lambda x: nv.ldmatrix(tile((8, 64), pg.f16, pg.thread_id(), 1)), "misaligned by 2"),
    (lambda x: nv.ldmatrix(tile() + 64), "8 elements from index 64 on axis 1.*extent is 64"),
    (lambda x: nv.ldmatrix(nv.pointer(pg.shared(64, pg.f16)[::2])), "side by side"),
    (lambda x: nv.stmatrix(tile(), F * 2), "must be f16, but has f32"),
    (lambda x: nv.stmatrix(tile(), H * 6), "length of the fragment of nv.stmatrix is 6"),
    (lambda x: nv.mma(H * 8, H * 2, F * 4), "no shape with 8 numbers of A, 2 of B"),
    (lambda x: nv.mma(H * 8, F * 4, F * 4), "cannot multiply f16 by f32"),
    (lambda x: nv.mma(H * 8, H * 4, H * 4), "`c` of nv.mma must be f32, but has f16"),
    (lambda x: nv.mma(H * 7 + F, H * 4, F * 4), "one dtype, but has f16 and f32"),
    (lambda x: nv.mma((1.0,) * 8, H * 4, F * 4), "only Python numbers"),
    (lambda x: nv.mma(x, H * 4, F * 4), "tuple of numbers, but is the tensor x"),
    (lambda x: nv.mma([pg.i16(1)] * 8, [pg.i16(1)] * 4, F * 4), "cannot multiply i16"),
    (lambda x: nv.mma([pg.i8(1)] * 8, [pg.i8(1)] * 4, (0.5,) * 4), "must be i32"),
    (lambda x: nv.cp_async(nv.pointer(x), tile()), "`dst` .* pointer to shared memory"),
    (lambda x: nv.cp_async(tile(), tile()), "`src` .* pointer to global memory"),
    (lambda x: nv.cp_async(tile(8, pg.f32), nv.pointer(x)), "cannot convert f16 to f32"),
    (lambda x: nv.cp_async(tile(), nv.pointer(x), 32), "`size` of nv.cp_async is 32"),
    (lambda x: nv.cp_async(tile(), nv.pointer(x), 8, 16), "`src_size` of nv.cp_async is 16"),
    (lambda x: nv.cp_async(tile(), nv.pointer(x[:, 0])), "side by side"),
    (lambda x: nv.cp_async_wait_group(-1), "leaves running is -1"),
    (lambda x: nv.mbarrier_init(tile(), 1), "an mbarrier is a u64"),
    (lambda x: nv.mbarrier_init(mbarrier(), 0), "count of nv.mbarrier_init is 0"),
    (lambda x: nv.mbarrier_arrive(mbarrier() + 1), "out of bounds"),
    (lambda x: nv.mbarrier_arrive_expect_tx(mbarrier(), 2**20), "byte count .* is 1048576"),
    (lambda x: nv.mbarrier_wait(mbarrier(), 2), "parity of nv.mbarrier_wait is 2"),
    (lambda x: nv.bar_sync(0, 32), "number in nv.bar_sync is 0"),
    (lambda x: nv.bar_sync(1, 48), "threads of nv.bar_sync is 48"),
    (lambda x: map_of(x[1:]), "whole array argument"),
    (lambda x: map_of(pg.shared((64, 64))), "whole array argument"),
    (lambda x: map_of(x, 64), "has 1 sides, and x has 2 axes"),
    (lambda x: map_of(x, (512, 64)), "side of the box .* is 512"),
    (lambda x: map_of(x, (64, 128)), "256 bytes, but must be as long as the swizzle"),
    (lambda x: map_of(x, (64, 4), None), "8 bytes, but must have a multiple of 16"),
    (lambda x: map_of(x, swizzle=16), "`swizzle` of nv.tensor_map is 16"),
    (one_of_two_maps, "several boxes"),
    (lambda x: nv.tma_load(tile(), x, (0, 0), mbarrier()), "needs a tensor map"),
    (lambda x: nv.tma_load(tile(), map_of(x), 0, mbarrier()), "1 coordinates"),
    (lambda x: nv.tma_load(tile(), map_of(x), (0, 4), mbarrier()), "column 4, which is misal"),
    (lambda x: nv.tma_store(map_of(x), (-1, 0), tile()), "has the coordinate -1"),
    (lambda x: nv.tma_store(map_of(x), (0, 0), tile(dtype=pg.bf16)), "x is f16 and .* is bf16"),
    (lambda x: nv.tma_store(map_of(x), (0, 0), tile((64, 72))), r"\(64, 64\) with no gaps"),
    (lambda x: nv.tma_store(map_of(x), (0, 0), tile((32, 64))), "64 elements .* extent is 32"),
    (lambda x: nv.tma_store(map_of(x), (0, 0), tile((99, 64), pg.f16, 4)), "multiple of 1024"),
    (two_swizzles, "swizzle of 128 bytes, but nv.tma_load uses it with no swizzle"),
    (lambda x: operand(shape=(64, 32)), "needs rows of 64 f16"),
    (lambda x: operand(shape=(64, 32), dtype=pg.f32, trans=True), "only f16 and bf16"),
    (lambda x: nv.wgmma(operand(), H * 8, F * 4), "`b` of nv.wgmma needs a descriptor"),
    (lambda x: nv.wgmma(H * 4, operand(), F * 4), "`a` of nv.wgmma has 4 numbers"),
    (lambda x: nv.wgmma(operand(dtype=pg.bf16), operand(), F * 4), "multiply bf16 by f16"),
    (lambda x: nv.wgmma([pg.u8(1)] * 16, operand(shape=(8, 128), dtype=pg.i8), [0] * 4), "u8 by"),
    (lambda x: nv.wgmma(operand(), operand(), F * 6), "N = 12"),
    (lambda x: nv.wgmma(operand(), operand(), F * 64), "128 elements .* extent is 64"),
    (lambda x: nv.wgmma(operand(0, 8), operand(), F * 4), "starts at column 8"),
    (lambda x: nv.wgmma(operand(), operand(4), F * 4), "multiple of 1024"),
    (lambda x: nv.wgmma(operand(), operand(trans=True), F * 64), "more panels"),
    (lambda x: nv.wgmma(operand(), operand(), F * 4), "no nv.wgmma_fence"),
    (scaled_after_the_fence, "written with no nv.wgmma_fence"),
]


def kernel_of(body):
    @pg.kernel
    def calls_it(x):
        body(x)

    return calls_it


def assert_explains(error):
    assert error.fix and error.quotes
    assert "nvvm" not in str(error) and "llvm" not in str(error)


@pytest.mark.parametrize(("body", "words"), AT_COMPILE_TIME, ids=[w for _, w in AT_COMPILE_TIME])
def test_a_mistake_is_a_compile_error(body, words):
    with pytest.raises(pg.CompileError, match=words) as caught:
        kernel_of(body).compile(np.zeros((64, 64), np.float16), target="sim:sm_90")
    assert_explains(caught.value)


@pytest.mark.parametrize(
    ("body", "target", "words", "chip"),
    [
        (lambda x: nv.ldmatrix(tile()), "cpu", "cpu target cannot run nv.ldmatrix", "sm_75"),
        (lambda x: nv.ldmatrix(tile()), "sm_70", "it came with sm_75", "sm_75"),
        (lambda x: nv.mma(H * 8, H * 4, F * 4), "ptx:sm_75", "m16n8k16 on f16: it came", "sm_80"),
        (lambda x: nv.cp_async_commit_group(), "sim:sm_75", "it came with sm_80", "sm_80"),
        (map_of, "sim", "sm_80 cannot run nv.tensor_map", "sm_90"),
        (lambda x: (map_of(x), nv.wgmma_fence()), "sm_100", "only sm_90 has it", "sm_90"),
    ],
)
def test_a_target_refuses_what_it_lacks_and_names_a_simulator(body, target, words, chip):
    with pytest.raises(pg.CompileError, match=words) as caught:
        kernel_of(body).compile(np.zeros((64, 64), np.float16), target=target)
    assert f'the simulator, with .on("sim:{chip}")' in caught.value.fix
    assert_explains(caught.value)


def test_it_belongs_in_a_thread_kernel():
    @pg.tile_kernel
    def tiles(x):
        nv.cp_async_commit_group()

    with pytest.raises(pg.CompileError, match="belongs to thread kernels"):
        tiles.compile(np.zeros(1), target="sm_80")
    with pytest.raises(pg.CompileError, match="needs a kernel"):
        nv.wgmma_fence()


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros((64, 60), np.float16), "must start on a multiple of 16 bytes"),
        (np.zeros((64, 64), np.float16)[:, :60], "TMA writes 16 bytes at a time"),
        (np.zeros((64, 64), np.float16)[::-1], "strides must be positive"),
        (np.zeros((0, 64), np.float16), "sizes from 1"),
    ],
    ids=range(4),
)
def test_an_array_that_tma_cannot_take_is_refused_at_launch(array, words):
    store = kernel_of(lambda x: nv.tma_store(map_of(x), (0, 0), tile()))
    with pytest.raises(pg.LaunchError, match=f"`x`.*{words}"):
        store.on("sim:sm_90")[1, 1](array)


def lane():
    return pg.thread_id()


# The kernel tests these itself, so a GPU reports them too.
CHECKED = [
    (lambda x: nv.ldmatrix(tile((8, 64), pg.f16, lane())), "index 8 on axis 0"),
    (lambda x: nv.ldmatrix(tile((32, 36), pg.f16, lane())), "misaligned by 8"),
    (lambda x: nv.cp_async(tile() + 8 * (lane() % 8), nv.pointer(x, lane())), "axis 0 of x"),
    (lambda x: nv.cp_async(tile((32, 8), pg.f16, lane()), nv.pointer(x, 0, lane())), "misaligned"),
    (lambda x: nv.cp_async(tile((32, 8), pg.f16, lane()), nv.pointer(x), 16, lane()), "is 17"),
    (lambda x: nv.tma_store(map_of(x), (0, lane() + 1), tile()), "column 1, which is misaligned"),
]


@pytest.mark.parametrize("target", ["sim:sm_90", "ptx:sm_90"])
@pytest.mark.parametrize(("body", "words"), CHECKED, ids=[words for _, words in CHECKED])
def test_a_mistake_fails_a_check(body, words, target):
    with pytest.raises(pg.KernelError, match=words) as caught:
        kernel_of(body).on(target)[1, 32](np.zeros((16, 64), np.float16))
    assert caught.value.kind == "bounds"
    assert_explains(caught.value)


MMA, WGMMA = "mma_matmul", "wgmma_matmul"
# An example, a change to its text, and the kind and words of the simulator's error.
IN_THE_SIMULATOR = [
    (MMA, "wait_group(STAGES - 2)", "wait_group(STAGES - 1)", "race", "cp.async.wait_group"),
    (MMA, "pg.barrier()", "pass", "race", "no barrier"),
    (MMA, "        for k in 0, 16:", "        for k in range(lane // 16):", "barrier", "all 32"),
    (WGMMA, "    pg.barrier()", "    pass", "race", "initialises, with no barrier"),
    (WGMMA, "nv.mbarrier_wait(nv.pointer(full, slot), lap % 2)", "pass", "race", "mbarrier"),
    (WGMMA, "slot), lap % 2)", "slot), 0)", "race", "parity|phase"),
    (WGMMA, "1 - lap % 2", "lap % 2", "barrier", "deadlock.*parity"),
    (WGMMA, "slot), lap % 2)", "slot), lap + 2)", "bounds", "parity of nv.mbarrier_wait is 2"),
    (WGMMA, "2 * b_map.nbytes", "b_map.nbytes", "race", "expect_tx"),
    (WGMMA, "2 * b_map.nbytes", "3 * b_map.nbytes", "barrier", "8192 bytes too few"),
    (WGMMA, "(empty, slot), 2)", "(empty, slot), 20)", "barrier", "2 of its 20 arrivals"),
    (WGMMA, "wgmma_wait_group(1)", "wgmma_wait_group(2)", "race", "wgmma .* reads it and a TMA"),
    (WGMMA, "nv.wgmma_wait_group(0)", "pass", "race", "race on an accumulator"),
    (WGMMA, "if group >= 2:", "if pg.thread_id() >= 224:", "barrier", "all 128 threads"),
    (WGMMA, "nv.fence_proxy_async()", "pass", "race", "no fence.proxy.async"),
    (WGMMA, "nv.bar_sync(1 + group, 128)", "pass", "race", "nothing orders them"),
    (WGMMA, "nv.cp_async_bulk_wait_group(0)", "pass", "race", "TMA store may still be reading"),
]


@pytest.mark.parametrize(
    ("name", "old", "new", "kind", "words"), IN_THE_SIMULATOR, ids=[x[-1] for x in IN_THE_SIMULATOR]
)
def test_the_simulator_finds_a_mistake_in_an_example(name, old, new, kind, words, tmp_path):
    text = (EXAMPLES / f"{name}.py").read_text()
    assert text.count(old) == 1
    (path := tmp_path / f"{name}.py").write_text(text.replace(old, new))
    names = runpy.run_path(str(path))
    a, b = np.ones((40, 328), np.float16), np.ones((328, 8), np.float16)
    c = np.zeros((40, 8), np.float32 if name == MMA else np.float16)
    with pytest.raises(pg.KernelError, match=words) as caught:
        names["matmul"].on("sim:sm_90")[1, names["THREADS"]](a, b, c)
    assert caught.value.kind == kind
    assert_explains(caught.value)
