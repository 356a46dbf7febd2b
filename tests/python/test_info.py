"""What `info` reports about containers and GGUF files."""

import json

import gguf
import pytest
from program import refusal, report, run
from raw_files import framed, tiny_model, write_35b, write_sparse


@pytest.fixture
def census(tmp_path):
    def describe(shapes, config=None):
        write_sparse(tmp_path / "model.q4nx", shapes)
        if config:
            (tmp_path / "config.json").write_text(json.dumps(config))
        found = report("info", tmp_path)["container"]
        assert sum(found["roles"].values()) + len(found["unassigned"]) == found["tensors"]
        return found

    return describe


@pytest.mark.parametrize("with_config", [True, False])
def test_the_35b_has_its_measured_figures(tmp_path, with_config):
    write_35b(tmp_path)
    if not with_config:
        (tmp_path / "config.json").unlink()
    info = report("info", tmp_path)
    found = info["container"]
    assert found["payload_tensors"] == {"4736": 370, "8704": 1}
    assert found["payload_rows"] == {"4736": 1003840, "8704": 7755}
    assert len(found["role_shapes"]) == len(found["roles"]) == 22
    assert found["role_shapes"]["down_exps"] == {"[16384,2,4736] I8": 40}
    assert (found["roles"]["ssm"], found["roles"]["self_attn_gate_proj"]) == (210, 30)
    assert found["dtypes"] == {"BF16": 302, "F32": 60, "I8": 371}
    assert (found["payload_bytes"], found["unassigned"]) == (21_043_717_120, [])

    head = next(group for group in info["groups"] if group["role"] == "lm_head")
    assert head["stored_shape"] == [7755, 8, 8704]
    assert head["shape"] == [248144 if with_config else 248160, 2048]
    assert head["assumed"] != with_config
    assert head["bits_per_weight"] == pytest.approx(8.5, abs=0.001)
    assert info["bytes_by_role"]["lm_head"] == 7755 * 8 * 8704
    if with_config:
        assert found["role_layer_types"] == {"keys": 35, "spans": 0, "out_of_range": 0}
        assert info["flm_base"]["tag"] == "minicpm-v-4.7-moe:35b-a3b"
        assert info["flm_base"]["matches"]
        assert info["dims"]["rope_theta"] == 10_000_000
    else:
        assert "role_layer_types" not in found


def test_the_table_fits_80_columns(tmp_path):
    write_35b(tmp_path)
    for flags in [], ["--tensors"]:
        *lines, next_step = run("info", tmp_path, *flags).stdout.splitlines()
        assert max(map(len, lines)) <= 80
        assert ["524288x512", "16384x2x4736", "4.62"] in [line.split()[-5:-2] for line in lines]
        assert "npu-pack verify" in next_step


def test_an_empty_container_has_every_key(census, tmp_path):
    found = census({})
    for key in "payload_tensors", "payload_rows", "role_shapes", "roles", "dtypes":
        assert found[key] == {}
    assert found["unassigned"] == []
    run("info", tmp_path)


def test_tensors_and_rows_are_different_counts(census):
    found = census(
        {
            "model.layers.0.mlp.up_proj.weight": ("I8", [3, 2, 5120]),
            "model.layers.1.mlp.up_proj.weight": ("I8", [4, 2, 5120]),
            "model.layers.2.mlp.up_proj.weight": ("I8", [8, 5120]),
            "z.no_role": ("I8", [5, 1, 1]),
            "a.no_role": ("U8", [2, 1, 2560]),
            "model.norm.weight": ("F32", []),
        }
    )
    assert found["payload_tensors"] == {"5120": 2, "1": 1}
    assert found["payload_rows"] == {"5120": 7, "1": 5}
    assert found["unassigned"] == ["a.no_role", "z.no_role"]
    assert found["role_shapes"] == {
        "up_proj": {"[3,2,5120] I8": 1, "[4,2,5120] I8": 1, "[8,5120] I8": 1},
        "final_norm": {"[] F32": 1},
    }
    assert "'a.no_role'" in found["note"]


def test_stems_are_grouped_by_layer_type(census):
    shapes = {f"model.layer.{n}.mlp.up_proj.weight": ("BF16", [n + 1]) for n in range(4)}
    found = census(shapes, {"text_config": {"layer_types": ["a", "b", "a"]}})
    assert found["role_layer_types"] == {
        "keys": 1,
        "spans": 1,
        "span_names": ["model.layer.N.mlp.up_proj.weight in a appears in 2 shapes"],
        "out_of_range": 1,
    }


def test_dims_come_from_the_metadata_first(tmp_path):
    write_sparse(tmp_path / "model.q4nx", {}, {"dims": {"hidden_size": 96}})
    config = {"hidden_size": 1, "vocab_size": None, "text_config": {"num_attention_heads": 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    info = report("info", tmp_path)
    assert (info["dims"]["hidden_size"], info["dims"]["head_dim"]) == (96, 32)
    assert info["dims_inferred"] == ["head_dim"]
    assert "vocab_size" in info["dims_missing"]


@pytest.mark.parametrize(
    ("content", "words"),
    [(bytes(8) + b"{}", "length is 0"), (framed(b"[1]"), "an object"), (framed(b"{ }")[:-1], "11")],
)
def test_an_unreadable_header_is_an_error(tmp_path, content, words):
    (tmp_path / "model.q4nx").write_bytes(content)
    assert words in refusal("info", tmp_path)


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("Qwen3-4B", "qwen3:4b"),
        ("Qwen3.5-0.8B", "qwen3.5:0.8b"),
        ("Qwen3.6-35B-A3B", "qwen3.6-moe:35b-a3b"),
    ],
)
def test_published_configs_match_their_own_base(vectors, tmp_path, name, tag):
    config = (vectors / "real" / "config" / f"{name}-NPU2.json").read_bytes()
    (tmp_path / "config.json").write_bytes(config)
    write_sparse(tmp_path / "model.q4nx", {})
    base = report("info", tmp_path)["flm_base"]
    assert (base["matches"], base["tag"]) == (True, tag)


def test_tensors_are_where_the_gguf_package_finds_them(vectors):
    paths = sorted(vectors.glob("q4nx/*/model.gguf"))
    assert paths
    for path in paths:
        ours = report("info", path, "--tensors")["tensors"]
        assert [(t["name"], t["kind"], t["shape"], t["offset"], t["bytes"]) for t in ours] == [
            (t.name, t.tensor_type.name, list(t.shape[::-1]), t.data_offset, t.n_bytes)
            for t in gguf.GGUFReader(path).tensors
        ]


def test_a_gguf_and_its_container_have_the_same_logical_shapes(tmp_path):
    source = tiny_model(width=320).write(tmp_path / "model.gguf")
    run("import", source, "-o", tmp_path / "out")
    before, after = report("info", source), report("info", tmp_path / "out")
    assert before["gguf"]["roles"] == after["container"]["roles"]
    assert before["weights"] == after["weights"]
    assert before["dims"] == after["dims"]
    for info, stored, bits in (before, [320, 10, 20], 5), (after, [20, 5120], 8):
        up = next(group for group in info["groups"] if group["role"] == "up_proj")
        assert (up["shape"], up["stored_shape"], up["bits_per_weight"]) == (
            [320, 320],
            stored,
            bits,
        )
        assert info["importable"]
        assert info["model"]["family"] == "qwen3"
        assert {"field": "hidden_size", "found": 320, "expected": 1024} in (
            info["flm_base"]["differences"]
        )
    assert after["model"]["stored_as"]["source"] == "model.gguf"
