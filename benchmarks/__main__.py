"""Measure aiopq beside its peers. A missed target is reported; a failed row exits with 1."""

import argparse
import os
import platform
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import report
from benchmarks.environments import HOME
from benchmarks.results import Run
from benchmarks.rows import ROWS
from benchmarks.rows.row import Row
from benchmarks.runner import Runner

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
option = parser.add_argument
option("words", nargs="*", help="take only the rows whose title holds every one of these")
option("--list", action="store_true", help="print the rows' titles and measure nothing")
option("--long", action="store_true", help="add the rows that take minutes or gigabytes")
option("--quick", action="store_true", help="run each row once at a tiny size, as a smoke test")
option("--repeats", type=int, metavar="N", help="rounds for every row, instead of its own number")
option("--json", type=Path, default=HOME / "results.json", metavar="FILE", help="the results")
option("--render", type=Path, metavar="STEM", help="only turn the JSON into STEM.md and STEM.svg")


def main() -> None:
    options = parser.parse_args()
    if options.render:
        render(options)
    elif options.list:
        print(*(row.title for row in chosen_rows(options)), sep="\n")
    else:
        measure(options)


def chosen_rows(options: argparse.Namespace) -> list[Row]:
    rows = [row for row in ROWS if holds(row.title, options.words)]
    rows = [row.shrunk() if options.quick else row for row in rows if options.long or not row.long]
    if not rows:
        parser.error("no row has all of these words in its title; see --list --long")
    if options.repeats is None:
        return rows
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    return [replace(row, repeats=options.repeats) for row in rows]


def holds(title: str, words: list[str]) -> bool:
    return all(word.lower() in title.lower() for word in words)


def measure(options: argparse.Namespace) -> None:
    rows = chosen_rows(options)
    setting = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, "
    setting += f"{os.cpu_count()} cores. Less is better; the ratio is the best peer over aiopq."
    run = Run(
        f"A smoke run at tiny sizes: no figure counts. {setting}" if options.quick else setting
    )
    with Runner() as runner:
        for number, row in enumerate(rows, 1):
            began = time.monotonic()
            result = runner.run(row)
            run.results.append(result)
            run.save(options.json)
            progress = f"[{number}/{len(rows)}] {row.title} ({time.monotonic() - began:.1f} s)"
            print(progress, result.error or result.verdict, file=sys.stderr)
    print(report.table(run))
    sys.exit(any(result.error for result in run.results))


def render(options: argparse.Namespace) -> None:
    if not options.json.is_file():
        parser.error(f"{options.json} does not exist; run the benchmarks first")
    run = Run.load(options.json)
    run.results = [result for result in run.results if holds(result.title, options.words)]
    options.render.parent.mkdir(parents=True, exist_ok=True)
    options.render.with_suffix(".md").write_text(report.table(run))
    report.plot(run, options.render.with_suffix(".svg"))


main()
