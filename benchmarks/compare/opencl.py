"""The device on which the OpenCL peers run."""

from ctypes import CDLL, byref, c_uint, c_uint64, c_void_p

DEVICE_TYPE_GPU, DEVICE_TYPE_ALL = 4, 0xFFFFFFFF


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"OpenCL or CLBlast gave the error {status}")


def find_device(cl: CDLL) -> c_void_p:
    """As Weft chooses: the first GPU, or else the first device."""
    platforms, count, device = (c_void_p * 16)(), c_uint(), c_void_p()
    check(cl.clGetPlatformIDs(len(platforms), platforms, byref(count)))
    for kind in (DEVICE_TYPE_GPU, DEVICE_TYPE_ALL):
        for platform in platforms[: count.value]:
            if cl.clGetDeviceIDs(c_void_p(platform), c_uint64(kind), 1, byref(device), None) == 0:
                return device
    raise RuntimeError("there is no OpenCL device")
