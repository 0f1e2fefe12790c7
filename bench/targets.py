"""Measures Weir beside its rivals, judges every target, and writes results.json, results.txt and results.png.

    python bench/targets.py --out FOLDER
    python bench/targets.py --out FOLDER jobs rooms --jobs fsdp1 prefetch --extra 20
    python bench/targets.py --out FOLDER calls --calls c torch threads
    python bench/targets.py --out FOLDER --report FIRST/results.json SECOND/results.json

    replay  packing on the simulator; needs no GPU
    calls   the cost of a call, and of growth
    jobs    each job with the whole card, under every allocator
    rooms   fsdp1 and prefetch on a nearly full card
    exact   results against native PyTorch's, bit for bit

The files are written again after each case. The exit status is 1 if a run failed or was left out, or a target
was missed. Run it with plain Python, not under `weir run`.
"""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import calls
import replays
import report
from options import exit_status, job_parser
from plot import plot
from runs import Case, group
from servers import Row, is_weir
from timing import figures
from timing.cases import CASES
from turns import LEFT_OUT, Bench, Trial
from verdicts import MISSED, NO_DATA, Check, job_checks, target_table

PARTS = ["replay", "calls", "jobs", "rooms", "exact"]
ROOMS = {"prefetch": (1.5, ["expandable", "native"]), "fsdp1": (1.01, ["expandable"])}  # and the rivals there
DETERMINISTIC_STEPS = 3
INTERRUPTED = "Interrupted."


def trials(jobs: list[str], args: argparse.Namespace) -> Iterator[Trial]:
    """A room follows its job's run with the whole card, which it may be compared with."""
    ours = list(filter(is_weir, args.allocators))
    for job in jobs:
        whole = Case(job, 0, False, args.steps, args.seed)
        if "jobs" in args.parts:
            yield Trial([whole], args.allocators)
        if "rooms" in args.parts and job in ROOMS:
            if job == "prefetch" and not ("jobs" in args.parts and "native" in args.allocators):
                yield Trial([whole], ["native"])
            yield Trial([whole._replace(room=ROOMS[job][0])], ours + ROOMS[job][1])
    exact = [Case(job, 0, True, DETERMINISTIC_STEPS, args.seed) for job in jobs]
    if "exact" in args.parts and exact:
        yield Trial(exact, [*ours, "native"])


def call_checks(results: Row) -> Iterator[Check]:
    for name, case in results.get("cases", {}).items():
        for one in case["targets"]:
            verdict = NO_DATA if results["simulated"] else one["verdict"]
            text = one["target"] + (f": {one['ratio']:.2f} x" if one["ratio"] else "")
            yield Check("scaling" if name in ("blocks", "streams") else name, name, "weir", verdict, text)


class Results:
    """What has been measured. Everything else in the files is worked out from it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notes: list[str] = []
        self.calls: Row = {}
        self.rows: list[Row] = []
        self.replays: dict[str, Row] = {}

    def add(self, path: Path) -> None:
        """Its runs of jobs count as repeats, and its calls and replays replace those of the same name."""
        try:
            old = json.loads(path.read_text())
            self.notes += old["notes"]
            self.rows += old["rows"]
            self.replays |= old["replays"]
            if old["calls"]:
                self.calls = old["calls"] | {"cases": self.calls.get("cases", {}) | old["calls"]["cases"]}
            self.text()
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a results.json: {error!r}") from None

    def checks(self) -> list[Check]:
        return [*call_checks(self.calls), *job_checks(group(self.rows)), *replays.checks(self.replays)]

    def text(self) -> str:
        cases, checks = group(self.rows), self.checks()
        lines = [figures.table(self.calls)] if self.calls else []
        lines += report.job_lines(cases) if cases else []
        lines += replays.lines(self.replays) if self.replays else []
        lines += [*self.notes, "", *report.check_lines(checks), *report.errors(cases), ""]
        return "\n".join([*lines, *report.target_lines(list(target_table(checks))), ""])

    def json(self) -> Row:
        checks = self.checks()
        judged = {"targets": list(target_table(checks)), "checks": [check._asdict() for check in checks]}
        measured = {"notes": self.notes, "calls": self.calls, "replays": self.replays, "rows": self.rows}
        return judged | {"jobs": report.timed_figures(group(self.rows))} | measured

    def save(self) -> None:
        for name, text in (("results.json", json.dumps(self.json()) + "\n"), ("results.txt", self.text())):
            (self.folder / ".partial").write_text(text)
            (self.folder / ".partial").replace(self.folder / name)

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)
        self.notes.append(text)
        self.save()

    def draw(self) -> None:
        title = figures.heading(self.calls) if self.calls else report.devices(group(self.rows))
        if figures.figure_class():
            plot(self.json(), title, self.folder / "results.png")
        else:
            print("There is no plot, since matplotlib is not installed. --report can draw it elsewhere.")

    def went_well(self) -> bool:
        cut_short = any(note.startswith((LEFT_OUT, INTERRUPTED)) for note in self.notes)
        failed = report.errors(group(self.rows)) or (self.calls and not calls.all_went_well(self.calls))
        return not cut_short and not failed and all(check.verdict != MISSED for check in self.checks())


def measure(args: argparse.Namespace, results: Results) -> None:
    """Imports, compilers and replays all go at once, and end before anything is timed."""
    began = time.monotonic()
    needed = args.allocators if "jobs" in args.parts else list(filter(is_weir, args.allocators))
    needed = (
        needed + ["native"] * ("exact" in args.parts) + ["native", "expandable"] * ("rooms" in args.parts)
    )
    chosen = [case for case in CASES if "calls" in args.parts and case.name in args.calls]
    settings = argparse.Namespace(build=args.weir.parents[1], simulate=False, rounds=9, timeout=30)
    with contextlib.ExitStack() as stack:
        bench = Bench(needed, args, stack) if {"jobs", "rooms", "exact"} & set(args.parts) else None
        with calls.started(chosen, settings) as workers:
            if "replay" in args.parts:
                results.replays = replays.measure(args.weir, args.traces)
                results.save()
            jobs = bench.jobs(args.jobs) if bench else []
            settings.budget = args.budget - (time.monotonic() - began)
            for results.calls in calls.measure(chosen, workers, settings) if chosen else []:
                results.save()
        results.note(f"{time.monotonic() - began:.1f} s: starting, and any replays and calls")
        if bench:
            results.rows, bench.after_runs = bench.rows, results.save
            for news in bench.run(list(trials(jobs, args))):
                results.note(news)


def parse_arguments() -> argparse.Namespace:
    parser = job_parser(__doc__, 420)
    add, cases = parser.add_argument, [case.name for case in CASES]
    add("parts", nargs="*", help="parts to run (default: all)")
    add("--out", type=Path, required=True, help="the folder for the results")
    add("--jobs", nargs="+", default=[], help="jobs to run, in this order (default: all)")
    add("--calls", nargs="+", choices=cases, default=cases, help="cases of calls to run (default: all)")
    add("--traces", type=Path, nargs="+", default=[], help="more traces to replay")
    add("--report", type=Path, nargs="+", help="run nothing, and join these files of results")
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"unknown part {unknown[0]!r}; the parts are {', '.join(PARTS)}")
    if not args.report and not args.weir.is_file():
        parser.error(f"{args.weir} is missing: build Weir, or give --weir")
    args.parts, args.weir = args.parts or PARTS, args.weir.resolve()
    args.allocators = sorted(dict.fromkeys(["weir", *args.allocators]), key=lambda name: not is_weir(name))
    return args


def run(args: argparse.Namespace) -> bool:
    results = Results(args.out)
    for path in args.report or []:
        results.add(path)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.png").unlink(missing_ok=True)
    try:
        if not args.report:
            measure(args, results)
    except KeyboardInterrupt:
        results.note(INTERRUPTED)
    results.save()
    print(results.text(), flush=True)
    results.draw()
    return results.went_well()


def main() -> int:
    return exit_status("targets.py", lambda: run(parse_arguments()))


if __name__ == "__main__":
    sys.exit(main())
