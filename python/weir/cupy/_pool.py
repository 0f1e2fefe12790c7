"""Weir in the place of CuPy's default pool, so that cuFFT's retries and users' calls reach it."""

import contextlib
import ctypes
import functools
import gc
from collections.abc import Iterator
from typing import Any

import cupy
import numpy

from weir._errors import CapturingError, OutOfMemoryError
from weir._heap import Heap, heap, live_and_reserved, wants_legacy_memory

_RELAXED = 2
_ALIGNMENT = 512


@contextlib.contextmanager
def _relaxed_capture_mode() -> Iterator[None]:
    """A warm-up no longer fills CuPy's own pool, and the stricter modes of capture forbid cudaMalloc."""
    exchange, mode = ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode, ctypes.c_int(_RELAXED)
    exchange(ctypes.byref(mode))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))


class _Account:
    """The bytes of CuPy's blocks on one device of the heap, and of those being allocated."""

    __slots__ = ("used",)

    def __init__(self) -> None:
        self.used = 0


class _Block:
    __slots__ = ("_account", "_heap", "_pointer", "_size")

    def __init__(self, source: Heap, pointer: int, account: _Account, size: int) -> None:
        self._heap, self._pointer, self._account, self._size = source, pointer, account, size

    def __del__(self) -> None:
        self._account.used -= self._size
        self._heap.free(self._pointer)


def _owner(block: _Block) -> Any:
    """The collector finalises a whole cycle, in any order, while other finalisers can still use or keep its
    arrays. It cannot see into a NumPy array, so a block in one goes only with its last reference."""
    box = numpy.empty((), object)
    box[()] = block
    return box


class Pool(cupy.cuda.MemoryPool):  # type: ignore[misc]
    """Its limit and its used bytes are those of CuPy's arrays alone, and its free bytes are the heap's.

    The pool that it replaced keeps each device's limit, and serves the allocations in a capture, whose memory
    a graph needs for as long as it lives. When either runs out, the other gives up its idle memory.
    """

    def __init__(self, own: Any) -> None:
        super().__init__()
        self._own, self._heap = own, heap()
        self._accounts: dict[int, _Account] = {}

    @functools.cached_property
    def _wants_legacy_memory(self) -> bool:
        return wants_legacy_memory()

    def _start_device(self, device: int) -> _Account:
        """CuPy expects a context after an allocation, and lets kernels read the arrays of any peer."""
        cupy.cuda.runtime.setDevice(device)
        for other in list(self._accounts):
            self._heap.allow_peer(device, other)
            self._heap.allow_peer(other, device)
        return self._accounts.setdefault(device, _Account())

    def _refusal(self, size: int) -> Any:
        return cupy.cuda.memory.OutOfMemoryError(size, self.used_bytes() - size, self.get_limit())

    def _check_limit(self, account: _Account, size: int, limit: int) -> None:
        if account.used + self._own.used_bytes() > limit:
            gc.collect()
        if account.used + self._own.used_bytes() > limit:
            raise self._refusal(size)

    def _release_own_blocks(self) -> bool:
        before = self._own.total_bytes()
        if before > self._own.used_bytes():
            with _relaxed_capture_mode():
                self._own.free_all_blocks()
        return bool(self._own.total_bytes() < before)

    def _allocate(self, device: int, size: int, rounded: int) -> int:
        while True:
            try:
                return self._heap.allocate(device, size, cupy.cuda.get_current_stream(device).ptr)
            except OutOfMemoryError as report:
                if not self._release_own_blocks():
                    raise self._refusal(rounded) from report

    def _allocate_in_capture(self, device: int, size: int) -> Any:
        with _relaxed_capture_mode():
            try:
                return self._own.malloc(size)
            except cupy.cuda.memory.OutOfMemoryError:
                self._heap.trim(device)
            return self._own.malloc(size)

    def malloc(self, size: int) -> Any:
        if size <= 0 or self._wants_legacy_memory:
            return self._own.malloc(size)
        device = cupy.cuda.runtime.getDevice()
        account = self._accounts.get(device) or self._start_device(device)
        rounded, pointer = int(size + _ALIGNMENT - 1) & -_ALIGNMENT, 0
        account.used += rounded  # first, so that two threads cannot both take the last of the limit
        try:
            if limit := self._own.get_limit():
                self._check_limit(account, rounded, limit)
            pointer = self._allocate(device, size, rounded)
        except CapturingError:
            return self._allocate_in_capture(device, size)
        finally:
            if not pointer:
                account.used -= rounded
        owner = _owner(_Block(self._heap, pointer, account, rounded))
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(pointer, size, owner, device), 0)

    def free_all_blocks(self, stream: Any = None) -> None:
        self._own.free_all_blocks(stream)
        self._heap.trim(cupy.cuda.runtime.getDevice())

    def used_bytes(self) -> int:
        account = self._accounts.get(cupy.cuda.runtime.getDevice())
        return (account.used if account else 0) + int(self._own.used_bytes())

    def free_bytes(self) -> int:
        live, reserved = live_and_reserved(cupy.cuda.runtime.getDevice())
        idle = reserved - live + int(self._own.total_bytes() - self._own.used_bytes())
        limit = self.get_limit()
        return min(idle, max(0, limit - self.used_bytes())) if limit else idle

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        self._own.set_limit(size, fraction)

    def get_limit(self) -> int:
        return int(self._own.get_limit())
