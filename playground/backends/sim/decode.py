"""Reads an MLIR op's name, types and attributes into plain data for an `Instruction`."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
from mlir import ir
from mlir.dialects import arith, llvm, nvvm

from playground.ir import edit
from playground.ir.attributes import BUFFER, CHECK, CHECKED_PTX, TENSOR
from playground.ir.locations import name_of
from playground.ir.pass_manager import Refusal
from playground.language import hooks
from playground.sim.loader import inline
from playground.sim.program import SHARED_SPACE
from playground.sim.values import DTYPES, parse_type

USE_A_GPU = 'run this kernel on the "cuda" target'
_DYNAMIC_INDEX = -(2**31)

# Many `llvm` ops mean the same as one of `arith` or `math`. "add:addi" stands for `llvm.add` and
# `arith.addi`, and a single word for an op that has one name in both dialects.
_SYNONYMS = {
    prefix + pair.split(":")[0]: f"{dialect}.{pair.split(':')[-1]}"
    for prefix, dialect, pairs in (
        ("llvm.", "arith", "add:addi sub:subi mul:muli sdiv:divsi udiv:divui srem:remsi"),
        ("llvm.", "arith", "urem:remui and:andi or:ori xor:xori shl:shli ashr:shrsi lshr:shrui"),
        ("llvm.", "arith", "fadd:addf fsub:subf fmul:mulf fdiv:divf frem:remf fneg:negf fcmp:cmpf"),
        ("llvm.", "arith", "sext:extsi zext:extui trunc:trunci fpext:extf fptrunc:truncf select"),
        ("llvm.", "arith", "icmp:cmpi sitofp uitofp fptosi fptoui bitcast"),
        ("llvm.mlir.", "arith", "constant zero:constant undef:constant poison:constant"),
        ("llvm.intr.", "arith", "smax:maxsi smin:minsi umax:maxui umin:minui maxnum:maxnumf"),
        ("llvm.intr.", "arith", "minnum:minnumf maximum:maximumf minimum:minimumf"),
        ("llvm.intr.", "math", "abs:absi fabs:absf ctpop ctlz cttz copysign fma fmuladd:fma sqrt"),
        ("llvm.intr.", "math", "exp exp2 log log2 log10 sin cos tan sinh cosh tanh asin acos atan"),
        ("llvm.intr.", "math", "atan2 pow:powf powi:fpowi floor ceil trunc round roundeven"),
        ("llvm.intr.", "math", "rint:roundeven nearbyint:roundeven"),
    )
    for pair in pairs.split()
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
    """The name under which the engine knows this op."""
    name = hooks.called(op) or edit.name(op)
    if isinstance(op, nvvm.BarrierOp) and op.barrierId is None and op.numberOfThreads is None:
        if edit.enum_name(op, "reductionOp", "popc") == "popc":
            return "nvvm.barrier0"
    if CHECKED_PTX.is_on(op):
        return inline.OP
    if name == "llvm.inline_asm":  # decode_hardware.py has wgmma, and asm with no text.
        text = edit.str_attr(op, "asm_string")
        return inline.OP if text.strip() and "wgmma" not in text else name
    if name == "llvm.call_intrinsic":  # Its name may end in its types, as in `llvm.ctpop.i32`.
        called = re.sub(r"(\.(v\d+)?(i|f|bf)\d+)+$", "", edit.str_attr(op, "intrin"))
        name = called if ".nvvm." in called else called.replace("llvm.", "llvm.intr.", 1)
    return _SYNONYMS.get(name, name)


def operands(op: ir.OpView) -> list[ir.Value]:
    """As intrinsics, three ops have a last operand that only lets LLVM assume more."""
    given = list(op.operands)
    if edit.name(op) == "nvvm.redux.sync":  # The engine takes the mask first.
        return given[::-1]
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
        message = f"the simulator cannot run {edit.name(op)} on the type {text}"
        raise Refusal.at(op, message, f"use a pg dtype or a 1-D vector of one, or {USE_A_GPU}")
    return text


def fields(op: ir.OpView) -> list[str]:
    """The types in the struct that `op` gives."""
    struct = llvm.StructType(op.result.type)  # type: ignore[attr-defined]  # The stubs lack it.
    names = [type_name(each, op) for each in struct.body]
    if "struct" in names:
        raise Refusal.at(op, "the simulator cannot nest structs", "use one flat struct")
    return names


def attributes(op: ir.OpView, name: str) -> dict[str, object]:
    given = op.attributes
    found: dict[str, object] = {}
    if name == "arith.constant":
        found["bits"] = _bits(op)
        if type_name(op.result.type, op) == "struct":
            found["fields"] = fields(op)
    elif name in ("arith.cmpi", "arith.cmpf"):
        # Both dialects number their predicates alike.
        names = arith.CmpIPredicate if name == "arith.cmpi" else arith.CmpFPredicate
        found["predicate"] = names(edit.int_attr(op, "predicate")).name.lower()
    elif name == "arith.truncf" and "roundingmode" in given:
        found["rounding"] = arith.RoundingMode(edit.int_attr(op, "roundingmode")).name
    elif name in ("llvm.load", "llvm.store", "llvm.atomicrmw", "llvm.cmpxchg"):
        found = _access(op)
    elif name == "llvm.getelementptr":
        found = _pointer_steps(op)
    elif name == "llvm.alloca":
        count = edit.constant_of(op.operands[0])
        if count is None:
            raise Refusal.at(op, "llvm.alloca needs a constant size here", "use pg.registers")
        size = _size_of(edit.type_attr(op, "elem_type"), op)
        found = {"name": name_of(op.result), "count": count, "itemsize": size}
    elif name == "llvm.mlir.addressof" and edit.address_space(op.result) != SHARED_SPACE:
        found["constants"] = _contents_of_global(op).hex()
    elif name in ("llvm.ptrtoint", "llvm.inttoptr"):
        pointer = op.result if name == "llvm.inttoptr" else op.operands[0]
        found["space"] = edit.address_space(pointer)
    elif name == "arith.bitcast":
        types = op.operands[0].type, op.result.type
        if edit.size_of(types[0]) != edit.size_of(types[1]):
            fix = "use shifts, or pg.ballot"
            raise Refusal.at(op, "the simulator cannot pack i1 into bits", fix)
        if len({parse_type(type_name(each, op))[0] for each in types}) == 1:
            found["same_shape"] = True
    elif name.endswith("_strided_slice"):
        found["start"] = edit.ints_attr(op, "offsets")[0]
    elif name == "vector.reduction":
        found["length"] = edit.shape(op.operands[0])[0]
    elif name == "nvvm.barrier0" and len(op.results):
        found["reduction"] = "popc"
    elif name == "nvvm.match.sync":
        found["only_mask"] = type_name(op.result.type, op) != "struct"
    elif name == "nvvm.shfl.sync":
        found["with_validity"] = "return_value_and_is_valid" in given
    for key in ("static_position", "position", "mask"):
        if key in given:
            found[key.removeprefix("static_")] = list(edit.ints_attr(op, key))
    if "kind" in given:
        found["kind"] = edit.enum_name(op, "kind")
    if name == "nvvm.redux.sync":
        found = _reduction(op)
    return found


def _reduction(op: ir.OpView) -> dict[str, object]:
    kind = edit.enum_name(op, "kind")
    if kind in ("fmin", "fmax"):
        raise Refusal.at(op, "the simulator has no redux on floats", "use pg.warp_reduce")
    return {"kind": kind.removeprefix("u"), "is_signed": kind in ("min", "max")}


def _contents_of_global(address: ir.OpView) -> bytes:
    """The bytes of the constant array whose address this op gives."""
    module = edit.parent(address)
    while edit.name(module) != "gpu.module":
        module = edit.parent(module)
    variable = ir.SymbolTable(module.operation)[edit.str_attr(address, "global_name")]
    given = variable.attributes
    if "constant" not in given or not isinstance(value := given.get("value"), ir.StringAttr):
        message = "the simulator has no global variables but constant strings of bytes"
        raise Refusal.at(address, message, f"pass an array as an argument, or {USE_A_GPU}")
    return value.value_bytes


def _bits(op: ir.OpView) -> list[int]:
    """The bytes of a constant as unsigned integers, one for each element."""
    type_ = type_name(op.result.type, op)
    if edit.name(op) not in ("arith.constant", "llvm.mlir.constant") or type_ == "struct":
        return [0]
    value, dtype = op.attributes["value"], DTYPES[type_.rpartition("x")[2]]
    number = edit.number_of(op.result)
    numbers = list(_elements(value, op)) if number is None else [number]
    if dtype.kind in "ib":
        modulus = 2 if dtype.kind == "b" else 256**dtype.itemsize
        return [int(each) % modulus for each in numbers]
    with np.errstate(all="ignore"):
        return list(np.array(numbers).astype(dtype).view(f"u{dtype.itemsize}").tolist())


def _elements(dense: ir.Attribute, op: ir.OpView) -> Iterator[float]:
    # The bindings cannot index a dense attribute of 16-bit floats, but they can parse its text.
    element = edit.element_type(op.result)
    suffix = "" if str(element) == "i1" else f" : {element}"
    for item in str(dense).partition("[")[2].partition("]")[0].split(","):
        number = ir.Attribute.parse(item.strip() + suffix)
        assert isinstance(number, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr)
        yield number.value


def _access(op: ir.OpView) -> dict[str, object]:
    name, given = edit.name(op), op.attributes
    if name == "llvm.load":
        pointer, moved = op.operands[0], op.result.type
    elif name == "llvm.store":
        pointer, moved = op.operands[1], op.operands[0].type
    else:
        pointer, moved = op.operands[0], op.operands[1].type
    nbytes = _size_of(moved, op)
    ordering = edit.int_attr(op, "ordering") if "ordering" in given else None
    found: dict[str, object] = {
        "access": "load" if name == "llvm.load" else "store",
        "type": type_name(moved, op),
        "nbytes": nbytes,
        "alignment": edit.int_attr(op, "alignment") if "alignment" in given else nbytes & -nbytes,
        "tensor": TENSOR.get(op),
        "space": edit.address_space(pointer),
    }
    if name == "llvm.atomicrmw":
        found["atomic"] = llvm.AtomicBinOp(edit.int_attr(op, "bin_op")).name.lstrip("_")
    elif name == "llvm.cmpxchg":
        found["atomic"] = "cas"
    elif ordering not in (None, llvm.AtomicOrdering.not_atomic) or "volatile_" in given:
        found["atomic"] = "load" if name == "llvm.load" else "xchg"
    if "atomic" in found:
        found["observed"] = any(map(_is_observed, op.results))
    return found


def _is_observed(value: ir.Value) -> bool:
    """Whether the kernel uses a value, other than to yield it from one of the compiler's checks."""
    for use in value.uses:
        branch = edit.parent(use.owner)
        leaves_check = edit.name(use.owner) == "scf.yield" and CHECK.is_on(branch)
        if not leaves_check or _is_observed(branch.results[use.operand_number]):
            return True
    return False


def _size_of(type_: ir.Type, op: ir.OpView) -> int:
    if inner := _array_of(type_):
        return inner[0] * _size_of(inner[1], op)
    if type_name(type_, op) == "struct":
        fix = f"use one array for each field, or {USE_A_GPU}"
        raise Refusal.at(op, "the simulator cannot lay a struct out in memory", fix)
    return edit.size_of(type_)


def _array_of(type_: ir.Type) -> tuple[int, ir.Type] | None:
    match = re.fullmatch(r"!llvm\.array<(\d+) x (.*)>", str(type_))
    if match is None:
        return None
    prefix = "!llvm." if match[2].startswith(("array", "ptr", "struct")) else ""
    return int(match[1]), ir.Type.parse(prefix + match[2])


def _pointer_steps(op: ir.OpView) -> dict[str, object]:
    """A GEP as a constant number of bytes, and the bytes that each run-time index stands for."""
    type_, offset, scales = edit.type_attr(op, "elem_type"), 0, []
    for index in edit.ints_attr(op, "rawConstantIndices"):
        if index == _DYNAMIC_INDEX:
            scales.append(_size_of(type_, op))
        else:
            offset += index * _size_of(type_, op)
        if inner := _array_of(type_):
            type_ = inner[1]
        elif isinstance(type_, ir.VectorType):
            type_ = type_.element_type
    found: dict[str, object] = {"offset": offset, "scales": scales}
    if BUFFER.is_on(op):
        name, memref = BUFFER.of(op)
        found["buffer"] = name, memref.shape, edit.size_of(memref.element_type)
    return found
