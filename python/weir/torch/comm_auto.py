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
def arm() -> None:
    if get_option("auto_comm") != "off":
        _watch_ddp()
