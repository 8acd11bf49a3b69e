"""A whole target in one file: it has its own pass, limit and way of running a kernel."""

import operator
from dataclasses import dataclass

import numpy as np
import pytest
from mlir import ir

import playground as pg
from playground.backends import registry
from playground.backends.abi import Executable
from playground.backends.base import MemoryLimit, Target
from playground.backends.cpu.tile_sizes import CpuTileSizes
from playground.ir import edit
from playground.ir.context import new_context
from playground.ir.pass_manager import Pass, run_passes
from playground.passes.insert_checks import DropChecks
from playground.passes.plan_shared_memory import PlanSharedMemory


class CountOps(Pass):
    """Counts the kernel's ops."""

    name = "count-ops"

    def run(self, module, facts):
        return f"{len(edit.walk(edit.kernel_of(module)))} ops"


@dataclass(frozen=True)
class ToyPipeline:
    engine = title = target_name = summary = "toy"
    checked = False

    def passes(self):
        return [DropChecks(), PlanSharedMemory(), CountOps()]

    def generate(self, module, facts, starting):
        stages = run_passes(module, self.passes(), facts, starting)
        return stages, stages[-1].text.encode()


@dataclass
class Interpreter(Executable):
    """Runs straight-line code on one-dimensional arrays, one thread after another."""

    text: str

    def launch(self, job):
        with new_context():
            module = ir.Module.parse(self.text)
            body = edit.body(edit.kernel_of(module))
            for thread in range(job.block[0]):
                values = dict(
                    zip(body.arguments, (each.owner for each in job.arguments), strict=True)
                )
                for op in body:
                    result = self.evaluate(op, [values[each] for each in op.operands], thread)
                    values.update(dict.fromkeys(op.results, result))

    def evaluate(self, op, operands, thread):
        meanings = {
            "gpu.thread_id": lambda: thread,
            "gpu.return": lambda: None,
            "arith.constant": lambda: op.attributes["value"].value,
            "arith.index_cast": int,
            "arith.addf": operator.add,
            "arith.mulf": operator.mul,
            "memref.load": operator.getitem,
            "memref.store": lambda value, array, index: array.put(index, value),
        }
        return meanings[edit.name(op)](*operands)


class ToyTarget(Target):
    name = engine = "toy"

    def pipeline(self, trace, variant):
        return ToyPipeline()

    def load(self, build, trace, deliver):
        return Interpreter(build.code.decode())

    def memory_limit(self, trace):
        return MemoryLimit(64, "toy memory")

    def tile_sizes(self):
        return CpuTileSizes()

    def hardware_name(self):
        return "a toy"


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setitem(registry.TARGETS, "toy", ToyTarget)
    yield
    registry.find.cache_clear()


@pg.kernel
def square_plus_one(x):
    i = pg.thread_id()
    x[i] = x[i] * x[i] + 1


def test_it_runs_a_kernel():
    x = np.arange(4, dtype=np.float32)
    with pg.use("toy"):
        square_plus_one[1, 4](x)
        assert pg.current_target() == "toy"
    assert x.tolist() == [1, 2, 5, 10]


def test_its_pipeline_is_shown():
    compiled = square_plus_one.compile(np.zeros(4, np.float32), target="toy")
    assert compiled.target == "toy" and compiled.stages[-1].name == "count-ops"
    assert compiled.stages[-1].note.endswith(" ops")
    assert ".entry square_plus_one" in compiled.ptx


def test_its_limit_is_applied():
    @pg.kernel(target="toy")
    def greedy(x):
        buffer = pg.shared(32, pg.f32)
        buffer[0] = x[0]

    with pytest.raises(pg.CompileError, match=r"128 bytes of toy memory, .* at most 64"):
        greedy.compile(np.zeros(1, np.float32))


def test_it_is_logged_and_timed_under_its_own_names():
    launch, x = square_plus_one.on("toy")[1, 4], np.zeros(4, np.float32)
    with pg.verbose.record() as log:
        launch(x)
    assert {entry.engine for entry in log} == {"toy"}
    assert pg.bench(launch, x, seconds=0.01).hardware == "a toy"
