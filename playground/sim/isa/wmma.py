"""wmma.load, wmma.store and wmma.mma, which CUDA's mma.h is made of."""

from __future__ import annotations

import numpy as np

from playground.ptx.syntax import Integer
from playground.sim.hardware import shapes, wmma
from playground.sim.hardware.collectives import WARP
from playground.sim.isa import matrices
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.memory import SHARED, access, take_space

_LINE_ALIGNMENT = 16


def _registers(decoder: Decoder, matrix: str, shape: shapes.Shape, type_: str) -> int:
    """The length of a fragment, if there is such a fragment."""
    if matrix == "c":
        families = [name for name, types in shapes.ACCUMULATORS.items() if type_ in types]
    else:
        families = [shapes.FAMILIES.get(type_, "")]
    chips = [since for each in families if (since := shapes.WMMA.get(each, {}).get(shape))]
    if not chips:
        name = "m{}n{}k{}".format(*shape)
        raise decoder.refuse(f"{matrix.upper()} cannot be {type_} in the shape .{name}")
    decoder.since(min(chips))
    height, width = wmma.sides(matrix, shape)
    return 8 if type_ == "f16" and matrix != "c" else shapes.registers(height * width, type_)


@decodes("wmma.load", "wmma.store")
def _move(decoder: Decoder) -> None:
    is_load = decoder.name == "wmma.load"
    matrix = decoder.require(*"abc" if is_load else "d").replace("d", "c")
    decoder.require_all("sync", "aligned")
    shape, type_ = matrices.take_shape(decoder), decoder.require(*shapes.BITS)
    count, bits = _registers(decoder, matrix, shape, type_), shapes.BITS[type_]
    lines, along = wmma.layout(matrix, shape, type_)
    if decoder.require("row", "col") != ("col" if matrix == "b" else "row"):
        if bits < 8:
            raise decoder.refuse(f"A must be .row and B .col, as they are {type_}")
        lines, along = along, lines
    # A lane moves the elements that are neighbours in memory with one access.
    neighbours = (lines[:, 0] == lines[0, 0]) & (along[:, 0] == along[0, 0] + np.arange(len(along)))
    run = int(neighbours.cumprod().sum())
    attributes = access("load" if is_load else "store", "i8", run * bits // 8, team=WARP)
    attributes |= {"bits": bits, "runs": (lines[::run], along[::run])}
    length = int(along.max()) + 1  # Of a line, which is the stride unless one is given.
    attributes["line_alignment"] = min(length * bits // 8, _LINE_ALIGNMENT)
    if (space := take_space(decoder, "global", *SHARED)) == "global":
        attributes["global_only"] = True

    first, second, *stride = decoder.operands(2, 3)
    sources = [decoder.address(second if is_load else first, space)]
    sources.append(decoder.source(stride[0] if stride else Integer(length), "u32"))
    targets = matrices.new_fragment(decoder, first, count, type_) if is_load else []
    if not is_load:
        sources += matrices.fragment(decoder, second, count, type_)
    decoder.run(f"nvvm.{decoder.name}", targets, sources, **attributes)


@decodes("wmma.mma")
def _multiply(decoder: Decoder) -> None:
    """A fragment is the same whichever way its matrix lay in memory."""
    decoder.require_all("sync", "aligned")
    shape = matrices.take_shape(decoder)
    for _ in "ab":
        decoder.require("row", "col")
    types = [decoder.require(*shapes.BITS) for _ in range(2)]
    if third := decoder.choice(*shapes.BITS):
        types += [third, decoder.require(*shapes.BITS)]
    else:
        types[1:1] = "f16", "f16"
    attributes = matrices.take_product(decoder, types)
    parts = list(zip("cabc", types, strict=True))
    counts = [_registers(decoder, matrix, shape, type_) for matrix, type_ in parts]
    attributes["layouts"] = [wmma.layout(matrix, shape, type_) for matrix, type_ in parts]
    matrices.run_product(decoder, "nvvm.wmma.mma", shape, counts, attributes)
