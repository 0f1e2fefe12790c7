"""The `weir` command that pip installs. It becomes the real one, which lies in the package."""

import os
import signal
import sys

from weir._library import PACKAGE


def main() -> None:
    # Python ignores these two, and a program that it starts would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = PACKAGE / "bin/weir"
    try:
        os.execv(command, ["weir", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"weir: cannot run {command}: {error.strerror}. Reinstall weir-alloc.")
