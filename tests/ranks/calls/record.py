"""Records a job's calls on a GPU: record.py BUILD JOB FOLDER. JOB is ddp, fsdp or pipeline.

The ranks share the first GPU, two to a stage. The first of each stage leaves its log in FOLDER, and those
become FOLDER/JOB.calls, whose lines playback.h describes.
"""

import os
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent
SHARDS = 2
TYPE_SIZES = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2]  # by ncclDataType_t
FIRST_SCALING_OP = 4  # ncclAvg, and then the sums with a factor
COLLECTIVES = {"ncclAllReduce": "reduce", "ncclAllGather": "gather", "ncclReduceScatter": "scatter"}
VARIABLES = {
    "DDP_DISABLE_COMM_MEM": "0",
    "WEIR_CONF": "auto_comm:all",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_RAS_ENABLE": "0",
}

Line = tuple[str, list[int]]


def numbering() -> defaultdict[int, int]:
    numbers: defaultdict[int, int] = defaultdict(lambda: len(numbers))
    return numbers


class Stage:
    """Turns a log's addresses into small numbers, and leaves out the compute pool's blocks."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._streams, self._comms, self._links = numbering(), numbering(), numbering()
        self._pools: dict[int, int] = {}
        self._blocks: dict[int, int] = {}  # by address
        self._unseen: list[tuple[str, int, range]] = []  # registered segments that have had no block yet

    def _emit(self, name: str, *numbers: int) -> None:
        self.lines.append((name, list(numbers)))

    def _name_segments(self) -> None:
        for name, comm, segment in list(self._unseen):
            if inside := [block for address, block in self._blocks.items() if address in segment]:
                self._emit(name, self._comms[comm], inside[0])
                self._unseen.remove((name, comm, segment))

    def _collective(self, name: str, comm: int, stream: int, whole: int, part: int, *amount: int) -> None:
        count, kind, op = amount
        size = count * TYPE_SIZES[kind] * (1 if name == "reduce" else SHARDS)
        buffers = self._blocks.get(whole, 0), self._blocks.get(part, 0), int(whole <= part < whole + size)
        self._emit(
            name, self._comms[comm], self._streams[stream], size, *buffers, int(op >= FIRST_SCALING_OP)
        )

    def take(self, name: str, numbers: list[int]) -> None:
        streams, blocks = self._streams, self._blocks
        match name, numbers:
            case "spy_step", _:
                self._emit("step")
            case "weir_comm_pool_create", [pool, kind]:
                self._pools[pool] = sum(each == "pool" for each, _ in self.lines)
                self._emit("pool", self._pools[pool], kind)
            case "weir_comm_reserve" | "weir_comm_trim", [pool, *size]:
                self._emit(name.removeprefix("weir_comm_"), self._pools[pool], *size)
            case "weir_comm_alloc" | "weir_comm_alloc_at", [address, pool, stream, *place]:
                blocks[address] = min(set(range(1, len(blocks) + 2)) - set(blocks.values()))
                block = blocks[address], self._pools[pool], streams[stream]
                self._emit(name.removeprefix("weir_comm_"), *block, *place)
                self._name_segments()
            case "weir_free" | "weir_free_unjoined", [address, *stream] if address in blocks:
                self._emit(name.removeprefix("weir_"), blocks.pop(address), *(streams[s] for s in stream))
            case "weir_record_stream", [address, stream] if address in blocks:
                self._emit("use", blocks[address], streams[stream])
            case "cudaEventRecord" | "cudaEventRecordWithFlags" | "cudaStreamWaitEvent", [event, stream]:
                self._emit("wait" if "Wait" in name else "mark", event, streams[stream])
            case "ncclCommRegister" | "ncclCommWindowRegister", [comm, address, size, *flags]:
                symmetric = any(each & 1 for each in flags)
                self._unseen.append(
                    ("window" if symmetric else "register", comm, range(address, address + size))
                )
                self._name_segments()
            case "ncclSend" | "ncclRecv", [comm, stream, count, kind]:
                direction = "send" if name == "ncclSend" else "receive"
                self._emit(direction, self._links[comm], streams[stream], count * TYPE_SIZES[kind])
            case _ if name in COLLECTIVES:
                self._collective(COLLECTIVES[name], *numbers)


def with_few_events(lines: list[Line]) -> list[Line]:
    """Drops the records and waits that order nothing, and gives each event the lowest free number."""
    latest: dict[int, int] = {}
    mark_of: dict[int, int] = {}  # by the wait's index
    for index, (name, numbers) in enumerate(lines):
        if name == "mark":
            latest[numbers[0]] = index
        elif name == "wait" and numbers[0] in latest and lines[latest[numbers[0]]][1][1] != numbers[1]:
            mark_of[index] = latest[numbers[0]]
    waits_left = Counter(mark_of.values())
    events: dict[int, int] = {}  # by the mark's index
    kept = []
    for index, (name, numbers) in enumerate(lines):
        if name not in ("mark", "wait"):
            kept.append((name, numbers))
        elif waits_left[index]:
            events[index] = min(set(range(len(events) + 1)) - set(events.values()))
            kept.append((name, [events[index], numbers[1]]))
        elif (mark := mark_of.get(index)) is not None:
            kept.append((name, [events[mark], numbers[1]]))
            waits_left[mark] -= 1
            if not waits_left[mark]:
                del events[mark]
    return kept


def calls_in(log: Path) -> str:
    """The job notes one step more as it ends, and what follows that is its teardown."""
    stage = Stage()
    for line in log.read_text().rpartition("spy_step")[0].splitlines():
        name, *numbers = line.split()
        stage.take(name, [int(each) for each in numbers])
    lines = [("stage", []), *with_few_events(stage.lines)]
    return "".join(" ".join([name, *map(str, numbers)]) + "\n" for name, numbers in lines)


def start_rank(build: Path, job: str, folder: Path, rank: int, ranks: int) -> subprocess.Popen[str]:
    log = folder / f"{job}.{rank}.log"
    log.unlink(missing_ok=True)
    own = {"RANK": str(rank), "WORLD_SIZE": str(ranks), "NCCL_HOSTID": f"rank{rank}", "SPY_LOG": str(log)}
    spied = ["env", f"LD_PRELOAD={folder / job}.so", sys.executable, HERE / "jobs.py"]
    command = [build / "bin/weir", "run", *spied, job, folder / f"{job}.store"]
    return subprocess.Popen(command, env=os.environ | VARIABLES | own, stdout=subprocess.PIPE, text=True)


def main() -> None:
    if len(sys.argv) != 4 or sys.argv[2] not in ("ddp", "fsdp", "pipeline"):
        sys.exit(__doc__)
    build, job, folder = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]).resolve()
    compiler = ["cc", "-shared", "-fPIC", "-I", HERE.parents[2] / "include"]
    subprocess.run([*compiler, HERE / "spy.c", "-o", folder / f"{job}.so", "-ldl"], check=True)
    (folder / f"{job}.store").unlink(missing_ok=True)
    count = 2 * SHARDS if job == "pipeline" else SHARDS
    ranks = [start_rank(build, job, folder, rank, count) for rank in range(count)]
    outputs = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode for rank in ranks):
        sys.exit(f"{''.join(outputs)}a rank of {job} failed")
    heading = f"# Recorded by record.py: {count} ranks on one {outputs[0].splitlines()[-1]}\n"
    stages = [calls_in(folder / f"{job}.{rank}.log") for rank in range(0, count, SHARDS)]
    (folder / f"{job}.calls").write_text(heading + "".join(stages))


if __name__ == "__main__":
    main()
