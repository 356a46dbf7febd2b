"""Files as users bring them: the inputs of vectors/field.tar.xz, each with its right result."""

import json
import tarfile

import pytest
from program import refusal, report, run
from talking_models import package_tokenizer


@pytest.fixture(scope="module")
def field(vectors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("field")
    with tarfile.open(vectors / "field.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder / "field"


class Imported:
    def __init__(self, source, out):
        self.source, self.out = source, out
        self.notices = "\n".join(report("import", source, "-o", out)["notices"])
        run("verify", out, "--against", source)
        self.config = json.loads((out / "config.json").read_text())
        self.settings = json.loads((out / "tokenizer_config.json").read_text())
        self.tokenizer = package_tokenizer(out)

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def stops_at(self, text):
        (token,) = self.ids(text)
        return token in self.settings["eos_token_id"] and token in self.config["eos_token_id"]

    def agrees_with_its_twin(self):
        twin = Imported(self.source.with_name("twin"), self.out.with_name("twin"))
        same_weights = (self.out / "model.q4nx").read_bytes() == (
            twin.out / "model.q4nx"
        ).read_bytes()
        return same_weights and self.config.get("rope_scaling") == twin.config.get("rope_scaling")


REFUSED = {
    "adapter_beside_one_file": "LoRA adapter",
    "not_causal_folder": "is_causal",
    "pointer_as_chat_template": "chat_template.jinja is a Git LFS pointer",
}
RIGHT = {
    "defaults_of_mistral": lambda m: (
        (m.config["sliding_window"], m.config["max_position_embeddings"]) == (4096, 131072)
    ),
    "eos_past_the_embedding": lambda m: "past the embedding" in m.notices,
    "gemma3_pattern_contradicts_folder": lambda m: m.config["sliding_window_pattern"] == 2,
    "gemma3_rope_base_under_ollama_keys": lambda m: (
        (m.config["rope_theta"], m.config["rope_local_base_freq"]) == (1e6, 1e4)
    ),
    "gemma4_without_shared_kv_is_short": lambda m: (
        b"model.layers.3.self_attn.v_proj.weight" in (m.out / "model.q4nx").read_bytes()
    ),
    "gguf_yarn_truncate_dropped": lambda m: m.config["rope_scaling"]["truncate"] is False,
    "infinity_in_config": lambda m: "Infinity" not in (m.out / "config.json").read_text(),
    "merge_without_a_token": lambda m: "merge" in m.notices,
    "only_sentencepiece": lambda m: m.tokenizer.decode(m.ids("the cat é")) == "the cat é",
    "phi3_turn_tokens_keep_the_newline": lambda m: m.ids("<|user|>\n") == m.ids("<|user|>"),
    "qwen3vl_gguf_refused": lambda m: m.config["model_type"].startswith("qwen3"),
    "stale_index_beside_single_file": Imported.agrees_with_its_twin,
    "stop_in_ollama_eos_list": lambda m: {318, 319} <= set(m.settings["eos_token_id"]),
    "stop_typed_normal_in_gguf": lambda m: m.stops_at("<end_of_turn>"),
    "token_only_in_added_tokens_decoder": lambda m: all(
        m.ids(token["content"]) == [int(id_)]
        for id_, token in m.settings["added_tokens_decoder"].items()
    ),
    "tokenizer_keeps_truncation": lambda m: len(m.ids("a " * 3000)) > 2000 and len(m.ids("a")) == 1,
    "tool_template_in_a_list": lambda m: (
        m.out / "additional_chat_templates/tool_use.jinja"
    ).is_file(),
    "yarn_factor_implied": Imported.agrees_with_its_twin,
    "yarn_original_length_at_top_level": Imported.agrees_with_its_twin,
}


def source_of(field, name):
    (source,) = (field / name).glob("src*")
    return source


def test_every_input_has_a_case(field):
    assert {path.name for path in field.iterdir()} == {*REFUSED, *RIGHT}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(field, tmp_path, name):
    assert REFUSED[name] in refusal("import", source_of(field, name), "-o", tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", RIGHT)
def test_imported(field, tmp_path, name):
    assert RIGHT[name](Imported(source_of(field, name), tmp_path / "out"))
