"""Prints each option of a library with its default, as WEIR_CONF takes it: options.py LIBRARY."""

import ctypes
import itertools
import sys


def main(path: str) -> None:
    weir = ctypes.CDLL(path)
    weir.weir_option_name.restype = ctypes.c_char_p
    weir.weir_last_error.restype = ctypes.c_char_p
    allocator = ctypes.c_void_p()
    value = ctypes.create_string_buffer(4096)
    if weir.weir_create(None, ctypes.byref(allocator)):
        sys.exit(weir.weir_last_error().decode())
    for index in itertools.count():
        if not (name := weir.weir_option_name(ctypes.c_size_t(index))):
            return
        if weir.weir_get_option(allocator, name, value, ctypes.c_size_t(len(value))):
            sys.exit(weir.weir_last_error().decode())
        print(f"{name.decode()}:{value.value.decode()}")


if __name__ == "__main__":
    main(sys.argv[1])
