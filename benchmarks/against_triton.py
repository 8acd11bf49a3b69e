"""Against Triton, with no GPU.

Sets the SASS of `pg.ops`, and its estimate, beside Triton's for the same problem. Nothing is timed.
To see one problem on one GPU, run for example `against_triton.py matmul --gpu H100`.
"""

import functools
import os
from typing import NamedTuple

import harness
import numpy as np
import published_kernels as published

import playground as pg
from playground.backends.nvidia.chips import chip_named
from playground.bench.estimate.launches import parts_of
from playground.display.text import duration, figures
from playground.sim.estimate.gpus import GPUS

NAMES = "A100", "H100", "B200"
harness.parser.add_argument("--gpu", choices=NAMES, help="only this GPU")
harness.parser.add_argument("--no-peers", action="store_true", help="only our own figures")
harness.parser.add_argument("--each", action="store_true", help="a row for each kernel too")


class Figures(NamedTuple):
    """Counts are for each million flops. All but the last two are of the main loop."""

    spills: float
    conflicts: float
    instructions: float
    all_instructions: float
    seconds: float

    def faults(self):
        if not (self.spills or self.conflicts):
            return "none"
        return f"{figures(self.spills)} spills, {figures(self.conflicts)} conflicts"

    def counts(self):
        return f"{self.instructions:.1f} ({self.all_instructions:.1f} in the whole kernel)"


def figures_of(run, gpu, flops):
    parts, _ = parts_of("the benchmark", run, (), {}, GPUS[gpu])

    def rate(counts):
        return sum(counts) / flops * 1e6

    return Figures(
        spills=rate(each.main_loop.spills for each in parts),
        conflicts=rate(each.main_loop.conflicts for each in parts),
        instructions=rate(each.main_loop.instructions for each in parts),
        all_instructions=rate(each.launch.instructions for each in parts),
        seconds=sum(each.launch.seconds for each in parts),
    )


def compare(gpu, problem, flops, run, triton_runs, published_run=None):
    """The rows for one problem on one GPU. Triton's best is chosen anew for each row."""
    what, found = f"{gpu}, {problem}", {}
    for name, each in {"ours": run, **triton_runs}.items():
        try:
            mine = found[name] = figures_of(each, gpu, flops)
        except pg.Error as error:
            reason = error.message.partition("\n")[0]
            yield harness.Row(f"{what}: {name}", f"The simulator cannot estimate it: {reason}")
            continue
        if harness.options.each:
            text = f"{mine.faults()}; {mine.counts()}; estimated {duration(mine.seconds)}"
            yield harness.Row(f"{what}: {name}", text)
    if not (ours := found.pop("ours", None)):
        return

    def row(title, field, describe, peers, peer="Triton"):
        if not peers:
            return harness.Row(f"{what}: {title}", describe(ours), f"{peer}: no figure")
        name = min(peers, key=lambda each: getattr(peers[each], field))
        ratio = getattr(peers[name], field) / getattr(ours, field)
        theirs = f"{peer} ({name}): {describe(peers[name])}"
        return harness.Row(f"{what}: {title}", describe(ours), theirs, ratio, 1.0)

    def estimate(each):
        return f"estimated {duration(each.seconds)}, {flops / each.seconds / 1e12:,.0f} TFLOP/s"

    fastest = min(found.values(), key=lambda each: each.seconds, default=None)
    peer = f"Triton's fastest: {fastest.faults()}" if fastest else ""
    bar = "none, **missed**" if ours.spills or ours.conflicts else "none, met"
    yield harness.Row(f"{what}: spills and bank conflicts", ours.faults(), peer, bar=bar)
    yield row("instructions per Mflop", "instructions", Figures.counts, found)
    yield row("estimate", "seconds", estimate, found)
    if published_run:
        best = {"kernel 12": figures_of(published_run, gpu, flops)}
        yield row("estimate", "seconds", estimate, best, "fast.cu")


def gpus():
    for name in [harness.options.gpu] if harness.options.gpu else NAMES:
        yield name, chip_named(GPUS[name].chip).capability


def triton_kernels():
    if not harness.options.no_peers and harness.optional("triton"):
        return harness.optional("triton_kernels")
    return None


def zeros(shape, dtype=pg.bf16):
    return np.zeros(shape, dtype.numpy)


def matmul():
    n, peers = harness.size(4096, smoke=2048), triton_kernels()
    a, b, c = (zeros((n, n)) for _ in range(3))
    ours, folder = functools.partial(pg.ops.matmul, a, b, out=c), os.getenv("PUBLISHED_KERNELS")
    for gpu, capability in gpus():
        theirs = dict(peers.matmuls(capability, GPUS[gpu].processors, a, b, c)) if peers else {}
        best = None
        if gpu == "H100" and folder and not harness.options.no_peers:
            launch, args = published.hopper_matmul(folder, n, zeros, np.asarray)
            best = functools.partial(launch, *args)
        yield from compare(gpu, "matmul", 2 * n**3, ours, theirs, best)
        if gpu == "H100" and not folder:
            yield harness.Row("H100, matmul: beside fast.cu", "PUBLISHED_KERNELS is not set")


def attention():
    length, peers = harness.size(4096, smoke=256), triton_kernels()
    q, k, v, out = (zeros((4 * 16, length, 128)) for _ in range(4))
    ours = functools.partial(pg.ops.attention, q, k, v, out=out)
    for gpu, capability in gpus():
        theirs = dict(peers.attentions(capability, q, k, v, out)) if peers else {}
        yield from compare(gpu, "attention", 4 * q.size * length, ours, theirs)


if __name__ == "__main__":
    harness.main(matmul, attention)
