"""Turns `passes=[...]` and `skip=[...]` into a plan that the worker can follow."""

from __future__ import annotations

import base64
import contextlib
import inspect
import io
import marshal
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path

from playground.backends import catalogue
from playground.backends.pass_plan import Added
from playground.errors import CompileError
from playground.passes import by_name, user


def _items(option: str, value: object, example: str) -> list[object]:
    if not isinstance(value, list | tuple):
        raise CompileError(f"`{option}` is {value!r}, not a list", f"write {option}=[{example}]")
    return list(value)


def pack_passes(passes: object) -> tuple[Added, ...]:
    """Each is a `pg.Pass`, a class of them, or the name of one of MLIR's passes or of ours."""
    return tuple(map(_pack, _items("passes", passes, "MyPass()")))


def pack_skip(names: object) -> tuple[str, ...]:
    listed = _items("skip", names, '"canonicalize"')
    for name in listed:
        known = catalogue.ours()
        optional = sorted(each for each, step in known.items() if step.optional)
        if name not in optional:
            nearest = catalogue.suggestion(str(name), optional)
            why = "cannot be switched off" if str(name) in known else f"is not a pass{nearest}"
            raise CompileError(f"`{name}` {why}", f"the optional ones are {', '.join(optional)}")
    return tuple(sorted(set(map(str, listed))))


def _pack(step: object) -> Added:
    if isinstance(step, Added):
        return step
    if isinstance(step, str):
        return Added("named", by_name.head_of(step), "trace", step)
    if isinstance(step, type) and issubclass(step, user.Pass):
        try:
            inspect.signature(step).bind()
        except TypeError as error:
            fix = f"pass {step.__name__}(...) with its arguments"
            raise CompileError(f"the pass {step.__name__} is {error}", fix) from None
        step = step()
    if not isinstance(step, user.Pass):
        raise CompileError(
            f"{step!r} is not a pass", 'subclass pg.Pass, or use @pg.pattern("arith.mulf")'
        )
    name = user.name_of(step)
    if not isinstance(name, str) or not isinstance(step.after, str):
        raise CompileError(
            f"`name` and `after` of {type(step).__name__} must be strings",
            'write them as in after = "lower-tensors"',
        )
    if not user.functions_of(step):
        raise CompileError(
            f"the pass `{name}` does nothing",
            'give it `def run(self, module):`, or a method under @pg.pattern("arith.mulf")',
        )
    return Added("pickled", name, step.after, base64.b64encode(_pickle(step, name)).decode())


def _pickle(step: user.Pass, name: str) -> bytes:
    import cloudpickle

    # cloudpickle's own way with code drops the file's name, which an error needs to quote a line.
    reducers = dict(cloudpickle.Pickler.dispatch_table)
    reducers[types.CodeType] = lambda code: (marshal.loads, (marshal.dumps(code, 2),))
    file = io.BytesIO()
    pickler = type("Pickler", (cloudpickle.Pickler,), {"dispatch_table": reducers})(file)
    try:
        with _by_value(cloudpickle):
            pickler.dump(step)
        return file.getvalue()
    except Exception as error:
        raise CompileError(
            f"the pass `{name}` cannot be sent to the compiler's process: {error}",
            "keep open files, locks and IR out of its attributes and of the globals that it uses",
        ) from None


@contextlib.contextmanager
def _by_value(cloudpickle: types.ModuleType) -> Iterator[None]:
    """Send the code of the user's own modules, since the worker may lack them or have old ones."""
    installed = f"{sysconfig.get_path('stdlib')}/", f"{Path(__file__).parents[1]}/"
    own = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, types.ModuleType)
        and (path := str(vars(module).get("__file__"))).endswith(".py")
        and not path.startswith(installed)
        and "-packages/" not in path
        and name == module.__name__
        and name not in cloudpickle.list_registry_pickle_by_value()
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
