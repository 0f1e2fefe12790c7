"""Whether registering a group's buffers could give NCCL a zero-copy path, from what one rank can see."""

import ctypes
import glob
import os

import torch

from weir._options import get_option
from weir._switch import _OFF, _ON

# Of CUdevice_attribute.
_RDMA_WITH_VMM = 110
_MULTICAST = 132


def _device_has(attribute: int, device: torch.device) -> bool:
    value = ctypes.c_int()
    failed = ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(ctypes.byref(value), attribute, device.index)
    return not failed and bool(value.value)


def _host_has_several_gpus() -> bool:
    """A scheduler may show each rank only its own."""
    return torch.cuda.device_count() > 1 or len(glob.glob("/dev/nvidia[0-9]*")) > 1


def _may_span_hosts() -> bool:
    ranks = os.environ.get("WORLD_SIZE")
    return ranks is None or ranks != os.environ.get("LOCAL_WORLD_SIZE")


def has_multicast(device: torch.device) -> bool:
    return _device_has(_MULTICAST, device)


def has_nvls(device: torch.device) -> bool:
    return os.environ.get("NCCL_NVLS_ENABLE") != "0" and has_multicast(device)


def _has_gpudirect(device: torch.device) -> bool:
    chosen = os.environ.get("NCCL_NET", "").lower() != "socket" and os.environ.get("NCCL_IB_DISABLE") != "1"
    cards = glob.glob("/sys/class/infiniband/*") + glob.glob("/sys/class/cxi/*")
    return chosen and bool(cards) and _device_has(_RDMA_WITH_VMM, device)


def objection(device: torch.device, *, gathers: bool = False) -> str | None:
    """Why this rank would leave a framework's buffers where they are, if it would.

    NCCL can always skip its copies for an all-gather, but for an all-reduce in place only if a switch sums.
    """
    disabled = (
        os.environ.get("DDP_DISABLE_COMM_MEM", "").strip().lower()
    )  # a script may set it, as for PyTorch
    if get_option("comm_pool") == "off" or disabled in _ON:
        return "the pool is off (DDP_DISABLE_COMM_MEM, or comm_pool in WEIR_CONF)"
    if os.environ.get("NCCL_LOCAL_REGISTER") == "0":
        return "NCCL_LOCAL_REGISTER is 0"
    if disabled and disabled in _OFF:
        return None
    within_host = _host_has_several_gpus() and (gathers or has_nvls(device))
    over_network = gathers or os.environ.get("NCCL_COLLNET_ENABLE") == "1"
    if within_host or (over_network and _may_span_hosts() and _has_gpudirect(device)):
        return None
    return "no zero-copy path can exist (DDP_DISABLE_COMM_MEM=0 registers regardless)"
