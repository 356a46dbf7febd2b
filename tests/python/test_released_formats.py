"""Directories written by a released version must open, whole, in every later one.

fixtures/manifest-N.tar.xz holds two of manifest version N with their sources: a q4_1 one, and a
folded ternary one with t2s2 images. Their weights repeat, which keeps the archive small. Never
write one anew; a new format version gets an archive of its own.
"""

import json
import tarfile

import pytest
from program import ROOT, report, run


@pytest.fixture(params=[1, 2])
def version(request):
    return request.param


@pytest.fixture
def released(tmp_path, version):
    with tarfile.open(ROOT / f"tests/fixtures/manifest-{version}.tar.xz") as archive:
        for member in archive:
            path = tmp_path / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return tmp_path


@pytest.mark.parametrize(("name", "images"), [("q4_1", []), ("ternary", ["t2s2"])])
def test_it_verifies_and_runs(released, version, name, images):
    assert json.loads((released / name / "npu-pack.json").read_text())["format_version"] == version
    checked = report("verify", released / name, "--against", released / f"{name}.gguf")
    assert (checked["ok"], checked["checksums"]) == (True, True)
    assert [folder["layout"] for folder in checked["images"]] == images
    run("run", released / name, "--tokens", "1,2,3", "-n", 1)


@pytest.mark.parametrize("file", ["q4_1/model.q4nx", "ternary/t2s2/blk_0_ffn_down_weight.t2s"])
def test_its_checksums_still_count(released, file):
    damaged = bytearray((released / file).read_bytes())
    damaged[-1] ^= 1
    (released / file).write_bytes(damaged)
    assert len(report("verify", released / file.split("/")[0], status=1)["problems"]) == 1


def test_it_streams(released):
    run("stream", released / "ternary", "--layout", "pb16i")
    run("verify", released / "ternary", "--against", released / "ternary.gguf")


@pytest.mark.parametrize("name", ["q4_1", "ternary"])
def test_it_is_a_source_and_can_be_replaced(released, name):
    run("import", released / name, "-o", released / "again")
    run("import", released / f"{name}.gguf", "-o", released / name, "--force")
    names = {path.name for path in (released / "again").iterdir()}
    assert {path.name for path in (released / name).iterdir() if path.suffix != ".kept"} == names
