"""Seeded ragged shapes, judged by the gguf package and a reader that shares no code with ours."""

import json
import random

import gguf
import numpy as np
import pytest
from chunk_reader import decode_chunks
from containers import read_container
from program import report, run
from raw_files import BF16, F16, Q4_0, Q4_1, Q8_0, random_tensor, tiny_model

ENCODINGS = [("flm", "q4_1"), ("1bit", "q4_1"), ("1bit", "q4_1f")]
NAMES = {
    "output": "lm_head",
    "blk.0.attn_q": "model.layers.0.self_attn.q_proj",
    "blk.0.attn_k": "model.layers.0.self_attn.k_proj",
    "blk.0.ffn_up": "model.layers.0.mlp.up_proj",
    "blk.0.ffn_down": "model.layers.0.mlp.down_proj",
}


def ragged_llama(rng):
    hidden, ffn, vocab = 32 * rng.randint(1, 12), 32 * rng.randint(1, 20), rng.randint(64, 130)
    head, kv_heads = rng.choice([8, 16, 48, 80]), rng.randint(1, 3)
    q, kv = 4 * kv_heads * head, kv_heads * head
    model = tiny_model("llama", layers=1, width=hidden)
    sizes = {
        "feed_forward_length": ffn,
        "attention.head_count": 4 * kv_heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head,
    }
    model.keys |= {f"llama.{key}": size for key, size in sizes.items()}
    model.keys["general.basename"] = rng.choice(["Llama", "Nanbeige4"])
    shapes = {"token_embd": (hidden, vocab), "output": (hidden, vocab)}
    shapes |= {"blk.0.attn_q": (hidden, q), "blk.0.attn_output": (q, hidden)}
    shapes |= {"blk.0.attn_k": (hidden, kv), "blk.0.attn_v": (hidden, kv)}
    shapes |= {"blk.0.ffn_gate": (hidden, ffn), "blk.0.ffn_up": (hidden, ffn)}
    shapes["blk.0.ffn_down"] = (ffn, hidden)
    for name, dims in shapes.items():
        kind = rng.choice([Q4_0, Q4_1, Q8_0, F16, BF16])
        model.tensors[f"{name}.weight"] = random_tensor(dims, kind, name)
    return model, head


def source_rows(model, name, head):
    """Dequantised, with q and k in Hugging Face order."""
    tensor = model.tensors[f"{name}.weight"]
    raw = np.frombuffer(tensor.data, np.uint8).reshape(tensor.dims[1], -1)
    rows = gguf.dequantize(raw, gguf.GGMLQuantizationType(tensor.type))
    if name.endswith(("attn_q", "attn_k")):
        rows = rows.reshape(-1, head // 2, 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
    return rows


@pytest.mark.parametrize("seed", range(24))
def test_every_weight_lands_in_its_place_and_the_rest_is_zero(tmp_path, seed):
    (model, head), (target, kind) = ragged_llama(random.Random(seed)), ENCODINGS[seed % 3]
    path, out = model.write(tmp_path / "ragged.gguf"), tmp_path / "out"
    run("import", path, "-o", out, "--target", target, "--encoding", kind)
    assert report("verify", out, "--against", path)["ok"]

    entries = read_container(out / "model.q4nx")
    records = {t["name"]: t for t in json.loads((out / "npu-pack.json").read_text())["tensors"]}
    stated_ffn = json.loads((out / "config.json").read_text())["intermediate_size"]
    for name, stored_name in NAMES.items():
        want, record = source_rows(model, name, head), records[f"{stored_name}.weight"]
        cols = stated_ffn if name.endswith("down") else want.shape[1]
        raw = np.frombuffer(entries[record["name"]].data, np.uint8)
        got = decode_chunks(kind, raw, -(-cols // 256) * 256)
        got[: len(want), : want.shape[1]] -= want
        error = np.linalg.norm(got) / np.linalg.norm(want)
        assert record["shape"] == list(want.shape)
        assert error == pytest.approx(record["error"], rel=1e-3, abs=1e-7)
        assert error <= {"exact": 1e-7, "repack": 0.01, "requant": 0.1}[record["route"]]
