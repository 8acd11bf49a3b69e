import ast
import importlib.util
import os
import re

import pytest
from mlir import ir

import playground as pg
from playground.ir import attributes
from playground.ir.context import new_context
from playground.ir.pass_manager import VERIFY_ATTRIBUTES, Journal, Pass, Refusal, run_passes
from tests.filecheck import run_on
from tests.package_source import syntax_trees


class Touch(Pass):
    """Changes nothing, but does not say so, and so is verified."""

    name = "touch"

    def run(self, module, facts):
        pass


def kernel(on_loop="", on_argument=""):
    return f"""
        gpu.func @k(%n: index {{{on_argument}}}) kernel {{
          scf.for %i = %n to %n step %n {{}} {{{on_loop}}}
          gpu.return
        }}
    """


def test_each_type_reads_back_what_was_set():
    with new_context(), ir.Location.unknown():
        op, buffer = ir.Operation.create("my.op"), ("tile", ir.Type.parse("memref<4xf32>"))
        for attribute, value in [
            (attributes.SAFE, None),
            (attributes.TENSOR, "x"),
            (attributes.MAX_REGISTERS, 64),
            (attributes.ADDRESS, 0),
            (attributes.EACH, (4, 8)),
            (attributes.DIMS, ("N", "")),
            (attributes.BUFFER, buffer),
        ]:
            assert not attribute.is_on(op) and attribute.get(op) is None
            attribute.set(op, value)
            assert attribute.is_on(op) and attribute.of(op) == attribute.get(op) == value
            assert attribute.of(ir.DictAttr.get(attribute.entry(value))) == value
            attribute.remove(op)
            with pytest.raises(KeyError):
                attribute.of(op)


def test_a_name_cannot_be_declared_twice():
    with pytest.raises(ValueError, match="declared twice"):
        attributes.Flag("safe", set_by="", read_by="")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (kernel("pg.tirps = 4"), "pg.tirps on this scf.for is not declared"),
        (kernel('pg.trips = "4"'), "but its type is i64"),
        (kernel("pg.trips = 4 : i32"), "but its type is i64"),
        (kernel("pg.safe = true"), "but its type is unit"),
        (kernel("pg.check"), "belongs on scf.if"),
        (kernel("pg.unaligned"), "belongs on argument"),
        (kernel(on_argument="pg.trips = 4"), "on this argument belongs on scf.for"),
        (kernel(on_argument="pg.dims = [4]"), "but its type is array of strings"),
    ],
    ids=range(8),
)
def test_a_wrong_attribute_is_refused_only_when_verifying(text, problem, monkeypatch):
    monkeypatch.setenv(VERIFY_ATTRIBUTES, "1")
    with pytest.raises(Refusal, match=problem):
        run_on(Touch(), text)
    monkeypatch.delenv(VERIFY_ATTRIBUTES)
    assert "pg." in run_on(Touch(), text).text


def test_declared_attributes_and_other_dialects_pass(monkeypatch):
    monkeypatch.setenv(VERIFY_ATTRIBUTES, "1")
    assert "my.note" in run_on(Touch(), kernel("pg.trips = 4, my.note", "pg.unaligned")).text


def test_nothing_is_verified_once_a_users_pass_has_run(monkeypatch):
    monkeypatch.setenv(VERIFY_ATTRIBUTES, "1")
    with new_context(), Journal(waiting=[("trace", Touch())]).active():
        module = ir.Module.parse(f"gpu.module @kernels {{{kernel('pg.mine')}}}")
        stages = run_passes(module, [Touch()], None, lambda name: None)
    assert [stage.name for stage in stages] == ["touch", "touch-2"]


def test_every_test_runs_with_the_verifier_on():
    assert os.environ.get(VERIFY_ATTRIBUTES)


def attributes_spelt_in(tree):
    """The attributes that strings name. In prose, a name such as `pg.kernel` is the public one."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and node not in docstrings
        ):
            for name in re.findall(r"\bpg\.\w+", node.value):
                is_prose = name != node.value and name.removeprefix("pg.") in pg.__all__
                if name in attributes.REGISTRY and not is_prose:
                    yield name


def test_no_other_file_spells_an_attributes_name():
    sample = ast.parse('f("pg.kernel", "pg.cas|xchg", "use @pg.kernel", "pg.sum")')
    assert list(attributes_spelt_in(sample)) == ["pg.kernel", "pg.cas"]
    trees = syntax_trees().items()
    found = [(module, name) for module, tree in trees for name in attributes_spelt_in(tree)]
    assert not found


def test_those_who_set_and_read_an_attribute_exist():
    classes = (
        n for tree in syntax_trees().values() for n in ast.walk(tree) if isinstance(n, ast.ClassDef)
    )
    lines = {
        ast.unparse(each) for node in classes for each in node.body if isinstance(each, ast.Assign)
    }
    for attribute in attributes.REGISTRY.values():
        for who in attribute.set_by + attribute.read_by:
            is_pass = f"name = {who!r}" in lines
            assert is_pass or importlib.util.find_spec(f"playground.{who}"), (attribute.name, who)
