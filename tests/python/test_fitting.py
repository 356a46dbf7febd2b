"""A model that is not quite its base's size, fitted to that base's kernels."""

import json

import numpy as np
import pytest
from chunk_reader import decode_chunks, entry_bytes
from family_models import Geometry, Layout
from fastflowlm import lay_out
from hf_folder import HIDDEN, checkpoint, read_safetensors
from program import ROOT, refusal, report, run
from talking_models import logits_of

QWEN3_SMALL = {"hidden": 1024, "heads": 16, "kv_heads": 8, "head_dim": 128}
TOKENS = [(5 * i * i + i) % 259 for i in range(60)]
BASE_VOCAB = 1000  # its window is 769 to 1024


def resized(vocab=288, ffn=512, layers=2):
    model, random = checkpoint("qwen3"), np.random.default_rng(1)
    model.config |= {"vocab_size": vocab, "intermediate_size": ffn, "num_hidden_layers": layers}
    for name, values in list(model.tensors.items()):
        if name in ("lm_head.weight", "model.embed_tokens.weight"):
            model.tensors[name] = random.normal(0.02, 0.06, (vocab, HIDDEN)).astype(np.float32)
        elif ".mlp." in name:
            model.tensors[name] = values[:, :ffn].copy() if "down" in name else values[:ffn]
        if ".layers." in name and int(name.split(".")[2]) >= layers:
            del model.tensors[name]
    return model


@pytest.fixture
def flm(tmp_path):
    flm = lay_out(tmp_path)
    run("import", resized(BASE_VOCAB).save(tmp_path / "base"), "-o", tmp_path / "packed-base")
    for name in "model.q4nx", "config.json":
        (tmp_path / "packed-base" / name).replace(flm.base / name)
    return flm


def fitted(model, flm, tmp_path):
    source, out = model.save(tmp_path / "source"), tmp_path / "out"
    run("import", source, "-o", out, "--like", flm.base, "--quantiser", "search")
    run("verify", out, "--against", source)
    installed = report("install", out, "--as", "mine", env=flm.env)
    assert installed["base"] == "qwen3:0.6b"
    return source, out, json.loads((out / "config.json").read_text())


@pytest.mark.parametrize(
    ("vocab", "ffn", "layers", "stored"),
    [
        (151936, 3072, 28, {}),
        (151940, 3072, 40, {"vocab_size": 151940, "num_hidden_layers": 40}),
        (32000, 2048, 28, {"vocab_size": 151936, "intermediate_size": 3072}),
    ],
)
def test_info_says_what_is_done(tmp_path, vocab, ffn, layers, stored):
    geometry = Geometry("qwen3", ffn=ffn, layers=layers, vocab=vocab, **QWEN3_SMALL)
    verdict = report("info", Layout(geometry).write_hollow(tmp_path / "m"))["flm_base"]
    assert (verdict["matches"], verdict["tag"]) == (True, "qwen3:0.6b")
    assert {row["field"]: row["stored"] for row in verdict["adjustments"]} == stored


@pytest.mark.parametrize("vocab", [769, 1003, 1024])
def test_a_vocabulary_within_the_window_stays(flm, tmp_path, vocab):
    _, out, config = fitted(resized(vocab), flm, tmp_path)
    assert config["vocab_size"] == vocab
    assert len(read_safetensors(out / "model.q4nx")["model.embed_tokens.weight"]) == vocab


def test_a_vocabulary_past_the_window_is_refused(flm, tmp_path):
    source = resized(1025).save(tmp_path / "source")
    assert "vocab_size is 1025" in refusal("import", source, "-n", "--like", flm.base)
    run("import", source, "-o", tmp_path / "out")
    done = report(
        "install", tmp_path / "out", "--as", "mine", "--base", "qwen3", env=flm.env, status=3
    )
    assert "1025" in done["error"]["message"]


@pytest.mark.parametrize("vocab", [288, 768])
def test_no_filler_is_ever_the_likeliest_token(flm, tmp_path, vocab):
    _, out, config = fitted(resized(vocab), flm, tmp_path)
    assert config["vocab_size"] == BASE_VOCAB
    head = decode_chunks("q4_1", entry_bytes(out / "model.q4nx", "lm_head.weight"), HIDDEN)
    real, fillers = head[:vocab], head[vocab:BASE_VOCAB]
    # Along the mean row, and against it, where a row of zeros would beat every real one.
    states = np.random.default_rng(2).normal(0, 1, (2000, HIDDEN))
    states = np.vstack([states, states - 4, states + 4, real.mean(0), -real.mean(0)])
    assert (states @ real.T).max(1).min() < 0
    assert ((states @ fillers.T).max(1) < (states @ real.T).max(1)).all()


def test_a_fitted_model_computes_what_the_plain_import_does(flm, tmp_path):
    source, out, config = fitted(resized(ffn=256, layers=1), flm, tmp_path)
    assert (config["intermediate_size"], config["num_hidden_layers"]) == (512, 1)
    run("import", source, "-o", tmp_path / "plain", "--quantiser", "search")
    want = logits_of(tmp_path / "plain", TOKENS, "--float")
    np.testing.assert_allclose(logits_of(out, TOKENS, "--float"), want, atol=1e-5)
    run("export", out, "-o", tmp_path / "back")
    back = json.loads((tmp_path / "back/config.json").read_text())
    assert (back["vocab_size"], back["intermediate_size"]) == (288, 256)


def test_a_model_that_was_not_fitted_is_told_how(flm, tmp_path):
    run("import", resized().save(tmp_path / "source"), "-o", tmp_path / "out")
    done = report(
        "install", tmp_path / "out", "--as", "mine", "--base", "qwen3", env=flm.env, status=3
    )
    assert f"--like {flm.base}" in done["error"]["message"]


def test_every_base_is_listed_with_its_window_and_rope():
    bases = {base["tag"]: base for base in report("list", "--bases")["bases"]}
    assert bases["qwen3:0.6b"]["vocab_window"] == [151553, 152576]
    assert bases["llama3.2:1b"]["rope"] == "500000, llama3 x32"
    assert "126977-129024" in run("list", "--bases").stdout
    page = (ROOT / "docs/bases.md").read_text().splitlines()
    rows = {line.split("`")[1]: line for line in page if line.startswith("| `")}
    assert rows.keys() == bases.keys()
    for tag, base in bases.items():
        facts = [*base["vocab_window"], base["rope"] or "not known"]
        assert all(f" {fact} " in rows[tag] for fact in facts), tag
