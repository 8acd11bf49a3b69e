"""Guards whatever Python itself reads while it runs for a trace.

Python can read only what it can reach, from the operands that it was handed and from the names in
the code that it runs. So the watcher walks from the operands, and Python's profiling hook tells it
of each function that is about to run, whose globals and closure it then walks from too.

    a list, a dict, a struct    guarded by its members
    an array, a deque           guarded by its whole state (state.py)
    a random generator          if the trace draws from it, the trace serves one launch only
    any other object            guarded by those of its attributes that some running code names
    the clock, a file           cannot be guarded, so the trace serves one launch only

That may guard more than was read, but not less. A guard is made before the code that could read
the value runs. So if the trace itself changes what it reads, the next launch is traced again.
"""

from __future__ import annotations

import builtins
import contextlib
import cProfile
import functools
import gc
import itertools
import operator
import os
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TypeGuard

import numpy as np

from playground.frontend.captures import code_names, origins, state
from playground.frontend.guards import PLAIN, Guards, are_leaves, members_of, nested

Hook = Callable[[types.FrameType, str, object], None]

MISSING = object()
_REFLECTING_OBJECTS = operator.attrgetter | operator.methodcaller
_LRU_CACHE = type(functools.cache(len))
# Python's own descriptors, which read no attribute that neither they nor their function name.
_KNOWN_DESCRIPTORS = (
    *(types.FunctionType, property, staticmethod, classmethod, _LRU_CACHE),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType),
    *(types.ClassMethodDescriptorType, types.WrapperDescriptorType),
)
_UNNAMED = ""  # Stands for the name of a value that was an operand or a member.


def read_global(guards: Guards, namespace: Mapping[str, object], name: str) -> object:
    """The guarded value of a global or a builtin, or MISSING."""
    # A builtin is watched as a missing global, since a new global of that name would hide it.
    value = guards.watch((id(namespace), name), functools.partial(namespace.get, name, MISSING))
    if value is not MISSING:
        return value
    value = vars(builtins).get(name, MISSING)
    if getattr(value, "__module__", None) == "builtins":
        return value
    return guards.watch((id(builtins), name), functools.partial(vars(builtins).get, name, MISSING))


def read_cell(guards: Guards, cell: types.CellType) -> object:
    """The guarded value of a variable of an enclosing function, or MISSING."""
    try:
        return guards.watch(id(cell), functools.partial(getattr, cell, "cell_contents"))
    except ValueError:
        return MISSING


@contextlib.contextmanager
def profiling(hook: Hook) -> Iterator[None]:
    """Python has one profiling hook for each thread, so a profiler's is set aside meanwhile.

    The garbage collector waits too. The hook would take any finalizer that it ran for traced code,
    and parse its source, which Python 3.11 cannot do in the middle of another parse.
    """
    previous, was_collecting = sys.getprofile(), gc.isenabled()
    try:
        if was_collecting:  # Otherwise another thread's trace may be about to enable it.
            gc.disable()
        sys.setprofile(hook)
        yield
    finally:
        # Only its owner can put back a hook that is written in C.
        sys.setprofile(previous if callable(previous) else None)
        if isinstance(previous, cProfile.Profile):
            previous.enable()
        if was_collecting:
            gc.enable()


class Watcher:
    """Adds to the guards of one trace."""

    def __init__(self) -> None:
        self.guards = Guards()
        self.device_arrays: list[object] = []  # Those reached, whose elements have no guard.
        self._pending: list[object] = []
        self._reached: dict[int, object] = {}
        self._made: dict[int, object] = {}
        # Each object that has attributes, and the names that have been tried on it.
        self._owners: dict[int, tuple[object, set[str]]] = {}
        self._attributes: set[str] = set()
        self._missing: defaultdict[int, set[str]] = defaultdict(set)
        self._reflects = False
        # The names through which each SimpleNamespace was reached. Its `==` and `repr` are in C.
        self._namespaces: list[tuple[str, object]] = []
        self._used_whole = {_UNNAMED}
        self._whole: set[int] = set()
        self._compares_identities = False
        # The functions that have been reached and have not run yet, by the id of their code.
        self._waiting: defaultdict[int, list[types.FunctionType]] = defaultdict(list)
        self._has_run: dict[int, types.CodeType] = {}
        self._scanned: set[tuple[int, int]] = set()
        self._generators: dict[object, Hashable] = {}  # The state of each when it was reached.
        # Guards on caches, which are made once the running code has filled them.
        self._afterwards: list[Callable[[], object]] = []

    def has_reached(self, value: object) -> bool:
        return id(value) in self._reached

    def note_made_by_trace(self, value: object) -> None:
        """Nothing else can change such a container, so only its members need guards."""
        self._made[id(value)] = value

    def is_made_by_trace(self, value: object) -> bool:
        return id(value) in self._made

    def is_leftover(self, value: object) -> bool:
        """Whether an earlier trace stored this value, which no later one can use."""
        return False

    def watch_for_draws(self, generator: object) -> None:
        """Others may draw from this generator between launches, if the trace does not."""
        self._generators.setdefault(generator, state.random_state(generator))

    def has_drawn(self) -> bool:
        return any(state.random_state(each) != old for each, old in self._generators.items())

    def reading(
        self, *operands: object, attributes: Iterable[str] = ()
    ) -> contextlib.AbstractContextManager[None]:
        """Guard what Python reads inside, where it is handed these operands.

        `attributes` are those that the caller reads itself.
        """
        if all(map(is_fixed, nested(operands))):
            return contextlib.nullcontext()
        return self.following(*operands, attributes=attributes)

    @contextlib.contextmanager
    def following(self, *operands: object, attributes: Iterable[str] = ()) -> Iterator[None]:
        """As `reading`, for work that may run the user's code whatever the operands are."""
        self._attributes.update(attributes)
        for each in nested(operands):  # A kernel's own list may have gained members since.
            self._add(each)
        self._walk()
        with profiling(self.new_hook()):
            yield
            if sys.getprofile() is None:  # Python drops a hook that fails, as at the stack's end.
                self.guards.expire()
        while self._afterwards:
            self._afterwards.pop()()
            self._walk()
        if self.has_drawn():
            self.guards.expire()
        if self._compares_identities:
            self._compares_identities = False
            self.guards.require_same_containers()

    def new_hook(self) -> Hook:
        """The profiling hook for one operation."""
        return self._on_event

    def _on_event(self, frame: types.FrameType, event: str, callee: object) -> None:
        if event == "call":
            self._on_call(frame)
        elif event == "c_call" and isinstance(callee, types.BuiltinFunctionType):
            if origins.reads_outside(callee) and origins.is_called_by_user(frame):
                self.guards.expire()

    def _on_call(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if code.co_name in ("numpy", "__array__") and any(
            map(state.is_device_array, _arguments(frame))
        ):
            self.guards.expire()
        key = id(code), id(frame.f_globals)
        if key in self._scanned or origins.is_our_frame(frame):
            return
        is_library = not origins.is_users_frame(frame)
        if is_library and not self._may_read_attributes(frame):
            return
        self._scanned.add(key)
        self._has_run[id(code)] = code
        names = code_names.names_in(code, code.co_filename)
        self._attributes |= names.attributes
        self._used_whole |= names.used_whole
        self._reflects |= names.reflects
        if not is_library:
            self._compares_identities |= names.compares_identities
            for name in names.globals:
                if not self.is_leftover(frame.f_globals.get(name)):
                    self._add(read_global(self.guards, frame.f_globals, name), name)
            for name in names.imports:
                self._add(sys.modules.get(name))
                self._afterwards.append(functools.partial(self._add_module, name))
        for function in self._waiting.pop(id(code), ()):
            self._visit_function(function)
        self._walk()

    def _may_read_attributes(self, frame: types.FrameType) -> bool:
        """Whether a library's function is a method of a reached object, or was handed one."""
        if origins.is_bystander(frame.f_globals.get("__name__")):
            return False
        if frame.f_code is functools.cached_property.__get__.__code__:
            return False  # It reads only the attribute that it stands for.
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if not (is_method or origins.is_called_by_user(frame)):
            return False
        # NumPy's own functions read no attribute of an array that its state does not cover.
        handed = (each for each in _arguments(frame) if type(each) is not np.ndarray)
        return any(id(each) in self._owners for each in handed)

    def _add(self, value: object, name: str = _UNNAMED) -> None:
        if isinstance(value, types.SimpleNamespace):
            self._namespaces.append((name, value))
        self._pending.append(value)

    def _add_module(self, name: str) -> None:
        self._add(sys.modules.get(name))

    def _watch(self, key: Hashable, read: Callable[[], object], name: str = _UNNAMED) -> None:
        if not self.is_leftover(read()):
            self._add(self.guards.watch(key, read), name)

    def _walk(self) -> None:
        """Go on until each name has been tried on each object, and nothing new has been found."""
        while True:
            while self._pending:
                value = self._pending.pop()
                if type(value) not in PLAIN and id(value) not in self._reached:
                    self._reached[id(value)] = value
                    self._visit(value)
            for name, each in list(self._namespaces):
                if name in self._used_whole and id(each) not in self._whole:
                    self._whole.add(id(each))
                    self._add(tuple(vars(each).values()))
            for key, (owner, tried) in list(self._owners.items()):
                names = self._attributes
                if (self._reflects or key in self._whole) and not _is_installed(owner):
                    names = names | self._all_names(owner)
                for name in names - tried:
                    tried.add(name)
                    self._watch_attribute(owner, name)
            if not self._pending:
                return

    def _visit(self, value: object) -> None:
        members = members_of(value)
        if members and not are_leaves(members):
            for member in members:  # The guard through which the value was reached covers them.
                self._add(member)
        kind = type(value)
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.BuiltinFunctionType | types.MethodDescriptorType):
            self._reflects |= value.__name__ in code_names.REFLECTION
        elif isinstance(value, property):
            self._pending.append(value.fget)
        elif isinstance(value, staticmethod | classmethod):
            self._pending.append(value.__func__)
        elif isinstance(value, functools.cached_property | functools.partialmethod):
            self._pending += vars(value).values()
        elif isinstance(value, _LRU_CACHE):
            self._visit_cache(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, types.ModuleType):
            if origins.package_of(value.__name__) != "playground":
                self._add_owner(value)
        elif self.is_made_by_trace(value):
            self._pending += gc.get_referents(value)
        elif state.is_random_generator(value):
            self.watch_for_draws(value)
        elif state.is_device_array(value):
            self.device_arrays.append(value)
        elif state.is_stateless(value):  # It may be a fused function, which wraps the user's.
            self._pending.append(_namespace(value).get("__wrapped__"))
        elif members is None or kind.__flags__ & origins.HEAP_TYPE:
            self._visit_object(value)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if origins.is_our_function(function):
            return
        if vars(function) and not origins.is_library_code(code):
            self._add_owner(function)
        if origins.is_library_code(code):
            # A decorator keeps the user's function in its closure, or in `__wrapped__`.
            held = [*map(_contents, function.__closure__ or ()), *vars(function).values()]
            self._pending += (each for each in held if callable(each) or type(each) is dict)
            if function is os.getenv:
                self._pending.append(os.environ)
        elif id(code) not in self._has_run:
            self._waiting[id(code)].append(function)
        else:
            self.guards.watch_function(function)
            self._add((function.__defaults__, function.__kwdefaults__))
            read = code_names.names_in(code, code.co_filename).cells
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                if name in read and not self.is_leftover(_contents(cell)):
                    self._add(read_cell(self.guards, cell), name)

    def _visit_cache(self, cached: Callable[..., object]) -> None:
        """A function under `functools.lru_cache`, which may answer without running."""
        function = vars(cached).get("__wrapped__")
        code = getattr(function, "__code__", None)
        if code and not origins.is_library_code(code):
            self._pending.append(function)
            self._afterwards.append(functools.partial(self._watch_entries, cached))

    def _watch_entries(self, cached: Callable[..., object]) -> None:
        """The cache must keep what it has, though it may gain entries and change their order."""
        parts = [each for each in gc.get_referents(cached) if each is not vars(cached)]
        # Its table comes after the results, if it keeps those in a list of its own.
        table = [each for each in parts if type(each) is dict][-1]
        entries = dict(table)
        self.guards.require(
            id(cached), lambda: all(table.get(k, MISSING) is v for k, v in entries.items())
        )
        results = [*entries.values(), *itertools.takewhile(lambda each: each is not table, parts)]
        self._watch(id(cached), lambda: results)

    def _visit_class(self, kind: type) -> None:
        if origins.is_library_class(kind):
            return
        self._pending += (*kind.__bases__, type(kind))
        namespace = vars(kind)
        known = {*namespace, "__slotnames__", "__annotations__"}  # Python adds these when asked.
        methods = {name: each for name, each in namespace.items() if _is_descriptor(each)}
        self._pending += methods.values()
        # Python calls methods such as `__len__` though no code names them, so all are watched.
        self.guards.require(
            id(kind), lambda: namespace.keys() <= known and methods.items() <= namespace.items()
        )
        self._owners[id(kind)] = kind, set(methods)

    def _visit_object(self, value: object) -> None:
        self._pending.append(type(value))
        self._reflects |= isinstance(value, _REFLECTING_OBJECTS)
        if isinstance(value, functools.partial) and isinstance(value.func, types.BuiltinMethodType):
            if origins.reads_outside(value.func):
                self.guards.expire()
        if state.has_hidden_state(type(value)):
            try:
                read = functools.partial(state.hidden_state, value)
                found = self.guards.watch((id(value),), read, contents=True)
            except Exception:  # Each type refuses to be pickled in its own way.
                self.guards.expire()
            else:
                has_objects = isinstance(found, np.ndarray) and found.dtype.hasobject
                self._add(np.asarray(found).tolist() if has_objects else found)
        self._add_owner(value)

    def _add_owner(self, owner: object) -> None:
        self._owners.setdefault(id(owner), (owner, set()))

    def _all_names(self, owner: object) -> set[str]:
        """The names of all its own attributes, with a guard against new ones."""
        namespace = _namespace(owner)
        if not isinstance(owner, type) and type(owner) is not np.ndarray:
            self.guards.watch((id(owner), "names"), functools.partial(tuple, namespace))
        names = {*namespace, *filter(functools.partial(_is_slot, owner), dir(type(owner)))}
        return {name for name in names if not str(name).startswith("__")}

    def _watch_attribute(self, owner: object, name: str) -> None:
        namespace, key = _namespace(owner), (id(owner), name)
        if _is_library(owner):  # A module, whose functions, classes and modules stay as they are.
            value = namespace.get(name)
            if callable(value) or isinstance(value, types.ModuleType | None):
                # A function may be a method of a hidden object, as `np.random.rand` is.
                self._pending.append(getattr(value, "__wrapped__", value))
                return
        if isinstance(owner, np.ndarray) and name == "base":
            self._add(owner.base)
        elif type(owner) is np.ndarray:
            return
        elif _is_slot(owner, name):
            self._watch(key, functools.partial(getattr, owner, name, MISSING), name)
        elif name in namespace:
            self._watch(key, lambda: _namespace(owner)[name], name)
        elif isinstance(_class_attribute(owner, name), functools.cached_property):
            cached = functools.partial(namespace.get, name, MISSING)
            self._afterwards.append(functools.partial(self._watch, key, cached, name))
        elif not isinstance(owner, type):
            self._watch_missing(owner, name)
            if _is_compiled_descriptor(_class_attribute(owner, name)):  # As a DataFrame's `index`.
                self._whole.add(id(owner))
                self._pending.append(owner)

    def _watch_missing(self, owner: object, name: str) -> None:
        """A new attribute would hide one of the class, or change what `hasattr` says."""
        missing, kind = self._missing[id(owner)], type(owner)
        missing.add(name)
        self.guards.require(
            id(owner), lambda: type(owner) is kind and _namespace(owner).keys().isdisjoint(missing)
        )


def is_fixed(value: object) -> bool:
    """Whether Python can read nothing that may change from this value, apart from its members."""
    if isinstance(value, type):
        return origins.is_library_class(value)
    if isinstance(value, types.FunctionType):
        is_library = origins.is_library_code(value.__code__) and not value.__closure__
        return is_library or origins.is_our_function(value)
    if state.is_stateless(value) or _is_library(value):
        return True
    return not type(value).__flags__ & origins.HEAP_TYPE and members_of(value) is not None


def _is_library(owner: object) -> TypeGuard[types.ModuleType]:
    return isinstance(owner, types.ModuleType) and origins.is_library_module(owner.__name__)


def _is_installed(owner: object) -> bool:
    """Whether it is an installed module or class, through which reflection would reach too far."""
    module = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
    if not isinstance(module, types.ModuleType) or module.__name__ == "__main__":
        return False
    file = str(vars(module).get("__file__"))
    return _is_library(owner) or origins.installed_package(file) is not None


def _namespace(owner: object) -> Mapping[str, object]:
    """The object's own attributes. Unlike `vars`, this runs none of the user's code."""
    if isinstance(owner, type):
        return vars(owner)
    try:
        namespace: Mapping[str, object] = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}
    return namespace


def _class_attribute(owner: object, name: str) -> object:
    return next((vars(base)[name] for base in type(owner).__mro__ if name in vars(base)), None)


def _is_descriptor(value: object) -> bool:
    return hasattr(type(value), "__get__")


def _is_compiled_descriptor(value: object) -> bool:
    """Whether it may read any attribute of its owner, with no Python code to show which."""
    is_compiled = isinstance(getattr(type(value), "__get__", None), types.WrapperDescriptorType)
    return is_compiled and not isinstance(value, _KNOWN_DESCRIPTORS)


def _is_slot(owner: object, name: str) -> bool:
    found = _class_attribute(owner, name)
    return isinstance(found, types.MemberDescriptorType) and not name.startswith("__")


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _arguments(frame: types.FrameType) -> list[object]:
    code = frame.f_code
    return list(map(frame.f_locals.get, code.co_varnames[: code.co_argcount]))
