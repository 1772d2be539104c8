"""Sweeps the recurrent and control-flow operators of ONNX, with ONNX Runtime as the reference.

usage: recurrent.py FOLDER

Writes cases for `onnx_cases FOLDER` to run. ONNX Runtime must accept every one.
"""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser
from sweep import Array, floats, grid, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
TIME, BATCH, INPUTS, HIDDEN = 4, 3, 5, 6
Feed = dict[str, Array]


class Cases:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.count = 0

    def save(self, name: str, model: Any, feeds: Sequence[Feed], ranges: str = "", twin: Any = None) -> None:
        """`ranges` has lines of NAME MIN MAX. If given, `twin` gives the outputs that `model` must."""
        self.count += 1
        case = self.folder / f"{name}_{self.count}"
        for number, feed in enumerate(feeds):
            outputs = run(twin or model, feed)
            if outputs is None:
                sys.exit(f"ONNX Runtime refuses {case.name}")
            data = case / f"test_data_set_{number}"
            data.mkdir(parents=True)
            for role, values in (("input", [feed[port.name] for port in model.graph.input]), ("output", outputs)):
                for i, value in enumerate(values):
                    onnx.save_tensor(numpy_helper.from_array(value), data / f"{role}_{i}.pb")
        onnx.save(model, case / "model.onnx")
        (case / "tolerance.txt").write_text("2e-5")
        if ranges:
            (case / "dimensions.txt").write_text(ranges)

    def add(self, text: str, *feeds: Feed, ranges: str = "", opset: int = 17, **weights: Array) -> None:
        """A graph in ONNX's own text. Several feeds need ranges."""
        model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "com.microsoft" : 1]> {text}')
        model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
        self.save(model.graph.name, model, feeds, ranges)


def make_model(nodes: list[Any], feed: Feed, constants: Feed, outputs: list[str], free: Sequence[Any] = ()) -> Any:
    """`free` is the shape of x, where it has names."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), name == "x" and free or x.shape)
        for name, x in feed.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "case", inputs, results, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])


def weights_of(op: str, directions: int) -> Feed:
    rows = GATES[op] * HIDDEN
    shapes = {"w": (rows, INPUTS), "r": (rows, HIDDEN), "b": (2 * rows,)}
    shapes |= {"p": (3 * HIDDEN,)} if op == "LSTM" else {}
    return {name: floats(directions, *shape) / 5 for name, shape in shapes.items()}


def layer(cases: Cases, op: str, given: str = "b h c", lengths: Sequence[int] = (), **attributes: Any) -> None:
    """`given` names the optional inputs that it has."""
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    states = ["h", "c"] if op == "LSTM" else ["h"]
    present = {"x", "w", "r", *given.split(), *(["lengths"] if lengths else [])}
    order = ["x", "w", "r", "b", "lengths", *states, *(["p"] if op == "LSTM" else [])]
    feed = {"x": floats(TIME, BATCH, INPUTS), "lengths": np.array(lengths, np.int32)}
    feed |= {name: floats(directions, BATCH, HIDDEN) for name in states}
    feed = {name: value for name, value in feed.items() if name in present}
    weights = {name: value for name, value in weights_of(op, directions).items() if name in present}
    outputs = ["y", *(f"last_{name}" for name in states)]
    inputs = [name if name in present else "" for name in order]
    node = helper.make_node(op, inputs, outputs, hidden_size=HIDDEN, **attributes)
    if not attributes.get("layout"):
        cases.save(op, make_model([node], feed, weights, outputs), [feed])
        return

    # ONNX Runtime lacks this layout, so the twin transposes as the specification says.
    moved = [name for name in ("x", *states) if name in present]
    feed |= {name: np.ascontiguousarray(feed[name].transpose(1, 0, 2)) for name in moved}
    before = [helper.make_node("Transpose", [name], [f"{name}_t"], perm=[1, 0, 2]) for name in moved]
    inputs = [f"{name}_t" if name in moved else name for name in inputs]
    inner = helper.make_node(op, inputs, [f"{y}_t" for y in outputs], hidden_size=HIDDEN, **attributes | {"layout": 0})
    after = [
        helper.make_node("Transpose", [f"{y}_t"], [y], perm=[2, 0, 1, 3] if y == "y" else [1, 0, 2]) for y in outputs
    ]
    twin = make_model([*before, inner, *after], feed, weights, outputs)
    cases.save(op, make_model([node], feed, weights, outputs), [feed], twin=twin)


def layers(cases: Cases) -> None:
    for op in GATES:
        for a in grid(direction=["forward", "reverse", "bidirectional"], lengths=[None, (4, 0, 2)]):
            layer(cases, op, **a)
        layer(cases, op, "")
        layer(cases, op, "b h c p", clip=0.4)
        layer(cases, op, layout=1, direction="bidirectional", lengths=(1, 4, 3))
        feeds = [{"x": floats(time, batch, INPUTS)} for time, batch in ((7, 2), (1, 1), (3, 2))]
        node = helper.make_node(op, ["x", "w", "r"], ["y", "h"], hidden_size=HIDDEN, direction="reverse")
        model = make_model([node], feeds[0], weights_of(op, 1), ["y", "h"], ["time", "batch", INPUTS])
        cases.save(op, model, feeds, "time 1 7\nbatch 1 2")
    layer(cases, "LSTM", "b c p", direction="bidirectional")
    layer(cases, "LSTM", "b h c p", input_forget=1)
    for a in grid(given=["h", "b h"], direction=[None, "bidirectional"], clip=[None, 0.4]):
        layer(cases, "GRU", linear_before_reset=1, **a)
    for name in ("Relu", "Sigmoid", "Softsign", "Softplus", "LeakyRelu", "HardSigmoid", "Elu"):
        layer(cases, "RNN", activations=[name])
    for name in ("Affine", "ScaledTanh", "ThresholdedRelu"):
        layer(cases, "RNN", activations=[name], activation_alpha=[0.7], activation_beta=[0.3])
    mixed = ["HardSigmoid", "LeakyRelu", "Softsign", "Sigmoid", "ScaledTanh", "Elu"]
    numbers = {"activation_alpha": [0.3, 0.1, 0.8, 0.6], "activation_beta": [0.4, 1.5]}
    layer(cases, "LSTM", direction="bidirectional", activations=mixed, **numbers)
    layer(cases, "GRU", direction="bidirectional", activations=[*mixed[:2], *mixed[3:5]], **numbers)


def scans(cases: Cases) -> None:
    body = """body = step (float[3] h, float[3] a, float[3] b) => (next, twice) {
        product = MatMul(a, w) past = MatMul(h, u) total = Sum(product, past, b) next = Tanh(total)
        twice = Add(next, h) }"""
    weights: dict[str, Any] = {"w": floats(3, 3) / 2, "u": floats(3, 3) / 2}
    for more in (
        "",
        ", scan_input_directions = [1, 0], scan_output_directions = [1]",
        ", scan_input_axes = [1, -2], scan_output_axes = [-1]",
    ):
        cases.add(
            f"""Scan (float[3] h0, float[3, 3] x, float[3, 3] z) => (last, all) {{
                last, all = Scan <num_scan_inputs = 2, {body} {more}> (h0, x, z) }}""",
            {"h0": floats(3), "x": floats(3, 3), "z": floats(3, 3)},
            **weights,
        )
    cases.add(
        f"""Scan (float[3] h0, float[n, 3] x) => (last, all) {{
            last, all = Scan <num_scan_inputs = 2, scan_input_directions = [0, 1], {body}> (h0, x, x) }}""",
        *({"h0": floats(3), "x": floats(n, 3)} for n in (5, 1, 2)),
        ranges="n 1 5",
        **weights,
    )
    cases.add(
        f"""Scan (float[2, 3] h0, float[2, 4, 3] x) => (float[2, 3] last, float[2, 4, 3] all) {{
            last, all = Scan <num_scan_inputs = 2, directions = [1, 0], {body}> ("", h0, x, x) }}""",
        {"h0": floats(2, 3), "x": floats(2, 4, 3)},
        opset=8,
        **weights,
    )


def loops(cases: Cases) -> None:
    numbers: dict[str, Any] = {name: np.array(n, np.int64) for name, n in (("zero", 0), ("one", 1), ("four", 4))}
    numbers |= {"yes": np.array(True), "first": np.array([0], np.int64), "limit": np.array(40, np.float32)}
    numbers |= {"endless": np.array(2**63 - 1, np.int64), "w": floats(3, 3) / 2}
    rows = [{"x": floats(n, 3)} for n in (5, 1, 3)]
    # As PyTorch writes a `for` over an input's rows.
    cases.add(
        """Loop (float[n, 3] x) => (last, all, rows) {
            shape = Shape(x) count = Gather(shape, zero) h0 = Constant <value = float[3] {1, 2, 3}> ()
            last, rows, all = Loop <body = step (int64 i, bool c, float[3] h, int64 k) => (c2, next, k2, kept) {
                row = Gather(x, i) product = MatMul(row, w) total = Add(product, h) next = Tanh(total)
                k2 = Add(k, four) kept = Mul(h, row) c2 = Identity(c) }> (count, yes, h0, one) }""",
        *rows,
        ranges="n 1 5",
        **numbers,
    )
    doubling = """body = step (int64 i, bool c, float[3] v) => (c2, next {kept}) {{
        next = Add(v, v) size = ReduceL1 <keepdims = 0> (next) c2 = Less(size, limit) each = Neg(next) }}"""
    starts = [{"x": np.array([1, 0, n], np.float32)} for n in (1, 30, 6)]
    for count, condition, kept, ranges in (
        ("endless", "yes", "", ""),
        ('""', "yes", ", each", "last.steps 0 8"),
        ("four", "yes", ", each", ""),
        ("four", '""', "", ""),
        ("zero", "yes", "", ""),
    ):
        cases.add(
            f"""Loop (float[3] x) => (last {kept}) {{
                last {kept} = Loop <{doubling.format(kept=kept)}> ({count}, {condition}, x) }}""",
            *(starts if ranges else starts[:1]),
            ranges=ranges,
            **numbers,
        )
    cases.add(
        f"""Loop (float[n] x, int64 count, bool go) => (last) {{
            last = Loop <{doubling.format(kept="").replace("[3]", "[n]")}> (count, go, x) }}""",
        *(
            {"x": floats(3), "count": np.array(count, np.int64), "go": np.array(go)}
            for count, go in ((2, True), (-1, True), (99, True), (2, False))
        ),
        ranges="n 1 3",
        **numbers,
    )
    # A decoder appends to what it carries.
    cases.add(
        """Loop (float[1, 3] x) => (last) {
            last = Loop <body = step (int64 i, bool c, float[?, 3] past) => (c2, next) {
                mean = ReduceMean <axes = [0]> (past) fresh = MatMul(mean, w) next = Concat <axis = 0> (past, fresh)
                c2 = Identity(c) }> (four, yes, x) }""",
        {"x": floats(1, 3)},
        **numbers,
    )
    cases.add(
        """Loop (float[4, 3] x) => (all) {
            all = Loop <body = step (int64 i, bool c) => (c2, kept) {
                end = Add(i, one) ends = Unsqueeze(end, first) part = Slice(x, first, ends, first)
                kept = ReduceSum <keepdims = 0> (part, first) c2 = Identity(c) }> (four, yes) }""",
        {"x": floats(4, 3)},
        **numbers,
    )
    cases.add(
        """Loop (float[3] x) => (last) {
            last = Loop <body = outer (int64 i, bool c, float[3] v) => (c2, next) {
                c2 = Identity(c)
                next = Loop <body = inner (int64 j, bool d, float[3] u) => (d2, more) {
                    d2 = Identity(d) total = ReduceSum <keepdims = 0> (u) nought = Sub(limit, limit)
                    is_up = Greater(total, nought)
                    more = If (is_up) <then_branch = a () => (p) { p = MatMul(u, w) },
                                       else_branch = b () => (q) { q = Sub(x, u) }>
                }> (i, yes, v) }> (four, yes, x) }""",
        {"x": floats(3)},
        **numbers,
    )


def numbers_of_loops() -> dict[str, Any]:
    numbers: dict[str, Any] = {name: np.array(n, np.int64) for name, n in (("zero", 0), ("one", 1), ("three", 3))}
    numbers |= {name: np.array([n], np.int64) for name, n in (("first", 0), ("second", 1), ("far", 99))}
    return numbers | {"yes": np.array(True), "nought": np.array(0, np.float32), "nothing": np.zeros(0, np.float32)}


def changing_shapes(cases: Cases) -> None:
    numbers = numbers_of_loops()
    feeds = [{"x": floats(n, 4)} for n in (3, 1, 2)]
    positive = "row = Gather(x, i) is_up = Greater(row, nought) up = Compress(row, is_up)"
    for start, body, bound in (
        ("Identity(nothing)", "column = Gather <axis = 1> (x, i) next = Concat <axis = 0> (v, column)", ""),
        ("Identity(nothing)", f"{positive} next = Concat <axis = 0> (v, up)", "last.carried1.extent0 0 12"),
        ("Gather(x, zero)", "next = Concat <axis = 0> (v, v)", "last.carried1.extent0 0 32"),
        ("Gather(x, zero)", "rest = Slice(v, second, far) next = Add(rest, rest)", ""),
        ("Gather(x, zero)", "mean = ReduceMean(v) is_up = GreaterOrEqual(v, mean) next = Compress(v, is_up)", ""),
        ("Gather(x, zero)", f"{positive} total = ReduceSum(up) next = Add(v, total)", ""),
    ):
        cases.add(
            f"""Loop (float[n, 4] x) => (last) {{
                shape = Shape(x) count = Gather(shape, zero) start = {start}
                last = Loop <body = step (int64 i, bool c, float[?] v) => (c2, next) {{ c2 = Identity(c) {body} }}>
                    (count, yes, start) }}""",
            *feeds,
            ranges=f"n 1 3\n{bound}",
            **numbers,
        )


def computed_counts(cases: Cases) -> None:
    """Data picks the rows that a layer goes through, or that a loop pastes together as a detector does its masks."""
    feeds = [{"x": floats(3, 1, INPUTS), "keep": np.array(keep, bool)} for keep in ((1, 0, 1), (0, 1, 0))]
    for rest in (
        f'y = GRU <hidden_size = {HIDDEN}, direction = "reverse"> (rows, w, r)',
        """shape = Shape(rows) count = Gather(shape, zero) start = Slice(x, first, first)
           y = Loop <body = step (int64 i, bool c, float[?, 1, 5] v) => (c2, next) { c2 = Identity(c)
               place = Unsqueeze(i, first) row = Gather(rows, place) next = Concat <axis = 0> (row, v)
           }> (count, yes, start)""",
    ):
        cases.add(
            f"Loop (float[3, 1, {INPUTS}] x, bool[3] keep) => (y) {{ rows = Compress <axis = 0> (x, keep) {rest} }}",
            *feeds,
            ranges="\n",
            **numbers_of_loops() | weights_of("GRU", 1),
        )


def lists(cases: Cases) -> None:
    numbers = numbers_of_loops() | {"w": floats(4, 4) / 2}
    feeds = [{"x": floats(b, n, 4)} for b, n in ((2, 3), (1, 1), (1, 2))]
    append = "more = SequenceInsert(all, next)"
    sometimes = """is_first = Equal(i, zero) size = ReduceSum <keepdims = 0> (next) is_up = Greater(size, nought)
        wanted = Or(is_first, is_up)
        more = If (wanted) <then_branch = a () => (p) { p = SequenceInsert(all, next) },
                            else_branch = b () => (q) { q = Identity(all) }>"""
    # As PyTorch writes `unbind`, `append`, and `stack` or `cat`.
    for adding, joining, bound in (
        (append, "axis = 1, new_axis = 1", ""),
        (append, "axis = -1", ""),
        (sometimes, "axis = 0, new_axis = 1", "filled.carried1.extent0 0 3"),
    ):
        cases.add(
            f"""Loop (float[b, n, 4] x) => (y) {{
                rows = SplitToSequence <axis = 1, keepdims = 0> (x, one) count = SequenceLength(rows)
                none = SequenceEmpty() h0 = SequenceAt(rows, zero)
                filled, last = Loop <body = step (int64 i, bool c, seq(float[?, ?]) all, float[b, 4] h)
                        => (c2, more, next) {{
                    c2 = Identity(c) row = SequenceAt(rows, i) past = MatMul(h, w) next = Add(past, row) {adding}
                }}> (count, yes, none, h0)
                y = ConcatFromSequence <{joining}> (filled) }}""",
            *feeds,
            ranges=f"b 1 2\nn 1 3\n{bound}",
            **numbers,
        )
    for split in (
        "SplitToSequence(x)",
        "SplitToSequence <axis = -1> (x, sizes)",
        "SplitToSequence <axis = 2> (x, two)",
    ):
        cases.add(
            f"""Sequence (float[2, 3, 4] x, int64 i) => (y) {{
                parts = {split} part = SequenceAt(parts, i) other = Neg(part) pair = SequenceConstruct(part, other)
                y = ConcatFromSequence <axis = 1> (pair) }}""",
            feeds[0] | {"i": np.array(-1, np.int64)},
            two=np.array(2, np.int64),
            sizes=np.array([2, 2], np.int64),
        )


def bodies(cases: Cases) -> None:
    """Operators that have rewrites or schedules of their own, in a step and in a branch."""
    numbers = numbers_of_loops() | {name: floats(16, 16) / 16 for name in ("wq", "wk", "wv")}
    numbers |= {"places": np.array([[2], [0], [2]], np.int64), "all": np.array([16], np.int64)}
    numbers |= {"codes": (np.arange(128) * 37 % 251).astype(np.uint8).reshape(16, 1, 8), "scales": floats(16) / 64}
    attention = """q = MatMul(v, wq) k = MatMul(v, wk) u = MatMul(v, wv) t = Transpose(k) scores = MatMul(q, t)
        p = Softmax(scores) mixed = MatMul(p, u) next = Add(v, mixed)"""
    for body in (
        attention,
        "next = com.microsoft.MatMulNBits <K = 16, N = 16, bits = 4, block_size = 16> (v, codes, scales)",
        "small = Sin(v) next = CumSum(small, one)",
        'rows = Slice(v, first, limit, first) next = ScatterND <reduction = "add"> (v, places, rows)',
        "turned = Cos(v) next, order = TopK(turned, all)",
    ):
        cases.add(
            f"""Loop (float[5, 16] x, bool flag) => (y) {{
                limit = Unsqueeze(three, first)
                y = If (flag) <else_branch = b () => (z) {{ z = MatMul(x, wq) }}, then_branch = a () => (last) {{
                    last = Loop <body = step (int64 i, bool c, float[5, 16] v) => (c2, next) {{
                        c2 = Identity(c) {body} }}> (three, yes, x) }}> }}""",
            *({"x": floats(5, 16), "flag": np.array(flag)} for flag in (True, False)),
            ranges="\n",
            **numbers,
        )
    # Each step draws other numbers, so that they spread.
    cases.add(
        """Loop (float[2] x) => (differ) {
            drawn = Loop <body = step (int64 i, bool c) => (c2, kept) {
                c2 = Identity(c) kept = RandomUniform <shape = [2], seed = 1.0> () }> (far, yes)
            top = ReduceMax <axes = [0], keepdims = 0> (drawn) least = ReduceMin <axes = [0], keepdims = 0> (drawn)
            spread = Sub(top, least) differ = Greater(spread, x) }""",
        {"x": np.full(2, 0.8, np.float32)},
        **numbers,
    )
    # As PyTorch writes a `break`: each side gives a scalar zero for what only the other sets.
    cases.add(
        """If (float[3] x, bool flag) => (y) {
            early, late = If (flag) <then_branch = a () => (p, q) { p = Neg(x) q = Identity(nought) },
                                     else_branch = b () => (r, s) { r = Identity(nought) s = Abs(x) }>
            y = If (flag) <then_branch = c () => (t) { t = Identity(early) },
                           else_branch = d () => (u) { u = Identity(late) }> }""",
        *({"x": floats(3), "flag": np.array(flag)} for flag in (True, False)),
        ranges="\n",
        **numbers,
    )


def branches(cases: Cases) -> None:
    numbers: dict[str, Any] = {"zero": np.array(0, np.int64), "two": np.array(2, np.int64), "w": floats(3, 3)}
    feeds = [{"x": floats(n, 3), "i": np.array(i, np.int64)} for n, i in ((3, 1), (1, 9), (2, 0), (3, 7))]
    for condition, first, second in (
        ("Less(i, two)", "p = MatMul(x, w)", "q = Neg(x)"),
        ("Less(i, two)", "p = Concat <axis = 0> (x, x)", "q = Identity(w)"),
        ("Less(i, two)", "row = Gather(x, i) p = Mul(x, row)", "q = Identity(x)"),
        ("Less(rows, two)", "p = Concat <axis = 0> (x, w)", "q = Relu(x)"),
        ("Less(i, two)", "at = NonZero(x) p = Cast <to = 1> (at)", "q = Abs(x)"),
    ):
        cases.add(
            f"""If (float[n, 3] x, int64 i) => (y) {{
                shape = Shape(x) rows = Gather(shape, zero) c = {condition}
                y = If (c) <then_branch = a () => (p) {{ {first} }}, else_branch = b () => (q) {{ {second} }}> }}""",
            *feeds,
            ranges="n 1 3",
            **numbers,
        )


def quantized_layers(cases: Cases) -> None:
    """Weft does not round the activations, so the twin is an LSTM of the dequantised weights."""
    for directions, by_gate in ((1, False), (2, False), (2, True)):
        feed, plain = {"x": floats(TIME, BATCH, INPUTS)}, weights_of("LSTM", directions)
        stored = {"b": plain["b"]}
        for name in "wr":
            shape = (directions, 4 * HIDDEN if by_gate else 1, 1)
            scale, zero = (np.abs(floats(*shape)) + 1) / 200, np.round(3 * floats(*shape))
            steps = np.clip(np.round(plain[name] / scale) + zero, -127, 127)
            plain[name] = ((steps - zero) * scale).astype(np.float32)
            shape_stored = shape[: 1 + by_gate]
            stored[name] = steps.transpose(0, 2, 1).astype(np.int8)
            stored[f"{name}_scale"] = scale.reshape(shape_stored)
            stored[f"{name}_zero"] = zero.reshape(shape_stored).astype(np.int8)
        attributes: Any = {"hidden_size": HIDDEN, "direction": "bidirectional" if directions == 2 else "forward"}
        inputs = ["x", "w", "r", "b", "", "", "", "", "w_scale", "w_zero", "r_scale", "r_zero"]
        node = helper.make_node("DynamicQuantizeLSTM", inputs, ["y"], domain="com.microsoft", **attributes)
        model = make_model([node], feed, stored, ["y"])
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        twin = make_model([helper.make_node("LSTM", inputs[:4], ["y"], **attributes)], feed, plain, ["y"])
        cases.save("DynamicQuantizeLSTM", model, [feed], twin=twin)


def main() -> None:
    cases = Cases(Path(sys.argv[1]))
    shutil.rmtree(cases.folder, ignore_errors=True)
    for family in (layers, quantized_layers, scans, loops, changing_shapes, computed_counts, lists, bodies, branches):
        family(cases)
    print(f"wrote {cases.count} cases")


if __name__ == "__main__":
    main()
