import importlib
import os
import sys
import threading

import numpy as np
import pytest
from mlir.dialects import arith

import playground as pg
from playground.backends import catalogue
from playground.ir import failures
from playground.notebook.listing import listing_of
from playground.runtime import builds

pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.fixture
def on_the_cpu():
    with pg.use("cpu"):
        yield


@pg.kernel
def double(x: pg.GlobalTensor[pg.f32, None]):
    i = pg.global_id()
    x[i] = x[i] * 2 + 1


def run(kernel):
    x = np.arange(4, dtype=np.float32)
    kernel[1, 4](x)
    return x.tolist()


class AddTwice(pg.Pass):
    """x * 2 becomes x + x."""

    @pg.pattern("arith.mulf")
    def rewrite(self, op):
        if self.constant(op.rhs) == 2:
            return arith.addf(op.lhs, op.lhs)


@pg.pattern("arith.addf", after="lower-tensors")
def subtract(op):
    return pg.dialects.arith.subf(op.lhs, op.rhs)


def test_a_pattern_changes_the_ir_and_the_kernel_runs():
    kernel = double.options(passes=[AddTwice()])
    stage = kernel.compile().stages[2]
    assert (stage.name, stage.about) == ("add-twice", "x * 2 becomes x + x.")
    assert stage.note == "rewrote 1 of 1 matching ops" and stage.source.startswith(__file__)
    assert "mulf" not in stage.text and "2.0" not in stage.text
    assert run(kernel) == run(double) == [1, 3, 5, 7]


def test_passes_on_compile_add_to_the_kernels_and_follow_their_stage():
    compiled = double.options(passes=[subtract]).compile(target="sim", passes=[AddTwice, "cse"])
    names = [stage.name for stage in compiled.stages]
    assert names[2:4] == ["add-twice", "cse"]
    assert names[names.index("lower-tensors") + 1] == "subtract"
    assert run(compiled.kernel) == [-1] * 4


def test_a_parameter_called_passes_is_still_an_argument():
    @pg.kernel
    def repeat(x, passes: pg.Const[int]):
        x[0] = passes

    assert "73" in repeat.compile(np.zeros(1, int), passes=73, target="sim").stages[1].text


def test_the_cache_follows_a_passs_state_and_its_module(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    text = (
        "import playground as pg\n"
        "class Tell(pg.Pass):\n"
        "    def run(self, module):\n"
        "        print(len(self.ops(module, 'arith.mulf')))\n"
        "        return f'%s {self.word}'\n"
    )
    notes = []
    for version, word in [("old", "a"), ("old", "b"), ("newer", "b")]:
        (tmp_path / "my_passes.py").write_text(text % version)
        sys.modules.pop("my_passes", None)
        step = importlib.import_module("my_passes").Tell()
        step.word = word
        notes.append(double.compile(target="sim", passes=[step]).stages[2].note)
    assert notes == ["old a", "old b", "newer b"]
    assert capsys.readouterr().out == "1\n" * 3


def failure_of(*passes):
    with pytest.raises(pg.CompileError) as caught:
        double.compile(target="sim", passes=passes)
    return caught.value


def marked_lines(error):
    stage = error.attempt.stages[-1]
    assert stage.state == "failed"
    return [line for line, at in zip(*listing_of(stage), strict=True) if failures.MARK in at]


def test_an_exception_quotes_the_users_line_and_marks_the_op():
    @pg.pattern("arith.mulf")
    def careless(op):
        return op.operands[0].nothing

    error = failure_of(careless)
    assert "`careless` raised AttributeError" in error.message
    assert error.quotes[0].text.strip() == "return op.operands[0].nothing"
    assert ["arith.mulf" in line for line in marked_lines(error)] == [True]


def test_invalid_ir_is_shown_with_the_diagnostic_on_its_op():
    @pg.pattern("arith.mulf")
    def mistyped(op):
        op.operands[1] = arith.constant(pg.i32.ir_type(), 2)
        return True

    error = failure_of(mistyped)
    assert "`mistyped` failed: 'arith.mulf' op" in error.message
    assert "x[i] * 2" in error.quotes[0].text
    assert ["arith.mulf" in line for line in marked_lines(error)] == [True]


def test_a_pass_that_aborts_or_hangs_leaves_the_process_alive():
    class Erase(pg.Pass):
        def run(self, module):
            self.ops(module, "arith.mulf")[0].erase()

    class Spin(pg.Pass):
        def run(self, module):
            print("spinning")
            while True:
                pass

    error = failure_of(AddTwice(), "cse", type("Abort", (pg.Pass,), {"run": lambda *_: os.abort()}))
    assert [each.name for each in error.attempt.stages[2:]] == ["add-twice", "cse", "abort"]
    error = failure_of(Erase())
    assert "stopped in the step `erase`" in error.message and ".erase()" in error.quotes[0].text

    class Interrupter:
        def write(self, text):
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sys, "stdout", Interrupter())
        failure_of(Spin())
    assert run(double.options(passes=["cse"], target="sim")) == [1, 3, 5, 7]


class Rename(pg.Pass):
    def run(self, module):
        kernel = self.ops(module, "gpu.func")[0]
        kernel.attributes["sym_name"] = self.ops(module, "gpu.module")[0].attributes["sym_name"]


class Locked(AddTwice):
    def __init__(self):
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (pg.Pass(), "does nothing"),
        (len, "is not a pass"),
        (Locked, "cannot be sent"),
        (Rename, "changed the kernel's name or arguments"),
        ("canonicalise", "did you mean `canonicalize`?"),
        ("cse{deep=1}", "no such option deep"),
        (pg.pattern("arith.mul")(lambda op: None), "no op called arith.mul"),
        (pg.pattern("arith.mulf")(lambda op: 2.0), "not by 2.0"),
        (pg.pattern("memref.load")(lambda op: op.indices[0]), "its replacement gives (index)"),
        (pg.pattern("arith.mulf")(lambda op: sys.exit()), "raised SystemExit"),
        (pg.pattern("arith.mulf")(lambda op: input()), "raised EOFError"),
        (pg.pattern("arith.mulf", after="lower-id")(lambda op: None), "mean `lower-ids`?"),
    ],
)
def test_mistakes_name_their_cause(step, expected):
    assert expected in failure_of(step).message


def test_optional_passes_can_be_skipped_and_required_ones_cannot():
    optional = [name for name, step in catalogue.ours().items() if step.optional]
    kernel = double.options(skip=optional)
    assert kernel.compile().stage("canonicalize").state == "skipped"
    assert run(kernel) == [1, 3, 5, 7]
    a = np.arange(70 * 70, dtype=np.float32).reshape(70, 70) % 7

    @pg.tile_kernel(skip=optional)
    def square(a, c):
        tile = pg.load(a, (0, 0), (128, 128))
        pg.store(c, (0, 0), pg.dot(tile, tile + 1))

    square[1](a, c := np.zeros_like(a))
    np.testing.assert_array_equal(c, a @ (a + 1))
    with pytest.raises(pg.CompileError, match="cannot be switched off"):
        double.options(skip=["insert-checks"])
    with pytest.raises(pg.CompileError, match="did you mean `canonicalize`"):
        double.options(skip=["canonicalise"])


def shown(compiled, name):
    return "\n".join(listing_of(compiled.stage(name)).lines)


@pytest.mark.parametrize("name", ["trace", "lower-tensors"])
def test_an_edited_stage_compiles_onward_runs_and_keeps_its_lines(name):
    compiled = double.compile(target="sim")
    edited = compiled.edit(name, shown(compiled, name).replace("addf", "subf"))
    assert run(edited.kernel) == [-1, 1, 3, 5]
    assert listing_of(edited.stage("edit")).origins == listing_of(compiled.stage(name)).origins
    again = edited.edit("edit", edited.stage("edit").text.replace("mulf", "addf"))
    assert run(again.kernel) == [1, 2, 3, 4]
    with pytest.raises(pg.CompileError, match="made to other IR"):
        run(edited.kernel.options(fma=False))


def test_a_bad_edit_quotes_its_line_and_edited_ptx_is_assembled():
    compiled = double.compile(target="sm_80")
    with pytest.raises(pg.CompileError, match=r"(?s)not valid MLIR.*the edit \(line \d+\).*addd"):
        compiled.edit("trace", shown(compiled, "trace").replace("addf", "addd"))
    with pytest.raises(pg.CompileError, match="MLIR stage"):
        compiled.edit("llvm-ir", "")
    edited = compiled.edit("ptx", compiled.ptx.replace("0f3F800000", "0f42F60000"))
    assert "0f42F60000" in edited.ptx and edited.stages[-2].name == "edit"


def test_an_added_pass_does_not_take_the_name_of_one_of_ours():
    verdict = pg.bisect(double.options(passes=["canonicalize"])[1, 4], np.ones(4, np.float32))
    assert verdict.tried[0] == "canonicalize-2" and "canonicalize" in verdict.tried


def test_bisect_finds_the_first_pass_that_changes_results_and_restores_the_arrays():
    x = np.arange(4, dtype=np.float32)
    verdict = pg.bisect(double.options(passes=[subtract, AddTwice()], target="sim")[1, 4], x)
    assert (verdict.culprit, verdict.tried) == ("subtract", ("add-twice", "subtract"))
    assert "x[0] was 1.0 and is now -1.0 (4 of 4" in repr(verdict)
    verdict = pg.bisect(double.options(passes=[AddTwice()], target="sim")[1, 4], pg.to_device(x))
    assert verdict.culprit is None and "widen-accesses" in verdict.tried
    assert x.tolist() == [0, 1, 2, 3]


def test_passes_run_on_any_text_and_ours_are_all_known_by_name():
    text = "func.func @f(%a: f32) -> f32 {\n %b = arith.addf %a, %a : f32\n return %b : f32\n}"
    (stage,) = builds.run_on_text(text, [subtract], builds.typed_sources("f", text), "f")
    assert "%b = arith.subf %a, %a" in stage.text
    for target in ("cpu", "sm_80"):
        stages = double.compile(target=target).stages[2:]
        assert {s.name for s in stages if s.language == "mlir"} <= catalogue.ours().keys()
