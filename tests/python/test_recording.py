"""From a PyTorch job to `weir report`, `weir replay` and `weir stats`: on a real GPU, and on the stand-in."""

import json
import signal
import sys

import pytest
from test_frameworks import missing
from test_gpu import PROGRAMS

MIB = 1 << 20
ON_GPU = pytest.param("cuda", marks=pytest.mark.gpu)

everywhere = pytest.mark.parametrize(
    "jobs", [ON_GPU, pytest.param("cpu", marks=pytest.mark.torch)], indirect=True, scope="module"
)


class Jobs:
    """Runs them all at once, from the program's folder, so that sites are short."""

    def __init__(self, build, device, folder):
        self.build, self.device, self.folder = build, device, folder
        program = ["env", "-C", PROGRAMS, sys.executable, "recording_jobs.py", build.command, device, folder]
        runs = [build.start(build.command, "run", "--record", folder / "all", *program)]
        if device == "cuda":
            runs.append(build.start(build.command, "run", *program, WEIR_DISABLE=1))
        self.errors = "".join(build.finish(run).stderr for run in runs)

    def __getitem__(self, name):
        path = self.folder / f"{name}.json"
        facts = json.loads(path.read_text()) if path.exists() else {"error": f"no answer\n{self.errors}"}
        if "error" in facts:
            pytest.fail(facts["error"], pytrace=False)
        return facts

    def weir(self, command, name, *options):
        return self.build.output(
            self.build.execute(self.build.command, command, self[name]["path"], *options)
        )

    def json(self, command, name):
        return json.loads(self.weir(command, name, "--json"))


@pytest.fixture(scope="module")
def jobs(build, request, tmp_path_factory):
    return Jobs(build, request.param, tmp_path_factory.mktemp("jobs"))


def bytes_by_name(scene):
    return {(share["tag"], share["site"]): share["bytes"] for share in scene["live"]}


def leaks(report):
    return [finding["site"] for finding in report["findings"] if finding["kind"] == "leak"]


@everywhere
def test_a_recording_begun_mid_run_has_tags_and_sites_at_its_peak(jobs):
    facts, (rank,) = jobs["names"], jobs.json("report", "names")["ranks"]
    backward = "backward: MmBackward0" if jobs.device == "cuda" else facts["backward"]
    live = bytes_by_name(rank["peak"])
    assert live["<model>", facts["weights"]] == 64 * MIB
    assert live["step/backward", backward] >= 64 * MIB
    assert facts["earlier"] in [share["bytes"] for share in rank["peak"]["live"] if not share["site"]]
    text = jobs.weir("report", "names")
    for words in ("<model>", facts["weights"], "step/backward", backward):
        assert words in text


@everywhere
@pytest.mark.parametrize("name", ["leak", "small_leak"])
def test_a_leak_in_a_loop_is_named_by_its_line(jobs, name):
    assert leaks(jobs.json("report", name)) == [jobs[name]["site"]]


@everywhere
def test_a_replay_gives_the_jobs_peaks(jobs):
    stats, replay = jobs["leak"]["stats"], jobs.json("replay", "leak")
    assert replay["peak_live_bytes"] == stats["requested_bytes.all.peak"]
    assert replay["peak_reserved_bytes"] == pytest.approx(stats["reserved_bytes.all.peak"], rel=0.02)


@everywhere
def test_an_out_of_memory_leaves_a_ring_that_names_the_request_and_what_was_live(jobs):
    facts, (rank,) = jobs["out_of_memory"], jobs.json("report", "out_of_memory")["ranks"]
    failure = rank["out_of_memory"]
    assert [failure[key] for key in ("requested_bytes", "tag", "site")] == [
        100 * MIB,
        "last straw",
        facts["site"],
    ]
    assert [(share["tag"], share["bytes"]) for share in failure["live"]] == [("cache", facts["cache"])]


@everywhere
def test_stats_agree_with_pytorch_while_the_job_sits_in_a_long_kernel(jobs):
    stats, watcher = jobs["hung"]["stats"], jobs["watcher"]
    assert watcher["out"], watcher["err"]
    (process,) = json.loads(watcher["out"])["processes"]
    pool = process["devices"][0]["pools"]["all"]
    assert process["pid"] == watcher["pid"]
    assert pool["live_bytes"] == stats["allocated_bytes.all.current"] > 70 * MIB
    assert pool["reserved_bytes"] == stats["reserved_bytes.all.current"]
    assert pool["peak_live_bytes"] == stats["allocated_bytes.all.peak"] > 100 * MIB


@everywhere
def test_the_recording_of_a_killed_job_opens(jobs):
    peak = jobs["hung"]["stats"]["requested_bytes.all.peak"]
    assert jobs["watcher"]["status"] == -signal.SIGKILL
    (rank,), replay = jobs.json("report", "hung")["ranks"], jobs.json("replay", "hung")
    assert rank["peak_live_bytes"] == replay["peak_live_bytes"] == peak
    assert rank["peak"]["live"][0]["tag"] == "hung"
    assert replay["cut_short"]


@everywhere
def test_no_job_makes_weir_complain_but_of_the_ring(jobs):
    said = [line for line in jobs.errors.splitlines() if line.startswith("weir")]
    assert [line for line in said if "/rings/" not in line] == []


@pytest.mark.parametrize("jobs", [ON_GPU], indirect=True, scope="module")
def test_a_snapshot_from_pytorchs_own_allocator_gives_the_peaks_that_it_measured(jobs):
    stats, (rank,) = jobs["snapshot"]["stats"], jobs.json("report", "snapshot")["ranks"]
    replay = jobs.json("replay", "snapshot")
    assert rank["format"] == "snapshot"
    assert rank["peak_live_bytes"] == replay["peak_live_bytes"] == stats["requested_bytes.all.peak"]
    assert rank["peak_reserved_bytes"] == stats["reserved_bytes.all.peak"]
    assert any("recording_jobs.py" in (share["site"] or "") for share in rank["peak"]["live"])


@pytest.mark.parametrize("device", [ON_GPU, pytest.param("cpu", marks=[pytest.mark.torch, pytest.mark.slow])])
def test_a_leak_in_a_trainers_compute_loss_is_the_first_finding_and_names_its_line(build, tmp_path, device):
    if absent := missing("hf_trainer"):
        pytest.skip(f"not installed: {', '.join(absent)}")
    program = PROGRAMS / "hf_leak.py"
    lines = {
        line.split()[-1]: n for n, line in enumerate(program.read_text().split("\n"), 1) if "leak: " in line
    }
    settings = {
        "WEIR_CONF": "limit:640MiB",
        "HF_HUB_OFFLINE": 1,
        "CUDA_VISIBLE_DEVICES": 0,
        "OMP_NUM_THREADS": 1,
    }
    command = ["env", "-C", PROGRAMS, sys.executable, program.name, tmp_path, device]
    runs = {
        way: build.start(build.command, "run", "--record", tmp_path / way, *command, way, **settings)
        for way in ("kept", "copied")
    }
    for way, done in [(way, build.finish(run, timeout=300)) for way, run in runs.items()]:
        assert done.returncode == 1 and "OutOfMemoryError" in done.stderr, done.stderr
        report = json.loads(build.output(build.execute(build.command, "report", tmp_path / way, "--json")))
        first, (rank,) = report["findings"][0], report["ranks"]
        assert (first["kind"], first["user_site"]) == ("leak", f"hf_leak.py:{lines[way]} compute_loss"), first
        assert ("modeling_llama.py" in first["site"]) == (way == "kept")
        assert rank["out_of_memory"]
