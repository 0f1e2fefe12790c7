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
import rules
import turns
from runs import GIB, MIB, Case, group
from verdicts import CONTESTS, ROOMS, job_checks, target_table

SHAPES = [1, 4, 2, 8, 3, 1, 9, 2, 2, 5, 7, 1]


def row(allocator, ms=100, **fields):
    case = {"job": "resnet50", "room": 0, "deterministic": False, "steps": 12, "seed": 0, "device": "card"}
    figures = {"live_bytes": 1000 * MIB, "reserved_bytes": 1000 * MIB, "result": 1.5, "repeat": 0}
    return case | figures | {"allocator": allocator, "step_ms": [ms * each for each in SHAPES]} | fields


def rivals(ms=100, **fields):
    return [row("expandable", 110, **fields), row("native", 120, **fields), row("async", ms, **fields)]


def fsdp2(allocator, mib):
    return row(allocator, job="fsdp2", reserved_bytes=mib * MIB)


def contest(allocator, times=(1, 1, 1), job="pinned_batches", reserved=100, pinned=50):
    fields = {
        "job": job,
        "contest": True,
        "reserved_bytes": reserved * MIB,
        "pinned_bytes": int(pinned * MIB),
    }
    return [row(allocator, step_ms=[ms], **fields) for ms in times]


def contested(ms, job):
    return contest("weir", [ms] * 3, job) + contest("native", job=job)


def beside_rivals(**fields):
    return contest("weir", **fields) + contest("native", reserved=900) + contest("expandable", [9], pinned=1)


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
        ("reserved", [fsdp2("weir", 1999), fsdp2("expandable", 2000)], ["met"]),
        ("reserved", [fsdp2("weir", 1000), fsdp2("expandable", 1000)], ["MISSED"]),
        ("reserved", [fsdp2("weir", 1000), fsdp2("native", 2000)], ["no data"]),
        ("reserved", [row("weir", job="prefetch", reserved_bytes=3584 * MIB)], ["met"]),
        ("reserved", [row("weir", job="prefetch", reserved_bytes=3585 * MIB)], ["MISSED"]),
        ("step", [row("weir", 100.4), *rivals()], ["met"]),
        ("step", [row("weir", 100.6), *rivals()], ["MISSED"]),
        ("step", [row("weir", step_ms=[t * 1.05 for t in NOISY]), *rivals()], ["met"]),
        ("step", [row("weir", step_ms=[t * 1.3 for t in NOISY]), *rivals()], ["MISSED"]),
        ("step", [row("weir", step_ms=[100]), *rivals()], ["unresolved"]),
        ("step", [row("weir"), *rivals(crowded=True)], ["unresolved"]),
        ("step", [row("weir"), *rivals()[:2]], ["no data"]),
        ("step", [row("weir", 112), *rivals()[:2]], ["MISSED"]),
        ("step", [row("weir", unfinished=True), *rivals()], []),
        ("step", [row("weir", error="died"), *rivals()], ["MISSED"]),
        ("rooms", [row("weir", 101.9, room=1.01), *rivals()], ["met"]),
        ("rooms", [row("weir", 102.1, room=1.01), *rivals(), *rivals(200, room=1.01)], ["MISSED"]),
        ("rooms", [row("weir", step_ms=NOISY, room=1.01), *rivals()], ["unresolved"]),
        ("rooms", [row("weir", room=1.01), *rivals(room=1.01)], ["no data"]),
        ("rooms", [row("weir", room=1.01, room_bytes=999 * MIB), *rivals()], ["no data"]),
        ("rooms", [row("weir", room=1.01, error="out of memory"), *rivals()], ["MISSED"]),
        ("rooms", [row("weir", 103, job="prefetch", room=1.5), *rivals(job="prefetch")], ["MISSED"]),
        ("rooms", [row("weir", 103, room=1.5), *rivals()], []),
        ("contest_time", contested(1.049, "pinned_batches"), ["met"]),
        ("contest_time", contested(1.051, "pinned_batches"), ["MISSED"]),
        ("contest_time", contested(1.099, "few_large_blocks"), ["met"]),
        ("contest_time", contested(1.101, "few_large_blocks"), ["MISSED"]),
        ("contest_time", contested(1.499, "send_one_large_tensor"), ["met"]),
        ("contest_time", contested(1.501, "send_many_small_tensors"), ["MISSED"]),
        ("contest_time", contested(2, "few_large_blocks/other"), []),
        ("variant_time", contested(1.099, "few_large_blocks/other"), ["met"]),
        ("contest_time", beside_rivals(times=[0.9, 1, 1.1]), ["unresolved"]),
        ("contest_time", beside_rivals(times=[1]), ["unresolved"]),
        ("contest_memory", beside_rivals(reserved=164, pinned=50.5), ["met"] * 2),
        ("contest_memory", beside_rivals(reserved=165, pinned=51), ["MISSED"] * 2),
        ("contest_memory", contest("weir") + contest("native"), ["met"] * 2),
        ("contest_memory", contest("weir") + contest("expandable"), ["no data"]),
        ("contest_memory", contest("weir", reserved=165) + contest("native"), ["MISSED", "met"]),
        ("fixed", [settled(mapped_bytes=4000 * MIB)], ["met"] * 2),
        ("fixed", [settled(1, mapped_bytes=4001 * MIB)], ["MISSED"] * 2),
        ("fixed", [settled(0, 1)], ["MISSED", "no data"]),
        ("fixed", [row("weir")], ["no data"] * 2),
        ("loose", [row("weir=record:/t", 101.9), row("weir")], ["met"]),
        ("loose", [row("weir=record:/t", 103), row("weir")], ["MISSED"]),
        ("loose", [row("weir=live_stats:off", 97), row("weir")], ["MISSED"]),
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


@pytest.mark.parametrize(("absent", "verdict"), [(0, "met"), (1, "no data")])
def test_a_target_is_met_only_if_all_its_subjects_ran(absent, verdict):
    rows = [each for job in list(CONTESTS)[absent:] for each in contested(1, job)]
    for job, room in list(ROOMS.items())[absent:]:
        rows += [row("weir", job=job), row("weir", job=job, room=room), *rivals(job=job, reserved_bytes=GIB)]
    table = {each["key"]: each["verdict"] for each in target_table(job_checks(group(rows)))}
    assert [table[key] for key in ("contest_time", "step", "reserved", "rooms")] == [verdict] * 4


def test_a_run_is_compared_with_the_one_that_it_took_turns_with():
    ours = [row("weir", 100, group="a"), row("weir", 200, group="b")]
    assert pace.ratio(ours, [row("native", 200, group="b")]) == (1, 1, 1, 12, False)
    assert pace.ratio(ours[:1], [row("native", 200, group="b")]) == (0.5, 0.5, 0.5, 12, True)


@pytest.mark.parametrize(("gib", "sizes"), [(74, [2] * 6), (134, [4, 3]), (200, [5]), (40, [1] * 5)])
def test_each_weir_meets_each_rival_that_the_card_holds_beside_it(gib, sizes):
    whole = Case("job", 0, False, 12, 0)
    ours = [turns.Entrant(whole, "weir"), turns.Entrant(whole._replace(room=1.01), "weir")]
    theirs = [turns.Entrant(whole, name) for name in ("expandable", "native", "async")]
    groups = turns.meetings(ours + theirs, lambda _: 32, gib)
    assert list(map(len, groups)) == sizes
    met = [sum(one in each and other in each for each in groups) for one in ours for other in theirs]
    assert met == [gib >= 64] * 6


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


@pytest.mark.parametrize("name", rules.RULES)
def test_each_rule_that_is_compared_is_still_in_the_policy(name):
    assert (rules.ROOT / rules.POLICY).read_text().count(rules.RULES[name][0]) == 1
