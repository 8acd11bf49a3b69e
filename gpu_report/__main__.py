"""Runs the GPU's tests, its comparison with the simulator and its benchmarks, and writes one file.

This process imports only the standard library, so it can report whatever else is missing.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from gpu_report import sections
from gpu_report.sections import Section
from gpu_report.supervisor import ROOT, run_command, run_tests

# Each step must end this many seconds after the start, so it inherits what earlier ones left.
_DEADLINES = {"machine": 60, "tests": 170, "comparison": 250, "benchmarks": 450}
_SECONDS_FOR_A_TEST = 60
_MOST_WORKERS = 12  # Each takes a CUDA context, which is about half a gigabyte of the GPU.
_NO_PYTEST = Section("not run: pytest is not installed", "", passed=False)


def machine(deadline: float) -> Section:
    return sections.of_tables(
        {"machine.py": run_command([sys.executable, "-m", "gpu_report.machine"], deadline)}
    )


def tests(deadline: float) -> Section:
    if not importlib.util.find_spec("pytest"):
        return _NO_PYTEST
    return sections.of_tests(run_tests(["-m", "gpu"], deadline, _workers(), _SECONDS_FOR_A_TEST))


def comparison(deadline: float) -> Section:
    if not importlib.util.find_spec("pytest"):
        return _NO_PYTEST
    results = run_tests(["gpu_report/comparison.py"], deadline, _workers(), _SECONDS_FOR_A_TEST)
    return sections.of_comparison(results)


def benchmarks(deadline: float) -> Section:
    """One at a time, so that each has the GPU to itself."""
    names = sorted(path.name for path in ROOT.glob("benchmarks/gpu_*.py"))
    results = {}
    for name in names:
        # One that hangs takes only half of the time that is left, unless it is the last.
        limit = deadline if name == names[-1] else (time.monotonic() + deadline) / 2
        results[name] = run_command([sys.executable, "benchmarks/run.py", name], limit)
    return sections.of_tables(results)


def _workers() -> int:
    return min(os.cpu_count() or 1, _MOST_WORKERS)


def main() -> None:
    steps: dict[str, Callable[[float], Section]] = {
        step.__name__: step for step in (machine, tests, comparison, benchmarks)
    }
    parser = argparse.ArgumentParser(prog="make gpu-report", description=__doc__)
    parser.add_argument("--skip", action="append", default=[], choices=list(steps)[1:])
    parser.add_argument("--output", type=Path, default=ROOT / "gpu-report.md")
    options = parser.parse_args()
    output = options.output.resolve()
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        parser.error(f"cannot write a file at {output}")
    os.chdir(ROOT)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the children are stopped.

    start, done = time.monotonic(), []
    for name, step in steps.items():
        if name in options.skip:
            continue
        print(f"{name}: ", end="", flush=True)
        began = time.monotonic()
        section = step(start + _DEADLINES[name])
        seconds = time.monotonic() - began
        print(f"{section.summary} ({seconds:.0f} s)", flush=True)
        done.append((name, section, seconds))
        output.write_text(sections.page(done), "utf-8")  # So an interrupted run leaves a report.
        if step is machine and not section.passed:
            print(section.text)
            break
    print(f"The report is in {output}")
    sys.exit(0 if all(section.passed for _, section, _ in done) else 1)


if __name__ == "__main__":
    main()
