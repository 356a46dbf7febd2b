"""Random codes in each quantising tool's layout, with the values that they stand for."""

import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from hf_folder import Checkpoint, Tensors, write_tokenizer
from numpy.typing import NDArray

Array = NDArray[Any]
Module = tuple[Tensors, Array]  # the tensors by the ends of their names, and the matrix
GROUP = 128
DTYPES = {"float32": "F32", "float16": "F16", "int32": "I32", "uint32": "U32", "int8": "I8"}
DTYPES |= {"uint8": "U8", "uint16": "BF16", "bool": "F8_E4M3"}  # numpy lacks the last two


def words(fields: Array, order: tuple[int, ...] = tuple(range(8))) -> Array:
    """Eight nibbles of the last axis to a word."""
    eights = fields.reshape(*fields.shape[:-1], -1, 8)[..., order].astype(np.uint8)
    return np.ascontiguousarray(eights[..., ::2] | eights[..., 1::2] << 4).view("<i4")[..., 0]


def integers(rows: int, cols: int, symmetric: bool = False) -> tuple[Array, Array, Array, Array]:
    random = np.random.default_rng(rows + cols)
    codes = random.integers(0, 16, (rows, cols), np.uint8)
    zeros = random.integers(*((8, 9) if symmetric else (6, 10)), (rows, cols // GROUP), np.uint8)
    scales = random.uniform(0.002, 0.006, zeros.shape).astype(np.float16)
    steps = codes.astype(np.float32) - zeros.repeat(GROUP, 1)
    return codes, zeros, scales, steps * scales.repeat(GROUP, 1)


def gptq(rows: int, cols: int) -> Module:
    codes, zeros, scales, values = integers(rows, cols, symmetric=True)
    parts = {"qweight": words(codes).T, "qzeros": words(zeros.T - 1), "scales": scales.T}
    return parts | {"g_idx": np.arange(cols, dtype=np.int32) // GROUP}, values


def awq(rows: int, cols: int) -> Module:
    codes, zeros, scales, values = integers(rows, cols)
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    parts = {"qweight": words(codes.T, order), "qzeros": words(zeros.T, order)}
    return parts | {"scales": scales.T}, values


def compressed_tensors(rows: int, cols: int) -> Module:
    codes, zeros, scales, values = integers(rows, cols)
    parts = {"weight_packed": words(codes), "weight_zero_point": words(zeros.T).T}
    return parts | {"weight_scale": scales}, values


def mlx(rows: int, cols: int) -> Module:
    codes, _, scales, values = integers(rows, cols, symmetric=True)
    return {"weight": words(codes).view("<u4"), "scales": scales, "biases": -8 * scales}, values


def fp8(rows: int, cols: int) -> Module:
    random = np.random.default_rng(rows + cols)
    codes = random.integers(0, 256, (rows, cols), np.uint8) & 0x9F | 0x40
    scales = random.uniform(0.001, 0.002, (-(-rows // GROUP), cols // GROUP)).astype(np.float32)
    byte = np.arange(256)
    levels = np.ldexp((8 + byte % 8) * (1 - byte // 128 * 2), byte // 8 % 16 - 10)
    values = levels.astype(np.float32)[codes] * scales.repeat(GROUP, 0).repeat(GROUP, 1)[:rows]
    return {"weight": codes.view(bool), "weight_scale_inv": scales}, values


def nf4(rows: int, cols: int) -> Module:
    random = np.random.default_rng(rows + cols)
    codes = random.integers(0, 16, rows * cols, np.uint8)
    scales = random.uniform(0.02, 0.06, rows * cols // 64).astype(np.float32)
    levels = (np.linspace(-1, 1, 16) ** 3).astype(np.float32)
    state = json.dumps({"blocksize": 64, "shape": [rows, cols]}).encode()
    parts = {"weight": (codes[::2] << 4 | codes[1::2])[:, None], "weight.absmax": scales}
    parts["weight.quant_state.bitsandbytes__nf4"] = np.frombuffer(state, np.uint8)
    values = (levels[codes] * scales.repeat(64)).reshape(rows, cols)
    return parts | {"weight.quant_map": levels}, values


TOOLS: dict[str, Callable[[int, int], Module]] = {"gptq": gptq, "awq": awq, "mlx": mlx, "fp8": fp8}
TOOLS |= {"compressed-tensors": compressed_tensors, "bitsandbytes": nf4}


def framed(tensors: Tensors) -> list[bytes]:
    """A safetensors file, in pieces."""
    header, end = {}, 0
    for name, array in tensors.items():
        span = [end, end := end + array.nbytes]
        header[name] = {
            "dtype": DTYPES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": span,
        }
    text = json.dumps(header).encode()
    return [struct.pack("<Q", len(text)), text, *(array.tobytes() for array in tensors.values())]


def quantise(model: Checkpoint, tool: str) -> tuple[dict[str, Any], Tensors]:
    """The config and the tensors. The model's layer matrices become those that the codes give."""
    stored, made = {}, {}
    for name, values in model.tensors.items():
        if not name.endswith("_proj.weight"):
            stored[name] = values
            continue
        if values.shape not in made:
            made[values.shape] = TOOLS[tool](*values.shape)
        parts, model.tensors[name] = made[values.shape]
        stored |= {name.removesuffix("weight") + end: part for end, part in parts.items()}
    settings = {"quant_method": tool, "bits": 4, "group_size": GROUP}
    settings |= {"weight_block_size": [GROUP, GROUP]} if tool == "fp8" else {}
    return model.config | {"quantization_config": settings}, stored


def save(folder: Path, config: dict[str, Any], tensors: Tensors, adapter: bool = False) -> Path:
    folder.mkdir()
    (folder / ("adapter_config.json" if adapter else "config.json")).write_text(json.dumps(config))
    with (folder / f"{'adapter_' * adapter}model.safetensors").open("wb") as file:
        file.writelines(framed(tensors))
    if not adapter:
        write_tokenizer(folder)
    return folder


def lora(model: Checkpoint, rank: int, seed: int = 0) -> tuple[dict[str, Any], Tensors]:
    """An adapter on every layer matrix, with the scale 2."""
    random, pairs = np.random.default_rng(seed), {}
    for name, values in model.tensors.items():
        if "proj" in name and name.endswith(".weight") and values.ndim == 2:
            stem = "base_model.model." + name.removesuffix(".weight")
            for half, shape in ("A", (rank, values.shape[1])), ("B", (len(values), rank)):
                pairs[f"{stem}.lora_{half}.weight"] = random.integers(-8, 9, shape) / 256
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank}
    return config, {name: values.astype(np.float32) for name, values in pairs.items()}
