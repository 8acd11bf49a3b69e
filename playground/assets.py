"""Finds `notebooks/` and `extensions/`, which ship with the package but are not Python."""

from pathlib import Path

PACKAGE = Path(__file__).parent


def folder(name: str) -> Path:
    """A wheel has the folder inside the package, and a checkout has it next door."""
    packaged = PACKAGE / "_shipped" / name
    return packaged if packaged.is_dir() else PACKAGE.parent / name
