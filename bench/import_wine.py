"""Times `import` of a Qwen3-0.6B shape by the Windows program under Wine, beside Linux's.

After `make windows`:

    PYTHONPATH=tests/python scripts/with-wine.sh build/windows/wine \\
        build/venv/bin/python bench/import_wine.py [ROUNDS [TYPE...]]
"""

import os
import sys

import timing
from block_models import write_qwen3
from import_q4nx import QWEN3_0_6B, SEARCH, bf16, q4_1, q4_k_m

WINDOWS_PROGRAM = timing.PROGRAM.parent / "windows" / "npu-pack.exe"
TYPES = {type_of.__name__: type_of for type_of in (q4_1, q4_k_m, bf16)}


def measure(name: str, rounds: int) -> None:
    with timing.ram_disk(2_000_000_000) as folder:
        source = write_qwen3(folder / "model.gguf", QWEN3_0_6B, TYPES[name])
        output = folder / "output"
        on_drive = "import", f"Z:{source}", "-o", f"Z:{output}", *SEARCH
        cases = {
            "linux": timing.program_case("import", source, "-o", output, *SEARCH, output=output),
            "wine": timing.Case(lambda: timing.execute("wine", WINDOWS_PROGRAM, *on_drive), output),
        }
        seconds = timing.interleaved_medians(cases, rounds)
    print(f"{name}: {seconds['linux']:.2f} s on Linux, {seconds['wine']:.2f} s under Wine")
    timing.judge(f"{name} under Wine over Linux", seconds["wine"] / seconds["linux"], 1.5, "x")


def main() -> None:
    if "WINEPREFIX" not in os.environ:
        print(f"skipped. {__doc__}")
        return
    for name in sys.argv[2:] or TYPES:
        measure(name, int(sys.argv[1]) if sys.argv[1:] else 5)


if __name__ == "__main__":
    main()
