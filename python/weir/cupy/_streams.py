"""Tells Weir of CuPy's streams and captures.

A stream is retained from its creation until just before CuPy destroys it, so that frees on it need no event.
Without the driver shim Weir hears of captures only from here. CuPy's graphs give no sign of their end, so
these are never released.
"""

import functools
from collections.abc import Callable
from typing import Any

import cupy

from weir._heap import heap

_LAST_SPECIAL_HANDLE = 2


def _replace(owner: type, name: str, around: Callable[..., Any]) -> None:
    """around takes the original method first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    setattr(owner, name, method)


class Streams:
    def __init__(self) -> None:
        self._heap = heap()
        self.retained: dict[int, int] = {}  # devices by handle
        self._owners: set[int] = set()  # their objects' ids, since Stream.from_external makes others
        self._captures: dict[int, list[int]] = {}  # Weir's graphs, by the capturing stream's handle
        base = cupy.cuda.Stream.__base__
        _replace(cupy.cuda.Stream, "__init__", self._create)
        _replace(cupy.cuda.Stream, "__del__", self._destroy)
        _replace(base, "begin_capture", self._begin_capture)
        _replace(base, "end_capture", self._end_capture)

    def _create(self, create: Any, stream: Any, *arguments: Any, **keywords: Any) -> None:
        create(stream, *arguments, **keywords)
        if stream.ptr > _LAST_SPECIAL_HANDLE:
            self._heap.retain(stream.device_id, stream.ptr)
            self.retained[stream.ptr] = stream.device_id
            self._owners.add(id(stream))

    def _destroy(self, destroy: Any, stream: Any) -> None:
        """A stream that Weir cannot let go, as in a capture, is leaked."""
        if id(stream) in self._owners:
            self._owners.remove(id(stream))
            if not self._heap.release(self.retained.pop(stream.ptr), stream.ptr):
                return
        destroy(stream)

    def _begin_capture(self, begin: Any, stream: Any, *arguments: Any, **keywords: Any) -> Any:
        device = stream.device_id if stream.device_id >= 0 else cupy.cuda.runtime.getDevice()
        graph = self._heap.begin_graph(device)
        try:
            result = begin(stream, *arguments, **keywords)
        except BaseException:
            self._heap.release_graph(graph)
            raise
        self._captures.setdefault(stream.ptr, []).append(graph)
        return result

    def _end_capture(self, end: Any, stream: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return end(stream, *arguments, **keywords)
        finally:
            if graphs := self._captures.get(stream.ptr):
                self._heap.end_graph(graphs.pop())
