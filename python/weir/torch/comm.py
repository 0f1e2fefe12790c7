"""Communication pools for PyTorch: memory that is registered with NCCL, and placed alike on every rank."""

from weir._errors import RanksDifferError
from weir.torch.comm_ddp import place_ddp
from weir.torch.comm_fsdp import FsdpPools, place_fsdp
from weir.torch.comm_pool import CommPool, Registered

__all__ = ["CommPool", "FsdpPools", "RanksDifferError", "Registered", "place_ddp", "place_fsdp"]
