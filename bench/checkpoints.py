"""Times the import of each kind of checkpoint, at Qwen3-0.6B's shape, beside `cp`."""

from pathlib import Path

import numpy as np
import timing
from hf_folder import Checkpoint
from quantised_folders import TOOLS, lora, quantise, save

HIDDEN, FFN, QUERIES, KEYS, LAYERS, VOCAB = 1024, 3072, 2048, 1024, 28, 151936


def qwen3() -> Checkpoint:
    """In BF16, which numpy holds as uint16."""
    shapes = {f"self_attn.{part}_proj": (KEYS, HIDDEN) for part in "kv"}
    shapes |= {"self_attn.q_proj": (QUERIES, HIDDEN), "self_attn.o_proj": (HIDDEN, QUERIES)}
    shapes |= {
        "mlp.gate_proj": (FFN, HIDDEN),
        "mlp.up_proj": (FFN, HIDDEN),
        "mlp.down_proj": (HIDDEN, FFN),
    }
    norms = {
        "input_layernorm": HIDDEN,
        "post_attention_layernorm": HIDDEN,
        "self_attn.q_norm": 128,
        "self_attn.k_norm": 128,
    }
    weights = 0.02 * np.random.default_rng(0).standard_normal(VOCAB * HIDDEN, np.float32)
    pool = (weights.view(np.uint32) >> 16).astype(np.uint16)
    tensors = {
        "model.embed_tokens.weight": pool.reshape(VOCAB, HIDDEN),
        "model.norm.weight": pool[:HIDDEN],
    }
    for layer in range(LAYERS):
        tensors |= {
            f"model.layers.{layer}.{name}.weight": pool[: rows * cols].reshape(rows, cols)
            for name, (rows, cols) in shapes.items()
        }
        tensors |= {
            f"model.layers.{layer}.{name}.weight": pool[:size] for name, size in norms.items()
        }
    config = {
        "model_type": "qwen3",
        "hidden_size": HIDDEN,
        "intermediate_size": FFN,
        "vocab_size": VOCAB,
        "head_dim": 128,
    }
    config |= {
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
    }
    return Checkpoint(config, tensors)


def measure(label: str, source: Path, limit: float, *flags: object) -> None:
    kept, output = source.with_name("kept"), source.with_name("output")
    command = ["import", source, "--quantiser", "search", *flags, "-o"]
    memory = timing.peak_memory(*command, kept)
    cases = {"cp": timing.cp_case(max(source, kept, key=timing.size_of), source.with_name("copy"))}
    cases["import"] = timing.program_case(*command, output, output=output)
    seconds = timing.interleaved_medians(cases, rounds=3)
    timing.judge(
        f"{label}: {seconds['import']:.2f} s, {memory:.0f} MiB, over cp",
        seconds["import"] / seconds["cp"],
        limit,
        "x",
    )
    timing.remove(kept)
    timing.remove(source)


def main() -> None:
    model = qwen3()
    with timing.ram_disk(3_500_000_000) as folder:
        adapter = save(folder / "adapter", *lora(model, 16), adapter=True)
        measure(
            "BF16 with a LoRA",
            save(folder / "source", model.config, model.tensors),
            5,
            "--lora",
            adapter,
        )
        for tool in TOOLS:
            measure(tool, save(folder / "source", *quantise(model, tool)), 3)


if __name__ == "__main__":
    main()
