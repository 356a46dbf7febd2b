"""What import loses, measured in numpy and set against the vendor's converters."""

import json
from collections import defaultdict

import gguf
import numpy as np
import pytest
from block_models import HALVES, write_qwen3
from chunk_reader import WIDTHS, decode_chunks, entry_bytes
from hf_folder import relative_error
from program import report
from talking_models import Spec, Type

# The encoding of each reference whose family has a newer default.
ENCODINGS = {
    "qwen35-q4_1": None,  # q8h is only read
    "qwen35-q8_0": "q4_1",
    "qwen35moe-q8_0": "q4_1",
    "gemma4-q4_1": "q4_1",
}
SLACK = 1.001  # the references give four digits


def records(directory):
    manifest = json.loads((directory / "npu-pack.json").read_text())
    return {record["name"]: record for record in manifest["tensors"]}


def source_weights(source):
    tensors = gguf.GGUFReader(source).tensors
    return {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}


def measured_error(directory, record, want, stored_cols):
    raw = entry_bytes(directory / "model.q4nx", record["name"])
    got = decode_chunks(record["kind"], raw, stored_cols).astype(np.float64)
    return relative_error(got[: want.shape[0], : want.shape[1]], want)


@pytest.fixture(scope="module")
def references(vectors, tmp_path_factory):
    """For each sound case: its source, our directory, and (ours, theirs) of each chunked tensor."""
    cases = []
    for path in sorted(vectors.glob("q4nx/*/expected.json")):
        expected = json.loads(path.read_text())
        case, source = expected["case"], path.with_name("model.gguf")
        if not expected["sound"] or ENCODINGS.get(case, "") is None:
            continue
        directory = tmp_path_factory.mktemp(case) / "out"
        flags = ["--encoding", ENCODINGS[case]] if case in ENCODINGS else []
        report("import", source, "-o", directory, "--quantiser", "search", *flags)
        ours = records(directory)
        pairs = [(ours[t["name"]], t) for t in expected["tensors"] if t["kind"] != "plain"]
        cases.append((source, directory, pairs))
    assert len(cases) == 15
    return cases


def test_no_tensor_is_worse_than_the_vendors(references):
    for source, _, pairs in references:
        for ours, theirs in pairs:
            assert ours["error"] <= SLACK * theirs["rel_rms"], (source, ours, theirs)


def test_mean_error_into_q4_1_by_source_type(references):
    errors = defaultdict(list)
    for _, _, pairs in references:
        for ours, theirs in pairs:
            if ours["kind"] == theirs["kind"] == "q4_1" and theirs["route"] == "requant":
                errors[theirs["source_type"]].append((ours["error"], theirs["rel_rms"]))
    ratios = {name: np.divide(*np.mean(both, axis=0)) for name, both in errors.items()}
    limits = {"Q4_K": 0.2, "Q6_K": 0.9, "Q8_0": 0.9, "F16": 0.9}
    assert ratios.keys() == limits.keys()
    assert all(ratios[name] <= limit for name, limit in limits.items()), ratios


def test_the_manifest_states_the_true_error(references):
    """On the matrices that no family reorders or splits."""
    kinds = set()
    for source, directory, pairs in references:
        weights = source_weights(source)
        for ours, theirs in pairs:
            plain = ours["name"] == "lm_head.weight" or "mlp.down_proj" in ours["name"]
            if plain and ours["kind"] in WIDTHS:
                error = measured_error(
                    directory, ours, weights[theirs["source"]], theirs["stored"][1]
                )
                assert ours["error"] == pytest.approx(error, rel=1e-4), (source, ours)
                kinds.add(ours["kind"])
    assert kinds == WIDTHS.keys() - {"q4_1f"}


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", *HALVES])
@pytest.mark.parametrize("encoding", ["q4_1", "q4_1f"])
def test_every_source_type(tmp_path, name, encoding):
    spec = Spec("qwen3", hidden=256, ffn=512, heads=4, head_dim=64, layers=1, vocab=288)
    source = write_qwen3(tmp_path / "model.gguf", spec, lambda _: Type[name])
    directory = tmp_path / "out"
    flags = ["--target", "1bit", "--encoding", encoding, "--quantiser", "search"]
    report("import", source, "-o", directory, *flags)

    record = records(directory)["model.layers.0.mlp.down_proj.weight"]
    want = source_weights(source)["blk.0.ffn_down.weight"]
    error = measured_error(directory, record, want, spec.ffn)
    repacked = name in ("Q4_0", "Q4_1", "Q4_K")
    assert (record["kind"], record["route"] != "requant") == (encoding, repacked)
    assert record["error"] == pytest.approx(error, rel=1e-4, abs=1e-7)
    assert error < (0.007 if repacked else 0.08)
