"""The ways out of a kernel, at each of which its asynchronous copies must have finished.

A block's shared memory goes to the next block as soon as it ends, even if a copy still uses it.
"""

from __future__ import annotations

from mlir import ir
from mlir.dialects import nvvm

from playground.backends.nvidia.tiles import tile_ir
from playground.ir import attributes, edit
from playground.ir.control_flow import LOOPS

EXIT = "nvvm.exit"
_COMMIT = "nvvm.cp.async.commit.group"
_COMMIT_BULK = "nvvm.cp.async.bulk.commit.group"


def after(op: ir.OpView) -> list[ir.OpView]:
    """The exits that a thread may reach once it has run `op`, and the end of the kernel."""
    kernel = tile_ir.kernel_around(op)
    loops = [outer for outer in tile_ir.ancestors(op) if edit.name(outer) in LOOPS]
    ops = edit.walk(kernel)
    later = ops[ops.index(loops[-1] if loops else op) :]
    return [
        *(each for each in later if edit.name(each) == EXIT),
        edit.terminator(edit.body(kernel)),
    ]


def has_raw_exit(kernel: ir.OpView) -> bool:
    """Whether the author wrote `nvvm.exit`. Unlike `return`, it shows in no branch's condition."""
    return not all(map(attributes.RETURN.is_on, edit.find(kernel, {EXIT})))


def copies_in(kernel: ir.OpView) -> set[str]:
    """The kinds of copy that a kernel may leave running, named by the ops that commit them."""
    return set(map(edit.name, edit.find(kernel, {_COMMIT, _COMMIT_BULK})))


def wait_for(copies: set[str]) -> None:
    """Have a thread wait for these kinds of copy."""
    if _COMMIT in copies:
        nvvm.cp_async_wait_group(0)
    if _COMMIT_BULK in copies:
        nvvm.cp_async_bulk_wait_group(0, read=True)
