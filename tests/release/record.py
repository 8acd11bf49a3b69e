"""Writes data/ from the release. The data is committed, so the tests need no git history.

    mkdir /tmp/release && git archive 1332df9 | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release python tests/release/record.py

The imports from `playground` below are the release's own, and no longer exist.
"""

import contextlib
import enum
import inspect
import io
import json
import os
import shutil
import tempfile
from pathlib import Path

import nbclient
import nbformat
import subjects
from subjects import DATA

import playground as pg

# Members that have no underscore, but that only our own code uses.
INTERNAL = set(
    """
    access allocation_number annotation argument assign aux_text by_device cell change comparisons
    count declared_dtype description drop_frames element in_doubt index is_absent is_kernel
    is_library_chosen is_tile label labels left_out mark_written name_access needs_kernel of order
    origin overlaps plan pointer queues quotes rates remarks skipped_count title uncertainty
    untimed view
    """.split()
)
ALSO_INTERNAL = {
    "pg.GlobalTensor": {"state"},
    "pg.LocalTensor": {"state"},
    "pg.Tile": {"tolist"},
    "dtype": {"bounds", "ir_type", "kind", "stored", "wrap"},
}
# Users are given instances of these classes, and never construct one.
NOT_CONSTRUCTED = set(
    """
    pg.Const pg.DType pg.GlobalAddress pg.Tile pg.verbose.Breakdown pg.verbose.Entry pg.verbose.Log
    pg.verbose.Replay pg.verbose.Row pg.puzzles.Puzzle pg.puzzles.Report
    """.split()
)


def public_members(name, value):
    """The parameters of each method, and None for each other member."""
    if inspect.isclass(value) and issubclass(value, enum.Enum):
        return dict.fromkeys(value.__members__)
    hidden = INTERNAL | ALSO_INTERNAL.get(name, set()) | set(dir(Exception))
    members = {}
    for member in sorted(subjects.members_of(value) - hidden):
        if not member.startswith("_"):
            declared = inspect.getattr_static(value, member, None)
            is_method = inspect.isfunction(declared) or isinstance(declared, staticmethod)
            members[member] = subjects.parameters_of(getattr(value, member)) if is_method else None
    return members


def interface():
    found = {}
    for name, value in subjects.exported().items():
        found[name] = entry = {}
        if inspect.isfunction(value):
            entry["parameters"] = subjects.parameters_of(value)
        elif inspect.isclass(value):
            is_plain = not issubclass(value, Exception | enum.Enum)
            if is_plain and name not in NOT_CONSTRUCTED:
                entry["parameters"] = subjects.parameters_of(value)
            if name != "pg.DType":  # "dtype" has its members.
                entry["members"] = public_members(name, value)
    for name, value in subjects.returned().items():
        found[name] = {"members": public_members(name, value)}
    return found


def names():
    from playground.targets import catalogue

    stages = {each: subjects.compile_for(each).stages for each in subjects.PIPELINES}
    return {
        "passes": sorted(catalogue.ours()),
        "optional passes": sorted(name for name, each in catalogue.ours().items() if each.optional),
        "puzzles": list(pg.puzzles.names()),
        "dialects": [
            name
            for name in dir(pg.dialects)
            if isinstance(getattr(pg.dialects, name), pg.DialectProxy)
        ],
        **{
            pipeline: [f"{each.name} {each.language}" for each in found if each.name != "sass"]
            for pipeline, found in stages.items()
        },
    }


def commands():
    from playground import cli
    from playground.notebook import flags

    found = {"%%kernel": subjects.flags_in(flags.HELP)}
    for words in ([], ["lab"], ["doctor"], ["verbose"]):
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            cli.main([*words, "--help"])
        usage = text.getvalue().partition("\n\n")[0]
        found[" ".join(["playground", *words])] = subjects.flags_in(usage)
    return found


def examples():
    root = Path(pg.__file__).parents[1]
    pages = [root / "README.md", *sorted(root.glob("docs/*.md"))]
    return {
        page.name: [subjects.digest_of(code) for code in subjects.examples_in(page)]
        for page in pages
        if subjects.examples_in(page)
    }


def save_notebook():
    sources = [
        "%load_ext playground",
        "%%kernel\ndef first(x: pg.GlobalTensor[pg.f32, 1]):\n    x[0] = 1",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s) for s in sources])
    nbclient.execute(notebook, cwd=tempfile.gettempdir(), record_timing=False)
    nbformat.write(notebook, DATA / "saved-explorer-2.ipynb")


def save_remembered(cache):
    pg.roofline(subjects.tune(), seconds=0.01)
    shutil.copy(next(cache.glob("tuning/*.json")), DATA / "tuning.json")
    for path in cache.glob("ceiling/*.json"):
        name = json.loads(path.read_text())["records"][0]["name"]
        shutil.copy(path, DATA / f"ceiling-{name}.json")


def write(name, entries):
    """One line for each entry, so that the file can be searched and its changes read."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (DATA / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"PLAYGROUND_CACHE_DIR": cache, "PLAYGROUND_TARGET": "cpu"}
        for describe in (interface, names, commands, examples):
            write(describe.__name__, describe())
        save_notebook()
        save_remembered(Path(cache))
