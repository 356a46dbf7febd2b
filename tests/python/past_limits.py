"""Files that are just past each of the stated limits, with the words of their refusals."""

import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raw_files import F32, Gguf, Tensor, Typed, framed, string

MOST_TENSORS, MOST_HEADER_BYTES = 1 << 18, 64 << 20


def sparse(path: Path, start: bytes, size: int = 1 << 30) -> Path:
    with path.open("wb") as file:
        file.write(start)
        file.truncate(max(size, len(start)))
    return path


def gguf_start(tensors: int, keys: int, value: bytes = b"") -> bytes:
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + string("key") + value


def gguf(keys: dict[str, Any], name: str = "w", dims: tuple[int, ...] = (1,)) -> bytes:
    return Gguf(keys, {name: Tensor(dims, F32, bytes(4))}).to_bytes()


def nested(depth: int) -> Any:
    return [nested(depth - 1)] if depth else 1


def entry(name: str, shape: str = "0") -> str:
    return f'"{name}":{{"dtype":"I8","shape":[{shape}],"data_offsets":[0,0]}}'


def container(*members: str) -> bytes:
    return framed(("{" + ",".join(members) + "}").encode())


def folder(path: Path, name: str, text: str) -> Path:
    path.mkdir()
    (path / "model.safetensors").write_bytes(container(entry("w")))
    (path / name).write_text(text)
    return path


def index(path: Path, tensors: int, shards: int) -> Path:
    weight_map = {f"t{i}": f"s{i % shards}" for i in range(tensors)}
    return folder(path, "model.safetensors.index.json", json.dumps({"weight_map": weight_map}))


def file(content: Callable[[], bytes]) -> Callable[[Path], Path]:
    return lambda path: sparse(path, content())


PAST_LIMITS: dict[str, tuple[Callable[[Path], Path], str]] = {
    "GGUF tensors": (file(lambda: gguf_start(MOST_TENSORS + 1, 0)), "limit is 262144"),
    "GGUF keys": (file(lambda: gguf_start(0, 65537)), "limit is 65536"),
    "GGUF string": (
        file(lambda: gguf_start(0, 1, struct.pack("<IQ", 8, MOST_HEADER_BYTES))),
        "limit of 67108864",
    ),
    "GGUF numbers": (
        file(lambda: gguf_start(0, 1, struct.pack("<IIQ", 9, 10, 1 << 61))),
        "limit of 67108864",
    ),
    "GGUF strings": (
        file(lambda: gguf_start(0, 2, struct.pack("<IIQ", 9, 8, (1 << 22) + 1))),
        "limit is 4194304",
    ),
    "GGUF nesting": (file(lambda: gguf({"key": nested(9)})), "limit is 8"),
    "GGUF name": (file(lambda: gguf({}, "w" * 1025)), "limit is 1024"),
    "GGUF rank": (file(lambda: gguf({}, dims=(1,) * 5)), "limit is 4"),
    "GGUF parts": (file(lambda: gguf({"split.count": Typed("H", 1001)})), "limit is 1000"),
    "header": (
        file(lambda: struct.pack("<Q", MOST_HEADER_BYTES + 1) + b"{"),
        "limit is 67108864",
    ),
    "tensors": (
        file(lambda: container(*(entry(f"{i:0190}") for i in range(MOST_TENSORS + 1)))),
        "limit is 262144",
    ),
    "name": (file(lambda: container(entry("w" * 1025))), "limit is 1024"),
    "rank": (file(lambda: container(entry("w", "0," * 8 + "0"))), "limit is 8"),
    "nesting": (file(lambda: container('"__metadata__":' + "[" * 100_000)), "64 levels"),
    "metadata bytes": (
        file(lambda: container('"__metadata__":{"a":"' + "x" * (8 << 20) + '"}')),
        "limit is 8388608",
    ),
    "metadata objects": (
        file(lambda: container('"__metadata__":{"a":[' + "{}," * 2_000_000 + "0]}")),
        "",
    ),
    "shards": (lambda path: index(path, 1001, 1001), "limit is 1000"),
    "index tensors": (lambda path: index(path, MOST_TENSORS + 1, 1), "limit is 262144"),
    "config objects": (
        lambda path: folder(path, "config.json", '{"a":[' + "{}," * 2_000_000 + "0]}"),
        "",
    ),
}
