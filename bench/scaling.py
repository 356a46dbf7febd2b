"""Headers at scale: `info` on a 35B model, time against the tensor count, and past each limit."""

import subprocess
import sys
import time
from pathlib import Path

from import_q4nx import SEARCH
from timing import (
    LAUNCHER,
    PROGRAM,
    ROOT,
    Case,
    interleaved_medians,
    judge,
    npu_pack,
    peak_memory,
    program_case,
    ram_disk,
    remove,
)

sys.path.insert(0, str(ROOT / "tests" / "python"))

from past_limits import PAST_LIMITS
from raw_files import tiny_model, write_35b

TENSORS_PER_LAYER = 11
COUNTS = (1_000, 10_000, 100_000)


def time_35b(folder: Path) -> None:
    case = program_case("info", write_35b(folder / "35b"), "--json")
    seconds = interleaved_medians({"info": case}, rounds=21)["info"]
    judge("info on the 35B container", 1e3 * seconds, 50, " ms")


def time_scaling(folder: Path) -> None:
    """The model is as narrow as can be, so that what each tensor costs is what shows."""
    commands: dict[str, dict[int, list[object]]] = {}
    for count in COUNTS:
        model = tiny_model(layers=count // TENSORS_PER_LAYER, width=32)
        source, packed = model.write(folder / f"{count}.gguf"), folder / str(count)
        npu_pack("import", source, "-o", packed, *SEARCH)
        commands.setdefault("info on the GGUF", {})[count] = ["info", source]
        commands.setdefault("info on the directory", {})[count] = ["info", packed]
        commands.setdefault("import", {})[count] = ["import", source, "-o", folder / "out", *SEARCH]
        commands.setdefault("verify --against", {})[count] = ["verify", packed, "--against", source]

    print(
        f"\n{'microseconds a tensor, at':<28}" + "".join(f"{n:>10,}" for n in COUNTS) + "  peak MiB"
    )
    for name, by_count in commands.items():
        cases: dict[str, Case] = {
            str(count): program_case(*args, output=folder / "out")
            for count, args in by_count.items()
        }
        seconds = interleaved_medians(cases, rounds=3)
        peak = peak_memory(*by_count[COUNTS[-1]])
        remove(folder / "out")
        each = "".join(f"{1e6 * seconds[str(count)] / count:10.1f}" for count in COUNTS)
        print(f"{name:<28}{each}{peak:10.0f}")
    print()


def time_refusals(folder: Path) -> None:
    seconds, mebibytes = {}, {}
    for name, (write, _) in PAST_LIMITS.items():
        path = write(folder / "input")
        command = [sys.executable, "-IS", "-c", LAUNCHER, str(PROGRAM), "info", str(path)]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, check=False)
        seconds[name], mebibytes[name] = time.perf_counter() - start, int(done.stdout) / 1024
        if done.returncode != 3:
            sys.exit(f"past the limit '{name}', info exited with {done.returncode}")
        remove(path)
    slowest, largest = (
        max(seconds, key=seconds.__getitem__),
        max(mebibytes, key=mebibytes.__getitem__),
    )
    judge(f"slowest refusal ({slowest})", seconds[slowest], 1, " s")
    judge(f"largest refusal ({largest})", mebibytes[largest], 256, " MiB")


def main() -> None:
    with ram_disk(1_200_000_000) as folder:
        time_35b(folder)
        time_scaling(folder)
        time_refusals(folder)


if __name__ == "__main__":
    main()
