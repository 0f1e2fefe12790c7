"""Runs each job under whichever allocator PyTorch is using, and prints one JSON line a run.

    weir run python run.py --label weir --room 0 1.05
    PYTORCH_ALLOC_CONF=expandable_segments:True python run.py --label expandable --room 0 1.05

--room R leaves the job R times its peak live bytes (from peaks.json), plus 128 MiB for kernels that
load late, and takes the rest of the card with a plain cudaMalloc. Room 0 leaves the whole card.
--deterministic makes "result" repeat bit for bit, except in the jobs with fake ranks.
--serve takes runs from standard input instead, each a JSON line that overrides some of these options.
"""

import argparse
import ctypes
import importlib
import json
import math
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

import torch

GIB = 1 << 30
LATE_KERNELS = 128 << 20
COUNTERS = (
    "map_calls",
    "page_moves",
    "mapping_ns",
    "host_waits",
    "host_wait_ns",
    "wait_timeouts",
    "slack_widenings",
    "event_records",
)

Row = dict[str, Any]
Job = Callable[[], Callable[[], torch.Tensor]]


def leave_only(nbytes: int) -> None:
    ballast = torch.cuda.mem_get_info()[0] - nbytes
    if ballast < 0:
        raise RuntimeError(f"the card has less free memory than the {nbytes} bytes to be left")
    cudart = ctypes.CDLL(f"libcudart.so.{str(torch.version.cuda).split('.')[0]}")
    if cudart.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(ballast)) != 0:
        raise RuntimeError("could not take the ballast")


def load_cuda_libraries() -> None:
    """Their handles and kernels take memory that is not the allocator's."""
    x = torch.randn(8, 8, 64, 64, dtype=torch.bfloat16, requires_grad=True)
    y = torch.nn.functional.scaled_dot_product_attention(x, x, x) @ x
    torch.autograd.backward(torch.nn.functional.conv2d(y.float(), torch.randn(8, 8, 3, 3)).sum())
    torch.cuda.synchronize()


def write_trace(path: Path) -> None:
    ids: dict[int, int] = {}
    count = 0
    with path.open("w") as out:
        for event in torch.cuda.memory._snapshot()["device_traces"][0]:
            if event["action"] == "alloc":
                ids[event["addr"]] = count
                print("a", count, event["size"], file=out)
                count += 1
            elif event["action"] == "free_requested" and event["addr"] in ids:
                print("f", ids.pop(event["addr"]), file=out)


def weir_counters() -> dict[str, int]:
    """Empty under any other allocator."""
    if torch.cuda.get_allocator_backend() != "weir":
        return {}
    import weir

    counters = weir.stats(torch.cuda.current_device()).counters
    return {name: counters[name] for name in COUNTERS}


def set_up(args: argparse.Namespace, limit: int) -> None:
    random.seed(args.seed)
    torch.manual_seed(args.seed)
    torch.set_default_device("cuda")
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each length, which swamps the timing
    if args.deterministic:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True)
    if args.traces:
        torch.cuda.memory._record_memory_history(context=None, max_entries=4_000_000)
    load_cuda_libraries()
    if limit:
        leave_only(limit - torch.cuda.memory_reserved() + LATE_KERNELS)


def memory_figures() -> Row:
    stats = torch.cuda.memory_stats()
    live = stats["requested_bytes.all.peak"] or stats["allocated_bytes.all.peak"]
    reserved = stats["reserved_bytes.all.peak"]
    return {
        "live_gib": round(live / GIB, 3),
        "reserved_gib": round(reserved / GIB, 3),
        "live_bytes": live,
        "reserved_bytes": reserved,
        "retries": stats["num_alloc_retries"],
    }


def measure(job: Job, args: argparse.Namespace, limit: int) -> Row:
    set_up(args, limit)
    step = job()
    for _ in range(2):
        step()
    torch.cuda.synchronize()
    before = weir_counters()
    start = time.perf_counter()
    for _ in range(args.steps):
        result = step()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start

    row = {"device": torch.cuda.get_device_name(), "ms_per_step": round(seconds / args.steps * 1e3, 2)}
    row |= memory_figures()
    if total := weir_counters():
        row |= {"weir_total": total, "weir_timed": {name: total[name] - before[name] for name in total}}
    if args.traces:
        write_trace(args.traces / f"{job.__name__}.trace")
    value = float(result)
    return row | {"result": value if math.isfinite(value) else None}


def in_child(work: Callable[[], Row], timeout: int) -> Row:
    """Forks before CUDA starts: a clean card for each run, one import for all."""
    with tempfile.TemporaryFile("w+") as answer:
        child = os.fork()
        if child == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(timeout)
                print(json.dumps(attempt(work)), file=answer, flush=True)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == -signal.SIGALRM:
            return {"error": f"timed out after {timeout} s"}
        if status != 0:
            return {"error": f"died with {f'signal {-status}' if status < 0 else f'status {status}'}"}
        answer.seek(0)
        return dict(json.load(answer))


def attempt(work: Callable[[], Row]) -> Row:
    try:
        return work()
    except Exception as error:
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {error}"}


def run(module: ModuleType, name: str, room: float, args: argparse.Namespace) -> Row:
    def work() -> Row:
        job = {job.__name__: job for job in module.JOBS}[name]
        peaks = Path(str(module.__file__)).with_name("peaks.json")
        peak = json.loads(peaks.read_text())[name] if room else 0
        return measure(job, args, int(room * peak * GIB))

    row = {"job": name, "allocator": args.label, "backend": torch.cuda.get_allocator_backend(), "room": room}
    row |= {"steps": args.steps, "seed": args.seed, "deterministic": args.deterministic}
    start = time.monotonic()
    return row | in_child(work, args.timeout) | {"wall_s": round(time.monotonic() - start, 1)}


def serve(module: ModuleType, names: list[str], args: argparse.Namespace, rows: TextIO) -> None:
    print(json.dumps({"jobs": names, "backend": torch.cuda.get_allocator_backend()}), file=rows, flush=True)
    for line in sys.stdin:
        request = argparse.Namespace(**vars(args) | json.loads(line))
        print(json.dumps(run(module, request.job, request.room, request)), file=rows, flush=True)


def take_stdout() -> TextIO:
    """Keeps standard output for rows, and sends what libraries print to standard error."""
    rows = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return rows


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="jobs to run (default: all)")
    parser.add_argument("--module", default="jobs")
    parser.add_argument("--label", default="native")
    parser.add_argument("--room", type=float, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--deterministic", action="store_true")
    parser.add_argument("--timeout", type=int, default=60, help="seconds a run may take")
    parser.add_argument("--traces", type=Path, help="folder to write allocation traces to")
    parser.add_argument("--serve", action="store_true")
    return parser


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    if args.steps < 1 or args.timeout < 1:
        parser.error("--steps and --timeout must be at least 1")
    rows = take_stdout()
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # keeps imports from starting CUDA
    module = importlib.import_module(args.module)
    names = [job.__name__ for job in module.JOBS]
    if unknown := [name for name in args.names if name not in names]:
        parser.error(f"unknown job {unknown[0]!r}; the jobs are {', '.join(names)}")
    if args.serve:
        serve(module, names, args, rows)
        return
    for name in args.names or names:
        for room in args.room:
            print(json.dumps(run(module, name, room, args)), file=rows, flush=True)


if __name__ == "__main__":
    main()
