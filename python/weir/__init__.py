"""Weir, a stream-aware CUDA caching allocator.

These functions act on the process's shared allocator, the one that `weir.torch.install()` gives to PyTorch.
None of them starts CUDA.
"""

from weir._errors import InstallError, InvalidOptionError, InvalidStateError, NoDriverError, WeirError
from weir._library import library_path
from weir._options import configure, get_option, option_help
from weir._record import record
from weir._stats import Gauge, Stats, stats
from weir._tags import tag

__all__ = [
    "Gauge",
    "InstallError",
    "InvalidOptionError",
    "InvalidStateError",
    "NoDriverError",
    "Stats",
    "WeirError",
    "configure",
    "get_option",
    "library_path",
    "option_help",
    "record",
    "stats",
    "tag",
]
