"""Repeats a launch on the CPU without checking again what has not changed.

If the grid, the block, and each argument's type, shape, strides and flags are as they were, then so
is the verdict of every check. Only addresses and numbers are new.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numpy import float32, float64, int32, int64, ndarray

from playground.backends.abi import Executable, Job
from playground.frontend.arguments import ArgumentType, Static
from playground.frontend.trace import Trace
from playground.language.generics import Const

_MOST = 64
_PLAIN_VALUES = (int, bool, str)
_RUN_TIME_VALUES = (ndarray, int, float, float32, float64, int32, int64)


class Shortcuts:
    """Those of one kernel. Arguments other than NumPy arrays and Python numbers have none."""

    def __init__(self, annotations: Sequence[Any]) -> None:
        self._constants = [k for k, each in enumerate(annotations) if isinstance(each, Const)]
        self._known: dict[Hashable, tuple[Callable[[], bool], Callable[[Sequence[Any]], bool]]] = {}

    def _key(self, context: Hashable, args: Sequence[Any]) -> Hashable:
        key: list[Any] = [context]
        for arg in args:
            kind = type(arg)
            key.append(
                (arg.dtype, arg.shape, arg.strides, arg.flags.num) if kind is ndarray else kind
            )
        for k in self._constants:
            key.append(args[k] if k < len(args) and type(args[k]) in _PLAIN_VALUES else None)
        return tuple(key)

    def take(self, context: Hashable, args: Sequence[Any]) -> bool:
        """Launch, if there is a shortcut for these arguments, and say whether there was."""
        found = self._known.get(self._key(context, args)) if self._known else None
        return found is not None and found[0]() and found[1](args)

    def learn(
        self,
        context: Hashable,
        args: Sequence[Any],
        types: Sequence[ArgumentType],
        trace: Trace,
        executable: Executable,
        job: Job,
    ) -> None:
        # Each slot's value is one of the arguments, in order. Defaults would be more slots.
        given = [k for k in range(len(args)) if not isinstance(types[k], Static)]
        plain = all(
            type(arg) in (_PLAIN_VALUES if k in self._constants else _RUN_TIME_VALUES)
            for k, arg in enumerate(args)
        )
        repeater = getattr(executable, "repeater", None)
        # A tile kernel's code depends on whether its arrays overlap, and so on their addresses.
        if plain and repeater and not trace.is_tile and len(given) == len(trace.slots):
            if repeat := repeater(job, given):
                if len(self._known) >= _MOST:
                    self._known.clear()
                self._known[self._key(context, args)] = trace.guards.hold, repeat
