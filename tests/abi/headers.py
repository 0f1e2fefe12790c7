"""Says how newer headers would break a program that was built against older ones.

The compiler judges. It reads the new headers, then the old declarations again: a function or a callback
whose type has changed conflicts. The old constants and structs get other names, and static assertions compare
them with the new.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

COMPILER = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", "-xc"]

# Structs that Weir fills in and hands to a callback. These and those with a struct_size may grow at the end.
WEIRS_OWN = {"weir_extent", "weir_work_record"}
MAY_RISE = {"WEIR_GAUGE_COUNT", "WEIR_COUNTER_COUNT"}
MAY_CHANGE = {"WEIR_VERSION_MINOR", "WEIR_VERSION_PATCH"}

ENUM = re.compile(r"(?:typedef )?enum (\w*) ?\{(.*?)\} ?\w*;", re.DOTALL)
STRUCT = re.compile(r"typedef struct (\w+) \{(.*?)\} \w+;", re.DOTALL)
NUMBER = re.compile(r"^#define (WEIR_\w+) (\S.*)$", re.MULTILINE)
FUNCTION = re.compile(r"\b(weir_\w+)\(")


def includes(folder: Path) -> str:
    return "".join(f"#include <weir/{header.name}>\n" for header in sorted(folder.glob("weir/*.h")))


class Headers:
    """What a folder's own headers declare, after preprocessing."""

    def __init__(self, folder: Path) -> None:
        command = [*COMPILER, "-E", "-dD", "-I", str(folder), "-"]
        output = subprocess.run(
            command, input=includes(folder), stdout=subprocess.PIPE, text=True, check=True
        ).stdout
        parts = re.split(r'^# \d+ "(.*)".*\n', output, flags=re.MULTILINE)
        own = "".join(
            text for file, text in zip(parts[1::2], parts[2::2], strict=True) if file.startswith(str(folder))
        )
        code = " ".join(re.sub(r"^#.*$", "", own, flags=re.MULTILINE).split())
        self.numbers = dict(NUMBER.findall(own))
        self.enums = [body for _, body in ENUM.findall(code)]
        self.structs = dict(STRUCT.findall(code))
        self.declarations = STRUCT.sub("", ENUM.sub("", code))
        self.functions = set(FUNCTION.findall(self.declarations))


def fields(body: str) -> list[str]:
    names = re.findall(r"\(\*(\w+)\)\([^;]*;|(\w+)(?:\[[^]]*\])?[,;]", body)
    return [callback or plain for callback, plain in names]


def claim(condition: str, complaint: str) -> str:
    return f'_Static_assert({condition}, "{complaint}");'


def constant_claims(old: Headers) -> Iterator[str]:
    for name in old.numbers.keys() - MAY_CHANGE:
        yield claim(f"{name} == {old.numbers[name]}", f"{name} has changed")
    for body in old.enums:
        yield f"enum {{{body.replace('WEIR_', 'OLD_WEIR_')}}};"
        for name in re.findall(r"WEIR_\w+", body):
            yield claim(
                f"(int){name} {'>=' if name in MAY_RISE else '=='} (int)OLD_{name}", f"{name} has changed"
            )


def struct_claims(name: str, old_body: str, new_body: str) -> Iterator[str]:
    old, old_fields = f"struct old_{name}", fields(old_body)
    yield f"{old} {{{old_body}}};"
    for field in old_fields:
        types = ", ".join(f"__typeof__((({struct} *)0)->{field})" for struct in (name, old))
        yield claim(f"__builtin_types_compatible_p({types})", f"{name}.{field} has another type")
        yield claim(f"offsetof({name}, {field}) == offsetof({old}, {field})", f"{name}.{field} has moved")
    for field in set(fields(new_body)) - set(old_fields):
        if "struct_size" in old_fields:
            yield claim(
                f"offsetof({name}, {field}) >= sizeof({old})", f"{name}.{field} lies in the old padding"
            )
        elif name not in WEIRS_OWN:
            yield claim("0", f"{name} cannot grow")


def breaks(old_folder: Path, new_folder: Path) -> str:
    """The compiler's errors, which are empty if the new headers keep every promise of the old."""
    old, new = Headers(old_folder), Headers(new_folder)
    lines = [includes(new_folder), old.declarations.replace("; ", ";\n"), *constant_claims(old)]
    lines += [claim("0", f"{name} is gone") for name in old.functions - new.functions]
    for name, body in old.structs.items():
        lines += struct_claims(name, body, new.structs.get(name, ""))
    command = [*COMPILER, "-fsyntax-only", "-I", str(new_folder), "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=False)
    return result.stderr if result.returncode else ""
