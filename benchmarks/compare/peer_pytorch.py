"""PyTorch with cuDNN and cuBLAS, TF32 off. In f64 it is also the reference for every output."""

import functools
from collections.abc import Callable
from typing import Any

import networks
import numpy as np
import torch
import torch._inductor.config
import torch.nn.functional as F
from cases import Array, Case, Files, Timing, median_microseconds
from networks import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = {"f32": torch.float32, "f16": torch.float16}


def attribute(name: str) -> str:
    return name.replace(".", "_")


class Model(torch.nn.Module):
    """One case: a network of the zoo, or an operator of export_pipeline.cpp."""

    def __init__(self, name: str, weights: dict[str, Array]) -> None:
        super().__init__()
        self.name = name
        for key, values in weights.items():
            self.register_parameter(attribute(key), torch.nn.Parameter(torch.tensor(values), requires_grad=False))

    def layer(self, name: str) -> tuple[Tensor, Tensor]:
        return getattr(self, attribute(f"{name}.weights")), getattr(self, attribute(f"{name}.bias"))

    def conv(self, name: str, x: Tensor, stride: int = 1, padded: bool = True) -> Tensor:
        weights, bias = self.layer(name)
        padding = weights.shape[2] // 2 if padded else 0
        return F.conv2d(x, weights, bias, stride, padding, groups=x.shape[1] // weights.shape[1])

    def upsample(self, name: str, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, *self.layer(name), stride=2)

    def dense(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, *self.layer(name))

    def max_pool(self, x: Tensor, size: int, padding: int = 0) -> Tensor:
        return F.max_pool2d(x, size, 2, padding)

    def concat(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.cat((a, b), 1)

    def relu6(self, x: Tensor) -> Tensor:
        return F.relu6(x, inplace=True)

    def forward(self, x: Tensor, other: Tensor = None) -> Tensor:
        if self.name in networks.NETWORKS:
            return networks.NETWORKS[self.name](self, x)
        if self.name == "matmul":
            return x @ other
        if self.name == "attention":
            return torch.baddbmm(self.zero, x, other.mT, beta=0, alpha=0.125).softmax(-1)
        if self.name == "conv3d":
            return F.conv3d(x, self.weights, padding=1)
        if self.name == "warp":
            grid = torch.addcmul(self.pixels, other.movedim(1, -1), self.reach)
            return F.grid_sample(x, grid, padding_mode="border", align_corners=True)
        return F.conv2d(x, self.weights, padding=1, groups=x.shape[1])


def operands(case: Case, files: Files) -> tuple[dict[str, Array], list[Array]]:
    weights, inputs = files.weights(), files.inputs()
    if case.name in networks.NETWORKS:
        weights, image = networks.channels_first(case.name, weights, inputs[0])
        return weights, [image]
    if case.name == "attention":
        weights = {"zero": np.zeros(1)}
    elif case.name == "conv3d":
        weights = {"weights": weights["weights"].transpose(4, 3, 0, 1, 2)}
    elif case.name == "warp":
        line = np.linspace(-1, 1, inputs[0].shape[1])
        weights = {"pixels": np.stack(np.meshgrid(line, line), -1), "reach": np.full(1, 4 * (line[1] - line[0]))}
    elif weights:
        weights = {"weights": weights["weights"].transpose(2, 3, 0, 1)}
    return weights, [np.moveaxis(x, -1, 1) if x.ndim > 3 else x for x in inputs]


def placed(model: Model, inputs: list[Array], dtype: Any, channels_last: bool) -> tuple[Model, list[Tensor]]:
    def place(x: Tensor) -> Tensor:
        formats = {4: torch.channels_last, 5: torch.channels_last_3d} if channels_last else {}
        return x.to(DEVICE, dtype).clone(memory_format=formats.get(x.ndim, torch.contiguous_format))

    for parameter in model.parameters():
        parameter.data = place(parameter.data)
    return model, [place(torch.tensor(x)) for x in inputs]


def microseconds(run: Callable[[], object]) -> float:
    wait = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None
    run()
    return median_microseconds(lambda: (run(), wait()))


def captured(run: Callable[[], Tensor]) -> tuple[Callable[[], object], Tensor]:
    """`run` as a CUDA graph, and where its output goes."""
    if DEVICE != "cuda":
        return run, run()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run()
    return graph.replay, output


def set_up() -> None:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False


def compiled(model: Model, inputs: list[Tensor], when_compiled: Callable[[], None]) -> Any:
    """Calls `when_compiled` before the first run, in which kernels are timed and chosen."""

    def backend(graph: Any, examples: list[Tensor]) -> Any:
        run = torch._dynamo.lookup_backend("inductor")(graph, examples)
        when_compiled()
        return run

    torch._inductor.config.freezing = True
    result = torch.compile(model, backend=backend, fullgraph=True, dynamic=False)
    result(*inputs)
    return result


def measure(case: Case, files: Files, peers: list[str], take_turn: Callable[[], None]) -> dict[str, Timing | str]:
    set_up()
    weights, arrays = operands(case, files)
    model, inputs = placed(Model(case.name, weights), arrays, torch.float64, False)
    files.save("reference", networks.channels_last(model(*inputs).float().cpu().numpy()))
    torch.backends.cudnn.benchmark = True

    def timed(run: Callable[[], object], output: Tensor) -> Timing:
        us = microseconds(run)
        return Timing(us, files.error(networks.channels_last(output.cpu().numpy())))

    def variant(channels_last: bool) -> tuple[Model, list[Tensor]]:
        return placed(Model(case.name, weights), arrays, DTYPES[case.precision], channels_last)

    timings: dict[str, Timing | str] = {}
    layouts = {"": False, ", channels last": True} if arrays[0].ndim > 3 else {"": False}
    variants = {suffix: variant(channels_last) for suffix, channels_last in layouts.items() if "pytorch" in peers}
    if "compile" in peers and case.name != "matmul":
        try:
            model, inputs = variant(True)
            timings["compiled"] = timed(*captured(functools.partial(compiled(model, inputs, take_turn), *inputs)))
        except Exception as error:
            timings["compiled"] = repr(error)
    take_turn()
    for suffix, (model, inputs) in variants.items():
        run = functools.partial(model.forward, *inputs)
        timings["eager" + suffix] = timed(run, run())
        timings["graph" + suffix] = timed(*captured(run))
    return timings


def ceilings(take_turn: Callable[[], None]) -> dict[str, float]:
    """The roofline: bytes that a copy moves, and operations that a matrix product does, in a microsecond."""
    set_up()
    size = 8192 if DEVICE == "cuda" else 256
    matrices = {name: torch.randn(size, size, device=DEVICE).to(dtype) for name, dtype in DTYPES.items()}
    source = torch.randn(4 * size * size, device=DEVICE)
    copy = torch.empty_like(source)
    take_turn()
    rates = {name: 2 * size**3 / microseconds(functools.partial(torch.mm, a, a)) for name, a in matrices.items()}
    return {**rates, "int8": 2 * rates["f16"], "bytes": 2 * source.nbytes / microseconds(lambda: copy.copy_(source))}
