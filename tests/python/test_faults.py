"""Whatever goes wrong, the old output or the new one is whole, and a rerun leaves it tidy.

tests/faults/shim.c makes one call go wrong at a time. A quick run tries the calls at either
end and around each rename, and a spread of the others; NPK_EVERY_FAULT=1 tries them all.
"""

import os
import resource
import shutil
import signal
import subprocess
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from fastflowlm import lay_out
from hf_folder import checkpoint
from program import PROGRAM, refusal, run
from raw_files import Q4_1, TQ2_0, tiny_model

SHIM = PROGRAM.with_name("libfault_shim.so")
EVERY_FAULT = bool(os.environ.get("NPK_EVERY_FAULT"))

pytestmark = pytest.mark.skipif(not SHIM.exists(), reason="this build has no fault shim")

State = dict[str, object]


def snapshot(root: Path) -> State:
    def content(path: Path) -> object:
        if path.is_symlink():
            return path.readlink()
        return "directory" if path.is_dir() else zlib.crc32(path.read_bytes())

    return {str(path.relative_to(root)): content(path) for path in root.rglob("*")}


def part(state: State, top: str) -> State:
    return {k.removeprefix(top): v for k, v in state.items() if f"{k}/".startswith(f"{top}/")}


@dataclass
class Job:
    """A command that changes `outputs` under `root`, in that order, each in one step."""

    root: Path
    args: list[object]
    outputs: list[str]
    env: dict[str, str] = field(default_factory=dict)

    def __post_init__(self):
        self.pristine = shutil.copytree(self.root, self.root.with_name("pristine"), symlinks=True)
        self.old = snapshot(self.root)
        run(*self.args, env=self.env)
        self.new = snapshot(self.root)
        run(*self.args, env=self.env)
        assert snapshot(self.root) == self.new
        assert all(part(self.old, top) != part(self.new, top) for top in self.outputs)

    def start(self, *flags: str, **fault: object) -> subprocess.Popen[str]:
        """Starts afresh, with FAULT_ settings for the shim."""
        shutil.rmtree(self.root)
        shutil.copytree(self.pristine, self.root, symlinks=True, copy_function=os.link)
        env = {f"FAULT_{key.upper()}": str(value) for key, value in fault.items()}
        return subprocess.Popen(
            [PROGRAM, *map(str, self.args), "--threads", "1", *flags],
            env=os.environ | self.env | env | {"LD_PRELOAD": str(SHIM)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def points(self, reach: int, spread: int, **fault: object) -> Iterator[int]:
        counter = self.root.with_name("total")
        assert finish(self.start(total=counter, **fault))[0] == 0
        assert snapshot(self.root) == self.new
        *renames, total = map(int, counter.read_text().split())
        assert total > 0
        for at in range(1, total + 1):
            near = min(abs(at - mark) for mark in (1, *renames, total)) < reach
            if EVERY_FAULT or near or at % (total // spread + 1) == 0:
                yield at

    def check(self, status: int, why: str, killed: bool = False) -> None:
        state = snapshot(self.root)
        assert status != 0 or state == self.new, why
        ages = []
        for top in self.outputs:
            found = part(state, top)
            if killed and not found:  # between the two renames that stand in for an exchange
                found = part(state, str(Path(top).with_name(f".{Path(top).name}.npk-old")))
            assert found in (part(self.old, top), part(self.new, top)), why
            ages.append(found == part(self.old, top))
        assert ages == sorted(ages), why
        assert all(state.get(k) == v for k, v in self.old.items() if not self.may_change(k)), why
        assert killed or not [name for name in state if ".npk-" in name], why
        if state != self.old and state != self.new:
            run(*self.args, env=self.env)
            assert snapshot(self.root) == self.new, why

    def may_change(self, name: str) -> bool:
        return any(f"{name}/".startswith(f"{top}/") for top in self.outputs)


def finish(process: subprocess.Popen[str]) -> tuple[int, str]:
    errors = process.communicate(timeout=60)[1]
    return process.returncode, errors


def add_own_files(directory: Path) -> None:
    (directory / "notes").mkdir()
    (directory / "notes" / "todo.txt").write_text("mine")
    (directory / "latest").symlink_to("notes/todo.txt")


def ternary_source(root: Path) -> Path:
    return tiny_model("llama", TQ2_0, layers=1, width=1024).write(root.with_name("source.gguf"))


def import_job(root: Path) -> Job:
    run("import", checkpoint("llama").save(root.with_name("old")), "-o", root / "out")
    add_own_files(root / "out")
    source = ternary_source(root)
    return Job(root, ["import", source, "-o", root / "out", "--stream", "t2s2", "-f"], ["out"])


def first_import_job(root: Path) -> Job:
    source = checkpoint("phi4").save(root.with_name("source"))
    return Job(root, ["import", source, "-o", root / "out", "--force"], ["out"])


def stream_job(root: Path) -> Job:
    source = ternary_source(root)
    run("import", source, "-o", root / "out", "--stream", "t2s1")
    return Job(root, ["stream", root / "out", "--force"], ["out/t2s2", "out/config.json"])


def export_job(root: Path) -> Job:
    source = root.with_name("source")
    run("import", checkpoint("qwen35").save(root.with_name("hf")), "-o", source)
    run("export", source, "-o", root / "out", "--dtype", "f32")
    add_own_files(root / "out")
    return Job(root, ["export", source, "-o", root / "out", "--force"], ["out"])


def install_job(root: Path, replacing: bool = False) -> Job:
    flm, source = lay_out(root), root.with_name("source")
    run("import", tiny_model(matrix_type=Q4_1).write(source.with_suffix(".gguf")), "-o", source)
    home = flm.root.relative_to(root)
    outputs = [f"{home}/models/mine-1b-local", f"{home}/model_list.json"]
    if replacing:
        run("install", flm.base, "--as", "mine:1b", env=flm.env)
    args: list[object] = ["install", source, "--as", "mine:1b", "--force"]
    return Job(root, args, outputs, flm.env)


def reinstall_job(root: Path) -> Job:
    return install_job(root, replacing=True)


JOBS = [import_job, first_import_job, stream_job, export_job, install_job, reinstall_job]


@pytest.fixture(scope="module", params=JOBS, ids=lambda make: make.__name__)
def job(request, tmp_path_factory) -> Job:
    return request.param(new_root(tmp_path_factory.mktemp("faults")))


def new_root(parent: Path) -> Path:
    (parent / "root").mkdir()
    return parent / "root"


@pytest.mark.parametrize(("action", "lacks"), [("fail", ""), ("all", "exchange links")])
def test_a_write_fails_or_the_disk_fills(job, action, lacks):
    failures = 0
    for at in job.points(4, 8, calls="change", lacks=lacks):
        status, errors = finish(job.start(calls="change", at=at, action=action, lacks=lacks))
        why = f"call {at}: {errors}"
        assert status in (0, 4), why
        assert status == 0 or "No space left" in errors or "Input/output" in errors, why
        job.check(status, why)
        failures += status == 4
    assert failures >= 8


@pytest.mark.parametrize("lacks", ["", "exchange links"])
def test_a_kill(job, lacks):
    for at in job.points(2, 6, calls="change", lacks=lacks):
        process = job.start(calls="change", at=at, action=int(signal.SIGKILL), lacks=lacks)
        assert finish(process)[0] == -signal.SIGKILL
        job.check(-signal.SIGKILL, f"call {at}", killed=True)


def test_ctrl_c(job):
    for at in job.points(1, 6, calls="change"):
        status, errors = finish(job.start(calls="change", at=at, action=int(signal.SIGINT)))
        assert status == -signal.SIGINT
        job.check(status, f"call {at}: {errors}")


@pytest.mark.parametrize(("calls", "words"), [("alloc", "memory"), ("read", "Input/output")])
def test_an_allocation_or_a_read_fails(job, calls, words):
    for at in job.points(0, 20, calls=calls):
        status, errors = finish(job.start(calls=calls, at=at, action="fail"))
        why = f"call {at}: status {status}: {errors}"
        assert status == 0 or (status == 4 and words in errors), why
        job.check(status, why)


def test_a_failure_among_threads(job):
    for at in job.points(0, 4, calls="change"):
        status, errors = finish(job.start("--threads", "4", calls="change", at=at, action="all"))
        job.check(status, f"call {at}: {errors}")


def test_free_space_is_checked_first(job):
    counter = job.root.with_name("total")
    status, errors = finish(job.start(lacks="space links", calls="change", total=counter))
    assert (status, "not enough space" in errors) == (4, True)
    assert int(counter.read_text().split()[-1]) < 25  # locks, a config, and clearing up
    assert snapshot(job.root) == job.old


def pause_while_writing(job: Job) -> subprocess.Popen[str]:
    process = job.start(calls="change", at=8, action=int(signal.SIGSTOP))
    assert os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED).si_code == os.CLD_STOPPED
    return process


def test_a_second_run_is_kept_out(job):
    first = pause_while_writing(job)
    try:
        second = run(*job.args, status=None, env=job.env)
    finally:
        first.send_signal(signal.SIGCONT)
    assert (second.returncode, "another run" in second.stderr) == (4, True)
    assert finish(first)[0] == 0
    assert snapshot(job.root) == job.new


@pytest.mark.parametrize(
    ("make", "source"),
    [
        (import_job, "source.gguf"),
        (first_import_job, "source/model.safetensors"),
        (stream_job, "root/out/model.q4nx"),
        (export_job, "source/model.q4nx"),
    ],
)
def test_a_source_that_shrinks(tmp_path, make, source):
    job = make(new_root(tmp_path))
    process = pause_while_writing(job)
    whole = (tmp_path / source).read_bytes()
    os.truncate(tmp_path / source, len(whole) // 4)
    process.send_signal(signal.SIGCONT)
    status, errors = finish(process)
    assert (status, "shrank" in errors) == (3, True), errors
    (tmp_path / source).write_bytes(whole)
    assert snapshot(job.root) == job.old


def test_a_real_limit_on_file_size(tmp_path):
    job = import_job(new_root(tmp_path))
    done = subprocess.run(
        [PROGRAM, *map(str, job.args)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, "File too large" in done.stderr) == (4, True)
    assert snapshot(job.root) == job.new


def test_force_keeps_what_is_not_ours(tmp_path):
    job = import_job(new_root(tmp_path))
    out = job.root / "out"
    assert (out / "latest").read_text() == "mine"
    assert (out / "latest").is_symlink()
    assert refusal("import", job.args[1], "-o", out / "notes", "--force", status=2)
    assert snapshot(job.root) == job.new


def test_work_goes_on_when_no_thread_can_be_started(tmp_path):
    source = checkpoint("qwen3").save(tmp_path / "source")
    run("import", source, "-o", tmp_path / "many", "--threads", 4)
    alone = {"LD_PRELOAD": str(SHIM), "FAULT_LACKS": "threads"}
    done = run("import", source, "-o", tmp_path / "one", "--threads", 4, env=alone)
    assert "a thread was refused" in done.stderr
    assert snapshot(tmp_path / "one") == snapshot(tmp_path / "many")
