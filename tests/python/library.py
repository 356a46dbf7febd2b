"""The shared library through ctypes, declared as a binding's author would from the headers."""

import ctypes as c
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from hf_folder import Tensors
from program import PROGRAM

LIBRARY = PROGRAM.with_name("libnpupack.so")
Notice = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)
Emit = c.CFUNCTYPE(None, c.c_void_p, c.c_void_p, c.c_size_t)
Tokens = c.POINTER(c.c_uint32)


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Sized(c.Structure):
    """Takes strings and paths for `const char *`."""

    def __init__(self, **values: Any) -> None:
        texts = {name for name, kind, *_ in self._fields_ if kind is c.c_char_p}
        values |= {name: str(values[name]).encode() for name in texts & values.keys()}
        super().__init__(size=c.sizeof(self), **values)


class Error(c.Structure):
    _fields_ = fields((c.c_int, "status"), (c.c_char * 4096, "message"))


class Options(Sized):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.c_void_p, "progress progress_user"),
        (c.c_int, "threads"),
        (c.c_bool, "force dry_run pad clamp round_scale allow_incomplete list_tensors"),
        (c.c_int, "q2_0_group"),
        (c.c_char_p, "target encoding layout like rules quantiser from_layout"),
        (Notice, "notice"),
        (c.c_void_p, "notice_user"),
        (c.c_char_p, "weight_layout imatrix calibration_text"),
        (c.c_uint64, "memory"),
        (c.c_uint32, "calibration_tokens"),
        (c.c_bool, "calibrate"),
        (c.POINTER(c.c_char_p), "adapters"),
        (c.c_size_t, "adapter_count"),
        (c.c_char_p, "install install_base flm_dir tower"),
    )


class Conversion(Sized):
    _fields_ = fields(
        (c.c_size_t, "size"), (c.c_char_p, "input output source to tensor"), (c.c_uint32, "k n")
    )


class Export(Sized):
    _fields_ = fields((c.c_size_t, "size"), (c.c_char_p, "path dir dtype"))


class Install(Sized):
    _fields_ = fields((c.c_size_t, "size"), (c.c_char_p, "dir tag base flm_dir runtime"))


class Generate(Sized):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.c_char_p, "path text"),
        (c.c_size_t, "text_size"),
        (Tokens, "tokens"),
        (c.c_size_t, "token_count"),
        (c.c_uint32, "max_tokens"),
        (c.c_bool, "in_float ignore_stops"),
        (c.c_double, "temperature"),
        (c.c_uint64, "seed"),
        (c.c_char_p, "logits_path"),
        (Emit, "emit"),
        (c.c_void_p, "emit_user"),
        (c.c_uint32, "top_k"),
        (c.c_double, "top_p min_p"),
        (c.c_char_p, "as_"),
    )


class Chat(Sized):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.c_char_p, "path system messages text"),
        (c.c_uint32, "max_tokens"),
        (c.c_bool, "no_think in_float"),
        (c.c_char_p, "as_"),
        (c.c_void_p, "temperature top_p min_p top_k"),
        (c.c_uint64, "seed"),
        (Emit, "emit"),
        (c.c_void_p, "ask user"),
    )


class Evaluate(Sized):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.c_char_p, "path source text"),
        (c.c_size_t, "text_size"),
        (c.c_char_p, "text_name"),
        (Tokens, "tokens"),
        (c.c_size_t, "token_count"),
        (c.c_uint32, "window"),
        (c.c_bool, "in_float by_layer has_max_kl"),
        (c.c_double, "max_kl"),
        (c.c_char_p, "as_"),
    )


class FailureError(Exception):
    """A call's status and message, and its report if it gave one."""

    def __init__(self, error: Error, report: Any = None) -> None:
        super().__init__(error.message.decode())
        self.status, self.report = error.status, report


def load() -> c.CDLL:
    library = c.CDLL(str(LIBRARY))
    library.npk_version.restype = library.npk_model_tensor_name.restype = c.c_char_p
    library.npk_model_tensor_count.restype = c.c_size_t
    library.npk_quantise.restype = c.c_float
    return library


def as_argument(value: Any) -> Any:
    if isinstance(value, c.Structure):
        return c.byref(value)
    if hasattr(value, "ctypes"):
        return c.c_void_p(value.ctypes.data)
    return str(value).encode() if isinstance(value, str) or hasattr(value, "parent") else value


def call(name: str, *args: Any) -> None:
    """For a function whose last argument is the error."""
    error = Error()
    if getattr(load(), name)(*map(as_argument, args), c.byref(error)):
        raise FailureError(error)


def command(name: str, *args: Any, options: Options | None = None) -> Any:
    """For one that ends in options, report and error. Returns the report."""
    library, error, text = load(), Error(), c.c_char_p()
    arguments = map(as_argument, (*args, options))
    status = getattr(library, name)(*arguments, c.byref(text), c.byref(error))
    report = json.loads(text.value) if text.value else None
    library.npk_report_free(text)
    if status:
        raise FailureError(error, report)
    return report


def read_model(path: Path, adapters: Sequence[Path] = ()) -> Tensors:
    """In runs of rows that are no whole bands."""
    lib, model, tensors = load(), c.c_void_p(), {}
    names = (c.c_char_p * len(adapters))(*map(bytes, adapters))
    call("npk_model_open", path, Options(adapters=names, adapter_count=len(names)), c.byref(model))
    for index in range(lib.npk_model_tensor_count(model)):
        name = lib.npk_model_tensor_name(model, c.c_size_t(index)).decode()
        rows, cols = c.c_uint32(), c.c_uint32()
        call("npk_model_tensor_shape", model, name, c.byref(rows), c.byref(cols))
        tensors[name] = np.empty((rows.value, cols.value), np.float32)
        for first in range(0, rows.value, 50):
            part = tensors[name][first : first + 50]
            call("npk_model_read_rows", model, name, first, len(part), part)
    lib.npk_model_close(model)
    return tensors
