"""Votes among ranks that take turns in one process, and the grounds on which a rank objects."""

import collections
import contextlib
import io
import os
from unittest import mock

import torch
import torch.distributed as dist

from weir.torch import comm_paths, comm_vote


class Rank:
    """A process, and its view of a group of two."""

    group_name = "0"

    def __init__(self, store, number):
        self.get_group_store, self.rank, self.size = lambda: store, lambda: number, lambda: 2
        self.held = collections.Counter()

    def vote(self, **options):
        comm_vote._held = self.held
        return comm_vote.Vote(self, "buffers", **options)


def started(store):
    return [Rank(store, 0), Rank(store, 1)]


def outcome(votes):
    """The answers, and how many lines were printed."""
    with contextlib.redirect_stderr(io.StringIO()) as said:
        return [vote.passed() for vote in votes], said.getvalue().count("\n")


def held_by(ranks, **options):
    return outcome([rank.vote(**options) for rank in ranks])


YES, NO = ([True, True], 0), ([False, False], 1)


def one_process_on_each_rank():
    first, second = ranks = started(dist.HashStore())
    assert [held_by(ranks), held_by(ranks)] == [YES, YES]
    assert outcome([first.vote(terms="a"), second.vote(terms="b")]) == NO
    assert outcome([first.vote(objection="no\nroom"), second.vote()]) == NO
    assert held_by(ranks, objection="off") == ([False, False], 0)
    assert held_by(ranks, objection="sparse", always_tell=True) == NO
    early = first.vote()
    assert outcome([early]) == ([False], 1)
    assert outcome([second.vote()]) == ([False], 1)  # it has come too late


def restarts_on_one_store():
    store = dist.HashStore()
    assert [held_by(started(store)), held_by(started(store))] == [YES, YES]
    assert held_by(started(store)[:1]) == ([False], 1)  # the other now runs without Weir
    assert held_by(started(store)) == YES

    started(store)[0].vote()  # and the other dies first
    assert held_by(started(store)) == YES
    started(store)[0].vote()
    assert held_by(started(store)[:1]) == ([False], 1)
    started(store)[0].vote(terms="old")
    first, second = started(store)
    assert outcome([second.vote(terms="old"), first.vote(terms="new")]) == NO


def vetoes():
    ranks = started(dist.HashStore())
    for in_time in (True, False):
        first, second = votes = [rank.vote() for rank in ranks]
        assert outcome(votes) == YES
        assert in_time or first.stands()
        assert second.veto("refused") == in_time
        assert first.stands() != in_time


def a_store_that_fails():
    broken = mock.Mock(**{"add.side_effect": dist.DistNetworkError("closed")})
    assert held_by(started(broken))[0] == [False, False]
    store = mock.Mock(wraps=dist.HashStore())
    votes = [rank.vote() for rank in started(store)]
    assert outcome(votes) == YES
    store.compare_set.side_effect = dist.DistNetworkError("closed")
    assert all(vote.stands() for vote in votes)


def is_willing(gpus=1, multicast=False, cards=0, gathers=False, **variables):
    files = {"/sys/class/infiniband/*": ["card"] * cards}
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch("torch.cuda.device_count", lambda: gpus),
        mock.patch("glob.glob", lambda pattern: files.get(pattern, [])),
        mock.patch.object(
            comm_paths, "_device_has", lambda which, _: multicast or which != comm_paths._MULTICAST
        ),
    ):
        return comm_paths.objection(torch.device("cuda", 0), gathers=gathers) is None


def grounds():
    assert is_willing(gpus=8, multicast=True) and is_willing(gpus=2, gathers=True)
    assert is_willing(cards=1, gathers=True) and is_willing(cards=1, NCCL_COLLNET_ENABLE="1")
    assert not is_willing(cards=1)
    assert is_willing(DDP_DISABLE_COMM_MEM="0")
    assert not is_willing(gpus=1, multicast=True) and not is_willing(gpus=8)
    assert not is_willing(cards=1, gathers=True, NCCL_IB_DISABLE="1")
    assert not is_willing(cards=1, gathers=True, WORLD_SIZE="8", LOCAL_WORLD_SIZE="8")
    for name, value in [
        ("DDP_DISABLE_COMM_MEM", "1"),
        ("NCCL_NVLS_ENABLE", "0"),
        ("NCCL_LOCAL_REGISTER", "0"),
    ]:
        assert not is_willing(gpus=8, multicast=True, **{name: value})


one_process_on_each_rank()
restarts_on_one_store()
vetoes()
a_store_that_fails()
grounds()
print("done")
