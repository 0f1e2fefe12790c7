"""`weir doctor --log`. The logs are made from NCCL's format strings, in shapes that public logs have."""

import gzip
import html
import json
import lzma
import random
import re
import subprocess
import sys
import textwrap

import pytest
from conftest import ROOT

NO_MACHINE = "cuda_library:/dev/null,nccl_library:/dev/null"
REGISTER = "register comm 0x5a10 buffer 0x7e00 size 8388608"
USED = "rank 0 successfully registered NVLS sendbuff 0x7e00, recvbuff 0x7e00"
FAILED = "rank 0 failed to NVLS register sendbuff 0x7f00 sendbuffSize 64 recvbuff (nil) recvbuffSize 8"
ROW, REST_OF_ROW = "    67108864     16777216   float   sum     ", "   410.5  163.5  245.2      "


def info(*messages, header="heron:700:700 [0] "):
    return "".join(f"{header}NCCL INFO {message}\n" for message in messages)


def warn(message, place="transport/nvls.cc:781", level="WARN"):
    return f"\n[2025-01-02 03:04:05] heron:700:700 [0] {place} NCCL {level} {message}\n"


def init(rank, world=4):
    return f"ncclCommInitRankConfig comm 0x5a10 rank {rank} nranks {world} cudaDev {rank} - Init COMPLETE"


def start(version="2.28.9", rank=0):
    return f"NCCL version {version}+cuda12.9", "NVLS multicast support is available on dev 0", init(rank)


def algo(name="NVLS"):
    return f"AllReduce: 8388608 Bytes -> Algo {name} proto SIMPLE channel{{Lo..Hi}}={{0..15}}"


def job(host="heron", pid=700, rank=0, prefix=""):
    return info(*start(rank=rank), REGISTER, USED, algo(), header=f"{prefix}{host}:{pid}:{pid} [0] ")


class Doctor:
    def __init__(self, build, folder):
        self.build, self.folder = build, folder

    def run(self, *arguments, text=b"", shell='"$@"', **variables):
        done = subprocess.run(
            ["bash", "-c", shell, "bash", self.build.command, "doctor", "--log", *arguments],
            input=text,
            capture_output=True,
            cwd=self.folder,
            env=self.build.environment(WEIR_CONF=NO_MACHINE, **variables),
            timeout=300,
            check=False,
        )
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    def write(self, logs):
        for number, log in enumerate(logs):
            (self.folder / f"{number}.log").write_bytes(log if isinstance(log, bytes) else log.encode())
        return [f"{number}.log" for number in range(len(logs))]

    def text(self, *logs, options=()):
        status, out, err = self.run(*self.write(logs), *options)
        assert (status, err) == (0, "")
        return out

    def json(self, *logs):
        return json.loads(self.text(*logs, options=["--json"]))

    def each(self, logs, read):
        """One run for a dictionary of logs: what read makes of each process."""
        found = self.json(*logs.values())["logs"]
        return {key: list(map(read, log["processes"])) for key, log in zip(logs, found, strict=True)}

    def expect_names(self, examples):
        assert self.each({log: log for log in examples}, name_of) == examples

    def expect_verdicts(self, path, examples):
        found = self.each({log: log for log in examples}, lambda p: f"{p[path]['verdict']} {p[path]['code']}")
        assert found == {log: [verdict] for log, verdict in examples.items()}

    def refusal(self, *arguments, **more):
        status, out, err = self.run(*arguments, **more)
        assert (status, out) == (2, ""), err
        return err


def name_of(process):
    return f"{process['host']}:{process['pid']}"


@pytest.fixture
def doctor(build, tmp_path):
    return Doctor(build, tmp_path)


def test_nvlink_sharp_was_used_fell_back_or_was_never_tried(doctor):
    refused = "fell_back nvls_refused"
    examples = {
        job(): "used None",
        info("rank 0 reuse registered NVLS sendbuff 0x7f00"): "used None",
        info(*start("2.32.7"), "rank 0 NVLS UB registered sendbuff 0x7f00 size 64 -> 0xa00"): "used None",
        info(*start("2.32.7"), "rank 0 NVLS UB fell back for sendbuff 0x7f00 size 64 -> (nil)"): refused,
        info(*start("2.26.5"), REGISTER, FAILED): refused,
        warn(FAILED): refused,
        warn(FAILED, place="nvls.cc:7 (nvlsRegisterBuffer)"): refused,
        info(USED, FAILED): "partly_used nvls_refused",
        info(USED, algo(), algo("NVLS_TREE")): "partly_used nvls_unregistered",
        info(*start(), REGISTER, algo()): "never_tried nvls_unregistered",
        info(*start(), REGISTER, algo("RING")): "never_tried nvls_not_picked",
        info(REGISTER, "NVLS multicast support is not available on dev 0"): "never_tried no_multicast",
        info("Skipping registration for buffer 0x7f00 size 64"): "never_tried registration_skipped",
        info(init(0, 1)): "never_tried one_rank",
    }
    doctor.expect_verdicts("nvls", examples)


def test_silence_proves_nothing_without_the_level_the_subsystem_the_version_and_every_line(doctor):
    repeated = " [repeated 6x across cluster]"
    examples = {
        info(*start(), algo()): "unknown no_reg_lines",
        warn("Cuda failure 2"): "unknown no_info_lines",
        warn("rank 0 deregister failed", level="ATTN"): "unknown no_info_lines",
        info(*start("2.23.4"), REGISTER): "unknown other_version",
        info(*start("2.33.1"), REGISTER): "unknown other_version",
        info(*start("2.24.3"), REGISTER, algo("RING")): "never_tried nvls_not_picked",
        info(*start("2.32.7"), REGISTER, algo("RING")): "never_tried nvls_not_picked",
        info(REGISTER, f"NCCL_HOSTID set by environment to {USED}"): "never_tried no_occasion",
        info(*start(), REGISTER + repeated, algo()): "unknown lines_dropped",
        info(USED + repeated, algo(), algo()): "used None",
    }
    doctor.expect_verdicts("nvls", examples)
    doctor.expect_verdicts("ipc", {info(*start("2.25.1")) + warn(FAILED): "unknown no_reg_lines"})


def test_the_releases_that_it_knows_are_those_of_the_machines_rules(doctor):
    known = re.search(r'NCCL_READ "(.+)"', (ROOT / "device/nccl_versions.h").read_text())[1]
    assert f"this NCCL is not one of {known}," in doctor.text(info(*start("2.7.8")))


def test_windows_are_judged_by_the_kernels_that_rank_0_logs(doctor):
    misaligned = "buffer 0x7f (baseAddr 0x7f align 0) size 6 (baseSize 6 align 0) does not satisfy symmetric"
    examples = {
        info("AllReduce [Symmetric]: 64 Bytes -> Kernel AllReduce_AGxLL_R nchannels 1"): "used None",
        info("AllGather [Copy Engine]: 64 Bytes -> cudaMemcpy"): "used None",
        info("AllGather [Hierarchical CE]: 64 Bytes -> RMA proxy + CE"): "used None",
        info(*start(), algo("RING")): "not_used other_kernels",
        info("Symmetric memory is not supported. cuMemEnable 0", algo()): "not_used windows_unsupported",
        info("symmetricSupport 0, cuMemEnable 0", algo("RING")): "not_used windows_unsupported",
        info("symmetricSupport 1, cuMemEnable 1", algo("RING")): "not_used other_kernels",
        warn(misaligned): "fell_back window_misaligned",
        info(*start("2.26.5")): "never_tried nccl_without_windows",
        info(*start("2.27.3"), REGISTER): "unknown no_tuning_lines",
        info(init(3), REGISTER): "unknown not_rank_0",
        info(f"[Rank 3] {init(3)}"): "unknown not_rank_0",
        info("comm 0x55a2 rank 1 nranks 2 cudaDev 0 - Init START"): "unknown not_rank_0",
        info("comm 0x55a2 rank 1 nRanks 2 nNodes 2"): "unknown not_rank_0",
    }
    doctor.expect_verdicts("windows", examples)


def test_ipc_and_the_network_count_outcomes_and_not_attempts_or_teardown(doctor):
    ipc = {
        info("rank 0 - IPC register buffer 0x7f00 size 64 to peer 1"): "used None",
        info("rank 0 - IPC reuse buffer 0x7f00 size 64 to peer 1"): "used None",
        info(
            "rank 0 - IPC registering buffer 0x7f00 size 64", "rank 0 failed to IPC register userbuff 0x7f00"
        ): "fell_back ipc_refused",
        info(REGISTER, "rank 0 - IPC deregistered buffer 0x7f00 peer 1"): "never_tried no_occasion",
    }
    network = {
        info("rank 0 - NET register userbuff 0x7f00 (handle 0x1), buffSize 64"): "used None",
        info("rank 0 - NET reuse buffer 0x7f00 size 64"): "used None",
        info("rank 0 - COLLNET register userbuff 0x7f00 (handle 0x1)"): "used None",
        info("rank 0 - COLLNET reuse register userbuff 0x7f00 (handle 0x1)"): "used None",
        info("rank 0 failed to NET register userbuff 0x7f00 buffSize 64"): "fell_back network_refused",
        info("rank 0 - COLLNET failed to register userbuff 0x7f00"): "fell_back network_refused",
        info("Using network Socket", REGISTER): "never_tried sockets",
    }
    doctor.expect_verdicts("ipc", ipc)
    doctor.expect_verdicts("network", network)


def test_it_says_that_nvls_ran_and_what_the_lack_of_a_registration_proves(doctor):
    log = info(*start(), *[algo()] * 5)
    old = info(*start("2.21.5"), *(f"65536 Bytes -> Algo {n} proto 2 time 37.8" for n in (0, 4, 5)))
    said = "5 collectives ran on NVLS, and no registration was logged. That is proof of unregistered buffers "
    said += "only if REG was on"
    text = doctor.text(log, old, info(*start(), algo("RING")))
    assert f"unknown in 1 of 3: {said}" in text
    assert "unknown in 1 of 3: 2 collectives ran on NVLS; this NCCL is not one of" in text
    assert text.count("ran on NVLS") == 2
    nvls = doctor.json(log)["logs"][0]["processes"][0]["nvls"]
    assert (nvls["verdict"], nvls["code"], nvls["collectives"]) == ("unknown", "no_reg_lines", 5)
    assert nvls["reason"].startswith(said)


def test_a_log_says_the_same_however_it_was_prefixed_pasted_or_packed(doctor):
    log = job() + warn("Slow link") + job("3gpu", 700, 1) + info("Connected all rings")
    lines = log.splitlines(keepends=True)
    prefixes = [
        "[rank0]:",
        "[1,0]<stdout>:",
        " 0: ",
        "> ",
        "-",
        "[pod/worker-0/pytorch] ",
        "2025-01-02T03:04:05.678Z stdout F ",
        "03:04:05 ",
        "\x1b[36m(Worker pid=7, ip=10.0.0.1)\x1b[0m",
        "^[[0m",
        "\ufffd[1;32m",
        "\x1b[A",
        " 50%|█| 1/2 [00:01<00:01]",
        " 50%|█|\r",
        "Loading...",
        "\0" * 131040,
        "x" * 300_000 + " ",
    ]
    forms = {prefix[:50]: "".join(prefix + line for line in lines) for prefix in prefixes}
    forms |= {repr(end): log.replace("\n", end) for end in ("\r", "\r\n", "\r\r\n", "\u2028", " ", "\\n")}
    forms |= {repr(space): log.replace(" ", space) for space in ("\t", "\xa0", "\u202f", "\u2002", "&nbsp;")}
    forms |= {
        "mark": "\ufeff" + log,
        "no last end": log[:-1],
        "long, with CR": (job() + info("Connected channel 1") * 8000 + log[len(job()) :]).replace("\n", "\r"),
        "grep's colours": log.replace("NCCL", "\x1b[01;31m\x1b[KNCCL\x1b[m\x1b[K"),
        "tput's colours": log.replace("NCCL", "\x1b[38:5:2mNCCL\x1b(B\x1b[m"),
        "line numbers": "Job log\n" + "".join(f"{number}{line}" for number, line in enumerate(lines, 95)),
        "HTML": html.escape(log),
        "Markdown": "```" + log.replace("[0]", "\\[0\\]") + "```",
        "Docker": "".join(json.dumps({"log": line, "n": 1}).replace(">", "\\u003e") + "\n" for line in lines),
        "gzip": gzip.compress(log.encode()),
        "xz": lzma.compress(log.encode()),
    }
    plain, *others = doctor.json(log, *forms.values())["logs"]
    assert plain["nccl_version"] == "2.28.9"
    assert [
        (name_of(each), each["ranks"], each["nvls"]["verdict"], each["first_warning"])
        for each in plain["processes"]
    ] == [("3gpu:700", [1], "used", None), ("heron:700", [0], "used", "Slow link")]
    for form, other in zip(forms, others, strict=True):
        assert other | {"path": "0.log"} == plain, form


def test_a_message_that_was_wrapped_is_whole_and_one_that_was_cut_names_no_algorithm(doctor):
    messages = *start(), REGISTER, USED, algo()
    logs = {width: info(*(f"{each[:width]}\n{each[width:]}" for each in messages)) for width in range(14, 60)}
    logs |= {-width: info(*(textwrap.fill(each, width) for each in messages)) for width in range(36, 60)}
    found = doctor.each(logs, lambda p: (p["ranks"], p["nvls"]["verdict"], p["nvls"]["collectives"]))
    assert found == {width: [([0], "used", 1)] for width in logs}
    cut = info(*start(), REGISTER, algo()).partition("LS proto")[0]
    doctor.expect_verdicts("windows", {cut: "unknown no_tuning_lines"})


def rows(host, pid=700, cells=("-1", "0")):
    record = info(algo(), header=f"{host}:{pid}:{pid} [0] ")
    return (
        f"{ROW}{cells[0]}{record}{record}{REST_OF_ROW}{cells[1]}{record}{record}   409.8  163.8  245.7  0\n"
    )


def test_text_that_runs_into_a_header_or_cuts_it_makes_no_process(doctor):
    logs = [
        info(*start()) + rows("heron") * 2,
        rows("heron", cells=("3", "N/A")) + rows("heron", cells=("12", "2e-07")),
        ROW + "-1" + info(algo()) + REST_OF_ROW + "0" + info(algo()),
        "".join(f" 0: {line}\n" for line in (job() + rows("heron")).splitlines()),
        info(algo()) + "       8     2   float     sum" + info(algo()),
        job() + "".join(f"step {step % 2}" + info(init(0)) for step in range(20)),
        "Starting" + job(),
        job() + ("Done" + info(algo())) * 3,
        job()[2:],
        job(prefix="[rank0]: ")[11:],
        job()[5:],
        job()[7:],
        job()[18:],
    ]
    doctor.expect_names({log: ["heron:700"] for log in logs})
    counted = doctor.each({"rows": logs[0], "steps": logs[7]}, lambda each: each["nvls"]["collectives"])
    assert counted == {"rows": [8], "steps": [4]}


def test_real_hosts_whose_names_end_alike_stay_apart(doctor):
    both, line = ["0heron:700", "heron:700"], info(USED)
    examples = {
        job() + job("0heron"): both,
        job() + job("0heron", rank=1, prefix="(Worker pid=700) "): both,
        job(prefix="0: ") + job("0heron", prefix="1: "): both,
        line + "0" + line: both,
        (job() + job("0heron", rank=1)).replace("\n", " "): both,
        job() + warn("Slow link").replace("heron", "0heron"): both,
        job() + info(USED, header="0heron:700:755 [1] "): both,
        job() + job("blueheron", 800) + rows("heron") + rows("blueheron", 800): [
            "blueheron:800",
            "heron:700",
        ],
        job("11n") + job("1n", rank=1) + rows("1n") + rows("11n"): ["1n:700", "11n:700"],
        "".join(f"{n}{line}" for n in range(3)): [f"{n}heron:700" for n in range(3)],
        rows("03f2a9"): ["03f2a9:700"],
        job("a.rack") + job("b.rack"): ["a.rack:700", "b.rack:700"],
        job("[pod-a]") + job("<pod-b>"): ["<pod-b>:700", "[pod-a]:700"],
        job("worker-0", 22) + job("worker-0", 23): ["worker-0:22", "worker-0:23"],
    }
    doctor.expect_names(examples)
    log = job() + job("0heron", rank=1) + rows("heron")
    assert doctor.each({0: log}, lambda each: each["nvls"]["collectives"]) == {0: [1, 5]}


@pytest.mark.parametrize(("pids", "whole"), [((22, 23, 22, 23), True), ((4107, 4108, 5311, 5312), False)])
def test_buffered_writers_that_tear_each_others_lines_make_no_process(doctor, pids, whole):
    """A log that is not whole lacks its start, and so the ranks."""
    names, chance, blocks = [*zip(["node1"] * 2 + ["gpunode1"] * 2, pids, strict=True)], random.Random(1), []
    for rank, (host, pid) in enumerate(names):
        work = [f"Channel {chance.randrange(99)} via P2P{'/IPC' * chance.randrange(5)}" for _ in range(3000)]
        text = job(host, pid, rank) * whole + info(*work, header=f"{host}:{pid}:{pid} [0] ")
        blocks += [(at, chance.random(), text[at : at + 512]) for at in range(0, len(text), 512)]
    found = doctor.json("".join(block for _, _, block in sorted(blocks)))["logs"][0]
    assert sorted((each["host"], each["pid"]) for each in found["processes"]) == sorted(names)
    assert 0 < found["lines_left_out"] < 400


def test_lines_with_no_header_are_one_unnamed_process(doctor):
    headers = ("", "[0] ", "[rank0]: ", "03:04:05 [0] ", "2025-01-02T03:04:05 [0] ", "heron [0] ", "    ")
    logs = {header: info(*start(), REGISTER, USED, algo(), header=header) for header in headers}
    logs["one line"] = logs[""].replace("\n", " ")
    found = doctor.each(logs, lambda p: (p["host"], p["pid"], p["ranks"], p["nvls"]["verdict"]))
    assert found == {key: [(None, None, [0], "used")] for key in logs}
    text = doctor.text(logs[""] + "init.cc:90 NCCL WARN Slow link\n")
    assert "unnamed, rank 0 of 4\n    warning 1 of 1: Slow link\n" in text
    assert "below INFO" not in text
    assert "several" not in text
    assert "may be of several processes" in doctor.text(info(init(0), init(1), header=""))


def test_lines_with_no_header_beside_named_processes_are_another_only_with_another_rank(doctor):
    two, names = job() + job(pid=701, rank=1), ["heron:700", "heron:701"]
    doctor.expect_names(
        {
            two + info(init(0), init(1), FAILED, header=""): names,
            two + info(init(2), header=""): [*names, "None:None"],
            job() + info(init(2), header=""): ["heron:700", "None:None"],
        }
    )
    text = doctor.text(two + info(FAILED, header=""))
    assert "Lines left out, since their header does not tell the process: 1\n" in text
    assert "    used in 2 of 2\n" in text


def test_each_process_is_judged_alone_and_named_by_its_largest_communicator(doctor):
    other = info(init(1, 2), init(5, 8), init(0, 4), FAILED, header="kite:9:9 [0] ")
    text = doctor.text(other + job(), info(init(2, 8), init(3, 8)))
    assert (
        "\nLog 0.log, of NCCL 2.28.9\n"
        "  NVLink SHARP       Symmetric windows  P2P/IPC            Network            Process\n"
        "  used               not used           never tried        never tried        "
        "heron:700, rank 0 of 4\n"
        "  fell back          unknown            never tried        never tried        kite:9, rank 5 of 8\n"
    ) in text
    assert "heron:700, rank 2,3 of 8\n" in text
    assert "NVLink SHARP\n    used in 1 of 3\n    fell back in 1 of 3: NCCL does not log why" in text
    assert "unknown in 1 of 3: the log has no line of the REG subsystem" in text


def test_512_processes_are_counted_line_for_line_in_one_log_or_in_one_each(doctor):
    lines = [info(USED, header=f"n{rank // 8}:{rank % 8}:9 [0] ") for rank in range(512)]
    found = doctor.json("".join(lines) * 40, *lines)
    assert found["log_totals"]["nvls"]["used"] == 1024
    assert {each["nvls"]["used_lines"] for each in found["logs"][0]["processes"]} == {40}


def test_other_files_are_told_from_nccl_logs(doctor):
    notes = f"grep for NCCL INFO {USED}\ngrep 'NCCL INFO Using network' log\nit fails (`NCCL WARN x`)\n"
    found = doctor.json("", notes, random.Random(1).randbytes(9999), "NCCL version 2.28.9+cuda13.0", job())
    assert [log["kind"] for log in found["logs"]] == [*["not_nccl"] * 3, "nccl_below_info", "nccl"]


def test_the_json_has_the_same_members_with_no_log(build, doctor):
    command = build.command, "doctor", "--json", "--python", "false"
    without, empty = json.loads(build.output(build.execute(*command, WEIR_CONF=NO_MACHINE))), doctor.json("")
    assert (without["logs"], without["log_totals"], [*without]) == ([], empty["log_totals"], [*empty])


def test_standard_input_and_pipes_are_read(doctor):
    doctor.write([job()])
    status, out, _ = doctor.run(
        "-", "--log=0.log", text=gzip.compress(job().encode()), shell='"$@" <(cat 0.log)'
    )
    assert status == 0
    assert "Log on standard input, of NCCL 2.28.9\n" in out
    assert "used in 3 of 3\n" in out


def test_a_file_that_cannot_be_read_is_named_with_status_2_and_no_report(doctor):
    good, cut = doctor.write([job(), gzip.compress(job().encode())[:-20]])
    assert '"mis\\x1b\\x0asing": cannot open it: No such file' in doctor.refusal(good, "mis\x1b\nsing")
    assert '".": cannot open it: Is a directory' in doctor.refusal(".")
    assert '"1.log": the compressed file is cut short' in doctor.refusal(cut)


def test_it_needs_a_python_and_takes_no_module_from_the_user(doctor, tmp_path):
    for name in ("re", "json", "weir", "torch", "sitecustomize"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    assert doctor.run("-", text=job().encode(), PYTHONPATH=tmp_path)[0] == 0
    status, out, err = doctor.run("-", shell='PATH=/nonexistent "$@"')
    assert (status, out) == (3, "")
    assert 'needs Python 3.10 or later, and "python3" failed: No such file' in err
    assert doctor.run("-", shell='PATH=/nonexistent "$@"', WEIR_PYTHON=sys.executable)[0] == 0


CAPPED = 'ulimit -v 500000 -t 60; "$@"'


@pytest.fixture
def capped(build):
    if b"san_" in build.command.read_bytes():
        pytest.skip("a sanitizer needs more addresses than the cap")


@pytest.mark.usefixtures("capped")
def test_too_large_a_file_or_line_is_refused_under_a_cap_on_memory(doctor, tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate((2 << 30) + 1)
    assert "it holds more than 2 GiB" in doctor.refusal("large", shell=CAPPED)
    (packed,) = doctor.write([gzip.compress(b"x" * (1 << 20)) * 4096])
    for endless in (packed, "/dev/zero"):
        assert "a line of over 8,000,000 characters" in doctor.refusal(endless, shell=CAPPED)


@pytest.mark.slow
@pytest.mark.usefixtures("capped")
def test_too_much_packed_text_or_too_many_processes_is_refused_under_a_cap_on_memory(doctor):
    crowd = "".join(info(USED, header=f"heron:{pid}:1 [0] ") for pid in range(100_001))
    packed, crowded = doctor.write([gzip.compress(job().encode() * 4096) * 4096, crowd])
    assert "it holds more than 2 GiB" in doctor.refusal(packed, shell=CAPPED)
    assert "over 100,000 processes" in doctor.refusal(crowded, shell=CAPPED)


@pytest.mark.usefixtures("capped")
def test_no_run_of_near_matches_takes_more_than_linear_time(doctor):
    """Each would take a pattern that backtracks far longer than the cap."""
    units = ("1", "a", " ", ":1", "\x1b[1", "1.1 ", ":1:1 [0] ", "NCCL version 1")
    runs = [unit * (400_000 // len(unit)) for unit in units]
    names = doctor.write([f"{run}{info(run)}{run}NCCL WARN {run}\n" for run in runs])
    assert doctor.run(*names, shell=CAPPED)[0] == 0
