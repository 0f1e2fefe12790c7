"""A pool for one kind of short-lived buffer of one process group, such as FSDP2's all-gather outputs.

The first step runs in the compute pool and is watched. The ranks then lay out what they saw, and meet in the
group's store to make one segment of that size, or none. A buffer that finds no place in it comes from the
compute pool, on every rank alike, and the next meeting makes room for it.

The tensors do not own their memory. The caller says when each is done with, so neither a collector, a
watchdog nor a profiler that holds one can change where the next goes. It is freed on the stream that took it,
after its last use: no reuse waits for any other stream.
"""

import ctypes
import dataclasses
import hashlib
import os
import socket
import sys
import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import torch
import torch.distributed as dist

from weir._errors import WeirError
from weir._library import check, default_allocator, library
from weir._stats import stats
from weir.torch.comm_layout import Layout, Span
from weir.torch.comm_pool import PATIENCE_SECONDS, CommPool, _exists, _is_older, _nccl_backend
from weir.torch.comm_vote import Vote

_ALIGNMENT = 512
_GRANULE = 2 << 20
_TRIM_IDLE = 0
_LEFT_TO_OTHERS = 128 << 20  # of the card: NCCL needs a little for a window
_PART_USED, _LEAST_PART_USED = 0.005, 32 << 20  # what the compute pool's pages hold beyond its live bytes
_ROUNDS_WITHOUT_STEPS = 16  # a program that never ends a step is watched for so many uses of each buffer


@dataclasses.dataclass(eq=False)
class Buffer:
    """What is kept of a tensor, which is not the tensor."""

    span: Span
    address: int
    block: int | None  # of the pool
    owner: "weakref.ref[Any]"
    stream: Any
    last_use: Any = None


def _tensor_at(address: int, elements: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    storage = torch._C._construct_storage_from_data_pointer(address, device, elements * dtype.itemsize)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, (elements,), (1,))


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _host() -> str:
    return os.environ.get("NCCL_HOSTID") or socket.gethostname()


def _windows_may_register_nothing(backend: Any) -> bool:
    """From 2.29.2, across hosts with neither NVLink nor GIN. PyTorch's newer backend registers anyway."""
    newer_nccl = torch.cuda.nccl.version()[:3] >= (2, 29, 2)  # type: ignore[no-untyped-call]
    return bool(newer_nccl and _is_older(backend) and os.environ.get("NCCL_MNNVL_ENABLE") != "1")


class Staging:
    """`vote` was cast before the group's next collective. All ranks make the same calls, in one order."""

    def __init__(self, name: str, group: dist.ProcessGroup, device: torch.device, vote: Vote) -> None:
        self.wants_window = True
        self.refused = False
        self.live: list[Buffer] = []
        self._name, self._group, self._device, self._vote = name, weakref.ref(group), device, vote
        self._layout = Layout()
        self._pool: CommPool | None = None
        self._room = 0
        self._last_uses: dict[int, Any] = {}
        self._calls = self._calls_at_review = self._meetings = 0
        self._outdated = True
        self._step_ended = self._declined = False
        self._live_at_first = self._compute_bytes().current
        self._peak_of_first_step: int | None = None

    @property
    def pool(self) -> CommPool:
        if self._pool is None:
            self._pool = CommPool(self._device, symmetric=True)
        return self._pool

    @property
    def finished(self) -> bool:
        """The program has closed the pool, or destroyed the group."""
        group = self._group()
        return group is None or not _exists(group) or bool(self._pool and self._pool._closed)

    @property
    def active(self) -> bool:
        return not self.refused and not self.finished

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def start_with(self, *sizes: int) -> None:
        """Serves the first step too, with room for these at once. A window has to wait for the vote."""
        if size := sum(_rounded(each, _ALIGNMENT) for each in sizes):
            self.pool.reserve(size)
        self.share_with(self._group())
        self._room = self.pool._reserved()

    def share_with(self, group: Any) -> None:
        """Registers the segment with a group of some of these ranks, or all, but not as a window."""
        self.pool._attach(group, window=False)

    def take(
        self, name: Hashable, owner: object, elements: int, dtype: torch.dtype
    ) -> tuple[torch.Tensor, Buffer]:
        """Gives a tensor for the current stream. Buffers of one name come to lie in one place."""
        size, live = _rounded(elements * dtype.itemsize, _ALIGNMENT), [each.span for each in self.live]
        stream, pointer = torch.cuda.current_stream(self._device), ctypes.c_void_p()
        number = self._layout.note(name, size, live)
        self._calls += 1
        offset = self._layout.place(number, size, live, self._room)
        if offset is not None:
            place = (self.pool._handle, 0, offset, elements * dtype.itemsize)
            check(library().weir_comm_alloc_at(*place, stream.cuda_stream, ctypes.byref(pointer)))
        if pointer.value:
            tensor = _tensor_at(pointer.value, elements, dtype, self._device)
        else:
            tensor, offset = torch.empty(elements, dtype=dtype, device=self._device), None
            self._outdated = True
        span = Span(number, size, offset)
        self.live.append(Buffer(span, tensor.data_ptr(), pointer.value, weakref.ref(owner), stream))
        return tensor, self.live[-1]

    def note_use(self, buffer: Buffer) -> None:
        """The current stream's work so far includes the buffer's collective, and its latest use."""
        buffer.last_use = torch.cuda.current_stream(self._device).record_event()
        self._last_uses[buffer.span.number] = buffer.last_use

    def give(self, buffer: Buffer) -> None:
        self.live.remove(buffer)
        if not buffer.block:
            return
        if buffer.last_use is None:  # an asynchronous collective, which its own stream has waited for
            self._last_uses[buffer.span.number] = buffer.stream.record_event()
        else:
            buffer.stream.wait_event(buffer.last_use)
        check(library().weir_free(default_allocator(), buffer.block, buffer.stream.cuda_stream))

    def end_step(self) -> None:
        self._step_ended = True
        if self._peak_of_first_step is None:
            self._peak_of_first_step = self._compute_bytes().peak

    def review(self, bytes_to_come: Callable[[], int]) -> None:
        """Makes a segment if one is due. `bytes_to_come` is what the program has yet to allocate for good."""
        rounds = self._calls // max(len(self._layout), 1)
        due = self._step_ended or (self._peak_of_first_step is None and rounds >= _ROUNDS_WITHOUT_STEPS)
        self._step_ended = False
        if not (due and self._outdated and self._last_uses and self._calls >= 2 * self._calls_at_review):
            return
        if any(buffer.block for buffer in self.live):
            return
        self._calls_at_review = self._calls
        self._deregister()
        self.refused = not self._vote.passed()
        self._outdated = self.refused or not self._make_segment(bytes_to_come)
        if self._outdated and self._pool:
            self._deregister()
            self.pool.trim()

    def _deregister(self) -> None:
        """Waits for this pool's work alone: another stream may hold a receive that nobody has answered."""
        self._room = 0
        for event in self._last_uses.values():
            event.synchronize()
        for group in self._pool._groups() if self._pool else []:
            self.pool._deregister(group)

    def _make_segment(self, bytes_to_come: Callable[[], int]) -> bool:
        group: Any = self._group()
        backend, size = _nccl_backend(group, self._device), _rounded(self._layout.plan(), _GRANULE)
        objection = self._objection_to(lambda: self._reserve(size, bytes_to_come))
        terms = repr((size, self._layout.offsets, self.wants_window))
        agreed, one_host = self._meet(objection, terms, _host())
        if not agreed:
            return False
        window = self.wants_window and (one_host or not _windows_may_register_nothing(backend))
        objection = self._objection_to(lambda: self.pool._attach(group, window))
        [agreed] = self._meet(objection, str(self.pool.symmetric))
        self._room = size if agreed else 0
        return agreed

    @staticmethod
    def _objection_to(action: Callable[[], None]) -> str | None:
        try:
            action()
        except RuntimeError as error:
            return " ".join(str(error).split())
        return None

    def _reserve(self, size: int, bytes_to_come: Callable[[], int]) -> None:
        if (had := self.pool._reserved()) == size:
            return
        self.pool.trim()
        if size > had and size + bytes_to_come() > self._spare_bytes():
            raise WeirError(f"the job's peak leaves no room for {size >> 20} MiB more")
        self._free_up(size)
        self.pool.reserve(size)

    def _free_up(self, size: int) -> None:
        """Left to itself, a segment would wait for the cache's pages without bound, and for all streams."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._unreserved_bytes() < size:
            if time.monotonic() > deadline:
                raise WeirError("unfinished work holds the memory that they need")
            check(library().weir_trim(default_allocator(), self._device.index, _TRIM_IDLE))
            time.sleep(0.01)

    def _compute_bytes(self, gauge: str = "live_bytes") -> Any:
        return stats(self._device.index).gauges[gauge]

    def _unreserved_bytes(self) -> float:
        free, total = torch.cuda.mem_get_info(self._device)
        reserved = stats(self._device.index, "all").gauges["reserved_bytes"].current
        limit = torch.cuda.get_per_process_memory_fraction(self._device) * total
        return float(min(limit - reserved, free - _LEFT_TO_OTHERS))

    def _spare_bytes(self) -> float:
        """What will be free at a step's peak, now that the optimizer's state has come."""
        live = self._compute_bytes()
        peak = max(live.peak, (self._peak_of_first_step or 0) + live.current - self._live_at_first)
        room = self._unreserved_bytes() + self._compute_bytes("reserved_bytes").current
        return float(room - peak - max(peak * _PART_USED, _LEAST_PART_USED))

    def _meet(self, objection: str | None, *claims: str) -> list[bool]:
        """Waits for all ranks, and says of each claim whether all made it. One rank tells of an objection."""
        group: Any = self._group()
        self._meetings += 1
        store, key = self._vote._store, f"{self._vote._key}/{self._name}/{self._meetings}"
        counts = [f"{key}/{hashlib.sha256(claim.encode()).hexdigest()}" for claim in claims]
        for count in counts:
            store.add(count, int(objection is None))
        if objection and not self._declined and store.add(f"{key}/objections", 1) == 1:
            where = f"on rank {group.rank()}, {objection}"
            sys.stderr.write(f"weir: {self._name} stay out of the communication pool for now: {where}\n")
        if store.add(f"{key}/here", 1) == group.size():
            store.set(f"{key}/all", "here")
        options = getattr(_nccl_backend(group, self._device), "options", None)
        store.wait([f"{key}/all"], getattr(options, "_timeout", dist.constants.default_pg_timeout))
        outcomes = [store.add(count, 0) == group.size() for count in counts]
        self._declined |= not outcomes[0]
        return outcomes
