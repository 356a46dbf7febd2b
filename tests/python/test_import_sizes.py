"""The plan for each published FastFlowLM model's geometry has that file's length."""

import json
import math

import pytest
from program import report
from raw_files import F16, Gguf, Tensor, Typed

ARCHITECTURES = {"nanbeige": "llama", "phi4": "phi3"}
NOT_WRITTEN = {"gemma3:1b"}  # its 1280-byte chunks have no known layout


class Hole:
    """Stands for tensor data that a sparse file does not hold."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __add__(self, padding):
        return Hole(self.size + len(padding))


class Geometry:
    """The keys and tensors, as [rows, columns], that llama.cpp's converter gives a model."""

    def __init__(self, row):
        self.row, self.family, self.tag = row, row["family"], row["tag"]
        self.hidden, self.layers, vocab = row["hidden"], row["layers"], row["vocab"]
        self.ffn = 11008 if self.family == "qwen2" else row["ffn"]
        self.keys = {
            "block_count": self.layers,
            "embedding_length": self.hidden,
            "feed_forward_length": self.ffn,
            "attention.head_count": row["heads"],
            "attention.head_count_kv": row["kv_heads"],
            "attention.key_length": row["head_dim"],
        }
        self.shapes = {"token_embd.weight": [vocab, self.hidden]}
        if "no embedding" not in row.get("note", ""):
            self.shapes["output.weight"] = [vocab, self.hidden]
        final_norm = "token_embd_norm" if self.family == "lfm2" else "output_norm"
        self.shapes[f"{final_norm}.weight"] = [self.hidden]
        getattr(self, self.family.replace("-", "_"))()

    def add(self, layer, **shapes):
        for name, shape in shapes.items():
            name = name.replace("__", ".")
            suffix = "" if name.endswith((".bias", "ssm_a")) else ".weight"
            self.shapes[f"blk.{layer}.{name}{suffix}"] = shape

    def attention(self, layer, norms=True, gated=False, biases="", head=None):
        h, head = self.hidden, head or self.row["head_dim"]
        q, kv = self.row["heads"] * head, self.row["kv_heads"] * head
        self.add(layer, attn_q=[q * (1 + gated), h], attn_k=[kv, h], attn_v=[kv, h])
        self.add(layer, attn_output=[h, q])
        if norms:
            self.add(layer, attn_q_norm=[head], attn_k_norm=[head])
        lengths = {"q": q, "k": kv, "v": kv, "output": h}
        self.add(layer, **{f"attn_{name}__bias": [lengths[name]] for name in biases.split()})

    def norms(self, layer, names):
        self.add(layer, **{f"{name}_norm": [self.hidden] for name in names.split()})

    def mlp(self, layer, suffix="", experts=(), factor=1):
        up, down = (
            [*experts, self.ffn * factor, self.hidden],
            [*experts, self.hidden, self.ffn * factor],
        )
        self.add(
            layer, **{f"ffn_gate{suffix}": up, f"ffn_up{suffix}": up, f"ffn_down{suffix}": down}
        )

    def dense(self, norms="attn ffn"):
        for layer in range(self.layers):
            self.attention(layer)
            self.norms(layer, norms)
            self.mlp(layer)

    def qwen3(self):
        self.dense()

    def qwen2(self):
        self.nanbeige(biases="q k v")

    def nanbeige(self, biases=""):
        for layer in range(self.layers):
            self.attention(layer, norms=False, biases=biases)
            self.norms(layer, "attn ffn")
            self.mlp(layer)

    def llama(self):
        self.nanbeige()
        self.shapes["rope_freqs.weight"] = [self.row["head_dim"] // 2]

    def gemma3(self):
        self.dense("attn ffn post_attention post_ffw")

    def phi4(self):
        h, row = self.hidden, self.row
        self.shapes |= {"rope_factors_short.weight": [48], "rope_factors_long.weight": [48]}
        for layer in range(self.layers):
            self.add(layer, attn_qkv=[(row["heads"] + 2 * row["kv_heads"]) * row["head_dim"], h])
            self.add(layer, attn_output=[h, h], ffn_up=[2 * self.ffn, h], ffn_down=[h, self.ffn])
            self.norms(layer, "attn ffn")

    def lfm2(self):
        attending, h = [int(word) for word in self.row["note"].split()[3:]], self.hidden
        self.keys["attention.head_count_kv"] = [8 * (i in attending) for i in range(self.layers)]
        self.keys["shortconv.l_cache"] = 3
        for layer in range(self.layers):
            if layer in attending:
                self.attention(layer)
            else:
                self.add(layer, shortconv__in_proj=[3 * h, h], shortconv__out_proj=[h, h])
                self.add(layer, shortconv__conv=[h, 3])
            self.norms(layer, "attn ffn")
            self.mlp(layer)

    def gpt_oss(self):
        self.keys |= {"expert_count": 32, "expert_feed_forward_length": self.ffn}
        for layer in range(self.layers):
            self.attention(layer, norms=False, biases="q k v output")
            self.norms(layer, "attn post_attention")
            self.mlp(layer, "_exps", [32])
            self.add(layer, **{f"ffn_{m}_exps__bias": [32, 2880] for m in ("gate", "up", "down")})
            self.add(layer, attn_sinks=[64], ffn_gate_inp=[32, 2880], ffn_gate_inp__bias=[32])

    def gemma4(self):
        period, shared, wide = (5, 20, 2) if self.tag.endswith("e2b") else (6, 18, 1)
        h, inputs = self.hidden, 256 * self.layers
        sliding = [(layer + 1) % period != 0 for layer in range(self.layers)]
        factors = [1] * (self.layers - shared) + [wide] * shared
        self.keys |= {
            "attention.key_length": 512,
            "attention.key_length_swa": 256,
            "attention.sliding_window_pattern": Typed("?", sliding),
            "attention.shared_kv_layers": shared,
            "feed_forward_length": [self.ffn * factor for factor in factors],
            "embedding_length_per_layer_input": 256,
        }
        self.shapes |= {
            "rope_freqs.weight": [256],
            "per_layer_token_embd.weight": [self.row["vocab"], inputs],
            "per_layer_model_proj.weight": [inputs, h],
            "per_layer_proj_norm.weight": [256],
        }
        for layer in range(self.layers):
            self.attention(layer, head=256 if sliding[layer] else 512)
            self.norms(layer, "attn ffn post_attention post_ffw post")
            self.mlp(layer, factor=factors[layer])
            self.add(layer, inp_gate=[256, h], proj=[h, 256], layer_output_scale=[1])

    def delta_net(self, layer, heads):
        h, values = self.hidden, heads * 128
        self.add(layer, attn_qkv=[4096 + values, h], attn_gate=[values, h], ssm_out=[h, values])
        self.add(layer, ssm_alpha=[heads, h], ssm_beta=[heads, h], ssm_conv1d=[4096 + values, 4])
        self.add(layer, ssm_a=[heads], ssm_dt__bias=[heads], ssm_norm=[128])

    def qwen35(self, experts=0):
        heads = next((n for n in (16, 48) if f"{n} value heads" in self.row["note"]), 32)
        drafts, h = int("mtp" in self.tag), self.hidden
        self.keys |= {
            "block_count": self.layers + drafts,
            "nextn_predict_layers": drafts,
            "full_attention_interval": 4,
            "ssm.state_size": 128,
            "ssm.conv_kernel": 4,
            "ssm.group_count": 16,
            "ssm.time_step_rank": heads,
            "ssm.inner_size": heads * 128,
        }
        for layer in range(self.layers + drafts):
            if layer % 4 == 3 or layer == self.layers:
                self.attention(layer, gated=True)
            else:
                self.delta_net(layer, heads)
            self.norms(layer, "attn post_attention")
            self.mlp(layer, "_shexp" if experts else "")
            if experts:
                self.mlp(layer, "_exps", [experts])
                self.add(layer, ffn_gate_inp=[experts, h], ffn_gate_inp_shexp=[h])
        if drafts:
            self.add(self.layers, nextn__eh_proj=[h, 2 * h], nextn__enorm=[h], nextn__hnorm=[h])
            self.add(self.layers, nextn__shared_head_norm=[h])

    def qwen35moe(self):
        self.keys |= {"expert_count": 256, "expert_feed_forward_length": self.ffn}
        self.keys["expert_shared_feed_forward_length"] = self.ffn
        self.qwen35(experts=256)

    def write(self, path):
        arch = ARCHITECTURES.get(self.family, self.family)
        keys = {"general.architecture": arch, "general.basename": self.family}
        keys |= {f"{arch}.{key}": value for key, value in self.keys.items()}
        tensors = {
            name: Tensor(tuple(shape[::-1]), F16, Hole(2 * math.prod(shape)))
            for name, shape in self.shapes.items()
        }
        with path.open("wb") as file:
            file.write(Gguf(keys, tensors).header())
            file.truncate(file.tell() + sum(-(-len(t.data) // 32) * 32 for t in tensors.values()))
        return path


def published(vectors):
    rows = json.loads((vectors / "real/flm-sizes.json").read_text())
    return {row["tag"]: row for row in rows if row["tag"] not in NOT_WRITTEN}


def test_every_published_length(vectors, tmp_path):
    rows = published(vectors)
    assert len(rows) == 24
    for tag, row in rows.items():
        plan = report("import", Geometry(row).write(tmp_path / "model.gguf"), "--dry-run")
        found = (plan["tensors"], plan["container_bytes"])
        assert found == (row["derived_tensors"], row["published_bytes"]), tag
        assert plan["flm_base"]["matches"], tag


def test_gpt_oss_has_the_published_tensors(vectors, tmp_path):
    source = Geometry(published(vectors)["gpt-oss:20b"]).write(tmp_path / "model.gguf")
    ours = {step["name"]: step for step in report("import", source, "--dry-run")["plan"]}
    listed = json.loads((vectors / "real/gpt-oss-20b-tensors.json").read_text())
    assert len(listed) == 21
    for entry in listed:
        assert entry.items() <= ours[entry["name"]].items()


@pytest.mark.parametrize(("encoding", "dropped"), [("q4_k", 15), ("q4_k-mtp", 0)])
def test_the_prediction_block_is_kept_or_dropped(vectors, tmp_path, encoding, dropped):
    source = Geometry(published(vectors)["qwen3.8-mtp:27b"]).write(tmp_path / "model.gguf")
    plan = report("import", source, "--dry-run", "--encoding", encoding)
    assert len(plan["dropped"]) == dropped
    assert any("64 layers remain" in notice for notice in plan["notices"]) == bool(dropped)
