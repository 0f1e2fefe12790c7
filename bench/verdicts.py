"""Weir's targets for the jobs and contests, and the table of all. replays.py and timing/ judge their own."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pace
from runs import GIB, MIB, Case, Cases, Runs, finished
from servers import RIVALS, Row, is_weir

FIXED_SHAPES = ("resnet50", "fsdp1")
ONE_STREAM = ("resnet50", "gpt2_varlen", "llama_recompute", "llama_generate")
FSDP = ("fsdp1", "fsdp2")
PACKED = (*ONE_STREAM, *FSDP)
ROOMS = dict.fromkeys(PACKED, 1.01) | {"prefetch": 1.5}

# The most that each contest may take, in times native's. NAME/SHAPE is a variant, and has NAME's bound.
CONTESTS = {
    "request_beside_a_long_job": 1.05,
    "towers_on_four_streams": 1.05,
    "few_large_blocks": 1.10,
    "offloaded_activations": 1.05,
    "pinned_batches": 1.05,
    "send_many_small_tensors": 1.5,
    "send_one_large_tensor": 1.5,
    "small_cupy_arrays": 1.05,
}
MET, MISSED, UNRESOLVED, NO_DATA = "met", "MISSED", "unresolved", "no data"
WORST_FIRST = [MISSED, NO_DATA, UNRESOLVED, MET]

# Each target, and the subjects that must all have met it.
TARGETS = {
    "c": ("Allocate + free in C: 10 x as fast as cudaMallocAsync", ["c"]),
    "torch": ("Through PyTorch: 5 x as fast as native", ["torch"]),
    "threads": ("From 4 threads: 20 x as fast as native", ["threads"]),
    "scaling": ("1,000,000 live blocks; 64 streams: at most 3 x the cost", ["blocks", "streams"]),
    "contest_time": (
        "Contests: at most 1.05 x native's time (large blocks 1.1, sending 1.5)",
        list(CONTESTS),
    ),
    "contest_memory": ("Contests: the better rival's reserved + 64 MiB; native's pinned", list(CONTESTS)),
    "variant_time": ("Their variants: the same times", []),
    "variant_memory": ("Their variants: the same memory", []),
    "step": ("Step time: at most 1.005 x the fastest rival's, or an interval that holds 1", list(ROOMS)),
    "reserved": ("Reserved: 1.01 x live + 128 MiB; FSDP below expandable; prefetch 3.5 GiB", list(ROOMS)),
    "rooms": (
        "In a room: at most 1.02 x the fastest rival's time with the whole card",
        [f"{job} room {room}" for job, room in ROOMS.items()],
    ),
    "growth": ("Growing to 40 GiB: no slower than expandable segments", ["growth"]),
    "fixed": ("Fixed shapes settle (loop 200 is simulated)", [*FIXED_SHAPES, "loop 200"]),
    "kv_concat": ("kv_concat: 5,000 map calls, 1.02 x live + 96 MiB (simulated)", ["kv_concat"]),
    "replay": ("Traces: 1.005 x live + 64 MiB, 1,500 + 200 map calls a GiB (simulated)", list(PACKED)),
    "exact": ("Results equal native's, bit for bit", [*PACKED, "prefetch"]),
    "loose": ("Other bounds: small_then_large and scales (simulated), the cost of options, other rooms", []),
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


def below(ratio: pace.Ratio, most: float) -> Finding:
    """Met or missed only if the whole interval says so."""
    if ratio.low <= most < ratio.high:
        return Finding(UNRESOLVED, f"at most {most}; the difference from that is within the noise")
    return held(ratio.high <= most, f"at most {most}")


def level(ratio: pace.Ratio, most: float) -> Finding:
    if ratio.high == math.inf:
        return Finding(UNRESOLVED, "too few steps for an interval")
    return held(ratio.value <= most or ratio.low <= 1, f"at most {most} or an interval that holds 1")


Rule = Callable[[pace.Ratio, float], Finding]


def bounded(what: str, over: list[Row], under: list[Row], most: float, rule: Rule = below) -> Finding:
    if not (ratio := pace.ratio(over, under)):
        return Finding(NO_DATA, f"{what}: a run is missing")
    if any(row.get("crowded") for row in over + under):
        return Finding(UNRESOLVED, f"{what}: {ratio}; the shared card ran short, so use --apart")
    verdict, text = rule(ratio, most)
    return Finding(verdict, f"{what}: {ratio}, {text}")


def matches_the_fastest(ours: list[Row], rivals: Runs, most: float, rule: Rule) -> Finding:
    """Any rival that noise hides could be the fastest, so the worst finding stands."""
    ratios = {name: ratio for name, rows in rivals.items() if (ratio := pace.ratio(ours, rows))}
    if not ratios:
        return Finding(NO_DATA, "step time: no rival has one with the whole card")
    what = "step time against {} with the whole card"
    fastest_first = sorted(ratios, key=lambda name: -ratios[name].value)
    each = (bounded(what.format(name), ours, rivals[name], most, rule) for name in fastest_first)
    verdict, text = min(each, key=lambda finding: WORST_FIRST.index(finding.verdict))
    if verdict == MET and (absent := [name for name in rivals if name not in ratios]):
        return Finding(NO_DATA, f"{text}; but {' and '.join(absent)} did not run")
    return Finding(verdict, text)


def peak(rows: list[Row], field: str = "reserved_bytes") -> int:
    return int(max(row[field] for row in rows))


def reserves_little(job: str, ours: list[Row], expandable: list[Row]) -> Finding:
    text = f"most reserved {peak(ours) / MIB:.0f} MiB"
    if job == "prefetch":
        return held(peak(ours) <= 3.5 * GIB, f"{text}, at most 3.5 GiB")
    if job not in FSDP:
        return all_within(ours, 1.01, 128)
    text += f" ({peak(ours) / peak(ours, 'live_bytes'):.3f} x live)"
    if not expandable:
        return Finding(NO_DATA, f"{text}; expandable did not run")
    return held(peak(ours) < peak(expandable), f"{text}, below expandable's {peak(expandable) / MIB:.0f}")


def in_room(ours: list[Row], rivals: Runs) -> Finding:
    if any(row["reserved_bytes"] > row.get("room_bytes", math.inf) for row in ours):
        return Finding(NO_DATA, "it reserved more than its room, so another process must have freed memory")
    return matches_the_fastest(ours, rivals, 1.02, below)


def contest_memory(ours: list[Row], runs: Runs) -> Iterator[Finding]:
    """In whole MiB, since reading one number from the card pins a few bytes. Expandable segments set no bound
    where they fail, as sending tensors can."""
    native, expandable = (finished(runs.get(name, [])) for name in ("native", "expandable"))
    if not native:
        yield Finding(NO_DATA, "memory: native did not run")
        return
    reserved, bound = peak(ours) // MIB, min(peak(rows) for rows in (native, expandable) if rows) // MIB + 64
    text = f"most reserved {reserved} MiB, at most {bound}"
    yield held(reserved <= bound, text + "; expandable has no figure" * (not expandable))
    pinned, bound = (peak(rows, "pinned_bytes") // MIB for rows in (ours, native))
    yield held(pinned <= bound, f"most pinned {pinned} MiB, at most {bound}")


def fixed_shapes(ours: list[Row]) -> Iterator[Finding]:
    if all("weir_settled" in row for row in ours):
        late = [row["weir_settled"] for row in ours]
        yield settles(max(counters["map_calls"] + counters["unmap_calls"] for counters in late))
    else:
        yield Finding(NO_DATA, "mapping calls: there was no step after the tenth")
    worst = max(ours, key=lambda row: row.get("mapped_bytes", 0))
    yield few_addresses(worst.get("mapped_bytes"), worst["live_bytes"])


def costs(allocator: str, ours: list[Row], plain: list[Row]) -> Iterator[Finding]:
    """Of the one feature in which this allocator differs from plain Weir."""
    if re.fullmatch(r"weir=record(_oom)?:[^,]+(,record_[^,]+)*", allocator):
        yield bounded("step time with recording against without", ours, plain, 1.02)
    elif allocator == "weir=live_stats:off":
        yield bounded("step time with the live page against without", plain, ours, 1.02)


def target_of_time(case: Case) -> str:
    if case.contest:
        return "variant_time" if "/" in case.job else "contest_time"
    if case.deterministic:
        return "exact"
    return "step" if not case.room else "rooms" if case.room == ROOMS.get(case.job) else "loose"


def findings(case: Case, allocator: str, cases: Cases) -> Iterator[tuple[str, Finding]]:
    whole_card = cases.get(case._replace(room=0), {})
    rivals = {name: finished(whole_card.get(name, [])) for name in RIVALS}
    ours, attempts, target = finished(cases[case][allocator]), cases[case][allocator], target_of_time(case)
    if failed := len(attempts) - len(ours):
        yield target, Finding(MISSED, f"{failed} of {len(attempts)} runs failed")
    if not ours or target == "loose":
        return
    if case.contest:
        bound = CONTESTS[case.job.partition("/")[0]]
        yield target, bounded("time against native", ours, rivals["native"], bound)
        for finding in contest_memory(ours, whole_card):
            yield target.replace("time", "memory"), finding
    elif case.deterministic:
        yield target, same_result(ours, rivals["native"])
    elif case.room:
        yield target, in_room(ours, rivals)
    else:
        yield target, matches_the_fastest(ours, rivals, 1.005, level)
        yield "reserved", reserves_little(case.job, ours, rivals["expandable"])
        if case.job in FIXED_SHAPES:
            yield from (("fixed", finding) for finding in fixed_shapes(ours))
        plain = finished(whole_card.get("weir", []))
        yield from (("loose", finding) for finding in costs(allocator, ours, plain))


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
