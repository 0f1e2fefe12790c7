"""Snapshots and compressed traces as people have them, and as nobody should. tests/trace has their events."""

import gzip
import json
import lzma
import os
import pickle
import random
import runpy
import sys

import pytest
from conftest import ROOT

MIB, GIB = 1 << 20, 1 << 30
MAKE = type("Make", (), runpy.run_path(str(ROOT / "tests/trace/snapshots.py")))
KEPT = b"\x80\4}(\x8c\x08segments]\x8c\4more%bu."  # a snapshot, with something beside it


def finished_job(weights=4, entries=slice(None)):
    """It had its weights and 2.25 GiB of activations live, and freed those."""
    sizes = dict(enumerate([64 * MIB] * weights + [256 * MIB] * 9, 1))
    history, segments = [], []
    for n, size in sizes.items():
        frames = [MAKE.frame("nét.py", size // MIB)]
        history += [MAKE.entry("segment_alloc", n << 34, size), MAKE.alloc(n << 34, size, frames=frames)]
        state = "active_allocated" if n <= weights else "inactive"
        segments.append(MAKE.segment(n << 34, size, MAKE.block(size, state, frames=frames)))
    for n in list(sizes)[weights:]:
        history += MAKE.brief(n << 34, sizes[n])[1:]
    return MAKE.snapshot(segments, history[entries])


@pytest.fixture
def weir(build, tmp_path, monkeypatch):
    """Runs a script in a folder of its own, where `weir` is the command and has 1 GiB of memory."""
    monkeypatch.chdir(tmp_path)

    def run(script, contents=None, **variables):
        if contents is not None:
            (tmp_path / "file").write_bytes(contents)
        start = f"ulimit -v {GIB >> 10}; weir() {{ '{build.command}' \"$@\"; }}; "
        return build.execute(
            "/bin/bash", "-c", start + script, **{"WEIR_PYTHON": sys.executable, **variables}
        )

    return run


def figures(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(done, status=2):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), done.stderr
    return done.stderr


def test_every_form_of_a_snapshot_gives_the_same(weir):
    plain, text = pickle.dumps(finished_job()), json.dumps(finished_job(), indent=1, ensure_ascii=False)
    report = figures(weir("weir report --json file", plain))
    assert report["ranks"][0]["peak_live_bytes"] == 2.5 * GIB
    with_points = json.dumps(json.loads(text, parse_int=float)).encode()
    for form in text.encode(), text.encode("utf-16"), with_points, gzip.compress(plain), lzma.compress(plain):
        assert figures(weir("weir report --json file", form)) == report
    replay = figures(weir("weir replay --json --smallest file", plain))
    for form in text.encode("utf-8-sig"), gzip.compress(text.encode()), lzma.compress(plain):
        assert figures(weir("cat file | weir replay --json --smallest -", form)) == replay


@pytest.mark.parametrize(
    ("contents", "compress"),
    [
        (b"a 1 4096\nf 1\n", lzma.compress),
        ((ROOT / "tests/record/version1.weir").read_bytes(), gzip.compress),
    ],
    ids=["text", "recording"],
)
def test_other_traces_need_python_only_if_they_are_compressed(weir, contents, compress):
    plain = figures(weir("weir report --json file", contents, WEIR_PYTHON="", PATH="/nowhere"))
    assert figures(weir("weir report --json file", compress(contents))) == plain
    assert weir("weir replay file", contents, WEIR_PYTHON="", PATH="/nowhere").returncode == 0


@pytest.mark.slow
def test_a_long_compressed_trace_is_read_whole_and_once(weir):
    parts = [gzip.compress(b"a %d 1 #%b\n" % (n, b"x" * MIB), 1) for n in range(70)]
    assert figures(weir("weir replay --json file", b"".join(parts)))["allocations"] == 70


def test_a_snapshot_says_that_it_needs_python(weir):
    done = weir("weir replay file", pickle.dumps([]), WEIR_PYTHON="", PATH="/nowhere")
    assert 'needs Python 3.10 or later, and "python3" failed: No such file' in refusal(done, 3)


def test_the_command_of_the_package_reads_with_its_own_python(weir, build):
    script = f"unset WEIR_PYTHON; '{sys.executable}' -m weir replay --json file"
    done = weir(script, pickle.dumps([]), PATH="/nowhere", PYTHONPATH=build.packages)
    assert figures(done)["trace"] == "snapshot"


def test_nothing_is_imported_from_the_users_folders(weir, tmp_path):
    for name in "pickle", "json", "gzip", "weir", "sitecustomize", "planted":
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    done = weir("weir replay --json file", gzip.compress(KEPT % b"cplanted\nrun\n)R"), PYTHONPATH=tmp_path)
    assert figures(done)["trace"] == "snapshot"
    assert not (tmp_path / "imported").exists()


def test_no_way_of_calling_runs_code(weir, tmp_path):
    mkdir, name = b"cos\nmkdir\n", b"Vmade\n"
    calls = [
        b"%b(%btR" % (mkdir, name),
        b"(%bios\nmkdir\n" % name,
        b"(%b%bo" % (mkdir, name),
        b"%b%b\x85\x81" % (mkdir, name),
        b"%b%b\x85}\x92" % (mkdir, name),
        b"Vos\nVmkdir\n\x93%b\x85R" % name,
        b"cbuiltins\ngetattr\n(%bV__call__\ntR%b\x85R" % (mkdir, name),
        b"ca\nb\n)R}V__setstate__\n%bsb%bb" % (mkdir, name),
        b"ca\nb\nN}V__init__\n%bs\x86b%b\x85R" % (mkdir, name),
        b"ccollections\ndefaultdict\n%b\x85R%bNs" % (mkdir, name),
        b"ca\nb\n)R(NNe(NNu(N\x90Q",
    ]
    assert figures(weir("weir replay --json file", KEPT % b"(%bl" % b"".join(calls)))["trace"] == "snapshot"
    assert os.listdir(tmp_path) == ["file"]


def test_a_folder_has_a_snapshot_for_each_rank(weir, tmp_path):
    (tmp_path / "ranks").mkdir()
    files = {
        "rank10.json.gz": gzip.compress(json.dumps(finished_job(5)).encode()),
        "rank2.pickle": pickle.dumps(finished_job()),
        "config.json": b'{"layers": 4}',
        "profile.json.gz": gzip.compress(b'{"traceEvents": []}'),
        "notes.txt": b"segments",
    }
    for name, contents in files.items():
        (tmp_path / "ranks" / name).write_bytes(contents)
    peaks = [("ranks/rank2.pickle", 2.5 * GIB), ("ranks/rank10.json.gz", 2.5625 * GIB)]
    done = weir("weir report --json ranks")
    assert [(rank["file"], rank["peak_live_bytes"]) for rank in figures(done)["ranks"]] == peaks
    assert done.stderr.count("is left out") == 2
    (tmp_path / "ranks/profile.json.gz").unlink()
    replay = figures(weir("weir replay --json --smallest ranks"))
    assert [(rank["file"], rank["peak_live_bytes"]) for rank in replay["ranks"]] == peaks
    assert replay["smallest_capacity_bytes"] == 2.5625 * GIB
    done = weir("weir replay --capacity 2600MiB ranks")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "1 of the 2 ranks ran out of memory.")

    (tmp_path / "ranks/rank10.json.gz").write_bytes(files["rank2.pickle"][:100])
    done = weir("weir replay --json ranks")
    assert done.returncode == 2 and 'rank10.json.gz": the pickle is cut short' in done.stderr
    assert json.loads(done.stdout).keys() == {"simulated", "ranks"}

    (tmp_path / "ranks/job.weir").write_bytes((ROOT / "tests/record/version1.weir").read_bytes())
    assert {rank["format"] for rank in figures(weir("weir report --json ranks"))["ranks"]} == {"recording"}


def test_what_a_job_keeps_beside_its_snapshots_hides_no_rank(weir, tmp_path):
    block = MAKE.block(MIB, "active_allocated", frames=[MAKE.frame("a.py", line) for line in range(3000)])
    ranks = {
        "rank0.json": json.dumps(finished_job()).encode("utf-16"),
        "rank1.json": json.dumps(
            [MAKE.segment(GIB, MIB, block) | {"allocated_size": MIB}], sort_keys=True
        ).encode(),
    }
    others = {
        "model.safetensors.index.json": b'{"metadata": {"total_size": 5}, "weight_map": {}}',
        "vocab.json": b'{"address": 1, "segments": 2}',
        "args.json": '{"layers": 4}'.encode("utf-16"),
        "loss.json": b"0.93",
        "random_states_0.pkl": b"PK\3\4" + pickle.dumps({"step": 4}),
        "transcript.pkl": pickle.dumps({"segments": [{"text": "Hello"}]}),
    }
    hidden = dict.fromkeys(["._rank0.json", "._job.weir"], b"\0\5\x16\7")  # from a Mac's archive
    for name, contents in (ranks | others | hidden).items():
        (tmp_path / name).write_bytes(contents)
    done = weir("weir report --json .")
    assert [rank["file"] for rank in figures(done)["ranks"]] == [f"./{name}" for name in ranks]
    assert [line.split('"')[1] for line in done.stderr.splitlines()] == [
        f"./{name}" for name in sorted(others)
    ]


def test_an_empty_snapshot_or_an_archive_is_named(weir):
    for script in "touch a.pickle; weir report a.pickle", "gzip a.pickle; weir replay a.pickle.gz":
        assert "it is empty" in refusal(weir(script))
    done = weir("tar czf ranks.tgz file && weir report ranks.tgz", pickle.dumps(finished_job()))
    assert "this is a tar archive; unpack it" in refusal(done)


@pytest.mark.parametrize("entries", [slice(0), slice(-1, None)], ids=["no_history", "one_entry"])
def test_no_saving_is_promised_with_no_history(weir, entries):
    done = weir("weir replay file", pickle.dumps(finished_job(entries=entries)))
    assert "no history" in done.stdout and "_record_memory_history" in done.stdout
    assert "than PyTorch did" not in done.stdout and "%" not in done.stdout


def test_a_saving_is_only_of_the_devices_whose_history_covers_the_peak(weir):
    snapshot = finished_job(entries=slice(0))
    wasteful = [MAKE.entry("segment_alloc", GIB, 4 * GIB), *MAKE.brief(GIB, GIB)]
    snapshot["device_traces"] = [MAKE.brief(5 << 34, MIB), wasteful]
    text = weir("weir replay file", pickle.dumps(snapshot)).stdout
    assert "3.00 GiB less than PyTorch did (75.0%), on the devices with a whole history" in text
    assert "Device 0: The snapshot's history may miss the peak" in text
    replay = figures(weir("weir replay --json file"))
    assert [part["history"] for part in (replay, *replay["devices"])] == ["short", "short", "whole"]


def test_a_text_that_many_entries_share_is_kept_once(weir):
    entries = [MAKE.alloc(1, 1, user_metadata="\U0001f600" * 5000)] * 70000
    assert (
        figures(weir("weir replay --json file", pickle.dumps(MAKE.trace(*entries))))["allocations"] == 70000
    )


DOUBLING = b")" + b"2\x86" * 100  # a tuple of two of a tuple of two of...
BAD = {
    "long_bytes": (b"\x80\4\x8e\0\0\0\0\0\0\0\x70.", "damaged or too large"),
    "far_memo": (b"\x80\4]r\xff\xff\xff\xff", "the pickle is"),
    "no_instruction": (b"\x80\4}\xff", "the pickle is damaged: invalid load key"),
    "later_protocol": (b"\x80\6].", "protocol: 6"),
    "deep_key": (KEPT % b"}N%bNs" % (b"\x85" * 10**6), "nested so deeply"),
    "deep_json": (b'{"a":' * 10**5, "the JSON is damaged: maximum recursion depth"),
    "broken_json": (b'{\n"segments": [', "line 2 column 14"),
    "cut_gzip": (gzip.compress(KEPT % b"N")[:-9], "the compressed file is cut short"),
    "broken_xz": (lzma.compress(b"")[:12] + b"\xff" * 2000, "cannot read it: Corrupt input data"),
}
COSTLY = {
    "doubling_key": (KEPT % b"}%bNs" % DOUBLING, "takes far longer"),
    "empty_sets": (KEPT % b"(%bl" % (b"\x8f" * 4 * MIB), "loading it takes over 608 MiB"),
    "long_when_unpacked": (gzip.compress(bytes(MIB)) * 2049, "it holds more than 2 GiB"),
    "many_entries": (b"\x80\4}Vdevice_traces\n](}%blas." % (b"2" * 2**24), "over 16777216 entries"),
}


@pytest.mark.parametrize("name", [*BAD, *(pytest.param(name, marks=pytest.mark.slow) for name in COSTLY)])
def test_a_bad_file_is_refused_in_little_memory(weir, name):
    contents, words = (BAD | COSTLY)[name]
    assert words in refusal(weir("weir report file", contents))


def test_a_long_snapshot_is_refused_unread(weir):
    assert "more than 2 GiB" in refusal(weir("truncate -s 3G file && weir replay file", KEPT % b"N"))


def damaged(value, dice):
    """Puts something else in place of a few of its parts."""
    if dice.random() < 0.01:
        odd = [None, True, -1, 0, 0.5, 1 << 62, 2**64 - 1, -(1 << 70), "", "\0\ud800", b"x", [], [[]], {}]
        return dice.choice([*odd, MAKE.Makes("made"), MAKE.cycle()])
    if isinstance(value, dict):
        return {key: damaged(part, dice) for key, part in value.items() if dice.random() > 0.005}
    return [damaged(part, dice) for part in value] if isinstance(value, list) else value


@pytest.mark.slow
@pytest.mark.parametrize("command", ["replay --capacity 4GiB", "report --html page.html"])
def test_a_snapshot_that_is_damaged_anywhere_is_read_or_refused(weir, command):
    dice, statuses = random.Random(command), set()
    snapshot = finished_job(entries=slice(-30, None, 2))
    more = {"pool_id": [1, 0], "user_metadata": "tag", "time_us": 5, "device_free": 7}
    snapshot["device_traces"][0] += [
        MAKE.entry(action, 1, 9, **more) for action in ("alloc", "annotate", "oom")
    ]
    snapshot["external_annotations"] = [
        {"name": "a", "stage": stage, "time_us": 5} for stage in ("START", "END")
    ]
    for turn in range(150):
        contents = bytearray(pickle.dumps(damaged(snapshot, dice), 2 + turn % 4))
        if turn % 4 == 0:
            contents[dice.randrange(2, len(contents))] = dice.randrange(256)
        done = weir(f"weir {command} file", contents)
        assert done.returncode in (0, 1, 2), (turn, done.stderr)
        statuses.add(done.returncode)
    assert statuses >= {0, 2}
