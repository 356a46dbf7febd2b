"""Tokenizers and templates as users bring them: what we write is whole, and loads."""

import json

import pytest
from containers import edit_json
from hf_folder import checkpoint
from program import refusal, report, run
from raw_files import Typed, tiny_model
from talking_models import package_tokenizer

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 11422654\n"
TEXT_FILES = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
TEXT_FILES += ["special_tokens_map.json", "generation_config.json", "merges.txt"]


@pytest.fixture
def source(tmp_path):
    """Its tokens are the bytes, "th" (256), "the" and <|im_end|> (258); 288 fit."""
    return checkpoint("qwen3").save(tmp_path / "model")


def gguf_with(path, tokens, **keys):
    """`tokens`, typed as plain ones, take the ids from 0."""
    model = tiny_model()
    model.keys["tokenizer.ggml.tokens"][2 : 2 + len(tokens)] = tokens
    model.keys |= {f"tokenizer.{key.replace('__', '.')}": value for key, value in keys.items()}
    return model.write(path / "model.gguf")


def imported(source):
    out = source.with_name("out")
    notices = "\n".join(report("import", source, "-o", out)["notices"])
    run("verify", out, "--against", source)
    return out, notices


def ids(out, text):
    return package_tokenizer(out).encode(text, add_special_tokens=False).ids


def stops(out):
    listed = json.loads((out / "tokenizer_config.json").read_text())["eos_token_id"]
    assert json.loads((out / "config.json").read_text())["eos_token_id"] in (listed, *listed[:1])
    return set(listed)


def update(path, **changes):
    if not path.exists():
        path.write_text("{}")
    edit_json(path, lambda content: content.update(changes))


def test_trainings_truncation_and_padding_are_cleared(source):
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 0, "pad_type_id": 0}
    update(source / "tokenizer.json", truncation=truncation, padding=padding | {"pad_token": "!"})
    assert len(ids(imported(source)[0], "abcde")) == 5


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("tokenizer_config.json", {"added_tokens_decoder": {"259": {"content": "<tool>"}}}),
        ("added_tokens.json", {"<tool>": 259}),
    ],
)
def test_a_token_that_tokenizer_json_lacks_is_added(source, file, content):
    update(source / file, **content)
    assert ids(imported(source)[0], "the<tool>") == [257, 259]


def test_a_token_past_the_embedding_is_named(source):
    update(source / "generation_config.json", eos_token_id=[258, 300])
    out, notices = imported(source)
    assert "300, past the embedding" in notices
    assert stops(out) == {258}


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("special_tokens_map.json", {"eos_token": {"content": "the"}}),
        ("generation_config.json", {"eos_token_id": 257}),
    ],
)
def test_a_stop_that_one_file_names(source, file, content):
    update(source / file, **content)
    assert stops(imported(source)[0]) == {257, 258}


def test_a_ggufs_stops_are_each_one_token(tmp_path):
    kinds = Typed("i", [1, 1, 1, 3] + [1] * 58 + [3, 3])
    keys = {"ggml__token_type": kinds, "ggml__eos_token_ids": Typed("i", [63, 9])}
    out = imported(gguf_with(tmp_path, ["<end_of_turn>", "</s>"], **keys))[0]
    assert stops(out) == {2, 3, 9, 63}
    assert ids(out, "<end_of_turn></s>") == [2, 3]


def test_a_byte_order_mark_and_numbers_that_json_lacks(source):
    update(source / "generation_config.json", temperature=float("nan"), top_k=float("inf"))
    for path in source.glob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig")
    assert ids(imported(source)[0], "the") == [257]


def test_a_merge_without_a_token_is_left_out(source):
    edit_json(source / "tokenizer.json", lambda content: content["model"]["merges"].append("a b"))
    out, notices = imported(source)
    assert len(ids(out, "ab")) == 2
    assert "merge" in notices


def test_a_tokenizer_is_built_from_vocab_and_merges(source):
    text = "the thing's 12 é<|im_end|>"
    want = ids(source, text)
    model = json.loads((source / "tokenizer.json").read_text())["model"]
    (source / "tokenizer.json").unlink()
    (source / "vocab.json").write_text(json.dumps(model["vocab"] | {"<|im_end|>": 258}))
    (source / "merges.txt").write_text("\r\n".join(["#version: 0.2", *model["merges"]]))
    assert ids(imported(source)[0], text) == want


@pytest.mark.parametrize("form", ["list", "folder", "gguf"])
def test_named_templates_are_kept(source, form):
    templates = {"default": "{{ 'D' }}", "tool_use": "{{ 'T' }}"}
    if form == "list":
        listed = [{"name": name, "template": text} for name, text in templates.items()]
        update(source / "tokenizer_config.json", chat_template=listed)
    elif form == "folder":
        (source / "chat_template.jinja").write_text(templates["default"])
        (source / "additional_chat_templates").mkdir()
        (source / "additional_chat_templates/tool_use.jinja").write_text(templates["tool_use"])
    else:
        keys = {"chat_template": templates["default"], "chat_templates": ["tool_use"]}
        source = gguf_with(source, [], **keys, chat_template__tool_use=templates["tool_use"])
    out = imported(source)[0]
    assert (out / "chat_template.jinja").read_text() == templates["default"]
    assert (out / "additional_chat_templates/tool_use.jinja").read_text() == templates["tool_use"]


def test_a_templates_name_is_no_path(source):
    listed = [{"name": name, "template": "T"} for name in ("default", "../../escaped")]
    update(source / "tokenizer_config.json", chat_template=listed)
    run("import", source, "-o", source.with_name("out"), status=None)
    assert not list(source.parent.glob("escaped*")) + list(source.parent.glob("*/escaped*"))


def test_two_ids_with_one_text_are_told(tmp_path):
    assert "ids 2 and 3 have one text" in imported(gguf_with(tmp_path, ["twice", "twice"]))[1]


@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.parametrize(
    ("content", "words"),
    [(POINTER, "Git LFS pointer"), ("<!DOCTYPE html><html>", "HTML page"), ("", "empty")],
)
def test_a_failed_download_is_named_and_never_copied(source, name, content, words):
    (source / name).write_text(content)
    out = source.with_name("out")
    done = run("import", source, "-o", out, status=None)
    assert any(name in line and words in line for line in done.stderr.splitlines())
    assert not (out / name).exists() or (out / name).read_text() != content
    if name == "tokenizer.json":
        assert words in refusal("import", source, "-o", out)
