"""The messages of NCCL that tell of registered buffers, in the words of 2.24 to 2.32 unless noted."""

import re

RANK = r"rank \d+ "
ARROW = r"Bytes \S{1,8} "  # a page or a JSON string spells "->" its own way

# These are of the REG subsystem, unless they are warnings, as the failures are before 2.26.
OF_REG = {
    "nvls_used": RANK + "(?:successfully registered NVLS|reuse registered NVLS|NVLS UB registered) ",
    "nvls_fell_back": RANK + "(?:failed to NVLS register|NVLS UB fell back for) ",  # UB is from 2.32
    "ipc_used": RANK + "- IPC (?:register|reuse) buffer ",
    "ipc_fell_back": RANK + "failed to IPC register ",
    "network_used": RANK + "- (?:NET reuse buffer|(?:NET|COLLNET|COLLNET reuse) register userbuff) ",
    "network_fell_back": RANK + "(?:failed to NET register|- COLLNET failed to register) ",
    "registered": r"register comm \S+ buffer ",
    "skipped": "Skipping registration for buffer ",  # from 2.28
}
OTHERS = {
    "windows_used": r"\w+ \[(?:Symmetric|Copy Engine|Hierarchical CE)\]: \d+ Bytes ",  # from 2.27
    "windows_fell_back": r"buffer \S+ \(baseAddr [^)]*\) size \d+ \([^)]*\) does not satisfy symmetric",
    "no_windows": "Symmetric memory is not supported|symmetricSupport 0,",  # from 2.29, and from 2.31
    "on_nvls": rf"(?:\w+: )?\d+ {ARROW}Algo (?:NVLS|[45] )",  # older releases give a number
    "on_other": rf"(?:\w+: )?\d+ {ARROW}Algo \w+ proto",  # not a line that was cut in "NVLS"
    "multicast": "NVLS multicast support is available",
    "no_multicast": "NVLS multicast support is not available",
    "sockets": "Using network Socket",
    "rank": r"(?:\[Rank \d+\] )?(?:\w+ )?comm \S+ rank (?P<own>\d{1,9}) n[rR]anks (?P<world>\d{1,9}) ",
    "version": r"NCCL version \d",
}

# Matches from a message's start. The match's lastgroup is the event.
EVENT = re.compile("|".join(f"(?P<{name}>{words})" for name, words in (OF_REG | OTHERS).items()), re.ASCII)
VERSION = re.compile(r"NCCL version (\d\d?)\.(\d\d?)\.(\d\d?)(?!\d)", re.ASCII)


def event_in(line: str, next_line: str) -> re.Match[str] | None:
    """A terminal wraps a line anywhere, and a page or a mail in place of a space."""
    found = EVENT.match(line)
    if found or not next_line:
        return found
    return EVENT.match(line + next_line) or EVENT.match(f"{line} {next_line}")


def version_in(text: str) -> tuple[int, ...]:
    found = VERSION.search(text)
    return tuple(map(int, found.groups())) if found else ()
