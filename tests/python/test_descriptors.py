"""The real driver exports pages in a copy of the program's descriptor table; tests/record has the rest."""

import sys

import pytest
from test_gpu import PROGRAMS


@pytest.mark.gpu
def test_sharing_goes_on_while_the_program_takes_the_descriptors(build, tmp_path):
    done = build.run("--record", tmp_path, sys.executable, PROGRAMS / "daemon.py")
    assert build.output(done) == "passed" and "weir:" not in done.stderr, done.stderr
