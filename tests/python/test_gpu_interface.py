"""Graphs, memory pools, histories and the rest of PyTorch's allocator interface, on a real GPU."""

import json
import re
import sys

import pytest
from test_gpu import LOOPBACK, PROGRAMS

pytestmark = pytest.mark.gpu

SCENARIOS = {
    name: program
    for program in (PROGRAMS / f"{topic}_scenarios.py" for topic in ("pool", "history", "pressure"))
    for name in re.findall(r"^@scenario\ndef (\w+)", program.read_text(), re.MULTILINE)
}


@pytest.fixture(scope="module")
def outcomes(build, request, tmp_path_factory):
    """Runs the selected scenarios of each program from one process."""
    items = [item for item in request.session.items if item.originalname == "test_interface"]
    folder = tmp_path_factory.mktemp("outcomes")
    names = [item.callspec.params["name"] for item in items]
    runs = [
        build.start(
            build.command, "run", sys.executable, program, folder, *names, TORCHINDUCTOR_COMPILE_THREADS=1
        )
        for program in {SCENARIOS[name] for name in names}
    ]
    return folder, "".join(build.finish(run).stderr for run in runs)


@pytest.mark.parametrize("name", SCENARIOS)
def test_interface(outcomes, name):
    folder, errors = outcomes
    outcome = (folder / name).read_text() if (folder / name).exists() else "did not run"
    if outcome != "passed":
        pytest.fail(outcome if "Traceback" in outcome else f"{outcome}\n{errors}", pytrace=False)


def test_no_scenario_makes_the_adapter_complain(outcomes):
    assert "weir: could not" not in outcomes[1]


def test_a_hundred_exits_with_live_blocks_a_graph_and_pending_frees_are_clean(build):
    done = build.run(sys.executable, PROGRAMS / "exits.py", "100")
    assert json.loads(build.output(done)) == [0] * 100, done.stderr[-4000:]
    assert "weir:" not in done.stderr


@pytest.fixture(scope="module")
def jobs(build):
    command = [build.command, "run", sys.executable, PROGRAMS / "pool_jobs.py"]
    runs = [build.start(*command, WEIR_DISABLE=off, CUBLAS_WORKSPACE_CONFIG=":4096:8") for off in (0, 1)]
    answers = [json.loads(line) for run in runs for line in build.output(build.finish(run)).splitlines()]
    return {(answer["job"], answer["backend"]): answer for answer in answers}


@pytest.mark.parametrize(
    "job",
    ["captured_training", "graphs_sharing_a_pool", "graphed_callables_of_odd_sizes", "weights_in_a_mem_pool"],
)
def test_a_job_gives_natives_result_and_reserves_little_more(jobs, job):
    weir, native = jobs[job, "weir"], jobs[job, "native"]
    for answer in (native, weir):
        assert "error" not in answer, answer["error"]
    print(f"{job}: {weir['reserved'] >> 20} MiB reserved, against native's {native['reserved'] >> 20} MiB")
    assert weir["result"] == native["result"]
    assert weir["reserved"] <= native["reserved"] + (64 << 20)  # the compute pool may spend that to save time


def test_a_captured_all_reduce_send_and_receive_replay_on_two_ranks(build, tmp_path):
    command = [build.command, "run", sys.executable, PROGRAMS / "captured_rank.py"]
    ranks = [build.start(*command, rank, tmp_path, NCCL_HOSTID=f"rank{rank}", **LOOPBACK) for rank in "01"]
    first = build.finish(ranks[0], timeout=60)
    second = build.finish(ranks[1], timeout=15 if first.returncode == 0 else 2)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    for peer, done in ((1, first), (0, second)):
        expected = [[20 * step + peer] * 2 for step in (1, 2, 3)]
        assert json.loads(done.stdout.splitlines()[-1]) == {"backend": "weir", "seen": expected}
