"""Hugging Face folders as users bring them."""

import json
import shutil
from pathlib import Path

import hf_folder as hf
import numpy as np
import pytest
from hf_folder import checkpoint, read_safetensors, write_safetensors
from program import refusal, report, run
from talking_models import package_tokenizer

UP = "model.layers.1.mlp.up_proj.weight"


def imported(source: Path, *flags: str) -> Path:
    out = source.with_name(source.name + "-npu")
    run("import", source, "-o", out, *flags)
    return out


def container(source: Path) -> bytes:
    return (imported(source) / "model.q4nx").read_bytes()


def config_of(directory: Path) -> dict:
    return json.loads((directory / "config.json").read_text())


def refused(source: Path) -> str:
    """The refusal, which must come before anything is written."""
    before = sorted(source.parent.iterdir())
    message = refusal("import", source, "-o", source.parent / "out")
    assert sorted(source.parent.iterdir()) == before
    return message


def notices(source: Path) -> tuple[str, bytes]:
    out = source.parent / "out"
    said = report("import", source, "-o", out)["notices"]
    return "\n".join(said), (out / "model.q4nx").read_bytes()


@pytest.fixture(scope="module")
def clean(tmp_path_factory) -> bytes:
    """The container of the tidy qwen3 folder."""
    return container(checkpoint("qwen3").save(tmp_path_factory.mktemp("hf") / "clean"))


@pytest.fixture
def folder(tmp_path) -> Path:
    return checkpoint("qwen3").save(tmp_path / "hf")


@pytest.fixture
def sharded(folder) -> Path:
    """Three shards, and beside them a full copy with other weights."""
    tensors = checkpoint("qwen3").tensors
    weight_map = {}
    for part in range(3):
        name, names = f"model-{part + 1:05}-of-00003.safetensors", list(tensors)[part::3]
        write_safetensors(folder / name, {key: tensors[key] for key in names})
        weight_map |= dict.fromkeys(names, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "model.safetensors").unlink()
    write_safetensors(folder / "consolidated.safetensors", checkpoint("qwen3", seed=1).tensors)
    return folder


@pytest.mark.parametrize("family", hf.FAMILIES)
def test_each_family_imports_and_verifies(tmp_path, family):
    source = checkpoint(family).save(tmp_path / "hf")
    out = imported(source)
    assert report("verify", out, "--against", source)["ok"]
    other = checkpoint(family, seed=1).save(tmp_path / "other")
    assert not report("verify", out, "--against", other, status=1)["ok"]


def test_qwen35_is_stored_as_its_runtime_computes(tmp_path):
    model = checkpoint("qwen35")
    stored = read_safetensors(imported(model.save(tmp_path / "hf")) / "model.q4nx")
    given, at = model.tensors, "model.layers.0.linear_attn."
    for name in ("model.norm.weight", "model.layers.1.self_attn.q_norm.weight"):
        assert np.array_equal(stored[name], given[name] + 1)
    assert np.array_equal(stored[at + "ssm_norm.weight"], given[at + "norm.weight"])
    assert np.allclose(stored[at + "ssm_a"], -np.exp(given[at + "A_log"]), rtol=1e-6)
    assert np.array_equal(stored[at + "ssm_conv1d.weight"], given[at + "conv1d.weight"][:, 0].T)
    assert np.array_equal(stored[at + "ssm_alpha_proj.bf16.weight"], given[at + "in_proj_a.weight"])


def test_gemma_gets_its_norms_offset_and_its_embedding_scaled(tmp_path):
    model = checkpoint("gemma3")
    stored = read_safetensors(imported(model.save(tmp_path / "hf")) / "model.q4nx")
    norm, embedding = "model.layers.0.pre_feedforward_layernorm.weight", "model.embed_tokens.weight"
    assert np.array_equal(stored[norm], model.tensors[norm] + 1)
    assert np.array_equal(stored[embedding], model.tensors[embedding] * 16)


def test_rope_scaling_becomes_tensors(tmp_path):
    phi = read_safetensors(imported(checkpoint("phi4").save(tmp_path / "phi")) / "model.q4nx")
    assert list(phi["rope.short.weight"]) == hf.PHI_ROPE["short_factor"]
    assert list(phi["rope.long.weight"]) == hf.PHI_ROPE["long_factor"]

    llama = read_safetensors(imported(checkpoint("llama").save(tmp_path / "llama")) / "model.q4nx")
    # The divisors of Llama 3.2 1B, whose settings these are.
    expected = [1] * 15 + [1.6513, 3.2923, 9.6667] + [32] * 14
    assert np.allclose(llama["rope_freqs.weight"], expected, rtol=2**-8)


@pytest.mark.parametrize(("dtype", "pad"), [("F16", 0), ("F32", 0), ("BF16", 1), ("F32", 3)])
def test_any_float_type_at_any_alignment(tmp_path, clean, dtype, pad):
    assert container(checkpoint("qwen3").save(tmp_path / "hf", dtype, pad)) == clean


def test_the_index_decides(sharded, clean):
    assert container(sharded) == clean
    assert container(sharded / "model-00002-of-00003.safetensors") == clean


def test_a_missing_shard_is_named(sharded):
    (sharded / "model-00003-of-00003.safetensors").unlink()
    assert "model-00003-of-00003.safetensors" in refused(sharded)


def test_the_hubs_cache(tmp_path, folder, clean):
    snapshot = tmp_path / "snapshots" / "modèle 1"
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(sorted(folder.iterdir())):
        file.rename(tmp_path / "blobs" / f"{number:040x}")
        (snapshot / file.name).symlink_to(f"../../blobs/{number:040x}")
    assert container(snapshot) == clean
    out = imported(snapshot / "model.safetensors")
    assert (out / "model.q4nx").read_bytes() == clean
    assert (out / "tokenizer.json").is_file()
    assert not (out / "tokenizer.json").is_symlink()

    (snapshot / "model.safetensors").resolve().unlink()
    assert "model.safetensors" in refused(snapshot)


def test_tied_and_absent_is_built(tmp_path):
    model = checkpoint("qwen3")
    model.tensors["lm_head.weight"] = model.tensors["model.embed_tokens.weight"]
    spelt_out = container(model.save(tmp_path / "spelt-out"))
    del model.tensors["lm_head.weight"]
    assert "tie_word_embeddings" in refused(model.save(tmp_path / "untied"))

    model.config["tie_word_embeddings"] = True
    out = imported(model.save(tmp_path / "tied"))
    assert (out / "model.q4nx").read_bytes() == spelt_out
    assert config_of(out)["tie_word_embeddings"] is True


def test_a_head_that_is_present_is_used(tmp_path, clean):
    model = checkpoint("qwen3")
    model.config["tie_word_embeddings"] = True
    said, written = notices(model.save(tmp_path / "hf"))
    assert "tie_word_embeddings" in said
    assert written == clean
    assert config_of(tmp_path / "out")["tie_word_embeddings"] is False


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_a_multimodal_checkpoint_with_a_sparse_config(tmp_path, prefix):
    model = checkpoint("gemma3")
    del model.tensors["lm_head.weight"], model.config["tie_word_embeddings"]
    plain = container(model.save(tmp_path / "plain"))

    del model.config["rms_norm_eps"], model.config["architectures"]
    model.config = {
        "model_type": "gemma3",
        "text_config": model.config | {"hidden_activation": None, "rope_theta": None},
        "vision_config": {"hidden_size": 1152, "num_hidden_layers": 27},
    }
    model.tensors = {prefix + k.removeprefix("model."): v for k, v in model.tensors.items()}
    model.tensors["vision_tower.vision_model.post_layernorm.weight"] = np.ones(8, np.float32)
    said, written = notices(model.save(tmp_path / "hf"))
    assert "vision" in said
    assert written == plain
    config = config_of(tmp_path / "out")
    assert (config["rope_theta"], config["rms_norm_eps"]) == (1e6, 1e-6)
    assert (config["hidden_size"], config["hidden_act"]) == (hf.HIDDEN, "gelu_pytorch_tanh")
    assert not {"text_config", "vision_config"} & set(config)


def test_rope_parameters_are_spelt_out(tmp_path):
    model = checkpoint("llama")
    old_style = container(model.save(tmp_path / "old"))
    model.config["rope_parameters"] = hf.LLAMA3_ROPE | {
        "rope_theta": model.config.pop("rope_theta")
    }
    model.config |= {"rope_scaling": None, "head_dim": None}
    out = imported(model.save(tmp_path / "new"))
    assert (out / "model.q4nx").read_bytes() == old_style
    assert (config_of(out)["rope_theta"], config_of(out)["head_dim"]) == (500000, hf.HEAD_DIM)

    model = checkpoint("gemma3")
    model.config["rope_parameters"] = {
        "full_attention": model.config.pop("rope_scaling") | {"rope_theta": 2e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 2e4},
    }
    config = config_of(imported(model.save(tmp_path / "gemma")))
    assert (config["rope_theta"], config["rope_local_base_freq"]) == (2e6, 2e4)
    assert config["rope_scaling"]["factor"] == 8


def test_a_default_is_checked_against_the_shapes(tmp_path):
    model = checkpoint("qwen3")
    del model.config["head_dim"]  # Qwen3's default is 128, not hidden / heads
    assert "q_proj.weight: has shape [256, 256], but config.json implies [512, 256]" in refused(
        model.save(tmp_path / "hf")
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_editors_and_python_save_it(folder, clean, encoding):
    odd = '"a": NaN, "b": Infinity, "c": 1000000000000000019884624838656, "hidden_size": 7,'
    text = (folder / "config.json").read_text().replace("{", "{" + odd, 1)
    (folder / "config.json").write_text(text, encoding=encoding, newline="\r\n")
    out = imported(folder)
    assert (out / "model.q4nx").read_bytes() == clean
    config = config_of(out)
    assert (config["a"], config["b"]) == (None, np.finfo(float).max)
    assert config["c"] == 1000000000000000019884624838656


def test_a_syntax_error_has_a_place(folder):
    (folder / "config.json").write_text('{\n  "model_type": "qwen3",\n}')
    assert "config.json: bad JSON at line 3, column 1" in refused(folder)
    (folder / "config.json").write_text("<!DOCTYPE html>\n<html>Access is restricted</html>")
    assert "HTML" in refused(folder)
    (folder / "config.json").unlink()
    assert "no config.json" in refused(folder)


def test_merges_as_strings_or_as_pairs(folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for number, merges in enumerate([["t h", "th e"], [["t", "h"], ["th", "e"]]]):
        tokenizer["model"]["merges"] = merges
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        out = imported(shutil.copytree(folder, folder.with_name(str(number))))
        assert list(package_tokenizer(out).encode("theth").ids) == [257, 256]


def test_prediction_layers_are_dropped(tmp_path, clean):
    model = checkpoint("qwen3")
    model.config["num_nextn_predict_layers"] = 1
    model.tensors["mtp.fc.weight"] = model.tensors[UP.replace("1", "2")] = model.tensors[UP]
    model.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(32, np.float32)
    said, written = notices(model.save(tmp_path / "hf"))
    assert "2 tensors of multi-token" in said
    assert written == clean


def test_qwen35s_prediction_block_is_dropped(tmp_path):
    model = checkpoint("qwen35")
    plain = container(model.save(tmp_path / "plain"))
    for name in [name for name in model.tensors if ".layers.1." in name]:
        model.tensors[name.replace("model.layers.1", "mtp.layers.0")] = model.tensors[name]
    model.tensors["mtp.fc.weight"] = model.tensors["model.layers.1.mlp.down_proj.weight"]
    said, written = notices(model.save(tmp_path / "hf"))
    assert "prediction" in said
    assert written == plain


def test_every_wrong_tensor_is_listed_once_by_its_own_name(tmp_path):
    model = checkpoint("phi4")
    del model.tensors["model.layers.0.self_attn.qkv_proj.weight"]
    model.tensors["model.layers.1.mlp.gate_up_proj.weight"] = np.ones((1000, 256), np.float32)
    model.tensors["model.norm.weight"] = np.ones(256, np.int32)
    model.tensors["score.\033[2J.weight"] = np.ones(4, np.float32)
    message = refused(model.save(tmp_path / "hf"))
    assert "4 reasons" in message
    assert "model.layers.0.self_attn.qkv_proj.weight: is missing" in message
    assert "gate_up_proj.weight: has shape [1000, 256], but config.json implies [1024" in message
    assert "model.norm.weight: has the dtype I32" in message
    assert "score.\\x1b[2J.weight: a phi4 model" in message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "bert"}, "'bert'"),
        ({"model_type": None}, "model_type is missing"),
        ({"hidden_act": "relu2"}, "hidden_act is 'relu2'"),
        ({"rms_norm_eps": "small"}, "rms_norm_eps is not a positive number"),
        ({"rope_scaling": {"rope_type": "novel"}}, "RoPE scaling of type 'novel'"),
        ({"rope_scaling": hf.LLAMA3_ROPE | {"factor": 0}}, "positive numbers"),
        ({"hadamard_block": 1024}, "Hadamard"),
        ({"num_hidden_layers": 1}, "of 1 layers has no such tensor"),
    ],
)
def test_a_config_that_cannot_be_followed(folder, change, words):
    (folder / "config.json").write_text(json.dumps(config_of(folder) | change))
    assert words in refused(folder)


def test_other_kinds_of_checkpoint_say_what_they_are(folder):
    weights = folder / "model.safetensors"
    write_safetensors(weights, {"model.layers.0.mlp.up_proj.qweight": np.ones((32, 8), np.int32)})
    assert "no quantization_config" in refused(folder)
    weights.rename(folder / "pytorch_model.bin")
    assert "pytorch_model.bin" in refused(folder)
    lora = {"base_model.model.model.layers.0.mlp.up_proj.lora_A.weight": np.ones(8, np.float32)}
    write_safetensors(folder / "adapter_model.safetensors", lora)
    assert "LoRA" in refused(folder)


def test_damaged_weights(tmp_path, folder):
    weights = folder / "model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1])
    assert "down_proj" in refused(folder)
    weights.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    assert "zeros" in refused(folder)
    weights.write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1503300328\n"
    )
    assert "git lfs pull" in refused(folder)

    model = checkpoint("qwen3")
    model.tensors[UP][77, 5] = np.nan
    message = refused(model.save(tmp_path / "nan"))
    assert UP in message
    assert "row 77" in message
