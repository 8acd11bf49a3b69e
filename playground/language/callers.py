"""Tells a special method whether this package called it, or the code that is being traced."""

from __future__ import annotations

import sys
import types


def is_users(frame: types.FrameType) -> bool:
    """Whether the frame runs code from outside this package: the user's, or a library's."""
    return not str(frame.f_globals.get("__name__")).startswith("playground.")


def asked_by_user() -> bool:
    """In a special method, whether the code that caused the call is outside this package."""
    return is_users(sys._getframe(2))
