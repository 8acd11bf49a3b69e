"""Reads an MLIR op's name, types and attributes into plain data for an `Instruction`."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import arith, llvm

from playground.ir import edit
from playground.ir.locations import name_of
from playground.ir.pass_manager import Refusal
from playground.language import hooks
from playground.sim.values import DTYPES, parse_type

_DYNAMIC_INDEX = -(2**31)

# The `llvm` dialect says much that `arith` and `math` say too.
_SYNONYMS = {
    f"llvm.{theirs}": ours
    for dialect, prefix, pairs in (
        ("arith", "", "add:addi sub:subi mul:muli sdiv:divsi udiv:divui srem:remsi urem:remui"),
        ("arith", "", "and:andi or:ori xor:xori shl:shli ashr:shrsi lshr:shrui icmp:cmpi"),
        ("arith", "", "fadd:addf fsub:subf fmul:mulf fdiv:divf frem:remf fneg:negf fcmp:cmpf"),
        ("arith", "", "sext:extsi zext:extui trunc:trunci fpext:extf fptrunc:truncf select"),
        ("arith", "", "sitofp uitofp fptosi fptoui bitcast mlir.constant:constant"),
        ("arith", "", "mlir.zero:constant mlir.undef:constant mlir.poison:constant"),
        ("arith", "intr.", "smax:maxsi smin:minsi umax:maxui umin:minui maxnum:maxnumf"),
        ("arith", "intr.", "minnum:minnumf maximum:maximumf minimum:minimumf"),
        ("math", "intr.", "abs:absi fabs:absf ctpop ctlz cttz copysign fma fmuladd:fma sqrt"),
        ("math", "intr.", "exp exp2 log log2 log10 sin cos tan sinh cosh tanh asin acos atan"),
        ("math", "intr.", "atan2 pow:powf powi:fpowi floor ceil trunc round roundeven"),
        ("math", "intr.", "rint:roundeven nearbyint:roundeven"),
    )
    for pair in pairs.split()
    for theirs, ours in [(prefix + pair.split(":")[0], f"{dialect}.{pair.split(':')[-1]}")]
} | {
    hooks.FAIL: "fail",
    hooks.EMIT: "emit",
    hooks.CLAIM: "claim",
    hooks.POLL: "poll",
    "ub.poison": "arith.constant",
    "vector.fma": "math.fma",
    "vector.bitcast": "arith.bitcast",
    "llvm.extractelement": "vector.extract",
    "llvm.freeze": "copy",
    "llvm.addrspacecast": "copy",
    "vector.shape_cast": "copy",
    "llvm.nvvm.ex2.approx": "math.exp2",
    "llvm.nvvm.ex2.approx.f": "math.exp2",
    "llvm.nvvm.ex2.approx.ftz.f": "llvm.nvvm.ex2.approx.ftz",
    "llvm.nvvm.rcp.approx.ftz.f": "nvvm.rcp.approx.ftz.f",
}


def name_of_op(op: ir.OpView) -> str:
    name = hooks.called(op) or edit.name(op)
    if name == "nvvm.barrier" and not (len(op.operands) or len(op.results)):
        return "nvvm.barrier0"
    if name == "llvm.call_intrinsic":  # Its name may end in its types, as in `llvm.ctpop.i32`.
        called = re.sub(r"(\.(v\d+)?(i|f|bf)\d+)+$", "", op.attributes["intrin"].value)
        name = called if ".nvvm." in called else called.replace("llvm.", "llvm.intr.", 1)
    return _SYNONYMS.get(name, name)


def operands(op: ir.OpView) -> list[ir.Value]:
    """As intrinsics, three ops have a last operand that only lets LLVM assume more."""
    given = list(op.operands)
    return given[:1] if name_of_op(op) in ("math.absi", "math.ctlz", "math.cttz") else given


def type_name(type_: ir.Type, op: ir.OpView) -> str:
    text = str(type_)
    if text == "index" or text.startswith("!llvm.ptr"):
        return "i64"
    if text.startswith("!llvm.struct"):
        return "struct"
    if isinstance(type_, ir.VectorType) and type_.rank == 1:
        return f"{type_.shape[0]}x{type_name(type_.element_type, op)}"
    if text not in DTYPES:
        raise Refusal.at(
            op,
            f"the simulator cannot run {edit.name(op)} on the type {text}",
            'use a pg dtype or a 1-D vector of one, or run this kernel on the "cuda" target',
        )
    return text


def is_ours(branch: ir.OpView) -> bool:
    """Whether a branch is a check that the compiler added."""
    return "pg.check" in branch.attributes


def fields(op: ir.OpView) -> list[str]:
    """The types in the struct that `op` gives."""
    names = [type_name(each, op) for each in llvm.StructType(op.result.type).body]
    if "struct" in names:
        raise Refusal.at(op, "the simulator cannot nest structs", "use one flat struct")
    return names


def attributes(op: ir.OpView, name: str) -> dict[str, Any]:
    given = op.attributes
    found: dict[str, Any] = {}
    if name == "arith.constant":
        found["bits"] = _bits(op)
        if type_name(op.result.type, op) == "struct":
            found["fields"] = fields(op)
    elif name in ("arith.cmpi", "arith.cmpf"):
        # Both dialects number their predicates alike.
        names = arith.CmpIPredicate if name == "arith.cmpi" else arith.CmpFPredicate
        found["predicate"] = names(given["predicate"].value).name.lower()
    elif name == "arith.truncf" and "roundingmode" in given:
        found["rounding"] = arith.RoundingMode(given["roundingmode"].value).name
    elif name in ("llvm.load", "llvm.store", "llvm.atomicrmw", "llvm.cmpxchg"):
        found = _access(op)
    elif name == "llvm.getelementptr":
        found = _pointer_steps(op)
    elif name == "llvm.alloca":
        count = edit.constant_of(op.operands[0])
        if count is None:
            raise Refusal.at(op, "llvm.alloca needs a constant size here", "use pg.registers")
        size = _size_of(given["elem_type"].value, op)
        found = {"name": name_of(op.result), "count": count, "itemsize": size}
    elif name in ("llvm.ptrtoint", "llvm.inttoptr"):
        pointer = op.result if name == "llvm.inttoptr" else op.operands[0]
        found["space"] = llvm.PointerType(pointer.type).address_space
    elif name == "arith.bitcast":
        types = op.operands[0].type, op.result.type
        if edit.size_of(types[0]) != edit.size_of(types[1]):
            raise Refusal.at(
                op, "the simulator cannot pack i1 into bits", "use shifts, or pg.ballot"
            )
        if len({parse_type(type_name(each, op))[0] for each in types}) == 1:
            found["same_shape"] = True
    elif name.endswith("_strided_slice"):
        found["start"] = given["offsets"][0].value
    elif name == "vector.reduction":
        found["length"] = op.operands[0].type.shape[0]
    elif name == "nvvm.shfl.sync":
        found["with_validity"] = "return_value_and_is_valid" in given
    for key in ("static_position", "position", "mask"):
        if key in given:
            found[key.removeprefix("static_")] = list(given[key])
    if "kind" in given:
        found["kind"] = re.findall(r"\w+", str(given["kind"]))[-1]
    return found


def _bits(op: ir.OpView) -> list[int]:
    """The bytes of a constant as unsigned integers, one for each element."""
    type_ = type_name(op.result.type, op)
    if edit.name(op) not in ("arith.constant", "llvm.mlir.constant") or type_ == "struct":
        return [0]
    value, dtype = op.attributes["value"], DTYPES[type_.rpartition("x")[2]]
    if isinstance(value, ir.DenseElementsAttr):
        numbers = [value.get_splat_value().value] if value.is_splat else _elements(value, op)
    else:
        numbers = [value.value]
    if dtype.kind in "ib":
        return [
            int(number) % (2 if dtype.kind == "b" else 256**dtype.itemsize) for number in numbers
        ]
    with np.errstate(all="ignore"):
        return list(np.array(numbers).astype(dtype).view(f"u{dtype.itemsize}").tolist())


def _elements(dense: ir.DenseElementsAttr, op: ir.OpView) -> list[Any]:
    # The bindings cannot index a dense attribute of 16-bit floats, but they can parse its text.
    items = str(dense).partition("[")[2].partition("]")[0].split(",")
    element = op.result.type.element_type
    suffix = "" if str(element) == "i1" else f" : {element}"
    return [ir.Attribute.parse(item.strip() + suffix).value for item in items]


def _access(op: ir.OpView) -> dict[str, Any]:
    name, given = edit.name(op), op.attributes
    moved = op.result if name == "llvm.load" else op.operands[0 if name == "llvm.store" else 1]
    pointer = op.operands[1 if name == "llvm.store" else 0]
    nbytes = _size_of(moved.type, op)
    if type_name(moved.type, op) == "struct":
        raise Refusal.at(op, "the simulator cannot move a whole struct", "move each of its fields")
    ordered = "ordering" in given and given["ordering"].value != llvm.AtomicOrdering.not_atomic
    found = {
        "access": "load" if name == "llvm.load" else "store",
        "type": type_name(moved.type, op),
        "nbytes": nbytes,
        "alignment": given["alignment"].value if "alignment" in given else nbytes & -nbytes,
        "tensor": given["pg.tensor"].value if "pg.tensor" in given else None,
        "space": llvm.PointerType(pointer.type).address_space,
    }
    if name == "llvm.atomicrmw":
        found["atomic"] = llvm.AtomicBinOp(given["bin_op"].value).name.lstrip("_")
    elif name == "llvm.cmpxchg":
        found["atomic"] = "cas"
    elif ordered or "volatile_" in given:
        found["atomic"] = "load" if name == "llvm.load" else "xchg"
    if "atomic" in found:
        found["observed"] = any(map(_is_observed, op.results))
    return found


def _is_observed(value: ir.Value) -> bool:
    """Whether the kernel looks at a value, other than to hand it out of one of our checks."""
    for use in value.uses:
        user = use.owner
        if edit.name(user) == "scf.yield" and is_ours(user.operation.parent):
            if _is_observed(user.operation.parent.results[use.operand_number]):
                return True
        else:
            return True
    return False


def _size_of(type_: ir.Type, op: ir.OpView) -> int:
    if inner := _array_of(type_):
        return inner[0] * _size_of(inner[1], op)
    if type_name(type_, op) == "struct":
        raise Refusal.at(
            op,
            "the simulator cannot lay a struct out in memory",
            'use one array for each field, or run this kernel on the "cuda" target',
        )
    return edit.size_of(type_)


def _array_of(type_: ir.Type) -> tuple[int, ir.Type] | None:
    match = re.fullmatch(r"!llvm\.array<(\d+) x (.*)>", str(type_))
    if match is None:
        return None
    prefix = "!llvm." if match[2].startswith(("array", "ptr", "struct")) else ""
    return int(match[1]), ir.Type.parse(prefix + match[2])


def _pointer_steps(op: ir.OpView) -> dict[str, Any]:
    """A GEP as a constant number of bytes, and the bytes that each run-time index stands for."""
    type_, offset, scales = op.attributes["elem_type"].value, 0, []
    for index in op.attributes["rawConstantIndices"]:
        if index == _DYNAMIC_INDEX:
            scales.append(_size_of(type_, op))
        else:
            offset += index * _size_of(type_, op)
        if inner := _array_of(type_):
            type_ = inner[1]
        elif isinstance(type_, ir.VectorType):
            type_ = type_.element_type
    found: dict[str, Any] = {"offset": offset, "scales": scales}
    if "pg.buffer" in op.attributes:
        buffer = op.attributes["pg.buffer"]
        shape = buffer["type"].value
        found["buffer"] = buffer["name"].value, shape.shape, edit.size_of(shape.element_type)
    return found
