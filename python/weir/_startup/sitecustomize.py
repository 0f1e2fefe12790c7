"""Installs Weir in a framework as soon as a program has imported it. `weir run` puts this folder on
PYTHONPATH.

Every Python that the command starts runs this file, so it imports next to nothing until one is wanted.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_ADAPTERS = {"torch": "weir.torch", "cupy": "weir.cupy", "numba.cuda": "weir.numba"}


def _install(framework: str) -> None:
    try:
        from importlib import import_module

        import_module(_ADAPTERS[framework]).install()
    except Exception as error:
        # Programs catch Exception around optional imports, and must not go on without Weir unawares.
        print(f"weir run: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
        raise SystemExit(1) from error


class _FrameworkLoader:
    """Stands in for a framework's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _install(self._spec.name)


class _FrameworkFinder:
    """Stays in place, since libraries look a framework up without importing it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _ADAPTERS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                # Numba's own finder asks this one again.
                if spec.loader is not None and not isinstance(spec.loader, _FrameworkLoader):
                    spec.loader = _FrameworkLoader(spec)
                return spec  # type: ignore[no-any-return]
        return None


class _WeirFinder:
    """Finds the package that holds this file. Its parent may be another Python's site-packages, and so is
    kept off the path."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "weir":
            return None
        return PathFinder.find_spec(name, [os.path.dirname(os.path.dirname(_FOLDER))])


def _run_hidden_sitecustomize() -> None:
    """Runs the sitecustomize that Python would have found without this one, and gives it the name."""
    folders = [os.path.abspath(folder) for folder in sys.path]
    later = folders[folders.index(_FOLDER) + 1 :]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path[:0] = [_FrameworkFinder(), _WeirFinder()]
for _framework in _ADAPTERS:
    if _framework in sys.modules:  # a .pth file got there first
        _install(_framework)
_run_hidden_sitecustomize()
