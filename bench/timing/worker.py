"""The process of one allocator. It answers once when it is ready, and then once for each line of JSON.

Usage: python -m timing.worker ALLOCATOR BUILD SCRATCH gpu|simulator
"""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import weir.cupy
import weir.torch
from timing import compiling
from timing.cases import Shape
from timing.compiling import MissingError
from timing.timers import CompiledTimer, PythonTimer

# The value of PYTORCH_CUDA_ALLOC_CONF, and the back end that PyTorch should then name.
PYTORCH = {
    "torch-weir": ("", "weir"),
    "torch-native": ("", "native"),
    "torch-expandable": ("expandable_segments:True", "native"),
    "torch-async": ("backend:cudaMallocAsync", "cudaMallocAsync"),
}

WARM_UP_TURNS, WARM_UP_PAIRS, WARM_UP_LIMIT_SECONDS = 4, 20_000, 1.0
FIRST_WARM_UP_SEED = 10**6

Timer = CompiledTimer | PythonTimer


def gpu_name() -> str:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise MissingError("there is no CUDA driver") from None
    name = ctypes.create_string_buffer(256)
    if status := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        raise MissingError(f"there is no usable GPU (CUDA error {status})")
    return name.value.decode(errors="replace")


def start_pytorch(allocator: str, scratch: Path) -> tuple[Timer, str]:
    compiling.package_folder("torch")
    setting, backend = PYTORCH[allocator]
    if setting:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = setting
    import torch

    if backend == "weir":
        weir.torch.install()
    first = torch.empty(1, device="cuda")
    if (found := torch.cuda.get_allocator_backend()) != backend:
        raise RuntimeError(f"PyTorch's allocator is {found}, not {backend}")
    if backend == "native":
        segments = torch.cuda.memory_snapshot()  # type: ignore[no-untyped-call]
        if any(segment["is_expandable"] for segment in segments) != bool(setting):
            raise RuntimeError(f"PyTorch's segments do not follow the setting {setting!r}")
    del first
    timer = CompiledTimer(compiling.compiled("torch", compiling.torch_flags(), scratch))
    return timer, f"PyTorch {torch.__version__}"


def start_cupy(allocator: str) -> tuple[Timer, str]:
    compiling.package_folder("cupy")
    import cupy

    if allocator == "cupy-weir":
        weir.cupy.install()
    cupy.cuda.alloc(1)
    timer = PythonTimer(cupy.cuda.alloc, cupy.get_default_memory_pool().free_all_blocks)
    return timer, f"CuPy {cupy.__version__}"


def start_bare(allocator: str, build: Path, scratch: Path) -> tuple[Timer, str]:
    flags, version = [], ""
    if allocator == "weir":
        flags = compiling.weir_flags()
    if allocator == "rmm":
        flags = compiling.rmm_flags()
        version = "RMM " + (compiling.package_folder("librmm") / "VERSION").read_text().strip()
    timer = CompiledTimer(compiling.compiled(allocator, flags + compiling.runtime_flags(build), scratch))
    timer.close(timer.open(Shape(live=1)))  # which starts CUDA while nothing is being timed
    return timer, version


def start_on_gpu(allocator: str, build: Path, scratch: Path) -> tuple[Timer, str]:
    if allocator in PYTORCH:
        return start_pytorch(allocator, scratch)
    return start_cupy(allocator) if allocator.startswith("cupy-") else start_bare(allocator, build, scratch)


class Service:
    """Its public methods are the requests."""

    def __init__(self) -> None:
        self._timer: Any = None
        self._churns: dict[str, Any] = {}

    def start(self, allocator: str, build: str, scratch: str, machine: str) -> dict[str, Any]:
        if machine == "gpu":
            device = gpu_name()
            self._timer, version = start_on_gpu(allocator, Path(build), Path(scratch))
            return {"device": device, "version": version}
        if allocator != "weir":
            raise MissingError("it does not run on the simulator")
        flags = ["-DSIMULATED", *compiling.weir_flags()]
        self._timer = CompiledTimer(compiling.compiled("weir", flags, Path(scratch)))
        return {"device": "the simulator", "version": ""}

    def open(self, name: str, shape: list[int], seconds: float) -> dict[str, Any]:
        """Fills the slots, and runs untimed turns until there has been a pair for each slot."""
        churn = self._churns[name] = self._timer.open(Shape(*shape))
        wanted, limit = max(Shape(*shape).live, WARM_UP_PAIRS), time.monotonic() + WARM_UP_LIMIT_SECONDS
        turns = pairs = 0
        while (turns < WARM_UP_TURNS or pairs < wanted) and time.monotonic() < limit:
            pairs += self._timer.turn(churn, FIRST_WARM_UP_SEED + turns, 2 * seconds).pairs
            turns += 1
        return {"warm_up_pairs": pairs}

    def turn(self, name: str, seed: int, seconds: float) -> dict[str, Any]:
        return dict(self._timer.turn(self._churns[name], seed, seconds)._asdict())

    def close(self, name: str) -> dict[str, Any]:
        self._timer.close(self._churns.pop(name))
        return {}

    def whole_run(self, shape: list[int], function: str, length: int) -> dict[str, Any]:
        return {"mean_ns": self._timer.whole_run(Shape(*shape), function, length)}


def answer(request: Callable[..., dict[str, Any]], arguments: list[Any]) -> dict[str, Any]:
    try:
        return request(*arguments)
    except MissingError as error:
        return {"missing": str(error)}
    except Exception as error:
        return {"failed": f"{type(error).__name__}: {error}"}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a library prints must not pass for an answer
    service = Service()
    print(json.dumps(answer(service.start, sys.argv[1:])), file=answers)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(answer(getattr(service, name), arguments)), file=answers)


if __name__ == "__main__":
    main()
