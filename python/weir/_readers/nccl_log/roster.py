"""Tells which headers belong to one process.

Other output runs into a host's name, and a torn line or a paste cuts it short. So each spelling of host and
pid is tallied alone, and at the end those that the log shows to be pieces of another process are folded into
it. Names that end alike do not show that, even with one pid, which the containers of a job often share.
"""

import re
import string
from collections import defaultdict

from weir._readers import BadInput
from weir._readers.nccl_log.records import Header, Record
from weir._readers.nccl_log.tally import Process

MOST_SPELLINGS, MOST_THREADS, MOST_COMPARED = 100_000, 32, 64


class Spelling:
    def __init__(self, header: Header) -> None:
        self.host, self.pid, self.depth = header.host, header.pid, header.depth  # the least depth
        self.threads = [header.thread]
        self.always_follows = True
        self.process = Process(header.host, header.pid)

    def note(self, header: Header, follows: bool) -> Process:
        self.depth = min(self.depth, header.depth)
        self.always_follows &= follows
        if len(self.threads) < MOST_THREADS and header.thread not in self.threads:
            self.threads.append(header.thread)
        return self.process

    def is_stray_of(self, other: "Spelling") -> bool:
        """A process at the INFO level logs many records, and its rank if the others do."""
        own, whole = self.process, other.process
        slight = (own.records == 1 and whole.records > 2) or bool(whole.ranks and not own.ranks)
        return slight and self.threads[0] in other.threads

    def is_dwarfed_by(self, other: "Spelling") -> bool:
        return self.process.records * 20 < other.process.records

    def is_end_of(self, other: "Spelling") -> bool:
        return self.pid == other.pid and other.host.endswith(self.host)


class Roster:
    def __init__(self) -> None:
        self.spellings: dict[tuple[str, int], Spelling] = {}
        self.unnamed = Process(None, None)
        self.records = self.followers = 0
        self.left_out = 0  # records that may be of any of several processes
        self.real: dict[tuple[str, int], Spelling] = {}
        self.by_thread: defaultdict[str, list[Spelling]] = defaultdict(list)

    def add(self, record: Record) -> None:
        self.records += 1
        self.followers += record.follows
        header = record.header
        process = self.spelling(header).note(header, record.follows) if header else self.unnamed
        process.add(record, self.records)

    def spelling(self, header: Header) -> Spelling:
        if not (found := self.spellings.get(header[:2])):
            if len(self.spellings) == MOST_SPELLINGS:
                raise BadInput(f"it names over {MOST_SPELLINGS:,} processes, which is the most that is read")
            found = self.spellings[header[:2]] = Spelling(header)
        return found

    def owners(self, piece: Spelling) -> list[Spelling]:
        """The processes that it may be a piece of."""
        if not piece.process.has_info():  # NCCL starts a new line for a warning
            return []
        for start in range(1, len(piece.host)):
            whole = self.real.get((piece.host[start:], piece.pid))
            glued = whole and (piece.depth > whole.depth or piece.is_stray_of(whole))
            if whole and glued and not piece.process.differs_from(whole.process):
                return [whole]
        peers = self.by_thread[piece.threads[0]][:MOST_COMPARED]
        peers = [peer for peer in peers if not piece.process.differs_from(peer.process)]
        if self.is_torn():  # the thread's number outlasts the rest of a header
            slight = any(piece.is_stray_of(peer) or piece.is_dwarfed_by(peer) for peer in peers)
            peers = peers if slight or piece.always_follows else []
            return [peer for peer in peers if piece.is_end_of(peer)] or peers
        return [peer for peer in peers if piece.is_end_of(peer) and piece.is_stray_of(peer)]

    def is_torn(self) -> bool:
        """Buffered writers tear a few of each other's lines. If most share a line, the ends were lost."""
        return 0 < self.followers < self.records / 2

    def give(self, piece: Process, owners: list[Process]) -> None:
        if len(owners) == 1:
            owners[0].absorb(piece)
        else:
            self.left_out += piece.records

    def drop_line_numbers(self) -> None:
        """A page's line numbers give each record a host of its own. So does a search for one message in the
        logs of hosts whose names start with a number."""
        groups: defaultdict[tuple[str, int], list[Spelling]] = defaultdict(list)
        for each in self.spellings.values():
            if each.process.records == 1 and each.host[:1].isdigit():
                groups[each.host.lstrip(string.digits), each.pid].append(each)
        for group in groups.values():
            if len(group) < 3 or set.intersection(*(set(+each.process.events) for each in group)):
                continue
            host = group[0].host
            for each in group:
                while not each.host.endswith(host):
                    host = host[1:]
                del self.spellings[each.host, each.pid]
            for each in group:
                header = Header(host, each.pid, each.threads[0], each.depth)
                self.spelling(header).note(header, each.always_follows).absorb(each.process)

    def settle(self) -> list[Process]:
        """Call it once, at the log's end. The order is by host, rank and pid."""
        self.drop_line_numbers()
        for each in sorted(self.spellings.values(), key=likeliest_first):
            if owners := self.owners(each):
                self.give(each.process, [owner.process for owner in owners])
                continue
            self.real[each.host, each.pid] = each
            for thread in each.threads:
                self.by_thread[thread].append(each)
        named = [each.process for each in sorted(self.real.values(), key=in_order)]
        if self.unnamed.records and self.unnamed_is_another(named):
            return [*named, self.unnamed]
        self.give(self.unnamed, named)
        return named

    def unnamed_is_another(self, named: list[Process]) -> bool:
        """Beside named processes, records with no header are pieces unless they tell of a new rank."""
        if len(named) < 2:
            return not named or self.unnamed.differs_from(named[0])
        known = {rank for each in named if each.world >= self.unnamed.world for rank in each.ranks}
        return not known.issuperset(self.unnamed.ranks)


def likeliest_first(each: Spelling) -> tuple[bool, int, int]:
    return each.process.records == 1, each.depth, -each.process.records


def in_order(each: Spelling) -> tuple[str, list[int], int]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), each.host), each.process.ranks[:1], each.pid
