"""A replacement for the builtin `type`, which a module has as a global while it is being traced."""

from __future__ import annotations

import types

from playground.fusion.graph.stand_in import StandIn
from playground.language.dims import Size


class _TrueType:
    """Acts as the builtin `type`, but gives the type that a stand-in stands for."""

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        if len(args) == 1 and isinstance(args[0], StandIn | Size):
            return int if isinstance(args[0], Size) else args[0]._real_type()
        found = type(*args, **kwargs)
        return self if found is type else found

    def __getattribute__(self, name: str) -> object:
        return (lambda _: (type,)) if name == "__mro_entries__" else getattr(type, name)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, type)

    def __getitem__(self, item: object) -> object:
        return types.GenericAlias(type, item)

    def __or__(self, other: type) -> object:
        return type | other

    __ror__ = __or__


TRUE_TYPE = _TrueType()
# Each module's globals that have it, and the trace that needs it there. Threads may trace at once.
_loans: dict[tuple[int, object], dict[str, object]] = {}


def lend(namespace: dict[str, object], trace: object) -> None:
    _loans[id(namespace), trace] = namespace
    namespace.setdefault("type", TRUE_TYPE)


def take_back(trace: object) -> None:
    for key in [key for key in list(_loans) if key[1] is trace]:
        namespace = _loans.pop(key)
        is_needed = any(each is namespace for each in list(_loans.values()))
        if not is_needed and namespace.get("type") is TRUE_TYPE:
            del namespace["type"]
