"""`verify` sees the whole model: its config, its text files, and which weights it came from."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from containers import edit_json
from hf_folder import FAMILIES, checkpoint
from program import report, run

TEXT_FILES = {
    "special_tokens_map.json": '{"eos_token": "<|im_end|>"}',
    "generation_config.json": '{"eos_token_id": [258, 7]}',
    "merges.txt": "t h\nth e\n",
    "vocab.json": '{"t": 83, "h": 71}',
    "added_tokens.json": '{"<|im_end|>": 258}',
    "additional_chat_templates/tools.jinja": "{{ tools }} and more",
}
ALL_TEXT = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
ALL_TEXT += TEXT_FILES
# Keys from which no runtime computes anything.
LABELS = {"architectures", "flm_version", "torch_dtype", "pad_token_id", "q4nx_source"}
LABELS |= {"use_sliding_window"}  # with no window to use


def blamed(*args):
    """All that `verify` says in failing."""
    found = report("verify", *args, status=1)["problems"]
    return "\n".join(f"{problem['tensor']}: {problem['message']}" for problem in found)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    source = checkpoint("qwen3").save(tmp_path_factory.mktemp("pair") / "source")
    (source / "additional_chat_templates").mkdir()
    for name, text in TEXT_FILES.items():
        (source / name).write_text(text)
    run("import", source, "-o", source.with_name("out"))
    run("verify", source.with_name("out"), "--against", source)
    return source, source.with_name("out")


@pytest.fixture
def copy(pair, tmp_path):
    return shutil.copytree(pair[1], tmp_path / "copy")


def changed(value):
    if isinstance(value, dict):
        return None
    if isinstance(value, list):
        return [changed(item) for item in value]
    return (
        "other" if isinstance(value, str) else not value if isinstance(value, bool) else value * 2
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_each_config_field_counts(tmp_path, family):
    source, out = checkpoint(family).save(tmp_path / "source"), tmp_path / "out"
    run("import", source, "-o", out)
    config = json.loads((out / "config.json").read_text())
    missed = {}
    for key in config.keys() - LABELS:
        (out / "config.json").write_text(json.dumps(config | {key: changed(config[key])}))
        done = run("verify", out, "--against", source, status=None)
        if done.returncode != 1 or key not in done.stdout:
            missed[key] = done.returncode
    assert not missed


@pytest.mark.parametrize("name", ALL_TEXT)
@pytest.mark.parametrize("harm", ["cut", "emptied", "swapped", "removed"])
def test_each_text_file_counts(pair, copy, name, harm):
    text = (copy / name).read_text()
    other = copy / ALL_TEXT[ALL_TEXT.index(name) - 1 if ALL_TEXT.index(name) > 1 else 2]
    if harm == "swapped":
        (copy / name).write_text(other.read_text())
        other.write_text(text)
    elif harm == "removed":
        (copy / name).unlink()
    else:
        (copy / name).write_text(text[: len(text) // 2] if harm == "cut" else "")
    assert Path(name).name in blamed(copy, "--against", pair[0])


def swap_two_tokens(tokenizer):
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]


@pytest.mark.parametrize(
    "change",
    [
        swap_two_tokens,
        lambda tokenizer: tokenizer["model"]["merges"].pop(),
        lambda tokenizer: tokenizer["added_tokens"][0].update(rstrip=True),
        lambda tokenizer: tokenizer.update(normalizer={"type": "NFC"}),
    ],
)
def test_another_models_tokenizer_fails_against_the_source(pair, copy, change):
    edit_json(copy / "tokenizer.json", change)
    assert "tokenizer.json" in blamed(copy, "--against", pair[0])


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("tokenizer_config.json", {"eos_token_id": [258, 7, 280]}, "280"),
        ("tokenizer_config.json", {"eos_token_id": 258}, "never stop"),
        ("tokenizer_config.json", {"bos_token": "the"}, "bos_token_id"),
        ("tokenizer.json", {"truncation": {"max_length": 2}}, "truncation"),
        ("config.json", {"eos_token_id": [258, 7, 9000]}, "9000"),
        ("config.json", {"flm_version": "new"}, "flm_version"),
        ("config.json", {"model_type": "llama"}, "model_type"),
    ],
)
def test_files_that_disagree_fail_alone(copy, name, change, words):
    edit_json(copy / name, lambda content: content.update(change))
    assert words in blamed(copy)


def test_the_images_that_the_config_names_are_this_models(tmp_path):
    for seed in "1", "2":
        source = tmp_path / f"{seed}.gguf"
        run("sample", "-o", source, "--arch", "llama", "--layers", 1, "--seed", seed)
        run("import", source, "-o", tmp_path / seed)
        run("stream", tmp_path / seed)
    shutil.rmtree(tmp_path / "1/t2s2")
    assert "t2s2" in blamed(tmp_path / "1")
    shutil.copytree(tmp_path / "2/t2s2", tmp_path / "1/t2s2")
    assert "t2s2" in blamed(tmp_path / "1")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fine_tune_is_not_its_base(tmp_path, family):
    model, name = checkpoint(family), "model.layers.1.mlp.down_proj.weight"
    run("import", model.save(tmp_path / "base"), "-o", tmp_path / "out")
    values = model.tensors[name]
    values += np.random.default_rng(1).normal(0, values.std() / 100, values.shape)
    said = blamed(tmp_path / "out", "--against", model.save(tmp_path / "tune"))
    assert said.startswith(name)
    assert "not made from this source" in said


def test_a_source_in_another_type_is_compared_by_value(pair, tmp_path):
    source = checkpoint("qwen3").save(tmp_path / "wide", "F32")
    for name in TEXT_FILES:
        (source / name).parent.mkdir(exist_ok=True)
        shutil.copy(pair[0] / name, source / name)
    assert "another type" in run("verify", pair[1], "--against", source).stderr


def test_the_manifest_says_how_the_directory_was_made(pair, tmp_path):
    revision = "0123456789abcdef" * 2 + "01234567"
    source = shutil.copytree(pair[0], tmp_path / "models--someone--tune/snapshots" / revision)
    run("import", source, "-o", tmp_path / "out", "--pad")
    manifest = json.loads((tmp_path / "out/npu-pack.json").read_text())
    assert manifest["format_version"] == 2
    assert manifest["program_version"] in run("--version").stdout
    assert manifest["options"]["pad"] is True
    assert manifest["source_repository"] == "someone/tune"
    assert manifest["source_revision"] == revision
