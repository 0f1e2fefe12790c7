"""Shows what each rule of the compute pool's policy is worth. It builds Weir without one rule at a time,
replays every trace, those of ROOMS on a crowded card too, and prints the one that suffers most. All figures
are simulated, and it needs no GPU.

    python bench/rules.py [RULE...]

The exit status is 1 if a rule could go and no trace would suffer. Rules that only prevent a hang or a failure
have tests instead. A replay cannot judge a rule that changes the job's own timing, so keep a build without it
and run the job on a GPU:

    python bench/rules.py sparing_their_holes --tree /tmp/without
    python bench/compare.py fsdp1 --room 1.01 --allocators weir --steps 21 --weir /tmp/without/build/bin/weir
"""

import argparse
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import replays
from report import aligned
from runs import MIB
from servers import Row

ROOT = Path(__file__).resolve().parents[1]
POLICY = "pools/compute/policy.c"
NOTICEABLE = 1.1  # times the calls, the waits or the waste
# Times the live bytes. A recording that was made in a room is replayed only in this one.
ROOMS = {"fsdp1.weir": 1.05, "fsdp2.weir": 1.025, "prefetch.weir": 1.5, "fsdp1_room_1.01.weir": 1.025}

# The text of policy.c that each is turned off by replacing.
RULES = {
    "slack": ("fraction_of(peak, options->slack) + MARGIN", "0"),
    "page_follows_the_pool": ("max_u64((peak + PAGE_BASE) / PAGES_A_POOL", "max_u64(0"),
    "pages_for_few_blocks": ("peak / blocks / blocks", "0"),
    "pages_for_a_storm": ("storm ? peak / STORM_PAGES : 0", "0"),
    "pages_for_wide_blocks": ("among_streams && at->size >= wide", "false"),
    "pages_for_loading": ("at->live >= LOADING &&", "false &&"),
    "setting_apart": ("at->size >= PAGES_APART * page;", "false;"),
    "sparing_their_holes": ("careful = wide", "careful = 0"),
    "sparing_only_what_recurs": (" && at->recurs", ""),
    "looking_ahead": ("looks_ahead = among_streams", "looks_ahead = false"),
    "views": ("if (!tried->view &&", "if (false &&"),
    "views_for_every_move": ("views <= VIEW_TRIES", "false"),
    "credit_for_settling": ("at->trades ? 0 : settling", "0"),
    "less_credit_for_few_blocks": ("history->most_blocks * history->most_blocks / SHORT_STEPS", "UINT64_MAX"),
    "no_credit_while_trading": ("at->trades ? 0 : settling", "settling"),
    "widening_for_a_storm": ("    if (owed)\n", "    if (false)\n"),
    "widening_for_a_long_storm": ("excess(owed, at->idle_pages)", "0"),
    "widening_for_a_creep": ("creep->rises >= CREEP_RISES", "false"),
    "setting_streams_aside": ("at->freed_by_stream / LESSER", "0"),
    "back_pressure": ("if (limits.holds_back &&", "if (false &&"),
    "back_pressure_when_overgrown": ("(overgrown ||", "(false ||"),
    "reining_streams_in": ("at->habits.reined &&", "false &&"),
}
NEED_A_GPU = {"sparing_their_holes"}


def replay_with(policy: str, tree: Path) -> dict[str, Row]:
    (tree / POLICY).write_text(policy)
    command = ["cmake", "--build", str(tree / "build"), "--parallel", "4", "--target", "weir_command"]
    subprocess.run(command, check=True, capture_output=True)
    weir = tree / "build/bin/weir"
    rows = {name: row for name, row in replays.measure(weir, []).items() if "_room_" not in name}
    for name, room in ROOMS.items():
        source = replays.TRACES / f"{name}.gz"
        capacity = int(replays.replay(weir, source, "--outside=0")["peak_live_bytes"] * room)
        rows[f"{name}, room {room}"] = replays.replay(weir, source, "--outside=0", f"--capacity={capacity}")
    return rows


def costs(row: Row) -> dict[str, int]:
    waste = (row["peak_reserved_bytes"] - row["peak_live_bytes"]) // MIB
    return {"map calls": row["map_calls"], "MiB beyond live": waste, "waits": row["host_waits"]}


def worst(base: dict[str, Row], without: dict[str, Row]) -> tuple[float, list[str]]:
    """Small figures are noise, so 64 is added to both sides."""
    if failed := [trace for trace in base if "error" in without[trace]]:
        return math.inf, [failed[0], "outcome", "fits", without[failed[0]]["error"][:40]]
    return max(
        ((now + 64) / (was + 64), [trace, figure, str(was), str(now)])
        for trace in base
        for (figure, was), now in zip(costs(base[trace]).items(), costs(without[trace]).values(), strict=True)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="RULE", help=f"any of {', '.join(RULES)}")
    parser.add_argument("--tree", type=Path, help="a new folder that keeps the build without the last rule")
    args = parser.parse_args()
    names = args.names or [name for name in RULES if name not in NEED_A_GPU]
    if args.tree and args.tree.exists():
        parser.error(f"{args.tree} exists already")
    if unknown := [name for name in names if name not in RULES]:
        parser.error(f"unknown rule {unknown[0]!r}")
    policy = (ROOT / POLICY).read_text()
    table, idle = [["without", "trace", "figure", "with", "without"]], []
    with tempfile.TemporaryDirectory() as folder:
        tree = args.tree or Path(folder) / "weir"
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "build", "build-*", "tests"))
        subprocess.run(
            ["cmake", "-S", tree, "-B", tree / "build", "-DWEIR_EXTRAS=OFF"], check=True, capture_output=True
        )
        base = replay_with(policy, tree)
        for name in names:
            harm, row = worst(base, replay_with(policy.replace(*RULES[name]), tree))
            table.append([name, *row])
            idle += [name] * (harm < NOTICEABLE and name not in NEED_A_GPU)
    print("Rules (SIMULATED)", *aligned(table), *(f"No trace needs {name}" for name in idle), sep="\n")
    return bool(idle)


if __name__ == "__main__":
    sys.exit(main())
