#!/usr/bin/env python3
"""Times PyTorch with cuDNN on the zoo's architectures, as a CUDA graph, and cuBLAS on a matrix product.

Batch norm is folded and TF32 is off. Each figure is the median of 50 runs with the data on the device, for the
better of the two layouts.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
import torchvision
from torch import nn
from torch.fx.experimental.optimization import fuse


def mobilenet_v1() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 32, 3, 2, 1), nn.ReLU6(inplace=True)]
    channels = 32
    for block, filters in enumerate([64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024]):
        stride = 2 if block > 0 and filters > channels else 1
        layers += [nn.Conv2d(channels, channels, 3, stride, 1, groups=channels), nn.ReLU6(inplace=True)]
        layers += [nn.Conv2d(channels, filters, 1), nn.ReLU6(inplace=True)]
        channels = filters
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def network(name: str) -> nn.Module:
    body = mobilenet_v1() if name == "mobilenet_v1" else fuse(torchvision.models.get_model(name).eval())
    return nn.Sequential(body, nn.Softmax(dim=1)).eval()


def graph_microseconds(run: Callable[[], object]) -> float:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    times = []
    for _ in range(55):
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times[5:])


def network_microseconds(name: str, batch: int, dtype: torch.dtype, compiled: bool) -> dict[str, float]:
    def timed(layout: torch.memory_format, compile_it: bool) -> float:
        model = network(name).to("cuda", dtype).to(memory_format=layout)
        image = torch.randn(batch, 3, 224, 224, device="cuda", dtype=dtype).contiguous(memory_format=layout)
        run = torch.compile(model, options={"freezing": True}) if compile_it else model
        return graph_microseconds(lambda: run(image))

    times = {"nchw": timed(torch.contiguous_format, False), "channels_last": timed(torch.channels_last, False)}
    if compiled:
        torch.compiler.reset()
        times["compiled"] = timed(torch.channels_last, True)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help="mobilenet_v1, mobilenet_v2, resnet18 or squeezenet1_1")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--precision", choices=["f32", "f16"], default="f32")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile with freezing")
    parser.add_argument("--matmul", type=int, metavar="SIZE", help="also time a square matrix product")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    dtype = torch.float32 if args.precision == "f32" else torch.float16
    common = {"device": torch.cuda.get_device_name(), "precision": args.precision}
    with torch.no_grad():
        for name in args.networks:
            times = network_microseconds(name, args.batch, dtype, args.compile)
            row = {"network": name, "batch": args.batch, "median_us": min(times.values())}
            print(json.dumps({**common, **row, **times}))
        if args.matmul:
            a, b = (torch.randn(args.matmul, args.matmul, device="cuda", dtype=dtype) for _ in range(2))
            print(json.dumps({**common, "matmul": args.matmul, "median_us": graph_microseconds(lambda: a @ b)}))


if __name__ == "__main__":
    main()
