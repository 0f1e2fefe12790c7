"""Runs the jobs, with the allocators taking turns.

A trial's processes start CUDA together. As many as the card holds then build the job together, and take turns
of a few steps in an order that reverses at each round, so that drift favours none. Nothing else runs during a
turn. workloads/sharing.json says, for each job:

    gib         about what each allocator reserves
    turn        the steps in a turn; none for a job whose memory depends on how far the host runs ahead
    one_stream  whether its memory is independent of timing, so that it can warm up beside others

A job with no turn, or in a limited room, has the card to itself and makes its steps without a break.
"""

import argparse
import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pace
from runs import GIB, Case
from servers import Process, Row, Server, ServerError, is_weir

LEFT_OUT = "Left out, since the budget was spent"
RESOLVED = 0.01  # an interval this narrow needs no more steps
MARGIN, LATE_BYTES = 1.1, GIB / 2  # on what a process is expected to reserve
LEAST_FREE_BYTES = GIB  # with less, processes that share the card may have limited each other


class Trial(NamedTuple):
    """One timed case, or any number of deterministic ones, whose times mean nothing."""

    cases: list[Case]
    allocators: list[str]


def together(processes: list[Process], *stage: Any) -> None:
    for process in processes:
        process.begin(*stage)
    for process in processes:
        process.wait()


def in_turn(processes: list[Process], *stage: Any) -> None:
    for process in processes:
        together([process], *stage)


def dismiss(processes: list[Process]) -> None:
    for process in processes:
        process.begin_leaving()
    for process in processes:
        process.wait()
        process.row.pop("unfinished")


def packed(processes: list[Process], need: Callable[[Row], float], free: float) -> list[list[Process]]:
    groups: list[list[Process]] = []
    for process in processes:
        fitting = (each for each in groups if sum(need(one.row) for one in [*each, process]) <= free)
        if group := next(fitting, None):
            group.append(process)
        else:
            groups.append([process])
    return groups


def unresolved(group: list[Process]) -> bool:
    rows = [process.row for process in group if "error" not in process.row]
    pairs = (pair for pair in itertools.permutations(rows, 2) if is_weir(pair[0]["allocator"]))
    ratios = (pace.ratio([ours], [other]) for ours, other in pairs)
    return any(ratio and ratio.high - ratio.low > RESOLVED for ratio in ratios)


def take_round(group: list[Process], index: int, steps: int) -> None:
    in_turn(group[:: -1 if index % 2 else 1], "turn", steps)
    if len(group) > 1 and any(each.row.get("free_bytes", math.inf) < LEAST_FREE_BYTES for each in group):
        for process in group:
            process.row["crowded"] = True


class Bench:
    def __init__(self, allocators: list[str], args: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        """The runners begin their imports, and the stack stops them."""
        self.rows: list[Row] = []
        self.after_runs: Callable[[], None] = lambda: None  # called whenever some have ended
        self._args, self._deadline = args, time.monotonic() + args.budget
        self._servers: dict[str, Server] = {}
        for name in dict.fromkeys(allocators):
            self._servers[name] = Server(name, args.weir, args.module)
            stack.callback(self._servers[name].stop)

    def jobs(self, names: list[str]) -> list[str]:
        """Waits for the runners, and gives the named jobs, or all."""
        hello = min((server.hello() for server in self._servers.values()), key=lambda each: "error" in each)
        if "error" in hello:
            raise ServerError(hello["error"])
        self._sharing: dict[str, Row] = hello["sharing"]
        if unknown := [name for name in names if name not in hello["jobs"]]:
            raise ServerError(f"unknown job {unknown[0]!r}; the jobs are {', '.join(hello['jobs'])}")
        return names or hello["jobs"]

    def _trait(self, row: Row, name: str) -> Any:
        return self._sharing.get(row["job"], {}).get(name)

    def _need(self, row: Row) -> float:
        gib = (self._trait(row, "gib") or {}).get(row["allocator"].partition("=")[0])
        can_share = row["deterministic"] or self._trait(row, "turn")
        if self._args.apart or row["room"] or not gib or not can_share:
            return math.inf
        return MARGIN * float(gib) * GIB + LATE_BYTES

    def _time(self, groups: list[list[Process]], steps: int) -> None:
        """The first group decides how many more steps it takes to tell, and the others make the same."""
        row = groups[0][0].row
        turn = self._trait(row, "turn") if len(groups[0]) > 1 else steps
        turns = [min(turn, steps - done) for done in range(0, steps, turn)]
        for group in groups:
            together(group, "build")
            (together if self._trait(row, "one_stream") else in_turn)(group, "warm_up")
            for index, count in enumerate(turns):
                take_round(group, index, count)
            until = min(self._deadline, time.monotonic() + self._args.extra / len(groups))
            while group is groups[0] and unresolved(group) and time.monotonic() < until:
                take_round(group, len(turns), turn)
                turns.append(turn)
            for process in group:
                process.row["took_turns_with"] = [one.row["allocator"] for one in group if one is not process]
            dismiss(group)
            self.after_runs()

    def _run(self, trial: Trial, repeat: int) -> None:
        fields = {"repeat": repeat, "unfinished": True}
        processes = [
            self._servers[name].open(case._asdict() | fields, self._args.timeout)
            for case in trial.cases
            for name in trial.allocators
        ]
        self.rows += [process.row for process in processes]
        together(processes, "start")
        together(processes, "card")
        free = max(process.row.get("free_bytes", 0) for process in processes)
        groups = packed(processes, self._need, free)
        if not trial.cases[0].deterministic:
            self._time(groups[:: -1 if repeat % 2 and len(groups[0]) == 1 else 1], trial.cases[0].steps)
            return
        for group in groups:
            for stage in (["build"], ["warm_up"], ["turn", trial.cases[0].steps]):
                together(group, *stage)
            dismiss(group)
            self.after_runs()

    def run(self, trials: list[Trial]) -> Iterator[str]:
        """Adds to `rows`, and says after each trial how it went. A deterministic one is not repeated."""
        for repeat in range(self._args.repeats):
            for trial in (each for each in trials if not (repeat and each.cases[0].deterministic)):
                began, name = time.monotonic(), ", ".join(map(str, trial.cases))
                if began >= self._deadline:
                    yield f"{LEFT_OUT}: {name}"
                    continue
                self._run(trial, repeat)
                yield f"{time.monotonic() - began:.1f} s: {name}"
