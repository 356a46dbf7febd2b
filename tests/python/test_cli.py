"""What every command shares: help, usage errors, JSON errors, progress and completions."""

import contextlib
import gzip
import json
import os
import pty
import re
import shlex
import subprocess

import pytest
from program import PROGRAM, ROOT, refusal, run

CONTRACT = "info import stream verify export install run eval twin convert matmul sample bench"
MANUAL = PROGRAM.parent / "packaging" / "manual"
SHIM = PROGRAM.with_name("libfault_shim.so")

needs_manual = pytest.mark.skipif(not MANUAL.exists(), reason="the manual was not built")


def commands() -> list[str]:
    listing = run("-h").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return [line.split()[0] for line in listing.splitlines()]


def flags_of(command: str) -> set[str]:
    listing = run(command, "-h").stdout.split("Flags:\n")[1].split("\n\n")[0]
    return set(re.findall(r"^  (?:-\w, )?(--?[\w-]+)", listing, re.MULTILINE))


def on_a_terminal(*args: object, **env: str) -> str:
    """What the program writes to a standard error that is a terminal."""
    reader, terminal = pty.openpty()
    process = subprocess.Popen(
        [PROGRAM, *map(str, args)],
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env=os.environ | {"NO_COLOR": ""} | env,
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # EIO, once the program has ended
        while chunk := os.read(reader, 4096):
            shown += chunk
    os.close(reader)
    process.wait()
    return shown.decode()


def test_the_overview():
    assert set(commands()) >= set(CONTRACT.split())
    assert run(status=2).stdout == run("--help").stdout == run("help").stdout
    assert max(map(len, run("-h").stdout.splitlines())) <= 80
    assert re.fullmatch(r"npu-pack \d+\.\d+\.\d+\n", run("--version").stdout)


def test_help_fits_and_its_examples_use_real_flags():
    for command in commands():
        text = run(command, "--help").stdout
        assert text == run("help", command).stdout
        assert max(map(len, text.splitlines())) <= 80, command
        examples = text.split("Examples:\n")[1].replace("\\\n", "").splitlines()
        own = [shlex.split(line) for line in examples if f"npu-pack {command}" in line]
        assert own, command
        for words in own:
            run(*words[words.index("npu-pack") + 1 :], "-h")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("improt x", "did you mean 'import'?"),
        ("frobnicate", "see 'npu-pack -h'"),
        ("import x -o y --dryrun", "did you mean --dry-run?"),
        ("import x -o y -force", "did you mean --force?"),
        ("import x -o y --frobnicate", "see 'npu-pack import -h'"),
        ("import -o y", "usage: npu-pack import SOURCE"),
        ("import x", "--output is missing"),
        ("info x y", "unexpected 'y'"),
        ("info x --tensors=1", "takes no value"),
        ("info x --threads 0", "--threads is '0'; expected a whole number from 1"),
        ("info x --threads=2x", "--threads is '2x'"),
    ],
)
def test_wrong_usage(args, words):
    done = run(*args.split(), status=2)
    assert (done.stdout, words in done.stderr) == ("", True), done.stderr
    assert words in refusal(*args.split(), status=2)


def test_a_missing_value_and_a_wrong_cpu_level():
    assert "-o needs a value" in run("sample", "-o", status=2).stderr
    assert "scalar, avx2" in run("info", "x", status=2, env={"NPK_CPU": "sse"}).stderr


def test_a_name_cannot_drive_the_terminal_or_break_the_json():
    name = '-no \033[2J"such'
    done = run("info", "--json", "--", name, status=4)
    assert name in json.loads(done.stdout)["error"]["message"]
    assert "\033" not in done.stderr


def test_quiet_json_and_force(tmp_path):
    args = ("sample", "-o", tmp_path / "s.gguf", "--layers", "1")
    done = run(*args, "--quiet")
    assert done.stdout + done.stderr == ""
    assert "--force" in refusal(*args, status=2)
    assert json.loads(run(*args, "-f", "-q", "--json").stdout)["notices"] == []


def test_a_full_standard_output_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([PROGRAM, "-h"], stdout=full, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 4


def test_colour_only_on_a_terminal():
    assert "\033[" in on_a_terminal("improt")
    assert "\033[" not in on_a_terminal("improt", NO_COLOR="1")
    assert "\033[" not in run("improt", status=2).stderr


@pytest.mark.skipif(not SHIM.exists(), reason="this build has no fault shim")
def test_progress_only_on_a_terminal(tmp_path):
    run("sample", "-o", tmp_path / "s.gguf")
    args = ("import", tmp_path / "s.gguf", "-o", tmp_path / "out", "-f", "--threads", "1")
    slow = {
        "LD_PRELOAD": str(SHIM),
        "FAULT_CALLS": "change",
        "FAULT_AT": "30",
        "FAULT_ACTION": "slow",
    }
    meter = (
        r"\r\033\[K[\w ]+ \d+%  [\d.]+ \w?B of [\d.]+ \w?B  [\d.]+ \w?B/s  \d+:\d\d left\r\033\[K"
    )
    assert re.search(meter, on_a_terminal(*args, **slow))
    assert on_a_terminal(*args, "--quiet", **slow) == ""
    assert "%" not in run(*args, env=slow).stderr


@needs_manual
def test_every_flag_is_in_its_man_page():
    for command in commands():
        page = gzip.decompress((MANUAL / "man1" / f"npu-pack-{command}.1.gz").read_bytes()).decode()
        for flag in flags_of(command):
            assert f"{flag}\\fR" in page.replace("\\-", "-"), (command, flag)


@needs_manual
def test_the_page_of_flags_is_current():
    assert (ROOT / "docs/flags.md").read_text() == (MANUAL / "flags.md").read_text(), "make format"


@needs_manual
def test_bash_completes_commands_flags_and_choices():
    def offered(line: str) -> set[str]:
        script = (
            'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _npu_pack; '
            'echo "${COMPREPLY[*]}"'
        )
        words = ["bash", "-c", script, MANUAL / "npu-pack.bash", "npu-pack", *line.split(" ")]
        return set(subprocess.check_output(words, text=True).split())

    assert offered("i") == {"info", "import", "install"}
    assert offered("import x --target ") == {"flm", "oflm", "1bit"}
    assert offered("import x --stream t") == {"t2s1", "t2s2"}
    assert offered("import x --encoding q4_k") == {"q4_k", "q4_k-mtp"}
    assert offered("convert a b --to f") == {"f32"}
    assert offered("import x -o ") == set()  # left to the shell, as a path
    for command in commands():
        assert offered(f"{command} -") == flags_of(command)
