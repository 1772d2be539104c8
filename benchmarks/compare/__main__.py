"""Times Weft and its peers on the same networks and weights, checks every output, and prints the ratios.

It needs NumPy and PyTorch, and the programs weft, autosched, weft-worker and export_pipeline. Exported networks need
onnx, and torchvision or transformers. CLBlast and tinygrad
are used where they are installed. The exit status is 1 if an output is wrong or anything fails.
"""

import argparse
import ctypes
import dataclasses
import importlib.util
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cases import Case, table_rows
from jobs import Failure, Peer, Weft
from tables import Result, kernel_table, row_table

BENCHMARKS = Path(__file__).resolve().parent.parent
PEERS = ["pytorch", "compile", "clblast", "tinygrad"]
START = time.monotonic()


def note(text: str) -> None:
    print(f"[{time.monotonic() - START:3.0f} s] {text}", file=sys.stderr, flush=True)


def is_installed(peer: str) -> bool:
    if peer != "clblast":
        return importlib.util.find_spec("tinygrad" if peer == "tinygrad" else "torch") is not None
    try:
        return bool(ctypes.CDLL("libclblast.so.1"))
    except OSError:
        return False


def parse_arguments() -> tuple[argparse.Namespace, dict[str, list[Case]]]:
    parser = argparse.ArgumentParser("benchmarks/compare", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=", ".join([*table_rows(32, 0, None), "int8"]))
    add("--only", nargs="+", metavar="NAME", help="only these networks or operators")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="with none, Weft is still checked")
    add("--tune", type=float, metavar="SECONDS", help="first tune each case this long, and update the records")
    add("--defaults", action="store_true", help="also time Weft without the records")
    add("--records", type=Path, default=BENCHMARKS / "records/tuned.jsonl", metavar="FILE")
    add("--programs", type=Path, default=BENCHMARKS.parent / "build/bin", metavar="DIR")
    add("--quantised", type=Path, metavar="DIR", help="for int8: MobileNetV2's model.tflite, input_0.npy, output_0.npy")
    add("--kernels", type=int, default=0, metavar="N", help="list only the N furthest from their rooflines")
    add("--json", type=Path, metavar="FILE", help="also write every figure")
    add("--work", type=Path, metavar="DIR", help="keep plans, tensors and tuning trials here")
    add("--batch", type=int, default=32, metavar="N", help="in place of 32")
    add("--matrix", type=int, default=4096, metavar="N", help="the side of matmul's matrices")
    args = parser.parse_args()
    rows = table_rows(args.batch, args.matrix, args.quantised)
    for name in args.rows:
        if name not in rows:
            parser.error("int8 needs --quantised" if name == "int8" else f"'{name}' is not one of {', '.join(rows)}")
    rows = {name: [c for c in rows[name] if not args.only or c.name in args.only] for name in args.rows or rows}
    if not any(rows.values()):
        parser.error("--only leaves no case in these rows")
    for program in ("weft", "export_pipeline", *(("autosched", "weft-worker") if args.tune else ())):
        if not os.access(args.programs / program, os.X_OK):
            parser.error(f"there is no program '{program}' in '{args.programs}'; build it, or give --programs")
    if not is_installed("pytorch"):
        parser.error("PyTorch is not installed, and it computes the reference outputs")
    for peer in [peer for peer in args.peers if not is_installed(peer)]:
        note(f"leaving out {peer}, which is not installed")
        args.peers.remove(peer)
    return args, {name: cases for name, cases in rows.items() if cases}


def peer_modules(case: Case, peers: list[str]) -> list[str]:
    if case.is_exported:
        return ["exported"] if {"pytorch", "compile"} & set(peers) else []
    modules = [] if case.precision == "int8" else ["peer_pytorch"]
    if "clblast" in peers and case.name == "matmul" and case.precision == "f32":
        modules.append("peer_clblast")
    if "tinygrad" in peers and case.source.startswith("zoo:") and case.precision == "f32":
        modules.append("peer_tinygrad")
    return modules


def attempt(action: Callable[[], Any], faults: list[str]) -> Any:
    """One failure must not cost the rest of a long run."""
    try:
        return action()
    except (Failure, OSError) as failure:
        faults.append(str(failure))
        note(str(failure))
        return None


def measure(ours: Weft, peers: list[Peer], result: Result) -> None:
    if not result.faults and (report := attempt(ours.measure, result.faults)):
        result.weft, result.device = report["timing"], report["device"]
        result.kernels, result.tuned = report["kernels"], report["tuned"]
        result.default_us = report["default_us"]
    for peer in peers:
        for name, timing in (attempt(peer.measure, result.faults) or {}).items():
            if isinstance(timing, str):
                result.faults.append(f"{name}: {timing}")
            else:
                result.peers[name] = timing
    timings = {"Weft": result.weft, **result.peers}
    note(f"{ours.case.title}: " + "; ".join(f"{name} {timing.us:.0f} us" for name, timing in timings.items() if timing))


def run(cases: list[Case], args: argparse.Namespace, stack: ExitStack) -> tuple[dict[Case, Result], dict[str, float]]:
    work = args.work or Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    results = {case: Result(case) for case in cases}
    ours = {case: Weft(case, work, args.programs, args.records) for case in cases}
    pool = stack.enter_context(ThreadPoolExecutor(2 * len(cases)))
    list(pool.map(lambda case: attempt(ours[case].write_inputs, results[case].faults), cases))
    for case in cases if args.tune else []:
        attempt(lambda: ours[case].tune(args.tune), results[case].faults)  # noqa: B023

    def start(module: str, function: str, *arguments: object) -> Peer:
        peer = Peer(module, function, *arguments)
        stack.callback(peer.close)
        return peer

    note("compiling")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max((os.cpu_count() or 1) // len(cases), 1)))
    peers = {
        case: [
            start(module, "measure", case, ours[case].files, args.peers) for module in peer_modules(case, args.peers)
        ]
        for case in cases
    }
    machine = start("peer_pytorch", "ceilings")
    steps = [(ours[case].prepare, results[case].faults) for case in cases]
    steps += [(ours[case].prepare_default, results[case].faults) for case in cases if args.defaults]
    list(pool.map(lambda step: attempt(*step), steps))
    for peer in (machine, *(peer for case in cases for peer in peers[case])):
        attempt(peer.prepare, [])  # one that fails here fails again when it is measured
    note("timing")
    ceilings = attempt(machine.measure, []) or {}
    for case in cases:
        measure(ours[case], peers[case], results[case])
        if args.json:  # after each case, so that a run that is cut short keeps its figures
            figures = {"ceilings": ceilings, "results": [dataclasses.asdict(result) for result in results.values()]}
            args.json.write_text(json.dumps(figures, indent=1))
    return results, ceilings


def main() -> int:
    args, rows = parse_arguments()
    # A quantised network's peer is Weft's own float one.
    floats = {case: Case("mobilenet_v2", "zoo:mobilenet_v2", case.batch) for case in rows.get("int8", [])}
    cases = list(dict.fromkeys([*(case for row in rows.values() for case in row), *floats.values()]))
    with ExitStack() as stack:
        results, ceilings = run(cases, args, stack)
    for case, other in floats.items():
        if timing := results[other].weft:
            results[case].peers["Weft, f32"] = dataclasses.replace(timing, error=0)

    for result in results.values():
        if result.kernels and ceilings:
            print(kernel_table(result, ceilings, args.kernels))
    for name, row in rows.items():
        print(row_table(name, [results[case] for case in row], ceilings))
    print("Device:", next((result.device for result in results.values() if result.device), "none"))
    if ceilings:
        rates = ", ".join(f"{ceilings[name] / 1e6:.3g} TFLOP/s in {name}" for name in ("f32", "f16"))
        print(f"Roofline, as PyTorch reaches it: {rates}, {ceilings['bytes'] / 1e3:.0f} GB/s")
    faults = [f"{case.title}: {fault}" for case, result in results.items() for fault in result.all_faults()]
    for fault in faults:
        print("FAILED", fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
