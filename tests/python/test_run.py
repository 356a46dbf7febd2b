"""`run`: logits against an independent forward pass, generation, and refusals."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hf_folder import checkpoint
from numpy_forward import Forward, log_softmax
from program import refusal, report, run
from talking_models import (
    Spec,
    Type,
    correlation,
    logits_of,
    pack,
    worst_correlation,
    write_unfolded_twin,
)

TOKENS = [int(t) for t in np.random.default_rng(1).integers(0, 300, 140)]  # more than one batch
YARN = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 128,
}
MODELS = {
    "llama": (Spec("llama", tied=True, rope_freqs=True), []),
    "llama-linear": (
        Spec("llama", keys={"rope.scaling.type": "linear", "rope.scaling.factor": 2.0}),
        ["--target", "1bit"],
    ),
    "qwen2": (Spec("qwen2", hidden=192, matrices=Type.Q4_0), []),
    "qwen3": (Spec("qwen3", head_dim=48), []),
    "qwen3-yarn": (Spec("qwen3", keys=YARN), []),
    "qwen35": (Spec("qwen35", layers=4), ["--target", "1bit"]),
}
TERNARY = Spec(
    "qwen3", 1024, 1024, 8, 4, 128, layers=1, key_heads=4, value_heads=8, state=128,
    matrices=Type.TQ2_0,
)  # fmt: skip
FOLDED = replace(TERNARY, arch="qwen35", kv_heads=8, layers=2, folded=True)


def edit_json(path, **changes):
    """None removes a key."""
    merged = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({k: v for k, v in merged.items() if v is not None}, indent=1))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return pack(tmp_path_factory.mktemp("small"), Spec("qwen3", context=40))


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    return pack(tmp_path_factory.mktemp("folded"), FOLDED)[1]


@pytest.mark.parametrize("name", MODELS)
def test_logits_agree_with_numpy(tmp_path, name):
    spec, flags = MODELS[name]
    source, packed = pack(tmp_path, spec, *flags)
    want = Forward(source).logits(TOKENS)
    np.testing.assert_allclose(logits_of(source, TOKENS), want, atol=2e-4)
    decoded, quantised = logits_of(packed, TOKENS, "--float"), logits_of(packed, TOKENS)
    print(f"{name}: {correlation(decoded, want):.5f} in float, {correlation(quantised, want):.5f}")
    assert correlation(decoded, want) > 0.999  # packing has rounded the parameters to bf16
    assert correlation(quantised, want) > 0.99 and worst_correlation(quantised, want) > 0.98


@pytest.mark.parametrize("name", ["qwen3", "qwen35"])
def test_bits_depend_on_neither_threads_nor_cpu_nor_batch(tmp_path, name):
    packed = pack(tmp_path, MODELS[name][0])[1]
    for flags in ([], ["--float"]):
        want = logits_of(packed, TOKENS, "--threads", 1, *flags)
        assert np.array_equal(logits_of(packed, TOKENS, "--threads", 3, *flags), want)
        plain = logits_of(packed, TOKENS[:19], *flags, env={"NPK_CPU": "scalar"})
        assert np.array_equal(plain, want[:19])
        assert np.array_equal(logits_of(packed, TOKENS[:1], *flags), want[:1])


@pytest.mark.parametrize("name", ["llama", "qwen35"])
def test_decoding_from_the_cache_follows_the_prompts_logits(tmp_path, name):
    packed = pack(tmp_path, MODELS[name][0])[1]
    result = report("run", packed, "--tokens", "5,6,7", "-n", 20, "--ignore-stop")
    assert len(result["ids"]) == 20 and result["end"] == "length"
    assert list(logits_of(packed, [5, 6, 7, *result["ids"]]).argmax(1)[2:-1]) == result["ids"]
    assert result["prompt_tokens_per_s"] > 0 and result["decode_tokens_per_s"] > 0


def test_every_chunk_kind_of_the_reference_models(vectors, tmp_path):
    cases = [
        p for p in (vectors / "q4nx").iterdir() if p.name.startswith(("llama", "qwen2", "nanb"))
    ]
    cases += (vectors / "q4nx").glob("qwen35-*")
    assert len(cases) >= 5
    for case in cases:
        packed = tmp_path / case.name
        report("import", case / "model.gguf", "-o", packed)
        tokens = [t % 256 for t in TOKENS[:12]]
        exact = logits_of(packed, tokens, "--float")
        assert worst_correlation(logits_of(packed, tokens), exact) > 0.99, case.name


@pytest.mark.parametrize("spec", [TERNARY, FOLDED], ids=["qwen3", "folded-qwen35"])
def test_t2_and_every_image_layout_give_the_same_bits(tmp_path, spec):
    packed = pack(tmp_path, spec)[1]
    want = logits_of(packed, TOKENS[:9])
    assert report("run", packed, "--tokens", 1, "-n", 0)["weights"] == "t2"
    for layout in ("pb16i", "t2s1", "t2s2"):
        report("stream", packed, "--layout", layout)
        assert report("run", packed, "--tokens", 1, "-n", 0)["weights"] == layout
        assert np.array_equal(logits_of(packed, TOKENS[:9]), want)

    # The images are what is multiplied, and not the chunks beside them.
    image = packed / "t2s2" / "blk_0_ffn_down_weight.t2s"
    damaged = bytearray(image.read_bytes())
    damaged[-2176 : -2176 + 2048] = b"\x55" * 2048
    image.write_bytes(damaged)
    assert not np.array_equal(logits_of(packed, TOKENS[:9]), want)


def test_a_folded_model_matches_its_float_twin(tmp_path, folded):
    want = Forward(write_unfolded_twin(tmp_path / "twin.gguf", FOLDED)).logits(TOKENS[:24])
    np.testing.assert_allclose(
        logits_of(folded.parent / "model.gguf", TOKENS[:24]), want, atol=2e-4
    )
    assert worst_correlation(logits_of(folded, TOKENS[:24], "--float"), want) > 0.999
    assert worst_correlation(logits_of(folded, TOKENS[:24]), want) > 0.99


def test_a_padded_ternary_model(tmp_path):
    spec = Spec("llama", hidden=256, ffn=512, heads=8, kv_heads=1, head_dim=32, matrices=Type.TQ2_0)
    source, packed = pack(tmp_path, spec, "--pad")
    want = Forward(source).logits(TOKENS[:20])
    assert worst_correlation(logits_of(packed, TOKENS[:20]), want) > 0.99


def test_a_dropped_sign_table_is_refused(tmp_path, folded):
    copy = shutil.copytree(folded, tmp_path / "copy")
    edit_json(copy / "config.json", q4nx_hadamard=None)
    assert "q4nx_hadamard" in refusal("run", copy, "--tokens", 1)
    assert "q4nx_hadamard" in refusal("eval", copy, "--against", folded)


@pytest.mark.parametrize("disguise", ["config", "folder", "files"])
def test_v1_images_declared_as_v2_are_refused(tmp_path, folded, disguise):
    copy = shutil.copytree(folded, tmp_path / "copy")
    report("stream", copy, "--layout", "t2s1")
    edit_json(copy / "config.json", q4nx_weight_layout_version=6)
    if disguise != "config":
        (copy / "t2s1").rename(copy / "t2s2")
    if disguise == "files":
        for path in (copy / "t2s2").iterdir():
            if path.suffix not in (".t2s", ".ref"):
                path.unlink()
    message = refusal("run", copy, "--tokens", 1)
    assert "t2s1" in message and "t2s2" in message


def test_missing_images_are_refused(tmp_path, folded):
    copy = shutil.copytree(folded, tmp_path / "copy")
    report("stream", copy)
    (copy / "t2s2" / "blk_1_attn_k_weight.t2s").unlink()
    assert "blk_1_attn_k_weight" in refusal("run", copy, "--tokens", 1)
    shutil.rmtree(copy / "t2s2")
    assert "npu-pack stream" in refusal("run", copy, "--tokens", 1)


def test_text_is_streamed_as_whole_harmless_characters(small):
    flags = ["-p", "hé", "-n", 30, "--temperature", 5, "--ignore-stop"]
    result = report("run", small[1], *flags)
    assert result["prompt_ids"] == list("hé".encode())
    printed = run("run", small[1], *flags, "--quiet").stdout
    assert "\ufffd" in result["text"] and printed.count("\ufffd") == result["text"].count("\ufffd")
    assert all(c in "\n\t" or not (c < " " or "\x7f" <= c <= "\x9f") for c in printed)
    said = "".join(chr(i) for i in result["ids"] if 32 < i < 127)
    remaining = iter(result["text"])
    assert all(c in remaining for c in said)
    assert "a second" in run("run", small[1], *flags).stdout


def test_sampling_follows_the_seed_and_the_distribution(small):
    def sample(seed, count=1):
        flags = ["-n", count, "--temperature", 0.3, "--seed", seed, "--ignore-stop"]
        return report("run", small[1], "--tokens", 9, *flags)["ids"]

    assert sample(1, 20) == sample(1, 20) != sample(2, 20)
    chances = log_softmax(logits_of(small[1], [9])[0] / 0.3)
    mean = (np.exp(chances) * chances).sum()
    spread = np.sqrt((np.exp(chances) * (chances - mean) ** 2).sum() / 60)
    assert abs(np.mean([chances[sample(seed)[0]] for seed in range(60)]) - mean) < 3.5 * spread


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json"])
def test_it_stops_at_a_stop_id_or_the_end_of_the_context(tmp_path, small, file):
    copy = shutil.copytree(small[1], tmp_path / "copy")
    free = report("run", copy, "--tokens", "1,2", "-n", 100, "--ignore-stop")
    assert (len(free["ids"]), free["end"]) == (38, "context")
    stop = free["ids"][3]
    edit_json(copy / file, eos_token_id=[299, stop])
    stopped = report("run", copy, "--tokens", "1,2")
    assert (stopped["ids"], stopped["end"]) == (free["ids"][: free["ids"].index(stop)], "stop")


def test_a_source_stops_where_its_import_does(tmp_path):
    source = checkpoint("qwen3").save(tmp_path / "source")
    flags = ["--tokens", "1,2", "-n", 20]
    free = report("run", source, *flags, "--ignore-stop")["ids"]
    (source / "generation_config.json").write_text(json.dumps({"eos_token_id": [258, free[0]]}))
    run("import", source, "-o", tmp_path / "packed")
    for model in (source, tmp_path / "packed"):
        stopped = report("run", model, *flags)
        assert (stopped["ids"], stopped["end"]) == ([], "stop")


def test_bos_is_added_once_where_the_config_asks(tmp_path, small):
    copy = shutil.copytree(small[1], tmp_path / "copy")
    edit_json(copy / "config.json", add_bos_token=True, bos_token_id=258)
    for text in ("a", "<|im_start|>a"):
        assert report("run", copy, "-p", text, "-n", 0)["prompt_ids"] == [258, 97]
    assert report("run", copy, "--tokens", 97, "-n", 0)["prompt_ids"] == [97]


def test_bad_prompts(small):
    packed = small[1]
    assert "41 tokens, but the context" in refusal("run", packed, "-p", "a" * 41)
    assert "300 is out of range" in refusal("run", packed, "--tokens", "1,300")
    assert "not UTF-8: byte 2 is 0xFF" in refusal("run", packed, "-p", "ab\udcffc")
    assert "empty" in refusal("run", packed, "-p", "", status=2)
    assert "-p TEXT" in refusal("run", packed, status=2)
    for ids in ("1,,2", "-1", "1,", "x"):
        assert "1,2,3" in refusal("run", packed, "--tokens", ids, status=2)


def test_without_a_tokenizer_ids_still_run(tmp_path, small):
    copy = shutil.copytree(small[1], tmp_path / "copy")
    (copy / "tokenizer.json").unlink()
    assert "has no tokenizer" in refusal("run", copy, "-p", "a")
    result = report("run", copy, "--tokens", 1, "-n", 3, "--ignore-stop")
    assert result["text"] == ",".join(map(str, result["ids"]))


def test_logits_replace_a_file_only_by_force(tmp_path, small):
    (tmp_path / "out").write_text("mine")
    refusal("run", small[1], "--tokens", 1, "--logits", tmp_path / "out", status=2)
    assert (tmp_path / "out").read_text() == "mine"
    for model, path in ((small[0], small[0]), (small[1], small[1] / "model.q4nx")):
        message = refusal("run", model, "--tokens", 1, "--logits", path, "--force", status=2)
        assert "part of the model" in message


def test_what_it_cannot_compute_is_refused_by_name(tmp_path, small):
    copy = shutil.copytree(small[1], tmp_path / "copy")
    edit_json(copy / "config.json", rope_scaling={"rope_type": "spiral"})
    assert "'spiral'" in refusal("run", copy, "--tokens", 1)
    edit_json(copy / "config.json", rope_scaling=None, hidden_act="relu")
    assert "'relu'" in refusal("run", copy, "--tokens", 1)
