"""A ternary GGUF, its container and its images, held against the gguf package and numpy."""

import json
import shutil
import subprocess

import gguf
import numpy as np
import pytest
from containers import read_container
from program import refusal, report, run
from safetensors import safe_open
from ternary_formats import files_of, read_image, read_signs, read_t2, unrotate

KEY_HEADS, VALUE_HEADS, HEAD_DIM, FFN = 4, 8, 256, 2048  # of the small qwen35 sample


def sample(path, *flags):
    run("sample", "-o", path, *flags)
    return path


def dequantised(path):
    reader = gguf.GGUFReader(path)
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in reader.tensors}, reader


def same(ours, theirs):
    return ours.shape == theirs.shape and np.array_equal(ours, theirs)


def grouped(rows):
    """Value heads from GGUF's order, in which neighbours have different key heads."""
    heads = rows.reshape(VALUE_HEADS // KEY_HEADS, KEY_HEADS, -1, rows.shape[1])
    return heads.swapaxes(0, 1).reshape(rows.shape)


def qwen35_images(weights, folded):
    """What the engine expects in each image."""
    images = {}
    for name, rows in weights.items():
        stem, kind = name.replace(".", "_"), name.split(".")[-2]
        if kind == "attn_q":
            halves = rows.reshape(-1, 2, HEAD_DIM, rows.shape[1])
            for half in (0, 1):
                images[stem.replace("_q_", f"_q_h{half}_")] = np.concatenate(halves[:, half])
        elif kind == "attn_qkv":
            keys = 2 * KEY_HEADS * 128
            images[stem] = np.concatenate([rows[:keys], grouped(rows[keys:])])
        elif kind == "attn_gate":
            images[stem] = grouped(rows)
        elif kind == "ssm_out":
            images[stem] = rows if folded else grouped(rows.T).T
        elif kind in ("attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            images[stem] = rows
        elif kind == "output" and folded:
            slices = np.pad(rows, ((0, -len(rows) % FFN), (0, 0))).reshape(-1, FFN, rows.shape[1])
            images |= {f"head_t{i}_weight": part for i, part in enumerate(slices)}
    return images


def assert_images(folder, layout, expected):
    assert {path.stem for path in folder.glob("*.ref")} == set(expected)
    for stem, rows in expected.items():
        assert same(read_image(folder, stem, layout), rows), stem


@pytest.mark.parametrize(("fold", "layout"), [("--fold", "t2s2"), ("--no-fold", "t2s1")])
def test_qwen35_images_have_the_engines_row_orders(tmp_path, fold, layout):
    source = sample(tmp_path / "m.gguf", "--type", "tq2_0", fold)
    run("import", source, "-o", tmp_path / "m", "--stream", layout)
    weights, _ = dequantised(source)
    assert_images(tmp_path / "m" / layout, layout, qwen35_images(weights, fold == "--fold"))
    assert report("verify", tmp_path / "m", "--against", source)["ok"]


def test_the_fold_is_carried_and_the_embedding_unrotated(tmp_path):
    source = sample(tmp_path / "m.gguf", "--type", "tq1_0", "--layers", 1)
    run("import", source, "-o", tmp_path / "m")
    weights, reader = dequantised(source)
    config = json.loads((tmp_path / "m" / "config.json").read_text())
    signs = read_signs(tmp_path / "m" / config["q4nx_hadamard"])
    assert list(signs) == reader.fields["prism.hadamard.sign_widths"].contents()
    values = reader.fields["prism.hadamard.sign_values"].contents()
    assert np.concatenate(list(signs.values())).tolist() == values

    entry = read_container(tmp_path / "m" / "model.q4nx")["model.embed_tokens.weight"]
    ours = (np.frombuffer(entry.data, "<u2").astype("<u4") << 16).view("<f4").reshape(entry.shape)
    true = unrotate(weights["token_embd.weight"], signs[1024], config["q4nx_hadamard_block"])
    assert np.allclose(ours, true, rtol=2**-8, atol=1e-6)
    with safe_open(tmp_path / "m" / "model.q4nx", "numpy") as container:
        head = read_t2(container.get_tensor("lm_head.t2").view(np.uint8))
    assert same(head[:1000], weights["output.weight"])
    assert not head[1000:].any()


def dense_images(weights, llama):
    """Of layer 0. GGUF interleaves the two halves of each of llama's query and key heads."""
    q, k, v = (weights[f"blk.0.attn_{part}.weight"] for part in "qkv")
    if llama:
        q, k = (x.reshape(-1, 64, 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape) for x in (q, k))
    names = ("attn_output", "ffn_gate", "ffn_up", "ffn_down")
    images = {f"blk_0_{name}_weight": weights[f"blk.0.{name}.weight"] for name in names}
    return {"blk_0_attn_qkv_weight": np.concatenate([q, k, v]), **images}


def assert_dense_model(source, folder, llama):
    run("import", source, "-o", folder)
    run("stream", folder, "--layout", "pb16i")
    assert report("verify", folder, "--against", source)["ok"]
    weights, _ = dequantised(source)
    assert_images(folder / "pb16i", "pb16i", dense_images(weights, llama))
    with safe_open(folder / "model.q4nx", "numpy") as container:
        tiles = container.get_tensor("model.layers.0.mlp.down_proj.weight").view(np.uint8)
    assert same(read_t2(tiles), weights["blk.0.ffn_down.weight"])


@pytest.mark.parametrize("arch", ["llama", "qwen3"])
def test_dense_models_fuse_query_key_and_value(tmp_path, arch):
    source = sample(tmp_path / "m.gguf", "--arch", arch, "--type", "tq1_0", "--layers", 1)
    assert_dense_model(source, tmp_path / "m", arch == "llama")


def rewrite(reader, path, tensors):
    """Writes the metadata of `reader` with other tensors, given as name: (data, type or None)."""
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_f16_copy(source, path):
    """The same model as llama.cpp's converter would hand it to the quantiser."""
    weights, reader = dequantised(source)
    weights["blk.0.ffn_up.weight"][5, 256:512] = 0  # gets the scale 0, which takes rule B
    halves = {k: (v.astype(np.float16) if v.ndim == 2 else v, None) for k, v in weights.items()}
    rewrite(reader, path, halves)


def test_the_head_is_cut_as_wide_as_the_widest_image(tmp_path):
    reader = gguf.GGUFReader(sample(tmp_path / "seed.gguf", "--type", "tq2_0", "--layers", 1))
    tensors = {t.name: (t.data, t.tensor_type) for t in reader.tensors}
    for name in ("token_embd.weight", "output.weight"):
        rows, kind = tensors[name]
        tensors[name] = (np.concatenate([rows] * 5), kind)
    source = rewrite(reader, tmp_path / "m.gguf", tensors)
    run("import", source, "-o", tmp_path / "m", "--stream", "t2s2")
    expected = qwen35_images(dequantised(source)[0], folded=True)
    assert "head_t2_weight" in expected
    assert_images(tmp_path / "m" / "t2s2", "t2s2", expected)
    assert report("verify", tmp_path / "m")["ok"]


@pytest.mark.peers
@pytest.mark.parametrize(("arch", "kind"), [("llama", "TQ1_0"), ("qwen3", "TQ2_0")])
def test_what_llama_quantize_writes(tmp_path, arch, kind):
    if not shutil.which("llama-quantize"):
        pytest.skip("llama-quantize is not on PATH")
    seed = sample(tmp_path / "seed.gguf", "--arch", arch, "--type", "tq2_0", "--layers", 1)
    write_f16_copy(seed, tmp_path / "f16.gguf")
    source = tmp_path / "m.gguf"
    command = ["llama-quantize", tmp_path / "f16.gguf", source, kind]
    subprocess.run(command, check=True, capture_output=True)
    types = {tensor.tensor_type.name for tensor in gguf.GGUFReader(source).tensors}
    assert {kind, "Q6_K"} <= types
    assert_dense_model(source, tmp_path / "m", arch == "llama")


def test_every_source_type_level_and_thread_count_gives_the_same_images(tmp_path):
    results = []
    for kind, cpu, threads in [
        ("ptq1_0", "avx2", 1),
        ("ptq1_0", "scalar", 3),
        ("pq2_0", "avx2", 5),
        ("q2_0", "scalar", 1),
        ("q2_0_g128", "avx2", 2),
    ]:
        flags, env = ("--force", "--threads", threads), {"NPK_CPU": cpu}
        source = sample(tmp_path / "m.gguf", "--type", kind, "--layers", 1, *flags)
        run("import", source, "-o", tmp_path / "m", "--stream", "t2s2", *flags, env=env)
        results.append(files_of(tmp_path / "m" / "t2s2"))
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize("kind", ["q1_0", "i2_s"])
def test_one_bit_and_bitnet_models(tmp_path, kind):
    source = sample(tmp_path / "m.gguf", "--arch", "llama", "--type", kind, "--layers", 1)
    run("import", source, "-o", tmp_path / "m", "--stream", "t2s2")
    assert report("verify", tmp_path / "m", "--against", source)["ok"]
    ours = read_image(tmp_path / "m" / "t2s2", "blk_0_ffn_up_weight", "t2s2")
    assert set(np.sign(ours).flat) == ({-1, 1} if kind == "q1_0" else {-1, 0, 1})


def test_a_sample_depends_on_its_seed_alone(tmp_path):
    small = ("--arch", "llama", "--layers", 1)
    first = sample(tmp_path / "a.gguf", *small, "--threads", 1).read_bytes()
    assert sample(tmp_path / "b.gguf", *small, "--threads", 4).read_bytes() == first
    assert sample(tmp_path / "c.gguf", *small, "--seed", 2).read_bytes() != first
    assert "--force" in refusal("sample", "-o", tmp_path / "a.gguf", status=2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--shape", "3b"), "1.7b"),
        (("--arch", "gemma"), "llama, qwen3 or qwen35"),
        (("--shape", "8B", "--arch", "llama"), "expected qwen3"),
        (("--shape", "4b", "--fold"), "cannot be folded"),
        (("--type", "q4_0"), "tq2_0"),
    ],
)
def test_a_sample_that_cannot_be_made_lists_the_choices(tmp_path, flags, words):
    assert words in refusal("sample", "-o", tmp_path / "m.gguf", *flags, status=2)
    assert not list(tmp_path.iterdir())
