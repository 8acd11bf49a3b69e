"""Asynchronous copies: cp.async, TMA's bulk copies, their tensor maps and their fences."""

from __future__ import annotations

import numpy as np

from playground.ptx.syntax import Address, Not, Operand, Register
from playground.sim.hardware import tensor_maps, tma
from playground.sim.hardware.collectives import WARP
from playground.sim.hardware.tensor_maps import CHUNK, MAP_ALIGNMENT, MAP_BYTES
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.memory import SCOPES, SHARED, access, take_cache_hints, take_space
from playground.sim.isa.operands import TYPES, Source
from playground.sim.program import GLOBAL_SPACE

# Where `tensormap.replace` puts each of its fields in a map of ours.
_FIELDS = {
    "global_address": "address",
    "global_dim": "sizes",
    "global_stride": "strides_bytes",
    "box_dim": "box",
    "element_stride": "skips_elements",
    "rank": "last_axis",
    "elemtype": "element",
    "swizzle_mode": "swizzle_bytes",
    "fill_mode": "fills_with_nan",
}
# The fields that take a constant: what is stored for each one that the simulator has.
_CONSTANTS = {
    "elemtype": {code: code for code in tensor_maps.ELEMENTS},
    "swizzle_mode": dict(enumerate(tensor_maps.SWIZZLES)),
    "fill_mode": {0: 0, 1: 1},
    "interleave_layout": {0: 0},
}


@decodes("cp.async", since=80)
def _copy(decoder: Decoder) -> None:
    sizes = (16,) if decoder.require("ca", "cg") == "cg" else (4, 8, 16)
    decoder.require("shared", "shared::cta")
    decoder.require("global")
    policies = take_cache_hints(decoder)
    given = decoder.operands(3 + policies, 4 + policies)
    destination, source, size, *limit = given[: len(given) - policies]
    if (nbytes := decoder.immediate(size)) not in sizes:
        raise decoder.refuse(f"it copies {' or '.join(map(str, sizes))} bytes, not {nbytes}")
    sources = [decoder.address(source, "global")]
    for each in limit:
        if isinstance(each, Not) or (isinstance(each, Register) and each.type == "pred"):
            ignores = decoder.source(each, "pred")
            sources.append(decoder.converted(ignores, lambda x: np.where(x, 0, nbytes)[()]))
        else:
            sources.append(decoder.source(each, "u32"))
    (words,) = decoder.produce("cp.async.fetch", 1, sources, **access("load", "i8", nbytes))
    write = access("store", "i8", nbytes, unit="cp.async")
    place = decoder.address(destination, "shared")
    decoder.run("nvvm.cp.async.shared.global", [], [words, place], **write)


@decodes("cp.async.commit_group", "cp.async.wait_all", since=80)
def _commit(decoder: Decoder) -> None:
    decoder.operands(0)
    decoder.run("nvvm.cp.async.commit.group", [], [])
    if decoder.name == "cp.async.wait_all":
        decoder.run("nvvm.cp.async.wait.group", [], [], keep=0)


def groups_to_keep(decoder: Decoder) -> int:
    """The operand of a `wait_group`."""
    if (count := decoder.immediate(decoder.operands(1)[0])) not in range(2**31):
        raise decoder.refuse(f"it cannot leave {count} groups unfinished")
    return count


@decodes("cp.async.wait_group", since=80)
def _wait(decoder: Decoder) -> None:
    decoder.run("nvvm.cp.async.wait.group", [], [], keep=groups_to_keep(decoder))


def _take_rank(decoder: Decoder) -> int:
    """0 for a copy with no tensor map."""
    decoder.since(90)
    if not decoder.flag("tensor"):
        return 0
    if mode := decoder.matching("(im2col|tile::).*"):
        raise decoder.refuse(f"it has only the mode .tile, and not .{mode[0][:40]}")
    decoder.flag("tile")
    return int(decoder.require("1d", "2d", "3d", "4d", "5d")[0])


def _box(decoder: Decoder, operand: Operand, rank: int) -> list[Source]:
    """The generic address of a tensor map, and the coordinates in `[map, {x, y}]`."""
    if not isinstance(operand, Address) or len(operand.coordinates or ()) != rank:
        raise decoder.refuse(f"it needs a tensor map with {rank} coordinates, as `[map, {{x}}]`")
    coordinates = [decoder.source(each, "s32") for each in operand.coordinates or ()]
    return [decoder.address(operand, None), *coordinates]


@decodes("cp.async.bulk", "cp.reduce.async.bulk")
def _bulk_copy(decoder: Decoder) -> None:
    rank = _take_rank(decoder)
    to, from_ = (decoder.require("global", "shared::cta", "shared::cluster") for _ in range(2))
    if (to == "global") == (from_ == "global"):
        raise decoder.refuse("it copies only between global and shared memory")
    is_load, kind = from_ == "global", "load" if from_ == "global" else "store"
    attributes = access(kind, "i8", CHUNK, unit=f"TMA {kind}")
    if decoder.name == "cp.reduce.async.bulk":
        if is_load:
            raise decoder.refuse("it can reduce only into global memory")
        attributes |= _take_reduction(decoder, has_map=rank > 0)
    decoder.require("mbarrier::complete_tx::bytes" if is_load else "bulk_group")
    # A destination and a source, a size if there is no map, and the mbarrier of a load.
    count = (2 if rank else 3) + int(is_load)
    is_multicast = is_load and decoder.flag("multicast::cluster")
    given = decoder.operands(count + int(is_multicast) + take_cache_hints(decoder))
    inside, outside = given[:2] if is_load else (given[1], given[0])
    if rank:
        (first, *last), attributes["rank"] = _box(decoder, outside, rank), rank
    else:
        first, last = decoder.address(outside, "global"), [decoder.source(given[2], "u32")]
    sources = [first, decoder.address(inside, "shared")]
    if is_load:
        sources.append(decoder.address(given[2 if rank else 3], "shared"))
    if is_multicast:
        attributes["multicast"] = True
        last.append(decoder.source(given[count], "b16"))
    spaces = "shared.cluster.global" if is_load else "global.shared.cta"
    op = f"nvvm.cp.async.bulk.tensor.{spaces}" if rank else f"nvvm.cp.async.bulk.{spaces}"
    decoder.run(op, [], [*sources, *last], **attributes)


def _take_reduction(decoder: Decoder, has_map: bool) -> dict[str, object]:
    kind = decoder.require(*tma.REDUCTIONS)
    if has_map:
        return {"reduction": kind}
    if kind in tma.BITWISE:
        return {"reduction": kind, "element": f"u{decoder.require('b32', 'b64')[1:]}"}
    element = decoder.require(*tma.REDUCTIONS[kind])
    if kind == "add" and element in ("f16", "bf16"):
        decoder.require("noftz")
    return {"reduction": kind, "element": element}


@decodes("cp.async.bulk.prefetch")
def _bulk_prefetch(decoder: Decoder) -> None:
    """A hint, which changes nothing here."""
    rank = _take_rank(decoder)
    decoder.require_all("L2", "global")
    given = decoder.operands((1 if rank else 2) + take_cache_hints(decoder))
    if rank:
        sources = _box(decoder, given[0], rank)
    else:
        sources = [decoder.address(given[0], "global"), decoder.source(given[1], "u32")]
    decoder.run("nvvm.prefetch", [], sources)


@decodes("cp.async.bulk.commit_group", since=90)
def _bulk_commit(decoder: Decoder) -> None:
    decoder.operands(0)
    decoder.run("nvvm.cp.async.bulk.commit.group", [], [])


@decodes("cp.async.bulk.wait_group", since=90)
def _bulk_wait(decoder: Decoder) -> None:
    keep = groups_to_keep(decoder)
    decoder.run("nvvm.cp.async.bulk.wait_group", [], [], keep=keep, read=decoder.flag("read"))


@decodes("fence.proxy", "membar.proxy")
def _proxy_fence(decoder: Decoder) -> None:
    """Only the async proxy's view of shared memory is modelled."""
    proxy = decoder.require("alias", "async", "async::generic", "tensormap::generic")
    if proxy != "alias":
        decoder.since(90)
    covers_shared, count = proxy.startswith("async"), 0
    if proxy == "async":
        covers_shared = take_space(decoder, "global", *SHARED) != "global"
    elif proxy != "alias":
        order, _ = decoder.require("acquire", "release"), decoder.require(*SCOPES)
        if proxy == "async::generic":
            decoder.require("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
        elif order == "acquire":
            count = 2
    if given := decoder.operands(count):
        decoder.address(given[0], None)
        _require_whole_map(decoder, given[1])
    decoder.run("nvvm.fence.proxy", [], [], covers_shared=covers_shared)


def _require_whole_map(decoder: Decoder, size: Operand) -> None:
    if decoder.immediate(size) != MAP_BYTES:
        raise decoder.refuse(f"its size must be {MAP_BYTES}")


@decodes("tensormap.replace", since=90)
def _replace_field(decoder: Decoder) -> None:
    """A plain store to that field."""
    decoder.require_all("tile", "b1024")
    name, space = decoder.require(*_FIELDS, *_CONSTANTS), take_space(decoder, "global", *SHARED)
    type_ = decoder.require("b64" if name in ("global_address", "global_stride") else "b32")
    has_axis = name in ("global_dim", "global_stride", "box_dim", "element_stride")
    address, *axis, new = decoder.operands(3 if has_axis else 2)
    value = decoder.source(new, type_)
    if name in _CONSTANTS:
        if (code := decoder.immediate(new)) not in _CONSTANTS[name]:
            raise decoder.refuse(f"it has no tensor maps whose .{name} is {code}")
        if name not in _FIELDS:
            decoder.run("llvm.fence", [], [])
            return
        value = Source(TYPES["u8"], constant=np.uint8(_CONSTANTS[name][code]))
    elif name == "element_stride":
        value = decoder.converted(value, lambda stride: stride != 1)
    field, offset = tensor_maps.LAYOUT[_FIELDS[name]], tensor_maps.offset_of(_FIELDS[name])
    size = field.base.itemsize
    for each in axis:
        if not 0 <= decoder.immediate(each) < field.shape[0]:
            raise decoder.refuse(f"the axis of a .{name} is from 0 to {field.shape[0] - 1}")
        offset += decoder.immediate(each) * size
    stored = decoder.hold(lambda x: x.astype(f"i{size}"), [value])
    place = decoder.converted(decoder.address(address, space), lambda x: x + offset)
    attributes = access("store", f"i{8 * size}", size, space=GLOBAL_SPACE)
    decoder.run("llvm.store", [], [stored, place], **attributes)


@decodes("tensormap.cp_fenceproxy", since=90)
def _publish_map(decoder: Decoder) -> None:
    decoder.require_all("global", "shared::cta", "tensormap::generic", "release", "sync", "aligned")
    decoder.require(*SCOPES)
    destination, source, size = decoder.operands(3)
    _require_whole_map(decoder, size)
    sources = [decoder.address(destination, "global"), decoder.address(source, "shared")]
    attributes = access("store", "i8", MAP_BYTES, team=WARP) | {"alignment": MAP_ALIGNMENT}
    decoder.run(decoder.name, [], sources, **attributes)
