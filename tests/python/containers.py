"""Takes a container apart and puts one together, so that a test can look inside or do harm."""

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Entry:
    dtype: str
    shape: list[int]
    data: bytearray


def read_container(path: Path) -> dict[str, Entry]:
    """The entries in file order."""
    raw = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    header = json.loads(raw[8:start])
    header.pop("__metadata__", None)
    return {
        name: Entry(e["dtype"], e["shape"], bytearray(raw[start:][slice(*e["data_offsets"])]))
        for name, e in header.items()
    }


def write_container(path: Path, entries: dict[str, Entry]) -> Path:
    """Writes the header as the vendor's converter does."""
    header, end = {}, 0
    for name, entry in entries.items():
        begin, end = end, end + len(entry.data)
        header[name] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": [begin, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(
        struct.pack("<Q", len(text)) + text + b"".join(e.data for e in entries.values())
    )
    return path


def edit_json(path: Path, change: Callable[[Any], object]) -> None:
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content, indent=2))
