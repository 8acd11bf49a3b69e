"""Every pass must have a test of IR in and IR out. tests/filecheck.py shows how to write one."""

import ast
import importlib
import re
from pathlib import Path

from playground.backends import catalogue
from playground.ir.pass_manager import Pass

ROOT = Path(__file__).parents[2]


def modules_that_match(folder, pattern):
    for path in (ROOT / folder).rglob("*.py"):
        if re.search(pattern, path.read_text(), re.MULTILINE):
            yield importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))


def our_subclasses(base):
    for each in base.__subclasses__():
        if each.__module__.startswith("playground."):
            yield each
            yield from our_subclasses(each)


def names_given_to(function):
    """The names in the first argument of each call of a function, in any of the tests."""
    names = set()
    for path in (ROOT / "tests").rglob("test_*.py"):
        if f"{function}(" not in (source := path.read_text()):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == function:
                given = node.args[0]
                if isinstance(given, ast.List):  # The others only prepare the last one's IR.
                    given = given.elts[-1]
                names.update(re.findall(r"\w+", ast.unparse(given)))
    return names


def test_each_pass_is_given_to_check_pass():
    assert list(modules_that_match("playground", r"^class \w+\(.*\bPass\b"))
    ours = set(our_subclasses(Pass))
    assert {type(each) for each in catalogue.ours().values()} <= ours
    assert {each.__name__ for each in ours} - names_given_to("check_pass") == set()


def test_each_graph_pass_is_given_to_filecheck():
    """A pass on a graph is a module, whose `ABOUT` the explorer shows."""
    modules = modules_that_match("playground/fusion/passes", r"^ABOUT = ")
    ours = {module.__name__.rpartition(".")[2] for module in modules}
    assert ours and ours - names_given_to("filecheck") == set()
