"""`tower`: judged by the vendor's files, the published lengths and a writer in numpy."""

import ctypes as c
import hashlib
import json
import re
from dataclasses import replace

import gguf
import library
import numpy as np
import pytest
from program import refusal, report, run
from raw_files import F16, F32, Q4_0, Q4_K, Q8_0, Tensor, random_tensor, tiny_model, write_sparse
from test_hub import NAME, hub  # noqa: F401 (a fixture)
from towers import Geometry, Tower, bf16, config_of, file_bytes, parts_of, save_folder, tiles_of

SMALL = {
    "gemma3": Geometry("gemma3"),
    "gemma4": Geometry("gemma4"),
    "qwen25vl": Geometry("qwen25vl"),
    "qwen3vl": Geometry("qwen3vl", layers=11, hidden=24, deepstack=(2, 10)),
    "qwen35": Geometry("qwen35"),
}
PUBLISHED = {  # the geometry, C and the length
    "gemma3:4b": (Geometry("gemma3", 1152, 4304, 27, 2560, 14, 4096), 256, 973_721_768),
    "gemma4-it:e2b": (Geometry("gemma4", 768, 3072, 16, 1536, 16, 10240), 256, 337_159_264),
    "qwen2.5vl-it:3b": (Geometry("qwen25vl", 1280, 3420, 32, 2048, 14), 256, 1_430_158_096),
    "qwen3vl-it:4b": (
        Geometry("qwen3vl", 1024, 4096, 24, 2560, 16, 2304, (5, 11, 17)),
        512,
        830_730_584,
    ),
    "qwen3.5:0.8b": (Geometry("qwen35", 768, 3072, 12, 1024, 16, 2304), 256, 201_202_552),
    "qwen3.5:2b": (Geometry("qwen35", 1024, 4096, 24, 2048, 16, 2304), 512, 662_866_216),
    "qwen3.5:4b": (Geometry("qwen35", 1024, 4096, 24, 2560, 16, 2304), 512, 667_061_544),
    "qwen3.5:9b": (Geometry("qwen35", 1152, 4304, 27, 4096, 16, 2304), 256, 1_027_737_360),
    "qwen3.6-moe:35b-a3b": (Geometry("qwen35", 1152, 4304, 27, 2048, 16, 2304), 256, 1_008_858_888),
}
TILE = 128


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "vision_weight.q4nx"


def converted(source, out, *flags, **how):
    run("tower", source, "-o", out, "--tile", TILE, "-f", *flags, **how)
    return out.read_bytes()


def refused(source, out, *flags, status=3):
    message = refusal("tower", source, "-o", out, "--tile", TILE, *flags, status=status)
    assert not list(out.parent.glob("*"))
    return message


def folder_of(tower, tmp_path):
    return save_folder(tmp_path / "hf", config_of(tower.geometry), tower.weights)


def headers_only(geometry, tmp_path):
    folder = save_folder(tmp_path / "hf", config_of(geometry), {})
    shapes = {part.hf: ("BF16", list(part.shape)) for part in parts_of(geometry)}
    write_sparse(folder / "model.safetensors", shapes)
    return folder


@pytest.mark.parametrize("source", ["hf", "mmproj.gguf"])
@pytest.mark.parametrize(
    "case", [*(f"{family}/expected" for family in SMALL), "qwen35/expected-512"]
)
def test_the_vendors_files(vectors, case, source, out):
    path = vectors / "towers" / f"tower-{case}.json"
    expected = json.loads(path.read_text())
    made = report("tower", path.parent / source, "-o", out, "--tile", expected["tile_columns"])
    assert hashlib.sha256(out.read_bytes()).hexdigest() == expected["q4nx_sha256"]
    assert (made["family"], made["file_name"]) == (case.split("/")[0], expected["file"])
    assert report("tower", path.parent / source, "--verify", out)["ok"]


@pytest.mark.parametrize("tag", PUBLISHED)
def test_published_lengths(tag, tmp_path):
    geometry, tile, length = PUBLISHED[tag]
    plan = report("tower", headers_only(geometry, tmp_path), "--dry-run")
    assert (plan["tile"], plan["bytes"], plan["output_width"]) == (tile, length, geometry.output)
    assert plan["published"] == {"tag": tag, "tile": tile, "bytes": length}
    assert (plan["as_published"], plan["notices"]) == (True, [])


def test_e4b_leaves_out_the_copy_of_the_audio_tower(tmp_path):
    folder = headers_only(replace(PUBLISHED["gemma4-it:e2b"][0], output=2560), tmp_path)
    plan = report("tower", folder, "--dry-run")
    assert (plan["bytes"], plan["published"]["bytes"]) == (338_732_128, 956_326_592)
    assert plan["as_published"]
    assert "audio" in run("tower", folder, "--dry-run").stdout


def test_another_tile_width_than_the_kernels_gets_a_warning(tmp_path):
    folder = headers_only(PUBLISHED["qwen3.5:4b"][0], tmp_path)
    plan = report("tower", folder, "--dry-run", "--tile", 256)
    assert not plan["as_published"]
    assert "want a tile width of 512" in plan["notices"][0]


@pytest.mark.parametrize(
    "change",
    [
        {"layers": 23},
        {"ffn": 4000},
        {"output": 3072},
        {"positions": 1024},
        {"patch": 14},
        {"deepstack": (4, 11, 17)},
    ],
)
def test_the_tile_width_is_never_guessed(change, tmp_path, out):
    folder = headers_only(replace(PUBLISHED["qwen3vl-it:4b"][0], **change), tmp_path)
    assert "VISION_MM_TILE_K" in refusal("tower", folder, "-o", out, status=2)


def test_the_identity_of_qwen25(tmp_path):
    """Only the real geometry has one. The check makes it as the writer does, without the 1.4 GB."""
    folder, path = headers_only(PUBLISHED["qwen2.5vl-it:3b"][0], tmp_path), tmp_path / "some.q4nx"
    identity = np.eye(5120, dtype=np.float32)
    identity[5000, 5000] = 2
    path.write_bytes(file_bytes({"identity": tiles_of(identity, 256)}))
    first = report("tower", folder, "--verify", path, status=1)["problems"][0]
    assert first["tensor"] == "identity"
    assert re.search(r"in 1 of .* is 2, and should be 1$", first["message"])


@pytest.mark.parametrize("family", SMALL)
def test_both_sources_give_numpys_bytes(family, tmp_path, out):
    tower = Tower(SMALL[family])
    stored = tower.stored(TILE)
    expected = file_bytes(stored)
    mmproj = tower.mmproj().write(tmp_path / "mmproj.gguf")
    assert converted(mmproj, out, "--threads", 1, env={"NPK_CPU": "scalar"}) == expected
    folder = folder_of(tower, tmp_path)
    assert converted(folder, out, "--threads", 5) == expected
    assert report("tower", folder, "--verify", out)["tile"] == TILE

    exact = np.concatenate([array.ravel() for array in stored.values()])
    rounded = (bf16(exact).astype(np.uint32) << 16).view(np.float32)
    error = report("tower", mmproj, "-o", out, "-f", "--tile", TILE)["rounding_error"]
    assert error == pytest.approx(np.linalg.norm(rounded - exact) / np.linalg.norm(exact), rel=0.01)


@pytest.mark.parametrize(
    ("family", "old", "new"),
    [
        ("gemma3", "vision_tower.vision_model.", "model.vision_tower."),
        ("qwen25vl", "visual.", "model.visual."),
        ("qwen35", "model.visual.", "model.language_model.visual."),
    ],
)
def test_shards_other_names_and_a_config_of_defaults(family, old, new, tmp_path, out):
    tower = Tower(replace(SMALL[family], patch=16 if family == "qwen35" else 14))
    weights = {name.replace(old, new): array for name, array in tower.weights.items()}
    for name in "model.norm.weight", "vision_tower.vision_model.head.probe", "audio_tower.w":
        weights[name] = np.ones(3, np.float32)
    config = config_of(tower.geometry) | {"vision_config": {}}
    folder = save_folder(tmp_path / "hf", config, weights, shards=3)
    assert converted(folder, out) == file_bytes(tower.stored(TILE))


@pytest.mark.parametrize("family", ["gemma3", "qwen25vl"])
def test_an_old_mmproj_has_up_and_down_exchanged(family, tmp_path, out):
    tower = Tower(SMALL[family])
    mmproj = tower.mmproj()
    mmproj.tensors = {
        name.replace("_up", "_down") if "_up" in name else name.replace("_down", "_up"): tensor
        for name, tensor in mmproj.tensors.items()
    }
    assert converted(mmproj.write(tmp_path / "old.gguf"), out) == file_bytes(tower.stored(TILE))


@pytest.mark.parametrize("kind", [F16, Q8_0, Q4_0, Q4_K])
def test_blocks_are_decoded(kind, tmp_path, out):
    tower = Tower(replace(SMALL["qwen35"], ffn=256))
    mmproj = tower.mmproj()
    blocks = mmproj.tensors["v.blk.1.ffn_down.weight"] = random_tensor((256, 96), kind)
    raw = np.frombuffer(blocks.data, np.uint8).reshape(96, -1)
    decoded = gguf.dequantize(raw, gguf.GGMLQuantizationType(kind))
    tower.weights["model.visual.blocks.1.mlp.linear_fc2.weight"] = decoded
    assert converted(mmproj.write(tmp_path / "q.gguf"), out) == file_bytes(tower.stored(TILE))


def test_gemma4_may_have_sound_and_bounds_that_clip_nothing(tmp_path, out):
    tower = Tower(SMALL["gemma4"])
    name = "model.vision_tower.encoder.layers.1.mlp.up_proj.input_min"
    tower.weights[name][...] = -np.inf
    mmproj = tower.mmproj()
    for audio in "a.blk.0.ln2.weight", "mm.a.input_projection.weight":
        mmproj.tensors[audio] = random_tensor((8,), F32)
    source = mmproj.write(tmp_path / "mmproj.gguf")
    assert converted(source, out) == file_bytes(tower.stored(TILE))
    assert report("tower", source, "--verify", out)["ok"]
    tower.weights[name][...] = np.nan
    out.unlink()
    assert f"{name} is NaN" in refused(folder_of(tower, tmp_path), out)


def test_names_on_the_hub(hub, tmp_path, out):  # noqa: F811
    tower = Tower(SMALL["qwen35"])
    folder = folder_of(tower, tmp_path)
    tower.mmproj().write(folder / "mmproj-F32.gguf")
    hub.offer(folder)
    expected = file_bytes(tower.stored(TILE))
    assert report("tower", NAME, "--dry-run", "--tile", TILE)["bytes"] == len(expected)
    assert not list(tmp_path.glob("home/**/*.safetensors"))
    assert converted(f"{NAME}/mmproj-F32.gguf", out) == expected
    assert converted(NAME, out) == expected


@pytest.mark.parametrize("family", SMALL)
def test_the_check_names_every_tensor_with_a_wrong_bit(family, tmp_path):
    tower = Tower(SMALL[family])
    source = tower.mmproj().write(tmp_path / "mmproj.gguf")
    stored, path = tower.stored(TILE), tmp_path / "damaged.q4nx"
    sound = file_bytes(stored)
    random = np.random.default_rng(1)
    for choose in lambda _: 0, lambda size: size - 1, random.integers:
        values = np.frombuffer(sound, np.uint16).copy()
        start, places = len(values) - sum(array.size for array in stored.values()), {}
        for name in sorted(stored):
            places[name] = int(choose(stored[name].size))
            values[start + places[name]] ^= 1
            start += stored[name].size
        values.tofile(path)
        problems = report("tower", source, "--verify", path, status=1)["problems"]
        assert [problem["tensor"] for problem in problems] == list(places)
        for problem in problems:
            name = problem["tensor"]
            assert (
                f"in 1 of {stored[name].size} values; value {places[name]} " in problem["message"]
            )
    assert f"the first in {min(stored)}" in run("tower", source, "--verify", path, status=1).stderr


def test_the_check_of_names_and_shapes(tmp_path):
    tower = Tower(SMALL["qwen35"])
    source, path = folder_of(tower, tmp_path), tmp_path / "theirs.q4nx"

    def problems(tensors, *flags, status=1):
        path.write_bytes(file_bytes(tensors))
        found = report("tower", source, "--verify", path, *flags, status=status)["problems"]
        return {problem["tensor"]: problem["message"] for problem in found}

    stored = tower.stored(TILE)
    flat = {n: a.reshape(-1, 64 * TILE) if a.ndim == 3 else a for n, a in stored.items()}
    assert problems(flat | {"model.audio.0.ln2.weight": np.ones(4)}, status=0) == {}
    fc1 = "model.visual.merger.linear_fc1.weight"
    wrong_width = problems(stored, "--tile", 64)
    assert wrong_width[fc1] == "is [6,3,8192] BF16; expected [6,6,4096] BF16"
    stored["stranger"] = stored.pop(fc1)
    assert problems(stored) == {fc1: "is missing", "stranger": "is not in the source"}
    assert len(problems({"lm_head.weight": np.ones(4)})) == len(stored) + 1
    path.write_bytes(file_bytes(flat)[:-2])
    assert "truncated" in refusal("tower", source, "--verify", path)


def test_faults_of_one_kind_share_a_message(tmp_path, out):
    mmproj = Tower(SMALL["qwen35"]).mmproj()
    for name in "v.blk.0.ffn_up.weight", "v.blk.1.ln2.bias", "v.patch_embd.weight.1":
        del mmproj.tensors[name]
    mmproj.tensors |= {
        "v.blk.1.attn_qkv.weight": random_tensor((96, 280), F32),
        "v.blk.2.ln1.weight": random_tensor((96,), F32),
        "v.pre_ln.weight": random_tensor((96,), F32),
        "v.post_ln.weight": Tensor((96,), gguf.GGMLQuantizationType.I32, bytes(384)),
    }
    lines = refused(mmproj.write(tmp_path / "mmproj.gguf"), out).splitlines()
    assert [line.strip().split("; use")[0] for line in lines[1:]] == [
        "v.blk.1.ln2.bias: is missing (3 such tensors)",
        "v.blk.1.attn_qkv.weight: has the shape [280,96]; expected [288,96]",
        "v.post_ln.weight: is I32, which we cannot decode",
        "v.blk.2.ln1.weight: has no place in FastFlowLM's tower (2 such tensors)",
    ]


def test_a_fused_tensor_counts_once(tmp_path, out):
    tower = Tower(SMALL["qwen25vl"])
    del tower.weights["visual.blocks.1.attn.qkv.bias"]
    assert refused(folder_of(tower, tmp_path), out).endswith("blocks.1.attn.qkv.bias: is missing")


@pytest.mark.parametrize(
    ("vision", "words"),
    [
        ({"depth": 3}, "visual.blocks.2.norm1.weight: is missing (12 such tensors)"),
        ({"depth": 10**12}, "depth should be a whole number from 1 to 64"),
        ({"hidden_size": "wide"}, "hidden_size should be a whole number"),
        ({"intermediate_size": 161}, "has the shape [160,96]; expected [161,96]"),
        ({"deepstack_visual_indexes": [1, 0]}, "rising order"),
    ],
)
def test_a_config_that_does_not_fit(vision, words, tmp_path, out):
    tower = Tower(SMALL["qwen35"])
    config = config_of(tower.geometry)
    config["vision_config"] |= vision
    assert words in refused(save_folder(tmp_path / "hf", config, tower.weights), out)


@pytest.mark.parametrize(
    ("value", "words"), [(np.nan, "NaN"), (np.inf, "infinite"), (3.4e38, "too large"), (0, "zeros")]
)
def test_damaged_weights_leave_the_old_output(value, words, tmp_path, out):
    tower = Tower(SMALL["qwen35"])
    before = converted(tower.mmproj().write(tmp_path / "sound.gguf"), out)
    name = "model.visual.blocks.0.attn.proj.weight"
    tower.weights[name][:] = value
    message = refusal("tower", folder_of(tower, tmp_path), "-o", out, "-f", "--tile", TILE)
    assert name in message
    assert words in message
    assert (out.read_bytes(), list(out.parent.iterdir())) == (before, [out])


def test_sources_without_a_tower_of_ours(tmp_path, out):
    assert "no vision tower" in refused(tiny_model().write(tmp_path / "model.gguf"), out)
    tower = Tower(SMALL["gemma3"])
    text = {"model.norm.weight": np.ones(4, np.float32)}
    assert "no vision tower" in refused(save_folder(tmp_path / "a", {}, text), out)
    assert "model_type" in refused(save_folder(tmp_path / "b", {}, tower.weights), out)
    llava = save_folder(tmp_path / "c", {"model_type": "llava"}, tower.weights)
    assert "llava" in refused(llava, out)
    mmproj = tower.mmproj()
    mmproj.keys["clip.projector_type"] = "pixtral"
    assert "pixtral" in refused(mmproj.write(tmp_path / "mmproj.gguf"), out)


def test_wrong_usage(tmp_path, out):
    source = Tower(SMALL["gemma3"]).mmproj().write(tmp_path / "mmproj.gguf")
    before = source.read_bytes()
    run("tower", source, "-o", out, "--tile", TILE, "--dry-run")
    assert not out.parent.exists()
    converted(source, out)
    for words, *flags in (
        ("-o FILE",),
        ("writes nothing", "-o", out, "--verify", out),
        ("multiple of 64", "-o", out, "--tile", 100),
        ("multiple of 64", "-o", out, "--tile", 2048),
        ("--force", "-o", out, "--tile", TILE),
        ("vision_weight.q4nx in it", "-o", tmp_path, "--tile", TILE, "-f"),
        ("mmproj.gguf", "-o", source, "--tile", TILE, "-f"),
    ):
        assert words in refusal("tower", source, *flags, status=2)
    assert source.read_bytes() == before


class Request(library.Sized):
    _fields_ = library.fields(
        (c.c_size_t, "size"), (c.c_char_p, "source output verify"), (c.c_uint32, "tile")
    )


@pytest.mark.skipif(not library.LIBRARY.exists(), reason="the shared library was not built")
def test_the_public_call_and_cancelling_it(tmp_path, out):
    tower = Tower(SMALL["gemma4"])
    request = Request(source=folder_of(tower, tmp_path), output=out, tile=TILE)
    seen, limit = [], 3

    @c.CFUNCTYPE(c.c_bool, c.c_void_p, c.c_char_p, c.c_uint64, c.c_uint64)
    def progress(_user, _stage, done, total):
        seen.append(done / total)
        return len(seen) != limit

    options = library.Options(progress=c.cast(progress, c.c_void_p), threads=1)
    for asked, status in (None, 2), (Request(), 2), (request, 5):
        with pytest.raises(library.FailureError) as failure:
            library.command("npk_convert_tower", asked, options=options)
        assert failure.value.status == status
    assert not list(out.parent.iterdir())
    assert library.command("npk_convert_tower", request, options=options)["family"] == "gemma4"
    assert (out.read_bytes(), seen[-1]) == (file_bytes(tower.stored(TILE)), 1)
