"""One of two ranks on the same GPU: fsdp_rank.py FOLDER RANK CASE... Writes FOLDER/CASE.RANK for each."""

import datetime
import faulthandler
import gc
import json
import os
import re
import signal
import sys
from pathlib import Path

import fsdp_jobs
import fsdp_watch
import torch
import torch.distributed as dist
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllGather, DefaultReduceScatter

import weir
from weir.torch import comm

WIDTH = 1024
FOLDER, RANK = Path(sys.argv[1]), int(sys.argv[2])


class OwnAllGather(DefaultAllGather):
    pass


class OwnReduceScatter(DefaultReduceScatter):
    pass


def use_own_collectives(root):
    for module in [root, *list(root)[1:-1]]:
        module.set_custom_all_gather(OwnAllGather())
        module.set_custom_reduce_scatter(OwnReduceScatter())


def drop_leftovers():
    while gc.collect():  # a sharded model takes more than one pass
        pass
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def on_a_full_card(job, ballast):
    """The limit leaves 2% over the peak of the same job with no pool."""
    drop_leftovers()
    weight = torch.empty(ballast, dtype=torch.uint8, device="cuda")
    plain = fsdp_jobs.Job(job.device, job.width, after_sharding=use_own_collectives)
    plain.train(plain.sharded(), steps=2)
    limit = int(weir.stats(pool="all").gauges["live_bytes"].peak / 0.98)
    drop_leftovers()
    weir.configure(limit=limit)
    losses = fsdp_jobs.mixed_sizes(job)
    peak = weir.stats(pool="all").gauges["reserved_bytes"].peak
    assert 0.97 * limit <= peak <= limit, (peak, limit)
    weir.configure(limit=0)
    del weight
    return losses


def full_card(job):
    return on_a_full_card(job, 6 << 30)


def card_with_no_room_for_both_pools(job):
    return on_a_full_card(job, 2 << 30)


def asked_for_as_well(job):
    job.after_sharding = comm.place_fsdp
    return fsdp_jobs.mixed_sizes(job)


def behind_a_receive(job):
    """Rank 0's receive is answered only after a step whose buffers change stream: a wait over all streams
    would never end."""
    link, token, works, after_step = job.group(), torch.zeros(1, device="cuda"), [], job.after_step

    def pass_token():
        works.append((dist.isend if RANK else dist.irecv)(token, 1 - RANK, link))

    def hold_up_the_last_step(step):
        after_step(step)
        if step == 2:
            torch.cuda.current_stream().synchronize()
        if step in (0, 1 + RANK):  # the first time only connects the two
            pass_token()
        if step != 1 or RANK:
            works[-1].wait()

    job.after_step = hold_up_the_last_step
    return fsdp_jobs.asynchronous_unshard(job)


def nccl_registrations():
    log = Path(os.environ["NCCL_DEBUG_FILE"].replace("%p", str(os.getpid()))).read_text()
    return [int(size) for size in re.findall(r"register comm 0x\w+ buffer 0x\w+ size (\d+)", log)]


def main():
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    os.environ["NCCL_HOSTID"] = f"rank{RANK}"  # NCCL refuses two ranks of one host on one GPU
    torch.cuda.set_device(0)
    torch.cuda.init()  # or the device mesh would choose a device by rank
    store, timeout = dist.FileStore(str(FOLDER / "store"), 2), datetime.timedelta(seconds=120)
    dist.init_process_group("nccl", store=store, rank=RANK, world_size=2, timeout=timeout)
    for case in sys.argv[3:]:
        faulthandler.dump_traceback_later(90, exit=True)
        earlier = len(nccl_registrations()) if case != sys.argv[3] else 0
        found = fsdp_watch.Watch().run(globals().get(case, case), "cuda", WIDTH)
        found["nccl_registered"] = nccl_registrations()[earlier:]
        (FOLDER / f"{case}.{RANK}").write_text(json.dumps(found))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
