"""Runs the jobs of workloads/ under several allocators in turn, and compares them.

    python bench/compare.py --targets --out rows.jsonl
    python bench/compare.py prefetch --room 0 1.5 --repeats 3 --allocators expandable weir weir=in_flight:3
    python bench/compare.py --repeats 4 --allocators weir weir=record:/tmp/traces weir=live_stats:off
    python bench/compare.py --report rows.jsonl

An allocator is native, expandable, weir, or weir=CONF, which adds CONF to WEIR_CONF. Each row is written as
soon as it is measured. The exit status is 1 if a run failed or was left out, or a target was missed.
"""

import argparse
import contextlib
import json
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from report import FAKE_RANKS, Case, group, print_report
from servers import Row, Server, ServerError, is_weir

RIVALS = ["native", "expandable"]
DETERMINISTIC_STEPS = 3


class Trial(NamedTuple):
    case: Case
    allocators: list[str]


def chosen_trials(jobs: list[str], args: argparse.Namespace) -> list[Trial]:
    cases = [Case(job, room, args.deterministic, args.steps, args.seed) for job in jobs for room in args.room]
    return [Trial(case, args.allocators) for case in cases]


def target_trials(jobs: list[str], args: argparse.Namespace) -> list[Trial]:
    """Only the runs that Weir's targets need."""
    ours = list(filter(is_weir, args.allocators))
    trials = [Trial(Case(job, 0, False, args.steps, args.seed), [*ours, "expandable"]) for job in jobs]
    if "prefetch" in jobs:
        trials.append(Trial(Case("prefetch", 1.5, False, args.steps, args.seed), [*ours, *RIVALS]))
    exact = [Case(job, 0, True, DETERMINISTIC_STEPS, args.seed) for job in jobs if job not in FAKE_RANKS]
    return trials + [Trial(case, [*ours, "native"]) for case in exact]


def schedule(trials: list[Trial], args: argparse.Namespace) -> Iterator[tuple[Case, str]]:
    """Rivals run back to back, in an order that reverses at each repeat, so that drift favours none."""
    for repeat in range(args.repeats):
        for case, allocators in trials:
            if not (args.targets and case.deterministic and repeat):
                yield from ((case, name) for name in (allocators[::-1] if repeat % 2 else allocators))


def start_servers(args: argparse.Namespace, stack: contextlib.ExitStack) -> dict[str, Server]:
    servers = {}
    for name in dict.fromkeys(args.allocators + (RIVALS if args.targets else [])):
        servers[name] = Server(name, args.weir, args.module)
        stack.callback(servers[name].stop)
    return servers


def known_jobs(servers: dict[str, Server], names: list[str]) -> list[str]:
    for server in servers.values():
        jobs = server.jobs()
    if unknown := [name for name in names if name not in jobs]:
        raise ServerError(f"unknown job {unknown[0]!r}; the jobs are {', '.join(jobs)}")
    return names or jobs


def measure(args: argparse.Namespace, out: TextIO, rows: list[Row]) -> bool:
    """Adds to rows as it goes. Returns whether every run was made."""
    deadline = time.monotonic() + args.budget
    with contextlib.ExitStack() as stack:
        servers = start_servers(args, stack)
        trials = (target_trials if args.targets else chosen_trials)(known_jobs(servers, args.names), args)
        runs = list(schedule(trials, args))
        for case, allocator in runs:
            if time.monotonic() >= deadline:
                print(f"The budget is spent, with {len(runs) - len(rows)} runs left out.")
                return False
            rows.append(servers[allocator].run(case._asdict() | {"timeout": args.timeout}))
            print(json.dumps(rows[-1]), file=out, flush=True)
    return True


def read_rows(paths: list[Path]) -> list[Row]:
    rows = []
    for path in paths:
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
            try:
                rows.append(json.loads(line))
                group(rows[-1:])
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"{path}:{number} is not one of the runner's rows: {error!r}") from None
    return rows


def allocator(text: str) -> str:
    if text not in RIVALS and not is_weir(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not native, expandable, weir or weir=CONF")
    return text


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", help="jobs to run (default: all)")
    add("--allocators", type=allocator, nargs="+", default=[*RIVALS, "weir"])
    add("--room", type=float, nargs="+", default=[0], help="times the job's live bytes; 0 is the whole card")
    add("--deterministic", action="store_true")
    add("--targets", action="store_true", help="choose rooms, modes and rivals as Weir's targets need")
    add("--steps", type=positive, default=12)
    add("--repeats", type=positive, default=1)
    add("--seed", type=int, default=0)
    add("--timeout", type=positive, default=60, help="seconds a run may take")
    add("--budget", type=float, default=float("inf"), help="seconds after which no run starts")
    add("--module", default="jobs", help="the module that holds JOBS")
    add("--weir", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin/weir")
    add("--out", type=Path, help="file to add the rows to (default: standard output)")
    add("--report", type=Path, nargs="+", help="run nothing, and report on these files of rows")
    args = parser.parse_args()
    if args.targets and (args.deterministic or args.room != [0]):
        parser.error("--targets chooses --room and --deterministic itself")
    return args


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
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the runners are stopped too
    try:
        return 0 if compare(parse_arguments()) else 1
    except (OSError, ServerError, ValueError) as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
