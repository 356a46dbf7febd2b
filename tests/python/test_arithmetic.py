"""A config that would make a model compute something else fails `verify --against`."""

import json
import shutil

import pytest
from containers import edit_json
from family_models import Geometry, Layout
from hf_folder import LLAMA3_ROPE, PHI_ROPE, checkpoint
from program import report, run
from raw_files import Q4_1

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
EXTRA_KEYS = {"qwen3": {"rope_scaling": YARN}}


@pytest.fixture(scope="module")
def imports(tmp_path_factory):
    """For a family, a source and its import, each made once."""
    made = {}

    def of(family):
        if family not in made:
            folder = tmp_path_factory.mktemp(family)
            if family == "qwen3moe":
                source = Layout(Geometry(family, ffn=64)).seeded(Q4_1).write(folder / "m.gguf")
            else:
                model = checkpoint(family)
                model.config |= EXTRA_KEYS.get(family, {})
                source = model.save(folder / "source")
            run("import", source, "-o", folder / "out")
            made[family] = source, folder / "out"
        return made[family]

    return of


def problems_after(change, source, packed, tmp_path):
    copy = shutil.copytree(packed, tmp_path / "copy")
    edit_json(copy / "config.json", lambda config: config.update(change))
    done = run("verify", copy, "--against", source, "--json", status=None)
    found = json.loads(done.stdout)["problems"]
    assert done.returncode == bool(found)
    assert {problem["tensor"] for problem in found} <= {"config.json"}
    return "\n".join(problem["message"] for problem in found)


@pytest.mark.parametrize(
    ("family", "change", "words"),
    [
        ("gemma3", {"hidden_act": "silu"}, "hidden_act is 'silu', but 'gelu_pytorch_tanh'"),
        ("gemma3", {"rms_norm_eps": 1e-5}, "rms_norm_eps is 1e-05, but 1e-06"),
        ("gemma3", {"rms_norm_eps": None}, "rms_norm_eps is missing"),
        ("gemma3", {"max_position_embeddings": 8192}, "max_position_embeddings is 8192"),
        ("gemma3", {"sliding_window": 16}, "sliding_window is 16, but 8"),
        ("gemma3", {"sliding_window": None}, "sliding_window is missing"),
        ("gemma3", {"sliding_window_pattern": 3}, "sliding_window_pattern is 3, but 2"),
        ("gemma3", {"layer_types": ["full_attention"] * 2}, "layer 0 has no window"),
        ("gemma3", {"max_window_layers": 1}, "max_window_layers is 1"),
        ("gemma3", {"query_pre_attn_scalar": 256}, "query_pre_attn_scalar is 256, but 64"),
        ("gemma3", {"attn_logit_softcapping": 50}, "attn_logit_softcapping is 50"),
        ("gemma3", {"final_logit_softcapping": 30}, "final_logit_softcapping is 30"),
        ("gemma3", {"rope_local_base_freq": 1e6}, "rope_local_base_freq is 1e+06"),
        ("gemma3", {"rope_theta": 1e4}, "rope_theta is 10000"),
        ("gemma3", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("gemma3", {"rope_scaling": {"type": "linear", "factor": 4}}, "factor is 4, but 8"),
        ("gemma3", {"rope_scaling": None}, "is 'default', but 'linear'"),
        ("qwen2", {"rope_scaling": YARN}, "is 'yarn', but 'default'"),
        ("qwen2", {"rope_parameters": {"rope_theta": 5}}, "rope_theta is there twice"),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 64}, "sliding_window is 64"),
        ("qwen3", {"rope_scaling": YARN | {"beta_fast": 16}}, "beta_fast is 16"),
        ("qwen3", {"rope_scaling": YARN | {"beta_slow": 2}}, "beta_slow is 2"),
        ("qwen3", {"rope_scaling": YARN | {"truncate": False}}, "truncate is 0"),
        ("qwen3", {"rope_scaling": YARN | {"attention_factor": 1}}, "attention_factor is 1"),
        ("qwen3", {"rope_scaling": YARN | {"mscale": 2, "mscale_all_dim": 1}}, "attention_factor"),
        ("qwen3", {"original_max_position_embeddings": 8}, "original_max_position_embeddings"),
        ("llama", {"rope_scaling": LLAMA3_ROPE | {"low_freq_factor": 2}}, "low_freq_factor"),
        ("llama", {"rope_scaling": LLAMA3_ROPE | {"high_freq_factor": 8}}, "high_freq_factor"),
        ("phi4", {"rope_scaling": PHI_ROPE | {"long_factor": [2] * 24}}, "lists of rope_scaling"),
        ("qwen3moe", {"num_experts_per_tok": 7}, "num_experts_per_tok is 7"),
        ("qwen3moe", {"norm_topk_prob": False}, "norm_topk_prob is 0"),
    ],
)
def test_a_change_is_named(imports, tmp_path, family, change, words):
    assert words in problems_after(change, *imports(family), tmp_path)


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("gemma3", {"layer_types": ["sliding_attention", "full_attention"]}),
        ("gemma3", {"hidden_act": None, "attn_logit_softcapping": None}),
        ("qwen2", {"hidden_act": "swish", "sliding_window": 64, "max_window_layers": 1}),
        ("qwen2", {"rope_scaling": {"type": "mrope"}, "partial_rotary_factor": 1}),
        ("qwen3", {"rope_scaling": YARN | {"beta_fast": 32, "factor": None}}),
    ],
)
def test_another_spelling_of_the_same_passes(imports, tmp_path, family, change):
    assert problems_after(change, *imports(family), tmp_path) == ""


@pytest.mark.parametrize(("factor", "passes"), [(32, True), (8, False)])
def test_scaling_is_held_against_a_source_that_has_only_divisors(imports, tmp_path, factor, passes):
    _, packed = imports("llama")
    bare = shutil.copytree(packed, tmp_path / "bare")
    edit_json(bare / "config.json", lambda config: config.pop("rope_scaling"))
    change = {"rope_scaling": LLAMA3_ROPE | {"factor": factor}}
    assert (problems_after(change, bare, packed, tmp_path) == "") == passes


def test_like_lends_nothing_of_its_arithmetic(imports, tmp_path):
    source, packed = imports("qwen2")
    like = shutil.copytree(packed, tmp_path / "like")
    edit_json(like / "config.json", lambda config: config.update(final_logit_softcapping=30))
    run("import", source, "-o", tmp_path / "out", "--like", like)
    assert report("verify", tmp_path / "out", "--against", source)["ok"]
