"""What annotations are made of: `pg.Const[...]` and `pg.GlobalTensor[...]`."""

from __future__ import annotations

import functools
import typing
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

from playground import limits
from playground.dtypes import DType, find_dtype
from playground.errors import CompileError
from playground.language.dims import Size

_UNPACK: tuple[object, ...] = (typing.Unpack,)  # What `*Shape` becomes inside brackets.


@dataclass(frozen=True)
class Const:
    """Marks an argument as known at compile time: `tile: pg.Const[int]`.

    The kernel is compiled once for each value.
    """

    of: object = None

    def __class_getitem__(cls, of: object) -> Const:
        return cls(of)

    def __repr__(self) -> str:
        return f"Const[{written(self.of)}]"


@dataclass(frozen=True)
class TensorAnnotation:
    """`GlobalTensor[dtype, *dims]`. With no dims, any rank will do."""

    holder: type  # The class in front of the brackets.
    dtype: DType | TypeVar | None = None
    dims: tuple[Any, ...] | None = None

    @classmethod
    def parse(cls, holder: type, items: Any) -> TensorAnnotation:
        dtype, *dims = items if isinstance(items, tuple) and items else (items,)
        dims = [
            typing.get_args(dim)[0] if typing.get_origin(dim) in _UNPACK else dim for dim in dims
        ]
        result = cls(holder, find_dtype(dtype) or dtype, tuple(dims) or None)
        example = f"write the dtype, then the dims: pg.{holder.__name__}[pg.f32, N, 16]"
        if not (dtype is None or find_dtype(dtype) or isinstance(dtype, TypeVar)):
            raise CompileError(f"{result} cannot be built: {dtype!r} is not a dtype", example)
        for dim in dims:
            is_size = isinstance(dim, int) and dim >= 0
            if not (is_size or dim is None or isinstance(dim, Size | TypeVar | TypeVarTuple)):
                raise CompileError(
                    f"{result} cannot be built: {dim!r} is not a size, a pg.Dim or None", example
                )
        if sum(isinstance(dim, TypeVarTuple) for dim in dims) > 1:
            raise CompileError(f"{result} cannot be built: it has two shape variables", example)
        require_rank(len(dims), str(result))
        return result

    @functools.cached_property
    def fixes_shape(self) -> bool:
        """Whether a size is bound at compile time, so that each shape needs its own code."""
        return any(isinstance(dim, TypeVar | TypeVarTuple) for dim in self.dims or ())

    def dims_for(self, rank: int) -> list[object]:
        """The dim of each axis. A shape variable (`*Shape`) repeats for all the axes left over."""
        if self.dims is None:
            return [None] * rank
        spare = rank - len(self.dims) + 1
        return [d for d in self.dims for _ in range(spare if isinstance(d, TypeVarTuple) else 1)]

    def __repr__(self) -> str:
        items = [] if self.dtype is None and not self.dims else [self.dtype, *(self.dims or ())]
        return self.holder.__name__ + (f"[{', '.join(map(written, items))}]" if items else "")


def require_rank(rank: int, what: str) -> None:
    if rank > limits.RANK:
        raise CompileError(
            f"{what} has {rank} dimensions, and the limit is {limits.RANK}",
            "reshape it to merge neighbouring dimensions",
        )


def written(annotation: object) -> str:
    """An annotation as its author would write it."""
    if isinstance(annotation, TypeVarTuple):
        return "*" + annotation.__name__
    if typing.get_args(annotation):
        members = ", ".join(map(written, typing.get_args(annotation)))
        return f"{written(typing.get_origin(annotation))}[{members}]"
    if isinstance(annotation, type | TypeVar):
        return annotation.__name__
    return "..." if annotation is ... else repr(annotation)
