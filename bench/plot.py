"""One picture of targets.py's results: the jobs' memory and step times, and the calls."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from servers import Row, is_weir
from timing import figures

COLOURS = {"expandable": "#e08a1e", "native": "#808080", "async": "#3a9a5c"}
WEIR_COLOUR = "#2a6fb0"
Panel = tuple[Callable[[Any, Any], None], Any]  # how to draw it, and what


def placed(axes: Any, jobs: list[Row]) -> list[tuple[float, Row, dict[str, str]]]:
    """Gives each row its height on the axes, its colour, and once for each allocator its label."""
    cases = list(dict.fromkeys(row["case"] for row in jobs))
    names = list(dict.fromkeys(row["allocator"] for row in jobs))
    axes.set_yticks(range(len(cases)), cases)
    axes.set_ylim(len(cases) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    found, unlabelled = [], set(names)
    for row in jobs:
        name = row["allocator"]
        style = {"color": WEIR_COLOUR if is_weir(name) else COLOURS[name]}
        style["label"] = name.replace("$", r"\$") if name in unlabelled else ""
        unlabelled.discard(name)
        found.append(
            (cases.index(row["case"]) + 0.8 * ((names.index(name) + 0.5) / len(names) - 0.5), row, style)
        )
    return found


def draw_memory(axes: Any, jobs: list[Row]) -> None:
    for height, row, style in placed(axes, jobs):
        ratio = row["reserved_bytes"] / max(row["live_bytes"], 1)
        axes.plot([1, ratio], [height, height], marker="o", markevery=[1], **style)
        axes.annotate(f"{ratio:.3f}", (ratio, height), (6, -3), textcoords="offset points", fontsize=8)
    axes.set_xscale("log")
    axes.set_xlabel("peak reserved ÷ peak live")
    axes.legend()


def draw_pace(axes: Any, jobs: list[Row]) -> None:
    for height, row, style in placed(axes, jobs):
        value, low, high = (row["against"][key] for key in ("value", "low", "high"))
        axes.errorbar(value, height, xerr=[[value - low], [min(high - value, value)]], fmt="o", **style)
    axes.axvline(1, color="black", linewidth=0.5)
    axes.axvline(1.005, color="black", linewidth=0.5, linestyle="--")
    axes.set_xlabel("Weir's step time ÷ the other's, with its 95% interval (dashed: 1.005)")
    axes.legend()


def draw_replays(axes: Any, replays: dict[str, Row]) -> None:
    names = [Path(name).name.replace("$", r"\$") for name in replays]
    waste = [
        100 * (row["peak_reserved_bytes"] / max(row["peak_live_bytes"], 1) - 1) for row in replays.values()
    ]
    axes.barh(range(len(names)), waste, color=WEIR_COLOUR, tick_label=names)
    axes.invert_yaxis()
    axes.set_xlabel("SIMULATED replays: % reserved beyond peak live")
    axes.spines[["top", "right"]].set_visible(False)


def plot(results: Row, title: str, path: Path) -> None:
    jobs = [row for row in results["jobs"] if row["runs"]]
    replays = {name: row for name, row in results["replays"].items() if "error" not in row}
    tall: list[Panel] = [(draw_memory, jobs), (draw_pace, [row for row in jobs if "against" in row])]
    short: list[Panel] = [(figures.draw_case, case) for case in results["calls"].get("cases", {}).values()]
    tall, short = [each for each in tall if each[1]], [*short, (draw_replays, replays)] if replays else short
    heights = [6.0] * bool(tall) + [2.6] * ((len(short) + 1) // 2) or [1.0]
    figure = figures.figure_class()(figsize=(14, 0.6 + sum(heights)), layout="constrained")
    figure.suptitle(title)
    grid = figure.add_gridspec(len(heights), 2, height_ratios=heights)
    for place, (draw, data) in [*enumerate(tall), *enumerate(short, 2 * bool(tall))]:
        draw(figure.add_subplot(grid[place]), data)
    figure.savefig(path, dpi=100)
