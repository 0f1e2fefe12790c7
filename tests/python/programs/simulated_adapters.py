"""The real CuPy and Numba with their adapters over a simulated GPU. Only their own calls to CUDA are
replaced."""

import contextlib
import ctypes
import gc
import sys
import types

import weir
from weir import _library

MIB = 1 << 20

library, sim, allocator = _library.library(), ctypes.c_void_p(), ctypes.c_void_p()
config = (ctypes.c_size_t * 5)(40, 0, 1, 1024 * MIB, 0)
assert library.weir_sim_create(config, ctypes.byref(sim)) == 0
assert library.weir_create_simulated(sim, None, ctypes.byref(allocator)) == 0
for module in (_library, weir._options, weir._stats):
    module.default_allocator = lambda: allocator


def new_stream():
    stream = ctypes.c_void_p()
    assert library.weir_sim_stream_create(sim, 0, False, ctypes.byref(stream)) == 0
    return stream


def gauge(name):
    return weir.stats().gauges[name].current


def raises(kind, call, *arguments):
    try:
        call(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


def prepare_cupy():
    import cupy

    import weir.cupy

    state = types.SimpleNamespace(ptr=0, destroyed=[], own=[], limit=0, cached=0)
    runtime, stream_class = cupy.cuda.runtime, cupy.cuda.Stream
    runtime.getDevice, runtime.setDevice, runtime.driverGetVersion = lambda: 0, lambda _: None, lambda: 13000
    cupy.cuda.get_current_stream = lambda _: state
    cupy._default_memory_pool = state.pool = types.SimpleNamespace(
        malloc=state.own.append,
        get_limit=lambda: state.limit,
        set_limit=lambda size, _: setattr(state, "limit", size),
        used_bytes=int,
        total_bytes=lambda: state.cached,
        free_all_blocks=bool,
    )
    stream_class.__init__ = lambda self: vars(self).update(ptr=new_stream().value, device_id=0)
    stream_class.__del__ = lambda self: state.destroyed.append(self.ptr)
    base = stream_class.__base__
    base.begin_capture = lambda self: library.weir_sim_capture_begin(sim, ctypes.c_void_p(self.ptr))
    base.end_capture = lambda self: library.weir_sim_capture_end(sim, ctypes.c_void_p(self.ptr))
    assert weir.cupy.install() and weir.cupy.install()
    weir.cupy._pool._relaxed_capture_mode = contextlib.nullcontext
    return cupy, state


def cupy_allocates_frees_and_trims():
    cupy, _ = prepare_cupy()
    pool, memory = cupy.get_default_memory_pool(), cupy.cuda.alloc(1000)
    assert (gauge("requested_bytes"), pool.used_bytes(), pool.free_bytes()) == (1000, 1024, 2 * MIB - 1024)
    del memory
    pool.free_all_blocks()
    assert pool.total_bytes() == 0


def cupy_collects_cycles_and_then_raises_its_own_error():
    cupy, _ = prepare_cupy()
    cycle = [cupy.cuda.alloc(600 * MIB)]
    cycle.append(cycle)
    del cycle
    kept = cupy.cuda.alloc(600 * MIB)
    error = raises(cupy.cuda.memory.OutOfMemoryError, cupy.cuda.alloc, 600 * MIB)
    assert "600.00 MiB live" in str(error.__cause__), error.__cause__
    assert kept.mem.size == 600 * MIB


def cupys_limit_caps_cupy_and_only_cupy():
    cupy, _ = prepare_cupy()
    pool, heap = cupy.get_default_memory_pool(), weir._heap.heap()
    pool.set_limit(size=100 * MIB)
    others = [heap.allocate(0, 300 * MIB, 0)]
    cycle = [cupy.cuda.alloc(60 * MIB)]
    cycle.append(cycle)
    del cycle
    kept = [cupy.cuda.alloc(60 * MIB), cupy.cuda.alloc(40 * MIB - 1)]
    error = raises(cupy.cuda.memory.OutOfMemoryError, cupy.cuda.alloc, 1)
    assert "allocating 512 bytes (allocated so far: 104,857,600 bytes, limit set to: 104,8" in str(error), (
        error
    )
    others.append(heap.allocate(0, 300 * MIB, 0))
    heap.free(others.pop())
    kept.pop()
    assert (pool.used_bytes(), pool.free_bytes(), pool.total_bytes()) == (60 * MIB, 40 * MIB, 100 * MIB)
    pool.set_limit(size=0)
    assert cupy.cuda.alloc(200 * MIB).ptr and pool.used_bytes() == 60 * MIB


def cupys_own_pool_and_the_heap_give_each_other_their_idle_memory():
    cupy, state = prepare_cupy()

    def cache(size):
        state.cached = size
        assert library.weir_sim_set_ballast(sim, 0, ctypes.c_size_t(size)) == 0

    def own_malloc(size):
        if gauge("reserved_bytes") + size > 1024 * MIB:
            raise cupy.cuda.memory.OutOfMemoryError(size, 0, 0)
        state.own.append(size)

    state.pool.free_all_blocks, state.pool.malloc = lambda *_: cache(0), own_malloc
    cache(600 * MIB)
    cupy.cuda.alloc(100 * MIB)
    assert state.cached == 600 * MIB
    cupy.cuda.alloc(600 * MIB)
    assert state.cached == 0
    capturing = new_stream()
    state.ptr = capturing.value
    assert library.weir_trim(allocator, 0, 1) == 0
    assert library.weir_free(allocator, weir._heap.heap().allocate(0, 600 * MIB, 0), None) == 0
    assert library.weir_sim_capture_begin(sim, capturing) == 0
    cupy.get_default_memory_pool().malloc(600 * MIB)
    assert library.weir_sim_capture_end(sim, capturing) == 0
    assert state.own == [600 * MIB] and cupy.get_default_memory_pool().used_bytes() == 0


def cupys_capture_survives_other_streams_trading_memory():
    cupy, state = prepare_cupy()
    capturing, others = (
        cupy.cuda.ExternalStream.__new__(cupy.cuda.ExternalStream),
        [new_stream(), new_stream()],
    )
    vars(capturing).update(ptr=new_stream().value, device_id=0)
    capturing.begin_capture()
    for stream in others:
        state.ptr = stream.value
        cupy.cuda.alloc(300 * MIB)
    state.ptr = capturing.ptr
    cupy.get_default_memory_pool().malloc(100)
    assert capturing.end_capture() == 0 and state.own == [100]
    cupy.cuda.alloc(900 * MIB)  # which needs the fence that the capture put off


def without_the_context_fence_cupys_block_outlives_its_stream():
    weir.configure(context_fence="off")
    cupy, state = prepare_cupy()
    stream = cupy.cuda.Stream()
    state.ptr = stream.ptr
    memory = cupy.cuda.alloc(MIB)
    del stream
    assert state.destroyed == [state.ptr] and gauge("live_bytes") == MIB
    del memory
    state.ptr = new_stream().value
    cupy.get_default_memory_pool().malloc(100)
    assert gauge("live_bytes") == 0 and state.own == []


def cupys_block_in_a_cycle_outlives_the_cycles_finalisers():
    cupy, _ = prepare_cupy()
    kept = []

    class Recycler:
        def __del__(self):
            kept.append(self.memory)

    cycle = Recycler()
    cycle.memory, cycle.itself = cupy.cuda.alloc(MIB), cycle
    del cycle
    gc.collect()
    assert len(kept) == 1 and gauge("live_bytes") == MIB
    kept.clear()
    assert gauge("live_bytes") == 0


def a_cupy_stream_stays_retained_when_a_wrapper_of_it_goes():
    weir.configure(context_fence="off")
    cupy, state = prepare_cupy()
    stream = cupy.cuda.Stream()
    state.ptr = stream.ptr
    cupy.cuda.Stream.from_external(types.SimpleNamespace(__cuda_stream__=lambda: (0, state.ptr)))
    assert library.weir_release_stream(allocator, 0, state.ptr) == 0


def numba_manager():
    from numba.cuda.cudadrv import driver

    import weir.numba

    class Context:
        device = types.SimpleNamespace(id=0)

    assert weir.numba.install() and weir.numba.install()
    return driver, driver._memory_manager(context=Context())


def numbas_block_lives_as_long_as_its_views_and_goes_at_a_reset():
    _, manager = numba_manager()
    memory, other = manager.memalloc(3 * MIB), manager.memalloc(MIB)
    view = memory.view(MIB)
    assert view.device_pointer_value == memory.device_pointer_value + MIB
    del memory
    assert gauge("live_bytes") == 4 * MIB
    del view
    assert (gauge("live_bytes"), gauge("active_bytes")) == (MIB, 4 * MIB)
    manager.reset()
    del other
    assert gauge("live_bytes") == 0


def without_the_context_fence_numbas_freed_blocks_take_little_of_the_card():
    weir.configure(context_fence="off", limit=64 * 16 * MIB)
    _, manager = numba_manager()
    for _ in range(60):
        manager.memalloc(16 * MIB)
    assert gauge("live_bytes") == 0 and gauge("reserved_bytes") <= 16 * 16 * MIB


def numba_raises_its_own_error_and_explains_legacy_ipc():
    driver, manager = numba_manager()
    error = raises(driver.CudaAPIError, manager.memalloc, 2048 * MIB)
    assert error.code == driver.binding.CUresult.CUDA_ERROR_OUT_OF_MEMORY and "the card has" in str(error)

    def refuse(*_):
        raise driver.CudaAPIError(driver.binding.CUresult.CUDA_ERROR_INVALID_VALUE, "refused")

    driver.device_extents = refuse
    assert "driver shim" in str(raises(driver.CudaAPIError, manager.get_ipc_handle, manager.memalloc(1)))


def numbas_built_in_target_is_served_too():
    sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != "NumbaCudaFinder"]
    driver, manager = numba_manager()
    assert sys.modules["numba.cuda"].implementation == "Built-in"
    memory = manager.memalloc(3 * MIB)
    assert memory.view(MIB).device_pointer_value == memory.device_pointer_value + MIB
    assert raises(driver.CudaAPIError, manager.memalloc, 2048 * MIB).code == 2


globals()[sys.argv[1]]()
assert library.weir_check(allocator, 0) == 0 and library.weir_sim_findings(sim, 1000) == 0
print("passed")
