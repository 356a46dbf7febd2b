"""A model directory, ours or someone else's, as the source of an import."""

import json
import shutil

import gguf
import numpy as np
import pytest
from chunk_reader import decode_chunks, entry_bytes
from containers import edit_json, read_container
from program import refusal, report, run
from talking_models import Spec, Type, draw_weights, metadata, pack, save, write_gguf
from ternary_formats import flip_bits


def folded_spec():
    return Spec("llama", 256, 256, 2, 2, 128, layers=1, vocab=320, matrices=Type.TQ2_0)


def write_folded_layers(path):
    """The layers are folded, and the embedding and head are not."""
    spec = folded_spec()
    matrices, rest = draw_weights(spec)
    fold = {
        "version": 1,
        "block_size": 256,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "identity",
        "weight_names": [name for name in matrices if name.startswith("blk.")],
    }
    keys = metadata(spec) | {f"prism.hadamard.{key}": value for key, value in fold.items()}
    return save(path, spec, keys, (spec.matrices, matrices), (Type.F32, rest))


def test_a_changed_bit_is_neither_streamed_nor_exported(tmp_path):
    gguf_path, packed = tmp_path / "sample.gguf", tmp_path / "packed"
    run("sample", "-o", gguf_path, "--arch", "qwen3", "--layers", 1)
    run("import", gguf_path, "-o", packed)
    flip_bits(packed / "model.q4nx", -2)
    for command in (["stream", packed], ["export", packed, "-o", tmp_path / "decoded"]):
        assert "v_proj.weight: its bytes have changed" in refusal(*command)
    assert not (packed / "t2s2").exists()


def test_a_changed_bit_does_not_get_a_new_checksum(tmp_path):
    _, packed = pack(tmp_path, Spec("qwen3"))
    flip_bits(packed / "model.q4nx", -4096)
    message = refusal("import", packed, "-o", tmp_path / "again")
    assert "v_proj.weight: its bytes have changed" in message
    assert not (tmp_path / "again").exists()


@pytest.mark.parametrize(
    ("case", "diagnosis"), [("bad-qwen3-q8_0", "cut to 4 bits"), ("bad-qwen3-q4_0", "signed codes")]
)
def test_a_faulty_conversion_is_not_passed_on(vectors, tmp_path, case, diagnosis):
    theirs = tmp_path / "theirs"
    run("import", vectors / "q4nx" / case / "model.gguf", "-o", theirs)
    (theirs / "npu-pack.json").unlink()
    shutil.copyfile(vectors / "q4nx" / case / "model.q4nx", theirs / "model.q4nx")
    assert diagnosis in refusal("import", theirs, "-o", tmp_path / "ours", "--target", "1bit")


def test_qwen2_5_vl_has_unsigned_codes_unlike_its_family(tmp_path):
    source, theirs = pack(tmp_path, Spec("qwen2"), "--encoding", "q4_1")
    (theirs / "npu-pack.json").unlink()
    edit_json(theirs / "config.json", lambda config: config.update(model_type="qwen2_5_vl"))
    assert report("verify", theirs, "--against", source)["encoding"] == "q4_1"
    assert report("import", source, "--dry-run", "--like", theirs)["encoding"] == "q4_1"
    run("import", theirs, "-o", tmp_path / "ours")
    assert read_container(tmp_path / "ours/model.q4nx") == read_container(theirs / "model.q4nx")


def test_padding_that_came_from_another_converter_is_not_held_against_the_source(tmp_path):
    source, theirs = pack(tmp_path, Spec("qwen2"))
    (theirs / "npu-pack.json").unlink()
    run("import", theirs, "-o", tmp_path / "ours", "--target", "1bit")
    assert report("verify", tmp_path / "ours", "--against", source)["ok"]


def test_flags_that_the_manifest_overrules_get_a_notice(tmp_path):
    _, packed = pack(tmp_path, Spec("qwen2"))
    assert not report("verify", packed, "--encoding", "q4_0s")["notices"]
    assert "--encoding q4_0s" in report("verify", packed, "--encoding", "q4_1")["notices"][0]


def test_allow_incomplete_drops_neither_a_fold_nor_a_scale(tmp_path):
    packed, flags = tmp_path / "packed", ("-o", tmp_path / "out", "--allow-incomplete")
    run("import", write_folded_layers(tmp_path / "folded.gguf"), "-o", packed)
    (packed / "hadamard.had1").unlink()
    assert "sign table" in refusal("import", packed, *flags)
    edit_json(packed / "config.json", lambda config: config.pop("q4nx_hadamard"))
    assert "sign table" in refusal("import", packed, *flags)

    spec = Spec("llama", keys={"logit_scale": 0.25})
    matrices, rest = draw_weights(spec)
    scaled = save(tmp_path / "scaled.gguf", spec, metadata(spec), (Type.F32, matrices | rest))
    assert "logit_scale" in refusal("import", scaled, *flags)


def test_a_ternary_head_outside_the_fold_keeps_its_codes(tmp_path):
    source, packed = write_folded_layers(tmp_path / "folded.gguf"), tmp_path / "packed"
    run("import", source, "-o", packed)
    head = draw_weights(folded_spec())[0]["output.weight"]
    stored = decode_chunks("q4_1", entry_bytes(packed / "model.q4nx", "lm_head.weight"), 256)
    want = gguf.dequantize(gguf.quantize(head, Type.TQ2_0), Type.TQ2_0)
    assert np.allclose(stored, want, rtol=2**-8, atol=0)  # the scales are bf16
    assert report("eval", packed, "--against", source, "--tokens", "1,2,3,4")["kl_mean"] < 0.01


def test_a_sealed_kernel_keeps_its_version_through_an_import(tmp_path):
    source, base, out = tmp_path / "m.gguf", tmp_path / "base", tmp_path / "out"
    run("sample", "-o", source, "--arch", "llama", "--layers", 1)
    run("import", source, "-o", base, "--stream", "t2s1")
    (base / "all.elf").write_text("kernel")
    edit_json(base / "config.json", lambda config: config.update(q4nx_t2s_sealed_elf="all.elf"))
    for given in ([base], [source, "--like", base]):
        assert "--stream t2s1" in refusal("import", *given, "-o", out, "--stream", "t2s2")
        assert "--layout t2s1" in " ".join(report("import", *given, "--dry-run")["notices"])
    run("import", source, "--like", base, "-o", out, "--stream", "t2s1")
    assert (out / "all.elf").read_text() == "kernel"


@pytest.mark.parametrize(("encoding", "version"), [("q4_k", "1.0.3"), ("q4_1", "0.9.45")])
def test_flm_version_is_one_that_reads_the_encoding(tmp_path, encoding, version):
    _, packed = pack(tmp_path, Spec("qwen35"), "--encoding", encoding)
    assert json.loads((packed / "config.json").read_text())["flm_version"] == version


def test_like_allows_for_padding_only_where_the_family_has_it(tmp_path):
    _, narrow = pack(tmp_path, Spec("llama", ffn=288))
    wide = write_gguf(tmp_path / "wide.gguf", Spec("llama", ffn=512))
    assert "intermediate_size is 512" in refusal("import", wide, "--dry-run", "--like", narrow)


def test_verify_survives_a_source_that_has_lost_its_signs(tmp_path):
    packed, source = tmp_path / "packed", tmp_path / "source"
    run("import", write_folded_layers(tmp_path / "folded.gguf"), "-o", packed)
    shutil.copytree(packed, source)
    (source / "hadamard.had1").unlink()
    edit_json(packed / "npu-pack.json", lambda manifest: manifest.update(incomplete=["a gap"]))
    problems = report("verify", packed, "--against", source, status=1)["problems"]
    assert any("fold is not the source's" in problem["message"] for problem in problems)
