"""PTX to SASS with no GPU, to show what the driver would make of a kernel.

The tools come from NVIDIA's wheels. Where a wheel is missing, a CUDA toolkit's tool will do.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import IO

from playground.backends.build import Build
from playground.errors import CompileError, Error
from playground.ir import launch_values

# Not nvJitLink, which compiles for linking, and so ignores `setmaxnreg` and makes division a call.
# The wheel for CUDA 12 needs no others, and still knows sm_70.
_ASSEMBLER = "nvidia-cuda-nvcc-cu12", "ptxas"
_DISASSEMBLER = "nvidia-cuda-nvdisasm", "nvdisasm"

_CODE_SECTION = re.compile(r"//-+ \.text\.")
# `c[0x2][0x8]` is byte 8 of bank 2, which has the numbers that do not fit in an instruction.
# Bank 3 has PTX's `.const` variables. Bank 0 has the arguments, which only a launch fills in.
_CONSTANT_SECTION = re.compile(r"//-+ \.nv\.(?:constant[23]|global\.init)\b")


@dataclass(frozen=True)
class Resources:
    """What a kernel needs. Shared memory and barriers are per block, and the rest per thread."""

    registers: int
    spill_stores: int  # Bytes of registers that did not fit, and were stored on the stack.
    spill_loads: int
    stack_bytes: int
    shared_bytes: int  # Leaves out the kernel's buffers if `shared_set_at_launch`.
    barriers: int
    shared_set_at_launch: bool = False


@dataclass(frozen=True)
class Assembly:
    resources: Resources
    cubin: bytes = field(repr=False)
    log: str = field(repr=False)

    @functools.cached_property
    def sass(self) -> str:
        """The instructions, and then the constants that they load.

        Comments of the form `//## File "label", line N` give the instructions' source.
        """
        program = _require(*_DISASSEMBLER)
        with _system_errors(program), _memory_file(self.cubin) as file:
            done = _run([str(program), "--print-line-info", _path_of(file)], file)
        if done.returncode:
            raise Error(
                f"nvdisasm cannot read the assembler's output: {done.stderr.strip()}",
                f"install the same version of {_ASSEMBLER[0]} and {_DISASSEMBLER[0]}",
            )
        header, *sections = re.split(r"^(?=//-{3,} )", done.stdout, flags=re.MULTILINE)
        code = [each for each in sections if _CODE_SECTION.match(each)]
        constants = [each for each in sections if _CONSTANT_SECTION.match(each)]
        return re.sub(r"\n{3,}", "\n\n", "".join([header, *code, *constants])).strip("\n") + "\n"


def assemble(build: Build, chip: str) -> Assembly:
    if f".target {chip}a".encode() in build.code:
        chip += "a"
    program = _require(*_ASSEMBLER)
    with _system_errors(program), _memory_file(build.code) as ptx, _memory_file() as cubin:
        options = [f"-arch={chip}", "-v", "-lineinfo", "-o", _path_of(cubin)]
        done = _run([str(program), *options, _path_of(ptx)], ptx, cubin)
        if done.returncode:
            raise _rejection(done.stderr.replace(f"ptxas {_path_of(ptx)}, line", "PTX line"), chip)
        return Assembly(_resources(done.stderr, build), cubin.read(), done.stderr)


def _memory_file(data: bytes = b"") -> IO[bytes]:
    """An open file that needs no disk. Like the tools that read it, this is only for Linux."""
    file = open(os.memfd_create("playground"), "w+b")
    file.write(data)
    file.flush()
    return file


def _path_of(file: IO[bytes]) -> str:
    return f"/dev/fd/{file.fileno()}"


def _run(command: list[str], *files: IO[bytes]) -> subprocess.CompletedProcess[str]:
    descriptors = [file.fileno() for file in files]
    done = subprocess.run(command, capture_output=True, text=True, pass_fds=descriptors)
    if -done.returncode in (signal.SIGKILL, signal.SIGXFSZ):
        raise OSError(signal.strsignal(-done.returncode))
    return done


@contextlib.contextmanager
def _system_errors(program: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompileError(
            f"the system does not let {program.name} run: {error}",
            "free some memory or open files, or raise the limit that `ulimit -a` shows",
        ) from None


def problem() -> str | None:
    """Why SASS and register counts cannot be shown, or None if they can."""
    missing = [wheel for wheel, name in (_ASSEMBLER, _DISASSEMBLER) if not _find(wheel, name)]
    if not missing:
        return None
    _find.cache_clear()  # So that installing them needs no restart.
    return f"{' and '.join(missing)} {'is' if len(missing) == 1 else 'are'} not installed"


@functools.cache
def _find(wheel: str, name: str) -> Path | None:
    try:
        files = metadata.files(wheel) or []
    except metadata.PackageNotFoundError:
        on_path = shutil.which(name)
        return Path(on_path) if on_path else None
    return next((Path(each.locate()) for each in files if each.name == name), None)


def _require(wheel: str, name: str) -> Path:
    path = _find(wheel, name)
    if path is None:
        _find.cache_clear()  # So that installing it needs no restart.
        raise Error(
            f"SASS and register counts need NVIDIA's {wheel}, which is not installed",
            "pip install 'kernel-playground[sass]' (Linux only); .ptx works without it",
        )
    return path


def _rejection(log: str, chip: str) -> CompileError:
    if "gpu-name" in log:
        return CompileError(
            f"the installed assembler does not know {chip}",
            "compile for another chip; .ptx works for this one, and so does a GPU's own driver",
        )
    if found := re.search(r"Insufficient registers \((\d+)\).* target of (\d+)", log):
        return CompileError(
            f"an instruction needs {found[2]} registers at once, but a thread has only {found[1]}",
            "use a smaller block, a higher max_registers or a narrower wgmma",
        )
    complaints = [line for line in log.splitlines() if re.search(r"(error|fatal) +:", line)]
    complaints = complaints[:3] or log.splitlines()[:1]
    text = "; ".join(" ".join(line.split()) for line in complaints)
    return CompileError(
        f"NVIDIA's assembler rejects the kernel for {chip}: {text}",
        "check that the chip has the kernel's inline PTX and raw ops from pg.dialects",
    )


def _resources(log: str, build: Build) -> Resources:
    # The log has a paragraph for each function, and the kernel's begins with these words.
    _, _, kernel = log.partition(f"Function properties for {build.facts.entry}\n")
    kernel = kernel.partition("Function properties")[0]

    def number(pattern: str) -> int:
        found = re.search(pattern, kernel)
        return int(found[1]) if found else 0

    shared = build.facts.shared
    pool = launch_values.evaluate(shared[0], [], (), ()) if len(shared) == 1 else 0
    return Resources(
        registers=number(r"Used (\d+) registers"),
        spill_stores=number(r"(\d+) bytes spill stores"),
        spill_loads=number(r"(\d+) bytes spill loads"),
        stack_bytes=number(r"(\d+) bytes stack frame"),
        shared_bytes=number(r"(\d+) bytes smem") + pool,
        barriers=number(r"used (\d+) barriers"),
        shared_set_at_launch=len(shared) > 1,
    )
