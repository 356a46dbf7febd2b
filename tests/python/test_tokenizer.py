"""The host's tokenizer against the tokenizers package, on every step that it supports."""

import json
from collections import Counter
from itertools import pairwise

import pytest
from program import refusal, report
from talking_models import MIXED_TEXT, Spec, byte_alphabet, pack, package_tokenizer

VOCAB = 1024
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
GPT2 = BYTES | {"use_regex": True}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
WORDS = r"(?i:'s|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def learn(words, alphabet):
    """A vocabulary and its merges, by joining the commonest pair 200 times."""
    words = [[c for c in word if c in alphabet] for word in words]
    vocab, merges = list(alphabet), []
    for _ in range(200):
        pairs = Counter(p for word in words for p in pairwise(word) if "".join(p) not in vocab)
        left, right = pairs.most_common(1)[0][0]
        vocab.append(left + right)
        merges.append([left, right])
        for word in words:
            for i in range(len(word) - 2, -1, -1):
                if word[i : i + 2] == [left, right]:
                    word[i : i + 2] = [left + right]
    return {token: i for i, token in enumerate(vocab)}, merges


@pytest.fixture(scope="module")
def models():
    """Merges run across words, so that a wrong split shows."""
    alphabet = byte_alphabet()
    vocab, merges = learn(["".join(alphabet[b] for b in MIXED_TEXT.encode())], alphabet)
    vocab["Ġkeeper"] = len(vocab)  # which no merge makes
    letters = ["<unk>", *(f"<0x{b:02X}>" for b in range(256)), "▁", *map(chr, range(33, 127)), "é"]
    pieces, piece_merges = learn([MIXED_TEXT.replace(" ", "▁")], letters)
    fallback = {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    return {
        "bytes": {"type": "BPE", "vocab": vocab, "merges": [" ".join(m) for m in merges]},
        "pieces": {"type": "BPE", "vocab": pieces, "merges": piece_merges} | fallback,
    }


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    spec = Spec(
        "llama", hidden=32, ffn=32, heads=1, kv_heads=1, layers=1, vocab=VOCAB, context=4096
    )
    return pack(tmp_path_factory.mktemp("tokenizer"), spec)[1]


def normalise(*steps):
    return {"normalizer": {"type": "Sequence", "normalizers": list(steps)}}


def cut(*steps):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": list(steps)}}


def split(pattern, behavior, invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def metaspace(scheme, apart):
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": apart}
    return {"pre_tokenizer": step}


def describe(model, steps, **flags):
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    ids = dict(model["vocab"])
    added = [
        {"id": ids.setdefault(content, len(ids)), "content": content, "special": False}
        | plain
        | flags
        for content in ["<|im_start|>", "<|im_end|>", "<|im", "Tok"]
    ]
    decoder = {"type": "ByteFallback"} if "unk_token" in model else BYTES
    return {"version": "1.0", "added_tokens": added, "decoder": decoder, "model": model} | steps


def install(packed, description):
    (packed / "tokenizer.json").write_text(json.dumps(description))


def assert_same_ids(packed, description):
    install(packed, description)
    theirs = package_tokenizer(packed)
    for text in (MIXED_TEXT, " leading and trailing  ", "<|im_end|>x"):
        ours = report("run", packed, "-p", text, "-n", 0)["prompt_ids"]
        assert ours == list(theirs.encode(text, add_special_tokens=False).ids)


BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
STEPS = {
    "gpt2": ("bytes", cut(GPT2)),
    "prefix-space": ("bytes", cut(GPT2 | {"add_prefix_space": True})),
    "each-digit": ("bytes", cut({"type": "Digits", "individual_digits": True}, GPT2)),
    "digit-runs": ("bytes", cut({"type": "Digits", "individual_digits": False}, BYTES)),
    "inverted": ("bytes", cut(split(WORDS, "Removed", invert=True), BYTES)),
    **{name: ("bytes", cut(split(r"[\s,e]", name), BYTES)) for name in BEHAVIORS},
    **{
        form: ("bytes", normalise({"type": form}) | cut(split(WORDS, "Isolated"), BYTES))
        for form in ("NFC", "NFD", "NFKC", "NFKD")
    },
    "llama2": ("pieces", normalise({"type": "Prepend", "prepend": "▁"}, MARK_SPACES)),
    "gemma": ("pieces", normalise(MARK_SPACES)),
    "squeezed": ("pieces", normalise(MARK_SPACES | {"pattern": {"Regex": r"\s+"}})),
    "metaspace-first": ("pieces", metaspace("first", False)),
    "metaspace-always": ("pieces", metaspace("always", True)),
    "metaspace-never": ("pieces", metaspace("never", True)),
}


@pytest.mark.parametrize("name", STEPS)
def test_steps(packed, models, name):
    kind, steps = STEPS[name]
    assert_same_ids(packed, describe(models[kind], steps))


@pytest.mark.parametrize("flag", ["single_word", "lstrip", "rstrip", "normalized"])
@pytest.mark.parametrize("name", ["NFKC", "llama2"])
def test_added_token_flags(packed, models, name, flag):
    kind, steps = STEPS[name]
    assert_same_ids(packed, describe(models[kind], steps, **{flag: True}))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gpt2", {"ignore_merges": True}),
        ("gemma", {"byte_fallback": False}),
        ("gemma", {"byte_fallback": False, "fuse_unk": False}),
    ],
)
def test_model_settings(packed, models, name, settings):
    kind, steps = STEPS[name]
    assert_same_ids(packed, describe(models[kind] | settings, steps))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": {"type": "Unigram", "vocab": [["a", 0.0]]}}, "'Unigram'"),
        ({"normalizer": {"type": "Precompiled"}}, "'Precompiled' is not supported"),
        (cut(split("(", "Isolated")), "bad pattern"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a b"]}}, "a merge of tokens in the vocabulary"),
        ({"model": {"vocab": {"a": VOCAB}}}, f"{VOCAB} is out of range"),
    ],
)
def test_refusals(packed, models, changes, words):
    install(packed, describe(models["bytes"], {}) | changes)
    assert words in refusal("run", packed, "-p", "a")
    assert report("run", packed, "--tokens", 1, "-n", 0)["prompt_ids"] == [1]
