"""PyTorch on Weir, on a real GPU."""

import json
import math
import re
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).parent / "programs"
SCENARIOS = re.findall(r"^@scenario\ndef (\w+)", (PROGRAMS / "scenarios.py").read_text(), re.MULTILINE)

DEBUGGING = "debug_poison:on,debug_guard:on"

# With a host id each, two processes on one GPU form a real communicator, over loopback sockets.
LOOPBACK = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_RAS_ENABLE": "0",
}


@pytest.fixture(scope="module")
def outcomes(build, request, tmp_path_factory):
    """Runs all of the selected scenarios from one process."""
    items = [item for item in request.session.items if item.originalname == "test_scenario"]
    folder = tmp_path_factory.mktemp("outcomes")
    names = [item.callspec.params["name"] for item in items]
    done = build.run(sys.executable, PROGRAMS / "scenarios.py", folder, *names)
    assert done.returncode == 0, done.stderr
    assert "could not free" not in done.stderr
    return folder


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(outcomes, name):
    outcome = (outcomes / name).read_text()
    if outcome != "passed":
        pytest.fail(outcome, pytrace=False)


def test_switching_on_after_cuda_has_started_says_what_to_do(build):
    code = """
        import torch, weir, weir.torch
        tensor = torch.ones(4, device="cuda")
        try:
            weir.torch.install()
        except weir.InstallError as error:
            print(error)
        print(torch.cuda.get_allocator_backend(), (tensor + 1).sum().item())
    """
    message, state = build.output(build.plain_python(code)).splitlines()
    assert "already started CUDA" in message
    assert "weir run" in message
    assert state == "native 8.0"


def test_exit_with_live_tensors_and_pending_frees_is_quiet(build):
    code = """
        import torch
        live, freed = torch.ones(1 << 20, device="cuda"), torch.ones(1 << 20, device="cuda")
        side = torch.cuda.Stream()
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
        freed.record_stream(side)
        del freed
        print(torch.cuda.get_allocator_backend())
    """
    done = build.run_python(code)
    assert build.output(done) == "weir"
    assert "weir:" not in done.stderr


def test_the_debug_options_show_unset_words_a_leak_and_an_overrun(build):
    code = """
        import types, torch, weir
        with weir.tag("kept"):
            tensor = torch.empty(1024, device="cuda")
        print(tensor.isnan().all().item(), tensor.view(torch.int32)[-1].item() == 0x7FFA7FFA)
        array = {"data": (tensor.data_ptr(), False), "shape": (1025,), "typestr": "<f4", "version": 2}
        torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=array), device="cuda").add_(1)
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            print("illegal memory access" in str(error), flush=True)
        import ctypes
        ctypes.CDLL(None).exit(0)  # before Python frees the tensor
    """
    done = build.run_python(code, WEIR_CONF=DEBUGGING + ",debug_leaks:on")
    assert done.stdout.split() == ["True"] * 3, done.stderr
    assert '4.00 KiB in 1 block tagged "kept"' in done.stderr


def test_a_green_context_computes_in_poisoned_memory(build):
    code = """
        import torch
        from torch.cuda.green_contexts import GreenContext
        def total():
            return sum((torch.ones(1 << 22, device="cuda") * step).mean() for step in range(100)).item()
        plain, green = total(), GreenContext.create(16, 0)
        with torch.cuda.stream(green.Stream()):
            on_its_stream = total()
        green.set_context()
        print(plain, on_its_stream, total())
        green.pop_context()
    """
    assert build.output(build.run_python(code, WEIR_CONF="debug_poison:on")).split() == ["4950.0"] * 3


def fsdp2_losses(build, folder, backend, conf=""):
    folder.mkdir()
    command = [build.command, "run", sys.executable, PROGRAMS / "fsdp2_rank.py"]
    variables = LOOPBACK | {"WEIR_DISABLE": int(backend == "native"), "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    variables["WEIR_CONF"] = conf
    ranks = [build.start(*command, rank, folder, NCCL_HOSTID=f"rank{rank}", **variables) for rank in "01"]
    first = build.finish(ranks[0], timeout=90)
    second = build.finish(ranks[1], timeout=30 if first.returncode == 0 else 2)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    answers = [json.loads((folder / f"{rank}.json").read_text()) for rank in "01"]
    assert [answer["backend"] for answer in answers] == [backend, backend]
    return [loss for answer in answers for loss in answer["losses"]]


def test_fsdp2_on_two_ranks_with_a_late_optimizer_gives_natives_losses(build, tmp_path):
    losses = fsdp2_losses(build, tmp_path / "weir", "weir")
    assert all(map(math.isfinite, losses))
    assert len(set(losses)) == len(losses) > 2
    assert losses == fsdp2_losses(build, tmp_path / "native", "native")
    assert losses == fsdp2_losses(build, tmp_path / "debugging", "weir", DEBUGGING)
