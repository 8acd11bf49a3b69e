"""Finds the NumPy function for an op that only computes: arithmetic, casts and vector shapes."""

from __future__ import annotations

import functools

import numpy as np

from playground import integers
from playground.integers import RAW, raw, reinterpret, signed
from playground.sim import floats, memory
from playground.sim.program import CLUSTER_SPACE, SHARED_SPACE, Instruction
from playground.sim.values import DType, Function, Value, blend, parse_type, stack, unstack

_REDUCTIONS = {"and": "andi", "or": "ori", "xor": "xori"}


def find(instruction: Instruction) -> Function | None:
    """A function from the operands to the result, or to a tuple if there are several."""
    op, attributes = instruction.op, instruction.attributes
    if instruction.function:
        return instruction.function
    if op in floats.OPERATIONS:
        return floats.OPERATIONS[op]
    if op in integers.OPERATIONS:
        one_bit = instruction.types[0].endswith("i1")
        return integers.on_one_bit(op) if one_bit else integers.OPERATIONS[op]
    if op in ("arith.cmpi", "arith.cmpf"):
        comparison = integers.comparison if op == "arith.cmpi" else floats.comparison
        return comparison(attributes["predicate"])
    if op == "arith.select":
        return _select
    if op == "llvm.getelementptr":
        return functools.partial(_offset, attributes["offset"], attributes["scales"])
    if op == "llvm.extractvalue" and len(attributes["position"]) == 1:
        return lambda struct: struct[attributes["position"][0]]
    if op == "asm.identity":
        tied = attributes["tied"]
        return lambda *xs: xs[tied[0]] if len(tied) == 1 else tuple(xs[k] for k in tied)
    if not instruction.types:
        return None
    if instruction.types[0] == "struct":
        return _struct(instruction)
    count, dtype = parse_type(instruction.types[0])
    if op == "arith.constant":
        elements = np.array(attributes["bits"], RAW[dtype.itemsize]).view(dtype)
        constant = np.broadcast_to(elements[:, None], (count, 1)) if count else elements[0]
        return lambda: constant
    return _cast(instruction, count, dtype) or _vector(instruction, count, dtype)


def _struct(instruction: Instruction) -> Function | None:
    if instruction.op == "llvm.insertvalue" and len(instruction.attributes["position"]) == 1:
        (k,) = instruction.attributes["position"]
        return lambda struct, value: (*struct[:k], value, *struct[k + 1 :])
    if instruction.op == "arith.constant":
        types = map(parse_type, instruction.attributes["fields"])
        zeros = tuple(np.zeros((count, 1) if count else (), dtype)[()] for count, dtype in types)
        return lambda: zeros
    return None


def _select(condition: Value, chosen: Value, other: Value) -> Value:
    if condition.ndim == 0:
        return chosen if condition else other
    if isinstance(chosen, tuple):
        return blend(condition, chosen, other)
    return np.where(condition, chosen, other)


def _offset(offset: int, scales: list[int], pointer: Value, *indices: Value) -> Value:
    for index, scale in zip(indices, scales, strict=True):
        pointer = pointer + np.multiply(index, scale, dtype=np.int64)
    return pointer + offset if offset else pointer


def _cast(instruction: Instruction, count: int, dtype: DType) -> Function | None:
    resize = functools.partial(integers.resize, dtype=dtype)
    op, attributes = instruction.op, instruction.attributes
    if attributes.get("space") in (SHARED_SPACE, CLUSTER_SPACE):
        if op == "llvm.ptrtoint":
            return lambda x: resize(memory.short_address(x))
        if op == "llvm.inttoptr":
            return functools.partial(memory.generic_address, memory.POOL_WINDOW)
    if op in integers.CASTS:
        return lambda x: integers.resize(integers.CASTS[op](x), dtype)
    if op in ("arith.sitofp", "arith.uitofp"):
        view = signed if op == "arith.sitofp" else raw
        return lambda x: view(x).astype(np.float32 if dtype.itemsize < 8 else dtype).astype(dtype)
    if op in ("arith.fptosi", "arith.fptoui"):
        whole = np.int64 if op == "arith.fptosi" else np.uint64
        return lambda x: resize(x.astype(np.float64).astype(whole))
    if op in ("arith.extf", "arith.truncf"):
        rounding = attributes.get("rounding", "to_nearest_even")
        return lambda x: floats.convert(x, dtype, rounding)
    if op == "arith.bitcast":
        return functools.partial(_bitcast, count, dtype)
    return None


def _bitcast(count: int, dtype: DType, x: Value) -> Value:
    if x.dtype.itemsize == dtype.itemsize and (x.ndim == 2) == bool(count):
        return reinterpret(x, dtype)
    by_lane = np.ascontiguousarray(np.atleast_2d(x).T).view(dtype).T
    return by_lane if count else _element(by_lane, 0)


def _join(*vectors: Value) -> Value:
    lanes = max(each.shape[1] for each in vectors)
    return np.concatenate([np.broadcast_to(each, (len(each), lanes)) for each in vectors])


def _shuffle(mask: list[int]) -> Function:
    """A position of -1 may give anything."""
    index = np.array(mask).clip(0)
    low, high = index.min(), index.max()

    def shuffle(a: Value, b: Value) -> Value:
        if high < len(a):
            return a[index]
        return b[index - len(a)] if low >= len(a) else _join(a, b)[index]

    return shuffle


def _element(vector: Value, position: Value) -> Value:
    if np.ndim(position):
        rows = (position % len(vector)).astype(np.intp)[None]
        return np.take_along_axis(vector, rows, 0)[0]
    row = vector[position % len(vector)]
    return row[0] if len(row) == 1 else row


def _insert(element: Value, vector: Value, position: Value) -> Value:
    return np.where(np.arange(len(vector))[:, None] == position, element, vector)


def _vector(instruction: Instruction, count: int, dtype: DType) -> Function | None:
    op, attributes = instruction.op, instruction.attributes
    # A position that is known at compile time is an attribute, and any other is an operand.
    fixed = [position for position in attributes.get("position", ()) if position >= 0]
    if op == "vector.from_elements":
        return stack
    if op == "vector.to_elements":
        return unstack if len(instruction.results) > 1 else lambda x: _element(x, 0)
    if op == "vector.extract" and not count:
        return lambda *operands: _element(*operands, *fixed)
    if op == "vector.insert":
        return lambda *operands: _insert(*operands, *fixed)
    if op == "llvm.insertelement":
        return lambda vector, element, position: _insert(element, vector, position)
    if op == "vector.broadcast":
        return lambda x: np.broadcast_to(x, (count, np.atleast_2d(x).shape[1]))
    if op == "vector.step":
        return lambda: np.arange(count, dtype=dtype)[:, None]
    if op in ("vector.shuffle", "llvm.shufflevector"):
        return _shuffle(attributes["mask"])
    if op == "vector.interleave":
        return _shuffle([k // 2 + k % 2 * count // 2 for k in range(count)])
    if op == "vector.deinterleave":
        return lambda x: (x[::2], x[1::2])
    start = attributes.get("start", 0)
    if op == "vector.extract_strided_slice":
        return lambda x: x[start : start + count]
    if op == "vector.insert_strided_slice":
        return lambda part, whole: _join(whole[:start], part, whole[start + len(part) :])
    if op == "vector.reduction":
        kind = attributes["kind"]
        if kind in ("add", "mul"):
            kind += "i" if dtype.kind in "ib" else "f"
        combine = find(Instruction(f"arith.{_REDUCTIONS.get(kind, kind)}", types=instruction.types))
        assert combine is not None
        return lambda vector, *start: functools.reduce(combine, (*start, *unstack(vector)))
    return None
