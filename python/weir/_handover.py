"""Blocks that one framework hands to another.

The taker may read such a block on any of its streams, and drop it with that work pending, while the giver
would reuse it at once. DLPack has no call for that, so the functions that give and take are wrapped, and
declare the block as used by all streams. This is on only beside CuPy or Numba: kernel libraries pass
tensors by DLPack at every launch, on the tensors' own stream.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

from weir._heap import heap

_wrapped: set[str] = set()

# Gives the address of the block that changed hands, or 0, from a call's result and its first argument.
Finder = Callable[[Any, Any], int]


def _sharing(function: Callable[..., Any], find: Finder) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        if pointer := find(result, (*arguments, *keywords.values())[0]):
            heap().share(pointer)
        return result

    return wrapper


def wrap(owner: Any, name: str, find: Finder) -> None:
    """Warns in a release that lacks the function, since blocks may then change hands by another way."""
    if hasattr(owner, name):
        setattr(owner, name, _sharing(getattr(owner, name), find))
    else:
        warnings.warn(
            f"This release has no {owner.__name__}.{name}, so Weir may not see a block pass between "
            "frameworks, and may reuse it while the taker's work is pending. Synchronise the device "
            "before dropping an array that another framework has used.",
            RuntimeWarning,
            stacklevel=2,
        )


def _storage_of(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr()) if tensor.is_cuda else 0


def _given(_: Any, tensor: Any) -> int:
    return _storage_of(tensor)


def _given_by_interface(interface: Any, tensor: Any) -> int:
    """A subclass that wraps other tensors has no address, and refuses to give its storage's."""
    return _storage_of(tensor) if interface["data"][0] else 0


def _wrap_torch(torch: Any) -> None:
    wrap(torch._C, "_to_dlpack", _given)
    wrap(torch._C, "_to_dlpack_versioned", _given)
    wrap(torch._C, "_from_dlpack", lambda tensor, _: _storage_of(tensor))
    if hasattr(torch._C, "_to_dlpack"):
        torch.to_dlpack = torch.utils.dlpack.to_dlpack = torch._C._to_dlpack
    torch.Tensor.__cuda_array_interface__ = property(
        _sharing(torch.Tensor.__cuda_array_interface__.fget, _given_by_interface)
    )


def adapter_installed(framework: str) -> None:
    """Wraps PyTorch's side once it has company. A PyTorch that is imported later, or is still being imported,
    is wrapped when the next adapter is installed: under `weir run`, its own."""
    if framework != "torch":
        _wrapped.add(framework)
    if _wrapped and "torch" not in _wrapped and hasattr(sys.modules.get("torch"), "to_dlpack"):
        _wrapped.add("torch")
        _wrap_torch(sys.modules["torch"])
