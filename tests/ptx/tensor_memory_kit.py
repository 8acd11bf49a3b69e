"""Lines of PTX for sm_100's tensor memory, to go with hardware_kit.py."""

from tests.ptx import hardware_kit as kit
from tests.ptx.test_hardware_wgmma import descriptor as wgmma_descriptor

CHIP = "sm_100a"
WAIT_LD, WAIT_ST = (f"tcgen05.wait::{each}.sync.aligned;" for each in ("ld", "st"))
SYNC = "tcgen05.fence::before_thread_sync; bar.sync 0; tcgen05.fence::after_thread_sync;"
COMMIT = "@%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [bar];"
WAIT_MMA = f"{kit.wait()} tcgen05.fence::after_thread_sync;"
PUBLISH = "fence.proxy.async; bar.sync 0;"


def allocate(columns=128):
    """%base is the address of the columns, and %own that of the warp's lanes in them."""
    return f"""
    .reg .b32 %base, %own; .reg .pred %warp0; setp.lt.u32 %warp0, %t, 32;
    @%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [bar+8], {columns};
    @%warp0 tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;
    {kit.init(1)}
    ld.shared.b32 %base, [bar+8];
    and.b32 %own, %t, 96; shl.b32 %own, %own, 16; add.u32 %own, %own, %base;"""


def free(columns=128):
    return f"@%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %base, {columns};"


def ld(first, registers, offset=0, shape=None):
    shape = shape or f"32x32b.x{registers.shape[1]}"
    half = ", 16" if "bx2" in shape else ""
    vector = kit.vector(first, registers)
    return f"tcgen05.ld.sync.aligned.{shape}.b32 {vector}, [%own+{offset}]{half};"


def st(first, registers, offset=0, shape=None):
    shape = shape or f"32x32b.x{registers.shape[1]}"
    half = ", 16" if "bx2" in shape else ""
    vector = kit.vector(first, registers)
    return f"tcgen05.st.sync.aligned.{shape}.b32 [%own+{offset}]{half}, {vector};"


def descriptor(register, start, leading=128, stride=256):
    fixed = f"or.b64 {register}, {register}, {1 << 46:#x};"
    return wgmma_descriptor(register, start, leading, stride) + fixed


def shape_bits(m, n):
    return n // 8 << 17 | m // 16 << 24


def mma(kind, bits, adds, a="%d0", d="[%base]", before="", after=""):
    return (
        f"mov.b32 %y, {bits}; setp.ne.u32 %q, {int(adds)}, 0;\n"
        f"@%first tcgen05.mma.cta_group::1.kind::{kind} {d}, {a}, %d1, %y, {before} %q {after};"
    )
