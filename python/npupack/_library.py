"""The C functions and structs, as include/npupack/ and python/bridge.h declare them."""

import ctypes as c
import os
from importlib.resources import files

from .errors import Error

_NAME = "libnpupack_python" + (".dll" if os.name == "nt" else ".so")
library = c.CDLL(str(files("npupack") / _NAME))  # CDLL releases the GIL in every call
_ERRORS = {kind.status: kind for kind in Error.__subclasses__()}


class Failure(c.Structure):
    _fields_ = (("status", c.c_int), ("message", c.c_char * 4096))

    def exception(self, status: int) -> Error:
        return _ERRORS[status](self.message.decode(errors="replace"))


class Options(c.Structure):
    """The start of npk_options, which is all that the kernels read."""

    _fields_ = (("size", c.c_size_t), ("progress", c.c_void_p * 2), ("threads", c.c_int))

    def __init__(self, threads: int) -> None:
        super().__init__(size=c.sizeof(self), threads=threads)


class Event(c.Structure):
    _fields_ = (
        ("notice", c.c_char_p),
        ("stage", c.c_char_p),
        ("done", c.c_uint64),
        ("total", c.c_uint64),
    )


Listener = c.CFUNCTYPE(c.c_bool, c.POINTER(Event))


class Request(c.Structure):
    _fields_ = (
        ("operands", c.POINTER(c.c_char_p)),
        ("flags", c.POINTER(c.c_char_p)),
        ("listen", Listener),
    )


def _declare() -> None:
    text, ptr, size, u32, status = c.c_char_p, c.c_void_p, c.c_size_t, c.c_uint32, c.c_int
    options, request, err = c.POINTER(Options), c.POINTER(Request), c.POINTER(Failure)
    for name, (result, *arguments) in {
        "npk_version": (text,),
        "npk_report_free": (None, ptr),
        "npk_model_close": (None, ptr),
        "npk_model_tensor_count": (size, ptr),
        "npk_model_tensor_name": (text, ptr, size),
        "npk_model_tensor_shape": (status, ptr, text, ptr, ptr, err),
        "npk_model_read_rows": (status, ptr, text, u32, u32, ptr, err),
        "npk_weights_open": (status, text, size, size, ptr, size, ptr, size, options, ptr, err),
        "npk_weights_close": (None, ptr),
        "npk_matmul": (status, ptr, ptr, size, ptr, options, err),
        "npk_project": (status, ptr, ptr, size, ptr, size, ptr, options, err),
        "npk_quantise": (c.c_float, ptr, size, ptr),
        "npk_hadamard": (status, ptr, size, ptr, size, err),
        "npk_hadamard_inverse": (status, ptr, size, ptr, size, err),
        "npk_python_command": (status, text, request, ptr, err),
        "npk_python_model_open": (status, request, ptr, err),
        "npk_python_t2_size": (status, size, size, ptr, err),
        "npk_python_t2": (status, ptr, ptr, size, size, ptr, err),
    }.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments


_declare()


def call(name: str, *arguments: object) -> None:
    """Calls a function whose last argument is the error, and raises that."""
    failure = Failure()
    if status := getattr(library, name)(*arguments, failure):
        raise failure.exception(status)
