"""Tells whose code something is, and which of Python's functions read the world outside."""

from __future__ import annotations

import functools
import re
import sys
import sysconfig
import types

HEAP_TYPE = 1 << 9  # The bit of `type.__flags__` that marks a class made at run time.
_STANDARD_LIBRARY = ("<frozen", sysconfig.get_path("stdlib"))
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](\w+)")
# Whatever these read goes into a message or a module, and not into a result.
_BYSTANDERS = {"logging", "warnings", "importlib", "ipykernel", "IPython", "tqdm", "traceback"}
_BYSTANDERS |= {"rich", "loguru"}
# The packages whose globals and classes are taken to be fixed. Any other may be the user's own.
_LIBRARIES = {"stdlib", "numpy", "ml_dtypes", "scipy", "pandas", "torch", "jax", "cupy", "cuda"}
_LIBRARIES |= {"playground", "mlir", *_BYSTANDERS}
# Every library reaches the clock, files and the system's random bits through these.
_OUTSIDE_MODULES = {"time", "posix", "io", "_io", "_socket"}
_OUTSIDE_FUNCTIONS = {"input", "globals", "now", "utcnow", "today", "fromfile", "recv"}
_OUTSIDE_FUNCTIONS |= {"start_new_thread", "start_joinable_thread"}  # A thread has no hook.
_OUTSIDE_FUNCTIONS |= {"read", "readline", "readlines", "readinto"}
_OUTSIDE_FUNCTIONS |= {"rand", "rand_like", "randn", "randn_like", "randint", "randperm"}  # torch.


def package_of(module: object) -> str:
    """The top-level package, given the name of a module."""
    return str(module).partition(".")[0]


def is_bystander(module: object) -> bool:
    return package_of(module) in _BYSTANDERS


def is_our_frame(frame: types.FrameType) -> bool:
    return package_of(frame.f_globals.get("__name__")) == "playground"


def is_our_function(function: types.FunctionType) -> bool:
    return package_of(function.__globals__.get("__name__")) == "playground"


@functools.lru_cache(maxsize=4096)
def installed_package(filename: str) -> str | None:
    """The package that a file was installed with, "stdlib", or None for a file of the user's."""
    if found := _INSTALLED.match(filename):
        return found[1]
    return "stdlib" if filename.startswith(_STANDARD_LIBRARY) else None


def is_library_code(code: types.CodeType) -> bool:
    makes_named_tuple = "_tuple_new" in code.co_names  # This code is generated, and has no file.
    return makes_named_tuple or installed_package(code.co_filename) in _LIBRARIES


def is_library_class(kind: type) -> bool:
    """A class that a library has made for the user, as `make_dataclass` does, is the user's."""
    if not kind.__flags__ & HEAP_TYPE or package_of(kind.__module__) in ("playground", "mlir"):
        return True
    module = sys.modules.get(kind.__module__)
    is_exported = module is not None and vars(module).get(kind.__name__) is kind
    return is_exported and is_library_module(kind.__module__)


def is_library_module(name: str) -> bool:
    if name == "__main__":  # Its file may be an installed program that runs the user's code.
        return False
    if package_of(name) == "playground" or name in sys.builtin_module_names:
        return True
    return installed_package(str(getattr(sys.modules.get(name), "__file__", None))) in _LIBRARIES


def reads_outside(function: types.BuiltinFunctionType) -> bool:
    """Whether this function, which is written in C, reads something that no object holds."""
    if function.__module__ in _OUTSIDE_MODULES:
        return function.__name__ not in ("fspath", "sleep")
    return function.__name__ in _OUTSIDE_FUNCTIONS


def is_users_frame(frame: types.FrameType) -> bool:
    """Whether it runs the user's code, or that of a package which the user has put to work."""
    if is_library_code(frame.f_code):
        return False
    return not installed_package(frame.f_code.co_filename) or is_called_by_user(frame)


def is_called_by_user(frame: types.FrameType | None) -> bool:
    """Whether the user's code is running this frame, itself or through libraries."""
    met_package = False
    while frame and not is_our_frame(frame) and not is_bystander(frame.f_globals.get("__name__")):
        if not is_library_code(frame.f_code):
            if not installed_package(frame.f_code.co_filename):
                return True
            met_package = True
        frame = frame.f_back
    caller = str(frame.f_globals.get("__name__")) if frame else ""
    if caller.startswith("playground.fusion."):  # A fused function may itself be installed.
        return met_package
    return caller == "playground.frontend.host"  # It makes a kernel's calls of Python's functions.
