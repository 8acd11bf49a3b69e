"""Tensor memory and tcgen05, from PTX."""

import numpy as np
import pytest

import playground as pg
from tests.ptx import hardware_kit as kit
from tests.ptx import tensor_memory_kit as tmem
from tests.ptx.hardware_kit import everywhere, load, store
from tests.ptx.tensor_memory_kit import COMMIT, PUBLISH, SYNC, WAIT_LD, WAIT_MMA, WAIT_ST
from tests.ptx.test_hardware_wgmma import core_matrices


def run(where, body, **arguments):
    kit.run(where, [tmem.allocate(), *body, SYNC, tmem.free()], 128, tmem.CHIP, **arguments)


# The kind, the types of D, A and B, and their codes in the instruction descriptor.
FORMS = [
    ("f16", "f32.f16.f16", (1, 0, 0)),
    ("f16", "f16.f16.f16", (0, 0, 0)),
    ("f16", "f32.bf16.bf16", (1, 1, 1)),
    ("tf32", "f32.tf32.tf32", (1, 2, 2)),
    ("f8f6f4", "f32.e4m3.e5m2", (1, 0, 1)),
    ("i8", "s32.s8.u8", (2, 1, 0)),
]


@everywhere
@pytest.mark.parametrize(("m", "a_in_tensor_memory"), [(128, False), (64, True)])
@pytest.mark.parametrize(("kind", "form", "codes"), FORMS, ids=[each[1] for each in FORMS])
def test_forms(where, kind, form, codes, m, a_in_tensor_memory):
    """The first product replaces D, and the second adds to it. 64 rows leave half the lanes."""
    type_d, type_a, type_b = form.split(".")
    n, k = 16, 256 // kit.bits(type_a)
    a, b = kit.random(type_a, 128, k), kit.random(type_b, n, k)
    image = np.concatenate([core_matrices(a, type_a), core_matrices(b, type_b)])
    held, d = kit.words(a, type_a), np.zeros((128, n), np.uint32)
    negates = kind != "i8"
    bits = tmem.shape_bits(m, n) | codes[0] << 4 | codes[1] << 7 | codes[2] << 10 | negates << 13
    lane = 16 << 16 if m == 64 else 0
    places = dict(a=f"[%base+{lane + 32}]" if a_in_tensor_memory else "%d0", d=f"[%base+{lane}]")
    body = [
        *(load("d", 0, d), load("held", 20, held), tmem.st(0, d), tmem.st(20, held, 32), WAIT_ST),
        *(kit.to_shared("image", len(image)), PUBLISH, SYNC),
        *(tmem.descriptor("%d0", 0), tmem.descriptor("%d1", 4096)),
        *(tmem.mma(kind, bits, adds, **places) for adds in (False, True)),
        *(COMMIT, WAIT_MMA, tmem.ld(0, d), WAIT_LD, store("d", 0, d)),
    ]
    run(where, body, image=image, held=held, d=d)
    expected = (-2 if negates else 2) * a @ b.T
    if m == 64:
        expected[np.arange(128) % 32 < 16] = 0
    got = d.astype(np.uint16) if type_d == "f16" else d
    np.testing.assert_array_equal(got.view(kit.DTYPES[type_d]), expected)


@everywhere
def test_masked_lanes_and_a_scale_for_d(where):
    a, b, d = kit.random("f16", 128, 16), kit.random("f16", 16, 16), np.full((128, 16), 8, "f4")
    image = np.concatenate([core_matrices(a, "f16"), core_matrices(b, "f16")])
    masks = "mov.b32 %r20, 0; mov.b32 %r21, 6;"
    bits = tmem.shape_bits(128, 16) | 1 << 4
    body = [
        *(load("d", 0, d), tmem.st(0, d), WAIT_ST, kit.to_shared("image", len(image))),
        *(PUBLISH, SYNC, tmem.descriptor("%d0", 0), tmem.descriptor("%d1", 4096), masks),
        tmem.mma("f16", bits, True, before="{%r20, %r21, %r20, %r20},", after=", 2"),
        *(COMMIT, WAIT_MMA, tmem.ld(0, d), WAIT_LD, store("d", 0, d)),
    ]
    run(where, body, image=image, d=d)
    expected = a @ b.T + 2
    expected[33:35] = 8
    np.testing.assert_array_equal(d, expected)


# For each shape, the lane and the column of the first four registers of threads 5 and 22.
SHAPES = {
    "16x64b.x4": ([(9, 0), (9, 2), (9, 4), (9, 6)], [(5, 1), (5, 3), (5, 5), (5, 7)]),
    "16x128b.x2": ([(1, 1), (9, 1), (1, 5), (9, 5)], [(5, 2), (13, 2), (5, 6), (13, 6)]),
    "16x256b.x1": ([(1, 2), (1, 3), (9, 2), (9, 3)], [(5, 4), (5, 5), (13, 4), (13, 5)]),
    "16x32bx2.x4": ([(5, 0), (5, 1), (5, 2), (5, 3)], [(6, 16), (6, 17), (6, 18), (6, 19)]),
}


@everywhere
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(where, shape):
    """Each warp loads from its upper 16 lanes, and stores the same way in its lower 16."""
    cells, got = np.arange(128 * 32, dtype=np.uint32).reshape(128, 32), np.zeros((128, 4), "u4")
    after = cells.copy()
    body = [
        *(load("after", 0, cells), tmem.st(0, cells), WAIT_ST, tmem.ld(40, got, 16 << 16, shape)),
        *(WAIT_LD, tmem.st(40, got, 0, shape), WAIT_ST, tmem.ld(0, cells), WAIT_LD),
        *(store("got", 40, got), store("after", 0, cells)),
    ]
    run(where, body, got=got, after=after)
    for thread, places in zip((5, 22), SHAPES[shape], strict=True):
        assert list(got[64 + thread]) == [cells[80 + lane, column] for lane, column in places]
        assert list(got[64 + thread]) == [after[64 + lane, column] for lane, column in places]


@everywhere
def test_halves_are_unpacked_and_packed(where):
    halves = np.arange(128 * 4, dtype=np.uint16).reshape(128, 4)
    pairs, cells = halves.view(np.uint32).copy(), np.zeros((128, 4), np.uint32)
    body = [
        *(load("pairs", 0, pairs), tmem.st(0, pairs, 0, "32x32b.x2.unpack::16b"), WAIT_ST),
        *(tmem.ld(10, cells), tmem.ld(20, pairs, 0, "32x32b.x2.pack::16b"), WAIT_LD),
        *(store("cells", 10, cells), store("pairs", 20, pairs)),
    ]
    run(where, body, pairs=pairs, cells=cells)
    np.testing.assert_array_equal(cells.astype(np.uint16), halves)
    np.testing.assert_array_equal(pairs.view(np.uint16), halves)


@everywhere
@pytest.mark.parametrize(
    ("shape", "rows", "width"),
    [("128x256b", 128, 8), ("128x128b", 128, 4), ("32x128b.warpx4", 32, 4)],
)
def test_copies(where, shape, rows, width):
    matrix, got = np.arange(rows * 8).reshape(rows, 8), np.zeros((128, width), np.uint32)
    image = core_matrices(matrix, "u32")
    body = [
        *(kit.to_shared("image", len(image)), PUBLISH, tmem.descriptor("%d0", 0)),
        f"@%first tcgen05.cp.cta_group::1.{shape} [%base+8], %d0;",
        *(COMMIT, WAIT_MMA, tmem.ld(0, got, 8), WAIT_LD, store("got", 0, got)),
    ]
    run(where, body, image=image, got=got)
    np.testing.assert_array_equal(got, np.tile(matrix[:, :width], (128 // rows, 1)))


D = np.zeros((128, 16), np.float32)
BITS = tmem.shape_bits(128, 16) | 1 << 4
# A right kernel, in which each mistake below replaces one step.
STEPS = {
    "allocate": tmem.allocate(),
    "fill": load("d", 0, D) + tmem.st(0, D),
    "wait::st": WAIT_ST,
    "operands": kit.to_shared("image", 4608),
    "publish": PUBLISH,
    "describe": tmem.descriptor("%d0", 0) + tmem.descriptor("%d1", 4096),
    "mma": tmem.mma("f16", BITS, True),
    "commit": COMMIT,
    "wait": WAIT_MMA,
    "ld": tmem.ld(0, D),
    "wait::ld": WAIT_LD,
    "store": store("d", 0, D),
    "sync": SYNC,
    "free": tmem.free(),
}
OVERWRITE = "st.shared.b32 [%s+4096], %t;"
FROM_D = tmem.mma("f16", BITS, False, a="[%base]", d="[%base+32]")
GENERIC_COMMIT = (
    "cvta.shared.u64 %d2, bar; @%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%d2];"
)
ALLOCATE_MORE = "@%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [bar+12], 32;"


def run_steps(changes):
    d, image = D.copy(), np.ones(2304, np.float16)
    kit.run("ptx", (STEPS | changes).values(), 128, tmem.CHIP, blocks=1, d=d, image=image)
    return d


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({}, id="as it is"),
        pytest.param({"wait::ld": "", "sync": WAIT_LD + SYNC}, id="registers before their wait"),
        pytest.param({"fill": "", "mma": tmem.mma("f16", BITS, False)}, id="D is not read"),
        pytest.param({"commit": GENERIC_COMMIT}, id="a generic address"),
    ],
)
def test_right_kernels(changes):
    assert (run_steps(changes) == 16).all()


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"wait": ""}, "race", "tcgen05.mma by thread 0 .* writes it and a tcgen05.ld .* reads it"),
        ({"mma": COMMIT, "commit": STEPS["mma"]}, "race", "earlier tcgen05.mma has finished"),
        (
            {"commit": FROM_D + COMMIT},
            "race",
            "tcgen05.mma .* writes it and a tcgen05.mma .* reads",
        ),
        ({"wait::st": ""}, "race", "run tcgen05.wait::st"),
        ({"wait::ld": ""}, "race", "tcgen05.ld .* reads it and a tcgen05.dealloc"),
        ({"wait::ld": tmem.st(0, D) + WAIT_ST}, "race", "run tcgen05.wait::ld"),
        ({"sync": ""}, "race", "tcgen05.ld by thread 32 .* tcgen05.dealloc"),
        ({"commit": COMMIT + "@%first " + OVERWRITE}, "race", "shared memory: a tcgen05.mma"),
        ({"publish": "bar.sync 0;"}, "race", "no fence.proxy.async"),
        ({"fill": ""}, "uninitialized", "lane 0, column 384 of tensor memory, which nothing has"),
        ({"ld": tmem.ld(0, D, 8)}, "uninitialized", "column 400"),
        ({"ld": tmem.ld(0, D, 120)}, "bounds", "column 512 of tensor memory, which is not alloc"),
        ({"mma": "mov.b32 %base, 0;" + STEPS["mma"]}, "bounds", "column 0 .* not allocated"),
        ({"ld": "mov.b32 %own, %base;" + STEPS["ld"]}, "bounds", "reach only lanes 32 to 63"),
        ({"ld": "add.u32 %own, %own, %t;" + STEPS["ld"]}, "bounds", "other threads of its warp"),
        ({"free": ""}, "barrier", "still holds these 128 columns"),
        ({"free": tmem.free(64)}, "bounds", "not what was allocated"),
        ({"free": ALLOCATE_MORE}, "bounds", "after tcgen05.relinquish_alloc_permit"),
        ({"mma": tmem.mma("f16", BITS + (1 << 24), True)}, "bounds", "M = 144"),
        ({"mma": tmem.mma("tf32", BITS, True)}, "bounds", "types that .kind::tf32 does not have"),
        ({"mma": f"xor.b64 %d1, %d1, {1 << 46};" + STEPS["mma"]}, "bounds", "set bit 46"),
    ],
)
def test_mistakes(changes, kind, words):
    with pytest.raises(pg.KernelError, match=f"(?s){words}") as caught:
        run_steps(changes)
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("chip", "line", "words"),
    [
        ("sm_120a", WAIT_LD, "only sm_100a and its family"),
        ("sm_100", WAIT_LD, "only sm_100a and its family"),
        ("sm_100a", "tcgen05.relinquish_alloc_permit.cta_group::2.sync.aligned;", "two blocks"),
    ],
)
def test_refusals(chip, line, words):
    with pytest.raises(pg.CompileError, match=words):
        pg.from_ptx(kit.kernel(line, chip), target="ptx")[1, 32]()


def test_a_kernel_may_use_it_in_inline_ptx():
    @pg.kernel
    def forgets_to_free():
        alloc = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;"
        pg.inline_ptx(alloc, pg.shared(1, pg.i32))

    with pytest.raises(pg.KernelError, match="still holds these 32 columns"):
        forgets_to_free.on("sim:sm_100a")[1, 32]()
    with pytest.raises(pg.CompileError, match="compile for sm_100a"):
        forgets_to_free.compile(target="sm_90")


@pytest.mark.parametrize("target", ["sim:sm_100", "ptx:sm_100a"])
def test_a_pass_may_write_it_as_inline_ptx(target):
    """With floats in registers, a shared address, a predicate and a tied operand."""
    from playground.language.dialects import llvm

    def asm(text, constraints="", *operands, result=None):
        constraints = f"{constraints},~{{memory}}".lstrip(",")
        return llvm.inline_asm(result, list(operands), text, constraints, has_side_effects=True)

    @pg.kernel(target=target)
    def round_trip(x):
        slot, t = pg.shared(1, pg.i32), pg.thread_id()
        at = pg.inline_ptx("mov.b32 %0, %1;", slot, result=pg.i32)
        asm("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$0], 32;", "r", at)
        pg.barrier()
        base = slot[0]
        asm("@$2 tcgen05.st.sync.aligned.32x32b.x1.b32 [$0], {$1};", "r,f,b", base, x[t], t >= 0)
        asm(WAIT_ST)
        y = asm("tcgen05.ld.sync.aligned.32x32b.x1.b32 {$0}, [$1];", "=f,r", base, result=pg.f32)
        x[t] = 2 * asm(WAIT_LD, "=f,0", y, result=pg.f32)
        asm("tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, 32;", "r", base)

    x = np.arange(32, dtype=np.float32)
    round_trip[1, 32](x)
    np.testing.assert_array_equal(x, 2 * np.arange(32))
