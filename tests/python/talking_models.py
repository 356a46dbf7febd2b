"""Small seeded GGUFs that can be run, written with the gguf package in llama.cpp's own order."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from program import report
from tokenizers import Tokenizer

Floats = NDArray[np.float32]
Type = gguf.GGMLQuantizationType

SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
FOLD_BLOCK = 1024

MIXED_TEXT = (
    "The keeper's lamp isn't lit; I'LL light it, we'll see, they've  gone   home.\n\n"
    "<|im_start|>user\nWhat is 12345 + 678.90?<|im_end|>\n  <|im_start|> Tok Token aTok <|im\r\n"
    "caf\u00e9 cafe\u0301 Stra\u00dfe \ufb01ne \u2460\u00b2 \uff34ok \u00a0\u3000 "
    "\u4f60\u597d\uff0c\u4e16\u754c \u0928\u092e\u0938\u094d\u0924\u0947 \u0663\u0664 "
    "\u043c\u0438\u0440 \U0001f469\u200d\U0001f4bb\n"
    "def mean(xs):\n\treturn sum(xs) / len(xs)  # camelCaseHTTPServer, a/b//c ... !!!\n\n\n"
    "the the then there, eeee  1111111 aaaaaaa"
)


def byte_alphabet() -> list[str]:
    """How byte-level vocabularies spell bytes 0 to 255."""
    plain = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = iter(range(256, 512))
    return [chr(byte if byte in plain else next(spare)) for byte in range(256)]


def byte_tokenizer(size: int) -> dict[str, Any]:
    """Token i is byte i; then one merge, the special tokens, and padding."""
    tokens = [*byte_alphabet(), "zz", *SPECIALS]
    types = [1] * 257 + [3] * len(SPECIALS) + [5] * (size - len(tokens))
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens + [f"[PAD{i}]" for i in range(len(tokens), size)],
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": ["z z"],
        "tokenizer.ggml.eos_token_id": 259,
        "tokenizer.chat_template": "{{ messages[0].content }}",
    }


@dataclass
class Spec:
    """The defaults are ragged on purpose: no width is a whole number of tiles."""

    arch: str
    hidden: int = 160
    ffn: int = 288
    heads: int = 6
    kv_heads: int = 2
    head_dim: int = 32
    layers: int = 2
    vocab: int = 300
    context: int = 512
    key_heads: int = 2  # of qwen35's delta net, which every other layer has
    value_heads: int = 4
    state: int = 32
    tied: bool = False
    matrices: Type = Type.Q4_1
    rope_freqs: bool = False
    folded: bool = False
    keys: dict[str, Any] = field(default_factory=dict)  # after "<arch>."
    tokenizer: dict[str, Any] | None = None

    def is_delta_net(self, layer: int) -> bool:
        return self.arch == "qwen35" and layer % 2 == 0


def matrix_shapes(spec: Spec, layer: int) -> dict[str, tuple[int, int]]:
    hidden, ffn = spec.hidden, spec.ffn
    shapes = {"ffn_gate": (ffn, hidden), "ffn_up": (ffn, hidden), "ffn_down": (hidden, ffn)}
    if spec.is_delta_net(layer):
        values = spec.value_heads * spec.state
        return shapes | {
            "attn_qkv": (2 * spec.key_heads * spec.state + values, hidden),
            "attn_gate": (values, hidden),
            "ssm_out": (hidden, values),
        }
    queries, keys = spec.heads * spec.head_dim, spec.kv_heads * spec.head_dim
    return shapes | {
        "attn_q": (queries * (2 if spec.arch == "qwen35" else 1), hidden),
        "attn_k": (keys, hidden),
        "attn_v": (keys, hidden),
        "attn_output": (hidden, queries),
    }


def draw_weights(spec: Spec) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """The matrices, which get quantised, and the rest, which bf16 holds exactly."""
    rng = np.random.default_rng(7)

    def matrix(rows: int, cols: int) -> Floats:
        if spec.matrices != Type.TQ2_0:
            return rng.standard_normal((rows, cols), np.float32) / np.float32(cols**0.5)
        scales = rng.uniform(0.6, 1.4, (rows, cols // 256)) / cols**0.5
        codes = rng.integers(-1, 2, (rows, cols), np.int8)
        return np.asarray(codes * scales.astype(np.float32).repeat(256, axis=1), np.float32)

    def small(low: float, high: float, *shape: int) -> Floats:
        bits = rng.uniform(low, high, shape).astype(np.float32).view(np.uint32)
        return (bits & np.uint32(0xFFFF0000)).view(np.float32)

    matrices = {"token_embd.weight": matrix(spec.vocab, spec.hidden)}
    rest = {"output_norm.weight": small(0.5, 1.5, spec.hidden)}
    if not spec.tied:
        matrices["output.weight"] = matrix(spec.vocab, spec.hidden)
    if spec.rope_freqs:
        rest["rope_freqs.weight"] = small(1, 8, spec.head_dim // 2)
    for layer in range(spec.layers):
        shapes = matrix_shapes(spec, layer)
        second_norm = "post_attention_norm" if spec.arch == "qwen35" else "ffn_norm"
        own = {f"{n}.weight": small(0.5, 1.5, spec.hidden) for n in ("attn_norm", second_norm)}
        if spec.is_delta_net(layer):
            own["ssm_alpha.weight"] = small(-0.1, 0.1, spec.value_heads, spec.hidden)
            own["ssm_beta.weight"] = small(-0.1, 0.1, spec.value_heads, spec.hidden)
            own["ssm_conv1d.weight"] = small(-1, 1, shapes["attn_qkv"][0], 4)
            own["ssm_a"] = small(-0.5, -0.02, spec.value_heads)
            own["ssm_dt.bias"] = small(-1, 1, spec.value_heads)
            own["ssm_norm.weight"] = small(0.5, 1.5, spec.state)
        elif spec.arch == "qwen2":
            own |= {f"attn_{n}.bias": small(-1, 1, shapes[f"attn_{n}"][0]) for n in "qkv"}
        elif spec.arch != "llama":
            own |= {f"attn_{n}_norm.weight": small(0.5, 2, spec.head_dim) for n in "qk"}
        matrices |= {f"blk.{layer}.{n}.weight": matrix(*shape) for n, shape in shapes.items()}
        rest |= {f"blk.{layer}.{n}": values for n, values in own.items()}
    return matrices, rest


def metadata(spec: Spec) -> dict[str, Any]:
    keys: dict[str, Any] = {
        "block_count": spec.layers,
        "context_length": spec.context,
        "embedding_length": spec.hidden,
        "feed_forward_length": spec.ffn,
        "attention.head_count": spec.heads,
        "attention.head_count_kv": spec.kv_heads,
        "attention.key_length": spec.head_dim,
        "attention.value_length": spec.head_dim,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 5000.0,
        "rope.dimension_count": spec.head_dim,
    }
    if spec.arch == "qwen35":
        keys |= {
            "full_attention_interval": 2,
            "rope.dimension_count": spec.head_dim // 4,
            "rope.dimension_sections": [spec.head_dim // 16] + [spec.head_dim // 32] * 2 + [0],
            "ssm.conv_kernel": 4,
            "ssm.state_size": spec.state,
            "ssm.group_count": spec.key_heads,
            "ssm.time_step_rank": spec.value_heads,
            "ssm.inner_size": spec.value_heads * spec.state,
        }
    tokenizer = byte_tokenizer(spec.vocab) if spec.tokenizer is None else spec.tokenizer
    return {f"{spec.arch}.{key}": value for key, value in (keys | spec.keys).items()} | tokenizer


def save(
    path: Path, spec: Spec, keys: dict[str, Any], *groups: tuple[Type, dict[str, Floats]]
) -> Path:
    writer = gguf.GGUFWriter(path, spec.arch)
    for key, value in keys.items():
        tag = gguf.GGUFValueType.UINT32 if type(value) is int else None
        writer.add_key_value(key, value, tag or gguf.GGUFValueType.get_type(value))
    for kind, tensors in groups:
        for name, values in tensors.items():
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def fold_signs(matrices: dict[str, Floats]) -> dict[int, Floats]:
    widths = sorted({values.shape[1] for values in matrices.values()})
    return {w: np.random.default_rng(w).choice(np.array([-1, 1], np.float32), w) for w in widths}


def write_gguf(path: Path, spec: Spec) -> Path:
    matrices, rest = draw_weights(spec)
    keys = metadata(spec)
    if spec.folded:
        signs = fold_signs(matrices)
        fold = {
            "version": 1,
            "block_size": FOLD_BLOCK,
            "transform": "normalized-sylvester-walsh-hadamard",
            "axis": "input-last-dimension",
            "sign_mode": "explicit",
            "sign_widths": list(signs),
            "sign_values": [int(sign) for vector in signs.values() for sign in vector],
            "weight_names": [name for name in matrices if name != "token_embd.weight"],
            "inverse_weight_names": ["token_embd.weight"],
            "gdn_v_grouped": True,
        }
        keys |= {f"prism.hadamard.{key}": value for key, value in fold.items()}
    return save(path, spec, keys, (spec.matrices, matrices), (Type.F32, rest))


def write_unfolded_twin(path: Path, spec: Spec) -> Path:
    """The F32 model that the folded one stands for."""
    matrices, rest = draw_weights(spec)
    signs = fold_signs(matrices)
    hadamard = np.ones((1, 1), np.float32)
    while len(hadamard) < FOLD_BLOCK:
        hadamard = np.block([[hadamard, hadamard], [hadamard, -hadamard]])
    for name, values in matrices.items():
        stored = gguf.dequantize(gguf.quantize(values, spec.matrices), spec.matrices)
        turned = stored.reshape(-1, FOLD_BLOCK) @ hadamard / np.float32(FOLD_BLOCK**0.5)
        plain = turned.reshape(values.shape) * signs[values.shape[1]]
        if "ssm_out" in name:  # its inputs were grouped by key head, and a plain GGUF tiles them
            plain = plain.reshape(len(plain), spec.key_heads, -1, spec.state).swapaxes(1, 2)
        matrices[name] = plain.reshape(values.shape)
    return save(path, spec, metadata(spec), (Type.F32, matrices | rest))


def pack(folder: Path, spec: Spec, *flags: object) -> tuple[Path, Path]:
    """A source, and the directory that import makes of it."""
    source = write_gguf(folder / "model.gguf", spec)
    report("import", source, "-o", folder / "packed", *flags)
    return source, folder / "packed"


def logits_of(
    model: Path, tokens: list[int], *flags: object, env: dict[str, str] | None = None
) -> Floats:
    """What `run` computes for a prompt."""
    path = model.parent / "logits.f32"
    ids = ",".join(map(str, tokens))
    report("run", model, "--tokens", ids, "-n", 0, "--logits", path, "--force", *flags, env=env)
    return np.fromfile(path, np.float32).reshape(len(tokens), -1)


def correlation(got: NDArray[Any], want: NDArray[Any]) -> float:
    assert got.shape == want.shape
    return float(np.corrcoef(got.ravel(), want.ravel())[0, 1])


def worst_correlation(got: NDArray[Any], want: NDArray[Any]) -> float:
    """The lowest over all positions."""
    return min(correlation(a, b) for a, b in zip(got, want, strict=True))


def package_tokenizer(folder: Path) -> Any:
    """The folder's tokenizer.json in the tokenizers package, which from 1.0 has to compile it."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
