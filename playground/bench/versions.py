"""The versions of the software that a time was measured with."""

from __future__ import annotations

import platform
import sys

from playground.backends.base import Target
from playground.version import __version__

_PEERS = ("numpy", "torch", "triton", "cupy", "numba", "jax")


def describe(target: Target) -> str:
    """Ours, Python's, the CUDA driver's on a GPU, and those of the peers that are loaded."""
    found = {"kernel-playground": __version__, "python": platform.python_version()}
    found |= {name: getattr(sys.modules.get(name), "__version__", "") for name in _PEERS}
    found |= target.versions()
    return ", ".join(f"{name} {version}" for name, version in found.items() if version)
