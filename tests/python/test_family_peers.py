"""Families with a recipe of their own, judged by transformers and llama.cpp's converter."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from containers import edit_json, read_container
from hf_folder import read_safetensors
from program import run
from recorded_families import FIXTURE, NAMES, RECORDED, TOKENS, checkpoint_of, recorded, seeded
from talking_models import logits_of

pytestmark = pytest.mark.peers
transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")

SHAPE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 288}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "pad_token_id": 0}
SHAPE |= {"max_position_embeddings": 512, "bos_token_id": 1, "eos_token_id": 258}
KINDS = ["sliding_attention", "full_attention"]
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
LONG_ROPE = {"rope_type": "longrope", "partial_rotary_factor": 0.75, "rope_theta": 1e4}
LONG_ROPE |= {"short_factor": [1 + i / 16 for i in range(24)]}
LONG_ROPE |= {"long_factor": [1 + i / 2 for i in range(24)]}
GEMMA_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
CONFIGS = {
    "gemma3": (
        "gemma3_text",
        {"layer_types": KINDS, "sliding_window": 24, "query_pre_attn_scalar": 64}
        | {"rope_parameters": GEMMA_ROPE},
    ),
    "gemma4": (
        "gemma4_text",
        {"layer_types": KINDS * 2, "num_hidden_layers": 4, "sliding_window": 24}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "global_head_dim": 128}
        | {"hidden_size_per_layer_input": 64, "vocab_size_per_layer_input": 288}
        | {"final_logit_softcapping": 3.0},
    ),
    "gemma3-small": (
        "gemma3_text",
        {"layer_types": KINDS, "sliding_window": 24, "query_pre_attn_scalar": 64}
        | {"hidden_size": 640, "intermediate_size": 384, "num_key_value_heads": 1},
    ),
    "gemma4-12b": (
        "gemma4_unified_text",
        {"layer_types": KINDS * 2, "num_hidden_layers": 4, "sliding_window": 24}
        | {"global_head_dim": 128, "num_global_key_value_heads": 1, "attention_k_eq_v": True}
        | {"final_logit_softcapping": 3.0},
    ),
    "granite": (
        "granite",
        {"attention_multiplier": 1 / 32, "embedding_multiplier": 12.0, "logits_scaling": 2.5}
        | {"residual_multiplier": 0.22, "tie_word_embeddings": True},
    ),
    "hunyuan": (
        "hunyuan_v1_dense",
        {
            "rope_parameters": {
                "rope_type": "dynamic",
                "alpha": 1e3,
                "factor": 1.0,
                "rope_theta": 1e4,
            }
        }
        | {"tie_word_embeddings": True, "max_position_embeddings": 32768},
    ),
    "phi4": ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 100}),
    "lfm2": ("lfm2", {"full_attn_idxs": [1], "intermediate_size": 600}),
    "qwen3moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": False}),
    "qwen35moe": (
        "qwen3_5_moe_text",
        EXPERTS
        | {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
        | {"linear_num_value_heads": 4, "linear_key_head_dim": 64, "linear_value_head_dim": 64}
        | {"shared_expert_intermediate_size": 256},
    ),
    "gpt-oss": (
        "gpt_oss",
        {
            "num_local_experts": 32,
            "intermediate_size": 128,
            "hidden_size": 128,
            "sliding_window": 24,
        },
    ),
}
# Our folders' vocabulary is none that the converter knows.
CONVERT = """
import runpy, sys
sys.path[:0] = [sys.argv[1], sys.argv[1] + "/gguf-py"]
import conversion.base as base
write = base.TextModel.prepare_metadata
def without_vocabulary(self, vocab_only):
    self.set_vocab = lambda: self.gguf_writer.add_tokenizer_model("none")
    write(self, vocab_only)
base.TextModel.prepare_metadata = without_vocabulary
runpy.run_path(sys.argv.pop(1) + "/convert_hf_to_gguf.py", run_name="__main__")
"""


def their_logits(folder, tokens=TOKENS):
    model, told = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not told["missing_keys"]
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize("name", NAMES)
def test_the_fixture_is_what_transformers_gives(tmp_path, name):
    model_type, changes = CONFIGS[name]
    config = transformers.AutoConfig.for_model(model_type, **SHAPE | changes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "saved")
    found = {"config": json.loads((tmp_path / "saved/config.json").read_text())}
    saved = read_safetensors(tmp_path / "saved/model.safetensors")
    found["shapes"] = {key: list(values.shape) for key, values in saved.items()}
    source = seeded(found["config"], found["shapes"]).save(tmp_path / "source", "F32")
    want = their_logits(source)
    if "NPK_RECORD_FAMILIES" in os.environ:
        known = json.loads(FIXTURE.read_text()) if FIXTURE.exists() else {}
        known[name] = found | {"logits": want[RECORDED].astype(float).round(6).tolist()}
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in known.items())
        FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert recorded(name)["shapes"] == found["shapes"]
    np.testing.assert_allclose(recorded(name)["logits"], want[RECORDED], atol=5e-5)

    # The shorter text has LongRoPE's other list.
    gaps = [np.abs(logits_of(source, TOKENS) - want).max()]
    gaps.append(np.abs(logits_of(source, TOKENS[:40]) - their_logits(source, TOKENS[:40])).max())
    print(f"{name}: largest difference {max(gaps):.1e}")
    assert max(gaps) < 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_a_sparse_config_gets_the_defaults_of_transformers(tmp_path, name):
    model = checkpoint_of(name)
    optional = "rms_norm_eps", "norm_eps", "rope_", "sliding_window", "final_logit", "hidden_act"
    optional += "attention_mult", "embedding_mult", "residual_mult", "logits_scaling", "norm_topk"
    model.config = {k: v for k, v in model.config.items() if not k.startswith(optional)}
    source = model.save(tmp_path / "source", "F32")
    np.testing.assert_allclose(logits_of(source, TOKENS), their_logits(source), atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_transformers_computes_from_an_export_what_we_do(tmp_path, name):
    run("import", checkpoint_of(name).save(tmp_path / "source", "F32"), "-o", tmp_path / "packed")
    run("export", tmp_path / "packed", "-o", tmp_path / "back", "--dtype", "f32")
    ours = logits_of(tmp_path / "packed", TOKENS, "--float")
    np.testing.assert_allclose(ours, their_logits(tmp_path / "back"), atol=2e-3)


@pytest.mark.parametrize("name", NAMES)
def test_a_folder_and_its_gguf_give_one_container(tmp_path, name):
    if "LLAMA_CPP_SOURCE" not in os.environ:
        pytest.skip("LLAMA_CPP_SOURCE does not name llama.cpp's source tree")
    source, converted = checkpoint_of(name).save(tmp_path / "source", "F32"), tmp_path / "m.gguf"
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    stop = tokenizer["added_tokens"][0]  # the converter cuts Gemma's embedding to the vocabulary
    tokenizer["added_tokens"] += [stop | {"id": i, "content": f"<{i}>"} for i in range(259, 288)]
    tokenizer["model"]["vocab"] |= {t["content"]: t["id"] for t in tokenizer["added_tokens"]}
    (source / "tokenizer.json").write_text(json.dumps(tokenizer))
    if name == "gemma4-12b":  # the converter knows it only with its towers
        whole = {"architectures": ["Gemma4UnifiedForConditionalGeneration"]}
        edit_json(source / "config.json", lambda config: config.update(whole))
    tree = os.environ["LLAMA_CPP_SOURCE"]
    flags = ["--outtype", "f32", "--outfile", converted] + ["--no-mtp"] * (name == "qwen35moe")
    subprocess.run([sys.executable, "-c", CONVERT, tree, source, *flags], check=True)
    # The default quantiser runs the model on a text, and this GGUF has no tokenizer to read it.
    for path in source, converted:
        run("import", path, "-o", f"{path}-out", "--quantiser", "search")
    ours, theirs = (
        read_container(tmp_path / f"{p.name}-out/model.q4nx") for p in (source, converted)
    )
    assert list(ours) == list(theirs)
    assert [key for key in ours if ours[key] != theirs[key]] == []


def test_minicpms_language_model(tmp_path):
    text = SHAPE | {"model_type": "qwen3_5_text", "linear_key_head_dim": 64}
    text |= {"layer_types": ["linear_attention", "full_attention"], "linear_value_head_dim": 64}
    text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        "minicpmv4_7", text_config=text, vision_config=vision | {"num_hidden_layers": 7}
    )
    loader = transformers.AutoModelForImageTextToText
    loader.from_config(config).save_pretrained(tmp_path / "saved")
    saved = read_safetensors(tmp_path / "saved/model.safetensors")
    source = seeded(
        json.loads((tmp_path / "saved/config.json").read_text()),
        {key: list(values.shape) for key, values in saved.items()},
    ).save(tmp_path / "source", "F32")
    with torch.no_grad():
        want = loader.from_pretrained(source, dtype=torch.float32)(torch.tensor([TOKENS])).logits
    gap = np.abs(logits_of(source, TOKENS) - want[0].numpy()).max()
    print(f"minicpm: largest difference {gap:.1e}")
    assert gap < 1e-4
    run("import", source, "-o", tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text())["model_type"] == "minicpmv4_7"
