"""Seeded models of every family, in every encoding, give known bytes.

The digests in fixtures/digests.json are of bytes that the reference vectors hold against other
converters. NPK_RECORD_DIGESTS=1 adds those of new cases and encodings. One that
changes is a change of format: remove it by hand, and say why in the commit.
"""

import hashlib
import json
import os

import pytest
import raw_files
from family_models import Geometry, Layout
from hf_folder import FAMILIES as FOLDER_FAMILIES
from hf_folder import checkpoint
from program import ROOT, report, run

FIXTURE = ROOT / "tests/fixtures/digests.json"
RECORDING = "NPK_RECORD_DIGESTS" in os.environ

# A type whose codes are kept, and one that is requantised.
USUAL = ("Q4_1", "F16")
GGUFS = {
    Geometry("llama"): (*USUAL, "Q4_0", "Q8_0", "Q4_K", "Q6_K", "TQ2_0"),
    Geometry("nanbeige"): (*USUAL, "TQ2_0"),
    Geometry("qwen2"): (*USUAL, "Q4_0", "TQ2_0"),
    Geometry("qwen3", tied=True): (*USUAL, "Q4_0", "TQ2_0"),
    Geometry("qwen3moe", ffn=64): USUAL,
    Geometry("qwen35", drafts=1, tied=True): (*USUAL, "Q4_K", "Q8_0"),
    Geometry("qwen35", state=128, key_heads=2, value_heads=4): ("TQ2_0",),
    Geometry("qwen35moe", ffn=256, experts=4): (*USUAL, "Q4_K", "Q8_0"),
    Geometry("phi4"): USUAL,
    Geometry("gemma3", tied=True): USUAL,
    Geometry("gemma3", hidden=640, tied=True): ("Q4_0", "Q8_0"),
    Geometry("gemma4", tied=True): USUAL,
    Geometry("gemma4-12b", tied=True): ("Q4_0", "F16"),
    Geometry("granite", tied=True): USUAL,
    Geometry("hunyuan", tied=True): (*USUAL, "Q4_K"),
    Geometry("lfm2", tied=True): (*USUAL, "Q4_0"),
    Geometry("gpt-oss", hidden=192, ffn=160): ("MXFP4", "F16"),
}


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def check(case, found):
    known = json.loads(FIXTURE.read_text())
    if RECORDING:
        known[case] = found | known.get(case, {})
        FIXTURE.write_text(json.dumps(known, indent=1, sort_keys=True) + "\n")
    assert found == known[case]


def in_every_encoding(source, folder):
    """The container's digest for each encoding that `info` offers, and the default's config."""
    found = {}
    for target, encodings in report("info", source)["model"]["encodings"].items():
        for encoding in encodings:
            out = folder / f"{target}-{encoding}"
            flags = ["--target", target, "--encoding", encoding, "--quantiser", "search"]
            run("import", source, "-o", out, *flags)
            run("verify", out, "--against", source)
            found[f"{target} {encoding}"] = digest(out / "model.q4nx")
    made = report("import", source, "-o", folder / "default", "--quantiser", "search")
    found["default"] = f"{made['target']} {made['encoding']}"
    return found | {"config": digest(folder / "default/config.json")}


@pytest.mark.parametrize(
    ("geometry", "kind"),
    [
        pytest.param(g, kind, id=f"{g.family}-{kind}")
        for g, kinds in GGUFS.items()
        for kind in kinds
    ],
)
def test_a_gguf(tmp_path, geometry, kind):
    source = Layout(geometry).seeded(getattr(raw_files, kind)).write(tmp_path / "model.gguf")
    check(f"{geometry.family} {kind}", in_every_encoding(source, tmp_path))


@pytest.mark.parametrize("family", FOLDER_FAMILIES)
def test_a_folder(tmp_path, family):
    source = checkpoint(family).save(tmp_path / "model")
    check(f"{family} safetensors", in_every_encoding(source, tmp_path))


@pytest.mark.parametrize("arch", ["llama", "qwen3", "qwen35"])
def test_a_sample_and_its_images(tmp_path, arch):
    source = tmp_path / "sample.gguf"
    run("sample", "-o", source, "--arch", arch)
    run("import", source, "-o", tmp_path / "out", "--quantiser", "search")
    found = {"sample": digest(source), "container": digest(tmp_path / "out/model.q4nx")}
    for layout in ("t2s2", "t2s1", "pb16i"):
        run("stream", tmp_path / "out", "--layout", layout, "--force")
        files = sorted((tmp_path / "out" / layout).glob("*_weight.*"))
        listing = "".join(f"{file.name} {digest(file)}\n" for file in files)
        found[layout] = hashlib.sha256(listing.encode()).hexdigest()
    check(f"{arch} sample", found)


def test_every_family_has_a_case(tmp_path):
    model = Layout(Geometry("llama")).seeded(raw_files.Q4_1)
    model.keys["general.architecture"] = "unheard-of"
    refusal = report("info", model.write(tmp_path / "model.gguf"))["refusal"]
    assert set(refusal.split("we know ")[1].split(", ")) == {g.family for g in GGUFS}
