"""Resolves a name: a variable, a closure cell, a global, a builtin or a bound generic."""

from __future__ import annotations

import builtins
import difflib
import functools
import types
from typing import TypeVar, TypeVarTuple

from playground.errors import CompileError
from playground.frontend.captures.watcher import MISSING, read_cell, read_global
from playground.frontend.guards import Guards
from playground.frontend.tracer import Tracer
from playground.language import dims

# The fix for each undefined name that people bring from CUDA, Numba and Triton.
ADVICE = {
    "threadIdx": "use pg.thread_id(axis)",
    "blockIdx": "use pg.block_id(axis)",
    "blockDim": "use pg.block_dim(axis)",
    "gridDim": "use pg.grid_dim(axis)",
    "grid": "use pg.global_id(axis)",
    "program_id": "use pg.block_id(axis)",
    "syncthreads": "use pg.barrier()",
    "__syncthreads": "use pg.barrier()",
    "sum": "add the elements up in a `for` loop, or in a tile kernel use pg.sum(tile)",
    "sort": "in a tile kernel, use pg.sort(tile)",
    "T": "swap the indices, as in x[j, i]",
    "abs": "use Python's own abs(x)",
    "clip": "use np.clip(x, low, high)",
    **{name: f"use np.{name}(x)" for name in "floor ceil rint sign exp2 log2 log1p isnan".split()},
    "inf": 'use float("inf")',
    "float32": "use pg.f32",
    "int32": "use pg.i32",
    "pg": "add `import playground as pg`",
    "np": "add `import numpy as np` above the kernel",
    "math": "add `import math` above the kernel",
}


def look_up(tracer: Tracer, name: str) -> object:
    frame = tracer.frame
    while name not in frame.local_names and name not in frame.variables and frame.outer:
        frame = frame.outer
    if name in frame.local_names or name in frame.variables:
        return frame[name]
    function = frame.function
    assert isinstance(function, types.FunctionType)
    if function.__closure__ and name in function.__code__.co_freevars:
        cell = function.__closure__[function.__code__.co_freevars.index(name)]
        value = read_cell(tracer.guards, cell)
    else:
        guards = tracer.guards if frame.label else Guards()  # Our own globals never change.
        value = read_global(guards, function.__globals__, name)
    if value is MISSING:
        known = [*tracer.frame.local_names, *function.__globals__, *dir(builtins)]
        known = [each for each in known if each[:1] != "_" or name[:1] == "_"]  # IPython's `_ii`.
        close = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
        fix = (
            f"did you mean `{close[0]}`?" if close else "define it first, or pass it as an argument"
        )
        raise CompileError(f"the name `{name}` is not defined", ADVICE.get(name, fix))
    return resolve_generic(tracer, value)


def resolve_generic(tracer: Tracer, value: object) -> object:
    """In a kernel's body, a Dim or a TypeVar stands for what the arguments bound it to."""
    if isinstance(value, dims.Polynomial | dims.Quotient):
        return dims.evaluate(value, functools.partial(resolve_generic, tracer))
    if not isinstance(value, dims.Dim | TypeVar | TypeVarTuple):
        return value
    for frame in reversed(tracer.frames):
        if value in frame.generics:
            return frame.generics[value]
    name = value.name if isinstance(value, dims.Dim) else value.__name__
    raise CompileError(
        f"{name} has no value, because no argument's annotation uses it",
        f"use it in one, as in `x: pg.GlobalTensor[pg.f32, {name}]`, or read x.shape and x.dtype",
    )
