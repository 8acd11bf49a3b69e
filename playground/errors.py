"""The errors a user can meet. Each states a rule, quotes the user's code, and offers a fix."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Quote:
    """One line of the user's code, with the columns that a caret should mark."""

    function: str
    filename: str
    line: int
    text: str
    start: int
    end: int

    @property
    def place(self) -> str:
        if not self.filename:  # Text that is in no cell or file, such as an edited stage.
            return f"{self.function} (line {self.line})"
        # A notebook cell has a made-up file name that would tell the reader nothing.
        if os.path.exists(self.filename) and "ipykernel_" not in self.filename:
            return f"{self.function} ({os.path.basename(self.filename)}, line {self.line})"
        return f"{self.function} (cell line {self.line})"

    def marked(self) -> list[str]:
        indent = len(self.text) - len(self.text.lstrip())
        caret = " " * (self.start - indent) + "^" * max(1, self.end - self.start)
        return [f"  in {self.place}:", f"    {self.text.strip()}", f"    {caret}"]


def quote_chain(quotes: Sequence[Quote]) -> list[str]:
    """The offending line, then the calls that led to it, innermost first."""
    if not quotes:
        return []
    calls = [f"  called from {quote.place}: {quote.text.strip()}" for quote in quotes[1:]]
    if len(calls) > 4:
        calls[2:-1] = [f"  ... {len(calls) - 3} more calls"]
    return quotes[0].marked() + calls


def number_text(number: object) -> str:
    """A number for a message. Python refuses to print an int of thousands of digits."""
    if isinstance(number, int) and number.bit_length() > 1000:
        return f"an int of {number.bit_length():,} bits"
    return str(number)


class Error(Exception):
    """Base class of everything that Kernel Playground raises about a user's kernel."""

    __module__ = "playground"

    def __init__(self, message: str, fix: str | None = None, quotes: Sequence[Quote] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.quotes = tuple(quotes)

    def __str__(self) -> str:
        fix = [f"Fix: {self.fix}"] if self.fix else []
        return "\n".join([self.message, *quote_chain(self.quotes), *fix])

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return f"\x1b[31m{type(self).__name__}\x1b[0m: {self}".splitlines()

    def drop_frames(self) -> None:
        """Forget our frames, so that a bare `raise` shows only those of the user."""
        self.__traceback__ = None
        self.__suppress_context__ = True


class CompileError(Error):
    """The kernel's code cannot be compiled.

    If a pass failed, `attempt` has the `.stages` up to the failure, and shows as the explorer.
    """

    __module__ = "playground"

    # Whether code that failed in a fused function might be right in a kernel, on single elements.
    needs_kernel = False

    attempt: Any = None

    def __init__(self, message: str, fix: str | None = None, quotes: Sequence[Quote] = ()) -> None:
        super().__init__(message, fix, quotes)
        if (log := compile_errors.get()) is not None:
            log.append(self)


# While this has a list, each new CompileError is added to it, so that one that is caught is known.
compile_errors: ContextVar[list[CompileError] | None] = ContextVar("compile_errors", default=None)


class LaunchError(Error):
    """The arguments, the grid or the target do not allow this launch."""

    __module__ = "playground"

    def __init__(
        self,
        message: str,
        fix: str | None = None,
        quotes: Sequence[Quote] = (),
        *,
        argument: str | None = None,
    ) -> None:
        super().__init__(message, fix, quotes)
        self.argument = argument


class ResultError(Error):
    """What was to be timed does not give the reference's result."""

    __module__ = "playground"


class KernelError(Error):
    """The kernel did something wrong while it ran.

    `kind` is "bounds", "division" or "assert", or from the simulator "race", "uninitialized" or
    "barrier". `thread` and `block` are the (x, y, z) of the thread that did it.
    """

    __module__ = "playground"

    def __init__(
        self,
        message: str,
        fix: str | None = None,
        quotes: Sequence[Quote] = (),
        *,
        kind: str = "assert",
        thread: tuple[int, int, int] | None = None,
        block: tuple[int, int, int] | None = None,
    ) -> None:
        super().__init__(message, fix, quotes)
        self.kind = kind
        self.thread = thread
        self.block = block
