"""bench/compare.py and recording.py: their verdicts on given rows, and how they survive runs that fail."""

import json
import sys
from pathlib import Path

import pytest

COMPARE = Path(__file__).resolve().parents[2] / "bench/compare.py"
PROGRAMS = Path(__file__).parent / "programs"
MIB = 1 << 20


def row(allocator, **fields):
    case = {"job": "resnet50", "room": 0, "deterministic": False, "steps": 12, "seed": 0, "device": "card"}
    figures = {"ms_per_step": 100, "live_bytes": 1000 * MIB, "reserved_bytes": 1000 * MIB, "result": 1.5}
    return case | figures | {"allocator": allocator} | fields


def prefetch(allocator, ms):
    return row(allocator, job="prefetch", room=1.5, ms_per_step=ms)


def with_plain_weir(allocator, ms):
    return [row(allocator, ms_per_step=ms), row("weir")]


def exact(allocator, result):
    return row(allocator, deterministic=True, result=result)


@pytest.mark.parametrize(
    ("rows", "verdicts"),
    [
        ([row("weir", reserved_bytes=1116 * MIB, ms_per_step=105), row("expandable")], ["met", "met"]),
        ([row("weir", reserved_bytes=1117 * MIB, ms_per_step=106), row("expandable")], ["MISSED", "MISSED"]),
        ([row("weir=slack:1%"), row("native")], ["met", "no data"]),
        (with_plain_weir("weir=record:/t", 102), ["met", "met", "no data", "met", "no data"]),
        (with_plain_weir("weir=record:/t", 103), ["met", "MISSED", "no data", "met", "no data"]),
        (with_plain_weir("weir=live_stats:off", 97), ["met", "MISSED", "no data", "met", "no data"]),
        ([row("weir", error="died"), row("expandable")], ["MISSED"]),
        ([row("weir", job="prefetch", reserved_bytes=3585 * MIB)], ["MISSED"]),
        ([prefetch("weir", 100), prefetch("native", 130), prefetch("expandable", 129)], ["met", "MISSED"]),
        ([exact("weir", 0.1), exact("native", 0.1)], ["met"]),
        ([exact("weir", 0.1), exact("native", 0.10000000000000002)], ["MISSED"]),
        ([exact("weir", None), exact("native", None)], ["MISSED"]),
    ],
)
def test_targets_are_judged_at_their_bounds(build, tmp_path, rows, verdicts):
    (tmp_path / "rows").write_text("".join(json.dumps(each) + "\n" for each in rows))
    done = build.execute(sys.executable, COMPARE, "--report", tmp_path / "rows")
    starts = [line[:7].strip() for line in done.stdout.splitlines()]
    assert [start for start in starts if start in ("met", "MISSED", "no data")] == verdicts
    assert done.returncode == ("MISSED" in verdicts)


def test_a_damaged_row_is_named_by_its_line(build, tmp_path):
    (tmp_path / "rows").write_text(json.dumps(row("weir")) + '\n{"job": "res')
    done = build.execute(sys.executable, COMPARE, "--report", tmp_path / "rows")
    assert done.returncode == 2
    assert "rows:2 " in done.stderr


FAILING_JOBS = """
import os, signal, sys, time

sys.modules["__main__"].set_up = lambda args, limit: None  # no GPU is needed to fail

def hangs(): time.sleep(600)
def crashes(): os.kill(os.getpid(), signal.SIGKILL)
def raises(): print("noise", flush=True); raise ValueError("on purpose")

JOBS = [hangs, crashes, raises]
"""


@pytest.mark.torch
def test_a_run_that_hangs_dies_or_raises_costs_only_itself(build, tmp_path):
    (tmp_path / "failing.py").write_text(FAILING_JOBS)
    options = ["--module=failing", "--timeout=1", f"--weir={build.command}", f"--out={tmp_path}/rows"]
    done = build.execute(
        sys.executable, COMPARE, *options, "--allocators", "expandable", "weir", PYTHONPATH=tmp_path
    )
    assert done.returncode == 1, done.stderr
    rows = [json.loads(line) for line in (tmp_path / "rows").read_text().splitlines()]
    errors = ["timed out after 1 s", "died with signal 9", "ValueError: on purpose"]
    expected = [(error, backend) for error in errors for backend in ("native", "weir")]
    assert [(each["error"], each["backend"]) for each in rows] == expected


def recorded(job="resnet50", live=1000 * MIB, reserved=1000 * MIB, low=0.0, high=0.02):
    own = {"job": job, "path": "", "device": "card", "live_bytes": 1000 * MIB, "reserved_bytes": 1000 * MIB}
    cost = {"ms_per_step": 1, "us_per_allocation": 1, "costs": [low], "cost": low, "low": low, "high": high}
    return own | cost | {"replay": {"peak_live_bytes": live, "peak_reserved_bytes": reserved}}


@pytest.mark.parametrize(
    ("row", "verdicts"),
    [
        (recorded(reserved=980 * MIB), ["met", "met"]),
        (recorded(reserved=979 * MIB, high=0.021), ["MISSED", "unresolved"]),
        (recorded(live=1000 * MIB + 1), ["MISSED", "met"]),
        (recorded("prefetch", reserved=1320 * MIB, low=0.021, high=0.03), ["met", "MISSED"]),
        (recorded("prefetch", reserved=1321 * MIB), ["MISSED", "met"]),
    ],
)
def test_a_recording_is_judged_at_its_bounds(build, row, verdicts):
    code = f"import recording; print(recording.print_report([{row}]))"
    lines = build.output(build.execute(sys.executable, "-c", code, PYTHONPATH=COMPARE.parent)).splitlines()
    assert [line.split()[-1] for line in lines if line.startswith(row["job"])] == verdicts
    assert lines[-1] == str("MISSED" not in verdicts)


STAND_IN_JOBS = """
import random, run, stand_in, torch, weir

def install():
    stand_in.install(f"live_stats:{weir.get_option('live_stats')}")
    stand_in.answer_for_cuda()

def record(folder, original=weir.record):
    set_up(None, 0)
    return original(folder)

def set_up(args, limit, done=[]):
    done or done.append(install())

stand_in.loaded()
run.set_up, weir.record = set_up, record

def steady():
    weights = torch.empty(5 << 20)
    return lambda: [weights, *(torch.empty(random.randint(1, 1 << 20)) for _ in range(20))]

def raises(): raise ValueError("on purpose")

JOBS, HOST_BOUND = [raises], [steady]
"""


@pytest.mark.torch
def test_a_job_is_recorded_replayed_and_timed_though_another_fails(build, tmp_path):
    (tmp_path / "small.py").write_text(STAND_IN_JOBS)
    options = ["--module=small", "--budget=0", f"--weir={build.command}", f"--out={tmp_path}"]
    script = COMPARE.with_name("recording.py")
    done = build.execute(sys.executable, script, *options, PYTHONPATH=f"{tmp_path}:{PROGRAMS}")
    assert done.returncode == 1, done.stderr
    live_page, raises, steady = map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())
    assert len(live_page["live_on_ms"]) == len(live_page["live_off_ms"]) == 3
    assert raises["error"] in done.stdout
    assert steady["replay"]["peak_live_bytes"] == steady["live_bytes"] > 20 * MIB
    assert len(steady["costs"]) == 6
    assert list((tmp_path / "steady").iterdir()) == [Path(steady["path"])]
    print(done.stdout)
