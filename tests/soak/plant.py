"""Plants each bug in a copy of its file, links the soak with that, and shows that the soak catches it."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from bugs import BUGS, Bug

ROOT = Path(__file__).resolve().parents[2]
MOST_OPERATIONS = 3_000_000


def faulty_copy(bug: Bug) -> str:
    text = (ROOT / bug.file).read_text()
    if (count := text.count(bug.right)) != 1:
        sys.exit(
            f"{bug.name} no longer applies: {bug.file} has `{bug.right}` {count} times. Change it in bugs.py."
        )
    return f'#line 1 "{bug.file}"\n' + text.replace(bug.right, bug.wrong)


def compile_target(build: Path, target: str) -> Path:
    done = subprocess.run(
        ["cmake", "--build", build, "--target", target], capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{target} does not build:\n{done.stdout}{done.stderr}")
    return build / "tests" / target


def failure_of(soak: Path, *options: str) -> tuple[str, str] | None:
    """Gives the seed that failed and what happened, or None if the soak passed."""
    done = subprocess.run(
        [soak, "--jobs", "1", "--replayable", *options], capture_output=True, text=True, check=False
    )
    if not done.returncode:
        return None
    if not (failure := re.search(r"^FAILED: seed (\d+): (.*)", done.stdout, re.MULTILINE)):
        sys.exit(f"{soak} failed, and named no seed:\n{done.stdout}{done.stderr}")
    return failure[1], failure[2]


def judge(faulty: Path, sound: Path) -> tuple[bool, str]:
    if not (failure := failure_of(faulty, "--operations", str(MOST_OPERATIONS))):
        return False, f"missed in {MOST_OPERATIONS} operations"
    seed, what = failure
    if failure_of(sound, "--seeds", seed):
        return False, f"seed {seed} fails without the bug too: {what}"
    if not failure_of(faulty, "--seeds", seed):
        return False, f"seed {seed} failed, but does not replay: {what}"
    return True, f"caught by seed {seed}: {what}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a configured build folder")
    parser.add_argument("--check", action="store_true", help="only check that the bugs still apply")
    parser.add_argument("names", nargs="*", metavar="BUG", help="from bugs.py (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {bug.name for bug in BUGS}:
        parser.error(f"bugs.py has no {', '.join(sorted(unknown))}")
    copies = {
        bug.name: faulty_copy(bug) for bug in BUGS if bug.name in arguments.names or not arguments.names
    }
    if arguments.check:
        return
    build = arguments.build.resolve()
    sound = compile_target(build, "weir-soak")
    caught = 0
    for name, copy in copies.items():
        (build / "tests/planted.c").write_text(copy)
        passed, verdict = judge(compile_target(build, "weir-soak-planted"), sound)
        print(f"{'ok' if passed else 'FAILED'} {name}: {verdict}", flush=True)
        caught += passed
    print(f"{caught} of {len(copies)} planted bugs were caught")
    sys.exit(caught != len(copies))


if __name__ == "__main__":
    main()
