"""Copies between views of any strides."""

from __future__ import annotations

from playground.language.arithmetic import cdiv
from playground.language.global_tensor import GlobalTensor
from playground.language.threads import global_id
from playground.runtime.kernel import kernel
from playground.runtime.views import View

_THREADS = 256


@kernel(checked=False)
def copy_kernel(source: GlobalTensor, target: GlobalTensor) -> None:
    rest = global_id()
    index: tuple[object, ...] = ()
    if rest < target.size:
        for size in target.shape[::-1]:
            rest, index = rest // size, (rest % size, *index)
        target[index] = source[index]


def copy(source: View, target: View) -> None:
    """Copy one array to another. They must have the same shape, and must not overlap."""
    if source.array.on_gpu or target.array.on_gpu:
        copy_kernel[cdiv(target.size, _THREADS), _THREADS](source, target)
    else:
        target.array.owner[...] = source.array.owner
