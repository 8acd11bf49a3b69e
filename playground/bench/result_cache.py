"""Tunings and ceilings that are remembered between runs, as files in the results format.

They lie beside the compile cache. Whatever goes wrong is a miss, since one can measure again.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from playground.bench import formats
from playground.bench.results import Timing
from playground.runtime import disk_cache


def _path(kind: str, key: Any) -> Path:
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    return disk_cache.directory() / kind / f"{digest[:32]}.json"


def load(kind: str, key: Any) -> list[Timing]:
    with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
        version, _, records = formats.parse(_path(kind, key).read_text("utf-8"))
        if version <= formats.VERSION:
            return [formats.timing_of(record) for record in records]
    return []


def store(kind: str, key: Any, timings: Sequence[Timing]) -> None:
    path = _path(kind, key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        handle, draft = tempfile.mkstemp(".tmp", dir=path.parent)
        with os.fdopen(handle, "w", encoding="utf-8") as file:
            file.write(formats.to_json(kind, map(formats.record_of, timings)))
        os.replace(draft, path)  # Atomic: another process sees all of it or none.
