"""From the turns to medians, verdicts, a table and a plot."""

import statistics
from pathlib import Path
from typing import Any

from timing.cases import Case, Target

Json = dict[str, Any]

NOT_HARDWARE = "NOT HARDWARE: these are host times on the simulator, and no target is judged."


def summary(turns: list[Json]) -> Json:
    times = [turn["mean_ns"] for turn in turns]
    q1, median, q3 = statistics.quantiles(times, method="inclusive") if len(times) > 1 else times * 3
    figures = {"median_ns": median, "q1_ns": q1, "q3_ns": q3, "least_ns": min(times), "most_ns": max(times)}
    singles = [key for key in ("p50_ns", "p99_ns", "clock_ns") if key in turns[0]]
    return figures | {key: statistics.median(turn[key] for turn in turns) for key in singles}


def judge(target: Target, rows: Json, simulated: bool) -> Json:
    """A row that failed part of the way keeps its turns, but meets no target."""
    over, under = rows[target.over], rows[target.under]
    if not all(row["turns"] and "failed" not in row for row in (over, under)):
        return {"target": target.text, "ratio": None, "verdict": "no data"}
    ratio = over["median_ns"] / under["median_ns"]
    met = (target.least is None or ratio >= target.least) and (target.most is None or ratio <= target.most)
    verdict = "not judged" if simulated else "met" if met else "MISSED"
    return {"target": target.text, "ratio": ratio, "verdict": verdict}


def conclude(case: Case, rows: Json, simulated: bool) -> Json:
    rows = {name: row | (summary(row["turns"]) if row["turns"] else {}) for name, row in rows.items()}
    targets = [judge(target, rows, simulated) for target in case.targets]
    return {"title": case.title, "unit": case.unit, "rows": rows, "targets": targets}


def _in_unit(case: Json, row: Json, key: str) -> float:
    return float(row[f"{key}_ns"]) / (1e6 if case["unit"] == "ms" else 1)


def _row_text(case: Json, row: Json) -> str:
    text = ""
    if row["turns"]:
        cell = {key[:-3]: f"{_in_unit(case, row, key[:-3]):,.0f}" for key in row if key.endswith("_ns")}
        text = f"{cell['median']:>9}{cell['q1'] + '-' + cell['q3']:>17}"
        text += f"{cell['least'] + '-' + cell['most']:>17}{cell.get('p50', ''):>9}{cell.get('p99', ''):>10}"
        text += f"{len(row['turns']):>7}"
    for key, word in (("missing", "MISSING"), ("failed", "FAILED")):
        if key in row:
            text += f"  {word}: {' '.join(row[key].split())[:300]}"
    return text


def heading(results: Json) -> str:
    facts = [results["device"] or "no device", *results["versions"], f"{results['build_type']} build"]
    return ", ".join(facts) + (f"\n{NOT_HARDWARE}" if results["simulated"] else "")


def table(results: Json) -> str:
    lines = [heading(results), *results["notes"]]
    columns = f"{'median':>9}{'quartiles':>17}{'range':>17}{'p50':>9}{'p99':>10}{'turns':>7}"
    for case in results["cases"].values():
        lines += [
            "",
            f"{case['title']} ({'ms' if case['unit'] == 'ms' else 'ns a pair'})",
            " " * 28 + columns,
        ]
        lines += [f"  {name:<26}{_row_text(case, row)}" for name, row in case["rows"].items()]
    lines += ["", "p50 and p99 are of single pairs, and include one reading of the clock.", "", "Targets"]
    for case in results["cases"].values():
        for target in case["targets"]:
            ratio = "" if target["ratio"] is None else f"{target['ratio']:.2f} x"
            lines.append(f"  {target['target']:<52}{ratio:>10}  {target['verdict']}")
    return "\n".join(lines) + "\n"


def draw_case(axes: Any, case: Json) -> None:
    for place, row in enumerate(case["rows"].values()):
        if not row["turns"]:
            word = "missing" if "missing" in row else "failed"
            axes.text(0.01, place, word, va="center", transform=axes.get_yaxis_transform())
            continue
        median, q1, q3 = (_in_unit(case, row, key) for key in ("median", "q1", "q3"))
        colour = "#2a6fb0" if "weir" in row["allocator"] else "#a0a0a0"
        axes.barh(place, median, xerr=[[max(0, median - q1)], [max(0, q3 - median)]], color=colour)
        text = f"  {median:,.0f}" + (f" (p99 {row['p99_ns']:,.0f})" if "p99_ns" in row else "")
        axes.text(q3, place, text, va="center", fontsize=9)
    axes.set_yticks(range(len(case["rows"])), list(case["rows"]))
    axes.set_ylim(len(case["rows"]) - 0.5, -0.5)
    axes.set_xlim(0, axes.get_xlim()[1] * 1.5)
    verdicts = [f"{one['ratio']:.2f} x, {one['verdict']}" for one in case["targets"] if one["ratio"]]
    axes.set_title("\n".join([case["title"], *verdicts]), fontsize=10, loc="left")
    axes.set_xlabel(f"{'ms' if case['unit'] == 'ms' else 'ns a pair'}: median and quartiles")
    axes.spines[["top", "right"]].set_visible(False)


def figure_class() -> Any:
    """Gives None without matplotlib."""
    try:
        from matplotlib.figure import Figure  # type: ignore[import-not-found, unused-ignore]
    except ImportError:
        return None
    return Figure


def plot(results: Json, path: Path) -> None:
    cases = list(results["cases"].values())
    lines = (len(cases) + 1) // 2
    figure = figure_class()(figsize=(14, 0.6 + 2.6 * lines), layout="constrained")
    figure.suptitle(heading(results))
    for index, case in enumerate(cases):
        draw_case(figure.add_subplot(lines, 2, index + 1), case)
    figure.savefig(path, dpi=100)
