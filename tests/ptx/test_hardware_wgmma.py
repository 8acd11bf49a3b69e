"""wgmma, from PTX."""

import numpy as np
import pytest

from tests.ptx import hardware_kit as kit
from tests.ptx.hardware_kit import everywhere, load, run, store, vector

FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
WAIT, PUBLISH = "wgmma.wait_group.sync.aligned 0;", "fence.proxy.async; bar.sync 0;"


def descriptor(register, start, leading, stride, span=0, base=0):
    fields = (
        leading // 16 << 16 | stride // 16 << 32 | base << 49 | (0, 128, 64, 32).index(span) << 62
    )
    return (
        f"add.u32 %x, %s, {start}; shr.u32 %x, %x, 4; cvt.u64.u32 {register}, %x;"
        f"or.b64 {register}, {register}, {fields:#x};"
    )


def core_matrices(matrix, type_):
    """Pieces of 8 lines by 16 bytes: across first, and then down."""
    lines = kit.encode(matrix, type_)
    return lines.reshape(len(lines) // 8, 8, -1, 16).swapaxes(1, 2).ravel()


def by_warps(function, matrix, type_):
    return np.vstack([function(each, type_) for each in np.split(matrix, 4)])


def accumulator(matrix, type_):
    return kit.words(kit.held(matrix, 2), type_)


FORMS = "f32.f16.f16 f16.f16.f16 f32.bf16.bf16 f32.tf32.tf32 f32.e4m3.e5m2 f16.e5m2.e4m3 s32.s8.u8"


@everywhere
@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.parametrize("form", [*FORMS.split(), "s32.b1.b1.and.popc"])
def test_forms(where, form, in_registers):
    """The first product starts from zero, as its predicate is false. The second adds to it."""
    type_d, type_a, type_b, *_ = form.split(".")
    n, k = 24, 256 // kit.bits(type_a)
    a, b = kit.random(type_a, 64, k), kit.random(type_b, n, k)
    image = np.concatenate([core_matrices(a, type_a), core_matrices(b, type_b)])
    held, d = by_warps(kit.operand, a, type_a), by_warps(accumulator, np.ones((64, n)), type_d)
    rest, factor = ("", 2) if type_d == "s32" else (", -1, 1", -2)
    if k == 16:
        rest += ", 0" if in_registers else ", 0, 0"
    first = vector(20, held) if in_registers else "%d0"
    wgmma = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{form} {vector(0, d)}, {first}, %d1"
    body = [
        *(kit.to_shared("image", len(image)), PUBLISH, load("d", 0, d), load("held", 20, held)),
        *(descriptor("%d0", 0, 128, 256), descriptor("%d1", 2048, 128, 256)),
        "setp.eq.u64 %p, %d, 0; not.pred %q, %p;",
        *(FENCE, f"{wgmma}, %p{rest};", f"{wgmma}, %q{rest};", COMMIT, WAIT, store("d", 0, d)),
    ]
    run(where, body, 128, image=image, held=held, d=d)
    expected = by_warps(accumulator, factor * a @ b.T, type_d)
    np.testing.assert_array_equal(*(each.view(kit.DTYPES[type_d]) for each in (d, expected)))


@everywhere
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("span", [0, 32, 64, 128])
def test_base_offsets(where, span, transposed):
    """A picks out B, in which each 16 bytes hold their own number. So D says what was read."""
    cases = [(0, 0), (128, 0), (128, 1), (384, 3), (0, 2), (640, 5), (256, 7)]
    image = np.arange(512).repeat(8).astype(np.float16)
    held = by_warps(kit.operand, np.eye(64, 16), "f16")
    d = np.zeros((128, 8 * len(cases)), np.float32)
    body = [kit.to_shared("image", image.nbytes), PUBLISH, load("held", 100, held), FENCE]
    for number, (start, base) in enumerate(cases):
        operands = f"{vector(8 * number, d[:, :8])}, {vector(100, held)}, %d{number}"
        body += [descriptor(f"%d{number}", start, 2048, 1024, span, base)]
        body += [f"wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {operands}, 0, 1, 1,"]
        body += [f"{transposed};"]
    run(where, [*body, COMMIT, WAIT, store("d", 0, d)], 128, image=image, held=held, d=d)

    k, n = np.indices((16, 16))
    line, along = (k, n) if transposed else (n, k)
    if span:
        places = line // 8 * 1024 + line % 8 * span + along // 8 * 16
    else:
        places = n // 8 * 1024 + k // 8 * 2048 + line % 8 * 16
    for number, (start, base) in enumerate(cases):
        chunks = (start + places) // 16
        expected = chunks ^ (chunks // 8 - base) % (span // 16 or 1)
        np.testing.assert_array_equal(d[:32, 8 * number :][:, :8], kit.held(expected, 2))


def one_product(*lines, before=PUBLISH, fence=FENCE):
    """%r0 to %r3 are each 16 once the product is over."""
    body = [
        *(kit.to_shared("image", 2048), before, descriptor("%d0", 0, 128, 256), fence),
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %d0, %d0,",
        "0, 1, 1, 0, 0; mad.wide.u32 %at, %t, 4, %out; setp.lt.u32 %p, %t, 64;",
        *lines,
    ]
    return body, {"image": np.ones(1024, np.float16), "out": np.zeros(128, np.float32)}


USE = "st.global.f32 [%at], %r0;"


@pytest.mark.parametrize(
    "lines",
    [
        [COMMIT, USE, WAIT],
        [WAIT, USE],
        [COMMIT, "wgmma.wait_group.sync.aligned 1;", USE],
        [COMMIT, "add.f32 %r5, %r1, %r1;", WAIT],
        [COMMIT, "mov.b32 %r5, %r1; mov.b32 %r0, %r5;", USE],
        [COMMIT, "mov.b64 %d1, {%r1, %t}; mov.b64 {%r0, %r5}, %d1;", USE],
        [COMMIT, "@%p mov.b32 %r0, 0;", USE],
        [COMMIT, "mov.b32 %r0, 0; @!%p mov.b32 %r0, %r1;", USE],
        [COMMIT, "@%p add.f32 %r0, %r4, %r4;", USE],
    ],
)
def test_an_accumulator_is_used_early(lines):
    body, arrays = one_product(*lines)
    error = kit.mistake(body, 128, **arrays)
    assert error.kind == "race" and "an accumulator" in str(error)


@pytest.mark.parametrize(
    ("lines", "halves"),
    [
        ([COMMIT, "mov.b32 %r5, %r1;", WAIT, "mov.b32 %r0, %r5;", USE], [16, 16]),
        ([COMMIT, "mov.b32 %r5, %r1; cvt.rn.f32.u32 %r5, 3; mov.b32 %r0, %r5;", USE], [3, 3]),
        ([COMMIT, "mov.b32 %r5, %r1; @%p mov.f32 %r5, 2.0; @%p st.f32 [%at], %r5;"], [2, 0]),
        ([COMMIT, "mov.b32 %r5, %r1; ld.f32 %r5, [%at]; add.f32 %r0, %r5, 1.0;", USE], [1, 1]),
    ],
)
def test_moves_and_new_values_are_no_use_of_an_accumulator(lines, halves):
    body, arrays = one_product(*lines, WAIT)
    run("ptx", body, 128, **arrays)
    np.testing.assert_array_equal(arrays["out"], np.repeat(halves, 64))


@pytest.mark.parametrize(
    ("lines", "changes", "words"),
    [
        ([COMMIT, WAIT], {"before": "bar.sync 0;"}, "fence.proxy.async"),
        ([COMMIT, WAIT], {"before": "fence.proxy.async.global; bar.sync 0;"}, "fence.proxy.async"),
        ([COMMIT, WAIT], {"fence": ""}, "no wgmma.fence"),
        ([COMMIT, "bar.sync 0; @%first st.shared.b32 [%s], 0;", WAIT], {}, "wgmma.wait_group"),
    ],
)
def test_missing_fences_and_waits(lines, changes, words):
    body, arrays = one_product(*lines, **changes)
    error = kit.mistake(body, 128, **arrays)
    assert error.kind == "race" and words in str(error)


def test_rows_of_a_that_nothing_has_written_matter_only_if_their_results_do():
    """Only the 16 rows of the first warp are filled."""
    body, arrays = one_product(COMMIT, WAIT, "setp.lt.u32 %p, %t, 32;")
    body[0] = kit.to_shared("image", 512)
    run("ptx", [*body, f"@%p {USE}"], 128, **arrays)
    np.testing.assert_array_equal(arrays["out"], np.repeat([16, 0], [32, 96]))
    error = kit.mistake([*body, USE], 128, **arrays)
    assert error.kind == "uninitialized" and "wgmma read byte 512" in str(error)
