"""Rules that can only be tested while the kernel runs."""

from __future__ import annotations

from playground import dtypes
from playground.language import hooks, scope
from playground.language.casts import cast, truth

DIVISION_BY_ZERO = ("integer division by zero", "test the divisor first, as in `if d != 0:`")


def require(
    condition: object, kind: str, message: str, fix: str, a: object = 0, b: object = 0
) -> None:
    """Fail with a KernelError unless `condition` holds. `{0}` and `{1}` in `message` are a and b.

    The thread goes on after a failure, so the caller must also make what follows harmless.
    """
    test = truth(condition)
    if test is True or not scope.current():
        return
    operands = cast(test, dtypes.bool_), dtypes.i64(a), dtypes.i64(b)
    hooks.require([operand.ir for operand in operands], kind, message, fix)
