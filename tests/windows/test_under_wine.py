"""The Windows program under Wine, beside the Linux one. `make test-windows` runs this."""

import filecmp
import json
import os
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import pytest
from fastflowlm import BASE_NAME, lay_out
from hf_folder import checkpoint
from loopback_hub import COMMIT, REPOSITORY, Hub
from program import PROGRAM, ROOT, report, run
from raw_files import Q4_1, tiny_model
from ryzen_packs import Spec, make_model, true_row, write_fconst_pack
from towers import Geometry, Tower

BUILD = PROGRAM.parent / "windows"
SEARCH = ["--quantiser", "search"]


def spelt(word):
    """A path as a Windows user writes it. Wine's drive Z: is the root."""
    return "Z:" + str(word).replace("/", "\\") if isinstance(word, Path) else str(word)


def command(*args):
    return ["wine", BUILD / "npu-pack.exe", *map(spelt, args)]


def windows(*args, status=0, env=None, typed=b""):
    variables = os.environ | {name: spelt(value) for name, value in (env or {}).items()}
    done = subprocess.run(command(*args), capture_output=True, env=variables, input=typed)
    assert done.returncode == status, done.stdout + done.stderr
    assert b"\r" not in done.stdout or args[0] in ("run", "chat")
    return (done.stderr if status else done.stdout).decode(errors="replace")


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def differing(a, b):
    assert names(a) == names(b) != []
    return [name for name in names(a) if not filecmp.cmp(a / name, b / name, shallow=False)]


@pytest.fixture
def here(tmp_path):
    """With spaces, a quote and non-Latin letters, and longer than Windows' old limit."""
    folder = tmp_path / "Zoë's модели 模型" / ("long " * 25 + "a") / ("long " * 25 + "b")
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def tiny(here):
    return tiny_model(matrix_type=Q4_1).write(here / "tiny.gguf")


def test_a_ternary_model_and_its_images_are_those_of_linux(here):
    source, ours, theirs = here / "sample.gguf", here / "windows", here / "linux"
    windows("sample", "-o", source)
    run("sample", "-o", here / "linux.gguf")
    assert filecmp.cmp(source, here / "linux.gguf", shallow=False)
    windows("import", source, "-o", ours, "--stream", "t2s2")
    run("import", source, "-o", theirs, "--stream", "t2s2")
    assert set(differing(ours, theirs)) <= {"config.json", "npu-pack.json"}  # these name the folder
    assert len(names(ours / "t2s2")) > 4
    windows("stream", ours, "--layout", "t2s2", "--force")
    assert not differing(ours / "t2s2", theirs / "t2s2")
    windows("verify", ours, "--against", source)


@pytest.mark.parametrize(
    ("family", "flags", "cpu"),
    [
        ("qwen3", [], ""),
        ("qwen3", [], "avx2"),
        ("llama", SEARCH, "scalar"),
        ("gemma3", ["--calibrate", "--calibration-tokens", 512], ""),
        ("qwen35", [], ""),
    ],
)
def test_a_quantised_model_is_that_of_linux(here, family, flags, cpu):
    source = checkpoint(family).save(here / "source")
    windows("import", source, "-o", here / "windows", *flags, env={"NPK_CPU": cpu})
    run("import", source, "-o", here / "linux", *flags)
    assert not differing(here / "windows", here / "linux")


def test_the_other_commands_agree_with_linux(here):
    source, model = checkpoint("qwen3").save(here / "source"), here / "model"
    run("import", source, "-o", model, *SEARCH)
    windows("export", model, "-o", here / "windows")
    run("export", model, "-o", here / "linux")
    assert not differing(here / "windows", here / "linux")
    windows("diff", model, model)
    words = "run", model, "--tokens", "1,2,3", "-n", 8
    assert windows(*words).split("\nPrompt")[0] == run(*words).stdout.split("\nPrompt")[0]
    words = "eval", model, "--against", source, "--tokens", "1,2,3,4,5,6"
    assert json.loads(windows(*words, "--json"))["kl_mean"] == report(*words)["kl_mean"]
    assert json.loads(windows("chat", model, "-n", 2, "--json", typed=b"a\r\nb\r\n"))["turns"] == 2
    assert "'" + spelt(source).replace("'", "''") + "'" in windows("info", source)
    assert "No such file" in windows("info", here / "absent", status=4)


def test_the_tools_write_what_they_do_on_linux(here):
    mmproj = Tower(Geometry("gemma3")).mmproj().write(here / "mmproj.gguf")
    shape = "-K", 256, "-N", 1024
    for start, out in (windows, here / "windows"), (run, here / "linux"):
        out.mkdir()
        start("tower", mmproj, "-o", out / "tower", "--tile", 256)
        start("probe", *shape, "-o", out / "w.q4_1", "--act", out / "a.npy")
        start("probe", *shape, "-o", out / "w.pb16i")
        start("convert", out / "w.pb16i", out / "w.npy")
        for kind in "q4_1", "pb16i":
            start("matmul", out / f"w.{kind}", *shape, "--act", out / "a.npy", "-o", out / kind)
    assert not differing(here / "windows", here / "linux")

    model = make_model(Spec())
    plain, marked = (write_fconst_pack(here / n, model, n == "1.9") for n in ("1.8", "1.9"))
    row = " ".join(map(str, true_row(model)))
    assert row in windows("twin", "--pack-1-8", plain, "--pack-1-9", marked).splitlines()
    timed = windows("bench", *shape, "-M", 1, "--format", "t2", "--seconds", 0.5, "--json")
    assert all(result["median_ms"] > 0 for result in json.loads(timed)["results"])


def test_force_keeps_the_users_files(here, tiny):
    out = here / "out"
    windows("import", tiny, "-o", out)
    (out / "заметки").mkdir()
    for name in "notes.txt", "заметки/筆記.txt":
        (out / name).write_text(name)
    (out / "notes.txt").chmod(0o444)
    before, container = names(out), (out / "model.q4nx").stat().st_ino
    assert "--force" in windows("import", tiny, "-o", out, status=2)
    windows("import", tiny, "-o", out, "--force")
    assert names(out) == before and (out / "model.q4nx").stat().st_ino != container
    assert all((out / name).read_text() == name for name in ["notes.txt", "заметки/筆記.txt"])
    assert not (out / "notes.txt").stat().st_mode & 0o200
    assert sorted(os.listdir(here)) == ["out", "tiny.gguf"]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_ended_import_leaves_the_old_output_whole(here, tiny, ending):
    source, out = checkpoint("qwen3").save(here / "source"), here / "out"
    windows("import", tiny, "-o", out)
    run("import", tiny, "-o", here / "copy")
    slow = "--force", "--calibrate", "--calibration-tokens", 200_000
    with subprocess.Popen(command("import", source, "-o", out, *slow)) as running:
        try:
            while not list(here.glob(".out.npk-new*")):
                assert running.poll() is None
                time.sleep(0.01)
            assert "another run" in windows("import", tiny, "-o", out, "--force", status=4)
            running.send_signal(ending)
            assert running.wait(60) != 0
        finally:
            running.kill()
    assert not differing(out, here / "copy")
    assert bool(list(here.glob(".out*"))) == (ending == signal.SIGKILL)  # Ctrl-C clears up
    windows("import", tiny, "-o", out, "--force")
    assert not list(here.glob(".out*"))


def test_no_folder_is_renamed_with_an_open_file_in_it(here, tiny):
    """Windows refuses that and Wine does not, so the Linux program is held to the rule."""
    flm, source, out = lay_out(here), here / "sample.gguf", here / "out"
    env = flm.env | {"LD_PRELOAD": str(PROGRAM.parent / "libwindows_renames.so")}
    quantised = checkpoint("qwen3").save(here / "source")
    run("sample", "-o", source)
    for words in 2 * [
        ["import", source, "-o", out, "--stream", "t2s2"],
        ["stream", out, "--layout", "t2s2"],
        ["import", tiny, "-o", out],
        ["export", out, "-o", here / "export"],
        ["install", out, "--as", "tune:1b"],
        ["import", tiny, "-o", here / "like", "--like", flm.base],
        ["import", quantised, "-o", here / "quantised"],
    ]:
        assert "LD_PRELOAD" not in run(*words, "--force", env=env).stderr


def test_install_needs_no_links(here, tiny):
    flm = lay_out(here)
    (flm.share / "flm.exe").touch()
    env = {"WINEPATH": flm.share, "FLM_MODEL_PATH": flm.root}
    windows("import", tiny, "-o", here / "tune")
    said = windows("install", here / "tune", "--as", "tune:1b", env=env)
    root = spelt(flm.root).replace("\\", "/").replace("'", "''")
    assert f"$env:FLM_CONFIG_PATH = '{root}/model_list.json'\n" in said

    (flm.share / "xclbins" / BASE_NAME / "layer.xclbin").unlink()
    (flm.share / "xclbins" / BASE_NAME / "layer.xclbin").write_text("upgraded")
    windows("install", here / "tune", "--as", "tune:1b", "--force", env=env)
    name = flm.models()["tune"]["1b"]["name"]
    model, kernels = flm.root / "models" / name, flm.root / "xclbins"
    assert (model / "model.q4nx").samefile(here / "tune" / "model.q4nx")
    assert (model / "vision_weight.q4nx").read_text() == "tower"
    assert {(kernels / n / "layer.xclbin").read_text() for n in [name, BASE_NAME]} == {"upgraded"}
    assert not any(path.is_symlink() for path in flm.root.rglob("*"))
    assert "tune:1b" in windows("list", env=env)

    windows("install", "--remove", "tune:1b", env=env)
    assert "tune" not in flm.models() and not model.exists()
    assert sorted(os.listdir(kernels)) == sorted(os.listdir(flm.share / "xclbins"))
    assert (flm.base / "vision_weight.q4nx").read_text() == "tower"


def test_a_download_is_cached_without_symbolic_links(here, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    source, hub = checkpoint("llama").save(here / "source"), Hub(faults=["", "cut"])
    hub.offer(source)
    hub.start()
    try:
        env, name = {"HF_ENDPOINT": hub.url(), "HF_HOME": here / "home"}, f"hf://{REPOSITORY}"
        assert "llama" in windows("info", name, env=env)
        windows("import", name, "-o", here / "out", *SEARCH, env=env)
        sent = hub.sent
        windows("verify", here / "out", "--against", name, env=env)
        assert hub.sent == sent and not hub.faults
    finally:
        hub.stop()
    assert not differing(source, here / "home/hub/models--org--tune/snapshots" / COMMIT)
    assert json.loads((here / "out/npu-pack.json").read_text())["source_revision"] == COMMIT


def test_the_zip_holds_a_program_and_a_library_that_work(tmp_path):
    (archive,) = BUILD.glob("npu-pack-*.zip")
    zipfile.ZipFile(archive).extractall(tmp_path)
    kit = tmp_path / archive.stem
    example = ROOT / "examples" / "pack_model.c"
    compiler = "x86_64-w64-mingw32-gcc", "-Iinclude", example, "-Llib", "-lnpupack"
    subprocess.run(compiler, cwd=kit, check=True)
    for words in ["npu-pack.exe", "sample", "-o", "s.gguf"], ["a.exe", "s.gguf", "out"]:
        subprocess.run(["wine", *words], cwd=kit, check=True)
    assert (kit / "out" / "model.q4nx").is_file()
