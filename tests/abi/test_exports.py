"""cmake/CheckLibrary.cmake, which ctest runs on libweir.so, on small libraries with faults."""

import subprocess
from pathlib import Path

import pytest
from headers import COMPILER

CHECK = Path(__file__).resolve().parents[2] / "cmake/CheckLibrary.cmake"
FROZEN = "WEIR_0.1 { global: weir_a; weir_b; local: *; };"
ONLY_A = "WEIR_0.1 { global: weir_a; local: *; };"
SOURCE = "#include <stdlib.h>\n" + "".join(f"void weir_{name}(void) {{ abort(); }}\n" for name in "abc")


def complaints(folder, listed, linked=None, flags=(), source=SOURCE):
    for name, text in {"frozen.map": FROZEN, "listed.map": listed, "linked.map": linked or listed}.items():
        (folder / name).write_text(text)
    build = [
        *COMPILER,
        "-shared",
        "-fPIC",
        "-",
        "-o",
        "lib.so",
        "-Wl,--version-script=linked.map,-soname=libweir.so.0",
    ]
    subprocess.run([*build, *flags], input=source, text=True, cwd=folder, check=True)
    settings = ["LIBRARY=lib.so", "MAP=listed.map", "FROZEN_MAP=frozen.map", "READELF=readelf", "NM=nm"]
    command = ["cmake", *(f"-D{setting}" for setting in settings), "-P", CHECK]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert bool(result.returncode) == bool(result.stderr)
    return " ".join(result.stderr.split())


@pytest.mark.parametrize("listed", [FROZEN, FROZEN + "WEIR_0.2 { global: weir_c; } WEIR_0.1;"])
def test_the_frozen_exports_and_additions_pass(tmp_path, listed):
    assert not complaints(tmp_path, listed)


@pytest.mark.parametrize(
    ("listed", "linked", "words"),
    [
        (ONLY_A, None, "Frozen in frozen.map but not exported: weir_b@WEIR_0.1"),
        (
            ONLY_A + "WEIR_0.2 { global: weir_b; } WEIR_0.1;",
            None,
            "frozen.map but not exported: weir_b@WEIR_0.1",
        ),
        (FROZEN.replace("0.1", "0.2"), None, "frozen.map but not exported: weir_a@WEIR_0.1;weir_b@WEIR_0.1"),
        (FROZEN, "{ global: weir_a; weir_b; local: *; };", "frozen.map but not exported: weir_a@WEIR_0.1"),
        (
            FROZEN.replace("weir_b", "weir_b; weir_d"),
            FROZEN,
            "Listed in listed.map but not exported: weir_d@WEIR_0.1",
        ),
        (FROZEN, FROZEN.replace("local: *;", ""), "Exported but not listed in listed.map: weir_c"),
    ],
)
def test_a_wrong_export_is_named(tmp_path, listed, linked, words):
    assert words in complaints(tmp_path, listed, linked)


def test_a_needed_library_is_named(tmp_path):
    assert "libm.so" in complaints(tmp_path, FROZEN, flags=["-Wl,--no-as-needed", "-lm"])


@pytest.mark.parametrize("name", ["exit", "_exit", "_Exit", "quick_exit"])
def test_an_imported_exit_is_named(tmp_path, name):
    source = f"#include <unistd.h>\n{SOURCE}void leave(void) {{ {name}(0); }}\n"
    assert complaints(tmp_path, FROZEN, source=source).endswith(f"it imports {name}")
