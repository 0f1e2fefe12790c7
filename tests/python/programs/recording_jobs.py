"""Jobs that leave recordings, for test_recording.py. Usage: WEIR cuda|cpu FOLDER

Under `weir run --record`, each job runs in a child forked before CUDA starts; "cpu" puts them on the
stand-in. With WEIR_DISABLE set, only the snapshot is made. Each leaves what it knows in FOLDER/NAME.json.
"""

import json
import os
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import stand_in
import torch

import weir
from weir._library import check, library
from weir._record import _latest_path

MIB = 1 << 20
LONG_KERNEL_CYCLES = 20_000_000_000  # ten seconds or more, of which the job is killed after about one
COMMAND, DEVICE, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])


def start(conf=""):
    if DEVICE == "cpu":
        stand_in.install(conf)
        stand_in.answer_for_cuda()
        torch.set_num_threads(1)
    else:
        weir.configure(conf)


def line_above():
    caller = sys._getframe(1)
    return f"recording_jobs.py:{caller.f_lineno - 1} {caller.f_code.co_name}"


def block(size):
    return torch.empty(size, dtype=torch.uint8, device=DEVICE)


def tell(name, facts):
    (FOLDER / f"{name}.part").write_text(json.dumps(facts))
    (FOLDER / f"{name}.part").replace(FOLDER / f"{name}.json")


def trainer():
    layers = torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 512)
    model = torch.nn.Sequential(*layers).to(DEVICE)

    def step(rows):
        output = model(torch.ones(rows, 512, device=DEVICE))
        output.square().mean().backward()
        model.zero_grad()
        return output.detach()

    return step


def names():
    start("record:")
    earlier = block(48 * MIB)
    with weir.record(FOLDER / "names") as path:
        with weir.tag("<model>"):
            weights = torch.ones(4096, 4096, device=DEVICE, requires_grad=True)
            weights_site = line_above()
        loss = (torch.ones(2, 4096, device=DEVICE) @ weights).sum()
        with weir.tag("step"), weir.tag("backward"):
            loss.backward()
            backward_site = line_above()
    return {"path": str(path), "weights": weights_site, "backward": backward_site, "earlier": earlier.numel()}


def leak():
    start()
    step, kept = trainer(), []
    for _ in range(40):
        output = step(1024)
        kept.append(output[:512].clone())
        site = line_above()
    torch.cuda.synchronize()
    check(library().weir_record_flush(weir._record.default_allocator()))  # a forked child has no orderly exit
    return {"path": str(_latest_path()), "site": site, "stats": torch.cuda.memory_stats()}


def small_leak():
    start("record:")
    weights, kept = block(8 * MIB), []
    with weir.record(FOLDER / "small_leak") as path:
        for _ in range(2000):
            activations = [block(size) for size in (2 * MIB, 1000, 3000)]
            kept.append(activations[2][:2000].clone())
            site = line_above()
    return {"path": str(path), "site": site, "weights": weights.numel()}


def out_of_memory():
    start(f"record:,record_oom:{FOLDER}/rings,limit:256MiB")
    with weir.tag("cache"):
        cache = block(200 * MIB)
    try:
        with weir.tag("last straw"):
            torch.empty(100 * MIB, dtype=torch.uint8, device=DEVICE)
    except torch.OutOfMemoryError as error:
        site = f"recording_jobs.py:{error.__traceback__.tb_lineno} out_of_memory"
        return {"path": str(FOLDER / "rings"), "site": site, "cache": cache.numel()}
    raise AssertionError("it fitted")


def hung():
    start()
    with weir.tag("hung"):
        blocks = [block(size) for size in (1000, 30 * MIB, 70 * MIB)]
    del blocks[1]
    if DEVICE == "cuda":
        torch.cuda._sleep(LONG_KERNEL_CYCLES)
    tell("hung", {"path": str(_latest_path()), "stats": torch.cuda.memory_stats()})
    torch.cuda.synchronize() if DEVICE == "cuda" else signal.pause()
    raise AssertionError("the kernel ended before the job was killed")


def snapshot():
    step = trainer()
    kept = [step(4096), block(20 * MIB + 1)]
    torch.cuda.memory._record_memory_history(stacks="python")
    torch.cuda.reset_peak_memory_stats()
    del kept[0]
    for rows in (1000, 30000, 8000):
        kept.append(step(rows))
    torch.cuda.memory._dump_snapshot(str(FOLDER / "snapshot.pickle"))
    return {"path": str(FOLDER / "snapshot.pickle"), "stats": torch.cuda.memory_stats()}


def fork(job):
    child = os.fork()
    if child == 0:
        signal.alarm(240)
        try:
            tell(job.__name__, job())
        except BaseException:
            tell(job.__name__, {"error": traceback.format_exc()})
        finally:
            os._exit(0)
    return child


def ask_weir(*arguments):
    return subprocess.run([COMMAND, *arguments, "--json"], capture_output=True, text=True, check=False)


def has_caught_up(child):
    """Whether the page and the recording, which Weir's threads write, have the hung job's last block."""
    if not (FOLDER / "hung.json").exists():
        return False
    facts = json.loads((FOLDER / "hung.json").read_text())
    if "error" in facts:
        return False
    live, peak = (facts["stats"][key] for key in ("allocated_bytes.all.current", "requested_bytes.all.peak"))
    return (
        f'"live_bytes": {live},' in ask_weir("stats", str(child)).stdout
        and json.loads(ask_weir("replay", facts["path"]).stdout or "{}").get("peak_live_bytes") == peak
    )


def look_at_and_kill(child):
    while not has_caught_up(child) and not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        time.sleep(0.05)
    done = ask_weir("stats", str(child))
    os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    tell("watcher", {"out": done.stdout, "err": done.stderr, "pid": child, "status": status})


def main():
    if torch.cuda.get_allocator_backend() != "weir":
        os.waitpid(fork(snapshot), 0)
        return
    if DEVICE == "cpu":
        stand_in.loaded()
    for child in [fork(job) for job in (names, leak, small_leak, out_of_memory)]:
        os.waitpid(child, 0)
    look_at_and_kill(fork(hung))  # alone, since its kernel would slow the others


if __name__ == "__main__":
    main()
