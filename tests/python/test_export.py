"""export, judged against the folders that were imported, and by transformers."""

import json
import shutil
from pathlib import Path

import gguf
import hf_folder as hf
import numpy as np
import pytest
from hf_folder import checkpoint, read_safetensors, relative_error
from program import refusal, report, run
from safetensors import safe_open

FOUR_BIT_ERROR = 0.09  # uniform weights come back within 0.07; a misplaced row costs far more


def there_and_back(source: Path, *flags: str) -> Path:
    run("import", source, "-o", source.parent / "npu", "--force")
    run("export", source.parent / "npu", "-o", source.parent / "out", "--force", *flags)
    return source.parent / "out"


def weights(folder: Path) -> hf.Tensors:
    return read_safetensors(folder / "model.safetensors")


def config_of(folder: Path) -> dict:
    return json.loads((folder / "config.json").read_text())


def forget(directory: Path, *keys: str) -> None:
    """Leaves the config as a GGUF would have, without these keys."""
    config = {key: value for key, value in config_of(directory).items() if key not in keys}
    (directory / "config.json").write_text(json.dumps(config))


@pytest.fixture
def directory(tmp_path) -> Path:
    run("import", checkpoint("qwen3").save(tmp_path / "hf"), "-o", tmp_path / "npu")
    return tmp_path / "npu"


@pytest.mark.parametrize("family", hf.FAMILIES)
def test_every_tensor_comes_back_in_its_place(tmp_path, family):
    model = checkpoint(family)
    out = there_and_back(model.save(tmp_path / "hf"))
    with safe_open(out / "model.safetensors", "numpy") as file:
        assert set(file.keys()) == set(model.tensors)
    for name, got in weights(out).items():
        quantised = got.ndim == 2 and "embed" not in name
        limit = FOUR_BIT_ERROR if quantised else 1e-6
        assert relative_error(got, model.tensors[name]) <= limit, name
    config = config_of(out)
    assert {key: config[key] for key in model.config if key != "eos_token_id"}.items() <= (
        model.config.items()
    )
    assert not {"flm_version", "auto_map"} & set(config)
    assert (out / "tokenizer.json").read_bytes() == (tmp_path / "hf/tokenizer.json").read_bytes()


def test_f32_is_exact_and_bf16_says_what_it_lost(tmp_path, directory):
    exact = report("export", directory, "-o", tmp_path / "f32", "--dtype", "f32")
    rounded = report("export", directory, "-o", tmp_path / "bf16", "--threads", "3")
    want, got = (
        np.concatenate([tensor.ravel() for tensor in weights(tmp_path / name).values()])
        for name in ("f32", "bf16")
    )
    assert exact["rounding_error"] == 0
    assert rounded["rounding_error"] == pytest.approx(relative_error(got, want), rel=0.01)
    run("export", directory, "-o", tmp_path / "plain", "--threads", "1", env={"NPK_CPU": "scalar"})
    files = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("bf16", "plain")]
    assert files[0] == files[1]


def test_padding_is_cut_away(tmp_path):
    model = checkpoint("qwen2")
    model.config["intermediate_size"] = 384
    for name, tensor in model.tensors.items():
        if "mlp" in name:
            model.tensors[name] = np.ascontiguousarray(tensor[:384, :384])
    out = there_and_back(model.save(tmp_path / "hf"))
    assert config_of(tmp_path / "npu")["intermediate_size"] == 512
    assert config_of(out)["intermediate_size"] == 384
    assert weights(out)["model.layers.0.mlp.down_proj.weight"].shape == (256, 384)


@pytest.mark.parametrize(("family", "stays_tied"), [("qwen3", False), ("qwen35", True)])
def test_a_tied_head_is_exported_as_it_is_stored(tmp_path, family, stays_tied):
    model = checkpoint(family)
    model.config["tie_word_embeddings"] = True
    del model.tensors["lm_head.weight"]
    out = there_and_back(model.save(tmp_path / "hf"))
    assert config_of(out)["tie_word_embeddings"] == stays_tied
    assert ("lm_head.weight" in weights(out)) != stays_tied


@pytest.mark.parametrize("family", ["llama", "phi4"])
def test_rope_scaling_is_recovered_from_its_tensors(tmp_path, family):
    run("import", checkpoint(family).save(tmp_path / "hf"), "-o", tmp_path / "npu")
    forget(tmp_path / "npu", "rope_scaling")
    run("export", tmp_path / "npu", "-o", tmp_path / "out")
    found = config_of(tmp_path / "out")["rope_scaling"]
    assert found.items() >= hf.CONFIGS[family]["rope_scaling"].items()


def test_unusual_rope_divisors_are_listed(tmp_path):
    model = checkpoint("llama")
    model.config["rope_scaling"] = hf.LLAMA3_ROPE | {"high_freq_factor": 32.0}
    run("import", model.save(tmp_path / "hf"), "-o", tmp_path / "npu")
    forget(tmp_path / "npu", "rope_scaling")
    run("export", tmp_path / "npu", "-o", tmp_path / "out")
    run("import", tmp_path / "out", "-o", tmp_path / "again")
    first, again = (read_safetensors(tmp_path / name / "model.q4nx") for name in ("npu", "again"))
    assert config_of(tmp_path / "out")["rope_scaling"]["long_factor"] == pytest.approx(
        first["rope_freqs.weight"]
    )
    assert np.array_equal(first["rope_freqs.weight"], again["rope_freqs.weight"])


def test_a_folded_model_is_unfolded(tmp_path):
    source = tmp_path / "folded.gguf"
    run("sample", "-o", source, "--arch", "qwen3", "--layers", "1", "--type", "tq2_0", "--fold")
    out = there_and_back(source, "--dtype", "f32")
    assert not [key for key in config_of(out) if "hadamard" in key]

    reader = gguf.GGUFReader(source)
    block, widths, values = (
        reader.fields[f"prism.hadamard.{key}"].contents()
        for key in ("block_size", "sign_widths", "sign_values")
    )
    signs = dict(zip(widths, np.split(np.array(values), np.cumsum(widths)), strict=False))
    hadamard = np.ones((1, 1))
    while len(hadamard) < block:
        hadamard = np.kron([[1, 1], [1, -1]], hadamard) / np.sqrt(2)
    stored = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in reader.tensors}
    exported = weights(out)
    names = {"blk.0.ffn_down": "model.layers.0.mlp.down_proj", "token_embd": "lm_head"}
    for theirs, ours in names.items():
        folded = stored[f"{theirs}.weight"]
        x = np.random.default_rng(0).standard_normal(folded.shape[1])
        rotated = ((signs[len(x)] * x).reshape(-1, block) @ hadamard).ravel()
        assert relative_error(exported[f"{ours}.weight"] @ x, folded @ rotated) < 1e-5


def test_a_container_without_our_manifest(tmp_path, directory):
    run("export", directory, "-o", tmp_path / "ours")
    (directory / "npu-pack.json").unlink()
    run("export", directory / "model.q4nx", "-o", tmp_path / "theirs", "--target", "flm")
    files = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("ours", "theirs")]
    assert files[0] == files[1]


def test_only_an_earlier_export_is_replaced(tmp_path, directory):
    out = tmp_path / "out"
    run("export", directory, "-o", out)
    (out / "notes.txt").write_text("mine")
    assert "--force" in refusal("export", directory, "-o", out, status=2)
    run("export", directory, "-o", out, "--force")
    assert (out / "notes.txt").read_text() == "mine"

    other = shutil.copytree(directory, tmp_path / "other")
    for target, words in [(directory, "source"), (tmp_path, "source"), (other, "neither empty")]:
        assert words in refusal("export", directory, "-o", target, "--force", status=2)
    assert report("verify", directory)["ok"]


def test_what_cannot_be_exported(tmp_path, directory):
    out = tmp_path / "out"
    assert "not a Q4NX model" in refusal("export", tmp_path / "hf", "-o", out)
    assert "bf16 or f32" in refusal("export", directory, "-o", out, "--dtype", "f16", status=2)
    model = checkpoint("qwen3")
    del model.tensors["model.norm.weight"]
    run("import", model.save(tmp_path / "gap"), "-o", directory, "--force", "--allow-incomplete")
    assert "model.norm.weight" in refusal("export", directory, "-o", out)
    assert not out.exists()


def logits(folder: Path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(loading.values()), loading
    with torch.no_grad():
        return model(torch.arange(40)[None] * 7).logits[0].numpy()


def on_the_grid(family: str) -> hf.Checkpoint:
    """A model that the family's 4-bit kind holds almost exactly."""
    model = checkpoint(family)
    for name, tensor in model.tensors.items():
        if tensor.ndim == 2:
            codes = np.clip(np.rint(tensor * 80), -8, 7)
            codes[:, ::32], codes[:, 1::32] = -8, 7
            model.tensors[name] = (codes / 128).astype(np.float32)
    return model


@pytest.mark.peers
@pytest.mark.parametrize("family", hf.FAMILIES)
def test_transformers_computes_the_same_from_an_export(tmp_path, family):
    source = on_the_grid(family).save(tmp_path / "hf")
    want = logits(source)
    assert relative_error(logits(there_and_back(source, "--dtype", "f32")), want) < 0.01
    if family in ("llama", "phi4"):
        forget(tmp_path / "npu", "rope_scaling")
        run("export", tmp_path / "npu", "-o", tmp_path / "out", "--force")
        assert relative_error(logits(tmp_path / "out"), want) < 0.01


@pytest.mark.peers
@pytest.mark.parametrize("family", hf.FAMILIES)
def test_a_folder_as_transformers_saves_it(tmp_path, family):
    transformers = pytest.importorskip("transformers")
    source = on_the_grid(family).save(tmp_path / "hf")
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    model.save_pretrained(tmp_path / "saved", max_shard_size="1MB")
    out = there_and_back(tmp_path / "saved", "--dtype", "f32")
    assert relative_error(logits(out), logits(source)) < 0.01
