"""Tells a special method whether this package called it, or the code that is being traced."""

from __future__ import annotations

import sys


def asked_by_user() -> bool:
    """In a special method, whether the code that caused the call is outside this package.

    The standard library acts for whoever called it.
    """
    frame = sys._getframe(2)
    while True:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names or frame.f_back is None:
            return package != "playground"
        frame = frame.f_back
