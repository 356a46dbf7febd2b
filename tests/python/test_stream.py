"""The command `stream`, and what `verify` finds in images."""

import json
import shutil

import gguf
import numpy as np
import pytest
from containers import edit_json
from program import refusal, report, run
from ternary_formats import files_of, flip_bits

INDEX = "npu-pack-images.json"
UP = "blk_0_ffn_up_weight"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "m.gguf"
    run("sample", "-o", path, "--layers", 1)
    return path


@pytest.fixture
def model(source, tmp_path):
    run("import", source, "-o", tmp_path / "m")
    return tmp_path / "m"


def config_of(model):
    return json.loads((model / "config.json").read_text())


def configure(model, **keys):
    edit_json(model / "config.json", lambda config: config.update(keys))


def problems(model):
    return {p["tensor"]: p["message"] for p in report("verify", model, status=1)["problems"]}


def test_the_config_names_the_newest_layout(model):
    for layout, name, version in [("pb16i", "pb16i", 4), ("t2s1", "t2s", 5), ("t2s2", "t2s", 6)]:
        result = report("stream", model, "--layout", layout)
        keys = {k: v for k, v in config_of(model).items() if "layout" in k or k.endswith("_dir")}
        assert keys == {
            "q4nx_weight_layout": name,
            "q4nx_weight_layout_version": version,
            f"q4nx_{name}_dir": str(model.resolve() / layout),
        }
        images = files_of(model / layout)
        assert result["bytes"] == sum(map(len, images.values())) - len(images[INDEX])
        assert result["images"] == sum(shape["images"] for shape in result["shapes"]) == 7
        assert "closed kernels" in result["engine_needs"][0]
    checked = report("verify", model)["images"]
    assert [(x["layout"], x["compared"]) for x in checked] == [
        ("t2s2", 7),
        ("t2s1", 7),
        ("pb16i", 7),
    ]


def test_the_summary_fits_a_terminal_and_a_dry_run_writes_nothing(model):
    before = files_of(model)
    lines = run("stream", model, "--dry-run").stdout.splitlines()
    assert files_of(model) == before
    assert max(len(line) for line in lines if str(model) not in line) <= 80
    assert "closed kernels" in run("stream", model).stdout


def test_restreaming_gives_the_bytes_of_streaming(model, tmp_path):
    direct = {}
    for layout in ("pb16i", "t2s1", "t2s2"):
        run("stream", model, "--layout", layout)
        direct[layout] = files_of(model / layout)
        (model / layout).rename(tmp_path / layout)
    for old, new in [("pb16i", "t2s2"), ("t2s2", "t2s1"), ("t2s1", "pb16i")]:
        assert not report("stream", model, "--layout", new, "--from", tmp_path / old)["notices"]
        assert files_of(model / new) == direct[new]


def test_restreaming_someone_elses_directory(model, tmp_path):
    """It has no container that we can read, no checksums, and its images lie elsewhere."""
    run("stream", model)
    expected = files_of(model / "t2s2")
    run("stream", model, "--layout", "t2s1")
    images, theirs = (model / "t2s1").rename(tmp_path / "images"), tmp_path / "theirs"
    (images / INDEX).unlink()
    theirs.mkdir()
    (theirs / "config.json").write_text('{"q4nx_sealed_wide_rows": 64}')
    assert "--from-layout" in refusal("stream", theirs, "--from", images)

    configure(
        theirs, q4nx_weight_layout="t2s", q4nx_weight_layout_version=5, q4nx_t2s_dir=str(images)
    )
    assert report("stream", theirs, "--from", images)["source_layout"] == "t2s1"
    assert {**files_of(theirs / "t2s2"), INDEX: b""} == {**expected, INDEX: b""}
    assert config_of(theirs)["q4nx_sealed_wide_rows"] == 64

    wrong = report("stream", model, "--force", "--from", images, "--from-layout", "t2s2")
    assert "does not hold the container's weights" in wrong["notices"][0]
    assert "order of t2s1" in problems(model)[UP]


def test_restreaming_refuses_what_is_damaged_or_missing(model):
    run("stream", model, "--layout", "pb16i")
    images = model / "pb16i"
    assert "source and the output" in refusal(
        "stream", model, "--layout", "pb16i", "--from", images, "--force", status=2
    )
    assert "not t2s1" in refusal("stream", model, "--from", images, "--from-layout", "t2s1")
    flip_bits(images / f"{UP}.ref", 0)
    assert f"{UP}.pb16i or its .ref file has changed" in refusal("stream", model, "--from", images)
    (images / f"{UP}.pb16i").unlink()
    assert "is missing" in refusal("stream", model, "--from", images)
    (images / INDEX).unlink()
    assert UP in refusal("stream", model, "--from", images)
    assert "no .pb16i or .t2s files" in refusal("stream", model, "--from", model)
    refusal("stream", model, "--from", model / "nowhere", status=4)
    assert not (model / "t2s2").exists()
    assert report("stream", model, "--from", images, "--allow-incomplete")["images"] == 6


@pytest.mark.parametrize(("layout", "extension"), [("t2s2", ".t2s"), ("pb16i", ".pb16i")])
def test_one_changed_bit_is_named(model, layout, extension):
    run("stream", model, "--layout", layout)
    head = "head_t0_weight"  # its second half is padding
    for stem, suffix, offset in [
        (UP, extension, 0),
        (UP, extension, 300_001),
        (UP, extension, -1),
        (UP, ".ref", 7),
        (UP, ".ref", -1),
        (head, extension, -200),
        (head, ".ref", -3),
    ]:
        flip_bits(model / layout / (stem + suffix), offset)
        assert list(problems(model)) == [stem]
        flip_bits(model / layout / (stem + suffix), offset)
    assert report("verify", model)["ok"]


def test_without_checksums_the_chunks_show_the_damage(model):
    run("stream", model)
    images = model / "t2s2"
    (images / INDEX).unlink()
    assert "no checksums" in report("verify", model)["notices"][0]
    flip_bits(images / f"{UP}.t2s", 2048)
    flip_bits(images / "head_t0_weight.t2s", -200, 0x01)
    flip_bits(images / "blk_0_attn_gate_weight.ref", -1)
    (images / "blk_0_ffn_gate_weight.t2s").write_bytes(b"\xff" * 557056)
    (images / "blk_0_ffn_down_weight.t2s").write_bytes(bytes(2176))
    (images / "blk_0_ssm_out_weight.ref").unlink()
    (images / "blk_0_attn_qkv_weight.t2s").unlink()
    found = problems(model)
    assert "row 0 of model.layers.0.mlp.up_proj.weight" in found[UP]
    assert "is padding" in found["head_t0_weight"]
    assert "has mode 1" in found["blk_0_attn_gate_weight"]
    assert "reserved code" in found["blk_0_ffn_gate_weight"]
    assert "has 2176 bytes; expected 557056" in found["blk_0_ffn_down_weight"]
    assert "no side table" in found["blk_0_ssm_out_weight"]
    assert "missing" in found["blk_0_attn_qkv_weight"]


def test_a_wrong_version_in_the_config_is_found(model):
    run("stream", model, "--layout", "t2s1")
    configure(model, q4nx_weight_layout_version=6)
    assert "holds t2s1 images" in problems(model)["config.json"]
    (model / "t2s1" / INDEX).unlink()
    assert "order of t2s1" in problems(model)[UP]
    edit_json(model / "config.json", lambda config: config.pop("q4nx_weight_layout_version"))
    assert "absent" in problems(model)["config.json"]


def test_a_moved_directory_is_noticed_and_repaired(model):
    run("stream", model, "--layout", "t2s1")
    (model / "t2s1" / "mine.t2s").touch()
    moved = model.rename(model.with_name("möved here"))
    assert "stale" in report("verify", moved)["notices"][0]
    assert not report("stream", moved)["written"]
    assert f'"{moved.resolve()}/t2s1"' in (moved / "config.json").read_text()
    assert not report("verify", moved)["notices"]
    assert "escapes" in refusal("stream", moved.rename(model.with_name('a"b')))


def add_plan(model):
    (model / "plan.json").write_text('{"kernels": {"tag": "_t2s"}}')


def add_kernel(model, suffix="_t2s_m16.elf"):
    (model / "kernels-m16").mkdir(exist_ok=True)
    (model / "kernels-m16" / f"full_i8_G_K1024_N2048{suffix}").touch()


def add_sealed_key(model):
    configure(model, q4nx_t2s_sealed_elf="all_t2s_m16.elf")


@pytest.mark.parametrize(
    ("add_v1", "subject"),
    [(add_plan, "plan.json"), (add_kernel, "kernels-m16"), (add_sealed_key, "config.json")],
)
def test_an_image_never_meets_a_kernel_of_another_version(model, add_v1, subject):
    run("stream", model)
    add_v1(model)
    assert list(problems(model)) == [subject]
    before = files_of(model)
    assert subject in refusal("stream", model, "--force")
    assert files_of(model) == before
    run("stream", model, "--layout", "t2s1")
    assert report("verify", model)["ok"]


def test_kernels_of_both_versions_may_lie_together(model, source):
    add_kernel(model)
    assert "no counterpart" in refusal("import", source, "-o", model, "--force", "--stream", "t2s2")
    add_kernel(model, "_t2s2_m16.elf")
    assert report("stream", model)["kernels"]["found"]


def test_a_sealed_kernel_of_any_name_stays_with_its_version(model):
    run("stream", model, "--layout", "t2s1")
    configure(model, q4nx_t2s_sealed_elf="sealed.elf")
    assert "q4nx_t2s_sealed_elf" in refusal("stream", model)
    assert "ignores" in report("stream", model, "--layout", "pb16i")["notices"][0]
    assert "q4nx_t2s_sealed_elf" in refusal("stream", model)


def test_force_replaces_only_our_files(model, source):
    (model / "t2s2").mkdir()
    (model / "t2s2" / "notes.txt").write_text("mine")
    run("stream", model)
    (model / "t2s2" / "mine.t2s").write_text("mine too")
    whole = files_of(model)
    flip_bits(model / "t2s2" / f"{UP}.t2s", 0)
    assert "--force" in refusal("stream", model, status=2)
    run("stream", model, "--force")
    assert files_of(model) == whole
    assert report("verify", model)["ok"]
    run("import", source, "-o", model, "--force")
    assert files_of(model / "t2s2") == {"notes.txt": b"mine", "mine.t2s": b"mine too"}
    assert "q4nx_weight_layout" not in config_of(model)


def edited_sample(path, name, change):
    """A TQ2_0 sample in which `change` has had the bytes of one tensor."""
    run("sample", "-o", path, "--arch", "llama", "--layers", 1, "--type", "tq2_0")
    reader = gguf.GGUFReader(path, "r+")
    change(next(tensor.data for tensor in reader.tensors if tensor.name == name))
    reader.data.flush()
    return path


def test_scales_that_no_image_holds_are_refused_and_leave_nothing(tmp_path):
    def widen(rows):
        rows[70, 64:66] = np.array([0x0401], "<u2").view(np.uint8)

    source = edited_sample(tmp_path / "m.gguf", "blk.0.ffn_up.weight", widen)
    assert "row 70" in refusal("import", source, "-o", tmp_path / "m", "--stream", "t2s2")
    assert [path.name for path in tmp_path.iterdir()] == ["m.gguf"]
    run("import", source, "-o", tmp_path / "m")
    before = sorted((tmp_path / "m").iterdir())
    assert "mlp.up_proj.weight: row 70" in refusal("stream", tmp_path / "m")
    assert sorted((tmp_path / "m").iterdir()) == before


def test_mode_1_on_a_one_plane_kernel_is_a_warning(tmp_path):
    def spread(rows):
        rows[9].reshape(4, 66)[:, 64:] = np.array(
            [[0x2001], [0x33FF], [0x33FF], [0x33FF]], "<u2"
        ).view(np.uint8)

    source = edited_sample(tmp_path / "m.gguf", "blk.0.ffn_up.weight", spread)
    result = report("import", source, "-o", tmp_path / "m", "--stream", "t2s2")
    assert any(f"{UP} has mode 1" in notice for notice in result["notices"])
    assert (tmp_path / "m" / "t2s2" / f"{UP}.ref").read_bytes()[-1] == 1


def test_a_shape_without_geometry_is_refused_by_name(tmp_path):
    run("sample", "-o", tmp_path / "m.gguf", "--shape", "4b", "--layers", 1)
    message = refusal("import", tmp_path / "m.gguf", "-o", tmp_path / "m", "--stream", "t2s2")
    assert all(word in message for word in ("mlp.up_proj", "9728", "o_proj", "2560", "1024"))
    assert "attn_qkv" not in message
    assert not (tmp_path / "m").exists()


def test_what_is_no_ternary_directory_is_refused(model, source, tmp_path):
    assert "import" in refusal("stream", source)
    assert "t2s1" in refusal("stream", model, "--layout", "t2s3", status=2)
    refusal("stream", tmp_path / "nowhere", status=4)
    assert "config.json" in refusal("stream", tmp_path)
    shutil.rmtree(model)
    run("sample", "-o", tmp_path / "plain.gguf", "--arch", "llama", "--layers", 1)
    run("import", tmp_path / "plain.gguf", "-o", model, "--target", "flm")
    assert "not ternary" in refusal("stream", model)
