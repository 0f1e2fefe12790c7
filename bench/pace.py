"""Compares step times. Shapes vary by step, so each is set against the same step of another run."""

import math
import statistics
from typing import NamedTuple

from servers import Row

BLOCK = 3  # steps; neighbours share a turn and the host's mood, so they count as one sample
STUDENT = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)  # at 97.5%, by degrees of freedom


class Ratio(NamedTuple):
    """Of total times, which a rare stall moves and a median would hide, with its 95% interval."""

    value: float
    low: float
    high: float
    steps: int
    apart: bool  # the runs took no turns together, so drift between them may pass for a difference

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f}, n={self.steps}{', apart' * self.apart})"


def student(freedom: int) -> float:
    return STUDENT[freedom - 1] if freedom <= len(STUDENT) else 1.96 + 2.7 / freedom


def paired(over: list[Row], under: list[Row], field: str) -> list[tuple[Row, Row]]:
    others = {row[field]: row for row in under if field in row}
    return [(row, others[row[field]]) for row in over if row.get(field) in others]


def ratio(over: list[Row], under: list[Row]) -> Ratio | None:
    """Pairs the runs that took turns together, or else those of a repeat, over the steps that both made."""
    together = paired(over, under, "group")
    blocks, steps = [], 0
    for row, other in together or paired(over, under, "repeat"):
        pairs = list(zip(row["step_ms"], other["step_ms"], strict=False))
        steps += len(pairs)
        for at in range(0, len(pairs), BLOCK):
            blocks.append([sum(times) for times in zip(*pairs[at : at + BLOCK], strict=True)])
    if not (total := sum(theirs for _, theirs in blocks)):
        return None
    value = sum(ours for ours, _ in blocks) / total
    if len(blocks) == 1:
        return Ratio(value, 0, math.inf, steps, not together)
    spread = statistics.stdev(ours - value * theirs for ours, theirs in blocks)
    half = student(len(blocks) - 1) * spread * math.sqrt(len(blocks)) / total
    return Ratio(value, max(value - half, 0), value + half, steps, not together)
