"""DDP's buckets with no change to the script: two real ranks on one GPU, and two on the CPU."""

import json
import math
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from test_gpu import LOOPBACK

PROGRAMS = Path(__file__).parent / "programs"
MIB = 1 << 20

INSIST, NATIVE, OFF = {"DDP_DISABLE_COMM_MEM": 0}, {"WEIR_DISABLE": 1}, {"DDP_DISABLE_COMM_MEM": 1}
SETTINGS = {  # of each rank
    "native": (NATIVE, NATIVE),
    "on": (INSIST, INSIST),
    "off": (OFF, OFF),
    "unset": ({}, {}),
    "one_rank_native": (INSIST, INSIST | NATIVE),
    "one_rank_off": (INSIST, OFF),
    "one_rank_all": (INSIST, INSIST | {"WEIR_CONF": "auto_comm:all"}),
}
WHY = {
    "one_rank_native": "1 of 2 ranks agree; the others run without Weir",
    "one_rank_off": "on rank 1, the pool is off",
    "one_rank_all": "1 of 2 ranks agree",
    "no_segment_on_one_rank": "on rank 1, refused on purpose",
    "no_registration_on_one_rank_and_no_initial_sync": "on rank 1, registration failed: refused on purpose",
    "no_registration_on_one_rank": "on rank 1, registration failed: refused on purpose",
    "sparse_gradients": "cannot hold sparse gradients",
    "mixed_precision": "mixed precision replaces the buckets",
    "the_python_reducer": "without buckets",
}

FRAMEWORKS = ["accelerate", "transformers", "lightning"]
PLACED = [
    "plain",
    "gradients_kept_in_the_buckets",
    "static_graph",
    "unused_parameters",
    "several_types",
    "accumulation",
    "uneven_inputs",
    "uneven_epochs_with_gradients_in_the_buckets",
    "a_model_from_a_thread_that_has_ended",
    "a_hook_that_keeps_its_buckets",
    "a_subclass",
    "a_copy_on_one_rank",
    "a_delayed_all_reduce",
    "a_group_set_again",
    "placed_by_the_program_too",
    "many_models",
    "a_new_group_after_the_old",
]
PLACED_LATER = ["no_initial_sync", "no_initial_sync_and_no_rebuild", "no_initial_sync_and_uneven_inputs"]
LEFT_ALONE = [
    "no_segment_on_one_rank",
    "no_registration_on_one_rank_and_no_initial_sync",
    "no_registration_on_one_rank",
    "a_pickled_model",
    "a_group_of_one",
    "sparse_gradients",
    "the_python_reducer",
]
ANYWHERE = PLACED + PLACED_LATER + LEFT_ALONE
NEARLY_FULL = "at_98_percent_of_a_limit"
ON_A_GPU = ["a_gloo_group", "mixed_precision", "a_captured_step"]
# Each runs its jobs in turn.
PROCESSES = [FRAMEWORKS, ["compiled"], PLACED, [NEARLY_FULL, *PLACED_LATER, *LEFT_ALONE, *ON_A_GPU]]


def launch(build, folder, setting, jobs):
    """The ranks are two hosts to NCCL, which refuses two ranks of one host on one GPU."""
    folder.mkdir(parents=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1], "WORLD_SIZE": 2}
    shared |= {"LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1, "JOB_FOLDER": folder, "JOB_DEVICE": "cuda"}
    shared |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,REG", "GLOO_SOCKET_IFNAME": "lo", **LOOPBACK}
    shared |= {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "OMP_NUM_THREADS": 1, "TORCHINDUCTOR_COMPILE_THREADS": 1}
    shared |= {"NCCL_NVLS_ENABLE": 0, "TORCH_NCCL_ASYNC_ERROR_HANDLING": 0}
    shared |= {"TORCHINDUCTOR_DETERMINISTIC": 1}  # or it picks a reduction's order by timing
    for rank, variables in enumerate(SETTINGS[setting]):
        own = {"RANK": rank, "GROUP_RANK": rank, "NCCL_HOSTID": f"rank{rank}"}
        environment = build.environment(NCCL_DEBUG_FILE=folder / f"nccl.{rank}", **shared, **own, **variables)
        with (folder / f"output.{rank}").open("w") as output:
            command = [build.command, "run", sys.executable, PROGRAMS / "auto_ddp_rank.py", *jobs]
            yield subprocess.Popen(command, env=environment, stdout=output, stderr=output)


def run_at_once(build, folder, wanted, processes):
    """`wanted` holds pairs of a setting and a job. A rank that hangs ends itself."""
    build.output(build.run(sys.executable, "-m", "weir.torch"))
    wanted = wanted | {("native", job) for _, job in wanted}
    ranks = []
    for setting in SETTINGS:
        for index, jobs in enumerate(processes):
            if chosen := [job for job in jobs if (setting, job) in wanted]:
                ranks += launch(build, folder / setting / str(index), setting, chosen)
    for rank in ranks:
        rank.wait()
    return folder


@pytest.fixture(scope="module")
def on_gpu(build, request, tmp_path_factory):
    items = [item for item in request.session.items if "on_gpu" in item.fixturenames]
    chosen = [item.callspec.params for item in items if item.module is request.module]
    wanted = {(each.get("setting", "on"), each["job"]) for each in chosen}
    return run_at_once(build, tmp_path_factory.mktemp("ranks"), wanted, PROCESSES)


@pytest.fixture(scope="module")
def on_cpu(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    variables = {"JOB_FOLDER": folder, "JOB_DEVICE": "cpu", "GLOO_SOCKET_IFNAME": "lo", **INSIST}
    program = [sys.executable, PROGRAMS / "auto_ddp_on_cpu.py", *ANYWHERE]
    build.output(build.execute(*program, PYTHONPATH=build.packages, **variables))
    return folder


def outcomes(folder, job):
    """What each rank wrote, and the lines that Weir printed meanwhile."""
    outputs = [path.read_text() for path in sorted(folder.rglob("output.*"))]
    during = [
        found
        for each in outputs
        for found in re.findall(rf"^job {job}\n(.*?)(?=^job |\Z)", each, re.M | re.S)
    ]
    paths = sorted(folder.rglob(f"{job}.[01]"))
    if len(paths) != 2:
        pytest.fail("\n".join([f"{folder.name}: {job} did not finish", *(during or outputs)]), pytrace=False)
    return [json.loads(path.read_text()) for path in paths], re.findall(r"weir: .*", "".join(during))


def as_native(folder, setting, job):
    ranks, said = outcomes(folder / setting, job)
    for rank, native in zip(ranks, outcomes(folder / "native", job)[0], strict=True):
        assert rank["losses"] and all(map(math.isfinite, rank["losses"]))
        assert (rank["losses"], rank["collectives"]) == (native["losses"], native["collectives"])
        assert (rank["pools_without_a_model"], rank["models_left"]) == (0, native["models_left"])
        assert rank.get("needed", 0) <= 1.01 * native.get("needed", 0)
    why = WHY.get(setting) or WHY.get(job)
    assert [why in line for line in said] == [True] if why else not said, said
    return ranks


def check_placed(folder, job, first_step=0):
    first, second = (rank["steps"] for rank in as_native(folder, "on", job))
    assert first == second[: len(first)]
    assert len(first) >= 2
    assert not any(second[:first_step])
    for step in second[first_step:]:
        assert step, second
        assert step["segments_made"] == 1
        assert all(0 <= offset <= step["segment"] - size for offset, size in step["places"])
        assert step["reserved"] <= 1.05 * step["peak"] + 4 * MIB
    return second


def check_left_alone(folder, setting, job):
    ranks = as_native(folder, setting, job)
    assert not any(step for rank in ranks for step in rank["steps"])
    return ranks


def check_as_listed(folder, job):
    if job in [*LEFT_ALONE, "a_gloo_group", "mixed_precision"]:
        check_left_alone(folder, "on", job)
    else:
        check_placed(folder, job, first_step=int(job in PLACED_LATER))


@pytest.mark.gpu
@pytest.mark.parametrize("job", ["plain", "compiled", *FRAMEWORKS])
def test_buckets_lie_in_one_registered_segment_through_the_rebuild(on_gpu, job):
    steps = check_placed(on_gpu, job)
    assert len(steps[0]["places"]) == 1 < len(steps[-1]["places"])
    assert [rank["registrations"] for rank in outcomes(on_gpu / "on", job)[0]] == [1, 1]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("setting", "job"),
    [(setting, "plain") for setting in list(SETTINGS)[2:]]
    + [(setting, job) for setting in ("off", "one_rank_native") for job in ["compiled", *FRAMEWORKS]],
)
def test_weir_registers_nothing(on_gpu, setting, job):
    ranks = check_left_alone(on_gpu, setting, job)
    for rank, variables in zip(ranks, SETTINGS[setting], strict=True):
        # With multicast, PyTorch takes DDP_DISABLE_COMM_MEM=0 as asking for a pool of its own.
        assert rank["registrations"] == 0 or (rank["multicast"] and INSIST.items() <= variables.items())


@pytest.mark.gpu
@pytest.mark.parametrize("job", [*ANYWHERE[1:], NEARLY_FULL, *ON_A_GPU])
def test_other_uses_of_ddp(on_gpu, job):
    check_as_listed(on_gpu, job)


@pytest.mark.gpu
def test_the_job_fits_on_a_full_card(build, tmp_path):
    job = "at_98_percent_of_the_card"
    for setting in ("native", "on"):
        for rank in list(launch(build, tmp_path / setting, setting, [job])):
            rank.wait()
    check_placed(tmp_path, job)


@pytest.mark.torch
@pytest.mark.parametrize("job", ANYWHERE)
def test_ranks_decide_alike_on_the_cpu(on_cpu, job):
    check_as_listed(on_cpu, job)


@pytest.mark.torch
def test_votes_and_their_grounds(build):
    done = build.execute(sys.executable, PROGRAMS / "votes.py", PYTHONPATH=build.packages)
    assert build.output(done) == "done"


@pytest.mark.torch
def test_a_backward_pass_that_is_stuck_inside_nccl_ends_after_the_timeout(build):
    done = build.execute(sys.executable, PROGRAMS / "stuck_in_nccl.py", PYTHONPATH=build.packages)
    assert (done.returncode, done.stdout) == (-signal.SIGABRT, "stuck\n"), done.stderr
    assert "collective 8 has waited inside NCCL" in done.stderr
