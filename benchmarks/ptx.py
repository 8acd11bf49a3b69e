"""Simulating PTX.

The simulator's three kernels from their final PTX, beside `sim`, and a matmul on tensor cores.
"""

from __future__ import annotations

import functools
import time
import uuid
from collections.abc import Callable, Iterator

import harness
import numpy as np
import simulator

import playground as pg


def seconds_once(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def thread_kernels() -> Iterator[harness.Row]:
    scale = 0.004 if harness.SMOKE else 1
    for name, (kernel, _, make) in simulator.CASES.items():
        for what, problem, rounds in ((name, make(scale), 9), (None, make(10 * scale), 3)):
            ours, theirs = (
                functools.partial(simulator.seconds, kernel.on(target), problem)
                for target in ("ptx:sm_80", "sim")
            )
            on_ptx, on_sim = harness.cpu_medians(ours, theirs, rounds=rounds)
            memory = simulator.launch_megabytes(kernel.on("ptx:sm_80"), problem)
            yield harness.Row(
                what or "The same at ten times the size",
                f"{harness.duration(on_ptx)}, {memory:.1f} MB",
                f"`sim`: {harness.duration(on_sim)}",
                on_sim / on_ptx,
                0.2,
            )


def tensor_cores() -> Iterator[harness.Row]:
    n, rng = harness.size(256, smoke=64), np.random.default_rng(0)
    for what, rows in (("`pg.ops.matmul`, bf16, 256^3, for sm_90", n), (None, 10 * n)):
        a, b = (rng.standard_normal((k, n)).astype(pg.bf16.numpy) for k in (rows, n))
        out = np.empty_like(a)
        run = functools.partial(pg.ops.matmul, a, b, out=out)
        with pg.use("ptx:sm_90"):
            first = seconds_once(run)
            (later,), memory = harness.cpu_medians(run, rounds=3), simulator.peak_megabytes(run)
        np.testing.assert_allclose(out.astype(float), a.astype(float) @ b.astype(float), 0.01, 0.01)
        ours = f"{harness.duration(later)}, {memory:.1f} MB"
        if what:
            ours += f"; {harness.duration(first)} with compiling"
        yield harness.Row(what or "The same at ten times the size", ours, bar=what and "under 5 s")


def load_afresh(text: str) -> object:
    """`pg.from_ptx` remembers the texts that it read last, so each is made different."""
    return pg.from_ptx(f"{text} // {uuid.uuid4()}", target="ptx")


def reading() -> Iterator[harness.Row]:
    for count in (harness.size(5000, smoke=50), harness.size(50_000, smoke=500)):
        steps = "".join(
            f"ld.global.u32 %r{k + 1}, [%d + {4 * k}]; add.s32 %r0, %r0, %r{k + 1};\n"
            f"setp.lt.s32 %p, %r0, {k}; @%p bra L{k}; st.global.u32 [%d], %r0; L{k}:\n"
            for k in range(count // 5)
        )
        text = f""".version 8.0 .target sm_80 .address_size 64
        .entry k(.param .u64 x) {{ .reg .b32 %r<{count}>; .reg .b64 %d; .reg .pred %p;
        ld.param.u64 %d, [x]; {steps} }}"""
        run = functools.partial(load_afresh, text)
        (taken,) = harness.cpu_medians(run, rounds=3)
        ours = f"{harness.duration(taken)}, {simulator.peak_megabytes(run):.0f} MB"
        yield harness.Row(f"`pg.from_ptx` of {count:,} instructions", ours)


if __name__ == "__main__":
    harness.main(thread_kernels, tensor_cores, reading)
