"""CUDA tensors shared between processes, on a real GPU."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

PROGRAM = Path(__file__).parent / "programs/sharing.py"
SCENARIOS = re.findall(r"^@scenario\ndef (\w+)", PROGRAM.read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def outcomes(build, request, tmp_path_factory):
    """Runs the selected scenarios at once. The log is a file, as a stuck one would hold a pipe open."""
    items = [item for item in request.session.items if item.originalname == "test_sharing"]
    folder = tmp_path_factory.mktemp("sharing")
    command = [build.command, "run", sys.executable, PROGRAM, folder]
    command += [item.callspec.params["name"] for item in items]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, env=build.environment(), stdout=log, stderr=log)
    build.finish(process, timeout=150)
    return folder


@pytest.mark.parametrize("name", SCENARIOS)
def test_sharing(outcomes, name):
    path, log = outcomes / name, (outcomes / "log").read_text()
    outcome = path.read_text() if path.exists() else "never started"
    if outcome != "passed":
        pytest.fail(f"{outcome or 'never ended'}\n{log}", pytrace=False)
    assert "weir: could not" not in log
