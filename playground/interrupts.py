"""Makes an Interrupt read like our errors: a sentence and the kernel's line, and no frames.

The exception stays the KeyboardInterrupt that Python raised, since Python, IPython and users' own
handlers all treat that very type in a special way.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from playground.errors import Error, Quote


def explain(interrupt: KeyboardInterrupt, loop: Sequence[Quote]) -> None:
    """Say that a running kernel was stopped. `loop` quotes the one that it was in, if known."""
    if loop:
        message = "the kernel was stopped, and had last repeated this loop"
        fix = "if it should have ended by now, check this loop and each loop around it"
        note(interrupt, str(Error(message, fix, loop)))
    else:
        note(interrupt, "the kernel was stopped before it had ended")


def note(interrupt: KeyboardInterrupt, text: str) -> None:
    """Add text to the interrupt's message. IPython then shows that in place of a traceback."""
    interrupt.add_note(text)
    interrupt.__traceback__ = None
    vars(interrupt)["_render_traceback_"] = functools.partial(_lines, interrupt.__notes__)


def _lines(notes: list[str]) -> list[str]:
    return ("\x1b[31mKeyboardInterrupt\x1b[0m: " + "\n".join(notes)).splitlines()
