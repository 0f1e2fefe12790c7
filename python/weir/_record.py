"""Recordings that a program starts and stops itself."""

import ctypes
import os
import sys
import warnings
from pathlib import Path

from weir import _naming
from weir._library import check, default_allocator, library

_LONGEST_PATH = 4096


def _latest_path() -> Path:
    path = ctypes.create_string_buffer(_LONGEST_PATH)
    check(library().weir_record_path(default_allocator(), path, len(path)))
    return Path(os.fsdecode(path.value))


class record:
    """Records this process to a new file in `folder`, for `weir report` and `weir replay`.

    As a context manager it gives the file's path. A process makes one recording at a time.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.fsencode(folder)
        if not self._folder or 0 in self._folder:
            raise ValueError(f"{folder!r} cannot be a folder's name")
        self._folder = os.path.abspath(self._folder)
        self._owner: int | None = None  # the process that is recording; a forked child is not
        self.path: Path | None = None

    def start(self) -> Path:
        """Begins a new file with the blocks that are already live, and returns its path."""
        check(library().weir_record_start(default_allocator(), self._folder))
        self._owner = os.getpid()
        _naming.set_recording(True)
        self.path = _latest_path()
        return self.path

    def flush(self) -> None:
        """Writes what is buffered, so that the file can be read up to now. Raises if a write has failed."""
        if self._owner == os.getpid():
            check(library().weir_record_flush(default_allocator()))

    def stop(self) -> None:
        """Closes the file, as exit would. Raises if a write has failed. Stopping again does nothing."""
        if self._owner != os.getpid():
            return
        self._owner = None
        _naming.set_recording(False)
        check(library().weir_record_stop(default_allocator()))
        if "torch" in sys.modules and not _naming.link.adapter:
            warnings.warn(f"PyTorch is not on Weir, so {self.path} has none of its memory.", stacklevel=2)

    def __enter__(self) -> Path:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
