"""Choosing codes by what a model computes: the default, --calibrate and --imatrix."""

import json
import signal
import struct
import subprocess

import gguf
import numpy as np
import pytest
from chunk_reader import decode_chunks, entry_bytes
from containers import read_container, write_container
from hf_folder import checkpoint, read_safetensors
from program import PROGRAM, ROOT, refusal, report, run
from recorded_families import NAMES, checkpoint_of
from talking_models import Spec, Type, write_gguf

LICENCE = (ROOT / "LICENSE").read_text()
HELD_OUT = ",".join(str(byte - 33) for byte in "".join(LICENCE[-1500:].split()).encode()[:400])
SEARCH = ["--quantiser", "search"]
CALIBRATE = ["--calibrate", "--calibration-tokens", 1024]
DOWN = "model.layers.0.mlp.down_proj.weight"


def uneven(family):
    """As in a trained model, a few channels are far louder than the rest."""
    model = checkpoint_of(family) if family in NAMES else checkpoint(family)
    for name, values in model.tensors.items():
        if "norm" in name and values.shape == (model.config["hidden_size"],):
            offset = family in ("gemma3", "qwen35", "qwen35moe")
            values[:] = np.where(np.arange(len(values)) % 16 == 3, 3, 0.25) - offset
    return model


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return uneven("qwen3").save(tmp_path_factory.mktemp("calibration") / "source")


def divergence(source, out, *flags):
    run("import", source, "-o", out, "--force", *flags)
    run("verify", out, "--against", source)
    return report("eval", out, "--against", source, "--float", "--tokens", HELD_OUT)["kl_mean"]


def choices(out):
    tensors = json.loads((out / "npu-pack.json").read_text())["tensors"]
    tensors = [t for t in tensors if t["error"]]  # Gemma 4 has matrices of zeros, unused
    return {t["name"]: t["quantiser"] for t in tensors if t["kind"].startswith(("q4", "mxfp4"))}


@pytest.mark.parametrize(
    ("family", "flags"),
    [(name, []) for name in ["llama", "qwen2", "qwen3", "qwen35", *NAMES]]
    + [("qwen3", ["--encoding", "q4_0"]), ("llama", ["--target", "1bit", "--encoding", "q4_1f"])],
)
def test_each_recipe_beats_the_last(tmp_path, family, flags):
    source, out = uneven(family).save(tmp_path / "source"), tmp_path / "out"
    (tmp_path / "text").write_text("".join(LICENCE[:-1500].split()))
    search = divergence(source, out, *flags, *SEARCH)
    quick = divergence(source, out, *flags)
    assert set(choices(out).values()) == {"quick"}
    more = ["--calibrate", "--text", tmp_path / "text", "--calibration-tokens", 3000]
    calibrated = divergence(source, out, *flags, *more)
    assert "calibrated" in choices(out).values()
    assert calibrated < 0.9 * quick < 0.9 * 0.8 * search


@pytest.mark.parametrize("family", ["qwen35moe", "gemma4", "lfm2"])
def test_the_bytes_depend_on_neither_threads_nor_cpu(tmp_path, family):
    source = uneven(family).save(tmp_path / "source")
    for flags, levels in ([], ["scalar", "avx2", "avx512"]), (CALIBRATE, ["avx2", "avx512"]):
        made = set()
        for threads, cpu in enumerate(levels, 2):
            flags_now = [*flags, "--threads", threads, "--force"]
            run("import", source, "-o", tmp_path / "out", *flags_now, env={"NPK_CPU": cpu})
            made.add((tmp_path / "out/npu-pack.json").read_text())  # it has every checksum
        assert len(made) == 1


def test_the_default_changes_no_norm_and_calibration_nothing_else(source, tmp_path):
    containers = []
    for flags in SEARCH, [], CALIBRATE:
        run("import", source, "-o", tmp_path / "out", "--force", *flags)
        entries = read_container(tmp_path / "out/model.q4nx")
        containers.append({name: e for name, e in entries.items() if e.dtype != "I8"})
    assert containers[0] == containers[1]
    changed = {name for name in containers[0] if containers[0][name] != containers[2][name]}
    assert changed == {name for name in entries if "layernorm" in name} | {"model.norm.weight"}


@pytest.mark.parametrize("target", ["flm", "1bit"])
def test_a_tied_head_is_balanced_only_where_it_is_read_apart(tmp_path, target):
    model, out = uneven("qwen3"), tmp_path / "out"
    model.config["tie_word_embeddings"] = True
    del model.tensors["lm_head.weight"]
    source = model.save(tmp_path / "source")
    assert divergence(source, out, "--target", target, *CALIBRATE) < 0.05
    assert report("info", out)["model"]["tied"] == (target == "1bit")
    run("import", out, "-o", tmp_path / "moved", "--target", "1bit")
    config = json.loads((tmp_path / "moved/config.json").read_text())
    assert config["tie_word_embeddings"] == (target == "1bit")
    assert "is calibrated" in refusal("import", out, "-n", "--lora", source)


def test_weights_that_lie_on_a_grid_stay_exact(tmp_path):
    model = uneven("llama")
    steps = np.random.default_rng(0).integers(0, 16, model.tensors[DOWN].shape)
    steps[:, ::32], steps[:, 1::32], steps[5], steps[6] = 0, 15, 7, 3
    model.tensors[DOWN] = want = ((steps - 7) / 128).astype(np.float32)
    run("import", model.save(tmp_path / "source"), "-o", tmp_path / "out")
    got = decode_chunks("q4_1", entry_bytes(tmp_path / "out/model.q4nx", DOWN), want.shape[1])
    assert np.array_equal(got, want)


def test_codes_that_are_kept_run_no_model(tmp_path):
    source = write_gguf(tmp_path / "m.gguf", Spec("qwen3", matrices=Type.Q4_1))
    assert report("import", source, "-o", tmp_path / "plain")["calibration"] is None
    said = run("import", source, "-o", tmp_path / "asked", "--calibrate")
    assert "changes nothing" in said.stderr and "--calibrate" not in said.stdout
    plain, asked = ((tmp_path / name / "model.q4nx").read_bytes() for name in ("plain", "asked"))
    assert plain == asked


def test_the_summary_says_what_would_be_better(source, tmp_path):
    said = run("import", source, "-o", tmp_path / "out").stdout
    assert "npu-pack eval" in said and "--calibrate" in said and "second time" not in said
    four_bits = write_gguf(tmp_path / "m.gguf", Spec("qwen2", matrices=Type.Q4_1))
    assert "second time" in " ".join(run("import", four_bits, "-o", tmp_path / "2").stdout.split())


def test_a_model_that_cannot_be_run_gets_the_search(tmp_path):
    model = checkpoint("llama")
    model.tensors["model.layers.0.input_layernorm.weight"][:] = 2.0**100
    source = model.save(tmp_path / "source")
    assert "cannot be run" in run("import", source, "-o", tmp_path / "out").stderr
    assert set(choices(tmp_path / "out").values()) == {"search"}
    assert "NaN or infinity" in refusal("import", source, "-o", tmp_path / "no", *CALIBRATE)
    assert not (tmp_path / "no").exists()


def test_without_a_tokenizer_random_ids_serve(tmp_path):
    source = uneven("qwen3").save(tmp_path / "source")
    (source / "tokenizer.json").unlink()
    assert report("import", source, "-o", tmp_path / "out")["calibration"]["text"] == "random"
    assert divergence(source, tmp_path / "out") < 0.8 * divergence(source, tmp_path / "s", *SEARCH)


@pytest.mark.parametrize(
    ("flags", "damaged", "blamed"),
    [([], DOWN, DOWN), (CALIBRATE, DOWN, DOWN), (CALIBRATE, "model.norm.weight", "lm_head.weight")],
)
def test_damage_shows_in_the_values_too(source, tmp_path, flags, damaged, blamed):
    run("import", source, "-o", tmp_path / "out", *flags)
    path = tmp_path / "out/model.q4nx"
    entries = read_container(path)
    data = entries[damaged].data
    data[-512:] = data[-480:] + data[-512:-480]
    write_container(path, entries)
    found = report("verify", tmp_path / "out", "--against", source, status=1)
    manifest = json.loads((tmp_path / "out/npu-pack.json").read_text())
    assert {damaged, blamed} <= {problem["tensor"] for problem in found["problems"]}
    assert all(tensor["error"] < 0.3 for tensor in manifest["tensors"])


def test_rare_experts_get_the_quick_recipe(tmp_path):
    source = uneven("qwen3moe").save(tmp_path / "source")
    flags = ["--calibrate", "--calibration-tokens", 256]
    assert (
        report("import", source, "-o", tmp_path / "out", *flags)["calibration"]["rare_experts"] == 8
    )
    found = choices(tmp_path / "out")
    assert all((choice == "quick") == ("exp" in name) for name, choice in found.items()), found


def calibration_on(source, path, *flags):
    return report("import", source, "-n", "--calibrate", "--text", path, *flags)["calibration"]


def test_lines_of_messages_go_through_the_template(source, tmp_path):
    """This template gives the first message, and then one token."""
    chat = [{"role": "user", "content": "{{ 7 }}" * 4}, {"role": "assistant", "content": "no"}]
    lines = [json.dumps(line) for line in ({"messages": chat}, chat, {"text": "x" * 40})]
    (tmp_path / "data").write_text("\r\n".join(lines) + "\r\n\r\n", encoding="utf-16")
    found = calibration_on(source, tmp_path / "data")
    assert (found["text"], found["tokens"]) == ("data", 2 * (28 + 1) + 40)

    (tmp_path / "data.jsonl").write_text("\n".join([*lines, '{"prompt": "a"}']))
    flags = ["-n", "--calibrate", "--text", tmp_path / "data.jsonl"]
    assert "data.jsonl, line 4" in refusal("import", source, *flags)


def test_memory_limits_the_tokens(source, tmp_path):
    (tmp_path / "text").write_text(LICENCE * 4)
    roomy = calibration_on(source, tmp_path / "text")
    tight = calibration_on(source, tmp_path / "text", "--memory", "180M")
    assert tight["tokens"] < roomy["tokens"] == 32768
    assert tight["expected_bytes"] <= 180e6 < roomy["expected_bytes"]
    assert tight["expected_seconds"] > 0
    assert "at least" in refusal(
        "import", source, "-n", "--calibrate", "--memory", "1MiB", status=2
    )


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--calibrate", *SEARCH], 2, "only one"),
        (["--text", "LICENSE"], 2, "need --calibrate"),
        (["--calibrate", "--memory", "lots"], 2, "such as 4G"),
        (["--calibrate", "--text", "/dev/null"], 3, "too short"),
        (["--calibrate", "--text", "/no/such/text"], 4, "/no/such/text"),
        (["--imatrix", ROOT / "LICENSE"], 3, "importance file"),
    ],
)
def test_wrong_flags(source, flags, status, said):
    assert said in refusal("import", source, "--dry-run", *flags, status=status)


def test_it_says_its_cost_first_and_can_be_cancelled(source, tmp_path):
    command = [PROGRAM, "import", source, "-o", tmp_path / "out", "--calibrate"]
    command += ["--calibration-tokens", "500000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("should take about" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert list(tmp_path.iterdir()) == []


def write_importance(path, squares):
    """In the older format, unless the name ends in .gguf."""
    if path.suffix != ".gguf":
        entries = [
            struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, values.size)
            + values.tobytes()
            for name, values in squares.items()
        ]
        path.write_bytes(struct.pack("<i", len(entries)) + b"".join(entries) + bytes(8))
        return path
    writer = gguf.GGUFWriter(path, "imatrix")
    for name, values in squares.items():
        writer.add_tensor(f"{name}.in_sum2", values)
        writer.add_tensor(f"{name}.counts", np.ones((1, 1), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    return path


@pytest.mark.parametrize("name", ["imatrix.gguf", "imatrix.dat"])
def test_an_importance_file_spares_the_columns_that_it_names(source, tmp_path, name):
    loud = np.arange(512) % 32 == 5
    squares = {"blk.0.ffn_down.weight": np.where(loud, 1000, 1).astype(np.float32)}
    path = write_importance(tmp_path / name, squares)
    assert (
        report("import", source, "-o", tmp_path / "out", "--imatrix", path)["calibration"][
            "imatrix"
        ]
        == name
    )
    found = choices(tmp_path / "out")
    assert (found.pop(DOWN), set(found.values())) == ("imatrix", {"quick"})
    got = decode_chunks("q4_1", entry_bytes(tmp_path / "out/model.q4nx", DOWN), 512)
    errors = (got - uneven("qwen3").tensors[DOWN]) ** 2
    assert errors[:, loud].mean() < 0.1 * errors[:, ~loud].mean()

    for wrong, said in (
        ({"blk.0.ffn_down.weight": np.ones(256, np.float32)}, "another model"),
        ({"blk.9.ffn_down.weight": np.ones(512, np.float32)}, "none of this model's"),
        ({"blk.0.ffn_down.weight": np.full(512, np.nan, np.float32)}, "no sum of squares"),
    ):
        flags = ["-o", tmp_path / "no", "--imatrix", write_importance(path, wrong)]
        assert said in refusal("import", source, *flags)


def test_an_importance_file_has_a_delta_nets_columns_in_the_ggufs_order(tmp_path):
    model, name = checkpoint("qwen35"), "model.layers.0.linear_attn.out_proj.weight"
    squares = np.ones((4, 64), np.float32)
    squares[1, ::32] = 1000  # the GGUF's second value head is the checkpoint's third
    path = write_importance(tmp_path / "old", {"blk.0.ssm_out.weight": squares})
    run("import", model.save(tmp_path / "source"), "-o", tmp_path / "out", "--imatrix", path)
    run("export", tmp_path / "out", "-o", tmp_path / "back", "--dtype", "f32")
    back = read_safetensors(tmp_path / "back/model.safetensors")[name]
    errors = ((back - model.tensors[name]) ** 2).mean(0).reshape(4, 64)[:, 0]
    assert errors[2] < 0.2 * errors[[0, 1, 3]].min()
