"""The elementwise ops of a graph. Each computes what the same function computes in a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from mlir import ir

from playground import dtypes
from playground.dtypes import DType, NumberType
from playground.errors import CompileError
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Node, Op, Value
from playground.fusion.graph.numbers import Number
from playground.fusion.graph.sizes import Bindings
from playground.ir.context import new_context
from playground.language import arithmetic, gamma, maths, random_numbers, scope, ufuncs
from playground.language.operators import BINARY, COMPARISONS
from playground.language.values import Scalar, number_type, require_same_size
from playground.passes.insert_checks import DIVISIONS

# On integers, these are an error for some right-hand sides, such as zero.
_FALLIBLE = {f"pg.{BINARY[symbol].numpy_name}" for symbol in ("/", "//", "%", "**", "<<", ">>")}
_FALLIBLE.add("pg.fmod")
_FALLIBLE |= DIVISIONS  # A user's pass may put these in the graph.
_COMPARISONS = {op.numpy_name for op in COMPARISONS.values()}


# The names are NumPy's, where it has one.
FUNCTIONS: dict[str, Callable[..., object]] = {
    **ufuncs.FUNCTIONS,
    "where": arithmetic.where,
    **{name: getattr(maths, name) for name in ("rsqrt", "erf", "erfc", "fma")},
    **{name: getattr(gamma, name) for name in ("gamma", "lgamma")},
    **{name: getattr(random_numbers, name) for name in ("rand", "randn", "randint")},
}


def is_elementwise(node: Node) -> bool:
    dialect, _, name = node.op.partition(".")
    if dialect == "pg":
        return name in FUNCTIONS or node.op in (Op.CAST, Op.BITCAST, Op.COPY, Op.ARANGE, Op.MAP)
    return dialect in ("arith", "math")  # What a user's pass left in place of a facade.


def can_fail(node: Node) -> bool:
    """Whether the op needs a run-time check. Loads and stores never do, since they are masked."""
    if node.op not in _FALLIBLE or any(each.dtype.is_float for each in node.inputs):
        return node.op == Op.MAP
    right = node.inputs[1].node
    return not (right and right.op == Op.CONSTANT and right.attrs["value"] > 0)


def apply(name: str, operands: Sequence[Value]) -> Value:
    """Add the op `name` of FUNCTIONS to the graph."""
    builder = current_builder()
    operands = [_fitted(name, each, operands) for each in operands]
    dtype = _result_type(name, *map(_operand_type, operands))
    symbol = next((op.symbol for op in BINARY.values() if op.numpy_name == name), name)
    shape = builder.sizes.broadcast([each.shape for each in operands], f"`{symbol}`")
    return builder.add(f"pg.{name}", operands, dtype, shape)


def _fitted(name: str, value: Value, operands: Sequence[Value]) -> Value:
    """A Python int of the call, or a constant in its place if the arrays' dtype cannot hold it.

    The op then treats it as it does that literal: it gives the true answer, or is an error.
    """
    if not (value.node and value.node.op == Op.NUMBER and value.dtype.is_integer):
        return value
    others = operands[1:] if name == "where" else operands
    found = [each.dtype for each in others if not each.weak]
    if not found or not all(each.is_integer for each in found):
        return value
    compute, sizes = value.node.payload, current_builder().sizes
    low, high = functools.reduce(dtypes.promote, found).bounds
    if sizes.fix(lambda bindings: low <= compute(bindings) <= high):
        return value
    if name in _COMPARISONS:  # All numbers past one end compare alike, so they share a trace.
        return constant(high + 1 if sizes.fix(lambda b: compute(b) > high) else low - 1)
    return constant(sizes.fix(compute))


def constant(number: float) -> Value:
    """A Python number that is the same in every call."""
    value = Value(number_type(number).dtype, (), weak=True)
    return current_builder().append(Op.CONSTANT, [], [value], {"value": number}).result


def computed(number: Number) -> Value:
    """A number that each launch passes as an f64 or an i64. A larger int becomes a constant."""
    builder, compute, (low, high) = current_builder(), number.compute, dtypes.i64.bounds
    plain = float if number_type(number.example).dtype.is_float else int
    if type(number.example) is int:
        if not builder.sizes.fix(lambda bindings: low <= compute(bindings) <= high):
            return constant(number.known())

    def payload(bindings: Bindings) -> float:
        """A u64 goes as the i64 with the same bits, and the cast that follows restores it."""
        value = plain(compute(bindings))
        return value - 2**64 if plain is int and value > high else value

    value = Value(dtypes.f64 if plain is float else dtypes.i64, (), weak=True)
    return builder.append(Op.NUMBER, [], [value], {"value": number.text}, payload).result


def convert(value: Value, dtype: DType) -> Value:
    if value.dtype is dtype and not value.weak:
        return value
    return current_builder().add(Op.CAST, [value], dtype, value.shape)


def bitcast(value: Value, dtype: DType) -> Value:
    value = convert(value, value.settled)
    require_same_size(value.dtype, dtype)
    if value.dtype is dtype:
        return value
    return current_builder().add(Op.BITCAST, [value], dtype, value.shape)


def convert_if_fits(value: Value, dtype: DType) -> Value:
    """As `convert`, but a Python int that the dtype cannot hold is an error."""
    if value.weak and value.dtype.is_integer and dtype.is_integer:
        require_in_range(value, dtype)
    return convert(value, dtype)


def require_in_range(number: Value, dtype: DType) -> None:
    """Refuse a Python number that the integer type cannot hold, in this call and in later ones."""
    node, (low, high) = number.node, dtype.bounds
    assert node

    def value_in(bindings: Bindings) -> float:
        found: float = node.attrs["value"] if node.op == Op.CONSTANT else node.payload(bindings)
        return found

    sizes = current_builder().sizes
    if not sizes.fix(lambda bindings: low - 1 < value_in(bindings) < high + 1):
        raise CompileError(
            f"{value_in(sizes.example)} does not fit in {dtype}", "use an array of a wider dtype"
        )


def _operand_type(value: Value) -> object:
    """The type of an operand, or a constant itself: its value matters in `x + 300` for a u8."""
    if value.node and value.node.op == Op.CONSTANT:
        return value.node.attrs["value"]
    return NumberType(value.dtype, value.weak)


@functools.lru_cache(maxsize=1024, typed=True)
def _result_type(name: str, *operands: object) -> DType:
    """Trace the op in a scratch module, so that the language's own rules and errors apply."""
    with new_context(), ir.Location.unknown():
        module, location = ir.Module.create(), ir.Location.unknown()
        with ir.InsertionPoint(module.body), scope.in_pass(module.body):
            args = [
                Scalar(module.body.add_argument(x.dtype.ir_type(), location), x.dtype, x.weak)
                if isinstance(x, NumberType)
                else x
                for x in operands
            ]
            return number_type(FUNCTIONS[name](*args)).settled
