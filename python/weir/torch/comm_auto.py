"""Sends an unchanged program's communication buffers to pools, as far as the option auto_comm says."""

import functools
from typing import Any

from weir._options import get_option


def _watch_ddp() -> None:
    """Importing torch has imported this class. The rest is imported once a program uses it."""
    from torch.nn.parallel import DistributedDataParallel

    construct = DistributedDataParallel.__init__

    @functools.wraps(construct)
    def constructing(self: DistributedDataParallel, *arguments: Any, **options: Any) -> None:
        from weir.torch import comm_ddp_auto

        with comm_ddp_auto.placing(self):
            construct(self, *arguments, **options)

    DistributedDataParallel.__init__ = constructing  # type: ignore[method-assign]


@functools.cache
def _place_fsdp() -> None:
    from weir.torch import comm_fsdp

    comm_fsdp.place_automatically()


def _watch_groups() -> None:
    """Importing FSDP2 takes seconds, which a process that joins no group is spared."""
    from torch.distributed import distributed_c10d

    make_group = distributed_c10d._new_process_group_helper

    @functools.wraps(make_group)
    def making_group(*arguments: Any, **options: Any) -> Any:
        _place_fsdp()
        return make_group(*arguments, **options)

    distributed_c10d._new_process_group_helper = making_group
    if distributed_c10d.is_initialized():
        _place_fsdp()


@functools.cache
def arm() -> None:
    from torch import distributed

    choice = get_option("auto_comm") if distributed.is_available() else "off"
    if choice != "off":
        _watch_ddp()
    if choice == "all":
        _watch_groups()
