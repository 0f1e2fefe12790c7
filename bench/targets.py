"""Measures Weir beside its rivals, judges every target, and writes results.json, results.txt and results.png.

    python bench/targets.py --out FOLDER
    python bench/targets.py --out FOLDER jobs rooms --jobs fsdp1 prefetch --extra 20
    python bench/targets.py --out FOLDER contests --contests quick pinned_batches/48MiB --repeats 5
    python bench/targets.py --out FOLDER calls --calls c torch threads
    python bench/targets.py --out FOLDER --report FIRST/results.json SECOND/results.json

    replay    packing on the simulator; needs no GPU
    calls     the cost of a call, and of growth
    contests  small programs that are quick on PyTorch's allocator, and variants of them
    jobs      each job with the whole card, under every allocator
    rooms     the same, and Weir on a nearly full card in turn with them
    exact     results against native PyTorch's, bit for bit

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
from runs import Case, group, only
from servers import RIVALS, Row, is_weir
from timing import figures
from timing.cases import CASES
from turns import LEFT_OUT, Bench, Entrant, Trial
from verdicts import CONTESTS, MISSED, NO_DATA, ROOMS, Check, job_checks, target_table

PARTS = ["replay", "calls", "contests", "jobs", "rooms", "exact"]
DETERMINISTIC_STEPS = 3
INTERRUPTED = "Interrupted."


def entrants(args: argparse.Namespace) -> dict[str, list[str]]:
    """The allocators of each part that was chosen. The rooms are judged against the runs of `jobs`."""
    ours = list(filter(is_weir, args.allocators))
    each = {"jobs": args.allocators, "rooms": ours + args.room_rivals, "exact": [*ours, "native"]}
    chosen = {*args.parts, "jobs"} if "rooms" in args.parts else args.parts
    return {part: list(dict.fromkeys(names)) if part in chosen else [] for part, names in each.items()}


def trials(jobs: list[str], args: argparse.Namespace) -> list[Trial]:
    names, found = entrants(args), []
    for job in jobs:
        whole = Case(job, 0, False, args.steps, args.seed)
        roomed = [Entrant(whole._replace(room=ROOMS[job]), name) for name in names["rooms"] if job in ROOMS]
        found.append([Entrant(whole, name) for name in names["jobs"]] + roomed)
    exact = [Case(job, 0, True, DETERMINISTIC_STEPS, args.seed) for job in jobs]
    found.append([Entrant(case, name) for case in exact for name in names["exact"]])
    return [trial for trial in found if trial]


def chosen_contests(bench: Bench, words: list[str]) -> list[str]:
    sets = {
        "quick": list(CONTESTS),
        "variants": [name for name in bench.named("contests", []) if "/" in name],
    }
    names = dict.fromkeys(name for word in words for name in sets.get(word, [word]))
    return bench.named("contests", list(names))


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
        for contests, table in ((True, report.contest_lines), (False, report.job_lines)):
            lines += table(some) if (some := only(cases, contests=contests)) else []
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
    needed = [name for names in entrants(args).values() for name in names]
    contestants = [*filter(is_weir, args.allocators), "native", "expandable"]
    chosen = [case for case in CASES if "calls" in args.parts and case.name in args.calls]
    settings = argparse.Namespace(build=args.weir.parents[1], simulate=False, rounds=9, timeout=30)
    with contextlib.ExitStack() as stack:
        bench = Bench(args.module, needed, args, stack) if needed else None
        ring = Bench(args.contest_module, contestants, args, stack) if "contests" in args.parts else None
        with calls.started(chosen, settings) as workers:
            if "replay" in args.parts:
                results.replays = replays.measure(args.weir, args.traces)
                results.save()
            jobs = bench.named("jobs", args.jobs) if bench else []
            contests = chosen_contests(ring, args.contests) if ring else []
            settings.budget = args.budget - (time.monotonic() - began)
            for results.calls in calls.measure(chosen, workers, settings) if chosen else []:
                results.save()
        results.note(f"{time.monotonic() - began:.1f} s: starting, and any replays and calls")
        for each in filter(None, (ring, bench)):
            each.rows, each.after_runs = results.rows, results.save
            for news in each.run_contests(contests) if each is ring else each.run(trials(jobs, args)):
                results.note(news)


def parse_arguments() -> argparse.Namespace:
    parser = job_parser(__doc__, 900)
    add, cases = parser.add_argument, [case.name for case in CASES]
    add("parts", nargs="*", help="parts to run (default: all)")
    add("--out", type=Path, required=True, help="the folder for the results")
    add("--jobs", nargs="+", default=[], help="jobs to run, in this order (default: all)")
    add("--room-rivals", nargs="+", choices=RIVALS, default=[], help="rivals to run in the rooms too")
    add("--contests", nargs="+", default=[], help="names, quick (the eight) or variants (default: all)")
    add("--contest-module", default="quick", help="the module that holds CONTESTS")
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
