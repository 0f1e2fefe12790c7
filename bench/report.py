"""Turns the runner's rows into a table of medians, and judges Weir's against its targets."""

import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from servers import Row, is_weir

GIB = 1 << 30
MIB = 1 << 20
FAKE_RANKS = ("fsdp1", "fsdp2")  # they compute on uninitialised memory
VERDICTS = {True: "met", False: "MISSED", None: "no data"}


class Case(NamedTuple):
    """Runs that did the same work."""

    job: str
    room: float
    deterministic: bool
    steps: int
    seed: int

    def __str__(self) -> str:
        return f"{self.job}{f' room {self.room:g}' * bool(self.room)}{' det' * self.deterministic}"


class Check(NamedTuple):
    """`met` is None where a run that the check needs is missing or has failed."""

    met: bool | None
    text: str


Runs = dict[str, list[Row]]  # by allocator


def group(rows: list[Row]) -> dict[Case, Runs]:
    cases: dict[Case, Runs] = {}
    for row in rows:
        case = Case(*(row[field] for field in Case._fields))
        cases.setdefault(case, {}).setdefault(row["allocator"], []).append(row)
    return cases


def finished(rows: list[Row]) -> list[Row]:
    return [row for row in rows if "error" not in row]


def median(rows: list[Row], field: str) -> float:
    return float(statistics.median(row[field] for row in rows))


def same_result(ours: list[Row], native: list[Row]) -> Check:
    if not native:
        return Check(None, "result: native has none")
    results = {repr(row["result"]) for row in ours + native}  # repr keeps every bit of a float
    equal = len(results) == 1 and "None" not in results
    return Check(equal, f"result against native's, bit for bit: {', '.join(sorted(results))}")


def within_memory(case: Case, ours: list[Row]) -> Check:
    def bound(row: Row) -> float:
        return 3.5 * GIB if case.job == "prefetch" else 1.02 * float(row["live_bytes"]) + 96 * MIB

    worst = max(ours, key=lambda row: row["reserved_bytes"] - bound(row))
    rule = "3.5 GiB" if case.job == "prefetch" else f"1.02 x live + 96 MiB = {bound(worst) / MIB:.0f} MiB"
    text = f"most reserved {worst['reserved_bytes'] / MIB:.0f} MiB, at most {rule}"
    return Check(worst["reserved_bytes"] <= bound(worst), text)


def keeps_pace(ours: list[Row], expandable: list[Row]) -> Check:
    if not expandable:
        return Check(None, "step time: expandable has none")
    ratio = median(ours, "ms_per_step") / median(expandable, "ms_per_step")
    return Check(ratio <= 1.05, f"step time {ratio:.3f} x expandable's, at most 1.05")


def outruns(ours: list[Row], name: str, rival: list[Row]) -> Check:
    if not rival:
        return Check(None, f"speed: {name} has none")
    ratio = median(rival, "ms_per_step") / median(ours, "ms_per_step")
    return Check(ratio >= 1.3, f"speed {ratio:.3f} x {name}'s, at least 1.3")


def costs_little(feature: str, on: list[Row], off: list[Row]) -> Check:
    if not on or not off:
        return Check(None, f"cost of {feature}: plain weir has no step time")
    ratio = median(on, "ms_per_step") / median(off, "ms_per_step")
    return Check(ratio <= 1.02, f"step time with {feature} {ratio:.3f} x that without, at most 1.02")


def costs(allocator: str, runs: Runs) -> Iterator[Check]:
    """Of the one feature in which this allocator differs from plain Weir."""
    ours, plain = finished(runs[allocator]), finished(runs.get("weir", []))
    if re.fullmatch(r"weir=record(_oom)?:[^,]+(,record_[^,]+)*", allocator):
        yield costs_little("recording", ours, plain)
    elif allocator == "weir=live_stats:off":
        yield costs_little("the live page", plain, ours)


def checks(case: Case, allocator: str, runs: Runs) -> Iterator[Check]:
    ours = finished(runs[allocator])
    rivals = {name: finished(runs.get(name, [])) for name in ("native", "expandable")}
    if failures := len(runs[allocator]) - len(ours):
        yield Check(False, f"{failures} of {len(runs[allocator])} runs failed")
    if not ours:
        return
    if case.deterministic:
        if case.job not in FAKE_RANKS:
            yield same_result(ours, rivals["native"])
    elif case.room == 0:
        yield within_memory(case, ours)
        yield from costs(allocator, runs)
        if case.job != "prefetch":
            yield keeps_pace(ours, rivals["expandable"])
    elif (case.job, case.room) == ("prefetch", 1.5):
        yield from (outruns(ours, name, rival) for name, rival in rivals.items())


def counter_cells(rows: list[Row]) -> list[str]:
    def cell(name: str, scale: float = 1) -> str:
        parts = ([row[part] for row in rows] for part in ("weir_total", "weir_timed"))
        return "/".join(f"{median(counters, name) / scale:.0f}" for counters in parts)

    if "weir_total" not in rows[0]:
        return []
    mapping = [cell("map_calls"), cell("page_moves"), cell("mapping_ns", 1e6), cell("slack_widenings")]
    return [*mapping, cell("host_waits"), cell("host_wait_ns", 1e6), cell("wait_timeouts")]


def cells(attempts: list[Row]) -> list[str]:
    rows = finished(attempts)
    count = f"{len(rows)}/{len(attempts)}"
    if not rows:
        return [count]
    live, reserved = median(rows, "live_bytes"), median(rows, "reserved_bytes")
    memory = [f"{live / GIB:.3f}", f"{reserved / GIB:.3f}", f"{reserved / max(live, 1):.3f}"]
    return [count, f"{median(rows, 'ms_per_step'):.1f}", *memory, *counter_cells(rows)]


def table(cases: dict[Case, Runs]) -> Iterator[str]:
    counters = ["maps", "moves", "map ms", "widened", "waits", "wait ms", "timeouts"]
    lines = [["case", "allocator", "runs", "ms/step", "live GiB", "reserved", "ratio", *counters]]
    lines += [[str(case), name, *cells(rows)] for case, runs in cases.items() for name, rows in runs.items()]
    return aligned(lines)


def aligned(lines: list[list[str]]) -> Iterator[str]:
    widths = [max(len(line[at]) for line in lines if at < len(line)) for at in range(len(lines[0]))]
    for line in lines:
        yield "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=False)).rstrip()


def print_report(rows: list[Row]) -> bool:
    """Returns whether no run failed and no target was missed."""
    cases = group(rows)
    devices = sorted({row["device"] for row in finished(rows)})
    print(f"Medians on {', '.join(devices) or 'no device'}. Weir's counters are whole run/timed steps.")
    print(*table(cases), "", sep="\n")
    good = len(finished(rows)) == len(rows)
    for case, runs in cases.items():
        for allocator in filter(is_weir, runs):
            for met, text in checks(case, allocator, runs):
                print(f"{VERDICTS[met]:7}  {case}, {allocator}: {text}")
                good &= met is not False
        for allocator, attempts in runs.items():
            for error in dict.fromkeys(row["error"] for row in attempts if "error" in row):
                print(f"{'error':7}  {case}, {allocator}: {error[:200]!r}")
    return good
