"""Sweeps the attributes and versions of ONNX operators, with ONNX Runtime as the reference.

usage: sweep.py FOLDER

Writes one case for each combination that ONNX Runtime accepts, for `onnx_cases FOLDER` to run.
"""

import itertools
import logging
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime import quantization

Array = NDArray[Any]
random = np.random.default_rng(0)


def floats(*shape: int) -> Array:
    return random.uniform(-2, 2, shape).astype(np.float32)


def integers(dtype: Any, *shape: int) -> Array:
    return random.integers(max(np.iinfo(dtype).min, -128), min(np.iinfo(dtype).max, 255), shape).astype(dtype)


def longs(*values: int) -> Array:
    return np.array(values, np.int64)


def grid(**options: list[Any]) -> Iterator[dict[str, Any]]:
    """Every combination. None leaves an attribute out."""
    for values in itertools.product(*options.values()):
        yield {name: value for name, value in zip(options, values, strict=True) if value is not None}


def make_model(nodes: list[Any], x: Array, constants: dict[str, Array], outputs: list[str], opset: int) -> Any:
    graph = helper.make_graph(
        nodes,
        "case",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def run(model: Any, inputs: dict[str, Array]) -> list[Array] | None:
    """ONNX Runtime's outputs, or None if it refuses."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Otherwise products of uint8 and int8 saturate on some x86 processors.
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        return ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    except Exception:  # It raises a different class for each kind of combination that it lacks.
        return None


class Cases:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.count = 0

    def save(self, name: str, model: Any, x: Array, tolerance: float = 2e-5, needs_f32: bool = False) -> None:
        outputs = run(model, {"x": x})
        if outputs is None:
            return
        self.count += 1
        case = self.folder / f"{name}_{self.count}"
        data = case / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        onnx.save(model, case / "model.onnx")
        (case / "tolerance.txt").write_text(str(tolerance))
        if needs_f32:
            (case / "needs_f32").touch()
        onnx.save_tensor(numpy_helper.from_array(x), data / "input_0.pb")
        for i, output in enumerate(outputs):
            onnx.save_tensor(numpy_helper.from_array(output), data / f"output_{i}.pb")

    def add(self, op: str, opset: int, x: Array, *rest: Array | None, outputs: int = 1, **attributes: Any) -> None:
        """One operator. Its first input is the model's, and the rest are constants."""
        names = ["" if value is None else f"c{i}" for i, value in enumerate(rest)]
        constants = {name: value for name, value in zip(names, rest, strict=True) if value is not None}
        results = [f"y{i}" for i in range(outputs)]
        model = make_model([helper.make_node(op, ["x", *names], results, **attributes)], x, constants, results, opset)
        # An interpolated integer may truncate either way.
        tolerance = {"float16": 1e-2, "uint8": 1 if op == "Resize" else 0}.get(x.dtype.name, 2e-5)
        self.save(f"{op}{opset}", model, x, tolerance)


PADDINGS: list[dict[str, Any]] = [{}, {"pads": [1, 0, 0, 1]}]
PADDINGS += [{"auto_pad": mode} for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")]


def windows(cases: Cases) -> None:
    x = floats(2, 4, 7, 6)
    for padding in PADDINGS:
        for a in grid(strides=[None, [2, 3]], dilations=[None, [2, 1]], group=[1, 2, 4]):
            cases.add("Conv", 11, x, floats(8, 4 // a["group"], 3, 2), floats(8), **a, **padding)
            for extra in grid(output_padding=[None, [1, 2]] if "strides" in a else [None]):
                cases.add("ConvTranspose", 11, x, floats(4, 2, 3, 4), floats(2 * a["group"]), **a, **padding, **extra)
            filters = integers(np.uint8, 4, 4 // a["group"], 3, 2)
            image = integers(np.uint8, 1, 4, 7, 6)
            cases.add("ConvInteger", 10, image, filters, *integers(np.uint8, 2), **a, **padding)
        for a in grid(strides=[None, [3, 2], [2, 3]], ceil_mode=[0, 1], dilations=[None, [2, 1]]):
            a["kernel_shape"] = [3, 2]
            if "dilations" in a and padding.get("auto_pad", "").startswith("SAME"):
                continue  # ONNX Runtime leaves the dilation out of this padding, against the specification.
            cases.add("MaxPool", 12, x, outputs=2, storage_order=a["ceil_mode"], **a, **padding)
            cases.add("MaxPool", 12, integers(np.int8, 1, 2, 7, 6), **a, **padding)
            cases.add("LpPool", 18, x, p=3, **a, **padding)
            for opset, include in itertools.product([11, 19], [0, 1]):
                cases.add("AveragePool", opset, x, count_include_pad=include, **a, **padding)
    for a in grid(output_shape=[[14, 12], [15, 13], [13, 10]], auto_pad=[None, "SAME_UPPER", "SAME_LOWER"]):
        cases.add("ConvTranspose", 11, x, floats(4, 2, 3, 3), strides=[2, 2], **a)
    for op, rank in itertools.product(["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"], [3, 4, 5]):
        cases.add(op, 13, floats(*[2, 3, 4, 2, 3][:rank]))
    cases.add("ConvTranspose", 11, floats(1, 2, 9), floats(2, 3, 4), strides=[3], pads=[1, 2])


def resizes(cases: Cases) -> None:
    x = floats(1, 2, 6, 5)
    modes = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    methods = [*grid(mode=["nearest"], nearest_mode=[None, "round_prefer_ceil", "floor", "ceil"])]
    methods += [*grid(mode=["linear"], antialias=[0, 1])]
    methods += [*grid(mode=["cubic"], exclude_outside=[0, 1], cubic_coeff_a=[None, -0.5], antialias=[0, 1])]
    factors = [np.array([1, 1, *pair], np.float32) for pair in ([2, 3], [0.5, 0.7], [1.7, 0.6])]
    for method, mode in itertools.product(methods, modes):
        for scales in factors:
            cases.add("Resize", 19, x, None, scales, coordinate_transformation_mode=mode, **method)
        for sizes in (longs(1, 2, 9, 8), longs(1, 2, 1, 3)):
            cases.add("Resize", 19, x, None, None, sizes, coordinate_transformation_mode=mode, **method)
    for mode in ("nearest", "linear"):
        for scales in factors:
            cases.add("Resize", 10, x, scales, mode=mode)
            cases.add("Resize", 13, integers(np.uint8, 1, 2, 6, 5), None, scales, mode=mode)
            cases.add("Upsample", 9, x, scales, mode=mode)
            cases.add("Upsample", 7, x, scales=scales.tolist(), mode=mode)
        for policy in ("not_larger", "not_smaller"):
            cases.add("Resize", 18, x, None, None, longs(9, 4), mode=mode, axes=[3, 2], keep_aspect_ratio_policy=policy)
        roi = np.array([0, 0, 0.3, -0.2, 1, 1, 1.3, 0.8], np.float32)
        crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
        cases.add("Resize", 13, x, roi, None, longs(1, 2, 4, 7), mode=mode, **crop)
        for a in grid(padding_mode=["zeros", "border", "reflection"], align_corners=[0, 1]):
            cases.add("GridSample", 20, x, floats(1, 3, 4, 2), mode=mode, **a)


def reductions(cases: Cases) -> None:
    x = floats(2, 4, 3, 5)
    for name in ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"):
        for data in (np.abs(x), x[:1, :2, :2, :3].astype(np.float16), integers(np.int32, 2, 1, 2, 1)):
            if name.startswith("Log") and data.dtype != np.float32:
                continue
            for a in grid(axes=[None, [1], [-1, 0]], keepdims=[0, 1]):
                cases.add("Reduce" + name, 11, data, **a)
            cases.add("Reduce" + name, 18, data, longs(2, 3))
        cases.add("Reduce" + name, 18, np.abs(x), longs(), noop_with_empty_axes=1)
    for op, opset in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [7, 11, 13]):
        for a in grid(axis=[None, 0, 2, 3]):
            cases.add(op, opset, x, **a)
    for a in grid(axis=[None, -1], keepdims=[0, 1], select_last_index=[0, 1]):
        cases.add("ArgMax", 13, np.round(x), **a)
        cases.add("ArgMin", 13, np.round(x).astype(np.int32), **a)
    for a in grid(axis=[None, 1], largest=[0, 1]):
        cases.add("TopK", 11, np.round(x), longs(3), outputs=2, **a)
    for a in grid(axis=[None, 1], p=[1, 2]):
        cases.add("LpNormalization", 13, x, **a)
    for data in (x, x.astype(np.float16)):
        scale, bias, mean, variance = np.abs(floats(4, 4)).astype(data.dtype) + data.dtype.type(0.5)
        for opset in (7, 9, 15):
            cases.add("BatchNormalization", opset, data, scale, bias, mean, variance, epsilon=0.01)
        cases.add("InstanceNormalization", 13, data, scale, bias)
        cases.add("GroupNormalization", 21, data, scale, bias, num_groups=2)
        cases.add("LayerNormalization", 17, data, floats(3, 5).astype(data.dtype), axis=2)
        cases.add("LRN", 13, data, size=3, alpha=0.3)
    cases.add("BatchNormalization", 7, x, *np.abs(floats(4, 4, 3, 5)), spatial=0)


def products(cases: Cases) -> None:
    for a, b in [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((2, 1, 3, 4), (5, 4, 2)), ((2, 3, 4), (4, 5))]:
        cases.add("MatMul", 13, floats(*a), floats(*b))
        cases.add("MatMul", 13, integers(np.int64, *a), integers(np.int64, *b))
    for attributes in grid(transA=[0, 1], transB=[0, 1], alpha=[None, 0.5], beta=[None, 2.0]):
        cases.add("Gemm", 13, floats(4, 4), floats(4, 4), floats(4, 1), **attributes)
    for equation in ("bij,bjk", "...ij,...kj->...ki", "bii,bjk->k", "Bji,Bjk"):
        cases.add("Einsum", 12, floats(2, 3, 3), floats(2, 3, 3), equation=equation)


def movements(cases: Cases) -> None:
    x = floats(2, 8, 4, 6)
    edges = [-(2**63), -9, -2, 0, 3, 9, 2**63 - 1]
    for start, end, step in itertools.product(edges, edges[:-1], [-2, 1, 3]):
        cases.add("Slice", 13, x[0, 0], longs(start), longs(end), longs(-1), longs(step))
    cases.add("Slice", 9, x, starts=[1, -3], ends=[100, -1], axes=[1, 3])
    for mode, pads in itertools.product(["constant", "reflect", "edge", "wrap"], [[1, 2, 2, 1], [-1, 2, 1, -1]]):
        cases.add("Pad", 19, x, longs(*pads), np.array(3, np.float32), longs(2, -1), mode=mode)
        cases.add("Pad", 19, integers(np.uint8, 4, 6), longs(*pads), mode=mode)
    cases.add("Pad", 7, x, pads=[0, 0, 1, 2, 0, 1, 0, 1], value=2.0)
    cases.add("Split", 11, x, outputs=2, axis=-1, split=[2, 4])
    cases.add("Split", 18, x, outputs=3, axis=1, num_outputs=3)
    cases.add("Squeeze", 11, x[:1, :, :1])
    cases.add("Unsqueeze", 11, x, axes=[-1, 1])
    cases.add("DepthToSpace", 13, x, blocksize=2, mode="CRD")
    cases.add("CenterCropPad", 18, x, longs(7, 3), axes=[2, 3])
    for indices in (np.array(-1), np.array([[2]]), np.array([[0, -1], [3, 3]], np.int32)):
        cases.add("Gather", 13, x, indices, axis=2)
    cases.add("ScatterND", 16, x, np.array([[[1, 2], [0, -1]]]), floats(1, 2, 4, 6))
    cases.add("ScatterElements", 16, x[0, 0], np.array([[1, -1], [0, 2]]), floats(2, 2), axis=1)


def arithmetic(cases: Cases) -> None:
    for dtype in (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64, np.float16):
        x, y = (floats(*s).astype(dtype) if dtype == np.float16 else integers(dtype, *s) for s in [(3, 1, 5), (4, 1)])
        y[y == 0] = 1
        for op in ("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Less", "GreaterOrEqual", "Equal", "BitwiseXor"):
            cases.add(op, 19, x, y)
        cases.add("Mod", 19, x, y, fmod=1)
        cases.add("Clip", 19, x, None, np.array(1, dtype))
        for op in ("Abs", "Neg", "Sign", "Relu", "Sigmoid", "HardSwish", "Softplus", "Selu", "Erf", "Mish", "Round"):
            cases.add(op, 19, x)
        for target in (onnx.TensorProto.BOOL, onnx.TensorProto.INT16, onnx.TensorProto.FLOAT16):
            cases.add("Cast", 19, x, to=target)


def not_numbers(cases: Cases) -> None:
    """Wherever ONNX Runtime's answer does not depend on the order of its comparisons."""
    x = floats(2, 3, 4, 8)
    x[0, 1] = x[1, 2, 0] = np.nan
    low, high = np.array(-1, np.float32), np.array(0.5, np.float32)
    activations = "Relu Sigmoid HardSigmoid HardSwish Softplus Softsign Mish Elu Celu Selu LeakyRelu ThresholdedRelu"
    functions = "Gelu Shrink Tanh Erf Exp Log Sqrt Abs Floor Round Sin Softmax LogSoftmax LpNormalization"
    for data in (x, x.astype(np.float16)):
        for op in f"{activations} {functions}".split():
            cases.add(op, 21, data)
        for op in ("Max", "Min", "PRelu", "Pow", "Less", "GreaterOrEqual", "Equal"):
            cases.add(op, 21, data, data[::-1])
        for op in ("Max", "Min", "Sum", "L2", "LogSumExp"):
            cases.add("Reduce" + op, 18, data, longs(3))
        cases.add("Clip", 21, data, low.astype(data.dtype), high.astype(data.dtype))
        cases.add("MaxPool", 21, data, outputs=2, kernel_shape=[1, 2], strides=[1, 2])
        cases.add("AveragePool", 21, data, kernel_shape=[2, 2])
    cases.add("Clip", 9, x, min=-1.0)
    cases.add("GridSample", 20, x, floats(2, 3, 3, 2))
    cases.add("Sign", 21, x)
    x.flat[random.permutation(x.size)[:40]] = [np.nan, np.nan, np.inf, -np.inf] * 10
    for bounds in ([], [low], [None, high], [np.array(np.nan, np.float32), high]):
        cases.add("Clip", 21, x, *bounds)
    for a in grid(axis=[1, 3], largest=[0, 1]):
        cases.add("TopK", 21, x, longs(3), outputs=2, **a)
    x[np.isinf(x)] = 0
    for a in grid(axis=[1, 3], keepdims=[0, 1], select_last_index=[0, 1]):
        cases.add("ArgMax", 21, x, **a)
        cases.add("ArgMin", 21, x, **a)


def wide_integers(cases: Cases) -> None:
    """Integers that a float cannot hold, and sums that their own type cannot."""
    for dtype, size in ((np.int32, 2**30), (np.int64, 2**53)):
        x = (integers(dtype, 3, 3) + size) | 1
        for op in ("Max", "Min", "Div", "Mod", "Equal", "Greater"):
            cases.add(op, 19, x, x.T.copy())
        cases.add("Pad", 19, x, longs(1, 0, 0, 1), np.array(size + 1, dtype))
        cases.add("Clip", 19, x, np.array(size + 1, dtype), np.array(size + 99, dtype))
        cases.add("TopK", 19, x, longs(2), outputs=2)
        cases.add("ArgMax", 19, x)
        cases.add("ReduceMax", 18, x, longs(1))
        for op in ("ReduceMean", "ReduceL2"):
            cases.add(op, 18, ((integers(dtype, 3, 3) + 2**30) * [[1], [-1], [1]]).astype(dtype), longs(1))
    cases.add("Pow", 19, np.array([-1, -2, 2], np.float32), longs(2**25 + 1, 3, -2))
    cases.add("Pow", 19, np.array([3, 2**25 + 1, 0], np.int32), longs(19, 1, 2**33))


def conversions(cases: Cases) -> None:
    node = helper.make_node
    widened = node("Cast", ["x"], ["wide"], to=onnx.TensorProto.DOUBLE)
    # Each of these numbers rounds to an element of x, or lies between two.
    numbers = np.array([[0.35], [0.1], [2], [-2.5], [2**24 + 0.5], [1e300], [-1e-300]])
    elements = np.array([0.35, 0.1, 2, -2, -3, 0, 2**24, 2**24 + 1])
    for dtype in (np.float32, np.int32, np.int8):
        x = elements.astype(np.int64 if dtype == np.int8 else dtype).astype(dtype)
        for op, operands in itertools.product(["Less", "GreaterOrEqual", "Equal"], [["wide", "c"], ["c", "wide"]]):
            cases.save("Double", make_model([widened, node(op, operands, ["y"])], x, {"c": numbers}, ["y"], 19), x)
        back = node("Cast", ["wide"], ["y"], to=onnx.TensorProto.INT64)
        cases.save("Double", make_model([widened, back], x, {}, ["y"], 19), x)
    x = (floats(2, 512) * 6).astype(np.float16)
    for opset, a in [(21, {}), *((23, a) for a in grid(precision=[None, onnx.TensorProto.FLOAT]))]:
        cases.add("QuantizeLinear", opset, x, np.array(0.1, np.float16), np.array(0, np.int8), **a)


def empty(cases: Cases) -> None:
    x = floats(2, 0, 3)
    for op in ("Relu", "Softmax", "Transpose", "Flatten", "Shape", "ReduceSum", "ReduceProd", "ReduceL2"):
        cases.add(op, 18, x)
    cases.add("Add", 18, x, floats(3))
    cases.add("Concat", 18, x, floats(2, 2, 3), axis=1)
    cases.add("MatMul", 18, floats(2, 0), floats(0, 3))
    cases.add("Reshape", 18, x, longs(-1, 6))
    cases.add("Tile", 18, floats(2, 3), longs(0, 2))
    cases.add("Pad", 18, x, longs(0, 1, 0, 0, 1, 0))
    cases.add("Gather", 18, floats(2, 3), longs())
    cases.add("Conv", 18, floats(0, 2, 3), floats(4, 2, 2))
    cases.add("RMSNormalization", 23, x, floats(3))
    cases.add("TopK", 18, floats(2, 3), longs(0), outputs=2)


def small_network() -> Any:
    """Every operator that ONNX Runtime's quantiser has an operator form for."""
    constants = {
        "w1": floats(8, 3, 3, 3) / 4,
        "b1": floats(8),
        "w2": floats(8, 1, 3, 3) / 4,
        "w3": floats(16, 4, 2, 2) / 4,
        "w4": floats(6, 4),
        "b4": floats(6),
        "w5": floats(6, 5),
        "scales": np.array([1, 1, 2, 2], np.float32),
        "pads": longs(0, 0, 1, 0, 0, 0, 0, 1),
    }
    node = helper.make_node
    nodes = [
        node("Conv", ["x", "w1", "b1"], ["conv"], pads=[1] * 4),
        node("Relu", ["conv"], ["relu"]),
        node("MaxPool", ["relu"], ["pool"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["pool", "w2"], ["depthwise"], pads=[1] * 4, group=8),
        node("Sigmoid", ["depthwise"], ["gate"]),
        node("Mul", ["gate", "pool"], ["gated"]),
        node("Add", ["gated", "depthwise"], ["sum"]),
        node("Resize", ["sum", "", "scales"], ["large"]),
        node("LeakyRelu", ["large"], ["leaky"], alpha=0.2),
        node("Concat", ["leaky", "relu"], ["joined"], axis=1),
        node("Pad", ["joined", "pads"], ["padded"]),
        # A mean of an even count of steps can be an exact tie, which either side may round either way.
        node(
            "AveragePool",
            ["padded"],
            ["smooth"],
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[1] * 4,
            count_include_pad=1,
        ),
        node("ConvTranspose", ["smooth", "w3"], ["map"], strides=[2, 2]),
        node("GlobalAveragePool", ["map"], ["mean"]),
        node("Flatten", ["mean"], ["flat"]),
        node("Gemm", ["flat", "w4", "b4"], ["hidden"], transB=1),
        node("MatMul", ["hidden", "w5"], ["logits"]),
        node("Softmax", ["logits"], ["y"]),
    ]
    return onnx.shape_inference.infer_shapes(make_model(nodes, floats(2, 3, 8, 8), constants, ["y"], 13))


class Calibration:
    def __init__(self) -> None:
        self.samples = iter([{"x": floats(2, 3, 8, 8)} for _ in range(4)])

    def get_next(self) -> dict[str, Array] | None:
        return next(self.samples, None)


def quantized(cases: Cases) -> None:
    """A network in each form that the quantiser writes, with every quantised tensor as an output."""
    kinds = quantization.QuantType
    path = cases.folder / "quantized.onnx"
    types = [(kinds.QInt8, kinds.QInt8), (kinds.QUInt8, kinds.QUInt8), (kinds.QUInt8, kinds.QInt8)]
    wider = [(kinds.QInt8, kinds.QInt4), (kinds.QUInt16, kinds.QInt8)]
    forms = [*itertools.product(quantization.QuantFormat, types), *((quantization.QuantFormat.QDQ, t) for t in wider)]
    for (form, (activations, weights)), per_channel in itertools.product(forms, [False, True]):
        # On x86 without VNNI, the reference's products of uint8 and int8 saturate unless the weights have 7 bits. The
        # quantiser writes weights with a scale for each channel as int8, whatever it is asked for.
        may_saturate = activations == kinds.QUInt8 and (weights == kinds.QInt8 or per_channel)
        quantization.quantize_static(
            small_network(), path, Calibration(), quant_format=form, per_channel=per_channel,
            activation_type=activations, weight_type=weights, reduce_range=may_saturate,
        )  # fmt: skip
        model = onnx.load(path)
        del model.graph.output[:]
        names = [node.output[0] for node in model.graph.node if node.op_type.startswith("Q")]
        model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
        cases.save(form.name, model, floats(2, 3, 8, 8), tolerance=8 if activations == kinds.QUInt16 else 1)
    quantization.quantize_dynamic(small_network(), path, weight_type=kinds.QUInt8)
    cases.save("Dynamic", onnx.load(path), floats(2, 3, 8, 8), tolerance=1e-3)
    path.unlink()


def main() -> None:
    logging.disable(logging.WARNING)
    cases = Cases(Path(sys.argv[1]))
    shutil.rmtree(cases.folder, ignore_errors=True)
    families = [windows, resizes, reductions, products, movements, arithmetic, quantized]
    for family in [*families, not_numbers, wide_integers, conversions, empty]:
        before = cases.count
        family(cases)
        if cases.count == before:
            sys.exit(f"ONNX Runtime accepted none of the {family.__name__}")
        print(f"{family.__name__}: {cases.count - before} cases")


if __name__ == "__main__":
    main()
