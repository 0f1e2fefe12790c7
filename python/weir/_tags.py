"""Tags. Each thread has a stack of open ones, and the library is told the label of the whole stack."""

import ctypes
import functools
import inspect
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from weir._library import check, library
from weir._naming import link

_LONGEST = 4096

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[tuple[tag, int]] = []  # each with its label, outermost first
        self.inherited = 0  # from the thread that started this backward pass
        self.replaced = 0  # what C code had set


_thread = _Thread()
_texts = {0: b""}  # by label


@functools.cache
def _setter() -> Callable[[int], int]:
    """It keeps Python's lock, since giving that up can cost a whole time slice."""
    return ctypes.PYFUNCTYPE(ctypes.c_uint32, ctypes.c_uint32)(("weir_set_tag", library()))


@functools.lru_cache(maxsize=4096)
def _join(outer: int, name: bytes) -> int:
    text = _texts[outer] + b"/" + name if outer else name
    if len(text) > _LONGEST:  # deep recursion must not fail for its tags' sake
        return outer
    label = ctypes.c_uint32()
    check(library().weir_label_make(text, ctypes.byref(label)))
    _texts[label.value] = text
    return label.value


def _encode(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f'a tag is a str, as in weir.tag("optimizer"), not {type(name).__name__}')
    text = name.encode(errors="backslashreplace")
    if not text:
        raise ValueError("a tag cannot be empty")
    if len(text) > _LONGEST:
        raise ValueError(f"a tag can have at most {_LONGEST} bytes, and this one has {len(text)}")
    if 0 in text:
        raise ValueError(f"a tag cannot hold a NUL character, as {name!r} does")
    return text


def current_label() -> int:
    return _thread.open[-1][1] if _thread.open else _thread.inherited


class tag:
    """Tags what the calling thread allocates, and the backward passes that it starts, for `weir report`.

    It is a context manager and a decorator. Nested tags join as "outer/inner".
    """

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = _encode(name)

    def __enter__(self) -> None:
        stack, adapter = _thread.open, link.adapter
        if not stack:
            _thread.inherited = adapter.carried_tag() if adapter else 0
        label = _join(current_label(), self._name)
        replaced = _setter()(label)
        if not stack:
            _thread.replaced = replaced
        stack.append((self, label))
        if adapter:
            adapter.carry_tag(label)

    def __exit__(self, *_: object) -> None:
        stack = _thread.open
        if stack and stack[-1][0] is self:
            stack.pop()
        elif not self._leave_out_of_turn():
            return
        label = current_label()
        _setter()(label if stack else _thread.replaced)
        if link.adapter:
            link.adapter.carry_tag(label)

    def _leave_out_of_turn(self) -> bool:
        """A generator or a coroutine may leave a tag late, or on another thread."""
        stack = _thread.open
        places = [at for at, (each, _) in enumerate(stack) if each is self]
        if not places:
            return False
        inner = stack[places[-1] + 1 :]
        del stack[places[-1] :]
        for each, _ in inner:
            stack.append((each, _join(current_label(), each._name)))
        return True

    def __call__(self, function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        lazy = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
        if inspect.isclass(function) or any(test(function) for test in lazy):
            raise TypeError(
                "a tag cannot decorate a class, a generator or a coroutine, whose code runs after the call. "
                "Use `with weir.tag(...)` inside it."
            )

        @functools.wraps(function)
        def tagged(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
            with self:
                return function(*arguments, **keywords)

        return tagged
