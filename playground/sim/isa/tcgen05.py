"""The instructions of sm_100's tensor cores and tensor memory."""

from __future__ import annotations

from playground.ptx.syntax import Address, Operand, Vector
from playground.sim.hardware import instruction_descriptors, small_floats, tensor_moves
from playground.sim.hardware.collectives import WARP
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.matrices import fragment, new_fragment, take_scales
from playground.sim.isa.memory import access
from playground.sim.isa.operands import TYPES, Source

_CHIPS = 100, 101, 103, 110
_MOST_REGISTERS = 128


def _take_chip(decoder: Decoder) -> None:
    target = decoder.context.module.target
    if decoder.capability not in _CHIPS or not target.endswith(("a", "f")):
        why = f"only sm_100a and its family have it, and this is for {target}"
        raise decoder.refuse(why, "compile for sm_100a")


def _take_group(decoder: Decoder) -> None:
    _take_chip(decoder)
    if decoder.flag("cta_group::2"):
        raise decoder.refuse("it has no tensor cores that two blocks share")
    decoder.require("cta_group::1")


def _tensor_address(decoder: Decoder, operand: Operand) -> Source:
    if not isinstance(operand, Address):
        raise decoder.refuse("it needs an address of tensor memory in square brackets here")
    base, offset = decoder.source(operand.base, "u32"), operand.offset
    return decoder.converted(base, lambda x: x.astype(TYPES["s64"]) + offset & 0xFFFF_FFFF)


def _run_in_warp(decoder: Decoder, sources: list[Source], **attributes: object) -> None:
    decoder.require_all("sync", "aligned")
    decoder.run(decoder.name, [], sources, team=WARP, unit=decoder.name, **attributes)


@decodes("tcgen05.alloc")
def _allocate(decoder: Decoder) -> None:
    _take_group(decoder)
    type_, (pointer, count) = decoder.require("b32"), decoder.operands(2)
    address = decoder.address(pointer, "shared" if decoder.flag("shared::cta") else None)
    _run_in_warp(decoder, [address, decoder.source(count, type_)], **access("store", "i32", 4))


@decodes("tcgen05.dealloc")
def _deallocate(decoder: Decoder) -> None:
    _take_group(decoder)
    type_ = decoder.require("b32")
    _run_in_warp(decoder, [decoder.source(each, type_) for each in decoder.operands(2)])


@decodes("tcgen05.relinquish_alloc_permit")
def _relinquish(decoder: Decoder) -> None:
    _take_group(decoder)
    decoder.operands(0)
    _run_in_warp(decoder, [])


@decodes("tcgen05.ld", "tcgen05.st")
def _move(decoder: Decoder) -> None:
    _take_chip(decoder)
    decoder.require_all("sync", "aligned", "b32")
    is_load, shape = decoder.name == "tcgen05.ld", decoder.require(*tensor_moves.REGISTERS)
    repeats = int(decoder.require(*(f"x{1 << k}" for k in range(8)))[1:])
    count = repeats * tensor_moves.REGISTERS[shape]
    if count > _MOST_REGISTERS:
        raise decoder.refuse(f"it would move {count} registers, and the most is {_MOST_REGISTERS}")
    given = decoder.operands(3 if shape == "16x32bx2" else 2)
    registers, address = given.pop(0 if is_load else -1), given.pop(0)
    attributes = {"shape": shape, "count": count, "team": WARP, "unit": decoder.name}
    attributes["offset"] = decoder.immediate(given[0]) if given else 0
    attributes["packs"] = decoder.flag("pack::16b" if is_load else "unpack::16b")
    targets = new_fragment(decoder, registers, count, "s32") if is_load else []
    sources = [] if is_load else fragment(decoder, registers, count, "s32")
    decoder.run(decoder.name, targets, [_tensor_address(decoder, address), *sources], **attributes)


@decodes("tcgen05.wait::ld", "tcgen05.wait::st")
def _wait(decoder: Decoder) -> None:
    _take_chip(decoder)
    decoder.require_all("sync", "aligned")
    decoder.operands(0)
    decoder.run("tcgen05.wait", [], [], team=WARP, covers=decoder.name.replace("wait::", ""))


@decodes("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def _fence(decoder: Decoder) -> None:
    """Triton's kernels work without these, so the simulator does not ask for them."""
    _take_chip(decoder)
    decoder.operands(0)
    decoder.run("tcgen05.fence", [], [])


@decodes("tcgen05.commit")
def _commit(decoder: Decoder) -> None:
    """Triton gives it a shared address even where the ISA asks for a generic one."""
    _take_group(decoder)
    decoder.require_all("mbarrier::arrive::one", "b64")
    decoder.flag("shared::cluster")
    if decoder.flag("multicast::cluster"):
        raise decoder.refuse("it cannot commit to the mbarriers of several blocks")
    barrier = decoder.address(decoder.operands(1)[0], "shared")
    decoder.run(decoder.name, [], [barrier], unit=decoder.name)


@decodes("tcgen05.cp")
def _copy(decoder: Decoder) -> None:
    _take_group(decoder)
    rows, bits = map(int, decoder.require("128x256b", "128x128b", "32x128b")[:-1].split("x"))
    if rows == WARP:
        decoder.require("warpx4")
    address, descriptor = decoder.operands(2)
    sources = [_tensor_address(decoder, address), decoder.source(descriptor, "b64")]
    attributes = {"rows": rows, "row_bytes": bits // 8, "unit": decoder.name, "pipelined": True}
    decoder.run(decoder.name, [], sources, **attributes)


@decodes("tcgen05.mma")
def _multiply(decoder: Decoder) -> None:
    _take_group(decoder)
    if form := decoder.choice("sp", "ws", "ashift"):
        raise decoder.refuse(f"it has no products with .{form}")
    kind = decoder.require(*(f"kind::{each}" for each in instruction_descriptors.KINDS))[6:]
    if kind == "i8" and (decoder.capability == 103 or decoder.context.module.target[-1] == "f"):
        raise decoder.refuse(f"{decoder.context.module.target} has no products of integers")
    decoder.matching(r"collector::a::(fill|use|lastuse|discard)")  # It is a hint about a cache.
    scales, halvings = take_scales(decoder, kind) if kind in small_floats.SCALES else 0, 0
    d, a, b, descriptor, *rest = decoder.operands(7) if scales else decoder.operands(5, 6, 7)
    if scales:
        more = [_tensor_address(decoder, rest.pop(0)) for _ in "ab"]
    else:
        more = fragment(decoder, rest.pop(0), 4, "s32") if isinstance(rest[0], Vector) else []
    if len(rest) == 2 and kind in ("f16", "tf32"):
        halvings = decoder.immediate(rest.pop())
    if len(rest) != 1 or halvings not in range(16):
        raise decoder.refuse("it ends with a predicate, and for f16 or tf32 a scale from 0 to 15")
    sources = [
        _tensor_address(decoder, d),
        _tensor_address(decoder, a) if isinstance(a, Address) else decoder.source(a, "b64"),
        decoder.source(b, "b64"),
        decoder.source(descriptor, "b32"),
        decoder.source(rest[0], "pred"),
    ]
    attributes = {"kind": kind, "scales": scales, "halvings": halvings, "pipelined": True}
    attributes |= {"a_in_tensor_memory": isinstance(a, Address), "unit": decoder.name}
    decoder.run(decoder.name, [], sources + more, **attributes)
