"""What FastFlowLM's and the 1bit engine's own code asks of a directory."""

import json
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from containers import edit_json, read_container
from family_models import Geometry, Layout
from hf_folder import LLAMA3_ROPE, checkpoint, read_safetensors
from program import report, run
from raw_files import F32, MXFP4, Q4_1, Tensor, tiny_model
from test_import_sizes import published, write_hollow

ENGINES = ["qwen3", "llama", "qwen2", "nanbeige", "phi4", "gemma3", "lfm2", "gpt-oss"]
ENGINES += ["qwen35", "qwen35moe", "gemma4"]


def flm_vectors(vectors, name):
    return json.loads((vectors / f"flm/{name}.json").read_text())


def config_of(source, *flags):
    out = source.with_name("out")
    run("import", source, "-o", out, "--force", *flags)
    run("verify", out, "--against", source)
    return json.loads((out / "config.json").read_text())


def floats(values):
    return Tensor((len(values),), F32, np.array(values, "<f4").tobytes())


@pytest.mark.parametrize("engine", ENGINES)
def test_each_engine_finds_the_tensors_that_it_reads(vectors, tmp_path, engine):
    seen = flm_vectors(vectors, "loader-tensors")["families"][engine]
    row = published(vectors)[seen["widths_of"]] | {"layers": seen["geometry"]["num_hidden_layers"]}
    source = write_hollow(row, tmp_path)
    plan = report("import", source, "--dry-run", "--encoding", seen["encoding"])["plan"]
    ours = defaultdict(list)
    for step in plan:
        if step["name"] not in seen["never_read"]:
            ours[re.sub(r"(?<=layer)\d+|(?<=\.)\d+(?=\.)", "N", step["name"])].append(step)
    assert ours.keys() == seen["read"].keys()
    for name, read in seen["read"].items():
        assert len(ours[name]) == read["count"], name
        assert {step["dtype"] for step in ours[name]} == {read["dtype"]}, name
        assert {tuple(step["shape"]) for step in ours[name]} == {*map(tuple, read["shapes"])}, name


@pytest.mark.parametrize("engine", ENGINES[:-1])
def test_each_engine_finds_the_keys_that_it_reads(vectors, tmp_path, engine):
    keys = flm_vectors(vectors, "config-keys")
    geometry = Geometry(engine, ffn=256)
    model = Layout(geometry).seeded(MXFP4 if engine == "gpt-oss" else Q4_1)
    config = config_of(model.write(tmp_path / "model.gguf"))
    for key in keys["geometry"] + keys["families"][engine]["needed_besides_geometry"]:
        assert config[key] > 0, key


def test_a_rope_that_the_engine_does_not_have_is_told(vectors, tmp_path):
    rows = published(vectors)
    for tag, rope in flm_vectors(vectors, "rope")["bases"].items():
        for theta in rope["theta"], rope["theta"] * 5:
            source = write_hollow(rows[tag], tmp_path, {"rope.freq_base": theta})
            for command in ["info"], ["import", "--dry-run"]:
                said = "\n".join(report(*command, source)["notices"])
                assert ("rope_theta is" in said) == (theta != rope["theta"]), (tag, said)


def test_a_folded_untied_head_is_one_that_the_engine_decodes(tmp_path):
    source = tmp_path / "sample.gguf"
    run("sample", "-o", source, "--layers", 1)
    assert config_of(source)["tie_word_embeddings"] is False
    entries = read_container(tmp_path / "out/model.q4nx")
    assert entries["lm_head.weight"].shape[-1] == 8704
    assert entries["lm_head.t2"].shape[-1] == 2176
    assert "q4_1f" not in (tmp_path / "out/npu-pack.json").read_text()
    run("stream", tmp_path / "out")
    assert list((tmp_path / "out/t2s2").glob("head*"))


def test_llama3s_divisors_become_config_keys(tmp_path):
    run("import", checkpoint("llama").save(tmp_path / "hf"), "-o", tmp_path / "ours")
    divisors = read_safetensors(tmp_path / "ours/model.q4nx")["rope_freqs.weight"]
    model = Layout(Geometry("llama")).seeded(Q4_1)
    model.tensors["rope_freqs.weight"] = floats(divisors)
    assert config_of(model.write(tmp_path / "m"), "--target", "1bit")["rope_scaling"] == LLAMA3_ROPE

    model.tensors["rope_freqs.weight"] = floats(divisors[::-1])
    plan = report("import", model.write(tmp_path / "m"), "--dry-run", "--target", "1bit")
    assert "no config key describes" in "\n".join(plan["notices"])


def test_phis_factors_become_config_keys(tmp_path):
    model, short, long = Layout(Geometry("phi4")).seeded(Q4_1), [1.5] * 24, [*range(1, 25)]
    model.tensors["rope_factors_short.weight"] = floats(short)
    model.tensors["rope_factors_long.weight"] = floats(long)
    scaling = config_of(model.write(tmp_path / "m"))["rope_scaling"]
    assert scaling["rope_type"] == "longrope"
    assert (scaling["short_factor"], scaling["long_factor"]) == (short, long)


def test_gemma4s_still_pairs_become_config_keys(tmp_path):
    geometry = Geometry("gemma4", tied=True)
    model = Layout(replace(geometry, layers=4, sharing_layers=2)).seeded(Q4_1)
    model.tensors["rope_freqs.weight"] = floats([1] * 16 + [1e30] * 48)
    config = config_of(model.write(tmp_path / "m"))
    assert config["vocab_size_per_layer_input"] >= geometry.vocab
    assert config["rope_parameters"] == {
        "full_attention": {
            "rope_type": "proportional",
            "rope_theta": 5e5,
            "partial_rotary_factor": 0.25,
        },
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }


def test_the_weight_layout_of_a_donors_kernels_is_carried(tmp_path):
    source = tiny_model().write(tmp_path / "m")
    flags = ["--target", "1bit"]
    assert config_of(source, *flags, "--weight-layout", "b8")["q4nx_weight_layout"] == "b8"
    donor = (tmp_path / "out").rename(tmp_path / "donor")
    assert config_of(source, *flags, "--like", donor)["q4nx_weight_layout"] == "b8"
    edit_json(donor / "config.json", lambda config: config.pop("q4nx_weight_layout"))
    assert "q4nx_weight_layout" not in config_of(source, *flags, "--like", donor)
