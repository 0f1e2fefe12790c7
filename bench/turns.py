"""Runs the jobs, with the allocators taking turns, and the contests.

A trial's processes start CUDA together. As many as the card holds then build the job together, and take turns
of a few steps in an order that reverses at each round, so that drift favours none. Nothing else runs during a
turn. Where the card does not hold them all, fresh processes form further groups, until each Weir has met each
rival. A process in a limited room fills the card only while it works, and the others then wait.

workloads/sharing.json says, for each job:

    gib         about what each allocator reserves
    turn        the steps in a turn; none for a job whose memory depends on how far the host runs ahead
    bursts      how often a job with no turn, which has the card to itself, makes its steps without a break
    one_stream  whether its memory is independent of timing, so that it can warm up beside others
"""

import argparse
import contextlib
import itertools
import math
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pace
from runs import GIB, Case
from servers import Process, Row, Server, ServerError, is_weir

LEFT_OUT = "Left out, since the budget was spent"
RESOLVED = 0.01  # an interval this narrow needs no more steps
MARGIN, LATE_BYTES = 1.1, GIB / 2  # on what a process is expected to reserve
LEAST_FREE_BYTES = 3 * GIB  # Weir's headroom and a large block; with less, processes may limit each other
REST_SECONDS = 0.05  # before every turn beside a room, while the driver clears the ballast that was freed
CONTESTS_AT_ONCE = 4  # whose processes start CUDA together
JOB_REPEATS, CONTEST_REPEATS = 1, 3


class Entrant(NamedTuple):
    case: Case
    allocator: str


Trial = list[Entrant]  # of one timed job; or of any number of deterministic ones, whose times mean nothing
Need = Callable[[Entrant], float]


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


def packed(entrants: list[Entrant], need: Need, free: float) -> list[list[Entrant]]:
    groups: list[list[Entrant]] = []
    for entrant in entrants:
        if group := next((each for each in groups if sum(map(need, [*each, entrant])) <= free), None):
            group.append(entrant)
        else:
            groups.append([entrant])
    return groups


def meetings(entrants: list[Entrant], need: Need, free: float) -> list[list[Entrant]]:
    """Groups in which each Weir meets each rival that fits beside it."""
    ours = [each for each in entrants if is_weir(each.allocator)]
    rivals = [each for each in entrants if each not in ours]
    groups = []
    for team in packed(ours, need, free - max(map(need, rivals), default=0)):
        left = free - sum(map(need, team))
        fitting = [rival for rival in rivals if need(rival) <= left]
        groups += [team + part for part in packed(fitting, need, left) or [[]]]
    return groups + packed([each for each in rivals if not any(each in one for one in groups)], need, free)


def unresolved(group: list[Process]) -> bool:
    rows = [process.row for process in group if "error" not in process.row]
    pairs = (pair for pair in itertools.permutations(rows, 2) if is_weir(pair[0]["allocator"]))
    ratios = (pace.ratio([ours], [other]) for ours, other in pairs)
    return any(ratio and ratio.high - ratio.low > RESOLVED for ratio in ratios)


class Group:
    """Processes that share the card. Those in a room go just after the first that has the whole card, whose
    peak tells how large the room must be. With several streams only Weir's tells, since PyTorch counts blocks
    that wait."""

    def __init__(self, processes: list[Process], one_stream: bool) -> None:
        self._processes, self._one_stream = processes, one_stream
        self._whole = [each for each in processes if not each.row["room"]]
        self._roomed = [each for each in processes if each.row["room"]]
        self._guides = [each.row for each in self._whole[:1] if one_stream or is_weir(each.row["allocator"])]
        name = uuid.uuid4().hex
        for process in processes:
            process.row["group"] = name

    def _one_by_one(self, processes: list[Process], *stage: Any) -> None:
        for process in processes:
            for guide in self._guides if process in self._roomed else []:
                together([process], "expect", guide.get("live_bytes", 0))
            time.sleep(REST_SECONDS if self._roomed else 0)
            together([process], *stage)

    def get_ready(self) -> None:
        together(self._whole, "build")
        (together if self._one_stream else in_turn)(self._whole, "warm_up")
        self._one_by_one(self._roomed, "build")
        self._one_by_one(self._roomed, "warm_up")

    def take_round(self, index: int, steps: int) -> None:
        parts = [self._whole[:1] + self._roomed, *([each] for each in self._whole[1:])]
        self._one_by_one([each for part in parts[:: -1 if index % 2 else 1] for each in part], "turn", steps)
        rows = [each.row for each in self._processes]
        if len(rows) > 1 and any(row.get("free_bytes", math.inf) < LEAST_FREE_BYTES for row in rows):
            for row in rows:
                row["crowded"] = True


class Bench:
    def __init__(
        self, module: str, allocators: list[str], args: argparse.Namespace, stack: contextlib.ExitStack
    ) -> None:
        """The runners begin their imports, and the stack stops them."""
        self.rows: list[Row] = []
        self.after_runs: Callable[[], None] = lambda: None  # called whenever some have ended
        self._args, self._deadline = args, time.monotonic() + args.budget
        self._servers: dict[str, Server] = {}
        for name in dict.fromkeys(allocators):
            self._servers[name] = Server(name, args.weir, module)
            stack.callback(self._servers[name].stop)

    def named(self, kind: str, names: list[str]) -> list[str]:
        """Waits for the runners, and gives the named "jobs" or "contests", or all."""
        hello = min((server.hello() for server in self._servers.values()), key=lambda each: "error" in each)
        if "error" in hello:
            raise ServerError(hello["error"])
        self._sharing: dict[str, Row] = hello["sharing"]
        if unknown := [name for name in names if name not in hello[kind]]:
            raise ServerError(f"unknown name {unknown[0]!r}; the {kind} are {', '.join(hello[kind])}")
        return names or hello[kind]

    def _trait(self, case: Case, name: str) -> Any:
        return self._sharing.get(case.job, {}).get(name)

    def _need(self, entrant: Entrant) -> float:
        gib = (self._trait(entrant.case, "gib") or {}).get(entrant.allocator.partition("=")[0])
        can_share = not entrant.case.room if entrant.case.deterministic else self._trait(entrant.case, "turn")
        if self._args.apart or not gib or not can_share:
            return math.inf
        return MARGIN * float(gib) * GIB * max(entrant.case.room, 1) + LATE_BYTES

    def _start(self, entrants: list[Entrant], repeat: int) -> list[Process]:
        fields = {"repeat": repeat, "unfinished": True}
        processes = [
            self._servers[name].open(case._asdict() | fields, self._args.timeout) for case, name in entrants
        ]
        self.rows += [process.row for process in processes]
        together(processes, "start")
        return processes

    def _form_groups(self, trial: Trial, repeat: int) -> list[list[Process]]:
        first = self._start(trial, repeat)
        together(first, "card")
        free = max(process.row.get("free_bytes", 0) for process in first)
        plan = (packed if trial[0].case.deterministic else meetings)(trial, self._need, free)
        again = list(itertools.chain(*plan))
        for entrant in trial:
            again.remove(entrant)
        idle: dict[Entrant, list[Process]] = {entrant: [] for entrant in trial}
        for entrant, process in zip(trial + again, first + self._start(again, repeat), strict=True):
            idle[entrant].append(process)
        return [[idle[entrant].pop(0) for entrant in group] for group in plan]

    def _time(self, groups: list[list[Process]], case: Case) -> None:
        """The first group decides how many more steps it takes to tell, and the others make the same."""
        turn = self._trait(case, "turn") if len(groups[0]) > 1 else case.steps
        steps = case.steps * (self._trait(case, "bursts") or 1)
        turns = [min(turn, steps - done) for done in range(0, steps, turn)]
        for processes in groups:
            group = Group(processes, bool(self._trait(case, "one_stream")))
            group.get_ready()
            for index, count in enumerate(turns):
                group.take_round(index, count)
            until = min(self._deadline, time.monotonic() + self._args.extra / len(groups))
            while processes is groups[0] and unresolved(processes) and time.monotonic() < until:
                group.take_round(len(turns), turn)
                turns.append(turn)
            self._dismiss(processes)

    def _dismiss(self, processes: list[Process]) -> None:
        dismiss(processes)
        self.after_runs()

    def _run(self, trial: Trial, repeat: int) -> None:
        case = trial[0].case
        if case.contest:
            for process in self._start(trial, repeat):
                together([process], "measure")
                self._dismiss([process])
            return
        groups = self._form_groups(trial, repeat)
        if not case.deterministic:
            self._time(groups[:: -1 if repeat % 2 and len(groups[0]) == 1 else 1], case)
            return
        for group in groups:
            for stage in (["build"], ["warm_up"], ["turn", case.steps]):
                together(group, *stage)
            self._dismiss(group)

    def _attempt(self, trial: Trial, repeat: int) -> str:
        began, name = time.monotonic(), ", ".join(dict.fromkeys(str(each.case) for each in trial))
        if began >= self._deadline:
            return f"{LEFT_OUT}: {name}"
        self._run(trial, repeat)
        return f"{time.monotonic() - began:.1f} s: {name}"

    def run(self, trials: list[Trial]) -> Iterator[str]:
        """Adds to `rows`, and says after each trial how it went. A deterministic one is not repeated."""
        for repeat in range(self._args.repeats or JOB_REPEATS):
            for trial in (each for each in trials if not (repeat and each[0].case.deterministic)):
                yield self._attempt(trial, repeat)

    def run_contests(self, names: list[str]) -> Iterator[str]:
        """Expandable segments bound only the memory, so they run once."""
        cases = [Case(name, 0, False, 1, 0, contest=True) for name in names]
        for repeat in range(self._args.repeats or CONTEST_REPEATS):
            order = [name for name in self._servers if name != "expandable" or not repeat]
            entrants = [Entrant(case, name) for case in cases for name in order[:: -1 if repeat % 2 else 1]]
            at_once = CONTESTS_AT_ONCE * len(order)
            for first in range(0, len(entrants), at_once):
                yield self._attempt(entrants[first : first + at_once], repeat)
