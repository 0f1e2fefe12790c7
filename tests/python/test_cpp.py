"""The C++ headers, built as a user would: with the toolkit's CCCL, and with RMM and the CCCL that it
brings."""

import importlib.util
import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import ROOT

SOURCES = ROOT / "tests/cpp"
FLAVOURS = ["toolkit", "rmm"]


def package_folder(name):
    spec = importlib.util.find_spec(name)
    if not spec:
        pytest.skip("RMM is not installed (pip install librmm-cu13)")
    return Path(spec.origin).parent


def flags(build, flavour):
    """Gives the folders of headers, and the libraries."""
    cache = (build.folder / "CMakeCache.txt").read_text()
    cuda = Path(re.search(r"^WEIR_CUDA_INCLUDE_DIR:PATH=(.*)", cache, re.MULTILINE)[1])
    headers, libraries = [cuda / "cccl", cuda], [build.folder / "lib/libweir.so"]
    if flavour == "rmm":
        rmm, logger = package_folder("librmm"), package_folder("rapids_logger")
        headers[:1] = [rmm / "include/rapids", rmm / "include", logger / "include"]
        libraries += [rmm / "lib64/librmm.so", logger / "lib64/librapids_logger.so"]
    return headers, libraries


def run_built(build, program, libraries):
    folders = [str(library.parent) for library in libraries]
    inherited = build.environment().get("LD_LIBRARY_PATH")
    return build.output(build.execute(program, LD_LIBRARY_PATH=":".join(filter(None, [*folders, inherited]))))


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_the_resource_works_on_the_simulator(build, tmp_path, flavour):
    headers, libraries = flags(build, flavour)
    compiler = ["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
    compiler += [f"-isystem{folder}" for folder in headers]
    build.output(
        build.execute(*compiler, SOURCES / "simulated.cpp", libraries[0], "-o", tmp_path / "program")
    )
    assert run_built(build, tmp_path / "program", libraries).startswith("passed on CCCL")


def build_for_gpu(build, folder, flavour):
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")
    headers, libraries = flags(build, flavour)
    compiler = ["nvcc", "-std=c++17", f"-I{ROOT}/include", *(f"-I{folder}" for folder in headers[:-1])]
    build.output(build.execute(*compiler, SOURCES / "on_gpu.cu", *libraries, "-o", folder / "program"))
    return libraries


def test_thrust_and_rmm_accept_it(build, tmp_path):
    build_for_gpu(build, tmp_path, "rmm")


@pytest.mark.gpu
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_thrust_and_rmm_compute_in_its_memory(build, tmp_path, flavour):
    libraries = build_for_gpu(build, tmp_path, flavour)
    assert run_built(build, tmp_path / "program", libraries).split() == ["RMM"] * (flavour == "rmm") + [
        "passed"
    ]


@pytest.mark.gpu
def test_pytorchs_plug_in_loader_takes_the_two_functions_and_the_third(build):
    done = build.execute(
        sys.executable, Path(__file__).parent / "programs/plugged.py", PYTHONPATH=build.packages
    )
    assert build.output(done) == "passed"
