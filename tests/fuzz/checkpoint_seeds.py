"""Seeds that are checkpoints: quantised, pickled, or with an adapter. All but headers is a hole."""

import io
import json
import math
import struct
import zipfile
from typing import Any

from raw_files import F32, Gguf, random_tensor

Shapes = dict[str, tuple[str, list[int]]]

SEPARATOR, HOLE = b"\n--file--\n", b"--hole--"  # see harness.h
BYTES = {"F32": 4, "I32": 4, "F16": 2, "U8": 1, "F8_E4M3": 1}
CONFIG: dict[str, Any] = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 64}
CONFIG |= {"num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 64}
CONFIG |= {"tie_word_embeddings": True}
UP = "model.layers.0.mlp.up_proj"


def files(*pieces: object) -> bytes:
    return SEPARATOR.join(p if isinstance(p, bytes) else json.dumps(p).encode() for p in pieces)


def hollow(shapes: Shapes) -> bytes:
    header, end = {}, 0
    for name, (dtype, shape) in shapes.items():
        span = [end, end := end + BYTES[dtype] * math.prod(shape)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": span}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + HOLE


def floats() -> Shapes:
    matrices = [f"layers.0.self_attn.{part}_proj" for part in "qkvo"] + ["embed_tokens"]
    matrices += [f"layers.0.mlp.{part}_proj" for part in ("gate", "up", "down")]
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    return {
        f"model.{name}.weight": ("F16", [64] * (1 + (name in matrices)))
        for name in matrices + norms
    }


def pickled() -> bytes:
    def text(word: str) -> bytes:
        return b"X" + struct.pack("<I", len(word)) + word.encode()

    storage = (
        b"(" + text("storage") + b"ctorch\nHalfStorage\n" + text("0") + text("cpu") + b"M\0\1tQ"
    )
    call = b"ctorch._utils\n_rebuild_tensor_v2\nq\1(" + storage + b"K\1K\x40\x85K\2\x85\x89}tR"
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("m/data.pkl", b"\x80\2}q\0(" + text("model.norm.weight") + call + b"u.")
        members.writestr("m/data/0", bytes(512))
    return archive.getvalue()


def checkpoint() -> list[bytes]:
    zeros, scales = ("I32", [2, 8]), ("F16", [2, 64])
    modules: dict[str, Shapes] = {
        "gptq": {
            "qweight": ("I32", [8, 64]),
            "qzeros": zeros,
            "scales": scales,
            "g_idx": ("I32", [64]),
        },
        "awq": {"qweight": ("I32", [64, 8]), "qzeros": zeros, "scales": scales},
        "compressed-tensors": {"weight_packed": ("I32", [64, 8]), "weight_scale": ("F32", [64, 2])},
        "mlx": {"weight": ("I32", [64, 6]), "scales": ("F16", [64, 1]), "biases": ("F16", [64, 1])},
        "fp8": {"weight": ("F8_E4M3", [64, 64]), "weight_scale_inv": ("F32", [2, 2])},
        "bitsandbytes": {
            "weight": ("U8", [2048]),
            "weight.absmax": ("F32", [64]),
            "weight.quant_map": ("F32", [16]),
            "weight.quant_state.bitsandbytes__nf4": ("U8", [9]),
        },
    }
    rest = {name: shape for name, shape in floats().items() if UP not in name}
    return [
        files(
            CONFIG | {"quantization_config": {"quant_method": tool}},
            hollow(rest | {f"{UP}.{end}": shape for end, shape in parts.items()}),
        )
        for tool, parts in modules.items()
    ] + [files(CONFIG, b"", pickled())]


def adapter() -> list[bytes]:
    settings = {
        "peft_type": "LORA",
        "r": 2,
        "use_dora": True,
        "rank_pattern": {"up_.*": 3},
        "trainable_token_indices": [5],
    }
    parts = {
        f"{UP}.lora_A.weight": [3, 64],
        f"{UP}.lora_B.weight": [64, 3],
        f"{UP}.lora_magnitude_vector": [64],
        "lm_head.weight": [70, 64],
    }
    embedding = {
        "lora_embedding_A": [2, 70],
        "lora_embedding_B": [64, 2],
        "lora_magnitude_vector": [64],
        "token_adapter.trainable_tokens_delta": [1, 64],
    }
    parts |= {f"model.embed_tokens.{end}": shape for end, shape in embedding.items()}
    keys = {"general.architecture": "llama", "adapter.type": "lora"}
    halves = {
        "blk.0.attn_q.weight.lora_a": (64, 2),
        "blk.0.attn_q.weight.lora_b": (2, 64),
        "token_embd.weight.lora_a": (2, 64),
        "token_embd.weight.lora_b": (2, 64),
    }
    gguf = Gguf(keys, {name: random_tensor(dims, F32, name) for name, dims in halves.items()})
    peft = hollow({name: ("F32", shape) for name, shape in parts.items()})
    return [
        files(settings, peft, b"", CONFIG, hollow(floats())),
        files(b"", b"", gguf.header() + HOLE, CONFIG, hollow(floats())),
    ]
