"""Times the ternary path: `import` and `stream` against `cp`, and t2 to t2s against a copy.

With the part `full`, it also takes generated weights in the whole shape of Bonsai 2 27B through
every step once. That needs 22 GB on disk, so `make bench` leaves it out.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from timing import (
    cp_case,
    interleaved_medians,
    judge,
    npu_pack,
    peak_memory,
    program_case,
    ram_disk,
    remove,
    size_of,
)

# Folded, so that the embedding has to be unrotated, and deep enough for a GGUF of 1 GB. A third of
# its container is that embedding, against a quarter of the 27B's.
MODEL = ("--shape", "1.7b", "--layers", 86, "--fold")
CP_LIMIT = 1.25
MEMORY_LIMIT = 256
PARTS = ("import", "stream", "memory", "full")


def against_cp(command: tuple[object, ...], output: Path, rounds: int) -> None:
    """Times a command that writes `output` against `cp` of that output."""
    memory = peak_memory(*command)
    written = output.rename(output.with_name("written"))
    cases = {
        "ours": program_case(*command, output=output),
        "cp": cp_case(written, output.with_name("copy")),
    }
    seconds = interleaved_medians(cases, rounds)
    print(
        f"{command[0]} writes {size_of(written) / 1e9:.2f} GB in {seconds['ours']:.2f} s; "
        f"cp takes {seconds['cp']:.2f} s"
    )
    judge("  time against cp", seconds["ours"] / seconds["cp"], CP_LIMIT, "x")
    judge("  peak memory", memory, MEMORY_LIMIT, " MiB")
    remove(written)


def time_files(parts: list[str], rounds: int, flags: tuple[object, ...]) -> None:
    with ram_disk(4_900_000_000) as folder:
        source, model = folder / "model.gguf", folder / "model"
        npu_pack("sample", "-o", source, *MODEL)
        if "import" in parts:
            against_cp(("import", source, "-o", model, *flags), model, rounds)
        if "stream" in parts:
            npu_pack("import", source, "-o", model)
            remove(source)
            against_cp(("stream", model, *flags), model / "t2s2", rounds)


def time_in_memory() -> None:
    output = npu_pack("bench", "--format", "t2s2", "-M", 1, "--seconds", 5, "--json")
    rates = {(r["name"], r["threads"]): r["gb_per_s"] for r in json.loads(output)["results"]}
    for threads in sorted({threads for _, threads in rates}):
        ours, copy = rates["convert", threads], rates["copy", threads]
        print(f"t2 to t2s2, {threads} thread(s): {ours:.1f} GB/s; a non-temporal copy {copy:.1f}")
        judge("  share of the copy's speed", 100 * ours / copy, 80, "%", at_least=True)


def time_full_shape(parent: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="npu-pack-bench-", dir=parent) as folder:
        source, model = Path(folder, "27b.gguf"), Path(folder, "27b")
        steps: list[tuple[tuple[object, ...], Path]] = [
            (("sample", "-o", source, "--shape", "27b"), source),
            (("import", source, "-o", model), model),
            (("stream", model), model / "t2s2"),
            (("verify", model, "--against", source), model),
        ]
        for command, output in steps:
            start = time.perf_counter()
            memory = peak_memory(*command)
            seconds = time.perf_counter() - start
            size = size_of(output) / 1e9
            print(f"27B {command[0]}: {size:5.2f} GB, {seconds:5.1f} s, {memory:3.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS[:-1], metavar="PART")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each case")
    parser.add_argument("--threads", type=int, help="for import and stream (default: every core)")
    parser.add_argument("--disk", type=Path, default=Path("build"), help="a folder for `full`")
    args = parser.parse_args()
    if {"import", "stream"} & set(args.only):
        time_files(args.only, args.rounds, ("--threads", args.threads) if args.threads else ())
    if "memory" in args.only:
        time_in_memory()
    if "full" in args.only:
        time_full_shape(args.disk)


if __name__ == "__main__":
    main()
