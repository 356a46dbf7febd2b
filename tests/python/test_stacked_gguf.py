"""GGUFs in which llama.cpp's converter has stacked the matrices that share an input."""

import gguf
import numpy as np
import pytest
from program import run

STACKS = {
    "qwen35": {
        "attn_qkv_gate": ["attn_qkv", "attn_gate"],
        "ssm_beta_alpha": ["ssm_beta", "ssm_alpha"],
    },
    "llama": {"attn_qkv": ["attn_q", "attn_k", "attn_v"]},
}


@pytest.mark.parametrize("architecture", STACKS)
def test_stacked_is_the_same_as_apart(tmp_path, architecture):
    apart, stacked = tmp_path / "apart.gguf", tmp_path / "stacked.gguf"
    run("sample", "-o", apart, "--arch", architecture, "--type", "tq2_0", "--no-fold")
    reader, writer = gguf.GGUFReader(apart), gguf.GGUFWriter(stacked, architecture)
    for key, field in reader.fields.items():
        if key.startswith(f"{architecture}."):
            writer.add_key_value(key, field.contents(), *field.types)

    tensors = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    for whole, parts in STACKS[architecture].items():
        data, types = zip(*(tensors.pop(f"blk.0.{part}.weight") for part in parts), strict=True)
        tensors[f"blk.0.{whole}.weight"] = np.concatenate(data), types[0]
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    for source in (apart, stacked):
        run("import", source, "-o", source.with_suffix(""))
    assert (tmp_path / "stacked/model.q4nx").read_bytes() == (
        tmp_path / "apart/model.q4nx"
    ).read_bytes()
