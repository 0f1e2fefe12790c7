"""Today's headers against the frozen ones. ctest runs the program that is built against those."""

import re
import shutil
from pathlib import Path

import pytest
from headers import Headers, breaks

ROOT = Path(__file__).resolve().parents[2]
FROZEN = ROOT / "tests/abi/frozen"


def edited(folder, header, old, new):
    shutil.copytree(FROZEN, folder, dirs_exist_ok=True)
    path = folder / "weir" / header
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return folder


def test_todays_headers_keep_the_promises_of_the_frozen_ones():
    errors = breaks(FROZEN, ROOT / "include")
    assert not errors, errors


def test_the_exports_are_the_functions_that_the_headers_declare():
    exports = set(re.findall(r"weir_\w+", (ROOT / "api/weir.map").read_text()))
    assert Headers(ROOT / "include").functions == exports


@pytest.mark.parametrize(
    ("header", "old", "new", "words"),
    [
        ("status.h", "TIMEOUT = 15", "TIMEOUT = 99", "WEIR_ERROR_TIMEOUT has changed"),
        ("work.h", "WEIR_WORK_TIMED = 2", "WEIR_WORK_TIMED = 4", "WEIR_WORK_TIMED has changed"),
        ("share.h", "WEIR_TICKET_LEGACY", "WEIR_TICKET_OLD", "WEIR_TICKET_LEGACY"),
        ("stats.h", "X(PAGE_MOVES,", 'X(NEW, new, "") X(PAGE_MOVES,', "WEIR_COUNTER_PAGE_MOVES has changed"),
        ("memory.h", "WEIR_ALIGNMENT 512", "WEIR_ALIGNMENT 256", "WEIR_ALIGNMENT has changed"),
        ("allocator.h", "int device, size_t bytes", "size_t bytes, int device", "weir_set_limit"),
        ("allocator.h", "weir_device_count", "weir_count_devices", "weir_device_count is gone"),
        ("memory.h", "(void *context, int device, size_t size)", "(void *context)", "weir_pressure_callback"),
        ("record.h", "typedef uint32_t", "typedef uint64_t", "weir_label"),
        ("work.h", "uint32_t flags;", "float flags;", "weir_work_info.flags has another type"),
        (
            "work.h",
            "size_t buffer_count;",
            "size_t more, buffer_count;",
            "weir_work_info.buffer_count has moved",
        ),
        (
            "private.h",
            "(*finish)(void *context)",
            "(*finish)(int)",
            "weir_private_info.finish has another type",
        ),
        ("sim.h", "} weir_sim_counts;", "int more; } weir_sim_counts;", "weir_sim_counts cannot grow"),
        ("sim.h", "bool no_context_fence;", "bool no_context_fence, more;", "lies in the old padding"),
    ],
)
def test_a_break_is_named(tmp_path, header, old, new, words):
    assert words in breaks(FROZEN, edited(tmp_path, header, old, new))


@pytest.mark.parametrize(
    ("header", "old", "new"),
    [
        ("status.h", "WEIR_OK = 0,", "WEIR_OK = 0, WEIR_ERROR_NEW = 999,"),
        ("stats.h", "WEIR_GAUGE_COUNT\n", "WEIR_GAUGE_NEW, WEIR_GAUGE_COUNT\n"),
        ("status.h", "void weir_set_log_handler", "void weir_new(void); void weir_set_log_handler"),
        ("work.h", "} weir_work_info;", "uint64_t more; } weir_work_info;"),
        ("inspect.h", "} weir_extent;", "bool more; } weir_extent;"),
    ],
)
def test_an_addition_is_no_break(tmp_path, header, old, new):
    assert not breaks(FROZEN, edited(tmp_path, header, old, new))
