"""What every benchmark shares: interleaved medians, the `cp` baseline and peak memory.

Timings on a shared machine drift severalfold, so only ratios taken within one run mean anything.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = Path(os.environ.get("NPK_PROGRAM", ROOT / "build" / "npu-pack"))

# A child inherits its parent's peak memory across exec, so a bare interpreter starts the command.
LAUNCHER = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(pid, 0)
print(usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Case:
    """Something to time. `output` is removed after every run, outside the timing."""

    run: Callable[[], object]
    output: Path | None = None


def remove(path: Path) -> None:
    """Removes a file or a tree, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def execute(*command: object) -> str:
    """Runs a command that must succeed, and returns what it printed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def npu_pack(*args: object) -> str:
    """Runs the program."""
    return execute(PROGRAM, *args)


def program_case(*args: object, output: Path | None = None) -> Case:
    """One run of the program."""
    return Case(lambda: npu_pack(*args), output)


def cp_case(source: Path, copy: Path) -> Case:
    """The baseline: `cp` of a file or a tree, moving every byte."""
    return Case(lambda: execute("cp", "-r", "--reflink=never", source, copy), copy)


def interleaved_medians(cases: Mapping[str, Case], rounds: int = 5) -> dict[str, float]:
    """Median seconds of each case. They take turns, and a first round warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(1 + rounds):
        for name, case in cases.items():
            start = time.perf_counter()
            case.run()
            seconds[name].append(time.perf_counter() - start)
            if case.output:
                remove(case.output)
    return {name: statistics.median(runs[1:]) for name, runs in seconds.items()}


def peak_memory(*args: object) -> float:
    """Peak resident MiB of one run of the program, mapped pages included; at least about 8."""
    return int(execute(sys.executable, "-IS", "-c", LAUNCHER, PROGRAM, *args)) / 1024


def size_of(path: Path) -> int:
    """The bytes in a file or a tree."""
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


@contextlib.contextmanager
def ram_disk(needed_bytes: int) -> Iterator[Path]:
    """A temporary folder in NPK_BENCH_DIR, or else on the RAM disk /dev/shm."""
    parent = os.environ.get("NPK_BENCH_DIR", "/dev/shm")
    if shutil.disk_usage(parent).free < needed_bytes:
        sys.exit(f"{parent} needs {needed_bytes / 1e9:.1f} GB free; set NPK_BENCH_DIR to another")
    with tempfile.TemporaryDirectory(prefix="npu-pack-bench-", dir=parent) as folder:
        yield Path(folder)


def judge(label: str, value: float, limit: float, unit: str, at_least: bool = False) -> None:
    """Prints a figure beside its target."""
    met = value >= limit if at_least else value <= limit
    target = f"{'at least' if at_least else 'at most'} {limit:g}{unit}"
    print(f"{label:<44}{value:8.2f}{unit:<5} {target}{'' if met else ', MISSED'}")
