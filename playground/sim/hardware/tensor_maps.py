"""Tensor maps: the rules of cuTensorMapEncodeTiled, and where the bytes of a box lie."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playground.sim import memory
from playground.sim.values import DType, Ints, Mask

CHUNK = 16  # The bytes that TMA, swizzles and descriptors count in.
MAP_BYTES, MAP_ALIGNMENT = 128, 64
MOST_AXES = 5
# Element types and swizzles, under the numbers that `tensormap.replace` has for them.
ELEMENTS = {
    **{0: "u8", 1: "u16", 2: "u32", 3: "s32", 4: "u64", 5: "s64"},
    **{6: "f16", 7: "f32", 9: "f64", 10: "bf16"},
}
SWIZZLES = 0, 32, 64, 128
# A GPU's own layout is secret, so no kernel can depend on it.
LAYOUT = np.dtype(
    [
        ("address", "i8"),
        ("sizes", "i8", MOST_AXES),
        ("strides_bytes", "i8", MOST_AXES - 1),
        ("box", "i4", MOST_AXES),
        ("last_axis", "i4"),
        ("element", "u1"),
        ("swizzle_bytes", "u1"),
        ("fills_with_nan", "u1"),
        ("skips_elements", "u1", MOST_AXES),
    ]
)


def offset_of(field: str) -> int:
    assert LAYOUT.fields
    return LAYOUT.fields[field][1]


def element_of(dtype: DType) -> str:
    """The element type for an array's map. One that TMA does not know is moved as bits."""
    kind = "bf" if dtype.name == "bfloat16" else dtype.kind.replace("i", "s")
    name = f"{kind}{8 * dtype.itemsize}"
    return name if name in ELEMENTS.values() else f"u{8 * dtype.itemsize}"


class Map(NamedTuple):
    """Axes are listed innermost first. That one is dense, so it has no stride.

    `element` is one of `ELEMENTS`, which a reduction needs. Without it, they are unsigned integers.
    """

    address: int
    itemsize: int
    sizes: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    element: str = ""
    fills_with_nan: bool = False

    def __str__(self) -> str:
        return (
            f"innermost axis first, its sizes are {self.sizes}, its strides {self.strides_bytes} "
            f"bytes and its box {self.box}, and its swizzle is {self.swizzle_bytes} bytes"
        )

    def to_bytes(self) -> bytes:
        fields = np.zeros((), LAYOUT)
        element = self.element or f"u{8 * self.itemsize}"
        fields["last_axis"] = len(self.sizes) - 1
        fields["element"] = next(code for code, name in ELEMENTS.items() if name == element)
        for name in ("address", "sizes", "strides_bytes", "box", "swizzle_bytes", "fills_with_nan"):
            value = getattr(self, name)
            fields[name].flat[: np.size(value)] = value
        return fields.tobytes().ljust(MAP_BYTES, b"\0")

    @classmethod
    @functools.lru_cache(maxsize=256)  # Every copy reads its map again.
    def from_bytes(cls, data: bytes) -> Map:
        """Raises a ValueError if these bytes cannot be a map."""
        if len(data) < MAP_BYTES:
            raise ValueError(f"it needs {MAP_BYTES} bytes")
        fields = np.frombuffer(data, LAYOUT, 1)[0]
        rank, element = int(fields["last_axis"]) + 1, ELEMENTS.get(int(fields["element"]))
        if element is None or not 1 <= rank <= MOST_AXES:
            raise ValueError("it needs an element type, and 1 to 5 axes")
        if fields["skips_elements"][:rank].any():
            raise ValueError("the simulator needs each element stride to be 1")
        return cls(
            int(fields["address"]),
            int(element.lstrip("usbf")) // 8,
            tuple(fields["sizes"][:rank].tolist()),
            tuple(fields["strides_bytes"][: rank - 1].tolist()),
            tuple(fields["box"][:rank].tolist()),
            int(fields["swizzle_bytes"]),
            element,
            bool(fields["fills_with_nan"]),
        )

    def broken_rule(self) -> str | None:
        """Why the driver would refuse this map, if it would."""
        address, itemsize, sizes, strides, box, span, element, fills_with_nan = self
        if not 1 <= len(sizes) == len(box) == len(strides) + 1 <= MOST_AXES:
            return "it needs 1 to 5 sizes, as many sides to its box, and one stride fewer"
        row = box[0] * itemsize
        rules = {
            f"the array must start on a multiple of {CHUNK} bytes": address % CHUNK == 0,
            "each size must be from 1 to 2**32": all(1 <= size <= 2**32 for size in sizes),
            f"each stride must be a multiple of {CHUNK} bytes, from 0 and below 2**40": all(
                stride % CHUNK == 0 and 0 <= stride < 2**40 for stride in strides
            ),
            "each side of the box must be from 1 to 256": all(1 <= side <= 256 for side in box),
            f"a row of the box must be a multiple of {CHUNK} bytes": row % CHUNK == 0,
            "the swizzle must be 0, 32, 64 or 128 bytes": span in SWIZZLES,
            "a row of the box must be no longer than the swizzle": not span or row <= span,
            "only floats can be filled with NaN": "f" in element or not fills_with_nan,
        }
        return next((rule for rule, holds in rules.items() if not holds), None)


def swizzled(offsets: Ints, span: int) -> Ints:
    """A swizzle of 32, 64 or 128 bytes XORs 1, 2 or 3 bits from bit 7 into those from bit 4.

    They are bits of the address, so a tile that starts part way into the pattern is laid out so.
    """
    return offsets ^ (offsets >> 7 & span // CHUNK - 1) << 4 if span else offsets


@dataclass(frozen=True)
class Tensor:
    """A map, with the memory that it describes."""

    map: Map
    window: memory.Window

    @classmethod
    def of(cls, map_: Map, windows: dict[int, memory.Window]) -> Tensor:
        """Raises a ValueError that names the rule, if the map breaks one."""
        if rule := map_.broken_rule():
            raise ValueError(rule)
        window = windows.get(map_.address >> memory.WINDOW_BITS)
        if window is None or window.storage.space != "global":
            raise ValueError("it must point into an array")
        tensor, row = cls(map_, window), map_.box[0] * map_.itemsize
        if row < map_.swizzle_bytes:  # The driver takes such a map, but the ISA gives no layout.
            raise ValueError("the simulator needs a row of the box to fill the swizzle")
        steps = zip(map_.sizes[1:], map_.strides_bytes, strict=True)
        reach = map_.sizes[0] * map_.itemsize + sum((size - 1) * stride for size, stride in steps)
        if not window.storage.start <= tensor.first <= window.storage.end - reach:
            raise ValueError("it must stay inside the array")
        return tensor

    @property
    def itemsize(self) -> int:
        return self.map.itemsize

    @property
    def first(self) -> int:
        """The offset of the first element in its window."""
        return self.map.address - memory.origin(self.map.address >> memory.WINDOW_BITS)

    @property
    def box_bytes(self) -> int:
        return math.prod(self.map.box) * self.itemsize

    @property
    def piece(self) -> int:
        """The most bytes that always lie together inside the tensor, or together outside it."""
        return math.gcd(self.map.sizes[0] * self.itemsize, CHUNK)

    def pieces(self, corner: list[int]) -> tuple[Ints, Mask]:
        """The offset of each piece of a box, in the order of shared memory, and if it is inside."""
        sizes, strides, box = self.map.sizes, self.map.strides_bytes, self.map.box
        offsets = corner[0] * self.itemsize + np.arange(0, box[0] * self.itemsize, self.piece)
        inside = (offsets >= 0) & (offsets < sizes[0] * self.itemsize)
        for first, size, stride, count in zip(corner[1:], sizes[1:], strides, box[1:], strict=True):
            index = first + np.arange(count)[:, None]
            offsets = (index * stride + offsets).ravel()
            inside = ((index >= 0) & (index < size) & inside).ravel()
        return self.first + offsets, inside
