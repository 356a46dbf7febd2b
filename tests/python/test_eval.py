"""`eval`: its figures against numpy, its gate, and what it finds that `verify` cannot."""

import json
import shutil

import gguf
import numpy as np
import pytest
from numpy_forward import Forward, log_softmax
from program import refusal, report, run
from talking_models import Spec, Type, logits_of, pack, write_gguf

TEXT = "Packing changes every weight a little; how much does the model mind? " * 3


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return pack(tmp_path_factory.mktemp("eval"), Spec("qwen35", layers=4, matrices=Type.F16))


@pytest.fixture
def copy(tmp_path, models):
    return shutil.copytree(models[1], tmp_path / "copy")


@pytest.mark.parametrize("window", [512, 80])
def test_figures_agree_with_numpy(tmp_path, models, window):
    source, packed = models
    (tmp_path / "text").write_text(TEXT)
    got = report(
        "eval", packed, "--against", source, "--text", tmp_path / "text", "--window", window
    )

    runs = [list(TEXT.encode()[at : at + window]) for at in range(0, len(TEXT), window)]
    p = np.concatenate([log_softmax(Forward(source).logits(ids[:-1])) for ids in runs])
    q = np.concatenate([log_softmax(logits_of(packed, ids[:-1])) for ids in runs])
    targets = np.arange(len(p)), np.concatenate([ids[1:] for ids in runs])
    assert got["tokens"] == len(TEXT) - len(runs)
    assert got["source_perplexity"] == pytest.approx(np.exp(-p[targets].mean()), rel=1e-4)
    assert got["perplexity"] == pytest.approx(np.exp(-q[targets].mean()), rel=1e-4)
    assert got["kl_mean"] == pytest.approx((np.exp(p) * (p - q)).sum(1).mean(), rel=1e-3)
    assert got["top1_agreement"] == pytest.approx((p.argmax(1) == q.argmax(1)).mean(), abs=1e-5)
    assert got["tokenizers_agree"] is True


def test_a_model_does_not_differ_from_itself(models):
    got = report("eval", models[1], "--against", models[1], "--float", "--layers", "--max-kl", 0)
    assert (got["kl_mean"], got["top1_agreement"], got["parts_at_layer"]) == (0, 1, None)
    assert got["tokens"] > 1000 and got["layer_errors"] == [0] * 4


def test_the_gate_fails_with_a_report(models):
    flags = ["eval", models[1], "--against", models[0], "--tokens", "1,2,3,4,5"]
    divergence = report(*flags)["kl_mean"]
    report(*flags, "--max-kl", divergence * 1.01)
    assert report(*flags, "--max-kl", divergence * 0.99, status=1)["kl_mean"] == divergence
    done = run(*flags, "--max-kl", 0, "--layers", status=1)
    assert "above the limit" in done.stderr and "layer 3" in done.stdout
    assert max(map(len, done.stdout.splitlines()[:-1])) <= 80  # the last is a command


def test_layers_show_where_a_wrong_config_key_bites(tmp_path):
    source, packed = pack(tmp_path, Spec("qwen3"))
    flags = ["eval", packed, "--against", source, "--layers", "--window", 64]
    sound = report(*flags)
    assert sound["parts_at_layer"] is None
    config = json.loads((packed / "config.json").read_text())
    (packed / "config.json").write_text(json.dumps(config | {"rope_theta": 2}))
    wrong = report(*flags)
    assert wrong["parts_at_layer"] == 0 and wrong["embedding_error"] < 0.01
    assert wrong["kl_mean"] > 100 * sound["kl_mean"]


def test_a_broken_tokenizer_fails_the_gate(models, copy):
    tokenizer = json.loads((copy / "tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    vocab["e"], vocab["h"] = vocab["h"], vocab["e"]
    (copy / "tokenizer.json").write_text(json.dumps(tokenizer))
    (copy / "text").write_text("The end")
    got = report(
        "eval", copy, "--against", models[0], "--text", copy / "text", "--max-kl", 9, status=1
    )
    assert got["tokenizers_agree"] is False and "at token 1 " in got["notices"][-1]


def test_the_source_is_clamped_if_import_clamped_it(tmp_path):
    spec = Spec("llama", 256, 256, 2, 2, 128, layers=1, matrices=Type.TQ2_0)
    source = write_gguf(tmp_path / "model.gguf", spec)
    tensor = next(t for t in gguf.GGUFReader(source, "r+").tensors if "ffn_up" in t.name)
    tensor.data[0, 0] = 0xFF  # four +2 codes
    report("import", source, "-o", tmp_path / "packed", "--clamp")
    flags = ["--against", source, "--tokens", "1,2,3", "--float"]
    assert report("eval", tmp_path / "packed", *flags)["kl_mean"] < 1e-4


def test_refusals(tmp_path, models, copy):
    flags = ["eval", copy, "--against", models[0]]
    text = tmp_path / "text"
    text.write_bytes(b"caf\xe9")
    assert "not UTF-8" in refusal(*flags, "--text", text)
    text.write_text("a")
    assert "too short" in refusal(*flags, "--text", text)
    assert "context holds 512" in refusal(*flags, "--window", 513)
    refusal(*flags, "--text", tmp_path / "missing", status=4)
    assert "--against" in refusal("eval", copy, status=2)
    other = write_gguf(tmp_path / "other.gguf", Spec("llama", vocab=640))
    assert "is that its source" in refusal("eval", copy, "--against", other)
    other = write_gguf(other, Spec("llama"))
    assert "by layer" in refusal("eval", copy, "--against", other, "--layers")
    (copy / "tokenizer.json").unlink()
    assert "has no tokenizer" in refusal(*flags)
