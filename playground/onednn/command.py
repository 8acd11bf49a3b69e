"""`playground verbose LOG`."""

from __future__ import annotations

import argparse
import io
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from playground.display.text import plural
from playground.errors import Error
from playground.onednn import reader, reproducers, totals
from playground.onednn.breakdown import Breakdown, damage, remarks
from playground.onednn.entry import Entry
from playground.onednn.errors import LogError
from playground.onednn.reader import Skipped
from playground.onednn.replays.replay import replay

_WHOLE_PROBLEM = ("engine", "prim_kind", "prop_kind", "descriptors", "attributes", "aux", "shapes")


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", metavar="LOG", help="the output of a run with ONEDNN_VERBOSE=1, or - for stdin")
    keys = f"any of {', '.join(totals.KEYS)} (default: {','.join(totals.DEFAULT_KEYS)})"
    add("--by", metavar="KEY,...", type=_keys, action="extend", help=keys)
    add("--event", choices=totals.EVENTS, help="which records count (default: exec)")
    add("--top", metavar="N", type=_count, default=20, help="rows to show; 0 is all (default: 20)")
    add("--plot", metavar="FILE", help="draw the breakdown, as .png, .svg or .pdf")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--csv", metavar="FILE", nargs="?", const="-", help="write CSV (default: to stdout)")
    instead("--benchdnn", action="store_true", help="print a reproducer for each record")
    instead("--skipped", action="store_true", help="list every damaged record")
    instead(
        "--replay", metavar="N", type=_count, help="run the N slowest problems as kernels of ours"
    )
    add("--driver", metavar="NAME", help="with --benchdnn, only those for one driver, such as conv")
    add("--unique", action="store_true", help="with --benchdnn, print each line once")


def _keys(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def run(chosen: argparse.Namespace) -> int:
    """The status is 1 if the log has no record that can be read. Damage alone is no failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A reason may quote an emoji.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(chosen)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Error, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _run(chosen: argparse.Namespace) -> None:
    if chosen.plot and (chosen.benchdnn or chosen.skipped or chosen.replay is not None):
        raise LogError(
            "--plot draws a breakdown", "run --benchdnn, --skipped or --replay on its own"
        )
    if (chosen.unique or chosen.driver) and not chosen.benchdnn:
        raise LogError("--unique and --driver are for reproducers", "add --benchdnn")
    if chosen.plot and Path(chosen.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise LogError(f"cannot draw into {chosen.plot}", "end its name in .png, .svg or .pdf")
    for output in (chosen.csv, chosen.plot):
        if output and chosen.log != "-" and Path(output).exists():
            if Path(output).samefile(chosen.log):
                raise LogError(f"{output} is the log itself", "write to another file")

    items = _items(chosen.log)
    if chosen.skipped:
        for item in items:
            if isinstance(item, Skipped):
                print(item)
    elif chosen.benchdnn:
        entries = _entries(items, chosen.event)
        for line in reproducers.lines_for(entries, chosen.driver, chosen.unique):
            print(line)
    elif chosen.replay is not None:
        _replay(totals.breakdown(items, *_WHOLE_PROBLEM, event=chosen.event), chosen.replay)
    else:
        _sum_up(totals.breakdown(items, *chosen.by or (), event=chosen.event), chosen)


def _items(name: str) -> Iterator[Entry | Skipped]:
    """The log's records. At its end, it is an error if none could be read."""
    stdin: Any = sys.stdin
    any_entry, first_damage = False, None
    for item in reader.scan_bytes(stdin.buffer) if name == "-" else reader.stream(name):
        if isinstance(item, Entry):
            any_entry = True
        else:
            first_damage = first_damage or item
        yield item
    name = "the input" if name == "-" else name
    if first_damage and not any_entry:
        raise LogError(f"every record in {name} is damaged, starting with {first_damage}")
    if not any_entry:
        raise LogError(
            f"{name} has no oneDNN records",
            "save them as plain text: ONEDNN_VERBOSE=1 python model.py > model.log",
        )


def _entries(items: Iterable[Entry | Skipped], event: str | None) -> Iterator[Entry]:
    for item in items:
        if isinstance(item, Skipped):
            print(f"Skipped {item}", file=sys.stderr)
        elif event in (None, "all", item.event):
            yield item


def _sum_up(result: Breakdown, chosen: argparse.Namespace) -> None:
    if chosen.csv == "-":
        sys.stdout.write(result.to_csv())
        for line in (*remarks(result), *damage(result)):
            print(line, file=sys.stderr)
    else:
        print(result.table(chosen.top or None))
        if chosen.csv:
            result.to_csv(chosen.csv)
    if chosen.plot:
        result.plot(chosen.top or None).savefig(chosen.plot, dpi=150)


def _replay(result: Breakdown, count: int) -> None:
    for row in result.rows[: count or None]:
        entry = replace(row.slowest, time_ms=row.mean_ms)
        calls = plural(row.calls, "call")
        print(f"line {entry.line}: {row.percent:.1f}% of the time, in {calls}")
        try:
            done = replay(entry)
            text = f"{done!r}\n{done.bench()!r}"
        except Error as error:
            text = error.message
        print(textwrap.indent(text, "  "), flush=True)
    for line in damage(result):
        print(line)
