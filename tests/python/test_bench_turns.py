"""bench/targets.py and compare.py at work, on mock jobs that keep a log and need no GPU."""

import importlib.util
import itertools
import json
import signal
import sys
import time

import pytest
from conftest import ROOT

pytestmark = pytest.mark.torch

MOCK = """
import os, signal, sys, time, torch

run, clock, steps = sys.modules["__main__"], [0.0], [0]
NAME = "expandable" if "expandable" in os.getenv("PYTORCH_CUDA_ALLOC_CONF", "") else None
NAME = NAME or torch.cuda.get_allocator_backend()
if NAME == os.getenv("FAILS_TO_IMPORT"):
    raise ImportError("on purpose")

class Event:
    def __init__(self, enable_timing): pass
    def record(self): self.at = clock[0]
    def elapsed_time(self, end): return end.at - self.at

def log(*words):
    with open(os.path.join(os.path.dirname(__file__), "log"), "a") as out:
        print(*words, file=out)

def counters():
    return dict.fromkeys(run.COUNTERS, min(steps[0], 11)) if NAME == "weir" else {}

def job(name, ms=lambda: 10):
    def step():
        log(name, NAME)
        steps[0] += 1
        clock[0] += ms()
        return 1.5
    def build(): return step
    build.__name__ = name
    return build

keys = ["requested_bytes.all.peak", "reserved_bytes.all.peak", "num_alloc_retries"]
torch.cuda.Event, torch.cuda.synchronize, torch.cuda.get_device_name = Event, lambda: None, lambda: "a mock"
torch.cuda.memory_stats, torch.cuda.memory_reserved = lambda: dict.fromkeys(keys, 1 << 30), lambda: 0
torch.cuda.mem_get_info = lambda: (10 << 30, 10 << 30)
run.set_up, run.leave_only, run.weir_counters = lambda args: None, lambda size: None, counters
run.mapped_bytes = lambda: 1 << 30

def hangs():
    log("hangs", NAME)
    if os.getenv("TIME_FLIES") and 0 < signal.alarm(0) <= 600:
        signal.setitimer(signal.ITIMER_REAL, 0.001)
    time.sleep(600)

def crashes(): os.kill(os.getpid(), signal.SIGKILL)
def raises(): print("noise", flush=True); raise ValueError("on purpose")

JOBS = [job("resnet50"), job("large"), job("prefetch"), hangs, crashes, raises]
JOBS += [job("noisy", lambda: 10 + (NAME == "weir" and steps[0] == 4))]
"""

ALLOCATORS = ["weir", "expandable", "native", "async"]
BACKENDS = ["weir", "expandable", "native", "cudaMallocAsync"]


def command(build, folder, script, *arguments):
    def traits(gib, **more):
        return {"gib": dict.fromkeys(ALLOCATORS, gib)} | more

    sharing = {"resnet50": traits(1, turn=3), "noisy": traits(1, turn=3), "large": traits(4, turn=3)}
    (folder / "sharing.json").write_text(json.dumps(sharing | {"prefetch": traits(1)}))
    (folder / "peaks.json").write_text(json.dumps({"prefetch": 1}))
    (folder / "mock_jobs.py").write_text(MOCK)
    return [
        sys.executable,
        ROOT / "bench" / script,
        "--module=mock_jobs",
        f"--weir={build.command}",
        "--timeout=600",
        *(["--budget=3600"] if script == "targets.py" else []),
        *arguments,
    ]


@pytest.fixture(scope="module")
def folder(build, tmp_path_factory):
    made = tmp_path_factory.mktemp("turns")
    options = ["jobs", "rooms", "exact", f"--out={made}", "--jobs", "resnet50", "large", "prefetch", "noisy"]
    done = build.execute(*command(build, made, "targets.py", *options, "--extra=3600"), PYTHONPATH=made)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return made


def stretches(folder, job):
    """Who ran, and for how many steps without a break."""
    lines = [line.split() for line in (folder / "log").read_text().splitlines()]
    names = (name for each, name in lines if each == job)
    return [(name, len(list(same))) for name, same in itertools.groupby(names)]


def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_processes_that_fit_together_take_turns_in_an_order_that_reverses(folder):
    weir, expandable, native, last = BACKENDS
    there_and_back = [(expandable, 3), (native, 3), (last, 6), (native, 3), (expandable, 3)]
    expected = [*((name, 2) for name in BACKENDS), (weir, 3), *there_and_back, (weir, 6), *there_and_back]
    assert stretches(folder, "resnet50")[: len(expected)] == expected


def test_no_more_processes_share_the_card_than_it_holds(folder):
    rows = [row for row in results(folder)["rows"] if row["job"] == "large" and not row["deterministic"]]
    assert [row["took_turns_with"] for row in rows] == [["expandable"], ["weir"], ["async"], ["native"]]


def test_a_job_that_runs_ahead_or_has_a_room_makes_its_steps_without_a_break(folder):
    assert stretches(folder, "prefetch")[:6] == [(name, 14) for name in [*BACKENDS, "weir", "expandable"]]


def test_only_a_noisy_job_gets_more_steps_and_all_its_runs_get_the_same(folder):
    steps = {job: set() for job in ("resnet50", "noisy")}
    for row in results(folder)["jobs"]:
        steps.get(row["case"], set()).add(row["steps"])
    assert steps["resnet50"] == {12} and len(steps["noisy"]) == 1 and 12 < min(steps["noisy"]) < 100


def test_every_target_gets_a_verdict_in_every_file(build, folder, tmp_path):
    targets = {each["key"]: each for each in results(folder)["targets"]}
    verdicts = [targets[key]["verdict"] for key in ("c", "prefetch_room", "fixed", "loose")]
    assert verdicts == ["no data", "met", "MISSED", "MISSED"]
    assert targets["exact"]["subjects"]["resnet50"] == "met"
    text = (folder / "results.txt").read_text()
    assert "2 mapping calls after step 10" in text and all(
        each["target"] in text for each in targets.values()
    )
    assert (folder / "results.png").exists() == (importlib.util.find_spec("matplotlib") is not None)
    build.execute(
        *command(build, tmp_path, "targets.py", f"--out={tmp_path}", "--report", folder / "results.json")
    )
    assert (tmp_path / "results.txt").read_text() == text


def test_an_interrupted_run_keeps_what_it_measured(build, tmp_path):
    options = ["jobs", f"--out={tmp_path}", "--allocators", "weir", "--jobs", "resnet50", "hangs"]
    process = build.start(*command(build, tmp_path, "targets.py", *options), PYTHONPATH=tmp_path)
    log = tmp_path / "log"
    while process.poll() is None and not (log.exists() and "hangs" in log.read_text()):
        time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    done = build.finish(process)
    assert done.returncode == 1 and "Interrupted" in done.stdout, done.stderr
    assert [row["case"] for row in results(tmp_path)["jobs"]] == ["resnet50"]


def test_a_run_that_hangs_dies_or_raises_costs_only_itself(build, tmp_path):
    options = [
        "hangs",
        "crashes",
        "raises",
        f"--out={tmp_path}/rows",
        "--allocators",
        "native",
        "weir",
    ]
    done = build.execute(*command(build, tmp_path, "compare.py", *options), PYTHONPATH=tmp_path, TIME_FLIES=1)
    assert done.returncode == 1, done.stderr
    rows = [json.loads(line) for line in (tmp_path / "rows").read_text().splitlines()]
    errors = ["timed out after 600 s", "died with signal 9", "ValueError: on purpose"]
    expected = [(error, backend) for error in errors for backend in ("native", "weir")]
    assert [(each["error"], each["backend"]) for each in rows] == expected


def test_a_runner_that_cannot_start_costs_only_its_own_runs(build, tmp_path):
    options = ["jobs", f"--out={tmp_path}", "--allocators", "native", "--jobs", "resnet50", "large"]
    arguments = command(build, tmp_path, "targets.py", *options)
    done = build.execute(*arguments, PYTHONPATH=tmp_path, FAILS_TO_IMPORT="native")
    assert done.returncode == 1 and "the runner for native has exited" in done.stdout, done.stderr
    assert [(row["allocator"], row["runs"]) for row in results(tmp_path)["jobs"]] == [
        ("weir", 1),
        ("native", 0),
    ] * 2
