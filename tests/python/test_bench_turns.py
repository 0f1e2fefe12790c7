"""bench/targets.py and compare.py at work, on mock jobs and contests that keep a log, and a mock card."""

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
import os, pathlib, signal, sys, time, types, torch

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
    names = ["map_calls", "unmap_calls", "host_waits", "unmapped_bytes"]
    return dict.fromkeys(names, min(steps[0], 11)) | {"mapped_bytes": GIB} if NAME == "weir" else {}

GIB, held = 1 << 30, {"live": 0, "ballast": 0, "refusals": 0}

def hold(**sizes):
    held.update(sizes)
    pathlib.Path(__file__).with_name(f"{os.getpid()}.held").write_text(f"{sum(held.values())}")

def free():
    files = pathlib.Path(__file__).parent.glob("*.held")
    living = [each for each in files if os.path.exists(f"/proc/{each.stem}")]
    return 20 * GIB - sum(int(each.read_text() or 0) for each in living)

def take(_, size):  # refuses every other call, and adds 2 MiB of its own
    held["refusals"] = refusals = 1 - held["refusals"]
    return 2 if refusals else hold(ballast=size.value + (2 << 20)) or 0

cudart = types.SimpleNamespace(cudaMalloc=take, cudaFree=lambda _: hold(ballast=0), cudaGetLastError=int)
run.ctypes = types.SimpleNamespace(**vars(run.ctypes) | {"CDLL": lambda name: cudart})

def job(name, ms=lambda: 10, live=lambda: GIB):
    def step():
        if live() - held["live"] > free():
            raise MemoryError("on the mock card")
        hold(live=live())
        log(name, NAME + "_in_room" * bool(held["ballast"]), free() >> 20)
        steps[0] += 1
        clock[0] += ms()
        return 1.5
    def build(): return step
    build.__name__ = name
    return build

keys = ["requested_bytes.all.peak", "reserved_bytes.all.peak", "num_alloc_retries"]
torch.cuda.Event, torch.cuda.synchronize, torch.cuda.get_device_name = Event, lambda: None, lambda: "a mock"
torch.cuda.memory_stats, torch.cuda.memory_reserved = lambda: dict.fromkeys(keys, held["live"]), lambda: 0
torch.cuda.mem_get_info, torch.cuda.max_memory_reserved = lambda: (free(), 20 * GIB), lambda: GIB
torch.cuda.host_memory_stats = lambda: {"allocated_bytes.peak": 2 * GIB}
run.set_up, run.weir_counters = lambda args: None, counters

def hangs():
    log("hangs", NAME)
    if os.getenv("TIME_FLIES") and 0 < signal.alarm(0) <= 600:
        signal.setitimer(signal.ITIMER_REAL, 0.001)
    time.sleep(600)

def crashes(): os.kill(os.getpid(), signal.SIGKILL)
def raises(): print("noise", flush=True); raise ValueError("on purpose")

JOBS = [job("resnet50"), job("gpt2_varlen"), job("prefetch"), hangs, crashes, raises]
JOBS += [job("fsdp2", lambda: 10 + (NAME == "weir" and steps[0] == 4), lambda: GIB << (steps[0] >= 14))]

import quick

def contest(name):
    def work():
        log(name, NAME, os.getpid())
        return 10.0 + (NAME == "weir") * 0.8
    return quick.Contest(work)

CONTESTS = {name: contest(name) for name in quick.CONTESTS}
CONTESTS["small_cupy_arrays"] = quick.Contest(raises)
quick.block = lambda size, fill: torch.full([8], fill, dtype=torch.uint8)
CONTESTS["send_one_large_tensor"] = quick.CONTESTS["send_one_large_tensor"]
"""

ALLOCATORS = ["weir", "expandable", "native", "async"]
BACKENDS = ["weir", "expandable", "native", "cudaMallocAsync"]


def command(build, folder, script, *arguments):
    def traits(gib, **more):
        return {"gib": dict.fromkeys(ALLOCATORS, gib)} | more

    sharing = {"resnet50": traits(1, turn=3), "fsdp2": traits(2, turn=3), "prefetch": traits(1, bursts=2)}
    sharing["gpt2_varlen"] = traits(7, turn=3, one_stream=True)
    (folder / "sharing.json").write_text(json.dumps(sharing))
    (folder / "peaks.json").write_text(json.dumps(dict.fromkeys(sharing, 1)))
    (folder / "mock_jobs.py").write_text(MOCK)
    return [
        sys.executable,
        ROOT / "bench" / script,
        "--module=mock_jobs",
        f"--weir={build.command}",
        "--timeout=600",
        *(["--budget=3600", "--contest-module=mock_jobs"] if script == "targets.py" else []),
        *arguments,
    ]


@pytest.fixture(scope="module")
def folder(build, tmp_path_factory):
    made = tmp_path_factory.mktemp("turns")
    jobs = ["resnet50", "gpt2_varlen", "prefetch", "fsdp2"]
    options = ["contests", "rooms", "exact", f"--out={made}", "--jobs", *jobs]
    done = build.execute(*command(build, made, "targets.py", *options, "--extra=3600"), PYTHONPATH=made)
    assert done.returncode == 1 and done.stderr.count("Traceback") == done.stderr.count("on purpose\n"), (
        done.stderr
    )
    return made


def logged(folder, job):
    lines = [line.split() for line in (folder / "log").read_text().splitlines()]
    return [(name, int(figure)) for each, name, figure in lines if each == job]


def stretches(folder, job):
    """Who ran, and for how many steps without a break."""
    return [
        (name, len(list(same))) for name, same in itertools.groupby(name for name, _ in logged(folder, job))
    ]


def timed_rows(folder, job):
    return [row for row in results(folder)["rows"] if row["job"] == job and not row["deterministic"]]


def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_processes_that_fit_together_take_turns_in_an_order_that_reverses(folder):
    weir, expandable, native, last = BACKENDS
    ours = [(weir, 3), ("weir_in_room", 3)]
    there_and_back = [*ours, (expandable, 3), (native, 3), (last, 6), (native, 3), (expandable, 3), *ours]
    expected = [*((name, 2) for name in [*BACKENDS, "weir_in_room"]), *there_and_back, *there_and_back]
    assert stretches(folder, "resnet50")[: len(expected)] == expected


def test_the_card_is_full_only_for_the_process_in_a_room(folder):
    steps = logged(folder, "resnet50")
    assert {mib for name, mib in steps if name == "weir_in_room"} == {10 + 128}
    assert min(mib for name, mib in steps if name != "weir_in_room") == 15 * 1024


def test_the_room_follows_a_peak_that_later_steps_raise(folder):
    assert {mib for name, mib in logged(folder, "fsdp2") if name == "weir_in_room"} == {10 + 128, 20 + 128}


def test_no_more_processes_share_the_card_than_it_holds(folder):
    groups = {}
    for row in timed_rows(folder, "gpt2_varlen"):
        groups.setdefault(row["group"], set()).add((row["allocator"], row["room"]))
    expected = [{("weir", room), (rival, 0)} for room in (0, 1.01) for rival in ALLOCATORS[1:]]
    assert sorted(map(sorted, groups.values())) == sorted(map(sorted, expected))
    assert not any("apart" in each["text"] for each in results(folder)["checks"] if "gpt2" in each["subject"])


def test_a_job_that_runs_ahead_has_the_card_to_itself(folder):
    names = ["weir", "weir_in_room", *BACKENDS[1:]]
    assert stretches(folder, "prefetch")[:5] == [(name, 2 + 2 * 12) for name in names]


def test_only_a_noisy_job_gets_more_steps_and_all_its_runs_get_the_same(folder):
    quiet, noisy = ({len(row["step_ms"]) for row in timed_rows(folder, job)} for job in ("resnet50", "fsdp2"))
    assert quiet == {12} and len(noisy) == 1 and 12 < min(noisy) < 100


def test_each_run_of_a_contest_has_a_fresh_process_and_the_order_alternates(folder):
    names, processes = zip(*logged(folder, "pinned_batches"), strict=True)
    assert names == ("weir", "native", "expandable", "native", "weir", "weir", "native")
    assert len(set(processes)) == len(names)
    assert all(
        ("weir_total" in row) == (row["allocator"] == "weir") for row in timed_rows(folder, "pinned_batches")
    )


def test_each_contest_and_variant_has_its_own_verdict(folder):
    subjects = {each["key"]: each["subjects"] for each in results(folder)["targets"]}
    times = subjects["contest_time"] | subjects["variant_time"]
    expected = {"few_large_blocks": "met", "few_large_blocks/2x6GiB": "met", "pinned_batches/48MiB": "MISSED"}
    assert times.items() >= (expected | {"small_cupy_arrays": "MISSED"}).items()
    assert "no data" not in times.values() and len(subjects["contest_time"]) == 8
    assert subjects["contest_memory"]["send_one_large_tensor"] == "met"


def test_contests_are_chosen_by_name(build, tmp_path):
    options = ["contests", f"--out={tmp_path}", "--repeats=1", "--contests", "quick", "pinned_batches/48MiB"]
    done = build.execute(*command(build, tmp_path, "targets.py", *options), PYTHONPATH=tmp_path)
    names = [row["job"] for row in results(tmp_path)["rows"]]
    assert len(names) == 3 * 9 and {name for name in names if "/" in name} == {options[-1]}, done.stderr


def test_every_target_gets_a_verdict_in_every_file(build, folder, tmp_path):
    targets = {each["key"]: each for each in results(folder)["targets"]}
    assert [targets[key]["verdict"] for key in ("c", "fixed")] == ["no data", "MISSED"]
    rooms = targets["rooms"]["subjects"]
    assert [rooms[name] for name in ("gpt2_varlen room 1.01", "prefetch room 1.5")] == ["met"] * 2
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
    options = ["jobs", f"--out={tmp_path}", "--allocators", "native", "--jobs", "resnet50", "fsdp2"]
    arguments = command(build, tmp_path, "targets.py", *options)
    done = build.execute(*arguments, PYTHONPATH=tmp_path, FAILS_TO_IMPORT="native")
    assert done.returncode == 1 and "the runner for native has exited" in done.stdout, done.stderr
    assert [(row["allocator"], row["runs"]) for row in results(tmp_path)["jobs"]] == [
        ("weir", 1),
        ("native", 0),
    ] * 2
