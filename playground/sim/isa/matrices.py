"""A warp's matrix instructions: ldmatrix, stmatrix, movmatrix and mma.sync."""

from __future__ import annotations

import math
from typing import Any

from playground.ptx.syntax import Operand, Register
from playground.sim.hardware import instruction_descriptors, shapes, small_floats, wmma
from playground.sim.hardware.collectives import WARP
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.memory import SHARED, access, take_space
from playground.sim.isa.operands import TYPES, Source, Target
from playground.sim.values import raw

_ROW_BYTES = 16


def take_shape(decoder: Decoder) -> shapes.Shape:
    match = decoder.matching(r"m(\d{1,3})n(\d{1,3})k(\d{1,3})")
    if match is None:
        raise decoder.refuse("it needs a shape, such as .m16n8k16")
    return int(match[1]), int(match[2]), int(match[3])


def _register_type(element: str) -> str:
    return "b64" if element == "f64" else "b32"


def fragment(decoder: Decoder, operand: Operand, count: int, element: str) -> list[Source]:
    """The bits of `count` registers that hold elements of this type."""
    type_, sources = _register_type(element), []
    for each in decoder.vector(operand, count):
        if element in ("f32", "f64") and not isinstance(each, Register):
            sources.append(decoder.converted(decoder.source(each, element), raw, TYPES[type_]))
        else:
            sources.append(decoder.source(each, type_))
    return sources


def new_fragment(decoder: Decoder, operand: Operand, count: int, element: str) -> list[Target]:
    return [decoder.target(x, _register_type(element)) for x in decoder.vector(operand, count)]


def take_product(decoder: Decoder, types: list[str]) -> dict[str, object]:
    """What mma and wmma.mma have in common. `types` are those of D, A, B and C."""
    d, a, b, c = types
    family = shapes.FAMILIES.get(a)
    if not family or shapes.FAMILIES.get(b) != family or {c, d} - {*shapes.ACCUMULATORS[family]}:
        raise decoder.refuse(f"it has no form .{'.'.join(types)}")
    attributes: dict[str, object] = {"elements": types, "team": WARP}
    attributes["saturates"] = family in ("i8", "i4") and decoder.flag("satfinite")
    if family == "b1":
        decoder.require("popc")
        attributes["xor"] = decoder.require("xor", "and") == "xor"
        decoder.since(75 if attributes["xor"] else 80)
    if family == "f64" and decoder.choice("rn", "rz", "rm", "rp") not in (None, "rn"):
        raise decoder.refuse("it rounds products of matrices only to nearest")
    return attributes


def run_product(
    decoder: Decoder, op: str, shape: shapes.Shape, counts: list[int], attributes: dict[str, Any]
) -> None:
    """`counts` are the lengths of the fragments of D, A, B and C."""
    d, *given = zip(decoder.operands(4), counts, attributes["elements"], strict=True)
    sources = [source for each in given for source in fragment(decoder, *each)]
    attributes.setdefault("flops", 2 * math.prod(shape) / WARP)
    targets = new_fragment(decoder, *d)
    decoder.run(op, targets, sources, shape=shape, registers=counts[1:3], **attributes)


@decodes("ldmatrix", "stmatrix")
def _move_rows(decoder: Decoder) -> None:
    is_load = decoder.name == "ldmatrix"
    decoder.since(75 if is_load else 90)
    decoder.require_all("sync", "aligned", "m8n8", "b16")
    count, space = int(decoder.require("x1", "x2", "x4")[1]), take_space(decoder, *SHARED)
    attributes = access("load" if is_load else "store", "i8", _ROW_BYTES, count=count, team=WARP)
    attributes["transposed"] = decoder.flag("trans")
    if is_load:
        registers, address = decoder.operands(2)
        targets, sources = new_fragment(decoder, registers, count, "f16"), []
    else:
        address, registers = decoder.operands(2)
        targets, sources = [], fragment(decoder, registers, count, "f16")
    sources.insert(0, decoder.address(address, space))
    decoder.run(f"nvvm.{decoder.name}", targets, sources, **attributes)


@decodes("movmatrix", since=75)
def _transpose(decoder: Decoder) -> None:
    decoder.require_all("sync", "aligned", "m8n8", "trans", "b16")
    d, a = decoder.operands(2)
    targets, sources = [decoder.target(d, "b32")], [decoder.source(a, "b32")]
    decoder.run("movmatrix", targets, sources, count=1, transposed=True, team=WARP)


@decodes("mma")
def _multiply(decoder: Decoder) -> None:
    if decoder.choice("sp", "sp::ordered_metadata"):
        raise decoder.refuse("it has no sparse matrices")
    decoder.require_all("sync", "aligned")
    m, n, k = shape = take_shape(decoder)
    layouts = [decoder.require("row", "col") for _ in "ab"]
    if "block_scale" in decoder.modifiers:
        return _multiply_with_scales(decoder, shape, layouts)
    types = [decoder.require(*shapes.BITS) for _ in "dabc"]
    attributes = take_product(decoder, types)
    in_quad_pairs = (types[1], shape) == ("f16", (8, 8, 4))
    if types[0] != types[3] and not (in_quad_pairs and types[0] == "f32"):
        raise decoder.refuse(f"D cannot be {types[0]} where C is {types[3]}")
    if in_quad_pairs:
        return _multiply_in_quad_pairs(decoder, layouts, types, attributes)
    since = shapes.MMA[shapes.FAMILIES[types[1]]].get(shape)
    if since is None or layouts != ["row", "col"]:
        raise decoder.refuse(f"{types[1]} has no shape .m{m}n{n}k{k}.{'.'.join(layouts)}")
    decoder.since(since)
    counts = list(map(shapes.registers, (m * n, m * k, n * k, m * n), types))
    run_product(decoder, "nvvm.mma.sync", shape, counts, attributes)


def take_scales(decoder: Decoder, kind: str) -> int:
    """How many scales each row of a block-scaled product has."""
    decoder.require("block_scale")
    k, counts = instruction_descriptors.KINDS[kind][0], dict(small_floats.SCALES[kind])
    names = {f"scale_vec::{n}X": n for n in counts}
    if decoder.name == "tcgen05.mma":
        names |= {f"block{k // n}": n for n in counts}
    name = decoder.choice(*names) if len(counts) == 1 else decoder.require(*names)
    return names[name] if name else min(counts)


def _multiply_with_scales(decoder: Decoder, shape: shapes.Shape, layouts: list[str]) -> None:
    target = decoder.context.module.target
    if decoder.capability // 10 != 12 or not target.endswith(("a", "f")):
        why = f"only sm_120a and its family have it, and this is for {target}"
        raise decoder.refuse(why, "compile for sm_120a")
    kind = decoder.require(*(f"kind::{each}" for each in small_floats.SCALES))[6:]
    (k, inputs, _), count = instruction_descriptors.KINDS[kind], take_scales(decoder, kind)
    if shape != (16, 8, k) or layouts != ["row", "col"]:
        raise decoder.refuse(f".kind::{kind} has only the shape .m16n8k{k}.row.col")
    decoder.require_all("f32", "f32")
    types = ["f32", *(decoder.require(*inputs.values()) for _ in "ab"), "f32"]
    scale_type = decoder.require("ue8m0", "ue4m3")
    if problem := small_floats.scale_problem(kind, count, scale_type):
        raise decoder.refuse(f"it asks for {problem}")
    d, a, b, c, *scales = decoder.operands(8)
    sources = [*fragment(decoder, a, 4, "u8"), *fragment(decoder, b, 2, "u8")]
    sources += fragment(decoder, c, 4, "f32")
    for word, selectors in (scales[:2], scales[2:]):
        sources.append(decoder.source(word, "b32"))
        sources += [decoder.source(each, "u16") for each in decoder.vector(selectors, 2)]
    attributes = {"shape": shape, "elements": types, "scales": count, "scale_type": scale_type}
    attributes |= {"team": WARP, "flops": 2 * math.prod(shape) / WARP}
    decoder.run("nvvm.mma.block_scale", new_fragment(decoder, d, 4, "f32"), sources, **attributes)


def _multiply_in_quad_pairs(
    decoder: Decoder, layouts: list[str], types: list[str], attributes: dict[str, object]
) -> None:
    """Volta's m8n8k4, in which each set of 8 lanes has a product of its own."""
    decoder.since(70)
    k_major = [True, layouts[0] == "row", layouts[1] == "col", True]
    tables = list(map(wmma.quad_pair_layout, "cabc", k_major, types))
    counts = list(map(shapes.registers, (rows.size for rows, _ in tables), types))
    attributes |= {"layouts": tables, "flops": 4 * 2 * 8 * 8 * 4 / WARP}
    run_product(decoder, "nvvm.wmma.mma", (8, 8, 4), counts, attributes)
