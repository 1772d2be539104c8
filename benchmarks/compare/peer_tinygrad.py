"""tinygrad on OpenCL, with its JIT and without its search."""

from collections.abc import Callable
from ctypes import CDLL, cast

import networks
import tinygrad
from cases import Array, Case, Files, Timing, median_microseconds
from networks import Tensor
from opencl import find_device
from tinygrad.runtime import ops_cl

DEVICE = "CL"


class Layers:
    def __init__(self, weights: dict[str, Array]) -> None:
        self.tensors = {name: tinygrad.Tensor(values, device=DEVICE).realize() for name, values in weights.items()}

    def layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.tensors[f"{name}.weights"], self.tensors[f"{name}.bias"]

    def conv(self, name: str, x: Tensor, stride: int = 1, padded: bool = True) -> Tensor:
        weights, bias = self.layer(name)
        padding = weights.shape[2] // 2 if padded else 0
        return x.conv2d(weights, bias, groups=x.shape[1] // weights.shape[1], stride=stride, padding=padding)

    def upsample(self, name: str, x: Tensor) -> Tensor:
        return x.conv_transpose2d(*self.layer(name), stride=2)

    def dense(self, name: str, x: Tensor) -> Tensor:
        weights, bias = self.layer(name)
        return x.linear(weights.T, bias)

    def max_pool(self, x: Tensor, size: int, padding: int = 0) -> Tensor:
        return x.max_pool2d(size, stride=2, padding=padding)

    def concat(self, a: Tensor, b: Tensor) -> Tensor:
        return a.cat(b, dim=1)

    def relu6(self, x: Tensor) -> Tensor:
        return x.relu6()


def measure(case: Case, files: Files, _peers: list[str], take_turn: Callable[[], None]) -> dict[str, Timing | str]:
    # On its own it takes the first platform, which may be a CPU's.
    ops_cl.CLDevice.device_ids = [cast(find_device(CDLL("libOpenCL.so.1")), ops_cl.cl.cl_device_id)]
    weights, array = networks.channels_first(case.name, files.weights(), files.inputs()[0])
    layers, image = Layers(weights), tinygrad.Tensor(array, device=DEVICE).realize()
    run = tinygrad.TinyJit(lambda x: networks.NETWORKS[case.name](layers, x).realize())
    # The JIT runs, then records, then replays.
    output = [run(image).numpy() for _ in range(3)][-1]
    take_turn()
    us = median_microseconds(lambda: (run(image), tinygrad.Device[DEVICE].synchronize()))
    return {"tinygrad": Timing(us, files.error(networks.channels_last(output)))}
