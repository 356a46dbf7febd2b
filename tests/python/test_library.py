"""Every public call, from another language."""

import ctypes as c
import math
import multiprocessing
import re
import subprocess
import sys
from pathlib import Path

import gguf
import library
import numpy as np
import pytest
from fastflowlm import lay_out
from hf_folder import checkpoint, read_safetensors
from library import (
    Conversion,
    Evaluate,
    Export,
    FailureError,
    Generate,
    Install,
    Options,
    call,
    command,
    read_model,
)
from program import ROOT, report, run
from raw_files import tiny_model
from talking_models import Spec, write_gguf, write_unfolded_twin

pytestmark = pytest.mark.skipif(not library.LIBRARY.exists(), reason="there is no shared library")
USAGE, INPUT = 2, 3
size_t = c.c_size_t


@pytest.fixture
def source(tmp_path):
    return checkpoint("qwen3").save(tmp_path / "source")


@pytest.fixture
def packed(source, tmp_path):
    command("npk_import", source, tmp_path / "packed")
    return tmp_path / "packed"


def failure(function, *args, **keywords):
    with pytest.raises(FailureError) as caught:
        function(*args, **keywords)
    return caught.value


def test_every_call_is_tested():
    headers = "".join(path.read_text() for path in (ROOT / "include/npupack").iterdir())
    declared = set(re.findall(r"^NPK_API [^(]*?(npk_\w+)\(", headers, re.MULTILINE))
    users = "test_library.py", "library.py", "test_tower.py"
    used = "".join(Path(__file__).with_name(name).read_text() for name in users)
    assert len(declared) > 25
    assert declared <= set(re.findall(r"npk_\w+", used))


def test_reports_are_the_programs(source, packed):
    assert library.load().npk_version().decode() in run("--version").stdout
    assert command("npk_describe", packed) == report("info", packed)
    assert command("npk_verify", packed, source) == report("verify", packed, "--against", source)
    request = Evaluate(path=packed, source=source, text="the other", text_size=9, by_layer=True)
    (source / "text").write_text("the other")
    flags = ["--against", source, "--text", source / "text", "--layers"]
    assert command("npk_evaluate", request) == report("eval", packed, *flags)


def test_a_failed_check_still_has_its_report(source, packed):
    tokens = (c.c_uint32 * 3)(5, 6, 7)
    request = Evaluate(path=packed, source=source, tokens=tokens, token_count=3, has_max_kl=True)
    failed = failure(command, "npk_evaluate", request)
    assert (failed.status, failed.report["tokens"]) == (1, 2)


def test_generated_text_comes_in_pieces(packed):
    pieces = []
    emit = library.Emit(lambda _, text, size: pieces.append(c.string_at(text, size)))
    request = Generate(path=packed, text="the", text_size=3, max_tokens=9, emit=emit)
    made = command("npk_generate", request)
    assert made["ids"] == report("run", packed, "-p", "the", "-n", 9)["ids"]
    assert b"".join(pieces).decode().replace("\0", " ") == made["text"] != ""


def test_diff_and_list_are_the_programs(source):
    assert command("npk_diff", source, source) == report("diff", source, source)
    assert command("npk_list_installed", c.c_bool(True)) == report("list", "--bases")


def test_a_chat_is_the_programs(packed):
    made = command("npk_chat", library.Chat(path=packed, text="the", max_tokens=9))
    assert made["ids"] == report("chat", packed, "-p", "the", "-n", 9)["ids"]


def test_a_model_reads_as_its_checkpoint_and_its_export(source, packed, tmp_path):
    command("npk_export", Export(path=packed, dir=tmp_path / "back", dtype="f32"))
    for model, folder in ((source, source), (packed, tmp_path / "back")):
        got, want = read_model(model), read_safetensors(folder / "model.safetensors")
        assert got.keys() == want.keys()
        assert all(np.array_equal(got[name].ravel(), want[name].ravel()) for name in want)


def test_a_folded_model_reads_unfolded(tmp_path):
    ternary = gguf.GGMLQuantizationType.TQ2_0
    spec = Spec("qwen3", hidden=1024, ffn=1024, heads=32, layers=1, matrices=ternary, folded=True)
    got = read_model(write_gguf(tmp_path / "folded.gguf", spec))
    want = read_model(write_unfolded_twin(tmp_path / "plain.gguf", spec))
    assert got.keys() == want.keys()
    assert all(np.allclose(got[name], want[name], atol=1e-5) for name in want)


def test_reading_past_a_model_is_refused(source):
    lib, model, out = library.load(), c.c_void_p(), np.empty(512, np.float32)
    call("npk_model_open", source, None, c.byref(model))
    assert lib.npk_model_tensor_name(model, size_t(lib.npk_model_tensor_count(model))) is None
    for name, first, count in (("model.norm.weight", 0, 2), ("lm_head.weight", -1, 2), ("x", 0, 1)):
        assert failure(call, "npk_model_read_rows", model, name, first, count, out).status == USAGE
    lib.npk_model_close(model)
    (source / "config.json").write_text('{"model_type": "qwen3"}')
    assert failure(call, "npk_model_open", source, None, c.byref(model)).status == INPUT
    assert not model


def test_install_and_uninstall(tmp_path, monkeypatch):
    flm = lay_out(tmp_path)
    for name, value in flm.env.items():
        monkeypatch.setenv(name, value)
    command("npk_import", tiny_model().write(tmp_path / "tune.gguf"), tmp_path / "tune")
    done = command("npk_install", Install(dir=tmp_path / "tune", tag="mine"))
    assert "mine" in flm.models()
    command("npk_uninstall", Install(tag=done["tag"]))
    assert "mine" not in flm.models()


def test_a_streamed_matrix_multiplies_as_its_floats_do(tmp_path):
    run("sample", "-o", tmp_path / "s.gguf", "--arch", "qwen3", "--layers", 1)
    command("npk_import", tmp_path / "s.gguf", tmp_path / "s")
    assert command("npk_stream", tmp_path / "s", None)["layout"] == "t2s2"
    for to in ("t2", "f32"):
        request = Conversion(
            input=tmp_path / "s.gguf", output=tmp_path / to, to=to, tensor="blk.0.ffn_up.weight"
        )
        shape = command("npk_convert", request)
    k, n, lib, weights = shape["K"], shape["N"], library.load(), c.c_void_p()
    tiles = np.fromfile(tmp_path / "t2", np.uint8)
    buffers = (tiles, size_t(tiles.size), None, size_t(0))
    call("npk_weights_open", "t2", size_t(k), size_t(n), *buffers, None, c.byref(weights))

    x = np.random.default_rng(0).standard_normal(k).astype(np.float32)
    q, sums, y = np.empty(k, np.int8), np.empty(n, np.int64), np.empty(n, np.float32)
    scale = lib.npk_quantise(library.as_argument(x), size_t(k), library.as_argument(q))
    call("npk_matmul", weights, q, size_t(1), sums, None)
    call("npk_project", weights, x, size_t(1), None, size_t(0), y, None)
    want = np.fromfile(tmp_path / "f32", np.float32).reshape(n, k) @ (q * scale)
    assert np.allclose(y, want, atol=1e-4)
    assert np.array_equal(np.sign(sums), np.sign(y))

    for name, args in (
        ("npk_matmul", (None, q, size_t(1), sums, None)),
        ("npk_matmul", (weights, None, size_t(1), sums, None)),
        ("npk_matmul", (weights, q, size_t(1), None, None)),
        ("npk_project", (weights, None, size_t(1), None, size_t(0), y, None)),
        ("npk_project", (weights, x, size_t(1), None, size_t(0), None, None)),
        ("npk_hadamard", (None, size_t(k), None, size_t(4))),
        ("npk_hadamard_inverse", (None, size_t(k), None, size_t(4))),
        ("npk_weights_open", ("t2", size_t(k), size_t(n), *buffers, None, None)),
        ("npk_weights_open", (None, size_t(k), size_t(n), *buffers, None, c.byref(c.c_void_p()))),
    ):
        assert failure(call, name, *args).status == USAGE, name
    assert math.isnan(lib.npk_quantise(None, size_t(k), None))
    lib.npk_weights_close(weights)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("npk_convert", Conversion),
        ("npk_export", Export),
        ("npk_install", Install),
        ("npk_uninstall", Install),
        ("npk_generate", Generate),
        ("npk_chat", library.Chat),
        ("npk_evaluate", Evaluate),
    ],
)
def test_an_empty_request_is_wrong_usage(name, kind):
    assert failure(command, name, None).status == USAGE
    assert failure(command, name, kind()).status == USAGE


def test_a_later_releases_field_must_be_zero(source):
    class Later(c.Structure):
        _fields_ = (("known", Options), ("unknown", c.c_uint64))

    options = Later(unknown=7)
    library.load().npk_options_init(c.byref(options), size_t(c.sizeof(options)))
    assert command("npk_describe", source, options=options)["importable"]
    options.unknown = 1
    assert "upgrade" in str(failure(command, "npk_describe", source, options=options))


def test_notices_come_after_a_failure_too(source, packed):
    (source / "tokenizer.json").unlink()
    notices = []
    options = Options(notice=library.Notice(lambda _, text: notices.append(text.decode())))
    assert failure(command, "npk_import", source, packed, options=options).status == USAGE
    assert any("has no tokenizer.json" in notice for notice in notices)


def test_a_forked_child_has_threads_of_its_own(source, tmp_path):
    options = Options(threads=4)
    command("npk_import", source, tmp_path / "parent", options=options)
    child = multiprocessing.get_context("fork").Process(
        target=command, args=("npk_import", source, tmp_path / "child"), kwargs={"options": options}
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    containers = {(tmp_path / name / "model.q4nx").read_bytes() for name in ("parent", "child")}
    assert len(containers) == 1


def test_a_locale_with_a_decimal_comma_changes_nothing(source, packed, tmp_path):
    numbers = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    (tmp_path / "numbers").write_text(numbers)
    # The other categories are missing, which is an exit status of 1.
    subprocess.run(["localedef", "-c", "-i", tmp_path / "numbers", tmp_path / "comma"], check=False)
    script = (
        "import locale, sys, library\n"
        "locale.setlocale(locale.LC_NUMERIC, 'comma')\n"
        "assert locale.str(0.5) == '0,5'\n"
        "library.command('npk_import', *sys.argv[1:])\n"
        "library.command('npk_verify', *sys.argv[:0:-1])\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCPATH", str(tmp_path))
        patch.setenv("PYTHONPATH", str(Path(__file__).parent))
        subprocess.run([sys.executable, "-c", script, source, tmp_path / "again"], check=True)
    for name in ("config.json", "npu-pack.json"):
        assert (tmp_path / "again" / name).read_text() == (packed / name).read_text()
