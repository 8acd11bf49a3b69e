"""A primitive's attributes: post-ops, quantisation and modes.

1.1 to 2.2    oscale:0:2;post_ops:'sum;eltwise_relu;';
since 2.3     attr-oscale:0:2 attr-post-ops:sum+eltwise_relu
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from playground.onednn import fields
from playground.onednn.fields import Damage, FrozenMap, quoted
from playground.onednn.post_ops import PostOp, parse_post_ops

_T = TypeVar("_T")
_OLD_ATTRIBUTE = re.compile(r"(?:[^;']|'[^']*')+")
_BETWEEN_ARGUMENTS = re.compile(r"\+(?![0-9])|;|(?<=[0-9*])_(?=(?:src|wei|dst)[0-9]*:)")
_GROUPS = re.compile(r"\d+(?:x\d+)+", re.ASCII)


@dataclass(frozen=True)
class Quantization:
    """The scales or the zero points of one tensor.

    They vary along the dimensions in `mask`, and blocks of the last two that have the size `groups`
    share one. `value` is None unless the log has it, as those before 3.0 may.
    """

    mask: int = 0
    dtype: str = "f32"
    groups: tuple[int, ...] = ()
    value: float | None = None
    host_scalar: bool = False
    mode: str = ""

    def __str__(self) -> str:
        value = "" if self.value is None else fields.shown(self.value)
        groups, host = "x".join(map(str, self.groups)), "host_scalar" if self.host_scalar else ""
        return ":".join(filter(None, [str(self.mask), value, self.dtype, groups, host, self.mode]))


@dataclass(frozen=True)
class FpMath:
    """The narrower type that arithmetic may be done in, and whether that covers integer inputs."""

    mode: str = "strict"
    apply_to_int: bool = False

    def __str__(self) -> str:
        return f"{self.mode}:true" if self.apply_to_int else self.mode


@dataclass(frozen=True)
class Dropout:
    """`tag` is the layout of the dropout's mask. Neither the probability nor the seed is logged."""

    tag: str = ""
    seed_dtype: str = ""
    use_offset: bool = False
    host_scalars: bool = False

    def __str__(self) -> str:
        seed = f"{self.seed_dtype}:{self.use_offset:d}:{self.host_scalars:d}"
        return ":".join(filter(None, [self.tag, seed if self.seed_dtype else ""]))


@dataclass(frozen=True)
class Attributes:
    """A primitive's attributes. Equality ignores their order, and defaults that are spelled out.

    The mappings are by argument: "src0", "src1", "wei", "dst". `output_scale` is the `oscale` of
    releases before 3.0. `unknown` keeps every other attribute as it was logged, and any that has
    more values than we know of.
    """

    post_ops: tuple[PostOp, ...] = ()
    scales: Mapping[str, Quantization] = FrozenMap()
    zero_points: Mapping[str, Quantization] = FrozenMap()
    precomputed_reductions: Mapping[str, Quantization] = FrozenMap()
    output_scale: Quantization | None = None
    fpmath: FpMath = FpMath()
    acc_mode: str = "strict"
    dropout: Dropout | None = None
    rounding_mode: Mapping[str, str] = FrozenMap()
    scratchpad: str = "library"
    deterministic: bool = False
    unknown: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # So that one made from lists and dicts is immutable and hashable too.
        for name in ("scales", "zero_points", "precomputed_reductions", "rounding_mode"):
            object.__setattr__(self, name, FrozenMap(sorted(getattr(self, name).items())))
        object.__setattr__(self, "post_ops", tuple(self.post_ops))
        object.__setattr__(self, "unknown", tuple(sorted(self.unknown)))

    @functools.cached_property
    def _text(self) -> str:
        def by_argument(values: Mapping[str, object]) -> str:
            return "+".join(f"{arg}:{value}" for arg, value in values.items())

        values = {
            "scratchpad": "" if self.scratchpad == "library" else self.scratchpad,
            "fpmath": "" if self.fpmath == FpMath() else self.fpmath,
            "acc-mode": "" if self.acc_mode == "strict" else self.acc_mode,
            "rounding-mode": by_argument(self.rounding_mode),
            "deterministic": int(self.deterministic),
            "oscale": self.output_scale and str(self.output_scale).removesuffix(":f32"),
            "scales": by_argument(self.scales),
            "zero-points": by_argument(self.zero_points),
            "precomputed-reductions": by_argument(self.precomputed_reductions),
            "post-ops": "+".join(map(str, self.post_ops)),
        }
        words = [f"attr-{name}:{value}" for name, value in values.items() if value]
        if self.dropout:
            words.append(f"attr-dropout:{self.dropout}".removesuffix(":"))
        return " ".join([*words, *self.unknown])

    def __str__(self) -> str:
        return self._text


def _word(text: str) -> str:
    if not fields.is_name(text):
        raise Damage(f"an attribute has {quoted(text)} in place of a name")
    return text


def _switch(text: str) -> bool:
    if text not in ("0", "1", "false", "true"):
        raise Damage(f"an attribute has {quoted(text)} in place of true or false")
    return text in ("1", "true")


def _quantization(text: str, dtype: str = "f32") -> Quantization:
    """Parse `mask:part:part...`. Only a value has a fixed place, and the rest go by their form."""
    mask, *parts = text.split(":")
    what = f"the quantisation {quoted(text)}"
    found: list[tuple[str, object]] = []
    for position, part in enumerate(parts):
        if position == 0 and fields.is_real(part):
            found.append(("value", float(part)))
        elif fields.is_dtype(part):
            found.append(("dtype", part))
        elif _GROUPS.fullmatch(part):
            found.append(("groups", fields.sizes(part, f"a group of {what}")))
        elif part == "host_scalar":
            found.append(("host_scalar", True))
        elif part not in ("*", ""):  # A star is a value given at run time, as all are today.
            found.append(("mode", _word(part)))
    given: dict[str, Any] = {"dtype": dtype, **fields.without_repeats(found)}
    return Quantization(fields.mask(mask, what), **given)


def _by_argument(text: str, read: Callable[[str], _T]) -> FrozenMap[_T]:
    pairs = (each.partition(":") for each in _BETWEEN_ARGUMENTS.split(text.removesuffix(";")))
    return fields.without_repeats(
        ("src0" if arg == "src" else _word(arg), read(value)) for arg, _, value in pairs
    )


def _integers(text: str) -> FrozenMap[Quantization]:
    return _by_argument(text, functools.partial(_quantization, dtype="s32"))


def _rounding(text: str) -> dict[str, str]:
    text = text.removeprefix("+")  # oneDNN prints a plus even after a default that it left out.
    return {arg: mode for arg, mode in _by_argument(text, _word).items() if mode != "environment"}


def _fpmath(text: str) -> FpMath:
    mode, _, to_int = text.partition(":")
    return FpMath(_word(mode), _switch(to_int or "false"))


def _dropout(text: str) -> Dropout:
    match text.split(":"):
        case [tag]:
            return Dropout(tag)
        case [*tags, seed, offset, host] if len(tags) <= 1:
            seed = fields.dtype(seed, "the dropout's seed")
            return Dropout("".join(tags), seed, _switch(offset), _switch(host))
    raise Damage(f"the dropout {quoted(text)} is not [tag:]seed type:offset:host scalars")


# For each name, without its `attr-`: the field that it sets, and how its value is read.
_READERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "post-ops": ("post_ops", parse_post_ops),
    "scales": ("scales", functools.partial(_by_argument, read=_quantization)),
    "zero-points": ("zero_points", _integers),
    "precomputed-reductions": ("precomputed_reductions", _integers),
    "oscale": ("output_scale", _quantization),
    "fpmath": ("fpmath", _fpmath),
    "acc": ("acc_mode", _word),
    "acc-mode": ("acc_mode", _word),
    "dropout": ("dropout", _dropout),
    "rounding-mode": ("rounding_mode", _rounding),
    "scratchpad": ("scratchpad", _word),
    "scratchpad-mode": ("scratchpad", _word),
    "deterministic": ("deterministic", _switch),
}


def _words(text: str) -> Iterator[str]:
    # That is what oneDNN calls a gradient in a rounding mode.
    for word in text.replace("unsupported arg", "unsupported_arg").split():
        if word.startswith("attr-"):
            yield word
        elif word.count("'") % 2:
            raise Damage(f"the attribute {quoted(word)} has lost a quote")
        else:
            yield from _OLD_ATTRIBUTE.findall(word)


def _has_sound_start(value: str, read: Callable[[str], Any]) -> bool:
    """Whether it can be read without its later values, which may be from a newer release."""
    for count in (1, 2):  # An argument's name takes the first place in some.
        items = (item.split(":")[:count] for item in _BETWEEN_ARGUMENTS.split(value))
        with contextlib.suppress(Damage):
            read("+".join(map(":".join, items)))
            return True
    return False


@functools.lru_cache(maxsize=1024)
def parse_attributes(text: str) -> Attributes:
    known, unknown = [], []
    for word in _words(text):
        name, _, value = word.partition(":")
        if reader := _READERS.get(name.removeprefix("attr-").replace("_", "-")):
            field, read = reader
            try:
                known.append((field, read(value.strip("'"))))
            except Damage:
                if field == "post_ops" or not _has_sound_start(value.strip("'"), read):
                    raise
                unknown.append(word)
        else:
            unknown.append(word)
    return Attributes(**fields.without_repeats(known), unknown=tuple(unknown))
