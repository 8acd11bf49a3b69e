"""The shapes and types that tensor cores take, whether they come from MLIR or from PTX."""

from __future__ import annotations

from typing import NamedTuple

Shape = tuple[int, int, int]  # M, N and K.

# A and B may differ in type only within one of these families.
FAMILIES = {
    **{name: name for name in ("f16", "bf16", "tf32", "f64", "b1")},
    **dict.fromkeys(("e4m3", "e5m2"), "f8"),
    **dict.fromkeys(("s8", "u8"), "i8"),
    **dict.fromkeys(("s4", "u4"), "i4"),
}
ACCUMULATORS = {
    **dict.fromkeys(("f16", "f8"), ("f32", "f16")),
    **dict.fromkeys(("bf16", "tf32"), ("f32",)),
    **dict.fromkeys(("i8", "i4", "b1"), ("s32",)),
    "f64": ("f64",),
}
BITS = {
    **{"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8},
    **{"f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "s32": 32, "f64": 64},
}
# For each family, its shapes, and the compute capability that first has each.
MMA: dict[str, dict[Shape, int]] = {
    "f16": {(16, 8, 8): 75, (16, 8, 16): 80},
    "bf16": {(16, 8, 8): 80, (16, 8, 16): 80},
    "tf32": {(16, 8, 4): 80, (16, 8, 8): 80},
    "f64": {(8, 8, 4): 80, (16, 8, 4): 90, (16, 8, 8): 90, (16, 8, 16): 90},
    "f8": {(16, 8, 16): 89, (16, 8, 32): 89},
    "i8": {(8, 8, 16): 75, (16, 8, 16): 80, (16, 8, 32): 80},
    "i4": {(8, 8, 32): 75, (16, 8, 32): 80, (16, 8, 64): 80},
    "b1": {(8, 8, 128): 75, (16, 8, 128): 80, (16, 8, 256): 80},
}
_WMMA_SHAPES = (16, 16, 16), (32, 8, 16), (8, 32, 16)
WMMA: dict[str, dict[Shape, int]] = {
    "f16": dict.fromkeys(_WMMA_SHAPES, 70),
    "bf16": dict.fromkeys(_WMMA_SHAPES, 80),
    "i8": dict.fromkeys(_WMMA_SHAPES, 72),
    "tf32": {(16, 16, 8): 80},
    "f64": {(8, 8, 4): 80},
    "i4": {(8, 8, 32): 75},
    "b1": {(8, 8, 128): 75},
}
_WGMMA_K_BITS = 256


def registers(elements: int, type_: str) -> int:
    """How many registers each lane of a warp needs for its share of these elements."""
    return elements * min(BITS[type_], 32) // (32 * 32)


def wgmma_flags(types: list[str], a_in_registers: bool) -> dict[str, tuple[int, int]]:
    """The constant operands that follow a wgmma's `scale-d`, each with the values it can have."""
    flags = {} if types[0] == "s32" else {"scale-a": (1, -1), "scale-b": (1, -1)}
    if types[1] in ("f16", "bf16"):
        if not a_in_registers:
            flags["trans-a"] = 0, 1
        flags["trans-b"] = 0, 1
    return flags


class Wgmma(NamedTuple):
    """D = A * B + D. `d` numbers outputs, and `a`, `b` and `scale_d` number operands.

    `a` is one descriptor or four registers. `types` are those of D, A and B. If there is a
    `scale_d`, it is a predicate without which the old D counts as zero.
    """

    n: int
    k: int
    types: list[str]
    d: list[int]
    a: list[int]
    b: int
    accumulates: bool
    negates: bool
    transposed: list[bool]
    saturates: bool
    scale_d: int | None = None

    def problem(self) -> str | None:
        d, a, b = self.types
        family = FAMILIES.get(a, "")
        is_known = family not in ("", "f64", "i4") and family == FAMILIES.get(b)
        if not is_known or d not in ACCUMULATORS[family] or self.k * BITS[a] != _WGMMA_K_BITS:
            return f"it has no form k{self.k}.{d}.{a}.{b}"
        if self.n % (16 if d == "s32" and self.n > 24 else 8) or not 8 <= self.n <= 256:
            return f"{a} has no shape with n = {self.n}"
        if len(set(self.d)) != (count := registers(16 * self.n, d)):
            return f"n = {self.n} takes {count} accumulators, not {len(set(self.d))}"
        if any(self.transposed) and self.k != 16:
            return f"only f16 and bf16 can be transposed, not {a}"
        return None
