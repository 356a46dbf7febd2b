"""A model's tensors as numpy arrays."""

import ctypes as c
import weakref
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ._library import Failure, call, library
from ._request import Flag, Path, Progress, encode, request


class Model(Mapping[str, NDArray[np.float32]]):
    """Any input of `import_model`, as a mapping from a tensor's name to its [rows, columns].

    Rows are in Hugging Face order, without padding or fold, and a vector is one row. A tensor is
    decoded each time that it is asked for. The files close with the last reference to the model.

    The flags are `lora`, `allow_incomplete`, `target`, `encoding`, `clamp`, `round_scale`,
    `q2_0_group`, `rules` and `flm`.
    """

    def __init__(self, path: Path, *, progress: Progress | None = None, **flags: Flag) -> None:
        self._handle, failure = c.c_void_p(), Failure()
        weakref.finalize(self, library.npk_model_close, self._handle).atexit = False
        with request([path], flags, progress) as asked:
            status = library.npk_python_model_open(asked, c.byref(self._handle), failure)
        if status:
            raise failure.exception(status)
        self._names = dict.fromkeys(
            library.npk_model_tensor_name(self._handle, index).decode()
            for index in range(library.npk_model_tensor_count(self._handle))
        )

    def __copy__(self) -> "Model":
        return self  # a copy would outlive the handle

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        return self.rows(name)

    def shape(self, name: str) -> tuple[int, int]:
        """Rows and columns, without reading them."""
        if name not in self:
            raise KeyError(name)
        rows, cols = c.c_uint32(), c.c_uint32()
        call("npk_model_tensor_shape", self._handle, encode(name), c.byref(rows), c.byref(cols))
        return rows.value, cols.value

    def rows(self, name: str, start: int = 0, stop: int | None = None) -> NDArray[np.float32]:
        """`model[name][start:stop]`, reading only those rows."""
        count, cols = self.shape(name)
        rows = range(count)[start:stop]
        out = np.empty((len(rows), cols), np.float32)
        call("npk_model_read_rows", self._handle, encode(name), rows.start, len(rows), out.ctypes)
        return out
