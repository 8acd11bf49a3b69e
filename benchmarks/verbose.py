"""Reading oneDNN's logs.

Time for each line should not grow with the log, nor should the memory of a breakdown.
"""

from __future__ import annotations

import csv
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import harness
from harness import Row

import playground as pg

LINES = harness.size(1_000_000, smoke=2_000)
_FOLDER = tempfile.TemporaryDirectory()

# ru_maxrss would include this process's own peak, which a child inherits on Linux.
_PEAK = """
import sys, playground as pg
print(pg.verbose.breakdown(sys.argv[1]).calls)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@functools.cache
def log_of(lines: int, problems: int = 1000) -> Path:
    """The sample's records again and again, each with its own time, in this many sizes."""
    records = [each for each in pg.verbose.read(pg.verbose.SAMPLE) if each.event == "exec"]
    starts = [str(each).rsplit(",", 1)[0] for each in records]
    path = Path(_FOLDER.name, f"{lines}-{problems}.log")
    with path.open("w") as file:
        for n in range(lines):
            size = n % problems
            file.write(f"{starts[size % len(starts)]}{size},{(n % 9973 + 1) / 1000}\n")
    return path


def seconds_of(run: Callable[[], object]) -> float:
    """Of processor time, since one long run cannot take turns with its peer."""
    began = time.process_time()
    run()
    return time.process_time() - began


def per_line(what: str, count: Callable[[Path], int], lines: int, distinct: bool = False) -> Row:
    def seconds_for_each(lines: int) -> float:
        path, found = log_of(lines, lines) if distinct else log_of(lines), []
        seconds = seconds_of(lambda: found.append(count(path)))
        assert found == [lines]
        return seconds / lines

    short, long = seconds_for_each(lines // 10), seconds_for_each(lines)
    ours = f"{long * lines:.2f} s, {long * 1e6:.1f} µs a line"
    peer = f"a tenth of the lines: {short * 1e6:.1f} µs a line"
    return Row(f"{what}, {lines:,} lines", ours, peer, short / long, 0.7)


def linear() -> Iterator[Row]:
    def read(path: Path) -> int:
        return len(pg.verbose.read(path))

    yield per_line("read", read, LINES)
    yield per_line("read with no two problems alike", read, LINES // 20, distinct=True)


def against_csv() -> Iterator[Row]:
    """Splitting at commas is the least that any reader must do."""
    path = log_of(LINES // 20)

    def split() -> None:
        with path.open(newline="") as file:
            for _ in csv.reader(file):
                pass

    what = f"breakdown, {LINES // 20:,} lines"
    yield harness.compare(what, lambda: pg.verbose.breakdown(path), {"csv.reader": split}, rounds=1)


def bounded() -> Iterator[Row]:
    def peak_mib(lines: int) -> float:
        output = subprocess.check_output([sys.executable, "-c", _PEAK, log_of(lines)])
        calls, kib = map(int, output.split())
        assert calls == lines
        return kib / 1024

    what = f"peak memory of a process that breaks down {LINES:,} lines"
    if sys.platform != "linux":
        yield Row(what, "measured on Linux only")
        return
    short, long = peak_mib(LINES // 100), peak_mib(LINES)
    ours = f"{long:.0f} MiB, for a file of {log_of(LINES).stat().st_size / 2**20:.0f} MiB"
    yield Row(what, ours, f"a hundredth of the lines: {short:.0f} MiB", short / long, 0.95)


if __name__ == "__main__":
    harness.main(linear, against_csv, bounded)
