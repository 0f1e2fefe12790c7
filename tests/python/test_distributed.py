"""Two real ranks on one GPU under torchrun: PyTorch's allocator, and Weir with the pool on and off."""

import json
import math
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from test_gpu import LOOPBACK

PROGRAMS = Path(__file__).parent / "programs"
SOURCE = (PROGRAMS / "rank_scenarios.py").read_text()
SCENARIOS = re.findall(r"^@scenario\ndef (\w+)", SOURCE, re.MULTILINE)
POOL_SCENARIOS = re.findall(r"^@pool_scenario\ndef (\w+)", SOURCE, re.MULTILINE)
MODES = {
    "native": {"WEIR_DISABLE": 1},
    "pool_on": {"WEIR_DISABLE": 0},
    "pool_off": {"WEIR_DISABLE": 0, "DDP_DISABLE_COMM_MEM": 1},
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch(build, folder, names, variables):
    folder.mkdir()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,REG", "NCCL_DEBUG_FILE": folder / "nccl.%p"}
    environment = build.environment(
        GLOO_SOCKET_IFNAME="lo", CUBLAS_WORKSPACE_CONFIG=":4096:8", **LOOPBACK, **logging, **variables
    )
    environment["WEIR_COMMAND"] = str(build.command)
    environment["WEIR_CONF"] = "auto_comm:off"  # these test the explicit calls, alike on any host
    with (folder / "output").open("w") as output:
        command = [build.command, "run", *torchrun, *address, PROGRAMS / "rank.py", folder, *names]
        return subprocess.Popen(command, env=environment, stdout=output, stderr=output)


@pytest.fixture(scope="module")
def outcomes(build, request, tmp_path_factory):
    """Runs the selected scenarios in three launches at once."""
    items = [item for item in request.session.items if item.module is request.module]
    chosen = {item.callspec.params["name"] for item in items if hasattr(item, "callspec")}
    folder = tmp_path_factory.mktemp("ranks")
    build.output(build.run(sys.executable, "-m", "weir.torch"))
    launches = []
    for mode, variables in MODES.items():
        names = [name for name in SCENARIOS + POOL_SCENARIOS * (mode == "pool_on") if name in chosen]
        launches.append(launch(build, folder / mode, names, variables))
    for process in launches:
        try:
            process.wait(timeout=180)
        except subprocess.TimeoutExpired:
            process.terminate()  # torchrun then ends its workers
            process.wait()
    return folder


def results(folder, name):
    paths = [folder / f"{name}.{rank}" for rank in (0, 1)]
    found = [json.loads(path.read_text()) if path.exists() else {"failure": "never ran"} for path in paths]
    if failures := [f"{folder.name}: {each['failure']}" for each in found if "failure" in each]:
        output = (folder / "output").read_text()[-2000:]
        pytest.fail("\n".join([*dict.fromkeys(failures), output]), pytrace=False)
    return [each["result"] for each in found]


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["pool_on", "pool_off"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_results_are_natives_bit_for_bit(outcomes, name, mode):
    found = results(outcomes / mode, name)
    assert all(ranks and all(map(math.isfinite, ranks)) for ranks in found)
    assert found == results(outcomes / "native", name)
    assert "weir:" not in (outcomes / mode / "output").read_text()


@pytest.mark.gpu
@pytest.mark.parametrize("name", POOL_SCENARIOS)
def test_with_the_pool_on(outcomes, name):
    results(outcomes / "pool_on", name)


@pytest.mark.torch
def test_weir_stats_follows_the_groups_of_pools_on_the_simulator(build, tmp_path):
    variables = {"WEIR_COMMAND": build.command, "WEIR_STATS_DIR": tmp_path / "pages", "WEIR_DISABLE": 0}
    done = build.run(sys.executable, PROGRAMS / "shown_groups.py", GLOO_SOCKET_IFNAME="lo", **variables)
    assert build.output(done).splitlines()[-1] == "done"


@pytest.mark.torch
def test_with_weir_disabled_the_calls_do_nothing_and_need_no_gpu(build):
    code = """
        import torch, torch.distributed as dist
        from weir.torch import comm
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
        pool = comm.place_ddp(model)
        pool.attach()
        with pool.scope():
            inputs = torch.ones(2)
        for _ in range(2):
            model(inputs).backward()
        pool.trim(), pool.consolidate(), pool.verify(), pool.detach()
        print(pool.enabled, pool.digest(), *pool.registered(), pool.is_registered(inputs))
        print(pool.stats().gauges["reserved_bytes"].peak, model.module.weight.grad.tolist())
        pool.close()
    """
    done = build.run_python(code, WEIR_DISABLE=1, GLOO_SOCKET_IFNAME="lo")
    assert build.output(done).splitlines()[-2:] == ["False 0 0 0 0 False", "0 [[2.0, 2.0]]"]
