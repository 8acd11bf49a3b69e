"""Memory descriptors: the data type and the layout of one tensor.

0.x           in:f32_nChw8c    fsrc:nchw
1.0 to 3.1    src_f32:a:blocked:aBcd8b:f0
3.2 to 3.5    src_f32:a:blocked:aBcd8b:<strides>:f0
since 3.6     src:f32:a:blocked:aBcd8b:<strides>:f0
grouped       src:f32::sparse:grouped:<dimension>:<count>::f0
"""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Hashable
from dataclasses import dataclass

from playground.onednn import fields
from playground.onednn.fields import Damage, quoted

_DESCRIPTOR = re.compile(
    rf"(?P<arg>\w+?)[:_](?P<dtype>{fields.DTYPE}):(?P<properties>a?p?o?0?):(?P<kind>[a-z_]+)"
    r"(?::(?P<tag>[A-Za-z0-9_*]*)(?:(?<=:grouped):(?P<groups>[0-9]{1,2}:[0-9]{1,19}))?"
    r"(?P<slot>:(?P<strides>[-0-9x]*))?)?"
    r":(?:f(?P<bits>[0-9a-f]{1,16})|(?<=::))(?P<extras>(?:_mask[0-9]{1,9})?(?::[!-9;-~]+)*)"
)
_BIAS_MASK = re.compile(r"_mask([0-9]{1,9})(?=:|$)")
_NAMED = re.compile(rf"(in|out):({fields.DTYPE})_(\w+)|f([a-z_]+):(\w+)", re.ASCII)
# The dimensions that 0.x names its layouts with, each family in its logical order.
_FAMILIES = ("x", "tncdhw", "goidhw", "ldigo")


@dataclass(frozen=True)
class Flags:
    """What an int8 weight tensor carries beyond its elements. `other` keeps unknown flags."""

    bits: int = 0
    s8_comp_mask: int | None = None
    zp_comp_mask: int | None = None
    scale_adjust: float | None = None
    other: tuple[str, ...] = ()

    def __str__(self) -> str:
        known = {"s8m": self.s8_comp_mask, "zpm": self.zp_comp_mask, "sa": self.scale_adjust}
        given = [name + fields.shown(value) for name, value in known.items() if value is not None]
        return ":".join([f"f{self.bits}", *given, *self.other])


@dataclass(frozen=True, eq=False)
class MemoryDescriptor:
    """One tensor. Two are equal if they differ only in a layout that the library chose.

    `properties` has `a` (the library chose the layout), `p` (padded), `o` and `0` (offsets). `tag`
    lists the dimensions outermost first, and `strides` is empty unless there are gaps. `mask` says
    along which dimensions a matmul's bias varies. `grouped` is for a grouped matmul's tensor: the
    dimension that is divided, and the number of groups.
    """

    arg: str
    dtype: str
    properties: str = ""
    format_kind: str = "blocked"
    tag: str = ""
    strides: tuple[int, ...] = ()
    flags: Flags = Flags()
    mask: int | None = None
    grouped: tuple[int, ...] = ()

    @property
    def is_absent(self) -> bool:
        return self.format_kind == "undef"

    @property
    def is_library_chosen(self) -> bool:
        return "a" in self.properties

    @property
    def order(self) -> tuple[int, ...] | None:
        """The dimensions, outermost first, or None unless the layout is a plain permutation."""
        if not self.tag or "".join(sorted(self.tag)) != string.ascii_lowercase[: len(self.tag)]:
            return None
        return tuple(map(string.ascii_lowercase.index, self.tag))

    @functools.cached_property
    def _identity(self) -> Hashable:
        layout = self.properties, self.format_kind, self.tag, self.strides, self.grouped
        chosen = self.is_library_chosen  # Its padding is the library's choice too.
        return self.arg, self.dtype, None if chosen else layout, self.flags, self.mask

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryDescriptor) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @functools.cached_property
    def _text(self) -> str:
        strides = "x".join(map(str, self.strides))
        flags = "" if self.is_absent and self.flags == Flags() else self.flags
        mask = "" if self.mask is None else f"_mask{self.mask}"
        tag = ":".join([self.tag, *map(str, self.grouped)])
        layout = f"{self.properties}:{self.format_kind}:{tag}:{strides}"
        return f"{self.arg}:{self.dtype}:{layout}:{flags}{mask}"

    def __str__(self) -> str:
        return self._text


@functools.lru_cache(maxsize=1024)
def parse_descriptors(text: str) -> tuple[tuple[MemoryDescriptor, ...], bool]:
    """The descriptors of a record, and whether they have the slot for strides that 3.2 added."""
    found, has_slot = [], False
    for word in text.split():
        if match := _DESCRIPTOR.fullmatch(word):
            found.append(_modern(match))
            has_slot |= match["slot"] is not None
        elif match := _NAMED.fullmatch(word):
            found.append(_legacy(match))
        else:
            raise Damage(f"{quoted(word)} is not a memory descriptor")
    return tuple(found), has_slot


def _modern(match: re.Match[str]) -> MemoryDescriptor:
    if match["bits"] is None and match["kind"] != "undef":
        raise Damage(f"the memory descriptor {quoted(match[0])} has lost its flags")
    mask = _BIAS_MASK.search(match["extras"])
    return MemoryDescriptor(
        match["arg"],
        match["dtype"],
        match["properties"],
        match["kind"],
        match["tag"] or "",
        fields.sizes(match["strides"] or "", "a stride"),
        _flags(match["bits"] or "0", _BIAS_MASK.sub("", match["extras"])),
        None if mask is None else int(mask[1]),
        tuple(map(int, match["groups"].split(":"))) if match["groups"] else (),
    )


def _flags(bits: str, extras: str) -> Flags:
    s8_comp_mask = zp_comp_mask = scale_adjust = None
    other = []
    for each in extras.split(":")[1:]:
        if re.match("s8m[-0-9]", each):
            s8_comp_mask = fields.mask(each[3:], "s8m")
        elif re.match("zpm[-0-9]", each):
            zp_comp_mask = fields.mask(each[3:], "zpm")
        elif re.match("sa[-0-9]", each):
            scale_adjust = fields.real(each[2:], "the scale adjustment")
        else:
            other.append(each)
    value = int(bits, 10 if bits.isdigit() else 16)
    return Flags(value, s8_comp_mask, zp_comp_mask, scale_adjust, tuple(other))


def _legacy(match: re.Match[str]) -> MemoryDescriptor:
    """A descriptor from oneDNN 0.x, which logs a data type only for reorders."""
    arg = {"in": "src", "out": "dst"}.get(match[1]) or match[4]
    layout = match[3] or match[5]
    if layout == "undef":
        return MemoryDescriptor(arg, "undef", format_kind="undef")
    return MemoryDescriptor(arg, match[2] or "undef", tag=_in_letters(layout))


def _in_letters(layout: str) -> str:
    """Translate a layout such as `nChw8c` to `aBcd8b`. Any other name is left as it is."""
    used = set(layout.lower()) - set(string.digits)
    for family in _FAMILIES:
        if used <= set(family):
            names = "".join(each for each in family if each in used)
            letters = string.ascii_lowercase[: len(names)]
            return layout.translate(str.maketrans(names + names.upper(), letters + letters.upper()))
    return layout
