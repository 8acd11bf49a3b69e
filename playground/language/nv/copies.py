"""`cp.async`: a thread's copy from global to shared memory, which runs while the thread goes on."""

from __future__ import annotations

from typing import Any

from mlir import ir
from mlir.dialects import llvm, nvvm

from playground.errors import CompileError
from playground.ir import attributes, edit
from playground.language import allocation, scope
from playground.language.global_tensor import GlobalTensor
from playground.language.local_tensor import LocalTensor
from playground.language.nv import rules
from playground.language.nv.pointers import Pointer, require_pointer
from playground.language.values import Integer, Scalar

_NAME = "nv.cp_async"


def cp_async(dst: Pointer, src: Pointer, size: int = 16, src_size: object = None) -> None:
    """Start to copy `size` bytes (4, 8 or 16) from global to shared memory.

    With `src_size`, only so many bytes are read, and the rest are written as zeros. If it is 0,
    `src` may point anywhere.
    """
    rules.use(_NAME, 80)
    dst = require_pointer(dst, LocalTensor, f"`dst` of {_NAME}")
    src = require_pointer(src, GlobalTensor, f"`src` of {_NAME}")
    if dst.dtype is not src.dtype:
        raise CompileError(
            f"{_NAME} copies bytes, so it cannot convert {src.dtype} to {dst.dtype}",
            f"make the shared buffer {src.dtype}",
        )
    itemsize = src.dtype.itemsize
    size = rules.one_of(size, [n for n in (4, 8, 16) if n >= itemsize], f"`size` of {_NAME}")
    for each in (dst, src):
        if size > itemsize:
            each.require_dense(_NAME, [size // itemsize])
    target = dst.checked_address(_NAME, [size // itemsize], size)
    nbytes: Integer = size
    if src_size is not None:
        nbytes = rules.within(src_size, 0, size, f"`src_size` of {_NAME}")
    count = (nbytes + (itemsize - 1)) // itemsize
    passed = src.check(_NAME, [count], size, unused=nbytes == 0)
    source = _source(src, size, passed if scope.require_kernel(_NAME).checked else True, nbytes)
    nbytes = rules.unless_failed(passed, nbytes, 0)
    is_whole = isinstance(nbytes, int) and nbytes == size
    # Only a copy of 16 bytes can go past the L1 cache.
    cache = ir.Attribute.parse(f"#nvvm<load_cache_modifier {'cg' if size == 16 else 'ca'}>")
    copy = nvvm.CpAsyncOp(
        target, source, size, cache, cpSize=None if is_whole else rules.word(nbytes)
    )
    attributes.TENSOR.set(copy, src.tensor.title)


def _source(src: Pointer, size: int, passed: Any, nbytes: Integer) -> ir.Value:
    """The address to read. A copy that reads nothing is still given an aligned one."""
    reads = rules.both(passed, nbytes != 0)
    if reads is True:
        return src.ir_value()
    start = allocation.pointer_to(src.allocations[0].buffer)
    excess = allocation.address_of(start) & (size - 1)
    aligned = edit.offset_pointer(start.ir, (-excess).ir, edit.integer_type(8))
    if not isinstance(reads, Scalar):
        return aligned
    return edit.as_value(llvm.select(reads.ir, src.ir_value(), aligned))


def cp_async_commit_group() -> None:
    """Make one group of this thread's copies since its last commit. An empty group counts too."""
    rules.use("nv.cp_async_commit_group", 80)
    nvvm.cp_async_commit_group()


def cp_async_wait_group(n: int) -> None:
    """Wait until all but this thread's latest `n` groups of copies have finished."""
    rules.use("nv.cp_async_wait_group", 80)
    nvvm.cp_async_wait_group(rules.groups_to_keep(n, "nv.cp_async_wait_group"))
