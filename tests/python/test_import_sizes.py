"""The plan for each published FastFlowLM model's geometry has that file's length."""

import json
import math
import struct
from dataclasses import replace

import pytest
from family_models import Geometry, Layout
from program import report

NOT_WRITTEN = {"hy-mt2-flash:1.8b"}  # the row is of an older release, in q4_0


def write_hollow(row, folder, keys=None):
    """A GGUF without data, in the geometry of a row of the published table."""
    family, tag, note = row["family"], row["tag"], row.get("note", "")
    sizes = ("hidden", "ffn", "layers", "heads", "kv_heads", "head_dim", "vocab")
    geometry = Geometry(
        family,
        **{size: row[size] for size in sizes},
        tied="no embedding" in note,
        experts={"gpt-oss": 32, "qwen35moe": 256}.get(family, 0),
        key_heads=16,
        value_heads=next((n for n in (16, 48) if f"{n} value heads" in note), 32),
        state=128,
        drafts=int("mtp" in tag),
        per_layer_input=256,
    )
    if family == "qwen2":
        geometry = replace(geometry, ffn=11008)
    if family == "lfm2":
        geometry = replace(geometry, attending=tuple(int(word) for word in note.split()[3:]))
    if family == "gemma4":
        period, shared, widening = (5, 20, 2) if tag.endswith("e2b") else (6, 18, 1)
        geometry = replace(geometry, period=period, sharing_layers=shared, widening=widening)
    if family.startswith("qwen35"):
        geometry = replace(geometry, period=4)
    layout = Layout(geometry)
    layout.keys |= keys or {}
    return layout.write_hollow(folder / "model.gguf")


def published(vectors):
    rows = json.loads((vectors / "real/flm-sizes.json").read_text())
    return {row["tag"]: row for row in rows if row["tag"] not in NOT_WRITTEN}


def test_every_published_length(vectors, tmp_path):
    rows = published(vectors)
    assert len(rows) == 24
    for tag, row in rows.items():
        plan = report("import", write_hollow(row, tmp_path), "--dry-run")
        found = (plan["tensors"], plan["container_bytes"])
        assert found == (row["derived_tensors"], row["published_bytes"]), tag
        assert plan["flm_base"]["matches"], tag


def test_gpt_oss_has_the_published_tensors(vectors, tmp_path):
    source = write_hollow(published(vectors)["gpt-oss:20b"], tmp_path)
    ours = {step["name"]: step for step in report("import", source, "--dry-run")["plan"]}
    listed = json.loads((vectors / "real/gpt-oss-20b-tensors.json").read_text())
    assert len(listed) == 21
    for entry in listed:
        assert entry.items() <= ours[entry["name"]].items()


@pytest.mark.parametrize(("encoding", "dropped"), [("q4_k", 15), ("q4_k-mtp", 0)])
def test_the_prediction_block_is_kept_or_dropped(vectors, tmp_path, encoding, dropped):
    source = write_hollow(published(vectors)["qwen3.8-mtp:27b"], tmp_path)
    plan = report("import", source, "--dry-run", "--encoding", encoding)
    assert len(plan["dropped"]) == dropped
    assert any("64 layers remain" in notice for notice in plan["notices"]) == bool(dropped)


def test_nanbeige_has_one_layout_from_either_source(tmp_path):
    hidden, ffn, layers, heads, kv_heads, vocab = 2560, 10496, 32, 20, 4, 166144
    geometry = Geometry("nanbeige", hidden, ffn, layers, heads, kv_heads, 128, vocab)
    gguf = Layout(geometry).write_hollow(tmp_path / "model.gguf")
    from_gguf = report("import", gguf, "--dry-run")

    shapes = {"model.embed_tokens": [vocab, hidden], "lm_head": [vocab, hidden]}
    shapes["model.norm"] = [hidden]
    in_a_layer = {
        **{f"{norm}_layernorm": [hidden] for norm in ("input", "post_attention")},
        **{f"self_attn.{part}_proj": [hidden, hidden] for part in "qo"},
        **{f"self_attn.{part}_proj": [kv_heads * 128, hidden] for part in "kv"},
        **{f"mlp.{part}_proj": [ffn, hidden] for part in ("gate", "up")},
        "mlp.down_proj": [hidden, ffn],
    }
    shapes |= {f"model.layers.{i}.{k}": v for i in range(layers) for k, v in in_a_layer.items()}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    folder = tmp_path / "folder"
    folder.mkdir()
    with (folder / "model.safetensors").open("wb") as file:
        text = json.dumps(header).encode()
        file.truncate(file.write(struct.pack("<Q", len(text)) + text) + end)
    config = {"model_type": "llama", "hidden_size": hidden, "intermediate_size": ffn}
    config |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "vocab_size": vocab}
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": layers}))
    from_folder = report("import", folder, "--dry-run")

    def layout(plan):
        return [(step["name"], step["shape"], step["offset"]) for step in plan["plan"]]

    assert from_folder["flm_base"]["tag"] == "nanbeige4.1:3b"
    assert from_folder["flm_base"]["matches"]
    assert layout(from_folder) == layout(from_gguf)
