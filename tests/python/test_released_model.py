"""SmolLM2-135M-Instruct, from its safetensors and from a GGUF of them, end to end."""

import json
from pathlib import Path

import gguf
import jinja2
import numpy as np
import pytest
from program import report
from talking_models import MIXED_TEXT, Spec, Type, metadata, package_tokenizer, save

pytestmark = pytest.mark.download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "generation_config.json", "model.safetensors", "special_tokens_map.json"]
FILES += ["tokenizer.json", "tokenizer_config.json"]
LICENCE = Path(__file__).resolve().parents[2] / "LICENSE"

# The perplexity that transformers 5.27 gives, in float32, for the licence's first 3000 characters.
TRANSFORMERS_PERPLEXITY = 11.3462


@pytest.fixture(scope="module")
def original():
    hub = pytest.importorskip("huggingface_hub")
    paths = [Path(hub.hf_hub_download(REPOSITORY, name)) for name in FILES]
    return paths[0].parent


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text(LICENCE.read_text()[:3000])
    return path


def read_bf16(path):
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int(data[:8].view("<u8")[0])
    header = json.loads(bytes(data[8:start]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        halves = data[start:][slice(*entry["data_offsets"])].view("<u2")
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def convert_to_gguf(folder, path):
    """As llama.cpp's converter writes it, in F16."""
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
    spec = Spec("llama", 576, 1536, 9, 3, 64, 30, len(vocab), 8192, tokenizer=keys)
    spec.keys["rope.freq_base"] = 100000.0
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, spec.layers)
    matrices, norms = {}, {}
    for name, values in read_bf16(folder / "model.safetensors"):
        if "q_proj" in name or "k_proj" in name:
            halves = values.reshape(-1, 2, spec.head_dim // 2, spec.hidden)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        (matrices if values.ndim == 2 else norms)[names.get_name(name, [".weight"])] = values
    return save(path, spec, metadata(spec), (Type.F16, matrices), (Type.F32, norms))


def settings_of(folder):
    return json.loads((folder / "tokenizer_config.json").read_text())


@pytest.fixture(scope="module", params=["safetensors", "gguf"])
def models(request, tmp_path_factory, original):
    folder = tmp_path_factory.mktemp(request.param)
    source = convert_to_gguf(original, folder / "f16.gguf") if request.param == "gguf" else original
    report("import", source, "-o", folder / "packed")
    return source, folder / "packed"


def test_it_verifies(models):
    assert report("verify", models[1], "--against", models[0])["ok"]


def test_token_ids_are_the_originals(original, models):
    text = MIXED_TEXT + LICENCE.read_text()[:1000]
    want = list(package_tokenizer(original).encode(text).ids)
    assert list(package_tokenizer(models[1]).encode(text).ids) == want
    assert report("run", models[1], "-p", text, "-n", 0)["prompt_ids"] == want


def test_the_capital_of_france(models):
    assert "Paris" in report("run", models[1], "-p", "The capital of France is", "-n", 8)["text"]


def test_a_chat_renders_alike_and_ends_on_a_stop_id(original, models):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    theirs, ours = (
        jinja2.Template(settings_of(folder)["chat_template"]).render(
            messages=messages, add_generation_prompt=True
        )
        for folder in (original, models[1])
    )
    assert ours == theirs and 2 in settings_of(models[1])["eos_token_id"]  # <|im_end|>
    answer = report("chat", models[1], "-p", messages[0]["content"])
    assert answer["prompt"] == theirs
    assert "Paris" in answer["text"] and answer["end"] == "stop"


def test_the_sources_perplexity_is_that_of_transformers(models, text):
    result = report("eval", models[1], "--against", models[0], "--text", text, "--max-kl", 0.5)
    assert result["source_perplexity"] == pytest.approx(TRANSFORMERS_PERPLEXITY, rel=0.005)


@pytest.mark.peers
def test_the_recorded_perplexity_is_that_of_transformers(original, text):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    ids = torch.tensor([list(package_tokenizer(original).encode(text.read_text()).ids)])
    model = transformers.AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)
    with torch.no_grad():
        loss = model(ids, labels=ids).loss
    assert float(loss.exp()) == pytest.approx(TRANSFORMERS_PERPLEXITY, rel=1e-4)


def test_the_search_diverges_less_than_min_max(tmp_path, original, text):
    divergence = {}
    for method in ("search", "minmax"):
        report("import", original, "-o", tmp_path / method, "--quantiser", method)
        flags = ["eval", tmp_path / method, "--against", original]
        divergence[method] = [report(*flags, *more)["kl_mean"] for more in ([], ["--text", text])]
    print(divergence)
    assert np.all(np.less(divergence["search"], divergence["minmax"]))
