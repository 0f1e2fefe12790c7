"""CUDA tensors shared between processes, by PyTorch and by legacy IPC, on a real GPU."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

PROGRAMS = {
    name: program
    for program in (Path(__file__).parent / f"programs/{stem}.py" for stem in ("sharing", "legacy_ipc"))
    for name in re.findall(r"^@scenario\ndef (\w+)", program.read_text(), re.MULTILINE)
}


@pytest.fixture(scope="module")
def outcomes(build, request, tmp_path_factory):
    """Runs the selected scenarios at once. The log is a file, as a stuck one would hold a pipe open."""
    names = [
        item.callspec.params["name"] for item in request.session.items if item.originalname == "test_sharing"
    ]
    folder = tmp_path_factory.mktemp("sharing")
    commands = [
        [build.command, "run", sys.executable, program, folder]
        + [name for name in names if PROGRAMS[name] == program]
        for program in {PROGRAMS[name] for name in names}
    ]
    with (folder / "log").open("w") as log:
        processes = [
            subprocess.Popen(each, env=build.environment(), stdout=log, stderr=log) for each in commands
        ]
    for process in processes:
        build.finish(process, timeout=150)
    return folder


@pytest.mark.parametrize("name", PROGRAMS)
def test_sharing(outcomes, name):
    for word, package in ("cupy", "cupy"), ("numba", "numba_cuda"):
        if name.startswith(word) and not importlib.util.find_spec(package):
            pytest.skip(f"not installed: {package}")
    path, log = outcomes / name, (outcomes / "log").read_text()
    outcome = path.read_text() if path.exists() else "never started"
    if outcome != "passed":
        pytest.fail(f"{outcome or 'never ended'}\n{log}", pytrace=False)
    assert "weir: could not" not in log
