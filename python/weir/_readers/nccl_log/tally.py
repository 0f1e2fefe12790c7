"""What the records of one process say."""

from collections import Counter

from weir._readers.nccl_log import messages
from weir._readers.nccl_log.records import Record, without_next

MOST_RANKS, LONGEST_WARNING = 64, 255


class Process:
    def __init__(self, host: str | None, pid: int | None) -> None:
        self.host, self.pid = host, pid  # None for records with no header
        self.version: tuple[int, ...] = ()
        self.world = 0  # the size of its largest communicator, if it logged one
        self.ranks: list[int] = []  # its own, in communicators of that size
        self.records = 0
        self.events: Counter[str] = Counter()
        self.first_warning: tuple[int, str] | None = None  # with its place among the log's records

    def add(self, record: Record, place: int) -> None:
        self.records += 1
        if record.warning:
            self.events["warning"] += 1
            self.first_warning = self.first_warning or (place, without_next(record.message)[:LONGEST_WARNING])
        if not (found := messages.event_in(record.message, record.next_line)):
            return
        event = str(found.lastgroup)
        self.events[event] += 1
        if event in messages.OF_REG and not record.warning:
            self.events["of_reg"] += 1
        elif event == "rank":
            self.events["leads"] += found["own"] == "0"
            self.add_rank(int(found["own"]), int(found["world"]))
        elif event == "version":
            self.version = self.version or messages.version_in(record.message)

    def add_rank(self, rank: int, world: int) -> None:
        if world > self.world:
            self.world, self.ranks = world, []
        if world == self.world and rank not in self.ranks and len(self.ranks) < MOST_RANKS:
            self.ranks.append(rank)

    def absorb(self, other: "Process") -> None:
        self.version = self.version or other.version
        self.records += other.records
        self.events += other.events
        self.first_warning = min(filter(None, (self.first_warning, other.first_warning)), default=None)
        for rank in other.ranks:
            self.add_rank(rank, other.world)

    def has_info(self) -> bool:
        return self.records > self.events["warning"]

    def differs_from(self, other: "Process") -> bool:
        """Whether both logged their ranks, and this has one that the other lacks."""
        return 0 < other.world <= self.world and (
            other.world < self.world or not set(self.ranks) <= set(other.ranks)
        )
