"""Writes ONNX models whose dimensions are free, each with ONNX Runtime's outputs at several sizes.

usage: lengths.py FOLDER [PERIOD]

They are every PERIODth case of sweep.py, graphs of random_graphs.py, and the shape arithmetic that exporters write.
`onnx_cases FOLDER` loads each once, with the ranges in its file `dimensions.txt`.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import random_graphs
import sweep
from onnx import numpy_helper
from sweep import Array, Cases, floats, run

HEADER = '<ir_version: 10, opset_import: ["" : 19]>'
END = 2**63 - 1


def write(case: Path, model: Any, ranges: dict[str, tuple[int, int]], runs: list[dict[str, Array]]) -> int:
    """Keeps the runs that ONNX Runtime accepts, and returns their number."""
    results = [(inputs, outputs) for inputs in runs if (outputs := run(model, inputs)) is not None]
    for number, (inputs, outputs) in enumerate(results):
        data = case / f"test_data_set_{number}"
        data.mkdir(parents=True)
        for role, tensors in (("input", inputs.values()), ("output", outputs)):
            for i, tensor in enumerate(tensors):
                onnx.save_tensor(numpy_helper.from_array(tensor), data / f"{role}_{i}.pb")
    if results:
        onnx.save(model, case / "model.onnx")
        (case / "dimensions.txt").write_text("".join(f"{name} {low} {high}\n" for name, (low, high) in ranges.items()))
    return len(results)


def needs_static_extents(node: Any) -> bool:
    """The limits that docs/operators.md lists."""
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    mode = values.get("coordinate_transformation_mode", b"")
    return (
        (node.op_type == "Squeeze" and not values)
        or mode in (b"half_pixel_symmetric", b"tf_crop_and_resize")
        or any(values.get(name) for name in ("antialias", "output_shape", "keep_aspect_ratio_policy"))
    )


class FreeCases(Cases):
    """Frees dimensions of a case's input that ONNX Runtime lets grow."""

    def __init__(self, folder: Path, period: int) -> None:
        super().__init__(folder)
        self.period = period
        self.seen: dict[str, int] = {}

    def save(self, name: str, model: Any, x: Array, tolerance: float = 2e-5, needs_f32: bool = False) -> None:
        self.seen[name] = self.seen.get(name, -1) + 1
        if self.seen[name] % self.period != 0 or any(needs_static_extents(node) for node in model.graph.node):
            return
        if name.startswith("ReduceProd") and x.dtype.kind == "i":
            return  # A longer product overflows, and ONNX Runtime then saturates.
        dimensions = model.graph.input[0].type.tensor_type.shape.dim
        for d, dimension in enumerate(dimensions):
            dimension.dim_param = f"d{d}"

        def resized(growth: dict[int, int]) -> dict[str, Array]:
            rows = [np.arange(max(extent + growth.get(d, 0), 1)) % extent for d, extent in enumerate(x.shape)]
            return {"x": x[np.ix_(*rows)]}

        # A dimension of 1 may only broadcast, and ONNX Runtime does not check the channels of every operator.
        has_channels = any("Norm" in node.op_type or "Conv" in node.op_type for node in model.graph.node)
        may_grow = [d for d in range(x.ndim) if x.shape[d] > 1 and not (has_channels and d == 1)]
        free = [d for d in may_grow if all(run(model, resized({d: more})) is not None for more in (1, 2))]
        # Two at a time, as the proofs for more take seconds.
        free = free[-2:] if self.count % 3 else free[:1] + free[1:][-1:]
        for d in set(range(x.ndim)) - set(free):
            dimensions[d].dim_value = x.shape[d]
        if not free:
            return
        self.count += 1
        case = self.folder / f"{name}_{self.count}"
        ranges = {f"d{d}": (max(x.shape[d] - 1, 1), x.shape[d] + 3) for d in free}
        growths = [{}, dict.fromkeys(free, 3), {d: -1 if d % 2 else 1 for d in free}]
        if write(case, model, ranges, [resized(growth) for growth in growths]):
            (case / "tolerance.txt").write_text(str(tolerance))
            if needs_f32 or name.startswith("Graph"):
                (case / "needs_f32").touch()


def extent(name: str, of: str, axis: int) -> str:
    return f"{name} = Shape<start={axis}, end={axis + 1}>({of})"


def longs(**lists: Any) -> str:
    """Initializers in ONNX's text format. A number is a list of one."""
    entries = {name: np.atleast_1d(values).tolist() for name, values in lists.items()}
    return ", ".join(f"int64[{len(v)}] {name} = {{{', '.join(map(str, v))}}}" for name, v in entries.items())


NUMBERS = longs(zero=0, one=1, two=2, three=3, four=4, minus=-1, end=END, zeros=[0, 0])
NUMBERS += ", int64 s0 = {0}, int64 s1 = {1}, int64 s2 = {2}, float f0 = {0}, float f1 = {1}, float half = {0.5}"
NUMBERS += ", float ratio = {0.7}, float low = {-1e9}, float[4] twice = {1, 1, 2, 2}"
IMAGE = "float[1, 2, h, w] x", {"h": (2, 13), "w": (2, 12)}, [(2, 2), (13, 12), (7, 9), (6, 5)]
ROWS = "float[b, n, 4] x", {"b": (1, 3), "n": (1, 9)}, [(1, 1), (3, 9), (2, 4)]
EMPTY = "float[b, n, 4] x", {"b": (0, 3), "n": (0, 9)}, [(0, 2), (2, 0), (3, 9), (1, 1)]
CACHE = (
    "float[1, past, 4] k, float[1, seq, 4] x, float[1, total] mask",
    {"past": (0, 6), "seq": (1, 4), "total": (1, 10)},
)
HALVED = "p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)"
PAIR = (
    "float[a, m] x, float[b, n] z",
    {"a": (1, 4), "m": (1, 6), "b": (1, 4), "n": (1, 6)},
    [(2, 3, 2, 3), (4, 6, 4, 6)],
)

# The inputs, their ranges and their sizes, and then the nodes that compute y.
ARITHMETIC: dict[str, tuple[Any, ...]] = {
    "heads": (*ROWS, "s = Shape<end=2>(x) t = Concat<axis=0>(s, minus, two) r = Reshape(x, t) u = Softmax<axis=1>(r)",
              "v = Concat<axis=0>(zeros, minus) y = Reshape(u, v)"),
    "rows": (*ROWS, "s = Shape<end=2>(x) c = ReduceProd(s) t = Concat<axis=0>(c, four) r = Reshape(x, t)",
             "u = Softmax<axis=0>(r) whole = Shape(x) y = Reshape(u, whole)"),
    "inexact_rest": ("float[n] x", {"n": (1, 12)}, [(3,), (12,)], "t = Concat<axis=0>(minus, three) y = Reshape(x, t)"),
    "size_as_data": (*ROWS, "c = Size(x) f = Cast<to=1>(c) y = Div(x, f)"),
    "shape_as_output": (*EMPTY, "s = Shape(x) y = Mul(s, two)"),
    "positions": (*ROWS, "s = Shape(x) n = Gather(s, s1) r = Range(s0, n, s1) f = Cast<to=1>(r) u = Unsqueeze(f, one)",
                  "y = Add(x, u)"),
    "countdown": (*EMPTY, "s = Shape(x) n = Gather(s, s1) back = Neg(s2) y = Range(n, s0, back)"),
    "float_range": (*ROWS, "s = Shape(x) n = Gather(s, s1) f = Cast<to=1>(n) y = Range(f0, f, f1)"),
    "last_position": (*ROWS, "s = Shape(x) n = Gather(s, s1) r = Range(s0, n, s1) l = Gather(r, minus) c = Add(l, two)",
                      "y = ConstantOfShape(c)"),
    "expand": (*ROWS, "s = Shape(x) t = Concat<axis=0>(two, s) ones = Div(t, t) m = Mul(ones, minus) e = Equal(t, m)",
               "w = Where(e, ones, t) y = Expand(x, w)"),
    "causal": (*ROWS, extent("n", "x", 1), "t = Concat<axis=0>(n, n) o = Expand(f1, t) m = Trilu<upper=0>(o)",
               "y = MatMul(m, x)"),
    "slices": (*EMPTY, extent("n", "x", 1), "h = Div(n, two) back = Neg(h) a = Slice(x, zero, h, one)",
               "b = Slice(x, back, end, one) c = Slice(x, minus, back, one, minus) d = Slice(x, one, three, one)",
               "y = Concat<axis=1>(a, b, c, d)"),
    "limited": (*ROWS, extent("n", "x", 1), "k = Min(n, three) j = Max(k, two) y = Slice(x, zero, j, one)"),
    "last_row": (*ROWS, "s = Shape(x) n = Gather(s, s1) l = Sub(n, s1) y = Gather<axis=1>(x, l)"),
    "top": (*ROWS, extent("n", "x", 1), "k = Min(n, three) y, i = TopK<axis=1>(x, k)"),
    "tile": (*EMPTY, extent("n", "x", 1), "r = Concat<axis=0>(n, two, one) y = Tile(x, r)"),
    "split": (*EMPTY, extent("n", "x", 1), "h = Div(n, two) g = Sub(n, h) s = Concat<axis=0>(h, g)",
              "a, b = Split<axis=1>(x, s) y = Concat<axis=1>(b, a)"),
    "pad_to_blocks": (*ROWS, extent("n", "x", 1), "r = Mod(n, four) l = Sub(four, r) m = Mod(l, four)",
                      "p = Concat<axis=0>(zero, m) q = Pad(x, p, , one) e = Shape<start=1, end=2>(q) c = Div(e, four)",
                      "t = Concat<axis=0>(zero, c, four, four) u = Reshape(q, t) y = ReduceMax(u, two)"),
    "same_padding": (*IMAGE, extent("h", "x", 2), "f = Cast<to=1>(h) d = Mul(f, half) c = Ceil(d) e = Add(c, c)",
                     "g = Sub(e, f) k = Clip(g, f0) m = Cast<to=7>(k) p = Concat<axis=0>(zero, m)",
                     "y = Pad(x, p, , two)"),
    "scaled_size": (*IMAGE, "s = Shape<start=2>(x) f = Cast<to=1>(s) m = Mul(f, ratio) l = Floor(m) i = Cast<to=7>(l)",
                    't = Concat<axis=0>(one, two, i) y = Resize<mode="linear">(x, , , t)'),
    "skip_by_size": (*IMAGE, HALVED, 's = Shape(x) u = Resize<coordinate_transformation_mode="asymmetric",',
                     'nearest_mode="floor">(p, , , s) y = Concat<axis=1>(u, x)'),
    "skip_by_padding": (*IMAGE, HALVED, "u = Resize(p, , twice) s = Shape(x) t = Shape(u) d = Sub(s, t)",
                        "a = Div(d, two) b = Sub(d, a) e = Concat<axis=0>(a, b) v = Pad(u, e) y = Add(v, x)"),
    "skip_of_even_sizes": (*IMAGE, HALVED, "u = Resize(p, , twice) y = Concat<axis=1>(u, x)"),
    "assigned_slice": (*ROWS, "s = Shape(x) b = Gather(s, s0) n = Gather(s, s1) v = Slice(x, one, end, one) w = Neg(v)",
                       "r = Range(s0, b, s1) c = Range(s1, n, s1) t = Shape<end=2>(v) r2 = Unsqueeze(r, one)",
                       "r3 = Expand(r2, t) c3 = Expand(c, t) r4 = Unsqueeze(r3, two) c4 = Unsqueeze(c3, two)",
                       "i = Concat<axis=2>(r4, c4) y = ScatterND(x, i, w)"),
    "windows": (*IMAGE, "s = Shape<start=2>(x) n = Neg(s) m = Mod(n, four) p = Concat<axis=0>(zeros, m)",
                "axes = Concat<axis=0>(two, three) q = Pad(x, p, , axes) t = Concat<axis=0>(minus, four, four)",
                "u = Reshape(q, t) y = Softmax<axis=1>(u)"),
    "merged_patches": (*IMAGE, "s = Shape<start=2>(x) m = Mod(s, two) p = Concat<axis=0>(zeros, m) e = Add(s, m)",
                       "axes = Concat<axis=0>(two, three) q = Pad(x, p, , axes) steps = Concat<axis=0>(two, two)",
                       "v = Slice(q, zeros, e, axes, steps) t = Concat<axis=0>(two, minus) u = Reshape(v, t)",
                       "l = Add(s, one) h = Div(l, two) g = Concat<axis=0>(two, h) y = Reshape(u, g)"),
    "relative_shift": ("float[b, n, 4] x", {"b": (1, 3), "n": (1, 24)}, [(1, 1), (3, 24), (2, 7)], extent("n", "x", 1),
                       "j = Concat<axis=1>(x, x) t = Transpose<perm=[0, 2, 1]>(j) s = MatMul(x, t)",
                       "tall = Concat<axis=0>(zero, minus, n) r = Reshape(s, tall) c = Slice(r, one, end, one)",
                       "wide = Concat<axis=0>(zero, n, minus) w = Reshape(c, wide) k = Slice(w, zero, n, two)",
                       "p = Softmax(k) y = MatMul(p, x)"),
    "decided_branch": (*IMAGE, extent("h", "x", 2), "c = Equal(h, one) y = If(c) <then_branch = a () => (float[] t)",
                       "{ t = Neg(x) }, else_branch = b () => (float[] e) { e = Relu(x) }>"),
    "empty_sums": (*EMPTY, "t = Transpose<perm=[0, 2, 1]>(x) m = MatMul(t, x) s = ReduceSum(x, one) y = Add(m, s)"),
    "two_inputs": (*PAIR, "t = Transpose(z) m = MatMul(x, t) s = Sub(x, z) y = Concat<axis=1>(m, s)"),
    "reshape_as": (*PAIR, "s = Shape(z) y = Reshape(x, s)"),
    "attention": (*CACHE, [(0, 4, 4), (6, 1, 7), (3, 2, 5)], "all = Concat<axis=1>(k, x)", extent("n", "x", 1),
                  "t = Transpose<perm=[0, 2, 1]>(all) s = Shape(mask) total = Gather(s, s1) r = Range(s0, total, s1)",
                  "back = Neg(n) q = Slice(r, back, end) u = Unsqueeze(q, one) seen = LessOrEqual(r, u)",
                  "m = Where(seen, mask, low) p = MatMul(x, t) a = Add(p, m) w = Softmax(a) y = MatMul(w, all)"),
}  # fmt: skip


def arithmetic(folder: Path) -> None:
    for name, (inputs, ranges, sizes, *nodes) in ARITHMETIC.items():
        model = onnx.parser.parse_model(f"{HEADER} g ({inputs}) => (y) <{NUMBERS}> {{ {' '.join(nodes)} }}")
        runs = []
        for size in sizes:
            values = dict(zip(ranges, size, strict=True))
            shapes = {i.name: i.type.tensor_type.shape.dim for i in model.graph.input}
            runs.append({i: floats(*(values.get(d.dim_param, d.dim_value) for d in s)) for i, s in shapes.items()})
        if write(folder / name, model, ranges, runs) < (1 if name == "skip_of_even_sizes" else len(sizes)):
            sys.exit(f"ONNX Runtime refuses {name} at some of its sizes")
        (folder / name / "tolerance.txt").write_text("2e-5")


def main() -> None:
    period = int(sys.argv[2]) if len(sys.argv) > 2 else 12
    cases = FreeCases(Path(sys.argv[1]), period)
    shutil.rmtree(cases.folder, ignore_errors=True)
    arithmetic(cases.folder)
    for family in (sweep.windows, sweep.resizes, sweep.reductions, sweep.products, sweep.movements):
        family(cases)
    for number in range(360 // period):
        g, outputs = random_graphs.draw(np.random.default_rng([1, number]))
        largest = max(float(np.abs(g.values[name]).max()) for name in g.results)
        cases.save(f"Graph{number}", g.model(outputs), g.values["x"], 1e-4 * max(largest, 1))
    print(f"{len(ARITHMETIC) + cases.count} cases")


if __name__ == "__main__":
    main()
