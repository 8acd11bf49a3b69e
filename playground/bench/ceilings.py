"""Measures a device's ceilings. Each has a *probe*: a kernel that saturates one part of it."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from playground import dtypes, ops
from playground.backends.base import Target
from playground.backends.cpu import cores
from playground.bench import result_cache
from playground.bench.candidates import Candidate, Subject
from playground.bench.results import Timing, Work
from playground.language.maths import fma
from playground.language.threads import global_id, static_range, thread_id
from playground.language.vectors import load_vector, store_vector
from playground.ops import host
from playground.runtime import selection
from playground.runtime.device_array import to_device
from playground.runtime.kernel import kernel

# Raise one of these when its probes change, so that stored ceilings are measured again.
_CPU_REVISION, _GPU_REVISION = 1, 3
_BLOCK = 256
# Independent sums, enough to hide an FMA's latency and few enough to stay in a CPU's registers.
_CHAINS = 6
# A probe that had less than this share of the cores' time was disturbed by other programs.
_QUIET = 0.7
_TRIES = 3


@kernel(checked=False)
def _negate(x: Any) -> None:
    x[global_id()] = -x[global_id()]


@kernel(checked=False)
def _negate_by_four(x: Any) -> None:
    i = 4 * global_id()
    store_vector(x, i, [-each for each in load_vector(x, i, 4)])


@kernel(checked=False)
def _multiply_add(x: Any, iterations: int) -> None:
    factor = x[0]  # The same in every thread, so that it takes one register on a CPU.
    sums = [x[global_id() + 1] + k for k in static_range(_chains(x.dtype.itemsize))]
    for _ in range(iterations):
        for _ in static_range(8):
            sums = [fma(each, factor, factor) for each in sums]
    x[global_id() + 1] = min(sums)


def _chains(itemsize: int) -> int:
    return _CHAINS * 4 // itemsize


@kernel(checked=False)
def _reread(table: Any, x: Any, iterations: int, last_part: int) -> None:
    """Reads the table's parts in turn. If the compiler knew how few, it would hoist every load."""
    sums = [x[global_id()] + k for k in static_range(_CHAINS)]
    for iteration in range(iterations):
        start = (iteration & last_part) * _CHAINS * _BLOCK + thread_id()
        sums = [sums[k] + table[start + k * _BLOCK] for k in static_range(_CHAINS)]
    x[global_id()] = min(sums)


def _probe(name: str, on_gpu: bool) -> tuple[Subject, tuple[object, ...], Work]:
    """The probe for the ceiling called `name`, with its arguments and its work."""
    blocks, iterations = (8192, 256) if on_gpu else (16 * cores.COUNT, 512)
    threads = blocks * _BLOCK

    def zeros(count: int, dtype: DTypeLike = np.float32) -> object:
        return to_device(np.zeros(count, dtype)) if on_gpu else np.zeros(count, dtype)

    if name == "launch":
        return _negate[1, _BLOCK], (zeros(_BLOCK),), Work()
    if name == "memory":  # Far more than any cache holds. Writing in place reads nothing extra.
        count, negate, width = (2**27, _negate_by_four, 4) if on_gpu else (2**26, _negate, 1)
        return negate[count // width // _BLOCK, _BLOCK], (zeros(count),), Work(nbytes=8 * count)
    if name == "cache":
        arguments = zeros(2 * _CHAINS * _BLOCK), zeros(threads), 4 * iterations, 1
        return _reread[blocks, _BLOCK], arguments, Work(nbytes=16 * iterations * _CHAINS * threads)
    dtype = dtypes.BY_NAME[name.removesuffix(" dot")].numpy
    if name.endswith(" dot"):  # Tensor cores, as fast as our own matmul drives them.
        a = to_device(np.random.default_rng(0).standard_normal((4096, 4096)).astype(dtype))
        out = to_device(np.zeros(a.shape, np.int32 if dtype.kind == "i" else dtype))
        # For 8-bit types, wgmma reads both operands along K.
        b = host.view("b", a).transpose((1, 0)) if dtype.itemsize == 1 else a
        return functools.partial(ops.matmul, b=b, out=out), (a,), Work(flops=2 * 4096**3)
    work = Work(flops=16 * _chains(dtype.itemsize) * iterations * threads)
    return _multiply_add[blocks, _BLOCK], (zeros(threads + 1, dtype), iterations), work


def ceiling_for(arithmetic: str, on_gpu: bool) -> str:
    """The name of the ceiling for this kind of arithmetic. Only a GPU has tensor cores."""
    if on_gpu and arithmetic in ("f16 dot", "bf16 dot", "i8 dot", "f8e4m3 dot", "f8e5m2 dot"):
        return arithmetic
    return "f64" if arithmetic.startswith("f64") else "f32"


def _measure(name: str, target: Target, seconds: float) -> Timing:
    with selection.use(target.name):
        call, args, work = _probe(name, target.on_gpu)
        probe = Candidate(name, call, args, role="ceiling")
        probe.time_on(target)
        probe.time_once()
        # The system can take a while to move a thread that has just woken to a core of its own.
        for _ in range(_TRIES):
            began, samples = time.process_time(), [probe.time_once() for _ in range(5)]
            while sum(samples) < seconds and len(samples) < 50:
                samples.append(probe.time_once())
            probe.samples += samples
            cores_used = (time.process_time() - began) / sum(samples)
            if target.on_gpu or name == "launch" or cores_used >= _QUIET * cores.COUNT:
                break
        else:
            probe.notes.append("Other programs had the cores too, so the ceilings may be too low.")
    # Noise only ever slows a run down, so the ceiling is what the best three reached.
    return replace(probe.timing(work), samples=tuple(sorted(probe.samples)[:3]))


def ceilings(names: Iterable[str], target: Target, seconds: float, again: bool) -> list[Timing]:
    """The named ceilings. A stored one is measured anew if it was disturbed, or if `again`."""
    found = []
    for name in names:
        key = [target.hardware_name(), name, _GPU_REVISION if target.on_gpu else _CPU_REVISION]
        stored = [] if again else result_cache.load("ceiling", key)
        known = [each for each in stored if each.samples]
        if not known or known[0].notes:
            new = _measure(name, target, seconds)
            best = min([*known, new], key=lambda each: each.median)
            known = [replace(best, notes=new.notes)]
            result_cache.store("ceiling", key, known)
        found += known
    return found
