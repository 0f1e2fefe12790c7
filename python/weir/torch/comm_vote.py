"""Lets the ranks of a group decide alike through its store, with no collective and no wait.

Each rank casts its vote before a collective of all ranks that the framework makes anyway, and asks for the
outcome once the host has seen that collective end. By then every vote is in, and a missing one, such as that
of a rank without Weir, is a no. The first rank to ask writes the outcome down, so all get the same.
"""

import collections
import os
import sys

import torch.distributed as dist

# A store may outlive its group, and a new group may take the old one's name.
_held: collections.Counter[str] = collections.Counter()

_STORE_ERRORS = (RuntimeError, OSError)  # with NotImplementedError, from a store of the program's own


def _first_word(store: dist.Store, key: str, mine: str) -> str:
    """What the first rank to come here said."""
    return store.compare_set(key, "", mine).decode(errors="replace")


class _Ballot:
    """A store may outlive the processes too. So it counts each rank's turns under a key, and a round is void
    once a rank has gone on to the next: that rank's vote in it was a dead process's."""

    def __init__(self, store: dist.Store, key: str, rank: int, terms: str | None) -> None:
        self._store, self._rank, self._terms = store, rank, terms
        turn = store.add(f"{key}/turns/{rank}", 1)
        self.key = f"{key}/{turn}"
        if turn > 1:
            store.add(f"{key}/{turn - 1}/void", 1)
        if terms is not None:
            store.add(f"{self.key}/for/{terms}", 1)  # unlike `set`, it returns once the store has it

    def count(self) -> int:
        void = self._store.add(f"{self.key}/void", 0)
        return 0 if void else self._store.add(f"{self.key}/for/{self._terms}", 0)


class Vote:
    """Making one casts it. Every rank of the group makes the same votes on a subject, in the same order.

    `subject` names the buffers, as in "DDP's buckets". Ranks agree only if their `terms` are equal. A rank
    with an `objection` votes no, for that reason. One rank says why a vote failed, unless all objected.
    """

    def __init__(
        self, group: dist.ProcessGroup, subject: str, terms: str = "", objection: str | None = None
    ) -> None:
        self._subject, self._rank, self._size = subject, group.rank(), group.size()
        self._ballots: list[_Ballot] = []
        self._passed: bool | None = False if objection else None
        series = f"weir/{subject}/{group.group_name}/{self._size}"
        _held[series] += 1
        # Either ballot may carry the vote. Turns fall out of step if a rank dies before it has voted, and
        # the nodes' counts of restarts do if one node restarts on account of another.
        restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        try:
            self._store = group.get_group_store()
            for name in (restart, "any"):
                key = f"{series}/{_held[series]}/{name}"
                self._ballots.append(_Ballot(self._store, key, self._rank, None if objection else terms))
            if objection:
                _first_word(self._store, f"{self._ballots[-1].key}/why", f"on rank {self._rank}, {objection}")
        except _STORE_ERRORS as error:
            self._store_failed(error)

    def _say(self, reason: str) -> None:
        line = " ".join(f"weir: {self._subject} stay out of the communication pool: {reason}".split())
        sys.stderr.write(f"{line}\n")

    def _store_failed(self, error: Exception) -> None:
        if self._passed is not False:
            self._say(f"rank {self._rank} cannot use the process group's store: {error}")
        self._passed = False

    def _count(self) -> bool:
        mine = f"no, says {self._rank}"
        for ballot in self._ballots:
            count = ballot.count()
            outcome = _first_word(
                self._store, f"{ballot.key}/outcome", "yes" if count == self._size else mine
            )
            if outcome == "yes":
                self._key = ballot.key
                return True
        if outcome == mine:
            absent = "the others run without Weir, or with another DDP_DISABLE_COMM_MEM or auto_comm"
            self._say(
                _first_word(
                    self._store, f"{ballot.key}/why", f"{count} of {self._size} ranks agree; {absent}"
                )
            )
        return False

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
        word = _first_word(self._store, f"{self._key}/veto", mine)
        if word == mine:
            self._say(mine)
        return word != "none"

    def stands(self) -> bool:
        """Whether a vote that passed has met no veto; it then never will. Ask as late as can be, just before
        the first collective that depends on it."""
        return _first_word(self._store, f"{self._key}/veto", "none") == "none"
