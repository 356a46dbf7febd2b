"""Decodes a container's chunks in numpy, sharing nothing with the library."""

import json
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

WIDTHS = {
    "q4_1": 5120,
    "q4_0s": 5120,
    "q4_1f": 6144,
    "q4_k": 4736,
    "q8/split": 8704,
    "q8/col": 8704,
}


def mapped_entries(container: Path) -> dict[str, Bytes]:
    raw = np.memmap(container, np.uint8, "r")
    start = 8 + struct.unpack("<Q", raw[:8].tobytes())[0]
    header = json.loads(raw[8:start].tobytes())
    header.pop("__metadata__", None)
    return {name: raw[start:][slice(*entry["data_offsets"])] for name, entry in header.items()}


def entry_bytes(container: Path, name: str) -> Bytes:
    return np.array(mapped_entries(container)[name])


def widen(halves: Bytes) -> Floats:
    bits = np.ascontiguousarray(halves).view("<u2").astype("<u4")
    return np.frombuffer((bits << 16).tobytes(), np.float32).reshape(bits.shape)


def codes_and_planes(kind: str, chunks: Bytes) -> tuple[NDArray[np.int8], Floats, Floats]:
    """Of each chunk, in the order of its bytes."""
    if kind.startswith("q8"):
        scale = widen(chunks[:, :512])
        return chunks[:, 512:].view(np.int8), scale, 0 * scale
    if kind == "q4_k":
        packed = chunks[:, 512:4608]
        scale = np.tile(widen(chunks[:, 4608:4672]), 8) * chunks[:, :256].astype(np.float32)
        zero = np.tile(widen(chunks[:, 4672:]), 8) * chunks[:, 256:512].astype(np.float32)
    else:
        packed, planes = chunks[:, -4096:], chunks[:, :-4096].copy()
        scale, zero = np.hsplit(planes.view("<f4") if kind == "q4_1f" else widen(planes), 2)
    codes = np.stack([packed & 15, packed >> 4], axis=-1).astype(np.int8)
    return (codes ^ 8) - 8 if kind == "q4_0s" else codes, scale, zero


def decode_chunks(kind: str, raw: Bytes, stored_cols: int) -> Floats:
    """The whole matrix, padding included."""
    codes, scale, zero = codes_and_planes(kind, raw.reshape(-1, WIDTHS[kind]))
    if kind not in ("q4_k", "q8/col"):
        codes = codes.reshape(-1, 2, 256, 16).swapaxes(1, 2)
    tiles = codes.reshape(-1, 8, 32, 32) * scale.reshape(-1, 8, 1, 32) + zero.reshape(-1, 8, 1, 32)
    matrix: Floats = tiles.reshape(-1, stored_cols, 32).swapaxes(1, 2).reshape(-1, stored_cols)
    return matrix


def decode_16_rows(kind: str, raw: Bytes, cols: int) -> Floats:
    """A matrix of q4_1r16, q4_0r16 or q8r16: planes by group and row, then codes by column."""
    width, groups = {"q4_1r16": (1280, 4), "q4_0r16": (2304, 8), "q8r16": (4352, 8)}[kind]
    chunks = raw.reshape(-1, width)
    planes, packed = widen(chunks[:, :256]).reshape(len(chunks), -1, groups, 1, 16), chunks[:, 256:]
    nibbles = np.stack([packed & 15, packed >> 4], axis=-1).astype(np.int8)
    codes = {"q4_1r16": nibbles, "q4_0r16": (nibbles ^ 8) - 8}.get(kind, packed.view(np.int8))
    tiles = codes.reshape(-1, groups, 32, 16) * planes[:, 0] + planes[:, 1:].sum(1)
    matrix: Floats = tiles.reshape(-1, cols, 16).swapaxes(1, 2).reshape(-1, cols)
    return matrix
