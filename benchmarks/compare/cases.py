"""What is compared, and the files that Weft and its peers share."""

import base64
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Array = Any
DTYPES = {"f32": np.float32, "f16": np.float16}
TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "int8": 0.0}
CLASSIFIERS = ["mobilenet_v1", "mobilenet_v2", "resnet18", "squeezenet1_1"]
EXPORTERS = ("torchvision:", "transformers:")


@dataclass(frozen=True)
class Case:
    name: str
    source: str  # as export_pipeline takes it, LIBRARY:NETWORK to export, or the folder of a quantised model
    batch: int = 1
    precision: str = "f32"

    @property
    def is_exported(self) -> bool:
        return self.source.startswith(EXPORTERS)

    @property
    def title(self) -> str:
        return f"{self.name}{'.onnx' * self.is_exported}-{self.precision}-{self.batch}"


def exported(precision: str, batch: int, *sources: str) -> list[Case]:
    """A source with no library is torchvision's."""
    whole = [source if ":" in source else "torchvision:" + source for source in sources]
    return [Case(source.split(":")[1], source, batch, precision) for source in whole]


def table_rows(batch: int, matrix: int, quantised: Path | None) -> dict[str, list[Case]]:
    """`batch` is that of the rows with a large one."""
    rows = {
        f"{precision}-{size}": [Case(name, f"zoo:{name}", size, precision) for name in CLASSIFIERS]
        for precision in DTYPES
        for size in (1, batch)
    }
    rows["onnx-f16-1"] = exported("f16", 1, "mobilenet_v2", "efficientnet_b0")
    rows[f"onnx-f16-{batch}"] = exported("f16", batch, "mobilenet_v2", "resnet18", "resnet50", "convnext_tiny")
    rows["onnx-f32-1"] = exported("f32", 1, "mobilenet_v2", "resnet18", "resnet50")
    rows[f"onnx-f32-{batch}"] = exported("f32", batch, "resnet18")
    # No constant of the analytic model was fitted to these.
    rows["unseen"] = [
        *exported("f16", batch, "regnet_y_800mf", "googlenet", "resnext50_32x4d", "densenet121", "shufflenet_v2_x1_0"),
        *exported("f16", 1, "mnasnet1_0", "mobilenet_v3_large"),
    ]
    rows["transformers"] = [
        *exported("f16", 1, "transformers:bert", "vit_b_16"),
        *exported("f16", batch, "transformers:bert"),
        *exported("f32", 1, "transformers:bert"),
        *exported("f16", 1, "transformers:attention_4k", "transformers:decoder_135m"),
    ]
    rows["unet"] = [Case("unet", "zoo:unet")]
    rows["matmul"] = [
        Case("matmul", f"op:matmul,m={matrix},n={matrix},k={matrix}", 1, precision) for precision in DTYPES
    ]
    rows["depthwise"] = [
        Case(f"depthwise_{side}", f"op:depthwise_conv2d_nhwc,input={batch}x{side}x{side}x{depth},kernel=3,pad=1", batch)
        for side, depth in ((112, 32), (56, 128), (28, 256))
    ]
    rows["operators"] = [
        Case(name, name, max(batch // share, 1)) for name, share in (("conv3d", 16), ("warp", 4), ("attention", 1))
    ]
    if quantised:
        rows["int8"] = [Case(quantised.resolve().name, str(quantised), size, "int8") for size in (1, batch)]
    return rows


@dataclass(frozen=True)
class Files:
    """One case's folder. Tensors have the layout that Weft takes them in."""

    folder: Path

    @property
    def pipeline(self) -> Path:
        return self.folder / "pipeline.json"

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def module(self) -> Path:
        return self.folder / "module.pt"

    def input_paths(self) -> list[Path]:
        return sorted(self.folder.glob("input_*.npy"))

    def inputs(self) -> list[Array]:
        return [np.load(path) for path in self.input_paths()]

    def nodes(self, kind: str) -> list[dict[str, Any]]:
        return [node for node in json.loads(self.pipeline.read_text())["pipelines"][0]["nodes"] if node["op"] == kind]

    def weights(self) -> dict[str, Array]:
        return {
            node["name"]: np.frombuffer(base64.b64decode(node["base64"]), DTYPES[node["type"]]).reshape(node["shape"])
            for node in self.nodes("data")
        }

    def save(self, name: str, values: Array) -> None:
        np.save(self.folder / f"{name}.npy", np.ascontiguousarray(values))

    def error(self, output: Array) -> float:
        """The largest difference from the reference, over the reference's largest magnitude."""
        reference = np.load(self.folder / "reference.npy").astype(np.float32)
        if output.shape != reference.shape:
            return float("inf")
        error = float(np.abs(output.astype(np.float32) - reference).max() / np.abs(reference).max())
        return error if np.isfinite(error) else float("inf")


@dataclass(frozen=True)
class Timing:
    us: float
    error: float


def median_microseconds(run_and_wait: Callable[[], object]) -> float:
    """As `weft bench` times: by the host's clock, after runs that let the device raise its own."""

    def times(count: int, seconds: float) -> list[float]:
        result: list[float] = []
        while len(result) < count and sum(result) < seconds:
            start = time.perf_counter()
            run_and_wait()
            result.append(time.perf_counter() - start)
        return result

    times(100, 0.1)
    return statistics.median(times(200, 0.2)) * 1e6
