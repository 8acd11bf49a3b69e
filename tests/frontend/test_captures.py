"""Whatever a kernel or a fused function reads from Python is looked at again at each launch."""

import array
import builtins
import collections
import copy
import cProfile
import dataclasses
import datetime
import enum
import functools
import gc
import importlib.util
import itertools
import logging
import math
import operator
import os
import random
import re
import sys
import threading
import time
import types
from typing import NamedTuple

import numpy as np
import pytest

import playground as pg
from playground.frontend.captures import watcher

X = np.ones(4)
LEVEL = 1
DTYPE = pg.u8


class Pair(NamedTuple):
    first: object
    second: object = 0

    def total(self):
        return 1

    def __neg__(self):
        return 1


@dataclasses.dataclass(frozen=True)
class Frozen:
    item: object
    shared = 1


@dataclasses.dataclass
class Record:
    n: int = 1


class Slotted:
    __slots__ = ("n", "unset")


class Level(enum.IntEnum):
    LOW = 1

    def scaled(self):
        return self.value * LEVEL


class Box:
    shared = 1

    def __init__(self):
        self.n, self.items, self.unread = 1, [1], 0

    @property
    def doubled(self):
        return 2 * self.n * LEVEL

    @property
    def fresh(self):
        return Record(self.n)

    @functools.cached_property
    def cached(self):
        return self.n

    def method(self):
        return self.n

    @classmethod
    def of_class(cls):
        return cls.shared

    def __len__(self):
        return self.n + LEVEL

    def __getitem__(self, k):
        return self.items[k]

    def __iter__(self):
        yield from self.items

    def __contains__(self, item):
        return item == self.n

    def __call__(self):
        return self.n

    def __bool__(self):
        return self.n > 1

    def __index__(self):
        return self.n

    def __lt__(self, other):
        return self.n < other

    def __rmul__(self, other):
        return self.n * other

    def __format__(self, spec):
        return "x" * self.n


class Forwarding:
    def __init__(self, values):
        self.values = values

    def __getattr__(self, name):
        if name not in self.values:
            raise AttributeError(name)
        return self.values[name]


class Dotted(dict):
    __getattr__ = dict.__getitem__


def level(*_):
    return LEVEL


def routes(patch):
    """For each route, a read and a change to what it gives. The last few are for `pg.fuse` only."""
    space, box, record, slotted = types.SimpleNamespace(n=1), Box(), Record(), Slotted()
    table, grid, single = np.array([1.0, 2.0]), np.ones((2, 2)), np.array(1.0)
    queue, raw, packed = collections.deque([1]), bytearray(b"\1"), array.array("i", [1])
    items, mapping, members = [1], {"n": 1}, {1}
    in_list, in_dict, in_tuple = [table], {"t": table}, ((table,),)
    in_pair, in_frozen, in_space = Pair(table), Frozen(table), types.SimpleNamespace(t=table)
    view, objects, keys = table[::-1], np.array([[1], None], object), mapping.keys()
    proxy, chain = types.MappingProxyType(mapping), collections.ChainMap(mapping)
    forwarding, module = Forwarding(mapping), types.ModuleType("settings")
    partial, getter = functools.partial(lambda n: n, n=1), operator.attrgetter("n")
    counter, memory, bound = collections.Counter(), memoryview(raw), items.count
    cycle, other, name, slotted.n, module.n = [1], types.SimpleNamespace(n=1), "n", 1, 1
    dotted = Dotted(n=1)
    made = dataclasses.make_dataclass("Made", [], namespace={"shared": 1}, frozen=True)()
    twins, head = types.SimpleNamespace(left=items, right=items), table[:1]
    outer, local = types.SimpleNamespace(inner=space), threading.local()
    local.n = 1
    dispatched = functools.singledispatch(level)
    dispatched.register(int, lambda _: items[0])
    dispatched(1)  # This fills its cache.
    cycle.append(cycle)
    box.me, record.me = box, None
    patch.setenv("CAPTURED_LEVEL", "1")
    patch.setattr(builtins, "EXTRA", 1, raising=False)
    patch.setitem(sys.modules, "settings", module)

    def with_default(given=items, *, scale=1):
        return given[0] * scale

    def annotated(n: "DTYPE"):
        return n.dtype.itemsize

    def imports():
        import settings

        return settings.n

    @functools.cache
    def cached():
        return [LEVEL]

    @pg.fuse
    def inner():
        return box.n

    def to(owner, attribute="n", value=2):
        return lambda: patch.setattr(owner, attribute, value, raising=False)

    def new_global(name, value):
        return lambda: patch.setitem(globals(), name, value)

    fill, grow, raise_level = lambda: table.fill(7), lambda: queue.append(5), new_global("LEVEL", 3)
    set_item, add_key = lambda: items.insert(0, 2), lambda: mapping.update(n=2, m=1)
    shared = {
        "getattr": (lambda: getattr(space, name), to(space)),
        "getattr's default": (lambda: getattr(space, "m", 5), to(space, "m")),
        "hasattr": (lambda: hasattr(box, "m"), to(box, "m")),
        "__dict__": (lambda: space.__dict__["n"], to(space)),
        "len": (lambda: len(queue), grow),
        "len of an array": (lambda: len(grid), lambda: setattr(grid, "shape", (4,))),
        "in": (lambda: 7.0 in table, fill),
        "in a set": (lambda: 2 in members, lambda: members.add(2)),
        "in keys": (lambda: "m" in keys, add_key),
        "iteration": (lambda: sum([each for each in queue]), grow),
        "unpacking": (lambda: max(0, *queue), grow),
        "keywords": (lambda: (lambda n, m=0: n)(**proxy), add_key),
        "truth": (lambda: 2 if queue else 3, queue.clear),
        "or": (lambda: (queue or [9])[0], queue.clear),
        "not": (lambda: not single, lambda: single.fill(0)),
        "comparison": (lambda: space == other, to(space)),
        "operator": (lambda: (table + table)[0], fill),
        "f-string": (lambda: len(f"{queue}"), grow),
        "str": (lambda: len(str(space)), to(space, "n", 100)),
        "repr": (lambda: len(repr(record)), to(record, "n", 100)),
        "format": (lambda: len("{0.n}".format(record)), to(record, "n", 100)),  # noqa: UP030, UP032
        "slice": (lambda: raw[:1][0], lambda: raw.insert(0, 9)),
        "array method": (lambda: table.sum(), fill),
        "array attribute": (lambda: grid.T[0, 1], lambda: grid.fill(3)),
        "row": (lambda: sum(grid[1]), lambda: grid.fill(3)),
        "deque method": (lambda: queue.count(5), grow),
        "array.array": (lambda: packed[-1], lambda: packed.append(4)),
        "memoryview": (lambda: memory[0], lambda: raw.__setitem__(0, 9)),
        "dict method": (lambda: mapping.get("m", 7), add_key),
        "mapping proxy": (lambda: proxy["n"], add_key),
        "ChainMap": (lambda: chain["n"], add_key),
        "Counter": (lambda: counter["a"], lambda: counter.update("a")),
        "bound method": (lambda: bound(2), set_item),
        "property": (lambda: box.doubled, to(box)),
        "a property's global": (lambda: box.doubled, raise_level),
        "a property's new object": (lambda: box.fresh.n, to(box)),
        "cached_property": (lambda: box.cached, to(box, "cached")),
        "method": (lambda: box.method(), to(box)),
        "class method": (lambda: box.of_class(), to(Box, "shared")),
        "patched method": (lambda: box.method(), to(Box, "method", lambda _: 5)),
        "hidden method": (lambda: box.method(), to(box, "method", lambda: 5)),
        "class attribute": (lambda: box.shared, to(Box, "shared")),
        "hidden class attribute": (lambda: box.shared, to(box, "shared")),
        "__len__": (lambda: len(box), raise_level),
        "patched __len__": (lambda: len(box), to(Box, "__len__", lambda _: 9)),
        "__getitem__": (lambda: box[0], lambda: box.items.insert(0, 4)),
        "__iter__": (lambda: sum(box), lambda: box.items.append(4)),
        "__contains__": (lambda: 2 in box, to(box)),
        "__call__": (lambda: box(), to(box)),
        "patched __call__": (lambda: box(), to(Box, "__call__", lambda _: 9)),
        "__bool__": (lambda: bool(box), to(box)),
        "new __bool__": (lambda: bool(record), to(Record, "__bool__", lambda _: False)),
        "__index__": (lambda: (5, 6, 7)[box], to(box)),
        "__lt__": (lambda: box < 2, to(box)),
        "__rmul__": (lambda: 3 * box, to(box)),
        "__format__": (lambda: len(f"{box}"), to(box)),
        "__getattr__": (lambda: forwarding.n, add_key),
        "slot": (lambda: slotted.n, to(slotted)),
        "empty slot": (lambda: hasattr(slotted, "unset"), to(slotted, "unset")),
        "struct method": (lambda: in_pair.total(), to(Pair, "total", lambda _: 5)),
        "struct operator": (lambda: -Pair(1), to(Pair, "__neg__", lambda _: 5)),
        "struct class attribute": (lambda: in_frozen.shared, to(Frozen, "shared")),
        "enum method": (lambda: Level.LOW.scaled(), raise_level),
        "module": (lambda: module.n, to(module)),
        "import": (imports, to(module)),
        "library module": (lambda: math.tau, to(math, "tau")),
        "array in a list": (lambda: np.sum(in_list), fill),
        "array in a dict": (lambda: in_dict["t"].max(), fill),
        "array in a tuple": (lambda: np.sum(in_tuple), fill),
        "array in a NamedTuple": (lambda: np.sum(in_pair[:1]), fill),
        "array in a dataclass": (lambda: np.sum(dataclasses.astuple(in_frozen)), fill),
        "array in an object": (lambda: min(in_space.t), fill),
        "view": (lambda: view[0], fill),
        "object array": (lambda: objects[0][0], lambda: objects[0].insert(0, 5)),
        "object array's items": (lambda: objects.tolist()[0][0], lambda: objects[0].insert(0, 5)),
        "asdict": (lambda: dataclasses.asdict(record)["n"], to(record)),
        "copy": (lambda: copy.copy(record).n, to(record)),
        "partial": (lambda: partial(), lambda: partial.keywords.update(n=2)),
        "attrgetter": (lambda: getter(box), to(box)),
        "new attrgetter": (lambda: operator.attrgetter("n")(record), to(record)),
        "map": (lambda: sum(map(level, items)), raise_level),
        "starmap": (lambda: sum(itertools.starmap(level, [()])), raise_level),
        "key": (lambda: sorted((1, 3), key=lambda n: abs(n - level()))[0], raise_level),
        "default": (lambda: with_default(), set_item),
        "keyword default": (with_default, lambda: with_default.__kwdefaults__.update(scale=2)),
        "hidden builtin": (lambda: abs(-1), new_global("abs", lambda _: 5)),
        "added builtin": (lambda: EXTRA, to(builtins, "EXTRA")),  # noqa: F821
        "environ": (
            lambda: int(os.environ["CAPTURED_LEVEL"]),
            lambda: patch.setenv("CAPTURED_LEVEL", "2"),
        ),
        "environ.get": (
            lambda: int(os.environ.get("CAPTURED_LEVEL")),
            lambda: patch.setenv("CAPTURED_LEVEL", "2"),
        ),
        "flat": (lambda: grid.flat[1] + sum(grid.flat), lambda: grid.fill(3)),
        "dict with attributes": (lambda: dotted.n + dotted["n"], lambda: dotted.update(n=2)),
        "made class": (lambda: made.shared, to(type(made), "shared")),
        "is": (lambda: twins.left is twins.right, to(twins, "right", [1])),
        "base": (lambda: head.base[1], fill),
        "nested namespace": (lambda: len(repr(outer)), to(space, "n", 100)),
        "deepcopy": (lambda: len(copy.deepcopy(box).items), lambda: box.items.append(1)),
        "function attribute": (lambda: getattr(level, "n", 0) + level(), to(level)),
        "thread-local": (lambda: local.n, to(local)),
        "singledispatch": (lambda: dispatched(1), set_item),
        "cycle": (lambda: cycle[1][1][0], lambda: cycle.__setitem__(0, 5)),
        "cyclic object": (lambda: box.me.me.n, to(box)),
    }
    kernels_only = {"annotation": (lambda: annotated(1), new_global("DTYPE", pg.i32))}
    fused_only = {
        "vars": (lambda: vars(box)["n"], to(box)),
        "getenv": (
            lambda: int(os.getenv("CAPTURED_LEVEL")),
            lambda: patch.setenv("CAPTURED_LEVEL", "2"),
        ),
        "lru_cache": (lambda: cached()[0], lambda: cached().insert(0, 5)),
        "cleared lru_cache": (lambda: cached()[0], lambda: (raise_level(), cached.cache_clear())),
        "eval": (lambda: eval("LEVEL"), raise_level),
        "fused function": (lambda: inner.__wrapped__(), to(box)),
        "class": (lambda: Box().doubled, raise_level),
    }
    return shared | kernels_only, shared | fused_only


with pytest.MonkeyPatch.context() as _patch:
    IN_KERNELS, IN_FUSED = map(list, routes(_patch))


def traced(kernel, *args):
    return kernel.specialize(kernel.bind(args, {})).trace


def printed(trace):
    return float(trace.messages[0].parts[0])


def program_of(fused, *args):
    return fused._start(fused._bind((X, *args), {}))[0]


def factor(program):
    """The constant in the graph of `x * constant`."""
    return float(re.search(r"arith.constant (\S+)", program.stages()[1].text)[1])


@pytest.mark.parametrize("route", IN_KERNELS)
def test_a_kernel_is_traced_again_when_what_it_read_changes(route, monkeypatch):
    read, change = routes(monkeypatch)[0][route]
    kernel = pg.kernel(lambda: print(float(read()), end=""))
    first = traced(kernel)
    assert traced(kernel) is first
    change()
    second = traced(kernel)
    assert printed(second) == (4 if route == "annotation" else read()) != printed(first)
    assert traced(kernel) is second


@pytest.mark.parametrize("route", IN_FUSED)
def test_a_fused_function_is_traced_again_when_what_it_read_changes(route, monkeypatch):
    read, change = routes(monkeypatch)[1][route]
    fused = pg.fuse(lambda x: x * float(read()))
    first = program_of(fused)
    assert program_of(fused) is first
    change()
    second = program_of(fused)
    assert factor(second) == read() != factor(first)
    assert program_of(fused) is second


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_repeated_launches_and_copies_see_a_change_and_its_undoing(target):
    queue, out = collections.deque([1]), np.zeros(1)

    @pg.kernel(target=target)
    def count(out, given: pg.Const):
        out[0] = len(queue) + 10 * given

    for change, expected in [(int, 11), (lambda: queue.append(1), 12), (queue.pop, 11)]:
        change()
        for each in (count, count, count.on(target), count.options(checked=False)):
            each[1, 1](out, 1)
            assert out[0] == expected


def test_a_compile_time_argument_may_change_inside():
    table, box = np.ones(2), Box()
    kernel = pg.kernel(lambda given: print(float(np.sum(given[0]) + len(given[1])), end=""))
    kernel.definition.annotations["given"] = pg.Const()
    fused = pg.fuse(lambda x, given: x * float(len(given)))
    for expected in (2, 3):
        assert printed(traced(kernel, [table, box])) == 2 * expected - 2 + expected
        assert factor(program_of(fused, box)) == expected
        table += 1
        box.n += 1


def test_what_was_not_read_may_change():
    box, arrays = Box(), [np.ones(2), np.ones(3)]
    kernel = pg.kernel(lambda: print(len(box), box(), len(arrays), len(arrays[0]), arrays[1][0]))
    fused = pg.fuse(lambda x: x * box() * box.doubled * getattr(box, "m", 1))
    first = traced(kernel), program_of(fused)
    box.unread, box.other, arrays[0][0], arrays[1][1] = 1, 1, 5, 5
    assert traced(kernel) is first[0] and program_of(fused) is first[1]


def test_ordinary_code_has_a_guard_for_each_name():
    @pg.kernel
    def scale(x):
        i = pg.global_id()
        if i < len(x):
            x[i] = math.exp(x[i]) * level()

    assert len(traced(pg.kernel(lambda: print(1 in (1, 2), not (1,), pg.f32.bits))).guards) == 2
    # pg, len, math, math.exp, level, its code, and LEVEL.
    assert len(traced(scale, X).guards) == 7
    # The two functions, pg, np, level and LEVEL.
    assert len(program_of(pg.fuse(lambda x: pg.exp(np.tanh(x).sum(0)) * level())).guards) == 6


def test_a_fused_function_that_reads_the_world_is_traced_at_each_call(tmp_path):
    numbers, generator, calls = itertools.count(), np.random.default_rng(0), [0]
    (path := tmp_path / "number").write_text("1")

    def counts():
        calls[0] += 1
        return calls[0]

    for read in [
        *(time.time, functools.partial(time.time), lambda: datetime.datetime.now().second),
        *(lambda: np.random.rand(), lambda: random.random(), generator.random),
        *(lambda: np.random.default_rng().random(), lambda: os.urandom(1)[0]),
        *(lambda: next(numbers), counts, lambda: path.read_text(), lambda: globals()["LEVEL"]),
    ]:
        fused = pg.fuse(lambda x, read=read: x * float(read()))
        assert program_of(fused) is not program_of(fused)


def test_a_fused_function_may_log_count_and_seed(capsys):
    log, counts, logger = [], {"traces": 0}, logging.getLogger("captures")

    @pg.fuse
    def noisy(x):
        log.append(1)
        counts["traces"] += 1
        logger.warning("tracing")
        print("tracing")
        return x * np.random.default_rng(0).random() * random.Random(0).random()

    assert program_of(noisy) is program_of(noisy)
    assert log == [1] and counts == {"traces": 1}


def test_a_fused_method_may_keep_its_symbols():
    class Model:
        @pg.fuse
        def forward(self, x):
            self.hidden = x * 2
            return self.hidden + 1

    arguments = Model.forward._bind((Model(), X), {})
    programs = [Model.forward._start(arguments)[0] for _ in range(3)]
    assert programs[1] is programs[2]


def test_a_fused_function_sees_what_it_computes_from_a_device_array():
    weight = pg.to_device(np.ones(4))
    direct, copied = pg.fuse(lambda x: x * weight), pg.fuse(lambda x: x * weight.numpy().sum())
    assert program_of(direct) is program_of(direct)
    assert program_of(copied) is not program_of(copied)


def test_a_fused_function_sees_what_its_kernels_and_fused_helpers_read(monkeypatch):
    fill = pg.kernel(lambda out: out.__setitem__(0, LEVEL), target="sim")
    shift, box = pg.fuse(lambda x: x + box.n), Box()

    @pg.fuse
    def scaled(x):
        out = np.zeros(1)
        fill[1, 1](out)
        return shift(x * float(out[0]))

    first = program_of(scaled)
    assert program_of(scaled) is first
    monkeypatch.setitem(globals(), "LEVEL", 3)
    assert factor(second := program_of(scaled)) == 3
    box.n = 2
    assert program_of(scaled) is not second


def test_a_facade_op_is_watched(monkeypatch):
    class Scale(pg.FacadeOp):
        name = "captures.scale"

        def infer_meta(self, inputs, attrs):
            return [self.dtype]

        def expand(self, x):
            return x * level()

    op = Scale()
    op.dtype = pg.f64
    kernel, fused = pg.kernel(lambda x: print(op(x[0]))), pg.fuse(lambda x: op(x))
    for change in [
        lambda: setattr(op, "dtype", pg.f32),
        lambda: monkeypatch.setitem(globals(), "LEVEL", 2),
        lambda: setattr(Scale, "infer_symbolic", lambda _, inputs, attrs: [inputs[0].shape]),
    ]:
        first = traced(kernel, X), program_of(fused)
        assert traced(kernel, X) is first[0] and program_of(fused) is first[1]
        change()
        assert traced(kernel, X) is not first[0] and program_of(fused) is not first[1]


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        program_of(pg.fuse(lambda x: x + 1))
        level()
    assert any(entry.code is level.__code__ for entry in profile.getstats())


def test_no_finalizer_runs_while_code_is_watched():
    hooks = []

    class Garbage:
        def __init__(self):
            self.itself = self

        def __del__(self):
            hooks.append(sys.getprofile())

    with watcher.Watcher().following():
        for _ in range(5000):  # These are enough to start a collection.
            Garbage()
    assert gc.isenabled()
    gc.collect()
    assert hooks == [None] * 5000


def test_a_kernel_cannot_use_up_or_change_what_it_captures():
    numbers, table, queue, items = iter([1, 2]), np.ones(2), collections.deque([1]), [1]
    for read, message in [
        (lambda: next(numbers), "would use it up"),
        (lambda: sum(numbers), "would use it up"),
        (lambda: 1 in numbers, "would use it up"),
        (lambda: table.fill(2), "would change a value"),
        (lambda: queue.pop(), "would change a value"),
        (lambda: operator.setitem(items, 0, 2), "would change a value"),
    ]:
        with pytest.raises(pg.CompileError, match=message):
            traced(pg.kernel(read))
    assert next(numbers) == 1
    assert (table.tolist(), list(queue), items) == ([1, 1], [1], [1])


def test_a_kernel_may_change_a_container_of_its_own():
    @pg.kernel
    def own():
        queue = collections.deque([1])
        queue.append(2)
        print(len(queue), end="")

    assert traced(own) is traced(own) and printed(traced(own)) == 2


def test_a_run_time_branch_changes_a_list_only_for_the_threads_that_take_it():
    @pg.kernel(target="sim")
    def reorder(out):
        i, first, second = pg.thread_id(), [1, 2], [3, 4]
        if i:
            first.reverse()
            operator.setitem(second, 0, 5)
        out[i] = 10 * first[0] + second[0]

    reorder[1, 2](out := np.zeros(2))
    assert out.tolist() == [13, 25]

    def grows(make):
        items = make([1])
        if pg.thread_id():
            items.append(2)
        print(len(items))

    with pytest.raises(pg.CompileError, match="sequence of 2 on one path"):
        traced(pg.kernel(lambda: grows(list)))
    with pytest.raises(pg.CompileError, match="cannot change a deque"):
        traced(pg.kernel(lambda: grows(collections.deque)))


def test_a_kernel_does_not_compare_the_arrays_behind_what_it_asks():
    class Model:
        weights = np.ones(3)

        @property
        def width(self):
            return self.weights.shape[0]

        def __len__(self):
            return len(self.weights)

        def __getitem__(self, k):
            return self.weights[k]

    model, table = Model(), {"n": 1, "weights": Model.weights}
    kernel = pg.kernel(
        lambda: print(model.width, len(model), model[0], not model, table.get("n"), "n" in table)
    )
    first = traced(kernel)
    Model.weights[1] = 5
    assert traced(kernel) is first


def test_a_property_that_builds_ops_runs_once_in_the_kernel():
    class Ids:
        @property
        def thread(self):
            return pg.thread_id()

    ids = Ids()
    kernel = pg.kernel(lambda: print(ids.thread))
    assert traced(kernel) is traced(kernel)
    assert traced(kernel).text.count("gpu.thread_id") == 1


def test_a_kernel_sees_the_level_of_a_logger():
    logger = logging.Logger("captures", 10)
    kernel = pg.kernel(lambda: print(logger.level, end=""))
    assert printed(traced(kernel)) == 10
    logger.setLevel(20)
    assert printed(traced(kernel)) == 20


@pytest.mark.parametrize("items", [[1] * 20, [0.0] * 20, ["a"] * 20, [0] * 19 + [None]])
def test_a_long_list_is_compared_exactly(items):
    kernel = pg.kernel(lambda: print(repr(items[0])))
    first = traced(kernel)
    items[0] = {1: True, 0: -0.0, "a": b"a"}[items[0]]
    assert traced(kernel) is not first


@pytest.mark.parametrize("size", [None, 8])
def test_others_may_use_the_caches_and_generators_of_a_fused_function(size):
    cached = functools.lru_cache(size)(lambda n: {"n": n})
    generator, pattern, box, training = np.random.default_rng(0), re.compile("a"), Box(), False

    @pg.fuse
    def layer(x):
        if training:
            x = x * generator.random() * np.random.rand() * random.random()
        return x * cached(1)["n"] * len(pattern.findall("{}".format(box.n) + "a"))  # noqa: UP032

    first = program_of(layer)
    cached(2), generator.random(), np.random.rand(), random.random()
    box.unread += 1
    assert program_of(layer) is first
    cached(1)["n"] = 3
    assert program_of(layer) is not first


def test_a_compiled_descriptor_may_read_any_attribute():
    class Table(Box):
        # It stands in for the `index` of a DataFrame, which reads `_mgr` from compiled code.
        size = type("Compiled", (), {"__get__": property.__get__})()

    table = Table()
    fused = pg.fuse(lambda x: x * (table.size if LEVEL < 0 else 1))
    first = program_of(fused)
    assert program_of(fused) is first
    table.unread = 2
    assert program_of(fused) is not first


def imported(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


PACKAGE = """
import playground as pg
_scale = 1
class Config:
    scale = 1
def scale():
    return _scale
@pg.fuse
def scaled(x):
    return x * float(_scale)
"""


def test_an_installed_package_may_be_the_users_own(tmp_path, monkeypatch):
    own = imported(tmp_path / "site-packages" / "own.py", PACKAGE)
    monkeypatch.setitem(sys.modules, "own", own)
    functions = [
        own.scaled,
        pg.fuse(lambda x: x * float(own.scale())),
        pg.fuse(lambda x: x * float(own.Config.scale)),
    ]
    for value in (1, 2):
        own._scale = own.Config.scale = value
        for fused in functions:
            assert factor(first := program_of(fused)) == value and program_of(fused) is first


def test_a_helper_is_not_compiled_from_text_that_python_has_not_imported(tmp_path):
    text = "def kept(x=1):\n    return x * 1\ndef edited():\n    return 1\n"
    helpers = imported(path := tmp_path / "helpers.py", text)
    path.write_text("# This line moves both functions.\n" + text[:-1] + ".5\n")
    assert printed(traced(pg.kernel(lambda: print(helpers.kept(), end="")))) == 1
    assert program_of(pg.fuse(helpers.kept)).stages()
    with pytest.raises(pg.CompileError, match="edited has been edited since helpers"):
        traced(pg.kernel(lambda: print(helpers.edited())))
