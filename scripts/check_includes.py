"""Checks that each given source file includes only what its folder may use."""

import re
import sys
from pathlib import Path

# What each folder uses directly. It may also use whatever those use.
USES: dict[str, list[str]] = {
    "runtime": [],
    "worker": ["runtime"],
    "dsl": [],
    "schedules": ["dsl"],
    "codegen": ["schedules", "runtime"],
    "autoscheduler": ["codegen", "worker"],
    "models": ["autoscheduler"],
    "tools": ["models"],
}
# A public header belongs to the folder that implements it; the rest are the DSL's.
PUBLIC_HEADERS = {
    "runtime": "runtime",
    "schedule": "schedules",
    "target": "schedules",
    "compile": "codegen",
    "autoschedule": "autoscheduler",
    "library": "tools",
    "model": "models",
}
# What the runtime, the worker and the public headers must build without.
COMPILER_LIBRARIES = re.compile(r"(fmt|nlohmann|isl|llvm|llvm-c|google|onnx|flatbuffers|xgboost|CLI|stb)/")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def allowed(folder: str) -> set[str]:
    return {folder}.union(*(allowed(used) for used in USES[folder]))


def fault(folder: str, header: str) -> str | None:
    """Why a file in that top-level folder may not include the header."""
    top = header.split("/")[0]
    is_internal = top in USES or top in ("tests", "benchmarks", "..")
    if folder in ("include", "runtime", "worker") and COMPILER_LIBRARIES.match(header):
        return f"{folder}/ must build without that library"
    if folder in ("include", "samples") and is_internal:
        return f"{folder}/ may use only the public headers"
    if folder in USES and (is_internal or top == "weft"):
        owner = PUBLIC_HEADERS.get(Path(header).stem, "dsl") if top == "weft" else top
        if owner not in allowed(folder):
            return f"{folder}/ may not use {owner}/"
    return None


def main() -> int:
    faults = 0
    for path in map(Path, sys.argv[1:]):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if (include := INCLUDE.match(line)) and (reason := fault(path.parts[0], include[1])):
                print(f"{path}:{number}: error: includes {include[1]}, but {reason}")
                faults += 1
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
