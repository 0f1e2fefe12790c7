"""bench/recording.py: its verdicts on given rows, and a run on the simulator."""

import json
import sys
from pathlib import Path

import pytest
from conftest import ROOT

RECORDING = ROOT / "bench/recording.py"
PROGRAMS = Path(__file__).parent / "programs"
MIB = 1 << 20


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
    lines = build.output(build.execute(sys.executable, "-c", code, PYTHONPATH=RECORDING.parent)).splitlines()
    assert [line.split()[-1] for line in lines if line.startswith(row["job"])] == verdicts
    assert lines[-1] == str("MISSED" not in verdicts)


STAND_IN_JOBS = """
import random, run, stand_in, torch, weir

def install():
    stand_in.install(f"live_stats:{weir.get_option('live_stats')}")
    stand_in.answer_for_cuda()

def record(folder, original=weir.record):
    set_up(None)
    return original(folder)

def set_up(args, done=[]):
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
    options = [
        "--module=small",
        "--budget=0",
        "--timeout=600",
        f"--weir={build.command}",
        f"--out={tmp_path}",
    ]
    done = build.execute(sys.executable, RECORDING, *options, PYTHONPATH=f"{tmp_path}:{PROGRAMS}")
    assert done.returncode == 1, done.stderr
    live_page, raises, steady = map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())
    assert len(live_page["live_on_ms"]) == len(live_page["live_off_ms"]) == 3
    assert raises["error"] in done.stdout
    assert steady["replay"]["peak_live_bytes"] == steady["live_bytes"] > 20 * MIB
    assert len(steady["costs"]) == 6
    assert list((tmp_path / "steady").iterdir()) == [Path(steady["path"])]
    print(done.stdout)
