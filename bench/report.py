"""The tables of the jobs, of the contests and of the verdicts."""

import statistics
from collections.abc import Iterator

import pace
from runs import GIB, MIB, Cases, Runs, finished, only
from servers import Row, is_weir
from verdicts import MET, Check, peak

LEGEND = """\
ms is the mean step; the median and quartiles are of single steps, whose shapes may vary. "against" is the
time of the case's first Weir over this allocator's, on the same steps, with its 95% interval; "apart" marks
runs that did not take turns, whose interval does not cover drift. Weir's counters are whole run/timed steps.
"""
COUNTERS = {"maps": "map_calls", "moves": "page_moves", "map ms": "mapping_ns", "widened": "slack_widenings"}
COUNTERS |= {
    "waits": "host_waits",
    "wait ms": "host_wait_ns",
    "timeouts": "wait_timeouts",
    "full": "full_card",
}


def median(rows: list[Row], field: str) -> float:
    return float(statistics.median(row[field] for row in rows))


def figures(name: str, runs: Runs) -> Row:
    """One allocator's, over the repeats of a case."""
    rows = finished(runs[name])
    found: Row = {"allocator": name, "runs": len(rows), "attempts": len(runs[name])}
    if not rows:
        return found
    times = [ms for row in rows for ms in row["step_ms"]]
    q1, middle, q3 = statistics.quantiles(times, method="inclusive") if len(times) > 1 else times * 3
    found |= {"steps": len(times), "mean_ms": statistics.mean(times), "median_ms": middle}
    found |= {"q1_ms": q1, "q3_ms": q3} | {key: median(rows, key) for key in ("live_bytes", "reserved_bytes")}
    first = next(filter(is_weir, runs), name)
    if first != name and (ratio := pace.ratio(finished(runs[first]), rows)):
        found["against"] = ratio._asdict() | {"high": min(ratio.high, 1e9)}  # JSON has no infinity
    return found


def case_figures(case: str, runs: Runs) -> list[Row]:
    """PyTorch counts a block that waits for another stream as live, so the least figure stands for all."""
    rows = [{"case": case} | figures(name, runs) for name in runs]
    live = min((row["live_bytes"] for row in rows if row["runs"]), default=0)
    return [row | {"live_bytes": live} if row["runs"] else row for row in rows]


def timed_figures(cases: Cases) -> list[Row]:
    timed = {case: runs for case, runs in only(cases, contests=False).items() if not case.deterministic}
    return [row for case, runs in timed.items() for row in case_figures(str(case), runs)]


def cells(row: Row) -> list[str]:
    start = [row["case"], row["allocator"], f"{row['runs']}/{row['attempts']}"]
    if not row["runs"]:
        return start
    times = [f"{row['mean_ms']:.1f}", f"{row['median_ms']:.1f}", f"{row['q1_ms']:.1f}-{row['q3_ms']:.1f}"]
    live, reserved = row["live_bytes"], row["reserved_bytes"]
    memory = [f"{live / GIB:.3f}", f"{reserved / GIB:.3f}", f"{reserved / max(live, 1):.3f}"]
    against = str(pace.Ratio(**row["against"])) if "against" in row else ""
    return [*start, *times, *memory, against]


def counter_cells(rows: list[Row]) -> list[str]:
    def cell(name: str) -> str:
        parts = [[row[part] for row in rows] for part in ("weir_total", "weir_timed") if part in rows[0]]
        scale = 1e6 if name.endswith("_ns") else 1
        return "/".join(f"{median(part, name) / scale:.0f}" for part in parts if name in part[0])

    return [cell(name) for name in COUNTERS.values()]


def counter_table(cases: Cases) -> Iterator[str]:
    lines = [["case", "allocator", *COUNTERS]]
    for case, runs in cases.items():
        for name, attempts in runs.items():
            if rows := [row for row in attempts if "weir_total" in row and not case.deterministic]:
                lines.append([str(case), name, *counter_cells(rows)])
    return aligned(lines)


def aligned(lines: list[list[str]]) -> Iterator[str]:
    widths = [max(len(line[at]) for line in lines if at < len(line)) for at in range(len(lines[0]))]
    for line in lines:
        yield "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=False)).rstrip()


def devices(cases: Cases) -> str:
    rows = [row for runs in cases.values() for attempts in runs.values() for row in attempts]
    return ", ".join(sorted({row["device"] for row in rows if "device" in row})) or "no device"


def job_lines(cases: Cases) -> list[str]:
    head = [
        "case",
        "allocator",
        "runs",
        "ms",
        "median",
        "quartiles",
        "live GiB",
        "reserved",
        "ratio",
        "against",
    ]
    table = aligned([head, *map(cells, timed_figures(cases))])
    return [f"Jobs on {devices(cases)}", *table, "", *counter_table(cases), "", LEGEND]


def contest_cells(rows: list[Row], attempts: int) -> list[str]:
    if not rows:
        return [f"0/{attempts}"]
    times = [row["step_ms"][0] for row in rows]
    memory = [str(peak(rows, field) // MIB) for field in ("reserved_bytes", "pinned_bytes")]
    return [
        f"{len(rows)}/{attempts}",
        f"{statistics.mean(times):.3f}",
        f"{min(times):.3f}-{max(times):.3f}",
        *memory,
    ]


def contest_lines(cases: Cases) -> list[str]:
    lines = [["case", "allocator", "runs", "ms", "range", "reserved MiB", "pinned MiB"]]
    for case, runs in cases.items():
        lines += [[case.job, name, *contest_cells(finished(rows), len(rows))] for name, rows in runs.items()]
    return [f"Contests on {devices(cases)}", *aligned(lines), "", *counter_table(cases), ""]


def errors(cases: Cases) -> list[str]:
    return [
        f"{'error':10}  {case}, {allocator}: {error[:200]!r}"
        for case, runs in cases.items()
        for allocator, attempts in runs.items()
        for error in dict.fromkeys(row["error"] for row in attempts if "error" in row)
    ]


def check_lines(checks: list[Check]) -> list[str]:
    return [f"{check.verdict:10}  {check.subject}, {check.allocator}: {check.text}" for check in checks]


def target_lines(targets: list[Row]) -> Iterator[str]:
    lines = [["Target", "Verdict", "Not met by"]]
    for row in targets:
        others = [f"{name} ({verdict})" for name, verdict in row["subjects"].items() if verdict != MET]
        mixed = len(set(row["subjects"].values())) > 1
        lines.append([row["target"], row["verdict"], ", ".join(others) if mixed else ""])
    return aligned(lines)
