"""SmolLM2-135M-Instruct, from its safetensors and from a GGUF of them, end to end."""

from pathlib import Path

import jinja2
import numpy as np
import pytest
from program import report
from smollm2 import convert_to_gguf, download, settings_of
from talking_models import MIXED_TEXT, package_tokenizer

pytestmark = pytest.mark.download

LICENCE = Path(__file__).resolve().parents[2] / "LICENSE"

# The perplexity that transformers 5.27 gives, in float32, for the licence's first 3000 characters.
TRANSFORMERS_PERPLEXITY = 11.3462


@pytest.fixture(scope="module")
def original():
    return download("135M")


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text(LICENCE.read_text()[:3000])
    return path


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


def test_each_method_diverges_less_than_the_last(tmp_path, original, text):
    methods = [["--quantiser", name] for name in ("minmax", "search", "quick")]
    divergence = []
    for flags in *methods, ["--calibrate", "--calibration-tokens", 4096]:
        report("import", original, "-o", tmp_path / "out", "--force", *flags)
        assert report("verify", tmp_path / "out", "--against", original)["ok"]
        found = report("eval", tmp_path / "out", "--against", original, "--text", text)
        divergence.append(found["kl_mean"])
    assert np.all(np.diff(divergence) < 0), divergence
    assert divergence[2] < 0.4 * divergence[1]
