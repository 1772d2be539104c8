"""Jobs get ready all at once, and are then timed one at a time on an idle machine."""

import contextlib
import importlib
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from cases import DTYPES, Case, Files, Timing

PATIENCE_SECONDS = 600


class Failure(Exception):
    pass


def serve(pipe: Connection, module: str, function: str, arguments: tuple[object, ...]) -> None:
    waited = False

    def take_turn() -> None:
        nonlocal waited
        if not waited:
            waited = True
            pipe.send(None)
            pipe.recv()

    try:
        result = getattr(importlib.import_module(module), function)(*arguments, take_turn)
    except Exception:
        result = Failure(traceback.format_exc(-3))
    take_turn()
    pipe.send(result)
    # Tearing down a context would disturb the next job.
    pipe.recv()


class Peer:
    """A function in a process of its own. Its last argument, `take_turn`, waits until it may use the device."""

    def __init__(self, module: str, function: str, *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self.name = module
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, module, function, arguments))
        self.process.start()
        theirs.close()

    def exchange(self, go: bool) -> Any:
        try:
            if go:
                self.pipe.send(None)
            if not self.pipe.poll(PATIENCE_SECONDS):
                self.close()
            reply = self.pipe.recv()
        except (EOFError, OSError):
            reply = Failure(f"the process of {self.name} died or hung")
        if isinstance(reply, Failure):
            raise reply
        return reply

    def prepare(self) -> None:
        self.exchange(False)

    def measure(self) -> Any:
        return self.exchange(True)

    def close(self) -> None:
        self.process.kill()


class Weft:
    """One case, through Weft's own programs."""

    def __init__(self, case: Case, work: Path, programs: Path, records: Path) -> None:
        self.case, self.programs, self.records = case, programs, records
        self.files = Files(work / case.title)
        self.environment = {**os.environ, "WEFT_CACHE_DIR": str(work / "cache")}
        self.plan = self.files.folder / "plan.weft"
        self.default_plan = self.files.folder / "default.weft"
        self.has_default_plan = False  # the folder may hold one from an earlier run
        self.tuned = 0
        self.source: list[object] = [self.files.pipeline]
        if case.precision == "int8":
            self.source = [Path(case.source, "model.tflite"), "--batch", case.batch]
        elif case.is_exported:
            self.source = [self.files.model, "--precision", case.precision]
        elif case.source.startswith("zoo:"):
            self.source = [case.source, "--batch", case.batch, "--precision", case.precision]

    def call(self, program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [str(self.programs / program), *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if done.returncode != 0:
            raise Failure(f"{' '.join(command)}\n{done.stderr[-2000:]}")
        return done

    def write_inputs(self) -> None:
        case, files = self.case, self.files
        files.folder.mkdir(parents=True, exist_ok=True)
        if case.precision == "int8":
            for name, stored in (("input_0", "input_0.npy"), ("reference", "output_0.npy")):
                files.save(name, np.repeat(np.load(Path(case.source, stored)), case.batch, 0))
            return
        if case.is_exported:
            with contextlib.closing(Peer("exported", "export", case, files)) as exporter:
                exporter.prepare()
                exporter.measure()
            return
        self.call("export_pipeline", case.source, case.batch, case.precision, files.pipeline)
        random = np.random.default_rng(0)
        for i, node in enumerate(files.nodes("input")):
            files.save(f"input_{i}", (2 * random.random(node["shape"], np.float32) - 1).astype(DTYPES[node["type"]]))

    def tune(self, seconds: float) -> None:
        """Every trial goes to the case's folder, and the best of them to the records."""
        trials = self.files.folder / "trials.jsonl"
        if self.records.exists() and not trials.exists():
            shutil.copyfile(self.records, trials)
        command = [str(word) for word in (self.programs / "autosched", *self.source, "-o", trials, "--time", seconds)]
        table = ""
        with subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as tuner:
            for line in tuner.stdout or []:
                table += line
                if line.startswith("total ") and "left" not in line:
                    tuner.kill()  # its check of the whole network can take a minute, and `measure` has its own
                    break
            else:
                raise Failure(f"{' '.join(command)}\n{table[-2000:]}")
        (self.files.folder / "tuning.txt").write_text(table)
        print(f"tuned {self.case.title}: {table.splitlines()[-1]}", file=sys.stderr, flush=True)
        self.records.parent.mkdir(parents=True, exist_ok=True)
        with self.records.open("ab") as records:
            records.write(trials.read_bytes())
        self.call("autosched", "-o", self.records, "--compact")

    def input_flags(self) -> list[str]:
        return [f"--input={path}" for path in self.files.input_paths()]

    def prepare(self) -> None:
        schedules = ["--schedules", self.records] if self.records.exists() else []
        notes = self.call("weft", "compile", *self.source, *schedules, "-o", self.plan).stderr
        self.tuned = sum(line.startswith("hit ") for line in notes.splitlines())
        self.call("weft", "run", self.plan, *self.input_flags(), "--output-dir", self.files.folder)

    def prepare_default(self) -> None:
        self.call("weft", "compile", *self.source, "-o", self.default_plan)
        self.call("weft", "run", self.default_plan, *self.input_flags())
        self.has_default_plan = True

    def bench(self, plan: Path) -> Any:
        return json.loads(self.call("weft", "bench", plan, *self.input_flags(), "--json").stdout)

    def measure(self) -> dict[str, Any]:
        report = self.bench(self.plan)
        if not (self.files.folder / "reference.npy").exists():
            raise Failure("there is no reference output to check against")
        timing = Timing(report["median_us"], self.files.error(np.load(self.files.folder / "output_0.npy")))
        default_us = self.bench(self.default_plan)["median_us"] if self.has_default_plan else None
        return {**report, "timing": timing, "tuned": self.tuned, "default_us": default_us}
