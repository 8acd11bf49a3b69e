"""The package's own source, for the tests that read it."""

import ast
import functools
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@functools.cache
def syntax_trees():
    """Each module's tree, by the module's name."""
    trees = {}
    for path in sorted(ROOT.glob("playground/**/*.py")):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        trees[name] = ast.parse(path.read_text("utf-8"))
    return trees
