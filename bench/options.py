"""What the command lines of the benchmarks share: options, and the exit status."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from servers import RIVALS, ServerError, is_weir

BUILD = Path(os.environ.get("WEIR_BUILD_DIR", Path(__file__).resolve().parents[1] / "build"))


def allocator(text: str) -> str:
    if text not in RIVALS and not is_weir(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not {', '.join(RIVALS)}, weir or weir=CONF")
    return text


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def not_negative(text: str) -> float:
    if not 0 <= float(text) < 1e6:
        raise argparse.ArgumentTypeError("must be from 0 to below a million")
    return float(text)


def job_parser(description: str, budget: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    names = (
        f"any of {', '.join(RIVALS)} (backend:cudaMallocAsync), weir, and weir=CONF, which adds to WEIR_CONF"
    )
    add("--allocators", type=allocator, nargs="+", default=["weir", *RIVALS], help=names)
    add("--steps", type=positive, default=12, help="the fewest timed steps (default: 12)")
    extra = "seconds of further steps for a job whose intervals are wider than 1%% (default: 8)"
    add("--extra", type=not_negative, default=8, help=extra)
    add("--apart", action="store_true", help="give each run the card to itself, with no turns")
    add("--repeats", type=positive, help="fresh runs of each case (default: 1 of a job, 3 of a contest)")
    add("--seed", type=int, default=0)
    add("--timeout", type=positive, default=60, help="seconds that one stage or turn of a run may take")
    add("--budget", type=not_negative, default=budget, help="seconds after which no case starts")
    add("--module", default="jobs", help="the module that holds JOBS")
    add("--weir", type=Path, default=BUILD / "bin/weir", help="the command, in its build folder")
    return parser


def exit_status(name: str, benchmark: Callable[[], bool]) -> int:
    """Runs a benchmark, which returns whether it went well."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its processes are stopped too
    try:
        return 0 if benchmark() else 1
    except (OSError, ServerError, ValueError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 2
