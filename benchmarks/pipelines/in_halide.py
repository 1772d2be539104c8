"""Halide's autoschedulers on the same definition: a Func for each stage, and every size known when compiling."""

import base64
import ctypes
import functools
import hashlib
import itertools
import json
import math
import operator
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np
from definitions import DTYPES, Array, Definition

AUTOSCHEDULERS = ["Adams2019", "Mullapudi2016", "Li2018"]
# A shorter sum is written out, as Halide's own examples write theirs.
MAX_UNROLLED_TERMS = 25

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul mod neg lt le eq ne".split()},
    **{name: getattr(hl, name) for name in "select min max floor ceil round sqrt exp log pow sin cos atan2".split()},
    "div": operator.truediv,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "bit_not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "abs": lambda x: hl.cast((x + 0).type(), hl.abs(x)),  # a Func's value has no type until it is used
}

Scope = dict[int, Any]  # the value of each node so far


def halide_type(name: str) -> Any:
    return hl.Bool() if name == "bool" else {"f": hl.Float, "i": hl.Int, "u": hl.UInt}[name[0]](int(name[1:]))


def at(tensor: Any, indices: list[Any]) -> Any:
    """Halide lists the fastest dimension first."""
    return tensor[tuple(hl.cast(hl.Int(32), index) for index in reversed(indices))]


class Translation:
    def __init__(self, definition: Definition) -> None:
        self.nodes = definition.json["nodes"]
        self.tensors: dict[int, Any] = {}
        self.inputs = [self.tensor(number) for number in definition.json["inputs"]]
        (output,) = definition.json["outputs"]
        self.shape = [self.nodes[axis]["extent"] for axis in self.nodes[output]["axes"]]
        self.output = self.tensor(output)
        fix_shape(self.output.output_buffer(), self.shape)
        for var, extent in zip(self.output.args(), reversed(self.shape), strict=True):
            self.output.set_estimate(var, 0, extent).bound(var, 0, extent)

    def tensor(self, number: int) -> Any:
        if number not in self.tensors:
            self.tensors[number] = self.define(self.nodes[number], f"t{number}")
        return self.tensors[number]

    def define(self, node: dict[str, Any], name: str) -> Any:
        if node["op"] == "input":
            image = hl.ImageParam(halide_type(node["type"]), len(node["shape"]), name)
            fix_shape(image, node["shape"])
            image.set_estimates([(0, extent) for extent in reversed(node["shape"])])
            return image
        if node["op"] == "data":
            values = np.frombuffer(base64.b64decode(node["base64"]), DTYPES[node["type"]]).reshape(node["shape"])
            return hl.Buffer(values.copy()).copy()
        func = hl.Func(name)
        axes = {axis: hl.Var(f"a{axis}") for axis in node["axes"]}
        pure = tuple(reversed(axes.values()))
        body = self.nodes[node["value"]]
        if body["op"] != "scatter":
            func[pure] = self.value(node["value"], {axis: hl.Expr(var) for axis, var in axes.items()}, pure)
            return func
        scope = {axis: hl.Expr(var) for axis, var in axes.items()} | self.domain(body["over"])
        fill, update, _, *places = (self.value(arg, scope, pure) for arg in body["args"])
        targets = dict(zip(body["args"][3::2], places[1::2], strict=True))
        func[pure] = fill
        func[tuple(targets.get(axis, scope[axis]) for axis in reversed(axes))] += update
        return func

    def domain(self, axes: list[int]) -> Scope:
        domain = hl.RDom([(0, self.nodes[axis]["extent"]) for axis in reversed(axes)])
        return {axis: hl.Expr(domain[i]) for i, axis in enumerate(reversed(axes))}

    def value(self, number: int, scope: Scope, pure: tuple[Any, ...]) -> Any:
        if number in scope:
            return scope[number]
        node = self.nodes[number]
        args = [self.value(arg, scope, pure) for arg in node.get("args", [])]
        if node["op"] == "constant":
            value = node["value"]
            exact = hl.f32(np.int64(value["bits"]).view(np.float64)) if isinstance(value, dict) else hl.Expr(value)
            result = hl.cast(halide_type(node["type"]), exact)
        elif node["op"] == "cast":
            result = hl.cast(halide_type(node["type"]), args[0])
        elif node["op"] == "load":
            result = at(self.tensor(node["tensor"]), args)
        elif node["op"] == "reduce":
            result = self.reduction(self.nodes[node["of"]], scope, pure)
        else:
            result = OPERATIONS[node["op"]](*args)
        scope[number] = result
        return result

    def reduction(self, node: dict[str, Any], scope: Scope, pure: tuple[Any, ...]) -> Any:
        (term,), (combined,) = node["values"], node["combined"]
        combine = OPERATIONS[self.nodes[combined]["op"]]
        extents = [self.nodes[axis]["extent"] for axis in node["axes"]]
        axes = {number: value for number, value in scope.items() if self.nodes[number]["op"] == "axis"}
        if math.prod(extents) <= MAX_UNROLLED_TERMS:
            points = (
                dict(zip(node["axes"], map(hl.Expr, p), strict=True)) for p in itertools.product(*map(range, extents))
            )
            return functools.reduce(combine, (self.value(term, axes | point, pure) for point in points))
        used = tuple(var for var in pure if self.uses(term, int(var.name()[1:])))
        total = hl.Func()
        total[used] = self.value(node["identities"][0], axes, pure)
        total[used] = combine(total[used], self.value(term, axes | self.domain(node["axes"]), pure))
        return hl.Expr(total[used])

    def uses(self, number: int, axis: int) -> bool:
        return number == axis or any(self.uses(arg, axis) for arg in self.nodes[number].get("args", []))


def fix_shape(buffer: Any, shape: list[int]) -> None:
    for d, extent in enumerate(reversed(shape)):
        buffer.dim(d).set_bounds(0, extent).set_stride(math.prod(shape[len(shape) - d :]))


class RawBuffer(ctypes.Structure):
    """halide_buffer_t."""

    _fields_ = [
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("type", ctypes.c_uint8 * 4),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.POINTER(ctypes.c_int32)),
        ("padding", ctypes.c_void_p),
    ]


def raw_buffer(array: Array) -> RawBuffer:
    dims = [n for d in reversed(range(array.ndim)) for n in (0, array.shape[d], array.strides[d] // array.itemsize, 0)]
    kind = (ctypes.c_uint8 * 4)("iuf".index(array.dtype.kind), 8 * array.itemsize, 1, 0)
    return RawBuffer(0, None, array.ctypes.data, 0, kind, array.ndim, (ctypes.c_int32 * len(dims))(*dims), None)


def plain_copy(array: Array) -> Array:
    """From malloc, as the tensors of `weft bench` are. NumPy's own would be in huge pages."""
    return np.frombuffer(bytearray(array.tobytes()), array.dtype).reshape(array.shape)


@functools.cache
def load_autoscheduler(name: str) -> None:
    hl.load_plugin(str(next(Path(hl.__file__).parent.rglob(f"libautoschedule_{name.lower()}.so"))))


def library_of(definition: Definition, autoscheduler: str, threads: int, cache: Path) -> Path:
    """Built once, as the autoschedulers take up to minutes."""
    target = hl.get_host_target()
    key = json.dumps([definition.json, autoscheduler, threads, str(target)])
    library = cache / f"{definition.name}.{autoscheduler}.{hashlib.sha256(key.encode()).hexdigest()[:12]}.so"
    if not library.exists():
        load_autoscheduler(autoscheduler)
        translation = Translation(definition)
        pipeline = hl.Pipeline(translation.output)
        pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(autoscheduler, {"parallelism": str(threads)}))
        code = library.with_suffix(".o")
        pipeline.compile_to_object(str(code), translation.inputs, "pipeline", target)
        subprocess.run(["cc", "-shared", "-o", library, code, "-lm", "-lpthread"], check=True)
        code.unlink()
    return library


def prepare(library: Path, inputs: list[Array], like: Array, threads: int) -> tuple[Callable[[], None], Array]:
    """A call, and the array that it writes."""
    loaded = ctypes.CDLL(str(library))
    loaded.halide_set_num_threads(threads)
    arrays = [plain_copy(array) for array in [*inputs, np.zeros_like(like)]]
    buffers = [ctypes.pointer(raw_buffer(array)) for array in arrays]

    def call() -> None:
        if loaded.pipeline(*buffers) != 0:
            raise RuntimeError(f"{library.name} failed on {len(arrays)} tensors")

    return call, arrays[-1]
