"""The driver shim is in the path of real libraries, and they do not notice it."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu
SCENARIOS = Path(__file__).parent / "programs/shim_scenarios.py"
JAX = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
JAX["XLA_FLAGS"] = (
    "--xla_gpu_graph_min_graph_size=1 --xla_gpu_enable_triton_gemm=false --xla_gpu_autotune_level=0"
)


def check(build, names, **variables):
    done = build.run(sys.executable, SCENARIOS, *names, "complete", **variables)
    assert build.output(done).split() == [*names, "complete"]


def test_pytorch_and_its_libraries(build, tmp_path):
    names = ["cublas", "cudnn", "triton", "profiler", "idle_pages_go_to_another_library"]
    check(build, names, TRITON_CACHE_DIR=tmp_path)


@pytest.mark.parametrize(
    ("name", "variables"),
    [("cupy", {}), ("cupy", {"CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": 1}), ("numba", {}), ("jax", JAX)],
    ids=["cupy", "cupy_per_thread", "numba", "jax"],
)
def test_another_framework(build, name, variables):
    if not importlib.util.find_spec(name):
        pytest.skip(f"{name} is not installed")
    check(build, [name], **variables)


@pytest.mark.parametrize(
    "names", [["install_first", "cublas", "complete"], ["install_late", "cublas"]], ids="-".join
)
def test_install_loads_it(build, names):
    done = build.execute(sys.executable, SCENARIOS, *names, PYTHONPATH=build.packages)
    assert build.output(done).split() == names


def test_compute_sanitizer_finds_nothing_and_weir_knows_whether_it_sees_captures(build):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    program = build.folder / "tests/shim_shared_runtime"
    output = build.output(build.run("compute-sanitizer", "--error-exitcode", "1", program, "--under-tool"))
    assert "The shim is" in output and "ERROR SUMMARY: 0 errors" in output
