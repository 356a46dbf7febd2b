"""Vision towers of any geometry: as a checkpoint, as llama.cpp's mmproj, and as FastFlowLM's."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from raw_files import F32, Gguf, Tensor, framed, header_of

Arrays = dict[str, np.ndarray]
Change = Callable[[np.ndarray], np.ndarray]
BOUNDS = "input_min", "input_max", "output_min", "output_max"
KINDS = {  # the model_type and the projector
    "gemma3": ("gemma3", "gemma3"),
    "gemma4": ("gemma4", "gemma4v"),
    "qwen25vl": ("qwen2_5_vl", "qwen2.5vl_merger"),
    "qwen3vl": ("qwen3_vl", "qwen3vl_merger"),
    "qwen35": ("qwen3_5", "qwen3vl_merger"),
}


@dataclass(frozen=True)
class Geometry:
    family: str
    hidden: int = 96
    ffn: int = 160
    layers: int = 2
    output: int = 72
    patch: int = 6
    positions: int = 150
    deepstack: tuple[int, ...] = ()
    head_dim: int = 64


def same(array: np.ndarray) -> np.ndarray:
    return array


@dataclass
class Part:
    """A checkpoint's tensor, and what becomes of it under each name elsewhere."""

    hf: str
    shape: tuple[int, ...]
    gguf: dict[str, Change]
    file: dict[str, Change]
    tiled: bool = False


def module(
    hf: str, gguf: str, file: str, *shape: int, bias: bool = True, tiled: bool | None = None
) -> Iterator[Part]:
    tiled = len(shape) == 2 if tiled is None else tiled
    yield Part(f"{hf}.weight", shape, {f"{gguf}.weight": same}, {f"{file}.weight": same}, tiled)
    if bias:
        yield Part(f"{hf}.bias", shape[:1], {f"{gguf}.bias": same}, {f"{file}.bias": same})


def gemma3(g: Geometry) -> Iterator[Part]:
    def siglip(name: str, gguf: str, *shape: int, **how: bool) -> Iterator[Part]:
        name = f"vision_tower.vision_model.{name}"
        return module(name, gguf, name, *shape, **how)

    h = g.hidden
    yield from siglip("embeddings.patch_embedding", "v.patch_embd", h, 3, g.patch, g.patch)
    yield from siglip(
        "embeddings.position_embedding", "v.position_embd", g.positions, h, bias=False, tiled=False
    )
    yield from siglip("post_layernorm", "v.post_ln", h)
    for i in range(g.layers):
        for x in "q", "k", "v", "out":
            yield from siglip(f"encoder.layers.{i}.self_attn.{x}_proj", f"v.blk.{i}.attn_{x}", h, h)
        for name, gguf, *shape in (
            ("layer_norm1", "ln1", h),
            ("layer_norm2", "ln2", h),
            ("mlp.fc1", "ffn_up", g.ffn, h),
            ("mlp.fc2", "ffn_down", h, g.ffn),
        ):
            yield from siglip(f"encoder.layers.{i}.{name}", f"v.blk.{i}.{gguf}", *shape)
    name = "multi_modal_projector.mm_soft_emb_norm.weight"
    yield Part(name, (h,), {"mm.soft_emb_norm.weight": lambda w: w + 1}, {name: lambda w: w + 1})
    name = "multi_modal_projector.mm_input_projection_weight"
    yield Part(
        name, (h, g.output), {"mm.input_projection.weight": same}, {name: np.transpose}, True
    )


def gemma4(g: Geometry) -> Iterator[Part]:
    h, p = g.hidden, g.patch
    yield from module(
        "model.embed_vision.embedding_projection",
        "mm.input_projection",
        "model.vision.embedding_projection",
        g.output,
        h,
        bias=False,
    )
    yield Part(
        "model.vision_tower.patch_embedder.input_proj.weight",
        (h, 3 * p * p),
        {"v.patch_embd.weight": lambda w: w.reshape(h, p, p, 3).transpose(0, 3, 1, 2)},
        {"model.vision.patch_embd.weight": same},
        True,
    )
    yield Part(
        "model.vision_tower.patch_embedder.position_embedding_table",
        (2, g.positions, h),
        {"v.position_embd.weight": same},
        {"model.vision.patch_embedder.position_embedding_table": lambda w: w.transpose(0, 2, 1)},
        True,
    )
    for i in range(g.layers):
        hf, gguf = f"model.vision_tower.encoder.layers.{i}.", f"v.blk.{i}."
        file = f"model.vision.{i}."
        for a, b, c, width in (
            ("input_layernorm", "ln1", "norm1", h),
            ("pre_feedforward_layernorm", "ln2", "norm2", h),
            ("post_attention_layernorm", "attn_post_norm", "post_attn_norm", h),
            ("post_feedforward_layernorm", "ffn_post_norm", "ffn_post_norm", h),
            ("self_attn.q_norm", "attn_q_norm", "vision_attn.q_norm", g.head_dim),
            ("self_attn.k_norm", "attn_k_norm", "vision_attn.k_norm", g.head_dim),
        ):
            yield from module(hf + a, gguf + b, file + c, width, bias=False)
        for a, b, c, *shape in (
            *((f"self_attn.{x}_proj", f"attn_{x}", f"vision_attn.{x}", h, h) for x in "qkv"),
            ("self_attn.o_proj", "attn_out", "vision_attn.out", h, h),
            ("mlp.gate_proj", "ffn_gate", "ffn.gate", g.ffn, h),
            ("mlp.up_proj", "ffn_up", "ffn.up", g.ffn, h),
            ("mlp.down_proj", "ffn_down", "ffn.down", h, g.ffn),
        ):
            yield from module(f"{hf}{a}.linear", gguf + b, f"{file}{c}_proj", *shape, bias=False)
            stem = file + (b if b == "attn_out" else c)
            for x in BOUNDS:
                yield Part(
                    f"{hf}{a}.{x}", (), {f"{gguf}{b}.{x}": np.ravel}, {f"{stem}_{x}": np.ravel}
                )


def qwen_kernel(g: Geometry, hf: str) -> Part:
    return Part(
        f"{hf}.patch_embed.proj.weight",
        (g.hidden, 3, 2, g.patch, g.patch),
        {
            "v.patch_embd.weight": lambda w: w[:, :, 0],
            "v.patch_embd.weight.1": lambda w: w[:, :, 1],
        },
        {"model.visual.patch_embed.proj.weight": same},
    )


def third(index: int) -> Change:
    return lambda w: np.split(w, 3)[index]


def qwen25(g: Geometry) -> Iterator[Part]:
    def visual(hf: str, gguf: str, file: str, *shape: int) -> Iterator[Part]:
        return module(f"visual.{hf}", gguf, f"model.visual.{file}", *shape, bias=len(shape) == 2)

    h = g.hidden
    yield qwen_kernel(g, "visual")
    yield from visual("merger.ln_q", "v.post_ln", "merger.ln_q", h)
    yield from visual("merger.mlp.0", "mm.0", "merger.mlp.0", 4 * h, 4 * h)
    yield from visual("merger.mlp.2", "mm.2", "merger.mlp.2", g.output, 4 * h)
    for i in range(g.layers):
        for a, b, c, *shape in (
            ("norm1", "ln1", "rmsnorm1", h),
            ("norm2", "ln2", "rmsnorm2", h),
            ("attn.proj", "attn_out", "attn.o_proj", h, h),
            ("mlp.gate_proj", "ffn_gate", "mlp.gate_proj", g.ffn, h),
            ("mlp.up_proj", "ffn_up", "mlp.up_proj", g.ffn, h),
            ("mlp.down_proj", "ffn_down", "mlp.down_proj", h, g.ffn),
        ):
            yield from visual(f"blocks.{i}.{a}", f"v.blk.{i}.{b}", f"{i}.{c}", *shape)
        for end, fused in ("weight", (3 * h, h)), ("bias", (3 * h,)):
            yield Part(
                f"visual.blocks.{i}.attn.qkv.{end}",
                fused,
                {f"v.blk.{i}.attn_{x}.{end}": third(j) for j, x in enumerate("qkv")},
                {f"model.visual.{i}.attn.{x}_proj.{end}": third(j) for j, x in enumerate("qkv")},
                end == "weight",
            )


def qwen3(g: Geometry) -> Iterator[Part]:
    def visual(name: str, gguf: str, *shape: int, **how: bool) -> Iterator[Part]:
        return module(f"model.visual.{name}", gguf, f"model.visual.{name}", *shape, **how)

    h = g.hidden
    yield qwen_kernel(g, "model.visual")
    name = "model.visual.patch_embed.proj.bias"
    yield Part(name, (h,), {"v.patch_embd.bias": same}, {name: same})
    yield from visual("pos_embed", "v.position_embd", g.positions, h, bias=False, tiled=False)
    yield from visual("merger.norm", "v.post_ln", h)
    yield from visual("merger.linear_fc1", "mm.0", 4 * h, 4 * h)
    yield from visual("merger.linear_fc2", "mm.2", g.output, 4 * h)
    for i in range(g.layers):
        for name, gguf, *shape in (
            ("norm1", "ln1", h),
            ("norm2", "ln2", h),
            ("attn.qkv", "attn_qkv", 3 * h, h),
            ("attn.proj", "attn_out", h, h),
            ("mlp.linear_fc1", "ffn_up", g.ffn, h),
            ("mlp.linear_fc2", "ffn_down", h, g.ffn),
        ):
            yield from visual(f"blocks.{i}.{name}", f"v.blk.{i}.{gguf}", *shape)
    for i, layer in enumerate(g.deepstack):
        name, gguf = f"deepstack_merger_list.{i}", f"v.deepstack.{layer}"
        yield from visual(f"{name}.norm", f"{gguf}.norm", 4 * h)
        yield from visual(f"{name}.linear_fc1", f"{gguf}.fc1", 4 * h, 4 * h)
        yield from visual(f"{name}.linear_fc2", f"{gguf}.fc2", g.output, 4 * h)


def parts_of(g: Geometry) -> list[Part]:
    return list({"gemma3": gemma3, "gemma4": gemma4, "qwen25vl": qwen25}.get(g.family, qwen3)(g))


def config_of(g: Geometry) -> dict[str, Any]:
    vision = {
        "hidden_size": g.hidden,
        "intermediate_size": g.ffn,
        "patch_size": g.patch,
        "depth" if g.family.startswith("qwen") else "num_hidden_layers": g.layers,
        "deepstack_visual_indexes": g.deepstack,
    }
    return {"model_type": KINDS[g.family][0], "vision_config": vision}


def bf16(values: np.ndarray) -> np.ndarray:
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def tiles_of(matrices: np.ndarray, tile: int) -> np.ndarray:
    *stack, rows, cols = matrices.shape
    padded = np.pad(matrices, [(0, 0)] * len(stack) + [(0, -rows % tile), (0, -cols % tile)])
    bands, across = padded.shape[-2] // 64, padded.shape[-1] // tile
    cut = padded.reshape(*stack, bands, 64, across, tile)
    return cut.swapaxes(-2, -3).reshape(*stack, bands, across, 64 * tile)


def file_bytes(tensors: Arrays) -> bytes:
    names = sorted(tensors)
    header = header_of({name: ("BF16", list(tensors[name].shape)) for name in names})
    text = json.dumps(header, separators=(",", ":")).encode()
    return framed(text + b" " * (-len(text) % 8)) + b"".join(
        bf16(tensors[name]).tobytes() for name in names
    )


@dataclass
class Tower:
    geometry: Geometry
    weights: Arrays = field(init=False)  # by the checkpoint's names

    def __post_init__(self) -> None:
        random = np.random.default_rng(0)
        self.weights = {
            part.hf: random.standard_normal(math.prod(part.shape), np.float32).reshape(part.shape)
            for part in parts_of(self.geometry)
        }

    def mmproj(self) -> Gguf:
        g = self.geometry
        keys = {
            "general.architecture": "clip",
            f"clip.{'vision.' * (g.family == 'gemma4')}projector_type": KINDS[g.family][1],
            "clip.vision.embedding_length": g.hidden,
            "clip.vision.block_count": g.layers,
            "clip.vision.patch_size": g.patch,
        }
        arrays = {
            name: change(self.weights[part.hf])
            for part in parts_of(g)
            for name, change in part.gguf.items()
        }
        return Gguf(keys, {n: Tensor(a.shape[::-1], F32, a.tobytes()) for n, a in arrays.items()})

    def stored(self, tile: int) -> Arrays:
        """FastFlowLM's tensors, before they are rounded."""
        tensors = {}
        for part in parts_of(self.geometry):
            for name, change in part.file.items():
                array = change(self.weights[part.hf])
                tensors[name] = tiles_of(array, tile) if part.tiled else array
        return tensors


def save_folder(folder: Path, config: dict[str, Any], weights: Arrays, shards: int = 1) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    homes: dict[str, str] = {}
    for i in range(shards):
        name = f"model-{i + 1:05}-of-{shards:05}.safetensors" if shards > 1 else "model.safetensors"
        own = dict(list(weights.items())[i::shards])
        header = header_of({key: ("F32", list(w.shape)) for key, w in own.items()})
        (folder / name).write_bytes(framed(header) + b"".join(w.tobytes() for w in own.values()))
        homes |= dict.fromkeys(own, name)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return folder
