"""The pinned host pool from Python, under `weir run` and in `weir doctor`.

Without a GPU the pool runs on the fake driver. WEIR_TEST_JEMALLOC says that jemalloc is installed, so that
its tests fail rather than skip.
"""

import importlib.util
import json
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
SCENARIOS = re.findall(r"^@scenario\ndef (\w+)", (PROGRAMS / "pinned_on_gpu.py").read_text(), re.MULTILINE)
TUNABLE = "glibc.rtld.optional_static_tls"
EXPECTS_JEMALLOC = "WEIR_TEST_JEMALLOC" in os.environ

needs_numpy = pytest.mark.skipif(not importlib.util.find_spec("numpy"), reason="NumPy is not installed")
needs_jemalloc = pytest.mark.skipif(not EXPECTS_JEMALLOC, reason="WEIR_TEST_JEMALLOC is not set")
PRELUDE = """
import gc, numpy, pytest, weir
from weir import pinned
def gauge(name):
    return pinned.stats().gauges[name].current
"""


@pytest.fixture(scope="module")
def fake_driver(build):
    library = build.folder / "tests/device/fake_cuda/libfake_cuda.so"
    if not library.exists():
        pytest.skip("the fake driver has not been built")
    return f"cuda_library:{library}"


@pytest.fixture
def run(build, fake_driver):
    def run_code(code, conf=""):
        return build.output(
            build.run_python(PRELUDE + textwrap.dedent(code), WEIR_CONF=f"{fake_driver},{conf}")
        )

    return run_code


@needs_numpy
@pytest.mark.parametrize("conf", ["", "jemalloc_library:none"])
def test_an_array_is_freed_with_its_last_view_and_held_behind_a_fence(run, conf):
    code = """
        whole = pinned.array(numpy.arange(12).reshape(3, 4), "int16", order="F")
        assert whole.flags.f_contiguous and whole.flags.writeable and whole.ctypes.data % 512 == 0
        view = whole[1]
        del whole
        assert view.tolist() == [4, 5, 6, 7] and gauge("requested_bytes") == 24
        del view
        assert (gauge("live_blocks"), gauge("active_blocks")) == (0, 1)
        assert not pinned.zeros(12, "int16").any()
        large = pinned.empty((33, 2**20), "uint8")
        assert pinned.stats("large").gauges["reserved_bytes"].current == 64 * 2**20
        del large
        pinned.trim()
        print(gauge("reserved_bytes"))
    """
    assert run(code, conf) == "0"


@needs_numpy
def test_without_the_context_fence_freed_arrays_do_not_gather(run):
    code = """
        for _ in range(100):
            pinned.empty(2**25, "uint8")
        print(pinned.stats().gauges["reserved_bytes"].peak // 2**20)
    """
    assert run(code, "context_fence:off") == "288"


@needs_numpy
def test_shapes_and_types_are_taken_as_numpy_takes_them(run):
    code = """
        for shape in (0, (), (2, 0), numpy.int64(3), numpy.array(3), numpy.array([2, 3]), [1, 2]):
            for dtype in (float, "S", "U3", "M8[s]", "(2,)i4", [("a", "u1"), ("b", "f8")]):
                ours, theirs = pinned.zeros(shape, dtype), numpy.zeros(shape, dtype)
                assert ours.dtype == theirs.dtype and numpy.array_equal(ours, theirs), (shape, dtype)
        pytest.raises(ValueError, pinned.empty, (-1, -1)).match("negative")
        pytest.raises(ValueError, pinned.empty, 2**64).match("more than")
        pytest.raises(TypeError, pinned.empty, 1.5)
        pytest.raises(TypeError, pinned.empty, 3, object).match("Python objects")
        pytest.raises(ValueError, pinned.stats, "medium")
        pytest.raises(weir.WeirError, pinned.empty, 2**30).match("host_limit")
        print("done")
    """
    assert run(code, "host_limit:8MiB") == "done"


@needs_numpy
@needs_jemalloc
def test_jemalloc_serves_under_the_launcher_and_leaves_malloc_alone(run):
    code = """
        import ctypes
        process = ctypes.CDLL(None)
        def malloc_address():
            return ctypes.cast(process["malloc"], ctypes.c_void_p).value
        class Usage(ctypes.Structure):
            _fields_ = [("fields", ctypes.c_size_t * 10)]  # the eighth is the bytes in use
        process.mallinfo2.restype = Usage
        before = malloc_address()
        array = pinned.zeros(10)
        assert malloc_address() == before and not hasattr(process, "mallocx")
        in_use = process.mallinfo2().fields[7]
        data = bytearray(50000)
        assert process.mallinfo2().fields[7] >= in_use + 40000
        print(pinned.jemalloc())
    """
    assert "libjemalloc" in run(code)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("", f"{TUNABLE}=8192"),
        ("glibc.malloc.check=0", f"glibc.malloc.check=0:{TUNABLE}=8192"),
        (f"glibc.malloc.check=0:{TUNABLE}=9000", f"glibc.malloc.check=0:{TUNABLE}=9000"),
    ],
)
def test_the_launcher_makes_room_for_jemalloc_and_keeps_the_users_tunables(build, given, wanted):
    assert build.output(build.run("printenv", "GLIBC_TUNABLES", GLIBC_TUNABLES=given)) == wanted


def doctor(build, **variables):
    return json.loads(build.output(build.execute(build.command, "doctor", "--json", **variables)))["jemalloc"]


def test_the_doctor_says_how_to_get_jemalloc(build):
    conf = "jemalloc_library:/nowhere/libjemalloc.so"
    text = build.output(build.execute(build.command, "doctor", WEIR_CONF=conf))
    assert "without jemalloc" in text and "apt-get install libjemalloc2" in text
    assert doctor(build, WEIR_CONF=conf)["state"] == "missing"
    assert doctor(build, WEIR_CONF="jemalloc_library:none")["state"] == "off"


@needs_jemalloc
def test_the_doctor_finds_an_installed_jemalloc(build):
    assert "libjemalloc" in doctor(build, GLIBC_TUNABLES=f"{TUNABLE}=8192")["path"]
    plain = doctor(build, GLIBC_TUNABLES="")
    assert plain["state"] == "loaded" or "weir run" in plain["remedy"]


@pytest.mark.torch
def test_the_adapter_takes_the_host_allocators_place_unless_told_not_to(run, tmp_path):
    code = f"""
        import ctypes, os, subprocess, torch
        from weir.torch import _toolchain
        library, found = {str(tmp_path / "program.so")!r}, _toolchain.find_torch()
        if not os.path.exists(library):
            flags = [*_toolchain.compile_flags(found), "-shared", "-fPIC", "-o", library]
            source = {str(PROGRAMS / "pinned_without_gpu.cpp")!r}
            subprocess.run([*_toolchain.compiler(), *flags, source, *_toolchain.libraries(found)], check=True)
        start_and_check = ctypes.CDLL(library).start_and_check
        start_and_check.restype = ctypes.c_bool
        print(start_and_check(2, ctypes.CFUNCTYPE(None)(pinned.trim)))

        tensor = pinned.tensor((2, 3), torch.bfloat16).fill_(2)
        assert tensor.sum() == 12 and gauge("requested_bytes") == 12
        assert pinned.tensor((0, 3)).shape == (0, 3) and pinned.tensor(()).dtype == torch.float32
        del tensor
        assert gauge("live_blocks") == 0
    """
    assert run(code) == "True"
    assert run(code, "pinned_tensors:off") == "False"


@pytest.fixture(scope="module")
def on_gpu(build):
    done = build.run(sys.executable, PROGRAMS / "pinned_on_gpu.py")
    assert "could not free" not in done.stderr
    return json.loads(build.output(done))


@pytest.mark.gpu
@pytest.mark.parametrize("name", SCENARIOS)
def test_on_the_gpu(on_gpu, name):
    if on_gpu["outcomes"][name] != "passed":
        pytest.fail(on_gpu["outcomes"][name], pytrace=False)
    assert on_gpu["jemalloc"] or not EXPECTS_JEMALLOC
