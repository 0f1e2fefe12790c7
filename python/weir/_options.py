"""Reading and setting options. Their names, ranges and help come from the library's table."""

import ctypes
import os

from weir._errors import InvalidOptionError
from weir._library import check, default_allocator, library, table

_LONGEST_VALUE = 4096


def _encode(text: str) -> bytes:
    if "\0" in text:
        raise InvalidOptionError(f"{text!r} holds a NUL character")
    return os.fsencode(text)


def _entry(name: str, value: str | int) -> str:
    entry = f"{name}:{value}"
    if "," in entry:
        raise InvalidOptionError(f"option {name} cannot be {value!r}: a value cannot hold a comma")
    return entry


def configure(conf: str = "", /, **options: str | int) -> None:
    """Sets all of the options, or none: `configure("limit:8GiB,slack:2%")` or `configure(limit="8GiB")`."""
    entries = [conf, *(_entry(name, value) for name, value in options.items())]
    check(library().weir_configure(default_allocator(), _encode(",".join(entries))))


def get_option(name: str) -> str:
    """Returns an option's value, in the form that `configure` takes."""
    value = ctypes.create_string_buffer(_LONGEST_VALUE)
    check(library().weir_get_option(default_allocator(), _encode(name), value, len(value)))
    return os.fsdecode(value.value)


def option_help() -> dict[str, str]:
    """Returns every option's name and what it does."""
    return dict(zip(table(library().weir_option_name), table(library().weir_option_help), strict=True))
