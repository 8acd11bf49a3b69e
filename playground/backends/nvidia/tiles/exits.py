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


def wait_for_copies(kernel: ir.OpView) -> None:
    """Have a thread wait for whichever kinds of copy the kernel may have left running."""
    if edit.find(kernel, {"nvvm.cp.async.commit.group"}):
        nvvm.cp_async_wait_group(0)
    if edit.find(kernel, {"nvvm.cp.async.bulk.commit.group"}):
        nvvm.cp_async_bulk_wait_group(0, read=True)
