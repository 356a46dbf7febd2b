"""Checkpoints that other tools have quantised or pickled."""

import hashlib
import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from containers import edit_json
from hf_folder import checkpoint
from library import read_model
from program import ROOT, refusal, report, run
from quantised_folders import TOOLS, quantise, save

CASES = sorted(
    path.parent.name for path in ROOT.parent.glob("shared/vectors/checkpoints/*/expected.json")
)


def source_of(vectors, case):
    """The model, and its adapters."""
    folder = vectors / "checkpoints" / case
    adapters = list(folder.glob("adapter*"))
    base = folder.with_name("base-qwen2" if case == "lora-bias" else "base-llama")
    return next(folder.glob("base"), base) if adapters else folder, adapters


@pytest.mark.parametrize("case", CASES)
def test_each_gives_its_librarys_values(vectors, tmp_path, case):
    source, adapters = source_of(vectors, case)
    expected = json.loads((vectors / "checkpoints" / case / "expected.json").read_text())
    found = read_model(source, adapters)
    for want in expected["tensors"]:
        got = found[want["name"]].reshape(want["shape"]) + np.float32(0)
        assert not want["exact"] or hashlib.sha256(got.tobytes()).hexdigest() == want["sha256"], (
            want["name"]
        )
        assert np.square(got, dtype=float).sum() == pytest.approx(want["sum_sq"], rel=1e-5)
        assert all(
            got[tuple(at)] == pytest.approx(value, abs=1e-6) for *at, value in want["samples"]
        )

    flags = [word for adapter in adapters for word in ("--lora", adapter)]
    made = report("import", source, "-o", tmp_path / "out", *flags)
    run("verify", tmp_path / "out", "--against", source, *flags)
    assert all(
        route["worst_error"] < 0.006 for route in made["routes"] if route["route"] != "requant"
    )
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert not any("quantization" in key for key in config)
    if adapters:
        assert config["tie_word_embeddings"] == expected["head_equals_embedding"]
        assert config["vocab_size"] == len(found["lm_head.weight"])
    kept = any(
        route["route"] != "requant" and "-int" in route["source_type"] for route in made["routes"]
    )
    by_groups = case.startswith(
        ("gptq", "auto", "awq", "ct-int4", "mlx", "quark-uint", "quark-int", "quark-awq")
    )
    assert kept == (by_groups and not case.endswith(("actorder", "gidx")))


def wide(family):
    """Wide enough that a matrix is read in several strips."""
    model = checkpoint(family)
    model.config |= {"intermediate_size": 8448, "num_hidden_layers": 1}
    model.tensors = {name: t for name, t in model.tensors.items() if "layers.1." not in name}
    for part, shape in ("gate", (8448, 256)), ("up", (8448, 256)), ("down", (256, 8448)):
        model.tensors[f"model.layers.0.mlp.{part}_proj.weight"] = np.empty(shape)
    return model


@pytest.mark.parametrize("tool", TOOLS)
def test_large_matrices(tmp_path, tool):
    model = wide("llama")
    source = save(tmp_path / "source", *quantise(model, tool))
    found = read_model(source)
    assert all(
        np.array_equal(found[name].ravel(), want.ravel()) for name, want in model.tensors.items()
    )
    run("import", source, "-o", tmp_path / "out", "--quantiser", "search")
    run("verify", tmp_path / "out", "--against", source)


@pytest.mark.parametrize(("tool", "route"), [("gptq", "repack"), ("awq", "requant")])
def test_signed_chunks_keep_only_symmetric_codes(tmp_path, tool, route):
    source = save(tmp_path / "source", *quantise(checkpoint("qwen2"), tool))
    routes = report("import", source, "-o", tmp_path / "out")["routes"]
    assert [(r["kind"], r["route"]) for r in routes if "int4" in r["source_type"]] == [
        ("q4_0s", route)
    ]
    run("verify", tmp_path / "out", "--against", source)


def test_mlx_keeps_qwen35_in_a_form_of_its_own(tmp_path):
    model = checkpoint("qwen35")
    plain = model.save(tmp_path / "plain", "F32")
    for name, values in model.tensors.items():
        if "conv1d" in name:
            model.tensors[name] = values.swapaxes(1, 2)
        elif "norm" in name and "linear_attn" not in name:
            model.tensors[name] = values + 1
    assert report("diff", plain, model.save(tmp_path / "mlx", "F32"))["same"]


@pytest.mark.parametrize(
    ("tool", "settings", "said"),
    [
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format marlin"),
        ("gptq", {"sym": False}, "zero points may be wrong"),
        ("gptq", {"rotation": "hadamard"}, "rotation"),
        ("awq", {"version": "gemv"}, "version gemv"),
        ("compressed-tensors", {"transform_config": {"config_groups": 1}}, "transform_config"),
        ("compressed-tensors", {"format": "nvfp4-pack-quantized"}, "nvfp4"),
        ("mlx", {"mode": "mxfp4"}, "mode mxfp4"),
        ("bitsandbytes", {"load_in_8bit": True}, "load_in_8bit"),
        ("gptq", {"quant_method": "hqq"}, "'hqq'"),
        ("gptq", {"quant_method": "awq"}, "is not ["),
    ],
)
def test_a_form_that_we_do_not_read(tmp_path, tool, settings, said):
    source = save(tmp_path / "source", *quantise(checkpoint("llama"), tool))
    edit_json(source / "config.json", lambda config: config["quantization_config"].update(settings))
    assert said in refusal("import", source, "--dry-run")


@pytest.mark.parametrize("tool", TOOLS)
def test_any_part_that_is_missing_or_short_is_refused(tmp_path, tool):
    config, tensors = quantise(checkpoint("llama"), tool)
    for name in [name for name in tensors if "layers.1.mlp.up_proj" in name]:
        spared = "g_idx" in name or "zero_point" in name  # a symmetric module has none
        for changed in [tensors | {name: tensors[name][1:]}] + [
            {k: v for k, v in tensors.items() if k != name}
        ] * (not spared):
            source = save(tmp_path / "source", config, changed)
            assert "layers.1.mlp.up_proj" in refusal("import", source, "-o", tmp_path / "out"), name
            shutil.rmtree(source)


def test_a_group_index_out_of_range(tmp_path):
    config, tensors = quantise(checkpoint("llama"), "gptq")
    tensors["model.layers.0.mlp.up_proj.g_idx"] = np.full(256, 2, np.int32)
    assert "group index" in refusal(
        "import", save(tmp_path / "source", config, tensors), "-o", tmp_path / "out"
    )


def test_nothing_in_a_pickle_is_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    source = checkpoint("llama").save(tmp_path / "source")
    (source / "model.safetensors").unlink()
    with zipfile.ZipFile(source / "pytorch_model.bin", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({"w": Touch()}, 2))
    assert "open', which is no tensor" in refusal("import", source, "--dry-run")
    assert not (tmp_path / "touched").exists()
    (source / "pytorch_model.bin").write_bytes((source / "pytorch_model.bin").read_bytes()[:-9])
    assert "not a whole archive" in refusal("import", source, "--dry-run")


@pytest.mark.peers
def test_shards_that_torch_saved(tmp_path):
    torch, model = pytest.importorskip("torch"), checkpoint("qwen35")
    plain, source = model.save(tmp_path / "plain"), model.save(tmp_path / "source")
    (source / "model.safetensors").unlink()
    places = {
        name: f"pytorch_model-0000{i % 2 + 1}-of-00002.bin" for i, name in enumerate(model.tensors)
    }
    for shard in set(places.values()):
        tensors = {
            name: torch.tensor(t).bfloat16()
            for name, t in model.tensors.items()
            if places[name] == shard
        }
        torch.save(
            {name: t.T.contiguous().T if t.ndim == 2 else t for name, t in tensors.items()},
            source / shard,
        )
    (source / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    assert report("diff", plain, source)["same"]
