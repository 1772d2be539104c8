"""Runs clang-tidy on every source of a build folder, but for those that passed with the same contents.

usage: run_clang_tidy.py BUILD [FILE...]
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft-lint"


def fingerprint(entry: dict[str, str], build: Path, settings: bytes) -> str:
    """Covers the command, the file and the project's headers that it includes, wherever the checkout lies."""
    command = shlex.split(entry["command"])
    del command[command.index("-o") : command.index("-o") + 2]
    rule = subprocess.run([*command, "-MM"], cwd=entry["directory"], capture_output=True, text=True).stdout
    digest = hashlib.sha256(settings)
    digest.update(" ".join(command).replace(str(build), "BUILD").replace(str(ROOT), "ROOT").encode())
    for name in [entry["file"], *shlex.split(rule.replace("\\\n", " "))[1:]]:
        digest.update((Path(entry["directory"]) / name).read_bytes())
    return digest.hexdigest()


def check(entry: dict[str, str], build: Path, settings: bytes) -> bool:
    mark = PASSED / fingerprint(entry, build, settings)
    if mark.exists():
        return True
    # Warnings are the compiler's business, and its flags may be unknown to Clang.
    command = [TIDY, "-p", str(build), "--quiet", "--extra-arg=-w", entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    mark.touch()
    return True


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    entries = {
        entry["file"]: entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        if Path(entry["file"]).is_relative_to(ROOT) and not Path(entry["file"]).is_relative_to(build)
    }
    if chosen := {Path(name).resolve() for name in sys.argv[2:]}:
        entries = {name: entry for name, entry in entries.items() if Path(name) in chosen}
    settings = subprocess.check_output([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = sum(pool.map(lambda entry: check(entry, build, settings), entries.values()))
    print(f"clang-tidy: {passed} of {len(entries)} files are clean")
    return 0 if passed == len(entries) else 1


if __name__ == "__main__":
    sys.exit(main())
