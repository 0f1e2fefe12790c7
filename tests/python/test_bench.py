"""bench/compare.py: its verdicts on given rows, and how it survives runs that fail."""

import json
import sys
from pathlib import Path

import pytest

COMPARE = Path(__file__).resolve().parents[2] / "bench/compare.py"
MIB = 1 << 20


def row(allocator, **fields):
    case = {"job": "resnet50", "room": 0, "deterministic": False, "steps": 12, "seed": 0, "device": "card"}
    figures = {"ms_per_step": 100, "live_bytes": 1000 * MIB, "reserved_bytes": 1000 * MIB, "result": 1.5}
    return case | figures | {"allocator": allocator} | fields


def prefetch(allocator, ms):
    return row(allocator, job="prefetch", room=1.5, ms_per_step=ms)


def exact(allocator, result):
    return row(allocator, deterministic=True, result=result)


@pytest.mark.parametrize(
    ("rows", "verdicts"),
    [
        ([row("weir", reserved_bytes=1116 * MIB, ms_per_step=105), row("expandable")], ["met", "met"]),
        ([row("weir", reserved_bytes=1117 * MIB, ms_per_step=106), row("expandable")], ["MISSED", "MISSED"]),
        ([row("weir=slack:1%"), row("native")], ["met", "no data"]),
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
