"""Guards the trace of a fused function against changes to whatever it read."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator

import numpy as np

from playground.frontend.captures.watcher import Watcher
from playground.frontend.guards import nested
from playground.fusion.graph.numbers import Number
from playground.fusion.tracing.facades import FACADE_MEMBERS
from playground.fusion.tracing.symbols import Symbol
from playground.runtime import observers


class FusedWatcher(Watcher, observers.Observer):
    """Python itself runs a fused function, so the watcher follows the whole of the trace."""

    def prepared(self, launch: observers.Prepared) -> None:
        """The function is launching a kernel on real arrays, so it depends on what that reads."""
        self.guards.require(launch.trace.guards, launch.trace.guards.hold)
        if self.device_arrays:
            self.guards.expire()

    def is_leftover(self, value: object) -> bool:
        """A function may keep a symbol, as in `self.hidden = x @ w`."""
        return any(isinstance(each, Symbol | Number) for each in nested(value))

    @contextlib.contextmanager
    def tracing(self, *operands: object) -> Iterator[None]:
        """Guard all that is read inside, starting from these functions, arguments and ops."""
        # Any library may draw from the two global generators.
        self.watch_for_draws(random.getstate.__self__)  # type: ignore[attr-defined]
        self.watch_for_draws(np.random.get_state.__self__)  # type: ignore[attr-defined]
        with observers.observing(self), self.following(*operands, attributes=FACADE_MEMBERS):
            yield
