"""Runs clang-tidy on every source of a build folder, but for those that passed with the same contents.

usage: run_clang_tidy.py BUILD [FILE...]

Most of clang-tidy's time goes on library headers, so sources are joined into batches that read them once. Joining can
itself make errors, so a source that fails in a batch gets its verdict from a run of its own.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft-lint"
BATCH_SIZE = 24
# The flags by which GCC or Clang is given one. clang-tidy cannot read it, and it would hide missing includes.
PRECOMPILED_HEADER = re.compile(r'( -Xclang)? -include(-pch)?( -Xclang)? ("[^"]*|\S*)/cmake_pch\.hxx\S*')
# In formatted code, what a namespace declares starts in the first column.
DECLARATION = re.compile(
    r"^(?!namespace|using (?!\w+ =)|TEST|static_)[\w\[][^=({;\n]*?(?<![:\w])(\w+) ?(?:[=({]|\[\]|: )", re.M
)


@dataclass
class Source:
    path: Path
    flags: list[str]
    macros: dict[str, str]  # from its -D flags, by name
    names: set[str]  # that it declares
    mark: Path  # exists if it has passed

    def clashes_with(self, other: "Source") -> bool:
        shared_names = (self.names & other.names) - {"main"}
        return bool(shared_names) or any(other.macros.get(name, flag) != flag for name, flag in self.macros.items())


def read_source(entry: dict[str, str], build: Path, settings: bytes) -> Source:
    """The mark covers the command, the file and the project's headers that it includes, wherever the checkout lies."""
    path = Path(entry["file"])
    command = shlex.split(PRECOMPILED_HEADER.sub("", entry["command"]))
    command = command[: command.index("-o")]
    rule = subprocess.run([*command, "-MM", path], cwd=entry["directory"], capture_output=True, text=True).stdout
    digest = hashlib.sha256(settings)
    digest.update(" ".join(command).replace(str(build), "BUILD").replace(str(ROOT), "ROOT").encode())
    for name in [str(path), *shlex.split(rule.replace("\\\n", " "))[1:]]:
        digest.update((Path(entry["directory"]) / name).read_bytes())
    macros = {flag.partition("=")[0]: flag for flag in command if flag.startswith("-D")}
    return Source(path, command[1:], macros, set(DECLARATION.findall(path.read_text())), PASSED / digest.hexdigest())


def make_batches(sources: list[Source]) -> list[list[Source]]:
    batches: list[list[Source]] = []
    for source in sources:
        folder = source.path.relative_to(ROOT).parts[0]
        for batch in batches:
            is_open = len(batch) < BATCH_SIZE and batch[0].path.is_relative_to(ROOT / folder)
            if is_open and not any(source.clashes_with(other) for other in batch):
                batch.append(source)
                break
        else:
            batches.append([source])
    return sorted(batches, key=len, reverse=True)


def joined_text(batch: list[Source]) -> str:
    # Libraries come first, out of reach of any source's using-directives.
    lines = [line for source in batch for line in re.findall(r"^#include <(?!CL/).*>", source.path.read_text(), re.M)]
    for i, source in enumerate(batch):
        lines += [f"#define main main_{i}", f'#include "{source.path}"', "#undef main"]
    return "\n".join(lines)


def tidy(path: Path, flags: list[str]) -> subprocess.CompletedProcess[str]:
    # Warnings are the compiler's business, and its flags may be unknown to Clang.
    command = [
        TIDY,
        f"--config-file={ROOT / '.clang-tidy'}",
        "--quiet",
        str(path),
        "--",
        *flags,
        "-w",
        "-ferror-limit=0",
    ]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def check(batch: list[Source]) -> int:
    """Returns how many of the sources are clean."""
    if len(batch) == 1:
        result = tidy(batch[0].path, batch[0].flags)
    else:
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
            print(joined_text(batch), file=joined, flush=True)
            result = tidy(Path(joined.name), [flag for source in batch for flag in source.flags])
    if result.returncode == 0:
        for source in batch:
            source.mark.touch()
        return len(batch)
    if len(batch) == 1:
        print(result.stdout, flush=True)
        return 0
    blamed = set(re.findall(r"^(.+):\d+:\d+: error: ", result.stdout, re.M))
    alone = [source for source in batch if str(source.path) in blamed]
    if not alone:
        return check(batch[: len(batch) // 2]) + check(batch[len(batch) // 2 :])
    rest = [source for source in batch if source not in alone]
    print("clang-tidy: checking alone:", *(source.path.relative_to(ROOT) for source in alone), flush=True)
    return sum(check([source]) for source in alone) + (check(rest) if rest else 0)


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
        sources = list(pool.map(lambda entry: read_source(entry, build, settings), entries.values()))
        changed = [source for source in sources if not source.mark.exists()]
        passed = len(sources) - len(changed) + sum(pool.map(check, make_batches(changed)))
    print(f"clang-tidy: {passed} of {len(sources)} files are clean")
    return 0 if passed == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main())
