"""Measures what a device can do at best, with kernels that each strain one part of it."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from playground import ops
from playground.backends.base import Target
from playground.backends.cpu import cores
from playground.bench import result_cache
from playground.bench.candidates import Candidate
from playground.bench.results import Timing, Work
from playground.language import dtypes
from playground.language.maths import fma
from playground.language.threads import global_id, static_range, thread_id
from playground.language.vectors import load_vector, store_vector
from playground.runtime import selection
from playground.runtime.device_array import to_device
from playground.runtime.kernel import kernel

# Raise it when a kernel here changes, so that what was remembered is measured again.
_REVISION = 1
_BLOCK = 256
# Independent sums, enough to hide an FMA's latency and few enough to stay in a CPU's registers.
_CHAINS = 6
# A probe that had less than this share of the cores' time was disturbed.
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
def _reread(table: Any, x: Any, iterations: int) -> None:
    sums = [x[global_id()] + k for k in static_range(_CHAINS)]
    for iteration in range(iterations):
        start = (iteration & 1) * _CHAINS * _BLOCK + thread_id()
        sums = [sums[k] + table[start + k * _BLOCK] for k in static_range(_CHAINS)]
    x[global_id()] = min(sums)


def _probe(name: str, on_gpu: bool) -> tuple[Callable[..., Any], tuple[Any, ...], Work]:
    """A call that strains the part called `name`, with its arguments and its work."""
    blocks, iterations = (8192, 256) if on_gpu else (16 * cores.COUNT, 512)
    threads = blocks * _BLOCK

    def zeros(count: int, dtype: Any = np.float32) -> Any:
        return to_device(np.zeros(count, dtype)) if on_gpu else np.zeros(count, dtype)

    if name == "launch":
        return _negate[1, _BLOCK], (zeros(_BLOCK),), Work()
    if name == "memory":  # Far more than any cache holds. Writing in place reads nothing extra.
        count = 2**27 if on_gpu else 2**26
        launch = (_negate_by_four if on_gpu else _negate)[
            count // _BLOCK // (1 + 3 * on_gpu), _BLOCK
        ]
        return launch, (zeros(count),), Work(nbytes=8 * count)
    if name == "cache":
        arguments = zeros(2 * _CHAINS * _BLOCK), zeros(threads), 4 * iterations
        return _reread[blocks, _BLOCK], arguments, Work(nbytes=16 * iterations * _CHAINS * threads)
    dtype = getattr(dtypes, name.removesuffix(" dot")).numpy
    if name.endswith(" dot"):  # Tensor cores, as fast as our own matmul drives them.
        a = to_device(np.random.default_rng(0).standard_normal((4096, 4096)).astype(dtype))
        product = functools.partial(ops.matmul, out=to_device(np.zeros(a.shape, _sum_of(dtype))))
        return product, (a, a), Work(flops=2 * 4096**3)
    work = Work(flops=16 * _chains(dtype.itemsize) * iterations * threads)
    return _multiply_add[blocks, _BLOCK], (zeros(threads + 1, dtype), iterations), work


def _sum_of(dtype: np.dtype[Any]) -> Any:
    return np.int32 if dtype.kind == "i" else dtype


def unit_for(arithmetic: str, on_gpu: bool) -> str:
    """The ceiling over this kind of arithmetic. Only a GPU has units of its own for narrow dots."""
    if on_gpu and arithmetic in ("f16 dot", "bf16 dot", "i8 dot"):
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
            cores_had = (time.process_time() - began) / sum(samples)
            if target.on_gpu or name == "launch" or cores_had >= _QUIET * cores.COUNT:
                break
        else:
            probe.notes.append("Other programs had the cores too, so the ceilings may be too low.")
    # Noise only ever slows a run down, so the ceiling is what the best three reached.
    return replace(probe.timing(work), samples=tuple(sorted(probe.samples)[:3]))


def ceilings(names: Iterable[str], target: Target, seconds: float, again: bool) -> list[Timing]:
    """Those with these names. Each is remembered, and is tried again only if it was disturbed."""
    found = []
    for name in names:
        key = [target.hardware_name(), name, _REVISION]
        known = (
            [] if again else [each for each in result_cache.load("ceiling", key) if each.samples]
        )
        if not known or known[0].notes:
            new = _measure(name, target, seconds)
            best = min([*known, new], key=lambda each: each.median)
            result_cache.store("ceiling", key, known := [replace(best, notes=new.notes)])
        found += known
    return found
