"""Times `import` of a Qwen3-0.6B shape beside `cp`, and measures its peak memory."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import timing
from block_models import write_qwen3
from talking_models import Spec, Type

SEARCH = ("--quantiser", "search")  # calibration.py times the default
QWEN3_0_6B = Spec(
    "qwen3",
    hidden=1024,
    ffn=3072,
    heads=16,
    kv_heads=8,
    head_dim=128,
    layers=28,
    vocab=151936,
    tied=True,
)
# Memory follows the longest row and the vocabulary, not the number of layers.
QWEN3_32B_LAYER = replace(QWEN3_0_6B, hidden=5120, ffn=25600, heads=64, layers=1)


def q4_1(name: str) -> Type:
    """Every matrix, so that all of them are repacked."""
    return Type.Q4_1


def q4_k_m(name: str) -> Type:
    """As llama-quantize mixes it: Q6_K for a tied head, and for v and down in half the layers."""
    if not name.startswith("blk."):
        return Type.Q6_K
    _, number, role, _ = name.split(".")
    layer, layers = int(number), QWEN3_0_6B.layers
    wide = not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2
    return Type.Q6_K if wide and role in ("attn_v", "ffn_down") else Type.Q4_K


def bf16(name: str) -> Type:
    return Type.BF16


def measure(folder: Path, type_of: Callable[[str], Type], limit: float) -> None:
    label = type_of.__name__.upper()
    source = write_qwen3(folder / "model.gguf", QWEN3_0_6B, type_of)
    kept, output = folder / "kept", folder / "output"
    memory = timing.peak_memory("import", source, "-o", kept, *SEARCH)
    larger = max(source, kept, key=timing.size_of)
    seconds = timing.interleaved_medians(
        {
            "cp": timing.cp_case(larger, folder / "copy"),
            "import": timing.program_case("import", source, "-o", output, *SEARCH, output=output),
        }
    )
    print(
        f"{label}: {timing.size_of(source) / 1e6:.0f} MB to {timing.size_of(kept) / 1e6:.0f} MB"
        f" in {seconds['import']:.2f} s; cp of the larger takes {seconds['cp']:.2f} s"
    )
    timing.judge(f"import from {label} over cp", seconds["import"] / seconds["cp"], limit, "x")
    timing.judge(f"peak memory from {label}", memory, 256, " MiB")
    timing.remove(kept)


def main() -> None:
    with timing.ram_disk(3_500_000_000) as folder:
        for type_of, limit in ((q4_1, 1.5), (q4_k_m, 3), (bf16, 3)):
            measure(folder, type_of, limit)
        source = write_qwen3(folder / "model.gguf", QWEN3_32B_LAYER, q4_k_m)
        memory = timing.peak_memory(
            "import", source, "-o", folder / "wide", "--threads", 64, *SEARCH
        )
        timing.judge("peak memory, 32B widths, 64 threads", memory, 256, " MiB")


if __name__ == "__main__":
    main()
