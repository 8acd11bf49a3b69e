"""Refuses work on compile-time values that would take Python very long, or all of its memory.

Nothing can interrupt one operation that is written in C. So each whose cost can be far greater than
its operands' size is judged before it runs. Every result is measured too, which stops a value that
grows step by step.
"""

from __future__ import annotations

import array
import itertools
import math
import operator
import re
import types
from collections import deque
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import TypeVar

import numpy as np

from playground import limits
from playground.errors import CompileError
from playground.frontend.captures import origins
from playground.frontend.captures.watcher import Hook, Watcher
from playground.frontend.guards import are_leaves, members_of
from playground.language import kinds

_Value = TypeVar("_Value")
_SEQUENCES = tuple | list | str | bytes | bytearray | deque | array.array
_TEXT = str | bytes | bytearray
# NumPy's functions whose result can be far larger than their arguments.
_ARRAY_MAKERS = set(
    """ndarray zeros ones empty full zeros_like ones_like empty_like full_like arange linspace
    logspace geomspace eye identity tri indices fromfunction tile repeat resize pad kron outer
    diag diagflat vander bincount bartlett blackman hamming hanning kaiser""".split()
)
# These do not go through the items of a range that they are given.
_LAZY = {"isinstance", "type", "repr", "format", "getattr", "hasattr", "callable", "getitem"}
_LAZY |= {"islice", "partial", "copy", "deepcopy", "replace", "_replace", "append", "get"}
# These take the size of their result as an integer.
_SIZED = {"ljust", "rjust", "center", "zfill", "to_bytes", "binary_repr", "base_repr"}
_SIZED |= {"histogram", "diag_indices"}
_COMBINATORIAL = (
    *(itertools.combinations, itertools.combinations_with_replacement),
    *(itertools.permutations, itertools.product, itertools.tee),
)


class LimitedWatcher(Watcher):
    def new_hook(self) -> Hook:
        return limiting_hook(super().new_hook())


def limiting_hook(then: Hook | None = None) -> Hook:
    """A profiling hook that stops the user's code, such as a property, if it never ends."""
    calls, depth = 0, 0

    def hook(frame: types.FrameType, event: str, argument: object) -> None:
        nonlocal calls, depth
        if event == "return":
            depth -= 1
        elif event == "call":
            depth += 1
            calls += not (origins.is_our_frame(frame) or origins.is_library_code(frame.f_code))
        # The tracer raises Python's own limit, to a depth that the C stack may not survive.
        if depth > limits.PYTHON_DEPTH:
            raise RecursionError
        if calls > limits.PYTHON_CALLS:
            raise CompileError(
                f"Python made more than {limits.PYTHON_CALLS:,} calls to work out this value",
                "look for an iterator that never ends, or work the value out before the launch",
            )
        if then:
            then(frame, event, argument)

    return hook


def creates_array() -> CompileError:
    return CompileError(
        "a kernel cannot create a NumPy array",
        "use pg.registers(shape) for one thread, or pg.shared(shape) for a block",
    )


def require_items(count: int) -> None:
    if count > limits.CONSTANT_ITEMS:
        raise CompileError(
            f"this compile-time value is too large: the limit is {limits.CONSTANT_ITEMS:,} items "
            "or characters",
            "keep large data in an array, and pass that as an argument",
        )


def require_bits(count: float) -> None:
    if count > limits.CONSTANT_BITS:
        raise CompileError(
            f"this compile-time integer is too large: the limit is {limits.CONSTANT_BITS:,} bits",
            "use smaller numbers, or floats",
        )


def count_items(value: object) -> int:
    """The items in a value at every depth. A member that it holds twice counts twice."""
    counts: dict[int, int] = {}

    def count(depth: int, value: object) -> int:
        if depth > limits.NESTING_DEPTH:
            raise CompileError(
                f"this value's members nest more than {limits.NESTING_DEPTH} deep",
                "keep the items in one flat list",
            )
        if id(value) not in counts:
            counts[id(value)] = 0  # This ends the count of a list that holds itself.
            members = members_of(value) or ()
            inner = () if are_leaves(members) else members
            counts[id(value)] = len(members) + sum(count(depth + 1, each) for each in inner)
        return counts[id(value)]

    return count(0, value)


def check_result(value: object) -> None:
    if isinstance(value, int):
        require_bits(value.bit_length())
    elif isinstance(value, _SEQUENCES):
        require_items(len(value))


def check_nesting(value: _Value) -> _Value:
    """Judge a new tuple, list or struct by its items at every depth, and return it."""
    require_items(count_items(value))
    return value


def check_format(spec: object) -> None:
    """A format's width and precision are numbers of characters."""
    if isinstance(spec, str):
        for digits in re.findall(r"\d+", spec):
            require_items(int(digits.lstrip("0")[:20] or 0))


def check_operator(name: str, left: object, right: object) -> None:
    """`name` is the operator's in Python's `operator` module."""
    if name == "mul":
        for sequence, count in ((left, right), (right, left)):
            if isinstance(sequence, _SEQUENCES) and isinstance(count, int | np.integer):
                require_items(len(sequence) * int(count))
    elif name == "mod" and isinstance(left, _TEXT):
        text = left if isinstance(left, str) else left.decode("latin-1")
        for spec in re.findall(r"%(?:\(.*?\))?([-+ #\d.*]*)", text):
            check_format(spec)
            if "*" in spec and isinstance(right, tuple):
                require_items(_largest(right))
    elif isinstance(left, int) and isinstance(right, int):
        if name == "lshift" and left:
            require_bits(right)
        elif name == "pow" and abs(left) > 1:
            require_bits((left.bit_length() - 1) * right)
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        _check_broadcast(left, right)


def check_call(
    callee: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> None:
    """Judge a call of one of Python's or NumPy's functions."""
    name, receiver = getattr(callee, "__name__", ""), getattr(callee, "__self__", None)
    values = [*args, *kwargs.values()]
    if name in _ARRAY_MAKERS and (vars(np).get(name) is callee or isinstance(receiver, np.ndarray)):
        raise creates_array()
    if name not in _LAZY and not kinds.is_struct_type(callee):
        _check_ranges([receiver, *values] if name in ("count", "index") else values, receiver)
    if isinstance(receiver, types.ModuleType):
        receiver = None  # A builtin function's `__self__` is its module.
    operands = values if receiver is None else [receiver, *values]
    if (symbol := re.fullmatch(r"_*([ri]?)(mul|mod|pow|lshift)_*", name)) and len(operands) == 2:
        check_operator(symbol[2], *(operands[::-1] if symbol[1] == "r" else operands))
    elif name in _SIZED or callee in _COMBINATORIAL:
        require_items(_largest(values[1:] if name.endswith("_repr") else values))
    elif callee in (np.tril_indices, np.triu_indices, np.mask_indices, np.histogram2d):
        require_items(_largest(values) ** 2)
    elif callee is itertools.islice:
        require_items(_largest(values[1:2] + values[3:] if len(values) > 2 else []))
    elif callee in (math.factorial, math.perm, math.comb):
        _check_factors(callee, values)
    elif callee is format:
        check_format(values[-1] if len(values) > 1 else "")
    elif isinstance(callee, np.ufunc):
        _check_broadcast(*(each for each in args if isinstance(each, np.ndarray)))
    elif operands and isinstance(operands[0], _TEXT):
        _check_text_method(name, operands[0], operands[1:])


def check_arithmetic(callee: object, args: Sequence[object]) -> None:
    """Judge a call of `pow` or `round` on integers."""
    integers = [each for each in args if isinstance(each, int)]
    if callee is round and len(integers) == 2:
        require_bits(-3 * min(integers[1], 0))  # Python works out that power of ten.
    elif callee is pow and len(integers) == 2:
        check_operator("pow", *integers)
    elif callee is pow and len(integers) == 3:
        # The time grows with the exponent's bits, and with the square of the modulus's.
        _, exponent_bits, modulus_bits = (each.bit_length() for each in integers)
        require_bits(exponent_bits * modulus_bits**2 // limits.CONSTANT_BITS)


def _largest(values: Sequence[object]) -> int:
    return max((abs(int(each)) for each in values if isinstance(each, int | np.integer)), default=0)


def _check_ranges(values: Sequence[object], receiver: object) -> None:
    if isinstance(receiver, range) and all(type(each) is int for each in values[1:]):
        return  # A range finds an int by arithmetic.
    for each in values:
        if isinstance(each, range):
            require_items(len(each[: limits.CONSTANT_ITEMS + 1]))


def _check_broadcast(*arrays: np.ndarray) -> None:
    size = math.prod(np.broadcast_shapes(*(each.shape for each in arrays)))
    if all(size > each.size for each in arrays):
        require_items(size)


def _check_factors(callee: object, values: Sequence[object]) -> None:
    """Each of these is a product of k numbers up to n, which `comb` divides by k factorial."""
    numbers = [operator.index(each) for each in values if isinstance(each, int | np.integer)]
    if numbers and 0 < numbers[-1] <= numbers[0]:
        n, k = numbers[0], numbers[-1]
        if callee is math.comb:
            k = min(k, n - k)
            n //= max(k, 1)
        require_bits(k * max((n // 3).bit_length() - 1, 1))  # A lower bound.


def _check_text_method(name: str, text: _TEXT, args: Sequence[object]) -> None:
    sizes = [len(each) for each in args if isinstance(each, Sized) and not isinstance(each, range)]
    if name in ("format", "format_map") and isinstance(text, str):
        for spec in re.findall(r"\{[^{}:]*:([^}]*)", text):
            check_format(spec)
            if "{" in spec:  # The width is one of the arguments.
                require_items(_largest(args))
    elif name == "join" and sizes:
        require_items(len(text) * (sizes[0] - 1))
    elif name == "replace" and isinstance(text, str) and len(sizes) == 2:
        require_items(text.count(str(args[0])) * (sizes[1] - sizes[0]))
    elif name == "expandtabs":
        require_items(_largest(args) * str(text).count("\t"))
