"""Imports a pack and decodes the container with numpy alone."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from program import refusal, run
from ryzen_packs import Floats, Model


def decode_q4_1f(raw: Any, rows: int, cols: int) -> Floats:
    """Chunks of 32 x 256: f32 scales, f32 zeros, then nibbles by half, column and row."""
    chunks = raw.reshape(-1, -(-cols // 256), 6144)
    planes = chunks[..., :2048].copy().view(np.float32).reshape(*chunks.shape[:2], 2, 8, 32)
    scale, zero = np.repeat(planes.transpose(2, 0, 4, 1, 3), 32, -1).astype(np.float64)
    nibbles = np.stack([chunks[..., 2048:] & 15, chunks[..., 2048:] >> 4], -1)
    codes = nibbles.reshape(*chunks.shape[:2], 2, 256, 16).transpose(0, 2, 4, 1, 3)
    weights = (codes.reshape(scale.shape) * scale + zero).reshape(len(chunks) * 32, -1)
    assert not weights[rows:].any() and not weights[:, cols:].any(), "padding must decode to 0"
    exact: Floats = weights[:rows, :cols].astype(np.float32)
    return exact


class Container:
    def __init__(self, folder: Path) -> None:
        self.bytes = np.memmap(folder / "model.q4nx", np.uint8, "r")
        self.start = 8 + int(self.bytes[:8].view(np.uint64)[0])
        self.header = json.loads(self.bytes[8 : self.start].tobytes())
        self.metadata = self.header.pop("__metadata__", None)
        self.config = json.loads((folder / "config.json").read_text())

    def decode(self, name: str, shape: tuple[int, ...]) -> Floats:
        entry = self.header[name]
        raw = np.array(self.bytes[self.start :][slice(*entry["data_offsets"])])
        if entry["dtype"] == "I8":
            return decode_q4_1f(raw, *shape)
        values = (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return values.reshape(entry["shape"])[: shape[0]]


def imported(pack: Path, *flags: object, env: dict[str, str] | None = None) -> Container:
    out = pack.with_name(pack.name + "-out")
    run("import", pack, "-o", out, "--force", *flags, env=env)
    return Container(out)


def assert_exact(container: Container, model: Model) -> None:
    expected = model.tensors()
    assert set(container.header) == set(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(container.decode(name, values.shape), values, name)


def assert_refused(pack: Path, *words: object, flags: tuple[object, ...] = ()) -> None:
    """The import fails with status 3, says each of `words`, and leaves nothing behind."""
    before = set(pack.parent.iterdir())
    message = refusal("import", pack, "-o", pack.parent / "refused", *flags)
    assert [word for word in words if str(word) not in message] == [], message
    assert set(pack.parent.iterdir()) == before


def edit_json(path: Path, **changes: object) -> None:
    """A value of None becomes null, which counts as absent."""
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def patch(path: Path, offset: int, data: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(offset, 0 if offset >= 0 else 2)
        file.write(data)


def rules_flag(folder: Path, row: list[int]) -> tuple[str, Path]:
    path = folder / "rules.txt"
    path.write_text(f"# measured\n{' '.join(map(str, row))}\n")
    return "--rules", path
