"""Writes Ryzen AI packs from known weights, for tests and benchmarks.

It shares nothing with the reader: a Token file is made by reshaping arrays and joining parts, with
no offset computed, and graphs are written by the onnx package.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

TOKEN_1_8 = "dd_metastate_Llm_Token_Token_modellayers.0input_layernormMLADFRMSNORM.fconst"
TOKEN_1_9 = "dd_metastate_Llm_Token_aie2_token_modellayers.0input_layernormMLADFRMSNORM.fconst"
EMBEDDING = "model.embed_tokens.weight"


def bf16_bits(values: NDArray[Any]) -> NDArray[np.uint16]:
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)


def as_bf16(values: NDArray[Any]) -> Floats:
    """The nearest values that a bf16 can hold."""
    return (bf16_bits(values).astype(np.uint32) << 16).view(np.float32)


def pair_nibbles(values: NDArray[Any]) -> Bytes:
    """Packs the last axis, low nibble first, padded to a whole byte."""
    if values.shape[-1] % 2:
        values = np.concatenate([values, np.zeros_like(values[..., :1])], -1)
    packed: Bytes = (values[..., 0::2] | values[..., 1::2] << 4).astype(np.uint8)
    return packed


@dataclass
class Matrix:
    codes: Bytes  # [rows, cols]
    zero_points: Bytes  # [rows, blocks]
    scales: Floats  # [rows, blocks]; both an f16 and a bf16 hold them
    bias: Floats | None = None

    @property
    def block(self) -> int:
        return int(self.codes.shape[1] // self.scales.shape[1])

    def floats(self) -> Floats:
        codes = self.codes.reshape(*self.scales.shape, -1).astype(np.float32)
        weights: Floats = (codes - self.zero_points[..., None]) * self.scales[..., None]
        return weights.reshape(self.codes.shape)


def stack(*parts: Matrix) -> Matrix:
    biases = [part.bias for part in parts if part.bias is not None]
    return Matrix(
        np.concatenate([part.codes for part in parts]),
        np.concatenate([part.zero_points for part in parts]),
        np.concatenate([part.scales for part in parts]),
        np.concatenate(biases) if biases else None,
    )


@dataclass
class Spec:
    hidden: int = 256
    ffn: int = 384
    layers: int = 3
    heads: int = 4
    kv_heads: int = 2
    head_dim: int = 64
    vocab: int = 200
    block: int = 128
    head_block: int = 128
    model_type: str = "llama"
    gains: str = "none"  # or "sections", "gap"
    biases: bool = False
    tied: bool = False
    symmetric: bool = False  # every zero point is 8
    epsilon: float = 1e-5
    theta: float = 1e6
    seed: int = 1


@dataclass
class Model:
    spec: Spec
    matrices: dict[str, Matrix] = field(default_factory=dict)  # by name, without ".weight"
    vectors: dict[str, Floats] = field(default_factory=dict)
    embedding: NDArray[np.float16] = field(default_factory=lambda: np.zeros(0, np.float16))

    def tensors(self) -> dict[str, Floats]:
        """What an exact import holds."""
        result = {EMBEDDING: as_bf16(self.embedding), **self.vectors}
        for name, matrix in self.matrices.items():
            result[f"{name}.weight"] = matrix.floats()
            if matrix.bias is not None:
                result[f"{name}.bias"] = matrix.bias
        return result


def make_model(spec: Spec) -> Model:
    rng = np.random.default_rng(spec.seed)
    model = Model(spec)

    def nibbles(rows: int, cols: int) -> Bytes:
        return np.frombuffer(rng.bytes(rows * cols), np.uint8).reshape(rows, cols) & np.uint8(15)

    def vector(length: int, centre: float) -> Floats:
        return as_bf16(centre + rng.integers(1, 128, length) / 256)

    def matrix(rows: int, cols: int, block: int, bias: bool = False) -> Matrix:
        shape = (rows, cols // block)
        scales = rng.integers(64, 256, shape) * rng.choice([-1, 1], shape) / 2**15
        zero_points = np.full(shape, 8, np.uint8) if spec.symmetric else nibbles(*shape)
        offsets = vector(rows, -0.25) if bias else None
        return Matrix(nibbles(rows, cols), zero_points, scales.astype(np.float32), offsets)

    q, kv = spec.heads * spec.head_dim, spec.kv_heads * spec.head_dim
    for layer in range(spec.layers):
        prefix = f"model.layers.{layer}."
        for name, rows, cols in [
            ("self_attn.q", q, spec.hidden),
            ("self_attn.k", kv, spec.hidden),
            ("self_attn.v", kv, spec.hidden),
            ("self_attn.o", spec.hidden, q),
            ("mlp.gate", spec.ffn, spec.hidden),
            ("mlp.up", spec.ffn, spec.hidden),
            ("mlp.down", spec.hidden, spec.ffn),
        ]:
            has_bias = spec.biases and name[-2:] in (".q", ".k", ".v")
            model.matrices[f"{prefix}{name}_proj"] = matrix(rows, cols, spec.block, has_bias)
        for name in ("input_layernorm", "post_attention_layernorm"):
            model.vectors[f"{prefix}{name}.weight"] = vector(spec.hidden, 0.75)
        for name in ("q", "k") if spec.gains != "none" else ():
            model.vectors[f"{prefix}self_attn.{name}_norm.weight"] = vector(spec.head_dim, 0.75)
    model.vectors["model.norm.weight"] = vector(spec.hidden, 0.75)

    head = model.matrices["lm_head"] = matrix(spec.vocab, spec.hidden, spec.head_block)
    like = head if spec.tied else matrix(spec.vocab, spec.hidden, 32)
    model.embedding = like.floats().astype(np.float16)
    return model


# The Token file


def units(*parts: Matrix) -> bytes:
    """One matrix, or gate and up side by side, as a run of 64-row units."""
    block = parts[0].block

    def by_slot(arrays: list[NDArray[Any]]) -> NDArray[Any]:
        """[rows, blocks, ...] for each part, as [unit, block, half, slot, ...]."""
        split = []
        for array in arrays:
            padding = np.zeros((-len(array) % 64, *array.shape[1:]), array.dtype)
            split.append(np.concatenate([array, padding]).reshape(-1, 2, 32, *array.shape[1:]))
        return np.moveaxis(np.concatenate(split, 2), 3, 1)

    def fill(array: NDArray[Any], size: int) -> Bytes:
        raw = np.ascontiguousarray(array).view(np.uint8)
        return np.pad(raw, [(0, 0)] * 3 + [(0, size - raw.shape[-1])])

    codes = by_slot([part.codes.reshape(len(part.codes), -1, block) for part in parts])
    outer = codes.shape[:3]
    eights = codes.reshape(*outer, -1, 8, block).swapaxes(-1, -2)
    scales = bf16_bits(by_slot([part.scales for part in parts]))
    subvolumes = np.concatenate(
        [
            pair_nibbles(eights).reshape(*outer, -1),
            fill(pair_nibbles(by_slot([part.zero_points for part in parts])), 64),
            scales.view(np.uint8),
        ],
        -1,
    )
    biases = [np.zeros(len(p.codes), np.float32) if p.bias is None else p.bias for p in parts]
    lead = fill(bf16_bits(by_slot([bias[:, None] for bias in biases])), subvolumes.shape[-1])
    leads = [lead, np.zeros_like(lead)] if block == 32 else [lead]
    return np.concatenate([*leads, subvolumes], 1).tobytes()


def token_parts(
    model: Model, marked: bool, sections_before_marker: int = 0, head: bool = True
) -> Iterator[bytes]:
    spec = model.spec

    def envelope(name: str, epsilon: float = spec.epsilon) -> bytes:
        anchor = bf16_bits(np.array([epsilon])).tobytes().ljust(64, b"\0")
        return anchor + bf16_bits(model.vectors[f"{name}.weight"]).tobytes()

    for layer in range(spec.layers):
        prefix = f"model.layers.{layer}."
        attention = {name: model.matrices[f"{prefix}self_attn.{name}_proj"] for name in "qkvo"}
        mlp = [model.matrices[f"{prefix}mlp.{name}_proj"] for name in ("gate", "up", "down")]
        between = []
        if spec.gains == "sections":
            between = [envelope(f"{prefix}self_attn.{name}_norm") for name in "kq"]
        if spec.gains == "gap":
            between = [envelope(f"{prefix}self_attn.{name}_norm", 0) for name in "qk"]
        if marked:
            between.insert(sections_before_marker, b"\x00\x00\x7f\xff" * spec.heads)

        yield envelope(f"{prefix}input_layernorm")
        for name in "qkv" if marked or spec.gains == "gap" else "kqv":
            yield units(attention[name])
        yield from between
        yield units(attention["o"])
        yield envelope(f"{prefix}post_attention_layernorm")
        yield units(*mlp[:2])
        yield b"\x01".ljust(64, b"\0")
        yield units(mlp[2])
    yield envelope("model.norm")
    if head:
        yield units(model.matrices["lm_head"])


def true_row(model: Model) -> list[int]:
    """The row for a model's twins, from the first block of each."""
    spec = model.spec
    q, k = (units(model.matrices[f"model.layers.0.self_attn.{name}_proj"]) for name in "qk")
    same = next(i for i, (a, b) in enumerate(zip(q, k, strict=False)) if a != b)
    prefix = len(next(token_parts(model, False))) + same
    return [spec.hidden, spec.heads, spec.layers, prefix, len(q) // len(k) + 1, 1, len(k)]


# Graphs


@dataclass
class Graph:
    tensors: dict[str, NDArray[Any]] = field(default_factory=dict)
    nodes: list[onnx.NodeProto] = field(default_factory=list)

    def add_node(self, inputs: list[str], rows: int, cols: int, block: int) -> None:
        attributes: dict[str, Any] = {"K": cols, "N": rows, "bits": 4, "block_size": block}
        output = f"y{len(self.nodes)}"
        self.nodes.append(
            helper.make_node("MatMulNBits", ["x", *inputs], [output], domain="com.microsoft")
        )
        self.nodes[-1].attribute.extend(helper.make_attribute(*a) for a in attributes.items())

    def add_matrix(self, stem: str, matrix: Matrix, node: bool = True, amd: bool = True) -> None:
        """In AMD's spelling, or else in that of ONNX Runtime's quantiser."""
        rows, cols = matrix.codes.shape
        parts = ["qweight", "scales", "qzeros"] if amd else ["Q4", "scales", "zero_points"]
        names = [f"{stem}.{'MatMulNBits.' if amd else 'MatMul.weight_'}{part}" for part in parts]
        self.tensors[names[0]] = pair_nibbles(matrix.codes).reshape(rows, -1, matrix.block // 2)
        self.tensors[names[1]] = matrix.scales.astype(np.float16).reshape(-1)
        if (matrix.zero_points == 8).all():
            names.pop()
        else:
            self.tensors[names[2]] = pair_nibbles(matrix.zero_points).reshape(-1)
        if matrix.bias is not None:
            self.tensors[f"{stem}.{'MatMulNBits' if amd else 'Add'}.bias"] = matrix.bias
        if node:
            self.add_node(names, rows, cols, matrix.block)

    def add_placeholder(self, stem: str, rows: int, cols: int, packed: int = 0) -> None:
        name = f"{stem}.MatMulNBits.qweight"
        self.tensors[f"{name}.empty"] = np.zeros(0, np.uint8)
        self.tensors[f"{name}.packed"] = np.ones(packed, np.uint8)
        self.add_node([f"{name}.empty"], rows, cols, 128)

    def save(self, path: Path, external: bool = True, depth: int = 0) -> None:
        """With `depth`, the content lies that many If nodes down, in both branches of the last."""
        tensors = []
        data = path.with_name(path.name + ".data")
        with data.open("wb") as file:
            for name, array in self.tensors.items():
                if not external or not array.size:
                    tensors.append(numpy_helper.from_array(array, name))
                    continue
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=kind)
                tensor.data_location = onnx.TensorProto.EXTERNAL
                place = {"location": data.name, "offset": file.tell(), "length": array.nbytes}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
                array.tofile(file)
                tensors.append(tensor)
        if not external:
            data.unlink()
        graph = other = helper.make_graph(self.nodes, "weights", [], [], tensors)
        for _ in range(depth):
            branch = helper.make_node("If", ["one"], [], then_branch=graph, else_branch=other)
            graph = helper.make_graph([branch], "outer", [], [])
            other = helper.make_graph([], "empty", [], [])
        path.write_bytes(helper.make_model(graph).SerializeToString())


def cos_cache(spec: Spec, positions: int = 256) -> NDArray[np.float16]:
    frequencies = spec.theta ** (-np.arange(0, spec.head_dim, 2) / spec.head_dim)
    return np.array(np.cos(np.outer(np.arange(positions), frequencies)), np.float16)


def weight_graph(model: Model, fused: bool = True, amd: bool = True) -> Graph:
    """The graph genre. In AMD's packs, only qkv and the head have matmul nodes."""
    graph = Graph({EMBEDDING: model.embedding, "cos_cache": cos_cache(model.spec)})
    for name, vector in model.vectors.items():
        final = f"model.layers.{model.spec.layers}.final_norm_layernorm."
        name = name.replace("self_attn", "attn").replace("_norm.weight", "_norm.layernorm.weight")
        graph.tensors[name.replace("model.norm.", final)] = vector.astype(np.float16)
    for name, matrix in model.matrices.items():
        stem = name.replace("self_attn", "attn")
        if fused and name.endswith(".q_proj"):
            parts = (model.matrices[name.replace(".q_proj", f".{part}_proj")] for part in "qkv")
            graph.add_matrix(stem.replace(".q_proj", ".qkv_proj"), stack(*parts), amd=amd)
        elif not fused or not name.endswith((".k_proj", ".v_proj")):
            graph.add_matrix(stem, matrix, node=not amd or name == "lm_head", amd=amd)
    return graph


# Packs


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_configs(pack: Path, spec: Spec, hf_config: bool = True) -> None:
    shared = {
        "hidden_size": spec.hidden,
        "num_hidden_layers": spec.layers,
        "num_attention_heads": spec.heads,
        "num_key_value_heads": spec.kv_heads,
    }
    decoder = {**shared, "head_size": spec.head_dim, "filename": "model.onnx"}
    genai = {"type": spec.model_type, "vocab_size": spec.vocab, "context_length": 4096}
    write_json(
        pack / "genai_config.json", {"model": {**genai, "eos_token_id": 2, "decoder": decoder}}
    )
    config = {
        **shared,
        "model_type": spec.model_type,
        "intermediate_size": spec.ffn,
        "head_dim": spec.head_dim,
        "vocab_size": spec.vocab,
        "rms_norm_eps": spec.epsilon,
        "rope_theta": spec.theta,
        "tie_word_embeddings": spec.tied,
    }
    write_json(pack / "config.json", config if hf_config else {})


def declare(pack: Path, blocks: dict[str, int], **attributes: int) -> None:
    """The compiler's declarations, with a block size for each operation's name."""
    operations = [
        {
            "type": "MladfMatMul",
            "name": name,
            "attrs": {
                key: {"value": [str(value)]}
                for key, value in {"block_size": block, "bits": 4, **attributes}.items()
            },
        }
        for name, block in blocks.items()
    ]
    write_json(pack / "cache" / "Token_meta.json", {"op_list": operations})


def write_graph_pack(
    pack: Path, model: Model, graph: Graph | None = None, external: bool = True, depth: int = 0
) -> Path:
    write_configs(pack, model.spec)
    (graph or weight_graph(model)).save(pack / "model.onnx", external, depth)
    return pack


def write_fconst_pack(
    pack: Path,
    model: Model,
    marked: bool = False,
    sections_before_marker: int = 0,
    head_in_graph: bool = False,
) -> Path:
    spec = model.spec
    write_configs(pack, spec)
    if spec.head_block != 128:
        blocks = {"/model/layers.0/attn/q_proj/MatMulNBits": spec.block}
        declare(pack, {**blocks, "/lm_head/MatMul_Q4": spec.head_block})

    graph = Graph({EMBEDDING: model.embedding, "cos_cache": cos_cache(spec, 4096)})
    for layer in range(spec.layers):
        graph.add_placeholder(f"model.layers.{layer}.mlp.down_proj", spec.hidden, spec.ffn)
    if head_in_graph:
        graph.add_matrix("lm_head", model.matrices["lm_head"])
    graph.save(pack / "model.onnx", depth=1)

    with (pack / (TOKEN_1_9 if marked or spec.gains == "gap" else TOKEN_1_8)).open("wb") as file:
        file.writelines(token_parts(model, marked, sections_before_marker, not head_in_graph))
    return pack
