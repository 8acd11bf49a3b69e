"""Tensor maps: the rules of cuTensorMapEncodeTiled, and where the bytes of a box lie."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from playground.errors import LaunchError
from playground.targets.abi import Job, TensorMap
from playground.targets.sim import memory
from playground.targets.sim.values import Ints, Mask

CHUNK = 16  # The bytes that TMA, swizzles and descriptors count in.
_MAP_BYTES = 128


def address_of(number: int) -> int:
    """The pointer that a kernel gets for a map. It is in no window, so it cannot be read."""
    return memory.origin(0) + number * _MAP_BYTES


def swizzled(offsets: Ints, span: int) -> Ints:
    """A swizzle of 32, 64 or 128 bytes XORs 1, 2 or 3 bits from bit 7 into those from bit 4.

    They are bits of the address, so a tile that starts part way into the pattern is laid out so.
    """
    return offsets ^ (offsets >> 7 & span // CHUNK - 1) << 4 if span else offsets


@dataclass(frozen=True)
class Tensor:
    """A map that has been checked, with the memory that it describes."""

    map: TensorMap
    window: memory.Window
    itemsize: int

    @property
    def box_bytes(self) -> int:
        return math.prod(self.map.box) * self.itemsize

    @property
    def piece(self) -> int:
        """The most bytes that always lie together inside the tensor, or together outside it."""
        return math.gcd(self.map.sizes[0] * self.itemsize, CHUNK)

    def pieces(self, corner: list[int]) -> tuple[Ints, Mask]:
        """The offset of each piece of a box, in the order of shared memory, and if it is inside."""
        _, sizes, strides, box, _ = self.map
        offsets = corner[0] * self.itemsize + np.arange(0, box[0] * self.itemsize, self.piece)
        inside = (offsets >= 0) & (offsets < sizes[0] * self.itemsize)
        for first, size, stride, count in zip(corner[1:], sizes[1:], strides, box[1:], strict=True):
            index = first + np.arange(count)[:, None]
            offsets = (index * stride + offsets).ravel()
            inside = ((index >= 0) & (index < size) & inside).ravel()
        return self.window.first + offsets, inside


def encode(job: Job, arguments: memory.GlobalMemory, wanted: int) -> dict[int, Tensor]:
    """The maps of a launch, by address."""
    if len(job.tensor_maps) != wanted:
        raise LaunchError(
            f"the kernel takes {wanted} tensor maps, and the launch gives {len(job.tensor_maps)}",
            "pass one for each parameter that is marked llvm.byval",
        )
    tensors = {}
    for number, map_ in enumerate(job.tensor_maps):
        array = arguments.arguments[map_.slot]
        window = arguments.windows[array.address >> memory.WINDOW_BITS]
        tensor = tensors[address_of(number)] = Tensor(map_, window, array.type.dtype.itemsize)
        if rule := _broken_rule(tensor):
            raise LaunchError(
                f"tensor map {number}, of {window.name}, is not valid: {rule}; it is {map_}",
                "copy such an array with cp.async or plain loads, or choose another box",
            )
    return tensors


def _broken_rule(tensor: Tensor) -> str | None:
    _, sizes, strides, box, span = tensor.map
    if not 1 <= len(sizes) == len(box) == len(strides) + 1 <= 5:
        return "it needs 1 to 5 sizes, as many sides to its box, and one stride fewer"
    row, window = box[0] * tensor.itemsize, tensor.window
    reach = sum((size - 1) * stride for size, stride in zip(sizes[1:], strides, strict=True))
    rules = {
        f"the array must start on a multiple of {CHUNK} bytes": window.first % CHUNK == 0,
        "each size must be from 1 to 2**32": all(1 <= size <= 2**32 for size in sizes),
        f"each stride must be a multiple of {CHUNK} bytes, from 0 and below 2**40": all(
            stride % CHUNK == 0 and 0 <= stride < 2**40 for stride in strides
        ),
        "each side of the box must be from 1 to 256": all(1 <= side <= 256 for side in box),
        f"a row of the box must be a multiple of {CHUNK} bytes": row % CHUNK == 0,
        "the swizzle must be 0, 32, 64 or 128 bytes": span in (0, 32, 64, 128),
        "a row of the box must be no longer than the swizzle": not span or row <= span,
        # The driver takes such a map, but the ISA does not say how its rows are laid out.
        "the simulator needs a row of the box to fill the swizzle": row >= span,
        "it must stay inside the array": (
            window.first + reach + sizes[0] * tensor.itemsize <= window.storage.end
        ),
    }
    return next((rule for rule, holds in rules.items() if not holds), None)
