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
from playground.onednn import reproducers, totals
from playground.onednn.breakdown import Breakdown, damage, remarks
from playground.onednn.entry import Entry
from playground.onednn.errors import LogError
from playground.onednn.reader import Skipped, scan_bytes, stream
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


def run(args: argparse.Namespace) -> int:
    """Return the exit status: 1 on an error, such as a log with no readable record, or else 0."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A reason may quote an emoji.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Error, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _run(args: argparse.Namespace) -> None:
    if args.plot and (args.benchdnn or args.skipped or args.replay is not None):
        raise LogError(
            "--plot draws a breakdown", "run --benchdnn, --skipped or --replay on its own"
        )
    if (args.unique or args.driver) and not args.benchdnn:
        raise LogError("--unique and --driver are for reproducers", "add --benchdnn")
    if args.plot and Path(args.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise LogError(f"cannot draw into {args.plot}", "end its name in .png, .svg or .pdf")
    for output in (args.csv, args.plot):
        if output and args.log != "-" and Path(output).exists():
            if Path(output).samefile(args.log):
                raise LogError(f"{output} is the log itself", "write to another file")

    items = _items(args.log)
    if args.skipped:
        for item in items:
            if isinstance(item, Skipped):
                print(item)
    elif args.benchdnn:
        entries = _entries(items, args.event)
        for line in reproducers.lines_for(entries, args.driver, args.unique):
            print(line)
    elif args.replay is not None:
        _replay(totals.breakdown(items, *_WHOLE_PROBLEM, event=args.event), args.replay)
    else:
        _print_breakdown(totals.breakdown(items, *args.by or (), event=args.event), args)


def _items(name: str) -> Iterator[Entry | Skipped]:
    """The log's records. At its end, it is an error if none could be read."""
    stdin: Any = sys.stdin
    any_entry, first_damage = False, None
    for item in scan_bytes(stdin.buffer) if name == "-" else stream(name):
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


def _print_breakdown(result: Breakdown, args: argparse.Namespace) -> None:
    if args.csv == "-":
        sys.stdout.write(result.to_csv())
        for line in (*remarks(result), *damage(result)):
            print(line, file=sys.stderr)
    else:
        print(result.table(args.top or None))
        if args.csv:
            result.to_csv(args.csv)
    if args.plot:
        result.plot(args.top or None).savefig(args.plot, dpi=150)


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
