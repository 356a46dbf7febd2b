"""Builds the libFuzzer targets under ASan and UBSan, and runs them from generated seeds.

By default each gets a short run that is the same every time. With --seconds each runs for that
long, and adds to a corpus that is kept in the build folder. Needs clang and its runtimes.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests" / "python"))

from seeds import SEEDS  # noqa: E402

SHORT_RUN = ["-seed=1", "-runs=3000"]


def build(folder: Path, targets: list[str]) -> None:
    settings = [
        "-DCMAKE_C_COMPILER=clang",
        "-DCMAKE_BUILD_TYPE=None",
        "-DCMAKE_C_FLAGS=-O1",
        "-DNPK_SANITIZE=address,undefined,fuzzer-no-link",
    ]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *settings], check=True)
    names = [f"fuzz_{target}" for target in targets]
    subprocess.run(["cmake", "--build", folder, f"-j{os.cpu_count()}", "-t", *names], check=True)


def fuzz(folder: Path, target: str, seconds: int | None) -> bool:
    """Runs one target and prints a line about it, or its whole report if it found something."""
    with tempfile.TemporaryDirectory() as scratch:
        corpus = folder / "corpus" / target if seconds else Path(scratch, "corpus")
        corpus.mkdir(parents=True, exist_ok=True)
        for i, seed in enumerate(SEEDS[target]()):
            (corpus / f"seed-{i}").write_bytes(seed)
        length = [f"-max_total_time={seconds}"] if seconds else SHORT_RUN
        limits = ["-max_len=8192", "-timeout=20", "-malloc_limit_mb=256"]
        program = folder / "tests" / "fuzz" / f"fuzz_{target}"
        done = subprocess.run(
            [program, *length, *limits, f"-artifact_prefix={folder}/{target}-", corpus],
            env=os.environ | {"TMPDIR": scratch, "UBSAN_OPTIONS": "print_stacktrace=1"},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    totals = re.search(r"DONE +cov: (\d+).*Done (\d+) runs in (\d+)", done.stderr, re.DOTALL)
    if done.returncode or not totals:
        print(f"{done.stderr[-6000:]}\n{target}: FAILED")
        return False
    print(f"{target}: {totals[2]} runs in {totals[3]} s, {totals[1]} edges")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"default: {' '.join(SEEDS)}")
    parser.add_argument("--seconds", type=int, help="for each target")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "fuzz")
    parser.add_argument("--no-build", action="store_true")
    args = parser.parse_args()
    targets = args.targets or list(SEEDS)
    if not args.no_build:
        build(args.folder, targets)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda target: fuzz(args.folder, target, args.seconds), targets))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
