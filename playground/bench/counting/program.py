"""A traced kernel as plain Python objects, and what is known about it before any launch."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mlir import ir

from playground import dtypes
from playground.ir import edit
from playground.ir.context import new_context

# For each op that accesses memory: whether it loads, whether it stores, and which operand is the
# memref or the pointer.
ACCESSES = {
    **dict.fromkeys(("memref.load", "vector.load", "llvm.load"), (True, False, 0)),
    **dict.fromkeys(("memref.store", "vector.store", "llvm.store"), (False, True, 1)),
    "vector.transfer_read": (True, False, 0),
    "vector.transfer_write": (False, True, 1),
    "memref.atomic_rmw": (True, True, 1),
    "memref.generic_atomic_rmw": (True, True, 0),
    "llvm.atomicrmw": (True, True, 0),
    "llvm.cmpxchg": (True, True, 0),
}
_KINDS: dict[type, str] = {ir.VectorType: "vector", ir.MemRefType: "memref"}


class Value(NamedTuple):
    number: int
    kind: str  # "scalar", "vector" or "memref".
    element: str  # Such as "f32", "i1" or "index".
    shape: tuple[int, ...]  # A size that only the launch knows is negative.

    @property
    def is_float(self) -> bool:
        dtype = dtypes.BY_NAME.get(self.element)
        return dtype is not None and dtype.is_float

    @property
    def itemsize(self) -> int:
        if self.is_float:
            return dtypes.BY_NAME[self.element].itemsize
        bits = self.element.lstrip("bfi")
        return math.ceil(int(bits) / 8) if bits.isdigit() else 8

    @property
    def integer_dtype(self) -> np.dtype:
        """The dtype in which `playground.integers` takes this value."""
        return np.dtype(bool if self.element == "i1" else f"i{self.itemsize}")


@dataclass(frozen=True)
class Op:
    name: str
    operands: list[Value]
    results: list[Value]
    attributes: dict[str, int | tuple[int, ...] | str]
    regions: list[Region]

    def integers(self, key: str) -> tuple[int, ...]:
        """An attribute that is an array of integers."""
        found = self.attributes[key]
        if not isinstance(found, tuple):
            raise TypeError(f"{key} of {self.name} is not an array of integers")
        return found


@dataclass(frozen=True)
class Region:
    arguments: list[Value]
    ops: list[Op]

    @property
    def yielded(self) -> list[Value]:
        return self.ops[-1].operands if self.ops else []

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


class Program:
    """A kernel's body, with the flow of data through it.

    `control_values` are those on which a branch, a loop's length or a tile's position depends.
    A *slot* is the position of one of the kernel's arguments.
    """

    def __init__(self, body: Region) -> None:
        self.body = body
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        for op in body.walk():
            for value, sources in _flows(op):
                self._sources[value] += sources
        self.control_values = self._backward_slice(
            value for op in body.walk() for value in _control_operands(op)
        )
        self._slots: dict[Value, list[int]] = {}

    def slots_of(self, memory: Value) -> list[int]:
        """The array arguments that a view or a pointer may refer to. Shared memory has none."""
        if memory not in self._slots:
            found = self._backward_slice([memory])
            arguments = enumerate(self.body.arguments)
            self._slots[memory] = [k for k, v in arguments if v.kind == "memref" and v in found]
        return self._slots[memory]

    @functools.cached_property
    def read_slots(self) -> set[int]:
        accesses = ((op, ACCESSES[op.name]) for op in self.body.walk() if op.name in ACCESSES)
        places = (op.operands[where] for op, (loads, _, where) in accesses if loads)
        return {slot for place in places for slot in self.slots_of(place)}

    def _backward_slice(self, values: Iterable[Value]) -> set[Value]:
        """These values, and all from which they are computed."""
        found, pending = set(), list(values)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += self._sources.get(value, ())
        return found


def _control_operands(op: Op) -> list[Value]:
    if op.name in ("scf.if", "scf.condition"):
        return op.operands[:1]
    if op.name == "scf.for":
        return op.operands[:3]
    if op.name.startswith("vector.transfer_") or op.name == "memref.dim":
        return [value for value in op.operands if value.kind != "vector"]
    return []


def _flows(op: Op) -> Iterator[tuple[Value, list[Value]]]:
    """Each value that `op` defines, with the values that it comes from. A loaded value has none."""
    regions = op.regions
    if op.name == "scf.for":
        carried = zip(regions[0].arguments[1:], op.operands[3:], regions[0].yielded, strict=True)
        for result, (argument, *sources) in zip(op.results, carried, strict=True):
            yield from ((argument, sources), (result, [argument]))
    elif op.name == "scf.while":
        before, after = regions
        for argument, *sources in zip(before.arguments, op.operands, after.yielded, strict=True):
            yield argument, sources
        for passed, *takers in zip(before.yielded[1:], after.arguments, op.results, strict=True):
            yield from ((taker, [passed]) for taker in takers)
    elif op.name not in ACCESSES and op.name != "memref.dim":
        for k, result in enumerate(op.results):
            yield result, [v for each in regions for v in each.yielded[k : k + 1]] or op.operands


@functools.lru_cache(maxsize=16)
def read(text: str) -> Program:
    """Parse a trace's text."""
    values: dict[ir.Value, Value] = {}

    def value(found: ir.Value) -> Value:
        if found not in values:
            kind = _KINDS.get(type(found.type))
            element, shape = edit.element_type(found), edit.shape(found) if kind else ()
            name = str(element)
            if (dtype := dtypes.from_ir(name)) and dtype.is_float:
                name = dtype.short_name  # MLIR has other names for the 8-bit floats.
            values[found] = Value(len(values), kind or "scalar", name, shape)
        return values[found]

    def region(found: ir.Region) -> Region:
        if not len(found.blocks):
            return Region([], [])
        block = found.blocks[0]
        return Region(list(map(value, block.arguments)), [op(each.operation) for each in block])

    def op(found: ir.Operation) -> Op:
        attributes = {name: _plain(found.attributes[name]) for name in found.attributes}
        operands, results = list(map(value, found.operands)), list(map(value, found.results))
        return Op(found.name, operands, results, attributes, list(map(region, found.regions)))

    with new_context():
        module = ir.Module.parse(text)
        whole = op(module.body.operations[0].operation).regions[0]
    return Program(next(each for each in whole.ops if each.name == "gpu.func").regions[0])


def _plain(attribute: ir.Attribute) -> int | tuple[int, ...] | str:
    if isinstance(attribute, ir.IntegerAttr | ir.BoolAttr):
        return int(attribute.value)
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseI32ArrayAttr):
        return tuple(attribute)
    return str(attribute)
