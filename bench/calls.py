"""Times Weir's calls beside its rivals', and writes calls.json, calls.txt and calls.png.

    python bench/calls.py --out FOLDER
    python bench/calls.py --out FOLDER --simulate c blocks streams

Each allocator has a process of its own. They take turns, in an order that reverses at each round, and the
files are written again after each case. The exit status is 1 if a row failed, or a target was missed or has
no data. Run it with plain Python, not under `weir run`.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from timing import figures
from timing.cases import CASES, Case, Entry
from timing.figures import Json
from timing.processes import Answer, Worker, trouble

ROOT = Path(__file__).resolve().parents[1]
TURN_SECONDS = 0.015
STARTING_SHARE = 0.6  # of the budget; cases then begin even if some process is not ready


class Trial:
    """One case, and the rows that it has so far."""

    def __init__(self, case: Case, workers: dict[str, Worker], deadline: float, timeout: float) -> None:
        self._case, self._workers, self._deadline, self._timeout = case, workers, deadline, timeout
        self.rows: Json = {
            entry.name: {"allocator": entry.allocator, "shape": entry.shape._asdict(), "turns": []}
            for entry in case.entries
        }

    def _running(self) -> list[Entry]:
        return [entry for entry in self._case.entries if not trouble(self.rows[entry.name])]

    def _ask(self, entry: Entry, *request: Any) -> Answer:
        answer = self._workers[entry.allocator].ask(time.monotonic() + self._timeout, *request)
        self.rows[entry.name] |= trouble(answer)
        return answer

    def _prepare(self, allocator: str) -> None:
        worker = self._workers[allocator]
        worker.revive()
        greeting = worker.wait_ready(min(self._deadline, time.monotonic() + self._timeout))
        for entry in (entry for entry in self._case.entries if entry.allocator == allocator):
            row = self.rows[entry.name]
            row |= trouble(greeting or {"failed": "its process was not ready in time"})
            if not trouble(row) and time.monotonic() > self._deadline:
                row["failed"] = "the budget ran out before this case"
            if not trouble(row) and not self._case.whole_run:
                row |= self._ask(entry, "open", entry.name, entry.shape, TURN_SECONDS)

    def _take_turn(self, entry: Entry, seed: int) -> None:
        if self._case.whole_run:
            answer = self._ask(entry, "whole_run", entry.shape, *self._case.whole_run)
        else:
            answer = self._ask(entry, "turn", entry.name, seed, TURN_SECONDS)
        if not trouble(answer):
            self.rows[entry.name]["turns"].append(answer)

    def run(self, rounds: int) -> None:
        allocators = {entry.allocator for entry in self._case.entries}
        with ThreadPoolExecutor(len(allocators)) as pool:
            list(pool.map(self._prepare, allocators))
        for index in range(min(rounds, self._case.most_rounds or rounds)):
            began = time.monotonic()
            for entry in self._running()[:: -1 if index % 2 else 1]:
                self._take_turn(entry, index)
            if 2 * time.monotonic() - began > self._deadline:
                break
        if not self._case.whole_run:
            for entry in self._running():
                self._ask(entry, "close", entry.name)


def build_type(build: Path) -> str:
    found = re.search(r"^CMAKE_BUILD_TYPE:\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.M)
    return found[1] if found else "unknown"


@contextlib.contextmanager
def started(cases: list[Case], args: argparse.Namespace) -> Iterator[dict[str, Worker]]:
    allocators = dict.fromkeys(entry.allocator for case in cases for entry in case.entries)
    machine = "simulator" if args.simulate else "gpu"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        workers = {name: Worker(name, args.build, Path(scratch), machine) for name in allocators}
        try:
            yield workers
        finally:
            for worker in workers.values():
                worker.stop()
            for worker in workers.values():
                worker.wait_gone()


def machine_facts(workers: dict[str, Worker]) -> Json:
    greetings = [worker.greeting or {} for worker in workers.values()]
    device = next((one["device"] for one in greetings if "device" in one), None)
    return {"device": device, "versions": sorted({one["version"] for one in greetings if one.get("version")})}


def measure(cases: list[Case], workers: dict[str, Worker], args: argparse.Namespace) -> Iterator[Json]:
    """Gives the results so far after each case."""
    began = time.monotonic()
    results: Json = {"simulated": args.simulate, "build_type": build_type(args.build), "notes": []}
    results |= {"weir_conf": os.environ.get("WEIR_CONF", ""), "cases": {}}

    # Its first import can take seconds, so it goes beside the compilers.
    importing = threading.Thread(target=figures.figure_class)
    importing.start()
    for worker in workers.values():
        worker.wait_ready(began + STARTING_SHARE * args.budget)
    importing.join()
    results["starting_seconds"] = time.monotonic() - began

    for case in cases:
        start = time.monotonic()
        if late := [name for name, worker in workers.items() if worker.wait_ready(start) is None]:
            results["notes"].append(f"The case {case.name} began while {', '.join(late)} was still starting.")
        trial = Trial(case, workers, began + args.budget, args.timeout)
        trial.run(args.rounds)
        outcome = figures.conclude(case, trial.rows, args.simulate)
        results["cases"][case.name] = outcome | {"seconds": time.monotonic() - start}
        yield results | machine_facts(workers)


def all_went_well(results: Json) -> bool:
    cases = results["cases"].values()
    rows = [row for case in cases for row in case["rows"].values()]
    verdicts = {target["verdict"] for case in cases for target in case["targets"]}
    if any("failed" in row for row in rows) or not any(row["turns"] for row in rows):
        return False
    return bool(results["simulated"]) or verdicts <= {"met"}


def parse_arguments() -> argparse.Namespace:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    build = os.environ.get("WEIR_BUILD_DIR", ROOT / "build")
    parser.add_argument("--build", type=Path, default=build, help="Weir's build folder")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each row (default: 9)")
    parser.add_argument("--budget", type=float, default=300, help="seconds after which no round begins")
    parser.add_argument("--timeout", type=float, default=30, help="seconds that one answer may take")
    parser.add_argument("--simulate", action="store_true", help="run Weir's C cases on the simulator")
    args = parser.parse_args()
    args.build = args.build.resolve()
    if unknown := [name for name in args.cases if name not in names]:
        parser.error(f"unknown case {unknown[0]!r}; the cases are {', '.join(names)}")
    if not all(0 < value < 1e6 for value in (args.rounds, args.budget, args.timeout)):
        parser.error("--rounds, --budget and --timeout must be above 0 and below a million")
    if not (args.build / "lib/weir/python/weir").is_dir():
        parser.error(f"{args.build} has no build of Weir: build the target weir_python, or give --build")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "calls.png").unlink(missing_ok=True)
    except OSError as error:
        parser.error(f"cannot use {args.out}: {error.strerror}")
    return args


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    cases = [case for case in CASES if case.name in args.cases or not args.cases]
    with started(cases, args) as workers:
        for results in measure(cases, workers, args):
            (args.out / "calls.json").write_text(json.dumps(results, indent=1) + "\n")
            (args.out / "calls.txt").write_text(figures.table(results))
    print(figures.table(results), flush=True)
    if figures.figure_class():
        figures.plot(results, args.out / "calls.png")
    else:
        print("There is no plot, since matplotlib is not installed.")
    return 0 if all_went_well(results) else 1


if __name__ == "__main__":
    sys.exit(main())
