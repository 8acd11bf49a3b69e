"""The `playground` command: open the notebooks, say what works here, or sum up a log."""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

import playground as pg
from playground import assets
from playground.backends.nvidia import assembler
from playground.backends.nvidia.driver import device
from playground.course import copies
from playground.onednn import command as verbose
from playground.runtime import disk_cache, selection

# The flags of JupyterLab that take a value, besides those of the form --Class.setting.
_LAB_FLAGS_WITH_VALUES = (
    *("--app-dir", "--browser", "--certfile", "--client-ca", "--config", "--ip", "--keyfile"),
    *("--log-level", "--notebook-dir", "--port", "--port-retries", "--preferred-dir", "--sock"),
    "--sock-mode",
)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("playground", description=pg.__doc__)
    parser.add_argument("--version", action="version", version=pg.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    lab = commands.add_parser(
        "lab",
        help="copy the notebooks out, and open the first in JupyterLab",
        epilog="Other flags, such as --port 8890, go to JupyterLab.",
        allow_abbrev=False,
    )
    lab.add_argument(
        "folder",
        nargs="?",
        type=Path,
        help=f"where they go (default: your copy if it is nearby, else {copies.DEFAULT_FOLDER})",
    )
    commands.add_parser("doctor", help="say which targets work on this machine, and why not")
    verbose.declare(commands.add_parser("verbose", help="say where a oneDNN log's time went"))
    words = sys.argv[1:] if arguments is None else list(arguments)
    chosen, others = parser.parse_known_args(_join_values(words) if words[:1] == ["lab"] else words)
    if chosen.command == "lab":
        return _lab(chosen.folder or copies.folder_near(Path.cwd()), others)
    if others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    return verbose.run(chosen) if chosen.command == "verbose" else _doctor()


def _join_values(words: Sequence[str]) -> list[str]:
    """Write `--port 8890` as `--port=8890`, so that the value is not taken for the folder."""
    joined: list[str] = []
    for word in words:
        flag = joined[-1] if joined else ""
        if flag in _LAB_FLAGS_WITH_VALUES or re.fullmatch(r"--\w+\.[\w.]+", flag):
            joined[-1] = f"{flag}={word}"
        else:
            joined.append(word)
    return joined


def copy_notebooks(folder: Path) -> Path:
    """Copy the notebooks that `folder` lacks, and return its first lesson."""
    return copies.fill(folder)


def course_here() -> Path:
    """For the card in JupyterLab's Launcher: the way from here to the student's first lesson."""
    return Path(os.path.relpath(copies.fill(copies.folder_near(Path.cwd()))))


def _lab(folder: Path, flags: Sequence[str]) -> int:
    try:
        first = copy_notebooks(folder.expanduser().resolve())
    except OSError as error:
        print(f"cannot put the notebooks in {folder}: {error.strerror}", file=sys.stderr)
        print("Fix: name a folder that you can write to: playground lab FOLDER", file=sys.stderr)
        return 1
    print(f"Your notebooks are in {first.parent}", flush=True)
    # JupyterLab takes over this process, so that Ctrl-C and its questions reach it directly.
    command = [sys.executable, "-m", "jupyterlab", f"--notebook-dir={first.parent}"]
    # An editable install copied the extension once, and the checkout's may be newer.
    extensions = assets.folder("extensions") / "built" / "labextensions"
    command.append(f"--LabApp.extra_labextensions_path={extensions}")
    # The file's name is for the browser that JupyterLab opens, and this for an address pasted in.
    command.append(f"--LabApp.default_url=/lab/tree/{quote(first.name)}")
    os.execv(sys.executable, [*command, *flags, str(first)])


def _double(x: Any) -> None:
    x[pg.global_id()] *= 2


def _trial(target: str) -> str | None:
    """Run a kernel, and say what went wrong if anything did."""
    x = np.arange(64, dtype=np.float32)
    try:
        pg.kernel(_double, target=target)[2, 32](x)
    except Exception as error:  # Whatever it is, it is the diagnosis, and other targets may work.
        return error.message if isinstance(error, pg.Error) else repr(error)
    return None if np.array_equal(x, np.arange(0, 128, 2)) else "a test kernel gave a wrong result"


def _doctor() -> int:
    """The status is 1 if a target that should work here does not. Having no GPU is no fault."""
    system = f"{platform.system()} {platform.machine()}"
    print(f"Kernel Playground {pg.__version__}, Python {platform.python_version()}, {system}")
    healthy = True
    for name in ("cpu", "sim", "ptx", "cuda"):
        target = selection.parse(name)
        if target.on_gpu and (absent := device.problem()):
            verdict = f"unavailable: it needs a GPU, but {absent}. Compiling to PTX needs none."
        elif problem := _trial(name):
            healthy, verdict = False, f"BROKEN: {problem}"
        elif target.on_gpu:
            gpu = device.current()
            verdict = f"works: {gpu.name}, {gpu.chip.name}, CUDA {gpu.cuda_version}"
        else:
            verdict = "works"
        print(f"{name:8}{verdict}")
    if missing := assembler.problem():
        print(f"{'sass':8}unavailable: {missing}. On Linux, install the `sass` extra.")
    else:
        print(f"{'sass':8}available")
    try:
        print(f"{'default':8}{selection.current().name}")
    except pg.Error as error:
        healthy = False
        print(f"{'default':8}BROKEN: {error.message}; {error.fix}")
    print(f"{'cache':8}{disk_cache.directory()}")
    return 0 if healthy else 1
