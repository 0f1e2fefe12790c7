"""Weir in the place of CuPy's default pool, so that cuFFT's retries and users' calls reach it."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import cupy
import numpy

from weir._errors import CapturingError, OutOfMemoryError
from weir._heap import LEGACY_STREAM, Heap, has_context_fence, heap, live_and_reserved, wants_legacy_memory
from weir._stats import stats
from weir.cupy._streams import Streams

_RELAXED = 2


@contextlib.contextmanager
def _relaxed_capture_mode() -> Iterator[None]:
    """A warm-up no longer fills CuPy's own pool, and the stricter modes of capture forbid cudaMalloc."""
    exchange, mode = ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode, ctypes.c_int(_RELAXED)
    exchange(ctypes.byref(mode))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))


class _Block:
    __slots__ = ("_heap", "_pointer")

    def __init__(self, source: Heap, pointer: int) -> None:
        self._heap, self._pointer = source, pointer

    def __del__(self) -> None:
        self._heap.free(self._pointer)


def _owner(source: Heap, pointer: int) -> Any:
    """The collector finalises a whole cycle, in any order, while other finalisers can still use or keep its
    arrays. It cannot see into a NumPy array, so a block in one goes only with its last reference."""
    box = numpy.empty((), object)
    box[()] = _Block(source, pointer)
    return box


class Pool(cupy.cuda.MemoryPool):  # type: ignore[misc]
    """Its figures and its limit are those of the whole heap, other frameworks' blocks included.

    What Weir cannot serve goes to the pool that it replaced: allocations in a capture, whose memory a graph
    needs for as long as it lives, and those on a stream that no fence could reach.
    """

    def __init__(self, own: Any, streams: Streams) -> None:
        super().__init__()
        self._own, self._streams, self._heap = own, streams, heap()
        self._devices: set[int] = set()

    @functools.cached_property
    def _has_context_fence(self) -> bool:
        return has_context_fence(cupy.cuda.runtime.driverGetVersion())

    @functools.cached_property
    def _wants_legacy_memory(self) -> bool:
        return wants_legacy_memory()

    def _can_serve(self, stream: int) -> bool:
        fenced = self._has_context_fence or stream == LEGACY_STREAM or stream in self._streams.retained
        return fenced and not self._wants_legacy_memory

    def _start_device(self, device: int) -> None:
        """CuPy expects a context after an allocation, and lets kernels read the arrays of any peer."""
        cupy.cuda.runtime.setDevice(device)
        for other in list(self._devices):
            self._heap.allow_peer(device, other)
            self._heap.allow_peer(other, device)
        self._devices.add(device)

    def _allocate(self, device: int, size: int, stream: int) -> int:
        try:
            return self._heap.allocate(device, size, stream)
        except OutOfMemoryError as report:
            reserved = stats(device, "all").gauges["reserved_bytes"].current
            raise cupy.cuda.memory.OutOfMemoryError(size, reserved, self.get_limit()) from report

    def malloc(self, size: int) -> Any:
        device = cupy.cuda.runtime.getDevice()
        stream = cupy.cuda.get_current_stream(device).ptr
        if size <= 0 or not self._can_serve(stream):
            return self._own.malloc(size)
        if device not in self._devices:
            self._start_device(device)
        try:
            pointer = self._allocate(device, size, stream)
        except CapturingError:
            with _relaxed_capture_mode():
                return self._own.malloc(size)
        memory = cupy.cuda.UnownedMemory(pointer, size, _owner(self._heap, pointer), device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def free_all_blocks(self, stream: Any = None) -> None:
        self._own.free_all_blocks(stream)
        self._heap.trim(cupy.cuda.runtime.getDevice())

    def used_bytes(self) -> int:
        return live_and_reserved(cupy.cuda.runtime.getDevice())[0] + int(self._own.used_bytes())

    def total_bytes(self) -> int:
        return live_and_reserved(cupy.cuda.runtime.getDevice())[1] + int(self._own.total_bytes())

    def free_bytes(self) -> int:
        return self.total_bytes() - self.used_bytes()

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        device = cupy.cuda.runtime.getDevice()
        self._own.set_limit(size, fraction)  # which checks them, and works out the bytes
        self._heap.set_limit(device, self._own.get_limit())

    def get_limit(self) -> int:
        return int(self._own.get_limit())
