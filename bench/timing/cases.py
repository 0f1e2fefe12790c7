"""What is measured, and the targets."""

from typing import NamedTuple

KIB, MIB, GIB = 2**10, 2**20, 2**30


class Shape(NamedTuple):
    """The fields of shape.h, in its order."""

    live: int = 1000
    least: int = 256
    most: int = 16 * MIB
    threads: int = 1
    streams: int = 1
    retained: int = 1


class Entry(NamedTuple):
    """One row of a case. Rows with the same allocator share a process."""

    name: str
    allocator: str
    shape: Shape = Shape()


class Target(NamedTuple):
    """Bounds the ratio of two rows' median times."""

    text: str
    over: str
    under: str
    least: float | None = None
    most: float | None = None


class Case(NamedTuple):
    name: str
    title: str
    entries: list[Entry]
    targets: list[Target]
    whole_run: tuple[str, int] | None = None  # a function that times a run from nothing, and its length
    unit: str = "ns"
    most_rounds: int | None = None


def _pytorch(shape: Shape) -> list[Entry]:
    return [
        Entry("Weir", "torch-weir", shape),
        Entry("native", "torch-native", shape),
        Entry("expandable segments", "torch-expandable", shape),
        Entry("backend:cudaMallocAsync", "torch-async", shape),
    ]


_GROWTH = Shape(least=2 * MIB, most=512 * MIB)

# Growth ends PyTorch's cases, since an allocator may remember its peak. The slowest case is last, so that a
# short budget loses no other.
CASES = [
    Case(
        "c",
        "Allocate + free in C, 1,000 live blocks",
        [
            Entry("Weir", "weir"),
            Entry("Weir, stream not retained", "weir", Shape(retained=0)),
            Entry("cudaMallocAsync", "async"),
            Entry("RMM's pool", "rmm"),
        ],
        [Target("In C: at least 10 x as fast as cudaMallocAsync", "cudaMallocAsync", "Weir", least=10)],
    ),
    Case(
        "streams",
        "Weir in C, 1,000 live blocks, by streams",
        [Entry(f"{n} stream{'s' * (n > 1)}", "weir", Shape(streams=n)) for n in (1, 4, 16, 64)],
        [Target("64 streams: at most 3 x the cost", "64 streams", "1 stream", most=3)],
    ),
    Case(
        "cupy",
        "Through CuPy, 1,000 live blocks",
        [Entry("Weir", "cupy-weir"), Entry("CuPy's pool", "cupy-pool")],
        [],
    ),
    Case(
        "torch",
        "Through PyTorch, 1,000 live blocks, the second pass of 50,000 pairs",
        _pytorch(Shape()),
        [Target("Through PyTorch: at least 5 x as fast as native", "native", "Weir", least=5)],
        ("second_pass", 50_000),
    ),
    Case(
        "threads",
        "Through PyTorch, 4 threads with 250 live blocks each",
        _pytorch(Shape(threads=4)),
        [Target("From 4 threads: at least 20 x as fast as native", "native", "Weir", least=20)],
    ),
    Case(
        "growth",
        "Growing from nothing to 40 GiB through PyTorch",
        [Entry("Weir", "torch-weir", _GROWTH), Entry("expandable segments", "torch-expandable", _GROWTH)],
        [Target("Growth: no slower than expandable segments", "Weir", "expandable segments", most=1)],
        ("grow", 40 * GIB),
        unit="ms",
        most_rounds=3,
    ),
    Case(
        "blocks",
        "Weir in C, by live blocks of 256 B to 4 KiB",
        [Entry(f"{n:,} live", "weir", Shape(live=n, most=4 * KIB)) for n in (10**3, 10**4, 10**5, 10**6)],
        [Target("1,000,000 live blocks: at most 3 x the cost", "1,000,000 live", "1,000 live", most=3)],
    ),
]
