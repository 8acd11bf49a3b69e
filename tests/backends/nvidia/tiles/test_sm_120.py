"""On sm_120, TMA fills the rings that `mma.sync` reads."""

import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia.chips import chip_for
from tests.backends.nvidia.tiles.test_passes import halves, notes
from tests.language.test_tiles import matmul, whole


@pytest.mark.parametrize("depth", [8, 328])
@pytest.mark.parametrize("target", ["sim:sm_120", "ptx:sm_120"])
def test_each_warp_frees_a_slot_for_itself(target, depth):
    a, b, c = halves(130, 72, depth)
    matmul.on(target)[2, 1](a, b, c)
    np.testing.assert_array_equal(c, (a.astype(np.float32) @ b).astype(np.float16))


def test_copies_name_the_blocks_own_shared_memory():
    """One to `shared::cluster` would become a call."""
    compiled = matmul.compile(*halves(), target="sm_120")
    assert "cp.async.bulk.tensor.2d.shared::cta.global" in compiled.ptx
    assert all(word in compiled.sass for word in ("UTMALDG", "UTMASTG", "LDSM", "HMMA"))
    assert "CALL" not in compiled.sass and compiled.resources.spill_stores == 0


def test_a_warp_has_read_its_slot_before_tma_may_refill_it():
    """The simulator does not ask for this fence, so look for it in the machine code."""
    sass = matmul.compile(*halves(), target="sm_120").sass
    after_the_reads = sass[sass.rindex("LDSM") :]
    assert after_the_reads.index("FENCE.VIEW.ASYNC") < after_the_reads.index("SYNCS.ARRIVE")


def test_two_warps_get_no_producer():
    said = notes(matmul.options(num_warps=2), [*halves(), 64, 64, 32], "sm_120")
    assert "a producer needs num_warps of 4" in said and "filled by cp.async" in said


def test_only_a_device_that_we_know_gets_its_chips_specific_instructions():
    kernel, arguments = matmul.options(num_warps=8), [*halves(), 64, 64, 32]
    known = kernel.compile(*arguments, target=chip_for(121).name).ptx
    assert ".target sm_121a" in known and "setmaxnreg" in known
    later = kernel.compile(*arguments, target=chip_for(130).name)
    assert ".target sm_121\n" in later.ptx and "setmaxnreg" not in later.ptx
    assert later.resources.registers > 0 and "HMMA" in later.sass


@pytest.mark.parametrize("engine", ["sim", "ptx"])
def test_inline_ptx_for_a_device_that_we_do_not_know(engine):
    @pg.kernel(target=f"{engine}:{chip_for(110).name}")
    def reverse(x):
        x[0] = pg.inline_ptx("brev.b32 $0, $1;", x[0], result=pg.u32)

    reverse[1, 1](x := np.ones(1, np.uint32))
    assert x[0] == 2**31


def test_the_library_ops():
    a, b, _ = halves(650, 136, 136)
    q, k, v = (whole(1, length, 64, dtype=np.float16) / 4 for length in (130, 200, 200))
    with pg.use("ptx:sm_120"):
        product, attended = pg.ops.matmul(a, b), pg.ops.attention(q, k, v, causal=True)
    np.testing.assert_array_equal(product, (a.astype(np.float32) @ b).astype(np.float16))
    with pg.use("cpu"):
        np.testing.assert_allclose(attended, pg.ops.attention(q, k, v, causal=True), atol=2e-3)
