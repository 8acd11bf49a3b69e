"""The variables of a function while it is traced."""

from __future__ import annotations

import ast
import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from playground.language import scope
from playground.language.scope import Cell
from playground.language.tensors import Tensor
from playground.language.values import Unusable, Value
from playground.language.views import FromEnd

UNBOUND = Unusable("is read before it is assigned", "give it a value first")

# Jumps become hidden variables, since `scf` has no way to leave a region early.
RETURNED, RESULT = "$returned", "$result"


class Flow(enum.Flag):
    """The ways in which threads can leave a statement."""

    NEXT = enum.auto()
    BREAK = enum.auto()
    CONTINUE = enum.auto()
    RETURN = enum.auto()


class KernelList(list[object], Cell):
    """A list made in a kernel. Its length is fixed across run-time branches and loops."""

    def __init__(self, items: Iterable[object] = ()) -> None:
        Cell.__init__(self, tuple(items))
        # If it stands for an iterator such as `enumerate(a_list)`, this makes that iterator.
        self.lazy: Callable[[], Iterable[object]] | None = None

    def live(self) -> Iterable[object]:
        """Its items, each read when its turn comes, since a loop's body may change a later one."""
        return self.lazy() if self.lazy else self

    @property
    def state(self) -> tuple[object, ...]:
        return tuple(self)

    @state.setter
    def state(self, items: Iterable[object] | Unusable) -> None:
        if isinstance(items, Unusable):
            raise items.error("the list")
        self[:] = items

    def __pg_examples__(self) -> list[object]:
        return [[]]

    def unusable_state(self) -> object:
        return (scope.MAYBE_CHANGED,) * len(self)

    __hash__ = object.__hash__  # type: ignore[assignment]


# To index or loop over one of these runs none of the user's code.
BUILT_IN_SEQUENCES = (tuple, list, KernelList, str, range)


@dataclass
class Loop:
    """A loop being traced."""

    # The names of the hidden variables that record a `break` and a `continue`.
    broke: str
    continued: str
    # Variables that have no value at some `break` or `continue`, so may have none after the loop.
    missing: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Frame:
    """One call of the kernel, a helper, a nested function or a comprehension."""

    node: ast.AST
    label: str | None  # None for our own functions, whose ops are blamed on the caller.
    local_names: frozenset[str]
    function: object = None  # Set if there is no `outer` frame to find names in.
    outer: Frame | None = None
    generics: dict[object, object] = field(default_factory=dict)
    variables: dict[str, Cell] = field(default_factory=dict)
    loops: list[Loop] = field(default_factory=list)
    serial: int = field(default_factory=scope.next_serial)

    def cell(self, name: str) -> Cell:
        if name not in self.variables:
            self.variables[name] = Cell(UNBOUND, name, serial=self.serial)
        return self.variables[name]

    def __getitem__(self, name: str) -> Any:
        return self.cell(name).state

    def __setitem__(self, name: str, value: object) -> None:
        value = computed(value)
        give_name(value, name)
        self.cell(name).assign(value)

    def owns(self, cell: Cell) -> bool:
        """Whether this is one of the user's variables here."""
        return self.variables.get(cell.name) is cell and not cell.name.startswith("$")


def computed(value: object) -> object:
    """The value as a variable holds it, where a negative literal no longer counts from the end."""
    if isinstance(value, FromEnd):
        return int(value)
    if type(value) is tuple and any(isinstance(item, FromEnd) for item in value):
        return tuple(map(computed, value))
    return value


def give_name(value: object, name: str) -> None:
    """Name an SSA value, or a tensor, after the first variable that it is assigned to."""
    name = name.lstrip("$")
    if isinstance(value, Tensor):
        value.label = value.label or name
        value = getattr(value.state.view, "buffer", None)
    if isinstance(value, Value) and not value.ir.location.is_a_name():
        located = ir.Location.name(name, value.ir.location)
        if isinstance(value.ir.owner, ir.Block):
            ir.BlockArgument(value.ir).set_location(located)
        else:
            value.ir.owner.location = located
