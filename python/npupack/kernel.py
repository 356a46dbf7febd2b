"""Ternary matrices in memory: their bytes, and their exact products."""

import ctypes as c
import weakref
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import Options, call, library
from ._request import encode
from .commands import convert
from .errors import UsageError

Format = Literal["t2", "t2s2", "t2s1", "pb16i"]
_Item = TypeVar("_Item", bound=np.generic)
_GROUP = 128  # weights that share a scale


def _checked(name: str, value: ArrayLike, item: type[_Item], *shape: int | None) -> NDArray[_Item]:
    """`value` as C may read it: contiguous and aligned. None in `shape` stands for any length."""
    array = np.asarray(value)
    if not np.can_cast(array.dtype, item):
        raise UsageError(f"`{name}` is {array.dtype}; expected {item.__name__}")
    if array.ndim != len(shape) or any(
        wanted not in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    ):
        expected = str(shape).replace("None", "any")
        raise UsageError(f"`{name}` has the shape {array.shape}; expected {expected}")
    return np.require(array, item, ("C", "A"))


def _signs(signs: ArrayLike | None, count: int) -> object:
    return None if signs is None else _checked("signs", signs, np.float32, count).ctypes


class Weights:
    """A packed matrix of `n` rows by `k` weights. `ref` is an image's side table; t2 has none."""

    def __init__(self, format: Format, k: int, n: int, tiles: bytes, ref: bytes = b"") -> None:
        # C borrows these bytes and trusts this shape, so they cannot be set afterwards.
        self._format, self._k, self._n = format, k, n
        self._tiles, self._ref = bytes(tiles), bytes(ref)
        self._handle = c.c_void_p()
        weakref.finalize(self, library.npk_weights_close, self._handle).atexit = False
        buffers = self._tiles, len(self._tiles), self._ref or None, len(self._ref)
        call("npk_weights_open", encode(format), k, n, *buffers, None, c.byref(self._handle))

    def __reduce__(self) -> tuple[object, ...]:
        return Weights, (self._format, self._k, self._n, self._tiles, self._ref)

    @property
    def tiles(self) -> bytes:
        return self._tiles

    @property
    def ref(self) -> bytes:
        return self._ref

    def matmul(self, a: ArrayLike, *, threads: int = 0) -> NDArray[np.int64]:
        """The exact sums [m, n] of int8 `a` [m, k] times the codes and their multipliers."""
        a = _checked("a", a, np.int8, None, self._k)
        sums = np.empty((len(a), self._n), np.int64)
        call("npk_matmul", self._handle, a.ctypes, len(a), sums.ctypes, Options(threads))
        return sums

    def project(
        self, x: ArrayLike, *, block: int = 0, signs: ArrayLike | None = None, threads: int = 0
    ) -> NDArray[np.float32]:
        """Floats [m, k] to [m, n]: rotated unless `block` is 0, quantised, multiplied, scaled."""
        x = _checked("x", x, np.float32, None, self._k)
        y = np.empty((len(x), self._n), np.float32)
        rotation = _signs(signs, self._k), block
        call("npk_project", self._handle, x.ctypes, len(x), *rotation, y.ctypes, Options(threads))
        return y


def pack(codes: ArrayLike, scales: ArrayLike, format: Format = "t2") -> Weights:
    """Packs int8 `codes` [n, k] of -1, 0 and 1 under float16 `scales` [n, k / 128]."""
    codes = _checked("codes", codes, np.int8, None, None)
    n, k = codes.shape
    size = c.c_size_t()
    call("npk_python_t2_size", k, n, c.byref(size))
    scales = _checked("scales", scales, np.float16, n, k // _GROUP)
    tiles = np.zeros(size.value, np.uint8)
    call("npk_python_t2", codes.ctypes, scales.ctypes, k, n, tiles.ctypes)
    if format == "t2":
        return Weights(format, k, n, tiles.tobytes())
    with TemporaryDirectory() as folder:
        t2, image = Path(folder, "codes"), Path(folder, "image")
        tiles.tofile(t2)
        report = convert(t2, image, from_="t2", to=format, K=k, N=n)
        return Weights(format, k, n, image.read_bytes(), Path(report["ref"]).read_bytes())


def quantise(x: ArrayLike) -> tuple[NDArray[np.int8], float]:
    """One row of floats as int8 `q` and a `scale`, so that `x` is about `q * scale`."""
    x = _checked("x", x, np.float32, None)
    q = np.empty(len(x), np.int8)
    return q, library.npk_quantise(x.ctypes, len(x), q.ctypes)


def hadamard(
    x: ArrayLike, block: int, signs: ArrayLike | None = None, *, inverse: bool = False
) -> NDArray[np.float32]:
    """One row under a folded model's rotation, H(signs * x), or its inverse, signs * H(x)."""
    x = _checked("x", x, np.float32, None).copy()
    name = "npk_hadamard_inverse" if inverse else "npk_hadamard"
    call(name, x.ctypes, len(x), _signs(signs, len(x)), block)
    return x
