"""Models quantised by ONNX Runtime's own tools, with its own arithmetic as the judge."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import ryzen_packs as packs
from onnx import helper, numpy_helper
from program import report
from ryzen_imports import imported
from ryzen_packs import EMBEDDING, Spec, as_bf16


def compute(graph, node, feed):
    """What ONNX Runtime makes of one node of `graph`, given the one input that is not a weight."""
    weights = [tensor for tensor in graph.initializer if tensor.name in node.input]
    (free,) = set(node.input) - {tensor.name for tensor in weights} - {""}
    kind = helper.np_dtype_to_tensor_dtype(feed.dtype)
    alone = helper.make_graph(
        [node],
        "alone",
        [helper.make_tensor_value_info(free, kind, feed.shape)],
        [helper.make_empty_tensor_value_info(node.output[0])],
        weights,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(alone, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {free: feed})[0]


def computed_weights(graph):
    """Each matmul's weights, as its answer to the identity matrix."""
    for node in (node for node in graph.node if node.op_type == "MatMulNBits"):
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if "accuracy_level" in attributes:
            attributes["accuracy_level"].i = 1  # f32 activations, instead of int8
        stem = node.input[1].split(".MatMul")[0].replace(".attn.", ".self_attn.")
        yield stem, compute(graph, node, np.eye(attributes["K"].i, dtype=np.float32)).T


def decoded(container, stem, shape):
    if not stem.endswith("qkv_proj"):
        return container.decode(f"{stem}.weight", shape)
    kv = container.config["num_key_value_heads"] * container.config["head_dim"]
    parts = zip("qkv", (shape[0] - 2 * kv, kv, kv), strict=True)
    return np.concatenate(
        [decoded(container, stem.replace("qkv", p), (n, shape[1])) for p, n in parts]
    )


def float_model(spec):
    """Unquantised matmuls and a gather, named as the GenAI builder names them."""
    rng = np.random.default_rng(5)
    q, kv = spec.heads * spec.head_dim, spec.kv_heads * spec.head_dim
    shapes = {
        "attn.qkv_proj": (spec.hidden, q + 2 * kv),
        "attn.o_proj": (q, spec.hidden),
        "mlp.gate_proj": (spec.hidden, spec.ffn),
        "mlp.up_proj": (spec.hidden, spec.ffn),
        "mlp.down_proj": (spec.ffn, spec.hidden),
    }
    matmuls = {f"model.layers.0.{stem}.MatMul.weight": shape for stem, shape in shapes.items()}
    matmuls["lm_head.MatMul.weight"] = (spec.hidden, spec.vocab)
    norms = ["0.input_layernorm", "0.post_attention_layernorm", "1.final_norm_layernorm"]
    others = {f"model.layers.{norm}.weight": (spec.hidden,) for norm in norms}
    others[EMBEDDING] = (spec.vocab, spec.hidden)

    def value(name, kind=onnx.TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, None)

    nodes = [helper.make_node("MatMul", [f"{n}.x", n], [f"{n}.y"], f"{n}.node") for n in matmuls]
    nodes.append(helper.make_node("Gather", [EMBEDDING, "ids"], ["rows"], "gather"))
    nodes += [helper.make_node("Identity", [n], [f"{n}.y"], n) for n in others if n != EMBEDDING]
    inputs = [value(f"{name}.x") for name in matmuls] + [value("ids", onnx.TensorProto.INT64)]
    weights = [
        numpy_helper.from_array(rng.normal(0.01, 0.05, shape).astype(np.float32), name)
        for name, shape in {**matmuls, **others}.items()
    ]
    graph = helper.make_graph(nodes, "floats", inputs, [value(n.output[0]) for n in nodes], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


@pytest.mark.parametrize(
    ("block", "symmetric"), [(32, True), (128, True), (64, False), (128, False)]
)
def test_the_matmulnbits_quantiser(tmp_path, block, symmetric):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    spec = Spec(hidden=384, layers=1, vocab=150)
    quantiser = MatMulNBitsQuantizer(
        float_model(spec),
        block_size=block,
        is_symmetric=symmetric,
        op_types_to_quantize=("MatMul", "Gather") if symmetric else ("MatMul",),
    )
    quantiser.process()
    packs.write_configs(tmp_path / "p", spec, hf_config=False)
    quantiser.model.save_model_to_file(str(tmp_path / "p" / "model.onnx"), block == 128)
    graph = onnx.load(tmp_path / "p" / "model.onnx").graph

    container = imported(tmp_path / "p")
    weights = dict(computed_weights(graph))
    assert len(weights) == 6
    for stem, want in weights.items():
        # A zero point times an f32 scale needs up to 28 bits, unless it is 8.
        slack = 0 if symmetric else 2.0**-23 * np.abs(want).max()
        np.testing.assert_allclose(
            decoded(container, stem, want.shape), want, 0, slack, False, stem
        )
    gather = next(node for node in graph.node if node.op_type.startswith("Gather"))
    rows = compute(graph, gather, np.arange(spec.vocab))
    np.testing.assert_allclose(container.decode(EMBEDDING, rows.shape), rows, 2.0**-8)
    notices = report("info", tmp_path / "p")["notices"]
    assert any("last bits" in notice for notice in notices) != symmetric


def test_the_generator_means_what_onnxruntime_means():
    model = packs.make_model(Spec(hidden=384, layers=1))
    graph = packs.weight_graph(model, fused=False, amd=False)
    tensors = [
        numpy_helper.from_array(array.astype(np.float32) if "scales" in name else array, name)
        for name, array in graph.tensors.items()
    ]
    weights = dict(computed_weights(helper.make_graph(graph.nodes, "", [], [], tensors)))
    assert weights.keys() == model.matrices.keys()
    for stem, values in weights.items():
        np.testing.assert_array_equal(values, model.matrices[stem].floats())


@pytest.mark.download
@pytest.mark.peers
def test_the_genai_builder_on_a_released_model(tmp_path):
    pytest.importorskip("onnxruntime_genai")
    hub = pytest.importorskip("huggingface_hub")
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        smollm2 = Path(hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)).parent
    pack = tmp_path / "p"
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    folders = ["-i", smollm2, "-o", pack, "-c", tmp_path / "cache"]
    subprocess.run(builder + folders, check=True, capture_output=True)

    container = imported(pack)
    weights = dict(computed_weights(onnx.load(pack / "model.onnx").graph))
    assert len(weights) == 5 * 30 + 1
    for stem, want in weights.items():
        np.testing.assert_array_equal(decoded(container, stem, want.shape), want, stem)
    head = weights["lm_head"]  # the builder gathers the embedding from it
    np.testing.assert_allclose(container.decode(EMBEDDING, head.shape), as_bf16(head), 2.0**-7)
    original = json.loads((smollm2 / "config.json").read_text())
    for key in ("intermediate_size", "rope_theta", "rms_norm_eps", "tie_word_embeddings"):
        assert container.config[key] == original[key]
    assert report("verify", tmp_path / "p-out", "--against", pack)["ok"]
