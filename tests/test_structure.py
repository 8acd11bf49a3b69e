"""What docs/architecture.md promises of the source. `make lint` checks the order of the layers."""

import ast
import graphlib

from playground.backends.registry import TARGETS
from tests.package_source import syntax_trees


def imported_by(tree):
    """Those inside a function or under TYPE_CHECKING count too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in syntax_trees() else node.module


def test_no_modules_import_each_other_in_a_circle():
    trees = syntax_trees()
    imports = {name: set(imported_by(tree)) & set(trees) for name, tree in trees.items()}
    assert "playground.ir.edit" in imports["playground.ir.patterns"]
    graphlib.TopologicalSorter(imports).prepare()  # Its CycleError lists the modules.


def compares_with_a_targets_name(node):
    if not isinstance(node, ast.Compare):
        return False
    operands = [node.left, *node.comparators]
    if any(getattr(each, "attr", "") == "language" for each in operands):
        return False  # "ptx" is also the name of a language.
    items = [item for each in operands for item in getattr(each, "elts", [each])]
    return any(isinstance(item, ast.Constant) and item.value in TARGETS for item in items)


def test_few_lines_outside_the_backends_test_a_targets_name():
    assert compares_with_a_targets_name(ast.parse('name in ("sim", "ptx")', mode="eval").body)
    found = [
        f"{name}:{node.lineno}"
        for name, tree in syntax_trees().items()
        if not name.startswith("playground.backends")
        for node in ast.walk(tree)
        if compares_with_a_targets_name(node)
    ]
    assert len(found) <= 5, found
