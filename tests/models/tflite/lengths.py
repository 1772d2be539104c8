"""usage: lengths.py FOLDER [PERIOD]

Fills FOLDER with models, each with the outputs of LiteRT's reference kernels for several calls. They are every PERIODth
case of sweep.py at other sizes, the shape arithmetic that the converter writes, and networks with variables.
"""

import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import sweep
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from sweep_case import Case, Tensor, constant, outputs_of, rng, store, table, tensor

# Their results have shapes that the file stores, or ranks that depend on the sizes.
STATIC = ("TRANSPOSE_CONV", "SQUEEZE", "RESHAPE", "UNPACK", "DENSIFY")


def write_calls(folder: Path, model: bytes, calls: Sequence[Sequence[Any]], steps: int, kernels: Any) -> None:
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    files = {}
    for number, inputs in enumerate(calls):
        for details, data in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.resize_tensor_input(details["index"], data.shape)
        interpreter.allocate_tensors()
        for i, (details, data) in enumerate(zip(interpreter.get_input_details(), inputs, strict=True)):
            interpreter.set_tensor(details["index"], data)
            files[f"{number}/input_{i}.npy"] = data
        interpreter.invoke()
        files |= {f"{number}/output_{i}.npy": data for i, data in enumerate(outputs_of(interpreter))}
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, data)
    (folder / "model.tflite").write_bytes(model)
    (folder / "about.txt").write_text(f"{steps} {len(calls)}\n")


def write_resized(case: Case, folder: Path) -> None:
    """Resizes the first input but for its channels, and with it each that has the same extent in the same place."""
    inputs = [t.data for t in case.inputs if t is not None and not t.constant]
    if case.op in STATIC or not inputs or inputs[0].ndim < 2:
        return
    free = {back: extent for back, extent in enumerate(inputs[0].shape[::-1]) if back > 0 and extent > 1}

    def resized(data: Any, growth: Sequence[int]) -> Any:
        rows = [
            np.arange(extent + (growth[back % 2] if free.get(back) == extent else 0)) % extent
            for back, extent in enumerate(data.shape[::-1])
        ]
        return data[np.ix_(*rows[::-1])] if rows else data

    calls = [[resized(data, growth) for data in inputs] for growth in ((0, 0), (6, 6), (1, 2))]
    for count in (3, 2):
        try:
            return write_calls(folder, case.serialize(), calls[:count], case.steps, case.kernels)
        except (RuntimeError, ValueError):
            continue


class Network:
    def __init__(self) -> None:
        self.model = table("Model", version=3, subgraphs=[], operatorCodes=[], buffers=[schema.BufferT()])
        self.begin_graph()

    def begin_graph(self) -> None:
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def input(self, *signature: int, type_: str = "f32") -> int:
        data = tensor(type_, [abs(extent) for extent in signature])
        self.graph.inputs.append(store(replace(data, changes={"shapeSignature": list(signature)}), self.model))
        return int(self.graph.inputs[-1])

    def op(self, name: str, inputs: Sequence[Any], result: Tensor | str | None = "f32", **options: Any) -> int:
        """An input is a tensor's index, a constant, or a list of integers. Options are one table, by its name."""
        code = getattr(schema.BuiltinOperator, name)
        version = 2 if name == "BROADCAST_TO" else 1
        self.model.operatorCodes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version)
        )
        op = table("Operator", opcodeIndex=len(self.model.operatorCodes) - 1, outputs=[])
        op.inputs = [
            i if isinstance(i, int) else store(i if isinstance(i, Tensor) else constant(i), self.model) for i in inputs
        ]
        if result is not None:
            free = {"shapeSignature": [-1]}
            op.outputs = [store(Tensor(result, changes=free) if isinstance(result, str) else result, self.model)]
        for kind, fields in options.items():
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            op.builtinOptions = table(f"{kind}Options", **fields)
        self.graph.operators.append(op)
        return len(self.graph.tensors) - 1

    def shape(self, x: int) -> int:
        return self.op("SHAPE", [x], "i32", Shape={"outType": schema.TensorType.INT32})

    def extent(self, x: int, axis: int) -> int:
        inputs = [self.shape(x), [axis], [axis + 1], [1]]
        return self.op("STRIDED_SLICE", inputs, "i32", StridedSlice={"shrinkAxisMask": 1})

    def pack(self, *extents: int | Tensor) -> int:
        return self.op("PACK", extents, "i32", Pack={"valuesCount": len(extents)})

    def variable(self, name: str) -> int:
        handle = Tensor("i32", changes={"type": schema.TensorType.RESOURCE})
        return self.op("VAR_HANDLE", [], handle, VarHandle={"container": "", "sharedName": name})

    def finish(self, *outputs: int) -> bytes:
        self.model.subgraphs[0].outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def values(*shapes: Sequence[int]) -> list[Any]:
    return [tensor("f32", shape).data for shape in shapes]


def sequences() -> tuple[bytes, list[list[Any]]]:
    n = Network()
    x, mask = n.input(-1, -1, 4), n.input(-1, -1)
    batch, length = n.extent(x, 0), n.extent(x, 1)
    count = n.op("REDUCE_PROD", [n.op("GATHER", [n.shape(x), [0, 1]], "i32"), [0]], "i32", Reducer={})
    rows = n.op("RESHAPE", [x, n.pack(count, constant(4))])
    dense = n.op("FULLY_CONNECTED", [rows, constant(rng.uniform(-1, 1, (3, 4)), "f32"), constant([0] * 3, "f32")])
    back = n.op("RESHAPE", [dense, n.pack(batch, length, constant(-1))])
    positions = n.op("CAST", [n.op("RANGE", [constant(0), length, constant(1)], "i32")])
    weights = n.op("MUL", [n.op("BROADCAST_TO", [positions, n.pack(batch, length)]), mask])
    weighted = n.op("ADD", [back, n.op("EXPAND_DIMS", [weights, constant(2)])])
    half = n.op("FLOOR_DIV", [length, constant(2)], "i32")
    front = n.op("SLICE", [weighted, [0, 0, 0], n.pack(constant(-1), half, constant(2))])
    tail = n.op("STRIDED_SLICE", [x, n.pack(constant(0), half), [0, 0], [1, 1]], StridedSlice={"endMask": 3})
    last = n.op("STRIDED_SLICE", [x, [0, -1], [0, 0], [1, 1]], StridedSlice={"endMask": 1, "shrinkAxisMask": 2})
    ones = n.op("FILL", [n.pack(length, half), constant(1, "f32")])
    tiled = n.op("TILE", [mask, n.pack(constant(2), batch)])
    one_row = n.op("RESHAPE", [mask, [1, -1]])
    folded = n.op("RESHAPE", [x, n.op("UNSORTED_SEGMENT_PROD", [n.shape(x), [1, 0, 1], constant(3)], "i32")])
    calls = [values((b, length, 4), (b, length)) for b, length in ((1, 1), (3, 7), (2, 4))]
    return n.finish(weighted, front, tail, last, ones, tiled, one_row, folded), calls


def images() -> tuple[bytes, list[list[Any]]]:
    n = Network()
    x = n.input(1, -1, -1, 2)
    window = {"padding": sweep.SAME, "strideH": 2, "strideW": 2}
    filters, bias = constant(rng.uniform(-1, 1, (2, 3, 3, 2)), "f32"), constant([1, 2], "f32")
    small = n.op("CONV_2D", [x, filters, bias], Conv2D=window)
    size = n.op("STRIDED_SLICE", [n.shape(x), [1], [3], [1]], "i32", StridedSlice={})
    doubled = n.op("MUL", [n.pack(n.extent(small, 1), n.extent(small, 2)), [2, 2]], "i32")
    parts = [
        n.op("TRANSPOSE_CONV", [n.shape(x), filters, small, bias], TransposeConv=window),
        n.op("RESIZE_BILINEAR", [small, size], ResizeBilinear={"halfPixelCenters": True}),
        n.op("RESIZE_NEAREST_NEIGHBOR", [small, size], ResizeNearestNeighbor={}),
    ]
    large = n.op("RESIZE_NEAREST_NEIGHBOR", [small, doubled], ResizeNearestNeighbor={"halfPixelCenters": True})
    cropped = n.op("SLICE", [large, [0, 0, 0, 0], n.shape(x)])
    joined = n.op("CONCATENATION", [x, cropped, *parts], Concatenation={"axis": 3})
    return n.finish(joined), [values((1, h, w, 2)) for h, w in ((1, 2), (11, 14), (8, 5), (7, 9))]


def variables(start: float) -> tuple[bytes, list[list[Any]]]:
    """A cache that each call writes one row of, a running total, and a variable that no call assigns."""
    n = Network()
    x, position = n.input(1, 3), n.input(2, type_="i32")
    n.op("CALL_ONCE", [], None, CallOnce={"initSubgraphIndex": 1})
    initial = {"cache": np.full((4, 3), start), "total": np.full((1, 3), start), "gain": rng.uniform(1, 2, 3)}
    handles = {name: n.variable(name) for name in initial}
    cache, total, gain = (n.op("READ_VARIABLE", [handles[name]], Tensor("f32", v)) for name, v in initial.items())
    written = n.op("DYNAMIC_UPDATE_SLICE", [cache, n.op("MUL", [x, gain]), position])
    n.op("ASSIGN_VARIABLE", [handles["cache"], written], None)
    n.op("ASSIGN_VARIABLE", [handles["total"], n.op("ADD", [total, x])], None)
    again = n.op("READ_VARIABLE", [handles["total"]], Tensor("f32", initial["total"]))
    result = n.op("MUL", [written, again])
    n.begin_graph()
    for name, value in initial.items():
        n.op("ASSIGN_VARIABLE", [n.variable(name), constant(value, "f32")], None)
    return n.finish(result), [[*values((1, 3)), np.array([row, 0], "int32")] for row in (0, 1, 9, -2)]


def sampled(period: int) -> Iterator[Case]:
    seen: Counter[tuple[str, str]] = Counter()
    families = [sweep.convolutions(), sweep.products(), sweep.pools_and_resizes(), sweep.binary(), sweep.reductions()]
    families += [sweep.norms(), sweep.strided_slices(), sweep.movement(tensor("f32", (4, 1, 6, 8))), sweep.updates()]
    for case in (case for family in families for case in family):
        kind = case.op, case.outputs[0].type
        seen[kind] += 1
        if kind[1] in ("f32", "i8") and seen[kind] % period == 1 % period:
            yield case


def main() -> None:
    folder = Path(sys.argv[1])
    shutil.rmtree(folder, ignore_errors=True)
    networks = {"sequences": sequences(), "images": images(), "variables0": variables(0), "variables1": variables(1.5)}
    for name, (model, calls) in networks.items():
        write_calls(folder / name, model, calls, 0, OpResolverType.BUILTIN_REF)
    for number, case in enumerate(sampled(int(sys.argv[2]) if len(sys.argv) > 2 else 10)):
        write_resized(case, folder / f"{case.op}.{case.outputs[0].type}.{number}")
    print(f"wrote {len(list(folder.iterdir()))} cases")


if __name__ == "__main__":
    main()
