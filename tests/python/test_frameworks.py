"""Unchanged Hugging Face and Lightning scripts give the same results under `weir run` as without it."""

import importlib.util
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).parent / "programs"
NEEDS = {
    "hf_generate": ["transformers"],
    "hf_trainer": ["transformers", "accelerate", "psutil"],
    "lightning_fit": ["lightning"],
}


def missing(program):
    return [package for package in NEEDS[program] if not importlib.util.find_spec(package)]


def start(build, folder, program, backend):
    folder.mkdir()
    launcher = [build.command, "run"] if backend == "weir" else []
    environment = build.environment(
        HF_HUB_OFFLINE=1,
        CUDA_VISIBLE_DEVICES=0,
        OMP_NUM_THREADS=1,
        TORCHINDUCTOR_COMPILE_THREADS=1,
        TORCHINDUCTOR_CACHE_DIR=folder / "inductor",
    )
    with (folder / "output").open("w") as output:
        command = [*launcher, sys.executable, PROGRAMS / f"{program}.py", folder]
        return subprocess.Popen(command, env=environment, stdout=output, stderr=output)


@pytest.fixture(scope="module")
def answers(build, tmp_path_factory):
    """Starts every program at once, and gives a function that waits for one's two answers."""
    root = tmp_path_factory.mktemp("frameworks")
    runs = {
        (program, backend): start(build, root / f"{program}-{backend}", program, backend)
        for program in NEEDS
        for backend in ("native", "weir")
        if not missing(program)
    }

    def answer(program, backend):
        if absent := missing(program):
            pytest.skip(f"not installed: {', '.join(absent)}")
        folder = root / f"{program}-{backend}"
        if status := runs[program, backend].wait(timeout=180):
            output = (folder / "output").read_text()[-6000:]
            pytest.fail(f"under {backend}, status {status}:\n{output}", pytrace=False)
        found = json.loads((folder / "answer.json").read_text())
        assert (found.pop("backend"), found.pop("device")) == (backend, "cuda")
        return found

    yield lambda program: (answer(program, "native"), answer(program, "weir"))
    for process in runs.values():
        process.kill()
        process.wait()


def check_training(native, weir):
    assert all(map(math.isfinite, weir["losses"]))
    assert len(set(weir["losses"])) > 4
    assert (weir["losses"], weir["weights"]) == (native["losses"], native["weights"])


def test_hugging_face_trainer_gives_natives_losses_and_weights(answers):
    native, weir = answers("hf_trainer")
    check_training(native, weir)
    assert weir["allocated"] == pytest.approx(native["allocated"], rel=0.1)


def test_lightning_gives_natives_losses_and_weights(answers):
    check_training(*answers("lightning_fit"))


def test_compiled_generation_with_a_static_cache_replays_graphs_and_gives_natives_tokens(answers):
    native, weir = answers("hf_generate")
    assert weir == native
    assert weir["tokens"] == weir["eager_tokens"]
    assert weir["replays"] > 0
