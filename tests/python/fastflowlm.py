"""A scratch FastFlowLM: an install prefix, and a home with one base model pulled."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from program import run
from raw_files import Q4_0, tiny_model

BASE_NAME = "Qwen3-0.6B-NPU2"
BASE_ENTRY = {
    "name": BASE_NAME,
    "url": "https://example.invalid/model",
    "file_url": "https://example.invalid/tree",
    "flm_min_version": "0.9.77",
    "default_context_length": 32768,
    "files": [
        "config.json",
        "model.q4nx",
        "tokenizer.json",
        "tokenizer_config.json",
        "vision_weight.q4nx",
    ],
    "details": {"family": "qwen3", "parameter_size": "0.6B", "quantization_level": "Q4_1"},
}
STOCK_LIST = {
    "model_path": "models",
    "models": {
        "llama3.2": {"1b": BASE_ENTRY | {"name": "Llama-3.2-1B-NPU2", "footprint": 1.30}},
        "qwen3": {"0.6b": BASE_ENTRY},
    },
}


@dataclass
class FastFlowLM:
    share: Path  # what came with it
    root: Path  # the user's
    env: dict[str, str]

    @property
    def base(self) -> Path:
        return self.root / "models" / BASE_NAME

    def models(self) -> Any:
        return json.loads((self.root / "model_list.json").read_text())["models"]


def lay_out(folder: Path) -> FastFlowLM:
    """The base has the shape of raw_files.tiny_model(), and other weights."""
    prefix, home = folder / "prefix", folder / "home"
    env = dict.fromkeys(["FLM_CONFIG_PATH", "FLM_MODEL_PATH", "FLM_XCLBIN_PATH"], "")
    env |= {"HOME": str(home), "PATH": str(prefix / "bin")}
    flm = FastFlowLM(prefix / "share" / "flm", home / ".config" / "flm", env)
    for name in BASE_NAME, "Llama-3.2-1B-NPU2":
        (flm.share / "xclbins" / name).mkdir(parents=True)
        (flm.share / "xclbins" / name / "layer.xclbin").write_text(name)
    (flm.share / "model_list.json").write_text(json.dumps(STOCK_LIST))
    (prefix / "bin").mkdir()
    (prefix / "bin" / "flm").touch()

    flm.base.parent.mkdir(parents=True)
    run("import", tiny_model(matrix_type=Q4_0).write(folder / "base.gguf"), "-o", flm.base)
    (flm.base / "npu-pack.json").unlink()
    (flm.base / "vision_weight.q4nx").write_text("tower")
    config = json.loads((flm.base / "config.json").read_text())
    config |= {"addr_qk": 9216, "vision_model_weight": "vision_weight.q4nx", "rope_theta": 1}
    (flm.base / "config.json").write_text(json.dumps(config))
    return flm
