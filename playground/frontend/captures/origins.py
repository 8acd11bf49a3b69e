"""Tells whose code something is, and which of Python's functions read the world outside."""

from __future__ import annotations

import sys
import sysconfig
import types

HEAP_TYPE = 1 << 9  # The bit of `type.__flags__` that marks a class made at run time.
_INSTALLED = ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
# Whatever these read goes into a message or a module, and not into a result.
_BYSTANDERS = {"logging", "warnings", "importlib", "ipykernel", "IPython", "tqdm", "traceback"}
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


def is_library_code(code: types.CodeType) -> bool:
    """Whether it is Python's or an installed package's, whose own globals are taken to be fixed."""
    makes_named_tuple = "_tuple_new" in code.co_names  # This code is generated, and has no file.
    return makes_named_tuple or code.co_filename.startswith(_INSTALLED)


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
    return str(getattr(sys.modules.get(name), "__file__", None)).startswith(_INSTALLED)


def reads_outside(function: types.BuiltinFunctionType) -> bool:
    """Whether this function, which is written in C, reads something that no object holds."""
    if function.__module__ in _OUTSIDE_MODULES:
        return function.__name__ not in ("fspath", "sleep")
    return function.__name__ in _OUTSIDE_FUNCTIONS


def is_called_by_user(frame: types.FrameType | None) -> bool:
    """Whether the user's code is running this frame, itself or through libraries."""
    while frame and not is_our_frame(frame) and not is_bystander(frame.f_globals.get("__name__")):
        if not is_library_code(frame.f_code):
            return True
        frame = frame.f_back
    return frame is not None and is_on_behalf_of_kernel(frame)


def is_on_behalf_of_kernel(frame: types.FrameType) -> bool:
    """Whether this is the frame from which a kernel's own calls of Python's functions are made."""
    return frame.f_globals.get("__name__") == "playground.frontend.host"
