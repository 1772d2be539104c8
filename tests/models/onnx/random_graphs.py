"""Draws graphs of several operators, with ONNX Runtime as the reference.

usage: random_graphs.py FOLDER [COUNT [SEED]]

Writes one case for each, for `onnx_cases FOLDER` to run. They test what single operators cannot: fusion, layouts,
folding and the sharing of memory.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper
from sweep import Array, Cases, longs, make_model, run

OPSET = 19
MOST_ELEMENTS = 6000


class RejectedError(Exception):
    """An operator does not suit its operands."""


class Graph:
    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.nodes: list[Any] = []
        self.constants: dict[str, Array] = {}
        shape = [self.pick([1, 1, 2]), self.pick([1, 3, 4, 8, 12]), *random.integers(3, 12, 2)]
        self.values = {"x": self.floats(*shape[self.pick([0, 0, 0, 1, 2]) :])}
        self.results = ["x"]  # The float tensors that later operators may read.

    def pick(self, options: Any) -> Any:
        return options[self.random.integers(len(options))]

    def below(self, end: int) -> int:
        return int(self.random.integers(end))

    def floats(self, *shape: int) -> Array:
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def shape(self, name: str) -> list[int]:
        return list(self.values[name].shape)

    def axis(self, name: str) -> int:
        return self.below(self.values[name].ndim)

    def like(self, name: str) -> str:
        """Any tensor with the same shape."""
        return self.pick([other for other in self.results if self.shape(other) == self.shape(name)])

    def add(self, op: str, *operands: str | Array, outputs: int = 1, **attributes: Any) -> list[str]:
        names = [o if isinstance(o, str) else f"c{len(self.nodes)}_{i}" for i, o in enumerate(operands)]
        constants = {name: o for name, o in zip(names, operands, strict=True) if not isinstance(o, str)}
        results = [f"{op}{len(self.nodes)}_{i}" for i in range(outputs)]
        node = helper.make_node(op, names, results, **attributes)
        values = self.compute(node, self.values | constants)
        if not all(0 < v.size <= MOST_ELEMENTS and np.abs(v * 1.0).max() < 1e3 for v in values):
            raise RejectedError
        self.nodes.append(node)
        self.constants |= constants
        self.values |= zip(results, values, strict=True)
        return results

    def model(self, outputs: list[str]) -> Any:
        return make_model(self.nodes, self.values["x"], self.constants, outputs, OPSET)

    def in_float16(self) -> dict[str, Array]:
        """Every tensor, when each operator's floats are rounded to float16."""
        values = {"x": self.values["x"]}
        for node in self.nodes:
            results = self.compute(node, values | self.constants)
            rounded = [v.astype(np.float16).astype(v.dtype) if v.dtype == np.float32 else v for v in results]
            values |= zip(node.output, rounded, strict=True)
        return values

    def compute(self, node: Any, known: dict[str, Array]) -> list[Array]:
        operands = {name: known[name] for name in node.input if name not in ("", "x")}
        values = run(make_model([node], known["x"], operands, list(node.output), OPSET), {"x": known["x"]})
        if values is None:
            raise RejectedError
        return values


def activation(g: Graph, x: str) -> list[str]:
    if g.below(5) == 0:
        return g.add("Clip", x, np.array(-0.25, np.float32), np.array(0.75, np.float32))
    names = "Relu Relu Sigmoid Tanh LeakyRelu HardSwish HardSigmoid Elu Softplus Erf Neg Abs Exp Sin Identity"
    return g.add(g.pick(names.split()), x)


def arithmetic(g: Graph, x: str) -> list[str]:
    broadcast = [g.pick([1, extent]) for extent in g.shape(x)][g.axis(x) :]
    operands = [x, g.pick([g.like(x), g.pick(g.results), g.floats(*broadcast)])]
    return g.add(g.pick(["Add", "Add", "Sub", "Mul", "Max", "Min"]), *operands[:: g.pick([1, -1])])


def choice(g: Graph, x: str) -> list[str]:
    (condition,) = g.add(g.pick(["Greater", "LessOrEqual"]), x, g.floats(g.shape(x)[-1]))
    return g.add("Where", condition, g.like(x), g.pick([g.like(x), g.floats(1)]))


def window(g: Graph, x: str) -> dict[str, list[int]]:
    size = [g.pick([1, 2, 3, 3]) for _ in g.shape(x)[2:]]
    if not size:
        raise RejectedError
    return {"kernel_shape": size, "strides": [g.pick([1, 1, 2]) for _ in size], "pads": [g.below(k) for k in size * 2]}


def convolution(g: Graph, x: str) -> list[str]:
    attributes = window(g, x)
    channels, size = g.shape(x)[1], attributes["kernel_shape"]
    groups = g.pick([1, 1, *(n for n in (2, 4, channels) if channels % n == 0)])
    each = g.pick([1, 2, 3, 8])
    op = g.pick(["Conv", "Conv", "Conv", "ConvTranspose"])
    filters = [groups * each, channels // groups] if op == "Conv" else [channels, each]
    weights = g.floats(*filters, *size) / np.float32(np.sqrt(channels // groups * np.prod(size)))
    bias = [g.floats(groups * each)][: g.below(2)]
    return g.add(op, x, weights, *bias, group=groups, dilations=[g.pick([1, 1, 2]) for _ in size], **attributes)


def pool(g: Graph, x: str) -> list[str]:
    attributes = window(g, x)
    # ONNX Runtime gives a value where a window is larger than the padded image.
    if any(k > extent for k, extent in zip(attributes["kernel_shape"], g.shape(x)[2:], strict=True)):
        raise RejectedError
    if g.below(4) == 0:
        return g.add(g.pick(["GlobalAveragePool", "GlobalMaxPool"]), x)
    return g.add(g.pick(["MaxPool", "AveragePool"]), x, ceil_mode=g.below(2), **attributes)


def product(g: Graph, x: str) -> list[str]:
    *rest, depth = g.shape(x)
    if rest and g.below(3) == 0:
        order = [*range(len(rest) - 1), len(rest), len(rest) - 1]
        return g.add("MatMul", x, *g.add("Transpose", g.like(x), perm=order))
    return g.add("MatMul", x, g.floats(depth, g.pick([1, 5, 8, 16])) / np.float32(np.sqrt(depth)))


def reduction(g: Graph, x: str) -> list[str]:
    if g.below(6) == 0:
        return g.add("CumSum", x, np.array(g.axis(x)), reverse=g.below(2))
    op = "Reduce" + g.pick(["Sum", "Mean", "Max", "Min", "L2", "LogSumExp"])
    reduced = g.add(op, x, longs(*{g.axis(x), g.axis(x)}), keepdims=g.pick([0, 1, 1]))
    return g.add("Sub", x, *reduced) if g.below(2) else reduced


def normalization(g: Graph, x: str) -> list[str]:
    shape = g.shape(x)
    op = g.pick(["Softmax", "LogSoftmax", "LayerNormalization", "BatchNormalization", "InstanceNormalization"])
    if op.endswith("max"):
        return g.add(op, x, axis=g.pick([-1, g.axis(x)]))
    if op == "LayerNormalization" or len(shape) < 3:
        return g.add("LayerNormalization", x, *g.floats(2, shape[-1]), epsilon=0.01)
    statistics = [g.floats(shape[1]), g.floats(shape[1]) + np.float32(1.5)] if op == "BatchNormalization" else []
    return g.add(op, x, *g.floats(2, shape[1]), *statistics, epsilon=0.01)


def reordering(g: Graph, x: str) -> list[str]:
    shape = g.shape(x)
    kind = g.below(5)
    if kind < 2:
        return g.add("Transpose", x, perm=g.random.permutation(len(shape)).tolist())
    if kind == 2:
        return g.add(g.pick(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2)
    extents = [g.pick([*shape, 1, 2]) for _ in range(g.pick([1, 2, 3, 3]))]
    extents.insert(g.below(len(extents) + 1), -1)
    return g.add("Reshape", x, longs(*extents))


def joining(g: Graph, x: str) -> list[str]:
    axis = g.axis(x)
    others = [name for name in g.results if g.values[name].ndim == g.values[x].ndim]
    fitting = [name for name in others if (np.delete(g.shape(name), axis) == np.delete(g.shape(x), axis)).all()]
    parts = [x, *(g.pick([*fitting, g.floats(*g.shape(x))]) for _ in range(g.pick([1, 1, 2, 3])))]
    return g.add("Concat", *parts[:: g.pick([1, -1])], axis=axis)


def cutting(g: Graph, x: str) -> list[str]:
    axis = g.axis(x)
    extent = g.shape(x)[axis]
    kind = g.below(4)
    if kind == 0:
        first = g.below(extent)
        return g.add("Split", x, longs(first, extent - first), outputs=2, axis=axis)
    if kind == 1:
        return g.add("Gather", x, g.random.integers(-extent, extent, g.pick([(), (3,), (2, 2)])), axis=axis)
    step = g.pick([1, 1, 2, -1])
    return g.add("Slice", x, longs(g.below(extent)), longs(step * 100), longs(axis), longs(step))


def growing(g: Graph, x: str) -> list[str]:
    shape = g.shape(x)
    kind = g.below(4)
    if kind == 0:
        return g.add("Tile", x, longs(*(g.pick([1, 1, 2]) for _ in shape)))
    if kind == 1 and len(shape) == 4:
        sizes = longs(*shape[:2], *(g.pick([2 * extent, extent + 3, 4]) for extent in shape[2:]))
        return g.add("Resize", x, "", "", sizes, mode=g.pick(["nearest", "linear"]))
    pads = [min(g.pick([0, 0, 1, 2]), extent - 1) for extent in shape * 2]
    return g.add("Pad", x, longs(*pads), g.floats(), mode=g.pick(["constant", "reflect", "edge"]))


def ranking(g: Graph, x: str) -> list[str]:
    """Indices that are computed when the graph runs."""
    axis = g.axis(x)
    # Noise breaks the ties that padding and clipping leave.
    (scores,) = g.add("Add", x, g.floats(*g.shape(x)))
    if g.below(2):
        indices = g.add("TopK", scores, longs(1 + g.below(g.shape(x)[axis])), outputs=2, axis=axis)[1]
    else:
        (indices,) = g.add(g.pick(["ArgMax", "ArgMin"]), scores, axis=axis)
    return g.add("GatherElements", g.like(x), indices, axis=axis)


STEPS = [activation, arithmetic, convolution, reordering] * 2
STEPS += [choice, pool, product, reduction, normalization, joining, cutting, growing, ranking]


def draw(random: np.random.Generator) -> tuple[Graph, list[str]]:
    g = Graph(random)
    size = random.integers(4, 13)
    while len(g.results) <= size:
        count = len(g.nodes)
        try:
            results = g.pick(STEPS)(g, g.pick([g.results[-1], g.results[-1], g.pick(g.results)]))
            g.results += [name for name in results if g.values[name].ndim > 0]
        except RejectedError:
            del g.nodes[count:]
    read = {name for node in g.nodes for name in node.input}
    return g, [name for name in g.results[1:] if name not in read or g.below(8) == 0 or name == g.results[-1]]


def relative_error(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-9))


def main() -> None:
    cases = Cases(Path(sys.argv[1]))
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 150
    seed = int(sys.argv[3]) if len(sys.argv) > 3 else 0
    shutil.rmtree(cases.folder, ignore_errors=True)
    for number in range(count):
        g, outputs = draw(np.random.default_rng([seed, number]))
        x = g.values["x"]
        # Some graphs magnify any rounding: they cancel, or choose between near ties.
        rounded = g.in_float16()
        needs_f32 = any(relative_error(rounded[name], g.values[name]) > 2e-3 for name in outputs)
        largest = max(float(np.abs(g.values[name]).max()) for name in g.results)
        cases.save(f"Graph{number}", g.model(outputs), x, 2e-5 * max(largest, 1), needs_f32)
    # Its shape inference refuses a few graphs whose operators it accepts one by one.
    if cases.count < 0.9 * count:
        sys.exit(f"ONNX Runtime accepted only {cases.count} of {count} graphs")
    print(f"{cases.count} graphs, of which {len(list(cases.folder.glob('*/needs_f32')))} need f32")


if __name__ == "__main__":
    main()
