"""The range analysis against brute force: small random programs, run on every input."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
from mlir import ir

from playground.ir import edit, intervals
from playground.ir.context import new_context
from playground.ir.ranges import ZERO, Ranges

WIDTHS = {"i1": 1, "i3": 3, "i4": 4, "i8": 8, "i16": 16, "i32": 32, "index": 64}
NUMBERS = ["i3", "i4", "i4", "i8", "i8", "i8", "i16", "i32"]
PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge".split()
ORDERS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
ORDERS |= {"gt": np.greater, "ge": np.greater_equal}
SIGNED = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "floordivsi": np.floor_divide,
    "divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "remsi": np.fmod,
}
UNSIGNED = {"minui": np.minimum, "maxui": np.maximum, "shrui": np.right_shift}
UNSIGNED |= {"divui": np.floor_divide, "remui": np.remainder}


def kernel_text(lines, arguments="%a: i8, %b: i4"):
    body = "\n".join(lines)
    return f"gpu.module @m {{ gpu.func @k({arguments}) kernel {{\n{body}\ngpu.return }} }}"


class Writer:
    """Writes a random program. It often repeats an op, as a guard and the access under it do."""

    def __init__(self, seed):
        self.random, self.lines, self.names = random.Random(seed), [], itertools.count()
        self.visible, self.written = [("%a", "i8"), ("%b", "i4")], []
        for _ in range(8):
            self.statement(depth=0)

    def define(self, text, type_, *operands):
        name = f"%v{next(self.names)}"
        self.lines.append(f"{name} = {text}")
        self.visible.append((name, type_))
        if operands:
            self.written.append((text, type_, operands))
        return name

    def constant(self, type_):
        half = 1 << WIDTHS[type_] - 1
        number = self.random.choice([0, 0, 1, 1, 2, 3, -1, -2, half - 1, -half, half // 2])
        return self.define(f"arith.constant {number} : {type_}", type_)

    def pick(self, type_):
        names = [name for name, each in self.visible if each == type_]
        if names and self.random.random() < 0.6:
            return self.random.choice(names[-4:])
        return self.constant(type_)

    def number(self):
        found = [each for each in self.visible if each[1] in NUMBERS]
        return self.random.choice(found[:2] + found[-4:])

    def cast(self):
        (x, source), target = self.number(), self.random.choice([*NUMBERS, "index"])
        if target == "index":
            there, back = (self.random.choice(["index_cast", "index_castui"]) for _ in range(2))
            x = self.define(f"arith.{there} {x} : {source} to index", "index", x)
            source, target, name = "index", self.random.choice(NUMBERS), back
        elif WIDTHS[target] > WIDTHS[source]:
            name = self.random.choice(["extsi", "extui"])
        else:
            name = "trunci" if target != source else "bitcast"
        x = self.define(f"arith.{name} {x} : {source} to {target}", target, x)
        if WIDTHS[target] < 32 and self.random.random() < 0.6:
            name = self.random.choice(["extsi", "extui"])
            self.define(f"arith.{name} {x} : {target} to i32", "i32", x)

    def arithmetic(self):
        x, type_ = self.number()
        name, y = self.random.choice([*SIGNED, *UNSIGNED, *["addi", "subi"] * 3]), self.pick(type_)
        x, y = (y, x) if self.random.random() < 0.25 else (x, y)
        self.define(f"arith.{name} {x}, {y} : {type_}", type_, x, y)

    def repeat(self):
        names = {name for name, _ in self.visible}
        if possible := [each for each in self.written if names.issuperset(each[2])]:
            text, type_, operands = self.random.choice(possible[-6:])
            self.define(text, type_, *operands)

    def condition(self, depth):
        roll = self.random.random()
        if roll < 0.15 and (earlier := [name for name, each in self.visible if each == "i1"]):
            return self.random.choice(earlier)
        if roll < 0.6 or depth > 2:
            x, type_ = self.number()
            y, predicate = self.pick(type_), self.random.choice(PREDICATES)
            if predicate in ("eq", "ne") and self.random.random() < 0.5:
                y = self.define(f"arith.constant 0 : {type_}", type_)
            return self.define(f"arith.cmpi {predicate}, {x}, {y} : {type_}", "i1", x, y)
        first = self.condition(depth + 1)
        if roll < 0.68:
            true = self.define("arith.constant true", "i1")
            return self.define(f"arith.xori {first}, {true} : i1", "i1")
        if roll < 0.82:
            name, second = self.random.choice(["andi", "ori", "xori"]), self.condition(depth + 1)
            return self.define(f"arith.{name} {first}, {second} : i1", "i1")
        fixed = self.random.choice(["true", "false"])
        sides = [lambda: self.condition(depth + 1)]
        sides.append(lambda: self.define(f"arith.constant {fixed}", "i1"))
        return self.branch(first, "i1", self.random.sample(sides, 2), depth)

    def block(self, depth, arguments=(), result=None, type_=None):
        outside = self.visible
        self.visible = [*outside, *arguments]
        for _ in range(self.random.randint(1, 3)):
            self.statement(depth + 1)
        if result:
            self.lines.append(f"scf.yield {result()} : {type_}")
        self.visible = outside

    def branch(self, test, type_, sides, depth):
        name = f"%v{next(self.names)}"
        self.lines.append(f"{name} = scf.if {test} -> {type_} {{")
        for side, end in zip(sides, ("} else {", "}"), strict=True):
            self.block(depth, (), side, type_)
            self.lines.append(end)
        self.visible.append((name, type_))
        return name

    def loop(self, depth):
        type_, counter = self.random.choice(["i3", "i4", "i4", "i8"]), f"%v{next(self.names)}"
        start, stop, step = (self.pick(type_) for _ in range(3))
        if self.random.random() < 0.4:
            stop = self.define(f"arith.maxsi {stop}, {self.constant(type_)} : {type_}", type_)
        kind = self.random.choice(["", "unsigned"])
        self.lines.append(f"scf.for {kind} {counter} = {start} to {stop} step {step} : {type_} {{")
        self.block(depth, [(counter, type_)])
        self.lines.append("}")

    def statement(self, depth):
        roll = self.random.random()
        if roll < 0.6 or depth > 1:
            self.random.choice([self.cast, self.arithmetic, self.arithmetic, self.repeat])()
        elif roll < 0.68:
            (x, type_), test = self.number(), self.condition(depth + 1)
            y = self.pick(type_)
            self.define(f"arith.select {test}, {x}, {y} : {type_}", type_, test, x, y)
        elif roll < 0.9:
            type_ = self.number()[1]
            self.branch(self.condition(depth), type_, [lambda: self.pick(type_)] * 2, depth)
        else:
            self.loop(depth)


def signed(numbers, value):
    spare = 64 - edit.width(value)
    return numbers << spare >> spare


def unsigned(numbers, value):
    return numbers if edit.width(value) == 64 else numbers & (1 << edit.width(value)) - 1


def compute(op, inputs, count):
    """An op's result for each run, before it is wrapped."""
    name = edit.name(op).removeprefix("arith.")
    if name == "constant":
        return np.full(count, edit.constant_of(op.result))
    if name == "select":
        return np.where(*inputs)
    kind = edit.predicate_of(op) if name == "cmpi" else name
    if kind.endswith("ui") or kind.startswith("u"):
        inputs = list(map(unsigned, inputs, op.operands))
    if len(inputs) == 1:
        return inputs[0]
    a, b = inputs
    if name == "cmpi":
        return ORDERS[kind[-2:]](a, b).astype(np.int64)
    function = (SIGNED | UNSIGNED)[name]
    if name.startswith("sh"):  # A shift by the width or more may give anything, each time.
        anything = np.random.default_rng(hash(op.result) % 2**32).integers(2**32, size=count)
        return np.where((b >= 0) & (b < edit.width(op.result)), function(a, b & 31), anything)
    return function(a, np.where(b == 0, 1, b) if "div" in name or "rem" in name else b)


def iterations(loop, runs):
    """For the first iterations of a loop in every run: which run it is, and the counter."""
    counter, stop, step = (runs[bound] for bound in loop.operands)
    read = unsigned if "unsignedCmp" in loop.attributes else signed
    alive, which, counters, like = np.ones(len(stop), bool), [], [], loop.operands[0]
    for _ in range(8):
        alive = alive & (read(counter, like) < read(stop, like))
        which.append(np.flatnonzero(alive))
        counters.append(counter[alive])
        counter = signed(counter + step, like)
    return np.concatenate(which), np.concatenate(counters)


def check_block(ranges, block, runs, proven):
    """Run a block for all the `runs`, which map each value to an array, and test every claim."""
    count = len(next(iter(runs.values())))
    *ops, end = block
    for op in ops:
        if edit.name(op) == "scf.if":
            result = np.zeros(count, np.int64)
            for number, inner in enumerate(edit.blocks(op)):
                taken = (runs[op.operands[0]] == 0) == number
                with ranges.inside(op, number):
                    part = {value: numbers[taken] for value, numbers in runs.items()}
                    (result[taken],) = check_block(ranges, inner, part, proven)
            runs[op.result] = result
        elif edit.name(op) == "scf.for":
            which, counter = iterations(op, runs)
            part = {value: numbers[which] for value, numbers in runs.items()}
            with ranges.inside(op, 0):
                part[edit.body(op).arguments[0]] = counter
                check_block(ranges, edit.body(op), part, proven)
        else:
            exact = compute(op, [runs[operand] for operand in op.operands], count)
            runs[op.result] = signed(exact, op.result)
        ranges.visit(op)
    if count:
        check_claims(ranges, runs, proven)
    return [runs[operand] for operand in end.operands]


def check_claims(ranges, runs, proven):
    terms = []
    for value, numbers in runs.items():
        if edit.producer(value) == "arith.constant":
            continue
        if edit.width(value) == 1:
            if (answer := ranges.decide(value)) is not None:
                assert ((numbers != 0) == answer).all(), f"{value} is not always {answer}"
                proven["conditions"] += 1
            continue
        seen, term = (int(numbers.min()), int(numbers.max())), ranges.term(value)
        for claimed in (ranges.interval(term), intervals.estimate(value, {})):
            assert claimed[0] <= seen[0] and seen[1] <= claimed[1], f"{value} leaves {claimed}"
        proven["intervals"] += ranges.interval(term) == seen != intervals.full_range(value)
        if ranges.is_nonzero(value):
            assert numbers.all(), f"{value} can be zero"
            proven["nonzero"] += seen[0] < 0 < seen[1]
        terms.append((value, term, numbers))
    for (x, a, first), (y, b, second) in itertools.permutations(terms[:2] + terms[2:][-10:], 2):
        least = int((second - first).min())
        assert not ranges.at_most(a, b, least + 1), f"{y} less {x} can be {least}"
        by_intervals = ranges.interval(a)[1] + least <= ranges.interval(b)[0]
        proven["orderings"] += ranges.at_most(a, b, least) and not by_intervals


def check_program(lines, proven):
    with new_context():
        module = ir.Module.parse(kernel_text(lines))
        kernel = edit.kernel_of(module)
        inputs = (each.ravel() for each in np.mgrid[-128:128, -8:8])
        runs = dict(zip(edit.body(kernel).arguments, inputs, strict=True))
        check_block(Ranges(kernel), edit.body(kernel), runs, proven)


def test_every_claim_about_a_random_program_is_true():
    proven = Counter()
    for seed in range(100):
        lines = Writer(seed).lines
        try:
            check_program(lines, proven)
        except AssertionError as error:
            error.add_note(kernel_text(lines))
            raise
    assert min(proven[kind] for kind in ("conditions", "intervals", "nonzero", "orderings")) >= 10


def test_every_claim_about_a_pair_of_casts_is_true():
    widen = ("extsi", "extui")
    chains = [("trunci", "i3", last) for last in widen]
    chains += [(first, "i16", last) for first in widen for last in widen]
    chains += [(first, "index", "index_cast") for first in ("index_cast", "index_castui")]
    for pair in itertools.combinations(chains, 2):
        lines = [f"%direct{last} = arith.{last} %a : i8 to i32" for last in ("extsi", "extui")]
        for k, (first, middle, last) in enumerate(pair):
            lines.append(f"%m{k} = arith.{first} %a : i8 to {middle}")
            lines.append(f"%r{k} = arith.{last} %m{k} : {middle} to i32")
        check_program(lines, Counter())


def proves(lines, arguments="%i: i64, %n: i64"):
    """For each `arith.remsi` of i and n, whether 0 <= i < n is proven there."""
    answers = []

    def visit(block):
        for op in block:
            for number, inner in enumerate(edit.blocks(op)):
                with ranges.inside(op, number):
                    visit(inner)
            if edit.name(op) == "arith.remsi":
                i, n = map(ranges.term, op.operands)
                answers.append(ranges.at_most(ZERO, i) and ranges.at_most(i, n, 1))
            ranges.visit(op)

    start = [f"%c{k} = arith.constant {k} : i64" for k in (0, 1, 4)]
    start += ["%true = arith.constant true", "%false = arith.constant false"]
    with new_context():
        module = ir.Module.parse(kernel_text(start + lines, arguments))
        ranges = Ranges(edit.kernel_of(module))
        visit(edit.body(edit.kernel_of(module)))
    return answers


ACCESS = "%r = arith.remsi %i, %n : i64"
IN_LOOP = "{ %r = arith.remsi %k, %n : i64 }"
ENDS = ["%low = arith.cmpi sge, %i, %c0 : i64", "%high = arith.cmpi slt, %i, %n : i64"]
AND = "{} = scf.if {} -> i1 {{ {} scf.yield {} : i1 }} else {{ scf.yield %false : i1 }}"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([*ENDS, "%c = arith.andi %low, %high : i1", f"scf.if %c {{ {ACCESS} }}"], True),
        ([*ENDS, "%c = arith.ori %low, %high : i1", f"scf.if %c {{ {ACCESS} }}"], False),
        ([ENDS[0], AND.format("%c", "%low", ENDS[1], "%high"), f"scf.if %c {{ {ACCESS} }}"], True),
        ([*ENDS, f"scf.if %low {{ scf.if %high {{}} {ACCESS} }}"], False),
        ([f"scf.for %k = %c0 to %n step %c1 : i64 {IN_LOOP}"], True),
        ([f"scf.for %k = %c0 to %n step %c4 : i64 {IN_LOOP}"], False),  # The counter may wrap.
        ([f"scf.for %k = %c0 to %n step %i : i64 {IN_LOOP}"], False),
        ([f"scf.for unsigned %k = %c0 to %n step %c1 : i64 {IN_LOOP}"], False),
        (["%m = arith.maxsi %n, %c0 : i64",
          f"scf.for unsigned %k = %c0 to %m step %c4 : i64 {IN_LOOP}"], True),
    ],
)  # fmt: skip
def test_what_a_guard_or_a_loop_proves(lines, expected):
    assert proves(lines) == [expected]


def bitwise_and(result, a, b):
    return f"{result} = arith.andi {a}, {b} : i1"


def lazy_and(result, a, b):
    return AND.format(result, a, "", b)


@pytest.mark.parametrize("join", [bitwise_and, lazy_and])
def test_a_long_shared_condition_is_not_walked_again_by_each_guard(join, monkeypatch):
    steps = 600  # This is deeper than Python's stack, and as a tree it would have 2**600 leaves.
    lines = [*ENDS, "%s0 = arith.andi %low, %high : i1"]
    for k in range(steps):
        lines.append(f"%t{k} = arith.cmpi slt, %p{k}, %n : i64")
        lines.append(join(f"%u{k}", f"%s{k}", f"%t{k}"))
        lines.append(join(f"%s{k + 1}", f"%u{k}", f"%s{k}"))
    lines += [f"scf.if %s{steps} {{ {ACCESS} }}"] * steps
    assumed, assume = itertools.count(), Ranges._assume
    monkeypatch.setattr(Ranges, "_assume", lambda *args: (next(assumed), assume(*args)))
    arguments = ", ".join(["%i: i64", "%n: i64", *(f"%p{k}: i64" for k in range(steps))])
    assert proves(lines, arguments) == [True] * steps
    assert next(assumed) < 100 * len(lines)
