"""PTX text as a stream of tokens."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from playground import limits
from playground.errors import CompileError
from playground.ptx.syntax import Module

_T = TypeVar("_T")

# A word keeps its dots, as in `ld.global.f32` and `%tid.x`. A directive begins with one.
_TOKEN = re.compile(
    r"""
    [ \t\r\f\v]* (
        \n | //[^\n]* | /\*[\s\S]*?(?:\*/|\Z)
      | (?:[A-Za-z_$]|%(?=[\w$])) (?:[\w$.]|::)*
      | \.\d+(?:[eE][-+]?\d+)?(?!\w) | \.\w(?:\w|::)*
      | \d+\.\d*(?:[eE][-+]?\d+)? | \d+[eE][-+]\d+ | \d\w*
      | "(?:[^"\\\n]|\\.)*(?P<closing>")?
      | << | >> | <= | >= | == | != | && | \|\| | . | \Z
    )
    """,
    re.VERBOSE | re.ASCII,
)
END = ""
_ASM_MARKS = "// begin inline asm", "// end inline asm"
CHECK_THE_TEXT = "correct the PTX on or just before this line"


def is_word(token: str) -> bool:
    return token.isascii() and (token[:1].isalpha() or token[:1] in ("_", "$", "%"))


class Tokens:
    """`current` is the next token to be taken, and `line` is where it is.

    `in_inline_asm` is whether it lies between the comments that LLVM puts around an `asm`.
    """

    def __init__(self, text: str, module: Module) -> None:
        self.module = module
        self._matches = _TOKEN.finditer(text)
        self._depth = 0
        self._next_line = 1
        self.in_inline_asm = False
        self.current, self.line, self.previous_line = END, 1, 1
        self._advance()

    def _advance(self) -> None:
        self.previous_line = self.line
        for match in self._matches:
            token = match[1]
            if token == "\n":
                self._next_line += 1
            elif token[:2] == "/*":
                if len(token) < 4 or not token.endswith("*/"):
                    raise self.module.error(self._next_line, "this comment never ends", "add */")
                self._next_line += token.count("\n")
            elif token[:1] == '"' and not match["closing"]:
                raise self.module.error(self._next_line, "this text never ends", 'add a closing "')
            elif token.startswith(_ASM_MARKS):
                self.in_inline_asm = token.startswith(_ASM_MARKS[0])
            elif token and token[:2] != "//":
                self.current, self.line = token, self._next_line
                return
        self.current = END

    def take(self) -> str:
        token = self.current
        if token == END:
            raise self.unexpected("more")
        self._advance()
        return token

    def accept(self, token: str) -> bool:
        if self.current != token:
            return False
        self._advance()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"`{token}`")

    def word(self, what: str) -> str:
        if not is_word(self.current):
            raise self.unexpected(what)
        return self.take()

    def separated(self, item: Callable[[], _T], closing: str) -> list[_T]:
        """Items with commas between them, up to and including `closing`."""
        items: list[_T] = []
        while not self.accept(closing):
            if items and not self.accept(","):
                raise self.unexpected(f"`,` or `{closing}`")
            items.append(item())
        return items

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > limits.PTX_NESTING:
            message = f"the PTX is nested more than {limits.PTX_NESTING} deep"
            raise self.error(message, "flatten its braces or its parentheses")
        yield
        self._depth -= 1

    def error(self, message: str, fix: str = CHECK_THE_TEXT) -> CompileError:
        """An error about the token that was just taken."""
        return self.module.error(self.previous_line, message, fix)

    def unexpected(self, wanted: str) -> CompileError:
        if self.current == END:
            message = f"the PTX is cut short: it ends where {wanted} should follow"
            return self.module.error(self.line, message, "give the whole text")
        message = f"the PTX has {self.current[:40]!r} where {wanted} should be"
        if self.line != self.previous_line and wanted.endswith("`;`"):
            return self.error(f"{message}, after this line")
        return self.module.error(self.line, message, CHECK_THE_TEXT)
