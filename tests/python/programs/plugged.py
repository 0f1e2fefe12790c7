"""PyTorch on libweir.so through its own plug-in loader, with no adapter."""

import ctypes

import torch

import weir

SIZE = 1 << 28

path = weir.library_path()
plugged = torch.cuda.memory.CUDAPluggableAllocator(path, "weir_torch_malloc", "weir_torch_free")
record_stream = ctypes.CDLL(path).weir_torch_record_stream
plugged.allocator().set_record_stream_fn(ctypes.cast(record_stream, ctypes.c_void_p).value)
torch.cuda.memory.change_current_allocator(plugged)

source = torch.ones(SIZE, dtype=torch.uint8, device="cuda")
assert weir.stats().gauges["requested_bytes"].current == SIZE
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    torch.cuda._sleep(200_000_000)
    copy = source.clone()
source.record_stream(side)
del source
torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
torch.cuda.synchronize()
assert copy.min().item() == 1

try:
    torch.empty(1 << 44, dtype=torch.uint8, device="cuda")
except RuntimeError as error:
    assert "CUDA out of memory" in str(error), error
    print("passed")
