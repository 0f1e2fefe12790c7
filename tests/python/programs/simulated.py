"""Puts the weir package on a simulated machine with two GPUs, for programs that run one named function."""

import ctypes
import sys

import weir
from weir import _library

MIB = 1 << 20

library, sim, allocator = _library.library(), ctypes.c_void_p(), ctypes.c_void_p()
config = (ctypes.c_size_t * 5)(40, 0, 2, 1024 * MIB, 0)
assert library.weir_sim_create(config, ctypes.byref(sim)) == 0
assert library.weir_create_simulated(sim, None, ctypes.byref(allocator)) == 0
for module in (_library, weir._options, weir._stats):
    module.default_allocator = lambda: allocator


def gauge(name, device=0):
    return weir.stats(device).gauges[name].current


def raises(kind, call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


def main(functions):
    functions[sys.argv[1]]()
    assert library.weir_check(allocator, 0) == 0 and library.weir_sim_findings(sim, 1000) == 0
    print("passed")
