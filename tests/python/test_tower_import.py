"""A vision tower on its way from a fine-tune to a runtime."""

import json

import pytest
from containers import edit_json
from fastflowlm import lay_out
from hf_folder import HIDDEN, checkpoint
from program import refusal, report, run
from raw_files import tiny_model
from towers import Geometry, Tower, config_of, file_bytes

NAME = "vision_weight.q4nx"
VL = Geometry("qwen3vl", layers=3, hidden=24, output=HIDDEN, deepstack=(1,))


def with_tower(tmp_path, tower):
    model = checkpoint("qwen35")
    model.tensors = {
        name.replace("model.", "model.language_model.", 1): values
        for name, values in model.tensors.items()
    } | tower.weights
    model.config = config_of(tower.geometry) | {"text_config": model.config}
    return model.save(tmp_path / "source", "F32")


def test_a_folders_own_tower_is_converted_and_verified(tmp_path):
    tower, out = Tower(Geometry("qwen35", output=HIDDEN)), tmp_path / "out"
    source = with_tower(tmp_path, tower)
    made = report("import", source, "-o", out)
    assert (made["tower"]["tile"], made["dropped"]) == (256, [])
    assert "is a guess" in "".join(made["notices"])
    assert (out / NAME).read_bytes() == file_bytes(tower.stored(256))
    assert json.loads((out / "config.json").read_text())["vision_model_weight"] == NAME
    assert report("verify", out, "--against", source)["tower"] == NAME

    damaged = bytearray((out / NAME).read_bytes())
    damaged[-1] ^= 1
    (out / NAME).write_bytes(damaged)
    assert report("verify", out, "--against", source, status=1)["problems"]
    assert "not the file that the import wrote" in "".join(report("verify", out)["notices"])
    (out / NAME).unlink()
    assert report("verify", out, status=1)["problems"][0]["tensor"] == NAME


def test_a_tower_that_cannot_be_converted_is_left_out_aloud(tmp_path):
    tower = Tower(Geometry("qwen35", output=HIDDEN))
    tower.weights.popitem()
    made = report("import", with_tower(tmp_path, tower), "-o", tmp_path / "out")
    assert made["tower"] is None
    assert "vision tower is left out" in "".join(made["notices"])
    assert "vision_model_weight" not in (tmp_path / "out/config.json").read_text()


@pytest.mark.parametrize(
    ("geometry", "words"),
    [
        (Geometry("qwen3vl", deepstack=(1,)), "feeds a model of hidden size 72"),
        (Geometry("gemma3", output=HIDDEN), "which no qwen3 model takes"),
        (None, "has no vision tower"),
    ],
)
def test_a_tower_of_another_model_is_refused(tmp_path, geometry, words):
    source = tiny_model().write(tmp_path / "model.gguf")
    mmproj = Tower(geometry).mmproj().write(tmp_path / "mmproj.gguf") if geometry else source
    assert words in refusal("import", source, "--tower", mmproj, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_install_takes_the_tunes_tower_if_the_kernels_can(tmp_path):
    flm, tower, out = lay_out(tmp_path), Tower(VL), tmp_path / "out"
    source = tiny_model().write(tmp_path / "model.gguf")
    mmproj = tower.mmproj().write(tmp_path / "mmproj.gguf")
    zeros = {name: 0 * array for name, array in tower.stored(128).items()}
    (flm.base / NAME).write_bytes(file_bytes(zeros))
    edit_json(flm.base / "config.json", lambda c: c.update(vision_config={"VISION_MM_TILE_K": 128}))

    def install(*flags, status=0):
        run("import", source, "-o", out, "--force", *flags)
        return report("install", out, "--as", "mine", "--force", env=flm.env, status=status)

    assert "tower is that of qwen3:0.6b" in "".join(install()["notices"])
    assert "the base has [" in install("--tower", mmproj, status=3)["error"]["message"]
    installed = tmp_path / install("--tower", mmproj, "--like", flm.base)["directory"]
    assert (installed / NAME).read_bytes() == file_bytes(tower.stored(128))
    assert (flm.base / NAME).read_bytes() == file_bytes(zeros)
    assert "--tower" in "".join(report("verify", out, "--against", source)["notices"])
    assert report("verify", out, "--tower", mmproj)["tower"] == NAME

    edit_json(flm.base / "config.json", lambda config: config.pop("vision_model_weight"))
    assert "tower is not installed" in "".join(install("--tower", mmproj)["notices"])
    assert "vision_model_weight" not in (installed / "config.json").read_text()
