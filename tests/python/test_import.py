"""What import does with its flags and its output directory."""

import json

import pytest
from containers import edit_json, read_container
from program import refusal, report, run
from raw_files import F32, Q4_1, TQ2_0, random_tensor, tiny_model
from safetensors import safe_open


@pytest.fixture
def gguf(tmp_path):
    return tiny_model().write(tmp_path / "tiny.gguf")


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_the_directory_is_complete(gguf, tmp_path):
    run("import", gguf, "-o", tmp_path / "out")
    needed = {"model.q4nx", "config.json", "tokenizer.json", "tokenizer_config.json"}
    assert names_in(tmp_path / "out") >= needed | {"npu-pack.json"}
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config["head_dim"] == 128
    assert config["rms_norm_eps"] == 1e-6
    assert config["tie_word_embeddings"] is False
    assert config["flm_version"] == "0.9.22"


def test_a_dry_run_writes_nothing_and_gives_the_real_offsets(gguf, tmp_path):
    plan = report("import", gguf, "-o", tmp_path / "out", "--dry-run")
    assert names_in(tmp_path) == {gguf.name}
    run("import", gguf, "-o", tmp_path / "out")
    raw = (tmp_path / "out/model.q4nx").read_bytes()
    entries = read_container(tmp_path / "out/model.q4nx")
    assert plan["container_bytes"] == len(raw)
    for step in plan["plan"]:
        assert raw[step["offset"] :][: step["bytes"]] == entries[step["name"]].data


def test_the_engine_gets_valid_safetensors_with_the_same_chunks(gguf, tmp_path):
    run("import", gguf, "-o", tmp_path / "flm")
    run("import", gguf, "-o", tmp_path / "1bit", "--target", "1bit")
    flm = read_container(tmp_path / "flm/model.q4nx")
    with safe_open(tmp_path / "1bit/model.q4nx", "numpy") as engine:
        assert engine.metadata() == {"format": "q4nx", "layout": "q4nx-1"}
        head = engine.get_tensor("lm_head.weight")
    assert head.shape == (2, 1, 5120)
    assert head.tobytes() == flm["lm_head.weight"].data
    assert "flm_version" not in json.loads((tmp_path / "1bit/config.json").read_text())


def test_a_ternary_model_keeps_its_codes_for_fastflowlm(tmp_path):
    gguf = tiny_model(matrix_type=TQ2_0).write(tmp_path / "ternary.gguf")
    assert report("import", gguf, "--dry-run")["encoding"] == "t2"
    routes = report("import", gguf, "-o", tmp_path / "out", "--target", "flm")["routes"]
    assert [route["route"] for route in routes if route["kind"] == "q4_1"] == ["repack"]
    chunk = read_container(tmp_path / "out/model.q4nx")["lm_head.weight"].data[1024:5120]
    assert {byte & 15 for byte in chunk} == {0, 1, 2}
    assert report("verify", tmp_path / "out", "--against", gguf)["ok"]


def moe_model():
    model = tiny_model(layers=1)
    model.keys = {key.replace("qwen3.", "qwen3moe."): value for key, value in model.keys.items()}
    model.keys |= {"general.architecture": "qwen3moe", "qwen3moe.expert_count": 3}
    model.keys |= {"qwen3moe.expert_used_count": 2, "qwen3moe.expert_feed_forward_length": 256}
    for name in ("gate", "up", "down"):
        del model.tensors[f"blk.0.ffn_{name}.weight"]
        model.tensors[f"blk.0.ffn_{name}_exps.weight"] = random_tensor((256, 256, 3), Q4_1, name)
    model.tensors["blk.0.ffn_gate_inp.weight"] = random_tensor((256, 3), F32)
    return model


def test_qwen3moe_stacks_its_experts_for_the_engine(tmp_path):
    moe, dense = moe_model(), tiny_model(layers=1)
    gguf = moe.write(tmp_path / "moe.gguf")
    assert report("import", gguf, "-o", tmp_path / "moe")["target"] == "1bit"
    assert "--target 1bit" in refusal("import", gguf, "--dry-run", "--target", "flm")
    assert report("verify", tmp_path / "moe", "--against", gguf)["ok"]

    # The last expert, imported as a dense matrix, gives the last third of the stack.
    stack, up = moe.tensors["blk.0.ffn_up_exps.weight"].data, dense.tensors["blk.0.ffn_up.weight"]
    dense.tensors["blk.0.ffn_up.weight"] = type(up)(up.dims, up.type, stack[-len(up.data) :])
    run("import", dense.write(tmp_path / "dense.gguf"), "-o", tmp_path / "dense")
    one = read_container(tmp_path / "dense/model.q4nx")["model.layers.0.mlp.up_proj.weight"]
    entries = read_container(tmp_path / "moe/model.q4nx")
    assert entries["model.layers.0.mlp.experts.up_proj.weight"].shape == [24, 1, 5120]
    assert entries["model.layers.0.mlp.experts.up_proj.weight"].data.endswith(one.data)
    assert entries["model.layers.0.mlp.gate.weight"].shape == [3, 256]


def test_wrong_flags_list_the_choices(gguf):
    assert "flm or 1bit" in refusal("import", gguf, "-n", "--target", "npu", status=2)
    assert "q4_1, q4_0" in refusal("import", gguf, "-n", "--encoding", "q4_k", status=2)
    assert "not a ternary" in refusal("import", gguf, "-n", "--target", "1bit", "--encoding", "t2")
    assert "ternary" in refusal("import", gguf, "-n", "--stream", "t2s2")
    assert "64 or 128" in refusal("import", gguf, "-n", "--q2_0-group", 100, status=2)
    assert "comes first" in refusal("--force", "import", gguf, status=2)


def test_refusals_come_together_and_can_become_gaps(tmp_path):
    model = tiny_model()
    del model.tensors["blk.1.attn_k.weight"]
    model.tensors["blk.0.ffn_up.weight"] = random_tensor((256, 128), Q4_1)
    model.tensors["blk.0.mystery.weight"] = random_tensor((32,), F32)
    gguf, out = model.write(tmp_path / "gappy.gguf"), tmp_path / "out"
    message = refusal("import", gguf, "-o", out)
    assert all(part in message for part in ("3 reasons", "blk.1.attn_k", "[128, 256]", "mystery"))
    assert not out.exists()

    assert len(report("import", gguf, "-o", out, "--allow-incomplete")["incomplete"]) == 3
    assert len(json.loads((out / "npu-pack.json").read_text())["incomplete"]) == 3
    assert "model.layers.0.mlp.up_proj.weight" not in read_container(out / "model.q4nx")
    assert not report("verify", out, "--against", gguf, status=1)["ok"]


def test_force_replaces_only_a_model_directory_that_is_not_being_read(gguf, tmp_path):
    out = tmp_path / "out"
    run("import", gguf, "-o", out)
    assert "--force" in refusal("import", gguf, "-o", out, status=2)
    assert "reads" in refusal("import", out, "-o", out, "--force", status=2)
    inside = gguf.rename(out / gguf.name)
    assert "reads" in refusal("import", inside, "-o", out, "--force", status=2)

    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.jpg").write_text("cat")
    assert "neither empty" in refusal("import", inside, "-o", tmp_path / "photos", "-f", status=2)
    assert names_in(tmp_path) == {"out", "photos"}
    assert names_in(tmp_path / "photos") == {"cat.jpg"}


def test_like_takes_kernel_keys_encoding_and_links(gguf, tmp_path):
    base, out = tmp_path / "base", tmp_path / "out"
    run("import", gguf, "-o", base, "--encoding", "q4_0")
    (base / "npu-pack.json").unlink()
    (base / "kernels").mkdir()
    (base / "vision_weight.q4nx").write_text("tower")
    theirs = {"addr_qk": 9216, "flm_version": "1.0.11", "vision_model_weight": "vision_weight.q4nx"}
    edit_json(base / "config.json", lambda config: config.update(theirs, rope_theta=5))

    assert report("import", gguf, "-o", out, "--like", base)["encoding"] == "q4_0"
    config = json.loads((out / "config.json").read_text())
    assert config.items() >= theirs.items()
    assert config["rope_theta"] == 10000
    assert (out / "kernels").resolve() == base / "kernels"
    assert (out / "vision_weight.q4nx").read_text() == "tower"

    run("import", tiny_model(layers=3).write(tmp_path / "deeper.gguf"), "-n", "--like", base)
    other = tiny_model(width=512).write(tmp_path / "wider.gguf")
    assert "hidden_size is 512" in refusal("import", other, "-n", "--like", base)
