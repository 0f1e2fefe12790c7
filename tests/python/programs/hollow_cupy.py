"""The real CuPy over the simulator. Its modules take the CUDA runtime's functions from one table as they are
imported, so this must come before any import of cupy."""

import contextlib
import ctypes
import threading
import types
from ctypes import c_char_p, c_int, c_size_t, c_ssize_t, c_uint, c_void_p, py_object

from cupy_backends.cuda.api import runtime
from simulated import library, sim

import weir.cupy

destroyed = []  # the handles of streams
own = types.SimpleNamespace(bytes=0, next_address=512)  # what CuPy's own pool has taken from device 0

_OUT_OF_MEMORY = 2

_thread = threading.local()
_callbacks = []
_capsule_name = ctypes.PYFUNCTYPE(c_void_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_void_p, c_char_p)(("PyCapsule_New", ctypes.pythonapi))


def _replace(name, function, result, *arguments):
    """It ignores the last argument, which Cython adds."""
    setattr(runtime, name, function)
    if name in runtime.__pyx_capi__:
        _callbacks.append(ctypes.PYFUNCTYPE(result, *arguments)(function))
        runtime.__pyx_capi__[name] = _capsule(_callbacks[-1], _capsule_name(runtime.__pyx_capi__[name]), None)


def _device():
    return getattr(_thread, "device", 0)


def new_stream(*_):
    stream = c_void_p()
    assert library.weir_sim_stream_create(sim, _device(), False, ctypes.byref(stream)) == 0
    return stream.value


def destroy_stream(handle):
    destroyed.append(handle)
    assert library.weir_sim_stream_destroy(sim, c_void_p(handle)) == 0


_replace("driverGetVersion", lambda: 13000, c_int)
_replace("getDeviceCount", lambda: 2, c_int)
_replace("getDevice", _device, c_int)
_replace("setDevice", lambda device: setattr(_thread, "device", device), py_object, c_int)
_replace("streamCreate", new_stream, c_ssize_t)
_replace("streamCreateWithFlags", new_stream, c_ssize_t, c_uint)
_replace("streamCreateWithPriority", new_stream, c_ssize_t, c_uint, c_int)
_replace("streamDestroy", destroy_stream, py_object, c_ssize_t)


def _take(size):
    if library.weir_sim_set_ballast(sim, 0, c_size_t(own.bytes + size)) != 0:
        raise runtime.CUDARuntimeError(_OUT_OF_MEMORY)
    own.bytes += size


def start():
    """Gives the module, with Weir installed."""
    import cupy

    class OwnMemory(cupy.cuda.BaseMemory):
        def __init__(self, size):
            _take(size)
            self.ptr, self.size = own.next_address, size
            own.next_address += size

        def __del__(self, take=_take):
            take(-self.size)

    cupy._default_memory_pool = cupy.cuda.MemoryPool(lambda size: cupy.cuda.MemoryPointer(OwnMemory(size), 0))
    own.pool = cupy._default_memory_pool
    base = cupy.cuda.Stream.__base__
    base.begin_capture = lambda self: library.weir_sim_capture_begin(sim, c_void_p(self.ptr))
    base.end_capture = lambda self: library.weir_sim_capture_end(sim, c_void_p(self.ptr))
    assert weir.cupy.install() and weir.cupy.install()
    weir.cupy._pool._relaxed_capture_mode = contextlib.nullcontext
    return cupy
