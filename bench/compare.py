"""Runs chosen jobs of workloads/ under several allocators, and compares them. targets.py runs the whole set.

    python bench/compare.py prefetch --room 0 1.5 --repeats 3 --allocators weir weir=in_flight:3 expandable
    python bench/compare.py --allocators weir weir=record:/tmp/traces weir=live_stats:off --out rows.jsonl
    python bench/compare.py --report rows.jsonl

Rows are written after each case. The exit status is 1 if a run failed or was left out, or a target was
missed.
"""

import argparse
import contextlib
import json
import math
import sys
from pathlib import Path
from typing import TextIO

import report
from options import exit_status, job_parser, not_negative
from runs import Case, group
from servers import Row
from turns import LEFT_OUT, Bench, Entrant
from verdicts import MISSED, job_checks


def measure(args: argparse.Namespace, out: TextIO, rows: list[Row]) -> bool:
    """Adds to rows as it goes. Returns whether every run was made."""
    complete = True
    with contextlib.ExitStack() as stack:
        bench = Bench(args.module, args.allocators, args, stack)
        jobs = bench.named("jobs", args.names)
        rooms, names = dict.fromkeys(args.room), dict.fromkeys(args.allocators)
        cases = [
            [Case(job, room, args.deterministic, args.steps, args.seed) for room in rooms] for job in jobs
        ]
        for news in bench.run([[Entrant(case, name) for case in each for name in names] for each in cases]):
            print(news, file=sys.stderr)
            complete &= not news.startswith(LEFT_OUT)
            for row in bench.rows[len(rows) :]:
                rows.append(row)
                print(json.dumps(row), file=out, flush=True)
    return complete


def read_rows(paths: list[Path]) -> list[Row]:
    rows = []
    for path in paths:
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
            try:
                rows.append(json.loads(line))
                report.timed_figures(group(rows[-1:]))
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"{path}:{number} is not one of the runner's rows: {error!r}") from None
    return rows


def print_report(rows: list[Row]) -> bool:
    """Returns whether no run failed and no target was missed."""
    cases = group(rows)
    checks, errors = job_checks(cases), report.errors(cases)
    print(*report.job_lines(cases), *report.check_lines(checks), *errors, sep="\n")
    return not errors and all(check.verdict != MISSED for check in checks)


def parse_arguments() -> argparse.Namespace:
    parser = job_parser(__doc__, math.inf)
    add = parser.add_argument
    add("names", nargs="*", help="jobs to run (default: all)")
    room = "times the job's live bytes; 0 is the whole card"
    add("--room", type=not_negative, nargs="+", default=[0], help=room)
    add("--deterministic", action="store_true", help="compare results, and not times")
    add("--out", type=Path, help="file to add the rows to (default: standard output)")
    add("--report", type=Path, nargs="+", help="run nothing, and report on these files of rows")
    return parser.parse_args()


def compare(args: argparse.Namespace) -> bool:
    if args.report:
        return print_report(read_rows(args.report))
    rows: list[Row] = []
    with args.out.open("a") if args.out else contextlib.nullcontext(sys.stdout) as out:
        try:
            complete = measure(args, out, rows)
        except KeyboardInterrupt:
            print("Interrupted.")
            complete = False
    return print_report(rows) and complete


def main() -> int:
    return exit_status("compare.py", lambda: compare(parse_arguments()))


if __name__ == "__main__":
    sys.exit(main())
