"""Small Hugging Face folders with seeded weights, written without torch."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

HIDDEN, FFN, HEADS, KV_HEADS, HEAD_DIM, VOCAB, LAYERS = 256, 512, 4, 2, 64, 288, 2
KEY_HEADS, VALUE_HEADS, STATE = 2, 4, 64

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
PHI_ROPE = {
    "type": "longrope",
    "short_factor": [1 + i / 16 for i in range(24)],
    "long_factor": [1 + i / 2 for i in range(24)],
}
CONFIGS: dict[str, dict[str, Any]] = {
    "llama": {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "rope_theta": 500000.0,
        "rope_scaling": LLAMA3_ROPE,
    },
    "qwen2": {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"},
    "qwen3": {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "head_dim": HEAD_DIM},
    "qwen35": {
        "architectures": ["Qwen3_5ForCausalLM"],
        "model_type": "qwen3_5_text",
        "head_dim": HEAD_DIM,
        "full_attention_interval": 2,
        "linear_num_key_heads": KEY_HEADS,
        "linear_num_value_heads": VALUE_HEADS,
        "linear_key_head_dim": STATE,
        "linear_value_head_dim": STATE,
        "linear_conv_kernel_dim": 4,
    },
    "phi4": {
        "architectures": ["Phi3ForCausalLM"],
        "model_type": "phi3",
        "pad_token_id": 0,
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 4096,
        "rope_scaling": PHI_ROPE,
    },
    "gemma3": {
        "architectures": ["Gemma3ForCausalLM"],
        "model_type": "gemma3_text",
        "head_dim": HEAD_DIM,
        "query_pre_attn_scalar": HEAD_DIM,
        "sliding_window": 8,
        "sliding_window_pattern": 2,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
}
FAMILIES = list(CONFIGS)


def attention_shapes(family: str, layer: int) -> dict[str, tuple[int, ...]]:
    queries, keys = HEADS * HEAD_DIM, KV_HEADS * HEAD_DIM
    if family == "qwen35" and layer % 2 == 0:
        values = VALUE_HEADS * STATE
        channels = 2 * KEY_HEADS * STATE + values
        return {
            "linear_attn.in_proj_qkv.weight": (channels, HIDDEN),
            "linear_attn.in_proj_z.weight": (values, HIDDEN),
            "linear_attn.in_proj_a.weight": (VALUE_HEADS, HIDDEN),
            "linear_attn.in_proj_b.weight": (VALUE_HEADS, HIDDEN),
            "linear_attn.out_proj.weight": (HIDDEN, values),
            "linear_attn.conv1d.weight": (channels, 1, 4),
            "linear_attn.A_log": (VALUE_HEADS,),
            "linear_attn.dt_bias": (VALUE_HEADS,),
            "linear_attn.norm.weight": (STATE,),
        }
    shapes: dict[str, tuple[int, ...]] = {"self_attn.o_proj.weight": (HIDDEN, queries)}
    rows = {"q": queries * (2 if family == "qwen35" else 1), "k": keys, "v": keys}
    for part, count in ({"qkv": sum(rows.values())} if family == "phi4" else rows).items():
        shapes[f"self_attn.{part}_proj.weight"] = (count, HIDDEN)
        if family == "qwen2":
            shapes[f"self_attn.{part}_proj.bias"] = (count,)
    if family in ("qwen3", "qwen35", "gemma3"):
        shapes |= {f"self_attn.{part}_norm.weight": (HEAD_DIM,) for part in "qk"}
    return shapes


def layer_shapes(family: str, layer: int) -> dict[str, tuple[int, ...]]:
    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] if family == "gemma3" else []
    widths = {"gate_up": 2 * FFN} if family == "phi4" else {"gate": FFN, "up": FFN}
    return {
        **attention_shapes(family, layer),
        **{f"{norm}_layernorm.weight": (HIDDEN,) for norm in norms},
        **{f"mlp.{part}_proj.weight": (rows, HIDDEN) for part, rows in widths.items()},
        "mlp.down_proj.weight": (HIDDEN, FFN),
    }


def write_safetensors(path: Path, tensors: Tensors, dtype: str = "BF16", pad: int = 0) -> None:
    """Floats are stored as `dtype`. The data starts `pad` bytes past a multiple of 8."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    data = b""
    for name, array in tensors.items():
        stored = dtype if array.dtype == np.float32 else array.dtype.name
        stored = stored.replace("uint", "U").replace("int", "I")
        if stored == "BF16":
            raw = (array.view(np.uint32) >> 16).astype("<u2").tobytes()
        else:
            raw = array.astype("<f2" if stored == "F16" else array.dtype).tobytes()
        span = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": stored, "shape": array.shape, "data_offsets": span}
        data += raw
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + pad)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_tokenizer(folder: Path) -> None:
    points = [*range(33, 127), *range(161, 173), *range(174, 324)]  # a letter for each byte
    tokens = [*map(chr, points), "th", "the"]
    byte_level = {"type": "ByteLevel", "use_regex": True}
    byte_level |= dict.fromkeys(["add_prefix_space", "trim_offsets"], False)
    stop = {"id": len(tokens), "content": "<|im_end|>", "special": True}
    stop |= dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocabulary = {token: i for i, token in enumerate(tokens)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [stop],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": ["t h", "th e"]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"eos_token": "<|im_end|>", "chat_template": "{{ messages[0].content }}<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


@dataclass
class Checkpoint:
    """Change `config` and `tensors` freely, then save."""

    config: dict[str, Any]
    tensors: Tensors

    def save(self, folder: Path, dtype: str = "BF16", pad: int = 0) -> Path:
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.config, indent=2))
        write_safetensors(folder / "model.safetensors", self.tensors, dtype, pad)
        write_tokenizer(folder)
        return folder


def checkpoint(family: str, seed: int = 0) -> Checkpoint:
    """An untied model. Its weights are multiples of 2^-10 that BF16 and F16 both hold."""
    shapes: dict[str, tuple[int, ...]] = {
        "model.embed_tokens.weight": (VOCAB, HIDDEN),
        "model.norm.weight": (HIDDEN,),
        "lm_head.weight": (VOCAB, HIDDEN),
    }
    for layer in range(LAYERS):
        shapes |= {f"model.layers.{layer}.{k}": v for k, v in layer_shapes(family, layer).items()}

    random = np.random.default_rng(seed)
    tensors = {}
    for name, shape in shapes.items():
        if len(shape) == 2:
            values = random.integers(-100, 101, shape) / 1024
        else:
            offset = family in ("qwen35", "gemma3") and "linear_attn" not in name
            values = random.integers(-32, 33, shape) / 64 + ("norm" in name and not offset)
        tensors[name] = values.astype(np.float32)
    config = {
        "hidden_size": HIDDEN,
        "intermediate_size": FFN,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "vocab_size": VOCAB,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "eos_token_id": 258,
    }
    return Checkpoint(config | CONFIGS[family], tensors)


def read_safetensors(path: Path) -> Tensors:
    """The BF16 and F32 tensors of a safetensors file or a container, as float32."""
    raw = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    tensors = {}
    for name, entry in json.loads(raw[8:start]).items():
        if entry.get("dtype") in ("BF16", "F32"):
            data = raw[start:][slice(*entry["data_offsets"])]
            if entry["dtype"] == "BF16":
                data = (np.frombuffer(data, "<u2").astype("<u4") << 16).tobytes()
            tensors[name] = np.frombuffer(data, "<f4").reshape(entry["shape"])
    return tensors


def relative_error(got: NDArray[Any], want: NDArray[Any]) -> float:
    assert got.shape == want.shape
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))
