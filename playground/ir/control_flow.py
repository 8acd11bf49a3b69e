"""How values pass through the branches and loops of the `scf` dialect."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mlir import ir

from playground.ir import edit

LOOPS = ("scf.for", "scf.while")
BRANCHES_AND_LOOPS = ("scf.if", *LOOPS)


class Carried(NamedTuple):
    """One variable that a branch or a loop carries."""

    values: list[ir.Value]  # The results and block arguments that hold it.
    sources: list[tuple[ir.OpView, int]]  # Each (op, position) of an operand that assigns it.


def carried(op: ir.OpView) -> Iterator[Carried]:
    """The variables of an `scf.if`, `scf.for` or `scf.while`, other than an induction variable."""
    name, ends = edit.name(op), list(map(edit.terminator, edit.blocks(op)))
    for k, result in enumerate(op.results):
        if name == "scf.if":
            yield Carried([result], [(end, k) for end in ends])
        elif name == "scf.for":
            yield Carried([result, edit.body(op).arguments[k + 1]], [(op, k + 3), (ends[0], k)])
        else:
            yield Carried([result, edit.blocks(op)[1].arguments[k]], [(ends[0], k + 1)])
    if name == "scf.while":
        for k, argument in enumerate(edit.body(op).arguments):
            yield Carried([argument], [(op, k), (ends[1], k)])


def is_induction_variable(value: ir.Value) -> bool:
    op = edit.owner_op(value)
    return edit.name(op) == "scf.for" and value == edit.body(op).arguments[0]
