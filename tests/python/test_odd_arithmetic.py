"""Configs and weights as users bring them: each is read as its writer meant it, or refused."""

import json

import numpy as np
import pytest
from containers import read_container
from family_models import Geometry, Layout
from hf_folder import LLAMA3_ROPE, checkpoint, write_safetensors
from program import refusal, report, run
from raw_files import F16, MXFP4, Q4_1, Gguf, Typed, tiny_model

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}


def imported(source, *flags):
    """The config, the container and the notices of an import that `verify` accepts."""
    out = source.with_name(source.name + "-out")
    notices = "\n".join(report("import", source, "-o", out, *flags)["notices"])
    run("verify", out, "--against", source)
    config = json.loads((out / "config.json").read_text())
    return config, read_container(out / "model.q4nx"), notices


def folder(path, family="qwen3", without=(), **changes):
    model = checkpoint(family)
    model.config = {k: v for k, v in (model.config | changes).items() if k not in without}
    return model.save(path)


def gguf(path, arch="qwen3", without=(), **changes):
    """Keys follow the architecture, with "__" for a dot."""
    model = tiny_model(arch)
    model.keys |= {f"{arch}.{key.replace('__', '.')}": value for key, value in changes.items()}
    for key in without:
        del model.keys[f"{arch}.{key}"]
    return model.write(path)


def renamed(model, old, new):
    keys = {k.replace(old, new): new if v == old else v for k, v in model.keys.items()}
    return Gguf(keys, {name.replace(old, new): t for name, t in model.tensors.items()})


def test_ollamas_gemma3(tmp_path):
    missing = ["rope.freq_base", "attention.layer_norm_rms_epsilon"]
    keys = {"rope__global__freq_base": 2e6, "rope__local__freq_base": 3e4}
    config = imported(gguf(tmp_path / "a", "gemma3", missing, **keys))[0]
    assert (config["rope_theta"], config["rope_local_base_freq"]) == (2e6, 3e4)
    config = imported(gguf(tmp_path / "b", "gemma3", missing))[0]
    assert (config["rope_theta"], config["rope_local_base_freq"]) == (1e6, 1e4)
    assert config["rms_norm_eps"] == 1e-6


@pytest.mark.parametrize(
    ("geometry", "kind", "names"),
    [
        (
            Geometry("gpt-oss", hidden=192, ffn=160),
            MXFP4,
            {
                "gpt-oss": "gptoss",
                "attn_output": "attn_out",
                "attn_sinks.weight": "attn_sinks",
                "post_attention_norm": "ffn_norm",
            },
        ),
        (Geometry("qwen35"), Q4_1, {"ssm_dt.bias": "ssm_dt"}),
        (Geometry("qwen3"), Q4_1, {"qwen3": "qwen3vl"}),
        (Geometry("qwen2"), Q4_1, {"qwen2": "qwen2vl"}),
    ],
)
def test_other_names_for_the_same_model(tmp_path, geometry, kind, names):
    usual = other = Layout(geometry).seeded(kind)
    for old, new in names.items():
        other = renamed(other, old, new)
    other.keys["tokenizer.ggml.pre"] = "qwen2"
    want = imported(usual.write(tmp_path / "a"), "--target", "1bit")[1]
    assert imported(other.write(tmp_path / "b"), "--target", "1bit")[1] == want


def test_a_model_that_is_not_causal_is_refused(tmp_path):
    assert "is_causal" in refusal("import", folder(tmp_path / "a", is_causal=False), "--dry-run")
    source = gguf(tmp_path / "b", attention__causal=False)
    assert "causal" in refusal("import", source, "--dry-run")


def test_a_ggufs_yarn_is_carried(tmp_path):
    yarn = {"type": "yarn", "factor": 4.0, "original_context_length": 32, "yarn_truncate": False}

    def scaling(name, gain):
        keys = {f"rope__scaling__{k}": v for k, v in (yarn | {"attn_factor": gain}).items()}
        return imported(gguf(tmp_path / name, **keys))[0]["rope_scaling"]

    assert scaling("a", 1.0)["truncate"] is False
    own_gain = 1 + 0.1 * np.log(4)
    assert scaling("b", 1.0).get("attention_factor", own_gain) == pytest.approx(own_gain)
    assert scaling("c", 0.5)["attention_factor"] == pytest.approx(own_gain / 2)


@pytest.mark.parametrize(
    ("family", "whole", "left_out", "changes"),
    [
        ("qwen3", YARN, "factor", {}),
        (
            "qwen3",
            YARN,
            "original_max_position_embeddings",
            {"original_max_position_embeddings": 32768},
        ),
        (
            "llama",
            LLAMA3_ROPE,
            "original_max_position_embeddings",
            {"max_position_embeddings": 8192},
        ),
    ],
)
def test_implied_rope_values_are_spelt_out(tmp_path, family, whole, left_out, changes):
    sparse = {key: value for key, value in whole.items() if key != left_out}
    source = folder(tmp_path / "m", family, rope_scaling=sparse, **changes)
    assert imported(source)[0]["rope_scaling"] == whole


@pytest.mark.parametrize("factor", ["4", float("nan"), 0, -2.0])
def test_a_factor_that_is_none_is_refused(tmp_path, factor):
    source = folder(tmp_path / "m", rope_scaling=YARN | {"factor": factor})
    assert "factor" in refusal("import", source, "--dry-run")


@pytest.mark.parametrize(
    ("family", "model_type", "defaults"),
    [
        ("llama", "mistral", {"sliding_window": 4096, "max_position_embeddings": 131072}),
        ("qwen3", "qwen3_vl_text", {"rope_theta": 5e5}),
        ("qwen2", "qwen2_5_vl_text", {"rope_theta": 1e6}),
    ],
)
def test_a_sparse_config_has_its_own_types_defaults(tmp_path, family, model_type, defaults):
    source = folder(tmp_path / "m", family, [*defaults, "architectures"], model_type=model_type)
    assert imported(source)[0].items() >= defaults.items()


def test_gemma3s_pattern_follows_its_list(tmp_path):
    kinds = ["sliding_attention", "full_attention"]
    source = folder(tmp_path / "a", "gemma3", sliding_window_pattern=6, layer_types=kinds)
    assert imported(source)[0]["sliding_window_pattern"] == 2
    source = gguf(
        tmp_path / "b", "gemma3", attention__sliding_window_pattern=Typed("?", [True, False])
    )
    assert imported(source)[0]["sliding_window_pattern"] == 2


def test_a_gemma3_without_a_window_has_full_layers_only(tmp_path):
    config = imported(gguf(tmp_path / "m", "gemma3", ["attention.sliding_window"]))[0]
    assert (config["sliding_window"], config["sliding_window_pattern"]) == (128, 1)


def test_an_unknown_key_is_named(tmp_path):
    assert "residual_gain" in imported(folder(tmp_path / "a", residual_gain=0.2))[2]
    assert "residual_gain" in imported(gguf(tmp_path / "b", residual_gain=0.2))[2]
    assert "neither we" not in imported(folder(tmp_path / "c", use_cache=True))[2]


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "adapter_model.bin"])
def test_an_adapter_beside_the_weights_is_not_ignored(tmp_path, name):
    source = folder(tmp_path / "m")
    (source / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    write_safetensors(source / name, {"lora_A.weight": np.ones((2, 2), np.float32)})
    assert "adapter" in refusal("import", source, "--dry-run")


def test_gemma4s_sharing_layers_get_zeros_for_what_they_lack(tmp_path):
    model = Layout(Geometry("gemma4", tied=True, layers=4, sharing_layers=2)).seeded(Q4_1)
    whole = imported(model.write(tmp_path / "a"))[1]
    for part in "k", "v", "k_norm":
        del model.tensors[f"blk.3.attn_{part}.weight"]
    short = imported(model.write(tmp_path / "b"))[1]
    assert {n: e.shape for n, e in short.items()} == {n: e.shape for n, e in whole.items()}
    assert not any(short["model.layers.3.self_attn.v_proj.weight"].data)


def test_one_file_is_read_before_an_index(tmp_path):
    source = folder(tmp_path / "a")
    index = {"weight_map": dict.fromkeys(checkpoint("qwen3").tensors, "gone.safetensors")}
    (source / "model.safetensors.index.json").write_text(json.dumps(index))
    assert imported(source)[1] == imported(folder(tmp_path / "b"))[1]


def test_a_tied_model_may_hold_only_its_head(tmp_path):
    model = checkpoint("qwen3")
    model.config["tie_word_embeddings"] = True
    del model.tensors["lm_head.weight"]
    usual = imported(model.save(tmp_path / "a"))[1]
    model.tensors["lm_head.weight"] = model.tensors.pop("model.embed_tokens.weight")
    assert imported(model.save(tmp_path / "b"))[1] == usual


@pytest.mark.parametrize("prefix", ["_orig_mod.", "base_model.model."])
def test_names_as_a_wrapper_saves_them(tmp_path, prefix):
    model = checkpoint("qwen3")
    model.tensors = {prefix + name: values for name, values in model.tensors.items()}
    assert imported(model.save(tmp_path / "a"))[1] == imported(folder(tmp_path / "b"))[1]


def test_a_matrix_of_zeros_is_a_damaged_download(tmp_path):
    model = checkpoint("qwen3")
    model.tensors["model.layers.0.mlp.up_proj.weight"][:] = 0
    done = run("import", model.save(tmp_path / "m"), "-o", tmp_path / "out", status=None)
    assert "model.layers.0.mlp.up_proj.weight" in done.stderr
    assert "download" in done.stderr


@pytest.mark.parametrize("scale", [2.0**-40, 2.0**-60, 2.0**-70, 2.0**-120, 2.0**-126, 2.0**-130])
@pytest.mark.parametrize("name", ["model.layers.0.mlp.up_proj.weight", "model.norm.weight"])
def test_subnormal_values_verify(tmp_path, name, scale):
    model = checkpoint("qwen3")
    model.tensors[name] *= np.float32(scale)
    assert name in imported(model.save(tmp_path / "m", "F32"))[1]


@pytest.mark.parametrize("place", ["model.gguf", "Q4_1/model.gguf"])
def test_the_model_is_found_among_its_accessories(tmp_path, place):
    (tmp_path / "m" / place).parent.mkdir(parents=True)
    usual = imported(gguf(tmp_path / "m" / place))[1]
    Gguf({"general.type": "imatrix"}).write(tmp_path / "m/imatrix.gguf")
    tower = Gguf({"general.architecture": "clip"}, tiny_model(matrix_type=F16).tensors)
    tower.write(tmp_path / "m/mmproj-F16.gguf")
    (tmp_path / "m" / f"{place}-out").rename(tmp_path / "elsewhere")
    assert imported(tmp_path / "m")[1] == usual
