"""GGUFs of any size in any block type, drawn without a quantiser."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from family_models import Geometry, Layout
from numpy.typing import NDArray
from talking_models import Spec, Type, byte_tokenizer, matrix_shapes, metadata

Bytes = NDArray[np.uint8]

POOL_WEIGHTS = 1 << 19  # a larger matrix repeats itself

# Each fp16 field of a block: its offset, and a value that makes weights of about 0.02.
HALVES: dict[str, dict[int, float]] = {
    "Q4_0": {0: -4e-3},
    "Q4_1": {0: 4e-3, 2: -3e-2},
    "Q5_0": {0: -2e-3},
    "Q5_1": {0: 2e-3, 2: -3e-2},
    "Q8_0": {0: 3e-4},
    "Q2_K": {80: 2e-3, 82: 3e-3},
    "Q3_K": {108: 4e-4},
    "Q4_K": {0: 1e-4, 2: 7e-4},
    "Q5_K": {0: 5e-5, 2: 7e-4},
    "Q6_K": {208: 2e-5},
    "IQ4_NL": {0: 3e-4},
    "IQ4_XS": {0: 2e-5},
    "MXFP4": {},
}


@cache
def block_pool(kind: Type) -> Bytes:
    """Normal weights for a float type, and otherwise random codes under sound scales."""
    rng = np.random.default_rng(int(kind))
    if kind.name not in HALVES:
        weights = 0.02 * rng.standard_normal(POOL_WEIGHTS, np.float32)
        return np.frombuffer(gguf.quantize(weights, kind).tobytes(), np.uint8)
    per_block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (POOL_WEIGHTS // per_block, size), np.uint8)
    for at, typical in HALVES[kind.name].items():
        halves = (typical * rng.uniform(0.8, 1.2, (len(blocks), 1))).astype(np.float16)
        blocks[:, at : at + 2] = halves.view(np.uint8)
    if kind == Type.MXFP4:
        blocks[:, 0] = 118 + blocks[:, 0] % 4
    return blocks.ravel()


def write_qwen3(path: Path, spec: Spec, type_of: Callable[[str], Type]) -> Path:
    shapes: dict[str, tuple[int, ...]] = {"output_norm.weight": (spec.hidden,)}
    for name in ["token_embd"] if spec.tied else ["token_embd", "output"]:
        shapes[f"{name}.weight"] = (spec.vocab, spec.hidden)
    for layer in range(spec.layers):
        norms = {f"{name}_norm": (spec.hidden,) for name in ("attn", "ffn")}
        norms |= {f"attn_{name}_norm": (spec.head_dim,) for name in "qk"}
        for name, shape in (*norms.items(), *matrix_shapes(spec, layer).items()):
            shapes[f"blk.{layer}.{name}.weight"] = shape
    return write_blocks(path, metadata(spec) | {"general.architecture": spec.arch}, shapes, type_of)


def write_family(path: Path, geometry: Geometry, type_of: Callable[[str], Type]) -> Path:
    layout = Layout(geometry)
    keys = {key: getattr(value, "value", value) for key, value in layout.metadata().items()}
    arch = keys["general.architecture"]
    keys[f"{arch}.context_length"] = keys[f"{arch}.rope.scaling.original_context_length"] = 4096
    for key in [key for key in keys if "key_length" in key]:  # llama.cpp wants these spelt out
        for other in "attention.value_length", "rope.dimension_count":
            keys.setdefault(key.replace("attention.key_length", other), keys[key])
    return write_blocks(path, keys | byte_tokenizer(geometry.vocab), layout.shapes, type_of)


def write_blocks(
    path: Path,
    keys: dict[str, Any],
    shapes: Mapping[str, Sequence[int]],
    type_of: Callable[[str], Type],
) -> Path:
    """`type_of` gives a matrix's type from its name. One tensor is in memory at a time."""
    writer = gguf.GGUFWriter(path, keys.pop("general.architecture"))
    for key, value in keys.items():
        tag = gguf.GGUFValueType.UINT32 if type(value) is int else None
        writer.add_key_value(key, value, tag or gguf.GGUFValueType.get_type(value))
    payloads = []
    for name, dims in shapes.items():
        kind = type_of(name) if len(dims) == 2 and dims[1] % 32 == 0 else Type.F32
        byte_shape = gguf.quant_shape_to_byte_shape(dims, kind)
        size = int(np.prod(byte_shape))
        writer.add_tensor_info(name, byte_shape, np.dtype(np.uint8), size, kind)
        pool = np.ones(1, np.float32).view(np.uint8) if "rope" in name else block_pool(kind)
        payloads.append((pool, size))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for pool, size in payloads:
        writer.write_tensor_data(np.resize(pool, size))
    writer.close()
    return path
