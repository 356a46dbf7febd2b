"""A forward pass in float64 that reads a GGUF in the GGUF's own order, so that it shares neither
code nor conventions with the product: RoPE pairs interleaved in llama, each head's gates beside
its queries, and value heads tiled over the key heads."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def log_softmax(x: Array) -> Array:
    shifted = x.astype(np.float64) - x.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


class Forward:
    def __init__(self, path: Path) -> None:
        reader = gguf.GGUFReader(path)
        self.arch = reader.fields["general.architecture"].contents()
        self.keys: dict[str, Any] = {
            name.removeprefix(f"{self.arch}."): value.contents()
            for name, value in reader.fields.items()
            if name.startswith(f"{self.arch}.")
        }
        self.tensors: dict[str, Array] = {
            t.name: gguf.dequantize(t.data, t.tensor_type).astype(np.float64)
            for t in reader.tensors
        }
        self.tensors.setdefault("output.weight", self.tensors["token_embd.weight"])

    def norm(self, x: Array, name: str) -> Array:
        mean = (x * x).mean(-1, keepdims=True) + self.keys["attention.layer_norm_rms_epsilon"]
        return np.asarray(x / np.sqrt(mean) * self.tensors[f"{name}.weight"])

    def linear(self, x: Array, name: str) -> Array:
        return np.asarray(
            x @ self.tensors[f"{name}.weight"].T + self.tensors.get(f"{name}.bias", 0)
        )

    def frequencies(self, turned: int) -> tuple[Array, float]:
        theta, pairs = self.keys["rope.freq_base"], np.arange(turned // 2)
        plain = theta ** (-2 * pairs / turned) / self.tensors.get("rope_freqs.weight", 1)
        factor = self.keys.get("rope.scaling.factor", 1)
        if self.keys.get("rope.scaling.type") != "yarn":
            return plain / factor, 1
        turns = self.keys["rope.scaling.original_context_length"] / (2 * np.pi)
        low, high = (turned / 2 * np.log(turns / beta) / np.log(theta) for beta in (32, 1))
        slowed = np.interp(pairs, [max(np.floor(low), 0), np.ceil(high)], [1, 1 / factor])
        return plain * slowed, 1 + 0.1 * np.log(factor)

    def rope(self, x: Array) -> Array:
        turned = self.keys["rope.dimension_count"]
        frequencies, gain = self.frequencies(turned)
        real, imaginary = slice(0, turned // 2), slice(turned // 2, turned)
        if self.arch == "llama":
            real, imaginary = slice(0, turned, 2), slice(1, turned, 2)
        angles = np.arange(len(x))[:, None, None] * frequencies
        z = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles) * gain
        x = x.copy()
        x[..., real], x[..., imaginary] = z.real, z.imag
        return x

    def attention(self, x: Array, block: str) -> Array:
        heads, kv_heads = self.keys["attention.head_count"], self.keys["attention.head_count_kv"]
        q = self.linear(x, f"{block}.attn_q").reshape(len(x), heads, -1)
        k, v = (self.linear(x, f"{block}.attn_{n}").reshape(len(x), kv_heads, -1) for n in "kv")
        q, gate = q[..., : k.shape[-1]], q[..., k.shape[-1] :]
        if f"{block}.attn_q_norm.weight" in self.tensors:
            q, k = self.norm(q, f"{block}.attn_q_norm"), self.norm(k, f"{block}.attn_k_norm")
        k, v = (a.repeat(heads // kv_heads, axis=1) for a in (self.rope(k), v))
        scores = np.einsum("thd,shd->hts", self.rope(q), k) / np.sqrt(k.shape[-1])
        weights = np.exp(log_softmax(np.where(np.tri(len(x)), scores, -1e9)))
        out = np.einsum("hts,shd->thd", weights, v) * (sigmoid(gate) if gate.size else 1)
        return self.linear(out.reshape(len(x), -1), f"{block}.attn_output")

    def delta_net(self, x: Array, block: str) -> Array:
        size, key_heads = self.keys["ssm.state_size"], self.keys["ssm.group_count"]
        taps = self.tensors[f"{block}.ssm_conv1d.weight"]
        padded = np.pad(self.linear(x, f"{block}.attn_qkv"), ((taps.shape[1] - 1, 0), (0, 0)))
        mixed = sum(padded[i : i + len(x)] * taps[:, i] for i in range(taps.shape[1]))
        heads = (mixed * sigmoid(np.asarray(mixed))).reshape(len(x), -1, size)
        q, k, v = np.split(heads, [key_heads, 2 * key_heads], axis=1)
        q, k = (
            np.tile(
                a / np.sqrt((a * a).sum(-1, keepdims=True) + 1e-6), (v.shape[1] // key_heads, 1)
            )
            for a in (q, k)
        )
        step = self.linear(x, f"{block}.ssm_alpha") + self.tensors[f"{block}.ssm_dt.bias"]
        decay = np.exp(self.tensors[f"{block}.ssm_a"] * np.logaddexp(0, step))
        beta = sigmoid(self.linear(x, f"{block}.ssm_beta"))
        state, out = np.zeros((v.shape[1], size, size)), np.zeros_like(v)
        for t in range(len(x)):
            state *= decay[t, :, None, None]
            change = (v[t] - np.einsum("hk,hkv->hv", k[t], state)) * beta[t, :, None]
            state += k[t, :, :, None] * change[:, None, :]
            out[t] = np.einsum("hk,hkv->hv", q[t], state) / np.sqrt(size)
        gate = self.linear(x, f"{block}.attn_gate")
        normed = self.norm(out, f"{block}.ssm_norm").reshape(len(x), -1)
        return self.linear(normed * gate * sigmoid(gate), f"{block}.ssm_out")

    def logits(self, tokens: list[int]) -> Array:
        x = self.tensors["token_embd.weight"][tokens]
        second_norm = "post_attention_norm" if self.arch == "qwen35" else "ffn_norm"
        for block in (f"blk.{layer}" for layer in range(self.keys["block_count"])):
            mixer = self.delta_net if f"{block}.ssm_a" in self.tensors else self.attention
            x = x + mixer(self.norm(x, f"{block}.attn_norm"), block)
            normed = self.norm(x, f"{block}.{second_norm}")
            gate, up = (self.linear(normed, f"{block}.ffn_{n}") for n in ("gate", "up"))
            x = x + self.linear(gate * sigmoid(gate) * up, f"{block}.ffn_down")
        return self.linear(self.norm(x, "output_norm"), "output")
