"""Finds NCCL's records in text.

A record is "HOST:PID:TID [DEVICE] NCCL INFO message", with "FILE:LINE NCCL WARN" for a warning. It is found
by its marker, so anything may come before it, and several may share a line. A pattern that could backtrack
sees only a piece of bounded length, which keeps the time linear.
"""

import functools
import re
import string
from collections.abc import Iterator
from typing import NamedTuple

LONGEST_HEADER, LONGEST_HOST, LONGEST_MESSAGE = 512, 128, 512
IN_HOST = string.ascii_letters + string.digits + "-_."

# What pages, editors and terminals make of a log.
PLAIN = {
    **dict.fromkeys("\0\u200b\u2060\ufeff", ""),
    **dict.fromkeys([*map(chr, range(0x2000, 0x200B)), *"\t\xa0\u202f\u205f\u3000", "&nbsp;"], " "),
    **dict.fromkeys("\v\f\x85\u2028\u2029", "\n"),
}
COLOUR = re.compile(r"\x1b(?:\[[0-9;:]{0,32}[mK]|\(B)")

MARKER = re.compile(r"NCCL (INFO|WARN|ATTN) ")  # ATTN is from 2.32
PLACE = r"(?:\S+:\d+ +(?:\(\S+\) +)?)?"  # the function is from 2.30
NUMBERS = re.compile(rf":(\d{{1,10}}):(\d{{1,10}}) +\\?\[(-?\d{{1,9}})\\?\] +{PLACE}$", re.ASCII)
# These end in a letter or digit that is not the host's: a terminal's code, which a paste robs of its escape,
# a line end in a JSON string, and the unfinished row that nccl-tests leaves while it times a size.
CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\[[0-9;]+m|\\[nrt]")
ROW = re.compile(
    r" (?:(?:sum|prod|max|min|avg|mulsum|none) +(?:-1|\d)|\d+\.\d+ +\d+\.\d+ +(?:N/A|\de-\d\d|\d))"
    r"(?=[\w.-]+$)"
)
TIME = re.compile(r"(?:[\d-]{8,10}[T_-])?[012]?\d:[0-5]\d:[0-5]\d")
REDACTED = re.compile(r"[\[<][\w.-]{1,64}[\]>]$", re.ASCII)
# The end of a sentence or a command that only speaks of a record.
PROSE = re.compile(r"""(?:(?:^|\s)[^\W\d]{2,} +|\w[ (]+["'`]+)$""")


class Header(NamedTuple):
    host: str  # as it is spelled here, with whatever ran into it
    pid: int
    thread: str  # with its device
    depth: int  # the words before it on the line


class Record(NamedTuple):
    header: Header | None
    follows: bool  # another record, on the same line
    warning: bool
    message: str
    next_line: str  # if it has no record, it may be the rest of a message that was wrapped


def plain(text: str) -> str:
    for odd, usual in PLAIN.items():
        text = text.replace(odd, usual)
    return COLOUR.sub("", text)


@functools.lru_cache(maxsize=1 << 13)
def header_of(before: str) -> Header | None:
    if not (numbers := NUMBERS.search(before)):
        return None
    text = CODE.sub(" ", before[: numbers.start()])
    if row := ROW.search(text):
        text = f"{text[: row.end()]} {text[row.end() :]}"
    lead = text.rstrip(IN_HOST)
    host = text[len(lead) :].rpartition("..")[2].lstrip(".-")[-LONGEST_HOST:]
    if TIME.fullmatch(f"{host}:{numbers[1]}:{numbers[2]}"):
        return None
    if not host and (redacted := REDACTED.search(lead)):
        host = redacted[0]
    return Header(host, int(numbers[1]), f"{numbers[2]} {numbers[3]}", len(lead.split()))


def records(text: str) -> Iterator[Record]:
    """The text has whole lines."""
    parts = MARKER.split(text)
    bare = False  # the last marker was a record with no header
    for at in range(1, len(parts), 2):
        _, newline, before = parts[at - 1].rpartition("\n")
        before, follows = before[-LONGEST_HEADER:], at > 1 and not newline
        header = header_of(before)
        bare = not header and ((bare and follows) or not PROSE.search(before))
        if header or bare:
            message, _, rest = parts[at + 1][:LONGEST_MESSAGE].partition("\n")
            next_line, ended, _ = rest.partition("\n")
            yield Record(header, follows, parts[at] != "INFO", message, next_line if ended else "")


def without_next(message: str) -> str:
    """Drops the header of a record that follows on the same line, or the rest of a JSON string."""
    if numbers := NUMBERS.search(message):
        message = message[: numbers.start()].rstrip(IN_HOST)
    return re.split(r'\\n"|\\$', message)[0].strip()
