"""`install`, on a scratch FastFlowLM."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from containers import edit_json
from fastflowlm import BASE_ENTRY, BASE_NAME, STOCK_LIST, lay_out
from program import report, run
from raw_files import Q4_1, TQ2_0, tiny_model


@pytest.fixture
def flm(tmp_path):
    return lay_out(tmp_path)


@pytest.fixture
def tune(tmp_path):
    def import_tune(*flags, matrix_type=Q4_1, **shape):
        source = tiny_model(matrix_type=matrix_type, **shape).write(tmp_path / "tune.gguf")
        run("import", source, "-o", tmp_path / "tune", "--force", *flags)
        return tmp_path / "tune"

    return import_tune


def snapshot(*folders):
    paths = [path for folder in folders for path in folder.rglob("*")]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def install(flm, *args):
    return report("install", *args, env=flm.env)


def refused(flm, *args, status=3):
    """The message of an install that must fail and change nothing."""
    before = snapshot(flm.root, flm.share)
    message = report("install", *args, env=flm.env, status=status)["error"]["message"]
    assert snapshot(flm.root, flm.share) == before
    return message


def test_fastflowlm_finds_all_that_it_looks_for(flm, tune):
    source = tune()
    before = snapshot(flm.share, flm.base, source)
    done = install(flm, source, "--as", "mine")
    assert snapshot(flm.share, flm.base, source) == before
    assert (done["tag"], done["base"]) == ("mine:0.6b", "qwen3:0.6b")

    # The steps of FastFlowLM's own search, under the environment that we print.
    models = json.loads(Path(done["environment"]["FLM_CONFIG_PATH"]).read_text())["models"]
    entry = models.pop("mine")["0.6b"]
    assert models == STOCK_LIST["models"]
    plain = {"family": "qwen3-it", "think": False, "think_toggleable": False}
    assert (entry["url"], entry["file_url"]) == ("", "")
    assert entry["details"] == BASE_ENTRY["details"] | plain
    folder = flm.root / "models" / entry["name"]
    assert set(BASE_ENTRY["files"]) <= set(entry["files"])
    assert all((folder / name).is_file() for name in entry["files"])
    assert (folder / "model.q4nx").samefile(source / "model.q4nx")
    assert (folder / "vision_weight.q4nx").resolve() == flm.base / "vision_weight.q4nx"
    kernels = Path(done["environment"]["FLM_XCLBIN_PATH"]) / "xclbins"
    assert (kernels / entry["name"] / "layer.xclbin").read_text() == BASE_NAME
    assert (kernels / "Llama-3.2-1B-NPU2" / "layer.xclbin").is_file()

    config = json.loads((folder / "config.json").read_text())
    assert config["flm_version"] == entry["flm_min_version"] == "0.9.77"
    assert (config["addr_qk"], config["rope_theta"]) == (9216, 10000)
    assert config["vision_model_weight"] == "vision_weight.q4nx"
    assert report("verify", folder)["ok"]


def test_the_command_to_run_is_printed(flm, tune):
    printed = run("install", tune(), "--as", "mine:big", env=flm.env).stdout
    assert f"export FLM_CONFIG_PATH={flm.root}/model_list.json\n" in printed
    assert printed.endswith("  flm run mine:big\n")


def test_other_entries_are_kept_and_new_stock_ones_taken_in(flm, tune):
    install(flm, tune(), "--as", "first:1b")
    edited = json.loads((flm.root / "model_list.json").read_text())
    edited["models"]["by-hand"] = {"1b": {"name": "Hand"}}
    (flm.root / "model_list.json").write_text(json.dumps(edited), encoding="utf-8-sig")
    upgraded = {"0.6b": BASE_ENTRY | {"default_context_length": 99}}
    newer = {"models": STOCK_LIST["models"] | {"qwen3": upgraded, "new": {"2b": {"name": "N"}}}}
    (flm.share / "model_list.json").write_text(json.dumps(newer))
    install(flm, tune(), "--as", "second:1b")
    models = flm.models()
    assert models.pop("second")["1b"]["default_context_length"] == 99
    assert models.pop("first")["1b"]["name"] == edited["models"]["first"]["1b"]["name"]
    assert models == newer["models"] | {"by-hand": edited["models"]["by-hand"]}


def test_a_list_and_kernels_of_the_users_own_are_used_in_place(flm, tune, tmp_path):
    own = shutil.copytree(flm.share, tmp_path / "own")
    flm.env |= {"PATH": "", "HOME": "", "FLM_MODEL_PATH": str(flm.root)}
    flm.env |= {"FLM_CONFIG_PATH": f"{own}/model_list.json", "FLM_XCLBIN_PATH": f"{own}/xclbins/"}
    assert install(flm, tune(), "--as", "mine:1b")["environment"] == {}
    name = json.loads((own / "model_list.json").read_text())["models"]["mine"]["1b"]["name"]
    assert (own / "xclbins" / name).samefile(own / "xclbins" / BASE_NAME)
    assert [path.name for path in flm.root.iterdir()] == ["models"]


def test_the_stock_list_is_never_written_even_if_named(flm, tune):
    flm.env |= {"PATH": "", "FLM_CONFIG_PATH": f"{flm.share}/model_list.json"}
    flm.env |= {"FLM_XCLBIN_PATH": str(flm.share)}
    before = snapshot(flm.share)
    assert len(install(flm, tune(), "--as", "mine")["environment"]) == 2
    assert snapshot(flm.share) == before


def test_what_is_official_is_never_replaced_or_removed(flm, tune):
    source = tune()
    for tag in "qwen3:0.6b", "qwen3", "llama3.2:1b":
        assert "official" in refused(flm, source, "--as", tag, "--force", status=2)
    assert "official" in refused(flm, "--remove", "qwen3:0.6b", status=2)
    (flm.root / "models" / "mine-1b-local" / "theirs").mkdir(parents=True)
    assert "did not make it" in refused(flm, source, "--as", "mine:1b", "--force", status=2)


@pytest.mark.parametrize("tag", ["../up:1b", "a:b:c", "a b", ":1b", ".a", "a/b", "x" * 64])
def test_a_tag_cannot_be_a_path(flm, tag):
    assert "not a tag" in refused(flm, flm.base, "--as", tag, status=2)


def test_force_replaces_only_our_own_files(flm, tune):
    folder = Path(install(flm, tune(), "--as", "a-b:c")["directory"])
    (folder / "notes.txt").write_text("mine")
    source = tune(matrix_type=1)
    assert "--force" in refused(flm, source, "--as", "a-b:c", status=2)
    assert "belongs to a-b:c" in refused(flm, source, "--as", "a:b-c", "--force", status=2)
    assert "did you mean a-b:c" in refused(flm, "--remove", "a:b-c", status=2)
    install(flm, source, "--as", "a-b:c", "--force")
    assert (folder / "model.q4nx").samefile(source / "model.q4nx")
    install(flm, "--remove", "a-b:c")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_remove_undoes_an_install(flm, tune):
    source = tune()
    install(flm, source, "--as", "first")
    before = snapshot(flm.root, source)
    install(flm, source, "--as", "second")
    assert install(flm, "--remove", "second")["tag"] == "second:0.6b"
    assert snapshot(flm.root, source) == before
    assert "not installed" in refused(flm, "--remove", "second:0.6b", status=2)


def test_another_shape_or_chunk_width_is_refused(flm, tune):
    as_qwen3 = "--as", "mine", "--base", "qwen3:0.6b"
    message = refused(flm, tune(width=512), *as_qwen3)
    assert "hidden_size: is 512; the base has 256" in message
    assert "fits no model" in refused(flm, tune(width=512), "--as", "mine")
    message = refused(flm, tune("--encoding", "q4_0"), *as_qwen3)
    assert "lm_head.weight: is [2,4608] I8; the base has [2,5120] I8" in message
    assert f"--like {flm.base}" in message
    assert "--target flm" in refused(flm, tune(matrix_type=TQ2_0), *as_qwen3)


def test_kernels_for_signed_codes_are_refused_to_unsigned_ones(flm, tune):
    stock = flm.share / "model_list.json"
    stock.write_text(stock.read_text().replace("Q4_1", "Q4_0"))
    assert "kernels read Q4_0" in refused(flm, tune(), "--as", "mine", "--base", "qwen3")


def test_what_is_missing_is_named(flm, tune):
    source = tune()
    assert "flm pull llama3.2:1b" in refused(flm, source, "--as", "mine", "--base", "llama3.2:1b")
    assert "flm list" in refused(flm, source, "--as", "mine", "--base", "qwen3:99b")
    assert "npu-pack import" in refused(flm, source.with_suffix(".gguf"), "--as", "mine")
    (flm.base / "vision_weight.q4nx").unlink()
    assert "vision_weight.q4nx" in refused(flm, source, "--as", "mine")
    shutil.rmtree(flm.share / "xclbins" / BASE_NAME)
    assert "kernels" in refused(flm, source, "--as", "mine")
    assert "model_list.json" in refused(flm, source, "--as", "mine", "--flm", source, status=4)


def test_the_bases_chat_template_stays_behind(flm, tune):
    source = tune()
    (source / "chat_template.jinja").unlink()
    (source / "npu-pack.json").unlink()
    (flm.base / "chat_template.jinja").write_text("the base's")
    stock = flm.share / "model_list.json"
    stock.write_text(stock.read_text().replace('"files": [', '"files": ["chat_template.jinja", '))
    done = install(flm, source, "--as", "mine")
    assert "chat_template.jinja" not in done["files"]
    assert not Path(done["directory"], "chat_template.jinja").exists()


def test_files_are_copied_from_another_file_system(flm, tune):
    if not Path("/dev/shm").is_dir():
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        done = install(flm, shutil.copytree(tune(), Path(other, "tune")), "--as", "mine")
    assert report("verify", done["directory"])["ok"]


@pytest.mark.parametrize(
    ("template", "family"),
    [
        ("{% if add_generation_prompt %}assistant\n{% endif %}", "qwen3-it"),
        ("<think>{% if add_generation_prompt %}assistant\n{% endif %}", "qwen3-it"),
        ("{% if add_generation_prompt %}assistant\n<think>\n{% endif %}", "qwen3-tk"),
        ("{% if add_generation_prompt and not enable_thinking %}<think>{% endif %}", "qwen3"),
    ],
)
def test_the_prompt_family_follows_the_template(flm, tmp_path, template, family):
    model = tiny_model()
    model.keys["tokenizer.chat_template"] = template
    run("import", model.write(tmp_path / "tune.gguf"), "-o", tmp_path / "tune")
    assert install(flm, tmp_path / "tune", "--as", "mine")["prompt_family"] == family
    assert flm.models()["mine"]["0.6b"]["details"]["family"] == family


def test_a_tune_inherits_no_arithmetic(flm, tune):
    arithmetic = {"rope_scaling": {"type": "linear", "factor": 2}, "sliding_window": 4}
    edit_json(flm.base / "config.json", lambda config: config.update(arithmetic))
    done = install(flm, tune(), "--as", "mine")
    config = json.loads(Path(done["directory"], "config.json").read_text())
    assert not config.keys() & arithmetic.keys()
    assert "rope_theta is 10000" in "\n".join(done["notices"])


def test_a_damaged_directory_is_not_installed(flm, tune):
    source = tune()
    damaged = bytearray((source / "model.q4nx").read_bytes())
    damaged[-1] ^= 1
    (source / "model.q4nx").write_bytes(damaged)
    assert "checksum" in refused(flm, source, "--as", "mine")
    (tune() / "tokenizer.json").write_text("{")
    assert "tokenizer.json" in refused(flm, source, "--as", "mine")


def test_the_settings_that_fastflowlm_needs_are_completed(flm, tune):
    source = tune()
    (source / "tokenizer_config.json").write_text('{"eos_token": {"content": "<|im_end|>"}}')
    done = install(flm, source, "--as", "mine")
    settings = json.loads(Path(done["directory"], "tokenizer_config.json").read_text())
    assert (settings["eos_token"], settings["eos_token_id"]) == ("<|im_end|>", [63])
    assert settings["chat_template"] == (source / "chat_template.jinja").read_text()
