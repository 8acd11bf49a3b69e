"""A file in memory, for the tools that can only read or write a path. It needs no room on disk."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import IO


def scratch_file(data: bytes = b"") -> IO[bytes]:
    """An open file with these contents and no name. Only Linux keeps it off the disk."""
    if sys.platform == "linux":
        file: IO[bytes] = open(os.memfd_create("playground"), "w+b")
    else:
        file = tempfile.TemporaryFile()
    file.write(data)
    file.seek(0)
    return file


def path_of(file: IO[bytes]) -> str:
    """A path to it, for this process and for a child that gets it through `pass_fds`."""
    return f"/dev/fd/{file.fileno()}"


def contents_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()
