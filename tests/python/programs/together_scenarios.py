"""PyTorch, CuPy and Numba in one process, on a GPU, under `weir run`. See scenarios.py."""

import ctypes
import os

import cupy
import numpy
import torch
from numba import cuda
from scenarios import GIB, MIB, block, main, raises, scenario

import weir

# numba-cuda 0.30 compiles no kernel without this name, which NumPy 2.5 dropped.
numpy.row_stack = numpy.vstack

COUNT = 64 * MIB  # of 32-bit words
CYCLES = 200_000_000  # about a tenth of a second


@cuda.jit
def add(values, amount):
    index = cuda.grid(1)
    if index < values.size:
        values[index] += amount


def add_on(stream, values, amount):
    add[(COUNT + 255) // 256, 256, stream](values, amount)


def delay(handle):
    with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
        torch.cuda._sleep(CYCLES)


def live():
    return weir.stats().gauges["requested_bytes"].current


def filled(value):
    return torch.full((COUNT,), value, dtype=torch.int32, device="cuda")


def expect_all(array, value):
    cupy.cuda.Device().synchronize()
    array = cupy.asarray(array)
    assert (int(array.min()), int(array.max())) == (value, value), (array.min(), array.max(), value)


@scenario
def each_framework_allocates_from_the_one_heap_and_gives_back():
    arrays = [block(3 * MIB), cupy.empty(5 * MIB, "u1"), cuda.device_array(7 * MIB, "u1"), cupy.empty(0)]
    view = arrays[2][MIB:]
    assert live() == 15 * MIB == torch.cuda.memory_allocated()
    assert cupy.get_default_memory_pool().used_bytes() == 5 * MIB
    arrays.clear()
    assert live() == 7 * MIB
    del view
    assert live() == 0
    cupy.get_default_memory_pool().free_all_blocks()
    assert torch.cuda.memory_reserved() == 0


@scenario
def the_three_compute_in_turn_on_streams_of_their_own_while_memory_changes_hands():
    torch_stream, cupy_stream, numba_stream = (
        torch.cuda.Stream(),
        cupy.cuda.Stream(non_blocking=True),
        cuda.stream(),
    )
    sums = []
    for step in range(6):
        with torch.cuda.stream(torch_stream):
            torch.cuda._sleep(CYCLES // 10)
            tensor = filled(step)
            with cupy_stream:
                delay(cupy_stream.ptr)
                doubled = cupy.from_dlpack(tensor) * 2
                add_on(numba_stream, doubled, 1)
        del tensor
        scratch = cuda.device_array(COUNT + step * MIB, numpy.int32, stream=numba_stream)
        add_on(numba_stream, scratch, 1000)
        with torch.cuda.stream(torch.cuda.ExternalStream(int(numba_stream))), cupy_stream:
            sums.append(torch.from_dlpack(doubled).sum())
        del doubled, scratch
    torch.cuda.synchronize()
    assert [total.item() for total in sums] == [(2 * step + 1) * COUNT for step in range(6)]


@scenario
def each_framework_in_turn_uses_seven_tenths_of_the_card():
    size = int(0.7 * torch.cuda.mem_get_info()[1])
    array = cupy.empty(size, "u1")
    array.fill(1)
    assert int(array[-1]) == 1
    del array
    tensor = block(size).fill_(2)
    assert tensor[-1].item() == 2
    del tensor
    array = cuda.device_array(size, "u1")
    array[-1:].copy_to_device(numpy.full(1, 3, "u1"))
    assert array[-1] == 3
    del array
    with cupy.cuda.Stream():
        cupy.empty(size, "u1").fill(4)
    cupy.cuda.Device().synchronize()
    assert size <= weir.stats().gauges["reserved_bytes"].peak < 1.02 * size


@scenario
def each_framework_raises_its_own_error_when_memory_runs_out_and_goes_on():
    with raises(cupy.cuda.memory.OutOfMemoryError, "Out of memory allocating"):
        cupy.empty(4096 * GIB, "u1")
    with raises(cuda.cudadrv.driver.CudaAPIError, "CUDA_ERROR_OUT_OF_MEMORY"):
        cuda.device_array(4096 * GIB, "u1")
    assert int(cupy.arange(4).sum()) == cuda.to_device(numpy.arange(4)).copy_to_host().sum() == 6


@scenario
def cupys_temporaries_stay_with_their_stream_of_whatever_kind():
    foreign = torch.cuda.Stream()
    streams = [cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, cupy.cuda.Stream(non_blocking=True)]
    streams.append(cupy.cuda.Stream.from_external(foreign))
    sums = []
    for value, stream in enumerate(streams * 2):
        with stream:
            values = cupy.full(COUNT // 4, value, "i4")
            sums.append(sum(values + 1 for _ in range(20)))
            del values
    for value, total in enumerate(sums):
        expect_all(total, 20 * (value + 1))


def expect_only_cupy_capped_at(limit):
    pool, tensors = cupy.get_default_memory_pool(), [block(2 * limit)]
    array = cupy.empty(limit, "u1")
    with raises(cupy.cuda.memory.OutOfMemoryError, f"limit set to: {limit:,} bytes"):
        cupy.empty(1, "u1")
    tensors.append(block(2 * limit))
    assert pool.get_limit() == pool.used_bytes() == pool.total_bytes() == array.nbytes


@scenario
def cupys_limit_caps_cupy_and_only_cupy():
    os.environ["CUPY_GPU_MEMORY_LIMIT"] = str(64 * MIB)
    expect_only_cupy_capped_at(64 * MIB)
    cupy.get_default_memory_pool().set_limit(size=128 * MIB)
    expect_only_cupy_capped_at(128 * MIB)


@scenario
def the_temporaries_of_a_dead_graph_of_cupys_serve_a_later_array():
    weir.configure(limit="3GiB")
    size, stream = 2 * GIB, cupy.cuda.Stream(non_blocking=True)
    with stream:
        cupy.empty(size, "u1").fill(1)
        stream.begin_capture()
        cupy.empty(size, "u1").fill(2)
        stream.end_capture()
        assert cupy.empty(size, "u1").size == size


def copy_made_late_by_cupy(take):
    side, tensor = cupy.cuda.Stream(non_blocking=True), filled(7)
    torch.cuda.synchronize()
    with side:
        copy = cupy.empty(COUNT, "i4")
        delay(side.ptr)
        copy[...] = take(tensor)
    del tensor
    filled(0)
    return copy


@scenario
def a_tensor_that_cupy_has_taken_is_not_reused_under_it():
    expect_all(copy_made_late_by_cupy(cupy.from_dlpack), 7)
    expect_all(copy_made_late_by_cupy(lambda tensor: cupy.from_dlpack(torch.to_dlpack(tensor))), 7)
    expect_all(copy_made_late_by_cupy(cupy.asarray), 7)


@scenario
def a_tensor_that_cupy_has_taken_by_its_bare_address_is_reused_under_it():
    def take(tensor):
        memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), tensor.nbytes, None, 0)
        return cupy.ndarray(COUNT, "i4", cupy.cuda.MemoryPointer(memory, 0))

    expect_all(copy_made_late_by_cupy(take), 0)


@scenario
def a_view_that_pytorch_has_taken_from_cupy_is_not_reused_under_it():
    side, array, copy = torch.cuda.Stream(), cupy.full(COUNT + 1000, 7, "i4"), filled(0)
    with torch.cuda.stream(side):
        tensor = torch.from_dlpack(array[1000:])
        torch.cuda._sleep(CYCLES)
        copy.copy_(tensor)
    del tensor, array
    cupy.zeros(COUNT + 1000, "i4")
    expect_all(copy, 7)


@scenario
def numbas_free_does_not_wait_and_its_block_is_not_reused_under_a_kernel():
    stream, array = cuda.stream(), cuda.device_array(COUNT, numpy.int32)
    add_on(stream, array, 1)
    filled(0)
    torch.cuda.synchronize()
    delay(int(stream))
    add_on(stream, array, 1)
    del array
    assert not torch.cuda.ExternalStream(int(stream)).query()
    with torch.cuda.stream(torch.cuda.Stream()):
        expect_all(filled(5), 5)


@scenario
def numba_goes_on_after_closing_its_context():
    kept, tensor = cuda.to_device(numpy.arange(4)), torch.ones(4, device="cuda")
    cuda.close()
    assert live() == tensor.nbytes
    del kept
    assert cuda.to_device(numpy.arange(4)).copy_to_host().sum() == 6
    assert tensor.sum().item() == 4


def trade_memory_between_streams():
    """Moves pages and changes streams, which is when Weir would fence all streams."""
    streams = [torch.cuda.Stream() for _ in range(2)]
    for size in range(1, 9):
        with torch.cuda.stream(streams[size % 2]):
            blocks = [block(size * 32 * MIB).zero_() for _ in range(4)]
            del blocks[::2]
            block(size * 96 * MIB)


def warm_up():
    with torch.cuda.stream(torch.cuda.Stream()):
        block(MIB).zero_()
    torch.cuda.synchronize()


@scenario
def cupy_captures_a_graph_while_pytorch_allocates_and_frees():
    stream, values = cupy.cuda.Stream(non_blocking=True), cupy.ones(MIB, "i4")
    values += values * 2
    warm_up()
    with stream:
        stream.begin_capture()
        trade_memory_between_streams()
        values += values * 2
        graph = stream.end_capture()
    trade_memory_between_streams()
    for _ in range(2):
        graph.launch(stream)
    expect_all(values, 27)


@scenario
def cupy_allocates_in_a_capture_of_the_strictest_mode():
    stream, values = cupy.cuda.Stream(non_blocking=True), cupy.ones(MIB, "i4")
    values += values * 2
    cupy.cuda.Device().synchronize()
    with stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        values += values * 2
        graph = stream.end_capture()
    graph.launch(stream)
    expect_all(values, 9)


def status_of_a_capture_by_the_driver():
    driver, stream, graph = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    non_blocking, relaxed = 1, 2
    assert driver.cuStreamCreate(ctypes.byref(stream), non_blocking) == 0
    assert driver.cuStreamBeginCapture_v2(stream, relaxed) == 0
    trade_memory_between_streams()
    return driver.cuStreamEndCapture(stream, ctypes.byref(graph))


@scenario
def a_capture_by_a_library_with_no_adapter_stays_valid_in_the_bracket():
    warm_up()
    with weir.capturing():
        assert status_of_a_capture_by_the_driver() == 0


@scenario
def a_capture_by_a_library_with_no_adapter_stays_valid_without_the_context_fence():
    weir.configure(context_fence="off")
    warm_up()
    assert status_of_a_capture_by_the_driver() == 0


@scenario
def without_the_context_fence_cupys_and_numbas_streams_are_still_covered():
    weir.configure(context_fence="off")
    expect_all(copy_made_late_by_cupy(cupy.from_dlpack), 7)
    numbas_free_does_not_wait_and_its_block_is_not_reused_under_a_kernel()


if __name__ == "__main__":
    main(at_once=4, seconds=60)
