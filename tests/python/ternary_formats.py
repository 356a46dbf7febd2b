"""A second reading of the ternary formats, in numpy, that shares nothing with the product."""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

EXTENSIONS = {"t2s1": ".t2s", "t2s2": ".t2s", "pb16i": ".pb16i"}


def fields(data: Bytes, bits: int) -> NDArray[np.int8]:
    """Each byte's fields, lowest first, along a new last axis."""
    parts = [(data >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, axis=-1).astype(np.int8)


def read_t2(tiles: Bytes) -> Floats:
    """Weights from tiles of shape [N / 32, K / 256, 2176]."""
    bands, across, _ = tiles.shape
    codes = fields(tiles[..., :2048], 2).reshape(bands, across, 32, 2, 128) - 1
    scales = tiles[..., 2048:].copy().view("<f2").reshape(bands, across, 32, 2, 1)
    weights = codes * scales.astype(np.float32)
    return np.asarray(weights.swapaxes(1, 2).reshape(bands * 32, across * 256), np.float32)


def read_image(folder: Path, stem: str, layout: str) -> Floats:
    """Weights [N, K] from an image and its side table."""
    data = np.fromfile(folder / (stem + EXTENSIONS[layout]), np.uint8)
    e_ref = np.frombuffer((folder / f"{stem}.ref").read_bytes()[:-1], "<i2")
    # Each branch gives [tile, row / 16, row % 16, k / 16, k % 16].
    if layout == "pb16i":
        tiles = data.reshape(-1, 4608)
        codes = ((fields(tiles[:, :4096], 4) ^ 8) - 8).reshape(-1, 16, 2, 16, 16)
        codes = codes.transpose(0, 2, 4, 1, 3)
        multipliers = tiles[:, 4096:].copy().view("<i2").reshape(-1, 2, 8, 16)
    else:
        tiles = data.reshape(-1, 2176)
        codes = fields(tiles[:, :2048], 2) - 1
        if layout == "t2s1":
            codes = codes.reshape(-1, 2, 16, 16, 16).transpose(0, 1, 4, 2, 3)
        else:
            codes = codes.reshape(-1, 2, 16, 8, 8, 2, 2).transpose(0, 1, 4, 6, 2, 5, 3)
        multipliers = tiles[:, 2048:].copy().view("<i2").reshape(-1, 2, 2, 16)
    runs = multipliers.shape[2]
    weights = codes.reshape(-1, 2, 16, runs, 256 // runs).astype(np.float32)
    weights *= multipliers.transpose(0, 1, 3, 2)[..., None]
    rows = len(e_ref)
    weights = weights.reshape(8, -1, rows // 1024, 4, 32, 256).transpose(0, 3, 2, 4, 1, 5)
    return np.asarray(weights.reshape(rows, -1) * np.exp2(e_ref[:, None]), np.float32)


def read_signs(path: Path) -> dict[int, Floats]:
    """The vectors of a sign table, by width."""
    raw = path.read_bytes()
    magic, count = struct.unpack_from("<4sI", raw)
    assert magic == b"HAD1"
    values = np.frombuffer(raw, "<f4", offset=8 + 8 * count)
    pairs = struct.iter_unpack("<II", raw[8 : 8 + 8 * count])
    return {width: values[offset : offset + width] for width, offset in pairs}


def unrotate(rows: Floats, signs: Floats, block: int) -> Floats:
    """The true rows of a matrix that is stored rotated, by way of the whole Hadamard matrix."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < block:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    mixed = (rows.reshape(-1, block) @ matrix).reshape(rows.shape)
    return np.asarray(mixed * signs / np.sqrt(block), np.float32)


def flip_bits(path: Path, offset: int, mask: int = 1) -> None:
    """Changes one byte in place; a second call changes it back."""
    with path.open("r+b") as file:
        file.seek(offset, 0 if offset >= 0 else 2)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ mask]))


def files_of(folder: Path) -> dict[str, bytes]:
    """Everything under a folder, hidden files included."""
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
