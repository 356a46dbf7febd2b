"""The module `npupack`, as the build lays it out beside the program."""

import _thread
import importlib
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
from fastflowlm import lay_out
from hf_folder import checkpoint, read_safetensors
from program import PROGRAM, ROOT, report, run
from quantised_folders import lora, save
from raw_files import tiny_model
from ryzen_packs import Spec, make_model, write_fconst_pack
from ternary_formats import files_of, flip_bits, read_t2

PACKAGE_FOLDER = PROGRAM.with_name("python")
sys.path.insert(0, str(PACKAGE_FOLDER))
npupack = importlib.import_module("npupack")
pytestmark = pytest.mark.filterwarnings("ignore::npupack.Notice")
UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def source():
    return checkpoint("qwen3").save(Path("source"))


@pytest.fixture
def packed(source):
    npupack.import_model(source, "packed")
    return Path("packed")


def run_python(script, **env):
    env = os.environ | {"PYTHONPATH": str(PACKAGE_FOLDER)} | env
    subprocess.run([sys.executable, "-c", script], env=env, check=True, timeout=60)


def test_the_manuals_examples_run():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(blocks) > 3
    run_python("\n".join(blocks))


def test_every_command_is_a_function_and_every_flag_a_keyword():
    assert npupack.__version__ in run("--version").stdout
    names = re.findall(r"^  ([a-z]+)  ", run("-h").stdout, re.MULTILINE)
    assert len(names) > 17
    for name in names:
        assert callable(getattr(npupack, name.replace("import", "import_model")))
        usage = run(name, "-h").stdout
        operands = ["x"] * {"diff": 2, "convert": 2}.get(name, usage.split()[3][0].isupper())
        found = re.findall(r"^  (?:-\w, )?--([\w-]+)( \S)?", usage, re.MULTILINE)
        flags = {flag.replace("-", "_"): "x" if value else True for flag, value in found}
        with pytest.raises(npupack.UsageError, match="for help"):  # said once all are parsed
            npupack.command(name, *operands, **flags)


def test_reports_are_the_programs_and_nothing_is_printed(source, packed, capfd):
    assert npupack.info(packed, tensors=True) == report("info", packed, "--tensors")
    assert npupack.verify(packed, against=source) == report("verify", packed, "--against", source)
    assert npupack.list(bases=True) == report("list", "--bases")
    assert npupack.export(packed, "back") == report("export", packed, "-o", "back", "-f")
    assert npupack.eval(packed, against=source, tokens=np.arange(3)) == report(
        "eval", packed, "--against", source, "--tokens", "0,1,2"
    )
    for name in "run", "chat":
        made = getattr(npupack, name)(packed, "--the", n=5, temperature=0.5)
        want = report(name, packed, "-p", "--the", "-n", 5, "--temperature", 0.5)
        assert (made["prompt_ids"], made["ids"]) == (want["prompt_ids"], want["ids"])
    assert capfd.readouterr() == ("", "")


def test_the_lab_commands():
    npupack.probe("w.t2s", K=256, N=1024, M=1, act="a.i8", act_pattern="ones", single=(40, 7))
    npupack.matmul("w.t2s", "sums.i64", format="t2s2", act="a.i8")
    assert np.flatnonzero(np.fromfile("sums.i64", np.int64)).tolist() == [40]
    flip_bits(Path("sums.i64"), 0)
    assert npupack.matmul("w.t2s", format="t2s2", act="a.i8", expect="sums.i64")["ok"] is False
    assert npupack.bench(seconds=0.01, K=256, N=1024, M=1, format="t2")["notices"] == []
    model = make_model(Spec())
    plain = write_fconst_pack(Path("1.8"), model)
    marked = write_fconst_pack(Path("1.9"), model, marked=True)
    assert npupack.twin(pack_1_8=plain, pack_1_9=marked)["residual_bytes"] == 0
    npupack.sample("flat.gguf", fold=False)
    assert not npupack.import_model("flat.gguf", dry_run=True)["folded"]


def test_install_and_remove(tmp_path, monkeypatch):
    flm = lay_out(tmp_path)
    for name, value in flm.env.items():
        monkeypatch.setenv(name, value)
    npupack.import_model(tiny_model().write(Path("tune.gguf")), "tune")
    tag = npupack.install("tune", as_="mine")["tag"]
    assert [row["tag"] for row in npupack.list()["installed"]] == [tag]
    npupack.install(remove=tag)
    assert "mine" not in flm.models()


def test_a_value_stays_a_value(source):
    source.rename("--force")
    npupack.import_model("--force", "-o ü")
    assert npupack.verify("-o ü", against="--force")["ok"]


def test_a_difference_is_a_report_and_a_missed_limit_an_exception(source, packed):
    assert npupack.diff(source, packed)["same"] is False
    with pytest.raises(npupack.CheckError) as caught:
        npupack.eval(packed, against=source, tokens=[5, 6, 7], max_kl=0)
    assert pickle.loads(pickle.dumps(caught.value)).report["tokens"] == 2
    flip_bits(packed / "model.q4nx", (packed / "model.q4nx").stat().st_size // 2)
    found = npupack.verify(packed)
    assert found["ok"] is False and found["problems"]


def test_each_status_has_its_exception(source, packed):
    Path("junk.gguf").write_text("no model at all")
    for status, kind, text, call in (
        (2, ValueError, "--force", lambda: npupack.import_model(source, packed)),
        (2, ValueError, "did you mean --tensors", lambda: npupack.info(packed, tensor_s=True)),
        (2, ValueError, "needs a value", lambda: npupack.import_model(source, install=True, n=1)),
        (2, ValueError, "NUL", lambda: npupack.info("packed\0more")),
        (2, ValueError, "no command", lambda: npupack.command("inf")),
        (2, ValueError, "a chat needs", lambda: npupack.chat(packed)),
        (3, npupack.InputError, "junk.gguf", lambda: npupack.tower("junk.gguf", "out")),
        (4, OSError, "absent", lambda: npupack.verify("absent")),
        (4, OSError, "absent", lambda: npupack.Model("absent")),
        (2, ValueError, "Model has no flag --wrong$", lambda: npupack.Model("x", wrong=True)),
    ):
        with pytest.raises(kind, match=text) as caught:
            call()
        assert caught.value.status == status


def test_notices_are_warnings_even_after_a_failure(source):
    (source / "tokenizer.json").unlink()
    with pytest.warns(npupack.Notice) as seen:
        notices = npupack.import_model(source, "out")["notices"]
    assert [str(warning.message) for warning in seen] == notices
    with pytest.warns(npupack.Notice, match="no tokenizer.json"), pytest.raises(ValueError):
        npupack.import_model(source, "out")
    with warnings.catch_warnings(action="error"):
        assert npupack.import_model(source, "quiet", quiet=True)["notices"] == notices


def test_an_exception_in_progress_cancels_and_keeps_the_old_output(source, packed):
    before, calls = files_of(packed), []

    def progress(stage, done, total):
        calls.append((stage, done <= total, threading.current_thread()))
        raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        npupack.import_model(source, packed, force=True, quantiser="minmax", progress=progress)
    assert [call[1:] for call in calls] == [(True, threading.current_thread())]
    assert files_of(packed) == before
    assert sorted(os.listdir()) == ["packed", "source"]


def test_ctrl_c_cancels_and_leaves_nothing():
    def interrupt():
        while not os.listdir() and not ended.wait(0.001):
            pass
        _thread.interrupt_main()

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has it ignored
    ended = threading.Event()
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        try:
            npupack.sample("big.gguf", shape="1.7b", threads=1)
        finally:
            ended.set()
    assert os.listdir() == []


def test_a_call_releases_the_gil(source):
    """The call waits on a pipe that only another thread fills."""
    os.mkfifo("pipe")
    run_python(
        "import npupack, pathlib, threading\n"
        "threading.Thread(target=pathlib.Path('pipe').write_text, args=['the other']).start()\n"
        "assert npupack.eval('source', against='source', text='pipe')['tokens']"
    )


def test_a_decimal_comma_changes_no_flag(source, tmp_path):
    Path("numbers").write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    )
    subprocess.run(["localedef", "-c", "-i", "numbers", tmp_path / "comma"], check=False)
    run_python(
        "import locale, npupack\n"
        "locale.setlocale(locale.LC_NUMERIC, 'comma')\n"
        "npupack.run('source', 'the', n=1, top_p=0.5, min_p=1.5e-7)",
        LOCPATH=str(tmp_path),
    )


def test_a_model_reads_as_its_checkpoint(source):
    model, want = npupack.Model(source), read_safetensors(source / "model.safetensors")
    assert model.keys() == want.keys()
    assert all(np.array_equal(model[name], np.atleast_2d(want[name])) for name in want)
    for start, stop in (3, 40), (-2, None), (9, 2), (1 << 40, None):
        assert np.array_equal(model.rows(UP, start, stop), want[UP][start:stop])
    with pytest.raises(KeyError):
        model["absent"]


def test_a_model_takes_adapters(source):
    config, pairs = lora(checkpoint("qwen3"), 4)
    adapter = save(Path("adapter"), config, pairs, adapter=True)
    a, b = (pairs[f"base_model.model.{UP[:-7]}.lora_{half}.weight"] for half in "AB")
    twice = npupack.Model(source, lora=[adapter, adapter])[UP]
    assert np.allclose(twice - npupack.Model(source)[UP], 4 * b @ a, atol=1e-6)


@pytest.fixture
def matrix():
    rng = np.random.default_rng(0)
    return rng.integers(-1, 2, (1024, 512), np.int8), rng.choice(np.float16([0.5, 1]), (1024, 4))


@pytest.mark.parametrize("format", ["t2", "t2s1", "t2s2", "pb16i"])
def test_packed_arrays_multiply_exactly(matrix, format):
    codes, scales = matrix
    weights = npupack.pack(np.asfortranarray(codes), scales, format)
    floats = codes * np.repeat(scales, 128, axis=1).astype(float)
    a = np.random.default_rng(1).integers(-128, 128, (3, 1024), np.int8)[:, ::2]
    want = a @ (1024 * floats / scales.min(axis=1, keepdims=True)).T
    assert np.array_equal(weights.matmul(a, threads=2), want)
    assert np.array_equal(pickle.loads(pickle.dumps(weights)).matmul(a), want)

    x, signs = np.float32(a) / 7, np.where(codes[0] < 0, -1, 1).astype(np.int8)
    rotated = npupack.hadamard(x[0], 128, signs)
    assert np.allclose(npupack.hadamard(rotated, 128, signs, inverse=True), x[0], atol=1e-4)
    q, scale = npupack.quantise(rotated)
    y = weights.project(x, block=128, signs=signs)
    assert np.allclose(y[0], floats @ q * scale, atol=1e-3)


def test_t2_bytes_are_the_formats(matrix):
    codes, scales = matrix
    tiles = np.frombuffer(npupack.pack(codes, scales).tiles, np.uint8).reshape(32, 2, -1)
    assert np.array_equal(read_t2(tiles), codes * np.repeat(scales, 128, axis=1))


def test_wrong_arrays_are_refused(matrix):
    codes, scales = matrix
    weights, x = npupack.pack(codes, scales), np.float32(codes)
    for text, call in (
        ("`codes` is float32", lambda: npupack.pack(x, scales)),
        ("`scales` has the shape", lambda: npupack.pack(codes, scales[:, :2])),
        ("N = 33", lambda: npupack.pack(codes[:33], scales[:33])),
        ("the code -?2", lambda: npupack.pack(2 * codes, scales)),
        ("row 0", lambda: npupack.pack(codes, scales * np.float16("nan"))),
        ("`a` is uint8", lambda: weights.matmul(codes.view(np.uint8))),
        ("`a` has the shape", lambda: weights.matmul(codes[:, :256])),
        ("`a` has the shape", lambda: weights.matmul(codes[0])),
        ("`signs` has the shape", lambda: weights.project(x, block=128, signs=x[0, :128])),
        ("block", lambda: npupack.hadamard(x[0], 100)),
        ("tiles have", lambda: npupack.Weights("t2", 512, 1024, weights.tiles[:-1])),
    ):
        with pytest.raises(npupack.Error, match=text):
            call()
