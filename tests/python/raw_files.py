"""Writes GGUF and safetensors files byte by byte, so that a test can make them wrong."""

import json
import math
import random
import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

F32, F16, Q4_0, Q4_1, Q8_0, BF16, TQ2_0, I2_S, Q2_0, PQ2_0 = 0, 1, 2, 3, 8, 30, 35, 36, 42, 142
Q4_K, Q6_K, MXFP4 = 12, 14, 39
ITEM_BYTES = {"F32": 4, "BF16": 2, "F16": 2, "I8": 1, "U8": 1}

# A value's type is its `struct` letter, at the place of its id; "s" is a string, "[" an array.
VALUE_TYPES = "BbHhIif?s[Qqd"


@dataclass(frozen=True)
class Typed:
    """A number, or a list of values, of a stated type."""

    letter: str
    value: Any


def string(text: str | bytes) -> bytes:
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def letter_of(value: Any) -> str:
    if isinstance(value, Typed):
        return "[" if isinstance(value.value, list) else value.letter
    return {bool: "?", int: "I", float: "f", str: "s", bytes: "s", list: "["}[type(value)]


def encode(letter: str, value: Any) -> bytes:
    plain = value.value if isinstance(value, Typed) else value
    if letter != "[":
        return string(plain) if letter == "s" else struct.pack(f"<{letter}", plain)
    item = value.letter if isinstance(value, Typed) else letter_of(plain[0])
    head = struct.pack("<IQ", VALUE_TYPES.index(item), len(plain))
    return head + b"".join(encode(item, each) for each in plain)


@dataclass(frozen=True)
class Tensor:
    dims: tuple[int, ...]  # the length of a row comes first
    type: int
    data: bytes


def random_tensor(dims: tuple[int, ...], type_id: int, seed: str = "") -> Tensor:
    """Finite weights; each 16-bit float has an exponent near 0.01."""
    rng = random.Random(seed)
    count = math.prod(dims)
    if type_id in (F32, F16, BF16):
        size, top = {F32: (4, 0x3C), F16: (2, 0x21), BF16: (2, 0x3C)}[type_id]
        data = bytearray(rng.randbytes(count * size))
        data[size - 1 :: size] = bytes(top | byte & 0x80 for byte in data[size - 1 :: size])
        return Tensor(dims, type_id, bytes(data))
    weights, size, halves = {
        Q4_0: (32, 18, [0]),
        Q4_1: (32, 20, [0, 2]),
        Q8_0: (32, 34, [0]),
        Q4_K: (256, 144, [0, 2]),
        Q6_K: (256, 210, [208]),
        MXFP4: (32, 17, []),
        TQ2_0: (256, 66, [64]),
        Q2_0: (64, 18, [0]),
        PQ2_0: (128, 34, [0]),
    }[type_id]
    data = bytearray(rng.randbytes(count // weights * size))
    if type_id == MXFP4:
        data[::size] = bytes(118 + byte % 4 for byte in data[::size])
    if type_id in (
        TQ2_0,
        Q2_0,
        PQ2_0,
    ):  # no 2-bit code may be 3, and a pair of blocks shares its scale
        data = data.translate(
            bytes(byte & ~((byte & byte >> 1 & 0x55) << 1) for byte in range(256))
        )
        data[halves[0] :: size] = bytes(count // weights)
    for at in halves:
        data[at + 1 :: size] = b"\x21" * (count // weights)
    return Tensor(dims, type_id, bytes(data))


@dataclass
class Gguf:
    keys: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    version: int = 3

    def padded(self, data: bytes) -> bytes:
        return data + bytes(-len(data) % self.keys.get("general.alignment", 32))

    def header(self) -> bytes:
        parts = [b"GGUF", struct.pack("<IQQ", self.version, len(self.tensors), len(self.keys))]
        for key, value in self.keys.items():
            letter = letter_of(value)
            parts += [string(key), struct.pack("<I", VALUE_TYPES.index(letter))]
            parts.append(encode(letter, value))
        offset = 0
        for name, tensor in self.tensors.items():
            rank = len(tensor.dims)
            parts.append(string(name))
            parts.append(struct.pack(f"<I{rank}QIQ", rank, *tensor.dims, tensor.type, offset))
            offset += len(self.padded(tensor.data))
        return self.padded(b"".join(parts))

    def to_bytes(self) -> bytes:
        return self.header() + b"".join(self.padded(t.data) for t in self.tensors.values())

    def write(self, path: Path) -> Path:
        path.write_bytes(self.to_bytes())
        return path

    def split(self, count: int) -> list["Gguf"]:
        """Parts as llama.cpp makes them with --no-tensor-first-split."""
        items = list(self.tensors.items())
        step = -(-len(items) // (count - 1))
        parts = []
        for i in range(count):
            keys = {
                "split.no": Typed("H", i),
                "split.count": Typed("H", count),
                "split.tensors.count": Typed("i", len(items)),
            }
            tensors = dict(items[(i - 1) * step : i * step]) if i else {}
            parts.append(replace(self, keys=keys if i else self.keys | keys, tensors=tensors))
        return parts


def tokenizer_keys(size: int) -> dict[str, Any]:
    tokens = [*map(chr, range(33, 33 + size - 3)), '!"', "<|im_start|>", "<|im_end|>"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": Typed("i", [1] * (size - 2) + [3, 3]),
        "tokenizer.ggml.merges": ['! "'],
        "tokenizer.ggml.eos_token_id": size - 1,
        "tokenizer.chat_template": "{{ messages[0].content }}",
    }


def tiny_model(
    arch: str = "qwen3", matrix_type: int = Q4_1, layers: int = 2, width: int = 256
) -> Gguf:
    """A llama, qwen3 or gemma3 model of two heads and 64 tokens, with its head last."""
    head, vocab = width // 2, 64
    sizes = {
        "block_count": layers,
        "context_length": 128,
        "embedding_length": width,
        "feed_forward_length": width,
        "attention.head_count": 2,
        "attention.head_count_kv": 2,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 10000.0,
    }
    norms = {"attn_norm": width, "ffn_norm": width}
    if arch != "llama":
        norms |= {"attn_q_norm": head, "attn_k_norm": head}
    if arch == "gemma3":
        norms |= {"post_attention_norm": width, "post_ffw_norm": width}
        sizes["attention.sliding_window"] = 64
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (width, vocab), "output_norm": (width,)}
    for layer in range(layers):
        shapes |= {f"blk.{layer}.{name}": (length,) for name, length in norms.items()}
        shapes |= {f"blk.{layer}.{name}": (width, width) for name in matrices}
    shapes["output"] = (width, vocab)
    keys = {"general.architecture": arch} | {f"{arch}.{key}": sizes[key] for key in sizes}
    tensors = {
        f"{name}.weight": random_tensor(dims, matrix_type if len(dims) > 1 else F32, name)
        for name, dims in shapes.items()
    }
    return Gguf(keys | tokenizer_keys(vocab), tensors)


Shapes = dict[str, tuple[str, list[int]]]  # name -> dtype, shape


def header_of(shapes: Shapes) -> dict[str, Any]:
    """A safetensors header with the tensors end to end."""
    header, end = {}, 0
    for name, (dtype, shape) in shapes.items():
        begin, end = end, end + math.prod(shape) * ITEM_BYTES.get(dtype, 1)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    return header


def framed(header: dict[str, Any] | bytes) -> bytes:
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


def write_sparse(path: Path, shapes: Shapes, metadata: Any = None) -> Path:
    """Writes the header, and a hole in place of the data."""
    header = header_of(shapes)
    data_bytes = max((entry["data_offsets"][1] for entry in header.values()), default=0)
    with path.open("wb") as file:
        file.write(framed(header | ({"__metadata__": metadata} if metadata else {})))
        file.truncate(file.tell() + data_bytes)
    return path


def write_35b(folder: Path) -> Path:
    """The tensor list and config of MiniCPM-V-4.7-35B-A3B, as a sparse file of 21 GB."""

    def chunks(rows: int, cols: int) -> tuple[str, list[int]]:
        return "I8", [rows // 32, cols // 256, 4736]

    every_layer: Shapes = {
        "input_layernorm.weight": ("BF16", [2048]),
        "post_attention_layernorm.weight": ("BF16", [2048]),
        "moe_router.weight": ("BF16", [2048, 256]),
        "shared_expert_gate.weight": ("BF16", [2048]),
    }
    for prefix, experts in (("", 256), ("share_", 1)):
        every_layer[f"mlp.{prefix}gate_exps_proj.weight"] = chunks(experts * 512, 2048)
        every_layer[f"mlp.{prefix}up_exps_proj.weight"] = chunks(experts * 512, 2048)
        every_layer[f"mlp.{prefix}down_exps_proj.weight"] = chunks(experts * 2048, 512)
    by_type: dict[str, Shapes] = {
        "linear_attention": {
            "linear_attn.qkv_proj.weight": chunks(8192, 2048),
            "self_attn.gate_proj.weight": chunks(4096, 2048),
            "linear_attn.ssm_out_proj.weight": chunks(2048, 4096),
            "linear_attn.ssm_alpha_proj.weight": ("BF16", [2048, 32]),
            "linear_attn.ssm_beta_proj.weight": ("BF16", [2048, 32]),
            "linear_attn.ssm_conv1d.weight": ("BF16", [4, 8192]),
            "linear_attn.ssm_norm.weight": ("BF16", [128]),
            "linear_attn.ssm_a": ("F32", [32]),
            "linear_attn.ssm_dt.bias": ("F32", [32]),
        },
        "full_attention": {
            "self_attn.q_proj.weight": chunks(8192, 2048),
            "self_attn.k_proj.weight": chunks(512, 2048),
            "self_attn.v_proj.weight": chunks(512, 2048),
            "self_attn.o_proj.weight": chunks(2048, 4096),
            "self_attn.q_norm.weight": ("BF16", [256]),
            "self_attn.k_norm.weight": ("BF16", [256]),
        },
    }
    layer_types = (["linear_attention"] * 3 + ["full_attention"]) * 10
    shapes: Shapes = {
        "model.embed_tokens.weight": ("BF16", [248144, 2048]),
        "model.norm.weight": ("BF16", [2048]),
        "lm_head.weight": ("I8", [7755, 8, 8704]),
    }
    for layer, kind in enumerate(layer_types):
        for name, entry in (every_layer | by_type[kind]).items():
            shapes[f"model.layer.{layer}.{name}"] = entry
    text_config = {
        "hidden_size": 2048,
        "num_hidden_layers": 40,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "vocab_size": 248144,
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "layer_types": layer_types,
        "rope_parameters": {"rope_theta": 10000000},
    }
    folder.mkdir(exist_ok=True)
    write_sparse(folder / "model.q4nx", shapes)
    config = {"model_type": "qwen3_5_moe", "tie_word_embeddings": False, "text_config": text_config}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
