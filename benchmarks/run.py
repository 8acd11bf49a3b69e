"""Runs the benchmarks, each in its own process, and prints the tables of docs/performance.md.

It needs no install: the checkout that holds this file is put on the path.
"""

from __future__ import annotations

import argparse
import ast
import os
import re
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
PAGE = FOLDER.parent / "docs" / "performance.md"


def discover(wanted: list[str]) -> list[Path]:
    """The files that these words stand for: `cpu` or `gpu` for a half, or a file's name."""
    files = [
        path
        for path in sorted(FOLDER.glob("*.py"))
        if path.stem not in ("harness", "run") and "harness.main(" in path.read_text("utf-8")
    ]
    gpu = [path for path in files if path.name.startswith("gpu_")]
    known = {name: [path] for path in files for name in (path.name, path.stem)}
    known |= {"cpu": [path for path in files if path not in gpu], "gpu": gpu}
    for word in wanted:
        if word not in known:
            names = ", ".join(path.name for path in files)
            sys.exit(f"There is no benchmark called {word!r}. Name cpu, gpu, or some of {names}.")
    return list(dict.fromkeys(path for word in wanted or ["cpu", "gpu"] for path in known[word]))


def title_of(path: Path) -> str:
    docstring = ast.get_docstring(ast.parse(path.read_bytes())) or path.stem
    return docstring.partition("\n")[0].removesuffix(".")


def run(path: Path, flags: list[str]) -> tuple[str, bool]:
    """A benchmark's table, which is also printed as it comes, and whether all of it ran."""
    search = os.pathsep.join(filter(None, [str(FOLDER.parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search, "PYTHONIOENCODING": "utf-8"}
    command, rows = [sys.executable, str(path), *flags], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8", env=environment) as it:
        for line in it.stdout or ():
            is_row = line.startswith("|")
            print(line, end="", flush=True, file=sys.stdout if is_row else sys.stderr)
            rows += [line] * is_row
    return "".join(rows), it.returncode == 0


def with_table(page: str, path: Path, table: str) -> str:
    """The page with `table` under the file's marker. A file that has none gets a new section."""
    marker = f"<!-- benchmarks/{path.name} -->\n"
    if marker not in page:
        page += f"\n## {title_of(path)}\n\n{marker}"
    return re.sub(re.escape(marker) + r"(\|.*\n)*", lambda _: marker + table, page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", nargs="*", help="cpu, gpu, or files such as tiles.py")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--smoke", action="store_true", help="tiny sizes: the figures mean nothing")
    how.add_argument("--write", action="store_true", help="put the tables in docs/performance.md")
    options = parser.parse_args()
    failed = []
    for path in discover(options.which):
        print(f"## {title_of(path)}\n", flush=True)
        began = time.monotonic()
        table, passed = run(path, ["--smoke"] * options.smoke)
        print(flush=True)
        print(f"({path.name} took {time.monotonic() - began:.0f} s)\n", file=sys.stderr)
        if not passed:
            failed.append(path.name)
        elif options.write and "\n| Not measured |" not in table:  # Earlier figures then stay.
            PAGE.write_text(with_table(PAGE.read_text("utf-8"), path, table), "utf-8")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
