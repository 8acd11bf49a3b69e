"""Names for what a time was measured on, and with."""

from __future__ import annotations

import functools
import platform
import re
import sys
from pathlib import Path

from playground.backends.cpu import cores, loader
from playground.backends.nvidia.driver import device
from playground.version import __version__

_PEERS = ("numpy", "torch", "triton", "cupy", "numba", "jax")


def name_of(backend: str) -> str:
    """Two times may be compared only if they have the same name here."""
    return device.current().name if backend == "cuda" else _processor()


@functools.cache
def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    # A virtual machine may give every generation one name, so LLVM's name for it is added.
    family = loader.host_description().partition(" ")[0]
    model = re.sub(r"\((R|TM)\)| \d+-Core| Processor| CPU| @.*", "", named[1]) if named else "CPU"
    return f"{' '.join(model.split())} ({family}, {cores.COUNT} core{'s' * (cores.COUNT > 1)})"


def versions(backend: str) -> str:
    """Ours, Python's, the CUDA driver's on a GPU, and those of the peers that are loaded."""
    found = {"kernel-playground": __version__, "python": platform.python_version()}
    found |= {name: getattr(sys.modules.get(name), "__version__", "") for name in _PEERS}
    if backend == "cuda":
        found["cuda"] = device.current().cuda_version
    return ", ".join(f"{name} {version}" for name, version in found.items() if version)
