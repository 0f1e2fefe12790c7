"""CUDA's legacy IPC calls on Weir's memory, run under `weir run`. See sharing.py."""

import ctypes
import functools
import itertools
import os
import pickle
import subprocess
import sys
import threading
from ctypes import byref, c_size_t, c_uint64

import torch
from sharing import MIB, Partner, backend, main, scenario

RANGE_START, RANGE_SIZE, LEGACY_CAPABLE = 11, 12, 10
INVALID_CONTEXT, INVALID_HANDLE = 201, 400
LAZY_PEER_ACCESS = 1
DEVICE_TO_HOST = 2

# It has no framework, and so loads no Weir by itself.
BARE_READER = """
import ctypes, sys
class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]
cuda, context, base = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
assert not cuda.cuCtxSetCurrent(context)
handle, byte = Handle.from_buffer_copy(bytes.fromhex(sys.argv[1])), ctypes.c_ubyte()
assert not cuda.cuIpcOpenMemHandle_v2(ctypes.byref(base), handle, 1)
assert not cuda.cuMemcpyDtoH_v2(ctypes.byref(byte), base, ctypes.c_size_t(1))
assert not cuda.cuIpcCloseMemHandle(base)
print(byte.value)
"""


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def runtime():
    return ctypes.CDLL(f"libcudart.so.{torch.version.cuda.partition('.')[0]}")


def call(name, *arguments):
    status = getattr(runtime() if name.startswith("cuda") else driver(), name)(*arguments)
    assert status == 0, f"{name} gave {status}"


def block(size, value):
    tensor = torch.full((size,), value, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    return tensor


def base_by_range(address):
    base = c_uint64()
    call("cuMemGetAddressRange_v2", byref(base), None, c_uint64(address))
    return base.value


def base_by_attribute(address):
    base = c_uint64()
    call("cuPointerGetAttribute", byref(base), RANGE_START, c_uint64(address))
    return base.value


def export(address, function="cudaIpcGetMemHandle"):
    handle = Handle()
    call(function, byref(handle), c_uint64(address))
    return bytes(handle)


def try_opening(handle):
    call("cudaFree", None)
    base = c_uint64()
    return driver().cuIpcOpenMemHandle_v2(byref(base), Handle.from_buffer_copy(handle), LAZY_PEER_ACCESS)


def open_handle(handle):
    base = c_uint64()
    call("cudaIpcOpenMemHandle", byref(base), Handle.from_buffer_copy(handle), LAZY_PEER_ACCESS)
    return base.value


def close_handle(base):
    call("cudaIpcCloseMemHandle", c_uint64(base))


def byte_at(address):
    byte = ctypes.c_ubyte()
    call("cudaMemcpy", byref(byte), c_uint64(address), c_size_t(1), DEVICE_TO_HOST)
    return byte.value


def read_ends(handle, offset, size):
    base = open_handle(handle)
    found = {byte_at(base + offset), byte_at(base + offset + size - 1)}
    close_handle(base)
    return found


def write(handle, offset, size, value):
    base = open_handle(handle)
    call("cudaMemset", c_uint64(base + offset), value, c_size_t(size))
    close_handle(base)


def described(tensor):
    base = base_by_range(tensor.data_ptr())
    return export(base), tensor.data_ptr() - base, tensor.nbytes


@scenario
def a_peer_with_no_tensor_reads_and_writes_tensors_of_every_size():
    partner = Partner()
    sizes = [100, MIB - 512, MIB, 3 * MIB + 512, 100 * MIB + 512, 5 * MIB]
    tensors = [block(size, value) for value, size in enumerate(sizes)]
    ways = (base_by_range, "cuIpcGetMemHandle"), (base_by_attribute, "cudaIpcGetMemHandle")
    for (value, tensor), (base_of, function) in itertools.product(enumerate(tensors), ways):
        base = base_of(tensor.data_ptr())
        assert partner(read_ends, export(base, function), tensor.data_ptr() - base, tensor.nbytes) == {value}
    partner(write, *described(tensors[4]), 9)
    assert [tensor.unique().tolist() for tensor in tensors[3:]] == [[3], [9], [5]]


@scenario
def a_graphs_buffers_are_exported_during_the_capture_and_after_their_free():
    partner, graph, source = Partner(), torch.cuda.CUDAGraph(), block(30 * MIB, 3)
    with torch.cuda.graph(graph):
        kept, passing = source + 1, source + 2
        early, address = [described(source), described(kept)], passing.data_ptr()
        del passing
    base = base_by_attribute(address)
    graph.replay()
    torch.cuda.synchronize()
    assert [partner(read_ends, *each) for each in early] == [{3}, {4}]
    assert partner(read_ends, export(base), address - base, source.nbytes) == {5}


@scenario
def a_tensors_own_address_serves_with_an_offset_or_without():
    partner = Partner()
    _, plain, asked_first, asked_later = (block(12 * MIB + 512, value) for value in range(4))
    assert partner(read_ends, export(plain.data_ptr()), 0, plain.nbytes) == {1}
    offset = asked_first.data_ptr() - base_by_range(asked_first.data_ptr())
    assert offset and partner(read_ends, export(asked_first.data_ptr()), offset, plain.nbytes) == {2}
    handle = export(asked_later.data_ptr())
    offset = asked_later.data_ptr() - base_by_range(asked_later.data_ptr())
    assert offset and partner(read_ends, handle, offset, plain.nbytes) == {3}


@scenario
def the_range_attributes_agree_with_the_drivers_range():
    address = block(100 * MIB, 1).data_ptr() + 99 * MIB
    base, size, values = c_uint64(), c_size_t(), [c_uint64() for _ in range(3)]
    call("cuMemGetAddressRange_v2", byref(base), byref(size), c_uint64(address))
    attributes = (ctypes.c_int * 3)(RANGE_START, RANGE_SIZE, LEGACY_CAPABLE)
    places = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    call("cuPointerGetAttributes", 3, attributes, places, c_uint64(address))
    assert [value.value for value in values] == [base.value, size.value, 1]


@scenario
def a_kept_mapping_lasts_until_empty_cache_and_opens_nest():
    partner = Partner()
    before, tensor, after = (block(64 * MIB, value) for value in range(3))
    address, (handle, offset, size) = tensor.data_ptr(), described(tensor)
    del tensor
    base = partner(open_handle, handle)
    assert partner(open_handle, handle) == base
    partner(close_handle, base)
    again = block(size, 7)
    assert again.data_ptr() == address and described(again)[0] == handle
    assert partner(byte_at, base + offset + size - 1) == 7
    partner(close_handle, base)
    del before, again, after
    torch.cuda.empty_cache()
    assert partner(try_opening, handle) == INVALID_HANDLE


@scenario
def cudamallocs_memory_is_the_drivers_and_no_process_opens_its_own_handle():
    partner, tensor, pointer = Partner(), block(MIB, 1), c_uint64()
    call("cudaMalloc", byref(pointer), c_size_t(2 * MIB))
    call("cudaMemset", pointer, 6, c_size_t(2 * MIB))
    torch.cuda.synchronize()
    assert partner(read_ends, export(pointer.value), 0, 2 * MIB) == {6}
    assert try_opening(described(tensor)[0]) == try_opening(export(pointer.value)) == INVALID_CONTEXT


@scenario
def pytorchs_own_handle_opens_with_the_runtime():
    partner, tensors = Partner(), [block(3 * MIB + 512, 1), block(3 * MIB, 2)]
    _, handle, size, offset, *_ = tensors[1].untyped_storage()._share_cuda_()
    assert partner(read_ends, handle[2:], offset, size) == {2}


@scenario
def a_handle_opens_while_its_exporter_waits_for_the_device():
    partner, tensor, flag = Partner(), block(MIB, 8), torch.zeros(1, dtype=torch.int32).pin_memory()
    given, stream, found = described(tensor), torch.cuda.Stream(), []
    call("cuStreamWaitValue32_v2", c_uint64(stream.cuda_stream), c_uint64(flag.data_ptr()), 1, 0)

    def read_and_release():
        try:
            found.append(partner(read_ends, *given))
        finally:
            flag.fill_(1)

    threading.Timer(0.1, read_and_release).start()
    torch.cuda.synchronize()
    assert found == [{8}]


@scenario
def a_process_with_no_framework_opens_a_handle():
    tensor = block(MIB, 5)
    command = [sys.executable, "-c", BARE_READER, export(tensor.data_ptr()).hex()]
    assert subprocess.check_output(command, text=True) == "5\n"


@scenario
def the_driver_refuses_a_handle_in_a_process_without_weir():
    tensor = block(MIB, 1)
    os.environ |= {"WEIR_DISABLE": "1", "WEIR_CONF": "driver_shim:off"}
    partner = Partner("spawn")
    assert partner(backend) == "native"
    assert partner(try_opening, described(tensor)[0]) != 0
    assert partner(block, 1, 4).item() == 4


def sum_with_cupy(handle, size):
    import cupy

    base = cupy.cuda.runtime.ipcOpenMemHandle(handle)
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(base, size, None), 0)
    total = int(cupy.ndarray(size, "u1", memory).get().sum())
    cupy.cuda.runtime.ipcCloseMemHandle(base)
    return total


@scenario
def cupy_shares_arrays_by_their_own_addresses():
    partner = Partner()
    import cupy

    sizes = [1000, 3000, 3 * MIB + 512, 20 * MIB]
    arrays = [cupy.empty(size, "u1") for size in sizes]
    for value, array in enumerate(arrays, 1):
        array.data.memset(value, array.size)
    cupy.cuda.Device().synchronize()
    for value, array in enumerate(arrays, 1):
        handle = cupy.cuda.runtime.ipcGetMemHandle(array.data.ptr)
        assert partner(sum_with_cupy, handle, array.size) == value * array.size


def read_with_numba(pickled):
    with pickle.loads(pickled) as array:
        return array.copy_to_host()[[0, -1]].tolist()


@scenario
def numba_shares_arrays_and_slices():
    partner = Partner()
    import numpy
    from numba import cuda

    arrays = [cuda.to_device(numpy.arange(count)) for count in (100, 300, MIB + 64, 9 * MIB)]
    for array in arrays:
        for first in 0, array.size - 7:
            pickled = pickle.dumps(array[first:].get_ipc_handle())
            assert partner(read_with_numba, pickled) == [first, array.size - 1]


if __name__ == "__main__":
    main()
