"""Packs whose weights are in a Token file: both forms, the shape gate, and damage."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import ryzen_packs as packs
from program import refusal, report, run
from ryzen_imports import assert_exact, assert_refused, edit_json, imported, patch, rules_flag
from ryzen_packs import TOKEN_1_8, TOKEN_1_9, Spec, make_model, true_row, write_fconst_pack

TWINS = {
    "llama": Spec(),
    "qwen2": Spec(hidden=384, heads=6, model_type="qwen2", biases=True, tied=True),
    "qwen3": Spec(head_dim=128, model_type="qwen3", gains="sections", epsilon=1e-6),
    "head of 32": Spec(head_block=32, tied=True),
    "blocks of 32": Spec(192, 320, 3, 3, 1, block=32, head_block=32, symmetric=True),
    "no shared heads": Spec(kv_heads=4, model_type="phi3", vocab=256),
}
MODEL = make_model(Spec())
TIED = make_model(Spec(tied=True))
ENVELOPE = 64 + 2 * MODEL.spec.hidden
FIRST_CODES = ENVELOPE + 2 * 2176


@pytest.mark.parametrize("spec", TWINS.values(), ids=TWINS)
def test_twins_import_to_the_weights_they_were_made_from(tmp_path, spec):
    model = make_model(spec)
    plain = write_fconst_pack(tmp_path / "1.8", model)
    marked = write_fconst_pack(tmp_path / "1.9", model, marked=True)
    rules = tmp_path / "rules.txt"
    rules.write_text(report("twin", "--pack-1-8", plain, "--pack-1-9", marked)["row"])

    from_plain = imported(plain)
    assert_exact(from_plain, model)
    from_marked = imported(marked, "--rules", rules, "--threads", 3, env={"NPK_CPU": "scalar"})
    assert from_marked.bytes.tobytes() == from_plain.bytes.tobytes()
    assert from_plain.config["attention_bias"] == spec.biases
    assert report("verify", tmp_path / "1.8-out", "--against", marked, "--rules", rules)["ok"]


@pytest.mark.parametrize("sections", [1, 2])
def test_the_marker_may_follow_gain_sections(tmp_path, sections):
    model = make_model(TWINS["qwen3"])
    pack = write_fconst_pack(tmp_path / "p", model, marked=True, sections_before_marker=sections)
    assert_exact(imported(pack, *rules_flag(tmp_path, true_row(model))), model)


def test_gains_in_a_gap_and_spare_bytes_after_a_tied_head(tmp_path):
    model = make_model(Spec(gains="gap", tied=True, model_type="hunyuan_v1_dense"))
    pack = write_fconst_pack(tmp_path / "p", model)
    with (pack / TOKEN_1_9).open("ab") as file:
        file.write(b"\x07" * 28)
    assert_exact(imported(pack), model)
    assert report("verify", tmp_path / "p-out", "--against", pack)["ok"]

    token = report("info", pack)["token"]
    assert (token["form"], token["qk_gains"]) == ("plain", "gap")
    patch(pack / TOKEN_1_9, token["plain_sections"]["knorm_off"], bytes(128))
    edit_json(pack / "config.json", tie_word_embeddings=False)
    assert_refused(pack, "layers.0.self_attn.k_norm.weight", "all zero", "28 bytes follow")


def test_a_head_in_the_graph(tmp_path):
    pack = write_fconst_pack(tmp_path / "p", MODEL, head_in_graph=True)
    assert_exact(imported(pack), MODEL)
    assert report("info", pack)["head_source"] == "graph"


def test_only_zeros_may_follow_a_head_of_32(tmp_path):
    model = make_model(TWINS["head of 32"])
    token = write_fconst_pack(tmp_path / "p", model) / TOKEN_1_8
    os.truncate(token, token.stat().st_size + 300_000)
    assert_exact(imported(token.parent), model)
    patch(token, -1, b"\x01")
    assert_refused(token.parent, "lm_head.weight", token.stat().st_size - 1)


def test_a_pack_without_a_config_is_described_by_its_files(tmp_path):
    pack = write_fconst_pack(tmp_path / "Some_rai_1.8.0_npu", TIED)
    (pack / "config.json").write_text("{}")
    (pack / "tokenizer.json").write_text(
        '{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}'
    )
    config = imported(pack).config
    assert config["intermediate_size"] == 384
    assert config["rope_theta"] == 1e6
    assert config["rms_norm_eps"] == packs.as_bf16(np.array([1e-5]))[0]
    assert config["tie_word_embeddings"] is True
    assert config["eos_token_id"] == [2]
    assert config["architectures"] == ["LlamaForCausalLM"]
    assert config["q4nx_designs"] == "QKV:256x512,O:256x512,GU:256x1024,D:512x512"
    assert config["q4nx_source"]["pack"] == pack.name
    copy = tmp_path / f"{pack.name}-out" / "tokenizer.json"
    assert copy.read_text() == (pack / "tokenizer.json").read_text()


def test_the_hub_cache_of_links(tmp_path):
    model = make_model(TWINS["head of 32"])
    pack = write_fconst_pack(tmp_path / "snapshots" / "0123abc", model)
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate([path for path in pack.rglob("*") if path.is_file()]):
        blob = path.rename(tmp_path / "blobs" / f"{number:040x}")
        path.symlink_to(os.path.relpath(blob, path.parent))
    assert_exact(imported(pack), model)
    (pack / TOKEN_1_8).resolve().unlink()
    assert_refused(pack, TOKEN_1_8, "link")


def test_flm_gets_rounded_parameters_and_says_so(tmp_path):
    pack = write_fconst_pack(tmp_path / "p", MODEL)
    errors = {}
    for target in ("1bit", "flm"):
        run("import", pack, "-o", tmp_path / target, "--target", target)
        manifest = json.loads((tmp_path / target / "npu-pack.json").read_text())
        errors[target] = [t["error"] for t in manifest["tensors"] if "_proj" in t["name"]]
        assert report("verify", tmp_path / target, "--against", pack)["ok"]
    assert set(errors["1bit"]) == {0}
    assert all(0 < error < 0.01 for error in errors["flm"])


def test_verify_notices_one_code_of_another_pack(tmp_path):
    imported(write_fconst_pack(tmp_path / "p", MODEL))
    other = make_model(Spec())
    other.matrices["model.layers.2.mlp.up_proj"].codes[383, 255] ^= 1
    pack = write_fconst_pack(tmp_path / "other", other)
    problems = report("verify", tmp_path / "p-out", "--against", pack, status=1)["problems"]
    assert [problem["tensor"] for problem in problems] == ["model.layers.2.mlp.up_proj.weight"]


def test_info_says_what_was_measured(tmp_path):
    pack = write_fconst_pack(tmp_path / "p", TIED, marked=True)
    token = (pack / TOKEN_1_9).read_bytes()
    marker = b"\x00\x00\x7f\xff" * 4
    first = token.index(marker)
    flags = rules_flag(tmp_path, true_row(TIED))

    found = report("info", pack, "--tensors", *flags)
    assert (found["genre"], found["importable"]) == ("fconst", True)
    assert found["block_size"] == {"layers": 128, "head": 128}
    assert found["token"]["marker_offset"] == first
    assert found["token"]["stride"] == token.index(marker, first + 16) - first
    assert found["head_check"]["corr"] > 0.9999
    assert {tensor["name"] for tensor in found["tensors"]} == set(TIED.tensors())
    text = run("info", pack, "--tensors", *flags).stdout
    assert "marked form" in text
    assert max(len(line) for line in text.splitlines() if str(tmp_path) not in line) <= 80

    without_row = report("info", pack)
    assert not without_row["importable"]
    assert "1.8 twin" in without_row["refusal"]
    assert without_row["token"]["marker_offset"] == first


# The shape gate


def test_a_marked_pack_needs_a_row(tmp_path):
    pack = write_fconst_pack(tmp_path / "p", MODEL, marked=True)
    for flags in [(), ("--allow-incomplete",)]:
        assert_refused(pack, "256/4/3", "1.8 twin", "npu-pack twin --pack-1-8", flags=flags)


def hollow_marked_pack(pack, spec):
    """A sparse Token file of a real model's size, with only its anchors and markers."""

    def size(rows, cols, subvolume=2176):
        return rows // 64 * subvolume * 2 * (cols // 128 + 1)

    hidden, envelope = spec.hidden, 64 + 2 * spec.hidden
    marker = envelope + size((spec.heads + 2 * spec.kv_heads) * spec.head_dim, hidden)
    post = marker + 4 * spec.heads + size(hidden, hidden)
    stride = post + envelope + size(spec.ffn, hidden, 4288) + 64 + size(hidden, spec.ffn)
    packs.write_configs(pack, spec)
    with (pack / TOKEN_1_9).open("wb") as file:
        for start in range(0, (spec.layers + 1) * stride, stride):
            for at, data in [(0, b"\x28\x37"), (marker, b"\0\0\x7f\xff" * 32), (post, b"\x28\x37")]:
                os.pwrite(file.fileno(), data, start + at)
        file.truncate(spec.layers * stride + envelope)
    return pack


def test_granite_stays_refused(tmp_path):
    spec = Spec(4096, 12800, 40, 32, 8, 128, 100352, model_type="granite")
    assert_refused(hollow_marked_pack(tmp_path / "p", spec), "4096/32/40", "1.8 twin")


def test_llama_2_does_not_pass_as_mistral(tmp_path):
    spec = Spec(4096, 11008, 32, 32, 32, 128, 32000)
    assert_refused(hollow_marked_pack(tmp_path / "p", spec), "Mistral", 2297856, 9191424)


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        (3, ENVELOPE - 64, ["below the envelope's size", ENVELOPE - 64, ENVELOPE]),
        (3, FIRST_CODES + 64, ["to be equal, and in layer 0"]),
        (3, 4_000_000_000, ["past the end of k"]),
        (4, 2, ["span 52224", 78336]),
        (5, 2, ["shift 52224", 26112]),
    ],
)
def test_the_second_gate(tmp_path, field, value, words):
    row = true_row(MODEL)
    row[field] = value
    pack = write_fconst_pack(tmp_path / "p", MODEL, marked=True)
    assert_refused(pack, "rules.txt, line 2", *words, flags=rules_flag(tmp_path, row))


def test_the_second_gate_looks_at_every_layer(tmp_path):
    model = make_model(Spec())
    model.matrices["model.layers.2.self_attn.v_proj"].bias = np.ones(128, np.float32)
    pack = write_fconst_pack(tmp_path / "p", model, marked=True)
    assert_refused(pack, "in layer 2", flags=rules_flag(tmp_path, true_row(model)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_rules_as_windows_saves_them(tmp_path, encoding):
    pack = write_fconst_pack(tmp_path / "p", MODEL, marked=True)
    flag, path = rules_flag(tmp_path, true_row(MODEL))
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert report("info", pack, flag, path)["importable"]


def test_an_unmarked_file_must_show_its_order(tmp_path):
    pack = write_fconst_pack(tmp_path / "p", MODEL)
    (pack / TOKEN_1_8).rename(pack / TOKEN_1_9)
    assert_refused(pack, "whether q or k comes first")
    shutil.copy(pack / TOKEN_1_9, pack / TOKEN_1_9.replace("aie2", "aie4"))
    assert_refused(pack, "2 Token files", TOKEN_1_9)


def test_a_variable_stride(tmp_path):
    token = write_fconst_pack(tmp_path / "p", MODEL, marked=True) / TOKEN_1_9
    stride = report("info", token.parent)["token"]["stride"]
    data = token.read_bytes()
    token.write_bytes(data[:stride] + bytes(640) + data[stride:])
    assert_refused(token.parent, "variable stride", stride, stride + 640)


# Damage and other refusals


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("keep", [0.001, 0.4, 0.9, -1])
def test_a_cut_file(tmp_path, marked, keep):
    pack = write_fconst_pack(tmp_path / "p", MODEL, marked)
    token = next(pack.glob("*.fconst"))
    size = token.stat().st_size - 1 if keep < 0 else int(token.stat().st_size * keep)
    os.truncate(token, size)
    flags = rules_flag(tmp_path, true_row(MODEL))
    assert_refused(pack, "cut short", size, flags=flags)
    assert "cut short" in refusal("info", pack, *flags)


@pytest.mark.parametrize(
    ("offset", "data", "words"),
    [
        (0, b"\0\0", ["anchor at offset 0"]),
        (ENVELOPE + 100, b"\x01", ["k_proj.weight", f"offset {ENVELOPE + 100}"]),
        (FIRST_CODES + 2070, b"\x01", ["k_proj.weight", "padding", FIRST_CODES + 2070]),
        (FIRST_CODES + 2114, b"\xc0\x7f", ["k_proj.weight", "not finite", FIRST_CODES + 2114]),
    ],
)
def test_damage_is_named_with_its_offset(tmp_path, offset, data, words):
    pack = write_fconst_pack(tmp_path / "p", MODEL)
    patch(pack / TOKEN_1_8, offset, data)
    assert_refused(pack, *words)


@pytest.mark.parametrize("name", [TOKEN_1_8, "model.onnx.data"])
def test_an_unfinished_download(tmp_path, name):
    pack = write_fconst_pack(tmp_path / "p", MODEL)
    zeros = 30_001 if name == TOKEN_1_8 else 300_001
    patch(pack / name, -zeros, bytes(zeros))
    assert_refused(pack, name, "unfinished download")


def test_a_lost_anchor_and_a_wrong_geometry(tmp_path):
    pack = write_fconst_pack(tmp_path / "p", MODEL)
    stride = report("info", pack)["token"]["stride"]
    edit_json(pack / "config.json", use_qk_norm=True)
    assert_refused(pack, "use_qk_norm")
    patch(pack / TOKEN_1_8, 2 * stride + 10, b"\x01")
    assert_refused(pack, f"anchor at offset {2 * stride}")
    edit_json(pack / "config.json", intermediate_size=320)
    assert_refused(pack, "intermediate_size is 320", "multiples of 128")


def test_a_bias_without_a_place_is_a_gap(tmp_path):
    model = make_model(Spec())
    model.matrices["model.layers.1.mlp.up_proj"].bias = np.ones(384, np.float32)
    pack = write_fconst_pack(tmp_path / "p", model)
    name = "model.layers.1.mlp.up_proj.bias"
    assert_refused(pack, name)
    assert [line.split(":")[0] for line in report("info", pack)["incomplete"]] == [name]

    container = imported(pack, "--allow-incomplete")
    assert_exact(container, MODEL)
    assert container.config["q4nx_source"]["incomplete"] == 1
    assert name in (tmp_path / "p-out" / "npu-pack.json").read_text()


def test_a_head_must_be_what_the_pack_declares(tmp_path):
    pack = write_fconst_pack(tmp_path / "unrelated", replace(MODEL, spec=TIED.spec))
    assert_refused(pack, "lm_head.weight", "does not correlate")
    assert "lm_head.weight" not in imported(pack, "--allow-incomplete").header

    pack = write_fconst_pack(tmp_path / "doubled", replace(TIED, embedding=TIED.embedding * 2))
    assert_refused(pack, "scale 2.000", flags=("--allow-incomplete",))


def test_declarations(tmp_path):
    pack = write_fconst_pack(tmp_path / "p", MODEL)
    q, k = (f"/model/layers.0/attn/{name}_proj/MatMulNBits" for name in "qk")
    packs.declare(pack, {q: 128, k: 128}, N=256, K=256)
    (pack / "cache" / "other_meta.json").write_text("{")
    found = report("info", pack)
    assert found["importable"]
    assert found["declared"] == {"operations": 2, "contradictions": 1}
    assert any("k_proj" in notice and "128" in notice for notice in found["notices"])

    packs.declare(pack, {q: 128, k: 32})
    assert_refused(pack, "1 at 128, 1 at 32")
    packs.declare(pack, {q: 128}, bits=8)
    assert_refused(pack, "8 bits")
