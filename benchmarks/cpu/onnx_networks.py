"""Three classifiers as ONNX files with seeded weights and folded batch norms, so that every runtime loads the same."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

IMAGE = (1, 3, 224, 224)
CLASSES = 1000


class Builder:
    """Each method adds a layer, and returns the name of its output."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.channels = {"image": IMAGE[1]}
        self.random = np.random.default_rng(0)

    def constant(self, values: Any) -> str:
        name = f"weights{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        self.channels[name] = self.channels[inputs[0]]
        return name

    def parameters(self, *shape: int) -> tuple[str, str]:
        spread = np.sqrt(1.5 / np.prod(shape[1:]))
        return self.constant(self.random.normal(0, spread, shape)), self.constant(self.random.normal(0, 0.1, shape[0]))

    def conv(self, x: str, filters: int, size: int, stride: int = 1, groups: int = 1) -> str:
        parameters = self.parameters(filters, self.channels[x] // groups, size, size)
        name = self.node("Conv", x, *parameters, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        self.channels[name] = filters
        return name

    def relu6(self, x: str) -> str:
        return self.node("Clip", x, self.constant(0), self.constant(6))

    def depthwise(self, x: str, stride: int) -> str:
        return self.relu6(self.conv(x, self.channels[x], 3, stride, self.channels[x]))

    def classify(self, x: str) -> str:
        features = self.node("Flatten", self.node("GlobalAveragePool", x))
        return self.node("Gemm", features, *self.parameters(CLASSES, self.channels[x]), transB=1)


def mobilenet_v1(net: Builder) -> str:
    x = net.relu6(net.conv("image", 32, 3, 2))
    for filters in (64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024):
        stride = 2 if filters > max(net.channels[x], 64) else 1
        x = net.relu6(net.conv(net.depthwise(x, stride), filters, 1))
    return x


def mobilenet_v2(net: Builder) -> str:
    x = net.conv(net.depthwise(net.relu6(net.conv("image", 32, 3, 2)), 1), 16, 1)
    for filters, blocks, stride in ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)):
        for block in range(blocks):
            y = net.relu6(net.conv(x, 6 * net.channels[x], 1))
            y = net.conv(net.depthwise(y, 1 if block else stride), filters, 1)
            x = net.node("Add", x, y) if block else y
    return net.relu6(net.conv(x, 1280, 1))


def resnet18(net: Builder) -> str:
    x = net.node("Relu", net.conv("image", 64, 7, 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // net.channels[x]
        y = net.conv(net.node("Relu", net.conv(x, filters, 3, stride)), filters, 3)
        x = net.node("Relu", net.node("Add", y, x if stride == 1 else net.conv(x, filters, 1, stride)))
    return x


NETWORKS: dict[str, Callable[[Builder], str]] = {f.__name__: f for f in (mobilenet_v1, mobilenet_v2, resnet18)}


def write_network(name: str, path: Path) -> None:
    net = Builder()
    logits = net.classify(NETWORKS[name](net))
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, IMAGE)
    output = helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, (1, CLASSES))
    graph = helper.make_graph(net.nodes, name, [image], [output], net.weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
