"""The zoo's networks, over any framework's layers. They take the zoo's own weights, so outputs must agree."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from cases import Array

Tensor = Any  # channels first, with the methods that PyTorch and tinygrad share


class Layers(Protocol):
    def conv(self, name: str, x: Tensor, stride: int = 1, padded: bool = True) -> Tensor: ...
    def upsample(self, name: str, x: Tensor) -> Tensor: ...
    def dense(self, name: str, x: Tensor) -> Tensor: ...
    def max_pool(self, x: Tensor, size: int, padding: int = 0) -> Tensor: ...
    def concat(self, a: Tensor, b: Tensor) -> Tensor: ...
    def relu6(self, x: Tensor) -> Tensor: ...


def classify(net: Layers, x: Tensor) -> Tensor:
    return net.dense("logits", x.mean((2, 3))).softmax(1)


def mobilenet_v1(net: Layers, image: Tensor) -> Tensor:
    x = net.relu6(net.conv("stem", image, 2))
    for block in range(1, 14):
        x = net.relu6(net.conv(f"block{block}.depthwise", x, 2 if block in (2, 4, 6, 12) else 1))
        x = net.relu6(net.conv(f"block{block}.pointwise", x))
    return classify(net, x)


def mobilenet_v2(net: Layers, image: Tensor) -> Tensor:
    x = net.relu6(net.conv("stem", image, 2))
    for block in range(1, 18):
        y = x if block == 1 else net.relu6(net.conv(f"block{block}.expand", x))
        y = net.relu6(net.conv(f"block{block}.depthwise", y, 2 if block in (2, 4, 7, 14) else 1))
        y = net.conv(f"block{block}.project", y)
        x = x + y if x.shape == y.shape else y
    return classify(net, net.relu6(net.conv("head", x)))


def resnet18(net: Layers, image: Tensor) -> Tensor:
    x = net.max_pool(net.conv("stem", image, 2).relu(), 3, 1)
    for block in range(1, 9):
        stride = 2 if block in (3, 5, 7) else 1
        y = net.conv(f"block{block}.conv2", net.conv(f"block{block}.conv1", x, stride).relu())
        x = (y + (x if stride == 1 else net.conv(f"block{block}.shortcut", x, stride))).relu()
    return classify(net, x)


def squeezenet1_1(net: Layers, image: Tensor) -> Tensor:
    x = net.conv("stem", image, 2, padded=False).relu()
    for fire in range(2, 10):
        x = net.conv(f"fire{fire}.squeeze", net.max_pool(x, 3) if fire in (2, 4, 6) else x).relu()
        x = net.concat(net.conv(f"fire{fire}.expand1", x).relu(), net.conv(f"fire{fire}.expand3", x).relu())
    return net.conv("head", x).relu().mean((2, 3)).softmax(1)


def unet(net: Layers, image: Tensor) -> Tensor:
    def double_conv(name: str, x: Tensor) -> Tensor:
        return net.conv(f"{name}.conv2", net.conv(f"{name}.conv1", x).relu()).relu()

    skips = [double_conv("down0", image)]
    for level in range(1, 5):
        skips.append(double_conv(f"down{level}", net.max_pool(skips[-1], 2)))
    x = skips[4]
    for level in range(3, -1, -1):
        x = double_conv(f"up{level}", net.concat(skips[level], net.upsample(f"up{level}", x)))
    return net.conv("logits", x).sigmoid()


NETWORKS: dict[str, Callable[[Layers, Tensor], Tensor]] = {
    network.__name__: network for network in (mobilenet_v1, mobilenet_v2, resnet18, squeezenet1_1, unet)
}


def channels_first(network: str, weights: dict[str, Array], image: Array) -> tuple[dict[str, Array], Array]:
    """The weights and the image as the peers take them.

    At stride 2 the zoo's MobileNets pad only after the image, and the peers only before it. An explicit pad would cost
    them a kernel, so their image and filters are turned by 180 degrees, which leaves the classes as they are.
    """
    step = -1 if network.startswith("mobilenet") else 1

    def arranged(name: str, values: Array) -> Array:
        if values.ndim < 4:
            return values
        is_upsampling = name.startswith("up") and ".conv" not in name
        return values[::step, ::step].transpose((2, 3, 0, 1) if is_upsampling or "depthwise" in name else (3, 2, 0, 1))

    arrays = {name.replace(".finished", ""): np.array(arranged(name, w), order="C") for name, w in weights.items()}
    return arrays, np.array(image[:, ::step, ::step].transpose(0, 3, 1, 2), order="C")


def channels_last(output: Array) -> Array:
    return np.moveaxis(output, 1, -1) if output.ndim > 3 else output
