"""The real Numba with its adapter over a simulated GPU."""

import sys
import types

from simulated import MIB, gauge, main, raises

import weir


def _numba_manager():
    from numba.cuda.cudadrv import driver

    import weir.numba

    class Context:
        device = types.SimpleNamespace(id=0)

    assert weir.numba.install() and weir.numba.install()
    return driver, driver._memory_manager(context=Context())


def numbas_block_lives_as_long_as_its_views_and_goes_at_a_reset():
    _, manager = _numba_manager()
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
    _, manager = _numba_manager()
    for _ in range(60):
        manager.memalloc(16 * MIB)
    assert gauge("live_bytes") == 0 and gauge("reserved_bytes") <= 16 * 16 * MIB


def numba_raises_its_own_error_and_explains_legacy_ipc():
    driver, manager = _numba_manager()
    error = raises(driver.CudaAPIError, manager.memalloc, 2048 * MIB)
    assert error.code == driver.binding.CUresult.CUDA_ERROR_OUT_OF_MEMORY and "the card has" in str(error)

    def refuse(*_):
        raise driver.CudaAPIError(driver.binding.CUresult.CUDA_ERROR_INVALID_VALUE, "refused")

    driver.device_extents = refuse
    assert "driver shim" in str(raises(driver.CudaAPIError, manager.get_ipc_handle, manager.memalloc(1)))


def numbas_built_in_target_is_served_too():
    sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != "NumbaCudaFinder"]
    driver, manager = _numba_manager()
    assert sys.modules["numba.cuda"].implementation == "Built-in"
    memory = manager.memalloc(3 * MIB)
    assert memory.view(MIB).device_pointer_value == memory.device_pointer_value + MIB
    assert raises(driver.CudaAPIError, manager.memalloc, 2048 * MIB).code == 2


main(globals())
