"""Turns an entry into the arguments that make oneDNN's benchdnn run the same problem."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping

from playground.onednn import fields, problems
from playground.onednn.benchdnn_attributes import attribute_options, supported
from playground.onednn.descriptors import MemoryDescriptor
from playground.onednn.entry import Entry
from playground.onednn.errors import LogError
from playground.onednn.post_ops import activation_of
from playground.onednn.unknowns import first_unknown

# An option whose value is empty is left out.
_Options = dict[str, object]

_DIRECTIONS = {
    "forward_training": "FWD_D",
    "forward_inference": "FWD_I",
    "backward_data": "BWD_D",
    "backward_weights": "BWD_W",
    "backward": "BWD_DW",
}
_WITH_STRIDES = ("binary", "conv", "matmul", "reorder", "rnn")
_SRC, _WEI, _DST = ("src", "data", "diff_src"), ("wei", "diff_wei"), ("dst", "diff_dst", "data")


def _tag(tensor: MemoryDescriptor | None) -> str:
    if tensor is None:
        return ""
    if tensor.format_kind == "sparse":  # Its tag is an encoding, which has an option of its own.
        return ""
    # Weights that carry a compensation cannot be asked for by their tag.
    chosen = tensor.is_library_chosen or (tensor.arg == "wei" and tensor.flags.bits)
    return "any" if chosen or tensor.format_kind == "opaque" else tensor.tag


def _dtype(tensor: MemoryDescriptor | None) -> str:
    return "" if tensor is None else tensor.dtype.replace("undef", "f32")


def _each(part: Callable[[MemoryDescriptor], str], *tensors: MemoryDescriptor | None) -> str:
    return ":".join(part(tensor) for tensor in tensors if tensor)


def _src_and_dst(entry: Entry) -> tuple[MemoryDescriptor | None, MemoryDescriptor | None]:
    """With a depthwise post-op, what benchdnn calls dst is the tensor between the convolutions."""
    return entry.descriptor(*_SRC), entry.descriptor("src_fused") or entry.descriptor(*_DST)


def _aux(entry: Entry, *names: str) -> _Options:
    return {name: entry.aux.get(name, "") for name in names}


def _alg(entry: Entry) -> _Options:
    return {"alg": entry.aux.get("alg", "").removeprefix(f"{entry.kind}_")}


def _strided(tags: Mapping[str, MemoryDescriptor | None]) -> _Options:
    """A tensor with gaps is given by its strides, in place of its tag."""
    options: _Options = {}
    strides = []
    for name, tensor in tags.items():
        gaps = tensor.strides if tensor and tensor.order and _tag(tensor) != "any" else ()
        options[name] = "" if gaps else _tag(tensor)
        strides.append("x".join(map(str, gaps)))
    return options | {"strides": ":".join(strides) if any(strides) else ""}


def _sparse(*tensors: MemoryDescriptor | None) -> _Options:
    if any(each and each.grouped for each in tensors):
        raise LogError("the sizes of its groups are not logged")
    encodings = [each.tag if each and each.format_kind == "sparse" else "" for each in tensors]
    return {"encoding": ":".join(encodings) if any(encodings) else ""}


def _with_weights(entry: Entry) -> _Options:
    (src, dst), wei = _src_and_dst(entry), entry.descriptor(*_WEI)
    bias = entry.descriptor("bia", "diff_bia")
    tensors = {"stag": src, "wtag": wei, "dtag": dst}
    tags: _Options = {name: _tag(tensor) for name, tensor in tensors.items()}
    return {
        **_alg(entry),
        "bia_mask": "" if bias is None or bias.mask is None else bias.mask,
        "dt": _each(_dtype, src, wei, dst),
        "bia-dt": _dtype(bias),
        **(_strided(tensors) if driver_of(entry) in _WITH_STRIDES else tags),
        **_sparse(src, wei, dst),
        **_aux(entry, "runtime_dims_masks"),
    }


def _in_place(entry: Entry, *aux: str) -> _Options:
    """For drivers with one data type. They need a real tag, even if the library chose it."""
    src, _ = _src_and_dst(entry)
    return {**_aux(entry, *aux), "dt": _dtype(src), "tag": src.tag if src else ""}


def _src_to_dst(entry: Entry, *aux: str) -> _Options:
    sources = [each for each in entry.descriptors if each.arg in ("src", "data")]
    sources = sources or [each for each in entry.descriptors if each.arg == "diff_src"]
    dst = _src_and_dst(entry)[1]
    if entry.kind == "binary":
        sources = sources[:2]  # A select's condition has a fixed type.
    # A concat's sources must all have one type, and benchdnn takes it once.
    types = _each(_dtype, *sources[: 1 if entry.kind == "concat" else None])
    tags = {"stag": _each(_tag, *sources), "dtag": _tag(dst)}
    return {**_alg(entry), **_aux(entry, *aux), "sdt": types, "ddt": _dtype(dst), **tags}


def _binary(entry: Entry) -> _Options:
    sources = [each for each in entry.descriptors if each.arg == "src"][:2]
    options, dst = _src_to_dst(entry), _src_and_dst(entry)[1]
    if len(sources) == 2 and any(each and each.strides for each in (*sources, dst)):
        layouts = _strided({"src0": sources[0], "src1": sources[1], "dtag": dst})
        options |= {"strides": layouts["strides"], "dtag": layouts["dtag"]}
        # The option takes both tags or neither, and a source with strides has the default one.
        options["stag"] = ":".join(str(layouts[name] or "abx") for name in ("src0", "src1"))
    return options


def _compensation(tensor: MemoryDescriptor | None) -> str:
    flags = tensor.flags if tensor else None
    masks = {"s8s8_comp": flags.s8_comp_mask, "zp_comp": flags.zp_comp_mask} if flags else {}
    return "+".join(f"{name}:{mask}" for name, mask in masks.items() if mask is not None)


def _reorder(entry: Entry) -> _Options:
    src, dst = _src_and_dst(entry)
    return {
        **_src_to_dst(entry, "runtime-dim-mask"),
        **_strided({"stag": src, "dtag": dst}),
        "iflag": _compensation(src),
        "oflag": _compensation(dst),
        "cross-engine": entry.engine if entry.engine[3:4] == "2" else "",
    }


def _flags(entry: Entry) -> _Options:
    """S stood for a scale and a shift together."""
    return {"flags": entry.aux.get("flags", "").replace("S", "CH")}


def _norm(entry: Entry) -> _Options:
    ends = _src_and_dst(entry)
    return {
        **_flags(entry),
        "dt": _each(_dtype, *ends),
        "tag": _each(_tag, *ends),
        "ss_dt": _dtype(entry.descriptor("scale", "shift")),
        "stat_tag": _tag(entry.descriptor("stats")),
    }


def _prelu(entry: Entry) -> _Options:
    tensors = entry.descriptor(*_SRC), entry.descriptor(*_WEI)
    return {"sdt": _each(_dtype, *tensors), "stag": _each(_tag, *tensors)}


def _rnn_types(entry: Entry) -> str:
    """benchdnn's name for the mix of data types."""
    src, wei, dst, bias = (
        _dtype(entry.descriptor(name)) for name in ("src_layer", "wei_layer", "dst_layer", "bias")
    )
    if src == wei == dst:
        return src + "f32" if bias == "f32" and src != "f32" else src
    if src not in ("u8", "s8"):
        raise LogError("benchdnn has no single name for this RNN's mix of data types")
    state = _dtype(entry.descriptor("src_iter", "dst_iter")) or src
    return state + src + state + dst


def _rnn(entry: Entry) -> _Options:
    # In a backward pass, the layouts that the program chose are those of the gradients.
    names = "src_layer", "wei_layer", "dst_layer"
    layers = [entry.descriptor(f"diff_{name}") or entry.descriptor(name) for name in names]
    has_gaps = any(each.strides for each in entry.descriptors if each.arg.startswith("src_"))
    direction = entry.aux.get("direction", "").rpartition("_")[2]
    return {
        "alg": entry.aux.get("alg", "").upper(),
        "direction": direction,
        "activation": entry.aux.get("activation", "").partition("eltwise_")[2].upper(),
        **_aux(entry, "flags"),
        "cfg": _rnn_types(entry),
        "trivial-strides": "false" if has_gaps else "true",
        "tag": _each(_tag, *layers),
        "with-peephole": "true" if entry.descriptor("wei_peephole") else "",
        "with-projection": "true" if entry.descriptor("wei_proj") else "",
    }


def _eltwise(entry: Entry) -> _Options:
    op = supported(activation_of(entry.aux))
    alpha, beta = map(fields.shown, (op.alpha, op.beta))
    return {"alg": op.alg, "alpha": alpha, "beta": beta, **_in_place(entry)}


def _pooling(entry: Entry) -> _Options:
    return _in_place(entry, "alg") | {"dt": _each(_dtype, *_src_and_dst(entry))}


def _resampling(entry: Entry) -> _Options:
    return _src_to_dst(entry) | {"stag": "", "dtag": "", "tag": _in_place(entry)["tag"]}


def _lrn(entry: Entry) -> _Options:
    return {"alg": str(_alg(entry)["alg"]).partition("_")[0].upper(), **_in_place(entry)}


_DRIVERS: dict[str, tuple[str, Callable[[Entry], _Options]]] = {
    "batch_normalization": ("bnorm", lambda entry: _flags(entry) | _in_place(entry)),
    "binary": ("binary", _binary),
    "concat": ("concat", lambda entry: _src_to_dst(entry, "axis")),
    "convolution": ("conv", _with_weights),
    "deconvolution": ("deconv", _with_weights),
    "eltwise": ("eltwise", _eltwise),
    "gemm_api": ("matmul", _with_weights),
    "group_normalization": ("gnorm", _norm),
    "inner_product": ("ip", _with_weights),
    "layer_normalization": ("lnorm", _norm),
    "logsoftmax": ("softmax", lambda entry: _src_to_dst(entry, "axis") | {"alg": "logsoftmax"}),
    "lrn": ("lrn", _lrn),
    "matmul": ("matmul", _with_weights),
    "pooling": ("pool", _pooling),
    "prelu": ("prelu", _prelu),
    "reduction": ("reduction", lambda entry: _src_to_dst(entry, "p", "eps")),
    "reorder": ("reorder", _reorder),
    "resampling": ("resampling", _resampling),
    "rnn": ("rnn", _rnn),
    "shuffle": ("shuffle", lambda entry: _in_place(entry, "axis", "group")),
    "softmax": ("softmax", lambda entry: _src_to_dst(entry, "axis") | _aux(entry, "alg")),
    "sum": ("sum", _src_to_dst),
}
DRIVERS = sorted({driver for driver, _ in _DRIVERS.values()})


def driver_of(entry: Entry) -> str | None:
    known = entry.component == "primitive" and entry.kind in _DRIVERS
    return _DRIVERS[entry.kind][0] if known else None


def benchdnn(entry: Entry) -> str:
    """benchdnn's arguments for this entry, quoted for a shell. LogError says why there are none."""
    if entry.component == "kernel":
        raise LogError(f"{fields.quoted(entry.prim_kind)} is a kernel of ours, not oneDNN's")
    if (driver := driver_of(entry)) is None:
        raise LogError(f"we know no driver for the {entry.component} {fields.quoted(entry.kind)}")
    if "*" in entry.shapes:
        raise LogError("its sizes are given at run time, and only its exec record has them")
    if part := first_unknown(entry):
        raise LogError(f"we do not know what {fields.quoted(part)} does")
    direction = _DIRECTIONS.get(entry.prop_kind, "")
    if entry.descriptor("bia", "diff_bia"):
        direction = {"FWD_D": "FWD_B", "BWD_W": "BWD_WB"}.get(direction, direction)
    kind, _, index = entry.engine.partition(":")
    options: _Options = {
        "allow-enum-tags-only": 0,
        "engine": ("gpu" if "gpu" in kind else kind) + (f":{index}" if index else ""),
        "prop" if driver == "rnn" else "dir": direction,
        **_DRIVERS[entry.kind][1](entry),
        **attribute_options(entry),
    }
    words = [f"--{name}={value}" for name, value in options.items() if value != ""]
    problem = problems.as_of_today(entry.kind, entry.shapes)
    if entry.kind == "binary":
        problem = ":".join(problem.split(":")[:2])
    line = shlex.join([f"--{driver}", "--reset", *words, problem])
    left_out = list(entry.extra)
    if driver not in _WITH_STRIDES:
        left_out += [f"the strides of {each.arg}" for each in entry.descriptors if each.strides]
    # Quoted too, for a shell that takes no comments at its prompt.
    return f"{line} # Left out: {shlex.join(left_out)}" if left_out else line


def lines_for(entries: Iterable[Entry], driver: str | None, unique: bool) -> Iterator[str]:
    """A line for each entry. One that benchdnn cannot run gets a comment that says why."""
    if driver is not None and driver not in DRIVERS:
        raise LogError(f"{driver!r} is not a driver", f"use one of {', '.join(DRIVERS)}")
    seen = set()
    for entry in entries:
        if driver in (None, driver_of(entry)):
            try:
                line = benchdnn(entry)
            except LogError as error:
                line = f"# Left out: {error.message}"
            if line not in seen:
                yield line
            if unique:
                seen.add(line)
