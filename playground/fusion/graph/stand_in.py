"""The base of the objects that a fused function gets in place of real arrays and numbers."""

from __future__ import annotations

import sys

from playground.errors import CompileError
from playground.language.callers import asked_by_user


class StandIn:
    """It has two faces: this package sees the object as it is, and other code sees the real thing.

    To other code, its `__class__` is the real type, which `isinstance` tries after the actual one,
    and it has just the attributes that the real type has. So `hasattr` and `getattr` with a
    default are never wrong: an attribute that the stand-in cannot give is a CompileError.
    """

    def _real_type(self) -> type:
        """The type of what the function would have had without `pg.fuse`."""
        raise NotImplementedError

    def _has(self, name: str) -> bool:
        return any(name in vars(each) for each in self._real_type().__mro__)

    def _real_attribute(self, name: str) -> object:
        """The value of an attribute that the real type has."""
        raise NotImplementedError

    def __getattribute__(self, name: str) -> object:
        if not asked_by_user():
            return object.__getattribute__(self, name)
        if name == "__class__":
            return self._real_type()
        if self._has(name):
            return self._real_attribute(name)
        # NumPy's C code looks this up to convert an operand. Code that spells it out is asking.
        if name == "__array__" and name not in sys._getframe(1).f_code.co_consts:
            return object.__getattribute__(self, name)
        raise AttributeError(f"'{self._real_type().__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: object) -> None:
        if asked_by_user():
            raise CompileError(
                f"`{name}` cannot be assigned to in a fused function",
                "write x[...] = v to change the elements, or x = x.reshape(...) for another shape",
            )
        object.__setattr__(self, name, value)
