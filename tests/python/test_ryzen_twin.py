"""Measuring a 1.9 pack against its 1.8 twin."""

import os

import pytest
from program import refusal, report, run
from ryzen_imports import patch, rules_flag
from ryzen_packs import TOKEN_1_8, TOKEN_1_9, Spec, make_model, true_row, write_fconst_pack

FIELDS = ["hidden", "heads", "layers", "prefix", "n_tiles", "rot", "tile"]
MODEL = make_model(Spec())


def write_pair(folder, model):
    plain = write_fconst_pack(folder / "1.8", model)
    marked = write_fconst_pack(folder / "1.9", model, marked=True)
    return "twin", "--pack-1-8", plain, "--pack-1-9", marked


@pytest.fixture
def twin(tmp_path):
    return write_pair(tmp_path, MODEL)


def flip(path, *offsets):
    data = path.read_bytes()
    for offset in offsets:
        patch(path, offset, bytes([data[offset] ^ 1]))


def test_measures_and_prints_the_row(tmp_path, twin):
    found = report(*twin, "--controls")
    assert [found[field] for field in FIELDS] == true_row(MODEL)
    assert found["residual_bytes"] == 0
    token = (tmp_path / "1.9" / TOKEN_1_9).read_bytes()
    marker = b"\x00\x00\x7f\xff" * 4
    assert found["header_off"] == token.index(marker)
    assert found["header_off"] + 2 * found["stride_1_9"] == token.rindex(marker)
    assert [c["layer_residual_bytes"] > 100 for c in found["controls"]] == [True] * 3
    assert " ".join(map(str, true_row(MODEL))) in run(*twin).stdout.splitlines()


def test_the_prefix_is_measured_and_not_computed(tmp_path):
    model = make_model(Spec())
    for layer in range(3):
        for name in "qkv":
            model.matrices[f"model.layers.{layer}.self_attn.{name}_proj"].codes[:8, :5] = 3
    assert report(*write_pair(tmp_path, model))["prefix"] == true_row(MODEL)[3] + 20


def test_moved_bytes_that_start_alike(tmp_path):
    model = make_model(Spec())
    for name in "qk":
        model.matrices[f"model.layers.0.self_attn.{name}_proj"].codes[:2, 0] = 3
    found = report(*write_pair(tmp_path, model))
    assert [found[field] for field in FIELDS] == true_row(MODEL)
    assert f"first differ at offset {found['prefix'] + 1}" in found["notices"][0]


def test_a_built_in_row_is_compared_as_a_permutation(tmp_path):
    """Qwen2.5-0.5B's attention with a small MLP; its row is spelt 16 2 34816."""
    model = make_model(Spec(896, 128, 24, 14, 2, 64, 64, biases=True, model_type="qwen2"))
    twin = write_pair(tmp_path, model)
    assert report(*twin, "--check-row")["row"] == "896 14 24 1856 8 1 69632"
    assert report("info", twin[-1])["importable"]


def test_residuals_of_layers_and_tail(tmp_path, twin):
    token = tmp_path / "1.9" / TOKEN_1_9
    stride = report(*twin)["stride_1_9"]
    flip(token, stride + 6000, 2 * stride + 200_000, 3 * stride + 5000)
    found = report(*twin)
    assert [found[f"{part}residual_bytes"] for part in ("layer_", "tail_", "")] == [2, 1, 3]

    flip(token, *range(stride + 7000, stride + 7000 + found["residual_limit"] - 2))
    assert f"the limit is {found['residual_limit']}" in refusal(*twin)


def test_a_head_stored_another_way_does_not_count(tmp_path):
    twin = write_pair(tmp_path, make_model(Spec(hidden=512)))
    other = make_model(Spec(hidden=512, head_block=32))
    write_fconst_pack(tmp_path / "1.9", other, marked=True)
    found = report(*twin)
    assert found["layer_residual_bytes"] == 0
    assert found["tail_residual_bytes"] > found["residual_limit"]
    assert found["surplus_bytes"] == 4 * (2560 + 40 * 512 - 5 * 4352)


def test_check_row(tmp_path, twin):
    row = true_row(MODEL)
    assert report(*twin, "--check-row", *rules_flag(tmp_path, row))["check_row"]["ok"]
    assert "no row for 256/4/3" in run(*twin, "--check-row", status=1).stderr

    late = rules_flag(tmp_path, [*row[:3], row[3] + 64, *row[4:]])
    message = " ".join(run(*twin, "--check-row", *late, status=1).stderr.split())
    assert f"prefix is {row[3] + 64} in the row, and measures {row[3]}" in message

    wide = rules_flag(tmp_path, [*row[:6], 2 * row[6]])
    mismatches = report(*twin, "--check-row", *wide, status=1)["check_row"]["mismatches"]
    assert [(m["field"], m["row"], m["measured"]) for m in mismatches] == [
        ("shift", 2 * row[6], row[6]),
        ("span", 6 * row[6], 3 * row[6]),
    ]

    exchanged = rules_flag(tmp_path, [*row[:5], row[6], row[5]])
    assert "rot and tile exchanged" in refusal(*twin, "--check-row", *exchanged)


def test_pairs_that_are_not_twins(tmp_path, twin):
    plain, marked = twin[2], twin[4]
    assert "exchange the two" in refusal("twin", "--pack-1-8", marked, "--pack-1-9", plain)
    assert "needs no twin" in refusal("twin", "--pack-1-8", plain, "--pack-1-9", plain)
    assert "has no dd_metastate" in refusal("twin", "--pack-1-8", tmp_path, "--pack-1-9", marked)
    assert "does not exist" in refusal(*twin[:4], tmp_path / "absent", status=4)
    assert "--pack-1-9" in refusal(*twin[:3], status=2)

    flip(plain / TOKEN_1_8, 20_000)
    assert "no rotation" in refusal(*twin)
    flip(plain / TOKEN_1_8, 200_000)
    assert "offset 200000" in refusal(*twin)
    os.truncate(marked / TOKEN_1_9, (marked / TOKEN_1_9).stat().st_size - 1)
    assert "cut short" in refusal(*twin)
