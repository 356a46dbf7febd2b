"""The forward pass and the tokenizers, judged by llama.cpp and by transformers."""

import json
import os
import shutil
import subprocess
import unicodedata
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
from program import report
from talking_models import (
    MIXED_TEXT,
    Spec,
    Type,
    logits_of,
    pack,
    package_tokenizer,
    worst_correlation,
)
from test_run import MODELS, TOKENS

pytestmark = pytest.mark.peers

SHAPE = {
    "hidden_size": 192,
    "intermediate_size": 288,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "vocab_size": 300,
    "max_position_embeddings": 512,
}
SLOWED = {"rope_theta": 5000.0, "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = SLOWED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
CONFIGS = {
    "llama3": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "llama-linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 48}),
    "qwen3-yarn": ("qwen3", {"rope_parameters": SLOWED | {"rope_type": "yarn"}}),
    "qwen35": ("qwen3_5_text", DELTA_NET),
}


def last_logits_in_llama_cpp(source, text):
    if not shutil.which("llama-debug"):
        pytest.skip("llama.cpp's llama-debug is not on PATH")
    folder = source.parent / "llama"
    flags = ["--save-logits", "--logits-output-dir", folder, "-t", "1", "-c", "512"]
    # With quantised weights llama.cpp rounds its activations, in a way that depends on the CPU.
    floats = source.with_name("floats.gguf")
    flags += ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    for command in (
        ["llama-quantize", "--allow-requantize", source, floats, "F32"],
        ["llama-debug", "-m", floats, "-p", text, *flags],
    ):
        subprocess.run(command, check=True, capture_output=True)
    return np.fromfile(folder / "llamacpp-floats.bin", np.float32)[None]


@pytest.mark.parametrize("name", MODELS)
def test_logits_agree_with_llama_cpp(tmp_path, name):
    spec, flags = MODELS[name]
    source, packed = pack(tmp_path, spec, *flags)
    text = "".join(chr(ord("a") + token % 25) for token in TOKENS)
    want, tokens = last_logits_in_llama_cpp(source, text), list(text.encode())
    np.testing.assert_allclose(logits_of(source, tokens, "--float")[-1:], want, atol=1e-4)
    in_float = worst_correlation(logits_of(packed, tokens, "--float")[-1:], want)
    quantised = worst_correlation(logits_of(packed, tokens)[-1:], want)
    print(f"{name}: {in_float:.5f} in float, {quantised:.5f} quantised")
    assert in_float > 0.999 and quantised > 0.99


def test_a_ternary_model_agrees_with_llama_cpp(tmp_path):
    spec = Spec("qwen35", 256, 512, 4, 4, 64, state=64, matrices=Type.TQ2_0)
    source, packed = pack(tmp_path, spec)
    want = last_logits_in_llama_cpp(source, "ternary weights")
    assert worst_correlation(logits_of(packed, list(b"ternary weights"))[-1:], want) > 0.99


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_agree_with_transformers(tmp_path, name):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    model_type, changes = CONFIGS[name]
    config = transformers.AutoConfig.for_model(model_type, **SHAPE | changes)
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for key, values in model.named_parameters():
            if values.ndim == 1:  # norms, biases and decay rates, which start out alike
                values.add_(torch.rand_like(values) - (2.5 if "dt_bias" in key else 0.5))
            else:
                values.normal_(0, values.shape[-1] ** -0.5)
        want = model(torch.tensor([TOKENS])).logits[0].numpy()
    model.save_pretrained(tmp_path / "source")
    got = logits_of(tmp_path / "source", TOKENS)
    print(f"{name}: largest difference {np.abs(got - want).max():.1e}")
    np.testing.assert_allclose(got, want, atol=1e-3)


SEPARATOR = "\n__ggml_vocab_test__\n"
VOCABULARIES = ["gemma-4", "gpt-2", "llama-bpe", "llama-spm", "phi-3", "qwen2", "qwen35"]
VOCABULARIES += ["command-r", "deepseek-coder", "refact", "starcoder"]


@pytest.mark.parametrize("name", VOCABULARIES)
def test_released_vocabularies_give_their_recorded_ids(tmp_path, name):
    """llama.cpp's source tree has vocabularies, with the ids that their originals give."""
    stem = Path(os.environ.get("LLAMA_CPP_SOURCE", ".")) / "models" / f"ggml-vocab-{name}.gguf"
    if not stem.is_file():
        pytest.skip("LLAMA_CPP_SOURCE does not name llama.cpp's source tree")
    fields = gguf.GGUFReader(stem).fields
    keys = {key: field.contents() for key, field in fields.items() if key.startswith("tokenizer.")}
    if keys["tokenizer.ggml.model"] == "gpt2":
        keys.setdefault("tokenizer.ggml.pre", name)
    keys["tokenizer.ggml.add_bos_token"] = False
    tiny = Spec("llama", hidden=32, ffn=32, heads=1, kv_heads=1, layers=1, context=4096, tied=True)
    packed = pack(
        tmp_path, replace(tiny, vocab=len(keys["tokenizer.ggml.tokens"]), tokenizer=keys)
    )[1]

    tokenizer = package_tokenizer(packed)
    texts = Path(f"{stem}.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    recorded = Path(f"{stem}.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, recorded, strict=True):
        # Qwen's original composes accents, as ours does; llama.cpp's record of it does not.
        if name != "qwen35" or unicodedata.is_normalized("NFC", text):
            assert tokenizer.encode(text).ids == list(map(int, line.split())), repr(text)
    everything = "".join(texts) + MIXED_TEXT
    ours = report("run", packed, "-p", everything, "-n", 0)["prompt_ids"]
    assert ours == tokenizer.encode(everything).ids


def test_transformers_loads_the_tokenizer_of_a_gguf(tmp_path):
    transformers = pytest.importorskip("transformers")
    packed = pack(tmp_path, Spec("llama", hidden=192))[1]
    tokenizer = transformers.AutoTokenizer.from_pretrained(packed)
    assert tokenizer("a<|im_end|>").input_ids == [97, 259]
    assert (
        tokenizer.eos_token_id in json.loads((packed / "config.json").read_text())["eos_token_id"]
    )
    assert tokenizer.apply_chat_template([{"content": "hi"}], tokenize=False) == "hi"
