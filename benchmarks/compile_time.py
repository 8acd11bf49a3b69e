"""From an edited cell to its result, how compile time grows, and what many edits leave behind."""

import argparse
import gc
import io
import os
import resource
import statistics
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numba
import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

SAXPY = """%%kernel
N = pg.Dim("N")

def saxpy(a: pg.f32, x: pg.GlobalTensor[pg.f32, N], y: pg.GlobalTensor[pg.f32, N]):
    i = pg.global_id()
    if i < N:
        y[i] = a * x[i] + y[i] + {edit}
"""
NUMBA = """
@numba.njit
def add(a, x, y):
    for i in range(len(y)):
        y[i] = a * x[i] + y[i] + {edit}
add(2.0, x, y)
"""
# Each step has an unproven access, a division, a branch and a loop.
STEP = """\
    v = x[(i + {k}) % n] * 0.5 + v
    if v > {k}:
        y[i] = v
    for j in range(n % 3):
        v += j
"""


def run(shell, *cells):
    began = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        for cell in cells:
            shell.run_cell(cell, store_history=True).raise_error()
    return time.perf_counter() - began


def edit(shell, number):
    return run(shell, SAXPY.format(edit=number), "saxpy[4, 256](2.0, x, y)")


def compile_seconds(shell, body):
    cell = f"%%kernel --quiet\ndef grown(x, y, n):\n    i, v = pg.global_id(), 0\n{body}"
    run(shell, cell)
    return [run(shell, f"grown.compile(x, y, 1, target='{t}');") for t in ("cpu", "sm_80")]


def nest(depth):
    lines = []
    for level in range(depth):
        indent = "    " * (level + 1)
        lines += [f"{indent}s{level} = 0", f"{indent}for k{level} in range(n):"]
    lines.append("    " * (depth + 1) + f"s{depth - 1} += x[i]")
    for level in reversed(range(depth - 1)):
        lines.append("    " * (level + 2) + f"s{level} += s{level + 1}")
    return "\n".join([*lines, "    y[i] = s0"])


def growth(shell, title, small, large):
    pairs = zip(compile_seconds(shell, small), compile_seconds(shell, large), strict=True)
    for target, (a, b) in zip(("cpu", "sm_80"), pairs, strict=True):
        print(f"{title}, {target}: {a:.2f} s and {b:.2f} s; {b / a:.1f}x")


def resident_mebibytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=1000, help="for the memory figure (Linux)")
    edits = parser.parse_args().edits
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    x, y = np.ones((2, 1000), np.float32)
    shell.push({"numba": numba, "x": x, "y": y})
    run(shell, "%load_ext playground", "pg.use('cpu');")

    pairs = [(edit(shell, -k), run(shell, NUMBA.format(edit=k))) for k in range(23)][3:]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"edited cell to result: {ours * 1e3:.0f} ms; numba.njit {theirs * 1e3:.0f} ms")

    steps = [STEP.format(k=k) for k in range(60)]
    growth(shell, "30 and 300 lines", "".join(steps[:6]), "".join(steps))
    growth(shell, "loops nested 3 and 6 deep", nest(3), nest(6))

    for number in range(1, edits + 1):
        edit(shell, number)
        if number % max(edits // 5, 1) == 0:
            print(f"memory after {number} edits: {resident_mebibytes():.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PLAYGROUND_CACHE_DIR"] = folder
        main()
