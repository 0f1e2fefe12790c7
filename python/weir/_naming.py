"""Tells the PyTorch adapter, once there is one, of tags and recordings. csrc/names.h is the other side."""

import atexit
import contextlib
import ctypes
import os
import sys
import warnings
from ctypes import PYFUNCTYPE, c_bool, c_char_p, c_int, c_uint32


class _Adapter:
    """These calls keep Python's lock: they are short, and giving it up can cost a whole time slice."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.start = PYFUNCTYPE(c_int, *[c_char_p] * 3, c_int)(("weir_torch_start_frames", library))
        self.set_recording = PYFUNCTYPE(None, c_bool)(("weir_torch_set_recording", library))
        self.carry_tag = PYFUNCTYPE(None, c_uint32)(("weir_torch_carry_tag", library))
        self.carried_tag = PYFUNCTYPE(c_uint32)(("weir_torch_carried_tag", library))


class _Link:
    adapter: _Adapter | None = None
    recording = False


link = _Link()


def _prefix(folder: str) -> bytes:
    return os.path.join(folder, "").encode(errors="backslashreplace")


def _working_folder() -> str:
    with contextlib.suppress(OSError):
        if (folder := os.getcwd()) != "/":
            return folder
    return ""


def _ordinary_release() -> int:
    """Debug and free-threaded builds lay their objects out in other ways."""
    return sys.version_info.minor if sys.implementation.name == "cpython" and not sys.abiflags else 0


def attach(library: ctypes.CDLL, tag: int) -> None:
    """tag is that of the calling thread."""
    import torch

    if link.adapter:
        return
    adapter = link.adapter = _Adapter(library)
    folders = os.path.dirname(torch.__file__), os.path.dirname(__file__), _working_folder()
    if not adapter.start(*map(_prefix, folders), _ordinary_release()):
        warnings.warn("This Python does not export its C API, so Weir cannot find call sites.", stacklevel=3)
    atexit.register(library.weir_torch_stop_frames)
    adapter.set_recording(link.recording)
    if tag:
        adapter.carry_tag(tag)


def set_recording(running: bool) -> None:
    link.recording = running
    if link.adapter:
        link.adapter.set_recording(running)
