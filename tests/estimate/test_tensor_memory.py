"""Estimates and profiles of `tcgen05`, whose shapes are operands and whose work is asynchronous."""

import numpy as np
import pytest
from pytest import approx

import playground as pg
from tests.ptx import hardware_kit as kit
from tests.ptx import tensor_memory_kit as tmem

STEPS, IMAGE = 2000, np.zeros(8192, np.float16)


def products(m, n, steps=STEPS, waits=False, columns=256):
    """A loop of f16 products. It `waits` for each one, or else only at its end."""
    finish = f"{tmem.COMMIT} {kit.wait('%r1')} xor.b32 %r1, %r1, 1; bar.sync 0;"
    body = [
        *(tmem.allocate(columns), kit.to_shared("image", IMAGE.nbytes), tmem.PUBLISH),
        *(tmem.descriptor("%d0", 0), tmem.descriptor("%d1", 4096), "mov.b32 %r0, 0;"),
        "mov.b32 %r1, 0; more:",
        tmem.mma("f16", tmem.shape_bits(m, n) | 1 << 4, False),
        finish if waits else "",
        f"add.u32 %r0, %r0, 1; setp.lt.u32 %p, %r0, {steps}; @%p bra more;",
        *(finish, tmem.free(columns)),
    ]
    return pg.from_ptx(kit.kernel(body, tmem.CHIP, image=IMAGE), target="ptx")[1, 128]


def cycles(estimate, seconds):
    """For each product."""
    return seconds * estimate.launches[0].mhz * 1e6 / STEPS


@pytest.mark.parametrize("m", [64, 128])
def test_64_rows_take_as_long_as_128(m):
    estimate = pg.estimate(products(m, 256), IMAGE, gpu="B200")
    assert estimate.work.flops == approx(2 * m * 256 * 16 * STEPS)
    assert cycles(estimate, estimate.limits["tensor cores"]) == approx(128)
    assert cycles(estimate, estimate.limits["shared memory"]) == approx((m + 256) / 4, rel=0.02)


def test_a_wait_for_each_product_leaves_the_tensor_cores_idle():
    queued, awaited = (
        pg.estimate(products(128, 256, waits=each), IMAGE, gpu="B200") for each in (False, True)
    )
    assert cycles(queued, queued.seconds) < 140 and cycles(awaited, awaited.seconds) > 228


def test_tensor_memory_limits_the_blocks_on_an_sm():
    (launch,) = pg.estimate(products(128, 64, 1, columns=256), IMAGE, gpu="B200").launches
    assert launch.blocks_per_sm == 2


def test_a_profile_counts_the_products_and_their_reads():
    profile = pg.profile(products(64, 32, steps=3), IMAGE)
    assert profile.flops == 3 * 2 * 64 * 32 * 16
    assert (
        profile.shared_load_bytes == 3 * (64 + 32) * 32 + 128 * 4
    )  # Each thread reads an address.
