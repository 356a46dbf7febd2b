"""Verify names each kind of harm, with and without a manifest and a source."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from containers import edit_json, read_container, write_container
from family_models import Geometry, Layout
from program import refusal, report, run
from raw_files import F16, Q4_1, random_tensor, tiny_model

UP = "model.layers.1.mlp.up_proj.weight"
NORM = "model.norm.weight"


@pytest.fixture
def gguf(tmp_path):
    return tiny_model().write(tmp_path / "tiny.gguf")


@pytest.fixture
def ours(gguf, tmp_path):
    run("import", gguf, "-o", tmp_path / "ours")
    return tmp_path / "ours"


def problems(*args):
    found = report("verify", *args, status=1)
    assert found["ok"] is False
    messages = {}
    for problem in found["problems"]:
        messages[problem["tensor"]] = messages.get(problem["tensor"], "") + problem["message"]
    return messages


def foreign(ours, change):
    """A bare container, as someone else's converter might have written it."""
    entries = read_container(ours / "model.q4nx")
    change(entries)
    return write_container(ours.parent / "foreign/model.q4nx", entries)


def test_one_changed_bit_in_any_tensor_is_named(gguf, ours):
    path = ours / "model.q4nx"
    whole = path.read_bytes()
    for i, step in enumerate(report("import", gguf, "--dry-run")["plan"]):
        damaged = bytearray(whole)
        damaged[step["offset"] + (step["bytes"] - 1) * (i % 3) // 2] ^= 1
        path.write_bytes(damaged)
        assert list(problems(ours)) == [step["name"]]


def test_bytes_outside_the_tensors_are_noticed(ours):
    path = ours / "model.q4nx"
    whole = path.read_bytes()
    path.write_bytes(whole + b"\0")
    assert "no tensor" in problems(ours)["model.q4nx"]
    path.write_bytes(whole.replace(b"[2,5120]", b"[2,5120]".replace(b"2,", b"1,"), 1))
    assert "lm_head.weight" in refusal("verify", ours)


@pytest.mark.parametrize(
    ("name", "at", "place"), [(UP, 5120 + 1024, "row 32"), (NORM, 20, "column 10")]
)
def test_a_source_shows_one_changed_byte_without_a_manifest(gguf, ours, name, at, place):
    def flip(entries):
        entries[name].data[at] ^= 2

    found = problems(foreign(ours, flip), "--against", gguf)
    assert list(found) == [name]
    assert place in found[name]


def to_column_order(entry):
    chunks = np.frombuffer(entry.data, np.uint8).reshape(-1, 5120)
    chunks[:, 1024:] = (
        chunks[:, 1024:].reshape(-1, 2, 256, 8).transpose(0, 2, 1, 3).reshape(-1, 4096)
    )


def test_the_other_code_order_is_diagnosed(gguf, ours):
    container = foreign(ours, lambda entries: to_column_order(entries[UP]))
    assert "other code order" in problems(container, "--against", gguf)[UP]


def test_a_tied_head_shows_the_other_code_order_without_a_source(tmp_path):
    model = tiny_model()
    del model.tensors["output.weight"]
    run("import", model.write(tmp_path / "tied.gguf"), "-o", tmp_path / "ours")
    container = foreign(
        tmp_path / "ours", lambda entries: to_column_order(entries["lm_head.weight"])
    )
    shutil.copy(tmp_path / "ours/config.json", container.parent)
    assert "other code order" in problems(container.parent)["lm_head.weight"]


def test_a_norm_that_had_one_added_is_diagnosed(tmp_path):
    model = tiny_model()
    norm = model.tensors["output_norm.weight"]
    values = np.linspace(-0.5, 0.5, 256, dtype=np.float32)
    for name, stored in [("plain", values), ("offset", values + 1)]:
        model.tensors["output_norm.weight"] = type(norm)(norm.dims, norm.type, stored.tobytes())
        model.write(tmp_path / f"{name}.gguf")
    run("import", tmp_path / "offset.gguf", "-o", tmp_path / "out")
    assert "plus 1.00" in problems(tmp_path / "out", "--against", tmp_path / "plain.gguf")[NORM]


@pytest.mark.parametrize("kind", [Q4_1, F16])
def test_another_fine_tune_is_not_the_source(tmp_path, kind):
    model = tiny_model(matrix_type=kind)
    run("import", model.write(tmp_path / "a.gguf"), "-o", tmp_path / "out")
    model.tensors["blk.1.ffn_up.weight"] = random_tensor((256, 256), kind, "another")
    assert list(problems(tmp_path / "out", "--against", model.write(tmp_path / "b.gguf"))) == [UP]


@pytest.mark.parametrize(("share", "status"), [(0.99, 0), (0.97, 1)])
def test_an_error_just_over_the_recorded_one_fails(tmp_path, share, status):
    source = tiny_model(matrix_type=F16).write(tmp_path / "f16.gguf")
    run("import", source, "-o", tmp_path / "out")

    def understate(manifest):
        (record,) = (tensor for tensor in manifest["tensors"] if tensor["name"] == UP)
        record["error"] *= share

    edit_json(tmp_path / "out/npu-pack.json", understate)
    found = report("verify", tmp_path / "out", "--against", source, status=status)["problems"]
    assert [problem["tensor"] for problem in found] == [UP] * status
    assert all("where the import measured" in problem["message"] for problem in found)


@pytest.mark.parametrize(
    ("encoding", "name", "source_name", "gain", "status"),
    [
        ("q4_1", UP, "blk.1.ffn_up.weight", 1.19, 0),
        ("q4_1", UP, "blk.1.ffn_up.weight", 1.25, 1),
        ("q4_k", "lm_head.weight", "output.weight", 1.025, 0),
        ("q4_k", "lm_head.weight", "output.weight", 1.035, 1),
    ],
)
def test_the_limits_without_a_manifest(tmp_path, encoding, name, source_name, gain, status):
    """They are 0.2 at four bits and 0.03 at eight."""
    model = Layout(Geometry("qwen35")).seeded(F16)
    run("import", model.write(tmp_path / "a.gguf"), "-o", tmp_path / "ours", "--encoding", encoding)
    tensor = model.tensors[source_name]
    scaled = np.frombuffer(tensor.data, np.float16) * np.float16(gain)
    model.tensors[source_name] = replace(tensor, data=scaled.tobytes())
    container = foreign(tmp_path / "ours", lambda entries: None)
    found = report(
        "verify", container, "--against", model.write(tmp_path / "b.gguf"), status=status
    )
    assert [problem["tensor"] for problem in found["problems"]] == [name] * status


def test_nan_and_dirty_padding_need_no_source(tmp_path):
    run("import", tiny_model(width=64).write(tmp_path / "narrow.gguf"), "-o", tmp_path / "ours")

    def harm(entries):
        entries[NORM].data[:2] = b"\xc0\x7f"
        entries[UP].data[1022:1024] = b"\x80\x3f"  # the zero of the last group, past column 64

    container = foreign(tmp_path / "ours", harm)
    shutil.copy(tmp_path / "ours/config.json", container.parent)
    found = problems(container.parent)
    assert found.keys() == {NORM, UP}
    assert "NaN" in found[NORM]
    assert "padding" in found[UP]


@pytest.mark.parametrize(
    ("change", "subject", "words"),
    [
        ({"intermediate_size": 512}, UP, "config.json implies"),
        ({"num_hidden_layers": 1}, UP, "not in the qwen3 model"),
        ({"num_hidden_layers": 3}, UP.replace("1", "2"), "missing"),
        ({"rope_theta": 1e6}, "config.json", "rope_theta is 1e+06, but 10000"),
        ({"rms_norm_eps": "small"}, "config.json", "not a positive number"),
        ({"num_attention_heads": "two"}, "config.json", "expected a whole number"),
    ],
)
def test_the_config_is_held_against_tensors_and_source(gguf, ours, change, subject, words):
    edit_json(ours / "config.json", lambda config: config.update(change))
    assert words in problems(ours, "--against", gguf)[subject]


def test_the_config_is_the_users_to_edit(gguf, ours):
    edit_json(ours / "config.json", lambda config: config.update(addr_qk=1, note="mine"))
    assert report("verify", ours, "--against", gguf)["ok"]


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_a_missing_file_is_named(ours, name):
    (ours / name).unlink()
    assert "missing" in problems(ours)[name]


def test_a_manifest_from_a_later_release_asks_for_an_upgrade(ours):
    edit_json(ours / "npu-pack.json", lambda manifest: manifest.update(format_version=3))
    assert "upgrade" in refusal("verify", ours)
