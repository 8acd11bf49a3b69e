"""Words the results of each step as Markdown."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpu_report.supervisor import Result

IDENTICAL = "bit-identical"
_MOST_LINES = 40  # Of one failure's output.
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: (No module named '.*')")


@dataclass(frozen=True)
class Section:
    summary: str
    text: str
    passed: bool


def page(steps: Sequence[tuple[str, Section, float]]) -> str:
    """The whole report, from each step's name, section and seconds."""
    lines = ["# GPU report", "", "| Step | Result | Seconds |", "|---|---|---:|"]
    lines += [f"| {name} | {each.summary} | {seconds:.0f} |" for name, each, seconds in steps]
    for name, section, _ in steps:
        lines += ["", f"## {name.capitalize()}", "", section.text or section.summary]
    return "\n".join(lines) + "\n"


def of_tests(results: Mapping[str, Result]) -> Section:
    """Each failure in full, after a list of what this machine could not run, and why."""
    left_out, failures = defaultdict(list), []
    for test, result in results.items():
        missing = _MISSING_MODULE.search(result.detail)
        if result.outcome == "skipped":
            left_out[f"Skipped ({result.detail})"].append(test)
        elif result.outcome == "not collected" and missing:
            left_out[f"Not collected ({missing[1]})"].append(test)
        elif result.outcome == "not run":
            left_out["Not run, because this step's time ran out"].append(test)
        elif result.outcome != "passed":
            failures.append(_failure(test, result))
    notes = []
    for reason, tests in left_out.items():
        files = dict.fromkeys(test.partition("::")[0] for test in tests)
        notes.append(f"- {reason}: {len(tests)}, in {', '.join(files)}")
    text = "\n\n".join(filter(None, ["\n".join(notes), *failures]))
    all_ran = all(result.outcome != "not run" for result in results.values())
    return Section(_counts(results), text, all_ran and not failures)


def of_comparison(results: Mapping[str, Result]) -> Section:
    rows = ["| Kernel | Its outputs on the GPU and on `ptx` |", "|---|---|"]
    for test, result in results.items():
        verdict = result.detail if result.outcome == "passed" else f"**{result.outcome}**"
        rows.append(f"| {test.partition('[')[2].removesuffix(']') or test} | {verdict} |")
    tests = of_tests(results)
    identical = sum(result.detail == IDENTICAL for result in results.values())
    text = "\n".join(rows) + "\n\n" + tests.text
    return Section(f"{tests.summary}; {identical} {IDENTICAL}", text.strip(), tests.passed)


def of_tables(results: Mapping[str, Result]) -> Section:
    """The table that each script printed, as far as it got, and its other output if it failed."""
    parts = []
    for name, result in results.items():
        lines = result.detail.splitlines()
        parts += ["#" + line for line in lines if line.startswith("## ")]
        parts.append("\n".join(line for line in lines if line.startswith("|")))
        rest = "\n".join(line for line in lines if not line.startswith(("|", "## "))).strip()
        if result.outcome == "passed":
            parts.append(rest)
        else:
            parts.append(_failure(name, Result(result.outcome, rest)))
    passed = all(result.outcome == "passed" for result in results.values())
    return Section(_counts(results), "\n\n".join(filter(None, parts)), passed)


def _counts(results: Mapping[str, Result]) -> str:
    counts = Counter(result.outcome for result in results.values())
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())


def _failure(name: str, result: Result) -> str:
    ending = "\n".join(result.detail.strip().splitlines()[-_MOST_LINES:])
    return f"**{result.outcome.capitalize()}:** `{name}`\n\n```\n{ending}\n```"
