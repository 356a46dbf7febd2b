"""A seeded checkpoint of each family, and the logits that transformers gives for it.

fixtures/families.json has each one's config and tensor shapes as transformers saves them, and some
of those logits, so that the tests need no torch. test_family_peers.py checks it, and with
NPK_RECORD_FAMILIES=1 writes it.
"""

import json
import zlib
from typing import Any

import numpy as np
from hf_folder import Checkpoint
from program import ROOT

FIXTURE = ROOT / "tests/fixtures/families.json"
TOKENS = [(7 * i * i + 3 * i + 5) % 288 for i in range(150)]
RECORDED = (slice(None, None, 37), slice(None, None, 29))  # positions, and ids
NAMES = ["gemma3", "gemma4", "phi4", "lfm2", "qwen3moe", "qwen35moe", "gpt-oss"]
NAMES += ["gemma3-small", "gemma4-12b", "granite", "hunyuan"]


def recorded(name: str) -> Any:
    return json.loads(FIXTURE.read_text())[name]


def seeded(config: dict[str, Any], shapes: dict[str, list[int]]) -> Checkpoint:
    tensors = {}
    for name, shape in shapes.items():
        random = np.random.default_rng(zlib.crc32(name.encode()))
        if len(shape) == 1:
            values = random.uniform(-0.5, 0.5, shape) + ("norm" in name or "scalar" in name)
        else:
            inputs = shape[1] if config["model_type"] == "gpt_oss" else shape[-1]
            values = random.normal(0, inputs**-0.5, shape)
        if config["model_type"] == "gpt_oss" and "gate_up_proj" in name:
            values *= 4  # so that some gates reach their limit
        if config["model_type"].startswith("gemma4") and "q_norm" in name:
            values /= shape[0] ** 0.5  # its scores are not scaled otherwise
        tensors[name] = values.astype(np.float32)
    return Checkpoint(config, tensors)


def checkpoint_of(name: str) -> Checkpoint:
    return seeded(recorded(name)["config"], recorded(name)["shapes"])
