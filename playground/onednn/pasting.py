"""Undoes what terminals, Markdown and loggers do to the text of a log."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from playground.onednn import fields

# Anything may come before it: indentation, a rank's prefix, a progress bar, another record.
MARKER = re.compile(r'(onednn|dnnl|mkldnn|playground)_verbose(?=[,;\t]|["*`]+[,;]|\**\s*$)')
_LONGEST_MARKER = len("playground_verbose,")

# A terminal's colours, padding, and the backslash that Markdown puts before its own signs.
_INVISIBLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\(B|\x00|\\(?=[_*])")
_MARKUP = re.compile(
    r"\*\*|(?<=,)`|`(?=,)|</?(?:b|strong|i|em|code|pre|p|br ?/?)>|[\u200b\ufeff\ufe0f]"
)
# Issue trackers and chats show these parts of a descriptor as pictures.
_EMOJI = str.maketrans({"🅰": ":a:", "🆎": ":ab:", "🔤": ":abc:", "🔡": ":abcd:", "⭕": ":o:"})
# JSON, as of a notebook or of Docker, spells the end of a line out.
_SPELLED_NEWLINE = re.compile(r'(?<=[0-9])(?:\\r)?\\n|\\n(?="|$)')
# What a quotation, a table or a spreadsheet leaves after the last field.
_TRAILING = " \t\n`'\",|\xa0"
# A time in italics, at the end of a sentence, or with a remark after it.
_DRESSED_TIME = re.compile(
    r"[*_~]*([0-9][0-9.e+-]*?)(?:(?<=[0-9])[*_~]+|\s+(?:ms|(?:<-|←|#|//).*))?"
)
_LONGEST_REMARK = 200
_FULL_STOP = re.compile(r"(?<=[0-9])(\.[0-9]+)\.$")
_QUOTE_MARKS = re.compile(r"[\s>]*")

# How the words of a record begin, other than the first word of each field.
_WORD_START = re.compile(
    rf"[a-z]\w*[:_](?:{fields.DTYPE}):a?p?o?0?:(?:blocked|undef|any:any|opaque|sparse|wino|rnn)"
    r"|attr-|ld[ab]:|rnn_data|(?:in|out)\d+_|filter:|out:|f(?:wei|bia|dst|diff|ws)\w*:"
)
_AUX_WORD_START = re.compile(r"(?:alpha|beta|axis|group|p|eps|direction|activation|flags|msk|scl):")
_WORD_START_LENGTH = 64


def visible(line: str) -> str:
    """The line as a reader sees it."""
    if "\x1b" in line or "\0" in line or "\\" in line:
        return _INVISIBLE.sub("", line)
    return line


def plain(text: str) -> str:
    """What follows a marker, without the markup in it and the punctuation after it."""
    if not text.isascii() or any(sign in text for sign in "*`<\\"):  # Most lines have none.
        text = _SPELLED_NEWLINE.split(text, maxsplit=1)[0]
        text = _MARKUP.sub("", text).translate(_EMOJI)
    start, comma, last = text.rstrip(_TRAILING).rpartition(",")
    if (
        not fields.is_real(last)
        and len(last) < _LONGEST_REMARK
        and (time := _DRESSED_TIME.fullmatch(last))
    ):
        last = _FULL_STOP.sub(r"\1", time[1])
    return start + comma + last


def splits_marker(line: str, following: str) -> bool:
    """Whether a marker begins at the end of `line`, and ends in the following one."""
    end = line.rstrip()[-_LONGEST_MARKER:]
    found = MARKER.search(end + following.lstrip("> \t")[:_LONGEST_MARKER])
    return found is not None and found.start() < len(end) < found.end()


def without_margin(line: str, first: str) -> str:
    """A later line of a wrapped record, less the prefix that it shares with the first."""
    found = MARKER.search(first)
    if found and line.startswith(first[: found.start()]):
        return line[found.start() :]
    marks = _QUOTE_MARKS.match(first)
    return line.removeprefix(marks[0] if marks else "")


def starts_word(before: str, after: str) -> bool:
    """Whether a space belongs between two parts of a record. Wrapping often drops it."""
    field = before.rpartition(",")[2]
    if ":" not in field.rpartition(" ")[2]:  # Every word has a colon, so this one is unfinished.
        return False
    if field.startswith(("alg:", "axis:", "bs:")):
        return _AUX_WORD_START.match(after) is not None
    return _WORD_START.match(after) is not None


def unwrapped(lines: Sequence[str]) -> str:
    """The one line that these were wrapped from."""
    if len(lines) == 1:
        return lines[0]
    pieces = [lines[0], *(without_margin(line, lines[0]) for line in lines[1:])]
    pieces = [piece.removesuffix("\n") for piece in pieces]
    if all(piece.endswith(" ") for piece in pieces):  # Then those spaces are padding.
        pieces = [piece.rstrip() for piece in pieces]
    text = pieces[0].rstrip()
    rest, offset = "".join(piece.strip() for piece in pieces[1:]), 0
    for previous, piece in itertools.pairwise(pieces):
        # One space is the record's own. More are indentation or padding.
        spaces = len(previous) - len(previous.rstrip()), len(piece) - len(piece.lstrip())
        if 1 in spaces or starts_word(text, rest[offset : offset + _WORD_START_LENGTH]):
            text += " "
        text += piece.strip()
        offset += len(piece.strip())
    return text + ("\n" if lines[-1].endswith("\n") else "")
