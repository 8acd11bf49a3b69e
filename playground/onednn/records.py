"""Reads what follows a marker such as `onednn_verbose`, in every generation of the format.

    [vN,][timestamp,][component,]operation,engine,primitive,impl,prop_kind,descriptors,attributes,
    aux,problem[,time]

0.x has no engine, and nothing before 1.1 has attributes. Each line's own form says which it is,
since excerpts lose their headers and joined logs have several. A newer release may add fields
after the problem, on either side of the time.
"""

from __future__ import annotations

import functools
import math
import re
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from playground.onednn import fields, problems
from playground.onednn.attributes import Attributes, parse_attributes
from playground.onednn.auxiliary import parse_aux
from playground.onednn.descriptors import MemoryDescriptor, parse_descriptors
from playground.onednn.entry import Entry
from playground.onednn.fields import Damage, FrozenMap, quoted
from playground.onednn.partitions import parse_graph_line
from playground.onednn.post_ops import Eltwise, activation_of, modernized

_HEAD = re.compile(
    r",(?:v(\d{1,4}),)?(?:(\d{1,19}(?:\.\d+)?),)?(?:(primitive|graph|common|ukernel|kernel),)?"
    r"([^,]*),?",
    re.ASCII,
)
_RECORD = re.compile(r"exec|(?:create|create_nested|compile)(?::(?!check|dispatch|debug)\w+)?")
_MESSAGE = re.compile(
    r"info|error|warn(?:ing)?|debug\w*|ocl|\w+:(?:check|dispatch|external|debug\w*)"
)
_ENGINE = re.compile(r"(?:[cg]pu(?:2[cg]pu)?|sim|ptx)(?::\d+)?", re.ASCII)
_SIGN_OF_A_RECORD = re.compile(r":blocked:|,fpm:|,[0-9]+\.[0-9]+$")
_NEW_FIELD = re.compile(r"[A-Za-z][\w.-]*(?:[:=].*)?", re.ASCII)
_NAMED_FIELD = re.compile(r"[A-Za-z][\w.-]*[:=]", re.ASCII)
_PLAIN_TIME = re.compile(r"[0-9]{1,9}(?:\.[0-9]+)?\n")
_MOST_REMEMBERED = 4096
_TEMPLATE = (
    *("engine", "primitive", "implementation", "prop_kind", "memory_descriptors", "attributes"),
    *("auxiliary", "problem_desc", "exec_time"),
)


class _Body(NamedTuple):
    """The fields of an Entry that stay the same from one call of a primitive to the next."""

    engine: str
    prim_kind: str
    impl: str
    prop_kind: str
    descriptors: tuple[MemoryDescriptor, ...]
    attributes: Attributes
    aux: FrozenMap[str]
    shapes: str


_before_the_times = attrgetter("operation", *_Body._fields)


class RecordReader:
    """Parses the records of one log, and remembers what its last header said."""

    def __init__(self) -> None:
        self.expects_times = False
        self._before_3 = False
        self._template: list[str] | None = None  # The order of fields, if it is unusual.
        # For each whole line up to its time: the entry's fields before the times, and after them.
        self._seen: dict[str, tuple[tuple[Any, ...], str, int]] = {}

    def repeat(self, text: str, line: int) -> Entry | None:
        """The entry, if a remembered line differs from this one only in its time. Most do."""
        start, _, time = text.rpartition(",")
        if (seen := self._seen.get(start)) and _PLAIN_TIME.fullmatch(time):
            values: Any = (*seen[0], float(time), None, seen[1], seen[2], line)
            return Entry(*values)
        return None

    def remember(self, text: str, entry: Entry) -> None:
        """Note that the line `text` held `entry` and nothing else, for `repeat` to find."""
        start, _, time = text.rpartition(",")
        if entry.timestamp_ms is None and entry.time_ms is not None and not self._template:
            if _PLAIN_TIME.fullmatch(time) and not entry.extra:
                if len(self._seen) >= _MOST_REMEMBERED:
                    self._seen.clear()
                self._seen[start] = _before_the_times(entry), entry.component, entry.version

    def read(self, marker: str, text: str, line: int) -> Entry | None:
        """The record, or None for a header or a diagnostic. Anything else raises Damage."""
        head = _HEAD.match(text)
        if head is None:
            raise Damage("its fields are missing, or are not separated by commas")
        version, stamp, component, operation = head.groups()
        rest = text[head.end() :]
        if not _RECORD.fullmatch(operation):
            if not _is_message(operation, rest):
                raise Damage(f"{quoted(operation)} is not an operation, such as exec or create")
            if operation == "info" and component in (None, "primitive"):
                self._read_header(rest)
            return None
        if version not in (None, "0", "1"):
            raise Damage(f"its format is v{version}, and only v0 and v1 are known")
        if "..." in rest or "…" in rest:
            raise Damage("it is cut short by an ellipsis")
        if not rest.isprintable():
            rest = " ".join(rest.split())  # Such as the no-break spaces of a web page.
            if not rest.isprintable():
                raise Damage("it has a control character in it")

        if component == "graph":
            engine, kind, impl, aux, shapes, ending = parse_graph_line(rest)
            body = _Body(
                _engine(engine), kind, impl, "undef", (), Attributes(), FrozenMap(aux), shapes
            )
            time, extra = _time_and_extra(ending)
        else:
            values, ending = self._in_todays_order(rest.split(","), marker)
            time, extra = _time_and_extra(ending)
            before_3 = self._before_3 or marker in ("mkldnn", "dnnl")
            body = _body(tuple(values), component == "kernel", before_3)
            kind, shapes = body.prim_kind, body.shapes
            if not ending and not problems.looks_whole(kind, shapes, body.descriptors):
                raise Damage(f"it is cut short in its problem, {quoted(shapes)}")
        return Entry(
            operation,
            *body,
            time,
            None if stamp is None else float(stamp),
            component or "primitive",
            int(version or 0),
            line,
            extra,
        )

    def _read_header(self, info: str) -> None:
        name, _, value = info.partition(":")
        before = self._before_3, self._template
        if release := fields.RELEASE.search(info):
            self._before_3, self._template, self.expects_times = int(release[1]) < 3, None, True
        elif name in ("template", "prim_template"):
            names = value.removeprefix("timestamp,").removeprefix("operation,").split(",")
            if set(names) >= set(_TEMPLATE):  # Or else it is cut short, or wrapped.
                self._template = None if tuple(names) == _TEMPLATE else names
                self.expects_times = True
        if before != (self._before_3, self._template):
            self._seen.clear()

    def _in_todays_order(self, values: list[str], marker: str) -> tuple[list[str], list[str]]:
        """The fields up to the problem, in the order of `_TEMPLATE`, and then all the others."""
        count, known = len(values), len(_TEMPLATE) - 1
        if self._template and count == len(self._template):
            by_name = dict(zip(self._template, values, strict=True))
            values = [by_name.pop(name) for name in _TEMPLATE]
            values += [f"{name}:{value}" for name, value in by_name.items()]
            return values[:known], values[known:]
        if marker == "mkldnn":
            if not _ENGINE.fullmatch(values[0]):
                values.insert(0, "cpu")
            if len(values) < len(_TEMPLATE):
                values.insert(5, "")
        elif count == 8 and values[1] == "gemm_api" and fields.is_real(values[7]):
            values.insert(6, "")
        if len(values) < known:
            raise Damage(f"it is cut short, or wrapped, after {count + 1} fields")
        return values[:known], values[known:]


def _is_message(operation: str, rest: str) -> bool:
    """Whether a line with no record's operation is a diagnostic, and not a damaged record.

    Debug lines and warnings are free text, such as `tile : ...` and `[WARNING] ...`.
    """
    if _MESSAGE.fullmatch(operation):
        return True
    if operation.startswith(("exec", "create", "compile")):
        return False
    is_whole = bool(rest) or " " in operation or _ENGINE.fullmatch(operation) is not None
    return is_whole and not _SIGN_OF_A_RECORD.search(f"{operation},{rest}")


def _time_and_extra(ending: list[str]) -> tuple[float | None, tuple[str, ...]]:
    """The first number after the problem is the time. A newer release may add other fields."""
    ending = [value.strip() for value in ending]
    if len(ending) == 1 and not _NAMED_FIELD.match(ending[0]):
        return _time(ending[0]), ()
    if not all(fields.is_real(value) or _NEW_FIELD.fullmatch(value) for value in ending):
        raise Damage("it has too many fields: other output may have run into it")
    numbers = [value for value in ending if fields.is_real(value)]
    if not numbers:
        return None, tuple(ending)
    if numbers[0].isdigit() and not numbers[-1].isdigit():
        # A whole number of milliseconds is rare, so a count may have been put before the time.
        raise Damage(f"its time may be {quoted(numbers[0])} or {quoted(numbers[-1])}")
    ending.remove(numbers[0])
    return _time(numbers[0]), tuple(ending)


def _time(text: str) -> float:
    time = fields.real(text, "the time")
    if not 0 <= time < math.inf:
        raise Damage(f"the time is {quoted(text)}, which nothing can take")
    return time


def _engine(text: str) -> str:
    if not _ENGINE.fullmatch(text):
        raise Damage(f"{quoted(text)} is not an engine, such as cpu or gpu:0")
    return text


# Lines that differ in their timestamps or their operations share this.
@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def _body(values: tuple[str, ...], ours: bool, before_3: bool) -> _Body:
    engine, prim_kind, impl, prop_kind, tensors, attrs, aux, shapes = map(str.strip, values)
    if not prim_kind:
        raise Damage("it names no primitive")
    if not re.fullmatch("undef|(?:for|back)ward[a-z_]*|", prop_kind):
        raise Damage(f"{quoted(prop_kind)} is not a direction, such as forward_inference")
    descriptors, since_3_2 = parse_descriptors(tensors)
    if prim_kind == "gated_mlp":
        attrs = " ".join(map(_with_numbered_weights, attrs.split()))
    engine, attributes = _engine(engine), parse_attributes(attrs)
    body = _Body(
        engine, prim_kind, impl, prop_kind, descriptors, attributes, parse_aux(aux), shapes
    )
    if prim_kind == "gemm_api":
        body = _with_leading_dimensions(body)
    if not ours:  # A kernel of ours may take no tensor at all.
        problems.require_readable(prim_kind.removesuffix("_v2"), shapes)
        if not descriptors:
            raise Damage("it has no memory descriptors")
    return body if since_3_2 else _with_modern_activations(body, before_3)


def _with_numbered_weights(attribute: str) -> str:
    """A gated MLP calls each of its three weights `wei`. The later ones become wei1 and wei2."""
    start, name, rest = attribute.partition("wei:")
    first, *others = rest.split("+wei:")
    return start + name + first + "".join(f"+wei{k}:{each}" for k, each in enumerate(others, 1))


def _with_leading_dimensions(body: _Body) -> _Body:
    """The gemm API lists `lda` and `ldb` among its attributes. They are the operands' strides."""
    descriptors, unknown = list(body.descriptors), list(body.attributes.unknown)
    for k, tensor in enumerate(descriptors):
        prefix = {"src": "lda:", "wei": "ldb:"}.get(tensor.arg)
        for word in body.attributes.unknown:
            if prefix and word.startswith(prefix):
                step = fields.integer(word.removeprefix(prefix), "a leading dimension")
                strides = (step, 1) if tensor.tag == "ab" else (1, step)
                descriptors[k] = replace(tensor, strides=strides)
                unknown = [other for other in unknown if other != word]
    attributes = replace(body.attributes, unknown=tuple(unknown))
    return body._replace(descriptors=tuple(descriptors), attributes=attributes)


def _with_modern_activations(body: _Body, before_3: bool) -> _Body:
    """An entry prints in the current format, in which two old activations mean something else."""
    attributes, aux = body.attributes, body.aux
    post_ops = tuple(
        modernized(op, before_3) if isinstance(op, Eltwise) else op for op in attributes.post_ops
    )
    if post_ops != attributes.post_ops:
        attributes = replace(attributes, post_ops=post_ops)
    if body.prim_kind == "eltwise":
        logged = activation_of(aux)
        if (op := modernized(logged, before_3)) != logged:
            values = {"alg": op.alg, "alpha": fields.shown(op.alpha), "beta": fields.shown(op.beta)}
            aux = FrozenMap({**aux, **values})
    return body._replace(attributes=attributes, aux=aux)
