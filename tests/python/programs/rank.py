"""A torchrun worker, one of two on the same GPU: rank.py FOLDER SCENARIO...

Writes each scenario's outcome to FOLDER/SCENARIO.RANK. The scenarios run in a child, which is replaced after
a failure on either rank, so that a broken communicator spoils none of the others.
"""

import datetime
import faulthandler
import json
import os
import sys
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

SECONDS = 30  # for each scenario
RANK = int(os.environ["RANK"])
FOLDER = Path(sys.argv[1])


def outcome_path(name, rank=RANK):
    return FOLDER / f"{name}.{rank}"


def write_outcome(name, **outcome):
    scratch = FOLDER / f"scratch.{RANK}"
    scratch.write_text(json.dumps(outcome))
    scratch.replace(outcome_path(name))


def passed_on_both_ranks(name):
    while not outcome_path(name, 1 - RANK).exists():
        time.sleep(0.01)
    return all("result" in json.loads(outcome_path(name, rank).read_text()) for rank in (0, 1))


def join_group(attempt):
    os.environ["NCCL_HOSTID"] = f"rank{RANK}"  # NCCL refuses two ranks of one host on one GPU
    torch.cuda.set_device(0)
    torch.cuda.init()  # or the device mesh would choose a device by rank
    store = dist.FileStore(str(FOLDER / f"store.{attempt}"), 2)
    timeout = datetime.timedelta(seconds=2 * SECONDS)
    dist.init_process_group("nccl", store=store, rank=RANK, world_size=2, timeout=timeout)


def run_until_a_failure(names, stacks):
    faulthandler.enable(stacks)
    for name in names:
        faulthandler.dump_traceback_later(SECONDS * (1 + (name == names[0])), exit=True, file=stacks)
        try:
            import rank_scenarios  # it may start CUDA, which a fork would not survive

            if not dist.is_initialized():
                join_group(name)
            write_outcome(name, result=getattr(rank_scenarios, name)())
        except BaseException:
            write_outcome(name, failure=traceback.format_exc())
            return
        faulthandler.cancel_dump_traceback_later()
        if not passed_on_both_ranks(name):
            return


def run_in_child(names):
    """Gives the names that come after the first failure."""
    stacks = FOLDER / f"stacks.{RANK}"
    child = os.fork()
    if child == 0:
        run_until_a_failure(names, stacks.open("w"))
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for index, name in enumerate(names):
        if not outcome_path(name).exists():
            write_outcome(name, failure=f"died with status {status}\n{stacks.read_text()}")
        if not passed_on_both_ranks(name):
            return names[index + 1 :]
    return []


if __name__ == "__main__":
    remaining = sys.argv[2:]
    while remaining:
        remaining = run_in_child(remaining)
