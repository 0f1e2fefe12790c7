"""The rows that the jobs give, one a run, sorted by the work that they did."""

from typing import NamedTuple

from servers import Row

GIB = 1 << 30
MIB = 1 << 20


class Case(NamedTuple):
    """Runs that did the same work. They made at least `steps` timed steps."""

    job: str
    room: float
    deterministic: bool
    steps: int
    seed: int
    contest: bool = False

    def __str__(self) -> str:
        return f"{self.job}{f' room {self.room:g}' * bool(self.room)}{' det' * self.deterministic}"


Runs = dict[str, list[Row]]  # by allocator
Cases = dict[Case, Runs]


def group(rows: list[Row]) -> Cases:
    """A run that was interrupted keeps its figures in its row, and counts for nothing."""
    cases: Cases = {}
    for row in rows:
        case = Case(**{field: row[field] for field in Case._fields if field in row})
        if "unfinished" not in row:
            attempts = cases.setdefault(case, {}).setdefault(row["allocator"], [])
            attempts.append(row | {"repeat": len(attempts)})  # files of several commands can then be joined
    return cases


def only(cases: Cases, *, contests: bool) -> Cases:
    return {case: runs for case, runs in cases.items() if case.contest == contests}


def finished(rows: list[Row]) -> list[Row]:
    return [row for row in rows if "error" not in row]
