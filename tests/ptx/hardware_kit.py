"""Wraps a few lines of PTX in a kernel, for the simulator or for a GPU."""

import ml_dtypes
import numpy as np
import pytest

import playground as pg
from playground.backends.build import Build
from playground.backends.nvidia import assembler
from playground.ir.pass_manager import Facts
from playground.runtime import selection

everywhere = pytest.mark.parametrize("where", ["ptx", pytest.param("cuda", marks=pytest.mark.gpu)])

DTYPES = {
    **{"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32},
    **{"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "f64": np.float64},
    **{"s8": np.int8, "u8": np.uint8, "s32": np.int32, "u32": np.uint32, "u64": np.uint64},
    "s64": np.int64,
}
_SMALL = {"s4": 4, "u4": 4, "b1": 1}
_KERNEL = """.version 8.7
.target {chip}
.address_size 64
.visible .entry test({parameters})
{{
.shared .align 1024 .b8 smem[32768];
.shared .align 8 .b64 bar[2];
.reg .b32 %r<200>, %t, %s, %x, %y;
.reg .b64 %d<40>, %at, %token;
.reg .pred %p, %q, %first;
mov.u32 %t, %tid.x;
mov.u32 %s, smem;
setp.eq.u32 %first, %t, 0;
{loads}
{body}
ret;
}}
"""


def kernel(body, chip="sm_90a", **arguments):
    """%t is the thread, %s the address of `smem`, and each argument's address is in %its_name."""
    parameters, loads = [], []
    for name, value in arguments.items():
        loads.append(f".reg .b64 %{name};")
        if isinstance(value, np.ndarray):
            parameters.append(f".param .u64 {name}_")
            loads.append(f"ld.param.u64 %{name}, [{name}_];")
        else:
            parameters.append(f".param .align 64 .b8 {name}_[128]")
            loads.append(f"mov.u64 %{name}, {name}_; cvta.param.u64 %{name}, %{name};")
    body = body if isinstance(body, str) else "\n".join(body)
    parameters, loads = ", ".join(parameters), "\n".join(loads)
    return _KERNEL.format(chip=chip, parameters=parameters, loads=loads, body=body)


def run(where, body, threads=32, chip="sm_90a", blocks=1, **arguments):
    text = kernel(body, chip, **arguments)
    if where == "cuda":
        own = selection.parse("cuda").title
        if own != chip[:-1] if chip.endswith("a") else int(own[3:]) < int(chip[3:]):
            pytest.skip(f"{own} cannot run PTX for {chip}")
    elif not assembler.problem():
        assembler.assemble(Build((), text.encode(), Facts("test")), chip.removesuffix("a"))
    pg.from_ptx(text, target=where)[blocks, threads](*arguments.values())


def mistake(body, threads=32, **arguments):
    """The error that the simulator finds in a kernel which the assembler accepts."""
    with pytest.raises(pg.KernelError) as caught:
        run("ptx", body, threads, **arguments)
    return caught.value


def bits(type_):
    return _SMALL.get(type_) or 8 * np.dtype(DTYPES[type_]).itemsize


def random(type_, *shape):
    """Integers that are small enough for every product of them to be exact."""
    ranges = {"s8": (-128, 128), "u8": (0, 256), "s4": (-8, 8), "u4": (0, 16), "b1": (0, 2)}
    seed = [*type_.encode(), *shape]
    return np.random.default_rng(seed).integers(*ranges.get(type_, (-4, 5)), shape)


def encode(values, type_):
    """The bytes of the last axis."""
    if type_ not in _SMALL:
        return np.ascontiguousarray(values, DTYPES[type_]).view(np.uint8)
    planes = (values[..., None] >> np.arange(bits(type_)) & 1).reshape(*values.shape[:-1], -1)
    return np.ascontiguousarray(np.packbits(planes.astype(np.uint8), axis=-1, bitorder="little"))


def words(values, type_):
    """Each thread's registers, from a row of elements for each thread."""
    return encode(values, type_).view(np.uint64 if type_ == "f64" else np.uint32)


def names(first, registers):
    return [
        f"%{'d' if registers.itemsize == 8 else 'r'}{first + k}" for k in range(len(registers.T))
    ]


def vector(first, registers):
    return "{" + ", ".join(names(first, registers)) + "}"


def _rows(line, pointer, first, registers):
    size = registers.itemsize
    lines = [f"mad.wide.u32 %at, %t, {registers[0].nbytes}, %{pointer};"]
    lines += [line.format(8 * size, x, k * size) for k, x in enumerate(names(first, registers))]
    return "\n".join(lines)


def load(pointer, first, registers):
    """Each thread reads its row of an array into the registers from number `first` on."""
    return _rows("ld.global.b{0} {1}, [%at+{2}];", pointer, first, registers)


def store(pointer, first, registers):
    return _rows("st.global.b{0} [%at+{2}], {1};", pointer, first, registers)


def _sweep(copy, pointer, nbytes):
    return f"""{{
    .reg .b32 k, word; mul.lo.u32 k, %t, 4;
    next: setp.ge.u32 %p, k, {nbytes}; @%p bra done;
    add.u32 %x, %s, k; cvt.u64.u32 %at, k; add.u64 %at, %at, %{pointer};
    {copy}
    mov.u32 %x, %ntid.x; mad.lo.u32 k, %x, 4, k; bra next;
    done:
    }}"""


def to_shared(pointer, nbytes):
    """The block fills the start of `smem`. No barrier follows."""
    return _sweep("ld.global.b32 word, [%at]; st.shared.b32 [%x], word;", pointer, nbytes)


def from_shared(pointer, nbytes):
    return _sweep("ld.shared.b32 word, [%x]; st.global.b32 [%at], word;", pointer, nbytes)


def wait(phase=0, test="try_wait.parity", barrier="bar", pause=""):
    """With a `pause`, the loop does more than ask."""
    ask = f"mbarrier.{test}.shared.b64 %p, [{barrier}], {phase};"
    return f"{{ again: {ask} {pause} @!%p bra again; }}"


def init(count, barrier="bar"):
    return f"@%first mbarrier.init.shared.b64 [{barrier}], {count}; bar.sync 0;"


def held(matrix, run):
    """The ISA's fragment of a matrix whose rows come in eights: a row of elements for each lane."""
    rows, columns = matrix.shape
    return np.array(
        [
            [
                matrix[down + lane // 4, left + lane % 4 * run + k]
                for left in range(0, columns, 4 * run)
                for down in range(0, rows, 8)
                for k in range(run)
            ]
            for lane in range(32)
        ]
    )


def operand(matrix, type_):
    return words(held(matrix, max(32 // bits(type_), 1)), type_)
