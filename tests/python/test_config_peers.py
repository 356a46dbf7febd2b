"""Our reading of configs and tokenizers, judged by transformers."""

import json

import numpy as np
import pytest
from hf_folder import LLAMA3_ROPE, PHI_ROPE, checkpoint
from program import report, run
from talking_models import MIXED_TEXT, package_tokenizer
from test_field_inputs import RIGHT, field  # noqa: F401

pytestmark = pytest.mark.peers
transformers = pytest.importorskip("transformers")

MODEL_TYPES = {
    "llama": "llama",
    "mistral": "llama",
    "qwen2": "qwen2",
    "qwen2_5_vl_text": "qwen2",
    "qwen3": "qwen3",
    "qwen3_vl_text": "qwen3",
    "qwen3_5_text": "qwen35",
    "phi3": "phi4",
    "gemma3_text": "gemma3",
}
LEFT_OUT = ["rope_theta", "rope_scaling", "rms_norm_eps", "max_position_embeddings"]
LEFT_OUT += ["tie_word_embeddings", "sliding_window", "query_pre_attn_scalar", "architectures"]
LEFT_OUT += ["partial_rotary_factor", "original_max_position_embeddings"]
YARN = {"rope_type": "yarn", "factor": 4.0}
SCALINGS = {
    "yarn": ("qwen3", {"rope_scaling": YARN}),
    "yarn-top-level": ("qwen3", {"rope_scaling": YARN, "original_max_position_embeddings": 512}),
    "yarn-no-factor": (
        "qwen3",
        {"rope_scaling": YARN | {"factor": None, "original_max_position_embeddings": 512}},
    ),
    "yarn-untruncated": ("qwen3", {"rope_scaling": YARN | {"truncate": False, "beta_fast": 8}}),
    "llama3": ("llama", {"rope_scaling": LLAMA3_ROPE}),
    "longrope": ("phi4", {"rope_scaling": PHI_ROPE}),
}


def configs(model, tmp_path):
    """transformers' reading of the source, and the keys that we write."""
    source = model.save(tmp_path / "source")
    run("import", source, "-o", tmp_path / "out", "--target", "1bit")
    theirs = transformers.AutoConfig.from_pretrained(source).get_text_config()
    return theirs, json.loads((tmp_path / "out/config.json").read_text())


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_the_defaults_of_each_model_type(tmp_path, model_type):
    model = checkpoint(MODEL_TYPES[model_type])
    model.config = {k: v for k, v in model.config.items() if k not in LEFT_OUT}
    model.config["model_type"] = model_type
    theirs, ours = configs(model, tmp_path)
    for key in "rms_norm_eps", "max_position_embeddings", "query_pre_attn_scalar":
        assert ours.get(key) == getattr(theirs, key, None), key
    if getattr(theirs, "use_sliding_window", True):
        assert ours.get("sliding_window") == getattr(theirs, "sliding_window", None)
    rope = theirs.rope_parameters
    if "sliding_attention" in rope:
        assert ours["rope_local_base_freq"] == rope["sliding_attention"]["rope_theta"]
    rope = rope.get("full_attention", rope)
    assert ours["rope_theta"] == rope["rope_theta"]
    assert ours.get("partial_rotary_factor", 1) == rope.get("partial_rotary_factor", 1)


@pytest.mark.parametrize("name", SCALINGS)
def test_the_config_that_we_write_has_the_sources_rope(tmp_path, name):
    family, changes = SCALINGS[name]
    model = checkpoint(family)
    model.config |= changes
    theirs, _ = configs(model, tmp_path)
    ours = transformers.AutoConfig.from_pretrained(tmp_path / "out")
    compute = transformers.modeling_rope_utils.ROPE_INIT_FUNCTIONS[
        theirs.rope_parameters["rope_type"]
    ]
    (want, want_gain), (got, gain) = compute(theirs, "cpu"), compute(ours, "cpu")
    np.testing.assert_allclose(got, want, rtol=1e-6)
    assert gain == pytest.approx(want_gain)


@pytest.mark.parametrize("name", RIGHT)
def test_a_folders_ids_are_those_of_transformers(field, tmp_path, name):  # noqa: F811
    source = field / name / "src"
    if not source.is_dir():
        pytest.skip("transformers is no judge of a GGUF")
    theirs = transformers.AutoTokenizer.from_pretrained(source)
    run("import", source, "-o", tmp_path / "out")
    ours = package_tokenizer(tmp_path / "out")
    for text in MIXED_TEXT, " a " * 400, *(f"a{token}\nb" for token in theirs.get_added_vocab()):
        want = theirs(text, add_special_tokens=False)["input_ids"]
        assert list(ours.encode(text, add_special_tokens=False).ids) == want, text
    assert report("verify", tmp_path / "out", "--against", source)["ok"]
