"""Runs a kernel that is written in MLIR's text, as the compiler's thread-level IR would be."""

import functools
import math
import re
from types import SimpleNamespace

import numpy as np
from mlir import ir

from playground import dtypes
from playground.backends.abi import Job
from playground.backends.sim.flatten import flatten
from playground.backends.sim.launch import SimExecutable
from playground.bench.profile.results import Profile
from playground.frontend.arguments import Slot
from playground.ir import edit
from playground.ir.context import new_context
from playground.ir.facts import Facts
from playground.runtime import arrays
from playground.sim.counters import Counters
from playground.sim.program import Program
from playground.sources import FunctionText, Sources


@functools.cache
def program_of(text, chip=None):
    with new_context():
        module = ir.Module.parse(text)
        kernel = edit.find(module.operation, {"llvm.func", "gpu.func"})[-1]
        return Program.from_bytes(flatten(kernel, chip).to_bytes())


def run(text, grid, threads, *args, shared=0, maps=(), chip=None, profile=False):
    """An array is passed as one pointer and a number as an i32. Arrays after those serve `maps`."""
    slots, values = [], []
    for number, value in enumerate(args):
        if isinstance(value, np.ndarray):
            value = arrays.from_numpy(value)
            slots.append(Slot(f"arg{number}", value.type.dtype, value.shape))
        else:
            slots.append(Slot(f"arg{number}", dtypes.i32))
        values.append(value)
    sources = Sources({"-": FunctionText("kernel", "-", 1, tuple(text.splitlines()))})
    written = frozenset(range(len(args)))
    trace = SimpleNamespace(slots=slots, written=written, sources=sources, is_tile=False)
    program, grid = program_of(text, chip), (*np.atleast_1d(grid).tolist(), 1, 1)[:3]
    job = Job(grid, (threads, 1, 1), shared, values, tuple(maps))
    build = SimpleNamespace(code=program.to_bytes(), facts=Facts(entry="kernel"))
    executable = SimExecutable(build, trace, deliver=None)
    counters, blocks = Counters(executable.code.program) if profile else None, math.prod(grid)
    executable.prepare(job, None, counters).run(range(blocks))
    return Profile.of("kernel", executable.code, counters, blocks, blocks) if profile else None


def kernel(parameters, body):
    """`%t` is the thread, `%smem` the shared memory, and `%cN` the i32 N.

    A parameter's type may be `ptr` or `map`, and `at(%pointer, %bytes)` is a getelementptr.
    """
    numbers = sorted({int(n) for n in re.findall(r"%c(\d+)\b", body)})
    constants = "\n".join(f"%c{n} = arith.constant {n} : i32" for n in numbers)
    parameters = parameters.replace("ptr", "!llvm.ptr<1>")
    parameters = parameters.replace("map", "!llvm.ptr {llvm.byval = !llvm.array<128 x i8>}")
    body = re.sub(
        r"at\((%\w+), (%\w+)\)",
        lambda m: (
            "llvm.getelementptr {0}[{1}] : (!llvm.ptr<{2}>, i32) -> !llvm.ptr<{2}>, i8".format(
                m[1], m[2], 3 if m[1] == "%smem" else 1
            )
        ),
        body,
    )
    return f"""
llvm.mlir.global external @smem() {{addr_space = 3 : i32}} : !llvm.array<0 x i8>
llvm.func @kernel({parameters}) {{
%t = nvvm.read.ptx.sreg.tid.x : i32
%smem = llvm.mlir.addressof @smem : !llvm.ptr<3>
{constants}
{body}
llvm.return
}}"""


def _own(name, type_, count):
    """Pointers to the thread's `count` values in the array `%name`."""
    return [f"%{name}_first = arith.muli %t, %c{count} : i32"] + [
        f"%{name}_at{k} = llvm.getelementptr %{name}[%{name}_first, {k}] "
        f": (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, !llvm.array<1 x {type_}>"
        for k in range(count)
    ]


def load_all(name, type_, count):
    """Defines `%name0`, `%name1` and so on."""
    loads = [
        f"%{name}{k} = llvm.load %{name}_at{k} : !llvm.ptr<1> -> {type_}" for k in range(count)
    ]
    return "\n".join(_own(name, type_, count) + loads)


def store_all(name, type_, count):
    stores = [f"llvm.store %{name}{k}, %{name}_at{k} : {type_}, !llvm.ptr<1>" for k in range(count)]
    return "\n".join(_own(name, type_, count) + stores)


def fill_shared(source, nbytes, threads):
    return f"""%fill_first = arith.muli %t, %c16 : i32
    scf.for %byte = %fill_first to %c{nbytes} step %c{16 * threads} : i32 {{
      %fill_from = at({source}, %byte)
      %fill_to = at(%smem, %byte)
      %chunk = llvm.load %fill_from : !llvm.ptr<1> -> vector<4xi32>
      llvm.store %chunk, %fill_to : vector<4xi32>, !llvm.ptr<3>
    }}"""


def mutated(text, old, new="", which=0):
    """`text` with one occurrence of `old` replaced."""
    pieces = text.split(old)
    assert len(pieces) > which + 1, old
    return old.join(pieces[: which + 1]) + new + old.join(pieces[which + 1 :])
