"""Blocks on streams that PyTorch does not own, with no context fence."""

import sys

import pytest
from test_gpu import PROGRAMS


@pytest.mark.torch
def test_they_are_reused_on_their_stream_and_come_back_after_it_has_gone(build, tmp_path):
    done = build.execute(
        sys.executable, PROGRAMS / "external_streams.py", tmp_path, PYTHONPATH=build.packages
    )
    assert build.output(done) == "passed"
    assert "weir:" not in done.stderr


@pytest.mark.gpu
def test_on_the_gpu(build):
    code = """
        import ctypes, torch
        torch.cuda.set_device(0)
        cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert cuda.cuStreamCreate(ctypes.byref(handle), 1) == 0
        with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
            for _ in range(20):
                torch.ones(1 << 24, device="cuda")
            kept = torch.ones(1 << 24, device="cuda")
        print(torch.cuda.memory_allocated() >> 20)
        assert cuda.cuStreamDestroy_v2(handle) == 0
        del kept
        torch.cuda.empty_cache()
        print(torch.cuda.memory_allocated())
    """
    done = build.run_python(code, WEIR_CONF="context_fence:off")
    assert build.output(done).split() == ["64", "0"]
    assert "weir:" not in done.stderr
