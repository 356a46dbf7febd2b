"""Every family runs, from a checkpoint and from its packed bytes, and goes back to a checkpoint."""

import json
import re

import numpy as np
import pytest
from chunk_reader import decode_16_rows, entry_bytes
from containers import read_container
from hf_folder import read_safetensors, relative_error, write_safetensors
from program import refusal, report, run
from recorded_families import NAMES, RECORDED, TOKENS, checkpoint_of, recorded
from talking_models import logits_of

IDS = ",".join(map(str, TOKENS))


@pytest.fixture(scope="module", params=NAMES)
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    source = checkpoint_of(request.param).save(folder / "source", "F32")
    assert "neither we" not in run("import", source, "-o", folder / "packed").stderr
    return request.param, source, folder / "packed"


def container_of(source):
    run("import", source, "-o", f"{source}-out")
    run("verify", f"{source}-out", "--against", source)
    return read_container(source.with_name(f"{source.name}-out") / "model.q4nx")


def test_the_sources_logits_are_those_of_transformers(family):
    name, source, _ = family
    np.testing.assert_allclose(
        logits_of(source, TOKENS)[RECORDED], recorded(name)["logits"], atol=1e-4
    )


def test_the_packed_bytes_compute_what_they_decode_to(family):
    _, source, packed = family
    run("verify", packed, "--against", source)
    assert report("eval", packed, "--against", packed, "--tokens", IDS)["kl_mean"] < 0.02
    assert report("eval", packed, "--against", source, "--tokens", IDS)["kl_mean"] < 0.4


def test_the_bits_do_not_depend_on_threads_or_cpu(family, tmp_path):
    for path in family[1:]:
        files = set()
        for threads, cpu in (1, "scalar"), (3, "avx2"), (2, "avx512"):
            flags = ["--threads", threads, "--logits", tmp_path / "logits", "-f"]
            run("run", path, "--tokens", IDS, "-n", 0, *flags, env={"NPK_CPU": cpu})
            files.add((tmp_path / "logits").read_bytes())
        assert len(files) == 1


def test_decoding_agrees_with_reading_the_whole_text(family):
    """The text crosses the window, and the length at which LongRoPE changes its list."""
    packed, start = family[2], ",".join(map(str, TOKENS[:90]))
    made = report("run", packed, "--tokens", start, "-n", 20, "--ignore-stop")["ids"]
    assert list(logits_of(packed, TOKENS[:90] + made[:9])[89:].argmax(1)) == made[:10]
    assert list(logits_of(packed, TOKENS[:90] + made[:19])[100:].argmax(1)) == made[11:]


def test_an_export_computes_the_same(family, tmp_path):
    run("export", family[2], "-o", tmp_path / "back", "--dtype", "f32")
    want = logits_of(family[2], TOKENS, "--float")
    np.testing.assert_allclose(logits_of(tmp_path / "back", TOKENS), want, atol=1e-4)


def test_the_simulation_is_near_but_not_the_same(family):
    packed = family[2]
    if json.loads((packed / "npu-pack.json").read_text())["target"] != "flm":
        assert "FastFlowLM" in refusal("run", packed, "--tokens", 1, "--as", "flm")
        return
    found = report("eval", packed, "--against", packed, "--tokens", IDS, "--as", "flm")
    assert found["as"] == "flm"
    assert 1e-6 < found["kl_mean"] < 0.2
    logits = logits_of(packed, TOKENS[:9], "--as", "flm")
    assert (
        'softcapping": 3' in (packed / "config.json").read_text()
        or not (logits.view("<u4") & 0xFFFF).any()
    )


@pytest.mark.parametrize("name", ["qwen3moe", "qwen35moe"])
def test_experts_apart_or_stacked(tmp_path, name):
    model = checkpoint_of(name)
    apart = container_of(model.save(tmp_path / "apart"))
    del model.tensors["model.layers.1.mlp.experts.2.up_proj.weight"]
    assert "experts.2.up_proj.weight" in refusal("import", model.save(tmp_path / "short"), "-n")

    model = checkpoint_of(name)
    for layer in range(2):
        stem = f"model.layers.{layer}.mlp.experts."
        gate, up, down = (
            np.stack([model.tensors.pop(f"{stem}{e}.{part}_proj.weight") for e in range(4)])
            for part in ("gate", "up", "down")
        )
        model.tensors |= {stem + "gate_up_proj": np.hstack([gate, up]), stem + "down_proj": down}
    assert container_of(model.save(tmp_path / "stacked")) == apart


def test_gpt_oss_as_it_is_released_keeps_its_codes(tmp_path):
    levels = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
    model, random = checkpoint_of("gpt-oss"), np.random.default_rng(0)
    model.config["quantization_config"] = {"quant_method": "mxfp4"}
    want = {}
    for name in [name for name in model.tensors if re.search(r"experts\.\w+_proj$", name)]:
        experts, cols, rows = model.tensors.pop(name).shape
        codes = random.integers(0, 16, (experts, rows, cols // 32, 32), np.uint8)
        exponents = random.integers(118, 124, codes.shape[:-1], np.uint8)
        model.tensors[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        model.tensors[f"{name}_scales"] = exponents
        values = np.append(levels, -levels)[codes] * 2.0 ** (exponents[..., None] - 127.0)
        want[name] = values.reshape(experts, rows, cols).transpose(0, 2, 1)
    source = model.save(tmp_path / "source")
    container_of(source)
    run("export", f"{source}-out", "-o", tmp_path / "back", "--dtype", "f32")
    back = read_safetensors(tmp_path / "back/model.safetensors")
    assert all(np.array_equal(back[name], values) for name, values in want.items())

    model.tensors[f"{name}_scales"] = exponents[1:]
    write_safetensors(source / "model.safetensors", model.tensors)
    assert "is not MXFP4" in refusal("import", source, "--dry-run")


@pytest.mark.parametrize(
    ("name", "kinds"), [("gemma3-small", {"q4_1r16"}), ("gemma4-12b", {"q4_0r16", "q8r16"})]
)
def test_chunks_of_16_rows_are_laid_out_as_the_kernels_read_them(tmp_path, name, kinds):
    model = checkpoint_of(name)
    source = model.save(tmp_path / "source", "F32")
    plan = report("import", source, "-o", tmp_path / "out", "--quantiser", "search")
    assert {route["kind"] for route in plan["routes"]} - {"bf16", "f32"} == kinds
    model.tensors["lm_head.weight"] = model.tensors["model.embed_tokens.weight"]
    for step in report("import", source, "--dry-run")["plan"]:
        if step["kind"] in kinds:
            want = model.tensors[step["name"]]
            raw = entry_bytes(tmp_path / "out/model.q4nx", step["name"])
            got = decode_16_rows(step["kind"], raw, want.shape[1])
            assert relative_error(got, want) < 0.1, step["name"]
