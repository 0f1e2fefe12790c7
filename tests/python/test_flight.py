"""NCCL's profiler plug-in under PyTorch, with two real ranks on one GPU."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from test_gpu import LOOPBACK

PROGRAM = Path(__file__).parent / "programs/flight_rank.py"
MIB = 1 << 20
PROXY_AND_KERNEL_EVENTS = 0xF8  # bits 3 to 7 of NCCL's mask
LAUNCHES = {
    "late": ("late", {}),
    "graphs": ("graphs", {}),
    "graphs_without": ("graphs", {"WEIR_CONF": "nccl_profiler:off"}),
    "registered": ("registered", {"TORCH_NCCL_USE_COMM_NONBLOCKING": 1, "WEIR_CONF": "live_stats:off"}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("flight")


@pytest.fixture(scope="module")
def result(build, folder):
    """Runs all of the launches at once, and gives rank 1's result of one."""
    started = {}
    for name, (scenario, variables) in LAUNCHES.items():
        place = folder / name
        command = [build.command, "run", "--record", place / "out", sys.executable, PROGRAM, scenario, place]
        common = LOOPBACK | variables | {"WEIR_COMMAND": build.command, "WEIR_STATS_DIR": place / "pages"}
        started[name] = [build.start(*command, RANK=i, NCCL_HOSTID=f"rank{i}", **common) for i in (0, 1)]
    done = {name: [build.finish(rank) for rank in ranks] for name, ranks in started.items()}

    def of(name):
        assert not any(rank.returncode for rank in done[name]), "\n".join(rank.stderr for rank in done[name])
        return json.loads(done[name][1].stdout.splitlines()[-1])

    return of


@pytest.mark.gpu
def test_a_rank_that_comes_five_seconds_late_is_named_meanwhile(result):
    seen = result("late")["collective"]
    (world,) = seen["json"]
    assert (world["late"], world["unseen"], world["mismatch"]) == ([1], 0, [])
    expected = {"number": 2, "operation": "AllReduce", "bytes": 3 * MIB, "called_by": [0]}
    assert expected.items() <= world["awaited"].items()
    assert "AllReduce #2 of 3.00 MiB" in seen["table"]
    assert "in it: rank 0\n        LATE: rank 1 (pid" in seen["table"]


@pytest.mark.gpu
def test_a_late_sender_is_named_and_afterwards_nobody_is(result):
    seen = result("late")
    (unmatched,) = [each for team in seen["transfer"]["json"] for each in team["unmatched"]]
    assert {
        "operation": "Recv",
        "rank": 0,
        "late": 1,
        "count": 1,
        "bytes": 3 * MIB,
    }.items() <= unmatched.items()
    assert seen["afterwards"]
    assert not any(team["unmatched"] or team["mismatch"] or 0 in team["late"] for team in seen["afterwards"])


@pytest.mark.gpu
def test_the_plug_in_adds_no_node_to_a_graph(result):
    """Over sockets a collective has a host node anyway. Within a node, the mask decides that."""
    followed, without = result("graphs"), result("graphs_without")
    assert followed["nodes"] == without["nodes"]
    assert followed["mask"]
    assert not followed["mask"] & PROXY_AND_KERNEL_EVENTS
    assert followed["seen"][0]["members"][1]["captured_calls"] == 1
    assert not without["seen"]


@pytest.mark.gpu
def test_the_report_gives_algorithms_and_registered_shares(result, build, folder):
    result("registered")
    report = json.loads(
        build.output(build.execute(build.command, "report", "--json", folder / "registered/out"))
    )
    assert len(report["ranks"]) == 2
    for rank in report["ranks"]:
        sums = {}
        for each in rank["collectives"]:
            launches = each["launches"]
            assert {launch["algorithm"].split()[0] for launch in launches} <= {"RING", "TREE", "PAT"}
            keys = ("count", "bytes", "buffer_bytes", "registered_bytes")
            count, size, examined, registered = (sum(launch[key] for launch in launches) for key in keys)
            assert each["calls"] == {"count": count, "bytes": size}
            sums[each["operation"]] = (size, round(registered / examined, 3))
        assert sums == {
            "AllReduce": (16 * MIB + 4, 0.75),
            "AllGather": (4 * MIB, 0.667),
            "ReduceScatter": (4 * MIB, 0),
            "Reduce": (100, 0),
        }


@pytest.mark.torch
def test_install_offers_the_plug_in_until_the_user_has_one_and_says_once_what_is_unsafe(build, tmp_path):
    code = f"""
        import os, shutil, weir.torch
        for _ in range(2):
            weir.torch.install()
            print(os.path.basename(os.environ.get("NCCL_PROFILER_PLUGIN", "none")))
            shutil.copy("{tmp_path}/other", "{tmp_path}/libnccl-profiler.so")
    """
    shutil.copy(build.packages / "weir/lib/libweir-profiler.so", tmp_path / "other")
    done = build.plain_python(code, LD_LIBRARY_PATH=tmp_path, NCCL_GRAPH_REGISTER=1)
    assert build.output(done).split() == ["libweir-profiler.so", "none"]
    assert done.stderr.count("NCCL_GRAPH_REGISTER is on") == 1
