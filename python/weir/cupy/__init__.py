"""Weir as CuPy's allocator.

Importing this package must not import cupy: under `weir run`, importing cupy calls `install`.
"""

import os
import warnings

from weir import _handover
from weir._errors import InstallError
from weir._switch import disabled

__all__ = ["install"]


def install() -> bool:
    """Makes CuPy allocate from Weir from now on. It starts no CUDA, and calling again is harmless.

    Returns True, or False if WEIR_DISABLE is set.
    """
    if disabled():
        return False
    import cupy

    from weir.cupy._pool import Pool
    from weir.cupy._streams import Streams

    if cupy.cuda.runtime.is_hip:
        raise InstallError("this CuPy is built for ROCm, and Weir needs CUDA. Set WEIR_DISABLE=1.")
    pool = cupy.get_default_memory_pool()
    if not isinstance(pool, Pool):
        if os.environ.get("CUPY_GPU_MEMORY_LIMIT"):
            message = "CUPY_GPU_MEMORY_LIMIT has no effect under Weir. Use WEIR_CONF=limit:SIZE."
            warnings.warn(message, stacklevel=2)
        pool = cupy._default_memory_pool = Pool(pool, Streams())
        for name in ("from_dlpack", "fromDlpack"):
            _handover.wrap(cupy, name, lambda array, _: int(array.data.ptr))
        _handover.adapter_installed("cupy")
    cupy.cuda.set_allocator(pool.malloc)
    return True
