"""Packs whose weights are in the graph, and the genres that are refused."""

import json
import os

import numpy as np
import onnx
import pytest
import ryzen_packs as packs
from program import refusal, report
from ryzen_imports import assert_exact, assert_refused, edit_json, imported
from ryzen_packs import EMBEDDING, Graph, Spec, make_model, weight_graph, write_graph_pack

MODEL = make_model(Spec(biases=True, model_type="qwen2"))
O_PROJ = "model.layers.1.attn.o_proj"

VARIANTS = {
    "hybrid": (Spec(biases=True, model_type="qwen2"), {}, {}),
    "in subgraphs": (Spec(tied=True), {}, {"depth": 3}),
    "inline": (Spec(symmetric=True), {}, {"external": False}),
    "apart, with gains": (Spec(gains="sections", model_type="qwen3"), {"fused": False}, {}),
    "quantiser's names": (Spec(biases=True, block=32, head_block=64), {"amd": False}, {}),
    "odd blocks, split bands": (Spec(96, 160, 2, 4, 1, 24, 77, 32, 96, biases=True), {}, {}),
    "head shaped like gate": (Spec(vocab=384), {"amd": False}, {}),
}


@pytest.mark.parametrize(("spec", "naming", "saving"), VARIANTS.values(), ids=VARIANTS)
def test_imports_exactly(tmp_path, spec, naming, saving):
    model = make_model(spec)
    pack = write_graph_pack(tmp_path / "p", model, weight_graph(model, **naming), **saving)
    (pack / "config.json").unlink()
    container = imported(pack)
    assert_exact(container, model)
    assert container.metadata["layout"] == "q4nx-2"
    assert container.config["intermediate_size"] == spec.ffn
    assert container.config["tie_word_embeddings"] == spec.tied
    assert container.config["rope_theta"] == spec.theta
    assert report("verify", tmp_path / "p-out", "--against", pack)["ok"]


def test_gate_and_up_in_one_matrix_and_the_graph_as_the_path(tmp_path):
    model = make_model(Spec(layers=1, model_type="phi3"))
    graph = weight_graph(model)
    for name in [name for name in graph.tensors if "gate_proj" in name or "up_proj" in name]:
        del graph.tensors[name]
    parts = (model.matrices[f"model.layers.0.mlp.{part}_proj"] for part in ("gate", "up"))
    graph.add_matrix("model.layers.0.mlp.gate_up_proj", packs.stack(*parts))
    pack = write_graph_pack(tmp_path / "p", model, graph)
    (pack / "config.json").unlink()
    assert_exact(imported((pack / "model.onnx").rename(pack / "other.onnx")), model)


def test_the_width_of_the_mlp_from_fused_nodes(tmp_path):
    pack = packs.write_fconst_pack(tmp_path / "p", MODEL)
    (pack / "config.json").unlink()

    def with_nodes(*nodes):
        Graph({EMBEDDING: MODEL.embedding}, list(nodes)).save(pack / "model.onnx", depth=1)
        return pack

    mlp = onnx.helper.make_node("SSMLP", [], [], gate_N=384, up_N=384, down_K=384)
    assert_exact(imported(with_nodes(mlp)), MODEL)
    assert_refused(with_nodes(mlp, onnx.helper.make_node("GQO", [], [], up_N=512)), "384 and 512")
    assert_refused(with_nodes(), "intermediate_size is missing")


def test_a_graph_in_a_folder_and_an_embedding_of_its_own(tmp_path):
    model = make_model(Spec(symmetric=True, tied=True, head_block=32))
    graph, head = weight_graph(model), model.matrices["lm_head"]
    del graph.tensors[EMBEDDING]
    pack = tmp_path / "p"
    packs.write_configs(pack, model.spec)
    (pack / "decoder").mkdir()
    graph.save(pack / "decoder" / "model.onnx")
    names = {"decoder": {"filename": "decoder/model.onnx"}, "embedding": {"filename": "e.onnx"}}
    edit_json(pack / "genai_config.json", model=names)
    assert_refused(pack, "e.onnx is missing")

    four_bit = {
        f"model.language_model.embed_tokens.weight_{part}": array
        for part, array in [("Q4", packs.pair_nibbles(head.codes)), ("scales", head.scales)]
    }
    for tensors in (four_bit, {EMBEDDING: head.floats()}):
        Graph(tensors).save(pack / "e.onnx")
        model.embedding = head.floats()
        assert_exact(imported(pack), model)


def test_later_configs_only_fill_gaps(tmp_path):
    pack = write_graph_pack(tmp_path / "p", MODEL)
    text = {"hidden_size": 999, "rope_parameters": {"rope_theta": 1e6}, "rms_norm_eps": 2e-5}
    changes = {"head_dim": None, "rope_theta": None, "rms_norm_eps": None, "vocab_size": None}
    edit_json(pack / "config.json", **changes, num_key_value_heads=None, text_config=text)
    attributes = {"model_attributes": {"num_key_value_heads": 2, "rms_norm_eps": 0.5}}
    packs.write_json(pack / "model_config.json", {"config": attributes})
    found = report("info", pack)
    assert found["importable"]
    assert [found["dims"][key] for key in changes] == [64, 1e6, 2e-5, 200]

    edit_json(pack / "config.json", num_hidden_layers=None)
    assert_refused(pack, "config.json", "num_hidden_layers is missing")


def test_scaled_rope_is_left_as_declared(tmp_path):
    scaling = {"rope_type": "llama3", "factor": 32, "original_max_position_embeddings": 8192}
    pack = write_graph_pack(tmp_path / "p", MODEL)
    edit_json(pack / "config.json", rope_theta=1e4, rope_scaling={"type": "dynamic", "alpha": 87})
    assert report("info", pack)["dims"]["rope_theta"] == 1e4
    edit_json(pack / "config.json", rope_scaling=scaling)
    assert imported(pack).decode("rope_freqs.weight", (32,))[[0, -1]].tolist() == [1, 32]
    edit_json(pack / "config.json", rope_scaling=None)
    assert report("info", pack)["dims"]["rope_theta"] == 1e6


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        (f"{O_PROJ}.MatMulNBits.scales", None, ["layers.1.self_attn.o_proj.weight", "no scales"]),
        (f"{O_PROJ}.MatMulNBits.qweight", None, ["layers.1.self_attn.o_proj.weight"]),
        (f"{O_PROJ}.MatMulNBits.qweight", np.zeros((256, 2, 128), np.uint8), ["[256, 2, 128]"]),
        (f"{O_PROJ}.MatMulNBits.qweight", np.zeros((256, 16, 8), np.uint8), ["size of 16"]),
        (f"{O_PROJ}.MatMulNBits.scales", np.ones(511, np.float16), ["expected 512 floats"]),
        (f"{O_PROJ}.MatMulNBits.qzeros", np.ones(512, np.float16), ["float zero points"]),
        (f"{O_PROJ}.MatMulNBits.qzeros", np.ones(255, np.uint8), ["expected 256 bytes"]),
        (f"{O_PROJ}.MatMulNBits.g_idx", np.ones(256, np.int32), ["g_idx"]),
        (f"{O_PROJ}.MatMulNBits.bias", np.ones(256, np.float16), ["o_proj.bias", "not zero"]),
        ("model.layers.3.final_norm_layernorm.weight", None, ["model.norm.weight"]),
        ("model.layers.0.mlp_layernorm.weight", np.ones(256, np.float16), ["no place"]),
        ("lm_head.MatMulNBits.qzeros", None, ["lm_head.weight", "qzeros", "missing"]),
        (EMBEDDING, None, [EMBEDDING]),
    ],
)
def test_one_tensor_that_cannot_be_had(tmp_path, name, value, words):
    graph = weight_graph(MODEL)
    graph.tensors[name] = value
    if value is None:
        del graph.tensors[name]
    pack = write_graph_pack(tmp_path / "p", MODEL, graph)
    assert_refused(pack, *words)
    (reason,) = report("info", pack)["incomplete"]
    assert all(word in reason for word in words)

    refused = reason.split(":")[0]
    assert set(imported(pack, "--allow-incomplete").header) == set(MODEL.tensors()) - {refused}
    manifest = json.loads((tmp_path / "p-out" / "npu-pack.json").read_text())
    assert refused in json.dumps(manifest["incomplete"])


def test_a_zero_bias_is_no_bias(tmp_path):
    graph = weight_graph(MODEL)
    graph.tensors[f"{O_PROJ}.MatMulNBits.bias"] = np.zeros(256, np.float16)
    assert_exact(imported(write_graph_pack(tmp_path / "p", MODEL, graph)), MODEL)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("offset", "99999999", ["past the end", 99999999]),
        ("offset", str(2**64 - 8), ["past the end"]),
        ("offset", str(2**64), ["whole numbers"]),
        ("length", "99999999", ["past the end", 99999999]),
        ("length", "100", ["100 bytes", "needs 102400"]),
        ("location", "../outside.data", ["outside the pack"]),
        ("location", "cache/../../outside.data", ["outside the pack"]),
        ("location", "{tmp}/outside.data", ["outside the pack"]),
        ("location", "absent.data", ["absent.data is missing"]),
    ],
)
def test_external_data_must_lie_in_the_pack(tmp_path, key, value, words):
    pack = write_graph_pack(tmp_path / "p", MODEL)
    os.link(pack / "model.onnx.data", tmp_path / "outside.data")
    graph = onnx.load(pack / "model.onnx", load_external_data=False)
    entry = next(e for e in graph.graph.initializer[0].external_data if e.key == key)
    entry.value = value.format(tmp=tmp_path)
    (pack / "model.onnx").write_bytes(graph.SerializeToString())
    assert_refused(pack, *words, flags=("--allow-incomplete",))
    assert str(words[0]) in refusal("info", pack)


def test_a_graph_name_must_lie_in_the_pack(tmp_path):
    write_graph_pack(tmp_path / "other", MODEL)
    pack = write_graph_pack(tmp_path / "p", MODEL)
    edit_json(pack / "genai_config.json", model={"decoder": {"filename": "../other/model.onnx"}})
    assert_refused(pack, "model.decoder.filename", "outside the pack")


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data"])
def test_what_a_failed_download_leaves(tmp_path, name):
    path = write_graph_pack(tmp_path / "p", MODEL) / name
    for size in (path.stat().st_size - 1, path.stat().st_size // 2):
        os.truncate(path, size)
        assert_refused(path.parent, name, "cut short", size)
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    assert_refused(path.parent, name, "git lfs pull")


def test_subgraphs_nested_too_deep(tmp_path):
    assert_refused(write_graph_pack(tmp_path / "p", MODEL, depth=20), "nested too deep")


@pytest.mark.parametrize("genre", ["packed", "model.bin", "weightless"])
def test_refused_genres_are_named(tmp_path, genre):
    graph = Graph({EMBEDDING: MODEL.embedding})
    graph.add_placeholder(O_PROJ, 256, 256, packed=256 * 3 * 68 * (genre == "packed"))
    pack = write_graph_pack(tmp_path / "p", MODEL, graph, depth=1)
    if genre != "weightless":
        (pack / "model.bin").write_bytes(bytes(100))
    assert_refused(pack, genre, flags=("--allow-incomplete",))
    found = report("info", pack)
    assert (found["genre"], found["importable"]) == (genre, False)
    assert found["dims"]["hidden_size"] == 256
    assert found["graph_weights"]["packed_with_unit_length"] == (genre == "packed")


def test_gemma2_is_refused(tmp_path):
    pack = write_graph_pack(tmp_path / "p", make_model(Spec(model_type="gemma2")))
    assert_refused(pack, "gemma2", "nonsense")
