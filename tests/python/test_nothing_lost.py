"""No command loses a byte that we did not write."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from containers import edit_json
from fastflowlm import lay_out
from hf_folder import checkpoint
from program import PROGRAM, refusal, report, run
from raw_files import TQ2_0, tiny_model
from test_faults import SHIM, snapshot

needs_shim = pytest.mark.skipif(not SHIM.exists(), reason="this build has no fault shim")


@pytest.fixture
def source(tmp_path):
    return tiny_model().write(tmp_path / "model.gguf")


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def with_kernels(source, folder):
    run("import", source, "-o", folder, "--target", "1bit")
    put(folder / "kernels/layer.elf", f"kernels of {folder.name}")
    put(folder / "plan.json", json.dumps({"of": folder.name}))
    return folder


def stopped_at(call, *args, lacks=""):
    """The program, paused before its so-manieth change to the disk."""
    fault = {"FAULT_CALLS": "change", "FAULT_AT": str(call), "FAULT_LACKS": lacks}
    fault |= {"FAULT_ACTION": str(int(signal.SIGSTOP)), "LD_PRELOAD": str(SHIM)}
    process = subprocess.Popen(
        [PROGRAM, *map(str, args)], env=os.environ | fault, stderr=subprocess.PIPE, text=True
    )
    assert os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED).si_code == os.CLD_STOPPED
    return process


def resumed(process):
    process.send_signal(signal.SIGCONT)
    errors = process.communicate(timeout=60)[1]
    return process.returncode, errors


def test_a_link_never_replaces_real_kernels(source, tmp_path):
    a, c = with_kernels(source, tmp_path / "a"), with_kernels(source, tmp_path / "c")
    done = run("import", source, "-o", c, "--like", a, "--force")
    assert (c / "kernels/layer.elf").read_text() == "kernels of c"
    assert json.loads((c / "plan.json").read_text()) == {"of": "c"}
    assert "kernels is yours" in done.stderr


def test_two_directories_like_each_other(source, tmp_path):
    a, b = with_kernels(source, tmp_path / "a"), tmp_path / "b"
    run("import", source, "-o", b, "--like", a)
    before = snapshot(tmp_path)
    assert "inside the output" in refusal("import", source, "-o", a, "--like", b, "-f", status=2)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("version", [1, 2])
def test_a_real_folder_where_our_link_was(source, tmp_path, version):
    a, b = with_kernels(source, tmp_path / "a"), tmp_path / "b"
    run("import", source, "-o", b, "--like", a)
    if version == 1:
        edit_json(
            b / "npu-pack.json", lambda m: (m.pop("file_checksums"), m.update(format_version=1))
        )
    (b / "kernels").unlink()
    (a / "kernels").rename(b / "kernels")
    run("import", source, "-o", b, "--force")
    assert (b / "kernels/layer.elf").read_text() == "kernels of a"
    assert not (b / "plan.json").is_symlink()


def test_what_was_edited_is_set_aside_and_what_was_not_goes(source, tmp_path):
    out = tmp_path / "out"
    run("import", source, "-o", out)
    names = {path.name for path in out.iterdir()}
    run("import", checkpoint("qwen3").save(tmp_path / "hf"), "-o", out, "--force")
    assert {path.name for path in out.iterdir()} == names
    for kept in "chat_template.jinja.kept", "chat_template.jinja.kept2":
        put(out / "chat_template.jinja", kept)
        assert kept in run("import", source, "-o", out, "--force").stderr
        assert (out / kept).read_text() == kept


def test_other_weights_under_our_header_are_kept(source, tmp_path):
    out = tmp_path / "out"
    run("import", source, "-o", out)
    theirs = (out / "model.q4nx").read_bytes()[:-100] + bytes(100)
    (out / "model.q4nx").write_bytes(theirs)
    run("import", source, "-o", out, "--force")
    assert (out / "model.q4nx.kept").read_bytes() == theirs


def test_an_export_replaces_only_an_export(tmp_path):
    original, packed = checkpoint("qwen3").save(tmp_path / "orig"), tmp_path / "p"
    run("import", original, "-o", packed)
    before = snapshot(original)
    for flags in [], ["--force"]:
        assert "not even --force" in refusal("export", packed, "-o", original, *flags, status=2)
    assert snapshot(original) == before

    out = tmp_path / "out"
    run("export", packed, "-o", out)
    run("export", packed, "-o", out, "--force", "--dtype", "f32")
    assert not list(out.glob("*.kept"))
    shutil.copy(original / "model.safetensors", out)  # trained further, and saved in place
    assert "not even --force" in refusal("export", packed, "-o", out, "--force", status=2)


def test_an_export_without_a_mark_stays_replaceable(tmp_path):
    packed, out = tmp_path / "p", tmp_path / "out"
    run("import", checkpoint("qwen3").save(tmp_path / "orig"), "-o", packed)
    run("export", packed, "-o", out)
    (out / "npu-pack-export.json").unlink()
    run("export", packed, "-o", out, "--force")
    (out / "npu-pack-export.json").unlink()
    edit_json(out / "config.json", lambda config: config.update(transformers_version="5.0.0"))
    assert refusal("export", packed, "-o", out, "--force", status=2)


@needs_shim
def test_two_imports_where_nothing_can_be_locked(source, tmp_path):
    other, out = checkpoint("qwen3").save(tmp_path / "hf"), tmp_path / "out"
    run("import", source, "-o", out)
    first = stopped_at(12, "import", source, "-o", out, "-f", lacks="locks")
    second = stopped_at(12, "import", other, "-o", out, "-f", lacks="locks")
    assert resumed(first)[0] == 0
    run("verify", out, "--against", source)
    assert resumed(second)[0] == 0
    run("verify", out, "--against", other)
    assert not list(tmp_path.glob(".out*"))


@pytest.mark.parametrize("newer_files", [[], ["notes.txt", "other.txt"]])
def test_files_come_back_after_a_kill_between_the_renames(source, tmp_path, newer_files):
    out = tmp_path / "m"
    run("import", source, "-o", out)
    put(out / "notes.txt", "older")
    out.rename(tmp_path / ".m.npk-old")
    out.mkdir()
    for name in newer_files:
        put(out / name, name)
    run("import", source, "-o", out, "--force")
    assert {path.read_text() for path in out.glob("*.txt*")} == {"older", *newer_files}
    assert not list(tmp_path.glob(".m*"))


@needs_shim
def test_a_source_that_is_overwritten_meanwhile(tmp_path):
    source, other = (checkpoint("qwen3", seed).save(tmp_path / str(seed)) for seed in (0, 1))
    os.utime(source / "model.safetensors", (0, 0))
    process = stopped_at(12, "import", source, "-o", tmp_path / "out")
    with (source / "model.safetensors").open("r+b") as file:
        file.write((other / "model.safetensors").read_bytes())
    status, errors = resumed(process)
    assert (status, "changed while" in errors) == (3, True)
    assert not (tmp_path / "out").exists()


def test_stream_replaces_a_link_to_a_shared_config(tmp_path):
    out, shared = tmp_path / "out", tmp_path / "blob"
    run("import", tiny_model("llama", TQ2_0, 1, 1024).write(tmp_path / "t.gguf"), "-o", out)
    before = (out / "config.json").rename(shared).read_bytes()
    (out / "config.json").symlink_to(shared)
    run("stream", out)
    assert shared.read_bytes() == before
    assert "q4nx_t2s_dir" in (out / "config.json").read_text()


def test_no_output_replaces_an_input(source, tmp_path):
    weights, act = tmp_path / "w.t2s", tmp_path / "a.i8"
    run("probe", "-K", 256, "-N", 1024, "-o", weights, "--act", act)
    before = snapshot(tmp_path)
    for output in weights, weights.with_suffix(".ref"), act:
        args = ["matmul", weights, "--format", "t2s2", "--act", act, "-o", output, "-f"]
        assert "an input" in refusal(*args, status=2)
    assert "part of the model" in refusal(
        "run", source, "--tokens", 1, "--logits", source, "-f", status=2
    )
    assert snapshot(tmp_path) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_another_users_subfolder(source):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        home.chmod(0o777)
        program, model = shutil.copy(PROGRAM, home), shutil.copy(source, home)

        def import_as_nobody():
            args = [program, "import", model, "-o", home / "out", "-f"]
            return subprocess.run(args, user=65534, capture_output=True, text=True, check=True)

        import_as_nobody()
        put(home / "out/theirs/notes.txt", "root's")
        for _ in range(2):
            assert "left for you to remove" in import_as_nobody().stderr
            assert (home / "out/theirs/notes.txt").read_text() == "root's"
        assert not list(home.glob(".out*/model.q4nx"))


def test_the_current_directory_is_not_replaced(source, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for output in ".", "../here":
        assert "deleted directory" in refusal("import", source, "-o", output, status=2)
    assert "standard output" in refusal("sample", "-o", "-", status=2)
    assert not os.listdir()
    run("import", source, "-o", "a/b/c")
    assert Path("a/b/c/model.q4nx").is_file()


def test_an_installed_copy_that_goes_stale_is_told(source, tmp_path):
    flm, out = lay_out(tmp_path), tmp_path / "my tune"
    run("import", source, "-o", out)
    installed = Path(report("install", out, "--as", "mine", env=flm.env)["directory"])
    assert "keeps the old" not in run("import", source, "-o", out, "-f", env=flm.env).stderr
    said = report("import", flm.base.parents[4] / "base.gguf", "-o", out, "-f", env=flm.env)
    (command,) = (n.split("run: npu-pack ")[1] for n in said["notices"] if "keeps the old" in n)
    run(*shlex.split(command), env=flm.env)
    assert (installed / "model.q4nx").samefile(out / "model.q4nx")
    assert not list(installed.glob("*.kept"))


@pytest.mark.parametrize(
    "name", ["a  b", "it's", '"$(touch x)"`touch x`', "a\tb\n", "-dash", "é\\*~!", "\x1b '"]
)
def test_a_printed_command_can_be_pasted(source, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{PROGRAM.parent}:{os.environ['PATH']}")
    source.rename(f"{name}.gguf")
    printed = run("import", f"--output={name}", "--", f"{name}.gguf").stdout
    (command,) = (line.split(None, 1)[1] for line in printed.splitlines() if "pack verify" in line)
    subprocess.run(["bash", "-c", command], check=True, capture_output=True)
    assert sorted(os.listdir()) == [name, f"{name}.gguf"]


def test_text_from_a_pipe(source, tmp_path):
    run("import", source, "-o", tmp_path / "out")
    for pipe in "-", "/dev/stdin":
        args = [PROGRAM, "eval", tmp_path / "out", "--against", source, "--text", pipe, "--json"]
        done = subprocess.run(args, input=b"\xef\xbb\xbfABCDE", capture_output=True, check=True)
        assert json.loads(done.stdout)["tokens"] == 4


NAMES = ["config.json", "model.q4nx", "npu-pack.json", "tokenizer.json", "chat_template.jinja"]
NAMES += [
    "kernels",
    "kernels/a.elf",
    "plan.json",
    "hadamard.had1",
    "model.safetensors",
    "vocab.json",
]
NAMES += ["t2s2", "t2s2/blk_0_ffn_up_weight.t2s", "t2s2/blk_0_ffn_up_weight.ref", "pb16i/notes"]
NAMES += ["t2s2/npu-pack-images.json", "npu-pack-export.json", "config.json.kept", "deep/er/notes"]


class World:
    """Folders that a user and our commands take turns at."""

    def __init__(self, root, seed):
        self.root, self.random, self.flm = root, random.Random(seed), lay_out(root)
        self.sources = [
            tiny_model().write(root / "plain.gguf"),
            tiny_model("llama", TQ2_0, 1, 1024).write(root / "ternary.gguf"),
            checkpoint("qwen3").save(root / "hf"),
        ]
        self.donor = with_kernels(self.sources[0], root / "donor")
        self.folders = [root / name for name in "abc"]
        self.installed = self.flm.root / "models/mine-1b-local"
        self.made = self.successes = 0

    def belongings(self):
        """The marks of the user's files, and the targets of their links."""
        found = set()
        for path in self.root.rglob("*"):
            if path.is_symlink():
                found.add(str(path.readlink()))
            elif path.is_file() and path.stat().st_size < 40:
                found.add(path.read_text())
        return {mark for mark in found if "mark " in mark or "kernels of" in mark}

    def user_acts(self):
        folders = [folder for folder in [*self.folders, self.installed] if folder.exists()]
        path = self.random.choice(folders or self.folders) / self.random.choice(NAMES)
        for step in *path.parents[:2][::-1], path:
            if step.is_symlink() or step.is_file():
                step.unlink()
        shutil.rmtree(path, ignore_errors=True)
        self.made += 1
        mark, kind = f"mark {self.made}", self.random.choice(["file", "file", "link", "folder"])
        if kind == "link":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(put(self.root / "elsewhere" / mark, mark))
        else:
            put(path if kind == "file" else path / "inner", mark)

    def we_act(self):
        pick = self.random.choice
        here, there = pick(self.folders), pick(self.folders)
        args = pick(
            [
                ["import", pick(self.sources), "-o", here],
                ["import", pick([*self.sources, there]), "-o", here],
                ["import", self.sources[0], "-o", here, "--like", pick([self.donor, there])],
                ["import", self.sources[1], "-o", here, "--stream", "t2s2"],
                ["stream", here, "--layout", pick(["t2s2", "pb16i"])],
                ["export", there, "-o", pick([here, self.sources[2]])],
                ["install", here, "--as", "mine:1b"],
                ["install", "--remove", "mine:1b"],
            ]
        ) + ["--force"] * (self.random.random() < 0.8)
        before, checkpoint_before = self.belongings(), snapshot(self.sources[2])
        done = run(*args, status=None, env=self.flm.env, checks_json=False)
        assert done.returncode in (0, 2, 3, 4), (args, done.stderr)
        assert self.belongings() >= before, args
        assert snapshot(self.sources[2]) == checkpoint_before
        self.successes += done.returncode == 0


@pytest.mark.parametrize("seed", range(12))
def test_random_commands_among_a_users_files(tmp_path, seed):
    world = World(tmp_path, seed)
    for folder, source in zip(world.folders, world.sources, strict=True):
        run("import", source, "-o", folder)
    for _ in range(40):
        if world.random.random() < 0.5:
            world.user_acts()
        world.we_act()
    assert world.successes >= 5
