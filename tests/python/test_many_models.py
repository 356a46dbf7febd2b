"""`diff`, `list`, `import --install`, tags as names, and the model card."""

import json
from pathlib import Path

import pytest
from containers import edit_json
from fastflowlm import lay_out
from hf_folder import checkpoint
from program import refusal, report, run
from raw_files import Q4_1, Tensor, tiny_model


def differences(*args):
    return [(row["kind"], row["subject"]) for row in report("diff", *args, status=1)["differences"]]


def test_diff_finds_each_kind_of_difference_and_no_other(tmp_path):
    model, name = checkpoint("llama"), "model.layers.1.mlp.up_proj.weight"
    first = model.save(tmp_path / "first")
    assert report("diff", first, model.save(tmp_path / "same", "F32"))["differences"] == []

    model.tensors[name][500, 7] += 1 / 64
    second = model.save(tmp_path / "second")
    assert differences(first, second) == [("weights", name)]
    edit_json(second / "config.json", lambda config: config.update(rope_theta=1e4))
    (second / "chat_template.jinja").write_text("another")
    edit_json(
        second / "tokenizer.json", lambda tokenizer: tokenizer["model"].update(merges=["t h"])
    )
    found = differences(first, second)
    assert {
        ("arithmetic", "config.json"),
        ("text", "chat template"),
        ("text", "tokenizer.json"),
    } < set(found)
    said = run("diff", first, second, status=1).stdout
    assert "rope_theta" in said and "the source" not in said
    assert ("arithmetic", "family") in differences(
        first, checkpoint("qwen35").save(tmp_path / "other")
    )


def test_a_directory_is_the_same_as_its_export(tmp_path):
    run("import", checkpoint("qwen3").save(tmp_path / "source"), "-o", tmp_path / "packed")
    run("export", tmp_path / "packed", "-o", tmp_path / "back", "--dtype", "f32")
    assert report("diff", tmp_path / "packed", tmp_path / "back")["same"]
    assert {kind for kind, _ in differences(tmp_path / "packed", tmp_path / "source")} == {
        "weights"
    }


@pytest.fixture
def flm(tmp_path):
    return lay_out(tmp_path)


@pytest.fixture
def tune(tmp_path):
    return tiny_model(matrix_type=Q4_1).write(tmp_path / "tune.gguf")


def test_import_installs_and_the_tag_then_names_the_model(flm, tune, tmp_path):
    assert report("list", env=flm.env)["installed"] == []
    made = report("import", tune, "--install", "mine", env=flm.env)
    assert made["install"]["tag"] == "mine:0.6b" and made["output"] == made["install"]["directory"]
    assert sorted(path.name for path in flm.root.iterdir()) == [
        "model_list.json",
        "models",
        "xclbins",
    ]
    (row,) = report("list", env=flm.env)["installed"]
    assert (row["tag"], row["base"], row["source"]) == ("mine:0.6b", "qwen3:0.6b", "tune.gguf")
    for tag in "mine", "mine:0.6b":
        assert (
            report("run", tag, "--tokens", 1, "-n", 2, env=flm.env)["ids"]
            == report("run", made["output"], "--tokens", 1, "-n", 2)["ids"]
        )
    assert report("info", "qwen3:0.6b", env=flm.env)["format"] == "q4nx"
    run("info", "other", env=flm.env, status=4)

    run("import", tune, "--install", "mine:0.6b", "-o", tmp_path / "out", env=flm.env, status=2)
    assert not (tmp_path / "out").exists()
    assert (
        "flm run mine:2"
        in run("import", tune, "--install", "mine:2", "-o", tmp_path / "out", env=flm.env).stdout
    )
    assert "could be" in run("info", "mine", env=flm.env, status=2).stderr


def test_an_import_that_cannot_be_installed_is_kept(flm, tmp_path):
    source = checkpoint("llama").save(tmp_path / "source")
    message = report("import", source, "--install", "mine", env=flm.env, status=3)["error"][
        "message"
    ]
    kept = Path(message.split("npu-pack install ")[-1].split()[0])
    assert report("verify", kept, "--against", source)["ok"]


def test_the_bases():
    bases = {base["tag"]: base for base in report("list", "--bases")["bases"]}
    assert bases["qwen3:4b"]["geometry"]["hidden_size"] == 2560
    assert all(tag in run("list", "--bases").stdout for tag in bases)


def test_the_card_never_replaces_a_readme_of_the_users(tmp_path):
    model, card = tiny_model(matrix_type=Q4_1), tmp_path / "out/README.md"
    for licence in "mit", "a `b`\n# c":
        model.keys["general.license"] = licence
        run("import", model.write(tmp_path / "m.gguf"), "-o", card.parent, "--force")
    assert "`a 'b'\\x0a# c`" in card.read_text().lower() and "`m.gguf`" in card.read_text()
    card.write_text("mine")
    for _ in range(2):
        run("import", tmp_path / "m.gguf", "-o", card.parent, "--force")
        assert [path.read_text() for path in card.parent.glob("README*")] == ["mine"]
    assert "README.md" not in json.loads((card.parent / "npu-pack.json").read_text())["files"]


def test_a_dry_run_lists_tensors_only_if_asked(tune):
    assert "up_proj" not in run("import", tune, "-n").stdout
    assert "up_proj" in run("import", tune, "-n", "--tensors").stdout


def test_lattice_types_get_one_message(tmp_path):
    model = tiny_model(matrix_type=Q4_1, width=256)
    for name, tensor in model.tensors.items():
        if len(tensor.dims) == 2:
            model.tensors[name] = Tensor(
                tensor.dims, 16, b"\1" * (tensor.dims[0] * tensor.dims[1] // 256 * 66)
            )
    message = refusal("import", model.write(tmp_path / "m.gguf"), "-n")
    assert "IQ2_XXS" in message and "Q8_0" in message and "\n" not in message
