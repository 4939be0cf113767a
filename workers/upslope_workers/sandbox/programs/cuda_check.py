"""Initialises CUDA through the driver's library, and prints how that went as one line of JSON."""

import ctypes
import json


def check() -> "dict[str, object]":
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"library_error": str(error)}
    count = ctypes.c_int(0)
    status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    name = ctypes.c_char_p()
    cuda.cuGetErrorName(status, ctypes.byref(name))
    return {"status": status, "status_name": (name.value or b"").decode(), "devices": count.value}


if __name__ == "__main__":
    print(json.dumps(check()))
