"""A GGUF of any family, with the keys and tensors that llama.cpp's converter gives it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raw_files import F16, F32, MXFP4, Gguf, Tensor, Typed, random_tensor, tokenizer_keys

ARCHITECTURES = {"nanbeige": "llama", "phi4": "phi3", "gemma4-12b": "gemma4"}
ARCHITECTURES |= {"hunyuan": "hunyuan-dense"}


@dataclass(frozen=True)
class Geometry:
    """The defaults make a small model whose vocabulary and feed-forward width need padding."""

    family: str
    hidden: int = 256
    ffn: int = 768
    layers: int = 2
    heads: int = 8
    kv_heads: int = 2
    head_dim: int = 64
    vocab: int = 72
    tied: bool = False
    experts: int = 32
    period: int = 2  # every so many layers, one attends to everything
    key_heads: int = 8  # these four: Qwen3.5
    value_heads: int = 16
    state: int = 32
    drafts: int = 0
    attending: tuple[int, ...] = (1,)  # LFM2
    per_layer_input: int = 64  # these three: Gemma 4
    sharing_layers: int = 1
    widening: int = 2


class Hole(bytes):
    """Stands for tensor data that a sparse file does not hold."""

    size = 0

    @staticmethod
    def of(size: int) -> "Hole":
        hole = Hole()
        hole.size = size
        return hole

    def __len__(self) -> int:
        return self.size

    def __add__(self, padding: Any) -> "Hole":
        return Hole.of(self.size + len(padding))


class Layout:
    """`keys` lack the architecture's prefix, and `shapes` have the rows first."""

    def __init__(self, geometry: Geometry) -> None:
        g = self.g = geometry
        self.keys: dict[str, Any] = {
            "block_count": g.layers,
            "context_length": 128,
            "embedding_length": g.hidden,
            "feed_forward_length": g.ffn,
            "attention.head_count": g.heads,
            "attention.head_count_kv": g.kv_heads,
            "attention.key_length": g.head_dim,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.freq_base": 5e5,
        }
        self.shapes = {"token_embd.weight": [g.vocab, g.hidden]}
        if not g.tied:
            self.shapes["output.weight"] = [g.vocab, g.hidden]
        final_norm = "token_embd_norm" if g.family == "lfm2" else "output_norm"
        self.shapes[f"{final_norm}.weight"] = [g.hidden]
        getattr(self, g.family.replace("-", "_"))()

    def add(self, layer: int, **shapes: list[int]) -> None:
        for name, shape in shapes.items():
            name = name.replace("__", ".")
            suffix = "" if name.endswith((".bias", "ssm_a")) else ".weight"
            self.shapes[f"blk.{layer}.{name}{suffix}"] = shape

    def attention(
        self, layer: int, norms: bool = True, gated: bool = False, biases: str = "", head: int = 0
    ) -> None:
        h, head = self.g.hidden, head or self.g.head_dim
        q, kv = self.g.heads * head, self.g.kv_heads * head
        self.add(layer, attn_q=[q * (1 + gated), h], attn_k=[kv, h], attn_v=[kv, h])
        self.add(layer, attn_output=[h, q])
        if norms:
            self.add(layer, attn_q_norm=[head], attn_k_norm=[head])
        lengths = {"q": q, "k": kv, "v": kv, "output": h}
        self.add(layer, **{f"attn_{name}__bias": [lengths[name]] for name in biases.split()})

    def norms(self, layer: int, names: str) -> None:
        self.add(layer, **{f"{name}_norm": [self.g.hidden] for name in names.split()})

    def mlp(self, layer: int, suffix: str = "", factor: int = 1) -> None:
        stack, ffn = [self.g.experts] * (suffix == "_exps"), self.g.ffn * factor
        up, down = [*stack, ffn, self.g.hidden], [*stack, self.g.hidden, ffn]
        self.add(
            layer, **{f"ffn_gate{suffix}": up, f"ffn_up{suffix}": up, f"ffn_down{suffix}": down}
        )

    def router(self, layer: int) -> None:
        self.keys |= {"expert_count": self.g.experts, "expert_used_count": 4}
        self.keys["expert_feed_forward_length"] = self.g.ffn
        self.add(layer, ffn_gate_inp=[self.g.experts, self.g.hidden])
        self.mlp(layer, "_exps")

    def dense(self, norms: str = "attn ffn", qk_norms: bool = True, biases: str = "") -> None:
        for layer in range(self.g.layers):
            self.attention(layer, qk_norms, biases=biases)
            self.norms(layer, norms)
            self.mlp(layer)

    def nanbeige(self) -> None:
        self.dense(qk_norms=False)

    def llama(self) -> None:
        self.dense(qk_norms=False)
        self.shapes["rope_freqs.weight"] = [self.g.head_dim // 2]

    def qwen2(self) -> None:
        self.dense(qk_norms=False, biases="q k v")

    def qwen3(self) -> None:
        self.dense()

    def hunyuan(self) -> None:
        self.dense()

    def granite(self) -> None:
        self.keys |= {"attention.scale": 1 / 64, "embedding_scale": 12.0}
        self.keys |= {"residual_scale": 0.22, "logit_scale": 8.0}
        self.dense(qk_norms=False)

    def qwen3moe(self) -> None:
        for layer in range(self.g.layers):
            self.attention(layer)
            self.norms(layer, "attn ffn")
            self.router(layer)

    def gemma3(self) -> None:
        self.keys |= {"attention.sliding_window": 16, "rope.freq_base_swa": 2e4}
        self.keys |= {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
        self.dense("attn ffn post_attention post_ffw")

    def phi4(self) -> None:
        g, h, pairs = self.g, self.g.hidden, self.g.head_dim * 3 // 8
        self.keys["rope.dimension_count"] = 2 * pairs
        self.shapes |= {"rope_factors_short.weight": [pairs], "rope_factors_long.weight": [pairs]}
        for layer in range(g.layers):
            self.add(layer, attn_qkv=[(g.heads + 2 * g.kv_heads) * g.head_dim, h])
            self.add(layer, attn_output=[h, g.heads * g.head_dim])
            self.add(layer, ffn_up=[2 * g.ffn, h], ffn_down=[h, g.ffn])
            self.norms(layer, "attn ffn")

    def lfm2(self) -> None:
        g, h = self.g, self.g.hidden
        self.keys["shortconv.l_cache"] = 3
        self.keys["attention.head_count_kv"] = [
            g.kv_heads * (layer in g.attending) for layer in range(g.layers)
        ]
        for layer in range(g.layers):
            if layer in g.attending:
                self.attention(layer)
            else:
                self.add(layer, shortconv__in_proj=[3 * h, h], shortconv__out_proj=[h, h])
                self.add(layer, shortconv__conv=[h, 3])
            self.norms(layer, "attn ffn")
            self.mlp(layer)

    def gpt_oss(self) -> None:
        g = self.g
        self.keys["attention.sliding_window"] = 16
        for layer in range(g.layers):
            self.attention(layer, norms=False, biases="q k v output")
            self.norms(layer, "attn post_attention")
            self.router(layer)
            self.add(layer, attn_sinks=[g.heads], ffn_gate_inp__bias=[g.experts])
            for part, width in ("gate", g.ffn), ("up", g.ffn), ("down", g.hidden):
                self.add(layer, **{f"ffn_{part}_exps__bias": [g.experts, width]})

    def gemma4(self) -> None:
        g, h, inputs = self.g, self.g.hidden, self.g.per_layer_input
        sliding = [(layer + 1) % g.period != 0 for layer in range(g.layers)]
        factors = [1] * (g.layers - g.sharing_layers) + [g.widening] * g.sharing_layers
        self.keys |= {
            "attention.key_length": 2 * g.head_dim,
            "attention.key_length_swa": g.head_dim,
            "attention.sliding_window": 16,
            "attention.sliding_window_pattern": Typed("?", sliding),
            "attention.shared_kv_layers": g.sharing_layers,
            "feed_forward_length": [g.ffn * factor for factor in factors],
            "embedding_length_per_layer_input": inputs,
            "final_logit_softcapping": 30.0,
        }
        self.shapes |= {
            "rope_freqs.weight": [g.head_dim],
            "per_layer_token_embd.weight": [g.vocab, inputs * g.layers],
            "per_layer_model_proj.weight": [inputs * g.layers, h],
            "per_layer_proj_norm.weight": [inputs],
        }
        for layer in range(g.layers):
            self.attention(layer, head=g.head_dim * (1 if sliding[layer] else 2))
            self.norms(layer, "attn ffn post_attention post_ffw post")
            self.mlp(layer, factor=factors[layer])
            self.add(layer, inp_gate=[inputs, h], proj=[h, inputs], layer_output_scale=[1])

    def gemma4_12b(self) -> None:
        g = self.g
        sliding = [(layer + 1) % g.period != 0 for layer in range(g.layers)]
        self.keys |= {
            "attention.key_length": 2 * g.head_dim,
            "attention.key_length_swa": g.head_dim,
            "attention.head_count_kv": [g.kv_heads if slides else 1 for slides in sliding],
            "attention.sliding_window": 16,
            "attention.sliding_window_pattern": Typed("?", sliding),
            "attention.shared_kv_layers": 0,
            "embedding_length_per_layer_input": 0,
            "final_logit_softcapping": 30.0,
        }
        self.shapes["rope_freqs.weight"] = [g.head_dim]
        for layer, slides in enumerate(sliding):
            self.attention(layer, head=g.head_dim * (1 if slides else 2))
            if not slides:
                self.add(layer, attn_k=[2 * g.head_dim, g.hidden])
                del self.shapes[f"blk.{layer}.attn_v.weight"]
            self.norms(layer, "attn ffn post_attention post_ffw")
            self.mlp(layer)
            self.add(layer, layer_output_scale=[1])

    def delta_net(self, layer: int) -> None:
        h, heads, values = self.g.hidden, self.g.value_heads, self.g.value_heads * self.g.state
        channels = 2 * self.g.key_heads * self.g.state + values
        self.add(layer, attn_qkv=[channels, h], attn_gate=[values, h], ssm_out=[h, values])
        self.add(layer, ssm_alpha=[heads, h], ssm_beta=[heads, h], ssm_conv1d=[channels, 4])
        self.add(layer, ssm_a=[heads], ssm_dt__bias=[heads], ssm_norm=[self.g.state])

    def qwen35(self, mlp: str = "") -> None:
        g, h = self.g, self.g.hidden
        self.keys |= {
            "block_count": g.layers + g.drafts,
            "nextn_predict_layers": g.drafts,
            "full_attention_interval": g.period,
            "rope.dimension_count": g.head_dim // 4,
            "ssm.state_size": g.state,
            "ssm.conv_kernel": 4,
            "ssm.group_count": g.key_heads,
            "ssm.time_step_rank": g.value_heads,
            "ssm.inner_size": g.value_heads * g.state,
        }
        for layer in range(g.layers + g.drafts):
            if (layer + 1) % g.period == 0 or layer == g.layers:
                self.attention(layer, gated=True)
            else:
                self.delta_net(layer)
            self.norms(layer, "attn post_attention")
            self.mlp(layer, mlp)
        if g.drafts:
            self.add(g.layers, nextn__eh_proj=[h, 2 * h], nextn__enorm=[h], nextn__hnorm=[h])
            self.add(g.layers, nextn__shared_head_norm=[h])

    def qwen35moe(self) -> None:
        self.keys["expert_shared_feed_forward_length"] = self.g.ffn
        self.qwen35("_shexp")
        for layer in range(self.g.layers):
            self.router(layer)
            self.add(layer, ffn_gate_inp_shexp=[self.g.hidden])

    def metadata(self) -> dict[str, Any]:
        arch = ARCHITECTURES.get(self.g.family, self.g.family)
        keys = {"general.architecture": arch, "general.basename": self.g.family}
        return keys | {f"{arch}.{key}": value for key, value in self.keys.items()}

    def write_hollow(
        self, path: Path, keys: dict[str, Any] | None = None, first: dict[str, Tensor] | None = None
    ) -> Path:
        """F16 of any size, whose data is a hole in the file, but for the tensors `first`."""
        first = first or {}
        tensors = first | {
            name: Tensor(tuple(shape[::-1]), F16, Hole.of(2 * math.prod(shape)))
            for name, shape in self.shapes.items()
            if name not in first
        }
        with path.open("wb") as file:
            file.write(Gguf(self.metadata() | (keys or {}), tensors).header())
            end = file.tell() + sum(-(-len(t.data) // 32) * 32 for t in tensors.values())
            file.writelines(tensor.data for tensor in first.values())
            file.truncate(end)
        return path

    def seeded(self, matrix_type: int) -> Gguf:
        """Each tensor is drawn from its name. Only gpt-oss's experts are ever MXFP4."""
        tensors = {}
        for name, shape in self.shapes.items():
            small = any(part in name for part in ("bias", "conv1d", ".conv.", "gate_inp"))
            kind = F32 if len(shape) == 1 or small else matrix_type
            if kind == MXFP4 and "_exps" not in name:
                kind = F16
            tensors[name] = random_tensor(tuple(shape[::-1]), kind, name)
        return Gguf(self.metadata() | tokenizer_keys(self.g.vocab), tensors)
