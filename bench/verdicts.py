"""Weir's targets for the jobs, and the table of all its targets. replays.py and timing/ judge their own."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pace
from runs import GIB, MIB, Case, Cases, Runs, finished
from servers import RIVALS, Row, is_weir

FIXED_SHAPES = ("resnet50", "fsdp1")
PACKED = ("resnet50", "gpt2_varlen", "llama_recompute", "llama_generate", "fsdp1", "fsdp2")
MET, MISSED, UNRESOLVED, NO_DATA = "met", "MISSED", "unresolved", "no data"
WORST_FIRST = [MISSED, NO_DATA, UNRESOLVED, MET]

# Each target, and the subjects that must all have met it.
TARGETS = {
    "c": ("Allocate + free in C: 10 x as fast as cudaMallocAsync", ["c"]),
    "torch": ("Through PyTorch: 5 x as fast as native", ["torch"]),
    "threads": ("From 4 threads: 20 x as fast as native", ["threads"]),
    "scaling": ("1,000,000 live blocks; 64 streams: at most 3 x the cost", ["blocks", "streams"]),
    "reserved": ("Peak reserved, six jobs: at most 1.01 x live + 128 MiB", list(PACKED)),
    "step": ("Step time, every job: within 1% of the fastest rival", [*PACKED, "prefetch"]),
    "fsdp1_room": ("fsdp1 at room 1.01: 1.2 x as fast as expandable segments", ["fsdp1 room 1.01"]),
    "prefetch_room": ("prefetch at room 1.5: within 5% of native on the whole card", ["prefetch room 1.5"]),
    "growth": ("Growing to 40 GiB: no slower than expandable segments", ["growth"]),
    "fixed": ("Fixed shapes settle (loop 200 is simulated)", [*FIXED_SHAPES, "loop 200"]),
    "kv_concat": ("kv_concat: 5,000 map calls, 1.02 x live + 96 MiB (simulated)", ["kv_concat"]),
    "replay": ("Traces: 1.005 x live + 64 MiB, 1,500 + 200 map calls a GiB (simulated)", list(PACKED)),
    "exact": ("Results equal native's, bit for bit", [*PACKED, "prefetch"]),
    "loose": ("The looser bounds on memory, step time and speed", [*PACKED, "prefetch", "prefetch room 1.5"]),
}


class Finding(NamedTuple):
    verdict: str
    text: str


class Check(NamedTuple):
    target: str
    subject: str
    allocator: str
    verdict: str
    text: str


def held(met: bool, text: str) -> Finding:
    return Finding(MET if met else MISSED, text)


def within(reserved: int, live: int, factor: float, mib: int) -> Finding:
    bound = factor * live + mib * MIB
    rule = f"{factor} x live + {mib} MiB = {bound / MIB:.0f} MiB"
    return held(reserved <= bound, f"most reserved {reserved / MIB:.0f} MiB, at most {rule}")


def few_addresses(mapped: int | None, live: int) -> Finding:
    if not mapped:
        return Finding(NO_DATA, "addresses in use: the run did not count them")
    return held(mapped <= 4 * live, f"addresses in use {mapped / max(live, 1):.2f} x live, at most 4")


def settles(calls: int) -> Finding:
    return held(calls == 0, f"{calls} mapping calls after step 10")


def all_within(ours: list[Row], factor: float, mib: int) -> Finding:
    worst = max(ours, key=lambda row: row["reserved_bytes"] - factor * row["live_bytes"])
    return within(worst["reserved_bytes"], worst["live_bytes"], factor, mib)


def same_result(ours: list[Row], native: list[Row]) -> Finding:
    if not native:
        return Finding(NO_DATA, "result: native has none")
    results = {repr(row["result"]) for row in ours + native}  # repr keeps every bit of a float
    equal = len(results) == 1 and "None" not in results
    return held(equal, f"result against native's, bit for bit: {', '.join(sorted(results))}")


def bounded(what: str, over: list[Row], under: list[Row], least: float = 0, most: float = 0) -> Finding:
    """Met or missed only if the whole interval says so."""
    if not (ratio := pace.ratio(over, under)):
        return Finding(NO_DATA, f"{what}: a run is missing")
    text = f"{what}: {ratio}, at {f'least {least}' if least else f'most {most}'}"
    if any(row.get("crowded") for row in over + under):
        return Finding(UNRESOLVED, f"{text}; the shared card ran short, so use --apart")
    met = ratio.low >= least if least else ratio.high <= most
    missed = ratio.high < least if least else ratio.low > most
    if under[0]["allocator"] not in over[0].get("took_turns_with", []):
        text += "; they ran apart"
    if met or missed:
        return held(met, text)
    return Finding(UNRESOLVED, f"{text}; the difference from that is within the noise")


def matches_the_fastest(ours: list[Row], rivals: Runs) -> Finding:
    """Any rival that noise hides could be the fastest, so the worst finding stands."""
    ratios = {name: ratio for name, rows in rivals.items() if (ratio := pace.ratio(ours, rows))}
    if not ratios:
        return Finding(NO_DATA, "step time: no rival has one")
    fastest_first = sorted(ratios, key=lambda name: -ratios[name].value)
    each = (bounded(f"step time against {name}", ours, rivals[name], most=1.01) for name in fastest_first)
    verdict, text = min(each, key=lambda finding: WORST_FIRST.index(finding.verdict))
    if verdict == MET and (absent := [name for name in rivals if name not in ratios]):
        return Finding(NO_DATA, f"{text}; but {' and '.join(absent)} did not run")
    return Finding(verdict, text)


def fixed_shapes(ours: list[Row]) -> Iterator[Finding]:
    if all("weir_settled" in row for row in ours):
        late = [row["weir_settled"] for row in ours]
        yield settles(max(counters["map_calls"] + counters["unmap_calls"] for counters in late))
    else:
        yield Finding(NO_DATA, "mapping calls: there was no step after the tenth")
    yield all_within(ours, 1.02, 96)
    worst = max(ours, key=lambda row: row.get("mapped_bytes", 0))
    yield few_addresses(worst.get("mapped_bytes"), worst["live_bytes"])


def costs(allocator: str, ours: list[Row], plain: list[Row]) -> Iterator[Finding]:
    """Of the one feature in which this allocator differs from plain Weir."""
    if re.fullmatch(r"weir=record(_oom)?:[^,]+(,record_[^,]+)*", allocator):
        yield bounded("step time with recording against without", ours, plain, most=1.02)
    elif allocator == "weir=live_stats:off":
        yield bounded("step time with the live page against without", plain, ours, most=1.02)


def on_whole_card(job: str, ours: list[Row], rivals: Runs) -> Iterator[tuple[str, Finding]]:
    yield "step", matches_the_fastest(ours, rivals)
    if job == "prefetch":
        most = max(row["reserved_bytes"] for row in ours)
        yield "loose", held(most <= 3.5 * GIB, f"most reserved {most / MIB:.0f} MiB, at most 3.5 GiB")
        return
    yield "reserved", all_within(ours, 1.01, 128)
    if job in FIXED_SHAPES:
        yield from (("fixed", finding) for finding in fixed_shapes(ours))
    yield "loose", all_within(ours, 1.02, 96)
    yield "loose", bounded("step time against expandable", ours, rivals["expandable"], most=1.05)


def findings(case: Case, allocator: str, cases: Cases) -> Iterator[tuple[str, Finding]]:
    def of(name: str, room: float = case.room) -> list[Row]:
        return finished(cases.get(case._replace(room=room), {}).get(name, []))

    ours, attempts = of(allocator), len(cases[case][allocator])
    if len(ours) < attempts:
        yield "loose", Finding(MISSED, f"{attempts - len(ours)} of {attempts} runs failed")
    if not ours:
        return
    if case.deterministic:
        yield "exact", same_result(ours, of("native"))
    elif case.room == 0:
        yield from on_whole_card(case.job, ours, {name: of(name) for name in RIVALS})
        yield from (("loose", finding) for finding in costs(allocator, ours, of("weir")))
    elif (case.job, case.room) == ("fsdp1", 1.01):
        yield "fsdp1_room", bounded("speed against expandable", of("expandable"), ours, least=1.2)
    elif (case.job, case.room) == ("prefetch", 1.5):
        text = "step time against native with the whole card"
        yield "prefetch_room", bounded(text, ours, of("native", room=0), most=1.05)
        for name in ("native", "expandable"):
            yield "loose", bounded(f"speed against {name}", of(name), ours, least=1.3)


def job_checks(cases: Cases) -> list[Check]:
    return [
        Check(target, str(case._replace(deterministic=False)), allocator, *finding)
        for case, runs in cases.items()
        for allocator in filter(is_weir, runs)
        for target, finding in findings(case, allocator, cases)
    ]


def worst(verdicts: Iterable[str]) -> str:
    return min(verdicts, key=WORST_FIRST.index, default=NO_DATA)


def target_table(checks: list[Check]) -> Iterator[Row]:
    """Judges plain Weir. A target with a subject that did not run is not met."""
    for key, (text, needed) in TARGETS.items():
        found: dict[str, list[str]] = {subject: [] for subject in needed}
        for check in checks:
            if (check.target, check.allocator) == (key, "weir"):
                found.setdefault(check.subject, []).append(check.verdict)
        subjects = {subject: worst(verdicts) for subject, verdicts in found.items()}
        yield {"key": key, "target": text, "verdict": worst(subjects.values()), "subjects": subjects}
