"""The released SmolLM2 models, from Hugging Face and as GGUFs."""

import json
from pathlib import Path
from typing import Any

import gguf
from hf_folder import read_safetensors
from huggingface_hub import hf_hub_download
from talking_models import Spec, Type, metadata, save

FILES = ["config.json", "generation_config.json", "model.safetensors", "special_tokens_map.json"]
FILES += ["tokenizer.json", "tokenizer_config.json"]


def download(size: str) -> Path:
    paths = [hf_hub_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", name) for name in FILES]
    return Path(paths[0]).parent


def settings_of(folder: Path) -> Any:
    return json.loads((folder / "tokenizer_config.json").read_text())


def convert_to_gguf(folder: Path, path: Path, untied: bool = False) -> Path:
    """As llama.cpp's converter writes it, in F16."""
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    keys = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(vocab, key=vocab.get),
        "tokenizer.ggml.token_type": [3 if i in special else 1 for i in range(len(vocab))],
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": settings_of(folder)["chat_template"],
    }
    spec = Spec("llama", head_dim=64, vocab=len(vocab), context=8192, tokenizer=keys)
    spec.hidden, spec.ffn = config["hidden_size"], config["intermediate_size"]
    spec.heads, spec.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    spec.layers, spec.keys["rope.freq_base"] = config["num_hidden_layers"], 100000.0
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, spec.layers)
    matrices: dict[str, Any] = {}
    norms: dict[str, Any] = {}
    for name, values in read_safetensors(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            halves = values.reshape(-1, 2, spec.head_dim // 2, spec.hidden)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        (matrices if values.ndim == 2 else norms)[str(names.get_name(name, [".weight"]))] = values
    if untied:
        matrices["output.weight"] = matrices["token_embd.weight"]
    return save(path, spec, metadata(spec), (Type.F16, matrices), (Type.F32, norms))
