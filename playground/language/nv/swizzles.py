"""Swizzles, by which TMA and wgmma spread the columns of a tile over the banks of shared memory.

A swizzled tile has rows of 32, 64 or 128 bytes. The pattern repeats every eight rows.
"""

from __future__ import annotations

from playground.errors import CompileError
from playground.language.nv.pointers import Pointer

SPANS = 32, 64, 128
PATTERN_ROWS = 8


def agree(tile: Pointer, span: int, name: str) -> None:
    """Note the swizzle that `name` assumes. A buffer read with another would give wrong numbers."""
    for memory in tile.allocations:
        if memory.swizzle is None:
            memory.swizzle = span, name
        earlier_span, earlier_name = memory.swizzle
        if earlier_span != span:
            raise CompileError(
                f"{name} uses {tile.tensor.title} with {_text(span)}, but {earlier_name} uses it "
                f"with {_text(earlier_span)}",
                "give every tensor map and descriptor of one buffer the same `swizzle`",
            )


def _text(span: int) -> str:
    return f"a swizzle of {span} bytes" if span else "no swizzle"
