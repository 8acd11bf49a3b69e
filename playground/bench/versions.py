"""The versions of the software that a time was measured with."""

from __future__ import annotations

import platform
import sys

from playground.backends.base import Target
from playground.version import __version__

_LIBRARIES = ("numpy", "torch", "triton", "cupy", "numba", "jax")


def describe(target: Target) -> str:
    """Ours, Python's, the target's, and those of any array libraries that are loaded."""
    found = {"kernel-playground": __version__, "python": platform.python_version()}
    found |= {name: getattr(sys.modules.get(name), "__version__", "") for name in _LIBRARIES}
    found |= target.versions()
    return ", ".join(f"{name} {version}" for name, version in found.items() if version)
