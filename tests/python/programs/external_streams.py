"""PyTorch's adapter with no context fence, on streams that are not PyTorch's, over a simulated GPU."""

import ctypes
import subprocess
import sys
from pathlib import Path

import weir
from weir import _library

MIB = 1 << 20
COMPILE = """
import os, subprocess, sys
from weir.torch import _toolchain as tools
found = tools.find_torch()
flags = [*tools.compile_flags(found), "-shared", "-fPIC", *sys.argv[1:], *tools.libraries(found)]
flags += [f"-Wl,-rpath,{os.path.dirname(file)}" for file in tools.libraries(found) if os.path.isabs(file)]
subprocess.run([*tools.compiler(), *flags], check=True)
"""

library, sim, allocator = _library.library(), ctypes.c_void_p(), ctypes.c_void_p()
assert library.weir_sim_create((ctypes.c_size_t * 5)(40, 0, 1, 1024 * MIB, 0), ctypes.byref(sim)) == 0
assert library.weir_create_simulated(sim, b"context_fence:off", ctypes.byref(allocator)) == 0
weir._stats.default_allocator = lambda: allocator

source, built = Path(__file__).with_name("external_streams_without_gpu.cpp"), Path(sys.argv[1], "program.so")
subprocess.run([sys.executable, "-c", COMPILE, source, "-o", built], check=True)
program = ctypes.CDLL(str(built), ctypes.RTLD_GLOBAL)
program.allocate.restype = ctypes.c_size_t
synchronizations = []


@ctypes.CFUNCTYPE(None)
def synchronize():
    synchronizations.append(library.weir_sim_synchronize(sim))


def new_stream():
    stream = ctypes.c_void_p()
    assert library.weir_sim_stream_create(sim, 0, False, ctypes.byref(stream)) == 0
    return stream


def use_briefly(size, stream):
    pointer, size = ctypes.c_void_p(program.allocate(ctypes.c_size_t(size), stream)), ctypes.c_size_t(size)
    assert library.weir_sim_fill(sim, stream, pointer, size, 7) == 0
    program.give_back(pointer)
    return pointer.value


def live():
    return weir.stats().gauges["live_bytes"].current


def main():
    import weir.torch

    ctypes.c_void_p.in_dll(program, "simulated").value = allocator.value
    ctypes.c_void_p.in_dll(program, "synchronize").value = ctypes.cast(synchronize, ctypes.c_void_p).value
    assert weir.torch.install()
    program.start()

    stream = new_stream()
    assert len({use_briefly(100 * MIB, stream) for _ in range(5)}) == 1
    assert (live(), synchronizations) == (100 * MIB, [])

    assert library.weir_sim_stream_destroy(sim, stream) == 0
    use_briefly(600 * MIB, new_stream())  # which may have the same handle
    assert (live(), synchronizations) == (700 * MIB, [])
    use_briefly(900 * MIB, new_stream())
    assert (live(), synchronizations) == (900 * MIB, [0])

    program.empty_cache()
    program.empty_cache()
    assert (weir.stats().gauges["reserved_bytes"].current, synchronizations) == (0, [0, 0])
    assert library.weir_check(allocator, 0) == 0 and library.weir_sim_findings(sim, 1000) == 0
    print("passed")


main()
