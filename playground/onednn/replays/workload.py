"""A workload: the tensors and settings that replaying an entry needs. It allocates nothing."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NoReturn

from playground import limits
from playground.onednn.attributes import Quantization
from playground.onednn.descriptors import MemoryDescriptor
from playground.onednn.entry import Entry
from playground.onednn.errors import ReplayError
from playground.onednn.fields import quoted
from playground.onednn.post_ops import Binary, Eltwise, PostOp, PReLU, Sum
from playground.onednn.replays import activations
from playground.onednn.replays.operands import NATIVE, WIDENED, Operand, Role, Shape, dense_strides
from playground.onednn.unknowns import first_unknown

MOST_ELEMENTS = 2**27  # In all the tensors together. The reference holds a few copies in f64.
MOST_FLOPS = 2**39
MOST_POST_OPS = 32  # As in oneDNN.

_EVERY_AXIS = 4095  # The mask with a bit for each of the 12 dimensions that oneDNN allows.


class Workload:
    """What an entry computes. `kinds.workload_of` makes one, and fills it in.

    operands: the inputs, by the names that the fused function and the reference use.
    axes, length: the axes that are reduced, and how many terms each result has.
    notes: where the replay differs from what was logged.
    """

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.kind = {"gemm_api": "matmul", "logsoftmax": "softmax"}.get(entry.kind, entry.kind)
        self.alg = entry.aux.get("alg", "")
        self.post_ops = entry.attributes.post_ops
        self.operands: dict[str, Operand] = {}
        self.notes: list[str] = []
        self.axes: Shape = ()
        self.length = 1
        self.flags = ""
        self.p, self.eps = 1.0, 0.0

    def add_result(self, shape: Shape) -> None:
        """Add dst, and then the scales, zero points and post-ops, whose shapes follow from it."""
        self.dst = self.tensor("dst", shape, self.entry.descriptor("dst", "data"))
        if self.dst.dtype in WIDENED and not self.dst.bounds:
            self.refuse(f"kernels cannot round to {self.dst.dtype}")
        self._add_quantization()
        for k, op in enumerate(self.post_ops):
            self._add_post_op(f"post{k}", op)
        self._require_room()
        self.dtypes = {each.dtype for each in (self.dst, *self.operands.values())}
        for dtype in sorted(self.dtypes & WIDENED.keys()):
            self.notes.append(f"{dtype} values are held in {WIDENED[dtype][1]}")

    def refuse(self, reason: str, fix: str | None = None) -> NoReturn:
        raise ReplayError(f"cannot replay {quoted(self.entry.prim_kind)}: {reason}", fix)

    def require_repeatable(self) -> None:
        given = self.entry.attributes
        if part := first_unknown(self.entry):
            self.refuse(f"we do not know what {quoted(part)} does")
        for field in self.entry.extra:
            self.notes.append(f"we do not know the field {quoted(field)}, and it is not used")
        if given.dropout:
            self.refuse("the probability of its dropout is not logged")
        if given.rounding_mode:
            self.refuse("its stochastic rounding depends on a seed, which is not logged")
        if len(self.post_ops) > MOST_POST_OPS:
            self.refuse(f"it has {len(self.post_ops):,} post-ops, and the limit is {MOST_POST_OPS}")
        if given.fpmath.mode != "strict" or given.acc_mode not in ("strict", "f32", "s32"):
            self.notes.append("the log permits narrower arithmetic, which is not used")
        if given.precomputed_reductions:
            self.notes.append("the precomputed reductions are not used")

    def logged_shapes(self) -> list[Shape]:
        dims = self.entry.dims
        counts = {"matmul": [2], "inner_product": [2], "reduction": [2], "binary": [2, 3]}
        shapes = [tuple(size for size in shape if size is not None) for shape in dims]
        if shapes != list(dims):
            self.refuse("its sizes are given at run time", "replay its exec record, which has them")
        if len(shapes) not in counts.get(self.kind, [1]):
            self.refuse(f"{quoted(self.entry.shapes)} does not give its tensors' sizes")
        if len(set(map(len, shapes))) > 1:
            self.refuse(f"the tensors of {quoted(self.entry.shapes)} differ in rank")
        if len(shapes[0]) > limits.RANK:
            self.refuse(f"it has {len(shapes[0])} dimensions, and the limit is {limits.RANK}")
        if min(map(min, shapes)) < 1:
            self.refuse("a tensor is empty, so there is nothing to compute")
        return shapes

    def _require_room(self) -> None:
        elements = sum(each.span for each in (self.dst, *self.operands.values()))
        flops = 2 * self.length * math.prod(self.dst.shape) if "wei" in self.operands else 0
        amounts = (elements, MOST_ELEMENTS, "elements"), (flops, MOST_FLOPS, "flops")
        for count, limit, what in amounts:
            if count > limit:
                self.refuse(
                    f"it is too large: it has {count:.3g} {what}, and the limit is {limit:.3g}",
                    'replay a smaller one: dataclasses.replace(entry, shapes="...")',
                )

    def dtype(self, name: str, dtype: str) -> str:
        if dtype == "undef":
            self.notes.append(f"the type of {name} is not logged, and is taken as f32")
            return "f32"
        if dtype not in NATIVE and dtype not in WIDENED:
            self.refuse(f"{name} is {dtype}, which kernels lack")
        return dtype

    def tensor(
        self, name: str, shape: Shape, given: MemoryDescriptor | None, role: Role = "data"
    ) -> Operand:
        """An operand laid out as the log describes it, or row-major if its layout is blocked."""
        if given is None:
            self.refuse(f"it has no descriptor for {name}")
        if given.format_kind == "sparse":
            self.refuse(f"{name} is sparse")
        strides: Shape = ()
        if given.order and len(given.order) == len(shape):
            strides = given.strides or dense_strides(shape, given.order)
            self._check_strides(name, shape, strides)
            # An axis of size 1 may be given any stride, even one that NumPy cannot hold.
            strides = tuple(
                s if n > 1 else min(s, 2**31) for s, n in zip(strides, shape, strict=True)
            )
        elif self.kind == "reorder":
            self.refuse(f"{name} has the layout {quoted(given.tag)}, which is blocked or opaque")
        else:
            self.notes.append(f"{name} is row-major, in place of {given.tag or given.format_kind}")
        if self.kind == "reorder" and given.flags.bits:
            self.refuse(f"{name} carries a compensation for int8 weights, so it is not plain")
        return Operand(shape, self.dtype(name, given.dtype), role, strides)

    def _check_strides(self, name: str, shape: Shape, strides: Shape) -> None:
        if len(strides) != len(shape) or min(strides) < 0:
            self.refuse(f"the strides of {name} do not suit its shape")
        reach = 0
        for step, size in sorted(zip(strides, shape, strict=True)):
            if name == "dst" and size > 1 and step <= reach:
                self.refuse("the elements of dst overlap")
            reach += step * (size - 1)

    def add(self, name: str, shape: Shape, *args: str, role: Role = "data") -> None:
        """Add the tensor that the log calls by one of `args`."""
        self.operands[name] = self.tensor(name, shape, self.entry.descriptor(*args), role)

    def masked(self, name: str, shape: Shape, mask: int) -> Shape:
        """The shape with size 1 on each axis whose bit is not in `mask`."""
        if mask >> len(shape) and mask != _EVERY_AXIS:
            self.refuse(f"the mask {mask} of {name} does not fit {len(shape)} dimensions")
        return tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(shape))

    def broadcast(self, *shapes: Shape) -> Shape:
        columns = list(zip(*shapes, strict=True))
        if any(len({1, *sizes}) > 2 for sizes in columns):
            self.refuse(f"the sizes of {quoted(self.entry.shapes)} do not broadcast")
        return tuple(map(max, columns))

    def require_alg(self, alg: str, known: Iterable[str]) -> None:
        if alg not in known:
            self.refuse(f"we do not know the algorithm {quoted(alg)}")

    def require_activation(self, op: Eltwise) -> None:
        self.require_alg(activations.plain_name(op.alg), activations.ACTIVATIONS)
        if activations.plain_name(op.alg) == "eltwise_soft_relu" and not op.alpha:
            self.refuse("a soft_relu with an alpha of 0 divides by 0")

    def _add_quantization(self) -> None:
        given = self.entry.attributes
        for arg, each in given.scales.items():
            self._add_parameter(arg, "scale", each)
        for arg, each in given.zero_points.items():
            self._add_parameter(arg, "zero point", each)
        if given.output_scale:
            self._add_parameter("output", "scale", given.output_scale)

    def _add_parameter(self, arg: str, role: Role, given: Quantization) -> None:
        tensor = "src" if arg == "src0" else arg
        name = f"{tensor}_{role.replace(' ', '_')}"
        owner = self.dst if arg in ("dst", "output") else self.operands.get(tensor)
        quantised = ("src", "src1", "wei", "dst", "output")
        linear = self.kind in ("matmul", "inner_product", "reorder", "binary")
        if owner is None or tensor not in quantised or (role == "zero point" and not linear):
            self.refuse(f"it has no use for a {role} of {quoted(arg)}")
        if given.mode:
            self.refuse(f"the {role} of {tensor} is in the mode {quoted(given.mode)}")
        if tensor == "src" and not linear and (given.mask or self.kind in ("eltwise", "reduction")):
            self.refuse(f"oneDNN gives no meaning to this {role} of src")
        shape = list(self.masked(name, owner.shape, given.mask))
        groups = given.groups if set(given.groups) - {1} else ()
        if groups and (len(groups) != 2 or not 2 <= len(shape) <= limits.RANK - 2 or not linear):
            self.refuse(f"the groups of {name} do not suit its tensor")
        for axis, group in zip((-2, -1), groups, strict=False):
            if group < 1 or owner.shape[axis] % group:
                self.refuse(f"the groups of {name} do not divide its tensor")
            shape[axis] = max(1, shape[axis] // group)
        dtype = self.dtype(name, given.dtype)
        self.operands[name] = each = Operand(tuple(shape), dtype, role, (), groups, given.value)
        if each.bounds and not each.bounds[0] <= (given.value or 0) <= each.bounds[1]:
            self.refuse(f"the value of {name} does not fit {dtype}")

    def _add_post_op(self, name: str, op: PostOp) -> None:
        shape = self.dst.shape
        match op:
            case Eltwise():
                self.require_activation(op)
            case Sum():
                dtype = self.dst.dtype if op.dtype == "undef" else self.dtype("dst", op.dtype)
                self.operands["dst_before"] = Operand(shape, dtype, strides=self.dst.strides)
            case PReLU():
                self.operands[name] = Operand(self.masked(name, shape, op.mask), "f32")
            case Binary():
                self.require_alg(op.alg, activations.BINARIES)
                if op.tag == "grouped":
                    self.refuse(f"the tensor of {op.alg} is grouped")
                # A tensor that varies along one axis has no tag, and `any` leaves it to us.
                tag = op.tag if op.tag not in ("", "any") else "abcdefgh"[: len(shape)]
                given = MemoryDescriptor(name, op.dtype, tag=tag, strides=op.strides)
                role: Role = "positive" if op.alg == "binary_div" else "data"
                masked = self.masked(name, shape, op.mask)
                self.operands[name] = self.tensor(name, masked, given, role)
                if op.alg == "binary_select":
                    self.operands[f"{name}_condition"] = Operand(shape, "s8", "condition")
            case _:
                self.refuse(f"we have no kernel for the post-op {quoted(str(op))}")
