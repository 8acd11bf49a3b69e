"""mbarriers, cp.async and clusters of one block, from PTX."""

import numpy as np
import pytest

from tests.ptx import hardware_kit as kit
from tests.ptx.hardware_kit import everywhere, init, run, store, wait

ARRIVE = "mbarrier.arrive.shared.b64 %token, [bar];"
PAUSE = "nanosleep.u32 20;"
OWN = "mad.lo.u32 %r1, %t, 16, %s; mad.wide.u32 %d1, %t, 16, %x_;"
OTHERS = "xor.b32 %r2, %t, 32; mad.lo.u32 %r2, %r2, 16, %s;"


def exchange(wait_for):
    """Two warps swap numbers three times, and meet twice for each."""
    body = [init(64), "mad.lo.u32 %r1, %t, 16, %s;", OTHERS, "mov.u32 %r0, %t;"]
    for _ in range(3):
        body += ["add.u32 %r0, %r0, 100; st.shared.b32 [%r1], %r0;", ARRIVE, wait_for(0)]
        body += ["ld.shared.b32 %r0, [%r2];", ARRIVE, wait_for(1)]
    out = np.zeros((64, 1), np.int32)
    return [*body, store("out", 0, out)], out


@everywhere
@pytest.mark.parametrize("pause", ["", PAUSE])
@pytest.mark.parametrize("test", ["test_wait", "try_wait", "test_wait.parity", "try_wait.parity"])
def test_waits(where, test, pause):
    body, out = exchange(lambda k: wait(k if "parity" in test else "%token", test, pause=pause))
    run(where, body, 64, out=out)
    np.testing.assert_array_equal(out[:, 0], (np.arange(64) ^ 32) + 300)


@pytest.mark.parametrize("pause", ["", PAUSE])
def test_a_wait_with_the_wrong_parity_orders_nothing(pause):
    body = [init(65), "mad.lo.u32 %r1, %t, 16, %s; st.shared.b32 [%r1], %t;", OTHERS, ARRIVE]
    body += [wait(1, pause=pause), "ld.shared.b32 %r0, [%r2];"]
    assert kit.mistake(body, 64).kind == "race"


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        (wait(), "32 of its 33 arrivals"),
        (wait("%token", "test_wait"), "32 of its 33 arrivals"),
        (wait(pause=PAUSE), "deadlock"),
    ],
)
def test_a_wait_that_cannot_end(loop, words):
    assert words in str(kit.mistake([init(33), ARRIVE, loop]))


@everywhere
def test_counts(where):
    """One thread takes an mbarrier through its forms, and notes the parity after each."""
    steps = [
        ("mbarrier.arrive.noComplete.shared.b64 %token, [bar], 2;", 0),
        ("mbarrier.pending_count.b64 %r0, %token;", 0),
        ("mbarrier.arrive_drop.noComplete.shared.b64 %token, [bar], 1;", 0),
        ("mbarrier.pending_count.b64 %r1, %token;", 0),
        ("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [bar], 48;", 0),
        ("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [bar], 2;", 0),
        ("mbarrier.complete_tx.relaxed.cta.shared.b64 [bar], 32;", 0),
        ("mbarrier.complete_tx.b64 [%d0], 16;", 1),
        ("mbarrier.arrive_drop.expect_tx.shared.b64 %token, [bar], 16;", 1),
        ("mbarrier.arrive.b64 %token, [%d0], 3;", 1),
        ("mbarrier.complete_tx.b64 [%d0], 16;", 0),
        ("mbarrier.arrive_drop.shared.b64 _, [bar], 2;", 0),
        (ARRIVE, 1),
        (ARRIVE, 0),
        ("mbarrier.inval.b64 [%d0]; mbarrier.init.b64 [%d0], 1;" + ARRIVE, 1),
    ]
    body, out = [init(5), "cvta.shared.u64 %d0, bar;"], np.zeros((1, 2 + len(steps)), np.int32)
    for k, (step, _) in enumerate(steps):
        body += [step, "mbarrier.test_wait.parity.acquire.cta.b64 %q, [%d0], 1;"]
        body += [
            "mbarrier.try_wait.parity.b64 %p, [%d0], 0, 100;",
            f"selp.u32 %r{2 + k}, 1, 0, %p;",
        ]
    run(where, [*body, store("out", 0, out)], 1, out=out)
    assert out[0].tolist() == [5, 3, *(parity for _, parity in steps)]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([ARRIVE], "not initialised"),
        ([init(1), "mbarrier.inval.shared.b64 [bar];", ARRIVE], "not initialised"),
        ([init(1), "mbarrier.arrive.noComplete.shared.b64 %token, [bar], 1;"], ".noComplete"),
        ([init(1), 2 * "mbarrier.expect_tx.shared.b64 [bar], 600000;"], "a count of 1200000"),
        (["mbarrier.init.b64 [%out], 1;"], "outside shared memory"),
        (["mapa.shared::cluster.u32 %x, %s, 1;"], "block 1 of its cluster"),
    ],
)
def test_misuse(body, words):
    assert words in str(kit.mistake(body, 1, out=np.zeros(2)))


@everywhere
@pytest.mark.parametrize(
    ("copy", "kept"),
    [
        ("ca.shared.global [%r1], [%d1], 4", lambda t: 4),
        ("ca.shared::cta.global.L2::128B [%r1], [%d1], 8, 3", lambda t: 3),
        ("cg.shared.global [%r1], [%d1], 16, %r3", lambda t: t % 16),
        ("cg.shared.global [%r1], [%d1], 16, %q", lambda t: 16 * (t >= 5)),
        ("cg.shared.global.L2::cache_hint [%r1], [%d1], 16, %d2", lambda t: 16),
        ("ca.shared.global.L2::cache_hint [%r1], [%d1], 16, %r3, %d2", lambda t: t % 16),
    ],
)
def test_cp_async(where, copy, kept):
    x = np.arange(512).reshape(32, 16).astype(np.uint8) | 1
    out = np.zeros_like(x)
    body = [
        *(kit.to_shared("out", 512), "bar.sync 0;", OWN),
        "and.b32 %r3, %t, 15; setp.lt.u32 %q, %t, 5;",
        "createpolicy.fractional.L2::evict_first.b64 %d2, 1.0;",
        *(f"cp.async.{copy};", "cp.async.wait_all; bar.sync 0;", kit.from_shared("out", 512)),
    ]
    run(where, body, chip="sm_80", x_=x, out=out)
    np.testing.assert_array_equal(out, x * (np.arange(16) < kept(np.arange(32)[:, None])))


def copy_and_read(count, *between):
    """Each warp reads what the other has copied."""
    x, out = np.arange(256, dtype=np.int32).reshape(64, 4), np.zeros((64, 1), np.int32)
    body = [init(count), OWN, OTHERS, "cp.async.cg.shared.global [%r1], [%d1], 16;", *between]
    body += ["ld.shared.b32 %r0, [%r2];", store("out", 0, out), "cp.async.wait_all;"]
    return [*body, "ld.shared.b32 %r0, [%r2];"], {"x_": x, "out": out}


TRACK = "cp.async.mbarrier.arrive.shared.b64 [bar];"
TRACK_AND_ARRIVE = "cp.async.mbarrier.arrive.noinc.shared.b64 [bar];"


@everywhere
@pytest.mark.parametrize(
    "between",
    [
        ["cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1; bar.sync 0;"],
        [TRACK, ARRIVE, wait()],
        [TRACK_AND_ARRIVE, wait(pause=PAUSE)],
        [TRACK_AND_ARRIVE, "cp.async.wait_all;", wait()],
        ["cp.async.wait_all; barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;"],
    ],
)
def test_ways_to_wait_for_cp_async(where, between):
    body, arrays = copy_and_read(64, *between)
    run(where, body, 64, **arrays)
    np.testing.assert_array_equal(arrays["out"][:, 0], 4 * (np.arange(64) ^ 32))


@pytest.mark.parametrize(
    "between",
    [
        ["cp.async.wait_group 0; bar.sync 0;"],
        ["cp.async.commit_group; cp.async.wait_group 1; bar.sync 0;"],
        ["cp.async.wait_all;"],
        [ARRIVE, wait()],
        [TRACK_AND_ARRIVE, "bar.sync 0;"],
        [ARRIVE, TRACK, wait()],
    ],
)
def test_cp_async_that_is_not_waited_for(between):
    body, arrays = copy_and_read(64, *between)
    error = kit.mistake(body, 64, **arrays)
    assert error.kind == "race" and "cp.async" in str(error)


@everywhere
def test_a_cluster_of_one(where):
    out = np.zeros((1, 2), np.int32)
    body = [
        "mapa.shared::cluster.u32 %x, %s, 0; getctarank.shared::cluster.u32 %r1, %x;",
        "st.shared::cluster.b32 [%x], 7; fence.mbarrier_init.release.cluster;",
        "barrier.cluster.arrive; barrier.cluster.wait; ld.shared.b32 %r0, [%s];",
    ]
    run(where, [*body, store("out", 0, out)], 1, out=out)
    assert out.tolist() == [[7, 0]]
