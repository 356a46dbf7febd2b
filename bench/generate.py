"""`npu-pack run` beside llama.cpp's llama-bench, on the same GGUF and thread count.

llama-bench should be built for this machine. The weights are generated. The case 27b is not run
unless it is named: it needs 17 GB of space in NPK_BENCH_DIR or in --keep, and minutes.
"""

import argparse
import contextlib
import json
import re
import shutil
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from block_models import write_family, write_qwen3
from chunk_reader import mapped_entries
from family_models import Geometry
from import_q4nx import QWEN3_0_6B, q4_1
from talking_models import Type
from timing import execute, judge, npu_pack, peak_memory, ram_disk


def sample(*flags: str) -> Callable[[Path], object]:
    return lambda path: npu_pack("sample", "-o", path, "--type", "tq2_0", *flags)


@dataclass(frozen=True)
class Case:
    write: Callable[[Path], object]
    gigabytes: float  # of the source and the directory together
    decode_target: float
    prompt_target: float | None
    import_flags: tuple[str, ...] = ()


def dense(kind: Type, family: str, *sizes: Any, **more: Any) -> Case:
    """`sizes` are the first of a Geometry: a released model's, with fewer layers."""
    geometry = replace(Geometry(family, *sizes), tied=True, **more)
    return Case(lambda path: write_family(path, geometry, lambda _: kind), 3.5, 1.0, None)


FOLDED = sample("--arch", "qwen3", "--shape", "1.7b", "--fold")
CASES = {
    "1.7b-t2s2": Case(FOLDED, 2.2, 1.4, 1.4, ("--stream", "t2s2")),
    "1.7b-folded": Case(FOLDED, 1.7, 1.4, 1.4),
    "1.7b": Case(sample("--arch", "qwen3", "--shape", "1.7b"), 1.8, 1.4, 1.4),
    "q4_1": Case(lambda path: write_qwen3(path, QWEN3_0_6B, q4_1), 1.2, 1.0, None),
    "gemma3": dense(Type.Q4_1, "gemma3", 2560, 10240, 6, 8, 4, 256, 262144),
    "gemma4": dense(
        Type.Q4_1,
        "gemma4",
        1536,
        6144,
        10,
        8,
        1,
        256,
        262144,
        period=5,
        sharing_layers=5,
        per_layer_input=256,
    ),
    "phi4": dense(Type.Q4_1, "phi4", 3072, 8192, 6, 24, 8, 128, 200064),
    "lfm2": dense(
        Type.Q4_0, "lfm2", 2048, 8192, 16, 32, 8, 64, 65536, attending=(2, 5, 8, 10, 12, 14)
    ),
    "27b": Case(sample("--arch", "qwen35", "--shape", "27b"), 17, 1.4, 1.4),
}


def run_flags(packed: Path, prompt: int, decode: int, threads: int) -> list[object]:
    ids = ",".join(str(i * 7 % 256) for i in range(prompt))
    return ["run", packed, "--tokens", ids, "-n", decode, "--ignore-stop", "--threads", threads]


def our_rates(packed: Path, prompt: int, decode: int, threads: int) -> tuple[float, float]:
    """Both start from an empty cache, as llama-bench's do."""
    reading = json.loads(npu_pack(*run_flags(packed, prompt, 0, threads), "--json"))
    writing = json.loads(npu_pack(*run_flags(packed, 1, decode + 1, threads), "--json"))
    return reading["prompt_tokens_per_s"], writing["decode_tokens_per_s"]


def their_rates(
    program: str, source: Path, prompt: int, decode: int, threads: int
) -> tuple[float, float]:
    flags = ["-p", prompt, "-n", decode, "-t", threads, "-r", 1, "-o", "json"]
    reading, writing = json.loads(execute(program, "-m", source, *flags))
    return reading["avg_ts"], writing["avg_ts"]


def measure(name: str, source: Path, packed: Path, options: argparse.Namespace) -> None:
    sizes = options.prompt, options.decode, options.threads
    rounds = [
        (our_rates(packed, *sizes), their_rates(options.llama_bench, source, *sizes))
        for _ in range(options.rounds)
    ]
    targets = {"prompt": CASES[name].prompt_target, "decode": CASES[name].decode_target}
    for i, (phase, target) in enumerate(targets.items()):
        ours, theirs = (statistics.median(r[side][i] for r in rounds) for side in (0, 1))
        label = f"{name} {phase}: {ours:.3g} to {theirs:.3g} tokens/s"
        if target:
            judge(label, ours / theirs, target, "x", at_least=True)
        else:
            print(f"{label:<44}{ours / theirs:8.2f}x")


def extra_memory(packed: Path, prompt: int, threads: int) -> float:
    """MiB beyond the cache and the mapped weights. Of the embeddings, single rows are read."""
    config = json.loads((packed / "config.json").read_text())
    entries = mapped_entries(packed / "model.q4nx").items()
    weights = sum(
        raw.size for name, raw in entries if not re.search("embed_tokens|token_embd", name)
    )
    recurrent = config.get("layer_types", []).count("linear_attention")
    per_token = 2 * config["num_key_value_heads"] * config["head_dim"]
    floats = (config["num_hidden_layers"] - recurrent) * per_token * (prompt + 2)
    if recurrent:
        state = config["linear_key_head_dim"] * config["linear_value_head_dim"]
        floats += recurrent * config["linear_num_value_heads"] * state
    return peak_memory(*run_flags(packed, prompt, 2, threads)) - float(weights + 4 * floats) / 2**20


def run_case(name: str, folder: Path, options: argparse.Namespace) -> None:
    source, packed = folder / f"{name}.gguf", folder / name
    if not packed.exists():
        CASES[name].write(source)
        npu_pack("import", source, "-o", packed, *CASES[name].import_flags)
    if options.llama_bench:
        measure(name, source, packed, options)
    else:
        prompt, decode = our_rates(packed, options.prompt, options.decode, options.threads)
        print(f"{name}: prompt {prompt:.3g}, decode {decode:.3g} tokens/s; no llama-bench on PATH")
    judge(
        f"{name} memory beyond weights and cache",
        extra_memory(packed, options.prompt, options.threads),
        256,
        " MiB",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--llama-bench", default=shutil.which("llama-bench"))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep and find the models")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompt", type=int, default=128)
    parser.add_argument("--decode", type=int, default=32)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    for name in options.cases or [name for name in CASES if name != "27b"]:
        needed = int(CASES[name].gigabytes * 1e9)
        with contextlib.nullcontext(options.keep) if options.keep else ram_disk(needed) as folder:
            run_case(name, folder, options)


if __name__ == "__main__":
    main()
