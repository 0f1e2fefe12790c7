"""The targets for packing, judged by `weir replay`. Every figure here is simulated, and none is a time."""

import gzip
import json
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from report import aligned
from runs import GIB, MIB
from servers import Row
from verdicts import MISSED, NO_DATA, Check, Finding, few_addresses, held, settles, within

TRACES = Path(__file__).resolve().parent / "traces"
SYNTHETIC = ["kv_concat", "loop 200", "loop 10", "small_then_large", "weights", "scales", "volumes"]


def trace_text(source: Path | str) -> bytes:
    if isinstance(source, str):
        return subprocess.check_output([sys.executable, TRACES / "synthetic.py", *source.split()])
    return gzip.decompress(source.read_bytes()) if source.suffix == ".gz" else source.read_bytes()


def replay(weir: Path, source: Path | str, *options: str) -> Row:
    try:
        command = [str(weir), "replay", "-", "--json", *options]
        done = subprocess.run(command, input=trace_text(source), capture_output=True, check=False)
    except (OSError, EOFError) as error:
        return {"error": str(error)}
    if done.returncode != 0:
        return {"error": f"status {done.returncode}: {done.stderr.decode(errors='replace').strip()}"}
    return {key: value for key, value in json.loads(done.stdout).items() if key != "devices"}


def measure(weir: Path, more: list[Path]) -> dict[str, Row]:
    sources: dict[str, Path | str] = {name: name for name in SYNTHETIC}
    sources |= {path.name.removesuffix(".trace.gz"): path for path in sorted(TRACES.glob("*.trace.gz"))}
    sources |= {path.name.removesuffix(".gz"): path for path in sorted(TRACES.glob("*.weir.gz"))}
    sources |= {str(path): path for path in more}
    with ThreadPoolExecutor(4) as pool:
        return dict(
            zip(sources, pool.map(lambda source: replay(weir, source), sources.values()), strict=True)
        )


def few_calls(row: Row, most: float) -> Finding:
    return held(row["map_calls"] <= most, f"{row['map_calls']} map calls, at most {int(most)}")


def findings(name: str, rows: dict[str, Row]) -> Iterator[Finding]:
    row = rows[name]
    if "error" in row:
        yield Finding(MISSED, f"the replay failed: {row['error'][:200]!r}")
        return
    reserved, live = row["peak_reserved_bytes"], row["peak_live_bytes"]
    if name == "kv_concat":
        yield from (few_calls(row, 5000), within(reserved, live, 1.02, 96))
    elif name == "loop 200":
        early = rows["loop 10"].get("map_calls")
        yield Finding(NO_DATA, "loop 10 failed") if early is None else settles(row["map_calls"] - early)
        yield from (within(reserved, live, 1.02, 96), few_addresses(row.get("mapped_bytes"), live))
    elif name == "small_then_large":
        yield within(reserved, live, 1.01, 96)
    elif name == "scales":
        yield from (few_calls(row, 2000), within(reserved, live, 1.25, 0))
    elif name not in ("loop 10", "volumes") and not name.endswith(".weir"):  # those jobs are judged on a GPU
        yield from (within(reserved, live, 1.005, 64), few_calls(row, 1500 + 200 * live / GIB))


def checks(rows: dict[str, Row]) -> list[Check]:
    targets = {
        "kv_concat": "kv_concat",
        "loop 200": "fixed",
        "loop 10": "fixed",
        "small_then_large": "loose",
        "scales": "loose",
    }
    return [
        Check(targets.get(name, "replay"), name, "weir", verdict, f"simulated: {text}")
        for name in rows
        for verdict, text in findings(name, rows)
    ]


def lines(rows: dict[str, Row]) -> list[str]:
    table = [["trace", "live GiB", "MiB beyond that", "map calls"]]
    for name, row in rows.items():
        if "error" not in row:
            live, reserved = row["peak_live_bytes"], row["peak_reserved_bytes"]
            table.append([name, f"{live / GIB:.2f}", f"{(reserved - live) / MIB:.0f}", str(row["map_calls"])])
    return ["Replays (SIMULATED)", *aligned(table), ""]
