"""What is right on PyTorch's allocator is right on Weir, with and without the driver shim."""

import re
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

PROGRAM = Path(__file__).parent / "programs/contests.py"
CONTESTS = re.findall(r"^@scenario\ndef (\w+)", PROGRAM.read_text(), re.MULTILINE)
SETTINGS = {"weir": {}, "no_shim": {"WEIR_CONF": "driver_shim:off"}, "native": {"WEIR_DISABLE": 1}}
NEED_THE_SHIM = ("legacy_ipc", "graph_of_another_library_with_regrown_scratch")
CASES = [
    (one, name) for one in SETTINGS for name in CONTESTS if one != "no_shim" or name not in NEED_THE_SHIM
]


@pytest.fixture(scope="module")
def outcomes(build, request, tmp_path_factory):
    """Runs the selected contests of each setting from one process."""
    selected = [item.callspec.params for item in request.session.items if item.originalname == "test_contest"]
    folders = {setting: tmp_path_factory.mktemp(setting) for setting in SETTINGS}
    for setting, variables in SETTINGS.items():
        if names := [case["name"] for case in selected if case["setting"] == setting]:
            build.output(build.run(sys.executable, PROGRAM, folders[setting], *names, **variables))
    return folders


@pytest.mark.parametrize(("setting", "name"), CASES)
def test_contest(outcomes, setting, name):
    outcome = (outcomes[setting] / name).read_text()
    if outcome != "passed":
        pytest.fail(outcome, pytrace=False)
