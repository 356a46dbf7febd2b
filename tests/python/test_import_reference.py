"""Imports against what other people's converters wrote for the same GGUFs."""

import hashlib
import json

import numpy as np
import pytest
from containers import Entry, read_container, write_container
from program import report, run

# Case, and the flags that select the generation its reference belongs to.
SOUND = {
    "qwen3-q4_1": [],
    "qwen3-q4_k_m": [],
    "qwen3-q8_0": [],
    "llama-q4_1": [],
    "llama-f16": [],
    "nanbeige-q4_1": [],
    "qwen2-q4_0": [],
    "lfm2-q4_0": [],
    "phi4-q4_k_m": [],
    "gemma3-q4_1": [],
    "gemma4-q4_1": ["--encoding", "q4_1"],
    "gpt-oss-mxfp4": [],
    "qwen35-q8_0": ["--encoding", "q4_1"],
    "qwen35-q4_k_m": [],
    "qwen35moe-q8_0": ["--encoding", "q4_1"],
}

# The reference lets Q6_K through as q4_1/col; published models have q4_k throughout, as we do.
MIXED_KINDS = {
    "qwen35-q4_k_m": {
        "model.layers.1.mlp.down_proj.weight",
        "model.layers.1.self_attn.v_proj.weight",
    }
}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def expected(vectors, case):
    return json.loads((vectors / "q4nx" / case / "expected.json").read_text())


def source(vectors, case):
    return vectors / "q4nx" / case / "model.gguf"


@pytest.mark.parametrize("case", SOUND)
def test_container_equals_the_reference(vectors, tmp_path, case):
    run("import", source(vectors, case), "-o", tmp_path, *SOUND[case])
    ours, reference = read_container(tmp_path / "model.q4nx"), expected(vectors, case)
    assert list(ours) == [tensor["name"] for tensor in reference["tensors"]]
    for tensor in reference["tensors"]:
        entry, shape = ours[tensor["name"]], tensor["shape"]
        if tensor["name"] in MIXED_KINDS.get(case, ()):
            shape = [*shape[:-1], 4736]
        assert (entry.dtype, entry.shape) == (tensor["dtype"], shape), tensor["name"]
        if tensor["route"] != "requant":
            assert sha256(entry.data) == tensor["sha256"], tensor["name"]
    if all(tensor["route"] != "requant" for tensor in reference["tensors"]):
        assert sha256((tmp_path / "model.q4nx").read_bytes()) == reference["q4nx_sha256"]
    assert report("verify", tmp_path, "--against", source(vectors, case))["problems"] == []


@pytest.mark.parametrize("case", SOUND)
def test_bytes_depend_on_neither_threads_nor_instruction_set(vectors, tmp_path, case):
    for name, threads, env in [("plain", 1, {"NPK_CPU": "scalar"}), ("fast", 5, {})]:
        run("import", source(vectors, case), "-o", tmp_path / name, "--threads", threads, env=env)
    for file in (tmp_path / "plain").iterdir():
        assert file.read_bytes() == (tmp_path / "fast" / file.name).read_bytes(), file.name


@pytest.mark.parametrize("case", SOUND)
def test_a_directory_imports_to_the_same_container(vectors, tmp_path, case):
    first, second = tmp_path / "first", tmp_path / "second"
    run("import", source(vectors, case), "-o", first, *SOUND[case])
    run("import", first, "-o", second, *SOUND[case])
    ours, again = read_container(first / "model.q4nx"), read_container(second / "model.q4nx")
    # Alpha and beta are read from their bf16 copies, so their 8-bit form is made anew.
    anew = {
        name for name in ours if name.replace(".weight", ".bf16.weight") in ours.keys() - {name}
    }
    assert {name for name in ours if ours[name] != again[name]} <= anew
    assert (first / "config.json").read_text() == (second / "config.json").read_text()


@pytest.mark.parametrize(
    ("case", "flags", "encoding"),
    [
        ("qwen2-q4_0", ["--target", "1bit"], "q4_1"),
        ("nanbeige-q4_1", ["--target", "1bit", "--encoding", "q4_1f"], "q4_1f"),
        ("qwen35-q4_k_m", ["--encoding", "q4_1"], "q4_1"),
        ("qwen35-q8_0", [], "q4_k"),
        ("gemma4-q4_1", [], "q4_1-int8"),
    ],
)
def test_a_directory_moves_to_another_encoding(vectors, tmp_path, case, flags, encoding):
    run("import", source(vectors, case), "-o", tmp_path / "old", *SOUND[case])
    assert (
        report("import", tmp_path / "old", "-o", tmp_path / "new", *flags)["encoding"] == encoding
    )
    for original in (tmp_path / "old", source(vectors, case)):
        assert report("verify", tmp_path / "new", "--against", original)["ok"]


@pytest.mark.parametrize("case", ["qwen3-q4_1", "qwen2-q4_0", "qwen35-q8_0", "qwen35-q4_k_m"])
def test_verify_passes_the_sound_references(vectors, case):
    container = vectors / "q4nx" / case / "model.q4nx"
    assert report("verify", container)["ok"]
    errors = report("verify", container, "--against", source(vectors, case))["errors"]
    measured = {row["tensor"]: row["error"] for row in errors}
    assert list(measured.values()) == sorted(measured.values(), reverse=True)
    for tensor in expected(vectors, case)["tensors"]:
        if "rel_rms" in tensor:
            assert measured[tensor["name"]] == pytest.approx(tensor["rel_rms"], rel=0.02, abs=1e-5)


@pytest.mark.parametrize(
    ("case", "diagnosis"),
    [
        ("bad-qwen3-q8_0", "8-bit codes cut to 4 bits"),
        ("bad-qwen3-q4_0", "signed codes"),
        ("bad-phi4-q4_1", "rows are reordered"),
    ],
)
def test_verify_diagnoses_the_faulty_references(vectors, case, diagnosis):
    container = vectors / "q4nx" / case / "model.q4nx"
    problems = report("verify", container, "--against", source(vectors, case), status=1)["problems"]
    broken = [t["name"] for t in expected(vectors, case)["tensors"] if t["route"] == "broken"]
    assert sorted(problem["tensor"] for problem in problems) == sorted(broken)
    assert all(diagnosis in problem["message"] for problem in problems)


def test_verify_sees_the_bias_inside_expert_chunks(vectors, tmp_path):
    gguf, name = source(vectors, "gpt-oss-mxfp4"), "model.layers.0.ffn_gate_up_down_exps.weight"
    run("import", gguf, "-o", tmp_path / "ours")
    entries = read_container(tmp_path / "ours/model.q4nx")
    entries[name].data[2560 + 128 + 7] ^= 0x80
    theirs = write_container(tmp_path / "theirs/model.q4nx", entries)
    (problem,) = report("verify", theirs, "--against", gguf, status=1)["problems"]
    assert (problem["tensor"], "1 biases" in problem["message"]) == (name, True)


def test_verify_without_a_source_says_what_it_can(vectors):
    cut = report("verify", vectors / "q4nx/bad-qwen3-q8_0/model.q4nx", status=1)
    assert "cut to 4 bits" in cut["problems"][0]["message"]
    signed = report("verify", vectors / "q4nx/bad-qwen3-q4_0/model.q4nx")
    assert any("signed codes" in notice for notice in signed["notices"])


def as_q8h(entry, cols):
    """Cuts each q8/split chunk into two of 128 columns."""
    chunks = np.frombuffer(entry.data, np.uint8).reshape(-1, 8704)
    scales = chunks[:, :512].reshape(-1, 256)
    codes = chunks[:, 512:].reshape(-1, 2, 2, 2048).transpose(0, 2, 1, 3).reshape(-1, 4096)
    halves = np.hstack([scales, scales, codes, np.zeros((len(codes), 512), np.uint8)])
    kept = halves.reshape(entry.shape[0], -1, 5120)[:, : -(-cols // 128)]
    return Entry("I8", list(kept.shape), bytearray(kept.tobytes()))


def test_q8h_is_read_but_not_written(vectors, tmp_path):
    gguf = source(vectors, "qwen35-q4_1")
    run("import", gguf, "-o", tmp_path / "ours", "--encoding", "q4_1")
    entries = read_container(tmp_path / "ours/model.q4nx")
    for tensor in expected(vectors, "qwen35-q4_1")["tensors"]:
        if tensor["kind"] == "q8h":
            entries[tensor["name"]] = as_q8h(entries[tensor["name"]], tensor["logical"][1])
        assert entries[tensor["name"]].shape == tensor["shape"]
        if tensor["route"] != "requant":
            assert sha256(entries[tensor["name"]].data) == tensor["sha256"]
    april = write_container(tmp_path / "april/model.q4nx", entries)
    checked = report("verify", april, "--against", gguf)
    assert (checked["ok"], checked["encoding"]) == (True, "q8h")
    assert "obsolete" in run("import", gguf, "-n", "--encoding", "q8h", status=3).stderr
