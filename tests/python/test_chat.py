"""`chat`: the prompt that it makes, its sampling, and its cache."""

import json
import subprocess

import numpy as np
import pytest
from containers import edit_json
from hf_folder import checkpoint
from jinja2.sandbox import ImmutableSandboxedEnvironment
from program import PROGRAM, refusal, report, run
from talking_models import logits_of, package_tokenizer

TEMPLATE = """{% for m in messages %}
[{{ m.role }}]{{ m.content }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}[assistant]{{ '!' if enable_thinking is false }}{% endif %}"""


def packed_with(template, folder, family="qwen3"):
    source = checkpoint(family).save(folder / "source")
    (source / "chat_template.jinja").write_text(template)
    run("import", source, "-o", folder / "packed")
    return folder / "packed"


@pytest.fixture
def packed(tmp_path):
    return packed_with(TEMPLATE, tmp_path)


def jinja(messages, **more):
    template = ImmutableSandboxedEnvironment(trim_blocks=True).from_string(TEMPLATE)
    return template.render(
        messages=messages, add_generation_prompt=True, eos_token="<|im_end|>", **more
    )


def test_the_prompt_is_the_templates_and_the_answer_continues_it(packed, tmp_path):
    earlier = [{"role": "user", "content": "{{ 1 + 1 }}"}, {"role": "assistant", "content": "é"}]
    (tmp_path / "m.json").write_text(json.dumps(earlier), encoding="utf-16")
    flags = ["--system", "S", "--messages", tmp_path / "m.json", "-p", "{% if %}", "--no-think"]
    said = report("chat", packed, *flags, "-n", 8)
    messages = [
        {"role": "system", "content": "S"},
        *earlier,
        {"role": "user", "content": "{% if %}"},
    ]
    assert said["prompt"] == jinja(messages, enable_thinking=False)
    assert said["prompt_ids"] == list(package_tokenizer(packed).encode(said["prompt"]).ids)
    assert said["ids"] == report("run", packed, "-p", said["prompt"], "-n", 8)["ids"]


@pytest.mark.parametrize("family", ["qwen3", "qwen35"])
def test_a_conversation_keeps_its_cache_and_answers_as_if_it_did_not(tmp_path, family):
    packed = packed_with(TEMPLATE, tmp_path, family)
    args = [PROGRAM, "chat", packed, "-n", "6", "--json"]
    done = subprocess.run(args, input=b"one\r\n\ntwo", capture_output=True, check=True)
    second, first = json.loads(done.stdout), report("chat", packed, "-p", "one", "-n", 6)
    turns = zip(["user", "assistant", "user"], ["one", first["text"], "two"], strict=True)
    assert second["prompt"] == jinja([{"role": role, "content": text} for role, text in turns])
    assert second["ids"] == report("run", packed, "-p", second["prompt"], "-n", 6)["ids"]
    assert second["turns"] == 2
    assert family == "qwen35" or second["cached_tokens"] >= len(first["prompt_ids"])


@pytest.mark.parametrize(("key", "value"), [("top_k", 3), ("top_p", 0.15), ("min_p", 0.6)])
def test_sampling_keeps_to_the_models_own_filter(packed, key, value):
    greedy = report("chat", packed, "-p", "a", "-n", 1)
    logits = logits_of(packed, greedy["prompt_ids"])[-1].astype(float)
    weights = np.exp((logits - logits.max()) / 0.5)
    order = np.argsort(-weights)
    count = {
        "top_k": 3,
        "top_p": np.searchsorted(np.cumsum(weights[order]) / weights.sum(), 0.15) + 1,
        "min_p": (weights >= 0.6).sum(),
    }[key]
    settings = {"do_sample": True, "temperature": 0.5, "top_k": 0, key: value}
    (packed / "generation_config.json").write_text(json.dumps(settings))
    drawn = {report("chat", packed, "-p", "a", "-n", 1, "--seed", s)["ids"][0] for s in range(60)}
    assert drawn == set(order[:count])
    assert report("chat", packed, "-p", "a", "-n", 1, "--temperature", 0)["ids"] == greedy["ids"]


def test_what_cannot_be_asked_is_refused(packed, tmp_path):
    for content, words in ('{"a": 1}', "not a list"), ('[{"role": "user"}]', "message 1"):
        (tmp_path / "m.json").write_text(content)
        assert words in refusal("chat", packed, "--messages", tmp_path / "m.json")
    assert "expected flm" in refusal("chat", packed, "-p", "a", "--as", "npu", status=2)
    edit_json(packed / "tokenizer_config.json", lambda settings: settings.pop("chat_template"))
    (packed / "chat_template.jinja").write_text("a\n{% include 'config.json' %}")
    assert "line 2: the tag 'include'" in refusal("chat", packed, "-p", "a")
    (packed / "chat_template.jinja").unlink()
    assert "no chat template" in refusal("chat", packed, "-p", "a")


def test_verify_renders_the_template(tmp_path):
    problems = report("verify", packed_with("{% if messages %}", tmp_path), status=1)["problems"]
    assert [problem["tensor"] for problem in problems] == ["chat_template.jinja"]


def test_run_points_to_chat_when_it_stops_at_once(packed):
    first = report("run", packed, "-p", "a", "-n", 1)["ids"]
    (packed / "generation_config.json").write_text(json.dumps({"eos_token_id": first}))
    assert f"npu-pack chat {packed}" in run("run", packed, "-p", "a").stderr


def test_the_simulation_edits_the_prompt_as_fastflowlm_does(tmp_path):
    packed = packed_with(
        "{{ messages[0].content }}{% if add_generation_prompt %}<think>\n{% endif %}", tmp_path
    )
    plain = report("chat", packed, "-p", "a", "-n", 0)["prompt_ids"]
    edited = report("chat", packed, "-p", "a", "-n", 0, "--as", "flm")["prompt_ids"]
    assert edited == plain[:-2] + list(package_tokenizer(packed).encode("<think>\n").ids)
    assert "Simulated" in run("chat", packed, "-p", "a", "-n", 0, "--as", "flm").stdout


def test_eval_gives_a_standard_error(packed):
    tokens = [(i * i) % 250 for i in range(161)]
    source = packed.with_name("source")
    found = report("eval", packed, "--against", source, "--tokens", ",".join(map(str, tokens)))
    p, q = (logits_of(path, tokens)[:-1].astype(float) for path in (source, packed))
    p, q = (x - np.log(np.exp(x).sum(1, keepdims=True)) for x in (p, q))
    runs = (np.exp(p) * (p - q)).sum(1).reshape(10, 16).mean(1)
    assert found["kl_standard_error"] == pytest.approx(runs.std(ddof=1) / 10**0.5, rel=0.01)
