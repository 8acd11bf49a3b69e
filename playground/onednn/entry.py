"""One record of a log: a primitive or a kernel that was created or run."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from playground.onednn import fields, problems
from playground.onednn.attributes import Attributes
from playground.onednn.descriptors import MemoryDescriptor
from playground.onednn.fields import FrozenMap

# What a graph partition's `aux` holds, in the order of its line. Since 3.13 it has
# "scratchpad" too.
PARTITION_FIELDS = ("id", "ops", "formats", "tensors", "fpm", "backend")
_NO_ATTRIBUTES = Attributes()


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Entry:
    """`str(entry)` is its line in today's format, which parses back to an equal entry.

    Entries are equal whatever their time, timestamp, version, line and `extra`, the layouts that
    the library chose, and the release whose spelling `prim_kind` and `shapes` have.

    operation: as logged, such as "exec" or "create:cache_miss".
    component: "primitive", "ukernel", "graph" for a partition, or "kernel" for one of our own.
    version: that of the format it was read from, 0 or 1.
    line: where it was read from, counting from 1.
    extra: the fields of its line that we do not know, as they were logged.
    """

    operation: str
    engine: str
    prim_kind: str
    impl: str = ""
    prop_kind: str = "undef"
    descriptors: tuple[MemoryDescriptor, ...] = ()
    attributes: Attributes = _NO_ATTRIBUTES
    aux: Mapping[str, str] = FrozenMap()
    shapes: str = ""
    time_ms: float | None = None
    timestamp_ms: float | None = None
    component: str = "primitive"
    version: int = 1
    line: int | None = None
    extra: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if type(self.aux) is not FrozenMap or type(self.descriptors) is not tuple:
            object.__setattr__(self, "aux", FrozenMap(self.aux))
            object.__setattr__(self, "descriptors", tuple(self.descriptors))

    @property
    def event(self) -> str:
        """The total that its time belongs to: "exec", "create", "create_nested", "graph_exec"...

        These are kept apart because a partition's time includes that of its primitives, and a
        creation's time includes that of the nested ones.
        """
        event = self.operation.partition(":")[0]
        return f"graph_{event}" if self.is_partition else event

    @property
    def is_partition(self) -> bool:
        """False for a graph's single op, whose time is part of a partition's like a primitive's."""
        return self.component == "graph" and "outputs" not in self.aux

    @property
    def kind(self) -> str:
        """`prim_kind`, as the current release of oneDNN names it."""
        return self.prim_kind if self.component == "kernel" else self.prim_kind.removesuffix("_v2")

    @property
    def dims(self) -> tuple[problems.Dims, ...]:
        """`shapes` as numbers, with None for a size that is given at run time."""
        return problems.dims_of("" if self.component == "kernel" else self.kind, self.shapes)

    def descriptor(self, *args: str) -> MemoryDescriptor | None:
        """The first tensor that has one of these names and is present."""
        return next((d for d in self.descriptors if d.arg in args and not d.is_absent), None)

    @property
    def aux_text(self) -> str:
        return " ".join(f"{key}:{value}" for key, value in self.aux.items())

    def _identity(self) -> Hashable:
        ours = self.component == "kernel"
        shapes = self.shapes if ours else problems.as_of_today(self.kind, self.shapes)
        what = self.component, self.operation, self.engine, self.kind, self.impl, self.prop_kind
        # Some releases list the tensors that a primitive lacks, and others do not.
        present = tuple(each for each in self.descriptors if not each.is_absent)
        return what, present, self.attributes, self.aux, shapes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __str__(self) -> str:
        marker = "playground_verbose" if self.component == "kernel" else "onednn_verbose"
        stamp = [] if self.timestamp_ms is None else [f"{self.timestamp_ms:.6f}"]
        time = [] if self.time_ms is None else [fields.shown(self.time_ms)]
        if self.is_partition:
            id_, ops, formats, tensors, fpm, backend = (self.aux[key] for key in PARTITION_FIELDS)
            body = [id_, self.prim_kind, ops, formats, tensors, f"fpm:{fpm}"]
            if "scratchpad" in self.aux:
                body.append(f"scratchpad:{self.aux['scratchpad']}")
            body += [self.impl, backend]
        elif self.component == "graph":
            lists = ("attrs", "inputs", "outputs") if self.aux["attrs"] else ("inputs", "outputs")
            body = [f"{self.prim_kind}({self.aux['name']})", self.aux["id"]]
            body += [f"{key}:{{{self.aux[key]}}}" for key in lists]
        else:
            tensors = " ".join(map(str, self.descriptors))
            body = [self.prim_kind, self.impl, self.prop_kind, tensors]
            body += [str(self.attributes), self.aux_text, self.shapes]
        head = [marker, "v1", *stamp, self.component, self.operation, self.engine]
        return ",".join([*head, *body, *time, *self.extra])

    def __repr__(self) -> str:
        return f"<Entry {self}>"
