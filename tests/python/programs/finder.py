"""Checks the site finder against this Python's own account of its frames. Usage: LIBRARY fast|slow"""

import _thread
import asyncio
import ctypes
import gc
import sys
import threading
import weakref

from weir._library import library
from weir._naming import _ordinary_release

library()
finder = ctypes.CDLL(sys.argv[1])
minor = _ordinary_release() if sys.argv[2] == "fast" else 0
without_lock = ctypes.PyDLL(sys.argv[1]).start(b"/torch/", minor) == 2
assert without_lock == (10 <= minor <= 14)

FRAMEWORK = """
def call(function): return function()
def through_c(function): return next(map(call, [function]))
def through_generator(function): return next(function() for _ in [0])
class Made:
    def __init__(self, function): self.value = function()
def through_class(function): return Made(function).value
def alone(find, found): found.append(find())
"""
torch = {}
exec(compile(FRAMEWORK, "/torch/nn.py", "exec"), torch)
WAYS = [torch[name] for name in ("call", "through_c", "through_generator", "through_class")]


def label(text):
    number = ctypes.c_uint32()
    assert library().weir_label_make(text.encode(), ctypes.byref(number)) == 0
    return number.value


def here():
    frame = sys._getframe(1)
    return label(f"{frame.f_code.co_filename.removeprefix('/job/')}:{frame.f_lineno} {frame.f_code.co_name}")


def in_function():
    for way in WAYS:
        assert way(finder.find) == here()
        assert way(finder.find) == here()
    return True


def in_generator():
    yield finder.find() == here()
    yield finder.find() == here()


async def in_coroutine():
    await asyncio.sleep(0)
    return finder.find() == here()


def in_new_code(number):
    scope = {"find": finder.find}
    exec(compile("def f(): return find()", f"/job/{number}.py", "exec"), scope)
    made.append(weakref.ref(scope["f"].__code__))
    function = scope.pop("f")
    return function() == function() == label(f"{number}.py:1 f")


def everywhere(results):
    for number in range(300):  # enough for Python to specialise each instruction
        results.append(in_function() and all(in_generator()) and in_new_code(number))
    results.append(asyncio.run(in_coroutine()))


results, made = [], []
threads = [threading.Thread(target=everywhere, args=[results]) for _ in range(3)]
for thread in threads:
    thread.start()
everywhere(results)
for thread in threads:
    thread.join()
assert results == [True] * 301 * 4
gc.collect()
assert not any(code() for code in made)

for _ in range(2):
    found = []
    _thread.start_new_thread(torch["alone"], (finder.find, found))
    while not found:
        pass
    assert found == [label("/torch/nn.py:8 alone")]

for way in WAYS if without_lock else []:
    for find in [finder.find] * 100 + [finder.find_while_locked_out]:
        assert way(find) == here()

# New code at a dead one's address is learnt once, like any other.
for number in range(20 if without_lock else 0):
    scope = {}
    exec(compile("def f(find): return find()", f"/job/{number}.py", "exec"), scope)
    assert scope["f"](finder.find) == scope["f"](finder.find_while_locked_out) == label(f"{number}.py:1 f")
    scope.clear()
