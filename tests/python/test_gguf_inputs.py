"""GGUF files as users bring them. "The same" means the same container as from the clean file."""

import json
import math
import os
import struct
from dataclasses import replace

import gguf
import pytest
import raw_files
from program import refusal, report, run
from raw_files import Tensor, Typed, random_tensor, tiny_model

UP = "blk.1.ffn_up.weight"


@pytest.fixture
def imported(tmp_path):
    """Imports a model or a path, checks the result against it, and returns the container."""

    def import_and_verify(source, *flags):
        if isinstance(source, raw_files.Gguf):
            source = source.write(tmp_path / "model.gguf")
        run("import", source, "-o", tmp_path / "out", "--force", *flags)
        assert report("verify", tmp_path / "out", "--against", source, *flags)["ok"]
        return (tmp_path / "out" / "model.q4nx").read_bytes()

    return import_and_verify


@pytest.fixture
def refused(tmp_path):
    """The message with which a model or a path is refused, before anything is written."""

    def refuse(source, *flags):
        if isinstance(source, raw_files.Gguf):
            source = source.write(tmp_path / "model.gguf")
        before = set(tmp_path.iterdir())
        message = refusal("import", source, "-o", tmp_path / "refused", *flags)
        assert set(tmp_path.iterdir()) == before
        return message

    return refuse


def test_the_gguf_package_reads_what_these_tests_write(tmp_path):
    model = tiny_model()
    reader = gguf.GGUFReader(model.write(tmp_path / "model.gguf"))
    assert {t.name: t.data.tobytes() for t in reader.tensors} == {
        name: tensor.data for name, tensor in model.tensors.items()
    }


def test_version_alignment_and_header_length_change_nothing(imported):
    clean = imported(tiny_model())
    assert imported(replace(tiny_model(), version=2)) == clean
    for alignment, length in (16, 0), (16, 16), (64, 1), (64, 33), (32, 7), (4096, 70_000):
        model = tiny_model()
        model.keys |= {"general.alignment": alignment, "general.description": "x" * length}
        assert imported(model) == clean


def test_version_1_and_big_endian_are_refused_by_name(refused, tmp_path):
    assert "version 1" in refused(replace(tiny_model(), version=1))
    writer = gguf.GGUFWriter(tmp_path / "big.gguf", "llama", endianess=gguf.GGUFEndian.BIG)
    writer.write_header_to_file()
    writer.close()
    assert "big-endian" in refused(tmp_path / "big.gguf")


@pytest.fixture
def parts(tmp_path):
    folder = tmp_path / "parts"
    folder.mkdir()
    split = tiny_model().split(4)
    assert not split[0].tensors
    assert "output.weight" in split[3].tensors
    return [part.write(folder / f"m-{i + 1:05}-of-00004.gguf") for i, part in enumerate(split)]


def test_any_part_gives_the_whole(imported, parts):
    clean = imported(tiny_model())
    for path in *parts, parts[0].parent:
        assert imported(path) == clean
    assert report("info", parts[2])["files"] == list(map(str, parts))


def test_missing_renamed_and_swapped_parts_are_named(refused, parts):
    renamed = parts[1].rename(parts[1].with_name("renamed.gguf"))
    assert "was renamed" in refused(renamed)
    parts[3].rename(parts[3].with_name("aside"))
    message = refused(parts[2])
    assert parts[1].name in message
    assert parts[3].name in message
    renamed.rename(parts[3])
    parts[3].with_name("aside").rename(parts[1])
    assert "calls itself part 4 of 4; expected part 2 of 4" in refused(parts[0])


def test_whole_keys_are_matched_and_checked_against_the_tensors(imported, refused):
    model = tiny_model("gemma3")
    clean = imported(model)
    model.keys |= {"gemma3.vision.block_count": 27, "gemma3.vision.embedding_length": 1152}
    assert imported(model) == clean
    model.keys["gemma3.block_count"] = 3
    assert "blk.2.attn_q.weight" in refused(model)
    model.keys["gemma3.block_count"] = 1
    assert UP in refused(model)


@pytest.mark.parametrize("letter", "HhiQq")
def test_integers_may_have_any_width_or_sign(imported, tmp_path, letter):
    model = tiny_model()
    clean = imported(model), (tmp_path / "out" / "config.json").read_text()
    model.keys |= {key: Typed(letter, n) for key, n in model.keys.items() if type(n) is int}
    assert (imported(model), (tmp_path / "out" / "config.json").read_text()) == clean


def as_type_42(model):
    tensors = {
        name: replace(t, type=raw_files.Q2_0) if t.type == raw_files.PQ2_0 else t
        for name, t in model.tensors.items()
    }
    return replace(model, tensors=tensors)


def test_type_42_is_told_apart_by_the_offsets(imported, refused, tmp_path):
    wide = tiny_model(matrix_type=raw_files.PQ2_0)
    assert imported(as_type_42(wide)) == imported(wide)
    assert "groups of 128 here, not 64" in refused(as_type_42(wide), "--q2_0-group", "64")
    imported(tiny_model(matrix_type=raw_files.Q2_0))
    assert report("info", tmp_path / "model.gguf")["gguf"]["dtypes"]["Q2_0"] == 16
    os.truncate(tmp_path / "model.gguf", 100_000)
    assert "is truncated" in refused(tmp_path / "model.gguf")


def test_a_flag_is_asked_for_where_both_group_sizes_fit(imported, refused, tmp_path):
    wide = tiny_model(matrix_type=raw_files.PQ2_0)
    wide.keys["general.alignment"] = 1 << 15
    assert "--q2_0-group" in refused(as_type_42(wide))
    assert "--q2_0-group" in report("info", tmp_path / "model.gguf")["refusal"]
    assert imported(as_type_42(wide), "--q2_0-group", "128") == imported(wide)


def test_oxibonsais_type_42_is_refused_by_name(refused):
    model = as_type_42(tiny_model(matrix_type=raw_files.PQ2_0))
    model.keys["general.quantization_version"] = "TQ2_0_G128"
    assert "OxiBonsai" in refused(model)


def test_bitnets_type_has_a_scale_after_its_blocks(imported, tmp_path):
    model = tiny_model(matrix_type=raw_files.TQ2_0)
    data = b"\x19" * (256 * 64) + struct.pack("<f28x", 0.5)
    model.tensors[UP] = Tensor((256, 256), raw_files.I2_S, data)
    imported(model)
    tensors = report("info", tmp_path / "model.gguf", "--tensors")["tensors"]
    assert [(t["kind"], t["bytes"]) for t in tensors if t["name"] == UP] == [("I2_S", len(data))]


@pytest.mark.parametrize(("type_id", "size", "name"), [(99, 64, "type 99"), (16, 66, "IQ2_XXS")])
def test_a_type_that_we_cannot_read_is_listed_and_named(refused, tmp_path, type_id, size, name):
    model = tiny_model()
    model.tensors[UP] = Tensor((256, 256), type_id, b"\x01" * 256 * size)
    message = refused(model)
    assert UP in message
    assert name in message
    info = report("info", tmp_path / "model.gguf")
    assert (info["gguf"]["dtypes"][name], info["importable"]) == (1, False)
    assert info["gguf"]["payload_bytes"] == sum(len(t.data) for t in model.tensors.values())


@pytest.mark.parametrize("matrix_type", [raw_files.Q4_1, raw_files.TQ2_0])
def test_hadamard_keys_are_never_dropped(refused, matrix_type):
    model = tiny_model(matrix_type=matrix_type)
    model.keys["prism.hadamard.block_size"] = 256
    assert "prism.hadamard" in refused(model)


def test_prediction_blocks_are_dropped_with_a_notice(imported, tmp_path):
    model = tiny_model(layers=3)
    model.keys["qwen3.nextn_predict_layers"] = 1
    model.tensors["blk.2.nextn.enorm.weight"] = random_tensor((256,), raw_files.F32)
    assert imported(tiny_model(layers=2)) == imported(model)
    assert json.loads((tmp_path / "out" / "config.json").read_text())["num_hidden_layers"] == 2
    assert "prediction" in run("import", tmp_path / "model.gguf", "--dry-run").stderr


def test_unknown_and_missing_tensors_are_refused_together(refused):
    model = tiny_model()
    model.tensors["blk.0.surprise.weight"] = model.tensors.pop(UP)
    message = refused(model)
    assert UP in message
    assert "blk.0.surprise.weight" in message


def test_an_optional_tensor_may_be_missing(imported):
    model = tiny_model("llama")
    assert b"rope_freqs" not in imported(model)
    model.tensors["rope_freqs.weight"] = random_tensor((64,), raw_files.F32)
    assert b"rope_freqs" in imported(model)


@pytest.mark.parametrize("float_type", [raw_files.BF16, raw_files.F16, raw_files.F32])
def test_floats_give_the_header_and_size_of_q4_1(imported, float_type):
    clean, from_floats = imported(tiny_model()), imported(tiny_model(matrix_type=float_type))
    end = 8 + struct.unpack_from("<Q", clean)[0]
    assert (from_floats[:end], len(from_floats)) == (clean[:end], len(clean))


@pytest.mark.parametrize(
    ("key", "neutral"),
    [("attention.scale", 1 / math.sqrt(128)), ("embedding_scale", 1.0), ("logit_scale", 1.0)],
)
def test_a_scale_that_changes_the_arithmetic_is_refused(imported, refused, key, neutral):
    model = tiny_model()
    clean = imported(model)
    model.keys[f"qwen3.{key}"] = neutral
    assert imported(model) == clean
    model.keys[f"qwen3.{key}"] = 0.5
    assert key in refused(model)


def test_rope_scaling_is_carried_or_refused(imported, refused, tmp_path):
    model = tiny_model()
    model.keys |= {"qwen3.rope.scaling.type": "yarn", "qwen3.rope.scaling.factor": 4.0}
    imported(model)
    scaling = json.loads((tmp_path / "out" / "config.json").read_text())["rope_scaling"]
    assert (scaling["rope_type"], scaling["factor"]) == ("yarn", 4)
    model.keys["qwen3.rope.scaling.type"] = "novel"
    assert "novel" in refused(model)


def test_a_projector_says_what_it_is(imported, refused, tmp_path):
    tensors = {"v.blk.0.attn_q.weight": random_tensor((32, 32), raw_files.F16)}
    projector = raw_files.Gguf({"general.architecture": "clip"}, tensors)
    assert "mmproj" in refused(projector)
    info = report("info", tmp_path / "model.gguf")
    assert (info["gguf"]["roles"], info["dims"]["model_type"]) == ({"vision": 1}, "clip")
    projector.write(tmp_path / "mmproj-f16.gguf")
    tiny_model().write(tmp_path / "model.gguf")
    assert report("info", tmp_path)["files"] == [str(tmp_path / "model.gguf")]


def test_damaged_tables_are_refused(refused, tmp_path):
    path, clean = tmp_path / "model.gguf", tiny_model().to_bytes()
    entry = clean.index(UP.encode()) + len(UP)  # rank, two lengths, type and offset follow
    for at, patch, words in [
        (entry - len(UP), b"blk.0", "listed twice"),
        (entry + 4, struct.pack("<Q", 250), "needs a multiple of 32"),
        (entry + 12, struct.pack("<Q", 1 << 60), "impossibly large"),
        (entry + 24, struct.pack("<Q", 64), "inside tensor 'token_embd.weight'"),
        (entry + 24, b"\x01", "multiple of the alignment"),
        (clean.index(b"head_count_kv"), b"key_length\0\0\0", "holds zeros"),
    ]:
        path.write_bytes(clean[:at] + patch + clean[at + len(patch) :])
        assert words in refused(path)
