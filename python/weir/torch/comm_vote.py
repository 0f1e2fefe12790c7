"""Lets the ranks of a group decide alike through its store, with no collective and no wait.

Each rank casts its vote before a collective of all ranks that the framework makes anyway, and asks for the
outcome once the host has seen that collective end. By then every vote is in, and a missing one, such as that
of a rank without Weir, is a no. The first rank to ask closes the round and writes the outcome down for all.

A store may outlive the processes, and after a restart the nodes need not agree on how many there have been.
So a vote goes to the first round under its key that is still open.
"""

import collections
import itertools
import sys

import torch.distributed as dist

# A store may outlive its group too, and a new group may take the old one's name.
_held: collections.Counter[str] = collections.Counter()

_STORE_ERRORS = (RuntimeError, OSError)  # with NotImplementedError, from a store of the program's own
_ABSENT = "the others run without Weir, or with other settings (DDP_DISABLE_COMM_MEM, auto_comm)"


class Vote:
    """Making one casts it. Every rank of the group makes the same votes on a subject, in the same order.

    `subject` names the buffers, as in "DDP's buckets". Ranks agree only if their `terms` are equal. A rank
    with an `objection` votes no, for that reason. One rank says why a vote failed, unless all objected and
    none of them was to `always_tell`.
    """

    def __init__(
        self,
        group: dist.ProcessGroup,
        subject: str,
        terms: str = "",
        objection: str | None = None,
        always_tell: bool = False,
    ) -> None:
        self._subject, self._rank, self._size = subject, group.rank(), group.size()
        self._choice = "against" if objection else f"for {terms}"
        self._passed: bool | None = False if objection and not always_tell else None
        series = f"weir/{subject}/{group.group_name}/{self._size}"
        _held[series] += 1
        try:
            self._store = group.get_group_store()
            rounds = (f"{series}/{_held[series]}/{number}" for number in itertools.count())
            self._key = next(each for each in rounds if not self._store.add(f"{each}/closed", 0))
            self._cast(objection)
        except _STORE_ERRORS as error:
            self._store_failed(error)

    def _add(self, name: str, amount: int) -> int:
        """Unlike `set`, it returns only once the store has it."""
        return self._store.add(f"{self._key}/{name}", amount)

    def _first_word(self, name: str, mine: str) -> str:
        """What the first rank to come here said."""
        return self._store.compare_set(f"{self._key}/{name}", "", mine).decode(errors="replace")

    def _cast(self, objection: str | None) -> None:
        """The rank's last process may have voted in this round and died. A repeated vote counts once."""
        if self._first_word(f"choice/{self._rank}", self._choice) != self._choice:
            objection = objection or "the settings have changed since the restart"
        if objection:
            self._first_word("outcome", f"on rank {self._rank}, {objection}")
        elif self._add(f"voted/{self._rank}", 1) == 1:
            self._add(self._choice, 1)

    def _say(self, reason: str) -> None:
        line = " ".join(f"weir: {self._subject} stay out of the communication pool: {reason}".split())
        sys.stderr.write(f"{line}\n")

    def _store_failed(self, error: Exception) -> None:
        if self._passed is not False:
            self._say(f"rank {self._rank} cannot use the process group's store: {error}")
        self._passed = False

    def _count(self) -> bool:
        is_first, count = self._add("closed", 1) == 1, self._add(self._choice, 0)
        mine = "yes" if count == self._size else f"{count} of {self._size} ranks agree; {_ABSENT}"
        outcome = self._first_word("outcome", mine)
        if is_first and outcome != "yes":
            self._say(outcome)
        return outcome == "yes"

    def passed(self) -> bool:
        """Whether every rank voted yes. Ask at the same point of the program on all ranks, once the host has
        seen the end of a collective that each entered after voting. A broadcast does not show that."""
        if self._passed is None:
            try:
                self._passed = self._count()
            except _STORE_ERRORS as error:
                self._store_failed(error)
        return bool(self._passed)

    def veto(self, reason: str) -> bool:
        """Takes back a vote that passed, for a step that could not be tried before it. Gives False if that
        comes too late, because a rank has found that the vote `stands`."""
        mine = f"on rank {self._rank}, {reason}"
        word = self._first_word("veto", mine)
        if word == mine:
            self._say(mine)
        return word != "none"

    def stands(self) -> bool:
        """Whether a vote that passed has met no veto; it then never will. Ask as late as can be, just before
        the first collective that depends on it. The process that holds the store may have ended by then."""
        try:
            return self._first_word("veto", "none") == "none"
        except _STORE_ERRORS:
            return True
