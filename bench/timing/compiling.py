"""Compiles the timed loop against one allocator, into a library that its workers share."""

import fcntl
import importlib.util
import re
import subprocess
from pathlib import Path

from weir import library_path
from weir.torch import _toolchain

SOURCES = Path(__file__).resolve().parent


class MissingError(Exception):
    """An allocator cannot be had on this machine."""


def package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if not spec or not spec.origin:
        raise MissingError(f"the Python package {name} is not installed")
    return Path(spec.origin).parent


def _linking(*libraries: Path) -> list[str]:
    search = [f"-Wl,-rpath,{library.parent}" for library in libraries]
    return ["-Wl,--no-as-needed", *map(str, libraries), *search]


def runtime_flags(build: Path) -> list[str]:
    """The CUDA runtime whose headers Weir was built with."""
    found = re.search(r"^WEIR_CUDA_INCLUDE_DIR:PATH=(.*)", (build / "CMakeCache.txt").read_text(), re.M)
    if not found:
        raise MissingError(f"{build}/CMakeCache.txt does not say where CUDA is")
    headers = Path(found[1])
    libraries = sorted(headers.parent.glob("lib*/libcudart.so*"))
    if not libraries:
        return [f"-isystem{headers}", "-lcudart"]
    return [f"-isystem{headers}", *_linking(libraries[0])]


def weir_flags() -> list[str]:
    return [f"-I{SOURCES.parents[1] / 'include'}", *_linking(Path(library_path()).resolve())]


def rmm_flags() -> list[str]:
    rmm, logger = package_folder("librmm"), package_folder("rapids_logger")
    headers = [rmm / "include/rapids", rmm / "include", logger / "include"]
    libraries = _linking(rmm / "lib64/librmm.so", logger / "lib64/librapids_logger.so")
    return [*(f"-isystem{folder}" for folder in headers), *libraries]


def torch_flags() -> list[str]:
    torch = _toolchain.find_torch()
    return [*_toolchain.compile_flags(torch), *_toolchain.libraries(torch)[1:]]  # all but Weir's own


def compiled(name: str, flags: list[str], folder: Path) -> Path:
    library, partial = folder / f"{name}-timer.so", folder / f"{name}-timer.partial"
    with library.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            command = [*_toolchain.compiler(), "-std=c++17", "-O2", "-DNDEBUG", "-fPIC", "-pthread"]
            command += ["-fvisibility-inlines-hidden"]
            command += ["-shared", "-Wl,-z,defs,-Bsymbolic", f"-o{partial}", str(SOURCES / f"{name}.cpp")]
            done = subprocess.run([*command, *flags], capture_output=True, errors="replace", check=False)
            if done.returncode != 0:
                raise RuntimeError(f"{name}.cpp did not compile:\n{done.stderr[:2000]}")
            partial.replace(library)
    return library
