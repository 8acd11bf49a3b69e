"""Merges the axes of a group's domain, as far as the strides of one call's arrays allow.

Two neighbouring axes merge if every operand steps through them as through one. So contiguous
operands of one shape become vectors, whatever their rank. The last of the merged axes belong to a
block's tile, and any before them are indexed one position at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from playground.fusion.graph.nodes import Op
from playground.fusion.passes.groups import Axes, Group
from playground.runtime.views import View

Strides = dict[int, int]  # In bytes, for each axis of the domain that an operand runs along.


class Access(NamedTuple):
    """How a kernel indexes an operand: by the `outer` axes, then a tile along the `inner` ones.

    None stands for an axis of size 1, which is broadcast. A `transposed` operand is passed with its
    last two axes swapped, so that the kernel reads along its rows and then transposes the tile.
    """

    outer: tuple[int, ...]
    inner: Axes
    transposed: bool

    @property
    def order(self) -> Axes:
        """The axes of the array that the kernel is given."""
        return *self.outer, *(self.inner[::-1] if self.transposed else self.inner)


class AccessPattern(NamedTuple):
    """The part of a loop nest that the kernel's code depends on. It has no sizes or strides."""

    accesses: tuple[Access, ...]
    looped: tuple[bool, ...]  # For each axis, whether a block loops along it.
    tiled: int  # How many axes at the end belong to the tile: 1 or 2, or 3 for a matmul's m, n, k.

    @property
    def unsized_axes(self) -> list[int]:
        """The axes that no operand runs along, so that the kernel must be told their sizes."""
        held = {axis for access in self.accesses for axis in access.order}
        return [axis for axis in range(len(self.looped)) if axis not in held]


class LoopNest(NamedTuple):
    """The axes of a kernel after merging, and the shape that each operand has in them."""

    pattern: AccessPattern
    runs: list[list[int]]  # The axes of the domain that each of the kernel's is made of.
    sizes: list[int]
    views: list[tuple[list[int], list[int]]]  # The shape and the strides of each operand.

    def of(self, arrays: Sequence[View]) -> list[View]:
        """The operands, viewed in the shapes that the kernel takes."""
        return [array.restrided(*view) for array, view in zip(arrays, self.views, strict=True)]


def coalesce(
    group: Group, domain: Sequence[int], operands: Sequence[tuple[View, Axes]]
) -> LoopNest:
    """`operands` are the arrays that are stored, then a matmul's two inputs, then the others."""
    strides = [_strides(array, axes) for array, axes in operands]
    # The axis of an `arange` must not merge, so it is treated as that of one more operand.
    counted = [group.result_of(node).axes[0] for node in group.members if node.op == Op.ARANGE]
    constraints = [*strides, *({axis: 1} for axis in counted if axis is not None)]
    live = [axis for axis, size in enumerate(group.domain) if size != 1]
    if group.matmul:
        m, n = (axis for axis in group.members[group.matmul][-2:] if axis is not None)
        (k,) = group.reduced
        batch = [axis for axis in live if axis not in (m, n, k)]
        # A batch of matrices times one matrix is a single, taller product.
        outer = [*batch, m] if m in live else batch
        runs = _merge(outer, domain, constraints, group)
        if m not in live:
            runs.append([m])
        runs, tiled = [*runs, [n], [k]], 3
    else:
        widest = max(strides, key=len)
        live.sort(key=lambda axis: -(abs(widest.get(axis, 0)) or math.inf))
        runs, tiled = _choose_tile(_merge(live, domain, constraints, group) or [[]], strides, group)

    sizes = [math.prod(domain[axis] for axis in run) for run in runs]
    first = len(runs) - tiled
    accesses, views = [], []
    for number, ((array, _), own) in enumerate(zip(operands, strides, strict=True)):
        steps = {k: own[run[-1]] for k, run in enumerate(runs) if run and run[-1] in own}
        inner = [k if k in steps else None for k in range(first, len(runs))][:2]
        if group.matmul and number < len(group.stored) + 2:
            # The product and its operands are never broadcast, even along an axis of size 1.
            m, n, k = range(first, first + 3)
            if number < len(group.stored):
                inner = [m, n]
            else:
                inner = [m, k] if number == len(group.stored) else [k, n]
        along, itemsize = [steps[k] for k in inner if k in steps], array.dtype.itemsize
        transposed = len(along) == 2 and along[0] == itemsize != along[1]
        accesses.append(Access(tuple(k for k in steps if k < first), tuple(inner), transposed))
        order = accesses[-1].order
        shape = [1 if k is None else sizes[k] for k in order]
        views.append((shape, [steps[k] if k in steps else itemsize for k in order]))
    looped = tuple(bool(run) and run[0] in group.reduced for run in runs)
    return LoopNest(AccessPattern(tuple(accesses), looped, tiled), runs, sizes, views)


def _strides(array: View, axes: Axes) -> Strides:
    """The array's stride along each axis of the domain that it has.

    An axis of size 1, or any axis of an empty array, gets the stride that it would have in a
    contiguous array. It then merges like any other, so those sizes need no code of their own.
    """
    found, following = {}, array.dtype.itemsize
    for axis, size, stride in reversed(list(zip(axes, array.shape, array.strides, strict=True))):
        step = following if size == 1 or 0 in array.shape else stride
        following = step * max(size, 1)
        if axis is not None:
            found[axis] = step
    return found


def _merge(
    axes: Sequence[int], domain: Sequence[int], strides: Sequence[Strides], group: Group
) -> list[list[int]]:
    """Split the axes into runs of neighbours that can be looped over as one."""

    def follows(a: int, b: int) -> bool:
        return (a in group.reduced) == (b in group.reduced) and all(
            each.get(a) == (each[b] * max(domain[b], 1) if b in each else None) for each in strides
        )

    runs: list[list[int]] = []
    for axis in axes:
        if runs and follows(runs[-1][-1], axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _choose_tile(
    runs: list[list[int]], strides: Sequence[Strides], group: Group
) -> tuple[list[list[int]], int]:
    """Return the runs with the tile's at the end, and how many of them the tile has.

    The tile's rows lie along the last run. This picks a second run for its columns, if one suits.
    """
    *others, last = runs
    if group.reduced:  # One axis of the tile is reduced, and the other is kept.
        wanted = [run for run in others if (run[0] in group.reduced) != (last[0] in group.reduced)]
    else:  # Best is one along which a transposed operand is contiguous.
        whole = [each for each in strides if last and last[0] in each]
        innermost = {min(each, key=lambda axis: abs(each[axis]) or math.inf) for each in whole}
        wanted = [run for run in others if run[-1] in innermost] or others
    if not wanted:
        return runs, 1
    return [*(run for run in others if run is not wanted[-1]), wanted[-1], last], 2
