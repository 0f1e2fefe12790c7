"""Pauses and resumes regions of torch_memory_saver: memory_saver.py preload|torch|everything"""

import contextlib
import ctypes
import os
import sys

import torch
from torch_memory_saver import torch_memory_saver as saver

SIZE = 1 << 28


def filled(value):
    return torch.full((SIZE,), value, dtype=torch.uint8, device="cuda")


def holds(tensor, value):
    return tensor.min().item() == value == tensor.max().item()


def is_mapped(tensor):
    address = ctypes.c_uint64(tensor.data_ptr())
    return (
        ctypes.CDLL("libcuda.so.1").cuMemGetAddressRange_v2(None, ctypes.byref(ctypes.c_size_t()), address)
        == 0
    )


@contextlib.contextmanager
def paused(*tensors):
    torch.cuda.synchronize()
    assert all(map(is_mapped, tensors))
    saver.pause()
    assert not any(map(is_mapped, tensors))
    yield
    saver.resume()


def run_out_of_memory():
    torch.cuda.set_per_process_memory_fraction(1e-6)
    with contextlib.suppress(torch.OutOfMemoryError):
        filled(4)
    torch.cuda.set_per_process_memory_fraction(1.0)


def regions(with_graph):
    ordinary = filled(1)
    with saver.region(tag="weights", enable_cpu_backup=True):
        weights = filled(2)
        filled(3)
    graph, result = torch.cuda.CUDAGraph(), weights
    if with_graph:
        with saver.cuda_graph(graph, tag="graph"):
            result = weights + ordinary
    with paused(weights, result):
        assert holds(ordinary, 1)
        run_out_of_memory()
    run_out_of_memory()
    if with_graph:
        graph.replay()
        assert holds(result, 3)
    assert holds(weights, 2)


def everything():
    """Under TMS_INIT_ENABLE and TMS_INIT_ENABLE_CPU_BACKUP, with no region."""
    weights = filled(2)
    filled(3)
    with paused(weights), saver.disable():
        assert holds(filled(4), 4)
    assert holds(weights, 2)


mode = sys.argv[1]
saver.hook_mode = "torch" if mode == "torch" else "preload"
if mode == "everything":
    everything()
else:
    regions(with_graph=mode == "preload")
print(torch.cuda.get_allocator_backend(), flush=True)
os._exit(0)  # its own allocator fails when the pools are destroyed, outside any region
