"""bench/compare.py and targets.py: their verdicts on given figures."""

import json
import random
import sys

import pytest
from conftest import ROOT

sys.path.append(str(ROOT / "bench"))
import pace
import replays
import report
from runs import GIB, MIB, group
from verdicts import PACKED, job_checks, target_table

SHAPES = [1, 4, 2, 8, 3, 1, 9, 2, 2, 5, 7, 1]


def row(allocator, ms=100, **fields):
    case = {"job": "resnet50", "room": 0, "deterministic": False, "steps": 12, "seed": 0, "device": "card"}
    figures = {"live_bytes": 1000 * MIB, "reserved_bytes": 1000 * MIB, "result": 1.5, "repeat": 0}
    return case | figures | {"allocator": allocator, "step_ms": [ms * each for each in SHAPES]} | fields


def rivals(ms=100, **fields):
    return [row("expandable", 110, **fields), row("native", 120, **fields), row("async", ms, **fields)]


def prefetch(allocator, ms, room=1.5):
    return row(allocator, ms, job="prefetch", room=room)


def fsdp1(allocator, ms):
    return row(allocator, ms, job="fsdp1", room=1.01)


def exact(allocator, result):
    return row(allocator, deterministic=True, result=result)


def settled(maps=0, unmaps=0, **fields):
    return row("weir", weir_settled={"map_calls": maps, "unmap_calls": unmaps}, **fields)


NOISY = [each * (100 + 10 * (-1) ** (at // 3)) for at, each in enumerate(SHAPES)]


@pytest.mark.parametrize(
    ("target", "rows", "verdicts"),
    [
        ("reserved", [row("weir", reserved_bytes=1138 * MIB)], ["met"]),
        ("reserved", [row("weir"), row("weir", reserved_bytes=1139 * MIB)], ["MISSED"]),
        ("step", [row("weir", 100.9), *rivals()], ["met"]),
        ("step", [row("weir", 101.1), *rivals()], ["MISSED"]),
        ("step", [row("weir", step_ms=NOISY), *rivals()], ["unresolved"]),
        ("step", [row("weir", step_ms=[100]), *rivals()], ["unresolved"]),
        (
            "step",
            [row("weir", 99.9), row("native", step_ms=[t * 1.005 for t in NOISY]), *rivals()[::2]],
            ["unresolved"],
        ),
        ("step", [row("weir"), *rivals(crowded=True)], ["unresolved"]),
        ("step", [row("weir"), *rivals()[:2]], ["no data"]),
        ("step", [row("weir", 112), *rivals()[:2]], ["MISSED"]),
        ("step", [row("weir", unfinished=True), *rivals()], []),
        ("fsdp1_room", [fsdp1("weir", 100), fsdp1("expandable", 121)], ["met"]),
        ("fsdp1_room", [fsdp1("weir", 100), fsdp1("expandable", 119)], ["MISSED"]),
        ("prefetch_room", [prefetch("weir", 104), prefetch("native", 100, room=0)], ["met"]),
        ("prefetch_room", [prefetch("weir", 106), prefetch("native", 100, room=0)], ["MISSED"]),
        ("prefetch_room", [prefetch("weir", 100), prefetch("native", 150)], ["no data"]),
        ("fixed", [settled(reserved_bytes=1116 * MIB, mapped_bytes=4000 * MIB)], ["met"] * 3),
        ("fixed", [settled(1, reserved_bytes=1117 * MIB, mapped_bytes=4001 * MIB)], ["MISSED"] * 3),
        ("fixed", [settled(0, 1)], ["MISSED", "met", "no data"]),
        ("fixed", [row("weir")], ["no data", "met", "no data"]),
        ("loose", [row("weir", 104.9, reserved_bytes=1116 * MIB), row("expandable")], ["met", "met"]),
        ("loose", [row("weir", 105.1, reserved_bytes=1117 * MIB), row("expandable")], ["MISSED"] * 2),
        ("loose", [row("weir=slack:1%"), row("native")], ["met", "no data"]),
        ("loose", [row("weir=record:/t", 101.9), row("weir")], ["met", "no data", "met", "met", "no data"]),
        ("loose", [row("weir=record:/t", 103), row("weir")], ["met", "no data", "MISSED", "met", "no data"]),
        (
            "loose",
            [row("weir=live_stats:off", 97), row("weir")],
            ["met", "no data", "MISSED", "met", "no data"],
        ),
        ("loose", [row("weir", error="died"), row("expandable")], ["MISSED"]),
        ("loose", [row("weir", job="prefetch", reserved_bytes=3585 * MIB)], ["MISSED"]),
        (
            "loose",
            [prefetch("weir", 100), prefetch("native", 131), prefetch("expandable", 129)],
            ["met", "MISSED"],
        ),
        ("exact", [exact("weir", 0.1), exact("native", 0.1)], ["met"]),
        ("exact", [exact("weir", 0.1), exact("native", 0.10000000000000002)], ["MISSED"]),
        ("exact", [exact("weir", None), exact("native", None)], ["MISSED"]),
    ],
)
def test_targets_are_judged_at_their_bounds(target, rows, verdicts):
    assert [check.verdict for check in job_checks(group(rows)) if check.target == target] == verdicts


def replayed(reserved, calls, **fields):
    figures = {"peak_live_bytes": 10 * GIB, "peak_reserved_bytes": 10 * GIB + reserved * MIB}
    return figures | {"map_calls": calls} | fields


@pytest.mark.parametrize(
    ("name", "figures", "verdicts"),
    [
        ("resnet50", replayed(115, 3500), ["met"] * 2),
        ("resnet50", replayed(116, 3501), ["MISSED"] * 2),
        ("resnet50", {"error": "status 1"}, ["MISSED"]),
        ("kv_concat", replayed(300, 5000), ["met"] * 2),
        ("kv_concat", replayed(301, 5001), ["MISSED"] * 2),
        ("loop 200", replayed(300, 7, mapped_bytes=40 * GIB), ["met"] * 3),
        ("loop 200", replayed(301, 8, mapped_bytes=41 * GIB), ["MISSED"] * 3),
    ],
)
def test_replays_are_judged_at_their_bounds(name, figures, verdicts):
    assert [check.verdict for check in replays.checks({name: figures, "loop 10": replayed(0, 7)})] == verdicts


def test_a_real_replay_gives_every_figure_that_is_judged(build):
    row = replays.replay(build.command, "loop 10")
    assert row["mapped_bytes"] >= row["peak_reserved_bytes"] >= row["peak_live_bytes"] > GIB
    assert "no data" not in {check.verdict for check in replays.checks({"loop 10": row, "loop 200": row})}


@pytest.mark.parametrize(("jobs", "verdict"), [(PACKED, "met"), (PACKED[1:], "no data")])
def test_a_target_is_met_only_if_all_its_jobs_ran(jobs, verdict):
    table = target_table(job_checks(group([row("weir", job=job) for job in jobs])))
    assert {each["key"]: each["verdict"] for each in table}["reserved"] == verdict


def test_blocks_that_a_rival_holds_for_other_streams_do_not_count_as_live():
    rows = [row("weir"), row("native", live_bytes=60 * GIB, reserved_bytes=61 * GIB)]
    assert [each["live_bytes"] for each in report.timed_figures(group(rows))] == [1000 * MIB] * 2


def test_the_interval_holds_the_true_ratio_19_times_in_20():
    dice = random.Random(0)

    def noisy(ms):
        return [row("weir", step_ms=[dice.gauss(ms * each, 20) for each in SHAPES * 2])]

    ratios = [pace.ratio(noisy(103), noisy(100)) for _ in range(1000)]
    assert 920 < sum(each.low <= 1.03 <= each.high for each in ratios) < 975


@pytest.mark.parametrize(("ms", "status"), [(100, 0), (102, 1)])
def test_a_missed_target_sets_the_exit_status(build, tmp_path, ms, status):
    (tmp_path / "rows").write_text("".join(json.dumps(each) + "\n" for each in [row("weir", ms), *rivals()]))
    done = build.execute(sys.executable, ROOT / "bench/compare.py", "--report", tmp_path / "rows")
    assert (done.returncode, "MISSED" in done.stdout) == (status, bool(status))


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [("compare.py", [], "rows:2 "), ("targets.py", ["--out=out"], "rows is not")],
)
def test_a_damaged_file_is_named(build, tmp_path, monkeypatch, script, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows").write_text(json.dumps(row("weir")) + '\n{"job": "res')
    done = build.execute(sys.executable, ROOT / "bench" / script, *options, "--report", "rows")
    assert done.returncode == 2 and cause in done.stderr
