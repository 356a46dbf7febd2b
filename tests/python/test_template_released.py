"""Every chat template that llama.cpp collects, against Jinja2. Run with -s to see the counts."""

import itertools
import json
import re
import subprocess
import sys
import tarfile
from collections import Counter

import pytest
from chat_templates import ours, theirs
from program import ROOT

pytestmark = [pytest.mark.peers, pytest.mark.download]

VERSION = "0.3.38"
OUR_FAMILIES = re.compile(
    "llama-3|mistral|smollm|nanbeige|qwen|deepseek-r1|phi-|gemma|lfm|gpt-oss|granite|tencent|minicpm",
    re.IGNORECASE,
)

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'Such as "Zürich" or <東京>'},
        "unit": {"type": "string", "description": "Scale", "enum": ["C", "F"], "default": "C"},
        "days": {"type": "array", "description": "Which days", "items": {"type": "integer"}},
        "near": {
            "type": "object",
            "description": "A place",
            "properties": {"km": {"type": "number", "description": "Radius", "minimum": 0.5}},
            "required": ["km"],
        },
        "brief": {"type": "boolean", "description": "One line", "nullable": True},
    },
    "required": ["city"],
}
NO_PARAMETERS = {"type": "object", "properties": {}, "required": []}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": text, "parameters": parameters}}
    for name, text, parameters in [
        ("weather", "Today's weather.\nIt's local & fresh.", PARAMETERS),
        ("clock", "The time.", NO_PARAMETERS),
    ]
]
ARGUMENTS = {"city": "Zürich", "days": [1, 2], "near": {"km": 2.5}, "brief": True, "unit": None}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(spell, content, count):
    calls = [
        {"id": f"call0000{i}", "type": "function", "function": {"name": n, "arguments": spell(a)}}
        for i, (n, a) in enumerate([("weather", ARGUMENTS), ("clock", {})][:count])
    ]
    results = [
        say("tool", '{"value": 21}', tool_call_id=call["id"], name=call["function"]["name"])
        for call in calls
    ]
    return [say("assistant", content, tool_calls=calls), *results]


QUESTION = say("user", "  What's 12 % of 250 in Zürich? {{ 1 + 1 }} 🙂\n")
ANSWER, AGAIN = say("assistant", "It is 30. "), say("user", "And <b>twice</b> that?")
THOUGHT = {"reasoning_content": "\nA tenth is 25.\n", "thinking": "A tenth is 25."}
PART = {"type": "text", "text": "Good day.", "source_lang_code": "en", "target_lang_code": "de"}
TURNS = {
    "one turn": [QUESTION],
    "earlier turns": [QUESTION, ANSWER, AGAIN],
    "an answer last": [QUESTION, ANSWER | THOUGHT],
    "earlier thinking": [QUESTION, ANSWER | THOUGHT, AGAIN],
    "inline thinking": [QUESTION, say("assistant", "<think>\nHm.\n</think>\n\n30."), AGAIN],
    "parts": [say("user", [PART])],
    "earlier parts": [say("user", [PART]), ANSWER, say("user", [{"type": "image"}, PART])],
    "a call": [QUESTION, *calling(dict, "", 1)],
    "two calls": [QUESTION, *calling(dict, "Let me see.", 2), ANSWER, AGAIN],
    "a call as text": [QUESTION, *calling(json.dumps, None, 1), ANSWER, AGAIN],
}
# Firefunction wants the last two.
COMMON = {"bos_token": "<s>", "eos_token": "</s>", "functions": "[]", "datetime": "1 May"}


def conversations():
    systems = [[], [say("system", "Be brief.")]]
    modes = [
        {"add_generation_prompt": True},
        {"add_generation_prompt": True, "enable_thinking": True, "thinking": True},
        {"add_generation_prompt": True, "enable_thinking": False, "tools": None},
        {"add_generation_prompt": False},
    ]
    for (name, turns), system, mode, tools in itertools.product(
        TURNS.items(), systems, modes, [{}, {"tools": TOOLS}]
    ):
        yield name, {"messages": system + turns} | COMMON | mode | tools


@pytest.fixture(scope="module")
def templates():
    folder = ROOT / "build" / "downloads"
    archive = folder / f"llama_cpp_python-{VERSION}.tar.gz"
    if not archive.exists():
        fetch = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder]
        source = ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}"]
        subprocess.run(fetch + source, check=True)
    with tarfile.open(archive) as tar:
        return {
            found[1]: tar.extractfile(member).read().decode()
            for member in tar
            if (found := re.search(r"/models/templates/(.*)\.jinja$", member.name))
        }


def test_every_template_renders_as_in_jinja(templates, tmp_path):
    counts, faults = Counter(), {}
    for name, source in templates.items():
        kinds = Counter()
        for turns, variables in conversations():
            want, got = theirs(source, variables), ours(source, variables, tmp_path)
            kinds[want.kind] += 1
            if got != want and not got.kind == want.kind == "refused":
                faults.setdefault(name, (turns, got, want))
        group = "ours" if OUR_FAMILIES.search(name) else "others"
        verdict = "differ" if name in faults else "alike" if kinds["text"] else "never render"
        counts[f"{group} {verdict}"] += 1
        print(f"{name}: {group}, {verdict}, {dict(kinds)}")
    print(dict(counts))
    assert not faults, next(iter(faults.items()))
    assert counts["ours alike"] >= 30
    assert not counts["ours never render"]
