"""Questions about a captured object, such as `a.b` and `len(a)`, that each launch asks again.

To ask again is exact, and it is cheap however much the object holds. It serves whenever the same
question gets the same answer. Other reads are left to the watcher.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

from playground.frontend import host, host_limits
from playground.frontend.captures.watcher import MISSING, is_fixed, profiling
from playground.frontend.frames import KernelList
from playground.frontend.guards import PLAIN, fingerprint, nested
from playground.frontend.tracer import Tracer
from playground.language import scope

_Result = TypeVar("_Result")
_KERNELS_OWN = (*host.RUN_TIME, KernelList)


def ask(tracer: Tracer, question: Callable[..., _Result], owner: object, *keys: object) -> _Result:
    """The guarded value of `question(owner, *keys)`."""
    value = try_to_ask(tracer, question, owner, *keys)
    return tracer.on_host(question, owner, *keys) if value is MISSING else cast(_Result, value)


def try_to_ask(
    tracer: Tracer, question: Callable[..., object], owner: object, *keys: object
) -> object:
    """As `ask`, but it gives MISSING if a launch could not ask again, or need not."""
    if type(owner) in PLAIN or isinstance(owner, (*_KERNELS_OWN, Iterator)):
        return MISSING
    parts = list(nested((owner, keys)))
    if all(map(is_fixed, parts)):
        return MISSING
    for each in parts:
        if isinstance(each, _KERNELS_OWN) or tracer.watcher.is_made_by_trace(each):
            return MISSING
    read = functools.partial(question, owner, *keys)
    try:
        # A launch has no kernel in which a property could build ops.
        with scope.activate(None), profiling(host_limits.limiting_hook()):
            value = read()
            again = value if type(value) in PLAIN else read()
    except (Exception, SystemExit):  # The watched read will meet it again, and report it.
        return MISSING
    if host.holds_run_time(value) or fingerprint(again) != fingerprint(value):
        return MISSING
    tracer.guards.expect((question, id(owner), fingerprint(keys)), read, value)
    return value
