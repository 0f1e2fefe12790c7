"""Loads the pool's native half, libweir-cupy.so, and hands it the parts of CuPy that it calls."""

import ctypes
import enum
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_void_p, py_object
from typing import Any

import cupy
from cupy_backends.cuda import stream
from cupy_backends.cuda.api import runtime

from weir import _library
from weir._errors import InstallError


class Obstacle(enum.IntEnum):
    """The negative ones are those of python/cupy/pool.h, and the others are the library's statuses."""

    OVER_LIMIT = -2
    DEVICE_CLOSED = -1
    OUT_OF_MEMORY = 1
    CAPTURING = 13


class _Bindings(ctypes.Structure):
    _fields_ = (
        ("allocator", c_void_p),
        ("current_device", c_void_p),
        ("current_stream", c_void_p),
        ("base_size", c_size_t),
        ("base_class", py_object),
        ("pointer_class", py_object),
        ("ptr_name", py_object),
        ("size_name", py_object),
        ("device_id_name", py_object),
        ("own_malloc", py_object),
        ("own_used_bytes", py_object),
        ("own_limit", py_object),
        ("recover", py_object),
    )


def _bind(library: ctypes.PyDLL, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, library))


def _c_function(module: Any, name: str, signature: str) -> int:
    """Cython exports a function to other modules in a capsule, whose name is the function's C type."""
    unwrap = _bind(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
    try:
        return int(unwrap(module.__pyx_capi__[name], signature.encode()))
    except (AttributeError, KeyError, ValueError):
        raise InstallError(
            f"CuPy {cupy.__version__} has no {module.__name__}.{name} of the type `{signature}`, which Weir "
            "needs. Use CuPy 13 or 14, or set WEIR_DISABLE=1."
        ) from None


def _load() -> ctypes.PyDLL:
    try:
        return ctypes.PyDLL(str(_library.PACKAGE / "lib/libweir-cupy.so"))
    except OSError as error:
        raise InstallError(f"cannot load Weir's adapter for CuPy: {error}") from None


class Native:
    """A process has one. Its functions are described in python/cupy/pool.h."""

    def __init__(self, pool: Any, own: Any, recover: Callable[[int, int], Any]) -> None:
        bindings = _Bindings(
            allocator=_library.default_allocator(),
            current_device=_c_function(runtime, "getDevice", "int (int __pyx_skip_dispatch)"),
            current_stream=_c_function(stream, "get_current_stream_ptr", "intptr_t (void)"),
            base_size=cupy.cuda.BaseMemory.__basicsize__,
            base_class=cupy.cuda.BaseMemory,
            pointer_class=cupy.cuda.MemoryPointer,
            ptr_name="ptr",
            size_name="size",
            device_id_name="device_id",
            own_malloc=own.malloc,
            own_used_bytes=own.used_bytes,
            own_limit=own.get_limit,
            recover=recover,
        )
        library = _load()
        # Finalisers may still allocate once the modules have been torn down.
        _bind(ctypes.pythonapi, "Py_IncRef", None, py_object)(bindings)
        start = _bind(library, "weir_cupy_pool_start", py_object, ctypes.POINTER(_Bindings), py_object)
        self.malloc: Callable[[int], Any] = start(bindings, pool)
        self.attempt: Callable[[int], Any] = _bind(library, "weir_cupy_pool_attempt", py_object, py_object)
        self.open_device: Callable[[int], None] = _bind(library, "weir_cupy_pool_open_device", None, c_int)
        self.bypass: Callable[[], None] = _bind(library, "weir_cupy_pool_bypass", None)
        self.used_bytes: Callable[[int], int] = _bind(library, "weir_cupy_pool_used_bytes", c_size_t, c_int)
