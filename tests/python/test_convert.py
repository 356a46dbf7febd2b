"""The command `convert`, held against the gguf package and numpy."""

import gguf
import numpy as np
import pytest
import ryzen_packs
from block_models import HALVES, write_family
from family_models import Geometry
from hf_folder import checkpoint
from program import refusal, report, run
from quantised_folders import TOOLS, quantise, save
from ternary_formats import flip_bits, read_image, read_t2

TQ2_0 = gguf.GGMLQuantizationType.TQ2_0


def write_tq2_0(path, rows, cols):
    """Returns the weights as the gguf package reads them back."""
    rng = np.random.default_rng(rows)
    weights = rng.integers(-1, 2, (rows, cols // 256, 256), np.int8).astype(np.float32)
    weights *= rng.uniform(0.01, 0.03, (rows, cols // 256, 1)).astype(np.float32)
    blocks = gguf.quantize(weights.reshape(rows, cols), TQ2_0)
    blocks.tofile(path)
    return gguf.dequantize(blocks, TQ2_0)


def flags(source, target, cols=None, rows=None):
    return ("--from", source, "--to", target) + (("-K", cols, "-N", rows) if cols else ())


@pytest.fixture
def t2(tmp_path):
    write_tq2_0(tmp_path / "w.tq2", 1024, 512)
    run("convert", tmp_path / "w.tq2", tmp_path / "w.t2", *flags("tq2_0", "t2", 512, 1024))
    return tmp_path / "w.t2"


def test_a_column_too_large_for_one_slab(tmp_path):
    """Its 3 bands a core are moved as 2 and 1."""
    rows, cols = 3072, 33024
    tiles = np.random.default_rng(1).integers(0, 256, (rows // 32, cols // 256, 2176), np.uint8)
    tiles[..., :2048] &= 0x66
    tiles[..., 2049::2] = 0x21
    tiles.tofile(tmp_path / "w.t2")
    run("convert", tmp_path / "w.t2", tmp_path / "w.t2s", *flags("t2", "t2s2", cols, rows))
    run("convert", tmp_path / "w.t2s", tmp_path / "back.t2", *flags("t2s2", "t2"))
    assert (tmp_path / "back.t2").read_bytes() == tiles.tobytes()
    last = np.fromfile(tmp_path / "w.t2s", np.uint8).reshape(8, cols // 256, -1)[:, -1]
    last.tofile(tmp_path / "w.t2s")
    assert np.array_equal(read_image(tmp_path, "w", "t2s2"), read_t2(tiles[:, -1:]))


def test_images_share_their_side_table_and_tell_their_shape(tmp_path):
    weights = write_tq2_0(tmp_path / "w.tq2", 2048, 768)
    run("convert", tmp_path / "w.tq2", tmp_path / "w.pb16i", *flags("tq2_0", "pb16i", 768, 2048))
    result = report("convert", tmp_path / "w.pb16i", tmp_path / "w.t2s", *flags("pb16i", "t2s1"))
    assert (result["K"], result["N"], result["mode"], result["exact"]) == (768, 2048, 0, True)
    run("convert", tmp_path / "w.t2s", tmp_path / "w.f32", *flags("t2s1", "f32"))
    assert np.array_equal(np.fromfile(tmp_path / "w.f32", "<f4"), weights.ravel())
    assert np.array_equal(read_image(tmp_path, "w", "pb16i"), weights)


def test_a_ragged_shape_is_padded_only_if_asked(tmp_path):
    weights = write_tq2_0(tmp_path / "w", 40, 256)
    to_t2 = ("convert", tmp_path / "w", tmp_path / "w.t2", *flags("tq2_0", "t2", 256, 40))
    assert "--pad" in refusal(*to_t2)
    assert report(*to_t2, "--pad")["N_padded"] == 64
    run("convert", tmp_path / "w.t2", tmp_path / "w.f32", *flags("t2", "f32", 256, 40))
    assert np.array_equal(np.fromfile(tmp_path / "w.f32", "<f4"), weights.ravel())
    out = ("convert", tmp_path / "w.t2", tmp_path / "out")
    assert "expected padding" in refusal(*out, *flags("t2", "f32", 256, 39))
    assert "multiple of 1024" in refusal(*out, *flags("t2", "t2s2", 256, 64))


def test_lossy_steps_are_asked_for_and_reported(tmp_path):
    lanes = bytes([0xFF]) + bytes([0x55]) * 2047
    (tmp_path / "w").write_bytes(lanes + np.float32(0.1).tobytes() + bytes(28))
    command = ("convert", tmp_path / "w", tmp_path / "w.f32", *flags("i2_s", "f32", 256, 32))
    assert "--round-scale" in refusal(*command, "--clamp")
    assert "--clamp" in refusal(*command, "--round-scale")
    result = report(*command, "--clamp", "--round-scale")
    assert (result["clamped"], result["exact"]) == (4, False)
    assert result["scale_error"] == pytest.approx(1 - float(np.float16(0.1)) / 0.1, rel=0.01)
    values = np.fromfile(tmp_path / "w.f32", "<f4")
    assert np.flatnonzero(values).tolist() == [0, 32, 64, 96]
    assert values[0] == np.float16(0.1)


def test_a_tensor_of_a_gguf_or_a_container(tmp_path):
    source, model, out = tmp_path / "m.gguf", tmp_path / "m", tmp_path / "w.t2s"
    run("sample", "-o", source, "--type", "tq1_0", "--layers", 1)
    run("import", source, "-o", model, "--stream", "t2s2")
    tensor = next(t for t in gguf.GGUFReader(source).tensors if "attn_gate" in t.name)
    run("convert", source, out, "--tensor", tensor.name, "--to", "t2s2")
    stored = gguf.dequantize(tensor.data, tensor.tensor_type)
    assert np.array_equal(read_image(tmp_path, "w", "t2s2"), stored)

    name = "model.layers.0.self_attn.gate_proj.weight"
    run("convert", model, out, "--tensor", name, "--to", "t2s2", "--force")
    assert out.read_bytes() == (model / "t2s2" / "blk_0_attn_gate_weight.t2s").read_bytes()
    for path, extra, words in [
        (source, ("--tensor", "nothing"), "no tensor 'nothing'"),
        (source, ("--tensor", "output_norm.weight", "--pad"), "is not ternary"),
        (source, ("--tensor", tensor.name, "--from", "tq2_0"), "is tq1_0, not tq2_0"),
        (source, ("--tensor", tensor.name, "-K", 512), "K = 1024"),
        (model, ("--tensor", "lm_head.weight", "--pad"), "is not ternary"),
    ]:
        assert words in refusal("convert", path, tmp_path / "x", "--to", "t2", *extra)


def test_wrong_usage(t2, tmp_path):
    before, out = t2.read_bytes(), tmp_path / "out"
    for output, extra, words in [
        (out, flags("t2", "t2s2"), "-K and -N"),
        (out, flags("q5_0", "t2", 512, 1024), "cannot read 'q5_0'"),
        (out, flags("t2", "tq2_0", 512, 1024), "cannot write 'tq2_0'"),
        (out, (), "give --to"),
        (
            tmp_path / "x.pb16i",
            flags("t2", "t2s2", 512, 1024),
            "stands for pb16i, but --to is t2s2",
        ),
        (tmp_path / "x.npy", flags("t2", "t2", 512, 1024), "plain numbers, but --to is t2"),
        (tmp_path / "x.i8", (), "stands for int8"),
        (tmp_path / "w.tq2", flags("t2", "t2", 512, 1024), "--force"),
        (t2, (*flags("t2", "t2", 512, 1024), "--force"), "replace the input"),
        (tmp_path / "x.ref", flags("t2", "t2s2", 512, 1024), "own side table"),
    ]:
        assert words in refusal("convert", t2, output, *extra, status=2)
    assert "give --from" in refusal("convert", tmp_path / "w.tq2", out, "--to", "t2", status=2)
    (tmp_path / "out.ref").write_text("another image's")
    assert "out.ref" in refusal("convert", t2, out, *flags("t2", "t2s2", 512, 1024), status=2)
    assert t2.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.ref", "w.t2", "w.tq2"]


def test_damaged_input_is_refused(t2, tmp_path):
    image, ref, out = tmp_path / "w.t2s", tmp_path / "w.ref", tmp_path / "out"
    assert "expected 69632" in refusal("convert", t2, out, *flags("t2", "f32", 256, 1024))
    assert "multiple of 128" in refusal("convert", t2, out, *flags("t2", "f32", 500, 1024))
    run("convert", t2, image, *flags("t2", "t2s2", 512, 1024))
    assert "another layout" in refusal("convert", image, out, *flags("pb16i", "t2"))
    assert "expected N = 2048" in refusal("convert", image, out, *flags("t2s2", "t2", 256, 2048))
    flip_bits(ref, -1, 2)
    assert "mode 2" in refusal("convert", image, out, *flags("t2s2", "t2"))
    ref.write_bytes(bytes(2048))
    assert "2 * N + 1" in refusal("convert", image, out, *flags("t2s2", "t2"))
    ref.unlink()
    assert "no side table" in refusal("convert", image, out, *flags("t2s2", "t2"))
    t2.write_bytes(b"\x03" + t2.read_bytes()[1:])
    assert "reserved code" in refusal("convert", t2, out, *flags("t2", "f32", 512, 1024))
    assert not out.exists()


def floats_of(model, name, folder):
    run("convert", model, folder / "tensor.npy", "--tensor", name, "--force")
    return np.load(folder / "tensor.npy")


def test_ternary_floats_become_every_format(tmp_path):
    weights = write_tq2_0(tmp_path / "w.tq2", 1024, 512)
    np.save(tmp_path / "w.npy", weights)
    weights.tofile(tmp_path / "w.f32")
    assert report("convert", tmp_path / "w.npy", tmp_path / "w.t2s")["exact"]
    assert np.array_equal(read_image(tmp_path, "w", "t2s2"), weights)
    run("convert", tmp_path / "w.f32", tmp_path / "w.pb16i", "-K", 512, "-N", 1024)
    assert np.array_equal(read_image(tmp_path, "w", "pb16i"), weights)
    wrong_shape = ("convert", tmp_path / "w.f32", tmp_path / "x.t2", "-K", 256, "-N", 1024)
    assert "expected 1048576 for f32" in refusal(*wrong_shape)


def test_floats_that_t2_cannot_hold_are_refused(tmp_path):
    codes = np.random.default_rng(3).integers(-1, 2, (64, 256)).astype("f4")
    command = ("convert", tmp_path / "w.npy", tmp_path / "w.t2", "--round-scale")
    stray = codes.copy()
    stray[40, 200] = 0.5
    for weights, words in [
        (stray, "not ternary: row 40, column 200 is 0.5"),
        (codes * 1e6, "outside the range of fp16"),
        (codes * 1e-9, "outside the range of fp16"),
        (codes[:, :200], "multiple of 128"),
    ]:
        np.save(tmp_path / "w.npy", weights)
        assert words in refusal(*command, "--pad")
    np.save(tmp_path / "w.npy", codes * 0.1)
    assert "--round-scale" in refusal(*command[:-1])
    assert not (tmp_path / "w.t2").exists()
    result = report(*command)
    assert result["error"] == pytest.approx(1 - float(np.float16(0.1)) / 0.1, rel=0.01)
    tiles = np.fromfile(tmp_path / "w.t2", np.uint8).reshape(2, 1, -1)
    assert np.array_equal(read_t2(tiles), codes * np.float16(0.1)) and not result["exact"]


@pytest.mark.parametrize("kind", [*HALVES, "F16", "BF16"])
def test_any_tensor_of_a_gguf(tmp_path, kind):
    kind = gguf.GGMLQuantizationType[kind]
    source = write_family(tmp_path / "m.gguf", Geometry("llama", layers=1), lambda _: kind)
    for tensor in gguf.GGUFReader(source).tensors:
        want = gguf.dequantize(tensor.data, tensor.tensor_type)
        assert np.array_equal(floats_of(source, tensor.name, tmp_path), np.atleast_2d(want))


def test_tensors_of_a_folder_and_of_its_container(tmp_path):
    model, name = checkpoint("llama"), "model.layers.1.mlp.up_proj.weight"
    source, packed = model.save(tmp_path / "hf"), tmp_path / "packed"
    for path in source, source / "model.safetensors":
        assert np.array_equal(floats_of(path, name, tmp_path), model.tensors[name])
    run("import", source, "-o", packed, "--quantiser", "search")
    norm = floats_of(packed, "model.norm.weight", tmp_path)
    assert np.array_equal(norm[0], model.tensors["model.norm.weight"])
    error = np.linalg.norm(floats_of(packed, name, tmp_path) - model.tensors[name])
    assert 0 < error < 0.08 * np.linalg.norm(model.tensors[name])

    assert report("convert", packed, tmp_path / "w.q4_1", "--tensor", name)["exact"]
    container = (packed / "model.q4nx").read_bytes()
    assert (tmp_path / "w.q4_1").read_bytes() in container
    onto_itself = ("convert", packed, packed / "model.q4nx", "--tensor", name, "--to", "f32", "-f")
    assert "replace" in refusal(*onto_itself, status=2)
    assert (packed / "model.q4nx").read_bytes() == container


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tensor_of_a_quantised_checkpoint(tmp_path, tool):
    model, name = checkpoint("llama"), "model.layers.0.mlp.down_proj.weight"
    source = save(tmp_path / "hf", *quantise(model, tool))
    assert np.array_equal(floats_of(source, name, tmp_path), model.tensors[name])


def test_a_tensor_of_a_ryzen_ai_pack(tmp_path):
    model = ryzen_packs.make_model(ryzen_packs.Spec())
    pack = ryzen_packs.write_fconst_pack(tmp_path / "pack", model)
    for name, values in model.tensors().items():
        if name.startswith("model.layers.2."):
            assert np.array_equal(floats_of(pack, name, tmp_path), np.atleast_2d(values)), name


def test_a_runtimes_name_gives_the_runtimes_row_order(tmp_path):
    kind = gguf.GGMLQuantizationType.F16
    source = write_family(tmp_path / "m.gguf", Geometry("llama", layers=1), lambda _: kind)
    stored = floats_of(source, "blk.0.attn_k.weight", tmp_path)
    name = "model.layers.0.self_attn.k_proj.weight"
    result = report("convert", source, tmp_path / "k.npy", "--tensor", name)
    halves = stored.reshape(2, 32, 2, -1).swapaxes(1, 2).reshape(stored.shape)
    assert np.array_equal(np.load(tmp_path / "k.npy"), halves) and result["row_order"] == "model"
