"""What choosing codes takes in time and memory, on generated weights.

The case `layer` is not run unless it is named: it takes minutes and 6 GB.
"""

import argparse
import json
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import timing
from block_models import write_qwen3
from import_q4nx import QWEN3_0_6B, bf16

LAYERS = {
    "4B": (replace(QWEN3_0_6B, hidden=2560, ffn=9728, heads=32, layers=1), 36),
    "8B": (replace(QWEN3_0_6B, hidden=4096, ffn=14336, heads=32, layers=1), 32),
}
SGEMM = """
import timeit, numpy as np
w, x = np.ones((4096, 4096), np.float32), np.ones((512, 4096), np.float32)
print(2 * 4096 * 4096 * 512 / min(timeit.repeat(lambda: x @ w.T, number=1, repeat=7)) / 1e9)
"""


def products(folder: Path) -> None:
    rates = json.loads(timing.execute(timing.PROGRAM.parent / "bench/float_product"))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    blas = float(timing.execute(sys.executable, "-c", SGEMM))
    for name in "forward", "moments":
        label = f"{name}: {rates[name]} of {rates['peak']} Gflop/s"
        timing.judge(label, 100 * rates[name] / rates["peak"], 60, "%", at_least=True)
    print(f"OpenBLAS, at the forward pass's shape: {blas:.1f} Gflop/s")


def write_text(folder: Path) -> Path:
    """The generated models take a byte for a token."""
    (folder / "text").write_text((timing.ROOT / "LICENSE").read_text() * 4)
    return folder / "text"


def default(folder: Path) -> None:
    source, out = write_qwen3(folder / "model.gguf", QWEN3_0_6B, bf16), folder / "out"
    cases = {
        name: timing.program_case("import", source, "-o", out, "--quantiser", name, output=out)
        for name in ("search", "quick")
    }
    seconds = timing.interleaved_medians(cases, rounds=3)
    label = f"default: {seconds['quick']:.1f} s, over the search"
    timing.judge(label, seconds["quick"] / seconds["search"], 10, "x")
    if shutil.which("llama-imatrix"):  # on one chunk, which is the least that it takes
        start, matrix = time.perf_counter(), folder / "imatrix.gguf"
        flags = ["-f", write_text(folder), "-o", matrix, "-c", 512, "--chunks", 1, "--no-ppl"]
        timing.execute("llama-imatrix", "-m", source, *flags, "-t", os.cpu_count())
        timing.execute("llama-quantize", "--imatrix", matrix, "--pure", source, out, "Q4_1")
        theirs = time.perf_counter() - start
        timing.judge(f"over llama.cpp's {theirs:.1f} s", seconds["quick"] / theirs, 1, "x")
        timing.remove(out)
    source = write_qwen3(folder / "model.gguf", LAYERS["8B"][0], bf16)
    memory = timing.peak_memory("import", source, "-o", out, "--threads", 64)
    timing.judge("peak memory, 8B widths, 64 threads", memory, 256, " MiB")
    timing.remove(out)


def layer(folder: Path) -> None:
    """Times one layer of the 8B shape. The estimate for 4B scales that by the program's own."""
    flags = ["--calibrate", "--text", write_text(folder), "--json"]
    expected = {}
    for name, (spec, _) in LAYERS.items():
        source = write_qwen3(folder / "model.gguf", replace(spec, vocab=320), bf16)
        expected[name] = json.loads(timing.npu_pack("import", source, "-n", *flags))["calibration"]
    start = time.perf_counter()
    memory = timing.peak_memory("import", source, "-o", folder / "out", *flags) * 2**20 / 1e9
    seconds = time.perf_counter() - start
    timing.judge(f"one 8B layer: {seconds:.0f} s; expected {expected['8B']}", memory, 6, " GB")
    for name, (_, layers) in LAYERS.items():
        share = expected[name]["expected_seconds"] / expected["8B"]["expected_seconds"]
        print(f"{name}: about {seconds * share * layers / 60:.0f} minutes for its {layers} layers")


def main() -> None:
    cases = {case.__name__: case for case in (products, default, layer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    with timing.ram_disk(3_500_000_000) as folder:
        for name in parser.parse_args().cases or ["products", "default"]:
            cases[name](folder)


if __name__ == "__main__":
    main()
