"""usage: sweep.py FOLDER

Fills FOLDER with one small model for each operator, type and choice of attributes, with the outputs of LiteRT's
reference kernels. A type that LiteRT has no kernel for is left out.
"""

import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import detectors
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from sweep_case import QUANTIZED, Case, Tensor, constant, output, rng, table, tensor
from sweep_composites import composites
from sweep_packed import write_all as write_packed
from sweep_recurrent import recurrent

REAL = ("f32", *QUANTIZED)
NUMBERS = (*REAL, "i32", "i64")
EVERY = (*NUMBERS, "bool")
SAME, VALID = 0, 1


def activation(choice: int | None = None) -> dict[str, int]:
    return {"fusedActivationFunction": int(rng.integers(4)) if choice is None else choice}


def weights_and_bias(x: Tensor, shape: Sequence[int], axis: int, per_channel: bool) -> tuple[Tensor, Tensor]:
    filters = shape[axis]
    if x.type == "f32":
        return constant(rng.uniform(-0.5, 0.5, shape), "f32"), constant(rng.uniform(-1, 1, filters), "f32")
    if x.type == "u8":
        weights = tensor("u8", shape, 1)
    else:
        weights = constant(rng.integers(-127, 128, shape), "i8")
        weights.scale, weights.axis = list(rng.uniform(0.002, 0.005, filters if per_channel else 1)), axis
    weights.constant = True
    bias = constant(rng.integers(-3000, 3000, filters), "i64" if x.type == "i16" else "i32")
    bias.scale = [x.scale[0] * scale for scale in weights.scale]
    return weights, bias


def convolutions() -> Iterator[Case]:
    strides, dilations = ((1, 1), (2, 2), (3, 2)), ((1, 1), (2, 1), (2, 2))
    for t, padding, (sh, sw), (dh, dw) in product(REAL, (SAME, VALID), strides, dilations):
        fields = {"padding": padding, "strideH": sh, "strideW": sw, "dilationHFactor": dh, "dilationWFactor": dw}
        x = tensor(t, (int(rng.integers(1, 3)), int(rng.integers(6, 9)), int(rng.integers(6, 9)), 4))
        kh, kw, groups, multiplier = (int(n) for n in rng.integers(1, (4, 4, 3, 4)))
        parameters = weights_and_bias(x, (6, kh, kw, 4 // groups), 0, kh > 1)
        yield Case("CONV_2D", [x, *parameters], [output(t, 20)], "Conv2D", fields | activation())
        parameters = weights_and_bias(x, (1, kh, kw, 4 * multiplier), 3, kw > 1)
        fields |= {"depthMultiplier": multiplier}
        yield Case("DEPTHWISE_CONV_2D", [x, *parameters], [output(t)], "DepthwiseConv2D", fields | activation())
    for t, padding, (sh, sw), (kh, kw) in product(REAL, (SAME, VALID), strides, ((1, 2), (3, 3), (4, 5))):
        x = tensor(t, (2, 4, 3, 3))
        weights, bias = weights_and_bias(x, (5, kh, kw, 3), 0, True)
        extents = [n * s - int(rng.integers(s)) for n, s in ((4, sh), (3, sw))]
        if padding == VALID:
            extents = [(n - 1) * s + k + int(rng.integers(s)) for n, s, k in ((4, sh, kh), (3, sw, kw))]
        inputs = [constant([2, *extents, 5]), weights, x, *([bias] if sw == 2 else [])]
        fields = {"padding": padding, "strideH": sh, "strideW": sw} | activation()
        yield Case("TRANSPOSE_CONV", inputs, [output(t, 16)], "TransposeConv", fields)
    for padding, stride in product((SAME, VALID), (1, 2)):
        x = tensor("f32", (1, 5, 6, 7, 2))
        fields = {"padding": padding, "strideD": stride, "strideH": 1, "strideW": 3 - stride, "dilationHFactor": stride}
        yield Case("CONV_3D", [x, *weights_and_bias(x, (2, 3, 3, 2, 4), 4, False)], [x.like()], "Conv3D", fields)


def products() -> Iterator[Case]:
    for t, shape, keep, per_channel in product(REAL, ((40, 24), (5, 8, 24), (4, 6, 8)), (False, True), (False, True)):
        x = tensor(t, shape)
        weights, bias = weights_and_bias(x, (30, shape[-1] if keep else 24), 0, per_channel)
        fields = {"keepNumDims": keep} | activation()
        inputs = [x, weights, None if keep else bias]
        # Up to TFLite 2.19 this operator rounds twice, as Weft does. Later versions round once.
        yield Case("FULLY_CONNECTED", inputs, [output(t, 20)], "FullyConnected", fields, steps=1)
    for t, adj_x, adj_y, batch in product(REAL, (False, True), (False, True), ((), (2, 1))):
        a = tensor(t, (3, 8, 9) if adj_x else (3, 9, 8))
        b = tensor(t, (*batch, 10, 8) if adj_y else (*batch, 8, 10))
        yield Case("BATCH_MATMUL", [a, b], [output(t, 80)], "BatchMatMul", {"adjX": adj_x, "adjY": adj_y})


def mixed_layers() -> Iterator[Case]:
    """Integer weights for float activations, and 32-bit sums for 16-bit ones."""
    window = {"strideH": 1, "strideW": 1}
    layers: list[tuple[str, str, tuple[int, ...], dict[str, int]]] = [
        ("CONV_2D", "Conv2D", (6, 3, 2, 16), window),
        ("FULLY_CONNECTED", "FullyConnected", (30, 16), {}),
    ]
    for (op, options, shape, fields), stored in product(layers, ("i8", "u8")):
        # LiteRT rounds these activations to 8 bits, which leaves whole numbers up to 127 as they are.
        x = Tensor("f32", rng.integers(-127, 128, (2, 5, 4, 16)).astype("float32"))
        x.data[..., 0] = 127
        weights = Tensor(stored, rng.integers(-127, 128, shape, "int8"), [2**-9], constant=True)
        yield Case(op, [x, weights, constant(rng.uniform(-1, 1, shape[0]), "f32")], [output("f32")], options, fields)
    layers.append(("TRANSPOSE_CONV", "TransposeConv", (6, 3, 2, 16), window))
    for op, options, shape, fields in layers:
        x = tensor("i16", (2, 5, 4, 16))
        weights, bias = weights_and_bias(x, shape, 0, True)
        bias = replace(bias, type="i32", data=bias.data.astype("int32"))
        inputs = [constant([2, 5, 4, 6]), weights, x, bias] if op == "TRANSPOSE_CONV" else [x, weights, bias]
        fields = fields | {"quantizedBiasType": schema.TensorType.INT32}
        yield Case(op, inputs, [output("i16", 60)], options, fields, steps=int(op == "FULLY_CONNECTED"))


def pools_and_resizes() -> Iterator[Case]:
    ops = ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
    for op, t, padding, (sh, sw, kh, kw) in product(
        ops, REAL, (SAME, VALID), ((1, 1, 3, 2), (2, 2, 3, 3), (3, 2, 2, 6))
    ):
        x = tensor(t, (2, 6, 7, 3))
        fields = {"padding": padding, "strideH": sh, "strideW": sw, "filterHeight": kh, "filterWidth": kw}
        yield Case(op, [x], [x.like()], "Pool2D", fields | activation())
    modes = ((False, False), (True, False), (False, True))
    for t, (corners, half), size in product(REAL, modes, ((10, 14), (13, 9), (3, 4), (1, 21))):
        x = tensor(t, (2, 5, 7, 3))
        flags = {"alignCorners": corners, "halfPixelCenters": half}
        yield Case("RESIZE_BILINEAR", [x, constant(size)], [x.like()], "ResizeBilinear", flags)
        yield Case("RESIZE_NEAREST_NEIGHBOR", [x, constant(size)], [x.like()], "ResizeNearestNeighbor", flags)


def fixed_output(t: str, low: float, high: float) -> Tensor:
    """The one quantisation that TFLite allows a result in this range."""
    if t not in QUANTIZED:
        return Tensor(t)
    if t == "i16":
        return Tensor(t, None, [2**-15])
    scale = (high - low) / 256
    return Tensor(t, None, [scale], min(round(-low / scale), 255) - (128 if t == "i8" else 0))


def unary() -> Iterator[Case]:
    shape = (4, 300)
    for t, span in product(REAL, (3, 20)):
        for op in ("ABS", "ELU", "HARD_SWISH", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"):
            yield Case(op, [tensor(t, shape, span)], [output(t, span)])
        for alpha in (0.2, -1.5):
            x = tensor(t, shape, span)
            yield Case("LEAKY_RELU", [x], [output(t, span)], "LeakyRelu", {"alpha": alpha})
        slopes = tensor("i8" if t == "i16" else t, (1, 8), 2)
        yield Case("PRELU", [tensor(t, (2, 30, 8), span), slopes], [output(t, span)])
    for t in REAL:
        # For int16, LiteRT interpolates in a short table.
        steps = 4 if t == "i16" else 0
        yield Case("LOGISTIC", [tensor(t, shape, 16)], [fixed_output(t, 0, 1)], steps=steps)
        yield Case("TANH", [tensor(t, shape)], [fixed_output(t, -1, 1)], steps=steps)
        yield Case("EXP", [tensor(t, shape, 2)], [output(t)], steps=steps)
        for op in ("LOG", "RSQRT", "SQRT"):
            x = tensor(t, shape, positive=True)
            x.data = np.maximum(x.data, 8000) if t == "i16" else x.data
            yield Case(op, [x], [output(t)], steps=steps)
        for approximate in (False, True):
            yield Case("GELU", [tensor(t, shape)], [output(t, 16)], "Gelu", {"approximate": approximate}, steps)
    for op, t in product(
        ("ABS", "CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE"), ("f32", "i32", "i64")
    ):
        x = tensor(t, (5, 9))
        x.data[0, :4] = (0, 0.5, 1.5, -2.5)
        yield Case(op, [x], [x.like()])
    yield Case("LOGICAL_NOT", [tensor("bool", (9,))], [output("bool")])


def conversions() -> Iterator[Case]:
    for source, target in product(("f16", "u16", "u32", *EVERY), repeat=2):
        x = tensor(source, (20,), 100, positive=source[0] == "f" and target[0] == "u")
        yield Case("CAST", [Tensor(source, x.data)], [Tensor(target)])
    for source, target in product(REAL, QUANTIZED):
        yield Case("QUANTIZE", [tensor(source, (500,))], [output(target, 7)])
    yield Case("QUANTIZE", [Tensor("f32", np.arange(-9, 9, 0.25, "float32"))], [Tensor("i8", None, [0.5], 3)])
    yield Case("QUANTIZE", [tensor("f32", (5, 3, 4))], [Tensor("i8", None, [0.1, 0.02, 0.05], 0, 1)])
    for t in ("f16", *QUANTIZED):
        yield Case("DEQUANTIZE", [tensor(t, (50,))], [output("f32")])
    yield Case("DEQUANTIZE", [Tensor("i8", tensor("i8", (5, 3, 4)).data, [0.1, 0.02, 0.05], 0, 1)], [output("f32")])
    nibbles = tensor("i8", (8,))
    nibbles.constant, nibbles.changes = True, {"type": schema.TensorType.INT4, "shape": [3, 5]}
    yield Case("DEQUANTIZE", [nibbles], [output("f32")])


def sparse() -> Iterator[Case]:
    def dense(size: int) -> Any:
        return table("DimensionMetadata", denseSize=size)

    def compressed(segments: list[int], indices: list[int]) -> Any:
        fields = {"arraySegmentsType": 1, "arraySegments": table("Int32Vector", values=segments)}
        fields |= {"arrayIndicesType": 3, "arrayIndices": table("Uint8Vector", values=indices)}
        return table("DimensionMetadata", format=1, **fields)

    levels = [dense(4), compressed([0, 2, 2, 3, 6], [0, 5, 1, 2, 3, 4])]
    rows = table("SparsityParameters", traversalOrder=[0, 1], dimMetadata=levels)
    levels = [dense(2), compressed([0, 1, 3], [1, 0, 1]), dense(2), dense(3)]
    blocks = table("SparsityParameters", traversalOrder=[0, 1, 2, 3], blockMap=[0, 1], dimMetadata=levels)
    for t, (sparsity, count) in product(("f32", "f16", "i8"), ((rows, 6), (blocks, 18))):
        x = tensor(t, (count,))
        x.constant, x.changes = True, {"sparsity": sparsity, "shape": [4, 6]}
        yield Case("DENSIFY", [x], [x.like()])


def away_from_zero(x: Tensor, steps: int) -> Tensor:
    near = abs(x.data.astype(float) - x.zero_point) < steps
    return replace(x, data=np.where(near, x.zero_point + steps, x.data).astype(x.data.dtype))


def binary() -> Iterator[Case]:
    shapes = (((4, 50, 6), (4, 50, 6)), ((3, 1, 40), (2, 1, 5, 1)), ((300,), ()))
    for t, (left, right) in product(NUMBERS, shapes):
        a, b = tensor(t, left), tensor(t, right, 5)
        for op, choice in product(("Add", "Sub", "Mul", "Div"), (0, None)):
            # The reference kernel shifts by more than 31 bits for a small dividend, and gives nonsense.
            operands = [away_from_zero(a, 16), away_from_zero(b, 1)] if op == "Div" else [a, b]
            yield Case(op.upper(), operands, [output(t, 12)], op, activation(choice))
        yield Case("SQUARED_DIFFERENCE", [a, b], [output(t, 60)])
        for op in ("MAXIMUM", "MINIMUM"):
            yield Case(op, [a, a.another(right)], [a.like()])
        for op in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
            yield Case(op, [a, b], [output("bool")])
        yield Case("SELECT_V2", [tensor("bool", right), a, a.another(right)], [a.like()])
        for condition in (left, left[:1], ()):
            yield Case("SELECT", [tensor("bool", condition), a, a.another(left)], [a.like()])
        raw, raw_divisor = Tensor(t, a.data), away_from_zero(Tensor(t, b.data), 1)
        for op in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR", "RIGHT_SHIFT"):
            yield Case(op, [raw, raw_divisor], [Tensor(t)])
    for op, (left_scale, right_scale) in product(("Add", "Sub"), ((2**-10, 2**-13), (2**-12, 2**-10))):
        a, b = (Tensor("i16", tensor("i16", (300,)).data, [scale]) for scale in (left_scale, right_scale))
        yield Case(op.upper(), [a, b], [Tensor("i16", None, [2**-10])], op)
    for op in ("LOGICAL_AND", "LOGICAL_OR", "EQUAL"):
        yield Case(op, [tensor("bool", (5, 1)), tensor("bool", (6,))], [output("bool")])
    yield Case("POW", [tensor("f32", (5, 6), positive=True), tensor("f32", (6,))], [output("f32")])
    yield Case("POW", [tensor("i32", (5, 6)), constant(range(6))], [output("i32")])
    yield Case("ATAN2", [tensor("f32", (30,)), tensor("f32", (30,))], [output("f32")])
    for t in ("f32", "i32"):
        yield Case("ADD_N", [tensor(t, (3, 4)) for _ in range(3)], [output(t)])


def reductions() -> Iterator[Case]:
    for t, axes, keep in product(EVERY, ([1, 2], [-1], [0, 2, -2], []), (False, True)):
        x, fields = tensor(t, (6, 5, 7, 30)), {"keepDims": keep}
        for op in ("REDUCE_ANY", "REDUCE_ALL") if t == "bool" else ("REDUCE_MAX", "REDUCE_MIN", "MEAN"):
            yield Case(op, [x, constant(axes)], [x.like()], "Reducer", fields)
        if t != "bool" and axes:
            yield Case("MEAN", [x, constant(axes)], [output(t, 3)], "Reducer", fields)
            yield Case("SUM", [x, constant(axes)], [output(t, 60)], "Reducer", fields)
    for t in NUMBERS:
        x = tensor(t, (20, 2), 4)
        yield Case("SUM", [x, constant(1)], [x.like()], "Reducer")
        yield Case("REDUCE_PROD", [x, constant(1)], [output(t)], "Reducer", steps=int(t in QUANTIZED))
    for op, t, axis, index in product(("Max", "Min"), EVERY, (0, -1), ("i32", "i64")):
        fields = {"outputType": schema.TensorType.INT32 if index == "i32" else schema.TensorType.INT64}
        yield Case(f"ARG_{op.upper()}", [tensor(t, (30, 2, 40)), constant([axis])], [output(index)], f"Arg{op}", fields)
    for t, axis, exclusive, reverse in product(("f32", "i32", "i64"), (0, -1), (False, True), (False, True)):
        fields = {"exclusive": exclusive, "reverse": reverse}
        yield Case("CUMSUM", [tensor(t, (4, 5)), constant(axis)], [output(t)], "Cumsum", fields)


def norms() -> Iterator[Case]:
    for t, span, shape in product(REAL, (4, 30), ((50, 10), (2, 3, 200))):
        x = tensor(t, shape, span)
        # For int16, LiteRT interpolates in a table that ends at an exponent of -10.
        for beta in (0.2,) if t == "i16" else (1, 0.3):
            yield Case("SOFTMAX", [x], [fixed_output(t, 0, 1)], "Softmax", {"beta": beta}, 2 if t == "i16" else 0)
        if t != "i16":
            yield Case("LOG_SOFTMAX", [x], [fixed_output(t, -16, 0)], steps=1)
            yield Case("L2_NORMALIZATION", [x], [fixed_output(t, -1, 1)], "L2Norm")
    for radius, beta in product((0, 2, 9), (0.5, 0.75)):
        x, fields = tensor("f32", (1, 2, 3, 7)), {"radius": radius, "bias": 2, "alpha": 0.3, "beta": beta}
        case = Case("LOCAL_RESPONSE_NORMALIZATION", [x], [x.like()], "LocalResponseNormalization", fields)
        # The reference kernel leaves out the window's last channel, unlike TensorFlow and the kernel that users run.
        yield replace(case, kernels=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def movement(x: Tensor) -> Iterator[Case]:
    """`x` is 4x1x6x8."""

    def case(op: str, arguments: Sequence[Any], options: str = "", outputs: int = 1, **fields: Any) -> Case:
        inputs = [a if isinstance(a, Tensor) else constant(a) for a in arguments]
        return Case(op, inputs, [x.like()] * outputs, options, fields)

    image, pads = x.another((2, 4, 6, 8)), [[1, 0], [0, 0], [2, 3], [0, 5]]
    yield case("RESHAPE", [x, [3, -1, 2]])
    yield case("RESHAPE", [x], "Reshape", newShape=[-1, 48])
    yield case("SQUEEZE", [x], "Squeeze")
    yield case("SQUEEZE", [x.another((1, 3, 1))], "Squeeze", squeezeDims=[-1])
    yield case("TRANSPOSE", [x, [3, 0, 2, 1]])
    yield case("SLICE", [x, [1, 0, 2, 0], [2, 1, -1, 5]])
    yield case("TILE", [x, [1, 3, 2, 1]])
    yield case("BROADCAST_TO", [x, [2, 4, 3, 6, 8]])
    yield case("PAD", [x, pads])
    value = x.another(())
    value.constant = True
    yield case("PADV2", [x, pads, value])
    yield case("FILL", [[2, 3], x.another(())])
    yield case("ZEROS_LIKE", [x])
    yield case("SPLIT_V", [x, [3, -1, 1], -1], "SplitV", 3, numSplits=3)
    yield case("DEPTH_TO_SPACE", [image], "DepthToSpace", blockSize=2)
    yield case("SPACE_TO_DEPTH", [image], "SpaceToDepth", blockSize=2)
    yield case("SPACE_TO_BATCH_ND", [image, [3, 2], [[1, 1], [0, 2]]])
    yield case("BATCH_TO_SPACE_ND", [x.another((12, 2, 3, 2)), [3, 2], [[1, 1], [0, 2]]])
    yield case("SPACE_TO_BATCH_ND", [x.another((2, 5, 3)), [2], [[1, 0]]])
    yield case("BATCH_TO_SPACE_ND", [x.another((4, 5, 3)), [2], [[1, 0]]])
    yield case("GATHER_ND", [image, Tensor("i32", rng.integers(0, 2, (5, 2, 3), "int32"))])
    yield case("GATHER", [image, Tensor("i64", rng.integers(0, 6, (2, 3)))], "Gather", axis=2, batchDims=1)
    for mode in (0, 1):
        yield case("MIRROR_PAD", [x, pads], "MirrorPad", mode=mode)
    for axis in (0, 2, -1):
        yield case("EXPAND_DIMS", [x, axis])
        yield case("REVERSE_V2", [x, [axis]])
        yield case("SPLIT", [axis, x], "Split", 2, numSplits=2)
        yield case("UNPACK", [x], "Unpack", x.data.shape[axis], num=x.data.shape[axis], axis=axis)
        yield case("PACK", [x, x.another(x.data.shape)], "Pack", valuesCount=2, axis=axis)
        yield case("CONCATENATION", [x, x.another(x.data.shape), x], "Concatenation", axis=axis)
        yield case("GATHER", [x, Tensor("i32", rng.integers(0, 4, (2, 3), "int32"))], "Gather", axis=axis)
    if x.type in ("u8", "i8"):
        yield Case("PAD", [x, constant(pads)], [output(x.type)])
    if x.type == "u8":
        yield case("CONCATENATION", [x, tensor("u8", x.data.shape, 5)], "Concatenation", axis=1)


def strided_slices() -> Iterator[Case]:
    choices: list[tuple[list[int], list[int], list[int], dict[str, int]]] = [
        ([1, -4, 0], [3, 100, -1], [1, 2, 3], {}),
        ([3, -1, 5], [0, -100, 1], [-1, -2, -3], {}),
        ([1, 2, 3], [2, 3, 4], [1, -1, 2], {"beginMask": 3, "endMask": 6}),
        ([-1, 2], [0, 4], [1, 1], {"shrinkAxisMask": 1}),
        ([0, 1], [0, 4], [1, 2], {"ellipsisMask": 1}),
        ([0, 1, 0, 2], [0, 3, 0, 3], [1, 1, 1, 1], {"newAxisMask": 1, "ellipsisMask": 4, "shrinkAxisMask": 8}),
        ([1, 1, 1], [2, 3, 4], [1, 1, 2], {"offset": True}),
    ]
    for t, (begin, end, strides, fields) in product(EVERY, choices):
        x = tensor(t, (4, 5, 6))
        yield Case("STRIDED_SLICE", [x, *map(constant, (begin, end, strides))], [x.like()], "StridedSlice", fields)


def shapes() -> Iterator[Case]:
    x = tensor("f32", (2, 3, 4))
    yield Case("SHAPE", [x], [output("i32")], "Shape", {"outType": schema.TensorType.INT32})
    yield Case("SHAPE", [x], [output("i64")], "Shape", {"outType": schema.TensorType.INT64})
    yield Case("RANK", [x], [output("i32")])
    yield Case("BROADCAST_ARGS", [constant([3, 1, 5]), constant([4, 1])], [output("i32")])
    for t, segments in product(("f32", "i32"), ([1, 0, 1, 0], [2, -1, 2, 2])):
        yield Case("UNSORTED_SEGMENT_PROD", [tensor(t, (4,)), constant(segments), constant(3)], [output(t)])
    for t, bounds in product(("f32", "i32", "i64"), ((2, 11, 3), (5, -4, -2))):
        yield Case("RANGE", [constant(n, t) for n in bounds], [output(t)])
    for t, axis in product(("f32", "i32", "bool"), (0, -1)):
        inputs = [Tensor("i32", rng.integers(-1, 6, (3, 4), "int32")), constant(5), constant(7, t), constant(0, t)]
        yield Case("ONE_HOT", inputs, [output(t)], "OneHot", {"axis": axis})


def floats(values: Any, shape: Sequence[int] = (-1,)) -> Tensor:
    return Tensor("f32", np.array(values, "float32").reshape(shape))


def not_a_number() -> Iterator[Case]:
    values, real = [np.nan, -7, 0.5, 9] * 4, [output("f32")]
    for op in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ELU", "HARD_SWISH", "LOGISTIC", "TANH", "SIGN", "ABS"):
        yield Case(op, [floats(values)], real, on_device=op == "RELU6")
    for op, other in product(("MAXIMUM", "MINIMUM", "PRELU"), ([1] * 8 + [np.nan] * 8, [1], [np.nan])):
        yield Case(op, [floats(values), floats(other)], real)
        yield Case(op, [floats(other), floats(values)], real)
    rows, image = floats([1, np.nan, 2, 3, 1, 2, np.nan, 4, 5], (3, 3)), floats(values, (1, 2, 8, 1))
    one, zero, window = constant([[[[1]]]], "f32"), constant([0], "f32"), {"strideH": 1, "strideW": 1}
    pool = window | {"padding": VALID, "filterHeight": 1, "filterWidth": 2}
    for choice in (1, 2, 3):
        for op in ("Add", "Sub", "Mul", "Div"):
            yield Case(op.upper(), [floats(values), floats([2])], real, op, activation(choice))
        yield Case("CONV_2D", [image, one, zero], real, "Conv2D", window | activation(choice), on_device=choice == 1)
        fields = window | {"depthMultiplier": 1} | activation(choice)
        yield Case("DEPTHWISE_CONV_2D", [image, one, zero], real, "DepthwiseConv2D", fields)
        inputs = [rows, constant([[1, 2, 3]], "f32"), zero]
        yield Case("FULLY_CONNECTED", inputs, real, "FullyConnected", activation(choice))
        for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
            yield Case(op, [image], real, "Pool2D", pool | activation(choice))
    yield Case("L2_NORMALIZATION", [rows], real, "L2Norm")
    yield Case("SOFTMAX", [rows], real, "Softmax", {"beta": 1})
    for op in ("REDUCE_MAX", "REDUCE_MIN", "MEAN"):
        yield Case(op, [rows, constant([1])], real, "Reducer")
    for op in ("Max", "Min"):
        fields = {"outputType": schema.TensorType.INT32}
        yield Case(f"ARG_{op.upper()}", [rows, constant([1])], [output("i32")], f"Arg{op}", fields)


def last_bits() -> Iterator[Case]:
    """Results that a fused multiply-add, an inexact division or a narrower type would change."""
    x = tensor("u8", (1, 20, 20, 8))
    for size, corners in product(((30, 30), (50, 24), (39, 58)), (False, True)):
        flags = {"alignCorners": corners, "halfPixelCenters": not corners}
        yield Case("RESIZE_BILINEAR", [x, constant(size)], [x.like()], "ResizeBilinear", flags, on_device=not corners)
    for t, scale in product(QUANTIZED, (1 / 255, 0.1, 1 + 2**-23, 2 - 2**-23, *rng.uniform(0.001, 3, 3))):
        steps = rng.integers(-33000, 33000, 2000) if t == "i16" else np.arange(-258, 258)
        halves = ((steps + 0.5) * float(np.float32(scale))).astype("float32")
        neighbors = (halves.view("int32")[:, None] + np.arange(-3, 4, dtype="int32")).view("float32")
        result = Tensor(t, None, [scale], {"u8": 0, "i8": 127, "i16": 0}[t])
        yield Case("QUANTIZE", [floats(neighbors)], [result], on_device=scale == 0.1)
    dividends, divisors = floats(np.arange(-40, 41) / 2, (-1, 1)), floats([0.1, -0.2, 0.7, 41, -3, 1 / 3, np.inf])
    yield Case("FLOOR_DIV", [dividends, divisors], [output("f32")], on_device=True)
    yield Case("FLOOR_DIV", [floats([np.inf, -np.inf, np.nan, 1e30, -1e-30]), floats([3])], [output("f32")])
    large = 2**62 + 1
    wide = Tensor("i64", np.array([[large, 2], [-large, -5]]))
    yield Case("MEAN", [Tensor("i32", np.full((2, 7), 2**30 + 1, "int32")), constant([1])], [output("i32")], "Reducer")
    for op in ("MEAN", "SUM", "REDUCE_MAX"):
        yield Case(op, [wide, constant([1])], [wide.like()], "Reducer")
    for value in (constant(large, "i64"), Tensor("i64", np.array([large]))):
        yield Case("PADV2", [wide, constant([[1, 0], [0, 2]]), value], [wide.like()])
    yield Case("RANGE", [constant(n, "i64") for n in (large, large - 5, -2)], [wide.like()])


def defaults() -> Iterator[Case]:
    """Without options, TFLite takes zeros, whatever the schema's defaults."""
    for op in ("ADD", "SUB"):
        a, b = (Tensor("i16", tensor("i16", (300,)).data, [scale]) for scale in (2**-12, 2**-14))
        yield Case(op, [a, b], [a.like()])
    x = tensor("f32", (2, 3, 4))
    for op in ("LEAKY_RELU", "SOFTMAX", "GELU", "SQUEEZE"):
        yield Case(op, [x], [x.like()])
    yield Case("CONCATENATION", [x, x.another((1, 3, 4))], [x.like()])
    yield Case("MEAN", [x, constant([1])], [x.like()])
    yield Case("RESHAPE", [x, constant([4, 6], "i64")], [x.like()], "Reshape", {"newShape": [6, 4]})


def lookups() -> Iterator[Case]:
    ids = Tensor("i32", rng.integers(0, 5, 7, "int32"))
    for t in ("f32", "i8", "i32"):
        rows = tensor(t, (5, 2, 3))
        yield Case("EMBEDDING_LOOKUP", [ids, rows], [rows.like()])
    for t, count in (("i8", 1), ("i8", 5), ("u8", 1)):
        rows = Tensor(t, tensor(t, (5, 6)).data, list(rng.uniform(0.1, 1, count)), constant=True)
        yield Case("EMBEDDING_LOOKUP", [ids, rows], [output("f32")])


def updates() -> Iterator[Case]:
    for t, start in product(("f32", "i8", "i64"), ([1, 2, 0], [-3, 9, 1])):
        x = tensor(t, (4, 5, 6))
        yield Case(
            "DYNAMIC_UPDATE_SLICE", [x, x.another((2, 1, 6)), Tensor("i32", np.array(start, "int32"))], [x.like()]
        )


def empty() -> Iterator[Case]:
    x, nothing = tensor("f32", (2, 3)), tensor("f32", (2, 0))
    yield Case("CONCATENATION", [nothing, x], [x.like()], "Concatenation", {"axis": 1})
    yield Case("ADD", [nothing, tensor("f32", (2, 1))], [x.like()], "Add")
    yield Case("SLICE", [x, constant([1, 1]), constant([1, 0])], [x.like()])
    yield Case("STRIDED_SLICE", [x, *map(constant, ([0, 2], [2, 1], [1, 1]))], [x.like()], "StridedSlice")
    yield Case("SUM", [nothing, constant([1])], [x.like()], "Reducer")
    yield Case("PAD", [nothing, constant([[0, 1], [2, 0]])], [x.like()])
    yield Case("RANGE", [constant(n) for n in (3, 3, 1)], [output("i32")])


def main() -> None:
    folder = Path(sys.argv[1])
    shutil.rmtree(folder, ignore_errors=True)
    families = [convolutions(), products(), pools_and_resizes(), unary(), conversions(), sparse(), binary()]
    families += [reductions(), norms(), strided_slices(), shapes(), *(movement(tensor(t, (4, 1, 6, 8))) for t in EVERY)]
    families += [mixed_layers(), not_a_number(), last_bits(), defaults(), lookups(), updates(), empty()]
    families.append(detectors.cases())
    families += [recurrent(), composites()]
    written, refused = write_packed(folder), 0
    for number, case in enumerate(case for family in families for case in family):
        types = dict.fromkeys(t.type for t in (*case.inputs, *case.outputs) if t is not None and not t.constant)
        try:
            case.write(folder / ".".join((case.op, *types, str(number))))
            written += 1
        except (RuntimeError, ValueError):
            refused += 1
    print(f"wrote {written} cases; LiteRT refused {refused}")


if __name__ == "__main__":
    main()
