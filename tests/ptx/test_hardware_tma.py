"""TMA's copies, its reductions, and tensor maps that a kernel builds, from PTX."""

import numpy as np
import pytest

import playground as pg
from tests.ptx import hardware_kit as kit
from tests.ptx.hardware_kit import everywhere, init, run, wait

LOAD = "shared::cluster.global.mbarrier::complete_tx::bytes"
STORE = "global.shared::cta.bulk_group"
PUBLISH = "fence.proxy.async.shared::cta; bar.sync 0;"
FINISH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def expect(nbytes):
    return f"@%first mbarrier.arrive.expect_tx.shared.b64 _, [bar], {nbytes};"


def fetch(nbytes, copy):
    return "\n".join([init(1), PUBLISH, expect(nbytes), f"@%first cp.async.bulk.{copy};", wait()])


def swizzle(tile, span):
    chunks = np.ascontiguousarray(tile).view(np.uint8).reshape(-1, 16)
    numbers = np.arange(len(chunks))
    return chunks[numbers ^ numbers // 8 % (span // 16 or 1)].view(tile.dtype).reshape(tile.shape)


@everywhere
def test_bulk_copies(where):
    x, out = np.arange(400, dtype=np.int32), np.zeros(400, np.int32)
    body = [
        "mov.u32 %x, %ctaid.x; mad.wide.u32 %src, %x, 512, %src; mad.wide.u32 %out, %x, 512, %out;",
        "cp.async.bulk.prefetch.L2.global [%src], 512; mov.u32 %y, 496;",
        "createpolicy.fractional.L2::evict_last.b64 %d0, 1.0;",
        fetch(512, f"{LOAD}.L2::cache_hint [%s+16], [%src+16], 512, [bar], %d0"),
        f"@%first cp.async.bulk.{STORE} [%out], [%s+32], %y;",
        FINISH,
    ]
    run(where, body, blocks=3, src=x, out=out)
    k = np.arange(400)
    np.testing.assert_array_equal(out, (k + 8) * ((k % 128 < 124) & (k < 384)))


@everywhere
@pytest.mark.parametrize(
    ("shape", "box", "corner", "span"),
    [
        ((100,), (32,), (80,), 0),
        ((20, 48), (16, 32), (8, 24), 128),
        ((3, 9, 20), (2, 8, 16), (1, 4, 8), 64),
        ((2, 3, 4, 12), (2, 2, 2, 8), (0, 2, 1, 8), 32),
        ((2, 2, 3, 2, 8), (1, 2, 2, 2, 4), (1, 0, 2, 0, 4), 0),
    ],
)
def test_boxes(where, shape, box, corner, span):
    x = np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)
    tile, back = np.zeros(box, np.float32), np.zeros_like(x)
    rank, place = len(shape), "{" + ", ".join(map(str, corner[::-1])) + "}"
    body = [
        f"cp.async.bulk.prefetch.tensor.{rank}d.L2.global.tile [%src, {place}];",
        fetch(tile.nbytes, f"tensor.{rank}d.{LOAD} [%s], [%src, {place}], [bar]"),
        kit.from_shared("tile", tile.nbytes),
        f"@%first cp.async.bulk.tensor.{rank}d.{STORE} [%back, {place}], [%s];",
        FINISH,
    ]
    src, mapped = (pg.tensor_map(each, box, span or None) for each in (x, back))
    run(where, body, src=src, back=mapped, tile=tile)
    part = tuple(slice(first, first + side) for first, side in zip(corner, box, strict=True))
    np.testing.assert_array_equal(tile, swizzle(np.pad(x, (0, 32))[part], span))
    np.testing.assert_array_equal(back[part], x[part])
    assert np.count_nonzero(back) == x[part].size


@everywhere
def test_a_store_writes_past_a_row_that_ends_within_16_bytes(where):
    whole, tile = np.zeros((4, 32), np.int16), np.ones((2, 32), np.int16)
    body = [kit.to_shared("tile", 128), "fence.proxy.async; bar.sync 0;"]
    body += [f"@%first cp.async.bulk.tensor.2d.{STORE} [%rows, {{0, 0}}], [%s];", FINISH]
    run(where, body, whole=whole, tile=tile, rows=pg.tensor_map(whole[:, :19], (2, 32)))
    np.testing.assert_array_equal(whole, np.pad(np.ones((2, 24)), ((0, 2), (0, 8))))


REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}
FORMS = """add.f32 add.f64 add.noftz.f16 add.noftz.bf16 add.u64 add.s32 min.s32 min.u32 max.s64
    max.f16 min.bf16 and.b32 or.b64 xor.b32 inc.u32 dec.u32"""


@everywhere
@pytest.mark.parametrize("has_map", [False, True])
@pytest.mark.parametrize("form", FORMS.split())
def test_reductions(where, form, has_map):
    """Three blocks update the same elements, which is no race."""
    kind, *_, type_ = form.split(".")
    dtype = kit.DTYPES.get(type_) or kit.DTYPES[f"u{type_[1:]}"]
    x, out = kit.random("s32", 2, 64).astype(dtype)
    expected = out.copy()
    for _ in range(3):
        expected = REDUCTIONS[kind](expected, x)
    if has_map:
        copy = f"tensor.1d.global.shared::cta.{kind}.tile.bulk_group [%out, {{0}}], [%s]"
    else:
        copy = f"{STORE}.{form} [%out], [%s], {x.nbytes}"
    body = kit.to_shared("src", x.nbytes), PUBLISH, f"@%first cp.reduce.async.bulk.{copy};", FINISH
    run(where, body, blocks=3, src=x, out=pg.tensor_map(out, [64]) if has_map else out)
    np.testing.assert_array_equal(out, expected)


def build_map(**changes):
    """A map of `src`, which is 12 by 40, from zeroed shared memory. Its address ends up in %map."""
    fields = {
        **{"global_address": ["%src"], "rank": [1], "box_dim": ["0, 16", "1, 8"]},
        **{"global_dim": ["0, 40", "1, 12"], "global_stride": ["0, 160"]},
        **{"element_stride": ["0, 1", "1, 1"], "elemtype": [7], "interleave_layout": [0]},
        **{"swizzle_mode": [2], "fill_mode": [0]},
    }
    body = [
        "add.u64 %map, %map, 127; and.b64 %map, %map, -128; add.u32 %r0, %s, 8192;",
        "mad.lo.u32 %x, %t, 4, %r0; st.shared.b32 [%x], 0; bar.warp.sync -1;",
    ]
    for name, values in (fields | changes).items():
        type_ = "b64" if name in ("global_address", "global_stride") else "b32"
        replace = f"tensormap.replace.tile.{name}.shared::cta.b1024.{type_}"
        body += [f"@%first {replace} [%r0], {each};" for each in values]
    return [
        *body,
        "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned",
        "[%map], [%r0], 128; fence.proxy.tensormap::generic.acquire.gpu [%map], 128;",
    ]


def load_through_built_map(nbytes=512, **changes):
    copy = fetch(nbytes, f"tensor.2d.{LOAD} [%s], [%map, {{32, 8}}], [bar]")
    src, tile = np.arange(480, dtype=np.float32).reshape(12, 40), np.zeros((8, 16), np.float32)
    body = [*build_map(**changes), copy, kit.from_shared("tile", 512)]
    return body, {"src": src, "tile": tile, "map": np.zeros(256, np.uint8)}


@everywhere
@pytest.mark.parametrize(("fill_mode", "filler"), [(0, 0), (1, 0x7FF7_7FF7)])
def test_a_map_that_the_kernel_builds(where, fill_mode, filler):
    body, arrays = load_through_built_map(fill_mode=[fill_mode])
    run(where, body, **arrays)
    box = np.pad(arrays["src"].view(np.uint32), (0, 8), constant_values=filler)[8:16, 32:]
    np.testing.assert_array_equal(arrays["tile"].view(np.uint32), swizzle(box, 64))


@everywhere
def test_a_store_is_cut_off_at_the_next_16_bytes(where):
    src, tile = np.zeros((12, 40), np.float32), np.ones((8, 16), np.float32)
    body = [*build_map(global_dim=["0, 33", "1, 11"]), kit.to_shared("tile", 512), PUBLISH]
    body += [f"@%first cp.async.bulk.tensor.2d.{STORE} [%map, {{32, 8}}], [%s];", FINISH]
    run(where, body, src=src, tile=tile, map=np.zeros(256, np.uint8))
    np.testing.assert_array_equal(src, np.pad(np.ones((3, 4)), ((8, 1), (32, 4))))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"global_dim": []}, "each size must be from 1"),
        ({"global_dim": ["0, 40", "1, 13"]}, "inside the array"),
        ({"element_stride": ["0, 1", "1, 2"]}, "element stride"),
        ({"rank": [0]}, "2 coordinates for a map of rank 1"),
        ({"elemtype": [2], "fill_mode": [1]}, "only floats"),
    ],
)
def test_a_map_that_is_built_wrongly(changes, words):
    body, arrays = load_through_built_map(**changes)
    assert words in str(kit.mistake(body, **arrays))


@pytest.mark.parametrize(
    ("offset", "words"), [(16, "multiple of 64 bytes"), (256, "128 bytes"), (-256, "128 bytes")]
)
def test_a_map_at_a_wrong_address(offset, words):
    (*build, copy, back), arrays = load_through_built_map()
    body = [*build, f"add.s64 %map, %map, {offset};", copy, back]
    assert words in str(kit.mistake(body, **arrays))


BULK_LOAD = f"@%first cp.async.bulk.{LOAD} [%s], [%src], 256, [bar];"
FILL = kit.to_shared("src", 256)


def same_zeros(fencers):
    """Every thread stores the same 16 bytes, but only the `fencers` run a fence."""
    store = "mov.b32 %x, 0; st.shared.v4.b32 [%s], {%x, %x, %x, %x};"
    fence = f"setp.{fencers}; @%p fence.proxy.async; bar.sync 0;"
    return [store, fence, bulk_store("[%src], [%s], 16"), FINISH]


def test_each_thread_that_stores_the_same_bits_needs_its_fence():
    src = np.ones(4, np.int32)
    run("ptx", same_zeros("lt.u32 %p, %t, 32"), src=src)
    assert not src.any()
    error = kit.mistake(same_zeros("ne.u32 %p, %t, 17"), src=src)
    assert "thread 17" in error.message and "fence.proxy.async" in error.message


def bulk_store(operands="[%src], [%s], 256"):
    return f"@%first cp.async.bulk.{STORE} {operands};"


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ([init(1), expect(256), BULK_LOAD, "ld.shared.b32 %x, [%s];"], "race", "TMA load"),
        (
            [init(1), expect(256), BULK_LOAD, wait(1), "ld.shared.b32 %x, [%s];"],
            "barrier",
            "parity",
        ),
        ([init(1), expect(512), BULK_LOAD, wait()], "barrier", "256 bytes too few"),
        ([init(1), expect(256), BULK_LOAD], "race", "has ended with its block"),
        ([FILL, "bar.sync 0;", bulk_store(), FINISH], "race", "fence.proxy.async"),
        (
            [kit.to_shared("src", 244), PUBLISH, bulk_store(), FINISH],
            "uninitialized",
            "byte 244 of shared memory",
        ),
        ([FILL, PUBLISH, bulk_store()], "race", "has ended with its block"),
        ([FILL, PUBLISH, bulk_store("[%src+16], [%s], 256")], "bounds", "out of bounds"),
        ([FILL, PUBLISH, bulk_store("[%src+8], [%s], 16")], "bounds", "misaligned"),
        ([FILL, PUBLISH, "mov.u32 %x, 24;", bulk_store("[%src], [%s], %x")], "bounds", "24 bytes"),
    ],
)
def test_mistakes(body, kind, words):
    error = kit.mistake(body, src=np.ones(64, np.float32))
    assert error.kind == kind and words in str(error)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (f"cp.async.bulk.tensor.3d.im2col.{LOAD} [%s], [%d0, {{0, 0, 0}}], [bar];", "im2col"),
        (f"cp.async.bulk.tensor.2d.{LOAD} [%s], [%d0, {{0}}], [bar];", "2 coordinates"),
        ("cp.async.bulk.shared::cluster.shared::cta [%s], [%s], 16, [bar];", "only between global"),
        ("cp.async.wait_group -1;", "-1 groups"),
        ("cp.async.cg.shared.global [%s], [%d0], 8;", "16 bytes, not 8"),
        ("tensormap.replace.tile.interleave_layout.b1024.b32 [%d0], 1;", "interleave_layout is 1"),
        ("tensormap.replace.tile.box_dim.b1024.b32 [%d0], 5, 1;", "from 0 to 4"),
    ],
)
def test_refusals(statement, words):
    with pytest.raises(pg.CompileError, match=words):
        pg.from_ptx(kit.kernel(statement), target="ptx")
