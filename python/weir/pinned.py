"""Page-locked host memory from Weir's pinned pool, as NumPy arrays and PyTorch tensors.

Nothing reports who uses this memory, so it is reused only after a fence over all streams, taken when its last
view is gone. Under `weir.torch.install()`, PyTorch's own `pin_memory` already draws on the same pool.
"""

from __future__ import annotations

import ctypes
import math
import operator
import os
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from weir import _stats
from weir._library import check, default_allocator, library

if TYPE_CHECKING:
    import numpy.typing as npt
    import torch

__all__ = ["array", "empty", "jemalloc", "stats", "tensor", "trim", "zeros"]

Shape = SupportsIndex | Iterable[SupportsIndex]
Order = Literal["C", "F"]

_MOST_BYTES = 2**63 - 1


def _dimensions(shape: Shape) -> tuple[int, ...]:
    scalar = not isinstance(shape, Iterable) or getattr(shape, "ndim", None) == 0
    lengths: Any = [shape] if scalar else shape
    dimensions = tuple(map(operator.index, lengths))
    if any(length < 0 for length in dimensions):
        raise ValueError(f"a shape cannot have a negative length: {dimensions}")
    return dimensions


def _free(allocator: ctypes.c_void_p, address: int) -> None:
    check(library().weir_host_free_unjoined(allocator, address))


class _Buffer:
    """Owns one buffer, which NumPy sees as bytes. Every view keeps it alive."""

    def __init__(self, size: int) -> None:
        if size > _MOST_BYTES:
            raise ValueError(f"{size} bytes are more than an array can hold")
        allocator, pointer = default_allocator(), ctypes.c_void_p()
        check(library().weir_host_reclaim_unjoined(allocator))
        check(library().weir_host_alloc(allocator, max(size, 1), ctypes.byref(pointer)))
        assert pointer.value
        # At exit the memory must stay, since other exit handlers may still read it.
        weakref.finalize(self, _free, allocator, pointer.value).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (pointer.value, False),
        }


def _bytes(size: int) -> npt.NDArray[Any]:
    import numpy

    return numpy.asarray(_Buffer(size))


def _make(shape: Shape, dtype: npt.DTypeLike, order: Order, *, zeroed: bool) -> npt.NDArray[Any]:
    import numpy

    dimensions, element = _dimensions(shape), numpy.dtype(dtype)
    if element.hasobject:
        raise TypeError(f"pinned memory cannot hold Python objects, as dtype {element} does")
    if not element.itemsize:  # NumPy gives a string type with no length one character
        element = numpy.empty(0, element).dtype
    memory = _bytes(math.prod(dimensions) * element.itemsize)
    if zeroed:
        memory.fill(0)
    return numpy.ndarray(dimensions, element, memory, order=order)


def empty(shape: Shape, dtype: npt.DTypeLike = float, order: Order = "C") -> npt.NDArray[Any]:
    """Like `numpy.empty`, in pinned memory."""
    return _make(shape, dtype, order, zeroed=False)


def zeros(shape: Shape, dtype: npt.DTypeLike = float, order: Order = "C") -> npt.NDArray[Any]:
    """Like `numpy.zeros`, in pinned memory."""
    return _make(shape, dtype, order, zeroed=True)


def array(data: npt.ArrayLike, dtype: npt.DTypeLike | None = None, order: Order = "C") -> npt.NDArray[Any]:
    """Returns a pinned copy of `data`."""
    import numpy

    source = numpy.asarray(data, dtype)
    copy = empty(source.shape, source.dtype, order)
    copy[...] = source
    return copy


def tensor(shape: Shape, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Like `torch.empty(shape, dtype=dtype, pin_memory=True)`, for a tensor whose uses PyTorch does not see:
    one that a kernel reads directly, or that another library copies. It cannot be resized."""
    import torch

    dimensions, element = _dimensions(shape), dtype or torch.get_default_dtype()
    count = math.prod(dimensions)
    if torch.cuda.is_available():
        torch.cuda.init()  # type: ignore[no-untyped-call]  # until then is_pinned() says no
    memory = torch.from_numpy(_bytes(max(count, 1) * element.itemsize))
    return memory.view(element)[:count].view(dimensions).detach()


def trim() -> None:
    """Waits for the work behind freed buffers, and unlocks all the memory that live ones do not hold."""
    check(library().weir_host_trim(default_allocator()))


def stats(sizes: Literal["all", "small", "large"] = "all") -> _stats.Stats:
    """Reads the pool's figures, in which reserved bytes are locked bytes. Large means 8 MiB or more."""
    sizes_id, figures = _stats._choice("sizes", sizes, _stats._SIZES), ctypes.c_void_p()
    check(library().weir_host_stats_read(default_allocator(), ctypes.byref(figures)))
    return _stats._consume(figures, sizes_id)


def jemalloc() -> str | None:
    """Returns the file of the jemalloc that serves small buffers, or None if the pool works without one."""
    file = ctypes.c_char_p()
    check(library().weir_host_jemalloc(default_allocator(), ctypes.byref(file)))
    return os.fsdecode(file.value) if file.value else None
