"""What every function of `pg.nv` does first: note the chip that it needs, and check its numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import edit
from playground.ir.locations import spans_of
from playground.language import checks, scope
from playground.language.arithmetic import where
from playground.language.casts import integer
from playground.language.scope import HardwareUse
from playground.language.values import Integer, Scalar, as_scalar, describe, is_constant


def use(name: str, since: int, *, only: bool = False, multiplies: DType | None = None) -> None:
    """Note a use of an instruction that came with chip `since`. With `only`, later ones lack it."""
    kernel = scope.require_thread_kernel(name)
    kernel.count_op()
    spans = spans_of(edit.current_location())
    kernel.hardware.append(HardwareUse(name, since, only, spans, str(multiplies or "")))


def one_of(value: object, allowed: Sequence[int], role: str) -> int:
    """A compile-time number that becomes part of the instruction."""
    if is_constant(value) and value in allowed:
        return int(value)
    if isinstance(allowed, range):
        choices = f"an int from {allowed[0]} to {allowed[-1]:,}"
    else:
        choices = f"{', '.join(map(str, allowed[:-1]))} or {allowed[-1]}"
    raise CompileError(f"{role} is {describe(value)}", f"pass {choices}, known at compile time")


def flag(value: object, role: str) -> bool:
    if not isinstance(value, bool):
        raise CompileError(
            f"{role} is {describe(value)}", "pass True or False, known at compile time"
        )
    return value


def groups_to_keep(n: object, name: str) -> int:
    return one_of(n, range(64), f"the number of groups that {name} leaves running")


def require(condition: Any, message: str, fix: str, a: Integer = 0, b: Integer = 0) -> None:
    """A CompileError if the rule is known to be broken, and otherwise a test at run time."""
    if not isinstance(condition, Scalar) and not condition:
        a_text, b_text = (str(each) if isinstance(each, int) else "?" for each in (a, b))
        raise CompileError(message.replace("{0}", a_text).replace("{1}", b_text), fix)
    checks.require(condition, "bounds", message, fix, a, b)


def both(a: Any, b: Any) -> Any:
    """`a & b`, which is a Python bool wherever that is known at compile time."""
    if not isinstance(a, Scalar):
        return b if a else False
    if not isinstance(b, Scalar):
        return a if b else False
    return a & b


def unless_failed(passed: Any, value: Integer, harmless: Integer) -> Integer:
    """A thread goes on after a failed check, so it must then use a number that cannot fault."""
    if isinstance(passed, Scalar) and scope.require_kernel("pg.nv").checked:
        return as_scalar(where(passed, value, harmless))
    return value


def within(value: object, low: int, high: int, role: str) -> Integer:
    """An integer, known now or at run time, that must lie from `low` to `high`."""
    number = integer(value, role)
    passed = both(number >= low, number <= high)
    require(passed, f"{role} is {{0}}", f"keep it from {low} to {high:,}", number)
    return unless_failed(passed, number, low)


def word(number: Integer) -> ir.Value:
    """An integer as the 32-bit operand of an instruction."""
    if isinstance(number, Scalar):
        return as_scalar(dtypes.i32(number)).ir
    return edit.integer(number, 32)
