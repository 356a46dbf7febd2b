"""The tokenizer files that import writes, from a GGUF and from a folder."""

import json
import shutil
from dataclasses import replace

import pytest
from program import refusal, report
from talking_models import (
    MIXED_TEXT,
    Spec,
    byte_alphabet,
    byte_tokenizer,
    pack,
    package_tokenizer,
    write_gguf,
)

TINY = Spec("llama", hidden=32, ffn=32, heads=1, kv_heads=1, layers=1, vocab=320, context=4096)


def tiny(**changes):
    """Keys follow "tokenizer.ggml.", and None removes one."""
    keys = byte_tokenizer(TINY.vocab) | {f"tokenizer.ggml.{k}": v for k, v in changes.items()}
    return replace(TINY, tokenizer={k: v for k, v in keys.items() if v is not None})


def with_tokens(extra, types, **changes):
    tokens = byte_alphabet() + extra
    return tiny(tokens=tokens, token_type=[1] * 256 + types, **changes)


def load(folder, name):
    return json.loads((folder / name).read_text())


def ids_in_both(packed, text):
    """The package's ids for the written file, once ours are known to be the same."""
    theirs = list(package_tokenizer(packed).encode(text).ids)
    assert report("run", packed, "-p", text, "-n", 0)["prompt_ids"] == theirs
    return theirs


@pytest.mark.parametrize(
    ("pre", "text", "pieces"),
    [
        ("gpt-2", " 1111", [" 1", "11", "1"]),
        ("smollm", " 1111", [" ", "1", "1", "1", "1"]),
        ("qwen2", "(a11", ["(a", "1", "1"]),
        ("llama-bpe", "(a1111", ["(a", "111", "1"]),
        ("default", "(a1111", ["(", "a", "11", "1", "1"]),
        ("gpt-4o", "aA", ["a", "A"]),
        ("qwen35", "aA", ["aA"]),
    ],
)
def test_each_pre_tokenizer_splits_its_own_way(tmp_path, pre, text, pieces):
    merges = ["Ġ 1", "1 1", "( a", "a A"]
    tokens = [merge.replace(" ", "") for merge in merges] + ["111"]
    packed = pack(tmp_path, with_tokens(tokens, [1] * 5, merges=merges, pre=pre))[1]
    spelt = byte_alphabet() + tokens
    assert [spelt[i].replace("Ġ", " ") for i in ids_in_both(packed, text)] == pieces
    ids_in_both(packed, MIXED_TEXT)


def test_qwen_composes_accents_as_its_original_does(tmp_path):
    assert ids_in_both(pack(tmp_path, TINY)[1], "e\u0301") == list("é".encode())


def test_special_tokens_stay_whole_and_every_stop_id_is_listed(tmp_path):
    extra = ["zz", "<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>", "<think>", "<|own|>"]
    spec = with_tokens(
        extra,
        [1, 3, 3, 3, 4, 3],
        pre="llama-bpe",
        bos_token_id=257,
        eos_token_id=258,
        eom_token_id=261,
    )
    packed = pack(tmp_path, spec)[1]
    assert ids_in_both(packed, "a<think><|eot_id|>") == [257, 97, 260, 259]
    added = load(packed, "tokenizer.json")["added_tokens"]
    assert [token["special"] for token in added] == [True, True, True, False, True]
    settings, config = load(packed, "tokenizer_config.json"), load(packed, "config.json")
    assert settings["eos_token_id"] == config["eos_token_id"] == [258, 261, 259]
    assert (settings["eos_token"], settings["bos_token"]) == (
        "<|end_of_text|>",
        "<|begin_of_text|>",
    )
    assert (settings["bos_token_id"], config["bos_token_id"], config["add_bos_token"]) == (
        257,
        257,
        True,
    )
    template = spec.tokenizer["tokenizer.chat_template"]
    assert settings["chat_template"] == (packed / "chat_template.jinja").read_text() == template


@pytest.mark.parametrize(("third", "stops"), [("<|return|>", [258]), ("<|other|>", [258, 257])])
def test_end_is_no_stop_where_it_closes_a_message(tmp_path, third, stops):
    spec = with_tokens(["zz", "<|end|>", third], [1, 3, 3], eos_token_id=258)
    assert load(pack(tmp_path, spec)[1], "tokenizer_config.json")["eos_token_id"] == stops


@pytest.mark.parametrize("kind", ["llama", "gemma4"])
def test_byte_fallback_vocabularies(tmp_path, kind):
    pieces = ["▁", "a", "b", "c", "ab", "bc", "▁a", "\n", "\n\n"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{b:02X}>" for b in range(256)), *pieces]
    spec = tiny(
        model=kind,
        tokens=tokens,
        token_type=[2, 3, 3] + [6] * 256 + [1] * len(pieces),
        scores=[0.0] * 263 + [-2.0, -1.0, -3.0, 0.0, -4.0] if kind == "llama" else None,
        merges=["b c", "a b", "▁ a", "\n \n"] if kind == "gemma4" else None,
        bos_token_id=1,
        eos_token_id=2,
    )
    packed = pack(tmp_path, spec)[1]
    ids = ids_in_both(packed, "abc é\n\n")
    first = "▁a" if kind == "llama" else "a"
    assert [tokens[i] for i in ids] == ["<s>", first, "bc", "▁", "<0xC3>", "<0xA9>", "\n\n"]
    assert package_tokenizer(packed).decode(ids) == "abc é\n\n"


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"pre": "novel"}, "'novel'"), ({"model": "t5"}, "'t5'"), ({"merges": ["zz"]}, "entry 0")],
)
def test_an_unknown_tokenizer_is_never_guessed(tmp_path, changes, words):
    source, packed = write_gguf(tmp_path / "model.gguf", tiny(**changes)), tmp_path / "packed"
    assert words in refusal("import", source, "-o", packed) and not packed.exists()
    notices = report("import", source, "-o", packed, "--allow-incomplete")["notices"]
    assert words in str(notices) and not (packed / "tokenizer.json").exists()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (replace(TINY, tokenizer={}), "has no tokenizer"),
        (tiny(pre=None), "names no pre-tokenizer"),
        (tiny(merges=None), "no merges"),
        (with_tokens(["zz"], [1], eos_token_id=None), "no stop token"),
    ],
)
def test_gaps_get_a_notice(tmp_path, spec, words):
    source = write_gguf(tmp_path / "model.gguf", spec)
    assert words in str(report("import", source, "-o", tmp_path / "packed")["notices"])


@pytest.fixture
def folder(tmp_path):
    """A model folder with no tokenizer settings of its own, to be given some and imported."""
    source = pack(tmp_path, TINY)[1]
    (source / "chat_template.jinja").unlink()
    (source / "tokenizer_config.json").unlink()
    config = {k: v for k, v in load(source, "config.json").items() if "os_token" not in k}
    (source / "config.json").write_text(json.dumps(config))
    return shutil.move(source, tmp_path / "source")


def import_folder(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    report("import", folder, "-o", folder.parent / "out")
    return folder.parent / "out"


def test_a_folders_files_are_copied_and_its_settings_completed(folder):
    (folder / "merges.txt").write_bytes(b"\xef\xbb\xbfz z\r\n")
    settings = {
        "eos_token": {"__type": "AddedToken", "content": "zz"},
        "chat_template": [{"name": "tools", "template": "T"}, {"name": "default", "template": "D"}],
        "model_max_length": 1000000000000000019884624838656,
    }
    out = import_folder(
        folder,
        tokenizer_config=settings,
        generation_config={"eos_token_id": [7, 259]},
        special_tokens_map={"bos_token": "<|im_start|>"},
    )
    assert (out / "merges.txt").read_bytes() == b"z z\r\n"
    for name in "generation_config.json", "special_tokens_map.json":
        assert load(out, name) == load(folder, name)
    assert (
        load(out, "tokenizer.json")["model"]["vocab"]
        == load(folder, "tokenizer.json")["model"]["vocab"]
    )
    assert load(out, "tokenizer_config.json") == {
        "eos_token": "zz",
        "eos_token_id": [256, 7, 259, 257],
        "bos_token": "<|im_start|>",
        "bos_token_id": 258,
        "chat_template": "D",
        "model_max_length": settings["model_max_length"],
    }
    assert load(out, "config.json")["add_bos_token"] is False


def test_a_folder_without_settings_gets_them_from_its_tokenizer(folder):
    tokenizer = load(folder, "tokenizer.json")
    template = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "start"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"start": {"ids": [258]}},
    }
    tokenizer["post_processor"] = {
        "type": "Sequence",
        "processors": [{"type": "ByteLevel"}, template],
    }
    out = import_folder(folder, tokenizer=tokenizer, chat_template={"chat_template": "J"})
    settings = load(out, "tokenizer_config.json")
    assert (settings["eos_token"], settings["bos_token"]) == ("<|im_end|>", "<|im_start|>")
    assert settings["chat_template"] == "J" and load(out, "config.json")["add_bos_token"] is True


def test_a_damaged_tokenizer_is_refused_before_any_write(folder):
    (folder / "tokenizer.json").write_text('{"model": {"vocab": {"a": 0,')
    assert "tokenizer.json: bad JSON at line 1" in refusal(
        "import", folder, "-o", folder.parent / "out"
    )
    assert not (folder.parent / "out").exists()


def test_long_runs_of_marks_are_ordered_as_the_package_orders_them(tmp_path):
    packed = pack(tmp_path, tiny(pre="qwen2"))[1]
    text = "a" + "\u0301\u0316\u0327\u0300" * 100 + "\u1100\u1161\u11a8 \u212b \u0344\u0323"
    assert len(ids_in_both(packed, text)) > 700
