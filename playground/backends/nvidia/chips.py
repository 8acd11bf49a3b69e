"""What the compiler needs to know about each NVIDIA architecture.

Code asks a chip for the feature that it needs, and never compares capability numbers. A later chip
does not always have what an earlier one had. A feature is listed where the compiler may use it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

# PTX's names for MLIR's 8-bit floats.
FP8_NAMES = {"f8E4M3FN": "e4m3", "f8E5M2": "e5m2"}


@dataclass(frozen=True)
class Chip:
    capability: int  # 80 for compute capability 8.0.
    ptx_version: int  # The first PTX ISA that knows the chip: 70 is version 7.0.
    shared_kib: int  # The most shared memory that one block can ask for.
    # The most warps and blocks that one multiprocessor (SM) holds at once.
    resident_warps: int = 64
    resident_blocks: int = 32
    # The driver keeps some of each block's shared memory, and hands it out in units.
    reserved_shared_bytes: int = 0
    shared_unit_bytes: int = 256

    # The element types for which we emit `mma.sync`, and the bytes along K of one instruction.
    mma_types: tuple[str, ...] = ()
    mma_k_bytes: int = 16
    tcgen05_types: tuple[str, ...] = ()  # Those for which we emit `tcgen05.mma`.
    has_block_scales: bool = False  # Whether its tensor cores can scale blocks of numbers.
    has_cp_async: bool = False
    has_fp8_casts: bool = False
    has_l2_cache_hints: bool = False
    has_redux: bool = False
    has_stmatrix: bool = False
    has_tma: bool = False
    # Whether TMA reaches the other blocks of a cluster by itself. Where it does not, a copy to
    # `shared::cluster` becomes a call into the driver's code, so copies must say `shared::cta`.
    has_cluster_tma: bool = False
    has_wgmma: bool = False
    # Whether a name such as "sm_90a" exists. The suffix allows instructions that later chips lack.
    has_specific_variant: bool = False
    # Whether this stands for a device that we do not know, whose driver compiles the chip's PTX.
    is_virtual: bool = False

    @property
    def name(self) -> str:
        return f"compute_{self.capability}" if self.is_virtual else f"sm_{self.capability}"

    @property
    def shared_bytes(self) -> int:
        return self.shared_kib * 1024


_VOLTA = Chip(70, ptx_version=60, shared_kib=96)
_TURING = Chip(75, 63, 64, resident_warps=32, resident_blocks=16, mma_types=("f16",))
_AMPERE = Chip(
    80,
    ptx_version=70,
    shared_kib=163,
    reserved_shared_bytes=1024,
    shared_unit_bytes=128,
    mma_types=("f16", "bf16", "tf32", "s8"),
    mma_k_bytes=32,
    has_cp_async=True,
    has_l2_cache_hints=True,
    has_redux=True,
)
_SMALL_AMPERE = replace(
    _AMPERE, capability=86, ptx_version=71, shared_kib=99, resident_warps=48, resident_blocks=16
)
_AMPERE_WITH_FP8 = replace(
    _AMPERE, mma_types=(*_AMPERE.mma_types, *FP8_NAMES.values()), has_fp8_casts=True
)
_ADA = replace(
    _AMPERE_WITH_FP8,
    capability=89,
    ptx_version=78,
    shared_kib=99,
    resident_warps=48,
    resident_blocks=24,
)
_HOPPER = replace(
    _AMPERE_WITH_FP8,
    capability=90,
    ptx_version=78,
    shared_kib=227,
    has_stmatrix=True,
    has_tma=True,
    has_cluster_tma=True,
    has_wgmma=True,
    has_specific_variant=True,
)
_BLACKWELL = replace(
    _HOPPER,
    capability=100,
    has_block_scales=True,
    ptx_version=86,
    has_wgmma=False,
    tcgen05_types=_HOPPER.mma_types,
)
# It gave up the tensor cores' fast integer products for more of 4-bit floats.
_BLACKWELL_ULTRA = replace(
    _BLACKWELL,
    capability=103,
    ptx_version=88,
    tcgen05_types=("f16", "bf16", "tf32", *FP8_NAMES.values()),
)
_SMALL_BLACKWELL = replace(
    _BLACKWELL,
    capability=120,
    ptx_version=87,
    shared_kib=99,
    resident_warps=48,
    resident_blocks=24,
    tcgen05_types=(),
    has_cluster_tma=False,
)

CHIPS = {
    chip.name: chip
    for chip in (
        _VOLTA,
        _TURING,
        _AMPERE,
        _SMALL_AMPERE,
        replace(_SMALL_AMPERE, capability=87, ptx_version=74, shared_kib=163),
        _ADA,
        _HOPPER,
        _BLACKWELL,
        _BLACKWELL_ULTRA,
        _SMALL_BLACKWELL,
        replace(_SMALL_BLACKWELL, capability=121, ptx_version=88),
    )
}
# What is left of each chip for a later device, which can run none of its specific instructions.
_VIRTUAL_CHIPS = {
    f"compute_{chip.capability}": replace(
        chip,
        has_block_scales=False,
        tcgen05_types=(),
        has_wgmma=False,
        has_specific_variant=False,
        is_virtual=True,
    )
    for chip in CHIPS.values()
    if chip.has_specific_variant
}
# What "cuda" and "sim" compile for when no GPU is there to say.
DEFAULT_CHIP = "sm_80"


def chip_named(name: str) -> Chip:
    """The chip of a name that `find_chip` has accepted."""
    chip = find_chip(name)
    assert chip is not None, name
    return chip


def find_chip(name: str) -> Chip | None:
    """The chip that a name such as "sm_80" or "sm_90a" stands for, if there is one."""
    chip = CHIPS.get(name.removesuffix("a")) or _VIRTUAL_CHIPS.get(name)
    if chip and name.endswith("a") and not chip.has_specific_variant:
        return None
    return chip


def real_name(name: str) -> str:
    """A chip's name in PTX and for the assembler. That of "compute_100" is "sm_100"."""
    return name.replace("compute_", "sm_")


def chip_for(capability: int) -> Chip | None:
    """The newest chip whose PTX a device of this capability can run."""
    older = [chip for chip in CHIPS.values() if chip.capability <= capability]
    if not older:
        return None
    chip = older[-1]
    if chip.has_specific_variant and chip.capability != capability:
        return _VIRTUAL_CHIPS[f"compute_{chip.capability}"]
    return chip
