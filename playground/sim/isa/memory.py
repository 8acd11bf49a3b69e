"""Loads, stores, atomics and addresses, in every state space."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from playground.ptx.syntax import Address, Operand, Register, Symbol, Variable
from playground.sim import atomics, memory
from playground.sim.isa.decoder import WINDOWS, Decoder, decodes
from playground.sim.isa.operands import BITS, INTEGERS, TYPES, Source, Target, held_as
from playground.sim.program import GLOBAL_SPACE, LOCAL_SPACE
from playground.sim.values import DType, Value, raw, reinterpret, stack, unstack

SHARED = "shared", "shared::cta", "shared::cluster"
_SPACES = "global", "local", "const", "param", "param::entry", "param::func", *SHARED
SCOPES = "cta", "cluster", "gpu", "sys"
_EVICTIONS = [f"evict_{each}" for each in ("normal", "unchanged", "first", "last")]
_MOVED = *BITS, *INTEGERS, "f32", "f64", "b128"

_NOWHERE = 1 << 30  # Added to a short address, this leads past the end of any space.

_INTEGER_ATOMICS = {
    **dict.fromkeys(("and", "or", "xor", "exch"), ("b32", "b64")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64")),
    "add": ("u32", "s32", "u64"),
    "cas": ("b16", "b32", "b64"),
}
_FLOAT_ATOMICS = {"f16": 70, "f16x2": 60, "bf16": 90, "bf16x2": 90, "f32": 50, "f64": 60}


def take_space(decoder: Decoder, *spaces: str) -> str | None:
    """The state space, without any `::` part. None is the generic one."""
    found = decoder.choice(*spaces)
    return found and found.partition("::")[0]


def take_cache_hints(decoder: Decoder) -> int:
    """No cache is modelled. Returns how many operands they add, which is 1 for a policy."""
    decoder.choice("L1::no_allocate", *(f"L1::{each}" for each in _EVICTIONS))
    decoder.choice(*(f"L2::{each}" for each in _EVICTIONS))
    decoder.choice("L2::64B", "L2::128B", "L2::256B")
    return int(decoder.flag("L2::cache_hint"))


def access(kind: str, type_: str, nbytes: int, **more: object) -> dict[str, object]:
    """The attributes of an op that touches memory. `type_` is the engine's, such as "4xi32"."""
    return dict(access=kind, type=type_, nbytes=nbytes, alignment=nbytes, tensor=None, **more)


def _take_count(decoder: Decoder) -> int:
    return int((decoder.choice("v2", "v4", "v8") or "v1")[1:])


def _plain_access(
    decoder: Decoder, kind: str, space: str | None
) -> tuple[str, int, dict[str, object]]:
    """The type and number of a load's or a store's elements, and its attributes."""
    count, type_ = _take_count(decoder), decoder.require(*_MOVED)
    if type_ == "b128":
        count, type_ = 2 * count, "b64"
    size = TYPES[type_].itemsize
    if count * size > 16:
        decoder.since(100)
    element = f"i{8 * size}"
    attributes = access(kind, f"{count}x{element}" if count > 1 else element, count * size)
    attributes["space"] = LOCAL_SPACE if space in ("local", "param", "const") else GLOBAL_SPACE
    if space == "global":
        attributes["global_only"] = True
    # Threads may use such accesses to talk to each other, so they count as atomics.
    ordered = "acquire" if kind == "load" else "release"
    order = decoder.choice("weak", "volatile", "relaxed", ordered)
    if order not in (None, "weak", "volatile"):
        decoder.require(*SCOPES)
        decoder.flag("mmio")
    if order not in (None, "weak") and attributes["space"] != LOCAL_SPACE:
        attributes |= {"atomic": "load" if kind == "load" else "xchg", "observed": kind == "load"}
    return type_, count, attributes


def _address(decoder: Decoder, operand: Operand, space: str | None) -> Source:
    if isinstance(operand, Address) and operand.coordinates is not None:
        raise decoder.refuse("its address cannot have coordinates")
    if space == "param" and isinstance(operand, Address) and not isinstance(operand.base, Symbol):
        # The address of a function's parameter, unlike a kernel's, is in local memory.
        modifiers = decoder.statement.modifiers
        by_default = "param" in modifiers and decoder.context.function.is_entry
        if not (by_default or "param::entry" in modifiers):
            space = "local"
    return decoder.address(operand, space)


def _unpack(decoder: Decoder, vector: int, targets: Sequence[Target]) -> None:
    def elements(x: Value) -> Value:
        return [reinterpret(row, each.dtype) for row, each in zip(unstack(x), targets, strict=True)]

    decoder.compute(elements, targets, [Source(targets[0].dtype, vector)])


@decodes("ld", "ldu")
def _load(decoder: Decoder) -> None:
    space = take_space(decoder, *_SPACES)
    decoder.choice("ca", "cg", "cs", "lu", "cv")
    if space == "global":
        decoder.flag("nc")
    d, a, *_ = decoder.operands(2 + take_cache_hints(decoder))
    type_, count, attributes = _plain_access(decoder, "load", space)
    targets = [decoder.target(each, type_, wider=True) for each in decoder.vector(d, count)]
    address = _address(decoder, a, space)
    if decoder.statement in decoder.context.idioms.guesses:
        attributes |= {"guess": True, "part_word": attributes["nbytes"] == 4}
    elif space == "global" and decoder.context.idioms.guards_stores and not decoder.context.is_ours:
        attributes["may_be_redundant"] = True
    if count > 1:
        _unpack(decoder, decoder.produce("llvm.load", 1, [address], **attributes)[0], targets)
    elif type_ in ("f32", "f64"):
        bits = targets[0]._replace(dtype=TYPES[f"b{type_[1:]}"])
        decoder.run("llvm.load", [bits], [address], **attributes)
    else:
        decoder.run("llvm.load", targets, [address], **attributes)


@decodes("st")
def _store(decoder: Decoder) -> None:
    space = take_space(decoder, *(each for each in _SPACES if each != "const"))
    decoder.choice("wb", "cg", "cs", "wt")
    a, b, *_ = decoder.operands(2 + take_cache_hints(decoder))
    type_, count, attributes = _plain_access(decoder, "store", space)
    sources = [decoder.source(each, type_, wider=True) for each in decoder.vector(b, count)]
    dtype = held_as(type_)
    value: Source | int = sources[0]
    if count > 1:
        value = decoder.hold(lambda *xs: stack(*xs).view(dtype), sources)
    elif type_ in ("f32", "f64"):
        value = decoder.hold(lambda x: reinterpret(x, dtype), sources)
    decoder.run("llvm.store", [], [value, _address(decoder, a, space)], **attributes)


@decodes("atom", "red")
def _atomic(decoder: Decoder) -> None:
    """Every atomic orders memory here, whatever its semantics and scope say."""
    space, count = take_space(decoder, "global", *SHARED), _take_count(decoder)
    decoder.choice("relaxed", "acquire", "release", "acq_rel")
    decoder.choice(*SCOPES)
    kind, policies = decoder.require(*_INTEGER_ATOMICS), take_cache_hints(decoder)
    has_result, inputs = decoder.name == "atom", 2 if kind == "cas" else 1
    if kind in ("cas", "exch") and not has_result:
        raise decoder.refuse(f"only `atom` has `.{kind}`")
    given = decoder.operands((2 if has_result else 1) + inputs + policies)
    is_pair = kind in ("cas", "exch") and decoder.flag("b128")
    results = decoder.vector(given.pop(0), 2 if is_pair else count) if has_result else []
    address, values = _address(decoder, given[0], space), given[1 : 1 + inputs]
    observed = any(isinstance(x, Register) and decoder.context.is_read(x) for x in results)
    attributes: dict[str, object] = {"observed": observed, "space": GLOBAL_SPACE}
    if is_pair:  # A `.b128` is two words to the engine.
        decoder.since(90)
        halves = ([decoder.source(x, "s64") for x in decoder.vector(each, 2)] for each in values)
        pairs = [decoder.hold(stack, each) for each in halves]
        attributes |= access("store", "2xi64", 16, atomic=atomics.update_of(kind, "b128"))
        (old,) = decoder.produce("llvm.atomicrmw", 1, [address, *pairs], **attributes)
        return _unpack(decoder, old, [decoder.target(each, "b64") for each in results])
    if kind in ("add", "min", "max") and (type_ := decoder.choice(*_FLOAT_ATOMICS)):
        decoder.since(90 if count > 1 else _FLOAT_ATOMICS[type_])
        if "16" in type_:
            decoder.require("noftz")
        if kind != "add" and (count == 1 or "16" not in type_):
            raise decoder.refuse(f"of floats, only a vector of halves has `.{kind}`")
        if count > 1 and (type_ == "f64" or count * TYPES[type_].itemsize > 16):
            raise decoder.refuse(f"it cannot update a vector of {count} of this type")
        sources = [decoder.source(each, type_) for each in decoder.vector(values[0], count)]
        targets = [decoder.target(each, type_) for each in results]
        attributes["atomic"] = atomics.update_of(kind, type_)
        return _float_atomic(decoder, type_, address, sources, targets, attributes)
    type_ = decoder.require(*_INTEGER_ATOMICS[kind])
    if count > 1:
        raise decoder.refuse("only floats can be updated as a vector")
    attributes |= access("store", f"i{type_[1:]}", TYPES[type_].itemsize)
    attributes["atomic"] = atomics.update_of(kind, type_)
    is_ours, idioms = decoder.context.is_ours, decoder.context.idioms
    if decoder.statement in idioms.swaps or (is_ours and kind in ("and", "or", "xor")):
        attributes["part_word"] = type_ == "b32"
    sources = [address, *(decoder.source(each, type_) for each in values)]
    targets = [decoder.target(each, type_) for each in results]
    if kind == "cas":
        (pair,) = decoder.produce("llvm.cmpxchg", 1, sources, **attributes)
        if targets:
            decoder.compute(lambda x: x[0], targets, [Source(TYPES[type_], pair)])
    else:
        decoder.run("llvm.atomicrmw", targets, sources, **attributes)


def _float_atomic(
    decoder: Decoder,
    type_: str,
    address: Source,
    sources: list[Source],
    targets: list[Target],
    attributes: dict[str, object],
) -> None:
    """The engine sees one vector, which has the halves of a packed type side by side."""
    element, dtype = type_.removesuffix("x2"), TYPES[type_]
    nbytes = dtype.itemsize * len(sources)

    def regroup(vector: Value, new: DType) -> Value:
        return np.ascontiguousarray(vector.T).view(new).T

    def unpack(vector: Value) -> Value:
        rows = unstack(regroup(vector, dtype))
        return rows if len(targets) > 1 else rows[0]

    value = decoder.hold(lambda *xs: regroup(stack(*xs), TYPES[element]), sources)
    attributes |= access("store", f"{nbytes // TYPES[element].itemsize}x{element}", nbytes)
    (old,) = decoder.produce("llvm.atomicrmw", 1, [address, value], **attributes)
    if targets:
        decoder.compute(unpack, targets, [Source(dtype, old)])


@decodes("cvta")
def _convert_address(decoder: Decoder) -> None:
    to_short, space = decoder.flag("to"), take_space(decoder, *_SPACES)
    type_, (d, a) = decoder.require("u32", "u64"), decoder.operands(2)
    if space is None or type_ == "u32":
        raise decoder.refuse("it needs a state space, and addresses are .u64")
    if isinstance(a, Symbol) and isinstance(a.of, Variable):
        space = decoder.context.space_of(a.of)
    window = WINDOWS.get(space)

    def convert(address: Value) -> Value:
        if window is None:
            return address
        if not to_short:
            return memory.generic_address(window, address)
        # An array's low bits would pass for a good address in the other space.
        is_global = address >> memory.WINDOW_BITS >= memory.FIRST_FREE_WINDOW
        return memory.short_address(address) | np.where(is_global, _NOWHERE, 0)

    decoder.compute(convert, [decoder.target(d, "s64")], [decoder.source(a, "s64")])


@decodes("alloca")
def _allocate(decoder: Decoder) -> None:
    type_, top = decoder.require("u64"), decoder.context.top
    d, size, *rest = decoder.operands(2, 3)
    alignment = decoder.immediate(rest[0]) if rest else 8
    if alignment.bit_count() != 1 or not 0 < alignment <= 2**23:
        raise decoder.refuse("its alignment must be a power of two, up to 2**23")

    def allocate(end: Value, nbytes: Value) -> Value:
        start = end + -end % alignment
        return start, start + nbytes

    targets = [decoder.target(d, type_), decoder.target(top, "s64")]
    decoder.compute(allocate, targets, [decoder.source(each, "s64") for each in (top, size)])


@decodes("stacksave", "stackrestore")
def _move_stack(decoder: Decoder) -> None:
    type_, (given,), top = decoder.require("u64"), decoder.operands(1), decoder.context.top
    d, a = (given, top) if decoder.name == "stacksave" else (top, given)
    decoder.compute(lambda x: x, [decoder.target(d, type_)], [decoder.source(a, type_)])


@decodes("isspacep")
def _is_in_space(decoder: Decoder) -> None:
    space, (p, a) = take_space(decoder, *_SPACES), decoder.operands(2)
    if space is None:
        raise decoder.refuse("it needs a state space")

    def test(address: Value) -> Value:
        window = raw(address) >> memory.WINDOW_BITS
        if space in WINDOWS:
            return window == WINDOWS[space]
        # A kernel's parameters lie in global memory too.
        return (window >= memory.FIRST_FREE_WINDOW) | (window == memory.PARAMETER_WINDOW)

    decoder.compute(test, [decoder.target(p, "pred")], [decoder.source(a, "s64")])


@decodes("prefetch", "prefetchu", "applypriority")
def _prefetch(decoder: Decoder) -> None:
    """A hint, which may name any address."""
    space = take_space(decoder, "global", "local", "const", "param")
    decoder.require("L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap")
    address = decoder.operands(2 if decoder.name == "applypriority" else 1)[0]
    decoder.run("nvvm.prefetch", [], [decoder.address(address, space)])


@decodes("discard", since=80)
def _discard(decoder: Decoder) -> None:
    """The bytes may be anything afterwards. Here they stay as they were."""
    decoder.require("L2")
    space, (address, size) = take_space(decoder, "global"), decoder.operands(2)
    if decoder.immediate(size) != 128:
        raise decoder.refuse("its size must be 128")
    decoder.run("nvvm.prefetch", [], [decoder.address(address, space)])


@decodes("createpolicy", since=80)
def _create_policy(decoder: Decoder) -> None:
    """A cache policy is opaque, and nothing here looks at one."""
    decoder.require("fractional", "range", "cvt")
    decoder.require("b64")
    decoder.flag("global")
    decoder.flag("L2")
    for _ in ("primary", "secondary"):
        decoder.choice(*(f"L2::{each}" for each in _EVICTIONS))
    policy = decoder.operands(1, 2, 4)[0]
    decoder.compute(lambda: np.int64(0), [decoder.target(policy, "b64")], [])
