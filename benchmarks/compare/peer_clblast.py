"""CLBlast's f32 matrix product."""

from collections.abc import Callable
from ctypes import CDLL, byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np
from cases import Case, Files, Timing, median_microseconds
from opencl import check, find_device

MEM_COPY_HOST_PTR = 32
ROW_MAJOR, NOT_TRANSPOSED = 101, 111


def create(function: Any, *arguments: object) -> c_void_p:
    status = c_int()
    function.restype = c_void_p
    handle = c_void_p(function(*arguments, byref(status)))
    check(status.value)
    return handle


def measure(_case: Case, files: Files, _peers: list[str], take_turn: Callable[[], None]) -> dict[str, Timing | str]:
    cl, blas = CDLL("libOpenCL.so.1"), CDLL("libclblast.so.1")
    device = find_device(cl)
    context = create(cl.clCreateContext, None, 1, byref(device), None, None)
    queue = create(cl.clCreateCommandQueue, context, device, c_uint64(0))
    a, b = files.inputs()
    c = np.zeros_like(a)
    size, zero = c_size_t(len(a)), c_size_t(0)

    def matrix(values: Any) -> tuple[c_void_p, c_size_t, c_size_t]:
        data = c_size_t(values.nbytes), c_void_p(values.ctypes.data)
        return create(cl.clCreateBuffer, context, c_uint64(MEM_COPY_HOST_PTR), *data), zero, size

    result = matrix(c)
    arguments = (size, size, size, c_float(1), *matrix(a), *matrix(b), c_float(0), *result, byref(queue), None)

    def run() -> None:
        check(blas.CLBlastSgemm(ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, *arguments))
        check(cl.clFinish(queue))

    run()
    take_turn()
    us = median_microseconds(run)
    check(cl.clEnqueueReadBuffer(queue, result[0], 1, zero, c_size_t(c.nbytes), c_void_p(c.ctypes.data), 0, None, None))
    return {"clblast": Timing(us, files.error(c))}
