"""FSDP2's buffers under auto_comm:all: their layout, CPU ranks on the simulator, and two ranks on one GPU."""

import importlib.util
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT
from test_gpu import LOOPBACK

MIB = 1 << 20
PROGRAMS = Path(__file__).parent / "programs"
SAME_SUMS = ["kept_after_forward", "deep_prefetch", "asynchronous_unshard", "two_meshes", "two_stages"]


def load_layout():
    spec = importlib.util.spec_from_file_location("layout", ROOT / "python/weir/torch/comm_layout.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_step(module, layout, sizes, depth, room):
    """Gives the peak. Each buffer outlives the next depth - 1, forward and then backward."""
    peak = 0
    for direction in (1, -1):
        live = []
        for unit, size in list(enumerate(sizes))[::direction]:
            live = live[max(0, len(live) + 1 - depth) :]
            number = layout.note((unit, direction), size, live)
            live.append(module.Span(number, size, layout.place(number, size, live, room)))
            peak = max(peak, sum(span.size for span in live))
            if room:
                edges = [edge for span in sorted(live, key=lambda s: s.offset) for edge in ends_of(span)]
                assert edges == sorted(edges)
                assert edges[-1] <= room
    return peak


def ends_of(span):
    return span.offset, span.offset + span.size


@pytest.mark.parametrize("depth", [1, 2, 3, 5])
def test_a_layout_holds_units_of_any_sizes_within_the_bound(depth):
    module = load_layout()
    for seed in range(10):
        dice, layout = random.Random(seed), module.Layout()
        sizes = [dice.choice([1, 300]), *(dice.randint(1, 100) for _ in range(dice.randint(1, 60)))]
        peak = run_step(module, layout, sizes, depth, room=0)
        room = layout.plan()
        assert peak <= room <= 1.05 * peak
        run_step(module, layout, sizes, depth, room)


def test_a_unit_that_runs_twice_running_gets_two_places():
    module = load_layout()
    layout = module.Layout()
    first = module.Span(layout.note("shared", 10, []), 10, None)
    assert layout.note("shared", 10, [first]) != first.number
    assert (layout.plan(), layout.offsets) == (20, [0, 10])
    assert layout.place(1, 11, [first._replace(offset=0)], 20) is None


def placed(step):
    return {each["place"] is not None for each in step}


def check_placed(ranks, first_step=1, pools=2):
    """From that step on, every buffer lies in a pool's only segment, at one offset on all ranks."""
    steps = ranks[0]["steps"]
    assert all(each["steps"] == steps for each in ranks)
    assert [placed(step) for step in steps] == [{index >= first_step} for index in range(len(steps))]
    for found in ranks:
        assert [(pool["segments"], pool["live"]) for pool in found["pools"][-1]] == [(1, 0)] * pools


def check_in_windows(ranks):
    """As NCCL's symmetric kernels need it, and only once the ranks have agreed."""
    first, *later = ranks[0]["steps"]
    assert all(pool["window"] for pool in ranks[0]["pools"][-1])
    assert not any(each["sums"] for each in first)
    assert all(e["in_place"] and e["sums"] == (e["kind"] == "scatter") for step in later for e in step)


def check_left_alone(ranks):
    for found in ranks:
        assert not any(each["place"] or each["sums"] for step in found["steps"] for each in step)
        assert not any(pool["reserved"] for pool in found["pools"][-1])


def losses(ranks):
    return [each["losses"] for each in ranks]


@pytest.fixture(scope="module")
def simulated(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    variables = {"PYTHONPATH": build.packages, "GLOO_SOCKET_IFNAME": "lo"}
    done = build.execute(sys.executable, PROGRAMS / "fsdp_simulated.py", folder, **variables)
    build.output(done)
    found = {"said": [line for line in done.stderr.splitlines() if line.startswith("weir:")]}
    for path in sorted(folder.glob("*.json")):
        for case, outcome in json.loads(path.read_text()).items():
            found.setdefault(case, []).append(outcome)
    return found


@pytest.mark.torch
@pytest.mark.parametrize("case", ["mixed_sizes", *SAME_SUMS])
def test_simulated_buffers_lie_tight_and_alike_from_the_second_step(simulated, case):
    ranks = simulated[case]
    check_placed(ranks, pools=4 if case == "two_meshes" else 2)
    check_in_windows(ranks)
    assert losses(ranks) == losses(simulated["native"])
    top = max(each["place"][1] + each["bytes"] for each in ranks[0]["steps"][1] if each["kind"] == "gather")
    assert top <= 1.05 * max(pool["peak"] for pool in ranks[0]["pools"][1][::2])


@pytest.mark.torch
def test_simulated_regathers_share_the_pool_of_the_whole_group(simulated):
    ranks = simulated["regathered_from_pairs"]
    assert len(ranks) == 4
    check_placed(ranks)


@pytest.mark.torch
def test_simulated_buffers_that_outgrow_the_segment_get_a_new_one_at_the_next_step(simulated):
    ranks = simulated["prefetch_deepens_later"]
    assert ranks[0]["steps"] == ranks[1]["steps"]
    assert [placed(step) for step in ranks[0]["steps"]] == [{False}, {True}, {True, False}, {True}]
    assert [each[:3] for each in losses(ranks)] == losses(simulated["native"])


@pytest.mark.torch
def test_simulated_inference_is_placed_with_no_backward_pass(simulated):
    ranks = simulated["inference"]
    check_placed(ranks, first_step=16, pools=1)
    assert len(set(ranks[0]["losses"])) == 1


@pytest.mark.torch
@pytest.mark.parametrize("case", ["explicit", "twice"])
def test_simulated_place_fsdp_serves_the_first_step_too_and_places_once(simulated, case):
    ranks = simulated[case]
    check_placed(ranks, first_step=0)
    assert [[pool["window"] for pool in pools] for pools in ranks[0]["pools"][:2]] == [[0, 0], [1, 0]]
    assert losses(ranks) == losses(simulated["native"])


@pytest.mark.torch
@pytest.mark.parametrize(
    ("case", "reason", "lines"),
    [
        ("objects", "it objects", 1),
        ("full", "no room", 2),
        ("busy", "unfinished work", 2),
        ("refused", "no slot", 2),
    ],
)
def test_simulated_trouble_on_one_rank_leaves_all_as_they_were(simulated, case, reason, lines):
    check_left_alone(simulated[case])
    assert losses(simulated[case]) == losses(simulated["native"])
    assert sum("on rank 1" in line and reason in line for line in simulated["said"]) == lines


ALL = {"WEIR_CONF": "auto_comm:all", "DDP_DISABLE_COMM_MEM": 0, "WEIR_DISABLE": 0}
NATIVE = {"WEIR_DISABLE": 1}
HALF = "half_precision_with_accumulation"
LAUNCHES = {  # each rank's variables, and the cases
    "native": ([NATIVE, NATIVE], ["mixed_sizes", HALF]),
    "first": ([ALL, ALL], ["mixed_sizes", "deep_prefetch", "two_meshes", "hybrid", "behind_a_receive"]),
    "second": ([ALL, ALL], ["asynchronous_unshard", "two_stages", "kept_after_forward", HALF]),
    "full": ([ALL, ALL], ["card_with_no_room_for_both_pools", "full_card", "asked_for_as_well"]),
    "off": ([ALL | {"DDP_DISABLE_COMM_MEM": 1}] * 2, ["mixed_sizes"]),
    "one_without": ([ALL, NATIVE], ["mixed_sizes"]),
}


@pytest.fixture(scope="module")
def on_gpu(build, tmp_path_factory):
    """Gives a function of a launch and a case: each rank's outcome, and what Weir said in that launch."""
    root, started = tmp_path_factory.mktemp("fsdp"), []
    build.output(build.run(sys.executable, "-m", "weir.torch"))
    for name, (settings, cases) in LAUNCHES.items():
        (folder := root / name).mkdir()
        common = LOOPBACK | {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,REG"}
        common |= {"NCCL_DEBUG_FILE": folder / "nccl.%p", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
        command = [build.command, "run", sys.executable, PROGRAMS / "fsdp_rank.py", folder]
        with (folder / "output").open("w") as output:
            for rank, own in enumerate(settings):
                arguments, environment = [*command, str(rank), *cases], build.environment(**common, **own)
                started.append(subprocess.Popen(arguments, env=environment, stdout=output, stderr=output))
    for process in started:
        process.wait()  # a rank that hangs ends itself

    def outcome(name, case):
        paths = [root / name / f"{case}.{rank}" for rank in (0, 1)]
        said = (root / name / "output").read_text()
        assert all(path.exists() for path in paths), said[-6000:]
        lines = [line for line in said.splitlines() if line.startswith("weir:")]
        return [json.loads(path.read_text()) for path in paths], lines

    return outcome


PLACED = [(name, case) for name in ("first", "second") for case in LAUNCHES[name][1]] + [
    ("full", "full_card")
]


@pytest.mark.gpu
@pytest.mark.parametrize(("launch", "case"), PLACED)
def test_an_unchanged_script_runs_in_one_window_a_pool(on_gpu, launch, case):
    ranks, said = on_gpu(launch, case)
    if case == HALF:  # its second backward pass is placed, in the first step
        assert ranks[0]["steps"] == ranks[1]["steps"]
        assert [placed(step) for step in ranks[0]["steps"]] == [{False, True}, {True}]
    else:
        check_placed(ranks, pools=4 if case == "two_meshes" else 2)
        check_in_windows(ranks)
    assert losses(ranks) == losses(on_gpu("native", HALF if case == HALF else "mixed_sizes")[0])
    assert launch == "full" or not said
    for found in ranks:
        assert sorted(found["nccl_registered"]) == sorted(pool["reserved"] for pool in found["pools"][1])
        for pool in found["pools"][1]:
            assert pool["window"]
            assert pool["registered"] == [1, pool["reserved"], 1]
            assert pool["reserved"] <= 1.05 * pool["peak"] + 4 * MIB


@pytest.mark.gpu
def test_a_job_still_fits_where_the_card_has_no_room_for_both_pools(on_gpu):
    ranks, said = on_gpu("full", "card_with_no_room_for_both_pools")
    assert ranks[0]["steps"] == ranks[1]["steps"]
    assert False in placed(ranks[0]["steps"][-1])
    assert any("no room" in line for line in said)
    assert losses(ranks) == losses(on_gpu("native", "mixed_sizes")[0])


@pytest.mark.gpu
def test_place_fsdp_under_auto_comm_places_once(on_gpu):
    ranks, _ = on_gpu("full", "asked_for_as_well")
    check_placed(ranks, first_step=0)
    assert all(p["window"] and p["reserved"] <= 1.05 * p["peak"] + 4 * MIB for p in ranks[0]["pools"][1])
    assert losses(ranks) == losses(on_gpu("native", "mixed_sizes")[0])


@pytest.mark.gpu
@pytest.mark.parametrize(("launch", "lines"), [("off", 0), ("one_without", 1)])
def test_nothing_is_registered_unless_every_rank_agrees(on_gpu, launch, lines):
    ranks, said = on_gpu(launch, "mixed_sizes")
    check_left_alone(ranks)
    assert [each["nccl_registered"] for each in ranks] == [[], []]
    assert len(said) == lines, said
    assert losses(ranks) == losses(on_gpu("native", "mixed_sizes")[0])
