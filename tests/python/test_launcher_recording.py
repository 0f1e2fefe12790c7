"""The flags of `weir run` that start recordings. None of this needs PyTorch."""

import sys

import pytest

OPTIONS = "import os, weir; os.chdir('/'); print(*map(weir.get_option, ['record', 'record_oom', 'limit']))"


@pytest.mark.parametrize(
    "flags", [["--record", "a/b", "--record-oom", "c:d"], ["--record=a/b", "--record-oom=c:d", "--"]]
)
def test_folders_are_made_and_reach_a_worker_elsewhere_beside_the_users_options(
    build, tmp_path, monkeypatch, flags
):
    monkeypatch.chdir(tmp_path)
    worker = ["sh", "-c", 'cd / && "$@"', "sh", sys.executable, "-c", OPTIONS]
    done = build.run(*flags, *worker, WEIR_CONF="limit:1G,record:overridden")
    assert build.output(done).split() == [f"{tmp_path}/a/b", f"{tmp_path}/c:d", "1GiB"]
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")) == ["a", "a/b", "c:d"]


@pytest.mark.parametrize("flag", ["--record", "--record-oom"])
@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("file", "Not a directory"),
        ("file/below", "Not a directory"),
        ("/proc/self", "cannot write in"),
        ("a,b", "comma"),
        ("blank ", "ends with a blank"),
        ("long/" * 103, "under 512 bytes"),
    ],
)
def test_an_unusable_folder_is_refused_before_the_command_starts(
    build, tmp_path, monkeypatch, flag, folder, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("")
    done = build.run(flag, folder, "echo", "started")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"{flag}: " in done.stderr
    assert cause in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--record"], "needs a folder"),
        (["--record=", "true"], "needs a folder"),
        (["--record", "--", "true"], "needs a folder"),
        (["--record", "folder"], "no command"),
        (["--record-all=folder", "true"], "unknown option"),
    ],
)
def test_bad_usage_is_named(build, arguments, cause):
    done = build.run(*arguments)
    assert done.returncode == 2
    assert cause in done.stderr


def test_the_commands_own_flags_are_left_to_it(build):
    assert build.output(build.run("echo", "--record", "x")) == "--record x"


def test_disabling_says_that_nothing_is_recorded(build, tmp_path):
    done = build.run("--record", tmp_path / "out", "true", WEIR_DISABLE=1)
    assert done.returncode == 0
    assert "--record has no effect" in done.stderr
    assert not (tmp_path / "out").exists()
