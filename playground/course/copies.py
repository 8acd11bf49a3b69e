"""A student's copy of the course: finding it, and giving it the notebooks that it lacks."""

from __future__ import annotations

import json
import os
from pathlib import Path

from playground import assets

DEFAULT_FOLDER = "playground-notebooks"


def folder_near(here: Path) -> Path:
    """The copy that a student who starts in `here` means, or else the place for a new one."""
    for folder in (here, here / DEFAULT_FOLDER, *here.parents):
        if _is_copy(folder):
            return folder
    # The student may have renamed the folder. Several copies are more likely a class's work.
    inside = [folder for folder in here.glob("*/") if _is_copy(folder)]
    if len(inside) == 1:
        return inside[0]
    return here if _count_notebooks(here) else here / DEFAULT_FOLDER


def fill(folder: Path) -> Path:
    """Copy the notebooks and data that `folder` lacks, and return its first lesson.

    What is there may have been edited, so nothing is overwritten. The solutions are not copied.
    """
    shipped = assets.folder("notebooks")
    for original in filter(Path.is_file, shipped.glob("data/**/*")):
        _copy_unless_there(original, folder / original.relative_to(shipped))
    renamed = _renamed_notebooks(folder)
    copies = []
    for original in _originals():
        copy = folder / original.name
        if not os.path.lexists(copy):
            copy = renamed.get(_title(original), copy)
        _copy_unless_there(original, copy)
        copies.append(copy)
    return copies[0]


def _originals() -> list[Path]:
    return sorted(assets.folder("notebooks").glob("*.ipynb"))


def _count_notebooks(folder: Path) -> int:
    if os.path.exists(folder / "puzzle_solutions.py"):
        return 0  # These are the solutions, which have the lessons' names.
    return sum(os.path.exists(folder / original.name) for original in _originals())


def _is_copy(folder: Path) -> bool:
    """One notebook alone may be a download, and a folder with the solutions has the originals."""
    return _count_notebooks(folder) > 1 and not os.path.exists(folder / "teachers")


def _renamed_notebooks(folder: Path) -> dict[str, Path]:
    """The notebooks with names of their own, by title. Of two with one title, the last saved."""
    names = {original.name for original in _originals()}
    others = [path for path in folder.glob("*.ipynb") if path.name not in names and path.is_file()]
    return {_title(path): path for path in sorted(others, key=os.path.getmtime)}


def _title(notebook: Path) -> str:
    """The first line of the first Markdown cell that starts with a title. Empty if none does."""
    try:
        for cell in json.loads(notebook.read_bytes())["cells"]:
            text = "".join(cell["source"])
            if cell["cell_type"] == "markdown" and text.startswith("# "):
                return text.splitlines()[0].strip()
    except (OSError, ValueError, LookupError, TypeError):
        pass  # A damaged notebook must not keep the course from opening.
    return ""


def _copy_unless_there(original: Path, copy: Path) -> None:
    if not os.path.lexists(copy):
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(original.read_bytes())
