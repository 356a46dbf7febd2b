"""Ryzen AI packs at the size of Qwen2.5-0.5B: `import` against `cp`, and `twin` against `cmp`."""

import shutil
import sys
from pathlib import Path

from timing import (
    ROOT,
    Case,
    cp_case,
    execute,
    interleaved_medians,
    judge,
    npu_pack,
    peak_memory,
    program_case,
    ram_disk,
    remove,
    size_of,
)

sys.path.append(str(ROOT / "tests" / "python"))
import ryzen_packs as packs

QWEN = packs.Spec(
    896, 4864, 24, 14, 2, 64, 151936, model_type="qwen2", biases=True, tied=True, epsilon=1e-6
)


def write_packs(folder: Path) -> dict[str, Path]:
    model = packs.make_model(QWEN)
    return {
        "1.8": packs.write_fconst_pack(folder / "1.8", model),
        "1.9": packs.write_fconst_pack(folder / "1.9", model, marked=True),
        "graph": packs.write_graph_pack(folder / "graph", model),
    }


def time_imports(folder: Path, sources: dict[str, Path]) -> None:
    reference, out = folder / "reference", folder / "out"
    npu_pack("import", sources["1.8"], "-o", reference)
    cases = {
        name: program_case("import", pack, "-o", out, output=out) for name, pack in sources.items()
    }
    seconds = interleaved_medians({"cp": cp_case(reference, out), **cases})
    print(f"cp of the {size_of(reference) / 1e6:.0f} MB output: {seconds['cp']:.3f} s")
    for name, pack in sources.items():
        judge(f"import of the {name} pack, over cp", seconds[name] / seconds["cp"], 1.5, "x")
        judge("  peak memory", peak_memory("import", pack, "-o", out), 256, " MiB")
        remove(out)
    remove(reference)


def time_twin(folder: Path, plain: Path, marked: Path) -> None:
    token = plain / packs.TOKEN_1_8
    copy = shutil.copy(token, folder / "copy")
    twin = ("twin", "--pack-1-8", plain, "--pack-1-9", marked, "--check-row")
    seconds = interleaved_medians(
        {"cmp": Case(lambda: execute("cmp", token, copy)), "twin": program_case(*twin)}
    )
    print(f"cmp of two {size_of(token) / 1e6:.0f} MB files: {seconds['cmp']:.3f} s")
    judge("twin, over cmp", seconds["twin"] / seconds["cmp"], 2, "x")
    judge("  peak memory", peak_memory(*twin), 256, " MiB")


def main() -> None:
    with ram_disk(3_300_000_000) as folder:
        sources = write_packs(folder)
        time_imports(folder, sources)
        time_twin(folder, sources["1.8"], sources["1.9"])


if __name__ == "__main__":
    main()
