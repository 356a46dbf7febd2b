"""What OpenFlowLM asks of a directory, and how it finds kernels for one."""

import json
from dataclasses import replace

import numpy as np
import pytest
from chunk_reader import decode_chunks, entry_bytes
from containers import edit_json, read_container
from family_models import Geometry, Layout
from gguf import GGMLQuantizationType as Type
from hf_folder import checkpoint, read_safetensors, relative_error, write_safetensors
from program import refusal, report, run
from raw_files import F32, Q4_0, Q4_1, Tensor, Typed
from recorded_families import TOKENS, checkpoint_of
from talking_models import FOLD_BLOCK, Spec, logits_of, write_gguf, write_unfolded_twin

LFM2 = Geometry("lfm2", 2048, 8192, 16, 32, 8, 64, 65536, attending=(2, 5, 8, 10, 12, 14))
QWEN35 = Geometry("qwen35", 4096, 12288, 32, 16, 4, 256, 248320, period=4)
# fmt: off
STOCK = {  # the geometry, its count of tokens, epsilon and theta, and how the published hash starts
    "qwen3-0.6b": (Geometry("qwen3", 1024, 3072, 28, 16, 8, 128, 151936),
                   151936, 1e-6, 1e6, "5d56a494a2801314"),
    "qwen3-1.7b": (Geometry("qwen3", 2048, 6144, 28, 16, 8, 128, 151936),
                   151936, 1e-6, 1e6, "b6f3b56210d57ec0"),
    "qwen3-4b": (Geometry("qwen3", 2560, 9728, 36, 32, 8, 128, 151936),
                 151669, 1e-6, 1e6, "602fa1836b218cfd"),
    "qwen3-8b": (Geometry("qwen3", 4096, 12288, 36, 32, 8, 128, 151936),
                 151669, 1e-6, 1e6, "04374f23aede126f"),
    "llama31-8b": (Geometry("llama", 4096, 14336, 32, 32, 8, 128, 128256),
                   128256, 1e-5, 5e5, "e4baa37e429635bc"),
    "qwen25-3b": (Geometry("qwen2", 2048, 11008, 36, 16, 2, 128, 151936),
                  151665, 1e-6, 1e6, "e32bfd7e950ccd7b"),
    "qwen35-9b": (replace(QWEN35, key_heads=16, value_heads=32, state=128),
                  248070, 1e-6, 1e7, "4105149d2111c0c7"),
    "gemma3-4b": (Geometry("gemma3", 2560, 10240, 34, 8, 4, 256, 262208),
                  262145, 1e-6, 1e6, "3496169f71a4b2d6"),
    "lfm2-1.2b": (LFM2, 64400, 1e-5, 1e6, "fd500fa0be3851a4"),
    "lfm2.5-it-1.2b": (LFM2, 65536, 1e-5, 1e6, "71f56e8cb363850e"),
    "granite42-3b": (Geometry("granite", 2560, 8192, 40, 40, 8, 64, 100352),
                     100352, 1e-5, 1e7, "695134de825eb93e"),
    "hy-mt2-7b": (Geometry("hunyuan", 4096, 14336, 32, 32, 8, 128, 128167),
                  128166, 1e-5, 1e4 * 1000 ** (128 / 126), "857e09843a229d25"),
}
# fmt: on


def llama3_divisors():
    turns = 8192 / (2 * np.pi * 5e5 ** (np.arange(64) / 64))
    blend = np.clip((turns - 1) / 3, 0, 1)
    return (1 / ((1 - blend) / 8 + blend)).astype("<f4")


def stock_gguf(name, path):
    geometry, tokens, epsilon, theta, _ = STOCK[name]
    layout = Layout(geometry)
    layout.keys |= {"attention.layer_norm_rms_epsilon": epsilon, "rope.freq_base": theta}
    if geometry.family == "gemma3":
        layout.keys |= {"attention.sliding_window": 1024, "rope.freq_base_swa": 1e4}
    fillers = geometry.vocab - tokens
    vocabulary = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": [f"t{i}" for i in range(tokens)]
        + [f"[PAD{i}]" for i in range(tokens, geometry.vocab)],
        "tokenizer.ggml.token_type": Typed("i", [1] * tokens + [5] * fillers),
        "tokenizer.ggml.merges": ["t 1"],
    }
    filled = {"rope_freqs.weight": Tensor((64,), F32, llama3_divisors().tobytes())}
    return layout.write_hollow(path, vocabulary, filled if geometry.family == "llama" else None)


# fmt: off
OWN_KEYS = {  # as each release's config.json spells them
    "llama": {"rope_scaling": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
                               "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}},
    "qwen35": {"model_type": "qwen3_5_text", "full_attention_interval": 4,
               "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4,
               "linear_num_key_heads": 16, "linear_num_value_heads": 32,
               "linear_key_head_dim": 128, "linear_value_head_dim": 128},
    "gemma3": {"model_type": "gemma3_text", "sliding_window": 1024,
               "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "lfm2": {"full_attn_idxs": LFM2.attending, "conv_L_cache": 3, "norm_eps": 1e-5,
             "intermediate_size": 12288, "block_ff_dim": 12288, "block_auto_adjust_ff_dim": True},
    "granite": {"attention_multiplier": 0.015625},
    "hunyuan": {"model_type": "hunyuan_v1_dense", "rope_theta": 1e4,
                "rope_scaling": {"type": "dynamic", "alpha": 1000.0, "factor": 1.0}},
}
# fmt: on


def stock_folder(name, folder):
    """The verdict needs no weights, but for a sign that Qwen2's biases are there."""
    g, tokens, epsilon, theta, _ = STOCK[name]
    config = {
        "model_type": g.family,
        "hidden_size": g.hidden,
        "intermediate_size": g.ffn,
        "num_hidden_layers": g.layers,
        "num_attention_heads": g.heads,
        "num_key_value_heads": g.kv_heads,
        "head_dim": g.head_dim,
        "vocab_size": g.vocab,
        "rms_norm_eps": epsilon,
        "rope_theta": theta,
    }
    vector = "model.layers.0.self_attn.q_proj.bias" if g.family == "qwen2" else "model.norm.weight"
    model = {"type": "BPE", "vocab": {f"t{i}": i for i in range(tokens)}, "merges": []}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | OWN_KEYS.get(g.family, {})))
    (folder / "tokenizer.json").write_text(json.dumps({"model": model}))
    write_safetensors(folder / "model.safetensors", {vector: np.ones(g.hidden, np.float32)})
    return folder


@pytest.mark.parametrize("write", [stock_gguf, stock_folder])
@pytest.mark.parametrize("name", STOCK)
def test_a_stock_geometry_has_its_published_hash(tmp_path, name, write):
    verdict = report("info", write(name, tmp_path / "model"))["oflm"]
    assert verdict["spec_hash"].startswith(f"sha256:{STOCK[name][-1]}")
    assert verdict["buildable"]
    assert f"kernels for {name} fit" in verdict["summary"]


def test_the_hashes_above_are_the_published_ones(vectors):
    cases = json.loads((vectors / "oflm/spec-hashes.json").read_text())["cases"]
    assert {case["name"]: case["published"][7:23] for case in cases} == {
        name: row[-1] for name, row in STOCK.items()
    }


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"layers": 20}, "Needs kernels built, in its checkout: python open_kernels/"),
        ({"hidden": 1280}, "Cannot run: it builds no kernels for a hidden_size of 1280"),
        ({"family": "qwen3moe", "ffn": 64}, "Cannot run: OpenFlowLM has no recipe for qwen3moe"),
    ],
)
def test_info_has_a_line_for_each_runtime(tmp_path, change, words):
    source = Layout(replace(STOCK["qwen3-0.6b"][0], **change)).write_hollow(tmp_path / "m")
    lines = run("info", source).stdout.splitlines()
    for label in "FastFlowLM", "OpenFlowLM", "1bit":
        assert sum(line.startswith(label) for line in lines) == 1
    assert words in " ".join(" ".join(lines).split())


def test_the_container_has_only_what_its_loader_reads_rightly(tmp_path):
    """It takes 5120 bytes with zeros of 0 for signed codes, and wants the head in 64 rows."""
    model = Layout(Geometry("qwen2")).seeded(Q4_1)
    name, blocks = "blk.0.attn_q.weight", model.tensors["blk.0.attn_q.weight"]
    without_minima = np.frombuffer(blocks.data, np.uint8).reshape(-1, 20).copy()
    without_minima[:, 2:4] = 0
    model.tensors[name] = replace(blocks, data=without_minima.tobytes())
    source, out = model.write(tmp_path / "model.gguf"), tmp_path / "out"
    run("import", source, "-o", out, "--target", "oflm")
    run("verify", out, "--against", source)
    entries = read_container(out / "model.q4nx")
    assert {e.shape[-1] for e in entries.values() if e.dtype == "I8"} == {5120}
    assert entries["lm_head.weight"].shape[0] == 128 // 32
    first = entry_bytes(out / "model.q4nx", "model.layers.0.self_attn.q_proj.weight")
    assert first[512:1024].any()


def test_a_config_that_it_would_misread_fails_verify(tmp_path):
    source = Layout(Geometry("lfm2", tied=True)).seeded(Q4_0).write(tmp_path / "model.gguf")
    run("import", source, "-o", tmp_path / "out", "--target", "oflm")
    edit_json(tmp_path / "out/config.json", lambda c: c.pop("block_auto_adjust_ff_dim"))
    problems = report("verify", tmp_path / "out", status=1)["problems"]
    assert "block_auto_adjust_ff_dim" in json.dumps(problems)


def test_granites_multipliers_go_into_its_weights(tmp_path):
    source, out = checkpoint_of("granite").save(tmp_path / "source", "F32"), tmp_path / "out"
    assert report("import", source, "-o", out)["target"] == "oflm"
    config = json.loads((out / "config.json").read_text())
    assert config["attention_multiplier"] == config["head_dim"] ** -0.5
    assert {config[f"{key}_multiplier"] for key in ("embedding", "residual")} == {1}
    assert (config["logits_scaling"], config["tie_word_embeddings"]) == (1, False)

    # OpenFlowLM computes a Llama from these bytes.
    run("export", out, "-o", tmp_path / "llama", "--dtype", "f32")
    edit_json(tmp_path / "llama/config.json", lambda c: c.update(model_type="llama"))
    got, want = logits_of(tmp_path / "llama", TOKENS), logits_of(source, TOKENS)
    assert relative_error(got, want) < 0.12


FOLDED = Spec("qwen35", 1024, 1024, 8, 2, 128, value_heads=8, state=128, matrices=Type.TQ2_0)
FOLDED.folded = True


def hadamard(values):
    matrix = np.ones((1, 1))
    while len(matrix) < FOLD_BLOCK:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return (values.reshape(-1, FOLD_BLOCK) @ matrix / FOLD_BLOCK**0.5).reshape(values.shape)


@pytest.mark.parametrize("arch", ["qwen35", "qwen3"])
def test_a_folded_model_computes_what_its_source_does(tmp_path, arch):
    spec = replace(FOLDED, arch=arch)
    source, out = write_gguf(tmp_path / "model.gguf", spec), tmp_path / "out"
    run("import", source, "-o", out, "--target", "oflm")
    run("verify", out, "--against", source)
    assert not (out / "hadamard.had1").exists()
    twin = write_unfolded_twin(tmp_path / "twin.gguf", spec)
    run("import", twin, "-o", tmp_path / "plain", "--target", "oflm")
    want = logits_of(twin, TOKENS)
    error, of_4_bits = (
        relative_error(logits_of(path, TOKENS, "--float"), want)
        for path in (out, tmp_path / "plain")
    )
    assert error < (0.03 if arch == "qwen35" else 1.2 * of_4_bits)  # the other is unfolded


def test_its_kernels_need_no_signs_for_the_feed_forward(tmp_path):
    """They rotate each input plainly, so this is their arithmetic, on the stored bytes."""
    flags = "--target", "oflm", "--quantiser", "search"
    run("import", write_gguf(tmp_path / "m", FOLDED), "-o", tmp_path / "out", *flags)
    run("import", write_unfolded_twin(tmp_path / "t", FOLDED), "-o", tmp_path / "plain", *flags)
    state, results = np.random.default_rng(0).normal(0, 1, (8, 1024)), []
    for name, turn in ("out", hadamard), ("plain", np.asarray):
        container = tmp_path / name / "model.q4nx"
        names = (f"model.layers.1.mlp.{part}_proj.weight" for part in ("gate", "up", "down"))
        gate, up, down = (decode_chunks("q4_1", entry_bytes(container, n), 1024) for n in names)
        gains = read_safetensors(container)["model.layers.1.post_attention_layernorm.weight"]
        normed = turn(state * gains)
        opened = normed @ gate.T
        results.append(turn(opened / (1 + np.exp(-opened)) * (normed @ up.T)) @ down.T)
    assert relative_error(*results) < 0.2


@pytest.fixture
def oflm(tmp_path):
    """Its share folder, and the environment in which it is found."""
    prefix = tmp_path / "prefix"
    share = prefix / "share/oflm"
    (share / "xclbins").mkdir(parents=True)
    (prefix / "bin").mkdir()
    (prefix / "bin/oflm").touch()
    entry = {"name": "Qwen3-4B-NPU2", "flm_min_version": "0.9.22", "details": {"family": "qwen3"}}
    listed = {"model_path": "models", "models": {"qwen3": {"4b": entry}}}
    (share / "model_list.json").write_text(json.dumps(listed))
    env = {f"{o}FLM_{kind}_PATH": "" for o in ("", "O") for kind in ("CONFIG", "MODEL", "XCLBIN")}
    return share, env | {"HOME": str(tmp_path / "home"), "PATH": str(prefix / "bin")}


def test_install_links_the_kernels_of_its_hash(oflm, tmp_path):
    (share, env), out = oflm, tmp_path / "out"
    source = checkpoint("qwen3").save(tmp_path / "source")
    spec_hash = report("import", source, "-o", out, "--target", "oflm")["oflm"]["spec_hash"]
    done = report("install", out, "--as", "mine:1b", "--runtime", "oflm", env=env)
    root = tmp_path / "home/.config/oflm"
    entry = json.loads((root / "model_list.json").read_text())["models"]["mine"]["1b"]
    folder = root / "models" / entry["name"]
    assert all((folder / name).is_file() for name in entry["files"])
    assert (entry["url"], entry["details"]["format"]) == ("", "NPU2")
    assert done["command"] == "oflm run mine:1b"
    assert done["oflm"]["kernels"] is None
    assert f"--model-dir {folder}" in done["oflm"]["command"]

    for name, stated in ("Another", "sha256:00"), ("Ours", spec_hash):
        (share / "xclbins" / name / "open_kernels").mkdir(parents=True)
        manifest = share / "xclbins" / name / "open_kernels/manifest.json"
        manifest.write_text(json.dumps({"spec_hash": stated}))
    report("install", out, "--as", "mine:1b", "--force", env=env)
    assert (folder / "open_kernels").resolve() == manifest.parent
    assert [row["tag"] for row in report("list", env=env)["installed"]] == ["mine:1b"]

    run("install", "--remove", "mine:1b", "--runtime", "oflm", env=env)
    assert not folder.exists()
    assert manifest.exists()


def test_a_directory_for_the_other_runtime_is_refused(oflm, tmp_path):
    source = checkpoint("qwen3").save(tmp_path / "source")
    run("import", source, "-o", tmp_path / "out", "--target", "oflm")
    message = refusal("install", tmp_path / "out", "--as", "mine:1b", "--runtime", "flm")
    assert "--target flm" in message
