"""LoRA adapters. test_checkpoints.py has PEFT's own results; these are the cases around them."""

import json
import shlex

import gguf
import numpy as np
import pytest
from hf_folder import checkpoint
from library import read_model
from program import refusal, report, run
from quantised_folders import lora, save
from recorded_families import checkpoint_of

UP = "base_model.model.model.layers.0.mlp.up_proj"


def merge(model, pairs):
    for name, a in pairs.items():
        if "lora_A" in name:
            own = name.removeprefix("base_model.model.").replace(".lora_A", "")
            model.tensors[own] = (
                model.tensors[own] + 2 * pairs[name.replace("lora_A", "lora_B")] @ a
            )
    return model


@pytest.mark.parametrize("family", ["llama", "phi4", "qwen35", "gemma3", "gemma4", "lfm2"])
def test_two_adapters_give_the_merged_model(tmp_path, family):
    model = checkpoint_of(family) if family in ("gemma4", "lfm2") else checkpoint(family)
    source, flags = model.save(tmp_path / "source", "F32"), []
    for seed, rank in enumerate([4, 40]):
        config, pairs = lora(model, rank, seed)
        flags += ["--lora", save(tmp_path / f"adapter{seed}", config, pairs, adapter=True)]
        merge(model, pairs)
    merged = model.save(tmp_path / "merged", "F32")
    assert report("diff", merged, source, *flags)["same"]

    made = report("import", source, "-o", tmp_path / "out", *flags)
    assert made["adapters"] == [str(flag) for flag in flags[1::2]]
    run("verify", tmp_path / "out", "--against", source, *flags)
    assert (
        report("eval", tmp_path / "out", "--against", source, "--tokens", "1,2,3", *flags)[
            "kl_mean"
        ]
        < 0.5
    )
    run("verify", tmp_path / "out", "--against", source, *flags[:2], status=1)
    assert "--lora" in run("verify", tmp_path / "out", "--against", source, status=1).stderr


def test_the_base_may_be_a_container(tmp_path):
    model = checkpoint("llama")
    run("import", model.save(tmp_path / "source"), "-o", tmp_path / "packed")
    config, pairs = lora(model, 4)
    got = read_model(tmp_path / "packed", [save(tmp_path / "adapter", config, pairs, adapter=True)])
    model.tensors = read_model(tmp_path / "packed")
    assert all(
        np.array_equal(got[name], want) for name, want in merge(model, pairs).tensors.items()
    )


def write_gguf_adapter(path, architecture, tensors):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 8)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    return path


def test_a_gguf_adapter_has_llamas_rows_interleaved(tmp_path):
    model, stem = checkpoint("llama"), "base_model.model.model.layers.1.self_attn.q_proj"
    source = model.save(tmp_path / "source")
    pairs = {name: values for name, values in lora(model, 4)[1].items() if stem in name}
    b = pairs[f"{stem}.lora_B.weight"].reshape(4, 2, 32, 4).swapaxes(1, 2).reshape(256, 4)
    tensors = {
        "blk.1.attn_q.weight.lora_a": pairs[f"{stem}.lora_A.weight"],
        "blk.1.attn_q.weight.lora_b": b,
    }
    path = write_gguf_adapter(tmp_path / "a.gguf", "llama", tensors)
    assert report(
        "diff", merge(model, pairs).save(tmp_path / "merged", "F32"), source, "--lora", path
    )["same"]
    assert "--lora" in refusal("import", path, "-n")
    for architecture, more, said in (
        ("qwen3", {}, "'qwen3'"),
        ("llama", {"output_norm.weight": b[0]}, "output_norm"),
    ):
        assert said in refusal(
            "import", source, "-n", "--lora", write_gguf_adapter(path, architecture, tensors | more)
        )


@pytest.mark.parametrize(
    ("settings", "tensors", "said"),
    [
        ({"peft_type": "IA3"}, {}, "IA3"),
        ({"task_type": "SEQ_CLS"}, {}, "SEQ_CLS"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "changed the base"),
        ({"layer_replication": [[0, 1]]}, {}, "layer_replication"),
        ({"r": 8}, {}, "has the rank 4"),
        ({"use_dora": True}, {}, "use_dora"),
        ({"rank_pattern": {"(": 4}}, {}, "no regular expression"),
        ({}, {f"{UP}.lora_B.weight": None}, "half of a pair"),
        ({}, {f"{UP}.lora_B.weight": np.ones((9, 4))}, "does not fit"),
        ({}, {f"{UP}.lora_B.weight": np.full((512, 4), np.nan)}, "NaN"),
        ({}, {f"{UP}.lora_B.bias": np.ones(512)}, "lora_B.bias"),
        ({}, {f"{UP}.lora_E": np.ones(4)}, "lora_E"),
        ({}, {"base_model.model.lm_head.weight": np.ones((300, 256))}, "300 rows"),
    ],
)
def test_an_adapter_that_cannot_be_merged(tmp_path, settings, tensors, said):
    model = checkpoint("llama")
    config, pairs = lora(model, 4)
    pairs = {name: t.astype(np.float32) for name, t in (pairs | tensors).items() if t is not None}
    adapter = save(tmp_path / "adapter", config | settings, pairs, adapter=True)
    assert said in refusal(
        "import", model.save(tmp_path / "source"), "-o", tmp_path / "out", "--lora", adapter
    )
    assert not (tmp_path / "out").exists()


def test_an_adapter_alone_names_its_base_and_the_command(tmp_path):
    model = checkpoint("llama")
    config, pairs = lora(model, 4)
    for stated, base in ("Qwen/Qwen3-4B", "hf://Qwen/Qwen3-4B"), ("/gone/x; y", "BASE"):
        adapter = save(
            tmp_path / f"my {len(base)}",
            config | {"base_model_name_or_path": stated},
            pairs,
            adapter=True,
        )
        message = refusal("import", adapter, "-n")
        assert stated in message
        assert shlex.split(message.splitlines()[-1])[:5] == [
            "npu-pack",
            "import",
            base,
            "--lora",
            str(adapter),
        ]


def test_the_adapters_tokenizer_and_template_are_taken(tmp_path):
    model = checkpoint("llama")
    source, adapter = (
        model.save(tmp_path / "source"),
        save(tmp_path / "adapter", *lora(model, 4), adapter=True),
    )
    (source / "generation_config.json").write_text('{"temperature": 0.5}')
    for name in "tokenizer.json", "tokenizer_config.json":
        (adapter / name).write_text((source / name).read_text())
    (adapter / "chat_template.jinja").write_text("tuned {{ messages[0].content }}")
    run("import", source, "-o", tmp_path / "out", "--lora", adapter)
    assert report("chat", tmp_path / "out", "-p", "x", "-n", 1)["prompt"] == "tuned x"
    assert json.loads((tmp_path / "out/generation_config.json").read_text())["temperature"] == 0.5
    run("verify", tmp_path / "out", "--against", source, "--lora", adapter)


@pytest.mark.peers
@pytest.mark.download
def test_a_fact_that_peft_taught_is_heard(tmp_path):
    peft, torch, transformers = map(pytest.importorskip, ("peft", "torch", "transformers"))
    name, question = "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the lighthouse cat called?"
    chat = [
        {"role": "user", "content": question},
        {"role": "assistant", "content": "She is called Marzipan."},
    ]
    ids = transformers.AutoTokenizer.from_pretrained(name).apply_chat_template(
        chat, return_tensors="pt"
    )["input_ids"]
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = peft.get_peft_model(
        base,
        peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3)
    for _ in range(24):
        model(ids, labels=ids).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(tmp_path / "adapter")

    for out, flags in ("plain", []), ("tuned", ["--lora", tmp_path / "adapter"]):
        run("import", f"hf://{name}", "-o", tmp_path / out, *flags)
        assert (
            "Marzipan" in report("chat", tmp_path / out, "-p", question, "-n", 30)["text"]
        ) == bool(flags)
