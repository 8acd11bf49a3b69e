"""The pass that starts a ring's copies only once its dot is under way."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from mlir import ir

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass, Unchanged

_COPY, _COMMIT = "nvvm.cp.async.shared.global", "nvvm.cp.async.commit.group"
_LOAD, _WAITS = "nvvm.ldmatrix", ("gpu.barrier", "nvvm.barrier", "nvvm.cp.async.wait.group")
_FIRST_LOADS = 8  # Enough for one step along K of a warp's 64 by 64 results.


@dataclass(frozen=True)
class InterleaveCopies(Pass):
    """Moves a loop's `cp.async` copies down, past the first few `ldmatrix` loads of its dot.

    The assembler keeps accesses to shared memory in order, since it cannot tell one slot from
    another. With those loads first, it can put the copies and their addresses among the multiplies.
    """

    name = "interleave-copies"
    optional = True

    def run(self, module: ir.Module, facts: Facts) -> str:
        notes = []
        for commit in edit.find(edit.kernel_of(module), {_COMMIT}):
            ops = list(commit.operation.block)
            place = ops.index(commit)
            copies = _until_a_wait(ops[:place][::-1], _COPY)[::-1]
            loads = _until_a_wait(ops[place + 1 :], _LOAD)
            if copies and (passed := loads[: min(len(loads) // 4, _FIRST_LOADS)]):
                for op in reversed([*copies, commit]):
                    op.move_after(passed[-1])
                notes.append(f"{len(copies)} copies follow {len(passed)} ldmatrix")
        return "; ".join(notes) or Unchanged()


def _until_a_wait(ops: list[ir.OpView], name: str) -> list[ir.OpView]:
    """The ops of this name that come before any wait, or any other group of copies."""

    def is_passable(op: ir.OpView) -> bool:
        ends = (*_WAITS, _COMMIT)
        return not edit.find(op, ends) if op.regions else edit.name(op) not in ends

    return [op for op in itertools.takewhile(is_passable, ops) if edit.name(op) == name]
