"""The library's folders keep the order that docs/architecture.md gives them, and its pools stay apart."""

import graphlib
import re
from pathlib import Path, PurePosixPath

import pytest
from conftest import ROOT

TABLE = re.findall(r"^\| `([\w/]+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
LIBRARY = TABLE[TABLE.index("base") : TABLE.index("api") + 1]
POOLS = [folder for folder in LIBRARY if folder.startswith("pools/")]
EMITTERS = {"stats/emit.h", "stats/trace_buffer.c", "streams/work_events.c", "pools/events.c"}


def read_sources():
    paths = [path for folder in LIBRARY for path in (ROOT / folder).glob("*.[ch]")]
    return {str(path.relative_to(ROOT)): path.read_text() for path in paths}


def folder_of(name):
    return str(PurePosixPath(name).parent)


def includes(sources):
    return [
        (name, header)
        for name, text in sources.items()
        for header in re.findall(r'^\s*#\s*include "(.+)"', text, re.MULTILINE)
    ]


def out_of_order(sources):
    """A header that is not named by its folder counts too, so that none gets past."""
    return [
        (name, header)
        for name, header in includes(sources)
        if header not in sources or LIBRARY.index(folder_of(header)) > LIBRARY.index(folder_of(name))
    ]


def between_pools(sources):
    return [
        (name, header)
        for name, header in includes(sources)
        if folder_of(name) in POOLS and folder_of(header) in POOLS and folder_of(name) != folder_of(header)
    ]


def cycle_in_pools(sources):
    """A .c file and its header count as one."""
    sorter = graphlib.TopologicalSorter()
    for name, header in includes(sources):
        if name.startswith("pools/") and name[:-2] != header[:-2]:
            sorter.add(name[:-2], header[:-2])
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def stray_events(sources):
    """Below record/, one file names each kind of event, and it is one whose job that is."""
    core = LIBRARY[: LIBRARY.index("record")]
    namers = {}
    for kind in re.findall(
        r"^    (EVENT_\w+) = ", sources["stats/event.h"].split("enum fact {")[0], re.MULTILINE
    ):
        namers[kind] = {
            name
            for name, text in sources.items()
            if folder_of(name) in core
            and name not in {"stats/event.h", "stats/codec.c"}
            and re.search(rf"\b{kind}\b", re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL))
        }
    return {kind: names for kind, names in namers.items() if len(names) > 1 or not names <= EMITTERS}


@pytest.fixture(scope="module")
def sources():
    return read_sources()


def test_the_table_has_every_folder_that_the_library_is_built_from():
    lists = [*ROOT.glob("*/CMakeLists.txt"), *ROOT.glob("pools/*/CMakeLists.txt")]
    built = [path.parent for path in lists if "target_sources(weir_objects" in path.read_text()]
    assert sorted(path.relative_to(ROOT) for path in built) == sorted(map(Path, LIBRARY))


@pytest.mark.parametrize("rule", [out_of_order, between_pools, cycle_in_pools, stray_events])
def test_the_library_keeps_the_rule(sources, rule):
    assert not rule(sources)


@pytest.mark.parametrize(
    ("rule", "name", "line"),
    [
        (out_of_order, "alloc/heap.c", '#include "pools/device.h"'),
        (out_of_order, "pools/wait.c", '#include "pools/compute/pool.h"'),
        (out_of_order, "pools/comm/pool.c", '#include "record/recorder.h"'),
        (out_of_order, "pools/host/host.c", '#include "../compute/pool.h"'),
        (between_pools, "pools/private/parts.c", '#include "pools/compute/pool.h"'),
        (cycle_in_pools, "pools/device.c", '#include "pools/wait.h"'),
        (cycle_in_pools, "pools/host/segments.c", '#include "pools/host/growth.h"'),
        (stray_events, "pools/wait.c", "EMIT(trace, EVENT_POLL);"),
        (stray_events, "pools/events.c", "EMIT(trace, EVENT_FREE);"),
    ],
)
def test_a_planted_breach_is_found(sources, rule, name, line):
    assert rule({**sources, name: f"{sources[name]}{line}\n"})
