"""Guards the trace of a fused function against changes to whatever it read."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Hashable, Iterator

import numpy as np

from playground.frontend.captures import state
from playground.frontend.captures.watcher import Watcher
from playground.frontend.guards import fingerprint, nested
from playground.fusion.graph.builder import Builder
from playground.fusion.graph.numbers import Number
from playground.fusion.tracing.facades import FACADE_MEMBERS
from playground.fusion.tracing.symbols import Symbol


class FusedWatcher(Watcher):
    """Python itself runs a fused function, so the watcher follows the whole of the trace."""

    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self._builder = builder

    def is_leftover(self, value: object) -> bool:
        """A function may keep a symbol, as in `self.hidden = x @ w`."""
        return any(isinstance(each, Symbol | Number) for each in nested(value))

    @contextlib.contextmanager
    def tracing(self, *operands: object) -> Iterator[None]:
        """Guard all that is read inside, starting from these functions, arguments and ops."""
        before = _random_state()
        with self.following(*operands, attributes=FACADE_MEMBERS):
            yield
        # An array that was made during the trace may have been computed from a device array.
        made = (each for each, _ in self._builder.captured.values() if not self.has_reached(each))
        from_device = self.device_arrays and any(map(state.is_device_array, made))
        if from_device or _random_state() != before:
            self.guards.expire()


def _random_state() -> Hashable:
    """That of the two global generators, from which any library may draw."""
    return random.getstate(), fingerprint(np.random.get_state(legacy=False), contents=True)
