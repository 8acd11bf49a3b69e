"""Compiles the CUDA C++ in this folder with NVRTC, each file once."""

import functools
import os
import re
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia.driver import device
from playground.runtime import selection

# A header that the tests need, and the wheel that has it.
HEADERS = {
    "cooperative_groups.h": "nvidia-cuda-runtime",
    "crt/mma.h": "nvidia-cuda-crt",
    "cub/block/block_scan.cuh": "nvidia-cuda-cccl",
}


def missing(what):
    reason = f"{what} is missing: install the `test` extra, or set CUDA_HOME for the headers"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def folder_with(header, wheel):
    try:
        root = Path(metadata.distribution(wheel).locate_file("nvidia/cu13"))
    except metadata.PackageNotFoundError:
        if "CUDA_HOME" not in os.environ:
            missing(wheel)
        root = Path(os.environ["CUDA_HOME"])
    for folder in (root / "include", root / "include/cccl"):
        if (folder / header).exists():
            return folder
    missing(header)


@functools.cache
def to_ptx(source, name, *options):
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        missing("nvidia-cuda-nvrtc")
    options += tuple(f"-I{folder_with(*each)}" for each in HEADERS.items())
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
    if failed:
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        pytest.fail(log.rstrip(b"\0").decode())
    ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return ptx.rstrip(b"\0").decode()


def without_other_kernels(ptx, entry):
    """The driver would compile all of them again for each test."""
    kernel = r"^\.visible \.entry (\w+)\(.*?^\}\n\s*?(?=\t// \.globl|^\.|\t\.file|\Z)"
    return re.sub(
        kernel, lambda found: found[0] if found[1] == entry else "", ptx, flags=re.M | re.S
    )


class Program:
    """Its kernels are its attributes. `more` is source to put after the file's own."""

    def __init__(self, name, *options, capability=80, more=""):
        self.path, self.capability = Path(__file__).with_name(name), capability
        self.source = '#define KERNEL extern "C" __global__ void\n#line 1\n'
        self.source += self.path.read_text() + more
        self.options = f"-arch=compute_{capability}", "-std=c++17", *options

    def __getattr__(self, entry):
        if entry.startswith(("_", "pytest")):  # Pytest looks at every global of a test module.
            raise AttributeError(entry)
        ptx = to_ptx(self.source, str(self.path), *self.options)
        if selection.current().on_gpu:
            if device.current().chip.capability < self.capability:
                pytest.skip(f"needs sm_{self.capability}")
            if "-G" not in self.options:
                ptx = without_other_kernels(ptx, entry)
        return pg.from_ptx(ptx, entry)


def integers(shape, low=-1000, high=1000, dtype=np.int32, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def launched(launch, shape, *args, dtype=np.int32):
    """The kernel's first argument, which starts as zeros."""
    out = np.zeros(shape, dtype)
    launch(out, *args)
    return out
