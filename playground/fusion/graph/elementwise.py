"""The elementwise ops of a graph. Each means what the language's function of numbers means."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mlir import ir

from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import CONSTANT, Node, Value
from playground.ir.context import new_context
from playground.language import arithmetic, dialects, maths, scope
from playground.language.casts import cast
from playground.language.dtypes import DType, NumberType
from playground.language.values import Scalar, number_type

OPERATORS = {
    "+": "add", "-": "subtract", "*": "multiply", "/": "divide", "//": "floor_divide",
    "%": "remainder", "**": "power", "<<": "left_shift", ">>": "right_shift",
    "&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor",
    "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal",
    "==": "equal", "!=": "not_equal",
}  # fmt: skip
UNARY_OPERATORS = {"-": "negative", "+": "positive", "~": "invert", "abs": "absolute"}
# On integers, these are an error for some right-hand sides, such as zero.
_FALLIBLE = {f"pg.{OPERATORS[symbol]}" for symbol in ("/", "//", "%", "**", "<<", ">>")}

# The result's type says all there is to say about these two: they convert, and broadcast.
CAST, COPY = "pg.cast", "pg.copy"
ARANGE = "pg.arange"  # It has no input, and gives each element its own index.
# Its payload is a function of numbers, which the kernel traces for one element.
EACH = "pg.each"


def _whole(op: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        dtype = number_type(x).settled
        return getattr(dialects.math, op)(cast(x, dtype)) if dtype.is_float else x

    return arithmetic.elementwise(function)


def _from_math(name: str) -> Callable[..., Any]:
    return arithmetic.elementwise(maths.MATH_MODULE[getattr(math, name)])


# The names are NumPy's, where it has one.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(arithmetic.binary, s) for s, name in OPERATORS.items()},
    **{name: functools.partial(arithmetic.unary, s) for s, name in UNARY_OPERATORS.items()},
    **{name: getattr(arithmetic, name) for name in ("where", "minimum", "maximum")},
    **{name: getattr(maths, name) for name in "exp log sqrt rsqrt tanh erf sin cos fma".split()},
    **{name: _from_math(name) for name in "exp2 expm1 log2 log10 log1p tan sinh cosh".split()},
    **{name: _from_math(name) for name in "cbrt fabs hypot copysign isnan isinf isfinite".split()},
    **{f"arc{n}": _from_math(f"a{n}") for n in "sin cos tan tan2 sinh cosh tanh".split()},
    **{name: _whole(name) for name in ("floor", "ceil", "trunc")},
    "rint": _whole("roundeven"),
}


def is_elementwise(node: Node) -> bool:
    dialect, _, name = node.op.partition(".")
    if dialect == "pg":
        return name in FUNCTIONS or node.op in (CAST, COPY, ARANGE, EACH)
    return dialect in ("arith", "math")  # What a user's pass left in place of a facade.


def can_fail(node: Node) -> bool:
    """Whether its kernel needs checks. Loads and stores never do, since they mask themselves."""
    if node.op not in _FALLIBLE or any(each.dtype.is_float for each in node.inputs):
        return node.op == EACH
    right = node.inputs[1].node
    return not (right and right.op == CONSTANT and right.attrs["value"] > 0)


def apply(name: str, operands: Sequence[Value]) -> Value:
    """Add the op `name` of FUNCTIONS to the graph."""
    builder = current_builder()
    dtype = _result_type(name, *map(_kind, operands))
    symbol = next((s for s, each in OPERATORS.items() if each == name), name)
    shape = builder.sizes.broadcast([each.shape for each in operands], f"`{symbol}`")
    return builder.add(f"pg.{name}", operands, dtype, shape)


def convert(value: Value, dtype: DType) -> Value:
    if value.dtype is dtype and not value.weak:
        return value
    return current_builder().add(CAST, [value], dtype, value.shape)


def _kind(value: Value) -> Any:
    """A constant's own value can matter, as in `x ** -1` or in `x + 300` for a u8."""
    if value.node and value.node.op == CONSTANT:
        return value.node.attrs["value"]
    return NumberType(value.dtype, value.weak)


@functools.lru_cache(maxsize=1024, typed=True)
def _result_type(name: str, *kinds: Any) -> DType:
    """The language decides, by doing the op on stand-ins. So its rules and errors hold here too."""
    with _scratch_kernel() as entry:
        args = [
            Scalar(entry.add_argument(k.dtype.ir_type(), ir.Location.current), k.dtype, k.weak)
            if isinstance(k, NumberType)
            else k
            for k in kinds
        ]
        return number_type(FUNCTIONS[name](*args)).settled


@contextmanager
def _scratch_kernel() -> Iterator[ir.Block]:
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body), scope.in_pass(module.body):
            yield module.body
