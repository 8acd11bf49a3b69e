"""NumPy's dtypes, for what a fused function spells as in NumPy.

The ops of a graph follow the kernel language, which avoids f64 and widens narrow integers. So each
function here asks NumPy in which dtype it would work, and casts the operands to that dtype. On
operands of one dtype, the language and NumPy agree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.fusion.graph import elementwise, operations
from playground.fusion.graph.elementwise import convert
from playground.fusion.graph.nodes import Op, Value
from playground.language.ufuncs import ON_BOOLS, PAIRS

# NumPy computes these in f16 for 8-bit integers, most of which then overflow. They get f32.
_EXPONENTIALS = {"exp", "exp2", "expm1", "sinh", "cosh"}


def dtype_named(name: object) -> DType:
    """The dtype that NumPy takes `name` for. Its `float` is f64, where the language's is f32."""
    try:
        return dtypes.require_dtype(np.dtype(name))  # type: ignore[call-overload]
    except TypeError:
        return dtypes.require_dtype(name)


def _ask_numpy(
    question: Callable[[list[object]], Iterable[np.dtype]], operands: Sequence[Value]
) -> list[DType]:
    """The dtypes that `question` gives for the operands' types: NumPy dtypes, `int` and `float`.

    NumPy is asked about f16 in place of bf16. The two promote alike, but `ml_dtypes` has no bf16
    version of some functions, and those would give f32.
    """
    halves = {each.dtype for each in operands if each.dtype.is_narrow_float}
    half = halves.pop() if len(halves) == 1 else dtypes.f16
    stand_in = dtypes.f16 if half is dtypes.bf16 else dtypes.f32

    def type_of(value: Value) -> object:
        if value.weak:
            return float if value.dtype.is_float else int
        return (stand_in if value.dtype is dtypes.bf16 else value.dtype).numpy

    answer = map(dtypes.require_dtype, question(list(map(type_of, operands))))
    return [half if each is dtypes.f16 else each for each in answer]


def result_type(*operands: Value) -> DType:
    """As `np.result_type`, which takes a Python number by an example of it."""

    def question(types: list[object]) -> list[np.dtype]:
        examples = [each() if isinstance(each, type) else each for each in types]
        return [np.result_type(*examples)]  # type: ignore[arg-type]

    return _ask_numpy(question, operands)[0]


def loop_types(function: np.ufunc, operands: Sequence[Value]) -> list[DType]:
    """The dtypes of the inputs and the results in the loop that NumPy picks. TypeError if none."""
    unknown = [None] * function.nout
    return _ask_numpy(lambda types: function.resolve_dtypes((*types, *unknown)), operands)  # type: ignore[arg-type]


def promoted(operands: Sequence[Value], dtype: DType) -> list[Value]:
    """The operands, with the casts that the language needs in order to work on them in `dtype`."""
    arrays = [each.dtype for each in operands if not each.weak]
    if not arrays:
        return [elementwise.convert_if_fits(each, dtype) for each in operands]
    # The language widens as NumPy does, but it compares an integer with a float without rounding.
    rounds = dtype.is_float and any(each.is_integer for each in arrays)
    if dtype in arrays and not rounds:
        return list(operands)
    return [each if each.weak else convert(each, dtype) for each in operands]


def results(function: np.ufunc, operands: Sequence[Value]) -> list[Value]:
    """Each result of a ufunc. The graph has an op for each."""
    names = PAIRS.get(function.__name__, [function.__name__])
    return [_result(function, name, operands) for name in names]


def ufunc(function: np.ufunc, operands: Sequence[Value]) -> Value:
    """A ufunc that has one result, and so has the same name in NumPy and in the graph."""
    return _result(function, function.__name__, operands)


def _result(function: np.ufunc, name: str, operands: Sequence[Value]) -> Value:
    if name.startswith("logical_"):  # Each operand is tested in its own dtype.
        return elementwise.apply(name, [convert(each, dtypes.bool_) for each in operands])
    try:
        inputs = loop_types(function, operands)[: function.nin]
    except TypeError:  # The language gives it a meaning, as for bool - bool, or says why not.
        return elementwise.apply(name, operands)
    if name == "ldexp":
        return elementwise.apply(name, [convert(operands[0], inputs[0]), operands[1]])
    if len(set(inputs)) > 1:
        return _compare_signed_with_u64(name, *operands)
    dtype = inputs[0]
    if name in _EXPONENTIALS and operands[0].dtype in (dtypes.i8, dtypes.u8):
        dtype = dtypes.f32
    operands = promoted(operands, dtype)
    if dtype is dtypes.bool_ and name == "absolute":
        return operands[0]
    if dtype.is_float and name == "power":
        return _power(*operands)
    return elementwise.apply(ON_BOOLS.get(name, name) if dtype is dtypes.bool_ else name, operands)


def _compare_signed_with_u64(name: str, a: Value, b: Value) -> Value:
    """No dtype holds both. A negative number compares with any u64 as it does with zero."""
    signed, zero = a if a.dtype.is_signed else b, elementwise.constant(0)
    with_zero = [each if each is signed else zero for each in (a, b)]
    as_unsigned = [convert(each, dtypes.u64) for each in (a, b)]
    answers = [elementwise.apply(name, pair) for pair in (with_zero, as_unsigned)]
    return elementwise.apply("where", [elementwise.apply("less", [signed, zero]), *answers])


def _power(base: Value, exponent: Value) -> Value:
    """NumPy takes `x ** 0.5` for a square root, which differs from a power at -0.0 and -inf."""
    node = exponent.node
    if node and node.op == Op.CONSTANT and node.attrs["value"] == 0.5:
        return elementwise.apply("sqrt", [base])
    return elementwise.apply("power", [base, exponent])


def matmul(a: Value, b: Value) -> Value:
    """`a @ b`. Narrow types are summed in 32 bits, and halves are then rounded once.

    A product of narrow integers stays in i32, since NumPy's own dtype would wrap nearly every sum.
    """
    dtype = loop_types(np.matmul, [a, b])[-1]
    # A dot widens its own tiles, which saves the kernel of a cast, if it picks the same dtype.
    if dtypes.u64 in (a.dtype, b.dtype) or dtypes.promote(a.dtype, b.dtype) is not dtype:
        a, b = convert(a, dtype), convert(b, dtype)
    product = operations.narrow(operations.matmul(a, b), a, b)
    return convert(product, dtype) if dtype is dtypes.bool_ else product


def reduction_type(function: Callable[[np.ndarray], np.generic], x: Value) -> DType:
    """The dtype of `function(x)`, for a reduction such as `np.sum`."""
    return _ask_numpy(lambda types: [function(np.ones(1, *types)).dtype], [x])[0]  # type: ignore[call-overload]
