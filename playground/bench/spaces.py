"""The parameter space of a sweep or a tuning. A *point* in it gives each parameter a value."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from playground.bench.candidates import parameters_of
from playground.bench.results import plain
from playground.display.labels import numbered
from playground.errors import LaunchError

_MOST_POINTS = 4096
Point = dict[str, object]


def points_of(space: object, what: str) -> list[Point]:
    """Every combination of a dict's values, or the dicts in a list. `what` names the argument."""
    example = f'pass {what}={{"n": [256, 1024]}}, or a list of dicts'
    too_many = LaunchError(f"`{what}` has more than {_MOST_POINTS:,} combinations", "try fewer")
    if isinstance(space, Mapping):
        axes = []
        for name, values in space.items():
            if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
                raise LaunchError(f"`{what}` has {values!r:.40} for {name}, not a list", example)
            axes.append(list(itertools.islice(values, _MOST_POINTS + 1)))
        if math.prod(map(len, axes)) > _MOST_POINTS:
            raise too_many
        space = [dict(zip(space, values, strict=True)) for values in itertools.product(*axes)]
    if not (isinstance(space, list | tuple) and all(isinstance(p, Mapping) for p in space)):
        raise LaunchError(f"`{what}` is {space!r:.40}, and its values need a name", example)
    if len(space) > _MOST_POINTS:
        raise too_many
    if not (space and space[0]):
        raise LaunchError(f"`{what}` has nothing to try", example)
    if any(p.keys() != space[0].keys() or not all(type(k) is str for k in p) for p in space):
        raise LaunchError(f"every point of `{what}` needs the same names, as strings", example)
    # NumPy's integers, as np.arange gives them, would wrap in the user's arithmetic.
    return [{k: int(v) if isinstance(v, np.integer) else v for k, v in p.items()} for p in space]


def labels_of(point: Point) -> Point:
    """The point with plain values, as a result holds it."""
    return {name: plain(value) for name, value in point.items()}


def distinct_labels(points: Sequence[Point]) -> list[Point]:
    """The labels of each point. Functions that share a name, as lambdas do, are numbered."""
    labels = [labels_of(point) for point in points]
    for name in points[0]:
        functions: list[object] = []
        for point in points:
            if callable(point[name]) and point[name] not in functions:
                functions.append(point[name])
        names = numbered([str(plain(each)) for each in functions])
        for point, label in zip(points, labels, strict=True):
            if callable(point[name]):
                label[name] = names[functions.index(point[name])]
    return labels


def needed_by(function: Callable[..., object]) -> list[str]:
    """The parameters that a call must give."""
    required = (each for each in parameters_of(function).values() if each.default is each.empty)
    return [p.name for p in required if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def require_names(function: Callable[..., object], known: Collection[str], what: str) -> None:
    if missing := [name for name in needed_by(function) if name not in known]:
        raise LaunchError(
            f"the function for `{what}` takes `{missing[0]}`, which has no value",
            f"name its parameters from {', '.join(known)}",
        )
    for name in needed_by(function):
        if parameters_of(function)[name].kind is inspect.Parameter.POSITIONAL_ONLY:
            raise LaunchError(
                f"the function for `{what}` takes `{name}` only by position, and gets it by name",
                "wrap it in a lambda",
            )


def taken_by(function: Callable[..., object], values: Mapping[str, object]) -> Point:
    """The values for which the function has a parameter."""
    named = parameters_of(function)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in named.values())
    return {name: value for name, value in values.items() if takes_all or name in named}
