"""The pass that makes a kernel safe to get wrong."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, memref, scf

from playground.ir import edit
from playground.ir.locations import spans_of, tensor_name
from playground.ir.pass_manager import Facts, Pass, Site
from playground.ir.ranges import Ranges, Term
from playground.language import hooks
from playground.language.checks import DIVISION_BY_ZERO
from playground.language.constants import constant

# Where each access has its memref. The indices follow it.
MEMREF_OPERAND = {
    "memref.load": 0,
    "memref.store": 1,
    "memref.atomic_rmw": 1,
    "memref.generic_atomic_rmw": 0,
    "vector.load": 0,
    "vector.store": 1,
}
DIVISIONS = {f"arith.{each}" for each in ("divsi", "divui", "floordivsi", "remsi", "remui")}
_TESTED = {*MEMREF_OPERAND, *DIVISIONS, "memref.subview", "func.call"}


@dataclass(frozen=True)
class InsertChecks(Pass):
    """Puts each index and integer division under a test, unless a guard already proves it safe.

    A failed test skips the access and records who failed and why. It never traps, because a trap
    would poison CUDA for the rest of the process.
    """

    name = "insert-checks"

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        checker = _Checker(Ranges(kernel), facts)
        checker.block(edit.body(kernel))
        _drop_requirements(module)
        return f"{len(facts.sites)} checks inserted; {checker.proven} proven and left out"


@dataclass(frozen=True)
class DropChecks(Pass):
    """Removes every `assert`, and the language's own checks, because `checked=False` was given.

    The kernel is then as quick, and as unsafe, as one in CUDA C++.
    """

    name = "drop-checks"
    looks_for = (hooks.REQUIRE,)

    def run(self, module: ir.Module, facts: Facts) -> None:
        _drop_requirements(module)


def _drop_requirements(module: ir.Module) -> None:
    for op in reversed(edit.find(module.operation, {"func.func", "func.call"})):
        declares = edit.name(op) == "func.func" and op.name.value == hooks.REQUIRE
        if declares or hooks.called(op) == hooks.REQUIRE:
            op.erase()


def dropped_axes(subview: ir.OpView) -> list[int]:
    """The axes that a subview indexes with an integer, and so removes."""
    sizes = list(subview.attributes["static_sizes"])
    return [axis for axis, size in enumerate(sizes) if size == 1][
        : len(sizes) - subview.result.type.rank
    ]


class _Test(NamedTuple):
    passes: ir.Value
    site: int
    a: ir.Value
    b: ir.Value


@dataclass
class _Checker:
    ranges: Ranges
    facts: Facts
    proven: int = 0

    def block(self, block: ir.Block) -> None:
        for op in list(block):
            if (name := edit.name(op)).startswith(edit.MACHINE_DIALECTS):
                continue
            self._descend(op)
            self.ranges.visit(op)
            if name not in _TESTED:
                continue
            with edit.before(op):
                if tests := list(self._tests(op)):
                    self._guard(op, tests)

    def _descend(self, op: ir.OpView) -> None:
        ranges, name = self.ranges, edit.name(op)
        for side, block in enumerate(edit.blocks(op)):
            with ranges.scope():
                if name == "scf.if":
                    ranges.assume(op.operands[0], side == 0)
                elif name == "scf.for":
                    counter = ranges.term(block.arguments[0])
                    ranges.assume_at_most(ranges.term(op.operands[0]), counter)
                    ranges.assume_at_most(counter, ranges.term(op.operands[1]), 1)
                self.block(block)

    def _site(self, op: ir.OpView, kind: str, message: str, fix: str) -> int:
        self.facts.sites.append(Site(kind, message, fix, spans_of(op.location)))
        return len(self.facts.sites) - 1

    def _tests(self, op: ir.OpView) -> Iterator[_Test]:
        name, operands = edit.name(op), list(op.operands)
        if "pg.safe" in op.attributes:
            return
        if name in MEMREF_OPERAND:
            tensor, *indices = operands[MEMREF_OPERAND[name] :]
            for axis, index in enumerate(indices):
                yield from self._bounds(op, tensor, axis, index, 0)
            if name.startswith("vector."):
                width = (op.results or operands)[0].type.shape[0]
                yield from self._bounds(op, tensor, len(indices) - 1, indices[-1], width - 1)
        elif name == "memref.subview" and len(op.offsets) == operands[0].type.rank:
            for axis in dropped_axes(op):
                yield from self._bounds(op, operands[0], axis, op.offsets[axis], 0)
        elif name in DIVISIONS and not isinstance(op.result.type, ir.VectorType):
            if not self.ranges.is_nonzero(operands[1]):
                zero = constant(0, operands[1].type)
                passes = arith.cmpi(arith.CmpIPredicate.ne, operands[1], zero)
                site = self._site(op, "division", *DIVISION_BY_ZERO)
                yield _Test(passes, site, edit.integer(0), edit.integer(0))
        elif hooks.called(op) == hooks.REQUIRE:
            if self.ranges.decide(operands[0]):
                self.proven += 1
            else:
                texts = (op.attributes[f"pg.{key}"].value for key in ("kind", "message", "fix"))
                yield _Test(operands[0], self._site(op, *texts), *operands[1:])

    def _bounds(
        self, op: ir.OpView, tensor: ir.Value, axis: int, index: ir.Value, beyond: int
    ) -> Iterator[_Test]:
        ranges = self.ranges
        term = ranges.term(index)
        if ranges.at_most(Term(0, 0), term) and ranges.at_most(
            term, ranges.extent(tensor, axis), 1 + beyond
        ):
            self.proven += 1
            return
        position = edit.as_i64(index)
        if beyond:
            position = arith.addi(position, edit.integer(beyond))
        if tensor.type.is_dynamic_dim(axis):
            extent = edit.as_i64(memref.dim(tensor, constant(axis, ir.IndexType.get())))
        else:
            extent = edit.integer(tensor.type.shape[axis])
        title = tensor_name(op, tensor)
        subject, size = title, f"len({title})"
        if tensor.type.rank > 1:
            subject, size = f"axis {axis} of {title}", f"{title}.shape[{axis}]"
        site = self._site(
            op,
            "bounds",
            f"index {{0}} is out of bounds for {subject}, whose extent is {{1}}",
            f"guard the access, as in `if 0 <= i < {size}:`",
        )
        # A negative index is a huge unsigned one, so one comparison covers both ends.
        yield _Test(arith.cmpi(arith.CmpIPredicate.ult, position, extent), site, position, extent)

    def _guard(self, op: ir.OpView, tests: list[_Test]) -> None:
        passes = reduce(arith.andi, (test.passes for test in tests))
        moves = edit.name(op) not in ("memref.subview", "func.call")
        results = list(op.results) if moves else []
        guard = scf.IfOp(passes, [each.type for each in results], has_else=True, loc=op.location)
        guard.attributes["pg.check"] = ir.UnitAttr.get()
        for old, new in zip(results, guard.results, strict=True):
            old.replace_all_uses_with(new)
        if moves:
            guard.then_block.append(op)
        elif edit.name(op) == "memref.subview" and len(op.sizes):
            # A row that is not there becomes an empty view, so nothing can be reached through it.
            size = arith.select(passes, edit.as_i64(op.sizes[0]), edit.integer(0))
            op.operands[1 + len(op.offsets)] = arith.index_cast(ir.IndexType.get(), size)
        with ir.InsertionPoint(guard.then_block):
            scf.yield_(results)
        with ir.InsertionPoint(guard.else_block):
            report = [edit.integer(tests[-1].site, 32), tests[-1].a, tests[-1].b]
            for test in reversed(tests[:-1]):
                own = edit.integer(test.site, 32), test.a, test.b
                report = [
                    arith.select(test.passes, *pair) for pair in zip(report, own, strict=True)
                ]
            hooks.call(hooks.FAIL, report)
            scf.yield_([constant(0, each.type) for each in results])
